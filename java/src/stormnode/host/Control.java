package stormnode.host;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.Channels;
import java.nio.channels.ReadableByteChannel;
import java.nio.channels.SocketChannel;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.atomic.AtomicLong;
import stormnode.Json;
import stormnode.client.JsonObject;

/** The control connection to the worker, which carries lines of JSON. Any thread may send. */
final class Control {
  private final SocketChannel channel;
  private final BufferedReader lines;

  /** The user's threads hand their lines to this one, since an interrupt would close the socket. */
  private final ExecutorService writer =
      Executors.newSingleThreadExecutor(work -> Threads.daemon("host-control-writer", work));

  private final Map<Long, CompletableFuture<JsonObject>> openCalls = new ConcurrentHashMap<>();
  private final AtomicLong lastCall = new AtomicLong();

  Control(Path socket) throws IOException {
    channel = new Connection(socket, 0).channel;
    lines = new BufferedReader(Channels.newReader(new Incoming(), UTF_8));
  }

  /** Hides the channel's type, or a blocked reader would hold a lock that a write needs. */
  private final class Incoming implements ReadableByteChannel {
    @Override
    public int read(ByteBuffer into) throws IOException {
      return channel.read(into);
    }

    @Override
    public boolean isOpen() {
      return channel.isOpen();
    }

    @Override
    public void close() throws IOException {
      channel.close();
    }
  }

  /** Gives the next message that is no answer to a call, or null once the worker has hung up. */
  JsonObject receive() {
    try {
      for (String line; (line = lines.readLine()) != null; ) {
        JsonObject message = new JsonObject(Json.parse(line));
        if (!"answer".equals(message.text("type"))) {
          return message;
        }
        CompletableFuture<JsonObject> call = openCalls.remove(message.count("id"));
        if (call != null) {
          call.complete(message);
        }
      }
      return null;
    } catch (IOException e) {
      return null;
    }
  }

  /** Waits until the message is sent, and says whether the worker was still there to take it. */
  boolean send(String type, Map<String, Object> fields) {
    Map<String, Object> message = new HashMap<>(fields);
    message.put("type", type);
    ByteBuffer line = UTF_8.encode(Json.write(message) + "\n");
    try {
      return CompletableFuture.supplyAsync(() -> write(line), writer).join();
    } catch (RejectedExecutionException e) {
      return false;
    }
  }

  private boolean write(ByteBuffer line) {
    try {
      while (line.hasRemaining()) {
        channel.write(line);
      }
      return true;
    } catch (IOException e) {
      return false;
    }
  }

  /** Asks the cluster, through the worker. */
  Object call(Map<String, Object> request) {
    long id = lastCall.incrementAndGet();
    CompletableFuture<JsonObject> call = new CompletableFuture<>();
    openCalls.put(id, call);
    try {
      if (!send("call", Map.of("id", id, "request", request))) {
        throw stopped();
      }
      JsonObject reply = call.get();
      if (reply.has("error")) {
        throw new IllegalStateException(reply.text("error"));
      }
      return reply.fields().get("answer");
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new IllegalStateException("interrupted while waiting for the cluster", e);
    } catch (ExecutionException e) {
      throw stopped();
    } finally {
      openCalls.remove(id);
    }
  }

  private static IllegalStateException stopped() {
    return new IllegalStateException("the worker has stopped");
  }

  void close() throws IOException {
    writer.shutdown();
    channel.close();
    openCalls.values().forEach(call -> call.completeExceptionally(stopped()));
  }
}
