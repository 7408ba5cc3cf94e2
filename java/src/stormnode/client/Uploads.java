package stormnode.client;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayDeque;
import java.util.Deque;
import stormnode.client.Cluster.Refusal;

/** The jars that clients have uploaded and not yet submitted. A client names one by its path. */
final class Uploads {
  /** A larger jar would not fit a bundle. */
  private static final long MAX_BYTES = 1L << 30;

  /** One more upload deletes the oldest, which a client has most likely abandoned. */
  private static final int MAX_WAITING = 8;

  private final Path folder;
  private final Deque<Path> waiting = new ArrayDeque<>();

  Uploads(Path folder) {
    this.folder = folder;
  }

  synchronized String begin() throws IOException {
    if (waiting.size() == MAX_WAITING) {
      Files.delete(waiting.removeFirst());
    }
    waiting.addLast(Files.createTempFile(folder, "upload-", ".jar"));
    return waiting.getLast().toString();
  }

  synchronized void append(String location, ByteBuffer chunk) throws IOException {
    Path file = find(location);
    if (Files.size(file) + chunk.remaining() > MAX_BYTES) {
      Files.delete(take(location));
      throw new Refusal(Refusal.INVALID, "the jar is over the limit of 1 GiB");
    }
    try (FileChannel channel = FileChannel.open(file, StandardOpenOption.APPEND)) {
      while (chunk.hasRemaining()) {
        channel.write(chunk);
      }
    }
  }

  /** Hands an upload over to the caller, who deletes it. */
  synchronized Path take(String location) {
    Path file = find(location);
    waiting.remove(file);
    return file;
  }

  synchronized Path find(String location) {
    for (Path file : waiting) {
      if (file.toString().equals(location)) {
        return file;
      }
    }
    throw new Refusal(
        Refusal.INVALID, "there is no upload " + location + ": upload the jar for each submit");
  }
}
