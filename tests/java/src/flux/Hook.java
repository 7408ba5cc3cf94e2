package flux;

import common.Folder;
import org.apache.storm.hooks.BaseWorkerHook;

/** Notes the end of its worker. */
public final class Hook extends BaseWorkerHook {
  private static final long serialVersionUID = 1;

  private final Folder folder;

  /** Makes a hook that writes in this folder. */
  public Hook(String folder) {
    this.folder = new Folder(folder);
  }

  @Override
  public void shutdown() {
    folder.note("the worker has stopped");
  }
}
