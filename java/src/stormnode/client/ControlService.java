package stormnode.client;

import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import org.apache.storm.generated.KillOptions;
import org.apache.storm.generated.LogConfig;
import org.apache.storm.generated.LogLevel;
import org.apache.storm.generated.LogLevelAction;
import org.apache.storm.generated.RebalanceOptions;
import stormnode.Json;
import stormnode.client.Cluster.Refusal;

/** The calls of Nimbus that steer a running topology. */
record ControlService(Cluster cluster) {
  void killTopology(String name) {
    killTopologyWithOpts(name, new KillOptions());
  }

  void killTopologyWithOpts(String name, KillOptions options) {
    cluster.post(
        Map.of(), route(name, "kill", options.is_set_wait_secs(), options.get_wait_secs()));
  }

  void activate(String name) {
    cluster.post(Map.of(), List.of("topology", name, "activate"));
  }

  void deactivate(String name) {
    cluster.post(Map.of(), List.of("topology", name, "deactivate"));
  }

  void rebalance(String name, RebalanceOptions options) {
    if (!Json.parse(options.get_topology_conf_overrides()).isEmpty()) {
      throw new Refusal(
          Refusal.INVALID, "a rebalance cannot change the config: update the topology with -c");
    }
    Map<String, Object> counts = new HashMap<>();
    if (options.is_set_num_workers()) {
      counts.put("numWorkers", options.get_num_workers());
    }
    if (options.is_set_num_executors()) {
      counts.put("executors", options.get_num_executors());
    }
    cluster.post(
        Map.of("rebalanceOptions", counts),
        route(name, "rebalance", options.is_set_wait_secs(), options.get_wait_secs()));
  }

  private static List<String> route(String name, String verb, boolean hasWait, int waitSecs) {
    return hasWait
        ? List.of("topology", name, verb, String.valueOf(waitSecs))
        : List.of("topology", name, verb);
  }

  void setLogConfig(String id, LogConfig config) {
    Map<String, Object> levels = new HashMap<>();
    Map<String, LogLevel> asked =
        config.is_set_named_logger_level() ? config.get_named_logger_level() : Map.of();
    asked.forEach(
        (logger, level) -> {
          Map<String, Object> setting = new HashMap<>();
          setting.put("target_level", null);
          if (level.get_action() == LogLevelAction.UPDATE) {
            setting.put("target_level", level.get_target_log_level().toUpperCase(Locale.ROOT));
            setting.put("timeout", level.get_reset_log_level_timeout_secs());
          }
          if (level.get_action() != LogLevelAction.UNCHANGED) {
            levels.put(logger.isEmpty() ? "ROOT" : logger, setting);
          }
        });
    cluster.post(Map.of("namedLoggerLevels", levels), List.of("topology", id, "logconfig"));
  }

  LogConfig getLogConfig(String id) {
    JsonObject levels = cluster.get("topology", id, "logconfig").object("namedLoggerLevels");
    LogConfig config = new LogConfig();
    config.set_named_logger_level(new HashMap<>());
    for (String logger : levels.fields().keySet()) {
      JsonObject setting = levels.object(logger);
      LogLevel level = new LogLevel(LogLevelAction.UNCHANGED);
      level.set_target_log_level(setting.text("target_level"));
      level.set_reset_log_level(setting.text("reset_level"));
      level.set_reset_log_level_timeout_secs(setting.integer("timeout"));
      level.set_reset_log_level_timeout_epoch(setting.count("timeout_epoch"));
      config.put_to_named_logger_level(logger, level);
    }
    return config;
  }
}
