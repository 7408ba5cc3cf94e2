//! Records to be written, end to end in one buffer. Checkpoints store it, so its layout is fixed.
//!
//! A part is a little-endian `i32` length (-1 for null) and its bytes. A record is a part for its key
//! and one for its value. From version 2 on, it may start with the length -2, its timestamp as an
//! `i64` of milliseconds (0 for none), and a part that holds each header's name and value as parts.

const NULL: i32 = -1;
const HAS_METADATA: i32 = -2;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Record<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// Without a timestamp of its own, it gets the time at which it is sent.
    pub unix_millis: Option<i64>,
    /// The names and the values of its headers, as parts.
    pub headers: &'a [u8],
}

impl<'a> Record<'a> {
    /// The bytes of its key and value, and the least that its headers take.
    pub fn size(self) -> usize {
        let length = |part: Option<&[u8]>| part.map_or(0, <[u8]>::len);
        let headers = self.headers().map(|(name, value)| name.len() + length(value));
        length(self.key) + length(self.value) + headers.sum::<usize>()
    }

    pub fn headers(self) -> impl Iterator<Item = (&'a str, Option<&'a [u8]>)> {
        let mut rest = self.headers;
        std::iter::from_fn(move || {
            Some((str::from_utf8(take_part(&mut rest)??).ok()?, take_part(&mut rest)?))
        })
    }
}

/// Takes the first record off a buffer.
pub fn take<'a>(buffer: &mut &'a [u8]) -> Option<Record<'a>> {
    let mut record = Record::default();
    if let Some(rest) = buffer.strip_prefix(&HAS_METADATA.to_le_bytes()) {
        let (millis, rest) = rest.split_first_chunk()?;
        *buffer = rest;
        record.unix_millis = Some(i64::from_le_bytes(*millis)).filter(|millis| *millis != 0);
        record.headers = take_part(buffer)??;
    }
    record.key = take_part(buffer)?;
    record.value = take_part(buffer)?;
    Some(record)
}

fn take_part<'a>(buffer: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let length = i32::from_le_bytes(buffer.split_off(..4)?.try_into().ok()?);
    usize::try_from(length).map_or(Some(None), |length| buffer.split_off(..length).map(Some))
}

/// Reads the records in `buffer`, or returns `None` if it is damaged.
pub fn read(mut buffer: &[u8]) -> Option<Vec<Record<'_>>> {
    let mut records = Vec::new();
    while !buffer.is_empty() {
        records.push(take(&mut buffer)?);
    }
    Some(records)
}

/// Appends a part, which is null if there is nothing to write it. Returns what `write` does.
pub fn append<T>(buffer: &mut Vec<u8>, write: Option<impl FnOnce(&mut Vec<u8>) -> T>) -> Option<T> {
    let start = buffer.len();
    buffer.extend(NULL.to_le_bytes());
    let outcome = write?(buffer);
    let length = (buffer.len() - start - 4) as i32;
    buffer[start..start + 4].copy_from_slice(&length.to_le_bytes());
    Some(outcome)
}

/// Starts a record with its timestamp. The part for its headers must follow.
pub fn append_timestamp(buffer: &mut Vec<u8>, unix_millis: Option<i64>) {
    buffer.extend(HAS_METADATA.to_le_bytes());
    buffer.extend(unix_millis.unwrap_or(0).to_le_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_is_fixed() {
        let records = [
            Record { value: Some(b"ab"), ..Record::default() },
            Record { key: Some(b""), ..Record::default() },
        ];
        let mut buffer = Vec::new();
        for part in records.iter().flat_map(|record| [record.key, record.value]) {
            append(&mut buffer, part.map(|part| |it: &mut Vec<u8>| it.extend_from_slice(part)));
        }
        assert_eq!(buffer, b"\xff\xff\xff\xff\x02\0\0\0ab\0\0\0\0\xff\xff\xff\xff");
        assert_eq!(read(&buffer).unwrap(), records);
        assert_eq!(read(&buffer[..9]), None);

        let metadata = b"\xfe\xff\xff\xff\x07\0\0\0\0\0\0\0\x09\0\0\0\x01\0\0\0h\xff\xff\xff\xff";
        let buffer = [metadata, &buffer[..]].concat();
        let first = read(&buffer).unwrap()[0];
        assert_eq!((first.unix_millis, first.value), (Some(7), records[0].value));
        assert_eq!(Vec::from_iter(first.headers()), [("h", None)]);
    }
}
