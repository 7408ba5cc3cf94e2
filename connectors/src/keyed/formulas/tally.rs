//! What each aggregate keeps of its tuples. Adding and merging commute, so no result depends on the
//! order of arrival or on which tuples were aggregated early. Only a pick that has no order of its own
//! goes by arrival.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use storm_runtime::internal::Column;
use storm_runtime::internal::rule::{self, Exact, Form, Meaning};
use storm_runtime::{Error, Result, Row, Value, ValueRef};

use super::distinct::{Distinct, Sketch};
use super::formula::{Formula, Function};
use super::order::Place;
use super::percentile::{Histogram, Numbers};
use super::picks::{MAX_DEPTH, Picks, Taken};
use super::ranking::{Best, Top, Total};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tally {
    /// An update added the aggregate while the window was open, so it has no true result.
    Unknown,
    Count(u64),
    Sum(Sum),
    Best(Best),
    Distinct(Distinct),
    Sketch(Sketch),
    /// The numbers of a percentile, while they are few.
    Numbers(Numbers),
    /// The numbers of a percentile that has more, or that release 0.1.0 began.
    Buckets(Histogram),
    Top(Top),
    Picks(Picks),
    /// One item that has been split off a [`Top`].
    Total(Box<Total>),
}

/// A total, its type, and the number of its terms.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sum(Exact, Form, u64);

impl Sum {
    #[inline]
    fn of(field: Option<&Column>, value: ValueRef<'_>) -> Result<Self> {
        let (number, form) = rule::number(value).map_err(|why| unfit(field, &why))?;
        Ok(Self(number, form, 1))
    }

    #[inline]
    pub fn add(&mut self, other: &Self) {
        self.0.add(&other.0);
        self.1 = self.1.max(other.1);
        self.2 += other.2;
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        self.0.compare(&other.0)
    }

    pub fn total(&self) -> Value {
        self.0.to_value(self.1)
    }
}

#[cold]
pub fn unfit(field: Option<&Column>, why: &str) -> Error {
    let field = field.map_or("*", Column::name);
    Error::reject(format_args!("field {field:?} cannot be aggregated: {why}"))
}

/// What one tuple adds to one aggregate.
pub enum Term<'a> {
    Nothing,
    Value(ValueRef<'a>),
    Number(Sum),
    Weighted(ValueRef<'a>, Sum),
    Placed(Taken<'a>, Place<'a>),
}

impl<'a> Term<'a> {
    #[inline(always)]
    pub fn read(formula: &Formula, row: Row<'a>) -> Result<Self> {
        Ok(match (formula.function, formula.argument(row)?) {
            (_, ValueRef::Null) | (Function::Count, ValueRef::Bool(false)) => Self::Nothing,
            (Function::Count, value) => Self::Value(value),
            (Function::Sum | Function::Mean, value) => {
                Self::Number(Sum::of(formula.field.as_ref(), value)?)
            }
            (_, value) => return Self::of_other(formula, value, row),
        })
    }

    /// The term of a formula that neither counts nor adds.
    fn of_other(formula: &Formula, value: ValueRef<'a>, row: Row<'a>) -> Result<Self> {
        use Function::{Largest, Max, Min, Percentile};
        let field = formula.field.as_ref();
        Ok(match (formula.function, value) {
            (Function::Pick(..), value) => Self::placed(formula, value, row)?,
            // A histogram needs no digits, and those of a float are slow to find.
            (Percentile(_), value @ ValueRef::Float(number)) if number.is_finite() => {
                Self::Value(value)
            }
            (Percentile(_), value) => Self::Number(Sum::of(field, value)?),
            (Min | Max | Largest(_) | Function::Top(_), ValueRef::Nested(_)) => {
                return Err(unfit(field, "a list or a map has no rank"));
            }
            (Function::Top(_), value) => {
                let weight = formula.weight.as_ref().map(|weight| weight.read(row)).transpose()?;
                match weight.unwrap_or(ValueRef::Int(1)) {
                    weight if weight.is_missing() => Self::Nothing,
                    weight => Self::Weighted(value, Sum::of(formula.weight.as_ref(), weight)?),
                }
            }
            (Min | Max | Largest(_), ValueRef::Float(number)) if !number.is_finite() => {
                return Err(unfit(field, "a number that is not finite has no rank"));
            }
            (Min | Max | Largest(_), value @ ValueRef::String(_))
                if !formula.is_declared_text && matches!(Meaning::of(value), Meaning::Unclear) =>
            {
                return Err(unfit(field, &rule::unclear(value)));
            }
            (_, value) => Self::Value(value),
        })
    }

    fn placed(formula: &Formula, value: ValueRef<'a>, row: Row<'a>) -> Result<Self> {
        let can_be_kept = |value| rule::nests_within(value, MAX_DEPTH);
        let taken = match formula.field {
            Some(_) => can_be_kept(value).then_some(Taken::Value(value)),
            None => row.values().all(can_be_kept).then_some(Taken::Row(row)),
        };
        let Some(taken) = taken else {
            let why = format!("its lists and maps nest more than {MAX_DEPTH} deep");
            return Err(unfit(formula.field.as_ref(), &why));
        };
        Ok(formula.order.place_of(row)?.map_or(Self::Nothing, |place| Self::Placed(taken, place)))
    }
}

impl Tally {
    pub fn new(function: Function) -> Self {
        match function {
            Function::Count => Self::Count(0),
            Function::Sum | Function::Mean => Self::Sum(Sum::default()),
            Function::Min | Function::Max | Function::Largest(_) => Self::Best(Best::default()),
            Function::Distinct => Self::Distinct(Distinct::default()),
            Function::ApproxDistinct => Self::Sketch(Sketch::default()),
            Function::Percentile(_) => Self::Numbers(Numbers::default()),
            Function::Top(_) => Self::Top(Top::default()),
            Function::Pick(..) => Self::Picks(Picks::default()),
        }
    }

    /// `tie` gives the hash by which a pick tells tuples with the same place apart.
    #[inline(always)]
    pub fn add(&mut self, formula: &Formula, term: &Term<'_>, tie: impl Fn() -> i64) {
        match (&mut *self, term) {
            (Self::Count(count), Term::Value(_)) => *count += 1,
            (Self::Sum(sum), Term::Number(number)) => sum.add(number),
            _ => self.add_other(formula, term, tie),
        }
    }

    #[inline(never)]
    fn add_other(&mut self, formula: &Formula, term: &Term<'_>, tie: impl Fn() -> i64) {
        match (&mut *self, term) {
            (Self::Best(best), Term::Value(value)) => best.add(formula, *value),
            (Self::Distinct(distinct), Term::Value(value)) => distinct.add(*value),
            (Self::Sketch(sketch), Term::Value(value)) => sketch.add(*value),
            (Self::Top(top), Term::Weighted(value, weight)) => top.add(*value, weight),
            (Self::Picks(picks), Term::Placed(taken, place)) => {
                picks.add(formula, place, tie, *taken)
            }
            (Self::Buckets(histogram), Term::Value(ValueRef::Float(number)))
                if !histogram.is_empty() =>
            {
                histogram.add(*number);
            }
            (Self::Numbers(_) | Self::Buckets(_), Term::Value(value)) => {
                Exact::of(*value).iter().for_each(|(number, _)| self.add_number(number));
            }
            (Self::Numbers(_) | Self::Buckets(_), Term::Number(Sum(number, ..))) => {
                self.add_number(number);
            }
            _ => {}
        }
    }

    fn add_number(&mut self, number: &Exact) {
        match self {
            Self::Buckets(histogram) if !histogram.is_empty() => histogram.add(number.to_f64()),
            _ => self.change_numbers(|numbers| numbers.add(number)),
        }
    }

    /// Changes an exact percentile, which becomes a histogram once it has too many numbers.
    fn change_numbers(&mut self, change: impl FnOnce(&mut Numbers)) {
        // Release 0.1.0 kept an empty histogram for a window that had no number yet.
        if matches!(self, Self::Buckets(_)) {
            *self = Self::Numbers(Numbers::default());
        }
        let Self::Numbers(numbers) = self else { return };
        change(numbers);
        if numbers.are_too_many() {
            *self = Self::Buckets(numbers.take_histogram());
        }
    }

    pub fn merge(&mut self, formula: &Formula, other: &Self) {
        match (&mut *self, other) {
            (Self::Count(count), Self::Count(more)) => *count += more,
            (Self::Sum(sum), Self::Sum(more)) => sum.add(more),
            (Self::Best(best), Self::Best(more)) => best.merge(formula, more),
            (Self::Distinct(distinct), Self::Distinct(more)) => distinct.merge(more),
            (Self::Sketch(sketch), Self::Sketch(more)) => sketch.merge(more),
            (Self::Top(top), Self::Top(more)) => top.merge(more),
            (Self::Picks(picks), Self::Picks(more)) => picks.merge(formula, more),
            (Self::Numbers(_) | Self::Buckets(_), Self::Buckets(more)) if more.is_empty() => {}
            (Self::Buckets(histogram), Self::Buckets(more)) => histogram.merge(more),
            (Self::Buckets(histogram), Self::Numbers(more)) if !histogram.is_empty() => {
                histogram.merge(more.histogram());
            }
            (Self::Numbers(_) | Self::Buckets(_), Self::Numbers(more)) => {
                self.change_numbers(|numbers| numbers.merge(more));
            }
            (Self::Numbers(numbers), Self::Buckets(more)) => {
                let mut histogram = numbers.take_histogram();
                histogram.merge(more);
                *self = Self::Buckets(histogram);
            }
            _ => *self = Self::Unknown,
        }
    }

    /// About how many bytes of memory it takes beside its own.
    #[inline]
    pub fn size(&self) -> usize {
        match self {
            Self::Unknown | Self::Count(_) | Self::Sum(_) | Self::Total(_) => 0,
            Self::Best(best) => best.size(),
            Self::Distinct(distinct) => distinct.size(),
            Self::Sketch(sketch) => sketch.size(),
            Self::Numbers(numbers) => numbers.size(),
            Self::Buckets(histogram) => histogram.size(),
            Self::Top(top) => top.size(),
            Self::Picks(picks) => picks.size(),
        }
    }

    pub fn result(&self, formula: &Formula) -> Value {
        match (self, formula.function) {
            (Self::Count(count), _) => (*count).into(),
            (Self::Sum(Sum(.., 0)), _) => Value::Null,
            (Self::Sum(Sum(total, _, terms)), Function::Mean) => {
                Value::Float(total.to_f64() / *terms as f64)
            }
            (Self::Sum(sum), _) => sum.total(),
            (Self::Best(best), _) => best.result(formula),
            (Self::Picks(picks), _) => picks.result(formula),
            (Self::Distinct(distinct), _) => distinct.count().into(),
            (Self::Sketch(sketch), _) => sketch.count().into(),
            (Self::Numbers(numbers), Function::Percentile(millionths)) => {
                numbers.percentile(millionths)
            }
            (Self::Buckets(histogram), Function::Percentile(millionths)) => {
                histogram.percentile(millionths)
            }
            (Self::Top(top), Function::Top(length)) => {
                top.list(length, if formula.weight.is_some() { "sum" } else { "count" })
            }
            _ => Value::Null,
        }
    }
}
