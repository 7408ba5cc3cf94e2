package peers;

import org.apache.storm.generated.StormTopology;
import org.apache.storm.topology.BoltDeclarer;
import org.apache.storm.topology.IRichBolt;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.tuple.Fields;

/** Wires up each workload. */
final class Topologies {
  private final TopologyBuilder builder = new TopologyBuilder();
  private final Job job;

  private Topologies(Job job) {
    this.job = job;
  }

  static StormTopology of(Job job) {
    Topologies topology = new Topologies(job);
    topology.wire();
    return topology.builder.createTopology();
  }

  private void wire() {
    if (job.workload().equals("probe")) {
      builder.setSpout("spout", new Probe.Numbers(job));
      builder.setBolt("sink", new Probe.Arrivals(job), job.workers()).allGrouping("spout");
      return;
    }
    builder.setSpout("spout", new InputSpout(job), job.spouts());
    switch (job.workload()) {
      case "identity", "python" -> {
        boolean python = job.workload().equals("python");
        shuffled("spout", "pass", python ? new Bolts.Python(job) : new Bolts.Identity(job));
        shuffled("pass", "sink", new Bolts.LineSink(job));
      }
      case "wordcount" -> {
        shuffled("spout", "split", new Bolts.Split(job));
        bolt("split", "count", new Bolts.Count(job)).fieldsGrouping("split", new Fields("word"));
      }
      case "orders" -> {
        bolt("spout", "window", new Bolts.Window(job))
            .fieldsGrouping("spout", new Fields("seller"))
            .allGrouping("spout", InputSpout.TIME);
        shuffled("window", "sink", new Bolts.TotalsSink(job));
      }
      default -> throw new IllegalArgumentException("no such workload: " + job.workload());
    }
  }

  private BoltDeclarer bolt(String from, String name, IRichBolt bolt) {
    BoltDeclarer declarer = builder.setBolt(name, bolt, job.parallelism());
    // The Python job has no batches.
    boolean nudged = !job.workload().equals("python");
    return nudged ? declarer.allGrouping(from, InputSpout.NUDGE) : declarer;
  }

  private void shuffled(String from, String name, IRichBolt bolt) {
    if (job.localShuffle()) {
      bolt(from, name, bolt).localOrShuffleGrouping(from);
    } else {
      bolt(from, name, bolt).shuffleGrouping(from);
    }
  }
}
