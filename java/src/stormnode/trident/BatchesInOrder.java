package stormnode.trident;

import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.apache.storm.task.IBolt;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.trident.topology.MasterBatchCoordinator;
import org.apache.storm.trident.topology.TransactionAttempt;
import org.apache.storm.trident.topology.TridentBoltExecutor;
import org.apache.storm.tuple.Tuple;

/**
 * Fails a batch that reaches a Trident spout's coordinator or emitter before the one before it.
 *
 * <p>A batch begins where the last one ended. If a batch is lost with a worker and the next is not,
 * Storm begins both at the same place, and a transactional spout then replays them so for good.
 */
final class BatchesInOrder implements IBolt {
  private static final long serialVersionUID = 1L;

  private final transient IBolt bolt;
  private final String spoutId;
  private transient CurrentTransaction current;
  private transient Output output;

  /** The latest transaction whose batch this task has passed on whole, or 0. */
  private long latest;

  BatchesInOrder(IBolt bolt, String spoutId) {
    this.bolt = bolt;
    this.spoutId = spoutId;
  }

  @Override
  public void prepare(Map<String, Object> conf, TopologyContext context, OutputCollector given) {
    current = new CurrentTransaction(conf, spoutId);
    output = new Output(given);
    bolt.prepare(conf, context, output);
  }

  @Override
  public void execute(Tuple input) {
    if (!input.getSourceStreamId().equals(MasterBatchCoordinator.BATCH_STREAM_ID)) {
      bolt.execute(input);
      return;
    }
    long txid = ((TransactionAttempt) input.getValue(0)).getTransactionId();
    if (txid > latest + 1 && txid > current.get()) {
      output.fail(input);
      return;
    }
    output.hasPassedOn = false;
    bolt.execute(input);
    if (output.hasPassedOn) {
      latest = Math.max(latest, txid);
    }
  }

  @Override
  public void cleanup() {
    bolt.cleanup();
  }

  /** A coordinator ends a batch with its metadata, and an emitter with its counts of tuples. */
  private static final class Output extends OutputCollector {
    boolean hasPassedOn;

    Output(OutputCollector given) {
      super(given);
    }

    @Override
    public List<Integer> emit(String stream, Collection<Tuple> anchors, List<Object> values) {
      hasPassedOn |= stream.equals(MasterBatchCoordinator.BATCH_STREAM_ID);
      return super.emit(stream, anchors, values);
    }

    @Override
    public void emitDirect(
        int task, String stream, Collection<Tuple> anchors, List<Object> values) {
      hasPassedOn |= stream.startsWith(TridentBoltExecutor.COORD_STREAM_PREFIX);
      super.emitDirect(task, stream, anchors, values);
    }
  }
}
