package api;

import common.Counting;
import common.Folder;
import java.util.Map;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.state.KeyValueState;
import org.apache.storm.streams.Pair;
import org.apache.storm.streams.StreamBuilder;
import org.apache.storm.streams.operations.mappers.ValueMapper;
import org.apache.storm.streams.windowing.TumblingWindows;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseStatefulBolt;
import org.apache.storm.topology.base.BaseWindowedBolt;
import org.apache.storm.topology.base.BaseWindowedBolt.Count;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.windowing.TupleWindow;

/** A windowed bolt, a stateful bolt and a stream of the Streams API, on two workers. */
public final class Stateful {
  /** More tuples than a topology without Java may have pending, unless it says otherwise. */
  private static final int WINDOW = 17_000;

  private Stateful() {}

  /** Takes the folder to write in. */
  public static void main(String[] args) throws Exception {
    Folder folder = new Folder(args[0]);
    TopologyBuilder builder = new TopologyBuilder();
    builder.setSpout("many", new Counting(folder, WINDOW));
    builder
        .setBolt("window", new Sum(folder).withTumblingWindow(Count.of(WINDOW)))
        .shuffleGrouping("many");
    builder.setSpout("few", new Counting(folder, 500));
    builder.setBolt("counts", new Counts(folder), 2).fieldsGrouping("few", new Fields("key"));

    StreamBuilder streams = new StreamBuilder();
    streams
        .newStream(new Counting(folder, 300), new ValueMapper<Integer>(0))
        .repartition(2)
        .filter(n -> n % 3 != 0)
        .mapToPair(n -> Pair.of(n % 2 == 0 ? "even" : "odd", n))
        .repartition(1)
        .window(TumblingWindows.of(Count.of(200)))
        .reduceByKey(Integer::sum)
        .forEach(sum -> folder.note("stream " + sum.getFirst() + " " + sum.getSecond()));

    StormTopology topology = builder.createTopology();
    StormTopology ofStreams = streams.build();
    topology.get_spouts().putAll(ofStreams.get_spouts());
    topology.get_bolts().putAll(ofStreams.get_bolts());
    Config config = new Config();
    config.setNumWorkers(2);
    config.setMessageTimeoutSecs(120);
    config.put(Config.TOPOLOGY_STATE_CHECKPOINT_INTERVAL, 200);
    StormSubmitter.submitTopology("stateful", config, topology);
  }

  private static final class Sum extends BaseWindowedBolt {
    private static final long serialVersionUID = 1;

    private final Folder folder;

    Sum(Folder folder) {
      this.folder = folder;
    }

    @Override
    public void execute(TupleWindow window) {
      folder.note("window " + window.get().stream().mapToLong(it -> it.getInteger(0)).sum());
    }
  }

  private static final class Counts extends BaseStatefulBolt<KeyValueState<String, Integer>> {
    private static final long serialVersionUID = 1;

    private final Folder folder;
    private transient OutputCollector collector;
    private transient KeyValueState<String, Integer> counts;

    Counts(Folder folder) {
      this.folder = folder;
    }

    @Override
    public void prepare(Map<String, Object> conf, TopologyContext context, OutputCollector out) {
      collector = out;
    }

    @Override
    public void initState(KeyValueState<String, Integer> state) {
      counts = state;
    }

    @Override
    public void execute(Tuple input) {
      String key = input.getStringByField("key");
      counts.put(key, counts.get(key, 0) + 1);
      collector.ack(input);
    }

    @Override
    public void preCommit(long transaction) {
      counts.forEach(count -> folder.note("count " + count.getKey() + " " + count.getValue()));
    }
  }
}
