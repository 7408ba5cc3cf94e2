package stormnode.host;

import com.codahale.metrics.Counting;
import com.codahale.metrics.Gauge;
import com.codahale.metrics.Metered;
import com.codahale.metrics.Metric;
import com.codahale.metrics.Sampling;
import com.codahale.metrics.Snapshot;
import java.net.UnknownHostException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.TreeSet;
import org.apache.storm.Config;
import org.apache.storm.Constants;
import org.apache.storm.metric.SystemBolt;
import org.apache.storm.metric.api.IMetric;
import org.apache.storm.metric.api.IMetricsConsumer.DataPoint;
import org.apache.storm.metric.api.IMetricsConsumer.TaskInfo;
import org.apache.storm.metrics2.PerReporterGauge;
import org.apache.storm.metrics2.StormMetricRegistry;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.tuple.Values;
import org.apache.storm.utils.ObjectReader;
import org.apache.storm.utils.Time;
import org.apache.storm.utils.Utils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Reads the metrics that tasks register, by either of Storm's APIs. They go to the topology's
 * consumers and reporters as on Storm, and their numbers also go to the worker.
 */
final class Metrics {
  private static final Logger LOG = LoggerFactory.getLogger(Metrics.class);
  private static final int PUBLISH_EVERY_SECONDS = 3;
  private static final double NANOS_PER_MILLI = 1e6;
  private static final String KAFKA_PACKAGE = "org.apache.storm.kafka.";

  private enum Reader {
    WORKER,
    CONSUMERS
  }

  /** Whether a consumer or a reporter reads the registry, and so Storm's built-in metrics. */
  final boolean hasReaders;

  private final Worker worker;
  private final StormMetricRegistry registry;
  private final String host;

  /** How often consumers get the registry's metrics, in seconds, or zero for never. */
  private final int registryPeriod;

  /** The JVM's own metrics belong to {@code __system}, and leave by the stream of this task. */
  private final int systemCarrier;

  private final Contexts.Shared ofSystem = new Contexts.Shared();
  private final TopologyContext system;

  Metrics(Worker worker, Map<String, Object> conf) throws UnknownHostException {
    this.worker = worker;
    registry = worker.contexts.registry;
    boolean hasConsumers = isListed(conf, Config.TOPOLOGY_METRICS_CONSUMER_REGISTER);
    boolean sendsRegistry =
        hasConsumers && Boolean.TRUE.equals(conf.get(Config.TOPOLOGY_ENABLE_V2_METRICS_TICK));
    Object period = conf.get(Config.TOPOLOGY_V2_METRICS_TICK_INTERVAL_SECONDS);
    registryPeriod = sendsRegistry ? ObjectReader.getInt(period, 60) : 0;
    hasReaders = sendsRegistry || isListed(conf, Config.TOPOLOGY_METRICS_REPORTERS);
    registry.start(conf, worker.plan.described.integer("port"));
    host = hasConsumers ? Utils.localHostname() : "";

    systemCarrier =
        worker.plan.executors.stream()
            .filter(it -> it.component().isHosted() && !Utils.isSystemId(it.component().id()))
            .mapToInt(Plan.Executor::firstTask)
            .findFirst()
            .orElse(0);
    system = worker.contexts.ofTask((int) Constants.SYSTEM_TASK_ID, ofSystem);
    if (hasConsumers || hasReaders) {
      // In any other mode, the bolt refuses to be the second in a JVM.
      Map<String, Object> local = new HashMap<>(conf);
      local.put(Config.STORM_CLUSTER_MODE, "local");
      new SystemBolt().prepare(local, system, null);
    }
  }

  private static boolean isListed(Map<String, Object> conf, String key) {
    return conf.get(key) instanceof List<?> entries && !entries.isEmpty();
  }

  /** Gives the tuples for consumers that have become due, on the thread of their task. */
  List<List<Object>> reports(TopologyContext task, Contexts.Shared shared, int before, int now) {
    final List<List<Object>> reports = new ArrayList<>();
    int id = task.getThisTaskId();
    // A gauge may start again when it is read, so consumers have theirs to themselves.
    if (registryPeriod == 0 && Twin.isDue(PUBLISH_EVERY_SECONDS, before, now) && id > 0) {
      publish(id, readRegistry(id, Reader.WORKER));
    }
    TreeSet<Integer> periods = new TreeSet<>(shared.metrics.keySet());
    periods.add(registryPeriod);
    periods.removeIf(period -> !Twin.isDue(period, before, now));
    for (int period : periods) {
      Map<String, Object> values = new TreeMap<>();
      Map<String, IMetric> own = shared.metrics.getOrDefault(period, Map.of()).get(id);
      if (own != null) {
        own.forEach((name, metric) -> values.put(name, metric.getValueAndReset()));
      }
      if (period == registryPeriod) {
        values.putAll(readRegistry(id, Reader.CONSUMERS));
      }
      publish(id, values);
      values.values().removeIf(value -> value == null);
      List<DataPoint> points = new ArrayList<>();
      values.forEach((name, it) -> points.add(point(name, it, own == null ? null : own.get(name))));
      if (!points.isEmpty()) {
        String component = task.getThisComponentId();
        int port = task.getThisWorkerPort();
        TaskInfo info = new TaskInfo(host, port, component, id, Time.currentTimeSecs(), period);
        reports.add(new Values(info, points));
      }
    }
    if (id == systemCarrier) {
      reports.addAll(reports(system, ofSystem, before, now));
    }
    return reports;
  }

  /** A metric of the first API gives its point dimensions, in the releases that have those. */
  private static DataPoint point(String name, Object value, IMetric metric) {
    DataPoint point = new DataPoint(name, value);
    try {
      if (metric != null) {
        Object dimensions = IMetric.class.getMethod("getDimensions").invoke(metric);
        DataPoint.class.getField("dimensions").set(point, new HashMap<>((Map<?, ?>) dimensions));
      }
    } catch (ReflectiveOperationException e) {
      LOG.debug("the metric {} has no dimensions", name, e);
    }
    return point;
  }

  /** The worker has its own counts in place of Storm's, whose names begin with two underscores. */
  private void publish(int task, Map<String, Object> values) {
    Map<String, Object> numbers = new HashMap<>();
    values.forEach((name, value) -> addNumbers(name, value, numbers));
    numbers.keySet().removeIf(Utils::isSystemId);
    if (task > 0 && !numbers.isEmpty()) {
      worker.control.send("metrics", Map.of("task", task, "values", numbers));
    }
  }

  private static void addNumbers(String name, Object value, Map<String, Object> numbers) {
    if (value instanceof Number number && Double.isFinite(number.doubleValue())) {
      numbers.put(name, number.doubleValue());
    } else if (value instanceof Map<?, ?> parts) {
      parts.forEach((part, inner) -> addNumbers(name + "." + part, inner, numbers));
    }
  }

  /** Gives a task's metrics under the names that Storm gives them for consumers. */
  private Map<String, Object> readRegistry(int task, Reader reader) {
    Map<String, Object> values = new HashMap<>();
    registry.getTaskCounters(task).forEach((name, it) -> values.put(name, it.getCount()));
    registry.getTaskGauges(task).forEach((name, it) -> values.put(name, read(name, it, reader)));
    Map<String, Metric> others = new HashMap<>(registry.getTaskMeters(task));
    others.putAll(registry.getTaskHistograms(task));
    others.putAll(registry.getTaskTimers(task));
    others.forEach((name, metric) -> addParts(name, metric, values, reader));
    return values;
  }

  private static Number read(String name, Gauge<?> gauge, Reader reader) {
    // The Kafka spout's gauges wait for the brokers, which only a user who wants them should pay.
    if (reader == Reader.WORKER && gauge.getClass().getName().startsWith(KAFKA_PACKAGE)) {
      return null;
    }
    try {
      Object value =
          gauge instanceof PerReporterGauge<?> perReader
              ? perReader.getValueForReporter(reader)
              : gauge.getValue();
      return value instanceof Number number ? number : null;
    } catch (RuntimeException e) {
      LOG.debug("cannot read the gauge {}", name, e);
      return null;
    }
  }

  /** Timers are in milliseconds. For its consumers, Storm scales histograms in the same way. */
  private static void addParts(
      String name, Metric metric, Map<String, Object> values, Reader reader) {
    values.put(name + ".count", ((Counting) metric).getCount());
    if (metric instanceof Metered meter) {
      values.put(name + ".m1_rate", meter.getOneMinuteRate());
      values.put(name + ".m5_rate", meter.getFiveMinuteRate());
      values.put(name + ".m15_rate", meter.getFifteenMinuteRate());
      values.put(name + ".mean_rate", meter.getMeanRate());
    }
    if (metric instanceof Sampling sampling) {
      Snapshot snapshot = sampling.getSnapshot();
      double unit = reader == Reader.CONSUMERS || metric instanceof Metered ? NANOS_PER_MILLI : 1;
      values.put(name + ".min", snapshot.getMin() / unit);
      values.put(name + ".max", snapshot.getMax() / unit);
      values.put(name + ".mean", snapshot.getMean() / unit);
      values.put(name + ".stddev", snapshot.getStdDev() / unit);
      for (String digits : List.of("50", "75", "95", "98", "99", "999")) {
        double quantile = Double.parseDouble("0." + digits);
        values.put(name + ".p" + digits, snapshot.getValue(quantile) / unit);
      }
    }
  }

  void close() {
    registry.stop();
  }
}
