//! Percentiles by nearest rank: from the numbers themselves while they are few, and from a
//! histogram beyond. Which of the two it is depends only on how many numbers there are.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use storm_runtime::internal::rule::{Exact, Form};
use storm_runtime::{Value, ValueRef};

/// A percentile of up to this many numbers is exact.
const MAX_EXACT: usize = 10_000;

/// Added to a number's exponent, so that those of all floats are positive.
const BIAS: i32 = 400;

/// The place of a percentile among so many sorted numbers, from 1.
fn rank(millionths: u32, count: u64) -> u64 {
    ((u128::from(count) * u128::from(millionths)).div_ceil(1_000_000) as u64).max(1)
}

/// The numbers of a percentile that is still exact.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Numbers {
    numbers: Vec<Exact>,
    /// A pane is merged into many sliding windows, so its numbers are put in buckets only once.
    #[serde(skip)]
    histogram: OnceLock<Histogram>,
}

impl Numbers {
    /// Whether there are too many for an exact percentile.
    pub fn are_too_many(&self) -> bool {
        self.numbers.len() > MAX_EXACT
    }

    /// About how many bytes of memory they take.
    pub fn size(&self) -> usize {
        size_of_val(&self.numbers[..])
    }

    pub fn add(&mut self, number: &Exact) {
        if let Some(histogram) = self.histogram.get_mut() {
            histogram.add(number.to_f64());
        }
        self.numbers.push(number.clone());
    }

    pub fn merge(&mut self, other: &Self) {
        let mut histogram = self.take_histogram();
        histogram.merge(other.histogram());
        self.histogram = histogram.into();
        self.numbers.extend_from_slice(&other.numbers);
    }

    pub fn histogram(&self) -> &Histogram {
        self.histogram.get_or_init(|| Histogram::of(&self.numbers))
    }

    pub fn take_histogram(&mut self) -> Histogram {
        self.histogram.take().unwrap_or_else(|| Histogram::of(&self.numbers))
    }

    pub fn percentile(&self, millionths: u32) -> Value {
        of_numbers(&self.numbers, millionths)
    }
}

/// The percentile of `numbers`. It is a float, unless no float has the number's digits.
fn of_numbers(numbers: &[Exact], millionths: u32) -> Value {
    if numbers.is_empty() {
        return Value::Null;
    }
    let mut ranked: Vec<_> = numbers.iter().collect();
    let index = rank(millionths, numbers.len() as u64) as usize - 1;
    let (_, number, _) = ranked.select_nth_unstable_by(index, |a, b| a.compare(b));
    let float = number.to_f64();
    if Exact::of(ValueRef::Float(float)).is_some_and(|(same, _)| same.compare(number).is_eq()) {
        return Value::Float(float);
    }
    // Equal numbers may be spelled in several ways, of which the shortest is taken.
    let equal = numbers.iter().filter(|other| other.compare(number).is_eq());
    equal.min_by_key(|other| other.to_string().len()).unwrap_or(number).to_value(Form::Int)
}

/// How many numbers round to each [`bucket`].
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Histogram(BTreeMap<i32, u64>);

impl Histogram {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// About how many bytes of memory it takes.
    pub fn size(&self) -> usize {
        self.0.len() * 2 * size_of::<(i32, u64)>()
    }

    pub fn add(&mut self, number: f64) {
        *self.0.entry(bucket(number.clamp(f64::MIN, f64::MAX)).unwrap_or(0)).or_default() += 1;
    }

    fn of(numbers: &[Exact]) -> Self {
        let mut histogram = Self::default();
        numbers.iter().for_each(|number| histogram.add(number.to_f64()));
        histogram
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(&bucket, count)| *self.0.entry(bucket).or_default() += count);
    }

    pub fn percentile(&self, millionths: u32) -> Value {
        let rank = rank(millionths, self.0.values().sum());
        let mut seen = 0;
        let found = self.0.iter().find(|(_, count)| {
            seen += **count;
            seen >= rank
        });
        found.map_or(Value::Null, |(&bucket, _)| Value::Float(number_in(bucket)))
    }
}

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
    let digits = bucket % 1000;
    let exponent = bucket.abs() / 1000 - BIAS - 2;
    format!("{digits}e{exponent}").parse().map_or(0.0, |it: f64| it.clamp(f64::MIN, f64::MAX))
}
