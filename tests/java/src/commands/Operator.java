package commands;

import java.util.List;
import java.util.Map;
import java.util.TreeSet;
import java.util.concurrent.Callable;
import org.apache.storm.generated.ExecutorSummary;
import org.apache.storm.generated.KillOptions;
import org.apache.storm.generated.LogConfig;
import org.apache.storm.generated.LogLevel;
import org.apache.storm.generated.LogLevelAction;
import org.apache.storm.generated.Nimbus;
import org.apache.storm.generated.NotAliveException;
import org.apache.storm.generated.RebalanceOptions;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.generated.TopologyInfo;
import org.apache.storm.generated.TopologyPageInfo;
import org.apache.storm.utils.NimbusClient;
import org.apache.storm.utils.Utils;

/** Submits {@link Greeter}'s topology, steers it through Nimbus, and prints what Nimbus says. */
public final class Operator {
  private static final String NAME = "greeting";
  private static final String ALL_TIME = ":all-time";

  private Operator() {}

  /** Takes the folder to write in. */
  public static void main(String[] args) throws Exception {
    Greeter.main(args);
    NimbusClient.withConfiguredClient(
        nimbus -> {
          String id = nimbus.getTopologySummaryByName(NAME).get_id();
          read(nimbus, id);
          steer(nimbus, id);
        });
  }

  private static void read(Nimbus.Iface nimbus, String id) throws Exception {
    await(() -> acked(nimbus.getTopologyInfoByName(NAME)) >= Greeter.TUPLES);
    await(() -> !nimbus.getTopologyInfo(id).get_errors().get("greeter").isEmpty());
    TopologyInfo info = nimbus.getTopologyInfo(id);
    print("acked", acked(info));
    print("error", info.get_errors().get("greeter").get(0).get_error().contains("zero is"));
    print("nodes", nimbus.getClusterInfo().get_supervisors_size());
    TopologyPageInfo page = nimbus.getTopologyPageInfo(id, ALL_TIME, false);
    print("tasks", page.get_num_tasks());
    print("emitted", page.get_topology_stats().get_window_to_emitted().get(ALL_TIME));
    print("inputs", nimbus.getComponentPageInfo(id, "greeter", ALL_TIME, false)
        .get_gsid_to_input_stats_size());
    print("config", Utils.parseJson(nimbus.getTopologyConf(id)).get("greeting"));
    StormTopology stored = nimbus.getUserTopology(id);
    print("bolts", new TreeSet<>(stored.get_bolts().keySet()));
    Object spout =
        Utils.getSetComponentObject(stored.get_spouts().get("numbers").get_spout_object());
    print("spout", spout.getClass().getName());
  }

  private static void steer(Nimbus.Iface nimbus, String id) throws Exception {
    nimbus.deactivate(NAME);
    print("deactivated", nimbus.getTopologySummary(id).get_status());
    nimbus.activate(NAME);
    print("activated", nimbus.getTopologySummary(id).get_status());

    LogLevel level = new LogLevel(LogLevelAction.UPDATE);
    level.set_target_log_level("warn");
    LogConfig levels = new LogConfig();
    levels.put_to_named_logger_level("ROOT", level);
    nimbus.setLogConfig(id, levels);
    print("level", nimbus.getLogConfig(id).get_named_logger_level().get("ROOT")
        .get_target_log_level());

    RebalanceOptions wider = new RebalanceOptions();
    wider.set_wait_secs(0);
    wider.set_num_executors(Map.of("greeter", 2));
    nimbus.rebalance(NAME, wider);
    await(() -> nimbus.getTopologySummary(id).get_status().equals("ACTIVE"));
    print("executors", nimbus.getTopologySummary(id).get_num_executors());

    KillOptions atOnce = new KillOptions();
    atOnce.set_wait_secs(0);
    nimbus.killTopologyWithOpts(NAME, atOnce);
    await(() -> nimbus.getTopologySummaries().equals(List.of()));
    try {
      nimbus.activate(NAME);
    } catch (NotAliveException e) {
      print("killed", e.get_msg());
    }
  }

  private static long acked(TopologyInfo info) {
    long acked = 0;
    for (ExecutorSummary executor : info.get_executors()) {
      if (executor.is_set_stats() && executor.get_stats().get_specific().is_set_spout()) {
        Map<String, Long> byStream =
            executor.get_stats().get_specific().get_spout().get_acked().get(ALL_TIME);
        acked += byStream.getOrDefault("default", 0L);
      }
    }
    return acked;
  }

  private static void await(Callable<Boolean> condition) throws Exception {
    while (!condition.call()) {
      Utils.sleep(100);
    }
  }

  private static void print(String label, Object value) {
    System.out.println(label + ": " + value);
  }
}
