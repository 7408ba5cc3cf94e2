//! A tuple as a line of JSON or CSV.

use storm_runtime::internal::decimal_ref;
use storm_runtime::{Context, Tuple, ValueRef};

use crate::fields::write_object;

/// The columns of a table: the fields of all of a sink's inputs, in the order in which they first come.
#[derive(Debug, Clone)]
pub struct Columns {
    pub names: Vec<String>,
    /// Whether every input has just these fields, in this order.
    is_uniform: bool,
}

impl Columns {
    pub fn of(context: &Context) -> Self {
        let inputs = || context.component().inputs().map(|input| input.fields());
        let mut names = Vec::new();
        for name in inputs().flatten() {
            if !names.contains(name) {
                names.push(name.clone());
            }
        }
        Self { is_uniform: inputs().all(|fields| fields == names), names }
    }

    /// A tuple's value in a column, which is null if the tuple has no such field.
    #[inline]
    pub fn value<'a>(&self, input: &Tuple<'a>, column: usize) -> ValueRef<'a> {
        let field = match self.is_uniform {
            true => Some(column),
            false => input.fields().iter().position(|field| *field == self.names[column]),
        };
        field.and_then(|field| input.get(field).ok()).unwrap_or(ValueRef::Null)
    }
}

#[derive(Debug, Clone, Default)]
pub enum LineFormat {
    #[default]
    Json,
    Csv(Csv),
}

impl LineFormat {
    /// Appends a tuple, with its line break.
    #[inline]
    pub fn write(&self, input: &Tuple<'_>, out: &mut Vec<u8>) {
        match self {
            Self::Json => write_object(input, out),
            Self::Csv(csv) => {
                let columns = 0..csv.columns.names.len();
                csv.write_row(columns.map(|column| csv.columns.value(input, column)), out);
            }
        }
        out.push(b'\n');
    }

    /// What each file starts with.
    pub fn header(&self) -> String {
        let mut header = Vec::new();
        if let Self::Csv(csv @ Csv { has_header: true, .. }) = self {
            csv.write_row(csv.columns.names.iter().map(|name| ValueRef::String(name)), &mut header);
            header.push(b'\n');
        }
        String::from_utf8_lossy(&header).into_owned()
    }
}

#[derive(Debug, Clone)]
pub struct Csv {
    pub columns: Columns,
    pub delimiter: u8,
    pub has_header: bool,
    pub escapes_formulas: bool,
}

impl Csv {
    fn write_row<'a>(&self, values: impl Iterator<Item = ValueRef<'a>>, out: &mut Vec<u8>) {
        let row = out.len();
        for (column, value) in values.enumerate() {
            if column > 0 {
                out.push(self.delimiter);
            }
            let cell = out.len();
            if self.escapes_formulas && is_formula(value) {
                out.push(b'\'');
            }
            write_plain(value, out);
            if self.needs_quotes(&out[cell..]) && !matches!(value, ValueRef::Null) {
                quote(out, cell);
            }
        }
        // A reader would pass over an empty line.
        if out.len() == row {
            out.extend(b"\"\"");
        }
    }

    /// A reader may guess another delimiter, or trim cells.
    /// Quotes also tell empty text from null.
    #[inline]
    fn needs_quotes(&self, cell: &[u8]) -> bool {
        let is_special = |byte: &u8| {
            matches!(byte, b'"' | b',' | b';' | b'\t' | b'\n' | b'\r') || *byte == self.delimiter
        };
        matches!(cell, [] | [b' ', ..] | [.., b' ']) || cell.iter().any(is_special)
    }
}

/// Whether a spreadsheet would run the value. Text that spells a number is only that number.
#[inline]
fn is_formula(value: ValueRef<'_>) -> bool {
    const SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    match value {
        ValueRef::String(text) => {
            text.starts_with(['\t', '\r'])
                || (text.trim_start().starts_with(SIGNS) && decimal_ref(text).is_none())
        }
        // The Base64 of these starts with `+`.
        ValueRef::Bytes(bytes) => matches!(bytes.first(), Some(0xf8..=0xfb)),
        _ => false,
    }
}

/// Puts the end of `out`, from `start` on, between quotes.
fn quote(out: &mut Vec<u8>, start: usize) {
    let end = out.len();
    out.push(b'"');
    for at in start..end {
        if out[at] == b'"' {
            out.push(b'"');
        }
        out.push(out[at]);
    }
    out.push(b'"');
    out.drain(start..end);
}

/// Appends a value as text with no quotes: bytes in Base64, a time in RFC 3339, and a list or a map as
/// JSON. Null is nothing.
#[inline]
pub fn write_plain(value: ValueRef<'_>, out: &mut Vec<u8>) {
    match value {
        ValueRef::Null => {}
        ValueRef::String(text) => out.extend_from_slice(text.as_bytes()),
        ValueRef::Float(f64::INFINITY) => out.extend(b"Infinity"),
        ValueRef::Float(f64::NEG_INFINITY) => out.extend(b"-Infinity"),
        ValueRef::Float(float) if float.is_nan() => out.extend(b"NaN"),
        ValueRef::Timestamp(_) | ValueRef::Bytes(_) => {
            let start = out.len();
            value.write_json(out);
            out.pop();
            out.remove(start);
        }
        other => other.write_json(out),
    }
}
