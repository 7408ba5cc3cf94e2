package stormnode.client;

import java.util.List;
import java.util.Map;

/** A parsed JSON object from the command or the cluster, whose fields have known types. */
public record JsonObject(Map<String, Object> fields) {
  /** Wraps a parsed value that is known to be an object. */
  @SuppressWarnings("unchecked")
  public static JsonObject of(Object parsed) {
    return new JsonObject((Map<String, Object>) parsed);
  }

  /** Whether the field is there, and is not null. */
  public boolean has(String name) {
    return fields.get(name) != null;
  }

  /** Reads a text, or null. */
  public String text(String name) {
    return (String) fields.get(name);
  }

  /** Reads a number that fits an int. */
  public int integer(String name) {
    return ((Number) fields.get(name)).intValue();
  }

  /** Reads a whole number. */
  public long count(String name) {
    return ((Number) fields.get(name)).longValue();
  }

  /** Reads a number that may be written as text, as Storm's REST API writes latencies. */
  double decimal(String name) {
    return Double.parseDouble(fields.get(name).toString());
  }

  /** Reads an object. */
  public JsonObject object(String name) {
    return of(fields.get(name));
  }

  /** Reads a list of objects. */
  public List<JsonObject> objects(String name) {
    return ((List<?>) fields.get(name)).stream().map(JsonObject::of).toList();
  }

  /** Reads a list of texts. */
  public List<String> texts(String name) {
    return ((List<?>) fields.get(name)).stream().map(String.class::cast).toList();
  }
}
