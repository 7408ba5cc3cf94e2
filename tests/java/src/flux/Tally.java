package flux;

import java.util.Map;
import org.apache.storm.state.KeyValueState;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseStatefulBolt;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/** Counts its inputs by their first value, in Storm's own state. */
public final class Tally extends BaseStatefulBolt<KeyValueState<Object, Long>> {
  private static final long serialVersionUID = 1;

  private transient OutputCollector out;
  private transient KeyValueState<Object, Long> counts;

  @Override
  public void prepare(Map<String, Object> conf, TopologyContext context, OutputCollector out) {
    this.out = out;
  }

  @Override
  public void initState(KeyValueState<Object, Long> counts) {
    this.counts = counts;
  }

  @Override
  public void execute(Tuple input) {
    Object key = input.getValue(0);
    counts.put(key, counts.get(key, 0L) + 1);
    out.emit(input, new Values(key, counts.get(key)));
    out.ack(input);
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {
    declarer.declare(new Fields("key", "count"));
  }
}
