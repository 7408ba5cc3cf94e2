package api;

import common.Folder;
import common.Sink;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.storm.generated.GlobalStreamId;
import org.apache.storm.grouping.CustomStreamGrouping;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.task.WorkerTopologyContext;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/**
 * Sends 120 numbers to a bolt of four tasks for each grouping, once the file {@code go} exists.
 * Each bolt has a file of its name, with a line {@code N TASK_INDEX} for each input.
 */
final class Groupings {
  private static final int COUNT = 120;
  private static final String SOURCE = "numbers";
  private static final String DIRECT_STREAM = "$chosen/by sender";

  private Groupings() {}

  static void addTo(TopologyBuilder builder, Folder folder) {
    builder.setSpout(SOURCE, new Numbers(folder));
    Fields key = new Fields("key");
    Recorder recorder = new Recorder(folder);
    builder.setBolt("shuffle", recorder, 2).setNumTasks(4).shuffleGrouping(SOURCE);
    builder.setBolt("fields", recorder, 2).setNumTasks(4).fieldsGrouping(SOURCE, key);
    builder.setBolt("all", recorder, 2).setNumTasks(4).allGrouping(SOURCE);
    builder.setBolt("global", recorder, 2).setNumTasks(4).globalGrouping(SOURCE);
    builder.setBolt("none", recorder, 2).setNumTasks(4).noneGrouping(SOURCE);
    builder.setBolt("local", recorder, 2).setNumTasks(4).localOrShuffleGrouping(SOURCE);
    builder.setBolt("partial", recorder, 2).setNumTasks(4).partialKeyGrouping(SOURCE, key);
    builder.setBolt("custom", recorder, 2).setNumTasks(4).customGrouping(SOURCE, new Thirds());
    builder.setBolt("direct", recorder, 2).setNumTasks(4).directGrouping(SOURCE, DIRECT_STREAM);
  }

  /** Gives each multiple of three to the first and the last task, and no other number to any. */
  private static final class Thirds implements CustomStreamGrouping {
    private static final long serialVersionUID = 1;

    private transient List<Integer> ends;

    @Override
    public void prepare(WorkerTopologyContext context, GlobalStreamId stream, List<Integer> tasks) {
      ends = List.of(tasks.get(0), tasks.get(tasks.size() - 1));
    }

    @Override
    public List<Integer> chooseTasks(int sender, List<Object> values) {
      return (Integer) values.get(0) % 3 == 0 ? ends : List.of();
    }
  }

  private static final class Numbers extends BaseRichSpout {
    private static final long serialVersionUID = 1;

    private final Folder folder;
    private transient SpoutOutputCollector collector;
    private transient List<Integer> directTasks;
    private int next;
    private int targets;
    private int acks;

    Numbers(Folder folder) {
      this.folder = folder;
    }

    @Override
    public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector out) {
      collector = out;
      directTasks = context.getComponentTasks("direct");
      Map<String, Integer> firstTasks = new TreeMap<>();
      context.getTaskToComponent().forEach((task, id) -> firstTasks.merge(id, task, Math::min));
      folder.note("first tasks " + firstTasks);
    }

    @Override
    public void nextTuple() {
      if (next < COUNT && folder.has("go")) {
        Values values = new Values(next, next % 10);
        targets += collector.emit(values, next).size();
        collector.emitDirect(directTasks.get(next % 4), DIRECT_STREAM, values, -1 - next);
        next++;
      }
    }

    @Override
    public void ack(Object id) {
      if (++acks == 2 * COUNT) {
        folder.note("numbers went to " + targets + " targets");
      }
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
      declarer.declare(new Fields("n", "key"));
      declarer.declareStream(DIRECT_STREAM, true, new Fields("n", "key"));
    }
  }

  private static final class Recorder extends Sink {
    private static final long serialVersionUID = 1;

    Recorder(Folder folder) {
      super(folder);
    }

    @Override
    public void execute(Tuple input, BasicOutputCollector out) {
      String line = input.getIntegerByField("n") + " " + context.getThisTaskIndex();
      folder.append(context.getThisComponentId(), line);
    }
  }
}
