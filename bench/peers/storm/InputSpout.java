package peers;

import java.util.Map;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Values;

/** Cycles through the input, flat out or at the job's rate, while the control file says so. */
final class InputSpout extends BaseRichSpout {
  /** The stream that tells windows how far this task's event time has come. */
  static final String TIME = "time";

  /** Empty tuples after each lap, which push out what Storm leaves in part-filled batches. */
  static final String NUDGE = "nudge";

  /** Enough to fill a batch at every hop, the ackers' too. */
  private static final int NUDGES = 8000;

  private static final long serialVersionUID = 1;

  private final Job job;
  private transient SpoutOutputCollector out;
  private transient Progress progress;
  private transient Progress.Source source;
  private transient String[] lines;
  private transient Order[] orders;
  private transient Object id;
  private transient long watermark;
  private transient boolean running;
  private transient Progress.Control heeded;
  private transient int nudges;
  private transient long beganNanos;
  private transient long sinceBegan;

  InputSpout(Job job) {
    this.job = job;
  }

  @Override
  public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector out) {
    this.out = out;
    if (job.workload().equals("orders")) {
      orders = Order.all(job);
    } else {
      lines = job.lines();
    }
    // Nothing is replayed, so one message id serves for all and none is allocated.
    id = job.reliable() ? Boolean.TRUE : null;
    progress = Progress.of(job);
    source = progress.source(context.getThisTaskIndex(), job.spouts(), job.reliable());
  }

  @Override
  public void nextTuple() {
    Progress.Control control = progress.control();
    if (control != heeded) {
      nudges = heeded == null ? 0 : NUDGES;
      heeded = control;
    }
    if (control != Progress.Control.RUN) {
      running = false;
      if (control == Progress.Control.STOP && orders != null) {
        advanceTime(Long.MAX_VALUE);
      }
      if (nudges > 0) {
        nudges--;
        out.emit(NUDGE, new Values(), job.reliable() ? NUDGE : null);
      }
    } else if (job.rate() == 0) {
      emit(id);
    } else {
      emitIfDue();
    }
  }

  private void emitIfDue() {
    long now = System.nanoTime();
    if (!running) {
      running = true;
      beganNanos = now;
      sinceBegan = 0;
    }
    long due = beganNanos + (long) (sinceBegan * 1e9 * job.spouts() / job.rate());
    if (now - due >= 0) {
      sinceBegan++;
      emit(job.reliable() ? Long.valueOf(due) : null);
    }
  }

  private void emit(Object messageId) {
    long record = source.next();
    source.emitted().add(1);
    if (orders == null) {
      out.emit(new Values(lines[(int) (record % lines.length)]), messageId);
      return;
    }
    Order o = orders[(int) (record % orders.length)];
    long at = Order.FIRST_MS + record;
    advanceTime(at - at % Order.WINDOW_MS);
    out.emit(
        new Values(record, o.seller(), o.buyer(), o.item(), o.quantity(), o.cents(), o.currency(),
            o.country(), o.discount(), at),
        messageId);
  }

  private void advanceTime(long to) {
    if (to > watermark) {
      watermark = to;
      out.emit(TIME, new Values(source.index(), to));
    }
  }

  @Override
  public void ack(Object messageId) {
    if (messageId instanceof String) {
      return;
    }
    if (messageId instanceof Long due) {
      progress.latency.add((System.nanoTime() - due) / 1000);
    }
    source.acked().add(1);
  }

  @Override
  public void fail(Object messageId) {
    source.failed().add(1);
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {
    declarer.declareStream(NUDGE, new Fields());
    if (job.workload().equals("orders")) {
      declarer.declare(new Fields("order", "seller", "buyer", "item", "quantity", "cents",
          "currency", "country", "discount", "at"));
      declarer.declareStream(TIME, new Fields("source", "watermark"));
    } else {
      declarer.declare(new Fields("line"));
    }
  }
}
