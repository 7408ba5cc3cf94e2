//! The option `aggregates` of a `window` and an `aggregate`: its formulas, and the types that they
//! read and give.

mod aggregates;
mod distinct;
mod formula;
mod order;
mod percentile;
mod picks;
mod ranking;
mod tally;

use std::collections::BTreeMap;

use storm_runtime::{BoltDeclarer, Row, Timestamp, ToValue, Value, Values};

pub use self::aggregates::Aggregates;
use self::formula::{FUNCTIONS, Formula, Function};
use self::tally::Term;
use crate::kind::{OptionError, Type, Types, Use, Uses};

/// Each output's name with its formula, in the order of the names.
#[derive(Default)]
pub struct Formulas(Vec<(String, Formula)>);

impl Formulas {
    /// Reads them for an input with these types, whose event time is in the field `time`.
    pub fn read(
        texts: &BTreeMap<String, String>,
        time: Option<&String>,
        input: &Types,
    ) -> Result<Self, OptionError> {
        let read = |(name, text): (&String, &String)| match Formula::parse(text) {
            Ok(formula) => Ok((name.clone(), formula.timed(time).typed(input))),
            Err(why) => Err(OptionError::at("aggregates", why, FUNCTIONS).within(name)),
        };
        texts.iter().map(read).collect::<Result<_, _>>().map(Self)
    }

    pub fn aggregates(&self) -> Aggregates {
        Aggregates::new(self.0.iter().map(|(_, formula)| formula.clone()).collect())
    }

    /// Keeps an update from changing a formula under its state.
    pub fn pin<'a>(&self, bolt: BoltDeclarer<'a>) -> BoltDeclarer<'a> {
        self.0.iter().fold(bolt, |bolt, (name, formula)| {
            bolt.state_depends_on(&format!("aggregates.{name}"), formula)
        })
    }

    /// Whether a result depends on the order in which tuples arrive.
    pub fn go_by_arrival(&self) -> bool {
        self.0.iter().any(|(_, formula)| formula.goes_by_arrival())
    }

    /// The fields and paths that they name.
    pub fn arguments(&self) -> Vec<String> {
        self.0.iter().flat_map(|(_, formula)| formula.arguments()).map(String::from).collect()
    }

    /// The types of the key `by` and of the results, or what can never work with those of the input.
    pub fn output_types(
        &self,
        by: &[String],
        time: Option<&String>,
        input: &Types,
    ) -> Result<Types, OptionError> {
        let is_time = |sample: &Value| Timestamp::from_event(sample.to_value_ref()).is_some();
        if let Some(kind) = time.and_then(|field| input.get(field))
            && !kind.samples().iter().any(is_time)
        {
            let cause = format!("its field is {}, which is no time", kind.name());
            return Err(OptionError::at("time", cause, "name a field that holds a time"));
        }
        let keys = by.iter().filter_map(|name| Some((name.clone(), *input.get(name)?)));
        let mut types: Types = keys.collect();
        for (name, formula) in &self.0 {
            check(formula, input).map_err(|why| {
                OptionError::at("aggregates", why, "correct it, or the type of its field")
                    .within(name)
            })?;
            types.extend(result_type(formula, input).map(|kind| (name.clone(), kind)));
        }
        Ok(types)
    }

    /// What they, and the later bolts that read them, do with the fields of the input.
    pub fn input_uses(&self, later: &Uses) -> Uses {
        let mut uses = Uses::new();
        for (name, formula) in &self.0 {
            formula.order.fields().for_each(|field| Use::Compared.record(field, &mut uses));
            let Some(field) = &formula.field else { continue };
            let passed_on = later.get(name).copied().unwrap_or_default();
            let used = match (&formula.test, formula.function) {
                (Some(test), _) => test.used_as(),
                (None, Function::Sum | Function::Mean | Function::Percentile(_)) => Use::Fractional,
                (None, Function::Min | Function::Max | Function::Largest(_)) => {
                    passed_on.max(Use::Compared)
                }
                (None, Function::Pick(..)) => passed_on,
                _ => Use::Plain,
            };
            used.record(field.name(), &mut uses);
        }
        uses
    }
}

/// Fails if the formula can read no sample of its fields' types.
fn check(formula: &Formula, input: &Types) -> Result<(), String> {
    let formula = &Formula { order: formula.order.as_written(), ..formula.clone() };
    let fields: Vec<_> = formula.arguments().map(String::from).collect();
    for field in &fields {
        let Some(&kind) = input.get(field) else { continue };
        let is_read = |sample: &Value| {
            let one = Value::Int(1);
            let values = fields.iter().map(|other| if other == field { sample } else { &one });
            let values: Vec<_> = values.collect();
            values.lend(|values| Term::read(formula, Row::new(&fields, values)).is_ok())
        };
        if !kind.samples().iter().any(is_read) {
            return Err(format!("it can never read {field:?}, which is {}", kind.name()));
        }
        let test = formula.test.as_ref().filter(|_| *field == fields[0]);
        test.map_or(Ok(()), |test| test.check(kind))?;
    }
    Ok(())
}

fn result_type(formula: &Formula, input: &Types) -> Option<Type> {
    let argument = match formula.test {
        Some(_) => Some(Type::Boolean),
        None => formula.field.as_ref().and_then(|field| input.get(field.name())).copied(),
    };
    match (formula.function, argument) {
        (Function::Count | Function::Distinct | Function::ApproxDistinct, _)
        | (Function::Sum, Some(Type::Integer | Type::Boolean)) => Some(Type::Integer),
        (Function::Mean, _) | (Function::Sum, Some(Type::Fraction)) => Some(Type::Fraction),
        (Function::Sum | Function::Percentile(_), _) => Some(Type::Total),
        (Function::Pick(_, None), _) if formula.field.is_none() => Some(Type::Map),
        (Function::Min | Function::Max | Function::Pick(_, None), _) => argument,
        (Function::Top(_) | Function::Largest(_) | Function::Pick(..), _) => Some(Type::List),
    }
}
