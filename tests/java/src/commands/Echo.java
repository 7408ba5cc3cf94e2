package commands;

import java.util.Map;
import org.apache.storm.StormSubmitter;
import org.apache.storm.drpc.DRPCSpout;
import org.apache.storm.drpc.ReturnResults;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.utils.DRPCClient;

/** A DRPC function that answers with its argument. */
public final class Echo {
  private Echo() {}

  /** Submits the function's topology, and calls it. */
  public static void main(String[] args) throws Exception {
    StormSubmitter.submitTopology("echo", Map.of(), topology(new DRPCSpout("echo")));
    try (DRPCClient client = DRPCClient.getConfiguredClient(Map.of())) {
      System.out.println("answered " + client.execute("echo", "hello"));
    }
  }

  static StormTopology topology(DRPCSpout calls) {
    TopologyBuilder builder = new TopologyBuilder();
    builder.setSpout("calls", calls);
    builder.setBolt("return", new ReturnResults()).shuffleGrouping("calls");
    return builder.createTopology();
  }
}
