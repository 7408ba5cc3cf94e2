package commands;

import common.Counting;
import common.Folder;
import common.Sink;
import java.util.Map;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.tuple.Tuple;

/** A bolt that notes what it was given: the config's greeting, and a file on the class path. */
public final class Greeter extends Sink {
  static final int TUPLES = 100;
  private static final long serialVersionUID = 1;

  private Greeter(Folder folder) {
    super(folder);
  }

  /** Takes the folder to write in. */
  public static void main(String[] args) throws Exception {
    Folder folder = new Folder(args[0]);
    TopologyBuilder builder = new TopologyBuilder();
    builder.setSpout("numbers", new Counting(folder, TUPLES));
    builder.setBolt("greeter", new Greeter(folder), 1).setNumTasks(2).shuffleGrouping("numbers");
    Config config = new Config();
    config.put("greeting", "from the main");
    StormSubmitter.submitTopology("greeting", config, builder.createTopology());
  }

  @Override
  public void prepare(Map<String, Object> conf, TopologyContext context) {
    boolean hasExtra = Greeter.class.getResource("/extra.txt") != null;
    folder.note("greeting " + conf.get("greeting") + (hasExtra ? ", with extra.txt" : ""));
  }

  @Override
  public void execute(Tuple input, BasicOutputCollector out) {
    if (input.getInteger(0) == 0) {
      out.reportError(new IllegalStateException("zero is reported"));
    }
  }

  @Override
  public void cleanup() {
    folder.note("cleanup");
  }
}
