package api;

import com.codahale.metrics.Counter;
import common.Folder;
import common.Sink;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.apache.storm.Config;
import org.apache.storm.metric.api.CountMetric;
import org.apache.storm.metric.api.IMetricsConsumer;
import org.apache.storm.metrics2.reporters.ConsoleStormReporter;
import org.apache.storm.task.IErrorReporter;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.tuple.Tuple;

/** A consumer that notes the metrics of a bolt, which counts its inputs with both of the APIs. */
public final class Metrics implements IMetricsConsumer {
  private Folder folder;

  static void addTo(TopologyBuilder builder, Config config, Folder folder) {
    builder.setBolt("metered", new Metered(folder)).shuffleGrouping("numbers");
    config.registerMetricsConsumer(Metrics.class, folder.path("").toString(), 1);
    config.put(Config.TOPOLOGY_ENABLE_V2_METRICS_TICK, true);
    config.put(Config.TOPOLOGY_V2_METRICS_TICK_INTERVAL_SECONDS, 1);
    Map<String, Object> filter =
        Map.of("class", "org.apache.storm.metrics2.filters.RegexFilter", "expression", ".*in-v2.*");
    String reporter = ConsoleStormReporter.class.getName();
    config.put(
        Config.TOPOLOGY_METRICS_REPORTERS,
        List.of(Map.of("class", reporter, "report.period", 1, "filter", filter)));
  }

  @Override
  public void prepare(
      Map<String, Object> conf, Object argument, TopologyContext context, IErrorReporter errors) {
    folder = new Folder((String) argument);
  }

  @Override
  public void handleDataPoints(TaskInfo task, Collection<DataPoint> points) {
    for (DataPoint point : points) {
      if (point.name.startsWith("in-v")) {
        folder.note("metric " + task.srcComponentId + " " + point.name + " " + point.value);
      }
    }
  }

  @Override
  public void cleanup() {}

  private static final class Metered extends Sink {
    private static final long serialVersionUID = 1;

    private transient CountMetric older;
    private transient Counter newer;

    Metered(Folder folder) {
      super(folder);
    }

    @SuppressWarnings("deprecation")
    @Override
    public void prepare(Map<String, Object> conf, TopologyContext context) {
      older = context.registerMetric("in-v1", new CountMetric(), 1);
      newer = context.registerCounter("in-v2");
    }

    @Override
    public void execute(Tuple input, BasicOutputCollector out) {
      older.incr();
      newer.inc();
    }
  }
}
