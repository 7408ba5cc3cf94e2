package peers;

import java.io.IOException;
import java.util.HashMap;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.functions.FlatMapFunction;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichFlatMapFunction;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple4;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;
import peers.InputSource.OrderTuple;

/** The workloads' functions. */
final class Functions {
  private Functions() {}

  /** A last stage. It emits nothing, so no record is made for a sink to drop. */
  private abstract static class Last<T> extends RichFlatMapFunction<T, Void> {
    private static final long serialVersionUID = 1;
    private final Job job;
    transient Progress.Tally tally;

    Last(Job job) {
      this.job = job;
    }

    @Override
    public void open(OpenContext context) {
      tally = Progress.of(job).tally();
    }

    @Override
    public void close() throws IOException {
      Progress.of(job).publish();
    }
  }

  static final class LineSink extends Last<String> {
    private static final long serialVersionUID = 1;

    LineSink(Job job) {
      super(job);
    }

    @Override
    public void flatMap(String line, Collector<Void> out) {
      tally.add(line.length());
    }
  }

  static final class Split implements FlatMapFunction<String, String> {
    private static final long serialVersionUID = 1;

    @Override
    public void flatMap(String line, Collector<String> out) {
      int from = 0;
      for (int space; (space = line.indexOf(' ', from)) >= 0; from = space + 1) {
        out.collect(line.substring(from, space));
      }
      out.collect(line.substring(from));
    }
  }

  /** Keeps its counts in a plain map, as a bolt does. */
  static final class Count extends Last<String> {
    private static final long serialVersionUID = 1;
    private final HashMap<String, long[]> counts = new HashMap<>();

    Count(Job job) {
      super(job);
    }

    @Override
    public void flatMap(String word, Collector<Void> out) {
      long[] count = counts.computeIfAbsent(word, unseen -> new long[1]);
      tally.add(word.length() * ++count[0]);
    }
  }

  /** Keeps its counts in keyed state, which checkpoints save. */
  static final class DurableCount extends Last<String> {
    private static final long serialVersionUID = 1;
    private transient ValueState<Long> state;

    DurableCount(Job job) {
      super(job);
    }

    @Override
    public void open(OpenContext context) {
      super.open(context);
      state = getRuntimeContext().getState(new ValueStateDescriptor<>("count", Types.LONG));
    }

    @Override
    public void flatMap(String word, Collector<Void> out) throws IOException {
      Long before = state.value();
      long count = before == null ? 1 : before + 1;
      state.update(count);
      tally.add(word.length() * count);
    }
  }

  /** Folds orders into a count and a sum. */
  static final class Totals implements AggregateFunction<OrderTuple, long[], long[]> {
    private static final long serialVersionUID = 1;
    private final Job job;
    private transient Counter done;

    Totals(Job job) {
      this.job = job;
    }

    @Override
    public long[] createAccumulator() {
      // A window's aggregate may not be a rich function, so it has no `open`.
      if (done == null) {
        done = Progress.of(job).tally().done();
      }
      return new long[2];
    }

    @Override
    public long[] add(OrderTuple order, long[] totals) {
      totals[0]++;
      totals[1] += order.f5;
      done.add(1);
      return totals;
    }

    @Override
    public long[] getResult(long[] totals) {
      return totals;
    }

    @Override
    public long[] merge(long[] one, long[] other) {
      return new long[] {one[0] + other[0], one[1] + other[1]};
    }
  }

  /** Makes a window's result: the seller, the window's end, the count and the sum. */
  static final class Label
      implements WindowFunction<long[], Tuple4<String, Long, Long, Long>, String, TimeWindow> {
    private static final long serialVersionUID = 1;

    @Override
    public void apply(String seller, TimeWindow window, Iterable<long[]> folded,
        Collector<Tuple4<String, Long, Long, Long>> out) {
      long[] totals = folded.iterator().next();
      out.collect(Tuple4.of(seller, window.getEnd(), totals[0], totals[1]));
    }
  }

  static final class TotalsSink extends Last<Tuple4<String, Long, Long, Long>> {
    private static final long serialVersionUID = 1;

    TotalsSink(Job job) {
      super(job);
    }

    @Override
    public void flatMap(Tuple4<String, Long, Long, Long> result, Collector<Void> out) {
      tally.checksum().add(result.f2 * result.f3);
    }
  }
}
