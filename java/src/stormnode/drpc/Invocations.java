package stormnode.drpc;

import java.util.HashMap;
import java.util.Map;
import org.apache.storm.generated.DRPCExceptionType;
import org.apache.storm.generated.DRPCExecutionException;
import org.apache.storm.generated.DRPCRequest;
import org.apache.storm.generated.DistributedRPCInvocations;

/** Answers the calls of one task of a DRPC spout, or of the bolt that returns results. */
final class Invocations implements DistributedRPCInvocations.Iface {
  private static final DRPCRequest NO_REQUEST = new DRPCRequest("", "");

  private final Server server;
  private final Map<String, Fetcher> fetchers = new HashMap<>();

  Invocations(Server server) {
    this.server = server;
  }

  @Override
  public synchronized DRPCRequest fetchRequest(String function) {
    DRPCRequest request =
        fetchers.computeIfAbsent(function, name -> Fetcher.start(server, name)).poll();
    return request == null ? NO_REQUEST : request;
  }

  @Override
  public void result(String id, String result) {
    server.succeed(id, result);
  }

  @Override
  public void failRequest(String id) {
    server.fail(id, Server.failure(DRPCExceptionType.FAILED_REQUEST, "Request failed"));
  }

  @Override
  public void failRequestV2(String id, DRPCExecutionException cause) {
    if (cause == null) {
      failRequest(id);
    } else {
      server.fail(id, cause);
    }
  }

  synchronized void close() {
    fetchers.values().forEach(Fetcher::close);
  }
}
