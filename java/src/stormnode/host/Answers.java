package stormnode.host;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;

/**
 * What a twin says to its executor, as {@code runtime/src/host/wire.rs} reads it.
 *
 * <p>Any thread may add an answer while it holds this object's lock. The twin's own thread sends
 * them when it has done a request. A <i>pump</i> thread sends those of other threads at once, and
 * those of a long request after a moment. An emit waits while the buffer is full. An ack never
 * does, since a bolt's other threads may ack while they hold a lock that its emits need.
 */
final class Answers {
  static final int NONE = -1;

  /** The number of a tuple for which a feedback edge has had no room. */
  static final int DROPPED = -2;

  private static final int ANCHORS = 1;
  private static final int EMIT = 2;
  private static final int ACK = 3;
  private static final int FAIL = 4;
  private static final int RESET_TIMEOUT = 5;
  private static final int HOLDING = 6;
  private static final int EXECUTED = 7;
  private static final int PROCESSED = 8;
  private static final int ALIVE = 9;
  private static final int DONE = 10;

  private static final int HAS_TREE = 1;
  private static final int IS_DIRECT = 2;
  private static final int HAS_VALUES = 4;
  private static final int IS_UNTYPED = 8;
  private static final int IS_PACKED = 16;
  private static final int IS_SERIES = 32;

  private static final int LENGTH_BYTES = 4;
  private static final int FULL_BYTES = 64 << 10;
  private static final int LINGER_MS = 5;

  /** The executor looks for congestion only between two answers. */
  private static final int MAX_SERIES = 64;

  private enum Pump {
    ASLEEP,
    LINGERING,
    DUE,
    STOPPED
  }

  private final Connection connection;
  private final Thread twin;

  /** Held for a whole write, so that frames leave in order. It guards {@link #sending}. */
  private final Object writeLock = new Object();

  private Bytes sending = new Bytes();
  private Bytes frame = new Bytes().putInt(0);
  private Pump pump = Pump.ASLEEP;
  private boolean isRead;

  /** Where the frame has the flags of the emit that is being written. */
  private int flagsAt;

  /** Where the latest series of emits ends, so that it can grow while nothing follows it. */
  private int seriesEnd = NONE;

  private int seriesSource;
  private int seriesCountAt;
  private int seriesCount;

  /** The roots that the executor takes the next answer to be about. */
  private long[] anchors = Anchor.NO_ROOTS;

  /** The acks that are folded into one answer, all of one input and of {@link #anchors}. */
  private int ackedCount;

  private int ackedInput;
  private long ackedEdges;

  Answers(Connection connection, Thread twin) {
    this.connection = connection;
    this.twin = twin;
  }

  /** Returns once the buffer has room for an emit. The caller must not hold the lock. */
  void awaitRoom() {
    // A stale size only puts this off to the next emit.
    if (frame.size < FULL_BYTES) {
      return;
    }
    if (Thread.currentThread() == twin) {
      flushIfFull();
      return;
    }
    synchronized (this) {
      try {
        while (frame.size >= FULL_BYTES && pump != Pump.STOPPED) {
          wait();
        }
      } catch (InterruptedException e) {
        throw new IllegalStateException("interrupted while waiting to emit", e);
      }
    }
  }

  /** Says that the executor has begun to read, which it does once all of its tasks are open. */
  void beginReading() {
    isRead = true;
  }

  /** For the twin's own thread. */
  void flushIfFull() {
    if (isRead && frame.size >= FULL_BYTES) {
      boolean wasInterrupted = Thread.interrupted();
      flush();
      if (wasInterrupted) {
        twin.interrupt();
      }
    }
  }

  /**
   * Emits an object to one local task, and to nothing else. Such emits share one answer for as long
   * as their task, stream and roots are the same, as they are when a bolt splits an input.
   */
  void emitLocal(int task, int stream, long[] roots, int target, long number) {
    int source = task << Short.SIZE | stream;
    if (seriesEnd != frame.size || roots != anchors || source != seriesSource) {
      beginEmit(task, stream, roots, 0);
      frame.array[flagsAt] = IS_SERIES;
      seriesSource = source;
      seriesCountAt = frame.size - Short.BYTES;
      seriesCount = 0;
    }
    delivery(target, number);
    frame.setShort(seriesCountAt, ++seriesCount);
    seriesEnd = seriesCount < MAX_SERIES ? frame.size : NONE;
    added();
  }

  /** Begins an emit, which so many {@link #delivery} calls and one {@link #endEmit} must follow. */
  void beginEmit(int task, int stream, long[] roots, int deliveries) {
    about(roots);
    flagsAt = frame.putByte(EMIT).size;
    frame.putByte(0).putShort(task).putShort(stream).putShort(deliveries);
  }

  /** Sends a task the object with this number, or the packed tuple if that is {@link #NONE}. */
  void delivery(int task, long number) {
    frame.putShort(task).putLong(number);
  }

  /** The numbers may be {@link #NONE}, and the two forms of the values may be null. */
  void endEmit(int tree, int direct, TypedValues typed, Packer packed) {
    int flags = 0;
    if (tree != NONE) {
      flags |= HAS_TREE;
      frame.putInt(tree);
    }
    if (direct != NONE) {
      flags |= IS_DIRECT;
      frame.putShort(direct);
    }
    if (typed != null) {
      flags |= HAS_VALUES;
      frame.putSized(typed.bytes.array, typed.bytes.size);
    }
    if (typed != null && typed.untyped != null) {
      flags |= IS_UNTYPED;
      frame.putSized(typed.untyped.getName().getBytes(UTF_8));
    }
    if (packed != null) {
      flags |= IS_PACKED;
      frame.putSized(packed.array(), packed.size());
    }
    frame.array[flagsAt] = (byte) flags;
    added();
  }

  void ack(long[] roots, int input, int count, long edges) {
    about(roots);
    if (input != ackedInput) {
      endAcks();
      ackedInput = input;
    }
    ackedCount += count;
    ackedEdges ^= edges;
    added();
  }

  /** Fails an input. Its values may follow in both forms, each of which is otherwise empty. */
  void fail(Anchor anchor, int task, Bytes typed, byte[] packed) {
    about(anchor.roots);
    frame.putByte(FAIL).putShort(anchor.input).putShort(task).putSized(typed.array, typed.size);
    frame.putSized(packed);
    added();
  }

  void resetTimeout(Anchor anchor, int task) {
    about(anchor.roots);
    frame.putByte(RESET_TIMEOUT).putShort(task);
    added();
  }

  void holding(Anchor anchor, int task) {
    about(anchor.roots);
    frame.putByte(HOLDING).putShort(task);
    added();
  }

  void executed(int input, int weight, long nanos, int task, boolean isShown, TypedValues values) {
    frame.putByte(EXECUTED).putShort(input).putInt(weight).putLong(nanos);
    frame.putShort(task).putByte(isShown ? 1 : 0).putSized(values.bytes.array, values.bytes.size);
    added();
  }

  void processed(int input, int weight, long nanos) {
    frame.putByte(PROCESSED).putShort(input).putInt(weight).putLong(nanos);
    added();
  }

  void alive() {
    frame.putByte(ALIVE);
    added();
  }

  /** Ends a request. The twin then either sends this or begins its next request. */
  void done(long busyNanos, int held, boolean hasMore) {
    endAcks();
    frame.putByte(DONE).putLong(busyNanos).putInt(held).putByte(hasMore ? 1 : 0);
    added();
  }

  private void about(long[] roots) {
    if (roots == anchors) {
      return;
    }
    endAcks();
    anchors = roots;
    frame.putByte(ANCHORS).putInt(Long.BYTES * roots.length);
    for (long root : roots) {
      frame.putLong(root);
    }
  }

  private void endAcks() {
    if (ackedCount > 0) {
      frame.putByte(ACK).putShort(ackedInput).putInt(ackedCount).putLong(ackedEdges);
      ackedCount = 0;
      ackedEdges = 0;
    }
  }

  private void added() {
    if (pump == Pump.LINGERING && Thread.currentThread() == twin) {
      return;
    }
    if (pump == Pump.STOPPED) {
      frame.size = LENGTH_BYTES;
      seriesEnd = NONE;
    } else if (pump != Pump.DUE) {
      pump = Thread.currentThread() == twin ? Pump.LINGERING : Pump.DUE;
      notifyAll();
    }
  }

  /** Sends all answers, and waits until the socket has taken them. Not for the user's threads. */
  void flush() {
    synchronized (writeLock) {
      synchronized (this) {
        endAcks();
        if (frame.size == LENGTH_BYTES) {
          return;
        }
        seriesEnd = NONE;
        Bytes full = frame;
        sending.size = LENGTH_BYTES;
        frame = sending;
        sending = full;
        if (full.size >= FULL_BYTES) {
          notifyAll();
        }
      }
      sending.setInt(0, sending.size - LENGTH_BYTES);
      try {
        connection.write(sending);
      } catch (IOException e) {
        // The worker has hung up, which the twin's next read shows.
        stop();
      }
    }
  }

  /** Is the pump thread's work, until {@link #stop}. */
  void pump() {
    try {
      while (awaitDue()) {
        flush();
      }
    } catch (InterruptedException e) {
      throw new IllegalStateException(e);
    }
  }

  private synchronized boolean awaitDue() throws InterruptedException {
    while (pump == Pump.ASLEEP) {
      wait();
    }
    if (pump == Pump.LINGERING) {
      wait(LINGER_MS);
    }
    if (pump == Pump.STOPPED) {
      return false;
    }
    pump = Pump.ASLEEP;
    return true;
  }

  /** Has all later answers be dropped. */
  synchronized void stop() {
    pump = Pump.STOPPED;
    notifyAll();
  }
}
