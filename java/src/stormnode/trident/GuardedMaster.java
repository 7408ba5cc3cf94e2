package stormnode.trident;

import java.lang.reflect.Field;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.storm.spout.ISpout;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.trident.topology.MasterBatchCoordinator;
import org.apache.storm.trident.topology.TransactionAttempt;
import org.apache.storm.trident.topology.state.TransactionalState;

/**
 * Keeps Trident's master coordinator from two steps that spoil an opaque spout's totals.
 *
 * <p>Storm announces a transaction's success before it stores that, and emitters then delete what
 * came before it. If the master dies in between, the transaction is replayed by a spout that no
 * longer knows where it began. Here the announcement waits for the write.
 *
 * <p>When an attempt fails that has been replaced already, Storm replays its transaction once more,
 * but not the later ones, which began where it ended. Here such a failure is passed over.
 */
final class GuardedMaster implements ISpout {
  private static final long serialVersionUID = 1L;

  private final transient MasterBatchCoordinator master;
  private transient Output output;

  GuardedMaster(MasterBatchCoordinator master) {
    this.master = master;
  }

  @Override
  public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector given) {
    // The master goes on from the highest of these, and BatchesInOrder reads its own spout's.
    List<CurrentTransaction> stored =
        master.getManagedSpoutIds().stream().map(id -> new CurrentTransaction(conf, id)).toList();
    long highest = stored.stream().mapToLong(CurrentTransaction::get).max().orElseThrow();
    stored.forEach(current -> current.raiseTo(highest));
    output = new Output(given);
    master.open(conf, context, output);
    recallAttempts(conf, highest);
  }

  /**
   * Storm forgets the attempts at the last batch in flight, and uses their numbers again. The bolts
   * that have outlived the master then mix up the two, and the batch waits for its timeout.
   */
  private void recallAttempts(Map<String, Object> conf, long current) {
    Map<Long, Integer> known = attemptsOfMaster();
    for (String id : master.getManagedSpoutIds()) {
      Object stored = TransactionalState.newCoordinatorState(conf, id).getData("currattempts");
      if (stored instanceof Map<?, ?> attempts) {
        attempts.forEach(
            (txid, attempt) ->
                known.merge(Long.valueOf((String) txid), ((Number) attempt).intValue(), Math::max));
      }
    }
    known.keySet().removeIf(txid -> txid < current);
  }

  @SuppressWarnings("unchecked")
  private Map<Long, Integer> attemptsOfMaster() {
    try {
      Field field = MasterBatchCoordinator.class.getDeclaredField("attemptIds");
      field.setAccessible(true);
      return (Map<Long, Integer>) field.get(master);
    } catch (ReflectiveOperationException e) {
      throw new IllegalStateException("this release of Storm has an unknown Trident", e);
    }
  }

  @Override
  public void ack(Object attempt) {
    master.ack(attempt);
    output.announce();
  }

  @Override
  public void fail(Object attempt) {
    if (output.latestAttempts.containsValue(attempt)) {
      master.fail(attempt);
    }
  }

  @Override
  public void nextTuple() {
    master.nextTuple();
  }

  @Override
  public void activate() {
    master.activate();
  }

  @Override
  public void deactivate() {
    master.deactivate();
  }

  @Override
  public void close() {
    master.close();
  }

  private static final class Output extends SpoutOutputCollector {
    /** The latest attempt at each transaction that has not succeeded, by the transaction's id. */
    final Map<Long, TransactionAttempt> latestAttempts = new HashMap<>();

    /** The success that is held back. The master stores it before it emits again, or returns. */
    private List<Object> success;

    Output(SpoutOutputCollector given) {
      super(given);
    }

    @Override
    public List<Integer> emit(String stream, List<Object> values, Object id) {
      announce();
      TransactionAttempt attempt = (TransactionAttempt) values.get(0);
      if (stream.equals(MasterBatchCoordinator.SUCCESS_STREAM_ID)) {
        latestAttempts.remove(attempt.getTransactionId());
        success = values;
        return List.of();
      }
      latestAttempts.put(attempt.getTransactionId(), attempt);
      return super.emit(stream, values, id);
    }

    void announce() {
      if (success != null) {
        super.emit(MasterBatchCoordinator.SUCCESS_STREAM_ID, success, null);
        success = null;
      }
    }
  }
}
