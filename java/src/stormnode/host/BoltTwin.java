package stormnode.host;

import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.ThreadLocalRandom;
import java.util.stream.LongStream;
import org.apache.storm.Config;
import org.apache.storm.Constants;
import org.apache.storm.task.IBolt;
import org.apache.storm.task.IOutputCollector;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.TupleImpl;
import org.apache.storm.tuple.Values;
import org.apache.storm.utils.ObjectReader;
import org.apache.storm.utils.Utils;
import stormnode.trident.Trident;

/** Executes a bolt's batches and ticks, and samples them for latencies, hot keys and taps. */
final class BoltTwin extends Twin {
  /** A bolt is sampled about this often, and after at most so many tuples on average. */
  private static final long SAMPLE_EVERY_NANOS = 100_000;

  private static final int MAX_MEAN_GAP = 512;
  private static final Bytes NO_VALUES = new Bytes();

  /** An input that {@code execute} has left unacked, and the second in which it did. */
  private record Held(Anchor anchor, int task, int since) {}

  private final List<Collector> collectors = new ArrayList<>();
  private final Inputs inputs;
  private final TypedValues sampled = new TypedValues();
  private final Deque<Held> held = new ArrayDeque<>();

  /** The acks of inputs in no tree that this thread has not yet passed on, by input. */
  private final int[] untrackedAcks;

  /** Beside built-ins, the worker itself holds each input until it is acked. */
  private final boolean isMixed;

  /**
   * The roots of the run that is being executed, and the acks that this thread has made of its
   * tuples. Those take no lock and can wait, since their trees last until the run's end anyway.
   */
  private long[] runRoots;

  private int runAcks;
  private long runEdges;

  private int clock;
  private int beat;
  private int inputsToShow;

  /** How many tuples have come since the last sample, and after how many the next is due. */
  private int sinceSample;

  private int gap = 1;

  BoltTwin(Worker worker, Plan.Executor executor, Connection connection) {
    super(worker, executor, connection);
    inputs = new Inputs(worker, executor);
    isMixed = Plan.isSet(worker.plan.described, "mixed");
    untrackedAcks = new int[executor.component().inputs().size()];
  }

  @Override
  void open(Task task, Object component) {
    IBolt bolt = Trident.guard((IBolt) component, task.context.getThisComponentId());
    Collector collector = new Collector(task, bolt);
    collectors.add(collector);
    collector.bolt.prepare(conf, task.context, new OutputCollector(collector));
  }

  @Override
  void serve(ByteBuffer batch) {
    inputs.begin(batch);
    while (inputs.nextRun() && !worker.isStopping()) {
      Collector collector = collectors.get(inputs.target - firstTask);
      runRoots = inputs.roots;
      for (int left = inputs.tuples; left > 0; left--) {
        executeNext(collector);
      }
      passOnRunAcks();
    }
  }

  private void passOnRunAcks() {
    if (runAcks > 0) {
      synchronized (answers) {
        answers.ack(inputs.roots, inputs.input.index(), runAcks, runEdges);
      }
      runAcks = 0;
      runEdges = 0;
    }
    runRoots = null;
  }

  private void executeNext(Collector collector) {
    Inputs.Input input = inputs.input;
    Task task = collector.task;
    boolean isTimed =
        ++sinceSample >= gap || beat != Threads.beat() || inputsToShow > 0 || task.isWatched();
    boolean isTracked = inputs.roots.length > 0;
    Anchor anchor =
        isTracked || isTimed
            ? new Anchor(inputs.roots, inputs.edge(), input.index())
            : input.unanchored();
    Plan.Stream stream = input.stream();
    List<Object> values = inputs.nextValues();
    Tuple tuple =
        new TupleImpl(
            task.context, values, stream.component(), inputs.source, stream.name(), anchor);
    if (isTimed) {
      executeTimed(collector, tuple, anchor);
    } else {
      collector.bolt.execute(tuple);
    }
    // A stale flag only keeps the input here until the next sweep.
    if (isTracked && !anchor.isSettled && !isMixed) {
      held.add(new Held(anchor, task.id, clock));
    }
  }

  private void executeTimed(Collector collector, Tuple tuple, Anchor anchor) {
    boolean hasBeat = beat != Threads.beat();
    beat = Threads.beat();
    if (hasBeat && worker.isStopping()) {
      throw new IllegalStateException("the worker is stopping");
    }
    boolean isSample = sinceSample >= gap || hasBeat;
    boolean isShown = inputsToShow > 0;
    // The bolt may change the values.
    if (isShown) {
      inputsToShow--;
      sampled.encode(tuple.getValues());
    } else if (isSample) {
      sampled.encode(keyOf(tuple));
    }
    anchor.weight = isSample ? sinceSample : 0;
    anchor.executedNanos = System.nanoTime();
    collector.bolt.execute(tuple);
    long took = System.nanoTime() - anchor.executedNanos;
    if (collector.task.isWatched()) {
      collector.task.executed(tuple, took / 1_000_000);
    }
    if (isSample) {
      long meanGap = Math.min(MAX_MEAN_GAP, SAMPLE_EVERY_NANOS / (took + 1));
      gap = 1 + ThreadLocalRandom.current().nextInt(2 * (int) meanGap + 1);
      sinceSample = 0;
    }
    if (isSample || isShown) {
      synchronized (answers) {
        answers.executed(anchor.input, anchor.weight, took, collector.task.id, isShown, sampled);
        if (hasBeat) {
          answers.alive();
        }
      }
    }
  }

  /** The tuple's values, with null for those that it is not grouped by. */
  private List<Object> keyOf(Tuple tuple) {
    Object[] values = new Object[inputs.input.stream().fields().size()];
    for (int position : inputs.input.key()) {
      values[position] = tuple.getValue(position);
    }
    return Arrays.asList(values);
  }

  @Override
  void showInputs(int count) {
    inputsToShow = count;
  }

  @Override
  void onClock(int before, int now) {
    clock = now;
    sweep(before, now);
    if (isDue(tickPeriod(), before, now)) {
      tick();
    }
  }

  private int tickPeriod() {
    return ObjectReader.getInt(conf.get(Config.TOPOLOGY_TICK_TUPLE_FREQ_SECS), 0);
  }

  @Override
  void tick() {
    int period = tickPeriod();
    if (period <= 0 || Utils.isSystemId(executor.component().id())) {
      return;
    }
    for (Collector collector : collectors) {
      Tuple tick =
          new TupleImpl(
              collector.task.context,
              new Values(period),
              Constants.SYSTEM_COMPONENT_ID,
              (int) Constants.SYSTEM_TASK_ID,
              Constants.SYSTEM_TICK_STREAM_ID);
      long began = System.nanoTime();
      collector.bolt.execute(tick);
      if (collector.task.isWatched()) {
        collector.task.executed(tick, millisSince(began));
      }
    }
  }

  /** Reports the inputs that have now been held for half of the timeout, for the doctor. */
  private void sweep(int before, int now) {
    int timeout = ObjectReader.getInt(conf.get(Config.TOPOLOGY_MESSAGE_TIMEOUT_SECS));
    synchronized (answers) {
      // A bolt may drop an input, and leave it to the timeout.
      held.removeIf(input -> input.anchor.isSettled || now - input.since > 2L * timeout);
      for (Held input : held) {
        int overdue = input.since + (timeout + 1) / 2;
        if (before < overdue && overdue <= now) {
          answers.holding(input.anchor, input.task);
        }
      }
    }
  }

  @Override
  void done(long nanos) {
    for (int input = 0; input < untrackedAcks.length; input++) {
      if (untrackedAcks[input] > 0) {
        answers.ack(Anchor.NO_ROOTS, input, untrackedAcks[input], 0);
        untrackedAcks[input] = 0;
      }
    }
    while (!held.isEmpty() && held.peek().anchor.isSettled) {
      held.remove();
    }
    answers.done(nanos, held.size(), false);
  }

  @Override
  void close(int index) {
    collectors.get(index).bolt.cleanup();
  }

  private static long[] rootsOf(Collection<Tuple> anchors) {
    if (anchors == null || anchors.isEmpty()) {
      return Anchor.NO_ROOTS;
    } else if (anchors.size() == 1) {
      return rootsOf(anchors instanceof List<Tuple> list ? list.get(0) : anchors.iterator().next());
    }
    return anchors.stream().flatMapToLong(anchor -> LongStream.of(rootsOf(anchor))).toArray();
  }

  /** A tick has no anchor, nor has a tuple that was read from a state. */
  private static long[] rootsOf(Tuple input) {
    return input.getMessageId() instanceof Anchor anchor ? anchor.roots : Anchor.NO_ROOTS;
  }

  private final class Collector implements IOutputCollector {
    final Task task;
    final IBolt bolt;

    Collector(Task task, IBolt bolt) {
      this.task = task;
      this.bolt = bolt;
    }

    @Override
    public List<Integer> emit(String stream, Collection<Tuple> anchors, List<Object> values) {
      return BoltTwin.this.emit(task, stream, values, rootsOf(anchors), Answers.NONE);
    }

    @Override
    public void emitDirect(int to, String stream, Collection<Tuple> anchors, List<Object> values) {
      BoltTwin.this.emit(task, stream, values, rootsOf(anchors), Outputs.direct(to));
    }

    @Override
    public void ack(Tuple input) {
      if (!(input.getMessageId() instanceof Anchor anchor)) {
        return;
      }
      boolean needsNoLock = anchor.weight == 0 && Thread.currentThread() == thread;
      if (needsNoLock && anchor.roots.length == 0) {
        untrackedAcks[anchor.input]++;
      } else if (needsNoLock && anchor.roots == runRoots && !anchor.isSettled) {
        anchor.isSettled = true;
        runAcks++;
        runEdges ^= anchor.edge;
      } else {
        synchronized (answers) {
          // A second ack would put the edge back into its trees.
          if (settle(anchor)) {
            answers.ack(anchor.roots, anchor.input, 1, anchor.edge);
          }
        }
      }
      if (task.isWatched()) {
        task.acked(input, millisSince(anchor.executedNanos));
      }
    }

    @Override
    public void fail(Tuple input) {
      if (!(input.getMessageId() instanceof Anchor anchor)) {
        return;
      }
      // The worker may try the input again or reject it, and has not seen what Java has emitted.
      boolean showsValues = isMixed && worker.plan.component(input.getSourceComponent()).isHosted();
      Bytes typed = showsValues ? new TypedValues().encode(input.getValues()).bytes : NO_VALUES;
      synchronized (answers) {
        byte[] packed = showsValues ? outputs.tryToPack(input.getValues()) : new byte[0];
        settle(anchor);
        answers.fail(anchor, task.id, typed, packed);
      }
      if (task.isWatched()) {
        task.failed(input, millisSince(anchor.executedNanos));
      }
    }

    /** Returns whether the input was open. Those in no tree share an anchor, and always are. */
    private boolean settle(Anchor anchor) {
      if (anchor.isSettled) {
        return false;
      }
      anchor.isSettled = anchor.roots.length > 0;
      if (anchor.weight > 0) {
        answers.processed(anchor.input, anchor.weight, System.nanoTime() - anchor.executedNanos);
      }
      return true;
    }

    @Override
    public void resetTimeout(Tuple input) {
      if (input.getMessageId() instanceof Anchor anchor) {
        synchronized (answers) {
          answers.resetTimeout(anchor, task.id);
        }
      }
    }

    /** Tuples leave within moments anyway. */
    @Override
    public void flush() {}

    @Override
    public void reportError(Throwable error) {
      worker.reportError(task.id, error);
    }
  }
}
