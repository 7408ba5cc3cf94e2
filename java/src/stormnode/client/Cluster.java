package stormnode.client;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.UnixDomainSocketAddress;
import java.nio.channels.Channels;
import java.nio.channels.SocketChannel;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import stormnode.Json;

/**
 * The cluster, as reached through the command that started this JVM. The command holds the token
 * and makes the REST calls. Each request has a connection of its own, so any thread may make one.
 */
record Cluster(Path socket) {
  /** An answer that is no success, with its HTTP status. */
  static final class Refusal extends RuntimeException {
    static final int INVALID = 400;
    static final int FORBIDDEN = 403;
    static final int NOT_FOUND = 404;
    static final int CONFLICT = 409;
    private static final long serialVersionUID = 1;

    final int status;

    Refusal(int status, String message) {
      super(message);
      this.status = status;
    }
  }

  /** Reads the route with these segments, under {@code /api/v1}. */
  JsonObject get(String... path) {
    return get(Map.of(), path);
  }

  JsonObject get(Map<String, String> query, String... path) {
    return ask(Map.of("type", "get", "path", List.of(path), "query", query));
  }

  JsonObject post(Map<String, Object> body, List<String> path) {
    return ask(Map.of("type", "post", "path", path, "body", body));
  }

  /** Sends one of the requests that {@code src/cli/jar/requests.rs} defines. */
  JsonObject ask(Map<String, Object> request) {
    JsonObject reply;
    try (SocketChannel channel = SocketChannel.open(UnixDomainSocketAddress.of(socket))) {
      Channels.newOutputStream(channel).write(Json.write(request).getBytes(UTF_8));
      channel.shutdownOutput();
      String text = new String(Channels.newInputStream(channel).readAllBytes(), UTF_8);
      if (text.isEmpty()) {
        throw new IOException("it hung up");
      }
      reply = new JsonObject(Json.parse(text));
    } catch (IOException e) {
      throw new UncheckedIOException("cannot reach the storm-node command: " + e.getMessage(), e);
    }
    if (reply.has("status")) {
      throw new Refusal(reply.integer("status"), reply.text("message"));
    }
    return reply.object("body");
  }
}
