package stormnode.host;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ThreadLocalRandom;
import org.apache.storm.daemon.GrouperFactory;
import org.apache.storm.generated.GlobalStreamId;
import org.apache.storm.generated.Grouping;
import org.apache.storm.grouping.LoadAwareCustomStreamGrouping;
import org.apache.storm.grouping.LoadMapping;
import org.apache.storm.task.WorkerTopologyContext;
import org.apache.storm.tuple.Fields;

/**
 * Chooses the tasks of a Java subscriber. Storm's own classes do so for all groupings but the two
 * that most tuples take, whose counterparts here allocate nothing.
 */
final class Groupers {
  private Groupers() {}

  static LoadAwareCustomStreamGrouping of(
      WorkerTopologyContext context,
      GlobalStreamId stream,
      Grouping grouping,
      List<Integer> tasks,
      Map<String, Object> conf) {
    Fields fields = context.getComponentOutputFields(stream);
    if (grouping.is_set_fields() && !grouping.get_fields().isEmpty()) {
      return new ByFields(grouping.get_fields().stream().mapToInt(fields::fieldIndex).toArray())
          .over(tasks);
    } else if (grouping.is_set_shuffle()) {
      return new Shuffle().over(tasks);
    } else if (grouping.is_set_local_or_shuffle()) {
      List<Integer> local = tasks.stream().filter(context.getThisWorkerTasks()::contains).toList();
      return new Shuffle().over(local.isEmpty() ? tasks : local);
    }
    return GrouperFactory.mkGrouper(
        context, stream.get_componentId(), stream.get_streamId(), fields, grouping, tasks, conf);
  }

  /** Whether the grouper is sure to choose only its subscriber's tasks. */
  static boolean isOurs(LoadAwareCustomStreamGrouping grouper) {
    return grouper instanceof OneOf;
  }

  /** A grouping that chooses one task. */
  private abstract static class OneOf implements LoadAwareCustomStreamGrouping {
    private static final long serialVersionUID = 1;

    /** Each task, as the list that chooses it. */
    transient List<List<Integer>> choices;

    OneOf over(List<Integer> tasks) {
      choices = tasks.stream().map(List::of).toList();
      refreshLoad(new LoadMapping());
      return this;
    }

    @Override
    public void prepare(WorkerTopologyContext context, GlobalStreamId stream, List<Integer> tasks) {
      over(tasks);
    }

    @Override
    public void refreshLoad(LoadMapping loads) {}
  }

  /** Gives each key the task that Storm gives it, so that state outside stays with its task. */
  private static final class ByFields extends OneOf {
    private static final long serialVersionUID = 1;
    private final int[] positions;

    ByFields(int[] positions) {
      this.positions = positions;
    }

    @Override
    public List<Integer> chooseTasks(int from, List<Object> values) {
      int hash = 1;
      for (int position : positions) {
        hash = 31 * hash + hashOf(values.get(position));
      }
      return choices.get(Math.floorMod(hash, choices.size()));
    }

    private static int hashOf(Object value) {
      if (value == null) {
        return 0;
      } else if (value instanceof Enum<?> constant) {
        // An enum's own hash differs from one JVM to the next.
        return constant.name().hashCode();
      } else if (value.getClass().isArray()) {
        return Arrays.deepHashCode(new Object[] {value}) - 31;
      }
      return value.hashCode();
    }
  }

  /** Takes the tasks in turn, but for those that are slow while others are not. */
  private static final class Shuffle extends OneOf {
    private static final long serialVersionUID = 1;
    private transient List<List<Integer>> ready;
    private int next = ThreadLocalRandom.current().nextInt(1 << 16);

    @Override
    public void refreshLoad(LoadMapping loads) {
      ready = choices.stream().filter(task -> loads.get(task.get(0)) < Outputs.SLOW).toList();
      ready = ready.isEmpty() ? choices : ready;
      next %= ready.size();
    }

    @Override
    public List<Integer> chooseTasks(int from, List<Object> values) {
      next = next + 1 < ready.size() ? next + 1 : 0;
      return ready.get(next);
    }
  }
}
