package stormnode.client;

import org.apache.storm.LocalDRPC;
import org.apache.storm.generated.DistributedRPC;
import org.apache.storm.generated.Nimbus;
import org.apache.storm.utils.DRPCClient;
import org.apache.storm.utils.NimbusClient;
import stormnode.client.SubmitService.Classes;

/**
 * What answers Storm's clients in a main's JVM. It is static, since Storm and the main make their
 * clients themselves.
 */
public record Servers(Nimbus.Iface nimbus, DistributedRPC.Iface drpc) {
  private static final int NIMBUS_PORT = 6627;
  private static volatile Servers installed;

  /** The servers of this JVM, which must be that of a main. */
  public static Servers get() {
    if (installed == null) {
      throw new IllegalStateException("only a main of `storm-node jar` or `local` can do this");
    }
    return installed;
  }

  static void install(Session session, boolean isLocal) {
    Nimbus.Iface nimbus = session.nimbus(Classes.ON_CLASS_PATH, NIMBUS_PORT);
    installed = new Servers(nimbus, new DrpcHandler(session.cluster()));
    new DRPCClient.LocalOverride(new LocalDRPC());
    // Mains take this override as the sign of local mode, so a cluster is reached by Transport.
    if (isLocal) {
      new NimbusClient.LocalOverride(nimbus);
    }
  }
}
