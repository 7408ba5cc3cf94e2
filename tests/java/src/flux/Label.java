package flux;

import java.io.Serializable;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseBasicBolt;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/** Adds to each input's first value a label that shows all that the bolt was built with. */
public final class Label extends BaseBasicBolt {
  private static final long serialVersionUID = 1;

  /** An argument that Flux makes of a text. */
  public enum Size {
    SMALL,
    LARGE
  }

  /** An argument that is built under {@code components}. */
  public record Part(String text) implements Serializable {}

  /** A property with no setter. */
  public Integer copies;

  private String label;

  /** Takes an enum and a list of references. */
  public Label(Size size, List<Part> parts) {
    if (parts.isEmpty()) {
      throw new IllegalStateException("a label needs a part");
    }
    label = size + " " + parts.stream().map(Part::text).toList();
  }

  /** Takes an object from a factory. */
  public void setAge(Duration age) {
    label += " " + age;
  }

  /** Takes a map, whose order and key types count. */
  public void withCodes(Map<Integer, Double> codes) {
    codes.forEach((code, weight) -> label += " " + (code + 1) + "=" + weight * 2);
  }

  @Override
  public Map<String, Object> getComponentConfiguration() {
    return Map.of("label.ink", "black", "label.font", "serif");
  }

  @Override
  public void prepare(Map<String, Object> conf, TopologyContext context) {
    label += " x" + copies + " " + conf.get("label.ink") + " " + conf.get("label.font");
  }

  @Override
  public void execute(Tuple input, BasicOutputCollector out) {
    out.emit(new Values(input.getValue(0), label));
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {
    declarer.declare(new Fields("item", "label"));
  }
}
