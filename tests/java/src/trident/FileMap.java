package trident;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.ArrayList;
import java.util.List;
import org.apache.storm.trident.state.Serializer;
import org.apache.storm.trident.state.map.IBackingMap;

/** A database that outlives every worker: a folder with one file for each key. */
record FileMap<T>(String folder, Serializer<T> serializer) implements IBackingMap<T> {
  @Override
  public List<T> multiGet(List<List<Object>> keys) {
    List<T> values = new ArrayList<>();
    for (List<Object> key : keys) {
      try {
        values.add(serializer.deserialize(Files.readAllBytes(fileOf(key))));
      } catch (NoSuchFileException e) {
        values.add(null);
      } catch (IOException e) {
        throw new UncheckedIOException(e);
      }
    }
    return values;
  }

  @Override
  public void multiPut(List<List<Object>> keys, List<T> values) {
    try {
      Files.createDirectories(Path.of(folder));
      for (int i = 0; i < keys.size(); i++) {
        Path draft = Files.createTempFile(Path.of(folder), "draft", null);
        Files.write(draft, serializer.serialize(values.get(i)));
        Files.move(draft, fileOf(keys.get(i)), StandardCopyOption.ATOMIC_MOVE);
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private Path fileOf(List<Object> key) {
    return Path.of(folder, key.get(0).toString());
  }
}
