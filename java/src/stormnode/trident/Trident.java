package stormnode.trident;

import org.apache.storm.spout.ISpout;
import org.apache.storm.task.IBolt;
import org.apache.storm.trident.topology.MasterBatchCoordinator;
import org.apache.storm.trident.topology.TridentBoltExecutor;

/** Wraps the components that make up a Trident spout, so that a worker may die at any moment. */
public final class Trident {
  /** What Trident puts before a spout's id, to name its emitter and its coordinator. */
  private static final String EMITTER = "spout-";

  private static final String COORDINATOR = "$spoutcoord-" + EMITTER;

  private Trident() {}

  /** Gives the spout to run in place of one, which is itself unless it is Trident's. */
  public static ISpout guard(ISpout spout) {
    return spout instanceof MasterBatchCoordinator master ? new GuardedMaster(master) : spout;
  }

  /** Gives the bolt to run in place of one, which is itself unless it is part of a spout. */
  public static IBolt guard(IBolt bolt, String component) {
    if (component.startsWith(COORDINATOR)) {
      return new BatchesInOrder(bolt, component.substring(COORDINATOR.length()));
    } else if (component.startsWith(EMITTER) && bolt instanceof TridentBoltExecutor) {
      return new BatchesInOrder(new AtomicEmitter(bolt), component.substring(EMITTER.length()));
    }
    return bolt;
  }
}
