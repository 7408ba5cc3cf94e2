package stormnode.client;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeMap;
import org.apache.storm.Config;
import org.apache.storm.Constants;
import org.apache.storm.Thrift;
import org.apache.storm.daemon.StormCommon;
import org.apache.storm.generated.ComponentCommon;
import org.apache.storm.generated.ComponentObject;
import org.apache.storm.generated.GlobalStreamId;
import org.apache.storm.generated.Grouping;
import org.apache.storm.generated.InvalidTopologyException;
import org.apache.storm.generated.ShellComponent;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.spout.ShellSpout;
import org.apache.storm.task.ShellBolt;
import org.apache.storm.utils.Utils;
import org.apache.storm.utils.WrappedInvalidTopologyException;
import stormnode.Json;

/**
 * A {@link StormTopology} and its config, as the parts of a storm-node spec. Whether its streams
 * fit together is not checked here, since a spec may have more components than these.
 */
public final class Description {
  static final String NO_BLOBS =
      "storm-node has no blob store: put the files in the jar's resources/, and other jars in"
          + " `storm-node jar --jars`";
  static final String NO_CREDENTIALS =
      "storm-node takes no Kerberos tickets or other credentials from a client: give the nodes a"
          + " keytab or a secret, and name it in the config as ${secret:NAME}";
  static final String NO_AUTO_CREDENTIALS =
      Config.TOPOLOGY_AUTO_CREDENTIALS + " is set, but " + NO_CREDENTIALS;

  private static final Comparator<GlobalStreamId> BY_NAME =
      Comparator.comparing(GlobalStreamId::get_componentId)
          .thenComparing(GlobalStreamId::get_streamId);

  /** The components that a JVM runs. */
  private final StormTopology hosted;

  private final Map<String, Object> config;
  private final List<Map<String, Object>> components = new ArrayList<>();

  private Description(StormTopology hosted, Map<String, Object> config) {
    this.hosted = hosted;
    this.config = config;
  }

  /** Describes a topology whose classes {@code loader} has. It changes neither argument. */
  public static Description of(StormTopology topology, Map<String, Object> conf, ClassLoader loader)
      throws InvalidTopologyException {
    StormCommon.validateBasic(topology);
    refuseWhatIsMissing(topology, conf);
    Description description = new Description(topology.deepCopy(), withoutClientKeys(conf));
    description.describe(loader);
    return description;
  }

  /** The topology's config. */
  public Map<String, Object> config() {
    return config;
  }

  /** The spouts and then the bolts, each in the JSON form of a spec's component. */
  public List<Map<String, Object>> components() {
    return components;
  }

  /** The contents of {@code topology.ser}. */
  public byte[] serialized() {
    return Utils.thriftSerialize(hosted);
  }

  private static void refuseWhatIsMissing(StormTopology topology, Map<String, Object> conf)
      throws InvalidTopologyException {
    if (conf.get(Config.TOPOLOGY_BLOBSTORE_MAP) instanceof Map<?, ?> blobs && !blobs.isEmpty()) {
      throw invalid(Config.TOPOLOGY_BLOBSTORE_MAP + " is set, but " + NO_BLOBS);
    }
    if (topology.get_dependency_jars_size() + topology.get_dependency_artifacts_size() > 0) {
      throw invalid("the topology's dependencies are blobs, but " + NO_BLOBS);
    }
    if (conf.get(Config.TOPOLOGY_AUTO_CREDENTIALS) instanceof List<?> all && !all.isEmpty()) {
      throw invalid(NO_AUTO_CREDENTIALS);
    }
    if (topology.get_state_spouts_size() > 0) {
      throw invalid("state spouts run nowhere: " + topology.get_state_spouts().keySet());
    }
  }

  /** Drops what Storm's client adds, and what a main has copied from the client's own config. */
  private static Map<String, Object> withoutClientKeys(Map<String, Object> conf) {
    Map<String, Object> kept = new TreeMap<>(conf);
    kept.remove(Config.STORM_ZOOKEEPER_TOPOLOGY_AUTH_PAYLOAD);
    kept.remove(Config.STORM_ZOOKEEPER_TOPOLOGY_AUTH_SCHEME);
    kept.values().removeIf(Transport.class.getName()::equals);
    // A worker has these defaults anyway. Those of topology keys may differ from storm-node's.
    Utils.readDefaultConfig()
        .forEach(
            (key, value) -> {
              boolean isDefault = String.valueOf(value).equals(String.valueOf(kept.get(key)));
              if (isDefault && !key.startsWith("topology.")) {
                kept.remove(key);
              }
            });
    return kept;
  }

  private void describe(ClassLoader loader) throws InvalidTopologyException {
    KryoSettings kryo = new KryoSettings();
    for (String id : ids()) {
      ComponentCommon common = common(hosted, id);
      Map<String, Object> own = new TreeMap<>(Json.parse(common.get_json_conf()));
      kryo.takeFrom(own);
      common.set_json_conf(Json.write(own));
    }
    kryo.takeFrom(config);
    kryo.putInto(config);

    Set<String> customGrouped = endsOfCustomGroupings();
    StormTopology shells = new StormTopology(new HashMap<>(), new HashMap<>(), new HashMap<>());
    for (String id : ids()) {
      if (object(hosted, id).is_set_shell() && customGrouped.contains(id)) {
        hostShell(id);
      } else if (object(hosted, id).is_set_shell()) {
        move(id, shells);
      }
    }
    if (!ids().isEmpty()) {
      kryo.check(config, loader);
      addMetricsConsumers(loader);
    }

    for (StormTopology part : List.of(hosted, shells)) {
      for (String id : StormCommon.allComponents(part).keySet()) {
        components.add(component(part, id, loader));
      }
    }
    components.sort(
        Comparator.<Map<String, Object>, Boolean>comparing(it -> it.get("role").equals("bolt"))
            .thenComparing(it -> (String) it.get("id")));
  }

  private Set<String> ids() {
    return new TreeMap<>(StormCommon.allComponents(hosted)).keySet();
  }

  private Set<String> endsOfCustomGroupings() {
    Set<String> ends = new HashSet<>();
    for (String id : ids()) {
      for (Map.Entry<GlobalStreamId, Grouping> input : common(hosted, id).get_inputs().entrySet()) {
        if (input.getValue().is_set_custom_object()
            || input.getValue().is_set_custom_serialized()) {
          ends.add(id);
          ends.add(input.getKey().get_componentId());
        }
      }
    }
    return ends;
  }

  /** Has Storm's own class run a shell component, since only a JVM runs a custom grouping. */
  private void hostShell(String id) {
    ComponentObject object = object(hosted, id);
    ShellComponent shell = object.get_shell();
    boolean isSpout = hosted.get_spouts().containsKey(id);
    object.set_serialized_java(
        Utils.javaSerialize(isSpout ? new ShellSpout(shell) : new ShellBolt(shell)));
  }

  private void move(String id, StormTopology to) {
    if (hosted.get_spouts().containsKey(id)) {
      to.put_to_spouts(id, hosted.get_spouts().remove(id));
    } else {
      to.put_to_bolts(id, hosted.get_bolts().remove(id));
    }
  }

  private void addMetricsConsumers(ClassLoader loader) throws InvalidTopologyException {
    if (!(config.get(Config.TOPOLOGY_METRICS_CONSUMER_REGISTER) instanceof List<?> consumers)
        || consumers.isEmpty()) {
      return;
    }
    for (Object consumer : consumers) {
      try {
        Class.forName(JsonObject.of(consumer).text("class"), false, loader);
      } catch (ClassNotFoundException | RuntimeException | LinkageError e) {
        throw invalid("cannot load a metrics consumer: " + Failures.explain(e));
      }
    }
    StormCommon.addMetricStreams(hosted);
    StormCommon.addMetricComponents(config, hosted);
  }

  private static Map<String, Object> component(StormTopology topology, String id, ClassLoader in)
      throws InvalidTopologyException {
    final ComponentCommon common = common(topology, id);
    String role = topology.get_spouts().containsKey(id) ? "spout" : "bolt";
    Map<String, Object> component = new HashMap<>();
    component.put("id", id);
    component.put("role", role);
    try {
      component.put("builtin", kind(object(topology, id), in));
    } catch (IOException | ReflectiveOperationException | RuntimeException | LinkageError e) {
      throw invalid("cannot load " + role + " `" + id + "`: " + Failures.explain(e));
    }
    component.put("parallelism", Math.max(0, Thrift.getParallelismHint(common)));

    Map<String, Object> own = new TreeMap<>(Json.parse(common.get_json_conf()));
    if (own.get(Config.TOPOLOGY_TASKS) instanceof Number tasks && tasks.intValue() > 0) {
      component.put("tasks", tasks.intValue());
      own.remove(Config.TOPOLOGY_TASKS);
    }
    component.put("config", own);

    Map<String, Object> outputs = new TreeMap<>();
    common.get_streams().forEach((stream, info) -> outputs.put(stream, info.get_output_fields()));
    component.put("outputs", outputs);
    component.put(
        "inputs",
        common.get_inputs().keySet().stream()
            // A worker sends ticks with no subscription.
            .filter(stream -> !stream.get_componentId().equals(Constants.SYSTEM_COMPONENT_ID))
            .sorted(BY_NAME)
            .map(stream -> input(stream, common.get_inputs().get(stream)))
            .toList());
    return component;
  }

  private static Map<String, Object> kind(ComponentObject object, ClassLoader loader)
      throws IOException, ReflectiveOperationException {
    if (!object.is_set_shell()) {
      return Map.of("kind", "java", "with", Map.of("class", ComponentClass.of(object, loader)));
    }
    List<String> command = new ArrayList<>();
    command.add(Objects.toString(object.get_shell().get_execution_command(), ""));
    if (object.get_shell().is_set_script()) {
      command.add(object.get_shell().get_script());
    }
    return Map.of("kind", "shell", "with", Map.of("command", command));
  }

  private static Map<String, Object> input(GlobalStreamId stream, Grouping grouping) {
    return Map.of(
        "component", stream.get_componentId(),
        "stream", stream.get_streamId(),
        "grouping", grouping(grouping));
  }

  private static Map<String, Object> grouping(Grouping grouping) {
    return switch (grouping.getSetField()) {
      case FIELDS ->
          grouping.get_fields().isEmpty()
              ? Map.of("type", "GLOBAL")
              : Map.of("type", "FIELDS", "fields", grouping.get_fields());
      case CUSTOM_OBJECT, CUSTOM_SERIALIZED -> Map.of("type", "CUSTOM");
      default -> Map.of("type", grouping.getSetField().name());
    };
  }

  private static ComponentCommon common(StormTopology topology, String id) {
    return topology.get_spouts().containsKey(id)
        ? topology.get_spouts().get(id).get_common()
        : topology.get_bolts().get(id).get_common();
  }

  private static ComponentObject object(StormTopology topology, String id) {
    return topology.get_spouts().containsKey(id)
        ? topology.get_spouts().get(id).get_spout_object()
        : topology.get_bolts().get(id).get_bolt_object();
  }

  private static InvalidTopologyException invalid(String cause) {
    return new WrappedInvalidTopologyException(cause);
  }
}
