package org.apache.storm.trident.topology.state;

import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.apache.storm.Config;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import stormnode.Json;
import stormnode.trident.Store;

/**
 * Keeps a Trident spout's transactions in the cluster's replicated state.
 *
 * <p>Trident has no setting for its store, so this class has the name of the one that uses
 * ZooKeeper, and comes before it on the class path.
 */
public class TransactionalState {
  private static final Logger LOG = LoggerFactory.getLogger(TransactionalState.class);
  private static final String DEFAULT_ROOT = "/transactional";

  /** Storm's JSON library is within reach only for objects, so a value travels inside one. */
  private static final String WRAPPER = "{\"value\":";

  private final Store store;
  private final String area;

  /** Opens one area, {@code user} or {@code coordinator}, of the state of a spout. */
  protected TransactionalState(Map<String, Object> conf, String id, String area) {
    Object root = conf.get(Config.TRANSACTIONAL_ZOOKEEPER_ROOT);
    this.store = new Store(conf, root == null || root.equals(DEFAULT_ROOT) ? id : root + "/" + id);
    this.area = area;
  }

  /** Opens the area in which a spout's emitters say what each batch held. */
  public static TransactionalState newUserState(Map<String, Object> conf, String id) {
    return new TransactionalState(conf, id, "user");
  }

  /** Opens the area of a spout's current transaction and attempts. */
  public static TransactionalState newCoordinatorState(Map<String, Object> conf, String id) {
    return new TransactionalState(conf, id, "coordinator");
  }

  /** Stores a value as JSON. */
  public void setData(String path, Object value) {
    String object = Json.write(Collections.singletonMap("value", value));
    boolean isLeftOut = !object.startsWith(WRAPPER);
    String data = isLeftOut ? "null" : object.substring(WRAPPER.length(), object.length() - 1);
    store.write(resolve(path), data);
  }

  /** Gives the value at a path as JSON has it, or null. As in Storm, what is not JSON is null. */
  public Object getData(String path) {
    String data = store.get(resolve(path));
    try {
      return data == null ? null : Json.parse(WRAPPER + data + "}").get("value");
    } catch (RuntimeException e) {
      LOG.warn("The metadata at {} is lost, since the spout did not make it of JSON", path, e);
      return null;
    }
  }

  /** Deletes the value at a path, if there is one. */
  public void delete(String path) {
    store.write(resolve(path), null);
  }

  /** Lists the names directly below a path. */
  public List<String> list(String path) {
    return store.list(resolve(path));
  }

  /** Does nothing, since a path exists for as long as there is a value below it. */
  public void mkdir(String path) {}

  /** Does nothing, since the connection is the worker's. */
  public void close() {}

  private String resolve(String path) {
    return path.isEmpty() ? area : area + "/" + path;
  }
}
