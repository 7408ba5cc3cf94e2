package stormnode.trident;

import java.util.Map;
import org.apache.storm.trident.topology.MasterBatchCoordinator;
import org.apache.storm.trident.topology.state.TransactionalState;

/** The number of a spout's next transaction to commit, where the master coordinator stores it. */
final class CurrentTransaction {
  private static final String PATH = "currtx";

  private final TransactionalState state;

  CurrentTransaction(Map<String, Object> conf, String spoutId) {
    state = TransactionalState.newCoordinatorState(conf, spoutId);
  }

  long get() {
    Object stored = state.getData(PATH);
    return stored instanceof Number txid ? txid.longValue() : MasterBatchCoordinator.INIT_TXID;
  }

  void raiseTo(long txid) {
    if (get() < txid) {
      state.setData(PATH, txid);
    }
  }
}
