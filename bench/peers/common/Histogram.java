package peers;

import java.util.StringJoiner;
import java.util.concurrent.atomic.AtomicLongArray;

/** Counts microseconds in buckets at most 1/32 wide. Each is reported by its lower bound. */
final class Histogram {
  private static final int BITS = 5;
  private final AtomicLongArray counts = new AtomicLongArray(Long.SIZE << BITS);

  void add(long micros) {
    int shift = Math.max(0, Long.SIZE - Long.numberOfLeadingZeros(micros) - BITS - 1);
    counts.incrementAndGet((shift << BITS) + (int) (micros >> shift));
  }

  String toJson() {
    StringJoiner json = new StringJoiner(",", "[", "]");
    for (int bucket = 0; bucket < counts.length(); bucket++) {
      long count = counts.get(bucket);
      if (count > 0) {
        int shift = Math.max(0, (bucket >> BITS) - 1);
        long micros = (long) (bucket - (shift << BITS)) << shift;
        json.add("[" + micros + "," + count + "]");
      }
    }
    return json.toString();
  }
}
