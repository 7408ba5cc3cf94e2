//! A join's two inputs: where each has its key, its time and the values that are passed on.

use std::collections::BTreeMap;

use storm_runtime::internal::rule::nests_within;
use storm_runtime::internal::spill::Pages;
use storm_runtime::internal::{Column, FieldPath, row_of};
use storm_runtime::{Collector, Context, Error, Key, Result, Tuple, Value, ValueRef};

use super::sides::{Kept, Sides, WAITING};
use super::spellings::{Mismatch, Spellings};
use super::{JoinOptions, LEFT, RIGHT};
use crate::fields::expect_key;

/// A checkpoint stores values 64 deep, and the state is a few levels itself.
const MAX_DEPTH: usize = 56;

/// Where an input holds what.
#[derive(Default)]
pub struct Layout {
    key: Vec<FieldPath>,
    time: Option<Column>,
    /// The positions of the values that are passed on, their names, and the hashes of those.
    passed: Vec<usize>,
    fields: Vec<String>,
    pub names: Vec<u32>,
}

impl Layout {
    /// The values that a tuple passes on.
    #[inline]
    pub fn values<'a>(&self, input: &Tuple<'a>) -> impl Iterator<Item = ValueRef<'a>> {
        self.passed.iter().map(|&at| value_at(input, at))
    }

    /// The same values, to be kept.
    pub fn owned_values(&self, input: &Tuple<'_>) -> Vec<Value> {
        self.values(input).map(Value::from).collect()
    }

    /// Those values as a map, by the names of their fields.
    pub fn record(&self, values: Vec<Value>) -> Value {
        Value::Map(self.fields.iter().cloned().zip(values).collect())
    }

    /// A tuple's event time in microseconds, if this input has one.
    #[inline]
    pub fn time_of(&self, input: &Tuple<'_>) -> Result<Option<i64>> {
        self.time.as_ref().map(|time| Ok(time.time(row_of(input))?.unix_micros())).transpose()
    }
}

#[inline]
fn value_at<'a>(input: &Tuple<'a>, at: usize) -> ValueRef<'a> {
    input.get(at).unwrap_or(ValueRef::Null)
}

#[derive(Default)]
pub struct Inputs {
    pub layouts: [Layout; 2],
    /// The spellings that have been seen in each field of the key.
    spellings: Vec<Spellings>,
    /// Why tuples that it has taken in may have missed their partners. That fails a local run.
    missed: Option<String>,
    context: Option<Context>,
}

impl Inputs {
    pub fn new(options: &JoinOptions, context: &Context) -> Result<Self> {
        let mut spellings: Vec<_> = options.by.iter().map(|_| Spellings::default()).collect();
        let mut layouts = <[Layout; 2]>::default();
        let inputs = context.component().inputs().map(|input| (input.component(), input.fields()));
        for (side, (_, fields)) in options.sides(inputs)?.into_iter().enumerate() {
            let key = options.key_fields(side);
            let is_passed = |at: &usize| side == LEFT || !key.contains(&fields[*at]);
            let passed: Vec<_> = (0..fields.len()).filter(is_passed).collect();
            let hash = |&at: &usize| xxhash_rust::xxh3::xxh3_64(fields[at].as_bytes()) as u32;
            layouts[side] = Layout {
                key: FieldPath::find_all(fields, key).unwrap_or_default(),
                time: options.time_field(side).map(Column::new),
                fields: passed.iter().map(|&at| fields[at].clone()).collect(),
                names: passed.iter().map(hash).collect(),
                passed,
            };
            for (spellings, name) in spellings.iter_mut().zip(key) {
                if let Some(&kind) = options.input_types[side].get(name) {
                    spellings.declare(side, kind);
                }
            }
        }
        expect_key(context, |input| options.key_fields(options.side_of(input)))?;
        Ok(Self { layouts, spellings, missed: None, context: Some(context.clone()) })
    }

    /// How many values a row of output has.
    pub fn width(&self) -> usize {
        self.layouts.iter().map(|layout| layout.passed.len()).sum()
    }

    /// Returns whether a tuple's key has all its values, and so can match another.
    ///
    /// It rejects a tuple that cannot be kept, and one whose key is text that may be meant to match a
    /// number or a timestamp. Such tuples that were taken in before that could be known are reported
    /// once.
    #[inline]
    pub fn check(&mut self, side: usize, input: &Tuple<'_>) -> Result<bool> {
        let layout = &self.layouts[side];
        let mut is_whole = true;
        for (spellings, path) in self.spellings.iter_mut().zip(&layout.key) {
            path.check(|at| value_at(input, at))?;
            let value = path.read(|at| value_at(input, at));
            is_whole &= !value.is_missing();
            match spellings.note(side, value) {
                Some(Mismatch::Now(text)) => return Err(Error::reject(mismatch(&text))),
                Some(Mismatch::Earlier(text)) if self.missed.is_none() => {
                    let problem = format!("may have missed pairs, since {}", mismatch(&text));
                    self.context.iter().for_each(|context| context.report_error(&problem));
                    self.missed = Some(problem);
                }
                _ => {}
            }
        }
        if !layout.values(input).all(|value| nests_within(value, MAX_DEPTH)) {
            let cause = format!("a join keeps no lists and maps nested more than {MAX_DEPTH} deep");
            return Err(Error::reject(cause));
        }
        Ok(is_whole)
    }

    /// Fails a local run in which pairs may have been missed.
    pub fn finish(&self) {
        if let Some((context, problem)) = self.context.as_ref().zip(self.missed.as_ref()) {
            context.halt_local_run(problem);
        }
    }

    /// Gives a key's rows the fields that the inputs have now.
    #[inline]
    pub fn align(&self, Sides(sides): &mut Sides, pages: &mut Pages<'_, Kept>) -> Result<()> {
        sides.iter_mut().zip(&self.layouts).try_for_each(|(side, it)| side.align(&it.names, pages))
    }

    /// The tuples that are held for a key, for a person to read.
    pub fn describe(&self, key: &Key, out: &mut Collector) -> Result<Option<Value>> {
        let described = WAITING.read(key, out, |Sides(sides), pages| {
            let mut shown = BTreeMap::new();
            for (name, index) in [("left", LEFT), ("right", RIGHT)] {
                let Layout { names, fields, .. } = &self.layouts[index];
                let (rows, has_more) = sides[index].describe(names, fields, pages)?;
                shown.insert(name.into(), Value::List(rows));
                shown.extend(has_more.then(|| ("more".into(), true.into())));
            }
            Ok(Value::Map(shown))
        })?;
        Ok(Some(described.unwrap_or_default()))
    }
}

fn mismatch(text: &str) -> String {
    format!(
        "the key {text:?} is text, and does not match the number or time that it spells, as the \
         other input has its keys: give the field one type on both sides, in `types`"
    )
}
