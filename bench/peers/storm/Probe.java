package peers;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayDeque;
import java.util.BitSet;
import java.util.Map;
import java.util.Queue;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseRichBolt;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/** The workload of the recovery rows, which notes on disk what arrived and what was acked. */
final class Probe {
  private static final long PERIOD_MS = 20;

  private Probe() {}

  private static void append(Job job, String file, String line) {
    try {
      Files.writeString(Path.of(job.dir(), file), "\n" + line + ";",
          StandardOpenOption.CREATE, StandardOpenOption.APPEND);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private static int firstUnacked(Job job) {
    Path acks = Path.of(job.dir(), "acks");
    BitSet acked = new BitSet();
    try {
      if (Files.exists(acks)) {
        Files.readAllLines(acks).stream()
            .filter(line -> line.endsWith(";"))
            .forEach(line -> acked.set(Integer.parseInt(line.split(" ")[0])));
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    return acked.nextClearBit(0);
  }

  private record Attempt(long number, long emittedMs) {}

  static final class Numbers extends BaseRichSpout {
    private static final long serialVersionUID = 1;
    private final Job job;
    private transient SpoutOutputCollector out;
    private transient Queue<Long> failed;
    private transient long next;
    private transient long dueMs;

    Numbers(Job job) {
      this.job = job;
    }

    @Override
    public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector out) {
      this.out = out;
      failed = new ArrayDeque<>();
      next = firstUnacked(job);
    }

    @Override
    public void nextTuple() {
      long now = System.currentTimeMillis();
      Long number = failed.poll();
      if (number == null && now >= dueMs) {
        dueMs = now + PERIOD_MS;
        number = next++;
      }
      if (number != null) {
        out.emit(new Values(number), new Attempt(number, now));
      }
    }

    @Override
    public void ack(Object id) {
      Attempt attempt = (Attempt) id;
      append(job, "acks",
          attempt.number + " " + attempt.emittedMs + " " + System.currentTimeMillis());
    }

    @Override
    public void fail(Object id) {
      failed.add(((Attempt) id).number);
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
      declarer.declare(new Fields("number"));
    }
  }

  static final class Arrivals extends BaseRichBolt {
    private static final long serialVersionUID = 1;
    private final Job job;
    private transient OutputCollector out;
    private transient int index;

    Arrivals(Job job) {
      this.job = job;
    }

    @Override
    public void prepare(Map<String, Object> conf, TopologyContext context, OutputCollector out) {
      this.out = out;
      index = context.getThisTaskIndex();
    }

    @Override
    public void execute(Tuple tuple) {
      append(job, "arrivals", tuple.getLong(0) + " " + index);
      out.ack(tuple);
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {}
  }
}
