package stormnode.client;

import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import org.apache.storm.thrift.TException;
import org.apache.storm.thrift.TProcessor;
import org.apache.storm.thrift.protocol.TBinaryProtocol;
import org.apache.storm.thrift.transport.TIOStreamTransport;
import org.apache.storm.thrift.transport.TTransport;
import org.apache.storm.thrift.transport.TTransportException;

/**
 * Runs Thrift calls with no socket. It builds on streams, since the methods that a transport must
 * implement differ between the releases of Thrift that Storm has used.
 */
public final class InMemory {
  private InMemory() {}

  /** Makes a client's transport, whose calls {@code server} answers on the calling thread. */
  public static TTransport transport(TProcessor server) throws TTransportException {
    return transport(server, () -> {});
  }

  /** Makes such a transport, which runs {@code onClose} when its client closes it. */
  public static TTransport transport(TProcessor server, Runnable onClose)
      throws TTransportException {
    Reply reply = new Reply();
    ByteArrayOutputStream request =
        new ByteArrayOutputStream() {
          @Override
          public void flush() throws IOException {
            byte[] call = toByteArray();
            reset();
            try {
              reply.replace(answer(server, call));
            } catch (TException e) {
              throw new IOException(e);
            }
          }

          @Override
          public void close() {
            onClose.run();
          }
        };
    return new TIOStreamTransport(reply, request);
  }

  /** Gives the encoded answer to one encoded call. */
  static byte[] answer(TProcessor server, byte[] call) throws TException {
    ByteArrayOutputStream reply = new ByteArrayOutputStream();
    TTransport transport = new TIOStreamTransport(new ByteArrayInputStream(call), reply);
    // No text or list in a call can be longer than the call.
    TBinaryProtocol protocol = new TBinaryProtocol(transport, call.length, call.length);
    server.process(protocol, protocol);
    return reply.toByteArray();
  }

  /** The answer to the latest call. */
  private static final class Reply extends ByteArrayInputStream {
    Reply() {
      super(new byte[0]);
    }

    void replace(byte[] bytes) {
      buf = bytes;
      pos = 0;
      count = bytes.length;
    }
  }
}
