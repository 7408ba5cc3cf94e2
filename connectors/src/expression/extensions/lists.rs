//! Functions that make one value of several. Like aggregates, they skip missing values.

use std::cmp::Ordering;

use cel::ExecutionError;
use cel::common::types::{CelList, CelMap, CelNull};
use cel::common::value::{CowVal, Val};
use storm_runtime::internal::rule::{self, Exact, Form};
use storm_runtime::{ToValue, Value, ValueRef};

use super::text_at;
use crate::expression::concatenation::text_or_null;
use crate::expression::functions::{Args, Outcome, failure, text, wrong_arguments};
use crate::expression::numbers::is;
use crate::expression::quotient::Quotient;
use crate::expression::values::{Scalar, from_cel, to_cel_owned};
use crate::kind::Use;

/// A sum that is never rounded, and so does not depend on the order of its terms.
#[derive(Debug, Default)]
pub struct Sum {
    pub total: Exact,
    pub form: Form,
}

impl Sum {
    pub fn add(&mut self, term: ValueRef<'_>) -> Result<(), String> {
        if !term.is_missing() {
            let (number, form) = rule::number(term)?;
            self.add_number(&number, form);
        }
        Ok(())
    }

    pub fn add_number(&mut self, number: &Exact, form: Form) {
        self.total.add(number);
        self.form = self.form.max(form);
    }
}

/// The search for the least or the greatest item. Among equal items it keeps the first.
#[derive(Debug, Clone, Copy)]
pub struct Extreme<'a> {
    wanted: Ordering,
    pub found: ValueRef<'a>,
}

impl<'a> Extreme<'a> {
    pub const MIN: Self = Self { wanted: Ordering::Less, found: ValueRef::Null };
    pub const MAX: Self = Self { wanted: Ordering::Greater, found: ValueRef::Null };

    pub fn offer(&mut self, item: ValueRef<'a>) -> Result<(), String> {
        if !item.is_missing()
            && (self.found.is_missing()
                || rule::compare(item.into(), self.found.into())? == self.wanted)
        {
            self.found = item;
        }
        Ok(())
    }
}

/// The items of the first argument, with each quotient as it is for this use.
fn scalars<'a>(
    function: &str,
    args: &'a Args<'_, '_>,
    used: Use,
) -> Result<Vec<Scalar<'a>>, ExecutionError> {
    let list = args[0].downcast_ref::<CelList<'_>>();
    let list = list.ok_or_else(|| wrong_arguments(function, args))?;
    let scalar = |item: &'a dyn Val| match is::<Quotient>(item) {
        true => from_cel(item, used).map(Scalar::Other),
        false => Scalar::of(item)
            .ok_or_else(|| format!("an item of the list is a {}", item.get_type().name())),
    };
    let items = list.inner().iter().map(|item| scalar(item.as_ref()));
    items.collect::<Result<_, _>>().map_err(|why| failure(function, why))
}

pub fn sum<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let mut sum = Sum::default();
    for term in scalars("sum", &args, Use::Fractional)? {
        sum.add(term.to_value_ref()).map_err(|why| failure("sum", why))?;
    }
    Ok(to_cel_owned(sum.total.to_value(sum.form)).into())
}

pub fn extreme<'b, 'v>(search: Extreme<'static>, args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let name = if search.wanted.is_lt() { "min" } else { "max" };
    let items = scalars(name, &args, Use::Compared)?;
    let mut search: Extreme<'_> = search;
    for item in &items {
        search.offer(item.to_value_ref()).map_err(|why| failure(name, why))?;
    }
    Ok(to_cel_owned(Value::from(search.found)).into())
}

/// Gives the first argument that is not missing, or else the last.
pub fn coalesce<'b, 'v>(mut args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let present = args.iter().position(|it| text_or_null(it.as_ref()) != Some(""));
    let chosen = present.unwrap_or(args.len() - 1);
    Ok(args.swap_remove(chosen))
}

/// Gives `map.key` as `coalesce` reads it, which is null if the map or the key is missing.
pub fn entry_or_null<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let key = text_at("coalesce", &args, 1)?;
    let entry = match args[0].downcast_ref::<CelMap<'_>>() {
        Some(map) => map.inner().iter().find(|(name, _)| text(name.inner()) == Some(key)),
        None if text_or_null(args[0].as_ref()) == Some("") => None,
        None => return Err(wrong_arguments(".", &args)),
    };
    Ok(entry.map_or(CowVal::owned(CelNull), |(_, value)| value.clone_as_boxed().into()))
}
