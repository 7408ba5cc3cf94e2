package stormnode.client;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.apache.storm.generated.ComponentPageInfo;
import org.apache.storm.generated.ComponentType;
import org.apache.storm.generated.ErrorInfo;
import org.apache.storm.generated.ExecutorAggregateStats;
import org.apache.storm.generated.ExecutorSummary;
import org.apache.storm.generated.GetInfoOptions;
import org.apache.storm.generated.NumErrorsChoice;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.generated.TopologyInfo;
import org.apache.storm.generated.TopologyPageInfo;
import org.apache.storm.generated.TopologyStats;
import org.apache.storm.utils.Utils;
import stormnode.Json;

/** The calls of Nimbus that read one topology. A route takes a topology's name or its id. */
record TopologyService(Cluster cluster) {
  TopologyInfo getTopologyInfoByName(String name) {
    return getTopologyInfo(name);
  }

  TopologyInfo getTopologyInfoByNameWithOpts(String name, GetInfoOptions options) {
    return getTopologyInfoWithOpts(name, options);
  }

  TopologyInfo getTopologyInfo(String id) {
    return getTopologyInfoWithOpts(id, new GetInfoOptions());
  }

  TopologyInfo getTopologyInfoWithOpts(String id, GetInfoOptions options) {
    JsonObject page = cluster.get("topology", id);
    Map<String, JsonObject> streams =
        Figures.byKey(
            cluster.get("topology", page.text("id"), "executors").objects("executors"),
            it -> it.text("id"),
            it -> it);
    List<ExecutorSummary> executors = new ArrayList<>();
    Map<String, List<ErrorInfo>> errors = new HashMap<>();
    for (JsonObject row : page.objects("executorStats")) {
      ExecutorSummary executor = Figures.executor(row);
      // A rebalance may have come between the two replies.
      if (streams.containsKey(row.text("id"))) {
        executor.set_stats(Figures.streams(streams.get(row.text("id"))));
      }
      executors.add(executor);
      errors.put(executor.get_component_id(), new ArrayList<>());
    }
    int errorsEach = errorsEach(options.get_num_err_choice());
    errors.forEach(
        (component, own) ->
            page.objects("errors").stream()
                .filter(error -> concerns(error, component, executors))
                .limit(errorsEach)
                .forEach(error -> own.add(Figures.error(error, "error"))));
    TopologyInfo info =
        new TopologyInfo(
            page.text("id"),
            page.text("name"),
            page.integer("uptimeSeconds"),
            executors,
            page.text("status"),
            errors);
    info.set_owner(page.text("owner"));
    return info;
  }

  private static int errorsEach(NumErrorsChoice choice) {
    return switch (Objects.requireNonNullElse(choice, NumErrorsChoice.ALL)) {
      case NONE -> 0;
      case ONE -> 1;
      default -> Integer.MAX_VALUE;
    };
  }

  /** Whether an error is the component's own, or the crash of a worker that runs it. */
  private static boolean concerns(JsonObject error, String component, List<ExecutorSummary> all) {
    if (error.has("component")) {
      return error.text("component").equals(component);
    }
    return all.stream()
        .filter(it -> it.get_component_id().equals(component))
        .filter(it -> it.get_host().equals(error.text("errorHost")))
        .anyMatch(it -> it.get_port() == error.integer("errorPort"));
  }

  String getTopologyConf(String id) {
    return conf(cluster.get("topology", id));
  }

  private static String conf(JsonObject page) {
    Map<String, Object> conf = new HashMap<>(Utils.readDefaultConfig());
    conf.putAll(page.object("configuration").fields());
    return Json.write(conf);
  }

  StormTopology getTopology(String id) {
    return StoredTopology.whole(cluster.get("topology", id, "definition"));
  }

  StormTopology getUserTopology(String id) {
    return StoredTopology.withoutSystemParts(getTopology(id));
  }

  TopologyPageInfo getTopologyPageInfo(String id, String window, boolean withSystem) {
    JsonObject page = cluster.get(scope(window, withSystem), "topology", id);
    TopologyPageInfo info = new TopologyPageInfo(page.text("id"));
    info.set_name(page.text("name"));
    info.set_owner(page.text("owner"));
    info.set_status(page.text("status"));
    info.set_uptime_secs(page.integer("uptimeSeconds"));
    info.set_num_tasks(page.integer("tasksTotal"));
    info.set_num_executors(page.integer("executorsTotal"));
    info.set_num_workers(page.integer("workersTotal"));
    info.set_topology_conf(conf(page));
    info.set_workers(Figures.each(page.objects("workers"), ClusterService::worker));
    info.set_id_to_spout_agg_stats(
        Figures.byKey(
            page.objects("spouts"),
            it -> it.text("spoutId"),
            it -> Figures.aggregate(it, ComponentType.SPOUT)));
    info.set_id_to_bolt_agg_stats(
        Figures.byKey(
            page.objects("bolts"),
            it -> it.text("boltId"),
            it -> Figures.aggregate(it, ComponentType.BOLT)));
    info.get_id_to_bolt_agg_stats().keySet().removeIf(it -> !withSystem && Utils.isSystemId(it));

    TopologyStats stats = new TopologyStats();
    for (JsonObject row : page.objects("topologyStats")) {
      String name = Figures.window(row);
      stats.put_to_window_to_emitted(name, row.count("emitted"));
      stats.put_to_window_to_transferred(name, row.count("transferred"));
      stats.put_to_window_to_acked(name, row.count("acked"));
      stats.put_to_window_to_failed(name, row.count("failed"));
      stats.put_to_window_to_complete_latencies_ms(name, row.decimal("completeLatency"));
    }
    info.set_topology_stats(stats);
    return info;
  }

  ComponentPageInfo getComponentPageInfo(
      String id, String component, String window, boolean withSystem) {
    JsonObject page =
        cluster.get(scope(window, withSystem), "topology", id, "component", component);
    boolean isSpout = page.text("componentType").equals("spout");
    ComponentType type = isSpout ? ComponentType.SPOUT : ComponentType.BOLT;
    ComponentPageInfo info = new ComponentPageInfo(component, type);
    info.set_topology_id(page.text("topologyId"));
    info.set_topology_name(page.text("name"));
    info.set_topology_status(page.text("topologyStatus"));
    info.set_num_executors(page.integer("executors"));
    info.set_num_tasks(page.integer("tasks"));
    info.set_window_to_stats(
        Figures.byKey(
            page.objects(isSpout ? "spoutSummary" : "boltStats"),
            Figures::window,
            it -> Figures.aggregate(it, type)));
    info.set_gsid_to_input_stats(
        Figures.byKey(
            page.objects("inputStats"), Figures::input, it -> Figures.aggregate(it, type)));
    info.set_sid_to_output_stats(
        Figures.byKey(
            page.objects("outputStats"), Figures::output, it -> Figures.aggregate(it, type)));
    info.set_errors(
        Figures.each(page.objects("componentErrors"), it -> Figures.error(it, "error")));
    for (JsonObject row : page.objects("executorStats")) {
      ExecutorAggregateStats executor = new ExecutorAggregateStats();
      executor.set_exec_summary(Figures.executor(row));
      executor.set_stats(Figures.aggregate(row, type));
      info.add_to_exec_stats(executor);
    }
    return info;
  }

  private static Map<String, String> scope(String window, boolean withSystem) {
    return Map.of(
        "window", Objects.requireNonNullElse(window, ":all-time"),
        "sys", String.valueOf(withSystem));
  }
}
