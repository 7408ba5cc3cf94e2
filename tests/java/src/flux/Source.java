package flux;

import java.util.List;
import java.util.Map;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.topology.TopologyBuilder;

/** A topology source, whose bolt feeds itself. */
public final class Source {
  private final int depth;

  /** Makes a source whose spout emits this number. */
  public Source(int depth) {
    this.depth = depth;
  }

  /** Reads the config as Flux types it. */
  public StormTopology forks(Map<String, Object> config) {
    TopologyBuilder builder = new TopologyBuilder();
    builder.setSpout("keys", new Keys(List.of(depth)));
    builder
        .setBolt("fork", new Fork((Integer) config.get("fork.ways")))
        .shuffleGrouping("keys")
        .shuffleGrouping("fork");
    return builder.createTopology();
  }
}
