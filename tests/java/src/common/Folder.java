package common;

import java.io.IOException;
import java.io.Serializable;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.nio.file.StandardOpenOption;
import java.util.OptionalLong;

/** A test's folder, in which components of all workers write what they have seen. */
public final class Folder implements Serializable {
  private static final long serialVersionUID = 1;

  private final String root;

  /** Names a folder that exists. */
  public Folder(String root) {
    this.root = root;
  }

  /** The path of a file in it. */
  public Path path(String file) {
    return Path.of(root, file);
  }

  /** Whether the file exists. */
  public boolean has(String file) {
    return Files.exists(path(file));
  }

  /** Adds a line to the file {@code journal}. */
  public void note(String line) {
    append("journal", line);
  }

  /** Adds a line in one write, so that those of several processes do not mix. */
  public void append(String file, String line) {
    try {
      Files.writeString(
          path(file), line + "\n", StandardOpenOption.CREATE, StandardOpenOption.APPEND);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /** The number that a file holds, if it exists and holds one. */
  public OptionalLong readNumber(String file) {
    try {
      return OptionalLong.of(Long.parseLong(Files.readString(path(file))));
    } catch (IOException | NumberFormatException e) {
      return OptionalLong.empty();
    }
  }

  /** Replaces a file at one stroke. */
  public void writeNumber(String file, long number) {
    Path scratch = path("." + file + "-" + ProcessHandle.current().pid());
    try {
      Files.writeString(scratch, Long.toString(number));
      Files.move(scratch, path(file), StandardCopyOption.ATOMIC_MOVE);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
