package org.apache.storm;

import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.storm.cluster.IStormClusterState;
import org.apache.storm.generated.ClusterSummary;
import org.apache.storm.generated.Credentials;
import org.apache.storm.generated.GetInfoOptions;
import org.apache.storm.generated.KillOptions;
import org.apache.storm.generated.Nimbus;
import org.apache.storm.generated.NotAliveException;
import org.apache.storm.generated.RebalanceOptions;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.generated.SubmitOptions;
import org.apache.storm.generated.TopologyInfo;
import org.apache.storm.generated.TopologySummary;
import org.apache.storm.thrift.TException;
import org.apache.storm.utils.NimbusClient;
import org.apache.storm.utils.Utils;
import stormnode.client.Servers;

/**
 * Takes the place of the class in Storm's server. Its topologies run on the temporary node of
 * {@code storm-node local}, and their components in this JVM.
 */
@SuppressWarnings("try")
public class LocalCluster implements ILocalCluster {
  private static final long POLL_MILLIS = 100;

  private final Nimbus.Iface nimbus;
  private final Set<String> submitted = ConcurrentHashMap.newKeySet();

  /** Fails unless the main runs in local mode, so that it submits to no real cluster. */
  public LocalCluster() {
    if (!NimbusClient.isLocalOverride()) {
      throw new IllegalStateException("a main that makes a LocalCluster needs `storm-node local`");
    }
    nimbus = Servers.get().nimbus();
  }

  /** A submitted topology. Closing it kills it. */
  public class LocalTopology extends StormTopology implements ILocalTopology {
    private static final long serialVersionUID = 1;

    private final String name;

    LocalTopology(String name, StormTopology topology) {
      super(topology);
      this.name = name;
    }

    @Override
    public void close() throws TException {
      killAndWait(name);
    }
  }

  @Override
  public LocalTopology submitTopology(String name, Map<String, Object> conf, StormTopology topology)
      throws TException {
    return submitTopologyWithOpts(name, conf, topology, null);
  }

  @Override
  public LocalTopology submitTopologyWithOpts(
      String name, Map<String, Object> conf, StormTopology topology, SubmitOptions options)
      throws TException {
    StormSubmitter.submitTopology(name, conf, topology, options);
    submitted.add(name);
    return new LocalTopology(name, topology);
  }

  /** Kills the topologies that were submitted here, and returns when their tasks are closed. */
  @Override
  public void close() throws TException {
    for (String name : submitted) {
      killAndWait(name);
    }
  }

  @Override
  @SuppressWarnings("deprecation")
  public void shutdown() {
    try {
      close();
    } catch (TException e) {
      throw new IllegalStateException(e);
    }
  }

  private void killAndWait(String name) throws TException {
    KillOptions atOnce = new KillOptions();
    atOnce.set_wait_secs(0);
    try {
      nimbus.killTopologyWithOpts(name, atOnce);
      while (true) {
        nimbus.getTopologySummaryByName(name);
        Utils.sleep(POLL_MILLIS);
      }
    } catch (NotAliveException e) {
      submitted.remove(name);
    }
  }

  @Override
  public void uploadNewCredentials(String name, Credentials credentials) throws TException {
    nimbus.uploadNewCredentials(name, credentials);
  }

  @Override
  public void killTopology(String name) throws TException {
    nimbus.killTopology(name);
  }

  @Override
  public void killTopologyWithOpts(String name, KillOptions options) throws TException {
    nimbus.killTopologyWithOpts(name, options);
  }

  @Override
  public void activate(String name) throws TException {
    nimbus.activate(name);
  }

  @Override
  public void deactivate(String name) throws TException {
    nimbus.deactivate(name);
  }

  @Override
  public void rebalance(String name, RebalanceOptions options) throws TException {
    nimbus.rebalance(name, options);
  }

  @Override
  public String getTopologyConf(String id) throws TException {
    return nimbus.getTopologyConf(id);
  }

  @Override
  public StormTopology getTopology(String id) throws TException {
    return nimbus.getTopology(id);
  }

  @Override
  public ClusterSummary getClusterInfo() throws TException {
    return nimbus.getClusterInfo();
  }

  @Override
  public List<TopologySummary> getTopologySummaries() throws TException {
    return nimbus.getTopologySummaries();
  }

  @Override
  public TopologySummary getTopologySummaryByName(String name) throws TException {
    return nimbus.getTopologySummaryByName(name);
  }

  @Override
  public TopologySummary getTopologySummary(String id) throws TException {
    return nimbus.getTopologySummary(id);
  }

  @Override
  public TopologyInfo getTopologyInfo(String id) throws TException {
    return nimbus.getTopologyInfo(id);
  }

  @Override
  public TopologyInfo getTopologyInfoByName(String name) throws TException {
    return nimbus.getTopologyInfoByName(name);
  }

  @Override
  public TopologyInfo getTopologyInfoWithOpts(String id, GetInfoOptions options) throws TException {
    return nimbus.getTopologyInfoWithOpts(id, options);
  }

  @Override
  public TopologyInfo getTopologyInfoByNameWithOpts(String name, GetInfoOptions options)
      throws TException {
    return nimbus.getTopologyInfoByNameWithOpts(name, options);
  }

  @Override
  public IStormClusterState getClusterState() {
    throw new UnsupportedOperationException("storm-node keeps no state in ZooKeeper");
  }

  @Override
  public void advanceClusterTime(int secs) {
    advanceClusterTime(secs, 1);
  }

  @Override
  public void advanceClusterTime(int secs, int step) {
    throw new UnsupportedOperationException("storm-node's LocalCluster has no simulated time");
  }

  /** No topology is tracked, as in a LocalCluster of Storm's that was not built for that. */
  @Override
  public String getTrackedId() {
    return null;
  }
}
