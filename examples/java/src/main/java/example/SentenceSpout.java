package example;

import java.util.List;
import java.util.Map;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Values;
import org.apache.storm.utils.Utils;

/** Emits a hundred sentences a second, and each one that fails again. */
final class SentenceSpout extends BaseRichSpout {
  private static final long serialVersionUID = 1;
  private static final List<String> SENTENCES =
      List.of("the rain falls on the roof", "the wind drops", "a gull rides the wind");

  private transient SpoutOutputCollector collector;
  private long next;

  @Override
  public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector out) {
    collector = out;
  }

  @Override
  public void nextTuple() {
    Utils.sleep(10);
    emit(next++);
  }

  @Override
  public void fail(Object id) {
    emit((Long) id);
  }

  private void emit(long id) {
    collector.emit(new Values(SENTENCES.get((int) (id % SENTENCES.size()))), id);
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {
    declarer.declare(new Fields("sentence"));
  }
}
