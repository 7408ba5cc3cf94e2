//! Reads an aggregate as people write it: `count`, `sum(amount)`, `mean(status >= 500)`.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::fmt;

use storm_runtime::internal::rule::{self, Exact, Operand};
use storm_runtime::{Result, Row, ToValue, Value, ValueRef};

use super::tally::unfit;
use crate::kind::{Type, Types, Use};

/// The longest list that `topN` and `largestN` give.
const MAX_LIST: usize = 10_000;

pub const FUNCTIONS: &str = "use `count`, or one of count, sum, min, max, mean, distinct, \
                             approx_distinct, median, p99, top10 and largest10 with a field, as \
                             in `sum(amount)`";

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
}

#[derive(Debug, Clone)]
pub struct Formula {
    pub function: Function,
    /// The field that is aggregated. Only a count of all tuples has none.
    pub field: Option<String>,
    /// A comparison. If there is one, the function's argument is whether the field passes it.
    pub test: Option<Test>,
    /// The field whose sum ranks the values of `topN`.
    pub weight: Option<String>,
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
            match name.starts_with("top") || name.starts_with("largest") {
                true => format!("{name:?} must end in a length from 1 to {MAX_LIST}"),
                false => format!("there is no function {name:?}"),
            }
        })?;
        let mut formula =
            Self { function, field: None, test: None, weight: None, is_declared_text: false };
        if matches!(argument, "" | "*") {
            let counts = function == Function::Count;
            return counts.then_some(formula).ok_or_else(|| format!("`{name}` needs a field"));
        }
        let (field, rest) = argument.split_at(argument.find(['<', '>', '!', '=']).unwrap_or(0));
        let comparison = COMPARISONS.iter().find(|(sign, _)| rest.starts_with(sign));
        let field = match (comparison, argument.split_once(" by "), function) {
            (Some((sign, holds)), ..) => {
                formula.test = Some(Test::parse(holds, rest[sign.len()..].trim())?);
                field
            }
            (None, Some((field, weight)), Function::Top(_)) => {
                formula.weight = Some(weight.trim().into());
                field
            }
            _ => argument,
        };
        Ok(Self { field: Some(field.trim().into()), ..formula })
    }

    /// The same formula, for an input with these types.
    pub fn typed(self, input: &Types) -> Self {
        let kind = self.field.as_ref().and_then(|field| input.get(field));
        Self { is_declared_text: kind == Some(&Type::Text), ..self }
    }

    /// A stored number that tells the state of this formula from that of any other.
    pub fn tag(&self) -> u32 {
        let function = match self.function {
            Function::Count => "count".into(),
            Function::Sum | Function::Mean => "sum".into(),
            Function::Min => "min".into(),
            Function::Max => "max".into(),
            Function::Distinct => "distinct".into(),
            Function::ApproxDistinct => "approx_distinct".into(),
            Function::Percentile(_) => "percentile".into(),
            Function::Top(_) => "top".into(),
            Function::Largest(length) => format!("largest{length}"),
        };
        let test = self.test.as_ref().map(|Test { holds, text, .. }| {
            (holds.iter().map(|&ordering| ordering as i8).collect::<Vec<_>>(), text)
        });
        let parts = serde_json::json!([function, self.field, test, self.weight]);
        xxhash_rust::xxh3::xxh3_64(parts.to_string().as_bytes()) as u32
    }

    /// The formula's argument in this row. A missing value gives null, unless it is what the test
    /// looks for.
    #[inline]
    pub fn argument<'a>(&self, row: Row<'a>) -> Result<ValueRef<'a>> {
        let Some(field) = &self.field else { return Ok(ValueRef::Bool(true)) };
        let value: ValueRef<'a> = row.get(field)?;
        let counts = matches!(self.function, Function::Count | Function::Sum | Function::Mean);
        Ok(match (&self.test, value) {
            (Some(test), _) if !value.is_missing() || test.seeks_missing() => {
                let value = Operand { value, is_declared_text: self.is_declared_text };
                ValueRef::Bool(test.passes(value).map_err(|why| unfit(&self.field, &why))?)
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
                return Err(unfit(&self.field, why));
            }
            _ => flag,
        })
    }
}

/// The one spelling of a formula. Checkpoints store it and compare it, so it must not change.
impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.function {
            Function::Count => f.write_str("count"),
            Function::Sum => f.write_str("sum"),
            Function::Mean => f.write_str("mean"),
            Function::Min => f.write_str("min"),
            Function::Max => f.write_str("max"),
            Function::Distinct => f.write_str("distinct"),
            Function::ApproxDistinct => f.write_str("approx_distinct"),
            Function::Percentile(millionths) => write!(f, "p{}", f64::from(millionths) / 1e4),
            Function::Top(length) => write!(f, "top{length}"),
            Function::Largest(length) => write!(f, "largest{length}"),
        }?;
        write!(f, "({}", self.field.as_deref().unwrap_or("*"))?;
        if let Some(test) = &self.test
            && let Some((sign, _)) = COMPARISONS.iter().find(|(_, holds)| *holds == test.holds)
        {
            match test.value {
                Value::String(_) | Value::Null => write!(f, " {sign} '{}'", test.text),
                _ => write!(f, " {sign} {}", test.text),
            }?;
        }
        self.weight.iter().try_for_each(|weight| write!(f, " by {weight}"))?;
        f.write_str(")")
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
        _ if name.starts_with("top") => Function::Top(length("top")?),
        _ if name.starts_with("largest") => Function::Largest(length("largest")?),
        _ => {
            let percent: f64 = name.strip_prefix('p')?.parse().ok()?;
            (0.0..=100.0).contains(&percent).then_some(())?;
            Function::Percentile((percent * 1e4).round() as u32)
        }
    })
}
