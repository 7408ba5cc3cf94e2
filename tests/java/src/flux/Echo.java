package flux;

import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseBasicBolt;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;

/** Emits each input's values as they are, under the given fields. */
public final class Echo extends BaseBasicBolt {
  private static final long serialVersionUID = 1;

  private final Fields fields;

  /** Makes a bolt whose inputs have as many fields. */
  public Echo(String[] fields) {
    this.fields = new Fields(fields);
  }

  @Override
  public void execute(Tuple input, BasicOutputCollector out) {
    out.emit(input.getValues());
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {
    declarer.declare(fields);
  }
}
