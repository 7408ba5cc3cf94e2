package stormnode.client;

import java.io.IOException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.Base64;
import java.util.Map;
import org.apache.storm.generated.AlreadyAliveException;
import org.apache.storm.generated.InvalidTopologyException;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.generated.SubmitOptions;
import org.apache.storm.generated.TopologyInitialStatus;
import org.apache.storm.thrift.TException;
import stormnode.Json;
import stormnode.client.Cluster.Refusal;

/** The calls of Nimbus by which a client uploads a jar and submits a topology. */
final class SubmitService {
  /** Where the classes of a submitted topology are. */
  enum Classes {
    ON_CLASS_PATH,
    IN_UPLOAD
  }

  private final Cluster cluster;
  private final Uploads uploads;
  private final Classes classes;

  SubmitService(Cluster cluster, Path folder, Classes classes) {
    this.cluster = cluster;
    this.uploads = new Uploads(folder);
    this.classes = classes;
  }

  boolean isTopologyNameAllowed(String name) {
    return !cluster.ask(Map.of("type", "check_name", "name", name)).has("objection");
  }

  String beginFileUpload() throws IOException {
    return uploads.begin();
  }

  void uploadChunk(String location, ByteBuffer chunk) throws IOException {
    uploads.append(location, chunk);
  }

  void finishFileUpload(String location) {
    uploads.find(location);
  }

  void submitTopology(String name, String location, String conf, StormTopology topology)
      throws IOException, TException {
    SubmitOptions options = new SubmitOptions(TopologyInitialStatus.ACTIVE);
    submitTopologyWithOpts(name, location, conf, topology, options);
  }

  void submitTopologyWithOpts(
      String name, String location, String conf, StormTopology topology, SubmitOptions options)
      throws IOException, TException {
    Path jar = uploads.find(location);
    try {
      if (options.is_set_creds() && options.get_creds().get_creds_size() > 0) {
        throw new InvalidTopologyException(Description.NO_CREDENTIALS);
      }
      Description description = describe(topology, Json.parse(conf), jar);
      Map<String, Object> spec =
          Map.of(
              "name", name, "config", description.config(), "components", description.components());
      cluster.ask(
          Map.of(
              "type", "submit",
              "spec", spec,
              "serialized", Base64.getEncoder().encodeToString(description.serialized()),
              "jar", jar.toString(),
              "is_active", options.get_initial_status() != TopologyInitialStatus.INACTIVE));
    } catch (InvalidTopologyException e) {
      cluster.ask(Map.of("type", "found_invalid"));
      throw e;
    } catch (Refusal e) {
      if (e.status == Refusal.CONFLICT && !isTopologyNameAllowed(name)) {
        throw new AlreadyAliveException(e.getMessage());
      }
      throw e;
    }
  }

  private Description describe(StormTopology topology, Map<String, Object> conf, Path jar)
      throws IOException, InvalidTopologyException {
    ClassLoader own = SubmitService.class.getClassLoader();
    if (classes == Classes.ON_CLASS_PATH) {
      return Description.of(topology, conf, own);
    }
    try (URLClassLoader loader = new URLClassLoader(new URL[] {jar.toUri().toURL()}, own)) {
      return Description.of(topology, conf, loader);
    }
  }
}
