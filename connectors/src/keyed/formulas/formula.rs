//! Reads an aggregate as people write it: `count`, `sum(amount)`, `mean(status >= 500)`.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::fmt;

use storm_runtime::internal::Column;
use storm_runtime::internal::rule::{self, Exact, Operand};
use storm_runtime::{Result, Row, ToValue, Value, ValueRef};

use super::order::Order;
use super::tally::unfit;
use crate::kind::{Type, Types, Use};

/// The longest list that `topN`, `largestN`, `firstN` and `lastN` give.
const MAX_LIST: usize = 10_000;

pub const FUNCTIONS: &str = "use `count`, or one of count, sum, min, max, mean, first, last, \
                             distinct, approx_distinct, median, p99, top10 and largest10 with a \
                             field, as in `sum(amount)`";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Function {
    Count,
    Sum,
    Mean,
    Min,
    Max,
    Distinct,
    ApproxDistinct,
    /// A percentile, with its rank in millionths.
    Percentile(u32),
    Top(usize),
    Largest(usize),
    /// The tuple at one end of an order, or a list of so many.
    Pick(End, Option<usize>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum End {
    First,
    Last,
}

/// The function's name in a formula's one spelling.
impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Count => f.write_str("count"),
            Self::Sum => f.write_str("sum"),
            Self::Mean => f.write_str("mean"),
            Self::Min => f.write_str("min"),
            Self::Max => f.write_str("max"),
            Self::Distinct => f.write_str("distinct"),
            Self::ApproxDistinct => f.write_str("approx_distinct"),
            Self::Percentile(millionths) => write!(f, "p{}", f64::from(millionths) / 1e4),
            Self::Top(length) => write!(f, "top{length}"),
            Self::Largest(length) => write!(f, "largest{length}"),
            Self::Pick(end, length) => {
                f.write_str(if end == End::First { "first" } else { "last" })?;
                length.iter().try_for_each(|length| write!(f, "{length}"))
            }
        }
    }
}

#[derive(Debug, Clone)]
pub struct Formula {
    pub function: Function,
    /// The field that is aggregated. A count of all tuples has none, nor has a pick of whole ones.
    pub field: Option<Column>,
    /// A comparison. If there is one, the function's argument is whether the field passes it.
    pub test: Option<Test>,
    /// The field whose sum ranks the values of `topN`.
    pub weight: Option<Column>,
    /// The order by which `first` and `last` pick.
    pub order: Order,
    /// Whether its field is declared to be text, and so is ranked by its characters.
    pub is_declared_text: bool,
}

/// A comparison with a fixed value.
#[derive(Debug, Clone)]
pub struct Test {
    /// The orderings under which it holds.
    holds: &'static [Ordering],
    value: Value,
    /// The value as it is written, without quotes.
    text: String,
}

impl Test {
    fn parse(holds: &'static [Ordering], text: &str) -> Result<Self, String> {
        let quoted = ['"', '\''].iter().find_map(|&mark| {
            text.strip_prefix(mark)?.strip_suffix(mark).filter(|inner| !inner.contains(mark))
        });
        let number = || Exact::of(ValueRef::String(text)).map(|(it, form)| it.to_value(form));
        let value = (quoted.map(Value::from))
            .or_else(|| (text == "null").then_some(Value::Null))
            .or_else(|| text.parse().ok().map(Value::Bool))
            .or_else(number)
            .ok_or(
                "a field is compared with one number, `true`, `false`, `null` or text in quotes",
            )?;
        let text = if value == Value::Null { "" } else { quoted.unwrap_or(text) };
        let test = Self { holds, value, text: text.into() };
        match test.seeks_missing() && !test.is_equality() {
            true => Err("a missing value has no order, so compare it by `==` or `!=`".into()),
            false => Ok(test),
        }
    }

    fn is_equality(&self) -> bool {
        matches!(self.holds, [Equal] | [Less, Greater])
    }

    fn seeks_missing(&self) -> bool {
        self.text.is_empty()
    }

    /// Fails if it cannot mean what it says for a field of this type.
    pub fn check(&self, kind: Type) -> Result<(), String> {
        let fixed = self.value.to_value_ref();
        if self.is_equality() && kind.never_equals(fixed) {
            return Err(format!("{} and {} can never be equal", kind.name(), rule::shown(fixed)));
        }
        Ok(())
    }

    /// What it does with its field.
    pub fn used_as(&self) -> Use {
        match self.value {
            Value::Decimal(_) => Use::Fractional,
            _ => Use::Compared,
        }
    }

    fn passes(&self, value: Operand<'_>) -> Result<bool, String> {
        let is_declared_text = matches!(self.value, Value::String(_));
        let fixed = Operand { value: self.value.to_value_ref(), is_declared_text };
        match self.is_equality() {
            true => Ok(rule::equals(value, fixed)? == (self.holds == [Equal])),
            false => Ok(self.holds.contains(&rule::compare(value, fixed)?)),
        }
    }
}

/// The comparison operators. Longer ones come first, since the others begin them.
const COMPARISONS: [(&str, &[Ordering]); 7] = [
    (">=", &[Greater, Equal]),
    ("<=", &[Less, Equal]),
    ("!=", &[Less, Greater]),
    ("==", &[Equal]),
    ("=", &[Equal]),
    (">", &[Greater]),
    ("<", &[Less]),
];

impl Formula {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (name, argument) = match text.split_once('(') {
            Some((name, rest)) => {
                (name, rest.trim_end().strip_suffix(')').ok_or("it must end with `)`")?.trim())
            }
            None => (text, ""),
        };
        let name = name.trim().to_lowercase();
        let function = function(&name).ok_or_else(|| {
            let stem = name.trim_end_matches(|it: char| it.is_ascii_digit());
            match ["top", "largest", "first", "last"].contains(&stem) {
                true => format!("{name:?} must end in a length from 1 to {MAX_LIST}"),
                false => format!("there is no function {name:?}"),
            }
        })?;
        let picks = matches!(function, Function::Pick(..));
        let (argument, order) = match argument.rsplit_once(" by ") {
            Some((argument, order)) if picks && !order.contains(['"', '\'']) => {
                (argument.trim(), Order::parse(order)?)
            }
            _ => (argument, Order::default()),
        };
        let mut formula = Self {
            function,
            field: None,
            test: None,
            weight: None,
            order,
            is_declared_text: false,
        };
        if matches!(argument, "" | "*") {
            let takes_all = function == Function::Count || (picks && argument == "*");
            return takes_all.then_some(formula).ok_or_else(|| format!("`{name}` needs a field"));
        }
        let (field, rest) = argument.split_at(argument.find(['<', '>', '!', '=']).unwrap_or(0));
        let comparison = COMPARISONS.iter().find(|(sign, _)| rest.starts_with(sign));
        let field = match (comparison, argument.split_once(" by "), function) {
            (Some((sign, holds)), ..) => {
                formula.test = Some(Test::parse(holds, rest[sign.len()..].trim())?);
                field
            }
            (None, Some((field, weight)), Function::Top(_)) => {
                formula.weight = Some(Column::new(weight.trim()));
                field
            }
            _ => argument,
        };
        Ok(Self { field: Some(Column::new(field.trim())), ..formula })
    }

    /// The same formula, for an input whose event time is in this field.
    pub fn timed(mut self, time: Option<&String>) -> Self {
        if let (Function::Pick(..), Some(field)) = (self.function, time) {
            self.order.then_by_time(field);
        }
        self
    }

    /// The same formula, for an input with these types.
    pub fn typed(mut self, input: &Types) -> Self {
        let kind = self.field.as_ref().and_then(|field| input.get(field.name()));
        self.order.apply_types(input);
        Self { is_declared_text: kind == Some(&Type::Text), ..self }
    }

    pub fn goes_by_arrival(&self) -> bool {
        matches!(self.function, Function::Pick(..)) && self.order.is_of_arrival()
    }

    /// The fields and paths that it names.
    pub fn arguments(&self) -> impl Iterator<Item = &str> {
        self.field.iter().chain(&self.weight).map(Column::name).chain(self.order.fields())
    }

    /// A stored number that tells the state of this formula from that of any other.
    pub fn tag(&self) -> u32 {
        let function = match self.function {
            Function::Mean => "sum".into(),
            Function::Percentile(_) => "percentile".into(),
            Function::Top(_) => "top".into(),
            other => format!("{other}{}", self.order),
        };
        let test = self.test.as_ref().map(|Test { holds, text, .. }| {
            (holds.iter().map(|&ordering| ordering as i8).collect::<Vec<_>>(), text)
        });
        let [field, weight] = [&self.field, &self.weight].map(|it| it.as_ref().map(Column::name));
        let parts = serde_json::json!([function, field, test, weight]);
        xxhash_rust::xxh3::xxh3_64(parts.to_string().as_bytes()) as u32
    }

    /// The formula's argument in this row. A missing value gives null, unless it is what the test
    /// looks for.
    #[inline(always)]
    pub fn argument<'a>(&self, row: Row<'a>) -> Result<ValueRef<'a>> {
        let Some(field) = &self.field else { return Ok(ValueRef::Bool(true)) };
        match field.read(row)? {
            value if self.test.is_some() || matches!(value, ValueRef::String(_)) => {
                self.interpret(value)
            }
            value => Ok(value),
        }
    }

    /// What text stands for, or whether a value passes the test.
    fn interpret<'a>(&self, value: ValueRef<'a>) -> Result<ValueRef<'a>> {
        let counts = matches!(self.function, Function::Count | Function::Sum | Function::Mean);
        Ok(match (&self.test, value) {
            (Some(test), _) if !value.is_missing() || test.seeks_missing() => {
                let value = Operand { value, is_declared_text: self.is_declared_text };
                ValueRef::Bool(test.passes(value).map_err(|why| unfit(self.field.as_ref(), &why))?)
            }
            _ if value.is_missing() => ValueRef::Null,
            (_, ValueRef::String(text)) if counts => self.flag(text)?.map_or(value, ValueRef::Bool),
            _ => value,
        })
    }

    /// The boolean that a word stands for where it is counted or added.
    #[inline]
    fn flag(&self, text: &str) -> Result<Option<bool>> {
        let flag = rule::boolean(ValueRef::String(text));
        Ok(match text.len() {
            // A letter or a digit is more often a code, as the `F` of a grade is.
            1 => None,
            _ if self.function != Function::Count => flag,
            2 if self.is_declared_text => None,
            2 if text == "NO" => {
                let why = "\"NO\" may be false or a code: give it the type `boolean` or `text` in `types`";
                return Err(unfit(self.field.as_ref(), why));
            }
            _ => flag,
        })
    }
}

/// The one spelling of a formula. Checkpoints store it and compare it, so it must not change.
impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({}", self.function, self.field.as_ref().map_or("*", Column::name))?;
        if let Some(test) = &self.test
            && let Some((sign, _)) = COMPARISONS.iter().find(|(_, holds)| *holds == test.holds)
        {
            match test.value {
                Value::String(_) | Value::Null => write!(f, " {sign} '{}'", test.text),
                _ => write!(f, " {sign} {}", test.text),
            }?;
        }
        self.weight.iter().try_for_each(|weight| write!(f, " by {}", weight.name()))?;
        write!(f, "{})", self.order)
    }
}

fn function(name: &str) -> Option<Function> {
    let length = |prefix| {
        name.strip_prefix(prefix)?.parse().ok().filter(|length| (1..=MAX_LIST).contains(length))
    };
    Some(match name {
        "count" => Function::Count,
        "sum" => Function::Sum,
        "mean" | "avg" => Function::Mean,
        "min" => Function::Min,
        "max" => Function::Max,
        "distinct" => Function::Distinct,
        "approx_distinct" => Function::ApproxDistinct,
        "median" => Function::Percentile(500_000),
        "first" => Function::Pick(End::First, None),
        "last" => Function::Pick(End::Last, None),
        _ if name.starts_with("first") => Function::Pick(End::First, Some(length("first")?)),
        _ if name.starts_with("last") => Function::Pick(End::Last, Some(length("last")?)),
        _ if name.starts_with("top") => Function::Top(length("top")?),
        _ if name.starts_with("largest") => Function::Largest(length("largest")?),
        _ => {
            let percent: f64 = name.strip_prefix('p')?.parse().ok()?;
            (0.0..=100.0).contains(&percent).then_some(())?;
            Function::Percentile((percent * 1e4).round() as u32)
        }
    })
}
