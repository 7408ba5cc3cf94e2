package common;

import java.util.Map;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseBasicBolt;

/** A basic bolt that emits nothing. */
public abstract class Sink extends BaseBasicBolt {
  private static final long serialVersionUID = 1;

  protected final Folder folder;
  protected transient TopologyContext context;

  /** Makes a bolt that writes in this folder. */
  protected Sink(Folder folder) {
    this.folder = folder;
  }

  @Override
  public void prepare(Map<String, Object> conf, TopologyContext context) {
    this.context = context;
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {}
}
