//! The functions that expressions have beyond the CEL library's.
//!
//! Each module holds the work of its functions, which compiled code shares, and the interpreter's
//! way into it. Any of them may be called as a method of its first argument.

pub mod calendar;
pub mod encodings;
pub mod lists;
pub mod patterns;
pub mod texts;

use std::ops::{Range, RangeInclusive};

use cel::ExecutionError;
use cel::common::ast::{CallExpr, Expr};
use cel::common::functions::Function;
use cel::common::types::{CelInt, CelString};
use cel::common::value::CowVal;

use self::encodings::Hash;
use super::functions::{Args, Outcome, charge, text, wrong_arguments};
use crate::kind::Type::{self, Integer, List, Text, Timestamp, Total};

/// The most arguments of any of these functions.
pub const MAX_ARGUMENTS: usize = 8;

pub struct Extension {
    pub name: &'static str,
    /// How many arguments it is written with, its target among them.
    pub counts: RangeInclusive<usize>,
    /// The arguments in which it takes null for the empty text. A pattern is not counted.
    pub takes_text: Range<usize>,
    /// The type of its result, if that is always the same.
    pub gives: Option<Type>,
    pub function: Function,
}

const fn extension(
    name: &'static str,
    counts: RangeInclusive<usize>,
    takes_text: Range<usize>,
    gives: Option<Type>,
    function: Function,
) -> Extension {
    Extension { name, counts, takes_text, gives, function }
}

pub static EXTENSIONS: [Extension; 21] = [
    extension("base64.decode", 1..=1, 0..1, None, encodings::base64_decode),
    extension("base64.encode", 1..=1, 0..1, Some(Text), encodings::base64_encode),
    extension("coalesce", 2..=MAX_ARGUMENTS, 0..0, None, lists::coalesce),
    extension("count", 2..=2, 0..2, Some(Integer), texts::count),
    extension("formatTime", 2..=3, 0..0, Some(Text), calendar::format_time),
    extension("fromJson", 1..=1, 0..1, None, encodings::from_json),
    extension("lower", 1..=1, 0..1, Some(Text), texts::lower),
    extension("max", 1..=1, 0..0, None, |args| lists::extreme(lists::Extreme::MAX, args)),
    extension("md5", 1..=1, 0..1, Some(Text), |args| encodings::hash(Hash::Md5, args)),
    extension("min", 1..=1, 0..0, None, |args| lists::extreme(lists::Extreme::MIN, args)),
    extension("parseTime", 2..=3, 0..1, Some(Timestamp), calendar::parse_time),
    extension("regex.extract", 2..=3, 0..1, Some(Text), patterns::extract),
    extension("regex.extractAll", 2..=3, 0..1, Some(List), patterns::extract_all),
    extension("regex.replace", 3..=4, 0..2, Some(Text), patterns::replace),
    extension("sha1", 1..=1, 0..1, Some(Text), |args| encodings::hash(Hash::Sha1, args)),
    extension("sha256", 1..=1, 0..1, Some(Text), |args| encodings::hash(Hash::Sha256, args)),
    extension("sha512", 1..=1, 0..1, Some(Text), |args| encodings::hash(Hash::Sha512, args)),
    extension("splitIndex", 3..=3, 0..2, Some(Text), texts::split_index),
    extension("sum", 1..=1, 0..0, Some(Total), lists::sum),
    extension("toJson", 1..=1, 0..0, Some(Text), encodings::to_json),
    extension("upper", 1..=1, 0..1, Some(Text), texts::upper),
];

pub fn find(name: &str) -> Option<&'static Extension> {
    EXTENSIONS.iter().find(|extension| extension.name == name)
}

/// Makes a plain call of one such as `base64.encode(x)`, which is parsed as a method of `base64`.
pub fn qualify(call: &mut CallExpr) {
    let Some(Expr::Ident(namespace)) = call.target.as_ref().map(|target| &target.expr) else {
        return;
    };
    let name = format!("{namespace}.{}", call.func_name);
    let name = match name.as_str() {
        "json.encode" => "toJson",
        "json.decode" => "fromJson",
        // This is the method of text, on a field that is named `regex`.
        "regex.replace" if call.args.len() == 2 => return,
        name => name,
    };
    if find(name).is_some() {
        call.func_name = name.into();
        call.target = None;
    }
}

/// The argument at this place, which must be text.
fn text_at<'a>(
    function: &str,
    args: &'a Args<'_, '_>,
    at: usize,
) -> Result<&'a str, ExecutionError> {
    args.get(at).and_then(|it| text(it.as_ref())).ok_or_else(|| wrong_arguments(function, args))
}

/// The argument at this place, which must be an integer.
fn integer_at(function: &str, args: &Args<'_, '_>, at: usize) -> Result<i64, ExecutionError> {
    let integer = args.get(at).and_then(|it| it.downcast_ref::<CelInt>());
    integer.map(|it| *it.inner()).ok_or_else(|| wrong_arguments(function, args))
}

/// Gives text that a function has made, and charges it to the budget.
fn made<'b, 'v>(text: String) -> Outcome<'b, 'v> {
    charge(text.len() / 16)?;
    Ok(CowVal::owned(CelString::from(text)))
}
