//! Makes a Parquet file of rows.
//!
//! A row is its values one after another, in the runtime's tagged form. The types of the columns are
//! fixed only when the file is made, so they fit every value in it.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{
    Compression as Codec, LogicalType, Repetition, TimeUnit, Type as Physical, ZstdLevel,
};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{Type as Schema, TypePtr};
use serde::{Deserialize, Serialize};
use storm_runtime::internal::{read_value, rule, write_value};
use storm_runtime::{ToValue, Value, ValueRef};

use super::cell::{Cell, MAX_SHORT_PRECISION, cast};
use super::shape::Shape;
use crate::output::lines::write_plain;
use crate::{ColumnType, Compression, FileSinkOptions};

/// As many as DuckDB puts in one, and reads on one thread.
const GROUP_ROWS: usize = 122_880;
/// A row group also ends with this many values, so that a wide table takes no more memory.
const GROUP_VALUES: usize = 8 << 20;

const WIDE_BYTES: usize = size_of::<i128>();

/// The columns of the files that a task writes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Table {
    compression: Compression,
    columns: Vec<Column>,
    /// The type of each column in the latest file.
    #[serde(skip)]
    written: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Column {
    name: String,
    shape: Shape,
    /// Whether the options give it a type, which each value must fit.
    is_declared: bool,
}

impl Table {
    pub fn new(options: &FileSinkOptions, names: &[String]) -> Self {
        let column = |name: &String| {
            let declared = options.types.get(name).copied().map(Shape::Single);
            let known = options.input_types.get(name).copied().map(Shape::of);
            let is_declared = declared.is_some();
            Column {
                name: name.clone(),
                shape: declared.or(known).unwrap_or_default(),
                is_declared,
            }
        };
        Self {
            compression: options.compression.unwrap_or(Compression::Snappy),
            columns: names.iter().map(column).collect(),
            written: Vec::new(),
        }
    }

    /// Widens the columns to the types that an earlier instance had found.
    pub fn learn_from(&mut self, earlier: &Self) {
        for column in self.columns.iter_mut().filter(|column| !column.is_declared) {
            let same =
                earlier.columns.iter().filter(|it| it.name == column.name && !it.is_declared);
            same.for_each(|earlier| column.shape.join(&earlier.shape));
        }
    }

    /// Appends a row, or says which value does not fit its declared type.
    #[inline]
    pub fn encode<'a>(
        &mut self,
        value_of: impl Fn(usize) -> ValueRef<'a>,
        row: &mut Vec<u8>,
    ) -> Result<(), String> {
        for (index, column) in self.columns.iter().enumerate() {
            if let Column { name, shape: Shape::Single(declared), is_declared: true } = column
                && cast(value_of(index), *declared).is_none()
            {
                let value = rule::shown(value_of(index));
                return Err(format!(
                    "field {name:?} holds {value}, which does not fit `{declared}`"
                ));
            }
        }
        for (index, column) in self.columns.iter_mut().enumerate() {
            let value = value_of(index);
            if !column.is_declared {
                column.shape.add(value);
            }
            write_value(value, row);
        }
        Ok(())
    }

    /// Notes that a file is made now, and describes each column that it gives a new type.
    pub fn take_changes(&mut self) -> Vec<String> {
        let types: Vec<_> = self.columns.iter().map(|column| column.shape.to_string()).collect();
        let earlier = std::mem::replace(&mut self.written, types);
        let all = self.columns.iter().zip(earlier).zip(&self.written);
        let changed = all.filter(|((_, old), new)| old != *new).map(|((column, old), new)| {
            format!(
                "column {:?} is {old} in earlier parts, and {new} from now on: read them with \
                 `union_by_name`, and give the column a type in `types`",
                column.name
            )
        });
        changed.collect()
    }

    /// Makes the file of these rows.
    pub fn pack(&self, rows: &[Arc<[u8]>]) -> Result<Vec<u8>> {
        let mut buffers = Vec::new();
        let mut nodes = Vec::new();
        let mut fields = Vec::new();
        for Column { name, shape, .. } in &self.columns {
            let (node, field) = Node::new(name, shape, false, &mut buffers)?;
            nodes.push(node);
            fields.push(field);
        }
        let schema = Schema::group_type_builder("schema").with_fields(fields).build()?;
        let mut file =
            SerializedFileWriter::new(Vec::new(), schema.into(), self.properties()?.into())?;
        let group_rows = GROUP_ROWS.min(GROUP_VALUES / buffers.len().max(1));
        let mut count = 0;
        for chunk in rows {
            let mut rest = &chunk[..];
            while !rest.is_empty() {
                for node in &nodes {
                    let value = read_value(&mut rest).ok_or_else(malformed)?;
                    node.add(value, Levels::default(), &mut buffers).ok_or_else(malformed)?;
                }
                count += 1;
                if count == group_rows {
                    write_group(&mut file, &mut buffers)?;
                    count = 0;
                }
            }
        }
        if count > 0 {
            write_group(&mut file, &mut buffers)?;
        }
        file.into_inner()
    }

    fn properties(&self) -> Result<WriterProperties> {
        let codec = match self.compression {
            Compression::None => Codec::UNCOMPRESSED,
            Compression::Gzip => Codec::GZIP(Default::default()),
            Compression::Lz4 => Codec::LZ4_RAW,
            Compression::Snappy => Codec::SNAPPY,
            Compression::Zstd => Codec::ZSTD(ZstdLevel::try_new(3)?),
        };
        let properties = WriterProperties::builder()
            .set_compression(codec)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            // A column with more different values than fit this is quicker to write plain.
            .set_dictionary_page_size_limit(128 << 10);
        Ok(properties.build())
    }
}

fn malformed() -> ParquetError {
    ParquetError::General("the rows of a part do not fit its columns".into())
}

fn write_group(file: &mut SerializedFileWriter<Vec<u8>>, buffers: &mut [Buffer]) -> Result<()> {
    let mut group = file.next_row_group()?;
    for buffer in buffers {
        let mut column = group.next_column()?.ok_or_else(malformed)?;
        buffer.drain_into(column.untyped())?;
        column.close()?;
    }
    group.close().map(drop)
}

/// Where a value stands, in the terms of Dremel.
#[derive(Clone, Copy, Default)]
struct Levels {
    /// How many of the fields around it are there.
    definition: i16,
    /// The depth of the list of which it is a later item, or 0 if it starts its row.
    repetition: i16,
    /// How many lists it is in.
    lists: i16,
}

/// Takes a value apart, into the buffers of its leaf columns.
enum Node {
    Leaf(usize),
    List(Box<Node>),
    Struct(Vec<(String, Node)>),
}

impl Node {
    /// Makes the node and the schema of a field, and adds a buffer for each of its leaves.
    fn new(
        name: &str,
        shape: &Shape,
        is_in_list: bool,
        buffers: &mut Vec<Buffer>,
    ) -> Result<(Self, TypePtr)> {
        let group = Schema::group_type_builder(name).with_repetition(Repetition::OPTIONAL);
        let (node, schema) = match (shape.column_type(), shape) {
            (Some(column_type), _) => {
                buffers.push(Buffer::new(column_type, is_in_list));
                (Self::Leaf(buffers.len() - 1), leaf_schema(name, column_type)?)
            }
            (None, Shape::List(item)) => {
                let (node, element) = Self::new("element", item, true, buffers)?;
                let list = Schema::group_type_builder("list").with_repetition(Repetition::REPEATED);
                let list = list.with_fields(vec![element]).build()?;
                let group = group.with_logical_type(Some(LogicalType::List));
                (Self::List(node.into()), group.with_fields(vec![list.into()]).build()?)
            }
            (None, Shape::Map(shapes)) => {
                let mut nodes = Vec::new();
                let mut fields = Vec::new();
                for (key, shape) in shapes {
                    let (node, field) = Self::new(key, shape, is_in_list, buffers)?;
                    nodes.push((key.clone(), node));
                    fields.push(field);
                }
                (Self::Struct(nodes), group.with_fields(fields).build()?)
            }
            (None, _) => return Err(malformed()),
        };
        Ok((node, schema.into()))
    }

    #[inline]
    fn add(&self, value: ValueRef<'_>, at: Levels, buffers: &mut [Buffer]) -> Option<()> {
        match self {
            Self::Leaf(index) => buffers[*index].add(value, at),
            _ => self.add_nested(&value.into(), at, buffers),
        }
    }

    fn add_nested(&self, value: &Value, at: Levels, buffers: &mut [Buffer]) -> Option<()> {
        let inside = Levels { definition: at.definition + 1, ..at };
        match (self, value) {
            (Self::Leaf(index), _) => buffers[*index].add(value.to_value_ref(), at)?,
            (_, Value::Null) => self.add_absent(at, buffers),
            (Self::List(node), Value::List(items)) if items.is_empty() => {
                node.add_absent(inside, buffers);
            }
            (Self::List(node), Value::List(items)) => {
                let mut at = Levels { definition: at.definition + 2, lists: at.lists + 1, ..at };
                for item in items {
                    node.add_nested(item, at, buffers)?;
                    at.repetition = at.lists;
                }
            }
            (Self::Struct(nodes), Value::Map(entries)) => {
                for (key, node) in nodes {
                    node.add_nested(entries.get(key).unwrap_or(&Value::Null), inside, buffers)?;
                }
            }
            _ => return None,
        }
        Some(())
    }

    fn add_absent(&self, at: Levels, buffers: &mut [Buffer]) {
        match self {
            Self::Leaf(index) => buffers[*index].add_levels(at.definition, at.repetition),
            Self::List(node) => node.add_absent(at, buffers),
            Self::Struct(nodes) => nodes.iter().for_each(|(_, node)| node.add_absent(at, buffers)),
        }
    }
}

fn leaf_schema(name: &str, column_type: ColumnType) -> Result<Schema> {
    let of = |physical, logical| {
        Schema::primitive_type_builder(name, physical)
            .with_repetition(Repetition::OPTIONAL)
            .with_logical_type(logical)
    };
    let builder = match column_type {
        ColumnType::Text => of(Physical::BYTE_ARRAY, Some(LogicalType::String)),
        ColumnType::Json => of(Physical::BYTE_ARRAY, Some(LogicalType::Json)),
        ColumnType::Bytes => of(Physical::BYTE_ARRAY, None),
        ColumnType::Integer => of(Physical::INT64, None),
        ColumnType::Float => of(Physical::DOUBLE, None),
        ColumnType::Boolean => of(Physical::BOOLEAN, None),
        ColumnType::Date => of(Physical::INT32, Some(LogicalType::Date)),
        ColumnType::Timestamp => {
            of(Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MICROS)))
        }
        ColumnType::Decimal { precision, scale } => {
            let logical = Some(LogicalType::decimal(scale.into(), precision.into()));
            let builder = match precision <= MAX_SHORT_PRECISION {
                true => of(Physical::INT64, logical),
                false => of(Physical::FIXED_LEN_BYTE_ARRAY, logical).with_length(WIDE_BYTES as i32),
            };
            builder.with_precision(precision.into()).with_scale(scale.into())
        }
    };
    builder.build()
}

/// The values of one leaf column in a row group. Its type says which of the lists it uses.
struct Buffer {
    column_type: ColumnType,
    definitions: Vec<i16>,
    /// It is `None` outside any list.
    repetitions: Option<Vec<i16>>,
    booleans: Vec<bool>,
    integers: Vec<i64>,
    floats: Vec<f64>,
    /// The bytes of all values, end to end, and where each ends.
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Buffer {
    fn new(column_type: ColumnType, is_in_list: bool) -> Self {
        Self {
            column_type,
            definitions: Vec::new(),
            repetitions: is_in_list.then(Vec::new),
            booleans: Vec::new(),
            integers: Vec::new(),
            floats: Vec::new(),
            bytes: Vec::new(),
            ends: Vec::new(),
        }
    }

    #[inline]
    fn add_levels(&mut self, definition: i16, repetition: i16) {
        self.definitions.push(definition);
        if let Some(repetitions) = &mut self.repetitions {
            repetitions.push(repetition);
        }
    }

    #[inline]
    fn add(&mut self, value: ValueRef<'_>, at: Levels) -> Option<()> {
        let cell = cast(value, self.column_type)?;
        self.add_levels(at.definition + i16::from(!matches!(cell, Cell::Null)), at.repetition);
        match cell {
            Cell::Null => {}
            Cell::Boolean(boolean) => self.booleans.push(boolean),
            Cell::Integer(integer) => self.integers.push(integer),
            Cell::Float(float) => self.floats.push(float),
            Cell::Wide(digits) => self.add_bytes(|out| out.extend(digits.to_be_bytes())),
            Cell::Bytes(bytes) => self.add_bytes(|out| out.extend_from_slice(bytes)),
            Cell::Plain => self.add_bytes(|out| write_plain(value, out)),
            Cell::Json => self.add_bytes(|out| value.write_json(out)),
        }
        Some(())
    }

    #[inline]
    fn add_bytes(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.bytes);
        self.ends.push(self.bytes.len());
    }

    fn drain_into(&mut self, writer: &mut ColumnWriter<'_>) -> Result<()> {
        let room = Vec::with_capacity(self.bytes.len());
        let bytes = Bytes::from(std::mem::replace(&mut self.bytes, room));
        let mut start = 0;
        let arrays = self
            .ends
            .iter()
            .map(|&end| ByteArray::from(bytes.slice(std::mem::replace(&mut start, end)..end)));
        let defs = Some(&self.definitions[..]);
        let reps = self.repetitions.as_deref();
        match writer {
            ColumnWriter::BoolColumnWriter(to) => to.write_batch(&self.booleans, defs, reps),
            ColumnWriter::Int64ColumnWriter(to) => to.write_batch(&self.integers, defs, reps),
            ColumnWriter::DoubleColumnWriter(to) => to.write_batch(&self.floats, defs, reps),
            ColumnWriter::Int32ColumnWriter(to) => {
                let days = self.integers.iter().map(|day| *day as i32);
                to.write_batch(&Vec::from_iter(days), defs, reps)
            }
            ColumnWriter::ByteArrayColumnWriter(to) => {
                to.write_batch(&Vec::from_iter(arrays), defs, reps)
            }
            ColumnWriter::FixedLenByteArrayColumnWriter(to) => {
                to.write_batch(&Vec::from_iter(arrays.map(FixedLenByteArray::from)), defs, reps)
            }
            _ => Err(malformed()),
        }?;
        self.definitions.clear();
        self.repetitions.iter_mut().for_each(Vec::clear);
        self.booleans.clear();
        self.integers.clear();
        self.floats.clear();
        self.ends.clear();
        Ok(())
    }
}
