//! Records to be written, end to end in one buffer. Checkpoints store it, so its layout is fixed:
//! for each record a key and a value, each a little-endian `i32` length (-1 for null) and its bytes.

use storm_runtime::{Context, Error, Result, Tuple, ValueRef};

use super::KafkaSinkOptions;
use crate::fields::{Positions, write_object};
use crate::service::write_plain;

/// The default of librdkafka's `message.max.bytes`.
const MAX_RECORD_BYTES: usize = 1_000_000;
/// What the client counts for a record beside its key and value, and a little more.
const RECORD_OVERHEAD: usize = 128;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Record<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

/// `None` if the buffer is damaged.
pub fn read(mut buffer: &[u8]) -> Option<Vec<Record<'_>>> {
    fn part<'a>(buffer: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
        let length = i32::from_le_bytes(buffer.split_off(..4)?.try_into().ok()?);
        usize::try_from(length).map_or(Some(None), |length| buffer.split_off(..length).map(Some))
    }
    let mut records = Vec::new();
    while !buffer.is_empty() {
        records.push(Record { key: part(&mut buffer)?, value: part(&mut buffer)? });
    }
    Some(records)
}

fn append(buffer: &mut Vec<u8>, write: Option<impl FnOnce(&mut Vec<u8>)>) {
    let start = buffer.len();
    buffer.extend((-1i32).to_le_bytes());
    if let Some(write) = write {
        write(buffer);
        let length = (buffer.len() - start - 4) as i32;
        buffer[start..start + 4].copy_from_slice(&length.to_le_bytes());
    }
}

impl Record<'_> {
    pub fn append_to(self, buffer: &mut Vec<u8>) {
        for part in [self.key, self.value] {
            append(buffer, part.map(|part| |buffer: &mut Vec<u8>| buffer.extend_from_slice(part)));
        }
    }

    /// For `__errors` or the log.
    pub fn to_value(self) -> storm_runtime::Value {
        let shown = |part| super::decode::text_or_bytes(part).into();
        let parts = [("key".into(), shown(self.key)), ("value".into(), shown(self.value))];
        storm_runtime::Value::Map(parts.into())
    }
}

/// Makes a record of each tuple.
#[derive(Default)]
pub struct Encoder {
    key: Positions,
    value: Positions,
    max_bytes: usize,
}

impl Encoder {
    pub fn new(options: &KafkaSinkOptions, context: &Context) -> Result<Self> {
        let max_bytes =
            options.properties.get("message.max.bytes").and_then(|it| it.0.parse().ok());
        Ok(Self {
            key: Positions::new(context, options.key.as_slice())?,
            value: Positions::new(context, options.value.as_slice())?,
            max_bytes: max_bytes.unwrap_or(MAX_RECORD_BYTES).saturating_sub(RECORD_OVERHEAD),
        })
    }

    /// One that is too large is rejected, and leaves the buffer as it was.
    pub fn append(&mut self, input: &Tuple<'_>, buffer: &mut Vec<u8>) -> Result<()> {
        let field = |at: &[usize]| at.first().map(|&at| input.get::<ValueRef<'_>>(at)).transpose();
        let (key, value) = (field(self.key.of(input)?)?, field(self.value.of(input)?)?);
        let plain = |value| match value {
            ValueRef::Null => None,
            value => Some(move |buffer: &mut Vec<u8>| write_plain(value, buffer)),
        };
        let start = buffer.len();
        append(buffer, key.and_then(plain));
        match value {
            Some(value) => append(buffer, plain(value)),
            None => append(buffer, Some(|buffer: &mut Vec<u8>| write_object(input, buffer))),
        }
        let size = buffer.len() - start;
        if size > self.max_bytes {
            buffer.truncate(start);
            return Err(Error::reject(format_args!(
                "its record of {size} bytes passes `message.max.bytes`"
            )));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_is_fixed() {
        let records =
            [Record { key: None, value: Some(b"ab") }, Record { key: Some(b""), value: None }];
        let mut buffer = Vec::new();
        records.iter().for_each(|record| record.append_to(&mut buffer));
        assert_eq!(buffer, b"\xff\xff\xff\xff\x02\0\0\0ab\0\0\0\0\xff\xff\xff\xff");
        assert_eq!(read(&buffer).unwrap(), records);
        assert_eq!(read(&buffer[..9]), None);
    }
}
