package stormnode.host;

import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;

/** The host's own threads, which never keep a JVM alive, and a coarse clock. */
final class Threads {
  private static final int BEAT_MS = 50;

  /** Runs short tasks at set times. */
  static final ScheduledExecutorService TIMER =
      Executors.newSingleThreadScheduledExecutor(work -> daemon("host-timer", work));

  private static volatile int beat;

  static {
    TIMER.scheduleWithFixedDelay(() -> beat++, BEAT_MS, BEAT_MS, TimeUnit.MILLISECONDS);
  }

  private Threads() {}

  /** A number that changes many times a second. Unlike the time, it costs nothing to read. */
  static int beat() {
    return beat;
  }

  /** Makes a thread, without starting it. */
  static Thread daemon(String name, Runnable work) {
    Thread thread = new Thread(work, name);
    thread.setDaemon(true);
    return thread;
  }
}
