package stormnode.client;

import java.io.IOException;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.List;
import org.apache.storm.generated.AlreadyAliveException;
import org.apache.storm.generated.AuthorizationException;
import org.apache.storm.generated.InvalidTopologyException;
import org.apache.storm.generated.Nimbus;
import org.apache.storm.generated.NotAliveException;
import org.apache.storm.thrift.TApplicationException;
import org.apache.storm.thrift.TException;
import stormnode.client.Cluster.Refusal;

/**
 * Nimbus's interface, whose methods differ between Storm's releases. A call goes to the method of
 * the same signature in one of the services, and is refused by name if there is none.
 */
final class NimbusHandler implements InvocationHandler {
  private final List<Object> services;

  private NimbusHandler(List<Object> services) {
    this.services = services;
  }

  /** Makes a Nimbus that says that it listens on {@code port}. */
  static Nimbus.Iface create(Cluster cluster, SubmitService submits, int port) {
    List<Object> services =
        List.of(
            submits,
            new ControlService(cluster),
            new ClusterService(cluster, port),
            new TopologyService(cluster));
    Class<?>[] interfaces = {Nimbus.Iface.class};
    ClassLoader loader = Nimbus.class.getClassLoader();
    return (Nimbus.Iface) Proxy.newProxyInstance(loader, interfaces, new NimbusHandler(services));
  }

  @Override
  public Object invoke(Object proxy, Method call, Object[] arguments) throws Throwable {
    if (call.getDeclaringClass() == Object.class) {
      return call.invoke(this, arguments);
    }
    for (Object service : services) {
      try {
        Method method =
            service.getClass().getDeclaredMethod(call.getName(), call.getParameterTypes());
        return method.invoke(service, arguments);
      } catch (NoSuchMethodException e) {
        continue;
      } catch (InvocationTargetException e) {
        throw asDeclared(call, e.getCause());
      }
    }
    String refusal = "Nimbus's " + call.getName() + " is not served";
    if (call.getName().contains("Blob")) {
      refusal += ", since " + Description.NO_BLOBS;
    } else if (call.getName().contains("Credentials")) {
      refusal += ", since " + Description.NO_CREDENTIALS;
    } else {
      refusal += " by storm-node";
    }
    throw new TApplicationException(TApplicationException.UNKNOWN_METHOD, refusal);
  }

  /** Thrift keeps the message only of a declared exception, or of an application's. */
  private static TException asDeclared(Method call, Throwable failure) {
    String message = failure.getMessage();
    TException fitting = null;
    if (failure instanceof Refusal refusal) {
      fitting = ofStatus(refusal.status, message);
    } else if (failure instanceof InvalidTopologyException invalid) {
      message = invalid.get_msg();
      fitting = new InvalidTopologyException(message);
    } else if (failure instanceof AlreadyAliveException alive) {
      return alive;
    } else if (!(failure instanceof IOException)) {
      message = call.getName() + " failed: " + Failures.explain(failure);
    }
    if (fitting != null && List.of(call.getExceptionTypes()).contains(fitting.getClass())) {
      return fitting;
    }
    return new TApplicationException(TApplicationException.INTERNAL_ERROR, message);
  }

  private static TException ofStatus(int status, String message) {
    return switch (status) {
      case Refusal.INVALID, Refusal.CONFLICT -> new InvalidTopologyException(message);
      case Refusal.FORBIDDEN -> new AuthorizationException(message);
      case Refusal.NOT_FOUND -> new NotAliveException(message);
      default -> null;
    };
  }
}
