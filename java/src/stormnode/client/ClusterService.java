package stormnode.client;

import java.lang.management.ManagementFactory;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.storm.Constants;
import org.apache.storm.generated.ClusterSummary;
import org.apache.storm.generated.NimbusSummary;
import org.apache.storm.generated.SupervisorPageInfo;
import org.apache.storm.generated.SupervisorSummary;
import org.apache.storm.generated.TopologySummary;
import org.apache.storm.generated.WorkerSummary;
import org.apache.storm.utils.Utils;
import org.apache.storm.utils.VersionInfo;
import stormnode.Json;
import stormnode.client.Cluster.Refusal;

/**
 * The calls of Nimbus that list nodes and topologies. A client reads a Nimbus's version to learn
 * which calls it has, so that is the version of Storm whose interface is served.
 */
record ClusterService(Cluster cluster, int port) {
  /** Names this JVM, since a client makes all further calls at the leader's address. */
  NimbusSummary getLeader() {
    int uptime = (int) (ManagementFactory.getRuntimeMXBean().getUptime() / 1000);
    return new NimbusSummary("127.0.0.1", port, uptime, true, VersionInfo.getVersion());
  }

  String getNimbusConf() {
    Map<String, Object> conf = new HashMap<>(Utils.readDefaultConfig());
    conf.putAll(cluster.get("cluster", "configuration").fields());
    return Json.write(conf);
  }

  ClusterSummary getClusterInfo() {
    List<JsonObject> supervisors = cluster.get("supervisor", "summary").objects("supervisors");
    List<JsonObject> nimbuses = cluster.get("nimbus", "summary").objects("nimbuses");
    return new ClusterSummary(
        Figures.each(supervisors, ClusterService::supervisor),
        getTopologySummaries(),
        Figures.each(nimbuses, ClusterService::nimbus));
  }

  List<TopologySummary> getTopologySummaries() {
    List<JsonObject> rows = cluster.get("topology", "summary").objects("topologies");
    return Figures.each(rows, ClusterService::topology);
  }

  TopologySummary getTopologySummaryByName(String name) {
    return getTopologySummary(name);
  }

  TopologySummary getTopologySummary(String id) {
    return getTopologySummaries().stream()
        .filter(it -> it.get_id().equals(id) || it.get_name().equals(id))
        .findFirst()
        .orElseThrow(() -> new Refusal(Refusal.NOT_FOUND, id + " is not alive"));
  }

  SupervisorPageInfo getSupervisorPageInfo(String id, String host, boolean withSystem) {
    Map<String, String> query = id != null ? Map.of("id", id) : Map.of("host", host);
    JsonObject page = cluster.get(query, "supervisor");
    SupervisorPageInfo info = new SupervisorPageInfo();
    info.set_supervisor_summaries(
        Figures.each(page.objects("supervisors"), ClusterService::supervisor));
    info.set_worker_summaries(Figures.each(page.objects("workers"), ClusterService::worker));
    return info;
  }

  private static NimbusSummary nimbus(JsonObject row) {
    return new NimbusSummary(
        row.text("host"),
        row.integer("port"),
        row.integer("nimbusUpTimeSeconds"),
        row.text("status").equals("Leader"),
        VersionInfo.getVersion());
  }

  private static SupervisorSummary supervisor(JsonObject row) {
    SupervisorSummary summary =
        new SupervisorSummary(
            row.text("host"),
            row.integer("uptimeSeconds"),
            row.integer("slotsTotal"),
            row.integer("slotsUsed"),
            row.text("id"));
    summary.set_version(row.text("version"));
    summary.put_to_total_resources(
        Constants.COMMON_TOTAL_MEMORY_RESOURCE_NAME, row.decimal("totalMem"));
    summary.put_to_total_resources(Constants.COMMON_CPU_RESOURCE_NAME, row.decimal("totalCpu"));
    return summary;
  }

  private static TopologySummary topology(JsonObject row) {
    TopologySummary summary =
        new TopologySummary(
            row.text("id"),
            row.text("name"),
            row.integer("tasksTotal"),
            row.integer("executorsTotal"),
            row.integer("workersTotal"),
            row.integer("uptimeSeconds"),
            row.text("status"));
    summary.set_owner(row.text("owner"));
    return summary;
  }

  static WorkerSummary worker(JsonObject row) {
    WorkerSummary summary = new WorkerSummary();
    summary.set_supervisor_id(row.text("supervisorId"));
    summary.set_host(row.text("host"));
    summary.set_port(row.integer("port"));
    summary.set_topology_id(row.text("topologyId"));
    summary.set_topology_name(row.text("topologyName"));
    summary.set_num_executors(row.integer("executorsTotal"));
    summary.set_uptime_secs(row.integer("uptimeSeconds"));
    JsonObject tasks = row.object("componentNumTasks");
    for (String component : tasks.fields().keySet()) {
      summary.put_to_component_to_num_tasks(component, tasks.count(component));
    }
    return summary;
  }
}
