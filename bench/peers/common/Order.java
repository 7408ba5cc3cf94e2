package peers;

import java.util.Arrays;

/** The eight fields of an order that are in the input. A source adds its number and its time. */
record Order(
    String seller,
    String buyer,
    String item,
    long quantity,
    long cents,
    String currency,
    String country,
    double discount) {
  static final long FIRST_MS = 1_772_323_200_000L;
  static final long WINDOW_MS = 100_000;

  static Order[] all(Job job) {
    return Arrays.stream(job.lines()).map(Order::parse).toArray(Order[]::new);
  }

  private static Order parse(String line) {
    String[] fields = line.split("\t");
    return new Order(fields[0], fields[1], fields[2], Long.parseLong(fields[3]),
        Long.parseLong(fields[4]), fields[5], fields[6], Double.parseDouble(fields[7]));
  }
}
