package stormnode.drpc;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.storm.Config;

/** Points Storm's DRPC spout, its bolt and its client at storm-node. */
public final class Drpc {
  /** Storm's clients need a server's name, and this one is never dialled. */
  private static final String SERVER = "localhost";

  private static final String PLUGIN = WorkerTransport.class.getName();
  private static final String OPTIONS = "storm.options";

  private Drpc() {}

  /** Changes a worker's config, in which any other DRPC servers are replaced. */
  public static void configure(Map<String, Object> conf) {
    conf.put(Config.DRPC_INVOCATIONS_THRIFT_TRANSPORT_PLUGIN, PLUGIN);
    conf.put(Config.DRPC_THRIFT_TRANSPORT_PLUGIN, PLUGIN);
    // Storm's client shuffles the list in place.
    conf.put(Config.DRPC_SERVERS, new ArrayList<>(List.of(SERVER)));
  }

  /**
   * Serves a client that reads Storm's config anew, in place of taking its task's. The JVM must
   * host one worker alone, which a config names under {@code key}.
   */
  public static void configureJvm(String key, String worker) {
    String setting = key + "=\"" + worker + "\"";
    String servers = Config.DRPC_SERVERS + "=[\"" + SERVER + "\"]";
    String plugin = Config.DRPC_THRIFT_TRANSPORT_PLUGIN + "=" + PLUGIN;
    String own = String.join(",", setting, servers, plugin);
    String given = System.getProperty(OPTIONS, "");
    System.setProperty(OPTIONS, given.isEmpty() ? own : given + "," + own);
  }
}
