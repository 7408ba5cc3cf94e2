package example;

import java.util.Map;
import java.util.TreeMap;
import org.apache.storm.Config;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseBasicBolt;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.utils.TupleUtils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Counts words in memory, and logs its counts every second. */
final class CountBolt extends BaseBasicBolt {
  private static final long serialVersionUID = 1;
  private static final Logger LOG = LoggerFactory.getLogger(CountBolt.class);

  private final TreeMap<String, Long> counts = new TreeMap<>();

  @Override
  public void execute(Tuple input, BasicOutputCollector out) {
    if (TupleUtils.isTick(input)) {
      LOG.info("counts: {}", counts);
    } else {
      counts.merge(input.getStringByField("word"), 1L, Long::sum);
    }
  }

  @Override
  public Map<String, Object> getComponentConfiguration() {
    return Map.of(Config.TOPOLOGY_TICK_TUPLE_FREQ_SECS, 1);
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {}
}
