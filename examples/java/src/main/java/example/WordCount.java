package example;

import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.tuple.Fields;

/** Counts the words of an endless stream of sentences. */
public final class WordCount {
  private WordCount() {}

  /** Submits the topology, under the name that the first argument gives. */
  public static void main(String[] args) throws Exception {
    TopologyBuilder builder = new TopologyBuilder();
    builder.setSpout("sentences", new SentenceSpout());
    builder.setBolt("split", new SplitBolt(), 2).setNumTasks(4).shuffleGrouping("sentences");
    builder.setBolt("count", new CountBolt(), 2).fieldsGrouping("split", new Fields("word"));
    String name = args.length > 0 ? args[0] : "words";
    StormSubmitter.submitTopology(name, new Config(), builder.createTopology());
  }
}
