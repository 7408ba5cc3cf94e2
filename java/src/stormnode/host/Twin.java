package stormnode.host;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.storm.Constants;
import org.apache.storm.ICredentialsListener;

/**
 * The thread that runs the tasks of one Java executor, as the worker's requests tell it to. An
 * exception ends the worker, as it does on Storm.
 */
abstract class Twin {
  /** The task that this thread works for. A thread that a task starts inherits it. */
  static final ThreadLocal<Integer> OF_THREAD = new InheritableThreadLocal<>();

  private static final int CLOCK = 2;
  private static final int HINTS = 4;
  private static final int LAST_TICK = 5;

  final Worker worker;
  final Plan.Executor executor;
  final int firstTask;
  final Thread thread;
  final Answers answers;
  final List<Task> tasks = new ArrayList<>();

  /** This and {@link #outputs} are set before any task opens. */
  Map<String, Object> conf;

  Outputs outputs;

  private final Connection connection;
  private final Contexts.Shared shared = new Contexts.Shared();
  private boolean mayOpen;

  /** The latest second that the worker has told of. */
  private int clock;

  /** Whether the thread is opening or serving. {@link #interruptCall} goes by it. */
  private volatile boolean isInCall;

  Twin(Worker worker, Plan.Executor executor, Connection connection) {
    this.worker = worker;
    this.executor = executor;
    this.connection = connection;
    firstTask = executor.firstTask();
    int lastTask = firstTask + executor.tasks().size() - 1;
    String name = executor.component().id() + "[" + firstTask + "-" + lastTask + "]";
    // A thread that a task starts inherits this, and a JVM that is `local` must still exit.
    thread = Threads.daemon(name, this::run);
    answers = new Answers(connection, thread);
  }

  /** Calls {@code open} or {@code prepare} of a task's spout or bolt. */
  abstract void open(Task task, Object component);

  /** Serves a batch or a turn, whose frame stands behind its kind. */
  abstract void serve(ByteBuffer request);

  /** Does what is due between two whole seconds since the start. */
  void onClock(int before, int now) {}

  /** Gives each task a tick, if it takes ticks. */
  void tick() {}

  /** Has the values of so many of the next inputs be shown to taps. */
  void showInputs(int count) {}

  /** Ends a request that took so long. The caller holds the lock of {@link #answers}. */
  abstract void done(long nanos);

  /** Calls {@code close} or {@code cleanup} of the spout or bolt of an open task. */
  abstract void close(int index);

  /** Starts the thread. Unless it {@code mayOpen} its tasks, it only waits for the worker's end. */
  void start(boolean mayOpen) {
    this.mayOpen = mayOpen;
    Threads.daemon(thread.getName() + "-pump", answers::pump).start();
    thread.start();
  }

  /** Interrupts a task that keeps a stopping worker waiting. */
  void interruptCall() {
    if (isInCall) {
      thread.interrupt();
    }
  }

  /** Emits from any thread. See {@link Outputs#emit}. */
  final List<Integer> emit(
      Task from, String stream, List<Object> values, long[] roots, int direct) {
    answers.awaitRoom();
    List<Integer> chosen;
    synchronized (answers) {
      chosen = outputs.emit(from.id, stream, values, roots, Answers.NONE, direct);
    }
    if (from.isWatched()) {
      from.emitted(stream, values, chosen);
    }
    return chosen;
  }

  /** Whether a multiple of {@code period} is after {@code before}, and not after {@code now}. */
  static boolean isDue(int period, int before, int now) {
    return period > 0 && now / period > before / period;
  }

  /** Gives -1 for a start that was not noted, as Storm does for a tuple that it has not sampled. */
  static long millisSince(long nanos) {
    return nanos == 0 ? -1 : (System.nanoTime() - nanos) / 1_000_000;
  }

  private void run() {
    try {
      if (mayOpen) {
        openTasks();
        serveRequests();
      }
    } catch (Throwable failure) {
      // What a stop interrupts has not failed, and its trees are replayed.
      if (!worker.isStopping()) {
        worker.died(OF_THREAD.get(), failure);
      }
    }
    isInCall = false;
    answers.stop();
    try {
      Thread.interrupted();
      worker.awaitEnd();
      closeTasks();
      connection.channel.close();
    } catch (InterruptedException | IOException e) {
      worker.died(firstTask, e);
    }
  }

  private void openTasks() throws IOException {
    isInCall = true;
    OF_THREAD.set(firstTask);
    LogLevels.enter(executor.component().id());
    conf = worker.newConf(executor.component().described().object("config"));
    outputs = new Outputs(worker, executor, answers, conf);
    for (int id : executor.tasks()) {
      OF_THREAD.set(id);
      Object component = worker.contexts.newObject(executor.component());
      if (component instanceof ICredentialsListener listener) {
        listener.setCredentials(new HashMap<>());
      }
      Task task = new Task(worker, worker.contexts.ofTask(id, shared), conf);
      open(task, component);
      tasks.add(task);
    }
    shared.isOpen.set(true);
    isInCall = false;
    // The worker counts the thread's CPU time once.
    String path = Files.readSymbolicLink(Path.of("/proc/thread-self")).toString();
    worker.control.send("opened", Map.of("task", firstTask, "thread", path));
    for (Task task : tasks.subList(1, tasks.size())) {
      worker.control.send("opened", Map.of("task", task.id));
    }
    answers.beginReading();
  }

  private void serveRequests() {
    for (ByteBuffer request; (request = nextRequest()) != null; ) {
      int kind = request.get();
      if (kind == HINTS) {
        takeHints(request);
        continue;
      }
      final long began = System.nanoTime();
      isInCall = true;
      if (kind == CLOCK) {
        advanceClock(request.getInt());
      } else if (kind == LAST_TICK) {
        tick();
      } else {
        serve(request);
      }
      isInCall = false;
      synchronized (answers) {
        done(System.nanoTime() - began);
      }
    }
  }

  private ByteBuffer nextRequest() {
    if (connection.hasFrame()) {
      answers.flushIfFull();
    } else {
      answers.flush();
    }
    try {
      return connection.readFrame();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private void takeHints(ByteBuffer request) {
    int emitsToShow = request.getInt();
    showInputs(request.getInt());
    Set<Integer> slowTasks = new HashSet<>();
    for (int left = request.getInt() / Integer.BYTES; left > 0; left--) {
      slowTasks.add(request.getInt());
    }
    synchronized (answers) {
      outputs.hint(emitsToShow, slowTasks);
    }
  }

  private void advanceClock(int now) {
    int before = clock;
    clock = now;
    if (worker.isStopping()) {
      return;
    }
    onClock(before, now);
    for (Task task : tasks) {
      for (List<Object> report : worker.metrics.reports(task.context, shared, before, now)) {
        if (outputs.has(Constants.METRICS_STREAM_ID)) {
          emit(task, Constants.METRICS_STREAM_ID, report, Anchor.NO_ROOTS, Answers.NONE);
        }
      }
    }
  }

  private void closeTasks() {
    for (int index = 0; index < tasks.size(); index++) {
      try {
        tasks.get(index).closeHooks();
        close(index);
      } catch (Throwable failure) {
        worker.died(tasks.get(index).id, failure);
      }
    }
  }
}
