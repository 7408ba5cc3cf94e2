package api;

import common.Folder;
import common.Sink;
import org.apache.storm.Config;
import org.apache.storm.Constants;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.utils.TupleUtils;

/** A bolt whose only input is the ticks of {@code __system}. */
final class Ticks extends Sink {
  private static final long serialVersionUID = 1;

  private Ticks(Folder folder) {
    super(folder);
  }

  static void addTo(TopologyBuilder builder, Folder folder) {
    builder
        .setBolt("clock/1 s", new Ticks(folder))
        .allGrouping(Constants.SYSTEM_COMPONENT_ID, Constants.SYSTEM_TICK_STREAM_ID)
        .addConfiguration(Config.TOPOLOGY_TICK_TUPLE_FREQ_SECS, 1);
  }

  @Override
  public void execute(Tuple input, BasicOutputCollector out) {
    folder.note(
        String.format(
            "tick %s from task %d, every %s s",
            TupleUtils.isTick(input), input.getSourceTask(), input.getValueByField("rate_secs")));
  }
}
