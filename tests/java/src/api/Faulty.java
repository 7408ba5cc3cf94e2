package api;

import common.Counting;
import common.Folder;
import common.Sink;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;
import org.apache.storm.utils.Utils;

/** A bolt that breaks in the way that a file's name asks for, and takes that file away. */
public final class Faulty extends Sink {
  private static final long serialVersionUID = 1;
  private static final List<Object> HOARD = new ArrayList<>();

  private Faulty(Folder folder) {
    super(folder);
  }

  /** Takes the folder to look in. */
  public static void main(String[] args) throws Exception {
    Folder folder = new Folder(args[0]);
    TopologyBuilder builder = new TopologyBuilder();
    builder.setSpout("numbers", new Counting(folder, Integer.MAX_VALUE)).setMaxSpoutPending(1);
    builder.setBolt("faulty", new Faulty(folder)).shuffleGrouping("numbers");
    builder.setBolt("behind", new Behind(folder), 2).allGrouping("faulty");
    Config config = new Config();
    config.setNumWorkers(2);
    StormSubmitter.submitTopology("faulty", config, builder.createTopology());
  }

  private boolean isAsked(String fault) {
    return folder.path(fault).toFile().delete();
  }

  @Override
  public void execute(Tuple input, BasicOutputCollector out) {
    Utils.sleep(20);
    if (isAsked("throw")) {
      throw new IllegalStateException("thrown on purpose", new ArithmeticException("the cause"));
    } else if (isAsked("emit-unknown")) {
      out.emit(new Values(new Unregistered()));
    } else if (isAsked("fill-heap")) {
      while (true) {
        HOARD.add(new byte[1 << 20]);
      }
    } else if (isAsked("fill-memory")) {
      for (int megabytes = 0; megabytes < 600; megabytes++) {
        HOARD.add(ByteBuffer.allocateDirect(1 << 20));
      }
    }
    out.emit(new Values(input.getValue(0)));
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {
    declarer.declare(new Fields("value"));
  }

  private static final class Unregistered {}

  private static final class Behind extends Sink {
    private static final long serialVersionUID = 1;

    Behind(Folder folder) {
      super(folder);
    }

    @Override
    public void execute(Tuple input, BasicOutputCollector out) {
      folder.append("sink", input.getValue(0).toString());
    }
  }
}
