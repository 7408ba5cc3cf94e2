package stormnode.host;

import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import org.apache.storm.tuple.MessageId;

/**
 * An input's place in its trees. It is the tuple's message id, since Storm's state serializer takes
 * no subclass of a tuple. It is stored with no trees, which a restart would outdate anyway.
 */
final class Anchor extends MessageId {
  static final long[] NO_ROOTS = {};

  /** The inputs of one run share this array, whose identity says that their acks may be folded. */
  final transient long[] roots;

  final transient long edge;

  /** An index into the bolt's inputs. */
  final transient int input;

  /** Whether it has been acked or failed. Only one thread is meant to do either. */
  transient boolean isSettled;

  /** How many inputs it stands for in the process latency, or zero, and when it was executed. */
  transient int weight;

  transient long executedNanos;

  Anchor(long[] roots, long edge, int input) {
    super(Map.of());
    this.roots = roots;
    this.edge = edge;
    this.input = input;
  }

  @Override
  public Map<Long, Long> getAnchorsToIds() {
    Map<Long, Long> edges = new HashMap<>();
    for (long root : roots) {
      edges.put(root, edge);
    }
    return edges;
  }

  @Override
  public Set<Long> getAnchors() {
    return getAnchorsToIds().keySet();
  }

  @Override
  public boolean equals(Object other) {
    return other instanceof MessageId id && getAnchorsToIds().equals(id.getAnchorsToIds());
  }

  @Override
  public int hashCode() {
    return getAnchorsToIds().hashCode();
  }

  @Override
  public String toString() {
    return getAnchorsToIds().toString();
  }
}
