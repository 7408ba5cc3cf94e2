//! What a source has found for each key of one request.

use storm_runtime::Value;

/// The most memory for the rows of one request. A later row is passed over, and asked for alone.
const MAX_REQUEST_BYTES: usize = 32 << 20;

/// About how much memory a map takes beside its entries.
const MAP_OVERHEAD: usize = 640;

#[derive(Debug, Clone, PartialEq)]
pub enum Answer {
    Missing,
    Row(Vec<Value>),
    /// The key's tuples are rejected. The text follows "the key K".
    Refused(String),
}

impl Answer {
    /// About how much memory it takes.
    pub fn size(&self) -> usize {
        match self {
            Self::Missing => 0,
            Self::Row(values) => values.iter().map(size).sum(),
            Self::Refused(cause) => cause.len(),
        }
    }
}

fn size(value: &Value) -> usize {
    let content = match value {
        Value::String(text) => text.capacity(),
        Value::Bytes(bytes) => bytes.capacity(),
        Value::Decimal(number) => number.as_str().len(),
        Value::List(items) => items.iter().map(size).sum(),
        Value::Map(entries) => {
            let each = entries.iter().map(|(key, it)| size_of::<String>() + key.len() + size(it));
            MAP_OVERHEAD + each.sum::<usize>()
        }
        _ => 0,
    };
    size_of::<Value>() + content
}

#[derive(Debug)]
pub struct Answers {
    /// The answer for each key, or `None` if it has a row for which there was no room.
    found: Vec<Option<Answer>>,
    bytes: usize,
}

impl Answers {
    pub(super) fn new(keys: usize) -> Self {
        Self { found: vec![Some(Answer::Missing); keys], bytes: 0 }
    }

    /// Takes note of a row that the key at this place matches. `read` gives its values.
    pub fn add_row(&mut self, key: usize, read: impl FnOnce() -> Result<Vec<Value>, String>) {
        let Some(found) = self.found.get_mut(key) else { return };
        *found = match found {
            Some(Answer::Missing) if self.bytes >= MAX_REQUEST_BYTES => None,
            Some(Answer::Missing) => {
                let unreadable = |why| Answer::Refused(format!("cannot be read ({why})"));
                let answer = read().map_or_else(unreadable, Answer::Row);
                self.bytes += answer.size();
                Some(answer)
            }
            _ => Some(Answer::Refused("matches several rows".into())),
        };
    }

    /// Takes note that the server will not answer for the key at this place.
    pub fn refuse(&mut self, key: usize, why: &str) {
        self.found[key] = Some(Answer::Refused(format!("cannot be looked up ({why})")));
    }

    /// Forgets the rows of keys that are to be asked for again.
    #[cfg(feature = "sql")]
    pub fn forget(&mut self, keys: std::ops::Range<usize>) {
        for found in &mut self.found[keys] {
            self.bytes = self.bytes.saturating_sub(found.as_ref().map_or(0, Answer::size));
            *found = Some(Answer::Missing);
        }
    }

    pub(super) fn into_found(self) -> impl Iterator<Item = Option<Answer>> {
        self.found.into_iter()
    }
}
