package peers;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.util.HashMap;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.table.functions.ScalarFunction;

/** The functions that the queries need beyond Flink's own. */
public final class SqlFunctions {
  private SqlFunctions() {}

  /** Reads an ISO 8601 time, which is quicker than making it fit a cast. */
  public static final class ParseInstant extends ScalarFunction {
    private static final long serialVersionUID = 1;

    /** Gives the milliseconds since 1970. */
    public long eval(String text) {
      return Instant.parse(text).toEpochMilli();
    }
  }

  /** Counts a character in a text. */
  public static final class CountChar extends ScalarFunction {
    private static final long serialVersionUID = 1;

    /** Counts the first character of `wanted`. */
    public long eval(String text, String wanted) {
      char character = wanted.charAt(0);
      long count = 0;
      for (int at = 0; at < text.length(); at++) {
        count += text.charAt(at) == character ? 1 : 0;
      }
      return count;
    }
  }

  /** Looks a key up in a table that it holds in memory, which the file connector cannot do. */
  public static final class SideValue extends ScalarFunction {
    private static final long serialVersionUID = 1;
    private transient Map<Long, String> values;

    /** Reads the table from the files in `folder` at the first call. */
    public String eval(String folder, Long key) throws IOException {
      if (values == null) {
        values = new HashMap<>();
        ObjectMapper json = new ObjectMapper();
        try (Stream<Path> files = Files.list(Path.of(folder))) {
          for (Path file : files.toList()) {
            for (String line : Files.readAllLines(file)) {
              JsonNode row = json.readTree(line);
              values.put(row.get("key").asLong(), row.get("value").asText());
            }
          }
        }
      }
      return values.get(key);
    }
  }
}
