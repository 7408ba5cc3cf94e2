package api;

import common.Folder;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.topology.TopologyBuilder;

/** One topology on two workers, whose parts each use some of Storm's API. */
public final class Api {
  private Api() {}

  /** Takes the folder to write in. */
  public static void main(String[] args) throws Exception {
    Folder folder = new Folder(args[0]);
    TopologyBuilder builder = new TopologyBuilder();
    Config config = new Config();
    config.setNumWorkers(2);
    Orders.addTo(builder, config, folder);
    Groupings.addTo(builder, folder);
    Ticks.addTo(builder, folder);
    Multilang.addTo(builder, folder);
    Hooks.addTo(builder, config, folder);
    Metrics.addTo(builder, config, folder);
    Pulse.addTo(builder, config, folder);
    StormSubmitter.submitTopology("api", config, builder.createTopology());
  }
}
