package commands;

import common.Counting;
import common.Folder;
import common.Sink;
import java.util.List;
import java.util.Map;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.generated.Credentials;
import org.apache.storm.generated.InvalidTopologyException;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.generated.SubmitOptions;
import org.apache.storm.generated.TopologyInitialStatus;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.utils.Utils;

/** Submits that must fail. */
public final class Refused {
  private static final Folder FOLDER = new Folder(".");

  private Refused() {}

  /** With an argument, it lets an exception out. Otherwise it prints each refusal and returns. */
  public static void main(String[] args) throws Exception {
    if (List.of(args).contains("kerberos")) {
      List<String> plugins = List.of("org.apache.storm.security.auth.kerberos.AutoTGT");
      Map<String, Object> conf = Map.of(Config.TOPOLOGY_AUTO_CREDENTIALS, plugins);
      StormSubmitter.submitTopology("refused", conf, topology("default", 0));
    } else if (List.of(args).contains("thread")) {
      StormSubmitter.submitTopology("refused", Map.of(), topology("default", new Thread()));
    }
    attempt("blob", () -> Utils.getClientBlobStore(Utils.readStormConfig()).getBlobMeta("key"));
    submit("blob-map", Map.of(Config.TOPOLOGY_BLOBSTORE_MAP, Map.of("key", Map.of())), null);
    SubmitOptions options = new SubmitOptions(TopologyInitialStatus.ACTIVE);
    options.set_creds(new Credentials(Map.of("ticket", "made up")));
    submit("credentials", Map.of(), options);
    submit("kryo", Map.of(Config.TOPOLOGY_KRYO_REGISTER, List.of("no.such.Value")), null);
    attempt(
        "stream", () -> StormSubmitter.submitTopology("refused", Map.of(), topology("gone", 0)));
  }

  private static StormTopology topology(String stream, Object held) {
    TopologyBuilder builder = new TopologyBuilder();
    builder.setSpout("numbers", new Counting(FOLDER, 1));
    builder.setBolt("holder", new Holder(held)).shuffleGrouping("numbers", stream);
    return builder.createTopology();
  }

  private static void submit(String label, Map<String, Object> conf, SubmitOptions options) {
    StormTopology topology = topology("default", 0);
    attempt(label, () -> StormSubmitter.submitTopology("refused", conf, topology, options));
  }

  private static void attempt(String label, Step step) {
    try {
      step.run();
      System.out.println(label + ": accepted");
    } catch (Exception e) {
      String cause = e instanceof InvalidTopologyException it ? it.get_msg() : e.getMessage();
      System.out.println(label + ": " + cause.replace('\n', ' '));
    }
  }

  private interface Step {
    void run() throws Exception;
  }

  private static final class Holder extends Sink {
    private static final long serialVersionUID = 1;

    @SuppressWarnings("serial")
    private final Object held;

    Holder(Object held) {
      super(FOLDER);
      this.held = held;
    }

    @Override
    public void execute(Tuple input, BasicOutputCollector out) {
      folder.note(held.toString());
    }
  }
}
