package stormnode.client;

import java.util.List;
import java.util.Objects;
import java.util.stream.Stream;

/** Puts the JVM's exceptions in words that say what to do. */
public final class Failures {
  /** A chain of causes may be a loop. */
  private static final int MAX_CAUSES = 32;

  private Failures() {}

  /** The exception, and then each of its causes. */
  static List<Throwable> chain(Throwable failure) {
    return Stream.iterate(failure, Objects::nonNull, Throwable::getCause)
        .limit(MAX_CAUSES)
        .toList();
  }

  /** Says in one line what has gone wrong. */
  public static String explain(Throwable failure) {
    List<Throwable> chain = chain(failure);
    Throwable root = chain.get(chain.size() - 1);
    if (root instanceof ClassNotFoundException) {
      return missingClass(String.valueOf(root.getMessage()));
    }
    if (root instanceof UnsupportedClassVersionError) {
      int version = Runtime.version().feature();
      return "%s. Set JAVA_HOME to a JDK newer than %d, or compile with `--release %d`"
          .formatted(root.getMessage(), version, version);
    }
    if (root instanceof NoSuchMethodException) {
      return "there is no public " + root.getMessage();
    }
    // An outer exception often only repeats its cause, but Kryo's names the class.
    for (Throwable link : chain) {
      if (link == root || !String.valueOf(link.getMessage()).equals(link.getCause().toString())) {
        return link == root ? root.toString() : link + ", caused by " + root;
      }
    }
    return root.toString();
  }

  private static String missingClass(String name) {
    if (name.startsWith("org.apache.storm.LocalCluster")
        || name.equals("org.apache.storm.Testing")) {
      return name + " steers Storm's own daemons, which do not run: use `new LocalCluster()`";
    }
    return "there is no class " + name + " in the jar: add it to the jar, or its own to --jars";
  }
}
