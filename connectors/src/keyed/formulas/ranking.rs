//! The aggregates that rank values: `min`, `max`, `largestN` and `topN`.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};
use storm_runtime::internal::rule::{self, Exact, Meaning};
use storm_runtime::{Error, Result, Timestamp, ToValue, Value, ValueRef};

use super::distinct::Identity;
use super::formula::{Formula, Function};
use super::tally::Sum;

/// Where a value stands among all others. Values of different sorts go in the order of these.
enum Rank<'a> {
    Number(Exact),
    /// A time with no offset is taken to be in UTC.
    Time(Timestamp),
    Text(&'a str),
    Other,
}

impl<'a> Rank<'a> {
    fn of(value: ValueRef<'a>) -> Self {
        match (Meaning::of(value), value) {
            (Meaning::Number(number), _) => Self::Number(number),
            (Meaning::Time(time), _) => Self::Time(time),
            (_, ValueRef::String(text)) => {
                rule::local_time(text).map_or(Self::Text(text), Self::Time)
            }
            _ => Self::Other,
        }
    }

    fn sort(&self) -> u8 {
        match self {
            Self::Number(_) => 0,
            Self::Time(_) => 1,
            Self::Text(_) => 2,
            Self::Other => 3,
        }
    }

    fn compare(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Number(a), Self::Number(b)) => a.compare(b),
            (Self::Time(a), Self::Time(b)) => a.cmp(b),
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            _ => self.sort().cmp(&other.sort()),
        }
    }
}

/// The order of what values stand for, in which `1.0` and `1.00` are equal.
#[inline]
pub fn by_meaning(a: ValueRef<'_>, b: ValueRef<'_>) -> Ordering {
    match (a, b) {
        (ValueRef::Int(a), ValueRef::Int(b)) => a.cmp(&b),
        (ValueRef::Timestamp(a), ValueRef::Timestamp(b)) => a.cmp(&b),
        (ValueRef::Float(a), ValueRef::Float(b)) if let Some(order) = a.partial_cmp(&b) => order,
        _ => Rank::of(a).compare(&Rank::of(b)),
    }
}

/// A total order. Even `1.0` and `1.00` differ, so that a tie is not won by the first to arrive.
fn ascending(a: ValueRef<'_>, b: ValueRef<'_>) -> Ordering {
    let spelling = |value| (matches!(value, ValueRef::Float(_)), value.to_string());
    match (a, b) {
        (ValueRef::Int(a), ValueRef::Int(b)) => a.cmp(&b),
        (ValueRef::Timestamp(a), ValueRef::Timestamp(b)) => a.cmp(&b),
        (ValueRef::Float(a), ValueRef::Float(b)) if a.is_finite() && b.is_finite() => {
            a.total_cmp(&b)
        }
        (ValueRef::String(a), ValueRef::String(b)) if a == b => Ordering::Equal,
        _ => Rank::of(a).compare(&Rank::of(b)).then_with(|| spelling(a).cmp(&spelling(b))),
    }
}

/// Whether a value is `N/A` or its like, which counts only where there is nothing else.
fn is_marker(formula: &Formula, value: ValueRef<'_>) -> bool {
    !formula.is_declared_text && matches!(value, ValueRef::String(it) if rule::marks_missing(it))
}

/// The order in which a formula prefers values, the best first.
fn preference(formula: &Formula, a: ValueRef<'_>, b: ValueRef<'_>) -> Ordering {
    let order = match (a, b) {
        (ValueRef::String(a), ValueRef::String(b)) if formula.is_declared_text => a.cmp(b),
        // A window that was open when its field got the type may still hold other values.
        (ValueRef::String(_), _) if formula.is_declared_text => Ordering::Greater,
        (_, ValueRef::String(_)) if formula.is_declared_text => Ordering::Less,
        _ => ascending(a, b),
    };
    let order = if formula.function == Function::Min { order } else { order.reverse() };
    is_marker(formula, a).cmp(&is_marker(formula, b)).then(order)
}

/// The two sorts of value that have no order between them. A code such as `A12` is neither.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sort {
    /// A number or a time.
    Measure,
    /// Text with no digit.
    Word,
}

impl Sort {
    fn of(formula: &Formula, value: ValueRef<'_>) -> Option<Self> {
        match value {
            _ if formula.is_declared_text || is_marker(formula, value) => None,
            _ if is_word(value) => Some(Self::Word),
            ValueRef::String(_) if matches!(Rank::of(value), Rank::Text(_)) => None,
            _ => Some(Self::Measure),
        }
    }
}

fn is_word(value: ValueRef<'_>) -> bool {
    matches!(value, ValueRef::String(text) if !text.contains(char::is_numeric))
}

/// The least or greatest values. After them comes one of each [`Sort`] that it has had and they lack.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Best {
    values: Vec<Value>,
    /// Whether the best is first. Stored values may have been ranked under another type.
    #[serde(skip)]
    is_sorted: bool,
    /// Whether it is known to hold a [`Sort::Measure`], which spares reading the next ones twice.
    #[serde(skip)]
    has_measure: bool,
}

impl Best {
    fn sort(&mut self, formula: &Formula) {
        if !self.is_sorted {
            self.values.sort_by(|a, b| preference(formula, a.to_value_ref(), b.to_value_ref()));
            self.is_sorted = true;
        }
    }

    #[inline]
    pub fn add(&mut self, formula: &Formula, value: ValueRef<'_>) {
        // The extreme of values that have a type of their own is one of them, and changes in place.
        if let ([held], 1) = (&mut self.values[..], length(formula))
            && !matches!(held, Value::String(_))
            && !matches!(value, ValueRef::String(_))
        {
            let better =
                if formula.function == Function::Min { Ordering::Less } else { Ordering::Greater };
            if ascending(value, held.to_value_ref()) == better {
                *held = value.into();
            }
        } else {
            self.add_any(formula, value);
        }
    }

    fn add_any(&mut self, formula: &Formula, value: ValueRef<'_>) {
        self.sort(formula);
        let length = length(formula);
        let holds = |held: &Value| preference(formula, held.to_value_ref(), value).is_le();
        if !self.values.get(length - 1).is_some_and(holds) {
            self.values.insert(self.values.partition_point(holds), value.into());
            self.has_measure = false;
            for worse in self.values.split_off(length.min(self.values.len())) {
                self.keep_sort_of(formula, worse.to_value_ref());
            }
        } else {
            self.keep_sort_of(formula, value);
        }
    }

    fn keep_sort_of(&mut self, formula: &Formula, value: ValueRef<'_>) {
        if self.has_measure && !is_word(value) {
            return;
        }
        let Some(sort) = Sort::of(formula, value) else { return };
        self.has_measure |= sort == Sort::Measure;
        if self.example(formula, sort).is_none() {
            let holds = |held: &Value| preference(formula, held.to_value_ref(), value).is_le();
            self.values.insert(self.values.partition_point(holds), value.into());
        }
    }

    fn example(&self, formula: &Formula, sort: Sort) -> Option<ValueRef<'_>> {
        let mut values = self.values.iter().map(Value::to_value_ref);
        values.find(|value| Sort::of(formula, *value) == Some(sort))
    }

    /// Fails if it has had values that cannot be ranked against each other.
    pub fn check(&self, formula: &Formula) -> Result<()> {
        let Some(word) = self.example(formula, Sort::Word) else { return Ok(()) };
        let Some(measure) = self.example(formula, Sort::Measure) else { return Ok(()) };
        Err(Error::reject(format_args!(
            "{} cannot be ranked against {}, so the result is null: give their field a type in \
             `types`, or rank `string(x)` to go by characters",
            rule::shown(word),
            rule::shown(measure),
        )))
    }

    /// About how many bytes of memory it takes.
    pub fn size(&self) -> usize {
        size_of_val(&self.values[..])
    }

    pub fn merge(&mut self, formula: &Formula, other: &Self) {
        other.values.iter().for_each(|value| self.add(formula, value.to_value_ref()));
    }

    pub fn result(&self, formula: &Formula) -> Value {
        if self.check(formula).is_err() {
            return Value::Null;
        }
        let mut best = self.clone();
        best.sort(formula);
        best.values.truncate(length(formula));
        let is_real = |value: &Value| !is_marker(formula, value.to_value_ref());
        if best.values.first().is_some_and(is_real) {
            best.values.retain(is_real);
        }
        match formula.function {
            Function::Largest(_) => Value::List(best.values),
            _ => best.values.pop().unwrap_or_default(),
        }
    }
}

/// How many values a formula ranks.
fn length(formula: &Formula) -> usize {
    if let Function::Largest(length) = formula.function { length } else { 1 }
}

/// About how much memory an entry of a [`Top`] takes beside its text, which it holds twice.
const ENTRY_BYTES: usize = 160;

/// A value as it is shown, and its total.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Total(Value, Sum);

impl Total {
    /// Adds the weight of the same value. One that has come both as text and in a type of its own is
    /// shown in that type.
    fn add(&mut self, value: ValueRef<'_>, weight: &Sum) {
        let Self(shown, total) = self;
        total.add(weight);
        let is_preferred = match (value, &*shown) {
            (ValueRef::String(text), Value::String(shown)) => text.len() < shown.len(),
            (ValueRef::String(_), _) => false,
            (_, Value::String(_)) => true,
            _ => ascending(value, shown.to_value_ref()).is_lt(),
        };
        if is_preferred {
            *shown = value.into();
        }
    }

    pub fn merge(&mut self, Self(value, total): &Self) {
        self.add(value.to_value_ref(), total);
    }

    /// The order of a list: the greater total first, and then the smaller value.
    fn rank(&self, other: &Self) -> Ordering {
        let by_value = || ascending(self.0.to_value_ref(), other.0.to_value_ref());
        other.1.compare(&self.1).then_with(by_value)
    }
}

/// The total of each different value. Stored, it is a list of those.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct Top {
    totals: BTreeMap<Identity, Total>,
    /// About how much memory they take.
    bytes: usize,
    /// The first in rank of the totals that have been folded in, in that order.
    leaders: Vec<Total>,
}

impl Top {
    /// Adds `weight` to the total of `value`.
    pub fn add(&mut self, value: ValueRef<'_>, weight: &Sum) {
        rule::with_identity(value, |identity| match self.totals.get_mut(identity) {
            Some(total) => total.add(value, weight),
            None => {
                self.totals.insert(Identity(identity.into()), Total(value.into(), weight.clone()));
                self.bytes += 2 * identity.len() + ENTRY_BYTES;
            }
        });
    }

    pub fn merge(&mut self, other: &Self) {
        other.totals.values().for_each(|Total(value, total)| self.add(value.to_value_ref(), total));
    }

    pub fn size(&self) -> usize {
        self.bytes
    }

    /// Takes the totals out.
    pub fn split(&mut self) -> impl Iterator<Item = (Identity, Total)> + use<> {
        self.bytes = 0;
        std::mem::take(&mut self.totals).into_iter()
    }

    /// Keeps a total that is complete, if it is among the first `length`.
    pub fn fold(&mut self, total: Total, length: usize) {
        let is_ahead = |leader: &Total| leader.rank(&total).is_le();
        if !self.leaders.get(length - 1).is_some_and(is_ahead) {
            let place = self.leaders.partition_point(is_ahead);
            self.leaders.insert(place, total);
            self.leaders.truncate(length);
        }
    }

    /// The values with the greatest totals, each as a map that calls its total `name`.
    pub fn list(&self, length: usize, name: &str) -> Value {
        let mut ranked: Vec<_> = self.totals.values().chain(&self.leaders).collect();
        ranked.sort_by(|a, b| a.rank(b));
        let entries = ranked.into_iter().take(length).map(|Total(value, total)| {
            Value::Map([("value".into(), value.clone()), (name.into(), total.total())].into())
        });
        Value::List(entries.collect())
    }
}

impl Serialize for Top {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(self.totals.values())
    }
}

impl TryFrom<Value> for Top {
    type Error = Error;

    /// Release 0.1.0 stored the pairs as the values of a map.
    fn try_from(stored: Value) -> Result<Self> {
        let pairs: Vec<(Value, Sum)> = match stored {
            Value::Map(pairs) => Value::List(pairs.into_values().collect()).to_serde()?,
            pairs => pairs.to_serde()?,
        };
        let mut top = Self::default();
        pairs.iter().for_each(|(value, total)| top.add(value.to_value_ref(), total));
        Ok(top)
    }
}
