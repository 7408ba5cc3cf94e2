//! What an expression may call, and the budget that bounds its time and memory.

use std::cell::Cell;
use std::cmp::Ordering;
use std::sync::{Arc, LazyLock};

use bigdecimal::ToPrimitive;
use cel::common::ast::{Expr, LiteralValue, operators as op};
use cel::common::functions::Function;
use cel::common::types::{CelBool, CelDouble, CelInt, CelList, CelNull, CelString, DYN_TYPE};
use cel::common::value::{CowVal, Val};
use cel::{Env, ExecutionError, IdedExpr};

use super::concatenation::text_or_null;
use super::extensions::{self, EXTENSIONS, calendar, lists};
use super::numbers::Operator::{Add, Divide, Multiply, Remainder, Subtract};
use super::numbers::{self, arithmetic, number};
use super::values::{DECIMAL, Exact, Pattern, exact, weight};
use super::{comparisons, times};

/// The units that one evaluation may spend. A value costs one, and text one more for each 16 bytes.
pub const BUDGET: usize = 1_000_000;

pub const FUNCTIONS: [&str; 38] = [
    "bool",
    "bytes",
    "charAt",
    "contains",
    "decimal",
    "double",
    "duration",
    "dyn",
    "endsWith",
    "field",
    "getDate",
    "getDayOfMonth",
    "getDayOfWeek",
    "getDayOfYear",
    "getFullYear",
    "getHours",
    "getMilliseconds",
    "getMinutes",
    "getMonth",
    "getSeconds",
    "indexOf",
    "int",
    "join",
    "lastIndexOf",
    "lowerAscii",
    "matches",
    "now",
    "replace",
    "round",
    "size",
    "split",
    "startsWith",
    "string",
    "substring",
    "timestamp",
    "trim",
    "type",
    "upperAscii",
];

// Each of these internal functions wraps one operand, and passes it on or reads it as another type.
pub const WEIGH: &str = "#weigh";
pub const CONDITION: &str = "#condition";
pub const NUMBER: &str = "#number";
pub const TEXT: &str = "#text";
pub const TIME: &str = "#time";
pub const OPERAND: &str = "#operand";
pub const SETTLE: &str = "#settle";
pub const UNCUT: &str = "#uncut";
pub const TRUNCATE: &str = "#truncate";
pub const FRACTIONAL: &str = "#fractional";

// Each of these internal functions takes two operands.
pub const IN_ZONE: &str = "#inZone";
pub const ENTRY_OR_NULL: &str = "#entryOrNull";

pub type Args<'b, 'v> = Vec<CowVal<'b, 'v>>;
pub type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

/// What the source says of an operator's operands, and their values do not.
#[derive(Debug, Clone, Copy)]
pub struct Hints {
    /// Whether the operand is declared to be text, by quotes, a function of text or `types`.
    pub left_is_text: bool,
    pub right_is_text: bool,
    /// Whether the right operand reads no field.
    pub right_is_constant: bool,
    /// Whether text that varies stands beside a number that the expression itself has made, as in
    /// `t.split(":")[0] + 1`.
    pub looks_like_a_sum: bool,
}

impl Hints {
    /// Encodes the hints as an operator's last argument.
    pub fn to_expr(self) -> IdedExpr {
        let bits = i64::from(self.left_is_text)
            | i64::from(self.right_is_text) << 1
            | i64::from(self.right_is_constant) << 2
            | i64::from(self.looks_like_a_sum) << 3;
        IdedExpr { id: 0, expr: Expr::Literal(LiteralValue::Int(bits.into())) }
    }

    pub fn take(args: &mut Args<'_, '_>) -> Self {
        let bits = args.pop().and_then(|it| Some(*it.downcast_ref::<CelInt>()?.inner()));
        Self::from_bits(bits.unwrap_or(0))
    }

    pub fn from_bits(bits: i64) -> Self {
        let has = |bit: i64| bits & bit != 0;
        Self {
            left_is_text: has(1),
            right_is_text: has(2),
            right_is_constant: has(4),
            looks_like_a_sum: has(8),
        }
    }
}

/// The operators that take two operands and then their [`Hints`]. Each is declared with `#` before
/// its name.
pub const HINTED: [(&str, Function); 12] = [
    (op::ADD, |args| arithmetic(Add, args)),
    (op::SUBSTRACT, |args| arithmetic(Subtract, args)),
    (op::MULTIPLY, |args| arithmetic(Multiply, args)),
    (op::DIVIDE, |args| arithmetic(Divide, args)),
    (op::MODULO, |args| arithmetic(Remainder, args)),
    (op::LESS, |args| comparisons::order(args, Ordering::is_lt)),
    (op::LESS_EQUALS, |args| comparisons::order(args, Ordering::is_le)),
    (op::GREATER, |args| comparisons::order(args, Ordering::is_gt)),
    (op::GREATER_EQUALS, |args| comparisons::order(args, Ordering::is_ge)),
    (op::EQUALS, |args| comparisons::equality(args, true)),
    (op::NOT_EQUALS, |args| comparisons::equality(args, false)),
    (op::IN, comparisons::is_in),
];

/// The other functions that are implemented here and not by the library, with each number of
/// arguments. These too are declared with `#`.
pub const OVERRIDDEN: [(&str, &[usize], Function); 10] = [
    (op::INDEX, &[2], comparisons::index),
    ("timestamp", &[1], times::timestamp),
    ("duration", &[1], times::duration),
    ("matches", &[2], matches),
    ("replace", &[3], replace),
    ("split", &[2, 3], split),
    ("join", &[1, 2], join),
    ("indexOf", &[2, 3], |args| search("indexOf", &args)),
    ("lastIndexOf", &[2, 3], |args| search("lastIndexOf", &args)),
    ("round", &[1, 2], numbers::round),
];

pub static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    let conversions: [(&str, _, Function); 14] = [
        (WEIGH, DYN_TYPE, |mut args| charge(weight(args[0].as_ref())).map(|()| args.remove(0))),
        (CONDITION, DYN_TYPE, |mut args| Ok(comparisons::condition(args.remove(0)))),
        (NUMBER, DYN_TYPE, |mut args| Ok(numbers::read(args.remove(0)))),
        (UNCUT, DYN_TYPE, |mut args| numbers::uncut(args.remove(0))),
        (TEXT, DYN_TYPE, |mut args| Ok(null_as_text(args.remove(0)))),
        (TIME, DYN_TYPE, |mut args| times::read(args.remove(0))),
        (OPERAND, DYN_TYPE, |mut args| numbers::operand("-", args.remove(0))),
        (SETTLE, DYN_TYPE, |mut args| numbers::settle(args.remove(0))),
        (TRUNCATE, DYN_TYPE, |mut args| numbers::truncate(args.remove(0))),
        (FRACTIONAL, DYN_TYPE, |mut args| Ok(numbers::fractional(args.remove(0)))),
        ("decimal", DYN_TYPE, numbers::decimal),
        ("double", DECIMAL.to_owned(), |args| {
            // The library's own conversion drops the later digits, and may miss the nearest double.
            let float = number("double", &args[0])?.to_plain_string().parse().unwrap_or(f64::NAN);
            Ok(CowVal::owned(CelDouble::from(float)))
        }),
        ("int", DECIMAL.to_owned(), |args| {
            let whole =
                number("int", &args[0])?.to_i64().ok_or_else(|| failure("int", "out of range"))?;
            Ok(CowVal::owned(CelInt::from(whole)))
        }),
        ("string", DECIMAL.to_owned(), |args| {
            Ok(CowVal::owned(CelString::from(number("string", &args[0])?.to_plain_string())))
        }),
    ];
    let mut declared =
        env.add_extension(cel::extensions::strings).and(env.add_type(DECIMAL.to_owned()));
    for (name, takes, function) in conversions {
        declared = declared.and(env.add_overload(name, &format!("#{name}"), vec![takes], function));
    }
    let hinted = HINTED.map(|(name, function)| (name, &[3][..], function));
    for (name, counts, function) in hinted.into_iter().chain(OVERRIDDEN) {
        for &count in counts {
            let takes = (0..count).map(|_| DYN_TYPE).collect();
            let id = format!("#{name}{count}");
            declared = declared.and(env.add_overload(&format!("#{name}"), &id, takes, function));
        }
    }
    for (name, function) in
        [(IN_ZONE, calendar::in_zone as Function), (ENTRY_OR_NULL, lists::entry_or_null)]
    {
        declared = declared.and(env.add_overload(name, name, vec![DYN_TYPE, DYN_TYPE], function));
    }
    // The number of arguments is checked when a call is rewritten.
    for extension in &EXTENSIONS {
        let name = format!("#{}", extension.name);
        for count in 1..=extensions::MAX_ARGUMENTS {
            let takes = (0..count).map(|_| DYN_TYPE).collect();
            let id = format!("{name}/{count}");
            declared = declared.and(env.add_overload(&name, &id, takes, extension.function));
        }
    }
    declared.expect("each overload is declared once");
    Arc::new(env)
});

thread_local! {
    static BUDGET_LEFT: Cell<usize> = const { Cell::new(0) };
}

pub fn refill_budget() {
    BUDGET_LEFT.set(BUDGET);
}

pub fn budget_spent() -> usize {
    BUDGET - BUDGET_LEFT.get()
}

pub fn charge(units: usize) -> Result<(), ExecutionError> {
    let left = BUDGET_LEFT.get().checked_sub(units);
    BUDGET_LEFT.set(left.unwrap_or(0));
    left.map(drop).ok_or_else(|| failure("limit", "it takes too many steps or too much memory"))
}

pub fn failure(function: &str, why: impl ToString) -> ExecutionError {
    ExecutionError::function_error(function, why)
}

pub fn wrong_arguments(function: &str, args: &[CowVal<'_, '_>]) -> ExecutionError {
    let is_too_long = |it: &dyn Val| it.downcast_ref::<Exact>().is_some() && exact(it).is_none();
    if args.iter().any(|it| is_too_long(it.as_ref())) {
        return failure("decimal", "it has too many digits");
    }
    ExecutionError::no_such_overload(
        function,
        args.iter().map(|it| it.get_type().name().into()).collect(),
    )
}

pub fn truth<'b, 'v>(holds: bool) -> CowVal<'b, 'v> {
    CowVal::Borrowed(if holds { &CelBool::TRUE } else { &CelBool::FALSE })
}

pub fn text(value: &dyn Val) -> Option<&str> {
    value.downcast_ref::<CelString<'_>>().map(CelString::inner)
}

/// Reads null as the empty text, and leaves any other value as it is.
fn null_as_text<'b, 'v>(value: CowVal<'b, 'v>) -> CowVal<'b, 'v> {
    if numbers::is::<CelNull>(value.as_ref()) { CowVal::owned(CelString::from("")) } else { value }
}

fn matches<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let both = text(args[0].as_ref()).zip(args[1].downcast_ref::<Pattern>());
    both.map(|(text, pattern)| truth(pattern.0.is_match(text)))
        .ok_or_else(|| wrong_arguments("matches", &args))
}

fn replace<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let [Some(whole), Some(old), Some(new)] = [0, 1, 2].map(|at| text(args[at].as_ref())) else {
        return Err(wrong_arguments("replace", &args));
    };
    charge((whole.len() + whole.matches(old).count().saturating_mul(new.len())) / 16)?;
    Ok(CowVal::owned(CelString::from(whole.replace(old, new))))
}

/// Splits a text. A third argument is the most pieces to make, unless it is negative.
fn split<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let most = args.get(2).map_or(Some(-1), |it| it.downcast_ref::<CelInt>().map(|it| *it.inner()));
    let (Some(whole), Some(between), Some(most)) =
        (text(args[0].as_ref()), text(args[1].as_ref()), most)
    else {
        return Err(wrong_arguments("split", &args));
    };
    let most = usize::try_from(most).unwrap_or(usize::MAX);
    // An empty separator also matches at both ends, where CEL has no piece.
    let pieces = whole.splitn(most.saturating_add(between.is_empty().into()), between);
    let pieces = pieces.filter(|piece| !piece.is_empty() || !between.is_empty()).take(most);
    charge(whole.len() / 16 + pieces.clone().count())?;
    let pieces = pieces.map(|piece| Box::new(CelString::from(piece.to_owned())) as Box<dyn Val>);
    Ok(CowVal::owned(CelList::from(pieces.collect::<Vec<_>>())))
}

/// Searches in linear time, which the library does not. Places are counted in characters, and a
/// third argument is the place to search from.
fn search<'b, 'v>(function: &str, args: &Args<'b, 'v>) -> Outcome<'b, 'v> {
    let from = args.get(2).map(|it| it.downcast_ref::<CelInt>().map(|it| *it.inner()));
    let (Some(whole), Some(part), None | Some(Some(_))) =
        (text(args[0].as_ref()), text(args[1].as_ref()), from)
    else {
        return Err(wrong_arguments(function, args));
    };
    let offset = |place: i64| {
        let mut offsets = whole.char_indices().map(|(at, _)| at).chain([whole.len()]);
        let offset = usize::try_from(place).ok().and_then(|place| offsets.nth(place));
        offset.ok_or_else(|| failure(function, format!("index out of range: {place}")))
    };
    let found = match (function, from.flatten().map(offset).transpose()?) {
        ("indexOf", None) => whole.find(part),
        ("indexOf", Some(from)) => whole[from..].find(part).map(|at| from + at),
        (_, None) => whole.rfind(part),
        (_, Some(from)) => whole[..whole.floor_char_boundary(from + part.len())].rfind(part),
    };
    Ok(CowVal::owned(CelInt::from(found.map_or(-1, |at| whole[..at].chars().count() as i64))))
}

fn join<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let list = args[0].downcast_ref::<CelList<'_>>().map(CelList::inner);
    let parts = list.and_then(|list| {
        list.iter().map(|it| text_or_null(it.as_ref())).collect::<Option<Vec<_>>>()
    });
    let between = args.get(1).map_or(Some(""), |between| text(between.as_ref()));
    let (parts, between) = parts.zip(between).ok_or_else(|| wrong_arguments("join", &args))?;
    charge(parts.len().saturating_mul(between.len()) / 16)?;
    Ok(CowVal::owned(CelString::from(parts.join(between))))
}
