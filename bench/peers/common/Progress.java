package peers;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.StringJoiner;
import java.util.concurrent.CopyOnWriteArrayList;

/** A process's side thread, which reads the control file and publishes its tasks' counters. */
final class Progress {
  private static final long PERIOD_MS = 20;
  private static Progress ofProcess;

  enum Control {
    PAUSE,
    RUN,
    STOP
  }

  /** A task's share of {@code done} and {@code checksum}. */
  record Tally(Counter done, Counter checksum) {
    void add(long toChecksum) {
      checksum.add(toChecksum);
      done.add(1);
    }
  }

  /** A source task's counters. */
  record Source(int index, int of, Counter emitted, Counter acked, Counter failed) {
    /** The number of the record that it emits next. */
    long next() {
      return index + emitted.get() * of;
    }
  }

  final Histogram latency = new Histogram();
  private final List<Tally> tallies = new CopyOnWriteArrayList<>();
  private final List<Source> sources = new CopyOnWriteArrayList<>();
  private final Path dir;
  private volatile boolean acks;
  private volatile Control control = Control.PAUSE;

  private Progress(Job job) {
    dir = Path.of(job.dir());
  }

  static synchronized Progress of(Job job) {
    if (ofProcess == null) {
      ofProcess = new Progress(job);
      Thread thread = new Thread(ofProcess::watch, "progress");
      thread.setDaemon(true);
      thread.start();
    }
    return ofProcess;
  }

  Control control() {
    return control;
  }

  Tally tally() {
    Tally tally = new Tally(new Counter(), new Counter());
    tallies.add(tally);
    return tally;
  }

  Source source(int index, int of, boolean hearsAcks) {
    Source source = new Source(index, of, new Counter(), new Counter(), new Counter());
    acks = hearsAcks;
    sources.add(source);
    return source;
  }

  private void watch() {
    try {
      while (true) {
        // A file that is caught half written changes nothing.
        switch (Files.readString(dir.resolve("control")).strip()) {
          case "pause" -> control = Control.PAUSE;
          case "run" -> control = Control.RUN;
          case "stop" -> control = Control.STOP;
          default -> {}
        }
        publish();
        Thread.sleep(PERIOD_MS);
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  synchronized void publish() throws IOException {
    final long micros = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
    long done = 0;
    long checksum = 0;
    for (Tally tally : tallies) {
      done += tally.done.get();
      checksum += tally.checksum.get();
    }
    long acked = 0;
    long failed = 0;
    StringJoiner open = new StringJoiner(",", "[", "]");
    for (Source source : sources) {
      acked += source.acked.get();
      failed += source.failed.get();
      open.add("{\"index\":" + source.index + ",\"of\":" + source.of
          + ",\"emitted\":" + source.emitted.get() + "}");
    }
    long pid = ProcessHandle.current().pid();
    String json = "{\"pid\":" + pid + ",\"micros\":" + micros + ",\"sources\":" + open
        + (acks ? ",\"acked\":" + acked : "") + ",\"failed\":" + failed
        + ",\"done\":" + done + ",\"checksum\":" + checksum
        + ",\"latency\":" + (control == Control.RUN ? "[]" : latency.toJson()) + "}";
    Path fresh = Files.writeString(dir.resolve("progress/" + pid + ".new"), json);
    Files.move(fresh, fresh.resolveSibling(pid + ".json"), StandardCopyOption.ATOMIC_MOVE);
  }
}
