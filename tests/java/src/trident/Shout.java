package trident;

import java.util.Locale;
import java.util.Map;
import org.apache.storm.drpc.LinearDRPCTopologyBuilder;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.thrift.TException;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.FailedException;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseBasicBolt;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;
import org.apache.storm.utils.DRPCClient;

/** The DRPC function {@code shout}. It gives its argument in capitals, but for a few commands. */
final class Shout extends BaseBasicBolt {
  private static final long serialVersionUID = 1L;

  static void addTo(StormTopology topology) {
    LinearDRPCTopologyBuilder builder = new LinearDRPCTopologyBuilder("shout");
    builder.addBolt(new Shout(), 2);
    StormTopology own = builder.createRemoteTopology();
    topology.get_spouts().putAll(own.get_spouts());
    topology.get_bolts().putAll(own.get_bolts());
  }

  @Override
  public void execute(Tuple input, BasicOutputCollector output) {
    output.emit(new Values(input.getValue(0), answer(input.getString(1))));
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {
    declarer.declare(new Fields("id", "result"));
  }

  private static String answer(String argument) {
    return switch (argument) {
      case "fail" -> throw new FailedException("as asked");
      case "too much" -> "!".repeat((1 << 20) + 1);
      case "ask another" -> askAnother();
      default -> argument.toUpperCase(Locale.ROOT);
    };
  }

  private static String askAnother() {
    try (DRPCClient client = DRPCClient.getConfiguredClient(Map.of())) {
      return client.execute("opaque", "none");
    } catch (TException e) {
      throw new FailedException(e);
    }
  }
}
