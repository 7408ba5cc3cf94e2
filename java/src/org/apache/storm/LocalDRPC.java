package org.apache.storm;

import org.apache.storm.generated.DRPCExecutionException;
import org.apache.storm.generated.DRPCRequest;
import org.apache.storm.thrift.TException;
import stormnode.client.Servers;

/** Takes the place of the class in Storm's server. Its calls go to the nodes, as all others do. */
@SuppressWarnings({"try", "checkstyle:AbbreviationAsWordInName"})
public class LocalDRPC implements ILocalDRPC {
  /** A DRPC spout that is given no id takes its requests from the nodes. */
  @Override
  public String getServiceId() {
    return null;
  }

  @Override
  public String execute(String function, String arguments) throws TException {
    return Servers.get().drpc().execute(function, arguments);
  }

  @Override
  public DRPCRequest fetchRequest(String function) {
    throw onlyForTopologies("fetchRequest");
  }

  @Override
  public void result(String id, String result) {
    throw onlyForTopologies("result");
  }

  @Override
  public void failRequest(String id) {
    throw onlyForTopologies("failRequest");
  }

  @Override
  public void failRequestV2(String id, DRPCExecutionException failure) {
    throw onlyForTopologies("failRequestV2");
  }

  @Override
  @SuppressWarnings("deprecation")
  public void shutdown() {}

  @Override
  public void close() {}

  private static UnsupportedOperationException onlyForTopologies(String method) {
    return new UnsupportedOperationException("only a topology can call DRPC's " + method);
  }
}
