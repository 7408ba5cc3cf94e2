package stormnode.host;

import java.util.HashMap;
import java.util.Map;
import org.apache.logging.log4j.Level;
import org.apache.logging.log4j.LogManager;
import org.apache.logging.log4j.Marker;
import org.apache.logging.log4j.core.Logger;
import org.apache.logging.log4j.core.LoggerContext;
import org.apache.logging.log4j.core.filter.AbstractFilter;
import org.apache.logging.log4j.message.Message;

/**
 * Applies the levels that the user has set on a running topology, by the worker's own rule. The
 * level of a thread's component comes first, then that of the longest logger name, then the root's.
 */
final class LogLevels extends AbstractFilter {
  private static final String ROOT = "ROOT";
  private static final ThreadLocal<String> COMPONENT = new InheritableThreadLocal<>();

  /** The filter that is in force, or null while no level is set, which costs a log call nothing. */
  private static LogLevels current;

  private final Map<String, Level> levels = new HashMap<>();

  /** Says that this thread, and those that it starts, work for a component. */
  static void enter(String component) {
    COMPONENT.set(component);
  }

  static synchronized void set(Map<String, Object> levels) {
    LoggerContext context = (LoggerContext) LogManager.getContext(false);
    if (current != null) {
      context.removeFilter(current);
      current = null;
    }
    if (!levels.isEmpty()) {
      current = new LogLevels();
      levels.forEach((name, level) -> current.levels.put(name, Level.toLevel((String) level)));
      context.addFilter(current);
    }
  }

  private Result decide(Logger logger, Level level) {
    Level least = levels.get(COMPONENT.get());
    for (String name = logger.getName(); least == null && !name.isEmpty(); ) {
      least = levels.get(name);
      name = name.substring(0, Math.max(0, name.lastIndexOf('.')));
    }
    least = least == null ? levels.get(ROOT) : least;
    if (least == null) {
      return Result.NEUTRAL;
    }
    return level.isMoreSpecificThan(least) ? Result.ACCEPT : Result.DENY;
  }

  @Override
  public Result filter(Logger logger, Level level, Marker marker, String text, Object... details) {
    return decide(logger, level);
  }

  @Override
  public Result filter(Logger logger, Level level, Marker marker, Object text, Throwable cause) {
    return decide(logger, level);
  }

  @Override
  public Result filter(Logger logger, Level level, Marker marker, Message text, Throwable cause) {
    return decide(logger, level);
  }
}
