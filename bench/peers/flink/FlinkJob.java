package peers;

import java.time.Duration;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.GlobalConfiguration;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;

/** Runs a job with the settings in FLINK_CONF_DIR: in this process, or on the cluster they name. */
public final class FlinkJob {
  private final StreamExecutionEnvironment env =
      new StreamExecutionEnvironment(GlobalConfiguration.loadConfiguration());
  private final Job job;

  private FlinkJob(Job job) {
    this.job = job;
  }

  /** Takes the job as JSON. */
  public static void main(String[] args) throws Exception {
    new FlinkJob(Job.of(new ObjectMapper().readValue(args[0], Map.class))).run();
  }

  private void run() throws Exception {
    switch (job.workload()) {
      case "identity" ->
          shuffled(shuffled(lines()).map(line -> line, Types.STRING))
              .flatMap(new Functions.LineSink(job));
      case "wordcount" ->
          shuffled(lines())
              .flatMap(new Functions.Split())
              .keyBy(word -> word, Types.STRING)
              .flatMap(job.guarantee().equals("exactly-once")
                  ? new Functions.DurableCount(job)
                  : new Functions.Count(job));
      case "orders" ->
          env.fromSource(new InputSource.Orders(job), WatermarkStrategy.noWatermarks(),
                  "orders", InputSource.Orders.TYPE)
              .keyBy(order -> order.f1, Types.STRING)
              .window(TumblingEventTimeWindows.of(Duration.ofMillis(Order.WINDOW_MS)))
              .aggregate(new Functions.Totals(job), new Functions.Label())
              .flatMap(new Functions.TotalsSink(job));
      default -> throw new IllegalArgumentException("no such workload: " + job.workload());
    }
    env.execute(job.name());
  }

  private DataStream<String> lines() {
    return env.fromSource(
        new InputSource.Lines(job), WatermarkStrategy.noWatermarks(), "lines", Types.STRING);
  }

  /** Stages are chained, unless the row is about tuples that cross between workers. */
  private DataStream<String> shuffled(DataStream<String> stream) {
    return job.workers() > 1 && !job.localShuffle() ? stream.rebalance() : stream;
  }
}
