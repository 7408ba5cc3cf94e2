//! Records to be written, end to end in one buffer. Checkpoints store it, so its layout is fixed:
//! for each record a key and a value, each a little-endian `i32` length (-1 for null) and its bytes.

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Record<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

impl Record<'_> {
    /// The bytes of its key and value.
    pub fn size(self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.value.map_or(0, <[u8]>::len)
    }
}

/// Takes the first record off a buffer.
pub fn take<'a>(buffer: &mut &'a [u8]) -> Option<Record<'a>> {
    let mut part = || {
        let length = i32::from_le_bytes(buffer.split_off(..4)?.try_into().ok()?);
        usize::try_from(length).map_or(Some(None), |length| buffer.split_off(..length).map(Some))
    };
    Some(Record { key: part()?, value: part()? })
}

/// Reads the records in `buffer`, or returns `None` if it is damaged.
pub fn read(mut buffer: &[u8]) -> Option<Vec<Record<'_>>> {
    let mut records = Vec::new();
    while !buffer.is_empty() {
        records.push(take(&mut buffer)?);
    }
    Some(records)
}

/// Appends a key or a value, which is null if there is nothing to write it.
pub fn append(buffer: &mut Vec<u8>, write: Option<impl FnOnce(&mut Vec<u8>)>) {
    let start = buffer.len();
    buffer.extend((-1i32).to_le_bytes());
    if let Some(write) = write {
        write(buffer);
        let length = (buffer.len() - start - 4) as i32;
        buffer[start..start + 4].copy_from_slice(&length.to_le_bytes());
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
        for part in records.iter().flat_map(|record| [record.key, record.value]) {
            append(&mut buffer, part.map(|part| |it: &mut Vec<u8>| it.extend_from_slice(part)));
        }
        assert_eq!(buffer, b"\xff\xff\xff\xff\x02\0\0\0ab\0\0\0\0\xff\xff\xff\xff");
        assert_eq!(read(&buffer).unwrap(), records);
        assert_eq!(read(&buffer[..9]), None);
    }
}
