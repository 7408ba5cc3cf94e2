package api;

import common.Folder;
import common.Sink;
import java.util.Map;
import org.apache.storm.task.ShellBolt;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.IRichBolt;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;

/** Has a script of the jar's resources square the numbers, into the file {@code squares}. */
final class Multilang extends ShellBolt implements IRichBolt {
  private static final long serialVersionUID = 1;

  private Multilang() {
    super("python3", "square.py");
  }

  static void addTo(TopologyBuilder builder, Folder folder) {
    builder.setBolt("square", new Multilang()).shuffleGrouping("numbers");
    builder.setBolt("squares", new Recorder(folder)).shuffleGrouping("square");
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {
    declarer.declare(new Fields("square"));
  }

  @Override
  public Map<String, Object> getComponentConfiguration() {
    return null;
  }

  private static final class Recorder extends Sink {
    private static final long serialVersionUID = 1;

    Recorder(Folder folder) {
      super(folder);
    }

    @Override
    public void execute(Tuple input, BasicOutputCollector out) {
      folder.append("squares", input.getValue(0).toString());
    }
  }
}
