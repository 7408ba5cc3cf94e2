package stormnode.host;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import stormnode.client.JsonObject;

/**
 * Reads a bolt's batches, as {@code runtime/src/engine/transport/batch.rs} lays them out. A batch
 * is a series of <i>runs</i>, whose tuples share their source, target, stream and roots.
 */
final class Inputs {
  /** Added to a stream's id, it marks a run whose values a Java task has emitted. */
  private static final int OPAQUE = 1 << 30;

  private static final int RUN_BYTES = 16;

  /** One of the bolt's subscriptions, with the positions of the fields that it is grouped by. */
  record Input(int index, Plan.Stream stream, int[] key, Anchor unanchored) {}

  private final Worker worker;
  private final int firstTask;
  private final Map<Integer, Input> byStream = new HashMap<>();

  /** The queue from each task of this worker, by its id, once it has sent a tuple. */
  private final Handoff.End[] handoffs;

  private Packer packer;

  private byte[] batch;
  private long seed;

  /** Where the next run, root and slot are in the batch, and where its other parts begin. */
  private int run;

  private int runsEnd;
  private int root;
  private int slot;
  private int text;
  private int bytes;

  /** The index of the next tuple in the batch. */
  private int tuple;

  private int stream = -1;

  /** What the tuples of the current run share, and how many it has. */
  Input input;

  int source;
  int target;
  long[] roots;
  int tuples;

  Inputs(Worker worker, Plan.Executor executor) {
    this.worker = worker;
    firstTask = executor.firstTask();
    handoffs = new Handoff.End[worker.plan.taskLimit()];
    List<JsonObject> inputs = executor.component().inputs();
    for (int index = 0; index < inputs.size(); index++) {
      int id = inputs.get(index).integer("stream");
      Plan.Stream from = worker.plan.stream(id);
      JsonObject grouping = inputs.get(index).object("grouping");
      List<String> key = grouping.has("fields") ? grouping.texts("fields") : List.of();
      int[] positions = key.stream().mapToInt(from.fields()::indexOf).toArray();
      byStream.putIfAbsent(
          id, new Input(index, from, positions, new Anchor(Anchor.NO_ROOTS, 0, index)));
    }
  }

  void begin(ByteBuffer request) {
    batch = request.array();
    seed = request.getLong();
    run = skipPart(request);
    runsEnd = request.position();
    root = skipPart(request);
    slot = skipPart(request);
    text = skipPart(request);
    bytes = skipPart(request);
    tuple = 0;
  }

  /** Gives the start of the part. */
  private static int skipPart(ByteBuffer request) {
    int length = request.getInt();
    request.position(request.position() + length);
    return request.position() - length;
  }

  /** Moves to the next run that has tuples, if there is one. */
  boolean nextRun() {
    while (run < runsEnd && Bytes.intAt(batch, run + 8) == 0) {
      run += RUN_BYTES;
    }
    if (run == runsEnd) {
      return false;
    }
    source = Bytes.shortAt(batch, run);
    target = Bytes.shortAt(batch, run + 2);
    if (stream != Bytes.intAt(batch, run + 4)) {
      stream = Bytes.intAt(batch, run + 4);
      input = byStream.get(stream & ~OPAQUE);
    }
    tuples = Bytes.intAt(batch, run + 8);
    int count = Bytes.intAt(batch, run + 12);
    roots = count == 0 ? Anchor.NO_ROOTS : new long[count];
    for (int at = 0; at < count; at++) {
      roots[at] = Bytes.longAt(batch, root);
      root += Long.BYTES;
    }
    run += RUN_BYTES;
    return true;
  }

  /** The edge of the next tuple, which is SplitMix64 from the batch's seed. */
  long edge() {
    long id = seed + tuple * 0x9e3779b97f4a7c15L;
    id = (id ^ (id >>> 30)) * 0xbf58476d1ce4e5b9L;
    id = (id ^ (id >>> 27)) * 0x94d049bb133111ebL;
    return id ^ (id >>> 31);
  }

  /** Takes the values of the run's next tuple. */
  List<Object> nextValues() {
    tuple++;
    if ((stream & OPAQUE) == 0) {
      return typedValues();
    }
    boolean isNumber = TypedValues.isNumber(batch, slot);
    long word = Bytes.longAt(batch, slot + 4);
    slot += TypedValues.SLOT_BYTES;
    if (!isNumber) {
      return packer().unpack(batch, bytes + (int) word, (int) (word >>> 32));
    }
    if (handoffs[source] == null) {
      handoffs[source] = worker.handoff(source, firstTask).head;
    }
    return handoffs[source].take(word);
  }

  private List<Object> typedValues() {
    int count = input.stream().fields().size();
    List<Object> values = new ArrayList<>(count);
    for (int at = 0; at < count; at++) {
      values.add(TypedValues.readSlot(batch, slot, text, bytes));
      slot += TypedValues.SLOT_BYTES;
    }
    return values;
  }

  private Packer packer() {
    if (packer == null) {
      packer = worker.newPacker();
    }
    return packer;
  }
}
