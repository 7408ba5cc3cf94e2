package peers;

import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.TreeMap;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.ShellBolt;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.IRichBolt;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseRichBolt;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/** The workloads' bolts. They read fields by position, and anchor only if the job is acked. */
final class Bolts {
  private Bolts() {}

  private abstract static class Stage extends BaseRichBolt {
    private static final long serialVersionUID = 1;
    final Job job;
    private final String[] fields;
    private final boolean anchors;
    transient OutputCollector out;
    transient Progress.Tally tally;

    Stage(Job job, String... fields) {
      this.job = job;
      this.fields = fields;
      anchors = job.reliable();
    }

    @Override
    public void prepare(Map<String, Object> conf, TopologyContext context, OutputCollector out) {
      this.out = out;
      tally = Progress.of(job).tally();
    }

    @Override
    public final void execute(Tuple tuple) {
      if (tuple.size() > 0) {
        process(tuple);
        return;
      }
      out.emit(InputSpout.NUDGE, tuple, new Values());
      out.ack(tuple);
    }

    abstract void process(Tuple tuple);

    final void emit(Tuple anchor, Values values) {
      if (anchors) {
        out.emit(anchor, values);
      } else {
        out.emit(values);
      }
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
      declarer.declare(new Fields(fields));
      declarer.declareStream(InputSpout.NUDGE, new Fields());
    }
  }

  static final class Identity extends Stage {
    private static final long serialVersionUID = 1;

    Identity(Job job) {
      super(job, "line");
    }

    @Override
    void process(Tuple tuple) {
      emit(tuple, new Values(tuple.getValue(0)));
      out.ack(tuple);
    }
  }

  static final class Python extends ShellBolt implements IRichBolt {
    private static final long serialVersionUID = 1;

    Python(Job job) {
      super(job.command().toArray(String[]::new));
      changeChildCWD(false);
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
      declarer.declare(new Fields("line"));
    }

    @Override
    public Map<String, Object> getComponentConfiguration() {
      return null;
    }
  }

  static final class LineSink extends Stage {
    private static final long serialVersionUID = 1;

    LineSink(Job job) {
      super(job);
    }

    @Override
    void process(Tuple tuple) {
      tally.add(tuple.getString(0).length());
      out.ack(tuple);
    }
  }

  static final class Split extends Stage {
    private static final long serialVersionUID = 1;

    Split(Job job) {
      super(job, "word");
    }

    @Override
    void process(Tuple tuple) {
      String line = tuple.getString(0);
      int from = 0;
      for (int space; (space = line.indexOf(' ', from)) >= 0; from = space + 1) {
        emit(tuple, new Values(line.substring(from, space)));
      }
      emit(tuple, new Values(line.substring(from)));
      out.ack(tuple);
    }
  }

  static final class Count extends Stage {
    private static final long serialVersionUID = 1;
    private final HashMap<String, long[]> counts = new HashMap<>();

    Count(Job job) {
      super(job);
    }

    @Override
    void process(Tuple tuple) {
      String word = tuple.getString(0);
      long[] count = counts.computeIfAbsent(word, unseen -> new long[1]);
      tally.add(word.length() * ++count[0]);
      out.ack(tuple);
    }
  }

  /**
   * A count and a sum for each seller and window. Storm's own windowed bolts have no keys and keep
   * every tuple until it expires, so this does less: it folds each order in and acks it at once.
   */
  static final class Window extends Stage {
    private static final long serialVersionUID = 1;
    private final TreeMap<Long, Map<String, long[]>> byEnd = new TreeMap<>();
    private final long[] watermarks;

    Window(Job job) {
      super(job, "seller", "end", "count", "cents");
      watermarks = new long[job.spouts()];
    }

    @Override
    void process(Tuple tuple) {
      if (tuple.getSourceStreamId().equals(InputSpout.TIME)) {
        watermarks[tuple.getInteger(0)] = tuple.getLong(1);
        fireUntil(Arrays.stream(watermarks).min().orElseThrow());
        return;
      }
      long end = (tuple.getLong(9) / Order.WINDOW_MS + 1) * Order.WINDOW_MS;
      long[] totals = byEnd.computeIfAbsent(end, unseen -> new HashMap<>())
          .computeIfAbsent(tuple.getString(1), unseen -> new long[2]);
      totals[0]++;
      totals[1] += tuple.getLong(5);
      tally.done().add(1);
      out.ack(tuple);
    }

    private void fireUntil(long watermark) {
      Map<Long, Map<String, long[]>> ended = byEnd.headMap(watermark, true);
      ended.forEach((end, sellers) -> sellers.forEach(
          (seller, totals) -> out.emit(new Values(seller, end, totals[0], totals[1]))));
      ended.clear();
    }
  }

  static final class TotalsSink extends Stage {
    private static final long serialVersionUID = 1;

    TotalsSink(Job job) {
      super(job);
    }

    @Override
    void process(Tuple tuple) {
      tally.checksum().add(tuple.getLong(2) * tuple.getLong(3));
    }
  }
}
