package common;

import java.util.ArrayDeque;
import java.util.Map;
import java.util.Queue;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Values;

/** Emits each {@code n} below a limit with one of ten keys, and again if it fails. */
public final class Counting extends BaseRichSpout {
  private static final long serialVersionUID = 1;

  private final Folder folder;
  private final int limit;
  private transient SpoutOutputCollector collector;
  private transient Queue<Integer> failed;
  private transient String id;
  private int next;
  private int acked;

  /** Makes a spout that notes {@code done ID} once all its numbers are acked. */
  public Counting(Folder folder, int limit) {
    this.folder = folder;
    this.limit = limit;
  }

  @Override
  public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector out) {
    collector = out;
    failed = new ArrayDeque<>();
    id = context.getThisComponentId();
  }

  @Override
  public void nextTuple() {
    if (!failed.isEmpty() || next < limit) {
      int n = failed.isEmpty() ? next++ : failed.remove();
      collector.emit(new Values(n, "key-" + n % 10), n);
    }
  }

  @Override
  public void ack(Object n) {
    if (++acked == limit) {
      folder.note("done " + id);
    }
  }

  @Override
  public void fail(Object n) {
    failed.add((Integer) n);
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {
    declarer.declare(new Fields("n", "key"));
  }
}
