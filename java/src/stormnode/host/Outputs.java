package stormnode.host;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.storm.Config;
import org.apache.storm.daemon.GrouperFactory;
import org.apache.storm.generated.GlobalStreamId;
import org.apache.storm.generated.Grouping;
import org.apache.storm.grouping.LoadAwareCustomStreamGrouping;
import org.apache.storm.grouping.LoadMapping;
import org.apache.storm.task.WorkerTopologyContext;
import stormnode.client.JsonObject;

/**
 * One executor's streams. It chooses each tuple's Java tasks, and gives it to them by reference in
 * this JVM, or packed. The lock of the twin's {@link Answers} guards it.
 */
final class Outputs {
  /** The load of a task that a shuffle should pass by. */
  static final double SLOW = 1;

  /** The most tuples that wait in this JVM on one executor's feedback edges. */
  private static final int MAX_FEEDBACK = 1 << 18;

  private static final class Stream {
    final int index;
    final String name;

    /** Whether the engine reads its values, as it does for a built-in subscriber. */
    final boolean isTyped;

    /** The grouping of each Java subscriber, by its id. */
    final Map<String, LoadAwareCustomStreamGrouping> bySubscriber = new HashMap<>();

    LoadAwareCustomStreamGrouping[] groupers;

    /** How many of its next tuples a tap wants to see. */
    int toShow;

    Stream(int index, JsonObject described) {
      this.index = index;
      name = described.text("name");
      isTyped = Boolean.TRUE.equals(described.fields().get("typed"));
    }
  }

  private final Worker worker;
  private final Plan plan;
  private final int executor;
  private final Answers answers;
  private final boolean alwaysPacks;
  private final Map<String, Stream> streams = new HashMap<>();
  private final TypedValues typed = new TypedValues();

  /** The queue to each Java task of this worker, by its id, once it has had a tuple. */
  private final Handoff.End[] handoffs;

  /** The queue to each task of this worker that is on a feedback edge, by its id. */
  private final Handoff[] feedback;

  /** The share of {@link #MAX_FEEDBACK} that each of those queues has. */
  private final int feedbackRoom;

  private Stream latest;
  private Packer packer;
  private Set<Integer> slowTasks;

  Outputs(Worker worker, Plan.Executor executor, Answers answers, Map<String, Object> conf) {
    this.worker = worker;
    this.plan = worker.plan;
    this.executor = executor.firstTask();
    this.answers = answers;
    alwaysPacks = Boolean.TRUE.equals(conf.get(Config.TOPOLOGY_TESTING_ALWAYS_TRY_SERIALIZE));
    handoffs = new Handoff.End[plan.taskLimit()];
    feedback = new Handoff[plan.taskLimit()];
    List<String> fedBack = executor.component().feedsBackTo();
    List<Plan.Executor> receivers =
        plan.executors.stream().filter(it -> fedBack.contains(it.component().id())).toList();
    for (Plan.Executor receiver : receivers) {
      receiver.tasks().forEach(task -> feedback[task] = worker.handoff(this.executor, task));
    }
    feedbackRoom = MAX_FEEDBACK / Math.max(1, receivers.size());
    WorkerTopologyContext context = worker.contexts.ofWorker();
    String id = executor.component().id();
    Map<String, Map<String, Grouping>> targets = context.getTargets(id);
    for (JsonObject described : executor.component().streams()) {
      Stream stream = new Stream(streams.size(), described);
      streams.put(stream.name, stream);
      targets
          .getOrDefault(stream.name, Map.of())
          .forEach(
              (subscriber, grouping) -> {
                if (plan.component(subscriber).isHosted()) {
                  GlobalStreamId source = new GlobalStreamId(id, stream.name);
                  List<Integer> tasks = context.getComponentTasks(subscriber);
                  stream.bySubscriber.put(
                      subscriber, Groupers.of(context, source, grouping, tasks, conf));
                }
              });
      stream.groupers = stream.bySubscriber.values().toArray(LoadAwareCustomStreamGrouping[]::new);
    }
    hint(0, Set.of());
  }

  /** Turns the user's number for a task into one that fits the protocol. No task has zero. */
  static int direct(int task) {
    return task == (char) task ? task : 0;
  }

  boolean has(String stream) {
    return streams.containsKey(stream);
  }

  /** Has so many of each stream's next tuples come with their values, and shuffles shun tasks. */
  void hint(int toShow, Set<Integer> slow) {
    streams.values().forEach(stream -> stream.toShow = toShow);
    if (slow.equals(slowTasks)) {
      return;
    }
    slowTasks = slow;
    Map<Integer, Double> byTask = new HashMap<>();
    for (int task = 0; task < handoffs.length; task++) {
      byTask.put(task, slow.contains(task) ? SLOW : 0);
    }
    LoadMapping loads = new LoadMapping();
    loads.setLocal(byTask);
    for (Stream stream : streams.values()) {
      stream.bySubscriber.values().forEach(grouper -> grouper.refreshLoad(loads));
    }
  }

  /**
   * Emits a tuple, and gives the Java tasks that get it. It opens {@code tree} and goes only to the
   * task {@code direct}, unless those are {@link Answers#NONE}. If this throws, nothing is emitted.
   */
  List<Integer> emit(
      int from, String streamId, List<Object> values, long[] roots, int tree, int direct) {
    Stream stream = stream(streamId);
    boolean isDirect = direct != Answers.NONE;
    List<Integer> tasks = isDirect ? chooseDirect(stream, direct) : choose(stream, from, values);
    boolean isPlain = tree == Answers.NONE && !stream.isTyped && stream.toShow == 0 && !alwaysPacks;
    int only = isPlain && tasks.size() == 1 ? tasks.get(0) : Answers.NONE;
    if (only != Answers.NONE && plan.isLocal(only)) {
      answers.emitLocal(from, stream.index, roots, only, handOff(only, values));
    } else {
      send(from, stream, values, roots, tree, direct, tasks);
    }
    return tasks;
  }

  private void send(
      int from,
      Stream stream,
      List<Object> values,
      long[] roots,
      int tree,
      int direct,
      List<Integer> tasks) {
    boolean isDirect = direct != Answers.NONE;
    int count = tasks.size();
    boolean packs = alwaysPacks;
    for (int at = 0; at < count; at++) {
      packs |= !plan.isLocal(tasks.get(at));
    }
    final Packer packed = packs ? packer().pack(values, stream.name) : null;
    // A direct tuple for a Java task must not reach the built-ins too.
    boolean isForEngine = stream.isTyped ? !(isDirect && count > 0) : stream.toShow > 0;
    final TypedValues encoded = isForEngine ? typed.encode(values) : null;
    if (isForEngine && stream.toShow > 0) {
      stream.toShow--;
    }

    answers.beginEmit(from, stream.index, roots, count);
    for (int at = 0; at < count; at++) {
      int task = tasks.get(at);
      answers.delivery(task, plan.isLocal(task) ? handOff(task, values) : Answers.NONE);
    }
    answers.endEmit(tree, stream.isTyped ? direct : Answers.NONE, encoded, packed);
  }

  /** Gives no bytes for values that Kryo refuses. */
  byte[] tryToPack(List<Object> values) {
    try {
      Packer packed = packer().pack(values, "");
      return Arrays.copyOf(packed.array(), packed.size());
    } catch (IllegalArgumentException e) {
      return new byte[0];
    }
  }

  private Stream stream(String name) {
    if (latest == null || !latest.name.equals(name)) {
      latest = streams.get(name);
    }
    if (latest == null) {
      throw new IllegalArgumentException(
          "the stream `" + name + "` is not declared, unlike " + streams.keySet());
    }
    return latest;
  }

  private List<Integer> choose(Stream stream, int from, List<Object> values) {
    if (stream.groupers.length == 1) {
      return chooseBy(stream.groupers[0], stream, from, values);
    }
    List<Integer> tasks = new ArrayList<>(stream.groupers.length);
    for (LoadAwareCustomStreamGrouping grouper : stream.groupers) {
      tasks.addAll(chooseBy(grouper, stream, from, values));
    }
    return tasks;
  }

  private List<Integer> chooseBy(
      LoadAwareCustomStreamGrouping grouper, Stream stream, int from, List<Object> values) {
    if (grouper == GrouperFactory.DIRECT) {
      throw new IllegalArgumentException(
          "the stream `" + stream.name + "` has a direct grouping, so it takes only emitDirect");
    }
    List<Integer> tasks = grouper.chooseTasks(from, values);
    if (Groupers.isOurs(grouper)) {
      return tasks;
    }
    for (int task : tasks) {
      if (!stream.bySubscriber.containsKey(plan.componentOf(task))) {
        throw new IllegalArgumentException(
            "a grouping has chosen task " + task + ", which does not take `" + stream.name + "`");
      }
    }
    // The caller of `emit` must not get the grouper's own list.
    return new ArrayList<>(tasks);
  }

  /** As on Storm, a task that does not subscribe to the stream gets nothing. */
  private List<Integer> chooseDirect(Stream stream, int task) {
    LoadAwareCustomStreamGrouping grouper = stream.bySubscriber.get(plan.componentOf(task));
    if (grouper != null && grouper != GrouperFactory.DIRECT) {
      throw new IllegalArgumentException(
          "task " + task + " has no direct grouping on the stream `" + stream.name + "`");
    }
    return grouper == null ? List.of() : List.of(task);
  }

  /** Gives the number under which a task of this worker takes the values. */
  private long handOff(int task, List<Object> values) {
    if (feedback[task] != null && feedback[task].size() >= feedbackRoom) {
      return Answers.DROPPED;
    }
    if (handoffs[task] == null) {
      handoffs[task] = worker.handoff(executor, task).tail;
    }
    return handoffs[task].add(values);
  }

  private Packer packer() {
    if (packer == null) {
      packer = worker.newPacker();
    }
    return packer;
  }
}
