package flux;

import java.util.HashSet;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.FailedException;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseBasicBolt;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/** Fails each key once, and one key always. It counts how many such bolts a key has passed. */
public final class Fickle extends BaseBasicBolt {
  private static final long serialVersionUID = 1;

  private final String poison;
  private final HashSet<String> seen = new HashSet<>();

  /** Makes a bolt that never takes this key. */
  public Fickle(String poison) {
    this.poison = poison;
  }

  @Override
  public void execute(Tuple input, BasicOutputCollector out) {
    String key = input.getStringByField("key");
    if (seen.add(key) || key.equals(poison)) {
      throw new FailedException();
    }
    int passed = input.contains("passed") ? input.getIntegerByField("passed") : 0;
    out.emit(new Values(key, passed + 1));
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {
    declarer.declare(new Fields("key", "passed"));
  }
}
