package stormnode;

import java.nio.charset.StandardCharsets;
import java.util.Map;
import org.apache.storm.utils.Utils;

/**
 * Reads and writes JSON objects with Storm's own library, whose package differs between releases.
 * Values therefore get the same classes as they do in a config on Storm.
 */
public final class Json {
  private Json() {}

  /** Reads one object. */
  public static Map<String, Object> parse(String text) {
    return Utils.parseJson(text);
  }

  /** Writes one object, on one line. */
  public static String write(Map<String, Object> object) {
    return new String(Utils.gunzip(Utils.toCompressedJsonConf(object)), StandardCharsets.UTF_8);
  }
}
