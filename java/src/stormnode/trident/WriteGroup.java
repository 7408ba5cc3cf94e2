package stormnode.trident;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/** Holds back the writes that a thread makes in a row, so that they are stored all or none. */
final class WriteGroup {
  private static final ThreadLocal<WriteGroup> OPEN = new ThreadLocal<>();

  private final List<Map<String, Object>> changes = new ArrayList<>();
  private Store store;

  /** Gives the group that this thread's writes join, or null. */
  static WriteGroup ofThread() {
    return OPEN.get();
  }

  /** Runs {@code work} and commits what it wrote. If it throws, the held writes are dropped. */
  void collect(Runnable work) {
    OPEN.set(this);
    try {
      work.run();
      commit();
    } finally {
      OPEN.remove();
      synchronized (this) {
        changes.clear();
      }
    }
  }

  synchronized void add(Store target, Map<String, Object> change) {
    if (target != store) {
      commit();
      store = target;
    }
    changes.add(change);
  }

  synchronized void commit() {
    if (!changes.isEmpty()) {
      store.commit(changes);
      changes.clear();
    }
  }
}
