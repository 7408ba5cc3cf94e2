package peers;

import java.io.IOException;
import java.io.Serializable;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Arrays;
import java.util.Map;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichFlatMapFunction;
import org.apache.flink.api.common.state.CheckpointListener;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.PrimitiveArrayTypeInfo;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.GlobalConfiguration;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.util.Collector;

/** The job of the `state` benchmark: it counts by key for ever, and notes its progress. */
public final class StateJob {
  private StateJob() {}

  /** Takes the job as JSON, and its settings from FLINK_CONF_DIR. */
  public static void main(String[] args) throws Exception {
    Map<?, ?> json = new ObjectMapper().readValue(args[0], Map.class);
    Workload workload =
        new Workload(
            ((Number) json.get("keys")).longValue(),
            ((Number) json.get("padding")).intValue(),
            ((Number) json.get("lap")).longValue(),
            (String) json.get("dir"));
    StreamExecutionEnvironment env =
        new StreamExecutionEnvironment(GlobalConfiguration.loadConfiguration());
    env.fromSequence(0, Long.MAX_VALUE - 1)
        .setParallelism(1)
        .keyBy(workload::keyOf, Types.LONG)
        .flatMap(new Count(workload));
    env.execute("state");
  }

  /** The records, as bench/src/bin/state/workload.rs defines them. */
  private record Workload(long keys, int padding, long lap, String dir) implements Serializable {
    static long mix(long step) {
      long bits = (step + 1) * 0x9e3779b97f4a7c15L;
      bits = (bits ^ (bits >>> 30)) * 0xbf58476d1ce4e5b9L;
      bits = (bits ^ (bits >>> 27)) * 0x94d049bb133111ebL;
      return bits ^ (bits >>> 31);
    }

    long keyOf(long record) {
      return record < keys ? record : ((mix(record) >>> 32) * keys) >>> 32;
    }

    /** A count of zero, and then the key's padding. */
    byte[] firstValue(long key) {
      ByteBuffer value = ByteBuffer.allocate(padding + 2 * Long.BYTES);
      value.order(ByteOrder.LITTLE_ENDIAN).putLong(0);
      for (int word = 0; word * Long.BYTES < padding; word++) {
        value.putLong(mix((key << 16) + word));
      }
      return Arrays.copyOf(value.array(), Long.BYTES + padding);
    }
  }

  private static final class Count extends RichFlatMapFunction<Long, Long>
      implements CheckpointedFunction, CheckpointListener {
    private static final long serialVersionUID = 1;

    private final Workload workload;
    private transient ValueState<byte[]> values;
    private int task;
    private int tasks;
    private long lapEnd;
    private long checksum;
    private long snapshotAt;

    Count(Workload workload) {
      this.workload = workload;
    }

    @Override
    public void initializeState(FunctionInitializationContext context) {
      ValueStateDescriptor<byte[]> descriptor =
          new ValueStateDescriptor<>(
              "padded", PrimitiveArrayTypeInfo.BYTE_PRIMITIVE_ARRAY_TYPE_INFO);
      values = context.getKeyedStateStore().getState(descriptor);
    }

    @Override
    public void open(OpenContext context) throws IOException {
      task = getRuntimeContext().getTaskInfo().getIndexOfThisSubtask();
      tasks = getRuntimeContext().getTaskInfo().getNumberOfParallelSubtasks();
      lapEnd = workload.lap();
      note("\"Running\"");
    }

    @Override
    public void flatMap(Long record, Collector<Long> out) throws IOException {
      while (record >= lapEnd) {
        note("{\"Lap\":{\"end\":" + lapEnd + ",\"task\":" + task + ",\"tasks\":" + tasks
            + ",\"checksum\":" + checksum + "}}");
        checksum = 0;
        lapEnd += workload.lap();
      }
      long key = workload.keyOf(record);
      byte[] value = values.value();
      if (value == null) {
        value = workload.firstValue(key);
      }
      ByteBuffer fields = ByteBuffer.wrap(value);
      long count = fields.getLong(0) + 1;
      fields.putLong(0, count);
      values.update(value);
      checksum += (key + 1) * (count & 0xffff) + Byte.toUnsignedInt(value[value.length - 1]);
    }

    @Override
    public void snapshotState(FunctionSnapshotContext context) {
      snapshotAt = now();
    }

    /** Pauses are not measured here, and the harness shows none for Flink. */
    @Override
    public void notifyCheckpointComplete(long checkpoint) throws IOException {
      if (task == 0) {
        note("{\"Committed\":{\"took_micros\":" + (now() - snapshotAt) + ",\"pause_micros\":0}}");
      }
    }

    private static long now() {
      return ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
    }

    private void note(String event) throws IOException {
      long pid = ProcessHandle.current().pid();
      String line = "{\"at\":" + now() + ",\"pid\":" + pid + ",\"event\":" + event + "}\n";
      Files.writeString(Path.of(workload.dir(), "events"), line, StandardOpenOption.APPEND);
    }
  }
}
