package stormnode.flux;

import java.lang.reflect.Executable;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.storm.Config;
import org.apache.storm.flux.FluxBuilder;
import org.apache.storm.flux.model.BeanDef;
import org.apache.storm.flux.model.ConfigMethodDef;
import org.apache.storm.flux.model.ExecutionContext;
import org.apache.storm.flux.model.ObjectDef;
import org.apache.storm.flux.model.PropertyDef;
import org.apache.storm.flux.model.TopologyDef;
import org.apache.storm.flux.model.TopologySourceDef;
import org.apache.storm.generated.StormTopology;
import stormnode.client.JsonObject;

/**
 * Has Flux build a blueprint's objects. It gives Flux one at a time, so that each fault is found
 * and has its place in the file.
 */
final class ObjectFactory {
  /** No entry of {@code components} has this id, since YAML has no NUL. */
  private static final String UNNAMED = "\0";

  private final List<JsonObject> objects;
  private final Faults faults;
  private final TopologyDef definition = new TopologyDef();
  private final ExecutionContext context;
  private final Map<Integer, Object> built = new HashMap<>();

  ObjectFactory(List<JsonObject> objects, Map<String, Object> config, Faults faults) {
    this.objects = objects;
    this.faults = faults;
    definition.setConfig(config);
    Config copy = FluxBuilder.buildConfig(definition);
    context = new ExecutionContext(definition, copy);
  }

  /** Builds an object, unless one that it needs has failed. */
  void build(int index) {
    JsonObject object = objects.get(index);
    BeanDef bean = new BeanDef();
    bean.setId(object.has("id") ? object.text("id") : UNNAMED);
    definition.setComponents(List.of(bean));
    if (run(index, bean) != null) {
      built.put(index, context.getComponent(bean.getId()));
    }
  }

  /** Builds a topology source, and gives its topology, or null if that fails. */
  StormTopology buildTopology(int index, String method) {
    TopologySourceDef source = new TopologySourceDef();
    source.setMethodName(method);
    definition.setComponents(List.of());
    definition.setTopologySource(source);
    return run(index, source);
  }

  /** Gives an object that has been built, or null if it has failed or is not of that type. */
  <T> T get(int index, Class<T> type) {
    Object object = built.get(index);
    if (object == null || type.isInstance(object)) {
      return type.cast(object);
    }
    String cause = "`%s` is no %s".formatted(object.getClass().getName(), type.getSimpleName());
    faults.add(index, cause, "name a class that implements " + type.getName());
    return null;
  }

  private StormTopology run(int index, ObjectDef target) {
    JsonObject object = objects.get(index);
    List<?> needs = (List<?>) object.fields().get("needs");
    if (!needs.stream().allMatch(it -> built.containsKey(((Number) it).intValue()))) {
      return null;
    }
    String name = object.text("class");
    try {
      define(object, target);
      StormTopology topology = FluxBuilder.buildTopology(context);
      if (topology == null) {
        faults.add(index, "`" + name + "` gives no topology", "have its method return one");
      }
      return topology;
    } catch (ReflectiveOperationException | RuntimeException | LinkageError e) {
      faults.add(index, "cannot build `" + name + "`", e, suggest(name, e));
      return null;
    }
  }

  private static void define(JsonObject object, ObjectDef target) {
    target.setClassName(object.text("class"));
    target.setConstructorArgs(Values.ofArguments(object.fields().get("constructor_args")));
    target.setFactory(object.text("factory"));
    target.setFactoryArgs(Values.ofArguments(object.fields().get("factory_args")));
    target.setProperties(new ArrayList<>());
    for (JsonObject written : object.objects("properties")) {
      PropertyDef property = new PropertyDef();
      property.setName(written.text("name"));
      if (written.has("reference")) {
        property.setRef(written.text("reference"));
      } else {
        property.setValue(Values.ofArgument(written.fields().get("value")));
      }
      target.getProperties().add(property);
    }
    target.setConfigMethods(new ArrayList<>());
    for (JsonObject written : object.objects("methods")) {
      ConfigMethodDef method = new ConfigMethodDef();
      method.setName(written.text("name"));
      method.setArgs(Values.ofArguments(written.fields().get("args")));
      target.getConfigMethods().add(method);
    }
  }

  /** Lists the calls that the class has, of the sort that Flux has not found. */
  private static String suggest(String className, Throwable failure) {
    String message = String.valueOf(failure.getMessage());
    try {
      Class<?> type = Class.forName(className, false, ObjectFactory.class.getClassLoader());
      Stream<? extends Executable> calls =
          failure instanceof InstantiationException || message.contains("suitable constructor")
              ? Arrays.stream(type.getConstructors())
              : Arrays.stream(type.getMethods())
                  .filter(method -> message.contains("method '" + method.getName() + "'"));
      String known = calls.map(ObjectFactory::signature).sorted().collect(Collectors.joining(", "));
      return known.isEmpty() ? "check its arguments, properties and methods" : "it has " + known;
    } catch (ClassNotFoundException | LinkageError e) {
      return "check the class's name, and the jars";
    }
  }

  private static String signature(Executable call) {
    String name = call.getName().substring(call.getName().lastIndexOf('.') + 1);
    return Arrays.stream(call.getParameterTypes())
        .map(Class::getSimpleName)
        .collect(Collectors.joining(", ", "`" + name + "(", ")`"));
  }
}
