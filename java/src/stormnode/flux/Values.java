package stormnode.flux;

import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Gives values from JSON the classes that they have when Flux reads them from YAML. */
final class Values {
  private Values() {}

  /** Converts the arguments of a call, in which each map is a list of entries. */
  static List<Object> ofArguments(Object arguments) {
    List<Object> converted = new ArrayList<>();
    ((List<?>) arguments).forEach(argument -> converted.add(ofArgument(argument)));
    return converted;
  }

  static Object ofArgument(Object value) {
    if (value instanceof Map<?, ?> map) {
      Map<Object, Object> converted = new LinkedHashMap<>();
      for (Object entry : (List<?>) map.get("entries")) {
        List<Object> pair = ofArguments(entry);
        converted.put(pair.get(0), pair.get(1));
      }
      return converted;
    }
    return value instanceof List ? ofArguments(value) : ofScalar(value);
  }

  static Map<String, Object> ofConfig(Map<?, ?> config) {
    Map<String, Object> converted = new LinkedHashMap<>();
    config.forEach((key, value) -> converted.put((String) key, ofSetting(value)));
    return converted;
  }

  private static Object ofSetting(Object value) {
    if (value instanceof List<?> list) {
      return new ArrayList<>(list.stream().map(Values::ofSetting).toList());
    }
    return value instanceof Map<?, ?> map ? ofConfig(map) : ofScalar(value);
  }

  private static Object ofScalar(Object value) {
    if (value instanceof Long number && number == number.intValue()) {
      return number.intValue();
    }
    return value instanceof BigDecimal number ? (Object) number.doubleValue() : value;
  }
}
