package stormnode.host;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.io.UncheckedIOException;
import java.net.StandardProtocolFamily;
import java.net.UnixDomainSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.Channels;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.storm.Config;
import org.apache.storm.hooks.IWorkerHook;
import org.apache.storm.utils.Utils;
import stormnode.client.JsonObject;
import stormnode.drpc.Drpc;

/**
 * The Java half of a worker: it runs a {@link Twin} for each of the worker's Java executors. The
 * protocol is described in {@code runtime/src/host}.
 *
 * <p>A JVM that a worker has started hosts that worker alone, and ends with it. The JVM of {@code
 * storm-node local} hosts all workers that attach to it.
 */
public final class Worker {
  /** The key under which a config names its worker. */
  private static final String KEY = "storm.node.worker";

  private static final Map<Object, Worker> RUNNING = new ConcurrentHashMap<>();

  /** How long a call may go on after a stop until it is interrupted. */
  private static final int INTERRUPT_MS = 300;

  /** How long the worker's hooks and the JVM's may take. */
  private static final int EXIT_MS = 2000;

  private static final int MAX_TRACE_CHARS = 64 << 10;

  /** Dropping this leaves room to report a heap that is full. */
  static byte[] spareMemory = new byte[2 << 20];

  final Plan plan;
  final Control control;

  /** This and {@link #contexts} are set before any twin starts. */
  Metrics metrics;

  Contexts contexts;

  private final String key = UUID.randomUUID().toString();
  private final List<Twin> twins = new ArrayList<>();
  private final List<IWorkerHook> hooks = new ArrayList<>();
  private final Map<List<Integer>, Handoff> handoffs = new ConcurrentHashMap<>();
  private final CountDownLatch ended = new CountDownLatch(1);
  private Map<String, Object> conf;
  private volatile boolean isStopping;

  private Worker(Path socket) throws IOException {
    control = new Control(socket);
    plan = new Plan(Objects.requireNonNull(control.receive(), "the worker has hung up"));
    for (Plan.Executor executor : plan.executors) {
      if (executor.component().isHosted()) {
        Connection connection = new Connection(socket, executor.firstTask());
        twins.add(
            executor.component().isSpout()
                ? new SpoutTwin(this, executor, connection)
                : new BoltTwin(this, executor, connection));
      }
    }
  }

  /** Takes the path of the worker's socket. */
  public static void main(String[] arguments) throws IOException {
    Worker worker = new Worker(Path.of(arguments[0]));
    Drpc.configureJvm(KEY, worker.key);
    Thread.setDefaultUncaughtExceptionHandler(
        (thread, failure) -> worker.died(Twin.OF_THREAD.get(), failure));
    // Another shutdown hook may block, as that of a shell bolt that gives up on its child does.
    Runtime.getRuntime().addShutdownHook(new Thread(Worker::haltSoon));
    try {
      worker.serve();
    } finally {
      if (!worker.isStopping) {
        // The worker has been killed, and its successor may be at work already.
        halt();
      }
      haltSoon();
    }
    worker.close();
    System.exit(0);
  }

  private static void haltSoon() {
    Threads.TIMER.schedule(Worker::halt, EXIT_MS, TimeUnit.MILLISECONDS);
  }

  private static void halt() {
    try {
      ProcessHandle.current().descendants().forEach(ProcessHandle::destroyForcibly);
    } finally {
      Runtime.getRuntime().halt(1);
    }
  }

  /** Hosts, in the background, each worker that sends its socket's path to this one. */
  public static void listen(Path socket) throws IOException {
    ServerSocketChannel listener = ServerSocketChannel.open(StandardProtocolFamily.UNIX);
    listener.bind(UnixDomainSocketAddress.of(socket));
    Threads.daemon("host-listener", () -> acceptAll(listener)).start();
  }

  private static void acceptAll(ServerSocketChannel listener) {
    while (listener.isOpen()) {
      try (SocketChannel caller = listener.accept()) {
        String socket = new BufferedReader(Channels.newReader(caller, UTF_8)).readLine();
        Threads.daemon("host-control", () -> attach(Path.of(socket))).start();
      } catch (IOException e) {
        throw new UncheckedIOException(e);
      }
    }
  }

  private static void attach(Path socket) {
    try {
      Worker worker = new Worker(socket);
      worker.serve();
      worker.close();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /** Whether this is the config that a task got from a worker, or a copy of it. */
  public static boolean isHosted(Map<String, Object> conf) {
    return conf.containsKey(KEY);
  }

  /** Asks the cluster on behalf of the worker with this config. Calls may overlap. */
  public static Object call(Map<String, Object> conf, Map<String, Object> request) {
    Worker worker = RUNNING.get(conf.getOrDefault(KEY, ""));
    if (worker == null) {
      throw new IllegalStateException("this config is not that of a running worker");
    }
    return worker.control.call(request);
  }

  /** Serves the control connection until the worker hangs up. */
  private void serve() {
    RUNNING.put(key, this);
    // A hook may call the cluster, whose answer this thread must be free to read.
    Threads.daemon("host-start", this::start).start();
    for (JsonObject message; (message = control.receive()) != null; ) {
      if (message.text("type").equals("levels")) {
        LogLevels.set(message.object("levels").fields());
      } else {
        isStopping = true;
        ended.countDown();
        Threads.TIMER.schedule(
            () -> twins.forEach(Twin::interruptCall), INTERRUPT_MS, TimeUnit.MILLISECONDS);
      }
    }
  }

  private void start() {
    boolean isReady = false;
    try {
      conf = newConf(plan.described.object("config"));
      contexts = new Contexts(plan, conf);
      metrics = new Metrics(this, conf);
      for (int at = 0; at < contexts.topology.get_worker_hooks_size(); at++) {
        ByteBuffer stored = contexts.topology.get_worker_hooks().get(at);
        IWorkerHook hook = Utils.javaDeserialize(Utils.toByteArray(stored), IWorkerHook.class);
        contexts.start(hook);
        synchronized (hooks) {
          hooks.add(hook);
        }
      }
      isReady = true;
    } catch (Throwable failure) {
      died(null, failure);
    }
    for (Twin twin : twins) {
      twin.start(isReady);
    }
  }

  /** Puts a config on top of Storm's defaults. */
  Map<String, Object> newConf(JsonObject own) {
    Map<String, Object> whole = new HashMap<>(conf == null ? Utils.readDefaultConfig() : conf);
    whole.putAll(own.fields());
    whole.put(Config.STORM_ID, plan.described.text("id"));
    whole.put(KEY, key);
    Drpc.configure(whole);
    return whole;
  }

  Packer newPacker() {
    return new Packer(conf, Plan.isSet(plan.described, "mixed"));
  }

  /** The queue from the executor of one local task to that of another. */
  Handoff handoff(int from, int to) {
    List<Integer> ends = List.of(plan.executorOf(from), plan.executorOf(to));
    return handoffs.computeIfAbsent(ends, unseen -> new Handoff());
  }

  boolean isStopping() {
    return isStopping;
  }

  /** Waits until tasks are to close. If the worker has been killed, the JVM halts instead. */
  void awaitEnd() throws InterruptedException {
    ended.await();
  }

  void reportError(int task, Throwable error) {
    control.send("error", Map.of("task", task, "error", trace(error)));
  }

  /** Has the worker end, over a failure of a task, or of no task if that is null. */
  void died(Integer task, Throwable failure) {
    spareMemory = null;
    try {
      int blamed = task == null ? twins.get(0).executor.firstTask() : task;
      control.send("died", Map.of("task", blamed, "error", trace(failure)));
    } catch (OutOfMemoryError e) {
      System.err.println("java.lang.OutOfMemoryError: the heap is full");
      Runtime.getRuntime().halt(3);
    }
  }

  private static String trace(Throwable failure) {
    StringWriter text = new StringWriter();
    failure.printStackTrace(new PrintWriter(text));
    String trace = text.toString().trim();
    return trace.substring(0, Math.min(trace.length(), MAX_TRACE_CHARS));
  }

  private void close() throws IOException {
    ended.countDown();
    try {
      synchronized (hooks) {
        hooks.forEach(IWorkerHook::shutdown);
      }
      if (metrics != null) {
        metrics.close();
        contexts.close();
      }
    } catch (RuntimeException e) {
      died(null, e);
    }
    RUNNING.remove(key);
    control.close();
  }
}
