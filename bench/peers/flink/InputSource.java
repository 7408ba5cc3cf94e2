package peers;

import java.util.Collection;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.flink.api.common.eventtime.Watermark;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.connector.source.Boundedness;
import org.apache.flink.api.connector.source.ReaderOutput;
import org.apache.flink.api.connector.source.Source;
import org.apache.flink.api.connector.source.SourceReader;
import org.apache.flink.api.connector.source.SourceReaderContext;
import org.apache.flink.api.connector.source.SplitEnumerator;
import org.apache.flink.api.connector.source.SplitEnumeratorContext;
import org.apache.flink.api.connector.source.lib.NumberSequenceSource;
import org.apache.flink.api.connector.source.lib.NumberSequenceSource.NumberSequenceSplit;
import org.apache.flink.api.java.tuple.Tuple10;
import org.apache.flink.core.io.InputStatus;
import org.apache.flink.core.io.SimpleVersionedSerializer;

/**
 * Cycles through the input while the control file says so. A reader knows its records from its
 * index, so it asks for no split. Its position goes into checkpoints as a sequence's does.
 */
abstract class InputSource<T>
    implements Source<T, NumberSequenceSplit, Collection<NumberSequenceSplit>> {
  private static final long serialVersionUID = 1;
  private static final long PAUSE_MS = 5;

  final Job job;
  private final NumberSequenceSource numbers = new NumberSequenceSource(0, Long.MAX_VALUE - 1);

  InputSource(Job job) {
    this.job = job;
  }

  /** Emits the record with a number. */
  interface Records<T> {
    void emit(long record, ReaderOutput<T> out);
  }

  abstract Records<T> read();

  static final class Lines extends InputSource<String> {
    private static final long serialVersionUID = 1;

    Lines(Job job) {
      super(job);
    }

    @Override
    Records<String> read() {
      String[] lines = job.lines();
      return (record, out) -> out.collect(lines[(int) (record % lines.length)]);
    }
  }

  /** An order as a tuple, which Flink serializes faster than a POJO. */
  @SuppressWarnings("unchecked") // Of the `copy` that it inherits.
  public static final class OrderTuple
      extends Tuple10<Long, String, String, String, Long, Long, String, String, Double, Long> {
    private static final long serialVersionUID = 1;
  }

  static final class Orders extends InputSource<OrderTuple> {
    static final TypeInformation<OrderTuple> TYPE = Types.TUPLE(OrderTuple.class);
    private static final long serialVersionUID = 1;

    Orders(Job job) {
      super(job);
    }

    @Override
    Records<OrderTuple> read() {
      Order[] orders = Order.all(job);
      // It is serialized before `collect` returns, so it can be used again.
      OrderTuple tuple = new OrderTuple();
      return (record, out) -> {
        Order o = orders[(int) (record % orders.length)];
        long at = Order.FIRST_MS + record;
        if (at % Order.WINDOW_MS < job.parallelism()) {
          // A window closes at once, where a periodic watermark would leave several in the cache.
          out.emitWatermark(new Watermark(at - 1));
        }
        tuple.setFields(record, o.seller(), o.buyer(), o.item(), o.quantity(), o.cents(),
            o.currency(), o.country(), o.discount(), at);
        out.collect(tuple, at);
      };
    }
  }

  private record Reader<T>(Records<T> records, Progress progress, Progress.Source source)
      implements SourceReader<T, NumberSequenceSplit> {

    @Override
    public InputStatus pollNext(ReaderOutput<T> out) {
      return switch (progress.control()) {
        case PAUSE -> InputStatus.NOTHING_AVAILABLE;
        case STOP -> InputStatus.END_OF_INPUT;
        case RUN -> {
          long record = source.next();
          source.emitted().add(1);
          records.emit(record, out);
          yield InputStatus.MORE_AVAILABLE;
        }
      };
    }

    @Override
    public CompletableFuture<Void> isAvailable() {
      return new CompletableFuture<Void>().completeOnTimeout(null, PAUSE_MS, TimeUnit.MILLISECONDS);
    }

    @Override
    public List<NumberSequenceSplit> snapshotState(long checkpoint) {
      String id = Integer.toString(source.index());
      return List.of(new NumberSequenceSplit(id, source.next(), Long.MAX_VALUE - 1));
    }

    @Override
    public void addSplits(List<NumberSequenceSplit> splits) {
      throw new IllegalStateException("a measured job must not restart");
    }

    @Override
    public void start() {}

    @Override
    public void notifyNoMoreSplits() {}

    @Override
    public void close() {}
  }

  @Override
  public SourceReader<T, NumberSequenceSplit> createReader(SourceReaderContext context) {
    Records<T> records = read();
    Progress progress = Progress.of(job);
    int index = context.getIndexOfSubtask();
    return new Reader<>(
        records, progress, progress.source(index, context.currentParallelism(), false));
  }

  @Override
  public Boundedness getBoundedness() {
    return Boundedness.CONTINUOUS_UNBOUNDED;
  }

  @Override
  public SplitEnumerator<NumberSequenceSplit, Collection<NumberSequenceSplit>> createEnumerator(
      SplitEnumeratorContext<NumberSequenceSplit> context) {
    return numbers.createEnumerator(context);
  }

  @Override
  public SplitEnumerator<NumberSequenceSplit, Collection<NumberSequenceSplit>> restoreEnumerator(
      SplitEnumeratorContext<NumberSequenceSplit> context, Collection<NumberSequenceSplit> splits) {
    return numbers.restoreEnumerator(context, splits);
  }

  @Override
  public SimpleVersionedSerializer<NumberSequenceSplit> getSplitSerializer() {
    return numbers.getSplitSerializer();
  }

  @Override
  public SimpleVersionedSerializer<Collection<NumberSequenceSplit>>
      getEnumeratorCheckpointSerializer() {
    return numbers.getEnumeratorCheckpointSerializer();
  }
}
