package api;

import java.util.Map;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Values;

/** A spout that emits, while it opens, more than the socket to its worker holds. */
public final class Early extends BaseRichSpout {
  private static final long serialVersionUID = 1;
  private static final int TUPLES = 50_000;

  private int acked;

  /** Submits it as {@code early}. */
  public static void main(String[] arguments) throws Exception {
    TopologyBuilder builder = new TopologyBuilder();
    builder.setSpout("numbers", new Early());
    builder.setBolt("sink", (input, out) -> {}).shuffleGrouping("numbers");
    StormSubmitter.submitTopology("early", new Config(), builder.createTopology());
  }

  @Override
  public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector out) {
    for (int number = 0; number < TUPLES; number++) {
      out.emit(new Values(number), number);
    }
  }

  @Override
  public void nextTuple() {}

  @Override
  public void ack(Object id) {
    if (++acked == TUPLES) {
      System.out.println("every tuple is acked");
    }
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {
    declarer.declare(new Fields("number"));
  }
}
