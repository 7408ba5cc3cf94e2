package stormnode.drpc;

import java.util.Map;
import org.apache.storm.generated.DistributedRPC;
import org.apache.storm.generated.DistributedRPCInvocations;
import org.apache.storm.security.auth.ITransportPlugin;
import org.apache.storm.security.auth.ThriftConnectionType;
import org.apache.storm.thrift.TProcessor;
import org.apache.storm.thrift.server.TServer;
import org.apache.storm.thrift.transport.TTransport;
import org.apache.storm.thrift.transport.TTransportException;
import stormnode.client.InMemory;

/** The Thrift transport plugin of DRPC in a worker. It leaves the socket that it gets unopened. */
public final class WorkerTransport implements ITransportPlugin {
  private ThriftConnectionType type;
  private Server server;

  @Override
  public void prepare(ThriftConnectionType type, Map<String, Object> conf) {
    this.type = type;
    this.server = new Server(conf);
  }

  @Override
  public TTransport connect(TTransport socket, String host, String user)
      throws TTransportException {
    if (type == ThriftConnectionType.DRPC) {
      return InMemory.transport(new DistributedRPC.Processor<>(server::execute));
    }
    Invocations invocations = new Invocations(server);
    return InMemory.transport(
        new DistributedRPCInvocations.Processor<>(invocations), invocations::close);
  }

  @Override
  public TServer getServer(TProcessor processor) {
    throw new UnsupportedOperationException("a worker cannot start Storm's DRPC server");
  }

  @Override
  public int getPort() {
    return 0;
  }
}
