package peers;

import org.apache.flink.api.common.serialization.SerializationSchema;
import org.apache.flink.configuration.ReadableConfig;
import org.apache.flink.formats.json.JsonFormatFactory;
import org.apache.flink.table.connector.ChangelogMode;
import org.apache.flink.table.connector.format.EncodingFormat;
import org.apache.flink.table.connector.sink.DynamicTableSink;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.factories.DynamicTableFactory;
import org.apache.flink.table.types.DataType;

/**
 * Flink's JSON format, for a result that is updated: a later line of a key replaces the earlier.
 * The changelog formats that come with Flink would also write each row that is replaced.
 */
public final class UpsertJson extends JsonFormatFactory {
  @Override
  public String factoryIdentifier() {
    return "upsert-json";
  }

  @Override
  public EncodingFormat<SerializationSchema<RowData>> createEncodingFormat(
      DynamicTableFactory.Context context, ReadableConfig options) {
    EncodingFormat<SerializationSchema<RowData>> json =
        super.createEncodingFormat(context, options);
    return new EncodingFormat<>() {
      @Override
      public SerializationSchema<RowData> createRuntimeEncoder(
          DynamicTableSink.Context sink, DataType type) {
        return json.createRuntimeEncoder(sink, type);
      }

      @Override
      public ChangelogMode getChangelogMode() {
        return ChangelogMode.upsert();
      }
    };
  }
}
