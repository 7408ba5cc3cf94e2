package stormnode.flux;

import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.storm.daemon.StormCommon;
import org.apache.storm.generated.ComponentCommon;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.grouping.CustomStreamGrouping;
import org.apache.storm.grouping.PartialKeyGrouping;
import org.apache.storm.state.State;
import org.apache.storm.topology.BoltDeclarer;
import org.apache.storm.topology.IBasicBolt;
import org.apache.storm.topology.IRichBolt;
import org.apache.storm.topology.IRichSpout;
import org.apache.storm.topology.IStatefulBolt;
import org.apache.storm.topology.IWindowedBolt;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.tuple.Fields;
import stormnode.Json;
import stormnode.client.JsonObject;

/** Makes a topology of a file's Java spouts and bolts. Their inputs may come from built-ins. */
final class Wiring {
  private final ObjectFactory objects;
  private final Faults faults;

  Wiring(ObjectFactory objects, Faults faults) {
    this.objects = objects;
    this.faults = faults;
  }

  /** Leaves out the components that are at fault. */
  StormTopology topologyOf(List<JsonObject> components) {
    TopologyBuilder builder = new TopologyBuilder();
    Map<String, JsonObject> added = new HashMap<>();
    Set<String> otherSources = new HashSet<>();
    for (JsonObject component : components) {
      if (!added.containsKey(component.text("id")) && isSound(component)) {
        add(builder, component);
        added.put(component.text("id"), component);
        component.objects("inputs").forEach(input -> otherSources.add(input.text("component")));
      }
    }
    // A built-in passes none of Storm's checkpoint tuples on. As it stands in the builder as a
    // spout, the bolts behind it get theirs straight from the checkpoint spout.
    otherSources.removeAll(added.keySet());
    otherSources.forEach(id -> builder.setSpout(id, () -> null));
    StormTopology topology = builder.createTopology();
    topology.get_spouts().keySet().removeAll(otherSources);

    Map<String, Object> all = StormCommon.allComponents(topology);
    added.forEach(
        (id, written) -> {
          ComponentCommon common = StormCommon.getComponentCommon(all.get(id));
          // A worker takes these inputs from the spec, where wildcards have been expanded.
          common.get_inputs().keySet().removeIf(it -> otherSources.contains(it.get_componentId()));
          configure(common, written);
        });
    return topology;
  }

  /** Tries a component in a topology of its own, so that a failure is known to be its own. */
  private boolean isSound(JsonObject component) {
    try {
      TopologyBuilder alone = new TopologyBuilder();
      return add(alone, component) && alone.createTopology() != null;
    } catch (RuntimeException | LinkageError e) {
      String what = "cannot use %s `%s`".formatted(component.text("role"), component.text("id"));
      String suggestion = "it must declare its outputs, and be serializable with its groupings";
      faults.add(component.integer("object"), what, e, suggestion);
      return false;
    }
  }

  private boolean add(TopologyBuilder builder, JsonObject component) {
    String id = component.text("id");
    int object = component.integer("object");
    int parallelism = component.integer("parallelism");
    if (component.text("role").equals("spout")) {
      IRichSpout spout = objects.get(object, IRichSpout.class);
      return spout != null && builder.setSpout(id, spout, parallelism) != null;
    }
    // Flux tries the interfaces in this order.
    Object bolt = objects.get(object, Object.class);
    BoltDeclarer declarer;
    if (bolt instanceof IRichBolt rich) {
      declarer = builder.setBolt(id, rich, parallelism);
    } else if (bolt instanceof IBasicBolt basic) {
      declarer = builder.setBolt(id, basic, parallelism);
    } else if (bolt instanceof IWindowedBolt windowed) {
      declarer = builder.setBolt(id, windowed, parallelism);
    } else if (bolt instanceof IStatefulBolt<? extends State> stateful) {
      declarer = builder.setBolt(id, stateful, parallelism);
    } else {
      if (bolt != null) {
        String cause = "`" + bolt.getClass().getName() + "` is no bolt";
        faults.add(object, cause, "name a rich, basic, windowed or stateful bolt");
      }
      return false;
    }
    return component.objects("inputs").stream().allMatch(input -> subscribe(declarer, input));
  }

  private boolean subscribe(BoltDeclarer bolt, JsonObject input) {
    String source = input.text("component");
    String stream = input.text("stream");
    JsonObject grouping = input.object("grouping");
    List<String> fields = grouping.has("fields") ? grouping.texts("fields") : List.of();
    switch (grouping.text("type")) {
      case "SHUFFLE" -> bolt.shuffleGrouping(source, stream);
      // Validation reports a field that is named twice.
      case "FIELDS" -> bolt.fieldsGrouping(source, stream, distinct(fields));
      case "ALL" -> bolt.allGrouping(source, stream);
      case "GLOBAL" -> bolt.globalGrouping(source, stream);
      case "DIRECT" -> bolt.directGrouping(source, stream);
      case "LOCAL_OR_SHUFFLE" -> bolt.localOrShuffleGrouping(source, stream);
      case "NONE" -> bolt.noneGrouping(source, stream);
      case "PARTIAL_KEY" ->
          bolt.customGrouping(
              source, stream, new PartialKeyGrouping(fields.isEmpty() ? null : distinct(fields)));
      default -> {
        CustomStreamGrouping custom =
            input.has("object")
                ? objects.get(input.integer("object"), CustomStreamGrouping.class)
                : null;
        return custom != null && bolt.customGrouping(source, stream, custom) != null;
      }
    }
    return true;
  }

  private static Fields distinct(List<String> fields) {
    return new Fields(fields.stream().distinct().toList());
  }

  /** Lays the file's config for a component over that of its class. */
  private static void configure(ComponentCommon common, JsonObject written) {
    Map<String, Object> config = new HashMap<>(Json.parse(common.get_json_conf()));
    config.putAll(written.object("config").fields());
    common.set_json_conf(Json.write(config));
  }
}
