package stormnode.client;

import java.util.Map;
import org.apache.storm.security.auth.ITransportPlugin;
import org.apache.storm.security.auth.ThriftConnectionType;
import org.apache.storm.thrift.TProcessor;
import org.apache.storm.thrift.server.TServer;
import org.apache.storm.thrift.transport.TTransport;
import org.apache.storm.thrift.transport.TTransportException;

/**
 * The Thrift transport plugin of a main's JVM. It leaves the socket that Storm gives it unopened,
 * and has each call answered in memory.
 */
public final class Transport implements ITransportPlugin {
  /** What answers each kind of client. Storm makes plugins by name, so this must be static. */
  static volatile Map<ThriftConnectionType, TProcessor> servers = Map.of();

  private ThriftConnectionType type;

  @Override
  public void prepare(ThriftConnectionType type, Map<String, Object> conf) {
    this.type = type;
  }

  @Override
  public TTransport connect(TTransport socket, String host, String user)
      throws TTransportException {
    TProcessor server = servers.get(type);
    if (server == null) {
      throw new UnsupportedOperationException("storm-node serves no " + type + " client in a main");
    }
    return InMemory.transport(server);
  }

  @Override
  public TServer getServer(TProcessor processor) {
    throw new UnsupportedOperationException("a main cannot start Storm's " + type + " server");
  }

  @Override
  public int getPort() {
    return 0;
  }
}
