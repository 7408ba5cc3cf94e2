package stormnode.host;

import static java.nio.ByteOrder.LITTLE_ENDIAN;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.util.Arrays;

/** A growing array of little-endian numbers. It costs less for each than a {@code ByteBuffer}. */
final class Bytes {
  private static final VarHandle SHORTS = view(short[].class);
  private static final VarHandle INTS = view(int[].class);
  private static final VarHandle LONGS = view(long[].class);

  byte[] array = new byte[256];
  int size;

  private static VarHandle view(Class<?> type) {
    return MethodHandles.byteArrayViewVarHandle(type, LITTLE_ENDIAN);
  }

  static int shortAt(byte[] array, int at) {
    return Short.toUnsignedInt((short) SHORTS.get(array, at));
  }

  static int intAt(byte[] array, int at) {
    return (int) INTS.get(array, at);
  }

  static long longAt(byte[] array, int at) {
    return (long) LONGS.get(array, at);
  }

  /** Makes room for so many more bytes. */
  void reserve(int count) {
    if (array.length - size < count) {
      array = Arrays.copyOf(array, Math.max(size + count, 2 * array.length));
    }
  }

  Bytes putByte(int value) {
    reserve(1);
    array[size++] = (byte) value;
    return this;
  }

  Bytes putShort(int value) {
    reserve(2);
    setShort(size, value);
    size += 2;
    return this;
  }

  void setShort(int at, int value) {
    SHORTS.set(array, at, (short) value);
  }

  Bytes putInt(int value) {
    reserve(4);
    setInt(size, value);
    size += 4;
    return this;
  }

  void setInt(int at, int value) {
    INTS.set(array, at, value);
  }

  Bytes putLong(long value) {
    reserve(8);
    LONGS.set(array, size, value);
    size += 8;
    return this;
  }

  /** Appends the first {@code count} bytes of {@code from}, behind that count. */
  void putSized(byte[] from, int count) {
    putInt(count);
    reserve(count);
    System.arraycopy(from, 0, array, size, count);
    size += count;
  }

  void putSized(byte[] from) {
    putSized(from, from.length);
  }
}
