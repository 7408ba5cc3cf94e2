//! What a task keeps by name: a source's positions, or a sink's prepared transactions.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result, Value};

/// Named values in a checkpoint.
///
/// In each `snapshot`, a task puts all the entries that it owns. After a restore, every task of the
/// component finds all of them in [`Context::restored`](crate::Context::restored), and takes its
/// share. So name an entry for what it describes, such as a file or a partition, and it can move to
/// another task.
///
/// ```
/// # use storm_runtime::{testing::*, *};
/// /// The only task of its bolt, so it owns the one entry.
/// #[derive(Default)]
/// struct Sum(i64);
///
/// impl Bolt for Sum {
///     fn declare(keeps: &mut Keeps) {
///         keeps.entries();
///     }
///
///     fn open(&mut self, context: &Context) -> Result<()> {
///         self.0 = context.restored().get("sum")?.unwrap_or(0);
///         Ok(())
///     }
///
///     fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
///         self.0 += input.get::<i64>(0)?;
///         out.emit((self.0,));
///         Ok(())
///     }
///
///     fn snapshot(&mut self, entries: &mut Entries, _: &mut Collector) -> Result<()> {
///         entries.put("sum", &self.0)
///     }
/// }
///
/// let mut sum = BoltHarness::new(Sum::default).outputs(["sum"]);
/// sum.execute((1,));
/// sum.checkpoint();
/// sum.execute((10,));
/// sum.roll_back();
/// sum.execute((2,));
/// assert_eq!(sum.drain(), [(1,), (11,), (3,)]);
/// ```
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Entries {
    checkpoint: u64,
    pub(crate) values: Arc<BTreeMap<String, Value>>,
    /// The entries from [`put_blob`]. They are restored among the values, as bytes.
    pub(crate) blobs: BTreeMap<String, Arc<[u8]>>,
    pub(crate) precedes_stop: bool,
}

/// Adds an entry of bytes that a checkpoint stores only once, for as long as each snapshot of the
/// task puts the very same allocation under this name. A restore gives it as [`Value::Bytes`].
pub fn put_blob(entries: &mut Entries, name: String, bytes: &Arc<[u8]>) {
    entries.blobs.insert(name, bytes.clone());
}

/// Whether a sink's snapshot is for a handover, a savepoint or the end. It must then prepare all
/// that it holds, so that the next checkpoint lists nothing.
pub fn precedes_stop(entries: &Entries) -> bool {
    entries.precedes_stop
}

impl Entries {
    pub(crate) fn new(checkpoint: u64) -> Self {
        Self { checkpoint, ..Self::default() }
    }

    /// The number of their checkpoint, or 0 for none. Numbers rise, with gaps.
    pub fn checkpoint(&self) -> u64 {
        self.checkpoint
    }

    /// Adds or replaces an entry.
    pub fn put<T: Serialize + ?Sized>(&mut self, name: impl Into<String>, value: &T) -> Result<()> {
        let name = name.into();
        let value = Value::from_serde(value)
            .map_err(|error| Error::fatal(format_args!("entry {name:?}: {error}")))?;
        Arc::make_mut(&mut self.values).insert(name, value);
        Ok(())
    }

    /// Reads an entry. A value of another shape is a fatal error.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let read = self.values.get(name).map(Value::to_serde).transpose();
        read.map_err(|error| Error::fatal(format_args!("stored entry {name:?}: {error}")))
    }

    /// The names of the entries, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub(crate) fn extend(&mut self, other: &Entries) {
        let others = other.values.iter().map(|(name, value)| (name.clone(), value.clone()));
        Arc::make_mut(&mut self.values).extend(others);
    }
}
