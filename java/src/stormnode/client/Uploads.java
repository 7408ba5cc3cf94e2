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

/** The latest jars that clients have uploaded. A client names one by its path, in any submit. */
final class Uploads {
  /** A larger jar would not fit a bundle. */
  private static final long MAX_BYTES = 1L << 30;

  /** One more upload deletes the oldest. */
  private static final int MAX_KEPT = 8;

  private final Path folder;
  private final Deque<Path> kept = new ArrayDeque<>();

  Uploads(Path folder) {
    this.folder = folder;
  }

  synchronized String begin() throws IOException {
    if (kept.size() == MAX_KEPT) {
      Files.delete(kept.removeFirst());
    }
    kept.addLast(Files.createTempFile(folder, "upload-", ".jar"));
    return kept.getLast().toString();
  }

  synchronized void append(String location, ByteBuffer chunk) throws IOException {
    Path file = find(location);
    if (Files.size(file) + chunk.remaining() > MAX_BYTES) {
      kept.remove(file);
      Files.delete(file);
      throw new Refusal(Refusal.INVALID, "the jar is over the limit of 1 GiB");
    }
    try (FileChannel channel = FileChannel.open(file, StandardOpenOption.APPEND)) {
      while (chunk.hasRemaining()) {
        channel.write(chunk);
      }
    }
  }

  synchronized Path find(String location) {
    for (Path file : kept) {
      if (file.toString().equals(location)) {
        return file;
      }
    }
    throw new Refusal(Refusal.INVALID, "there is no upload " + location + ": upload the jar again");
  }
}
