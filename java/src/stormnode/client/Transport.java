package stormnode.client;

import java.util.Map;
import org.apache.storm.generated.Nimbus;
import org.apache.storm.security.auth.ITransportPlugin;
import org.apache.storm.security.auth.ThriftConnectionType;
import org.apache.storm.thrift.TProcessor;
import org.apache.storm.thrift.server.TServer;
import org.apache.storm.thrift.transport.TTransport;
import org.apache.storm.thrift.transport.TTransportException;

/**
 * The Thrift transport plugin of a main's Nimbus clients. It leaves the socket that Storm gives it
 * unopened, and has each call answered in memory.
 */
public final class Transport implements ITransportPlugin {
  @Override
  public void prepare(ThriftConnectionType type, Map<String, Object> conf) {}

  @Override
  public TTransport connect(TTransport socket, String host, String user)
      throws TTransportException {
    return InMemory.transport(new Nimbus.Processor<>(Servers.get().nimbus()));
  }

  @Override
  public TServer getServer(TProcessor processor) {
    throw new UnsupportedOperationException("a main cannot start Storm's Nimbus");
  }

  @Override
  public int getPort() {
    return 0;
  }
}
