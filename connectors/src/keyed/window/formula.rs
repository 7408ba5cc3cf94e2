//! Reads an aggregate as people write it: `count`, `sum(amount)`, `mean(status >= 500)`.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use storm_runtime::{Error, Result, Row, ValueRef};

use super::number::{Exact, Rank};

/// The longest list that `topN` and `largestN` give.
const MAX_LIST: usize = 10_000;

pub const FUNCTIONS: &str = "use `count`, or one of count, sum, min, max, mean, distinct, median, \
                             p99, top10 and largest10 with a field, as in `sum(amount)`";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Function {
    Count,
    Sum,
    Mean,
    Min,
    Max,
    Distinct,
    /// In millionths.
    Percentile(u32),
    Top(usize),
    Largest(usize),
}

#[derive(Debug, Clone)]
pub struct Formula {
    pub function: Function,
    /// Only a count of all tuples has none.
    pub field: Option<String>,
    /// With it, the argument is whether the field compares so with the text.
    test: Option<(&'static [Ordering], String)>,
    /// The field whose sum ranks the values of `topN`.
    pub weight: Option<String>,
}

/// Longer ones first, since the others begin them.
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
        let mut formula = Self { function, field: None, test: None, weight: None };
        if matches!(argument, "" | "*") {
            let counts = function == Function::Count;
            return counts.then_some(formula).ok_or_else(|| format!("`{name}` needs a field"));
        }
        let (field, rest) = argument.split_at(argument.find(['<', '>', '!', '=']).unwrap_or(0));
        let comparison = COMPARISONS.iter().find(|(sign, _)| rest.starts_with(sign));
        let field = match (comparison, argument.split_once(" by "), function) {
            (Some((sign, holds)), ..) => {
                formula.test = Some((holds, literal(rest[sign.len()..].trim())?));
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

    /// Tells the state of this formula from that of any other. It is stored.
    pub fn tag(&self) -> u32 {
        let function = match self.function {
            Function::Count => "count".into(),
            Function::Sum | Function::Mean => "sum".into(),
            Function::Min => "min".into(),
            Function::Max => "max".into(),
            Function::Distinct => "distinct".into(),
            Function::Percentile(_) => "percentile".into(),
            Function::Top(_) => "top".into(),
            Function::Largest(length) => format!("largest{length}"),
        };
        let test = self.test.as_ref().map(|(holds, text)| {
            (holds.iter().map(|&ordering| ordering as i8).collect::<Vec<_>>(), text)
        });
        let parts = serde_json::json!([function, self.field, test, self.weight]);
        xxhash_rust::xxh3::xxh3_64(parts.to_string().as_bytes()) as u32
    }

    /// Its argument in this row. Empty text is null, as an empty cell is.
    #[inline]
    pub fn argument<'a>(&self, row: Row<'a>) -> Result<ValueRef<'a>> {
        let Some(field) = &self.field else { return Ok(ValueRef::Bool(true)) };
        let value = row.get(field)?;
        if matches!(value, ValueRef::Null | ValueRef::String("")) {
            return Ok(ValueRef::Null);
        }
        let Some((holds, text)) = &self.test else { return Ok(value) };
        let other = match (value, text.as_str()) {
            (ValueRef::Timestamp(_), _) => ValueRef::Timestamp(text.parse()?),
            (ValueRef::Bool(_), "true" | "false") => ValueRef::Bool(text == "true"),
            _ => ValueRef::String(text),
        };
        match (Rank::of(value).compare(&Rank::of(other)), holds) {
            (Some(ordering), _) => Ok(ValueRef::Bool(holds.contains(&ordering))),
            (None, [Equal] | [Less, Greater]) => Ok(ValueRef::Bool(holds.len() == 2)),
            _ => Err(Error::reject(format_args!("field {field:?} cannot be compared with {text}"))),
        }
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

fn literal(text: &str) -> Result<String, String> {
    let quoted = ['"', '\''].iter().find_map(|&mark| {
        text.strip_prefix(mark)?.strip_suffix(mark).filter(|inner| !inner.contains(mark))
    });
    let is_bare = matches!(text, "true" | "false") || Exact::of(ValueRef::String(text)).is_some();
    quoted.or(is_bare.then_some(text)).map(String::from).ok_or_else(|| {
        "a field is compared with one number, `true`, `false` or text in quotes".into()
    })
}
