//! Counts different values: exactly, or in bounded space. Two values are the same if they are one key.

use std::borrow::Borrow;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize, Serializer};
use storm_runtime::internal::rule;
use storm_runtime::{Error, Result, Value, ValueRef};

/// Up to this many values a sketch is exact. Beyond, its standard error is one over the root of
/// this: 1%.
const SKETCH_HASHES: usize = 10_000;

/// About how much memory a value of a set takes beside its bytes, and a hash of a sketch.
const VALUE_BYTES: usize = 48;
const HASH_BYTES: usize = 16;

/// What [`rule::identity`] gives for a value.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity(pub Box<[u8]>);

impl Borrow<[u8]> for Identity {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl Serialize for Identity {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(&self.0)
    }
}

/// Every different value.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Distinct {
    values: BTreeSet<Identity>,
    /// The values that release 0.1.0 saw in this window, of which it kept only a sketch.
    earlier: Sketch,
    /// About how much memory the values take.
    #[serde(skip)]
    bytes: usize,
    /// The values that have been folded in, of which it holds none.
    #[serde(skip)]
    folded: Option<Box<Census>>,
}

impl Distinct {
    pub fn add(&mut self, value: ValueRef<'_>) {
        rule::with_identity(value, |identity| self.insert(identity));
    }

    fn insert(&mut self, identity: &[u8]) {
        if !self.values.contains(identity) {
            self.values.insert(Identity(identity.into()));
            self.bytes += identity.len() + VALUE_BYTES;
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.values.iter().for_each(|identity| self.insert(&identity.0));
        self.earlier.merge(&other.earlier);
    }

    pub fn size(&self) -> usize {
        self.bytes + self.earlier.size()
    }

    /// Takes the values out.
    pub fn split(&mut self) -> impl Iterator<Item = Identity> + use<> {
        self.bytes = 0;
        std::mem::take(&mut self.values).into_iter()
    }

    /// Counts a value that comes only once.
    pub fn fold(&mut self, identity: &[u8]) {
        self.folded.get_or_insert_default().add(identity, &self.earlier);
    }

    pub fn count(&self) -> usize {
        let mut census = self.folded.as_deref().cloned().unwrap_or_default();
        if self.earlier.0.is_empty() {
            return census.values + self.values.len();
        }
        self.values.iter().for_each(|identity| census.add(&identity.0, &self.earlier));
        census.count_with(&self.earlier)
    }
}

/// Counts different values, and compares them with the sketch of release 0.1.0.
#[derive(Debug, Clone, Default)]
struct Census {
    values: usize,
    /// How many of the sketch's hashes are those of the values: in all, as text and as numbers.
    repeated: usize,
    known_as: [usize; 2],
    /// The values that the sketch lacks, hashed as text and as numbers.
    unseen: [Sketch; 2],
}

impl Census {
    fn add(&mut self, identity: &[u8], earlier: &Sketch) {
        self.values += 1;
        if earlier.0.is_empty() {
            return;
        }
        // Release 0.1.0 hashed text behind an apostrophe, and anything else as JSON.
        let spellings = [("'", ""), ("", ""), ("\"", "\""), ("'", ".0"), ("'", ".00")];
        let hashes = spellings
            .map(|(before, after)| hash(&[before.as_bytes(), identity, after.as_bytes()].concat()));
        let known = hashes.map(|hash| usize::from(earlier.0.contains(&hash)));
        let repeated: usize = known.iter().sum();
        self.repeated += repeated;
        for (form, unseen) in self.unseen.iter_mut().enumerate() {
            self.known_as[form] += known[form];
            if repeated == 0 {
                unseen.insert(hashes[form]);
            }
        }
    }

    fn count_with(&self, earlier: &Sketch) -> usize {
        if earlier.is_exact() {
            // A value that has come again counts once, in however many types the sketch has it.
            return (earlier.0.len() + self.values).saturating_sub(self.repeated);
        }
        // A value that is not in a full sketch may still have been seen, under any of its hashes.
        // Those that were hashed as numbers must therefore be hashed so again.
        let [as_text, as_numbers] = self.known_as;
        let mut all = earlier.clone();
        all.merge(&self.unseen[usize::from(as_numbers > as_text)]);
        all.count().max(self.values)
    }
}

impl TryFrom<Value> for Distinct {
    type Error = Error;

    /// Release 0.1.0 stored the sketch alone, as a list.
    fn try_from(stored: Value) -> Result<Self> {
        let Value::Map(mut parts) = stored else {
            return Ok(Self { earlier: stored.to_serde()?, ..Self::default() });
        };
        let malformed = || Error::fatal("the values of a `distinct` are malformed");
        let Some(Value::List(values)) = parts.remove("values") else { return Err(malformed()) };
        let values = values.into_iter().map(|value| match value {
            Value::Bytes(bytes) => Ok(Identity(bytes.into())),
            _ => Err(malformed()),
        });
        let earlier = parts.get("earlier").ok_or_else(malformed)?.to_serde()?;
        let values: BTreeSet<_> = values.collect::<Result<_>>()?;
        let bytes = values.iter().map(|identity| identity.0.len() + VALUE_BYTES).sum();
        Ok(Self { values, earlier, bytes, folded: None })
    }
}

/// The smallest hashes of the values, which is the "k minimum values" sketch.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Sketch(BTreeSet<i64>);

impl Sketch {
    pub fn add(&mut self, value: ValueRef<'_>) {
        self.insert(rule::with_identity(value, hash));
    }

    pub fn size(&self) -> usize {
        self.0.len() * HASH_BYTES
    }

    fn is_exact(&self) -> bool {
        self.0.len() <= SKETCH_HASHES
    }

    fn insert(&mut self, hash: i64) {
        if self.is_exact() {
            self.0.insert(hash);
        } else if self.0.last() > Some(&hash) && self.0.insert(hash) {
            self.0.pop_last();
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|&hash| self.insert(hash));
    }

    pub fn count(&self) -> usize {
        match self.0.last() {
            Some(&last) if !self.is_exact() => {
                let share = last as f64 / i64::MAX as f64;
                ((SKETCH_HASHES as f64 / share).round() as usize).max(self.0.len())
            }
            _ => self.0.len(),
        }
    }
}

fn hash(bytes: &[u8]) -> i64 {
    (xxhash_rust::xxh3::xxh3_64(bytes) >> 1) as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_the_first_release_saw_in_two_types_counts_once_when_it_comes_again() {
        let earlier = Sketch([&b"5"[..], b"'5", b"'6.0"].map(hash).into());
        let mut distinct = Distinct { earlier, ..Distinct::default() };
        ["5", "6.0", "7"].into_iter().for_each(|text| distinct.add(ValueRef::String(text)));
        assert_eq!(distinct.count(), 3);
    }

    #[test]
    fn a_sketch_of_the_first_release_goes_on() {
        for (prefix, seen, error) in [("", 900, 0.0), ("'", 900, 0.0), ("", 30_000, 0.03)] {
            let mut sketch = Sketch::default();
            (0..seen).for_each(|id| sketch.insert(hash(format!("{prefix}{id}").as_bytes())));
            let mut distinct: Distinct = Value::from_serde(&sketch).unwrap().to_serde().unwrap();
            (seen / 3..seen * 4 / 3).for_each(|id| distinct.add(ValueRef::Int(id)));
            let distinct: Distinct = Value::from_serde(&distinct).unwrap().to_serde().unwrap();
            let share = distinct.count() as f64 / (seen * 4 / 3) as f64;
            assert!((share - 1.0).abs() <= error, "{} after {seen}", distinct.count());
            let mut folded = distinct.clone();
            folded.split().for_each(|identity| folded.fold(&identity.0));
            assert_eq!(folded.count(), distinct.count());
        }
    }
}
