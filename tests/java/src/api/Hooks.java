package api;

import common.Folder;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.storm.Config;
import org.apache.storm.hooks.BaseWorkerHook;
import org.apache.storm.hooks.ITaskHook;
import org.apache.storm.hooks.info.BoltAckInfo;
import org.apache.storm.hooks.info.BoltExecuteInfo;
import org.apache.storm.hooks.info.BoltFailInfo;
import org.apache.storm.hooks.info.EmitInfo;
import org.apache.storm.hooks.info.SpoutAckInfo;
import org.apache.storm.hooks.info.SpoutFailInfo;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.task.WorkerTopologyContext;
import org.apache.storm.task.WorkerUserContext;
import org.apache.storm.topology.TopologyBuilder;

/** A task hook, which notes the first call of each of its methods, and a worker hook. */
public final class Hooks implements ITaskHook {
  private static final String FOLDER_KEY = "test.folder";

  private final Set<String> called = new HashSet<>();
  private Folder folder;
  private String component;

  static void addTo(TopologyBuilder builder, Config config, Folder folder) {
    config.put(FOLDER_KEY, folder.path("").toString());
    config.put(Config.TOPOLOGY_AUTO_TASK_HOOKS, List.of(Hooks.class.getName()));
    config.put(Config.TOPOLOGY_WORKER_CHILDOPTS, "-Xmx300m -XX:+UseSerialGC -Dtest.port=%ID%");
    config.put(Config.TOPOLOGY_CLASSPATH, List.of(folder.path("on-class-path").toString()));
    boolean isOld = Config.class.getResource("task/WorkerUserContext.class") == null;
    builder.addWorkerHook(isOld ? new OfWorker(folder) : OfLaterWorker.of(folder));
  }

  private synchronized void note(String method) {
    if (called.add(method)) {
      folder.note("hook " + component + " " + method);
    }
  }

  @Override
  public void prepare(Map<String, Object> conf, TopologyContext context) {
    folder = new Folder((String) conf.get(FOLDER_KEY));
    component = context.getThisComponentId();
    note("prepare");
  }

  @Override
  public void cleanup() {
    note("cleanup");
  }

  @Override
  public void emit(EmitInfo info) {
    note("emit");
  }

  @Override
  public void spoutAck(SpoutAckInfo info) {
    note("spoutAck");
  }

  @Override
  public void spoutFail(SpoutFailInfo info) {
    note("spoutFail");
  }

  @Override
  public void boltExecute(BoltExecuteInfo info) {
    note("boltExecute");
  }

  @Override
  public void boltAck(BoltAckInfo info) {
    note("boltAck");
  }

  @Override
  public void boltFail(BoltFailInfo info) {
    note("boltFail");
  }

  private static class OfWorker extends BaseWorkerHook {
    private static final long serialVersionUID = 1;

    private final Folder folder;

    OfWorker(Folder folder) {
      this.folder = folder;
    }

    /** Storm 2.4 calls this. */
    public void start(Map<String, Object> conf, WorkerTopologyContext context) {
      boolean knowsPort = context.getThisWorkerPort().equals(Integer.getInteger("test.port"));
      long heapMb = Math.round(Runtime.getRuntime().maxMemory() / 1e8) * 100;
      folder.note("worker started: port in childopts " + knowsPort + ", heap " + heapMb);
      folder.note("class path has it: " + (Hooks.class.getResource("/marker") != null));
    }

    @Override
    public void shutdown() {
      folder.note("worker stopped");
    }
  }

  /** Storm 2.4 cannot load this class. */
  private static final class OfLaterWorker extends OfWorker {
    private static final long serialVersionUID = 1;

    private OfLaterWorker(Folder folder) {
      super(folder);
    }

    static OfWorker of(Folder folder) {
      return new OfLaterWorker(folder);
    }

    @Override
    public void start(Map<String, Object> conf, WorkerUserContext context) {
      start(conf, (WorkerTopologyContext) context);
    }
  }
}
