package flux;

import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseBasicBolt;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;
import org.apache.storm.utils.TupleUtils;

/** Acks its inputs at once, and emits at each tick how many it has had. */
public final class Gather extends BaseBasicBolt {
  private static final long serialVersionUID = 1;

  private long inputs;

  @Override
  public void execute(Tuple input, BasicOutputCollector out) {
    if (TupleUtils.isTick(input)) {
      out.emit(new Values(inputs));
    } else {
      inputs++;
    }
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {
    declarer.declare(new Fields("inputs"));
  }
}
