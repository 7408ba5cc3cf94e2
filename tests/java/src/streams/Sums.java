package streams;

import common.Counting;
import common.Folder;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.streams.Pair;
import org.apache.storm.streams.StreamBuilder;
import org.apache.storm.streams.tuple.Tuple3;

/** A topology of the Streams API, whose own kinds of value go from one worker to another. */
public final class Sums {
  private Sums() {}

  /** Takes the folder in which it notes the running sum of each key. */
  public static void main(String[] args) throws Exception {
    Folder folder = new Folder(args[0]);
    StreamBuilder builder = new StreamBuilder();
    builder
        .newStream(new Counting(folder, 100))
        .map(it -> new Tuple3<>(Pair.of(it.getString(1), it.getInteger(0)), "unused", 0))
        .repartition(2)
        .mapToPair(it -> it.value1)
        .reduceByKey(Integer::sum)
        .forEach(sum -> folder.note("sum " + sum.getFirst() + " " + sum.getSecond()));
    Config config = new Config();
    config.setNumWorkers(2);
    StormSubmitter.submitTopology("sums", config, builder.build());
  }
}
