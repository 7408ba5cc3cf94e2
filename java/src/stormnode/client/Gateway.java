package stormnode.client;

import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.EOFException;
import java.io.IOException;
import java.net.StandardProtocolFamily;
import java.net.UnixDomainSocketAddress;
import java.nio.channels.Channels;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.nio.file.Path;
import java.util.Map;
import org.apache.storm.generated.DistributedRPC;
import org.apache.storm.generated.Nimbus;
import org.apache.storm.thrift.TException;
import org.apache.storm.thrift.TProcessor;
import stormnode.client.SubmitService.Classes;

/**
 * Answers framed Thrift calls, as Storm's clients send them. The command listens on the port,
 * admits only its own user, and passes each connection on to a socket in the session's folder.
 */
public final class Gateway {
  /** A call has room for a topology whose description is as large as a bundle allows. */
  private static final int MAX_FRAME_BYTES = 16 << 20;

  private Gateway() {}

  /** Takes the path of a {@link Session}'s settings, and serves until the JVM is ended. */
  public static void main(String[] arguments) throws IOException {
    Session session = Session.open(arguments[0]);
    int port = session.settings().integer("port");
    TProcessor nimbus = new Nimbus.Processor<>(session.nimbus(Classes.IN_UPLOAD, port));
    listen(session.folder().resolve("Nimbus"), nimbus);
    TProcessor drpc = new DistributedRPC.Processor<>(new DrpcHandler(session.cluster()));
    listen(session.folder().resolve("DRPC"), drpc);
    session.cluster().ask(Map.of("type", "listening"));
  }

  private static void listen(Path socket, TProcessor server) throws IOException {
    ServerSocketChannel listener = ServerSocketChannel.open(StandardProtocolFamily.UNIX);
    listener.bind(UnixDomainSocketAddress.of(socket));
    new Thread(() -> accept(listener, server), "accept").start();
  }

  private static void accept(ServerSocketChannel listener, TProcessor server) {
    try {
      while (true) {
        SocketChannel connection = listener.accept();
        new Thread(() -> serve(connection, server), "thrift").start();
      }
    } catch (IOException e) {
      System.err.println("error: cannot accept a connection: " + e.getMessage());
      System.exit(1);
    }
  }

  private static void serve(SocketChannel connection, TProcessor server) {
    try (connection) {
      DataInputStream input = new DataInputStream(Channels.newInputStream(connection));
      DataOutputStream output =
          new DataOutputStream(new BufferedOutputStream(Channels.newOutputStream(connection)));
      while (true) {
        int length = input.readInt();
        if (length <= 0 || length > MAX_FRAME_BYTES) {
          throw new IOException("it sent no Thrift frame of at most 16 MiB");
        }
        byte[] reply = InMemory.answer(server, input.readNBytes(length));
        output.writeInt(reply.length);
        output.write(reply);
        output.flush();
      }
    } catch (EOFException e) {
      // The client has hung up between two calls.
    } catch (IOException | TException e) {
      System.err.println("warning: dropped a client: " + e.getMessage());
    }
  }
}
