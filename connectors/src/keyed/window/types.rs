//! What a window can do with the known types of its input, and the types that it emits.

use storm_runtime::{Row, Timestamp, ToValue, Value, Values};

use super::WindowOptions;
use super::formula::{Formula, Function};
use super::tally::Term;
use crate::kind::{OptionError, Type, Types, Use, Uses};

impl WindowOptions {
    pub(super) fn output_types(&self, input: &Types) -> Result<Types, OptionError> {
        let is_time = |sample: &Value| Timestamp::from_event(sample.to_value_ref()).is_some();
        if let Some(kind) = self.time.as_ref().and_then(|field| input.get(field))
            && !kind.samples().iter().any(is_time)
        {
            let cause = format!("its field is {}, which is no time", kind.name());
            return Err(OptionError::at("time", cause, "name a field that holds a time"));
        }
        let keys = self.by.iter().filter_map(|name| Some((name.clone(), *input.get(name)?)));
        let mut types: Types = keys.collect();
        if self.count.is_none() {
            types.extend(["window_start", "window_end"].map(|name| (name.into(), Type::Timestamp)));
        }
        for (name, formula) in self.aggregates.keys().zip(self.formulas()?) {
            check(&formula, input).map_err(|why| {
                OptionError::at("aggregates", why, "correct it, or the type of its field")
                    .within(name)
            })?;
            types.extend(result_type(&formula, input).map(|kind| (name.clone(), kind)));
        }
        Ok(types)
    }

    /// What the aggregates, and the later bolts that read them, do with the fields of its input.
    pub(super) fn input_uses(&self, later: &Uses) -> Uses {
        let mut uses = Uses::new();
        for (name, formula) in self.aggregates.keys().zip(self.formulas().unwrap_or_default()) {
            let Some(field) = &formula.field else { continue };
            let passed_on = later.get(name).copied().unwrap_or_default();
            let used = match (&formula.test, formula.function) {
                (Some(test), _) => test.used_as(),
                (None, Function::Sum | Function::Mean | Function::Percentile(_)) => Use::Fractional,
                (None, Function::Min | Function::Max | Function::Largest(_)) => {
                    passed_on.max(Use::Compared)
                }
                _ => Use::Plain,
            };
            used.record(field, &mut uses);
        }
        uses
    }
}

/// Fails if the formula can read no sample of its fields' types.
fn check(formula: &Formula, input: &Types) -> Result<(), String> {
    let fields: Vec<_> = formula.field.iter().chain(&formula.weight).cloned().collect();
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
        formula.test.as_ref().map_or(Ok(()), |test| test.check(kind))?;
    }
    Ok(())
}

fn result_type(formula: &Formula, input: &Types) -> Option<Type> {
    let argument = match formula.test {
        Some(_) => Some(Type::Boolean),
        None => formula.field.as_ref().and_then(|field| input.get(field)).copied(),
    };
    match (formula.function, argument) {
        (Function::Count | Function::Distinct | Function::ApproxDistinct, _)
        | (Function::Sum, Some(Type::Integer | Type::Boolean)) => Some(Type::Integer),
        (Function::Mean, _) | (Function::Sum, Some(Type::Fraction)) => Some(Type::Fraction),
        (Function::Sum | Function::Percentile(_), _) => Some(Type::Total),
        (Function::Min | Function::Max, _) => argument,
        (Function::Top(_) | Function::Largest(_), _) => Some(Type::List),
    }
}
