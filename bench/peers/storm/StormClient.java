package peers;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.StringReader;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import org.apache.storm.StormSubmitter;
import org.apache.storm.generated.KillOptions;
import org.apache.storm.generated.Nimbus;
import org.apache.storm.generated.TopologySummary;
import org.apache.storm.shade.net.minidev.json.JSONValue;
import org.apache.storm.utils.NimbusClient;
import org.apache.storm.utils.Utils;

/**
 * The driver's line to Nimbus, which saves it a JVM's start for each request. It reads a request as
 * a line of JSON, and answers with a line. A request that fails ends the process.
 */
public final class StormClient {
  private StormClient() {}

  /** Serves the request that is its argument, or else those of its input. */
  public static void main(String[] args) throws Exception {
    Map<String, Object> cluster = Utils.readStormConfig();
    BufferedReader requests =
        new BufferedReader(
            args.length > 0
                ? new StringReader(args[0])
                : new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = requests.readLine()) != null; ) {
      try (NimbusClient nimbus = NimbusClient.Builder.withConf(cluster).build()) {
        System.out.println(answer((Map<?, ?>) JSONValue.parseStrict(line), nimbus.getClient()));
      }
    }
  }

  private static int answer(Map<?, ?> request, Nimbus.Iface nimbus) throws Exception {
    switch ((String) request.get("do")) {
      case "count-supervisors" -> {
        return nimbus.getClusterInfo().get_supervisors_size();
      }
      case "submit" -> {
        Job job = Job.of((Map<?, ?>) request.get("job"));
        Map<String, Object> conf = new HashMap<>();
        ((Map<?, ?>) request.get("conf")).forEach((key, value) -> conf.put((String) key, value));
        StormSubmitter.submitTopology(job.name(), conf, Topologies.of(job));
      }
      case "kill-all" -> {
        KillOptions atOnce = new KillOptions();
        atOnce.set_wait_secs(0);
        for (TopologySummary topology : nimbus.getTopologySummaries()) {
          nimbus.killTopologyWithOpts(topology.get_name(), atOnce);
        }
      }
      case "count-topologies" -> {}
      default -> throw new IllegalArgumentException("no such request: " + request);
    }
    return nimbus.getTopologySummaries().size();
  }
}
