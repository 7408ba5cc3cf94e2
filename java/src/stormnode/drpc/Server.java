package stormnode.drpc;

import java.util.Map;
import org.apache.storm.generated.DRPCExceptionType;
import org.apache.storm.generated.DRPCExecutionException;
import org.apache.storm.generated.DRPCRequest;
import stormnode.host.Worker;

/** The DRPC server as one worker sees it, which is the worker's node. */
final class Server {
  /** The node's limit is in bytes. This one keeps far longer texts from being sent to it at all. */
  private static final int MAX_CHARS = 1 << 20;

  private final Map<String, Object> conf;

  Server(Map<String, Object> conf) {
    this.conf = conf;
  }

  String execute(String function, String args) throws DRPCExecutionException {
    if (orEmpty(args).length() > MAX_CHARS) {
      throw tooLong("the argument");
    }
    Map<?, ?> reply;
    try {
      reply = call(Map.of("type", "execute", "function", function, "args", orEmpty(args)));
    } catch (RuntimeException e) {
      throw failure(DRPCExceptionType.SERVER_SHUTDOWN, e.getMessage());
    }
    Map<?, ?> outcome = (Map<?, ?>) reply.get("outcome");
    if (outcome.get("Err") instanceof Map<?, ?> error) {
      String message = (String) error.get("message");
      throw failure(DRPCExceptionType.valueOf((String) error.get("kind")), message);
    }
    return (String) outcome.get("Ok");
  }

  /** Waits about a second for a request, or only shows that the spout lives if it has no room. */
  DRPCRequest fetch(String function, long spout, boolean hasRoom) {
    Map<?, ?> reply =
        call(Map.of("type", "fetch", "function", function, "spout", spout, "has_room", hasRoom));
    if (reply.get("request") instanceof Map<?, ?> request) {
      return new DRPCRequest((String) request.get("args"), (String) request.get("id"));
    }
    return null;
  }

  void succeed(String id, String result) {
    if (orEmpty(result).length() > MAX_CHARS) {
      fail(id, tooLong("the result"));
    } else {
      finish(id, Map.of("Ok", orEmpty(result)));
    }
  }

  void fail(String id, DRPCExecutionException cause) {
    DRPCExceptionType type =
        cause.is_set_type() ? cause.get_type() : DRPCExceptionType.FAILED_REQUEST;
    Map<String, Object> error = Map.of("kind", type.name(), "message", orEmpty(cause.get_msg()));
    finish(id, Map.of("Err", error));
  }

  static DRPCExecutionException failure(DRPCExceptionType type, String message) {
    DRPCExecutionException failure = new DRPCExecutionException(message);
    failure.set_type(type);
    return failure;
  }

  private static DRPCExecutionException tooLong(String what) {
    String message = what + " is too long: the limit is " + MAX_CHARS + " bytes";
    return failure(DRPCExceptionType.FAILED_REQUEST, message);
  }

  private void finish(String id, Map<String, Object> outcome) {
    call(Map.of("type", "finish", "id", orEmpty(id), "outcome", outcome));
  }

  private Map<?, ?> call(Map<String, Object> request) {
    return (Map<?, ?>) Worker.call(conf, Map.of("service", "drpc", "request", request));
  }

  private static String orEmpty(String text) {
    return text == null ? "" : text;
  }
}
