package stormnode.host;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.math.BigDecimal;
import java.math.BigInteger;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.Instant;
import java.time.LocalDate;
import java.time.OffsetDateTime;
import java.time.ZonedDateTime;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.Date;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.TimeUnit;

/**
 * Converts between Java's objects and the engine's values, which built-ins, taps and hot keys read.
 * The encoding is that of {@code runtime/src/value/encoding.rs}.
 */
final class TypedValues {
  private static final int NULL = 0;
  private static final int BOOL = 1;
  private static final int INT = 2;
  private static final int FLOAT = 3;
  private static final int DECIMAL = 4;
  private static final int TIMESTAMP = 5;
  private static final int STRING = 6;
  private static final int BYTES = 7;
  private static final int LIST = 8;
  private static final int MAP = 9;

  /** The tag, and then a number or the start and length of a piece of the batch. */
  static final int SLOT_BYTES = 12;

  private static final int MAX_DEPTH = 63;

  /** This is over the limit of a tuple, which the worker applies. It ends a collection's loop. */
  private static final int MAX_BYTES = 2 * Packer.MAX_BYTES;

  /** The latest values that were encoded, as one list. */
  final Bytes bytes = new Bytes();

  /** The class of the first of them that has no typed form, and so stands as text, or null. */
  Class<?> untyped;

  TypedValues encode(List<Object> values) {
    bytes.size = 0;
    untyped = null;
    write(values, MAX_DEPTH);
    return this;
  }

  private void write(Object value, int depth) {
    if (value instanceof String text) {
      writeSized(STRING, text.getBytes(UTF_8));
    } else if (value == null) {
      bytes.putByte(NULL);
    } else if (value instanceof Number number) {
      writeNumber(number);
    } else if (value instanceof Boolean truth) {
      bytes.putByte(BOOL).putByte(truth ? 1 : 0);
    } else if (value instanceof byte[] array) {
      writeSized(BYTES, array);
    } else if (value instanceof Collection<?> items) {
      writeList(items.toArray(), depth);
    } else if (value instanceof Object[] items) {
      writeList(items, depth);
    } else if (value instanceof Map<?, ?> entries) {
      writeMap(entries, depth);
    } else if (instantOf(value) != null) {
      bytes.putByte(TIMESTAMP).putLong(micros(instantOf(value)));
    } else if (value instanceof Enum<?> constant) {
      write(constant.name(), depth);
    } else if (value instanceof CharSequence
        || value instanceof Character
        || value instanceof UUID
        || value instanceof LocalDate
        || value instanceof java.sql.Date) {
      write(value.toString(), depth);
    } else {
      writeUntyped(value);
    }
  }

  private void writeNumber(Number number) {
    if (number instanceof Long
        || number instanceof Integer
        || number instanceof Short
        || number instanceof Byte
        || number instanceof BigInteger whole && whole.bitLength() < Long.SIZE) {
      bytes.putByte(INT).putLong(number.longValue());
    } else if (number instanceof Double || number instanceof Float) {
      // Widening would turn a float's 0.1 into 0.10000000149.
      double wide = number instanceof Double it ? it : Double.parseDouble(number.toString());
      bytes.putByte(FLOAT).putLong(Double.doubleToLongBits(wide));
    } else if (number instanceof BigDecimal || number instanceof BigInteger) {
      String digits = number instanceof BigDecimal it ? it.toPlainString() : number.toString();
      writeSized(DECIMAL, digits.getBytes(UTF_8));
    } else {
      writeUntyped(number);
    }
  }

  private static Instant instantOf(Object value) {
    if (value instanceof Instant time) {
      return time;
    } else if (value instanceof OffsetDateTime time) {
      return time.toInstant();
    } else if (value instanceof ZonedDateTime time) {
      return time.toInstant();
    }
    // These two subclasses of Date name no instant.
    boolean isPart = value instanceof java.sql.Date || value instanceof java.sql.Time;
    return value instanceof Date time && !isPart ? time.toInstant() : null;
  }

  /** A time out of range stays so, for the worker to reject. */
  private static long micros(Instant time) {
    long whole = TimeUnit.SECONDS.toMicros(time.getEpochSecond());
    return whole == Long.MAX_VALUE ? whole : whole + time.getNano() / 1000;
  }

  private void writeList(Object[] items, int depth) {
    if (isTooMuch(depth)) {
      return;
    }
    bytes.putByte(LIST).putInt(items.length);
    for (Object item : items) {
      write(item, depth - 1);
    }
  }

  private void writeMap(Map<?, ?> map, int depth) {
    if (isTooMuch(depth)) {
      return;
    }
    List<Map.Entry<?, ?>> entries = new ArrayList<>(map.entrySet());
    bytes.putByte(MAP).putInt(entries.size());
    for (Map.Entry<?, ?> entry : entries) {
      bytes.putSized(text(entry.getKey()).getBytes(UTF_8));
      write(entry.getValue(), depth - 1);
    }
  }

  /** Writes a null for a collection that nests too deep, or that comes after too many bytes. */
  private boolean isTooMuch(int depth) {
    boolean isTooMuch = depth == 0 || bytes.size > MAX_BYTES;
    if (isTooMuch) {
      untyped = Collection.class;
      bytes.putByte(NULL);
    }
    return isTooMuch;
  }

  private void writeUntyped(Object value) {
    untyped = untyped == null ? value.getClass() : untyped;
    writeSized(STRING, text(value).getBytes(UTF_8));
  }

  /** A tap must not end a worker whose objects fail to print. */
  private static String text(Object value) {
    try {
      return value instanceof Object[] items ? Arrays.deepToString(items) : "" + value;
    } catch (RuntimeException | StackOverflowError e) {
      return value.getClass().getName();
    }
  }

  private void writeSized(int tag, byte[] content) {
    int room = Math.max(0, MAX_BYTES - bytes.size);
    // What is cut leaves a tuple that is still over the limit.
    bytes.putByte(tag).putSized(content, Math.min(content.length, room));
  }

  /** Reads the slot at this place in a batch, whose text and bytes begin at the other two. */
  static Object readSlot(byte[] batch, int slot, int text, int bytes) {
    long word = Bytes.longAt(batch, slot + 4);
    int start = (int) word;
    int length = (int) (word >>> 32);
    return switch (batch[slot]) {
      case NULL -> null;
      case BOOL -> word != 0;
      case INT -> word;
      case FLOAT -> Double.longBitsToDouble(word);
      case TIMESTAMP -> Instant.EPOCH.plus(word, ChronoUnit.MICROS);
      case DECIMAL -> new BigDecimal(new String(batch, text + start, length, UTF_8));
      case STRING -> new String(batch, text + start, length, UTF_8);
      case BYTES -> Arrays.copyOfRange(batch, bytes + start, bytes + start + length);
      default -> read(ByteBuffer.wrap(batch, bytes + start, length).order(ByteOrder.LITTLE_ENDIAN));
    };
  }

  /** Whether an opaque tuple's slot holds the number of an object, and not a packed tuple. */
  static boolean isNumber(byte[] batch, int slot) {
    return batch[slot] == INT;
  }

  private static Object read(ByteBuffer from) {
    return switch (from.get()) {
      case NULL -> null;
      case BOOL -> from.get() != 0;
      case INT -> from.getLong();
      case FLOAT -> from.getDouble();
      case TIMESTAMP -> Instant.EPOCH.plus(from.getLong(), ChronoUnit.MICROS);
      case DECIMAL -> new BigDecimal(new String(readSized(from), UTF_8));
      case STRING -> new String(readSized(from), UTF_8);
      case BYTES -> readSized(from);
      case LIST -> {
        List<Object> items = new ArrayList<>();
        for (int left = from.getInt(); left > 0; left--) {
          items.add(read(from));
        }
        yield items;
      }
      default -> {
        Map<String, Object> entries = new HashMap<>();
        for (int left = from.getInt(); left > 0; left--) {
          entries.put(new String(readSized(from), UTF_8), read(from));
        }
        yield entries;
      }
    };
  }

  private static byte[] readSized(ByteBuffer from) {
    byte[] content = new byte[from.getInt()];
    from.get(content);
    return content;
  }
}
