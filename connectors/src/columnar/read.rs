//! Reads the wanted columns of a Parquet file, a row group at a time, and fetches no others.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use parquet::column::reader::get_column_reader;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length, SerializedPageReader};
use storm_runtime::internal::{read_value, write_value};
use storm_runtime::{ToValue, Value, ValueRef};

use super::assemble::Node;
use super::leaf::{Leaf, Meaning};
use crate::objects::window::{Fetch, Window};
use crate::output::template::NO_VALUE;
use crate::record::{Schema, fold};

const MAGIC: &[u8] = b"PAR1";
/// How much of a file's end is fetched in the hope that its whole footer is there.
const TAIL_BYTES: u64 = 64 << 10;
const MAX_FOOTER_BYTES: u64 = 128 << 20;

const BATCH_ROWS: usize = 1024;
/// How much is fetched ahead for all columns together, and for one at least and at most.
const AHEAD_BYTES: u64 = 64 << 20;
const COLUMN_AHEAD_BYTES: (u64, u64) = (64 << 10, 8 << 20);

/// Where a field's values come from.
enum Origin {
    /// A column of the file, with the indexes of its leaves.
    Column(Node, Vec<usize>),
    /// The name of a folder, or nowhere.
    Fixed(Value),
}

pub enum Row<'a> {
    /// The row's values, one after another.
    Values(&'a [u8]),
    /// Those of its fields that can be shown, and why it is bad.
    Bad(Value, String),
}

pub struct ParquetFile {
    fetch: Fetch,
    size: u64,
    metadata: ParquetMetaData,
    origins: Vec<Origin>,
}

impl ParquetFile {
    /// Reads the footer, and finds the column of each field. An error's text follows the file's name.
    pub fn open(fetch: Fetch, size: u64, name: &str, schema: &Schema) -> Result<Self, String> {
        let metadata = read_footer(&fetch, size)?;
        let described = metadata.file_metadata().schema_descr();
        let columns = described.root_schema().get_fields();
        let mut origins = Vec::new();
        for field in &schema.fields {
            let names = || columns.iter().map(|column| column.name());
            let exact = names().position(|name| name == field.name);
            let folded = fold(&field.name);
            let alike = names().enumerate().filter(|(_, name)| fold(name) == folded);
            let alike: Vec<_> = alike.map(|(index, _)| index).collect();
            let column = exact.or(alike.first().copied().filter(|_| alike.len() == 1));
            origins.push(match (column, folder_value(name, &field.name)) {
                (Some(column), _) => {
                    let node = Node::of_column(&columns[column]);
                    let node = node.map_err(|why| format!("column {:?}: {why}", field.name))?;
                    let leaves = 0..described.num_columns();
                    let leaves = leaves.filter(|it| described.get_column_root_idx(*it) == column);
                    Origin::Column(node, leaves.collect())
                }
                (None, Some(value)) => Origin::Fixed(value),
                (None, None) if field.is_optional => Origin::Fixed(Value::Null),
                (None, None) => {
                    let names: Vec<_> = names().take(50).collect();
                    return Err(format!(
                        "it has no column {:?} among {names:?}: list that under `optional` if files \
                         may lack it",
                        field.name
                    ));
                }
            });
        }
        Ok(Self { fetch, size, metadata, origins })
    }

    pub fn row_groups(&self) -> usize {
        self.metadata.num_row_groups()
    }

    /// How many rows come before a row group.
    pub fn rows_before(&self, group: usize) -> u64 {
        let earlier = self.metadata.row_groups()[..group].iter();
        earlier.fold(0, |rows: u64, it| rows.saturating_add(it.num_rows().max(0) as u64))
    }

    /// Whether the field at `index` is a column of times that name no zone.
    pub fn has_local_times(&self, index: usize) -> bool {
        let columns = self.metadata.file_metadata().schema_descr().columns();
        let Origin::Column(node, leaves) = &self.origins[index] else { return false };
        let meaning = leaves.first().map(|leaf| Meaning::of(&columns[*leaf]));
        node.is_leaf() && matches!(meaning, Some(Meaning::Timestamp { is_local: true, .. }))
    }

    /// Shows the rows of a group after the first `skip`, until `take` returns false. The times of each
    /// field for which `is_local` holds are in the schema's zone.
    pub fn read(
        &self,
        group: usize,
        skip: u64,
        schema: &Schema,
        is_local: &[bool],
        mut take: impl FnMut(Row<'_>) -> bool,
    ) -> Result<(), String> {
        let mut columns = self.open_columns(group).map_err(explain)?;
        let rows = self.metadata.row_group(group).num_rows().max(0) as u64;
        let mut row = Vec::new();
        for first in (0..rows).step_by(BATCH_ROWS) {
            let count = (rows - first).min(BATCH_ROWS as u64);
            for leaf in columns.iter_mut().flatten() {
                if leaf.read_batch(count as usize).map_err(explain)? as u64 != count {
                    return Err("a column has fewer rows than its row group".into());
                }
            }
            for number in first..first + count {
                let faults = self.read_row(&mut columns, schema, is_local, &mut row);
                let found = match faults.first() {
                    _ if number < skip => continue,
                    None => Row::Values(&row),
                    Some(first) => Row::Bad(record_of(&row, schema, &faults), first.cause.clone()),
                };
                if !take(found) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Opens the leaves of each field.
    fn open_columns(&self, group: usize) -> Result<Vec<Vec<Leaf>>, ParquetError> {
        let group = self.metadata.row_group(group);
        let leaves_of = |origin: &Origin| match origin {
            Origin::Column(_, leaves) => leaves.clone(),
            Origin::Fixed(_) => Vec::new(),
        };
        let all: Vec<_> = self.origins.iter().map(leaves_of).collect();
        let (least, most) = COLUMN_AHEAD_BYTES;
        let ahead = (AHEAD_BYTES / all.iter().flatten().count().max(1) as u64).clamp(least, most);
        let open = |leaf: usize| {
            let chunk = group.column(leaf);
            let (start, length) = chunk.byte_range();
            let end = self.size.min(start.saturating_add(length));
            let window = Arc::new(Window::new(self.fetch.clone(), end, ahead));
            let pages = SerializedPageReader::new(window, chunk, group.num_rows() as usize, None)?;
            Ok(Leaf::new(
                chunk.column_descr(),
                get_column_reader(chunk.column_descr_ptr(), Box::new(pages)),
            ))
        };
        all.into_iter().map(|leaves| leaves.into_iter().map(open).collect()).collect()
    }

    /// Replaces `row` with the next one. A value that cannot have its type is left as it is.
    #[inline]
    fn read_row(
        &self,
        columns: &mut [Vec<Leaf>],
        schema: &Schema,
        is_local: &[bool],
        row: &mut Vec<u8>,
    ) -> Vec<Fault> {
        let mut faults = Vec::new();
        row.clear();
        for (index, (origin, leaves)) in self.origins.iter().zip(columns).enumerate() {
            let mut add = |value: ValueRef<'_>| {
                let typed = match value {
                    ValueRef::Timestamp(time) if is_local[index] => {
                        let local = time.to_string();
                        schema.retype(index, ValueRef::String(local.trim_end_matches('Z')))
                    }
                    _ => schema.retype(index, value),
                };
                let new = typed.as_ref().ok().and_then(Option::as_ref);
                write_value(new.map_or(value, Value::to_value_ref), row);
                typed.err()
            };
            let added = match origin {
                Origin::Fixed(value) => Ok(add(value.to_value_ref())),
                Origin::Column(node, _) if node.is_leaf() => leaves[0].take(add),
                Origin::Column(node, _) => {
                    let mut fault = None;
                    let value = node.take(leaves, &mut fault);
                    fault.map_or_else(|| Ok(add(value.to_value_ref())), Err)
                }
            };
            match added {
                Ok(None) => {}
                Ok(Some(cause)) => faults.push(Fault { index, is_shown: !is_local[index], cause }),
                Err(why) => {
                    write_value(ValueRef::Null, row);
                    let name = &schema.fields[index].name;
                    let cause = format!("field {name:?} cannot be read: {why}");
                    faults.push(Fault { index, is_shown: false, cause });
                }
            }
        }
        faults
    }
}

/// Why the field at `index` of a row has no value of its type.
struct Fault {
    index: usize,
    /// Whether the row holds the value that the file has.
    is_shown: bool,
    cause: String,
}

fn record_of(mut row: &[u8], schema: &Schema, faults: &[Fault]) -> Value {
    let mut record = BTreeMap::new();
    for (index, field) in schema.fields.iter().enumerate() {
        let is_hidden = faults.iter().any(|fault| fault.index == index && !fault.is_shown);
        let value = read_value(&mut row).filter(|_| !is_hidden);
        record.extend(value.map(|value| (field.name.clone(), value.into())));
    }
    Value::Map(record)
}

fn read_footer(fetch: &Fetch, size: u64) -> Result<ParquetMetaData, String> {
    let fetch = |length: u64| fetch(size - length..size).map_err(|error| error.to_string());
    let mut tail = if size == 0 { Bytes::new() } else { fetch(size.min(TAIL_BYTES))? };
    let length = tail.strip_suffix(MAGIC).and_then(<[u8]>::last_chunk);
    let Some(length) = length.map(|length| u64::from(u32::from_le_bytes(*length)) + 8) else {
        return Err(match tail.ends_with(b"PARE") {
            true => "it is encrypted".into(),
            false => {
                "it does not end as Parquet does, so it is cut short or has another `format`".into()
            }
        });
    };
    if length > size.min(MAX_FOOTER_BYTES) {
        return Err(format!("its footer is damaged, or over {} MiB", MAX_FOOTER_BYTES >> 20));
    }
    if length > tail.len() as u64 {
        tail = fetch(length)?;
    }
    let footer = &tail[tail.len() - length as usize..tail.len() - 8];
    ParquetMetaDataReader::decode_metadata(footer).map_err(explain)
}

fn explain(error: ParquetError) -> String {
    match error.to_string() {
        text if text.contains("brotli") => {
            "it is compressed with Brotli: have it written with Snappy, zstd, gzip or LZ4".into()
        }
        text => text.trim_start_matches("External: ").into(),
    }
}

/// The value that a folder such as `day=2026-03-25` gives to a field.
fn folder_value(path: &str, field: &str) -> Option<Value> {
    let mut folders = path.rsplit('/').skip(1);
    let escaped = folders.find_map(|folder| folder.strip_prefix(field)?.strip_prefix('='))?;
    if escaped == NO_VALUE {
        return Some(Value::Null);
    }
    let mut pieces = escaped.split('%');
    let mut bytes = Vec::from(pieces.next()?);
    for piece in pieces {
        let code = piece.get(..2).filter(|code| code.bytes().all(|it| it.is_ascii_hexdigit()));
        let byte = code.and_then(|code| u8::from_str_radix(code, 16).ok());
        bytes.push(byte.unwrap_or(b'%'));
        bytes.extend(piece[code.map_or(0, str::len)..].bytes());
    }
    Some(String::from_utf8_lossy(&bytes).into_owned().into())
}

impl Length for Window {
    fn len(&self) -> u64 {
        self.end()
    }
}

impl ChunkReader for Window {
    type T = crate::objects::window::Cursor;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(self.read_from(start))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self.bytes(start, length as u64)?.slice(..length))
    }
}
