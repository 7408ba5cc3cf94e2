//! Values as tagged bytes, for lists and maps inside a batch and for checkpoints, and the way from a
//! key's identity to its task.
//!
//! Both are stored formats, since state is rescaled by them.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{DecimalRef, Nested, NestedForm, Timestamp, ToValue, Value, ValueRef};

/// How deep lists and maps may nest, which bounds every recursion over a peer's bytes.
pub(crate) const MAX_DEPTH: usize = 64;

pub(crate) mod tag {
    pub const NULL: u8 = 0;
    pub const BOOL: u8 = 1;
    pub const INT: u8 = 2;
    pub const FLOAT: u8 = 3;
    pub const DECIMAL: u8 = 4;
    pub const TIMESTAMP: u8 = 5;
    pub const STRING: u8 = 6;
    pub const BYTES: u8 = 7;
    pub const LIST: u8 = 8;
    pub const MAP: u8 = 9;
}

#[inline(always)]
pub(crate) fn key_hash(key: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(key)
}

/// The key group of a hash: its place, scaled from 2^64 down to `groups`.
#[inline]
pub(crate) fn key_group(hash: u64, groups: u32) -> u32 {
    ((u128::from(hash) * u128::from(groups)) >> 64) as u32
}

/// Which of `tasks` tasks owns a key group. Each owns a consecutive range.
pub(crate) fn owner_of(group: u32, groups: u32, tasks: u32) -> u32 {
    (u64::from(group) * u64::from(tasks) / u64::from(groups)) as u32
}

/// The key groups that [`owner_of`] gives to a task. One past the last task has none.
pub(crate) fn groups_of(task: u32, groups: u32, tasks: u32) -> std::ops::Range<u32> {
    let start = |task| (u64::from(task) * u64::from(groups)).div_ceil(tasks.into()) as u32;
    start(task).min(groups)..start(task + 1).min(groups)
}

/// Appends a value for [`Reader::stored`].
pub(crate) fn store(value: &Value, out: &mut Vec<u8>) -> crate::Result<()> {
    if let ValueRef::Nested(nested) = value.to_value_ref() {
        let too_deep = || crate::Error::fatal(format_args!("it nests over {MAX_DEPTH} deep"));
        encoded_len(nested).ok_or_else(too_deep)?;
    }
    write(value.to_value_ref(), out);
    Ok(())
}

/// Appends bytes for [`Reader::sized`].
pub(crate) fn store_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend((bytes.len() as u32).to_le_bytes());
    out.extend(bytes);
}

/// At least the length that [`write`] gives, or `None` if it nests too deep.
pub(crate) fn encoded_len(nested: Nested<'_>) -> Option<usize> {
    match nested.0 {
        NestedForm::Owned(value) => owned_len(value, MAX_DEPTH),
        NestedForm::Encoded(bytes) => Some(bytes.len()),
    }
}

fn owned_len(value: &Value, depth: usize) -> Option<usize> {
    let inner = |value| owned_len(value, depth.checked_sub(1)?);
    let content = match value {
        Value::Decimal(decimal) => decimal.as_str().len(),
        Value::String(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        Value::List(items) => items.iter().map(inner).sum::<Option<usize>>()?,
        Value::Map(entries) => (entries.iter())
            .map(|(key, value)| Some(4 + key.len() + inner(value)?))
            .sum::<Option<usize>>()?,
        _ => 4,
    };
    Some(5 + content)
}

pub(crate) fn write(value: ValueRef<'_>, out: &mut Vec<u8>) {
    fn word(tag: u8, word: u64, out: &mut Vec<u8>) {
        out.push(tag);
        out.extend(word.to_le_bytes());
    }
    fn count(count: usize, out: &mut Vec<u8>) {
        out.extend((count as u32).to_le_bytes());
    }
    fn sized(tag: u8, bytes: &[u8], out: &mut Vec<u8>) {
        out.push(tag);
        store_bytes(bytes, out);
    }
    match value {
        ValueRef::Null => out.push(tag::NULL),
        ValueRef::Bool(value) => out.extend([tag::BOOL, value.into()]),
        ValueRef::Int(value) => word(tag::INT, value as u64, out),
        ValueRef::Float(value) => word(tag::FLOAT, value.to_bits(), out),
        ValueRef::Decimal(value) => sized(tag::DECIMAL, value.text().as_bytes(), out),
        ValueRef::Timestamp(value) => word(tag::TIMESTAMP, value.unix_micros() as u64, out),
        ValueRef::String(value) => sized(tag::STRING, value.as_bytes(), out),
        ValueRef::Bytes(value) => sized(tag::BYTES, value, out),
        ValueRef::Nested(Nested(NestedForm::Encoded(bytes))) => out.extend(bytes),
        ValueRef::Nested(nested) => match &*nested.value() {
            Value::List(items) => {
                out.push(tag::LIST);
                count(items.len(), out);
                items.iter().for_each(|item| write(item.to_value_ref(), out));
            }
            Value::Map(entries) => {
                out.push(tag::MAP);
                count(entries.len(), out);
                for (key, value) in entries {
                    store_bytes(key.as_bytes(), out);
                    write(value.to_value_ref(), out);
                }
            }
            other => write(other.to_value_ref(), out),
        },
    }
}

/// Appends a value for [`read_value`].
#[inline]
pub fn write_value(value: ValueRef<'_>, out: &mut Vec<u8>) {
    write(value, out);
}

/// Takes the first value off bytes that [`write_value`] has made.
#[inline]
pub fn read_value<'a>(bytes: &mut &'a [u8]) -> Option<ValueRef<'a>> {
    let mut reader = Reader(bytes);
    let value = reader.borrowed();
    *bytes = reader.0;
    value
}

/// Decodes a value, or gives `None` unless `bytes` are exactly one.
pub(crate) fn decode(bytes: &[u8]) -> Option<Value> {
    let mut reader = Reader(bytes);
    reader.value(MAX_DEPTH).filter(|_| reader.0.is_empty())
}

/// Looks a key up in a map, without copying the map. Any other value gives the outer `None`.
pub fn entry<'a>(map: ValueRef<'a>, key: &str) -> Option<Option<ValueRef<'a>>> {
    let mut reader = match map {
        ValueRef::Nested(Nested(NestedForm::Owned(Value::Map(entries)))) => {
            return Some(entries.get(key).map(Value::to_value_ref));
        }
        ValueRef::Nested(Nested(NestedForm::Encoded([tag::MAP, rest @ ..]))) => Reader(rest),
        _ => return None,
    };
    for _ in 0..reader.count()? {
        if reader.sized()? == key.as_bytes() {
            return reader.borrowed().map(Some);
        }
        reader.skip(MAX_DEPTH)?;
    }
    Some(None)
}

/// Whether a value's lists and maps nest at most so deep.
#[inline]
pub fn nests_within(value: ValueRef<'_>, depth: usize) -> bool {
    match value {
        ValueRef::Nested(Nested(NestedForm::Owned(value))) => owned_len(value, depth).is_some(),
        ValueRef::Nested(Nested(NestedForm::Encoded(bytes))) => Reader(bytes).skip(depth).is_some(),
        _ => true,
    }
}

/// A stored hash of a value's type and content, which goes on from `seed`.
#[inline]
pub fn fingerprint(value: ValueRef<'_>, seed: u64) -> u64 {
    let hash = |tag: u8, bytes: &[u8]| xxh3_64_with_seed(bytes, seed ^ u64::from(tag));
    match value {
        ValueRef::Null => hash(tag::NULL, &[]),
        ValueRef::Bool(value) => hash(tag::BOOL, &[value.into()]),
        ValueRef::Int(value) => hash(tag::INT, &value.to_le_bytes()),
        ValueRef::Float(value) => hash(tag::FLOAT, &value.to_le_bytes()),
        ValueRef::Decimal(value) => hash(tag::DECIMAL, value.text().as_bytes()),
        ValueRef::Timestamp(value) => hash(tag::TIMESTAMP, &value.unix_micros().to_le_bytes()),
        ValueRef::String(text) => hash(tag::STRING, text.as_bytes()),
        ValueRef::Bytes(bytes) => hash(tag::BYTES, bytes),
        ValueRef::Nested(Nested(NestedForm::Encoded(bytes))) => hash(tag::LIST, bytes),
        ValueRef::Nested(_) => {
            let mut bytes = Vec::new();
            write(value, &mut bytes);
            hash(tag::LIST, &bytes)
        }
    }
}

/// The items of a list, none of which is copied. Any other value gives `None`.
#[inline]
pub fn items(list: ValueRef<'_>) -> Option<impl Iterator<Item = ValueRef<'_>>> {
    let (owned, encoded): (&[Value], &[u8]) = match list {
        ValueRef::Nested(Nested(NestedForm::Owned(Value::List(items)))) => (items, &[]),
        ValueRef::Nested(Nested(NestedForm::Encoded([tag::LIST, _, _, _, _, items @ ..]))) => {
            (&[], items)
        }
        _ => return None,
    };
    let mut reader = Reader(encoded);
    Some(owned.iter().map(Value::to_value_ref).chain(std::iter::from_fn(move || reader.borrowed())))
}

/// The keys and values of a map, none of which is copied. Any other value gives `None`.
pub fn entries(map: ValueRef<'_>) -> Option<impl Iterator<Item = (&str, ValueRef<'_>)>> {
    let (owned, encoded): (_, &[u8]) = match map {
        ValueRef::Nested(Nested(NestedForm::Owned(Value::Map(entries)))) => (Some(entries), &[]),
        ValueRef::Nested(Nested(NestedForm::Encoded([tag::MAP, _, _, _, _, entries @ ..]))) => {
            (None, entries)
        }
        _ => return None,
    };
    let owned = owned.into_iter().flatten().map(|(key, it)| (key.as_str(), it.to_value_ref()));
    let mut reader = Reader(encoded);
    Some(owned.chain(std::iter::from_fn(move || Some((reader.text()?, reader.borrowed()?)))))
}

pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn stored(&mut self) -> Option<Value> {
        self.value(MAX_DEPTH)
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        Some(match self.array::<1>()?[0] {
            tag::NULL => Value::Null,
            tag::BOOL => Value::Bool(self.array::<1>()?[0] != 0),
            tag::INT => Value::Int(i64::from_le_bytes(self.array()?)),
            tag::FLOAT => Value::Float(f64::from_le_bytes(self.array()?)),
            tag::DECIMAL => Value::Decimal(DecimalRef::checked(self.text()?)?.into()),
            tag::TIMESTAMP => {
                Timestamp::from_unix_micros(i64::from_le_bytes(self.array()?))?.into()
            }
            tag::STRING => self.text()?.into(),
            tag::BYTES => Value::Bytes(self.sized()?.into()),
            tag::LIST => {
                let items = (0..self.count()?).map(|_| self.value(depth.checked_sub(1)?));
                Value::List(items.collect::<Option<_>>()?)
            }
            tag::MAP => {
                let entries = (0..self.count()?)
                    .map(|_| Some((self.text()?.into(), self.value(depth.checked_sub(1)?)?)));
                Value::Map(entries.collect::<Option<BTreeMap<_, _>>>()?)
            }
            _ => return None,
        })
    }

    /// Reads a value in place, from bytes that [`decode`] accepts.
    #[inline]
    fn borrowed(&mut self) -> Option<ValueRef<'a>> {
        let start = self.0;
        Some(match self.array::<1>()?[0] {
            tag::NULL => ValueRef::Null,
            tag::BOOL => ValueRef::Bool(self.array::<1>()?[0] != 0),
            tag::INT => ValueRef::Int(i64::from_le_bytes(self.array()?)),
            tag::FLOAT => ValueRef::Float(f64::from_le_bytes(self.array()?)),
            tag::DECIMAL => ValueRef::Decimal(DecimalRef::trusted(self.text()?)),
            tag::TIMESTAMP => {
                ValueRef::Timestamp(Timestamp::from_unix_micros(i64::from_le_bytes(self.array()?))?)
            }
            tag::STRING => ValueRef::String(self.text()?),
            tag::BYTES => ValueRef::Bytes(self.sized()?),
            _ => {
                self.0 = start;
                self.skip(MAX_DEPTH)?;
                ValueRef::Nested(Nested(NestedForm::Encoded(&start[..start.len() - self.0.len()])))
            }
        })
    }

    /// Passes over a value, in bytes that [`decode`] accepts, unless it nests deeper than `depth`.
    fn skip(&mut self, depth: usize) -> Option<()> {
        match self.array::<1>()?[0] {
            tag::NULL => Some(()),
            tag::BOOL => self.array::<1>().map(drop),
            tag::INT | tag::FLOAT | tag::TIMESTAMP => self.array::<8>().map(drop),
            tag::LIST => (0..self.count()?).try_for_each(|_| self.skip(depth.checked_sub(1)?)),
            tag::MAP => (0..self.count()?)
                .try_for_each(|_| self.sized().and_then(|_| self.skip(depth.checked_sub(1)?))),
            _ => self.sized().map(drop),
        }
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn count(&mut self) -> Option<usize> {
        Some(u32::from_le_bytes(self.array()?) as usize)
    }

    pub fn sized(&mut self) -> Option<&'a [u8]> {
        let len = self.count()?;
        self.0.split_off(..len)
    }

    fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.sized()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_and_owners_never_change() {
        // XXH3's published hash of no bytes.
        assert_eq!(key_hash(b""), 0x2d06_8005_38d3_94c2);
        assert_eq!(key_group(0x2d06_8005_38d3_94c2, 1024), 180);
        assert_eq!([0, 341, 342, 1023].map(|group| owner_of(group, 1024, 3)), [0, 0, 1, 2]);
    }

    #[test]
    fn each_key_group_is_in_the_range_of_its_owner() {
        for (groups, tasks) in [(1024, 1), (1024, 3), (7, 7), (3, 5)] {
            let ranges =
                (0..=tasks).flat_map(|task| groups_of(task, groups, tasks).map(move |_| task));
            assert!(ranges.eq((0..groups).map(|group| owner_of(group, groups, tasks))));
        }
    }

    #[test]
    fn whatever_may_be_emitted_can_be_read_and_no_deeper() {
        let nest = |depth| (0..depth).fold(Value::Null, |inner, _| Value::List(vec![inner]));
        for (value, fits) in [(nest(MAX_DEPTH), true), (nest(MAX_DEPTH + 1), false)] {
            let nested = Nested(NestedForm::Owned(&value));
            let mut bytes = Vec::new();
            write(ValueRef::Nested(nested), &mut bytes);
            assert_eq!(encoded_len(nested).is_some_and(|len| len >= bytes.len()), fits);
            assert_eq!(decode(&bytes).is_some(), fits);
        }
    }
}
