package peers;

import java.util.concurrent.atomic.AtomicLongArray;

/** A number that one thread adds to, at the cost of a plain store, and another reads. */
final class Counter {
  // The slots around it keep other threads' counters off its cache line.
  private static final int SLOT = 8;
  private final AtomicLongArray padded = new AtomicLongArray(2 * SLOT);

  void add(long amount) {
    padded.setRelease(SLOT, padded.getPlain(SLOT) + amount);
  }

  long get() {
    return padded.getAcquire(SLOT);
  }
}
