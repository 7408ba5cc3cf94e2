package stormnode.host;

import java.io.IOException;
import java.lang.reflect.Constructor;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.storm.Config;
import org.apache.storm.Constants;
import org.apache.storm.Thrift;
import org.apache.storm.daemon.StormCommon;
import org.apache.storm.generated.Bolt;
import org.apache.storm.generated.ComponentCommon;
import org.apache.storm.generated.ComponentObject;
import org.apache.storm.generated.GlobalStreamId;
import org.apache.storm.generated.Grouping;
import org.apache.storm.generated.JavaObject;
import org.apache.storm.generated.NodeInfo;
import org.apache.storm.generated.ShellComponent;
import org.apache.storm.generated.SpoutSpec;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.hooks.IWorkerHook;
import org.apache.storm.metric.api.IMetric;
import org.apache.storm.metrics2.StormMetricRegistry;
import org.apache.storm.spout.ShellSpout;
import org.apache.storm.task.ShellBolt;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.task.WorkerTopologyContext;
import org.apache.storm.tuple.Fields;
import org.apache.storm.utils.ObjectReader;
import org.apache.storm.utils.Utils;
import stormnode.client.JsonObject;
import stormnode.client.StoredTopology;

/** Storm's view of a worker: the topology with its objects, and the contexts that describe it. */
final class Contexts {
  /** What the tasks of one executor share. */
  static final class Shared {
    final Map<String, Object> data = new HashMap<>();

    /** The metrics of Storm's first API, by their period in seconds, their task and their name. */
    final Map<Integer, Map<Integer, Map<String, IMetric>>> metrics = new HashMap<>();

    final AtomicBoolean isOpen = new AtomicBoolean();
  }

  final StormMetricRegistry registry = new StormMetricRegistry();
  final StormTopology topology;

  private final Map<String, Object> conf;
  private final Map<Integer, String> componentByTask = new HashMap<>();
  private final Map<String, List<Integer>> tasksByComponent = new HashMap<>();
  private final Map<String, Map<String, Fields>> fields = new HashMap<>();
  private final String id;
  private final String codeDir;
  private final String pidDir;
  private final int port;
  private final List<Integer> localTasks;
  private final ExecutorService sharedPool;
  private final Map<String, Object> defaultResources;
  private final Map<String, Object> userResources = new ConcurrentHashMap<>();
  private final WorkerTopologyContext ofWorker;

  Contexts(Plan plan, Map<String, Object> conf) throws IOException, ReflectiveOperationException {
    this.conf = conf;
    JsonObject described = plan.described;
    byte[] stored = Files.readAllBytes(Path.of(described.object("options").text("topology")));
    topology = Utils.thriftDeserialize(StormTopology.class, stored);
    plan.components.forEach(component -> add(plan, component));
    Fields period = new Fields("rate_secs");
    fields.put(Constants.SYSTEM_COMPONENT_ID, Map.of(Constants.SYSTEM_TICK_STREAM_ID, period));
    id = described.text("id");
    codeDir = described.object("options").text("resources");
    pidDir = Files.createDirectories(Path.of(described.text("scratch"), "pids")).toString();
    port = described.integer("port");
    localTasks = plan.executors.stream().flatMap(it -> it.tasks().stream()).sorted().toList();
    int threads = ObjectReader.getInt(conf.get(Config.TOPOLOGY_WORKER_SHARED_THREAD_POOL_SIZE));
    sharedPool = Executors.newFixedThreadPool(threads);
    defaultResources = Map.of(WorkerTopologyContext.SHARED_EXECUTOR, sharedPool);
    ofWorker = newWorkerContext(WorkerTopologyContext.class);
  }

  /** Adds what the stored topology lacks of a component, which is all of one that is no Java. */
  private void add(Plan plan, Plan.Component component) {
    String name = component.id();
    if (!StormCommon.allComponents(topology).containsKey(name)) {
      ComponentObject none = ComponentObject.java_object(new JavaObject(name, new ArrayList<>()));
      ComponentCommon empty = new ComponentCommon(new HashMap<>(), new HashMap<>());
      if (component.isSpout()) {
        topology.put_to_spouts(name, new SpoutSpec(none, empty));
      } else {
        topology.put_to_bolts(name, new Bolt(none, empty));
      }
    }
    ComponentCommon common = Utils.getComponentCommon(topology, name);
    fields.put(name, new HashMap<>());
    for (JsonObject stream : component.streams()) {
      List<String> names = stream.texts("fields");
      common.get_streams().putIfAbsent(stream.text("name"), Thrift.outputFields(names));
      fields.get(name).put(stream.text("name"), new Fields(names));
    }
    for (JsonObject input : component.inputs()) {
      Plan.Stream stream = plan.stream(input.integer("stream"));
      Grouping grouping = StoredTopology.grouping(input.object("grouping"));
      GlobalStreamId source = new GlobalStreamId(stream.component(), stream.name());
      common.get_inputs().putIfAbsent(source, grouping);
    }
    tasksByComponent.put(name, component.tasks());
    component.tasks().forEach(task -> componentByTask.put(task, name));
  }

  /** Makes a task's own spout or bolt. */
  Object newObject(Plan.Component component) {
    Object stored =
        Utils.getSetComponentObject(
            component.isSpout()
                ? topology.get_spouts().get(component.id()).get_spout_object()
                : topology.get_bolts().get(component.id()).get_bolt_object());
    if (stored instanceof ShellComponent shell) {
      return component.isSpout() ? new ShellSpout(shell) : new ShellBolt(shell);
    }
    return stored instanceof JavaObject recipe ? Thrift.instantiateJavaObject(recipe) : stored;
  }

  WorkerTopologyContext ofWorker() {
    return ofWorker;
  }

  TopologyContext ofTask(int task, Shared shared) {
    return new TopologyContext(
        topology,
        conf,
        componentByTask,
        tasksByComponent,
        fields,
        Map.of(),
        id,
        codeDir,
        pidDir,
        task,
        port,
        localTasks,
        defaultResources,
        userResources,
        shared.data,
        shared.metrics,
        shared.isOpen,
        registry);
  }

  /** Calls a hook's {@code start}, whose context has another class in later releases of Storm. */
  void start(IWorkerHook hook) throws Throwable {
    Method start =
        Arrays.stream(IWorkerHook.class.getMethods())
            .filter(method -> method.getName().equals("start"))
            .findAny()
            .orElseThrow();
    try {
      start.invoke(hook, conf, newWorkerContext(start.getParameterTypes()[1]));
    } catch (InvocationTargetException e) {
      throw e.getCause();
    }
  }

  private <T> T newWorkerContext(Class<T> type) throws ReflectiveOperationException {
    // A grouping that goes by locality counts a task with no place as far away.
    Map<Integer, NodeInfo> places = new HashMap<>();
    localTasks.forEach(task -> places.put(task, new NodeInfo(id, Set.of((long) port))));
    Constructor<?> fullest =
        Arrays.stream(type.getConstructors())
            .max(Comparator.comparing(Constructor::getParameterCount))
            .orElseThrow();
    return type.cast(
        fullest.newInstance(
            topology,
            conf,
            componentByTask,
            tasksByComponent,
            fields,
            id,
            codeDir,
            pidDir,
            port,
            localTasks,
            defaultResources,
            userResources,
            new AtomicReference<>(places),
            id,
            new AtomicReference<>(Map.of(id, "localhost"))));
  }

  void close() {
    sharedPool.shutdownNow();
  }
}
