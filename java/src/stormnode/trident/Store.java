package stormnode.trident;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import stormnode.host.Worker;

/**
 * The texts that the cluster keeps under one spout's id. A call waits for as long as the cluster
 * has no leader. A write is durable when it returns, unless its thread has a {@link WriteGroup}.
 */
public final class Store {
  private final Map<String, Object> conf;
  private final String id;

  /** Makes a store that asks the worker whose config this is. */
  public Store(Map<String, Object> conf, String id) {
    this.conf = conf;
    this.id = id;
  }

  /** Gives the text at a path, or null. */
  public String get(String path) {
    return (String) read("get", path).get("data");
  }

  /** Lists the names directly below a path. */
  public List<String> list(String path) {
    List<String> names = new ArrayList<>();
    for (Object name : (List<?>) read("list", path).get("names")) {
      names.add((String) name);
    }
    return names;
  }

  /** Sets the text at a path, or deletes it if {@code data} is null. */
  public void write(String path, String data) {
    Map<String, Object> change = new HashMap<>();
    change.put("path", path);
    change.put("data", data);
    WriteGroup group = WriteGroup.ofThread();
    if (group == null) {
      commit(List.of(change));
    } else {
      group.add(this, change);
    }
  }

  void commit(List<Map<String, Object>> changes) {
    call(Map.of("type", "write", "changes", changes));
  }

  private Map<?, ?> read(String type, String path) {
    WriteGroup group = WriteGroup.ofThread();
    if (group != null) {
      group.commit();
    }
    return call(Map.of("type", type, "path", path));
  }

  private Map<?, ?> call(Map<String, Object> request) {
    Map<String, Object> whole = Map.of("service", "trident", "id", id, "request", request);
    return (Map<?, ?>) Worker.call(conf, whole);
  }
}
