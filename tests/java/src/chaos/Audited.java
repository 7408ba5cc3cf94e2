package chaos;

import common.Folder;
import java.util.ArrayDeque;
import java.util.Map;
import java.util.Queue;
import java.util.TreeSet;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseBasicBolt;
import org.apache.storm.topology.base.BaseRichBolt;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/** The chaos tests' workload in Java. {@code tests/fixture/audited.rs} describes its files. */
public final class Audited {
  private static final int SPOUTS = 2;
  private static final long PACE_MS = 20;
  private static final long SINK_DELAY_MS = 200;

  private Audited() {}

  /** Takes the folder to write in. */
  public static void main(String[] args) throws Exception {
    Folder folder = new Folder(args[0]);
    TopologyBuilder builder = new TopologyBuilder();
    builder.setSpout("records", new Records(folder), SPOUTS);
    builder.setBolt("relay", new Relay(), 3).shuffleGrouping("records");
    builder.setBolt("sink", new Delayed(folder), 3).fieldsGrouping("relay", new Fields("half"));
    Config config = new Config();
    config.setNumWorkers(3);
    config.registerSerialization(long[].class);
    StormSubmitter.submitTopology("audited", config, builder.createTopology());
  }

  private static void audit(Folder folder, String line) {
    folder.append("audit", "\n" + line + ";");
  }

  private static final class Records extends BaseRichSpout {
    private static final long serialVersionUID = 1;

    private final Folder folder;
    private transient SpoutOutputCollector collector;
    private transient TreeSet<Long> unacked;
    private transient Queue<Long> toEmit;
    private String file;
    private long next;
    private long dueMs;

    Records(Folder folder) {
      this.folder = folder;
    }

    @Override
    public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector out) {
      collector = out;
      unacked = new TreeSet<>();
      toEmit = new ArrayDeque<>();
      file = "position-" + context.getThisTaskIndex();
      next = folder.readNumber(file).orElse(context.getThisTaskIndex());
    }

    @Override
    public void nextTuple() {
      if (toEmit.isEmpty() && System.currentTimeMillis() >= dueMs) {
        dueMs = System.currentTimeMillis() + PACE_MS;
        folder.writeNumber(file, unacked.isEmpty() ? next : unacked.first());
        if (next < folder.readNumber("limit").orElse(Long.MAX_VALUE)) {
          unacked.add(next);
          toEmit.add(next);
          next += SPOUTS;
        }
      }
      if (!toEmit.isEmpty()) {
        long[] attempt = {toEmit.remove(), ThreadLocalRandom.current().nextLong(Long.MAX_VALUE)};
        collector.emit(new Values(attempt[0], attempt[1]), attempt);
      }
    }

    @Override
    public void ack(Object id) {
      long[] attempt = (long[]) id;
      audit(folder, "acked " + attempt[0] + " " + attempt[1]);
      unacked.remove(attempt[0]);
    }

    @Override
    public void fail(Object id) {
      toEmit.add(((long[]) id)[0]);
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
      declarer.declare(new Fields("record", "ticket"));
    }
  }

  private static final class Relay extends BaseBasicBolt {
    private static final long serialVersionUID = 1;

    @Override
    public void execute(Tuple input, BasicOutputCollector out) {
      for (long half = 0; half < 2; half++) {
        out.emit(new Values((Object) new long[] {input.getLong(0), input.getLong(1), half}));
      }
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
      declarer.declare(new Fields("half"));
    }
  }

  private static final class Delayed extends BaseRichBolt {
    private static final long serialVersionUID = 1;

    private final Folder folder;
    private transient OutputCollector collector;
    private transient ScheduledExecutorService timer;

    Delayed(Folder folder) {
      this.folder = folder;
    }

    @Override
    public void prepare(Map<String, Object> conf, TopologyContext context, OutputCollector out) {
      collector = out;
      timer = Executors.newSingleThreadScheduledExecutor();
    }

    @Override
    public void execute(Tuple input) {
      timer.schedule(() -> deliver(input), SINK_DELAY_MS, TimeUnit.MILLISECONDS);
    }

    private void deliver(Tuple input) {
      long[] half = (long[]) input.getValue(0);
      audit(folder, "delivered " + half[0] + " " + half[1] + " " + half[2]);
      collector.ack(input);
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {}
  }
}
