package stormnode.client;

import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeMap;
import org.apache.storm.Config;
import org.apache.storm.generated.InvalidTopologyException;
import org.apache.storm.serialization.SerializationFactory;
import org.apache.storm.utils.Utils;
import org.apache.storm.utils.WrappedInvalidTopologyException;

/**
 * The Kryo registrations and decorators of a whole topology. Kryo numbers classes in the order of
 * their registration, so every task must have the same ones, whichever component asked for them.
 */
final class KryoSettings {
  /** The serializer of each class, or null for Kryo's own choice. */
  private final Map<String, String> serializers = new TreeMap<>();

  private final Set<String> decorators = new LinkedHashSet<>();

  /** Moves a config's settings here. They replace earlier ones for the same class. */
  void takeFrom(Map<String, Object> conf) {
    for (Object entry : items(conf.remove(Config.TOPOLOGY_KRYO_REGISTER))) {
      if (entry instanceof Map<?, ?> pairs) {
        pairs.forEach((type, with) -> serializers.put((String) type, Objects.toString(with, null)));
      } else {
        serializers.put(String.valueOf(entry), null);
      }
    }
    for (Object decorator : items(conf.remove(Config.TOPOLOGY_KRYO_DECORATORS))) {
      decorators.add(String.valueOf(decorator));
    }
  }

  private static Collection<?> items(Object setting) {
    if (setting == null) {
      return List.of();
    }
    return setting instanceof Collection<?> many ? many : List.of(setting);
  }

  void putInto(Map<String, Object> conf) {
    if (!serializers.isEmpty()) {
      conf.put(Config.TOPOLOGY_KRYO_REGISTER, serializers);
    }
    if (!decorators.isEmpty()) {
      conf.put(Config.TOPOLOGY_KRYO_DECORATORS, new ArrayList<>(decorators));
    }
  }

  /** Fails where a worker would, as it sets Kryo up with the topology's config. */
  void check(Map<String, Object> conf, ClassLoader loader) throws InvalidTopologyException {
    Map<String, Object> whole = new HashMap<>(Utils.readDefaultConfig());
    whole.putAll(conf);
    try {
      // Storm looks classes up on its own class path, which an uploaded jar is not on.
      if (loader == SerializationFactory.class.getClassLoader()) {
        SerializationFactory.getKryo(whole);
      } else if (!Boolean.TRUE.equals(whole.get(Config.TOPOLOGY_SKIP_MISSING_KRYO_REGISTRATIONS))) {
        for (String name : classNames()) {
          Class.forName(name, false, loader);
        }
      }
    } catch (ClassNotFoundException | RuntimeException | LinkageError e) {
      throw new WrappedInvalidTopologyException(
          "Kryo refuses the topology's registrations: " + Failures.explain(e));
    }
  }

  private List<String> classNames() {
    List<String> names = new ArrayList<>(serializers.keySet());
    serializers.values().stream().filter(Objects::nonNull).forEach(names::add);
    names.addAll(decorators);
    return names;
  }
}
