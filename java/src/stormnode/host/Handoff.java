package stormnode.host;

import java.util.List;

/**
 * The values on their way from one executor to another in this JVM. Only their numbers go through
 * the worker, whose credit therefore bounds this queue, unless it is a feedback edge.
 *
 * <p>One thread adds at a time, and one takes. The taker asks only for numbers that it has read
 * from its {@link Connection}, which is all the synchronization that they need.
 */
final class Handoff {
  private static final int CHUNK_SIZE = 512;

  private static final class Chunk {
    final Object[] values = new Object[CHUNK_SIZE];
    Chunk next;
  }

  /** Each end has its own object, since two cores would otherwise fight for one cache line. */
  static final class End {
    private Chunk chunk;
    private long number;

    /** These keep the other end off this one's cache line. */
    long pad1;

    long pad2;
    long pad3;
    long pad4;
    long pad5;
    long pad6;

    private End(Chunk chunk) {
      this.chunk = chunk;
    }

    /** Gives the number under which the other end takes these values. */
    long add(List<Object> values) {
      int at = (int) number & (CHUNK_SIZE - 1);
      chunk.values[at] = values;
      if (at == CHUNK_SIZE - 1) {
        chunk.next = new Chunk();
        chunk = chunk.next;
      }
      return number++;
    }

    /** Discards any earlier values, whose batches the worker has dropped. */
    @SuppressWarnings("unchecked")
    List<Object> take(long wanted) {
      if (wanted < number) {
        throw new IllegalStateException("the worker has delivered a tuple twice");
      }
      Object values;
      do {
        int at = (int) number & (CHUNK_SIZE - 1);
        values = chunk.values[at];
        chunk.values[at] = null;
        if (at == CHUNK_SIZE - 1) {
          Chunk done = chunk;
          chunk = done.next;
          // A chunk that the collector has promoted would keep all later ones alive.
          done.next = null;
        }
      } while (number++ < wanted);
      return (List<Object>) values;
    }
  }

  final End tail = new End(new Chunk());
  final End head = new End(tail.chunk);

  /** How many values wait. To the thread that adds, a few that were just taken may still count. */
  long size() {
    return tail.number - head.number;
  }
}
