package modules;

import java.sql.Types;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.jdbc.bolt.JdbcInsertBolt;
import org.apache.storm.jdbc.bolt.JdbcLookupBolt;
import org.apache.storm.jdbc.common.Column;
import org.apache.storm.jdbc.common.ConnectionProvider;
import org.apache.storm.jdbc.common.HikariCPConnectionProvider;
import org.apache.storm.jdbc.mapper.SimpleJdbcLookupMapper;
import org.apache.storm.jdbc.mapper.SimpleJdbcMapper;
import org.apache.storm.kafka.bolt.KafkaBolt;
import org.apache.storm.kafka.bolt.mapper.FieldNameBasedTupleToKafkaMapper;
import org.apache.storm.kafka.spout.KafkaSpout;
import org.apache.storm.kafka.spout.KafkaSpoutConfig;
import org.apache.storm.kafka.spout.trident.KafkaTridentSpoutConfig;
import org.apache.storm.kafka.spout.trident.KafkaTridentSpoutOpaque;
import org.apache.storm.redis.bolt.RedisStoreBolt;
import org.apache.storm.redis.common.config.JedisPoolConfig;
import org.apache.storm.redis.common.mapper.RedisDataTypeDescription;
import org.apache.storm.redis.common.mapper.RedisDataTypeDescription.RedisDataType;
import org.apache.storm.redis.common.mapper.RedisStoreMapper;
import org.apache.storm.redis.state.RedisKeyValueStateProvider;
import org.apache.storm.redis.trident.state.RedisMapState;
import org.apache.storm.state.KeyValueState;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseStatefulBolt;
import org.apache.storm.trident.TridentTopology;
import org.apache.storm.trident.operation.builtin.Sum;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.ITuple;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/** Takes the numbered orders of a Kafka topic through Storm's Kafka, JDBC and Redis modules. */
public final class Orders {
  private static final String TOPIC = "orders";

  private final String brokers;
  private final JedisPoolConfig redis;
  private final String databaseUrl;
  private final String password;

  private Orders(String[] args) {
    brokers = args[0];
    databaseUrl = args[2];
    password = args[3];
    redis = new JedisPoolConfig("127.0.0.1", Integer.parseInt(args[1]), 60_000, password, 0);
  }

  /** Takes Kafka's address, Redis's port, a JDBC URL, and the password of the last two. */
  public static void main(String[] args) throws Exception {
    Orders orders = new Orders(args);
    TopologyBuilder builder = new TopologyBuilder();
    orders.read(builder);
    orders.copy(builder);
    orders.price(builder);
    orders.count(builder);
    StormTopology topology = builder.createTopology();
    StormTopology trident = orders.sum();
    topology.get_spouts().putAll(trident.get_spouts());
    topology.get_bolts().putAll(trident.get_bolts());
    StormSubmitter.submitTopology("orders", orders.config(), topology);
  }

  private Config config() {
    Config config = new Config();
    config.setNumWorkers(2);
    config.setMessageTimeoutSecs(5);
    config.put(Config.TOPOLOGY_STATE_CHECKPOINT_INTERVAL, 200);
    config.put(Config.TOPOLOGY_STATE_PROVIDER, RedisKeyValueStateProvider.class.getName());
    String pool = "{'host': '127.0.0.1', 'port': %d, 'timeout': 60000, 'password': '%s'}";
    String provider = "{'jedisPoolConfig': " + pool.formatted(redis.getPort(), password) + "}";
    config.put(Config.TOPOLOGY_STATE_PROVIDER_CONFIG, provider.replace('\'', '"'));
    return config;
  }

  private void read(TopologyBuilder builder) {
    KafkaSpoutConfig<String, String> config =
        KafkaSpoutConfig.builder(brokers, TOPIC)
            .setProp("group.id", "shop")
            .setOffsetCommitPeriodMs(200)
            .setRecordTranslator(
                it -> new Values(it.value(), Integer.parseInt(it.value()) % 3),
                new Fields("id", "item"))
            .build();
    builder.setSpout("orders", new KafkaSpout<>(config), 2);
  }

  private void copy(TopologyBuilder builder) {
    Properties producer = new Properties();
    producer.put("bootstrap.servers", brokers);
    producer.put("key.serializer", StringSerializer.class.getName());
    producer.put("value.serializer", StringSerializer.class.getName());
    KafkaBolt<String, String> bolt =
        new KafkaBolt<String, String>()
            .withProducerProperties(producer)
            .withTopicSelector("copies")
            .withTupleToKafkaMapper(new FieldNameBasedTupleToKafkaMapper<>("id", "id"));
    builder.setBolt("copy", bolt, 2).shuffleGrouping("orders");
  }

  private void price(TopologyBuilder builder) {
    Map<String, Object> pool =
        Map.of("jdbcUrl", databaseUrl, "password", password, "maximumPoolSize", 1);
    ConnectionProvider database = new HikariCPConnectionProvider(new HashMap<>(pool));
    SimpleJdbcLookupMapper byItem =
        new SimpleJdbcLookupMapper(
            new Fields("id", "cents"), List.of(new Column<>("item", Types.INTEGER)));
    String select = "SELECT cents FROM prices WHERE item = ?";
    builder
        .setBolt("price", new JdbcLookupBolt(database, select, byItem), 2)
        .shuffleGrouping("orders");

    SimpleJdbcMapper row =
        new SimpleJdbcMapper(
            List.of(new Column<>("id", Types.VARCHAR), new Column<>("cents", Types.INTEGER)));
    String insert = "INSERT INTO sales VALUES (?, ?) ON CONFLICT DO NOTHING";
    builder
        .setBolt("sell", new JdbcInsertBolt(database, row).withInsertQuery(insert), 2)
        .shuffleGrouping("price");
  }

  private void count(TopologyBuilder builder) {
    builder.setBolt("count", new Distinct(), 2).fieldsGrouping("orders", new Fields("id"));
    builder
        .setBolt("publish", new RedisStoreBolt(redis, new CountOfTask()))
        .globalGrouping("count");
  }

  private StormTopology sum() {
    KafkaTridentSpoutConfig<String, String> config =
        KafkaTridentSpoutConfig.builder(brokers, TOPIC)
            .setRecordTranslator(it -> new Values(Long.parseLong(it.value())), new Fields("id"))
            .build();
    TridentTopology trident = new TridentTopology();
    trident
        .newStream("summed", new KafkaTridentSpoutOpaque<>(config))
        .parallelismHint(2)
        .persistentAggregate(
            RedisMapState.opaque(redis), new Fields("id"), new Sum(), new Fields("sum"));
    return trident.build();
  }

  /** Emits how many different orders its task has seen, which only its state remembers. */
  private static final class Distinct extends BaseStatefulBolt<KeyValueState<String, Long>> {
    private static final long serialVersionUID = 1L;

    private transient KeyValueState<String, Long> state;
    private transient OutputCollector output;
    private int task;

    @Override
    public void prepare(Map<String, Object> conf, TopologyContext context, OutputCollector given) {
      output = given;
      task = context.getThisTaskId();
    }

    @Override
    public void initState(KeyValueState<String, Long> given) {
      state = given;
    }

    @Override
    public void execute(Tuple order) {
      long count = state.get("count", 0L);
      if (state.get(order.getString(0)) == null) {
        state.put(order.getString(0), ++count);
        state.put("count", count);
      }
      output.emit(order, new Values(task, count));
      output.ack(order);
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
      declarer.declare(new Fields("task", "count"));
    }
  }

  private record CountOfTask() implements RedisStoreMapper {
    @Override
    public RedisDataTypeDescription getDataTypeDescription() {
      return new RedisDataTypeDescription(RedisDataType.HASH, "counts");
    }

    @Override
    public String getKeyFromTuple(ITuple tuple) {
      return tuple.getValue(0).toString();
    }

    @Override
    public String getValueFromTuple(ITuple tuple) {
      return tuple.getValue(1).toString();
    }
  }
}
