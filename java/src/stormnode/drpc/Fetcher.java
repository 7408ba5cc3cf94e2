package stormnode.drpc;

import java.util.ArrayDeque;
import java.util.Queue;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import org.apache.storm.generated.DRPCRequest;

/**
 * Fetches the requests of one spout's task ahead of it, on a thread of its own. The spout asks in
 * every {@code nextTuple}, which must neither wait nor cost a call to the node.
 */
final class Fetcher {
  private static final int MAX_BUFFERED = 16;

  /** A spout that has not asked for this long is paused or held back, and takes no more. */
  private static final long IDLE_MILLIS = 1000;

  private final Queue<DRPCRequest> buffer = new ArrayDeque<>();
  private long askedNanos = System.nanoTime();
  private boolean isClosed;
  private RuntimeException failure;

  private Fetcher() {}

  static Fetcher start(Server server, String function) {
    Fetcher fetcher = new Fetcher();
    Thread thread = new Thread(() -> fetcher.run(server, function), "drpc-" + function);
    thread.setDaemon(true);
    thread.start();
    return fetcher;
  }

  /** Gives the next request, or null. */
  synchronized DRPCRequest poll() {
    if (failure != null) {
      throw new IllegalStateException("cannot fetch DRPC requests", failure);
    }
    askedNanos = System.nanoTime();
    notifyAll();
    return buffer.poll();
  }

  synchronized void close() {
    isClosed = true;
  }

  private void run(Server server, String function) {
    long spout = ThreadLocalRandom.current().nextLong(Long.MAX_VALUE);
    try {
      boolean goesOn = true;
      while (goesOn) {
        goesOn = keep(server.fetch(function, spout, awaitRoom()));
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    } catch (RuntimeException e) {
      synchronized (this) {
        failure = e;
      }
    }
  }

  private synchronized boolean awaitRoom() throws InterruptedException {
    if (!hasRoom()) {
      wait(IDLE_MILLIS);
    }
    return hasRoom();
  }

  private boolean hasRoom() {
    long idleMillis = TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - askedNanos);
    return buffer.size() < MAX_BUFFERED && idleMillis < IDLE_MILLIS;
  }

  /** Buffers a request, if there is one, and says whether to fetch another. */
  private synchronized boolean keep(DRPCRequest request) {
    if (request != null) {
      buffer.add(request);
    }
    return !isClosed;
  }
}
