package flux;

import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseBasicBolt;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/** Emits {@code n - 1} several times for each number above zero, and a leaf for each zero. */
public final class Fork extends BaseBasicBolt {
  private static final long serialVersionUID = 1;

  private final int ways;

  /** Makes a bolt that emits so many tuples for one. */
  public Fork(int ways) {
    this.ways = ways;
  }

  @Override
  public void execute(Tuple input, BasicOutputCollector out) {
    long number = ((Number) input.getValue(0)).longValue();
    if (number == 0) {
      out.emit("leaves", new Values(0));
    }
    for (int way = 0; way < ways && number > 0; way++) {
      out.emit(new Values(number - 1));
    }
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {
    declarer.declare(new Fields("n"));
    declarer.declareStream("leaves", new Fields("n"));
  }
}
