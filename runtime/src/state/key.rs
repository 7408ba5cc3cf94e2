//! The keys of managed state, and how a tuple gives its own.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, Range};

use smallvec::SmallVec;

use crate::engine::plan::{Component, Plan, Stream};
use crate::value::path::FieldPath;
use crate::value::{encoding, key};
use crate::{Error, OwnedTuple, Result, ToValue, Tuple, Value, ValueRef};

/// A key's identity, followed by its types. It is compared, ordered and hashed by the identity.
#[derive(Clone)]
pub(crate) struct KeyBytes(SmallVec<[u8; 16]>);

impl KeyBytes {
    #[inline]
    pub fn identity(&self) -> &[u8] {
        key::identity_of(&self.0)
    }

    pub fn join(identity: &[u8], types: &[u8]) -> Self {
        let mut bytes = SmallVec::from_slice(identity);
        bytes.extend_from_slice(types);
        Self(bytes)
    }

    /// What follows the identity.
    #[inline]
    pub fn types(&self) -> &[u8] {
        &self.0[self.identity().len()..]
    }

    #[inline]
    pub fn heap_weight(&self) -> usize {
        if self.0.spilled() { self.0.capacity() + super::weight::ALLOCATION } else { 0 }
    }

    /// Whether `other` is the bytes of the same key, in any types.
    #[inline]
    pub fn is(&self, other: &[u8]) -> bool {
        *self.0 == *other || self.identity() == key::identity_of(other)
    }

    /// Takes note of the types in which the same key has come again.
    #[inline]
    pub fn merge_types(&mut self, other: &[u8]) {
        if key::has_types(other) {
            key::merge_types(&mut self.0, other);
        }
    }
}

impl From<&[u8]> for KeyBytes {
    #[inline]
    fn from(bytes: &[u8]) -> Self {
        Self(SmallVec::from_slice(bytes))
    }
}

impl Deref for KeyBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl PartialEq for KeyBytes {
    fn eq(&self, other: &Self) -> bool {
        self.is(other)
    }
}

impl Eq for KeyBytes {}

impl Ord for KeyBytes {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.identity().cmp(other.identity())
    }
}

impl PartialOrd for KeyBytes {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for KeyBytes {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// A key of a bolt's state, from [`Collector::key`](crate::Collector::key), a timer or a cursor.
///
/// A value and its plain text are one key: `1` and `"1"`, or null and `""`.
#[derive(Clone, PartialEq, Eq, Hash, derive_more::Debug)]
#[debug("{}", Value::List(self.values()))]
pub struct Key {
    pub(crate) group: u32,
    pub(crate) bytes: KeyBytes,
}

impl Key {
    /// The values of the key's fields. Numbers come in the one form that stands for all that are
    /// equal: `5.0` as `5`, and `1.50` as `1.5`. Text stays text, unless the key's state has also
    /// been changed under the number that it spells.
    pub fn values(&self) -> Vec<Value> {
        key::values(&self.bytes)
    }

    /// Bytes that are equal exactly when the keys are.
    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.identity()
    }

    #[inline]
    pub(crate) fn located(&self) -> Located<'_> {
        Located { bytes: &self.bytes, hash: encoding::key_hash(self.as_bytes()), group: self.group }
    }
}

/// What names a key: a [`Key`], or one of the bolt's inputs.
pub trait AsKey: sealed::Locate {}

impl AsKey for Key {}
impl AsKey for Tuple<'_> {}
impl AsKey for OwnedTuple {}

pub(crate) use sealed::{Keys, Located};

mod sealed {
    pub trait Locate {
        fn locate<'a>(&'a self, keys: &'a mut Keys) -> crate::Result<Located<'a>>;
    }

    /// Finds the keys of one bolt's inputs.
    #[derive(Debug, Default)]
    pub struct Keys {
        pub(super) rules: Vec<super::Rule>,
        pub(super) groups: u32,
        pub(super) buffer: Vec<u8>,
        pub(super) ahead: super::Lookahead,
        /// The number of changes to state, which tells whether a call that failed had made any.
        pub(crate) writes: u64,
    }

    #[derive(Debug, Clone, Copy)]
    pub struct Located<'a> {
        pub(crate) bytes: &'a [u8],
        pub(crate) hash: u64,
        pub(crate) group: u32,
    }
}

/// For how many tuples at a time keys are found ahead.
pub(crate) const LOOKAHEAD: usize = 64;

/// The keys of the tuples that are about to be executed.
#[derive(Debug, Default)]
struct Lookahead {
    /// The address of their batch, and the first one's index in it.
    batch: usize,
    first: u32,
    /// Each key's hash, its group, and where its bytes are.
    keys: Vec<(u64, u32, Range<usize>)>,
    bytes: Vec<u8>,
}

impl Lookahead {
    #[inline]
    fn place_of(&self, tuple: &Tuple<'_>) -> Option<usize> {
        let place = tuple.index.wrapping_sub(self.first) as usize;
        (place < self.keys.len() && std::ptr::from_ref(tuple.batch).addr() == self.batch)
            .then_some(place)
    }
}

#[derive(Debug)]
struct Rule {
    stream: u32,
    key: Vec<FieldPath>,
    /// The fields that give the key group, if they are not those of the key.
    grouped_by: Option<Vec<FieldPath>>,
}

impl Keys {
    pub(crate) fn new(plan: &Plan, bolt: &Component) -> Self {
        let rules = bolt.spec.inputs.iter().zip(&bolt.inputs).filter_map(|(input, &stream)| {
            let fields = &plan.streams[stream as usize].fields;
            let key = FieldPath::find_all(fields, bolt.spec.key_fields(input))?;
            let grouped_by = FieldPath::find_all(fields, bolt.spec.group_fields(input));
            let grouped_by = grouped_by.filter(|by| *by != key);
            Some(Rule { stream, key, grouped_by })
        });
        Self { rules: rules.collect(), groups: plan.key_groups, ..Self::default() }
    }

    /// Finds the keys of consecutive tuples of one batch, and gives their heads. They are remembered
    /// until [`Self::forget_ahead`].
    pub(crate) fn look_ahead<'a>(
        &mut self,
        tuples: impl Iterator<Item = Tuple<'a>>,
    ) -> SmallVec<[u64; LOOKAHEAD]> {
        let mut ahead = std::mem::take(&mut self.ahead);
        let mut heads = SmallVec::new();
        for tuple in tuples {
            let Ok(key) = sealed::Locate::locate(&tuple, self) else { break };
            if heads.is_empty() {
                ahead.batch = std::ptr::from_ref(tuple.batch).addr();
                ahead.first = tuple.index;
            }
            let start = ahead.bytes.len();
            ahead.bytes.extend_from_slice(key.bytes);
            ahead.keys.push((key.hash, key.group, start..ahead.bytes.len()));
            heads.push(key.head());
        }
        self.ahead = ahead;
        heads
    }

    #[inline]
    pub(crate) fn forget_ahead(&mut self) {
        self.ahead.keys.clear();
        self.ahead.bytes.clear();
    }

    /// The key of a tuple of `stream`, whose values `value` gives by position.
    #[inline]
    pub(crate) fn of<'a>(
        &'a mut self,
        stream: &Stream,
        value: impl Fn(usize) -> ValueRef<'a>,
    ) -> Result<Located<'a>> {
        let Some(rule) = self.rules.iter().find(|rule| rule.stream == stream.id) else {
            return Err(keyless(stream));
        };
        rule.key.iter().try_for_each(|path| path.check(&value))?;
        let spread = rule.grouped_by.as_ref().map(|paths| {
            let values = paths.iter().map(|path| -> ValueRef<'_> { path.read(&value) });
            encoding::key_hash(key::identity(values, &mut self.buffer))
        });
        let bytes =
            key::with_types(rule.key.iter().map(|path| path.read(&value)), &mut self.buffer);
        let hash = encoding::key_hash(key::identity_of(bytes));
        Ok(Located { bytes, hash, group: encoding::key_group(spread.unwrap_or(hash), self.groups) })
    }
}

#[cold]
fn keyless(stream: &Stream) -> Error {
    Error::fatal(format_args!("the tuples of {stream} do not have the fields of this bolt's key"))
}

impl Located<'_> {
    pub(crate) fn to_key(self) -> Key {
        Key { group: self.group, bytes: self.bytes.into() }
    }
}

impl sealed::Locate for Key {
    #[inline]
    fn locate<'a>(&'a self, _: &'a mut Keys) -> Result<Located<'a>> {
        Ok(self.located())
    }
}

impl sealed::Locate for Tuple<'_> {
    #[inline]
    fn locate<'a>(&'a self, keys: &'a mut Keys) -> Result<Located<'a>> {
        let Some(place) = keys.ahead.place_of(self) else {
            return keys.of(self.stream, |at| self.batch.value(&self.slots[at]));
        };
        let (hash, group, bytes) = keys.ahead.keys[place].clone();
        Ok(Located { bytes: &keys.ahead.bytes[bytes], hash, group })
    }
}

impl sealed::Locate for OwnedTuple {
    fn locate<'a>(&'a self, keys: &'a mut Keys) -> Result<Located<'a>> {
        keys.of(&self.stream, |at| self.values.get(at).map_or(ValueRef::Null, Value::to_value_ref))
    }
}
