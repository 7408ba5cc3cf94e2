//! What an expression may call, and the budget that bounds its time and memory.

use std::cell::Cell;
use std::cmp::Ordering;
use std::sync::{Arc, LazyLock};

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive, Zero};
use cel::common::ast::operators as op;
use cel::common::functions::Function;
use cel::common::types::{CelBool, CelDouble, CelInt, CelList, CelString, DYN_TYPE};
use cel::common::value::{CowVal, Val};
use cel::{Env, ExecutionError};

use super::values::{DECIMAL, Exact, Pattern, exact, weight};

/// A value costs one unit, and text one more for each 16 bytes.
const BUDGET: usize = 1_000_000;

/// Those of a quotient of decimals.
const QUOTIENT_DIGITS: u64 = 28;

pub const FUNCTIONS: [&str; 37] = [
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

pub const WEIGH: &str = "#weigh";

type Args<'b, 'v> = Vec<CowVal<'b, 'v>>;
type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

/// What is done here and not by the library, with each number of arguments. Each is declared with
/// `#` before its name.
pub const OPERATORS: [(&str, &[usize], Function); 18] = [
    (op::ADD, &[2], |args| arithmetic('+', &args)),
    (op::SUBSTRACT, &[2], |args| arithmetic('-', &args)),
    (op::MULTIPLY, &[2], |args| arithmetic('*', &args)),
    (op::DIVIDE, &[2], |args| arithmetic('/', &args)),
    (op::LESS, &[2], |args| compare(&args).map(|order| truth(order.is_lt()))),
    (op::LESS_EQUALS, &[2], |args| compare(&args).map(|order| truth(order.is_le()))),
    (op::GREATER, &[2], |args| compare(&args).map(|order| truth(order.is_gt()))),
    (op::GREATER_EQUALS, &[2], |args| compare(&args).map(|order| truth(order.is_ge()))),
    (op::EQUALS, &[2], |args| Ok(truth(equal(args[0].as_ref(), args[1].as_ref())))),
    (op::NOT_EQUALS, &[2], |args| Ok(truth(!equal(args[0].as_ref(), args[1].as_ref())))),
    (op::IN, &[2], is_in),
    ("matches", &[2], matches),
    ("replace", &[3], replace),
    ("split", &[2, 3], split),
    ("join", &[1, 2], join),
    ("indexOf", &[2, 3], |args| search("indexOf", &args)),
    ("lastIndexOf", &[2, 3], |args| search("lastIndexOf", &args)),
    ("round", &[1, 2], round),
];

pub static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    let conversions: [(&str, _, Function); 5] = [
        (WEIGH, DYN_TYPE, |mut args| charge(weight(args[0].as_ref())).map(|()| args.remove(0))),
        ("decimal", DYN_TYPE, decimal),
        ("double", DECIMAL.to_owned(), |args| {
            let float = number(&args[0])?.to_f64().unwrap_or(f64::NAN);
            Ok(CowVal::owned(CelDouble::from(float)))
        }),
        ("int", DECIMAL.to_owned(), |args| {
            let whole = number(&args[0])?.to_i64().ok_or_else(|| failure("int", "out of range"))?;
            Ok(CowVal::owned(CelInt::from(whole)))
        }),
        ("string", DECIMAL.to_owned(), |args| {
            Ok(CowVal::owned(CelString::from(number(&args[0])?.to_plain_string())))
        }),
    ];
    let mut declared =
        env.add_extension(cel::extensions::strings).and(env.add_type(DECIMAL.to_owned()));
    for (name, takes, function) in conversions {
        declared = declared.and(env.add_overload(name, &format!("#{name}"), vec![takes], function));
    }
    for (name, counts, function) in OPERATORS {
        for &count in counts {
            let (takes, id) = ((0..count).map(|_| DYN_TYPE).collect(), format!("#{name}{count}"));
            declared = declared.and(env.add_overload(&format!("#{name}"), &id, takes, function));
        }
    }
    declared.expect("each overload is declared once");
    Arc::new(env)
});

thread_local! {
    static LEFT: Cell<usize> = const { Cell::new(0) };
}

pub fn refill_budget() {
    LEFT.set(BUDGET);
}

fn charge(units: usize) -> Result<(), ExecutionError> {
    let left = LEFT.get().checked_sub(units);
    LEFT.set(left.unwrap_or(0));
    left.map(drop).ok_or_else(|| failure("limit", "it takes too many steps or too much memory"))
}

fn failure(function: &str, why: impl ToString) -> ExecutionError {
    ExecutionError::function_error(function, why)
}

fn misfit(function: &str, args: &[CowVal<'_, '_>]) -> ExecutionError {
    let is_too_long = |it: &dyn Val| it.downcast_ref::<Exact>().is_some() && exact(it).is_none();
    if args.iter().any(|it| is_too_long(it.as_ref())) {
        return failure("decimal", "it has too many digits");
    }
    ExecutionError::no_such_overload(
        function,
        args.iter().map(|it| it.get_type().name().into()).collect(),
    )
}

fn truth<'b, 'v>(holds: bool) -> CowVal<'b, 'v> {
    CowVal::Borrowed(if holds { &CelBool::TRUE } else { &CelBool::FALSE })
}

fn number(value: &CowVal<'_, '_>) -> Result<BigDecimal, ExecutionError> {
    exact(value.as_ref()).ok_or_else(|| misfit("decimal", std::slice::from_ref(value)))
}

fn decimal_of<'b, 'v>(number: BigDecimal) -> Outcome<'b, 'v> {
    let number = Exact::new(number).ok_or_else(|| failure("decimal", "it has too many digits"))?;
    Ok(CowVal::owned(number))
}

fn text(value: &dyn Val) -> Option<&str> {
    value.downcast_ref::<CelString<'_>>().map(CelString::inner)
}

/// Both as decimals, if one is a decimal and the other a number.
fn decimals(left: &dyn Val, right: &dyn Val) -> Option<(BigDecimal, BigDecimal)> {
    left.downcast_ref::<Exact>().or(right.downcast_ref())?;
    exact(left).zip(exact(right))
}

fn arithmetic<'b, 'v>(operator: char, args: &[CowVal<'b, 'v>]) -> Outcome<'b, 'v> {
    let (left, right) = (args[0].as_ref(), args[1].as_ref());
    if let Some((left, right)) = decimals(left, right) {
        charge((left.digits() + right.digits()) as usize)?;
        return decimal_of(match operator {
            '+' => left + right,
            '-' => left - right,
            // The library drops the scale of a product with one.
            '*' => (&left * &right)
                .with_scale(left.fractional_digit_count() + right.fractional_digit_count()),
            _ if right.is_zero() => return Err(failure("/", "division by zero")),
            _ => match left / right {
                long if long.digits() > QUOTIENT_DIGITS => long.with_prec(QUOTIENT_DIGITS),
                short => short,
            },
        });
    }
    let widen = |int: &dyn Val, other: &dyn Val| {
        other.downcast_ref::<CelDouble>()?;
        Some(CelDouble::from(*int.downcast_ref::<CelInt>()?.inner() as f64))
    };
    let widened = (widen(left, right), widen(right, left));
    let left = widened.0.as_ref().map_or(left, |it| it);
    let right = widened.1.as_ref().map_or(right, |it| it);
    charge(weight(left) + weight(right))?;
    let result = match operator {
        '+' => left.as_adder().map(|left| left.add(right)),
        '-' => left.as_subtractor().map(|left| left.sub(right)),
        '*' => left.as_multiplier().map(|left| left.mul(right)),
        _ => left.as_divider().map(|left| left.div(right)),
    };
    match result {
        None | Some(Err(ExecutionError::UnsupportedBinaryOperator(..))) => {
            Err(misfit(&operator.to_string(), args))
        }
        Some(result) => Ok(result?.into_owned().into()),
    }
}

fn compare(args: &[CowVal<'_, '_>]) -> Result<Ordering, ExecutionError> {
    let (left, right) = (args[0].as_ref(), args[1].as_ref());
    (decimals(left, right).map(|(left, right)| left.cmp(&right)))
        .or_else(|| left.as_comparer()?.compare(right).ok())
        .ok_or_else(|| misfit("comparison", args))
}

fn equal(left: &dyn Val, right: &dyn Val) -> bool {
    decimals(left, right).map_or_else(|| left.equals(right), |(left, right)| left == right)
}

fn is_in<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let (item, all) = (args[0].as_ref(), args[1].as_ref());
    match all.downcast_ref::<CelList<'_>>() {
        Some(list) => Ok(truth(list.inner().iter().any(|other| equal(item, other.as_ref())))),
        None => all.as_container().ok_or_else(|| misfit("in", &args))?.contains(item).map(truth),
    }
}

fn matches<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let both = text(args[0].as_ref()).zip(args[1].downcast_ref::<Pattern>());
    both.map(|(text, pattern)| truth(pattern.0.is_match(text)))
        .ok_or_else(|| misfit("matches", &args))
}

fn replace<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let [Some(whole), Some(old), Some(new)] = [0, 1, 2].map(|at| text(args[at].as_ref())) else {
        return Err(misfit("replace", &args));
    };
    charge((whole.len() + whole.matches(old).count().saturating_mul(new.len())) / 16)?;
    Ok(CowVal::owned(CelString::from(whole.replace(old, new))))
}

/// A third argument is the most pieces to make, unless it is negative.
fn split<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let most = args.get(2).map_or(Some(-1), |it| it.downcast_ref::<CelInt>().map(|it| *it.inner()));
    let (Some(whole), Some(between), Some(most)) =
        (text(args[0].as_ref()), text(args[1].as_ref()), most)
    else {
        return Err(misfit("split", &args));
    };
    let most = usize::try_from(most).unwrap_or(usize::MAX);
    // An empty separator also matches at both ends, where CEL has no piece.
    let pieces = whole.splitn(most.saturating_add(between.is_empty().into()), between);
    let pieces = pieces.filter(|piece| !piece.is_empty() || !between.is_empty()).take(most);
    charge(whole.len() / 16 + pieces.clone().count())?;
    let pieces = pieces.map(|piece| Box::new(CelString::from(piece.to_owned())) as Box<dyn Val>);
    Ok(CowVal::owned(CelList::from(pieces.collect::<Vec<_>>())))
}

/// In linear time, which the library's search is not. Places are counted in characters, and a third
/// argument is the one to search from.
fn search<'b, 'v>(function: &str, args: &Args<'b, 'v>) -> Outcome<'b, 'v> {
    let from = args.get(2).map(|it| it.downcast_ref::<CelInt>().map(|it| *it.inner()));
    let (Some(whole), Some(part), None | Some(Some(_))) =
        (text(args[0].as_ref()), text(args[1].as_ref()), from)
    else {
        return Err(misfit(function, args));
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
    let parts =
        list.and_then(|list| list.iter().map(|it| text(it.as_ref())).collect::<Option<Vec<_>>>());
    let between = args.get(1).map_or(Some(""), |between| text(between.as_ref()));
    let (parts, between) = parts.zip(between).ok_or_else(|| misfit("join", &args))?;
    charge(parts.len().saturating_mul(between.len()) / 16)?;
    Ok(CowVal::owned(CelString::from(parts.join(between))))
}

/// Halves go away from zero, as on an invoice.
fn round<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let places =
        args.get(1).map_or(Some(0), |it| it.downcast_ref::<CelInt>().map(|it| *it.inner()));
    let places = places.filter(|places| places.abs_diff(0) <= 100);
    let places = places.ok_or_else(|| failure("round", "it takes from -100 to 100 places"))?;
    decimal_of(number(&args[0])?.with_scale_round(places, RoundingMode::HalfUp))
}

fn decimal<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let Some(text) = text(args[0].as_ref()) else { return decimal_of(number(&args[0])?) };
    let checked: storm_runtime::Decimal =
        text.trim().parse().map_err(|why| failure("decimal", why))?;
    decimal_of(checked.as_str().parse().map_err(|why| failure("decimal", why))?)
}
