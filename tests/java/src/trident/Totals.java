package trident;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.generated.DRPCExecutionException;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.task.IMetricsContext;
import org.apache.storm.trident.Stream;
import org.apache.storm.trident.TridentState;
import org.apache.storm.trident.TridentTopology;
import org.apache.storm.trident.operation.CombinerAggregator;
import org.apache.storm.trident.operation.builtin.MapGet;
import org.apache.storm.trident.state.JSONOpaqueSerializer;
import org.apache.storm.trident.state.JSONTransactionalSerializer;
import org.apache.storm.trident.state.State;
import org.apache.storm.trident.state.StateFactory;
import org.apache.storm.trident.state.map.OpaqueMap;
import org.apache.storm.trident.state.map.TransactionalMap;
import org.apache.storm.trident.testing.Split;
import org.apache.storm.trident.tuple.TridentTuple;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Values;
import org.apache.storm.utils.DRPCClient;

/**
 * Counts and sums each partition of {@link Numbers}, once with a transactional spout and once with
 * an opaque one. The DRPC functions {@code transactional} and {@code opaque} give the totals of the
 * partitions that they are asked for. It also serves {@link Shout}.
 */
public final class Totals {
  private Totals() {}

  /** Takes a name, the database's folder, and then arguments to call {@link Shout} with. */
  public static void main(String[] args) throws Exception {
    TridentTopology trident = new TridentTopology();
    Stream replayed = trident.newStream("transactional", new Numbers.Transactional());
    total(trident, replayed, "transactional", args[1]);
    total(trident, trident.newStream("opaque", new Numbers.Opaque()), "opaque", args[1]);
    StormTopology topology = trident.build();
    Shout.addTo(topology);

    Config config = new Config();
    config.setNumWorkers(2);
    config.setMessageTimeoutSecs(20);
    config.setMaxSpoutPending(3);
    config.put(Config.TOPOLOGY_TRIDENT_BATCH_EMIT_INTERVAL_MILLIS, 50);
    StormSubmitter.submitTopology(args[0], config, topology);

    try (DRPCClient client = DRPCClient.getConfiguredClient(config)) {
      for (String argument : List.of(args).subList(2, args.length)) {
        try {
          System.out.println("result: " + client.execute("shout", argument));
        } catch (DRPCExecutionException e) {
          System.out.println("failure: " + e.get_type());
        }
      }
    }
  }

  private static void total(TridentTopology trident, Stream numbers, String kind, String folder) {
    TridentState totals =
        numbers
            .parallelismHint(2)
            .shuffle()
            .groupBy(new Fields("partition"))
            .persistentAggregate(
                new Database(kind, folder),
                new Fields("number"),
                new CountAndSum(),
                new Fields("total"))
            .parallelismHint(2);
    trident
        .newDRPCStream(kind)
        .each(new Fields("args"), new Split(), new Fields("partition"))
        .groupBy(new Fields("partition"))
        .stateQuery(totals, new Fields("partition"), new MapGet(), new Fields("stored"))
        .map(it -> new Values(it.getValueByField("partition"), text(it)), new Fields("p", "t"));
  }

  /** Kryo does not know the lists of Storm's JSON library, in which a total is read back. */
  private static String text(TridentTuple tuple) {
    return String.valueOf(tuple.getValueByField("stored"));
  }

  private record Database(String kind, String folder) implements StateFactory {
    @Override
    public State makeState(Map<String, Object> conf, IMetricsContext metrics, int task, int tasks) {
      String own = folder + "/" + kind;
      return kind.equals("opaque")
          ? OpaqueMap.build(new FileMap<>(own, new JSONOpaqueSerializer()))
          : TransactionalMap.build(new FileMap<>(own, new JSONTransactionalSerializer()));
    }
  }

  private record CountAndSum() implements CombinerAggregator<List<Number>> {
    @Override
    public List<Number> init(TridentTuple tuple) {
      return pair(1, tuple.getLong(0));
    }

    @Override
    public List<Number> combine(List<Number> left, List<Number> right) {
      long count = left.get(0).longValue() + right.get(0).longValue();
      return pair(count, left.get(1).longValue() + right.get(1).longValue());
    }

    @Override
    public List<Number> zero() {
      return pair(0, 0);
    }

    private static List<Number> pair(long count, long sum) {
      return new ArrayList<>(List.of(count, sum));
    }
  }
}
