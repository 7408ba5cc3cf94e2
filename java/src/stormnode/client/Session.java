package stormnode.client;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.storm.generated.Nimbus;
import stormnode.Json;
import stormnode.client.SubmitService.Classes;

/** What a command has given this JVM: a private folder with its socket and a file of settings. */
record Session(Path folder, JsonObject settings) {
  /** Reads the settings, and has the JVM end with the command, even if that is killed. */
  static Session open(String settingsFile) throws IOException {
    ProcessHandle.current()
        .parent()
        .ifPresent(command -> command.onExit().thenRun(() -> Runtime.getRuntime().halt(1)));
    Path file = Path.of(settingsFile);
    JsonObject settings = new JsonObject(Json.parse(Files.readString(file)));
    Files.delete(file);
    return new Session(file.getParent(), settings);
  }

  Cluster cluster() {
    return new Cluster(folder.resolve("command"));
  }

  Nimbus.Iface nimbus(Classes classes, int port) {
    return NimbusHandler.create(cluster(), new SubmitService(cluster(), folder, classes), port);
  }
}
