package flux;

import java.util.HashSet;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseRichBolt;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;
import org.apache.storm.utils.TupleUtils;

/**
 * Emits each key with the bolt's task and the key's source. It fails {@code flaky} once and {@code
 * poison} always, and wraps {@code odd} in an object that no built-in takes.
 */
public final class Stamp extends BaseRichBolt {
  private static final long serialVersionUID = 1;

  private transient OutputCollector out;
  private transient Set<String> failed;
  private int task;

  @Override
  public void prepare(Map<String, Object> conf, TopologyContext context, OutputCollector out) {
    this.out = out;
    failed = new HashSet<>();
    task = context.getThisTaskId();
  }

  @Override
  public void execute(Tuple input) {
    if (TupleUtils.isTick(input)) {
      out.emit("ticks", input, new Values(task));
      return;
    }
    Object key = input.getValueByField("key");
    String source = input.getSourceComponent();
    if (key.equals("poison") || key.equals("flaky") && failed.add(source)) {
      out.fail(input);
      return;
    }
    out.emit(input, new Values(key.equals("odd") ? Optional.of(key) : key, task, source));
    out.ack(input);
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {
    declarer.declare(new Fields("key", "task", "source"));
    declarer.declareStream("ticks", new Fields("task"));
  }
}
