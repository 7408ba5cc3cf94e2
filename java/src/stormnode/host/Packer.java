package stormnode.host;

import com.esotericsoftware.kryo.Kryo;
import com.esotericsoftware.kryo.Serializer;
import com.esotericsoftware.kryo.io.Input;
import com.esotericsoftware.kryo.io.Output;
import com.esotericsoftware.kryo.serializers.DefaultSerializers;
import com.esotericsoftware.kryo.serializers.FieldSerializer;
import java.math.BigDecimal;
import java.time.Instant;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.apache.storm.serialization.SerializationFactory;
import org.apache.storm.spout.CheckPointState.Action;
import org.apache.storm.streams.Pair;
import org.apache.storm.streams.tuple.Tuple10;
import org.apache.storm.streams.tuple.Tuple3;
import org.apache.storm.streams.tuple.Tuple4;
import org.apache.storm.streams.tuple.Tuple5;
import org.apache.storm.streams.tuple.Tuple6;
import org.apache.storm.streams.tuple.Tuple7;
import org.apache.storm.streams.tuple.Tuple8;
import org.apache.storm.streams.tuple.Tuple9;
import org.apache.storm.utils.ListDelegate;
import org.objenesis.strategy.StdInstantiatorStrategy;

/** Packs tuples for other workers with Kryo, as Storm does, and unpacks theirs. For one thread. */
final class Packer {
  /** The worker's limit on a tuple. */
  static final int MAX_BYTES = 16 << 20;

  /** The values that the Streams API sends between its own bolts, and does not register. */
  private static final List<Class<?>> STREAMS_CLASSES =
      List.of(
          Pair.class, Tuple3.class, Tuple4.class, Tuple5.class, Tuple6.class, Tuple7.class,
          Tuple8.class, Tuple9.class, Tuple10.class);

  private final Kryo kryo;
  private final Output output = new Output(256, -1);
  private final Input input = new Input();
  private final ListDelegate delegate = new ListDelegate();

  /** If the topology {@code isMixed}, a bolt can pass on whatever it gets from a built-in. */
  Packer(Map<String, Object> conf, boolean isMixed) {
    kryo = SerializationFactory.getKryo(conf);
    // Storm's own checkpoint spout emits this.
    kryo.register(Action.class, new DefaultSerializers.EnumSerializer(Action.class));
    STREAMS_CLASSES.forEach(this::registerByFields);
    // A metric's data point holds this, unless it has dimensions.
    kryo.register(
        Collections.emptyMap().getClass(), new DefaultSerializers.CollectionsEmptyMapSerializer());
    if (isMixed) {
      kryo.register(BigDecimal.class, new DefaultSerializers.BigDecimalSerializer());
      kryo.register(Instant.class, new InstantSerializer());
    }
  }

  /** Registers a class that has no empty constructor, unless the topology has done so. */
  private <T> void registerByFields(Class<T> type) {
    if (kryo.getClassResolver().getRegistration(type) == null) {
      kryo.register(type, new FieldSerializer<T>(kryo, type))
          .setInstantiator(new StdInstantiatorStrategy().newInstantiatorOf(type));
    }
  }

  /** Packs a tuple into {@link #array}. */
  Packer pack(List<Object> values, String stream) {
    output.setPosition(0);
    delegate.setDelegate(values);
    try {
      kryo.writeObject(output, delegate);
    } catch (RuntimeException e) {
      String cause = String.valueOf(e.getMessage()).lines().findFirst().orElse("");
      throw new IllegalArgumentException(
          "Kryo refuses a tuple of stream `%s` that is for another worker: %s"
              .formatted(stream, cause),
          e);
    }
    if (size() > MAX_BYTES) {
      throw new IllegalArgumentException(
          "a tuple of %d bytes on stream `%s` is over the limit of %d"
              .formatted(size(), stream, MAX_BYTES));
    }
    return this;
  }

  byte[] array() {
    return output.getBuffer();
  }

  int size() {
    return output.position();
  }

  List<Object> unpack(byte[] from, int start, int length) {
    input.setBuffer(from, start, length);
    return kryo.readObject(input, ListDelegate.class).getDelegate();
  }

  /** The Kryo of Storm 2.4 has none. */
  private static final class InstantSerializer extends Serializer<Instant> {
    @Override
    public void write(Kryo kryo, Output output, Instant time) {
      output.writeLong(time.getEpochSecond());
      output.writeInt(time.getNano());
    }

    // The type's parameter differs between releases of Kryo.
    @SuppressWarnings("rawtypes")
    @Override
    public Instant read(Kryo kryo, Input input, Class type) {
      return Instant.ofEpochSecond(input.readLong(), input.readInt());
    }
  }
}
