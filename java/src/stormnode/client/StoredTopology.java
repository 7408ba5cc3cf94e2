package stormnode.client;

import java.util.ArrayList;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.storm.Config;
import org.apache.storm.Thrift;
import org.apache.storm.daemon.StormCommon;
import org.apache.storm.generated.Bolt;
import org.apache.storm.generated.ComponentCommon;
import org.apache.storm.generated.ComponentObject;
import org.apache.storm.generated.Grouping;
import org.apache.storm.generated.JavaObject;
import org.apache.storm.generated.NullStruct;
import org.apache.storm.generated.ShellComponent;
import org.apache.storm.generated.SpoutSpec;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.utils.Utils;
import stormnode.Json;

/** Makes a {@link StormTopology} of a running topology, whatever its components are written in. */
public final class StoredTopology {
  private StoredTopology() {}

  /** Reads the reply of a topology's {@code definition} route. */
  static StormTopology whole(JsonObject definition) {
    StormTopology topology = new StormTopology(new HashMap<>(), new HashMap<>(), new HashMap<>());
    if (definition.has("stormTopology")) {
      byte[] serialized = Base64.getDecoder().decode(definition.text("stormTopology"));
      topology = Utils.thriftDeserialize(StormTopology.class, serialized);
    }
    for (JsonObject component : definition.objects("components")) {
      String id = component.text("id");
      if (topology.get_spouts().containsKey(id) || topology.get_bolts().containsKey(id)) {
        continue;
      }
      if (component.text("role").equals("spout")) {
        topology.put_to_spouts(id, new SpoutSpec(object(component), common(component)));
      } else {
        topology.put_to_bolts(id, new Bolt(object(component), common(component)));
      }
    }
    return topology;
  }

  /** Removes the metrics consumers and their streams. */
  static StormTopology withoutSystemParts(StormTopology topology) {
    topology.get_bolts().keySet().removeIf(Utils::isSystemId);
    for (Object component : StormCommon.allComponents(topology).values()) {
      StormCommon.getComponentCommon(component).get_streams().keySet().removeIf(Utils::isSystemId);
    }
    return topology;
  }

  /** A component that no JVM runs has no object, so its kind stands in for a class. */
  private static ComponentObject object(JsonObject component) {
    String kind = component.has("builtin") ? component.object("builtin").text("kind") : "rust";
    if (!kind.equals("shell")) {
      return ComponentObject.java_object(new JavaObject(kind, new ArrayList<>()));
    }
    List<String> command = component.object("builtin").object("with").texts("command");
    String script = String.join(" ", command.subList(1, command.size()));
    return ComponentObject.shell(new ShellComponent(command.get(0), script));
  }

  private static ComponentCommon common(JsonObject component) {
    ComponentCommon common = new ComponentCommon(new HashMap<>(), new HashMap<>());
    for (JsonObject input : component.objects("inputs")) {
      common.put_to_inputs(Figures.input(input), grouping(input.object("grouping")));
    }
    JsonObject outputs = component.object("outputs");
    for (String stream : outputs.fields().keySet()) {
      common.put_to_streams(stream, Thrift.outputFields(outputs.texts(stream)));
    }
    common.set_parallelism_hint(component.integer("parallelism"));
    Map<String, Object> conf = new HashMap<>(component.object("config").fields());
    if (component.has("tasks")) {
      conf.put(Config.TOPOLOGY_TASKS, component.integer("tasks"));
    }
    common.set_json_conf(Json.write(conf));
    return common;
  }

  /** Reads a grouping of a spec. */
  public static Grouping grouping(JsonObject grouping) {
    String type = grouping.text("type");
    return switch (type) {
      case "FIELDS" -> Grouping.fields(grouping.texts("fields"));
      case "GLOBAL" -> Grouping.fields(new ArrayList<>());
      case "SHUFFLE", "ALL", "NONE", "DIRECT", "LOCAL_OR_SHUFFLE" ->
          new Grouping(Grouping._Fields.valueOf(type), new NullStruct());
      default -> Grouping.custom_object(new JavaObject(type, new ArrayList<>()));
    };
  }
}
