//! Where in a spout's source a record came from. It travels with the record's tuples, and with those
//! that bolts make of them, so that a dead letter can name it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Value;

/// A longer name is not carried.
pub(crate) const MAX_PART_BYTES: usize = 8 << 10;

/// Names a part of a spout's source, such as a file or a partition, for
/// [`SpoutCollector::set_position`](crate::SpoutCollector::set_position).
///
/// ```
/// # use storm_runtime::*;
/// # fn next(out: &mut SpoutCollector<u64>) {
/// let file = SourcePart::new([("file", "orders.csv".into())]).numbered_by("line");
/// out.set_position(&file, 7);
/// out.emit_tracked(7, ("a row",));
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct SourcePart {
    name: String,
    /// Parts with the same id have the same name. It is never zero.
    id: u64,
}

impl Default for SourcePart {
    fn default() -> Self {
        Self::named(String::new())
    }
}

impl SourcePart {
    /// The part that these keys and values name.
    pub fn new<'a>(name: impl IntoIterator<Item = (&'a str, Value)>) -> Self {
        Self::of(&Value::Map(name.into_iter().map(|(key, value)| (key.into(), value)).collect()))
    }

    /// Has a position show its record's number under this key.
    #[must_use]
    pub fn numbered_by(self, key: &str) -> Self {
        let open = self.name.strip_suffix('}').unwrap_or(&self.name);
        let comma = if open == "{" { "" } else { "," };
        let key = serde_json::Value::from(key);
        Self::named(format!("{open}{comma}{key}:"))
    }

    /// The part that is just this position, as a dead letter has it.
    pub(crate) fn of(position: &Value) -> Self {
        Self::named(position.to_string())
    }

    fn named(name: String) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Self { name, id: NEXT_ID.fetch_add(1, Relaxed) }
    }

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    #[inline]
    pub(crate) fn at(&self, number: u64) -> PositionRef<'_> {
        PositionRef { part: &self.name, number }
    }
}

/// A record's position. The default, whose part is empty, is that of a record from nowhere.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct PositionRef<'a> {
    /// The position as JSON. If it ends in a colon, the number and a closing brace are left out.
    pub part: &'a str,
    pub number: u64,
}

impl PositionRef<'_> {
    pub fn to_value(self) -> Option<Value> {
        let Self { part, number } = self;
        let json = if part.ends_with(':') { &format!("{part}{number}}}") } else { part };
        serde_json::from_str(json).ok()
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Position {
    part: String,
    number: u64,
}

impl Position {
    #[inline]
    pub fn as_ref(&self) -> PositionRef<'_> {
        PositionRef { part: &self.part, number: self.number }
    }

    #[inline]
    pub fn number(&self) -> u64 {
        self.number
    }

    #[inline]
    pub fn renumber(&mut self, number: u64) {
        self.number = number;
    }

    /// Returns whether the part changes. It allocates only for a longer name than it has held before.
    #[inline]
    pub fn set(&mut self, to: PositionRef<'_>) -> bool {
        let part = if to.part.len() <= MAX_PART_BYTES { to.part } else { "" };
        // Comparing two empty strings calls `memcmp` on dangling pointers, which is slow with AVX-512.
        let is_same_part = (part.is_empty() && self.part.is_empty()) || part == self.part;
        if !is_same_part {
            part.clone_into(&mut self.part);
        }
        self.number = to.number;
        !is_same_part
    }
}

impl From<PositionRef<'_>> for Position {
    fn from(position: PositionRef<'_>) -> Self {
        let mut owned = Self::default();
        owned.set(position);
        owned
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(part: &SourcePart) -> Option<String> {
        part.at(7).to_value().map(|value| value.to_string())
    }

    #[test]
    fn a_position_shows_its_part_and_its_number() {
        let file = SourcePart::new([("file", "a\":".into())]);
        assert_eq!(shown(&file).unwrap(), r#"{"file":"a\":"}"#);
        assert_eq!(shown(&file.numbered_by("line")).unwrap(), r#"{"file":"a\":","line":7}"#);
        assert_eq!(shown(&SourcePart::new([]).numbered_by("n")).unwrap(), r#"{"n":7}"#);
        assert_eq!(shown(&SourcePart::default()), None);
    }
}
