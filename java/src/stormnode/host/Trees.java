package stormnode.host;

import java.util.Arrays;

/** A spout executor's open trees, each under a small id by which the worker knows it. */
final class Trees<T> {
  /** A tree of one of {@code owner}'s tuples. Its time is zero unless the task is watched. */
  record Tree<T>(T owner, Object messageId, String stream, long openedNanos) {}

  private Object[] byId = new Object[0];

  /** The ids that are not in use, from index {@link #size} on. */
  private int[] freeIds = new int[0];

  private int size;

  int size() {
    return size;
  }

  /** The id that the next tree gets. */
  int nextId() {
    if (size == byId.length) {
      byId = Arrays.copyOf(byId, Math.max(64, 2 * size));
      freeIds = new int[byId.length];
      Arrays.setAll(freeIds, id -> id);
    }
    return freeIds[size];
  }

  void add(Tree<T> tree) {
    int id = nextId();
    byId[id] = tree;
    size++;
  }

  @SuppressWarnings("unchecked")
  Tree<T> remove(int id) {
    Tree<T> tree = (Tree<T>) byId[id];
    byId[id] = null;
    freeIds[--size] = id;
    return tree;
  }
}
