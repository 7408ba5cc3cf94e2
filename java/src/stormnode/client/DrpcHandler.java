package stormnode.client;

import java.util.Arrays;
import java.util.Map;
import java.util.Objects;
import org.apache.storm.generated.DRPCExceptionType;
import org.apache.storm.generated.DRPCExecutionException;
import org.apache.storm.generated.DistributedRPC;
import stormnode.client.Cluster.Refusal;

/** Has the cluster's nodes answer the calls of Storm's DRPC client. */
record DrpcHandler(Cluster cluster) implements DistributedRPC.Iface {
  @Override
  public String execute(String function, String arguments) throws DRPCExecutionException {
    JsonObject answer;
    try {
      String given = Objects.requireNonNullElse(arguments, "");
      answer = cluster.ask(Map.of("type", "drpc", "function", function, "arguments", given));
    } catch (Refusal e) {
      throw failure(null, e.getMessage());
    }
    if (answer.has("error")) {
      throw failure(answer.text("error"), answer.text("errorMessage"));
    }
    return answer.text("result");
  }

  private static DRPCExecutionException failure(String typeName, String message) {
    DRPCExecutionException failure = new DRPCExecutionException(message);
    failure.set_type(
        Arrays.stream(DRPCExceptionType.values())
            .filter(type -> type.name().equals(typeName))
            .findFirst()
            .orElse(DRPCExceptionType.INTERNAL_ERROR));
    return failure;
  }
}
