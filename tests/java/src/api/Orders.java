package api;

import common.Folder;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.StandardOpenOption;
import java.util.ArrayDeque;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.apache.storm.Config;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseRichBolt;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/**
 * Sends 20,000 objects through two bolts that work in thread pools. At their first attempt, 200 are
 * failed and 20 are dropped. It starts once the file {@code go} exists.
 */
final class Orders {
  private static final int COUNT = 20_000;

  private Orders() {}

  static void addTo(TopologyBuilder builder, Config config, Folder folder) {
    config.registerSerialization(Order.class);
    config.setMessageTimeoutSecs(10);
    builder.setSpout("orders", new Source(folder)).setMaxSpoutPending(500);
    builder.setBolt("relay", new Relay(), 2).shuffleGrouping("orders");
    builder.setBolt("store", new Store(folder), 2).fieldsGrouping("relay", new Fields("order"));
  }

  /** A byte for each order, which all workers share. It is set just before the order's ack. */
  private static ByteBuffer storedFlags(Folder folder) {
    try (FileChannel file =
        FileChannel.open(
            folder.path("stored"),
            StandardOpenOption.CREATE,
            StandardOpenOption.READ,
            StandardOpenOption.WRITE)) {
      return file.map(FileChannel.MapMode.READ_WRITE, 0, COUNT);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /** It is not {@code Serializable}, so only Kryo can take it to another worker. */
  static final class Order {
    int id;
    int attempt;

    static Order of(int id, int attempt) {
      Order order = new Order();
      order.id = id;
      order.attempt = attempt;
      return order;
    }

    @Override
    public boolean equals(Object other) {
      return other instanceof Order order && order.id == id;
    }

    @Override
    public int hashCode() {
      return id;
    }
  }

  private static final class Source extends BaseRichSpout {
    private static final long serialVersionUID = 1;

    private final Folder folder;
    private transient SpoutOutputCollector collector;
    private transient Queue<Order> retries;
    private transient ByteBuffer stored;
    private int next;
    private int acks;
    private int fails;
    private int early;

    Source(Folder folder) {
      this.folder = folder;
    }

    @Override
    public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector out) {
      collector = out;
      retries = new ArrayDeque<>();
      stored = storedFlags(folder);
    }

    @Override
    public void nextTuple() {
      boolean hasNew = next < COUNT && (next > 0 || folder.has("go"));
      if (hasNew || !retries.isEmpty()) {
        Order order = retries.isEmpty() ? Order.of(next++, 1) : retries.remove();
        collector.emit(new Values(order), order);
      }
    }

    @Override
    public void ack(Object id) {
      if (stored.get(((Order) id).id) == 0) {
        early++;
      }
      if (++acks >= COUNT) {
        folder.note("orders " + acks + " acks, " + fails + " fails, " + early + " early");
      }
    }

    @Override
    public void fail(Object id) {
      fails++;
      retries.add(Order.of(((Order) id).id, ((Order) id).attempt + 1));
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
      declarer.declare(new Fields("order"));
    }
  }

  private abstract static class Pooled extends BaseRichBolt {
    private static final long serialVersionUID = 1;

    transient OutputCollector collector;
    private transient ExecutorService pool;

    abstract void handle(Tuple input, Order order);

    @Override
    public void prepare(Map<String, Object> conf, TopologyContext context, OutputCollector out) {
      collector = out;
      pool = Executors.newFixedThreadPool(3);
    }

    @Override
    public void execute(Tuple input) {
      pool.execute(() -> handle(input, (Order) input.getValueByField("order")));
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
      declarer.declare(new Fields("order"));
    }
  }

  private static final class Relay extends Pooled {
    private static final long serialVersionUID = 1;

    @Override
    void handle(Tuple input, Order order) {
      collector.emit(input, new Values(order));
      collector.ack(input);
    }
  }

  private static final class Store extends Pooled {
    private static final long serialVersionUID = 1;

    private final Folder folder;
    private transient ByteBuffer stored;

    Store(Folder folder) {
      this.folder = folder;
    }

    @Override
    public void prepare(Map<String, Object> conf, TopologyContext context, OutputCollector out) {
      super.prepare(conf, context, out);
      stored = storedFlags(folder);
    }

    @Override
    void handle(Tuple input, Order order) {
      if (order.attempt == 1 && order.id % 100 == 1) {
        collector.fail(input);
      } else if (order.attempt > 1 || order.id % 1000 != 2) {
        stored.put(order.id, (byte) 1);
        collector.ack(input);
      }
    }
  }
}
