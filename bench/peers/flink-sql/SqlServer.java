package peers;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.flink.api.common.JobID;
import org.apache.flink.api.common.JobStatus;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.GlobalConfiguration;
import org.apache.flink.configuration.TaskManagerOptions;
import org.apache.flink.runtime.execution.ExecutionState;
import org.apache.flink.runtime.executiongraph.AccessExecutionGraph;
import org.apache.flink.runtime.executiongraph.AccessExecutionVertex;
import org.apache.flink.runtime.jobgraph.JobGraph;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.runtime.util.EnvironmentInformation;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.TableDescriptor;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;

/**
 * Runs and times queries, all on one cluster in this JVM, with the settings in FLINK_CONF_DIR. It
 * answers each line of JSON on its standard input with one on its standard output.
 */
public final class SqlServer {
  private static final ObjectMapper JSON = new ObjectMapper();

  /** A statement before a query, which only Flink's own SQL client would understand. */
  private static final Pattern SETTING = Pattern.compile("SET '([^']+)' = '([^']+)';");

  private final Configuration settings = GlobalConfiguration.loadConfiguration();
  private final Map<JsonNode, JobGraph> plans = new HashMap<>();
  private final MiniCluster cluster =
      new MiniCluster(
          new MiniClusterConfiguration.Builder()
              .setConfiguration(settings)
              .setNumSlotsPerTaskManager(settings.get(TaskManagerOptions.NUM_TASK_SLOTS))
              .build());

  private SqlServer() {}

  /** Takes no arguments, and ends with its input. */
  public static void main(String[] args) throws Exception {
    SqlServer server = new SqlServer();
    server.cluster.start();
    reply(Map.of("version", EnvironmentInformation.getVersion()));
    BufferedReader input =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      try {
        reply(server.run(server.plans.computeIfAbsent(JSON.readTree(line), server::plan)));
      } catch (Exception error) {
        error.printStackTrace();
        reply(Map.of("error", error.toString()));
      }
    }
    server.cluster.close();
  }

  private static void reply(Map<String, ?> reply) throws Exception {
    System.out.println(JSON.writeValueAsString(reply));
  }

  private JobGraph plan(JsonNode request) {
    StreamExecutionEnvironment env = new StreamExecutionEnvironment(settings);
    StreamTableEnvironment tables =
        StreamTableEnvironment.create(
            env, EnvironmentSettings.newInstance().withConfiguration(settings).build());
    for (String statement : request.get("tables").asText().split(";")) {
      tables.executeSql(statement);
    }
    Matcher setting = SETTING.matcher(request.get("query").asText());
    setting.results().forEach(it -> tables.getConfig().set(it.group(1), it.group(2)));
    String query = setting.replaceAll("");
    String format = request.get("format").asText();
    TableDescriptor sink =
        TableDescriptor.forConnector("filesystem")
            .option("path", request.get("output").asText())
            .format(format.equals("json") ? "upsert-json" : format)
            .partitionedBy(JSON.convertValue(request.get("partitions"), String[].class))
            .build();
    tables
        .createStatementSet()
        .addInsert(sink, tables.sqlQuery(query))
        .attachAsDataStream();
    return env.getStreamGraph().getJobGraph();
  }

  /** Times a job from when all its tasks run, so without deployment and code generation. */
  private Map<String, Double> run(JobGraph job) throws Exception {
    JobID id = new JobID();
    job.setJobID(id);
    cluster.submitJob(job).get();
    while (isStarting(cluster.getExecutionGraph(id).get())) {
      Thread.sleep(2);
    }
    final long began = System.currentTimeMillis();
    Duration cpuBefore = cpuTime();
    cluster.requestJobResult(id).get().toJobExecutionResult(getClass().getClassLoader());
    Duration cpu = cpuTime().minus(cpuBefore);
    long ended = cluster.getExecutionGraph(id).get().getStatusTimestamp(JobStatus.FINISHED);
    return Map.of("secs", Math.max(1, ended - began) / 1e3, "cpuSecs", cpu.toMillis() / 1e3);
  }

  private static boolean isStarting(AccessExecutionGraph graph) {
    if (graph.getState() != JobStatus.RUNNING) {
      return !graph.getState().isTerminalState();
    }
    for (AccessExecutionVertex task : graph.getAllExecutionVertices()) {
      ExecutionState state = task.getExecutionState();
      if (state != ExecutionState.RUNNING && !state.isTerminal()) {
        return true;
      }
    }
    return false;
  }

  private static Duration cpuTime() {
    return ProcessHandle.current().info().totalCpuDuration().orElseThrow();
  }
}
