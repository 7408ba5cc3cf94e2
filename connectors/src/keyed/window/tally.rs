//! What each aggregate keeps of its tuples. Adding and merging commute, so no result depends on the
//! order of arrival or on which tuples were aggregated early.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use storm_runtime::{Error, Result, Row, ToValue, Value, ValueRef};

use super::formula::{Formula, Function};
use super::number::{Exact, Form, order};

/// A distinct count keeps the smallest hashes. Up to this many it is exact, and beyond, its
/// standard error is one over the root of this: 1%.
const DISTINCT_HASHES: usize = 10_000;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tally {
    /// An update added the aggregate while the window was open, so it has no true result.
    Unknown,
    Count(u64),
    Sum(Sum),
    /// The least or greatest values, the best first.
    Best(Vec<Value>),
    Distinct(BTreeSet<i64>),
    /// How many numbers round to each [`bucket`].
    Buckets(BTreeMap<i32, u64>),
    /// By [`identity`].
    Top(BTreeMap<String, (Value, Sum)>),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sum(Exact, Form, u64);

impl Sum {
    fn of(field: &Option<String>, value: ValueRef<'_>) -> Result<Self> {
        let (number, form) = Exact::of(value).ok_or_else(|| no_number(field))?;
        Ok(Self(number, form, 1))
    }

    #[inline]
    fn add(&mut self, other: &Self) {
        self.0.add(&other.0);
        (self.1, self.2) = (self.1.max(other.1), self.2 + other.2);
    }
}

fn no_number(field: &Option<String>) -> Error {
    let field = field.as_deref().unwrap_or_default();
    Error::reject(format_args!("field {field:?} is not a finite number of at most 400 digits"))
}

/// What one tuple adds to one aggregate. All are read before any is added, since one may be bad.
pub enum Term<'a> {
    Nothing,
    Value(ValueRef<'a>),
    Number(Sum),
    Bucket(i32),
    Weighted(ValueRef<'a>, Sum),
}

impl<'a> Term<'a> {
    #[inline]
    pub fn read(formula: &Formula, row: Row<'a>) -> Result<Self> {
        let field = &formula.field;
        Ok(match (formula.function, formula.argument(row)?) {
            (_, ValueRef::Null) | (Function::Count, ValueRef::Bool(false)) => Self::Nothing,
            (Function::Sum | Function::Mean, value) => Self::Number(Sum::of(field, value)?),
            (Function::Percentile(_), value) => {
                let number = match value {
                    ValueRef::Float(number) => number,
                    _ => Sum::of(field, value)?.0.to_f64(),
                };
                Self::Bucket(bucket(number).ok_or_else(|| no_number(field))?)
            }
            (
                Function::Min | Function::Max | Function::Largest(_) | Function::Top(_),
                ValueRef::Nested(_),
            ) => {
                let field = field.as_deref().unwrap_or_default();
                return Err(Error::reject(format_args!(
                    "field {field:?} holds a list or a map, which has no rank"
                )));
            }
            (Function::Top(_), value) => {
                let weight = formula.weight.as_ref().map(|weight| row.get(weight)).transpose()?;
                match weight.unwrap_or(ValueRef::Int(1)) {
                    ValueRef::Null | ValueRef::String("") => Self::Nothing,
                    weight => Self::Weighted(value, Sum::of(&formula.weight, weight)?),
                }
            }
            (Function::Min | Function::Max | Function::Largest(_), ValueRef::Float(number))
                if !number.is_finite() =>
            {
                return Err(no_number(field));
            }
            (_, value) => Self::Value(value),
        })
    }
}

impl Tally {
    pub fn new(function: Function) -> Self {
        match function {
            Function::Count => Self::Count(0),
            Function::Sum | Function::Mean => Self::Sum(Sum::default()),
            Function::Min | Function::Max | Function::Largest(_) => Self::Best(Vec::new()),
            Function::Distinct => Self::Distinct(BTreeSet::new()),
            Function::Percentile(_) => Self::Buckets(BTreeMap::new()),
            Function::Top(_) => Self::Top(BTreeMap::new()),
        }
    }

    #[inline]
    pub fn add(&mut self, function: Function, term: &Term<'_>) {
        match (self, term) {
            (Self::Count(count), Term::Value(_)) => *count += 1,
            (Self::Sum(sum), Term::Number(number)) => sum.add(number),
            (Self::Best(best), Term::Value(value)) => compete(best, function, *value),
            (Self::Distinct(hashes), Term::Value(value)) => {
                let hash = xxhash_rust::xxh3::xxh3_64(identity(*value).as_bytes());
                keep_smallest(hashes, (hash >> 1) as i64);
            }
            (Self::Buckets(counts), Term::Bucket(bucket)) => {
                *counts.entry(*bucket).or_default() += 1;
            }
            (Self::Top(totals), Term::Weighted(value, weight)) => weigh(totals, *value, weight),
            _ => {}
        }
    }

    pub fn merge(&mut self, function: Function, other: &Self) {
        match (self, other) {
            (Self::Count(count), Self::Count(more)) => *count += more,
            (Self::Sum(sum), Self::Sum(more)) => sum.add(more),
            (Self::Best(best), Self::Best(more)) => {
                more.iter().for_each(|value| compete(best, function, value.to_value_ref()));
            }
            (Self::Distinct(hashes), Self::Distinct(more)) => {
                more.iter().for_each(|&hash| keep_smallest(hashes, hash));
            }
            (Self::Buckets(counts), Self::Buckets(more)) => {
                more.iter().for_each(|(&at, count)| *counts.entry(at).or_default() += count);
            }
            (Self::Top(totals), Self::Top(more)) => {
                more.values().for_each(|(value, sum)| weigh(totals, value.to_value_ref(), sum));
            }
            (own, _) => *own = Self::Unknown,
        }
    }

    pub fn result(&self, formula: &Formula) -> Value {
        match (self, formula.function) {
            (Self::Count(count), _) => (*count).into(),
            (Self::Sum(Sum(.., 0)), _) => Value::Null,
            (Self::Sum(Sum(total, _, terms)), Function::Mean) => {
                Value::Float(total.to_f64() / *terms as f64)
            }
            (Self::Sum(Sum(total, form, _)), _) => total.to_value(*form),
            (Self::Best(best), Function::Largest(_)) => Value::List(best.clone()),
            (Self::Best(best), _) => best.first().cloned().unwrap_or_default(),
            (Self::Distinct(hashes), _) => match hashes.last() {
                Some(&last) if hashes.len() > DISTINCT_HASHES => {
                    let share = last as f64 / i64::MAX as f64;
                    let estimate = (DISTINCT_HASHES as f64 / share).round() as usize;
                    estimate.max(hashes.len()).into()
                }
                _ => hashes.len().into(),
            },
            (Self::Buckets(counts), Function::Percentile(millionths)) => {
                let all = u128::from(counts.values().sum::<u64>());
                let (rank, mut seen) = ((all * u128::from(millionths)).div_ceil(1_000_000), 0);
                let found = counts.iter().find(|(_, count)| {
                    seen += u128::from(**count);
                    seen >= rank
                });
                found.map_or(Value::Null, |(&bucket, _)| Value::Float(number_in(bucket)))
            }
            (Self::Top(totals), Function::Top(length)) => {
                let mut ranked: Vec<_> = totals.values().collect();
                ranked.sort_by(|(a, of_a), (b, of_b)| {
                    of_b.0.compare(&of_a.0).then_with(|| order(a.to_value_ref(), b.to_value_ref()))
                });
                let name = if formula.weight.is_some() { "sum" } else { "count" };
                let entries =
                    ranked.into_iter().take(length).map(|(value, Sum(total, form, _))| {
                        let total = total.to_value(*form);
                        Value::Map([("value".into(), value.clone()), (name.into(), total)].into())
                    });
                Value::List(entries.collect())
            }
            _ => Value::Null,
        }
    }
}

fn compete(best: &mut Vec<Value>, function: Function, value: ValueRef<'_>) {
    let length = if let Function::Largest(length) = function { length } else { 1 };
    let holds = |held: &Value| match function {
        Function::Min => order(held.to_value_ref(), value).is_le(),
        _ => order(held.to_value_ref(), value).is_ge(),
    };
    if !best.get(length - 1).is_some_and(holds) {
        best.truncate(length - 1);
        best.insert(best.partition_point(holds), value.into());
    }
}

fn keep_smallest(hashes: &mut BTreeSet<i64>, hash: i64) {
    let has_room = hashes.len() <= DISTINCT_HASHES;
    if has_room {
        hashes.insert(hash);
    } else if hashes.last() > Some(&hash) && hashes.insert(hash) {
        hashes.pop_last();
    }
}

fn weigh(totals: &mut BTreeMap<String, (Value, Sum)>, value: ValueRef<'_>, weight: &Sum) {
    let (shown, total) =
        totals.entry(identity(value)).or_insert_with(|| (value.into(), Sum::default()));
    total.add(weight);
    if !matches!(value, ValueRef::String(_)) && order(value, shown.to_value_ref()).is_lt() {
        *shown = value.into();
    }
}

/// Text that is equal for equal values: 5 and 5.0 are one value, and "5" is another.
fn identity(value: ValueRef<'_>) -> String {
    match value {
        ValueRef::String(text) => ["'", text].concat(),
        ValueRef::Float(_) | ValueRef::Decimal(_) => {
            Exact::of(value).map_or_else(|| format!("{value:?}"), |(number, _)| number.canonical())
        }
        _ => value.to_string(),
    }
}

/// Added to a number's exponent, so that those of all floats are positive.
const BIAS: i32 = 400;

/// A number rounded to three significant digits, as an integer that sorts as the numbers do.
fn bucket(number: f64) -> Option<i32> {
    let size = number.abs();
    if size == 0.0 {
        return Some(0);
    }
    let (digits, exponent) = if (1.0..1000.0).contains(&size) && size.fract() == 0.0 {
        let exponent = (size as u32).ilog10();
        (size as i32 * 10i32.pow(2 - exponent), exponent as i32)
    } else {
        // Unlike a logarithm, this rounds alike on every machine.
        let text = format!("{size:.2e}");
        let (digits, exponent) = text.split_once('e')?;
        (digits.replace('.', "").parse().ok()?, exponent.parse().ok()?)
    };
    Some(((exponent + BIAS) * 1000 + digits) * number.signum() as i32)
}

fn number_in(bucket: i32) -> f64 {
    let (digits, exponent) = (bucket % 1000, bucket.abs() / 1000 - BIAS - 2);
    format!("{digits}e{exponent}").parse().map_or(0.0, |it: f64| it.clamp(f64::MIN, f64::MAX))
}
