package peers;

import java.io.IOException;
import java.io.Serializable;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;

/** What the harness asks for, as bench/README.md defines it. A rate of 0 means flat out. */
record Job(
    String name,
    String workload,
    String guarantee,
    int workers,
    int spouts,
    int parallelism,
    boolean localShuffle,
    double rate,
    String input,
    List<String> command,
    String dir)
    implements Serializable {

  static Job of(Map<?, ?> json) {
    return new Job(
        (String) json.get("name"),
        (String) json.get("workload"),
        (String) json.get("guarantee"),
        ((Number) json.get("workers")).intValue(),
        ((Number) json.get("spouts")).intValue(),
        ((Number) json.get("parallelism")).intValue(),
        (Boolean) json.get("localShuffle"),
        json.get("rate") instanceof Number rate ? rate.doubleValue() : 0,
        (String) json.get("input"),
        ((List<?>) json.get("command")).stream().map(String.class::cast).toList(),
        (String) json.get("dir"));
  }

  boolean reliable() {
    return !guarantee.equals("at-most-once");
  }

  String[] lines() {
    try {
      return Files.readAllLines(Path.of(input)).toArray(String[]::new);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
