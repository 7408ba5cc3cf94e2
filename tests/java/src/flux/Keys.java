package flux;

import java.util.List;
import java.util.Map;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Values;

/** Emits each of its keys once, and again whenever it fails. */
public final class Keys extends BaseRichSpout {
  private static final long serialVersionUID = 1;

  private final Object[] keys;
  private transient SpoutOutputCollector out;
  private int next;

  /** Makes a spout of these keys. */
  public Keys(List<?> keys) {
    this.keys = keys.toArray();
  }

  @Override
  public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector out) {
    this.out = out;
  }

  @Override
  public void nextTuple() {
    if (next < keys.length) {
      emit(keys[next++]);
    }
  }

  @Override
  public void fail(Object key) {
    emit(key);
  }

  private void emit(Object key) {
    out.emit(new Values(key), key);
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {
    declarer.declare(new Fields("key"));
  }
}
