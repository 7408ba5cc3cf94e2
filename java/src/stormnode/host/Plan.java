package stormnode.host;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import stormnode.client.JsonObject;

/** The worker's description of its topology, as {@code runtime/src/host/description.rs} has it. */
final class Plan {
  /** A spout or a bolt, in any language. */
  record Component(JsonObject described) {
    String id() {
      return described.text("id");
    }

    boolean isSpout() {
      return described.text("role").equals("spout");
    }

    boolean isHosted() {
      return isSet(described, "hosted");
    }

    List<Integer> tasks() {
      return tasksOf(described);
    }

    List<JsonObject> streams() {
      return described.objects("streams");
    }

    List<JsonObject> inputs() {
      return described.objects("inputs");
    }

    /** The bolts to which its streams are feedback edges. */
    List<String> feedsBackTo() {
      return described.texts("feeds_back_to");
    }
  }

  /** An executor of this worker. */
  record Executor(Component component, List<Integer> tasks) {
    int firstTask() {
      return tasks.get(0);
    }
  }

  /** A stream, with the component that emits it. */
  record Stream(String component, String name, List<String> fields) {}

  final JsonObject described;
  final List<Component> components;
  final List<Executor> executors;

  private final Map<String, Component> byId = new HashMap<>();
  private final Map<Integer, Stream> streams = new HashMap<>();
  private final String[] componentByTask;

  /** The first task of each task's executor, or zero if that is in another worker. */
  private final int[] executorByTask;

  Plan(JsonObject described) {
    this.described = described;
    components = described.objects("components").stream().map(Component::new).toList();
    int lastTask = components.stream().flatMap(it -> it.tasks().stream()).reduce(0, Math::max);
    componentByTask = new String[lastTask + 1];
    for (Component component : components) {
      byId.put(component.id(), component);
      component.tasks().forEach(task -> componentByTask[task] = component.id());
      for (JsonObject stream : component.streams()) {
        // Programs compare these names with constants, some of them by identity.
        String name = stream.text("name").intern();
        streams.put(
            stream.integer("id"), new Stream(component.id(), name, stream.texts("fields")));
      }
    }
    executors =
        described.objects("executors").stream()
            .map(it -> new Executor(byId.get(it.text("component")), tasksOf(it)))
            .toList();
    executorByTask = new int[lastTask + 1];
    for (Executor executor : executors) {
      executor.tasks().forEach(task -> executorByTask[task] = executor.firstTask());
    }
  }

  static boolean isSet(JsonObject object, String name) {
    return Boolean.TRUE.equals(object.fields().get(name));
  }

  private static List<Integer> tasksOf(JsonObject described) {
    List<?> ends = (List<?>) described.fields().get("tasks");
    int first = ((Number) ends.get(0)).intValue();
    int last = ((Number) ends.get(1)).intValue();
    return IntStream.rangeClosed(first, last).boxed().toList();
  }

  Component component(String id) {
    return byId.get(id);
  }

  Stream stream(int id) {
    return streams.get(id);
  }

  /** One more than the greatest task id. */
  int taskLimit() {
    return componentByTask.length;
  }

  /** Gives null for a number that is no task's. */
  String componentOf(int task) {
    return task >= 0 && task < componentByTask.length ? componentByTask[task] : null;
  }

  boolean isLocal(int task) {
    return executorByTask[task] != 0;
  }

  /** The first task of a local task's executor. */
  int executorOf(int task) {
    return executorByTask[task];
  }
}
