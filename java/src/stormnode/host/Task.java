package stormnode.host;

import java.util.List;
import java.util.Map;
import java.util.function.BooleanSupplier;
import org.apache.storm.Config;
import org.apache.storm.hooks.ITaskHook;
import org.apache.storm.hooks.info.BoltAckInfo;
import org.apache.storm.hooks.info.BoltExecuteInfo;
import org.apache.storm.hooks.info.BoltFailInfo;
import org.apache.storm.hooks.info.EmitInfo;
import org.apache.storm.hooks.info.SpoutAckInfo;
import org.apache.storm.hooks.info.SpoutFailInfo;
import org.apache.storm.metrics2.TaskMetrics;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.utils.ConfigUtils;
import org.apache.storm.utils.ObjectReader;
import org.apache.storm.utils.ReflectionUtils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A task's context, and all in Java that watches it: its hooks, Storm's built-in metrics and the
 * log of {@code topology.debug}. Events are told to it only if it {@link #isWatched}.
 */
final class Task {
  private static final Logger LOG = LoggerFactory.getLogger(Task.class);

  final int id;
  final TopologyContext context;

  private final List<ITaskHook> hooks;
  private final boolean logsTuples;

  /** Null unless a consumer or a reporter reads them. They count samples of each kind of event. */
  private final TaskMetrics metrics;

  private final BooleanSupplier samplesEmit;
  private final BooleanSupplier samplesExecute;
  private final BooleanSupplier samplesVerdict;

  Task(Worker worker, TopologyContext context, Map<String, Object> conf) {
    this.context = context;
    id = context.getThisTaskId();
    hooks = context.getHooks();
    logsTuples = Boolean.TRUE.equals(conf.get(Config.TOPOLOGY_DEBUG));
    String component = context.getThisComponentId();
    metrics =
        worker.metrics.hasReaders
            ? new TaskMetrics(context, component, id, worker.contexts.registry, conf)
            : null;
    samplesEmit = ConfigUtils.mkStatsSampler(conf);
    samplesExecute = ConfigUtils.mkStatsSampler(conf);
    samplesVerdict = ConfigUtils.mkStatsSampler(conf);
    for (String hook : ObjectReader.getStrings(conf.get(Config.TOPOLOGY_AUTO_TASK_HOOKS))) {
      context.addTaskHook(ReflectionUtils.newInstance(hook));
    }
  }

  boolean isWatched() {
    return logsTuples || metrics != null || !hooks.isEmpty();
  }

  void emitted(String stream, List<Object> values, List<Integer> tasks) {
    log("emits {} on stream {} to {}", values, stream, tasks);
    new EmitInfo(values, stream, id, tasks).applyOn(context);
    if (counts(samplesEmit)) {
      metrics.emittedTuple(stream);
      metrics.transferredTuples(stream, tasks.size());
    }
  }

  void executed(Tuple input, long millis) {
    log("has executed {}", input);
    new BoltExecuteInfo(input, id, millis).applyOn(context);
    if (counts(samplesExecute)) {
      metrics.boltExecuteTuple(input.getSourceComponent(), input.getSourceStreamId(), millis);
    }
  }

  void acked(Tuple input, long millis) {
    log("acks {}", input);
    new BoltAckInfo(input, id, millis).applyOn(context);
    if (counts(samplesVerdict)) {
      metrics.boltAckedTuple(input.getSourceComponent(), input.getSourceStreamId(), millis);
    }
  }

  void failed(Tuple input, long millis) {
    log("fails {}", input);
    new BoltFailInfo(input, id, millis).applyOn(context);
    if (counts(samplesVerdict)) {
      metrics.boltFailedTuple(input.getSourceComponent(), input.getSourceStreamId());
    }
  }

  void treeAcked(Object messageId, String stream, long millis) {
    log("gets the ack of {}", messageId);
    new SpoutAckInfo(messageId, id, millis).applyOn(context);
    if (counts(samplesVerdict)) {
      metrics.spoutAckedTuple(stream, millis);
    }
  }

  void treeFailed(Object messageId, String stream, long millis) {
    log("gets the fail of {}", messageId);
    new SpoutFailInfo(messageId, id, millis).applyOn(context);
    if (counts(samplesVerdict)) {
      metrics.spoutFailedTuple(stream);
    }
  }

  void closeHooks() {
    hooks.forEach(ITaskHook::cleanup);
  }

  private boolean counts(BooleanSupplier sampler) {
    if (metrics == null) {
      return false;
    }
    synchronized (this) {
      return sampler.getAsBoolean();
    }
  }

  private void log(String event, Object... details) {
    if (logsTuples) {
      LOG.info("task " + id + " " + event, details);
    }
  }
}
