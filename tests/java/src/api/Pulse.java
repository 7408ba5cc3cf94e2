package api;

import common.Folder;
import java.util.Map;
import org.apache.storm.Config;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseRichBolt;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;
import org.apache.storm.utils.Utils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** An endless stream to watch, in which one key is hot. */
final class Pulse extends BaseRichSpout {
  private static final long serialVersionUID = 1;
  private static final Logger LOG = LoggerFactory.getLogger(Pulse.class);

  private final Folder folder;
  private transient SpoutOutputCollector collector;
  private int next;

  private Pulse(Folder folder) {
    this.folder = folder;
  }

  static void addTo(TopologyBuilder builder, Config config, Folder folder) {
    config.registerSerialization(Opaque.class);
    builder.setSpout("pulse", new Pulse(folder));
    builder
        .setBolt("listener", new Listener(), 2)
        .setNumTasks(4)
        .fieldsGrouping("pulse", new Fields("key"));
  }

  @Override
  public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector out) {
    collector = out;
    LOG.info("the pulse has opened");
    System.out.println("the pulse has printed");
  }

  @Override
  public void nextTuple() {
    Utils.sleep(4);
    String key = next % 10 == 0 ? "cold-" + next % 70 : "hot";
    collector.emit(new Values(key, next, new Opaque()), next);
    if (next++ % 50 == 0) {
      LOG.debug("the pulse goes on");
    }
  }

  @Override
  public void deactivate() {
    folder.note("pulse deactivated");
  }

  @Override
  public void close() {
    folder.note("pulse closed");
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {
    declarer.declare(new Fields("key", "n", "object"));
  }

  static final class Opaque {
    @Override
    public String toString() {
      return "an object";
    }
  }

  private static final class Listener extends BaseRichBolt {
    private static final long serialVersionUID = 1;

    private transient OutputCollector collector;

    @Override
    public void prepare(Map<String, Object> conf, TopologyContext context, OutputCollector out) {
      collector = out;
    }

    @Override
    public void execute(Tuple input) {
      if (input.getIntegerByField("n") == 1) {
        collector.reportError(new IllegalStateException("reported, and not thrown"));
      }
      collector.ack(input);
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {}
  }
}
