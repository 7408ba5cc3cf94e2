package stormnode.host;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import org.apache.storm.spout.ISpout;
import org.apache.storm.spout.ISpoutOutputCollector;
import org.apache.storm.spout.SpoutOutputCollector;
import stormnode.trident.Trident;

/** Takes a spout's turns: it delivers acks and fails, and then asks each task for tuples. */
final class SpoutTwin extends Twin {
  /** A turn ends after about this long, since acks wait for the next one. */
  private static final long TURN_NANOS = 1_000_000;

  private final List<Collector> collectors = new ArrayList<>();
  private final boolean isAcking;

  /** The open trees. The lock of {@link #answers} guards them. */
  private final Trees<Collector> trees = new Trees<>();

  private boolean isActive;

  /** Whether the current request has emitted anything. */
  private boolean hasEmitted;

  /** Whether the tasks were asked in its last round, and had nothing. */
  private boolean hasRunDry;

  SpoutTwin(Worker worker, Plan.Executor executor, Connection connection) {
    super(worker, executor, connection);
    isAcking = Plan.isSet(worker.plan.described, "acking");
  }

  @Override
  void open(Task task, Object component) {
    Collector collector = new Collector(task, Trident.guard((ISpout) component));
    collectors.add(collector);
    collector.spout.open(conf, task.context, new SpoutOutputCollector(collector));
  }

  @Override
  void serve(ByteBuffer turn) {
    final boolean shouldBeActive = turn.get() != 0;
    collectors.forEach(collector -> collector.emitted = 0);
    for (int left = turn.getInt() / Integer.BYTES; left > 0; left--) {
      deliver(turn.getInt());
    }
    if (isActive != shouldBeActive) {
      isActive = shouldBeActive;
      collectors.forEach(isActive ? it -> it.spout.activate() : it -> it.spout.deactivate());
    }
    int allowances = turn.getInt() / Integer.BYTES;
    for (int index = 0; index < collectors.size(); index++) {
      collectors.get(index).allowance = index < allowances ? turn.getInt() : 0;
    }
    if (isActive && !worker.isStopping()) {
      askForTuples();
    }
  }

  private void deliver(int verdict) {
    Trees.Tree<Collector> tree;
    synchronized (answers) {
      tree = trees.remove(verdict >>> 1);
    }
    boolean hasFailed = (verdict & 1) != 0;
    tree.owner().deliver(tree, hasFailed);
  }

  /** Calls the tasks in rounds, until none emits or may, or the turn has had its time. */
  private void askForTuples() {
    long began = System.nanoTime();
    int beat = Threads.beat();
    for (int round = 1; beat == Threads.beat(); round++) {
      boolean wasAsked = false;
      boolean gaveTuples = false;
      for (int index = 0; index < collectors.size(); index++) {
        Collector collector = collectors.get(index);
        int before = collector.emitted;
        if (before < collector.allowance) {
          collector.spout.nextTuple();
          wasAsked = true;
          gaveTuples |= collector.emitted != before;
        }
      }
      hasEmitted |= gaveTuples;
      hasRunDry = wasAsked && !gaveTuples;
      // The time is read in rounds 1, 2, 4 and so on, so that a fast spout seldom pays for it.
      boolean readsTime = (round & (round - 1)) == 0;
      if (!gaveTuples || readsTime && System.nanoTime() - began > TURN_NANOS) {
        return;
      }
    }
  }

  @Override
  void done(long nanos) {
    answers.done(hasEmitted ? nanos : 0, 0, !hasRunDry);
    hasEmitted = false;
    hasRunDry = false;
  }

  @Override
  void close(int index) {
    collectors.get(index).spout.close();
  }

  private final class Collector implements ISpoutOutputCollector {
    final Task task;
    final ISpout spout;

    /** How many tuples the task has emitted in this turn, and how many it may be asked for. */
    int emitted;

    int allowance;

    Collector(Task task, ISpout spout) {
      this.task = task;
      this.spout = spout;
    }

    @Override
    public List<Integer> emit(String stream, List<Object> values, Object messageId) {
      return send(stream, values, messageId, Answers.NONE);
    }

    @Override
    public void emitDirect(int to, String stream, List<Object> values, Object messageId) {
      send(stream, values, messageId, Outputs.direct(to));
    }

    private List<Integer> send(String stream, List<Object> values, Object messageId, int direct) {
      emitted++;
      if (messageId == null) {
        return SpoutTwin.this.emit(task, stream, values, Anchor.NO_ROOTS, direct);
      }
      boolean isWatched = task.isWatched();
      Trees.Tree<Collector> tree =
          new Trees.Tree<>(this, messageId, stream, isWatched ? System.nanoTime() : 0);
      if (!isAcking) {
        List<Integer> chosen = SpoutTwin.this.emit(task, stream, values, Anchor.NO_ROOTS, direct);
        deliver(tree, false);
        return chosen;
      }
      answers.awaitRoom();
      List<Integer> chosen;
      synchronized (answers) {
        chosen = outputs.emit(task.id, stream, values, Anchor.NO_ROOTS, trees.nextId(), direct);
        trees.add(tree);
      }
      if (isWatched) {
        task.emitted(stream, values, chosen);
      }
      return chosen;
    }

    void deliver(Trees.Tree<Collector> tree, boolean hasFailed) {
      if (hasFailed) {
        spout.fail(tree.messageId());
      } else {
        spout.ack(tree.messageId());
      }
      if (task.isWatched() && hasFailed) {
        task.treeFailed(tree.messageId(), tree.stream(), millisSince(tree.openedNanos()));
      } else if (task.isWatched()) {
        task.treeAcked(tree.messageId(), tree.stream(), millisSince(tree.openedNanos()));
      }
    }

    @Override
    public long getPendingCount() {
      synchronized (answers) {
        return trees.size();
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
