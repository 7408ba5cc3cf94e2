package stormnode.client;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.BiFunction;
import java.util.function.Function;
import org.apache.storm.generated.BoltAggregateStats;
import org.apache.storm.generated.BoltStats;
import org.apache.storm.generated.CommonAggregateStats;
import org.apache.storm.generated.ComponentAggregateStats;
import org.apache.storm.generated.ComponentType;
import org.apache.storm.generated.ErrorInfo;
import org.apache.storm.generated.ExecutorInfo;
import org.apache.storm.generated.ExecutorSpecificStats;
import org.apache.storm.generated.ExecutorStats;
import org.apache.storm.generated.ExecutorSummary;
import org.apache.storm.generated.GlobalStreamId;
import org.apache.storm.generated.SpecificAggregateStats;
import org.apache.storm.generated.SpoutAggregateStats;
import org.apache.storm.generated.SpoutStats;

/** Turns the counters and errors of REST replies into Storm's structures. */
final class Figures {
  /** The share of tuples that the counts are made from. */
  private static final double SAMPLE_RATE = 1.0;

  private Figures() {}

  /** Converts each row. A main may sort the list that it gets, so the list can be changed. */
  static <T> List<T> each(List<JsonObject> rows, Function<JsonObject, T> convert) {
    return new ArrayList<>(rows.stream().map(convert).toList());
  }

  static <K, V> Map<K, V> byKey(
      List<JsonObject> rows, Function<JsonObject, K> key, Function<JsonObject, V> value) {
    Map<K, V> all = new HashMap<>();
    rows.forEach(row -> all.put(key.apply(row), value.apply(row)));
    return all;
  }

  static String window(JsonObject row) {
    return row.text("window");
  }

  static String output(JsonObject row) {
    return row.text("stream");
  }

  static GlobalStreamId input(JsonObject row) {
    return new GlobalStreamId(row.text("component"), row.text("stream"));
  }

  static ExecutorSummary executor(JsonObject row) {
    // An executor's id is its range of tasks, such as [1-2].
    String[] tasks = row.text("id").split("[\\[\\]-]");
    return new ExecutorSummary(
        new ExecutorInfo(Integer.parseInt(tasks[1]), Integer.parseInt(tasks[2])),
        row.text("component"),
        row.text("host"),
        row.integer("port"),
        row.integer("uptimeSeconds"));
  }

  /** An executor's figures by window and stream. */
  static ExecutorStats streams(JsonObject executor) {
    ExecutorSpecificStats specific =
        executor.text("componentType").equals("spout")
            ? ExecutorSpecificStats.spout(
                new SpoutStats(
                    outputs(executor, "acked", JsonObject::count),
                    outputs(executor, "failed", JsonObject::count),
                    outputs(executor, "completeLatency", JsonObject::decimal)))
            : ExecutorSpecificStats.bolt(
                new BoltStats(
                    inputs(executor, "acked", JsonObject::count),
                    inputs(executor, "failed", JsonObject::count),
                    inputs(executor, "processLatency", JsonObject::decimal),
                    inputs(executor, "executed", JsonObject::count),
                    inputs(executor, "executeLatency", JsonObject::decimal)));
    return new ExecutorStats(
        outputs(executor, "emitted", JsonObject::count),
        outputs(executor, "transferred", JsonObject::count),
        specific,
        SAMPLE_RATE);
  }

  private static <V> Map<String, Map<String, V>> outputs(
      JsonObject executor, String field, BiFunction<JsonObject, String, V> read) {
    return byKey(
        executor.objects("windows"),
        Figures::window,
        it -> byKey(it.objects("outputStats"), Figures::output, row -> read.apply(row, field)));
  }

  private static <V> Map<String, Map<GlobalStreamId, V>> inputs(
      JsonObject executor, String field, BiFunction<JsonObject, String, V> read) {
    return byKey(
        executor.objects("windows"),
        Figures::window,
        it -> byKey(it.objects("inputStats"), Figures::input, row -> read.apply(row, field)));
  }

  /** The figures of a component, an executor, a window or a stream: whichever the row has. */
  static ComponentAggregateStats aggregate(JsonObject row, ComponentType type) {
    CommonAggregateStats common = new CommonAggregateStats();
    if (row.has("tasks")) {
      common.set_num_executors(row.integer("executors"));
      common.set_num_tasks(row.integer("tasks"));
    }
    if (row.has("emitted")) {
      common.set_emitted(row.count("emitted"));
      common.set_transferred(row.count("transferred"));
    }
    if (row.has("acked")) {
      common.set_acked(row.count("acked"));
      common.set_failed(row.count("failed"));
    }
    ComponentAggregateStats stats = new ComponentAggregateStats();
    stats.set_type(type);
    stats.set_common_stats(common);
    stats.set_specific_stats(type == ComponentType.SPOUT ? ofSpout(row) : ofBolt(row));
    if (row.has("errorTime")) {
      stats.set_last_error(error(row, "lastError"));
    }
    return stats;
  }

  private static SpecificAggregateStats ofSpout(JsonObject row) {
    SpoutAggregateStats stats = new SpoutAggregateStats();
    stats.set_complete_latency_ms(row.decimal("completeLatency"));
    return SpecificAggregateStats.spout(stats);
  }

  private static SpecificAggregateStats ofBolt(JsonObject row) {
    BoltAggregateStats stats = new BoltAggregateStats();
    if (row.has("executed")) {
      stats.set_executed(row.count("executed"));
      stats.set_execute_latency_ms(row.decimal("executeLatency"));
      stats.set_process_latency_ms(row.decimal("processLatency"));
    }
    if (row.has("capacity")) {
      stats.set_capacity(row.decimal("capacity"));
    }
    return SpecificAggregateStats.bolt(stats);
  }

  /** The error whose text is in the row's {@code field}. */
  static ErrorInfo error(JsonObject row, String field) {
    ErrorInfo error = new ErrorInfo(row.text(field), row.integer("errorTime"));
    error.set_host(row.text("errorHost"));
    error.set_port(row.integer("errorPort"));
    return error;
  }
}
