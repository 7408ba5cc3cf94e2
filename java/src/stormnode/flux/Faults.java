package stormnode.flux;

import java.lang.reflect.InvocationTargetException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import stormnode.client.Failures;

/** What is wrong with a blueprint. A fault with no object is one of the whole topology. */
final class Faults {
  private final List<Map<String, Object>> all = new ArrayList<>();

  void add(Integer object, String cause, String suggestion) {
    Map<String, Object> fault = new HashMap<>();
    fault.put("object", object);
    fault.put("cause", cause);
    fault.put("suggestion", suggestion);
    all.add(fault);
  }

  /** Adds an exception. One from the user's own code also prints its trace. */
  void add(Integer object, String what, Throwable failure, String suggestion) {
    String why;
    if (failure instanceof InvocationTargetException
        || failure instanceof ExceptionInInitializerError) {
      failure.getCause().printStackTrace();
      why = Failures.explain(failure.getCause());
    } else if (failure instanceof NoSuchFieldException) {
      why = "it has no public field `" + failure.getMessage() + "`, and no setter for that value";
    } else if (failure instanceof InstantiationException) {
      why = "it is abstract, or has no constructor without arguments";
    } else if (failure.getClass() == IllegalArgumentException.class && failure.getCause() == null) {
      // Flux ends its message with the arguments, of which one may be a password.
      why = String.valueOf(failure.getMessage()).split("(?<= with) arguments ", 2)[0];
      why = why.endsWith(" with") ? why + " these arguments" : why;
    } else {
      why = Failures.explain(failure);
    }
    add(object, what + ": " + why, suggestion);
  }

  List<Map<String, Object>> all() {
    return all;
  }
}
