package stormnode.trident;

import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.apache.storm.task.IBolt;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.tuple.Tuple;

/**
 * Has the emitter of a Trident spout store what a batch held for all of its partitions at once.
 *
 * <p>Storm writes them one by one. A worker that dies in between leaves a batch that is known for
 * some partitions, which a transactional spout then replays with null for the others. Here the
 * writes wait for the emitter's next emit or ack, before which no other task can depend on them.
 */
final class AtomicEmitter implements IBolt {
  private static final long serialVersionUID = 1L;

  private final transient IBolt emitter;
  private final transient WriteGroup writes = new WriteGroup();

  AtomicEmitter(IBolt emitter) {
    this.emitter = emitter;
  }

  @Override
  public void prepare(Map<String, Object> conf, TopologyContext context, OutputCollector output) {
    emitter.prepare(conf, context, new Output(output));
  }

  @Override
  public void execute(Tuple input) {
    writes.collect(() -> emitter.execute(input));
  }

  @Override
  public void cleanup() {
    emitter.cleanup();
  }

  private final class Output extends OutputCollector {
    Output(OutputCollector output) {
      super(output);
    }

    @Override
    public List<Integer> emit(String stream, Collection<Tuple> anchors, List<Object> values) {
      writes.commit();
      return super.emit(stream, anchors, values);
    }

    @Override
    public void emitDirect(
        int task, String stream, Collection<Tuple> anchors, List<Object> values) {
      writes.commit();
      super.emitDirect(task, stream, anchors, values);
    }

    @Override
    public void ack(Tuple input) {
      writes.commit();
      super.ack(input);
    }
  }
}
