package stormnode.client;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.net.URLEncoder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.generated.AlreadyAliveException;
import org.apache.storm.generated.AuthorizationException;
import org.apache.storm.generated.InvalidTopologyException;
import org.apache.storm.generated.NotAliveException;
import org.apache.storm.thrift.TApplicationException;
import stormnode.Json;
import stormnode.host.Worker;

/** Runs a user's main as Storm's script does, with Storm's clients turned to the command. */
public final class Launcher {
  private static final int FAILED = 1;
  private static final int INVALID = 2;

  private Launcher() {}

  /** Takes the path of a {@link Session}'s settings, since a command line would show passwords. */
  public static void main(String[] arguments) throws Exception {
    Session session = Session.open(arguments[0]);
    JsonObject settings = session.settings();
    configureStorm(session);
    boolean isLocal = settings.has("host_socket");
    Servers.install(session, isLocal);
    if (isLocal) {
      Worker.listen(Path.of(settings.text("host_socket")));
    }
    Method main = findMain(settings);
    try {
      main.invoke(null, (Object) settings.texts("arguments").toArray(String[]::new));
    } catch (InvocationTargetException | LinkageError e) {
      report(main.getDeclaringClass(), e instanceof InvocationTargetException ? e.getCause() : e);
    }
    if (isLocal) {
      // The answer comes when the topologies have had their time, and have been killed.
      session.cluster().ask(Map.of("type", "main_returned"));
      System.exit(0);
    }
  }

  private static void configureStorm(Session session) throws IOException {
    JsonObject settings = session.settings();
    // Storm copies `storm.options` into a topology's config, but not the keys of this file.
    Map<String, Object> conf = new HashMap<>(settings.object("defaults").fields());
    conf.put(Config.NIMBUS_THRIFT_TRANSPORT_PLUGIN, Transport.class.getName());
    conf.put("nimbus.thrift.client.use.tls", false);
    Path file = session.folder().resolve("storm.yaml");
    // YAML reads JSON, but for the backslash that Storm's writer puts before a slash.
    Files.writeString(file, Json.write(conf).replaceAll("\\\\(/)|(\\\\.)", "$1$2"));
    System.setProperty("storm.conf.file", file.toString());
    System.setProperty("storm.jar", settings.text("jar"));
    System.setProperty(
        "storm.options",
        settings.texts("options").stream()
            .map(option -> URLEncoder.encode(option, UTF_8))
            .collect(Collectors.joining(",")));
  }

  private static Method findMain(JsonObject settings) {
    String jar = settings.text("jar");
    String name = settings.text("class");
    try {
      Class<?> type = Class.forName(name, false, Launcher.class.getClassLoader());
      Method main = type.getMethod("main", String[].class);
      if (!Modifier.isStatic(main.getModifiers())) {
        throw new NoSuchMethodException();
      }
      // As for the `java` command, the class itself need not be public.
      main.setAccessible(true);
      return main;
    } catch (ClassNotFoundException e) {
      throw exit(INVALID, "there is no class " + name + " in " + jar);
    } catch (NoSuchMethodException e) {
      throw exit(INVALID, name + " has no `public static void main(String[])`");
    } catch (LinkageError e) {
      throw exit(INVALID, "cannot load " + name + ": " + Failures.explain(e));
    }
  }

  /** Ends the JVM over an exception of the main. The cluster's own refusal needs no trace. */
  private static void report(Class<?> main, Throwable failure) {
    for (Throwable cause : Failures.chain(failure)) {
      if (cause instanceof InvalidTopologyException e) {
        throw exit(INVALID, e.get_msg());
      } else if (cause instanceof AlreadyAliveException e) {
        throw exit(FAILED, e.get_msg());
      } else if (cause instanceof NotAliveException e) {
        throw exit(FAILED, e.get_msg());
      } else if (cause instanceof AuthorizationException e) {
        throw exit(FAILED, e.get_msg());
      } else if (cause instanceof TApplicationException) {
        throw exit(FAILED, cause.getMessage());
      } else if (isAboutCredentials(cause)) {
        throw exit(INVALID, Description.NO_AUTO_CREDENTIALS);
      }
    }
    failure.printStackTrace();
    throw exit(FAILED, "the main of " + main.getName() + " failed: " + Failures.explain(failure));
  }

  /** Storm's client logs in to Kerberos before it submits, which would then be refused anyway. */
  private static boolean isAboutCredentials(Throwable failure) {
    return Arrays.stream(failure.getStackTrace())
        .filter(frame -> frame.getClassName().equals(StormSubmitter.class.getName()))
        .anyMatch(frame -> frame.getMethodName().equals("populateCredentials"));
  }

  /** Never returns. Its callers throw the result, so that the compiler knows that too. */
  private static Error exit(int status, String message) {
    // A topology's diagnostics bring their own prefix.
    boolean hasPrefix = message.startsWith("error") || message.startsWith("warning");
    System.err.println(hasPrefix ? message : "error: " + message);
    System.exit(status);
    return new AssertionError();
  }
}
