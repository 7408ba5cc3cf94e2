//! Finds the calls that can never work, and the type of each call's result.
//!
//! A call is tried on samples of its operands' types, with the very functions that will run it. So
//! the check cannot disagree with them.

use std::collections::BTreeSet;

use cel::ExecutionError;
use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr, operators as op};
use cel::common::types::CelTimestamp;
use cel::common::types::{CelBool, CelDouble, CelDuration, CelList, CelMap};
use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use storm_runtime::internal::rule;
use storm_runtime::{ToValue, Value};

use super::Bindings;
use super::extensions::{self, calendar};
use super::functions::text;
use super::numbers::is;
use super::quotient::Quotient;
use super::values::{Exact, Pattern, Scalar, detach, to_cel_owned};
use crate::kind::Type;

/// The most operands of a call that may vary. With more, their combinations would be too many to
/// try.
const MAX_VARYING: usize = 2;

/// Whether these functions fail depends on the length of a text, which no sample can stand for.
const BY_LENGTH: [&str; 4] = ["charAt", "indexOf", "lastIndexOf", "substring"];

const SAMPLE: &str = "#sample";

/// What is known of a part of an expression before it runs.
#[derive(Debug, Clone, Default)]
pub struct Known {
    pub kind: Option<Type>,
    /// The part's value, if it reads no field.
    pub constant: Option<Box<dyn Val>>,
    /// Whether the part, or an item of it, may be a [`Quotient`].
    pub may_be_quotient: bool,
    /// Whether a sum, which may be whole only by chance, goes into the part by arithmetic alone.
    pub has_total: bool,
    /// Whether the part is a list whose items are all declared to be text.
    pub has_text_items: bool,
    /// Whether the part is nothing but a field.
    pub is_field: bool,
    /// The fields whose numbers go into the part by arithmetic alone.
    pub sources: BTreeSet<String>,
}

impl Known {
    pub fn of(kind: Option<Type>) -> Self {
        Self { kind, ..Self::default() }
    }

    pub fn constant(value: Box<dyn Val>) -> Self {
        Self { kind: type_of(value.as_ref()), constant: Some(value), ..Self::default() }
    }

    /// What is known of a value that is made of these parts, other than its type.
    pub fn made_of<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut known = Self::default();
        for part in parts {
            known.may_be_quotient |= part.may_be_quotient;
            known.has_total |= part.has_total;
            known.sources.extend(part.sources.iter().cloned());
        }
        known
    }

    /// What is known of one of its items.
    pub fn item(&self) -> Self {
        Self { kind: self.has_text_items.then_some(Type::Text), ..Self::made_of([self]) }
    }

    pub fn may_be_text(&self) -> bool {
        matches!(self.kind, None | Some(Type::Text))
    }

    /// Whether it is a fixed null or empty text.
    pub fn is_missing(&self) -> bool {
        fixed(self).is_some_and(|value| value.to_value_ref().is_missing())
    }

    /// Whether it is declared to be text, or is a list of which some item is.
    pub fn is_text(&self) -> bool {
        let list = self.constant.as_ref().and_then(|it| it.downcast_ref::<CelList<'_>>());
        self.kind == Some(Type::Text)
            || self.has_text_items
            || list.is_some_and(|list| list.inner().iter().any(|it| text(it.as_ref()).is_some()))
    }

    pub fn describe(&self) -> String {
        match fixed(self) {
            Some(value) => rule::shown(value.to_value_ref()),
            None => self.kind.map_or("any value", Type::name).into(),
        }
    }
}

fn type_of(value: &dyn Val) -> Option<Type> {
    Some(if let Some(quotient) = Quotient::of(value) {
        if quotient.to_integer().is_some() { Type::Integer } else { Type::Number }
    } else if is::<CelDouble>(value) || is::<Exact>(value) {
        Type::Fraction
    } else if text(value).is_some() {
        Type::Text
    } else if is::<CelBool>(value) {
        Type::Boolean
    } else if is::<CelTimestamp>(value) {
        Type::Timestamp
    } else if is::<CelDuration>(value) {
        Type::Duration
    } else if value.downcast_ref::<CelList<'_>>().is_some() {
        Type::List
    } else if value.downcast_ref::<CelMap<'_>>().is_some() {
        Type::Map
    } else {
        return None;
    })
}

fn samples_of(kind: Option<Type>) -> Vec<Box<dyn Val>> {
    use Type::{Boolean, Duration, List, Map, Number, Text, Timestamp};
    match kind {
        Some(Duration) => vec![Box::new(CelDuration::from(chrono::TimeDelta::zero()))],
        Some(kind) => kind.samples().into_iter().map(to_cel_owned).collect(),
        None => {
            let kinds = [Boolean, Duration, List, Map, Number, Text, Timestamp].map(Some);
            let bytes = to_cel_owned(Value::Bytes(Vec::new()));
            kinds.into_iter().flat_map(samples_of).chain([bytes]).collect()
        }
    }
}

/// Evaluates a part that reads no field, but may read samples. A type as a result gives `None`.
pub fn evaluate(
    node: &IdedExpr,
    samples: &[&dyn Val],
    patterns: &[Pattern],
) -> Result<Option<Box<dyn Val>>, ExecutionError> {
    struct Samples<'a>(&'a [&'a dyn Val], Bindings<'a>);

    impl VariableResolver for Samples<'_> {
        fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
            match name.strip_prefix(SAMPLE) {
                Some(index) => Some(CowVal::Borrowed(*self.0.get(index.parse::<usize>().ok()?)?)),
                None => self.1.resolve(name),
            }
        }
    }
    super::resolve(node, &Samples(samples, Bindings::new(&[], patterns)), detach)
}

/// Tries a call on samples, and returns what is known of its result, or why it can never work.
///
/// `build` makes the call as it will run, from operands that stand in for the true ones.
pub fn try_call(
    name: &str,
    operands: &[Known],
    build: impl FnOnce(Vec<IdedExpr>) -> CallExpr,
    patterns: &[Pattern],
) -> Result<Known, String> {
    let varying = operands.iter().filter(|operand| operand.constant.is_none()).count();
    // Whether an index works depends on the items.
    if varying > MAX_VARYING || name == op::INDEX {
        return Ok(Known::default());
    }
    let stand_in = |index| IdedExpr { id: 0, expr: Expr::Ident(format!("{SAMPLE}{index}")) };
    let call = build((0..operands.len()).map(stand_in).collect());
    let call = IdedExpr { id: 0, expr: Expr::Call(call) };
    let choices = |operand: &Known| match &operand.constant {
        Some(value) => vec![value.clone()],
        None => samples_of(operand.kind),
    };
    let choices: Vec<_> = operands.iter().map(choices).collect();
    let mut combinations: Vec<Vec<&dyn Val>> = vec![Vec::new()];
    for own in &choices {
        let pairs = combinations.iter().flat_map(|before| own.iter().map(move |it| (before, it)));
        combinations = pairs.map(|(before, it)| [before, &[it.as_ref()][..]].concat()).collect();
    }
    let mut results = Vec::new();
    let mut errors = Vec::new();
    for samples in &combinations {
        match evaluate(&call, samples, patterns) {
            Ok(value) if varying == 0 => return Ok(value.map(Known::constant).unwrap_or_default()),
            Ok(value) => results.push(value.as_deref().and_then(type_of)),
            Err(error) => errors.push(error),
        }
    }
    let is_misfit = |error: &ExecutionError| matches!(error, ExecutionError::NoSuchOverload(_));
    let goes_by_content = BY_LENGTH.contains(&name) || extensions::find(name).is_some();
    match results.into_iter().reduce(Type::either) {
        Some(kind) => Ok(Known::of(kind)),
        None if varying == 0 => Err(errors.first().map_or(String::new(), super::explain)),
        None if goes_by_content && !errors.iter().all(is_misfit) => Ok(Known::default()),
        None => Err(format!("`{}` can never work on {}", spelling(name), describe(operands))),
    }
}

fn spelling(name: &str) -> &str {
    name.trim_matches(['_', '@'])
}

fn describe(operands: &[Known]) -> String {
    operands.iter().map(Known::describe).collect::<Vec<_>>().join(" and ")
}

/// Finds a fixed format or zone that is wrong.
pub fn check_calendar(name: &str, operands: &[Known]) -> Result<(), String> {
    if !["formatTime", "parseTime"].contains(&name) {
        return Ok(());
    }
    let fixed_text = |at: usize| text(operands.get(at)?.constant.as_deref()?);
    fixed_text(1).map(calendar::check_format).transpose()?;
    fixed_text(2).map(calendar::zone).transpose().map(drop)
}

/// Finds the comparisons that run without an error, and yet cannot mean what they say.
pub fn check_comparison(name: &str, operands: &[Known]) -> Result<(), String> {
    let [left, right] = operands else { return Ok(()) };
    let items = right.constant.as_ref().and_then(|it| it.downcast_ref::<CelList<'_>>());
    let is_never_equal = match name {
        op::EQUALS | op::NOT_EQUALS => never_equals(left, right) || never_equals(right, left),
        op::IN => items.map(CelList::inner).is_some_and(|items| {
            let known = |item: &dyn Val| detach(item).map(Known::constant).unwrap_or_default();
            !items.is_empty() && items.iter().all(|item| never_equals(left, &known(item.as_ref())))
        }),
        _ => false,
    };
    match is_never_equal {
        true if name == op::IN => Err(format!("{} can equal no item of the list", left.describe())),
        true => Err(format!("{} can never be equal", describe(operands))),
        false => Ok(()),
    }
}

fn fixed(known: &Known) -> Option<Scalar<'_>> {
    known.constant.as_deref().and_then(Scalar::of)
}

fn never_equals(varying: &Known, other: &Known) -> bool {
    let both = varying.kind.filter(|_| varying.constant.is_none()).zip(fixed(other));
    both.is_some_and(|(kind, fixed)| kind.never_equals(fixed.to_value_ref()))
}
