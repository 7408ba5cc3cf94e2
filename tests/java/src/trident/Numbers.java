package trident;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ThreadLocalRandom;
import java.util.stream.IntStream;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.trident.operation.TridentCollector;
import org.apache.storm.trident.spout.IOpaquePartitionedTridentSpout;
import org.apache.storm.trident.spout.IPartitionedTridentSpout;
import org.apache.storm.trident.spout.ISpoutPartition;
import org.apache.storm.trident.topology.TransactionAttempt;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Values;

/**
 * Spouts whose every partition holds the numbers 0, 1, 2 and so on. A batch has a random size, so
 * only its stored metadata says where it began and ended.
 */
final class Numbers {
  private static final int PARTITIONS = 6;
  private static final Fields FIELDS = new Fields("partition", "number");

  private Numbers() {}

  /** Replays a batch as it was. */
  static final class Transactional
      implements IPartitionedTridentSpout<Number, Partition, List<Number>> {
    private static final long serialVersionUID = 1L;

    @Override
    public Coordinator<Number> getCoordinator(Map<String, Object> conf, TopologyContext context) {
      return new AlwaysReady();
    }

    @Override
    public Emitter<Number, Partition, List<Number>> getEmitter(
        Map<String, Object> conf, TopologyContext context) {
      return new Ranges();
    }

    @Override
    public Map<String, Object> getComponentConfiguration() {
      return null;
    }

    @Override
    public Fields getOutputFields() {
      return FIELDS;
    }
  }

  /** Replays a batch with another size. */
  static final class Opaque
      implements IOpaquePartitionedTridentSpout<Number, Partition, List<Number>> {
    private static final long serialVersionUID = 1L;

    @Override
    public Coordinator<Number> getCoordinator(Map<String, Object> conf, TopologyContext context) {
      return new AlwaysReady();
    }

    @Override
    public Emitter<Number, Partition, List<Number>> getEmitter(
        Map<String, Object> conf, TopologyContext context) {
      return new Ranges();
    }

    @Override
    public Map<String, Object> getComponentConfiguration() {
      return null;
    }

    @Override
    public Fields getOutputFields() {
      return FIELDS;
    }
  }

  record Partition(int index) implements ISpoutPartition {
    @Override
    public String getId() {
      return "p" + index;
    }
  }

  private static final class AlwaysReady
      implements IPartitionedTridentSpout.Coordinator<Number>,
          IOpaquePartitionedTridentSpout.Coordinator<Number> {
    @Override
    public Number getPartitionsForBatch() {
      return PARTITIONS;
    }

    @Override
    public boolean isReady(long txid) {
      return true;
    }

    @Override
    public void close() {}
  }

  /** A batch's metadata is its first number, and the one after its last. */
  private static final class Ranges
      implements IPartitionedTridentSpout.Emitter<Number, Partition, List<Number>>,
          IOpaquePartitionedTridentSpout.Emitter<Number, Partition, List<Number>> {
    @Override
    public Map<Partition, List<Number>> emitBatchNew(
        TransactionAttempt attempt,
        TridentCollector output,
        Set<Partition> partitions,
        Map<Partition, List<Number>> previous) {
      Map<Partition, List<Number>> ranges = new HashMap<>();
      for (Partition partition : partitions) {
        List<Number> last = previous.get(partition);
        long first = last == null ? 0 : last.get(1).longValue();
        List<Number> range = List.of(first, first + ThreadLocalRandom.current().nextInt(1, 20));
        reEmitPartitionBatch(attempt, output, partition, range);
        ranges.put(partition, range);
      }
      return ranges;
    }

    @Override
    public void reEmitPartitionBatch(
        TransactionAttempt attempt, TridentCollector output, Partition from, List<Number> range) {
      for (long number = range.get(0).longValue(); number < range.get(1).longValue(); number++) {
        output.emit(new Values(from.getId(), number));
      }
    }

    @Override
    public List<Partition> getOrderedPartitions(Number count) {
      return IntStream.range(0, count.intValue()).mapToObj(Partition::new).toList();
    }

    @Override
    public List<Partition> getPartitionsForTask(int task, int tasks, List<Partition> all) {
      return all.stream().filter(partition -> partition.index() % tasks == task).toList();
    }

    @Override
    public void refreshPartitions(List<Partition> partitions) {}

    @Override
    public void close() {}
  }
}
