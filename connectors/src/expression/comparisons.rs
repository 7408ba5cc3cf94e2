//! Equality, order and membership. Two values of one type compare as in CEL, and all else by the
//! runtime's rule for values.

use std::cmp::Ordering;

use cel::ExecutionError;
use cel::common::types::{CelDouble, CelInt, CelList, CelMap, CelUInt};
use cel::common::value::{CowVal, Val};
use storm_runtime::internal::rule::{self, Operand};
use storm_runtime::{ToValue, ValueRef};

use super::functions::{Args, Hints, Outcome, failure, text, truth, wrong_arguments};
use super::numbers::{self, decimals, is};
use super::quotient::Quotient;
use super::values::{Exact, Scalar};

fn is_number(value: &dyn Val) -> bool {
    is::<CelInt>(value) || is::<CelDouble>(value) || is::<Exact>(value) || is::<CelUInt>(value)
}

/// Asks the rule about two scalars, unless they are numbers or of one type other than text.
fn by_rule<T>(
    [left, right]: [&dyn Val; 2],
    hints: Hints,
    ask: fn(Operand<'_>, Operand<'_>) -> Result<T, String>,
) -> Option<Result<T, ExecutionError>> {
    let is_plain = (is_number(left) && is_number(right))
        || (text(left).is_none() && left.get_type() == right.get_type());
    if is_plain {
        return None;
    }
    let (left, right) = Scalar::of(left).zip(Scalar::of(right))?;
    let answer = ask(
        Operand { value: left.to_value_ref(), is_declared_text: hints.left_is_text },
        Operand { value: right.to_value_ref(), is_declared_text: hints.right_is_text },
    );
    Some(answer.map_err(|why| failure("comparison", why)))
}

/// Answers a comparison of a quotient with an integer or another quotient. Beside any other value,
/// it makes a plain number of the quotient instead.
fn by_quotients(
    pair: &mut [CowVal<'_, '_>],
    holds: fn(Ordering) -> bool,
) -> Result<Option<bool>, ExecutionError> {
    if !pair.iter().any(|it| is::<Quotient>(it.as_ref())) {
        return Ok(None);
    }
    for value in pair.iter_mut().filter(|it| text(it.as_ref()).is_some()) {
        *value = numbers::read(value.clone());
    }
    match Quotient::of(pair[0].as_ref()).zip(Quotient::of(pair[1].as_ref())) {
        Some((left, right)) => {
            left.compare(right, holds).map(Some).map_err(|why| failure("comparison", why))
        }
        None => numbers::settle_beside(pair).map(|()| None),
    }
}

pub fn order<'b, 'v>(mut args: Args<'b, 'v>, holds: fn(Ordering) -> bool) -> Outcome<'b, 'v> {
    let hints = Hints::take(&mut args);
    if let Some(answer) = by_quotients(&mut args, holds)? {
        return Ok(truth(answer));
    }
    let left = args[0].as_ref();
    let right = args[1].as_ref();
    let ordering = (by_rule([left, right], hints, rule::compare).transpose()?)
        .or_else(|| decimals(left, right).map(|(left, right)| left.cmp(&right)))
        .or_else(|| left.as_comparer()?.compare(right).ok());
    ordering
        .map(|ordering| truth(holds(ordering)))
        .ok_or_else(|| wrong_arguments("comparison", &args))
}

pub fn equality<'b, 'v>(mut args: Args<'b, 'v>, wanted: bool) -> Outcome<'b, 'v> {
    let hints = Hints::take(&mut args);
    Ok(truth(equal(args[0].as_ref(), args[1].as_ref(), hints)? == wanted))
}

fn equal(left: &dyn Val, right: &dyn Val, hints: Hints) -> Result<bool, ExecutionError> {
    if is::<Quotient>(left) || is::<Quotient>(right) {
        let mut pair = [CowVal::Borrowed(left), CowVal::Borrowed(right)];
        let answer = by_quotients(&mut pair, Ordering::is_eq)?;
        return answer.map_or_else(|| equal(pair[0].as_ref(), pair[1].as_ref(), hints), Ok);
    }
    if let Some((left, right)) =
        left.downcast_ref::<CelList<'_>>().zip(right.downcast_ref::<CelList<'_>>())
    {
        let left = left.inner();
        let right = right.inner();
        let pairs = left.iter().zip(right).map(|(a, b)| equal(a.as_ref(), b.as_ref(), hints));
        return if left.len() == right.len() {
            find(pairs, false).map(|it| !it)
        } else {
            Ok(false)
        };
    }
    if let Some((left, right)) =
        left.downcast_ref::<CelMap<'_>>().zip(right.downcast_ref::<CelMap<'_>>())
    {
        let items = |map| sorted_entries(map).into_iter();
        let pairs = items(left).zip(items(right)).map(|((name, a), (other, b))| {
            if name == other { equal(a, b, hints) } else { Ok(false) }
        });
        let is_as_long = left.inner().len() == right.inner().len();
        return if is_as_long { find(pairs, false).map(|it| !it) } else { Ok(false) };
    }
    by_rule([left, right], hints, rule::equals).unwrap_or_else(|| {
        Ok(decimals(left, right).map_or_else(|| left.equals(right), |(left, right)| left == right))
    })
}

/// Whether any answer is `wanted`. As in CEL's logic, such an answer outweighs an error.
fn find(
    answers: impl Iterator<Item = Result<bool, ExecutionError>>,
    wanted: bool,
) -> Result<bool, ExecutionError> {
    let mut outcome = Ok(false);
    for answer in answers {
        match answer {
            Ok(answer) if answer == wanted => return Ok(true),
            Ok(_) => {}
            Err(error) => outcome = Err(error),
        }
    }
    outcome
}

/// Bytes that are equal exactly when two scalars are one key.
fn identity(value: &dyn Val) -> Option<Vec<u8>> {
    Some(rule::identity(Scalar::of(value)?.to_value_ref(), &mut Vec::new()).to_vec())
}

fn sorted_entries<'a>(map: &'a CelMap<'_>) -> Vec<(Option<Vec<u8>>, &'a dyn Val)> {
    let entries = map.inner().iter().map(|(key, item)| (identity(key.inner()), item.as_ref()));
    let mut entries: Vec<(_, &dyn Val)> = entries.collect();
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    entries
}

/// Looks a key up as a join matches keys. A key of the same type is preferred.
fn look_up<'a, 'v>(map: &'a CelMap<'v>, key: &dyn Val) -> Option<&'a (dyn Val + 'v)> {
    let entries = || map.inner().iter().map(|(other, item)| (other.inner(), item.as_ref()));
    let same = entries().find(|(other, _)| other.equals(key)).or_else(|| {
        let wanted = identity(key)?;
        let matching = entries().filter(|(other, _)| identity(*other).as_ref() == Some(&wanted));
        matching.min_by_key(|(other, _)| text(*other).map(str::len))
    });
    same.map(|(_, item)| item)
}

pub fn is_in<'b, 'v>(mut args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let hints = Hints::take(&mut args);
    if let Some(list) = args[1].downcast_ref::<CelList<'_>>() {
        let answers = list.inner().iter().map(|item| equal(args[0].as_ref(), item.as_ref(), hints));
        return find(answers, true).map(truth);
    }
    let key = numbers::settle(args[0].clone())?;
    let map = args[1].downcast_ref::<CelMap<'_>>().ok_or_else(|| wrong_arguments("in", &args))?;
    Ok(truth(look_up(map, key.as_ref()).is_some()))
}

pub fn index<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let all = args[0].as_ref();
    let key = args[1].as_ref();
    let shown = || Scalar::of(key).map_or(String::new(), |key| rule::shown(key.to_value_ref()));
    let item = if let Some(map) = all.downcast_ref::<CelMap<'_>>() {
        look_up(map, key).ok_or_else(|| ExecutionError::NoSuchKey(shown().into()))?
    } else if let Some(list) = all.downcast_ref::<CelList<'_>>() {
        let place = identity(numbers::read(args[1].clone()).as_ref())
            .and_then(|digits| str::from_utf8(&digits).ok()?.parse::<usize>().ok());
        let item = place.and_then(|place| list.inner().get(place));
        item.ok_or_else(|| failure("[]", format!("the list has no item {}", shown())))?.as_ref()
    } else {
        return Err(wrong_arguments("[]", &args));
    };
    Ok(item.clone_as_boxed().into())
}

/// Reads text that spells a boolean as that boolean, and leaves any other value as it is.
pub fn condition<'b, 'v>(value: CowVal<'b, 'v>) -> CowVal<'b, 'v> {
    let spelled = text(value.as_ref()).and_then(|text| rule::boolean(ValueRef::String(text)));
    spelled.map_or(value, truth)
}
