package stormnode.flux;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.storm.Config;
import org.apache.storm.generated.InvalidTopologyException;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.hooks.IWorkerHook;
import org.apache.storm.utils.Utils;
import stormnode.Json;
import stormnode.client.Description;
import stormnode.client.JsonObject;

/** Builds the Java parts of a topology file from their blueprint, and describes them. */
public final class Builder {
  private final JsonObject blueprint;
  private final Faults faults = new Faults();
  private final ObjectFactory objects;

  private Builder(JsonObject blueprint) {
    this.blueprint = blueprint;
    Map<String, Object> config = Values.ofConfig(blueprint.object("config").fields());
    objects = new ObjectFactory(blueprint.objects("objects"), config, faults);
  }

  /** Reads the blueprint from stdin. Takes the paths for the answer and for the topology. */
  public static void main(String[] arguments) throws IOException {
    Builder builder =
        new Builder(new JsonObject(Json.parse(new String(System.in.readAllBytes(), UTF_8))));
    int status = 1;
    try {
      Files.writeString(Path.of(arguments[0]), Json.write(builder.answer(Path.of(arguments[1]))));
      status = 0;
    } catch (IOException | RuntimeException | Error e) {
      e.printStackTrace();
    }
    // An object may have started threads.
    System.exit(status);
  }

  private Map<String, Object> answer(Path topologyFile) throws IOException {
    Map<String, Object> answer = new HashMap<>();
    answer.put("faults", faults.all());
    StormTopology topology = build();
    if (topology == null) {
      return answer;
    }
    try {
      Map<String, Object> config = blueprint.object("config").fields();
      Description description = Description.of(topology, config, Builder.class.getClassLoader());
      Files.write(topologyFile, description.serialized());
      Map<String, Object> merged = new HashMap<>(description.config());
      merged
          .keySet()
          .retainAll(List.of(Config.TOPOLOGY_KRYO_REGISTER, Config.TOPOLOGY_KRYO_DECORATORS));
      answer.put("config", merged);
      answer.put("components", description.components());
    } catch (InvalidTopologyException e) {
      faults.add(null, e.get_msg(), "correct the topology's config, or its classes");
    }
    return answer;
  }

  private StormTopology build() {
    JsonObject source = blueprint.has("source") ? blueprint.object("source") : null;
    int count = blueprint.objects("objects").size();
    for (int index = 0; index < count; index++) {
      if (source == null || index != source.integer("object")) {
        objects.build(index);
      }
    }
    StormTopology topology =
        source == null
            ? new Wiring(objects, faults).topologyOf(blueprint.objects("components"))
            : objects.buildTopology(source.integer("object"), source.text("method"));
    if (topology != null) {
      ((List<?>) blueprint.fields().get("worker_hooks"))
          .forEach(index -> addWorkerHook(topology, ((Number) index).intValue()));
    }
    return topology;
  }

  private void addWorkerHook(StormTopology topology, int index) {
    IWorkerHook hook = objects.get(index, IWorkerHook.class);
    try {
      if (hook != null) {
        topology.add_to_worker_hooks(ByteBuffer.wrap(Utils.javaSerialize(hook)));
      }
    } catch (RuntimeException e) {
      faults.add(index, "cannot use this worker hook", e, "it must be serializable");
    }
  }
}
