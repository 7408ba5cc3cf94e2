package commands;

import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.storm.LocalCluster;
import org.apache.storm.LocalDRPC;
import org.apache.storm.drpc.DRPCSpout;
import org.apache.storm.testing.FeederSpout;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Values;

/** A main that shares objects with its components, as only a LocalCluster allows. */
public final class InProcess {
  private static final BlockingQueue<String> RECEIVED = new LinkedBlockingQueue<>();

  private InProcess() {}

  /** Feeds each argument to a topology, whose bolt throws at the word {@code poison}. */
  public static void main(String[] args) throws Exception {
    try (LocalCluster cluster = new LocalCluster();
        LocalDRPC drpc = new LocalDRPC()) {
      FeederSpout feeder = new FeederSpout(new Fields("word"));
      TopologyBuilder words = new TopologyBuilder();
      words.setSpout("feeder", feeder);
      words.setBolt("receiver", input -> receive(input.getString(0))).shuffleGrouping("feeder");
      cluster.submitTopology("words", Map.of("topology.workers", 3), words.createTopology());
      for (String word : args) {
        feeder.feed(new Values(word));
        System.out.println("received " + RECEIVED.take());
      }

      cluster.submitTopology("echo", Map.of(), Echo.topology(new DRPCSpout("echo", drpc)));
      System.out.println("answered " + drpc.execute("echo", "hello"));
    }
  }

  private static void receive(String word) {
    if (word.equals("poison")) {
      throw new IllegalArgumentException("the bolt cannot take poison");
    }
    RECEIVED.add(word);
  }
}
