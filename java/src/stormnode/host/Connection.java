package stormnode.host;

import java.io.IOException;
import java.lang.invoke.VarHandle;
import java.net.UnixDomainSocketAddress;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.SocketChannel;
import java.nio.file.Path;

/**
 * A socket to the worker. An interrupt would close it, so no thread of the user's may use it.
 *
 * <p>Whatever a thread did before a write is seen by the thread that reads the worker's reaction to
 * it. {@link Handoff} depends on that.
 */
final class Connection {
  /** The JDK keeps a native buffer for each thread, as large as its largest read or write. */
  private static final int MAX_TRANSFER_BYTES = 256 << 10;

  private static final int LENGTH_BYTES = 4;

  final SocketChannel channel;

  /** The bytes that have been read. Those from {@link #start} on are yet to be served. */
  private final Bytes received = new Bytes();

  private int start;

  /** Connects for the executor with this first task, or for control if that is zero. */
  Connection(Path socket, int firstTask) throws IOException {
    channel = SocketChannel.open(UnixDomainSocketAddress.of(socket));
    write(new Bytes().putInt(firstTask));
  }

  void write(Bytes bytes) throws IOException {
    // The user's code may have left the flag set.
    Thread.interrupted();
    VarHandle.releaseFence();
    for (int at = 0; at < bytes.size; ) {
      int count = Math.min(bytes.size - at, MAX_TRANSFER_BYTES);
      at += channel.write(ByteBuffer.wrap(bytes.array, at, count));
    }
  }

  boolean hasFrame() {
    int unserved = received.size - start - LENGTH_BYTES;
    return unserved >= 0 && unserved >= Bytes.intAt(received.array, start);
  }

  /** Gives the next frame, which lasts until the next call, or null once the worker has hung up. */
  ByteBuffer readFrame() throws IOException {
    while (!hasFrame()) {
      if (!read()) {
        return null;
      }
    }
    int length = Bytes.intAt(received.array, start);
    ByteBuffer frame = ByteBuffer.wrap(received.array, start + LENGTH_BYTES, length);
    start += LENGTH_BYTES + length;
    return frame.order(ByteOrder.LITTLE_ENDIAN);
  }

  private boolean read() throws IOException {
    if (start > 0) {
      received.size -= start;
      System.arraycopy(received.array, start, received.array, 0, received.size);
      start = 0;
    }
    received.reserve(MAX_TRANSFER_BYTES / 4);
    int room = Math.min(received.array.length - received.size, MAX_TRANSFER_BYTES);
    Thread.interrupted();
    int count = channel.read(ByteBuffer.wrap(received.array, received.size, room));
    VarHandle.acquireFence();
    received.size += Math.max(0, count);
    return count >= 0;
  }
}
