package stormnode.client;

import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.ObjectInputStream;
import java.io.ObjectStreamClass;
import java.lang.reflect.Modifier;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.storm.generated.ComponentObject;
import org.apache.storm.generated.JavaObject;
import org.apache.storm.generated.JavaObjectArg;
import org.apache.storm.topology.IComponent;

/** Finds the class to show for a Java component, and so checks that a worker can load it. */
final class ComponentClass {
  /** The bolts that Storm puts around a user's own. */
  private static final Set<String> WRAPPERS =
      Set.of(
          "org.apache.storm.coordination.BatchBoltExecutor",
          "org.apache.storm.coordination.CoordinatedBolt",
          "org.apache.storm.topology.BasicBoltExecutor",
          "org.apache.storm.topology.CheckpointTupleForwarder",
          "org.apache.storm.topology.PersistentWindowedBoltExecutor",
          "org.apache.storm.topology.StatefulBoltExecutor",
          "org.apache.storm.topology.StatefulWindowedBoltExecutor",
          "org.apache.storm.topology.WindowedBoltExecutor",
          "org.apache.storm.trident.topology.TridentBoltExecutor");

  /** The parameter type that Storm looks for, for each kind of a constructor's argument. */
  private static final Map<JavaObjectArg._Fields, Class<?>> PARAMETERS =
      Map.of(
          JavaObjectArg._Fields.INT_ARG, Integer.class,
          JavaObjectArg._Fields.LONG_ARG, Long.class,
          JavaObjectArg._Fields.STRING_ARG, String.class,
          JavaObjectArg._Fields.BOOL_ARG, Boolean.class,
          JavaObjectArg._Fields.BINARY_ARG, ByteBuffer.class,
          JavaObjectArg._Fields.DOUBLE_ARG, Double.class);

  private ComponentClass() {}

  static String of(ComponentObject object, ClassLoader loader)
      throws IOException, ReflectiveOperationException {
    if (object.is_set_java_object()) {
      return ofConstructorCall(object.get_java_object(), loader);
    }
    List<Class<?>> classes = classesIn(object.get_serialized_java(), loader);
    if (!WRAPPERS.contains(classes.get(0).getName())) {
      return classes.get(0).getName();
    }
    return classes.stream()
        .filter(it -> IComponent.class.isAssignableFrom(it) && !WRAPPERS.contains(it.getName()))
        .filter(it -> !Modifier.isAbstract(it.getModifiers()))
        .findFirst()
        .orElse(classes.get(0))
        .getName();
  }

  private static String ofConstructorCall(JavaObject call, ClassLoader loader)
      throws ReflectiveOperationException {
    Class<?>[] parameters =
        call.get_args_list().stream()
            .map(argument -> PARAMETERS.get(argument.getSetField()))
            .toArray(Class<?>[]::new);
    Class<?> named = Class.forName(call.get_full_class_name(), false, loader);
    return named.getConstructor(parameters).getName();
  }

  /** Reads a serialized object, and lists its class and then those of all that it holds. */
  private static List<Class<?>> classesIn(byte[] serialized, ClassLoader loader)
      throws IOException, ClassNotFoundException {
    List<Class<?>> classes = new ArrayList<>();
    try (ObjectInputStream input =
        new ObjectInputStream(new ByteArrayInputStream(serialized)) {
          @Override
          protected Class<?> resolveClass(ObjectStreamClass description)
              throws IOException, ClassNotFoundException {
            try {
              classes.add(Class.forName(description.getName(), false, loader));
              return classes.get(classes.size() - 1);
            } catch (ClassNotFoundException e) {
              // No loader has a primitive type.
              return super.resolveClass(description);
            }
          }
        }) {
      if (input.readObject() == null || classes.isEmpty()) {
        throw new IOException("its object is no spout or bolt");
      }
    }
    return classes;
  }
}
