package peers;

import java.util.Arrays;

/** An order event. Its shape is the one that Flink serializes as a POJO, without Kryo. */
public final class Order {
  static final long FIRST_MS = 1_772_323_200_000L;
  static final long WINDOW_MS = 100_000;

  public long order;
  public String seller;
  public String buyer;
  public String item;
  public long quantity;
  public long cents;
  public String currency;
  public String country;
  public double discount;
  public long at;

  /** Reads the job's input. The source sets {@code order} and {@code at}. */
  static Order[] all(Job job) {
    return Arrays.stream(job.lines()).map(Order::parse).toArray(Order[]::new);
  }

  private static Order parse(String line) {
    String[] fields = line.split("\t");
    Order order = new Order();
    order.seller = fields[0];
    order.buyer = fields[1];
    order.item = fields[2];
    order.quantity = Long.parseLong(fields[3]);
    order.cents = Long.parseLong(fields[4]);
    order.currency = fields[5];
    order.country = fields[6];
    order.discount = Double.parseDouble(fields[7]);
    return order;
  }
}
