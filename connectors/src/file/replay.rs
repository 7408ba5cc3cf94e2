//! Reads a rejected record again, by the options that the spout has now.

use std::ops::ControlFlow;
use std::path::Path;

use storm_runtime::{Error, Result, SpoutCollector, Value};

use super::input::Input;
use crate::fields::entry;
use crate::record::reader::{Decoder, FileFormat, Found, Item, Layout, Mark, Reader};

/// Emits a dead letter again. `record` and `position` are as a `file` or an `http` spout gave them
/// to `reject_at`.
pub fn replay(
    layout: &Layout,
    record: &Value,
    position: &Value,
    out: &mut SpoutCollector<u64>,
) -> Result<()> {
    let Some(Value::String(text)) =
        entry(record, "line").filter(|_| entry(record, "base64").is_none())
    else {
        return Err(Error::retry("only a line of text can be read again"));
    };
    let decoder = match (layout.format, entry(position, "file")) {
        (FileFormat::Csv, Some(Value::String(file))) => table_of(layout, file.as_ref())?,
        (FileFormat::Csv, _) => return Err(Error::retry("its file is not known")),
        (FileFormat::Jsonl, _) => Decoder::Json {
            schema: layout.schema.clone(),
            is_document: false,
            history: Default::default(),
        },
        (FileFormat::Lines | FileFormat::Parquet, _) => {
            return Err(Error::retry("a plain line is refused for its bytes"));
        }
    };
    let values = decoder.values(text, Mark::default()).map_err(Error::reject)?;
    values.into_iter().for_each(|values| out.emit(values));
    Ok(())
}

/// Makes the decoder of a table's rows, from the header that its file has now.
fn table_of(layout: &Layout, path: &Path) -> Result<Decoder> {
    let mut reader = Reader::new(layout.clone(), Mark::default());
    let first_decoder = |reader: &mut Reader| {
        while let Some(Found { item, .. }) = reader.next() {
            if let Item::Record(_, decoder) = item {
                return Some(decoder.clone());
            }
        }
        None
    };
    let mut decoder = None;
    Input::open(path)?.scan(u64::MAX, |piece| {
        reader.push(piece);
        decoder = first_decoder(&mut reader);
        if decoder.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    let decoder = decoder.or_else(|| {
        reader.end();
        first_decoder(&mut reader)
    });
    decoder.ok_or_else(|| Error::retry("its file has no table"))
}
