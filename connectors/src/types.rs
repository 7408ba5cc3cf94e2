//! What is known of a field's values before a topology runs. A value of any type may be null.

use std::collections::BTreeMap;

use storm_runtime::internal::rule::{self, Meaning};
use storm_runtime::{Timestamp, Value, ValueRef};

use crate::record::FieldType;

/// The fields whose types are known. A cell of CSV that `types` does not name has none, since it is
/// read as whatever it meets.
pub type Types = BTreeMap<String, Type>;

/// The type of a field, or of a part of an expression.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Type {
    /// True or false.
    Boolean,
    /// A whole number.
    Integer,
    /// A float or a decimal.
    Fraction,
    /// A number of any type.
    Number,
    /// A sum or a percentile, which is an integer only if its numbers happened to be whole.
    Total,
    /// Text that is declared to be text.
    Text,
    /// Text that a `map` has computed, such as a piece of a line. An aggregate reads it as it does
    /// a cell of CSV, since it may well hold numbers.
    ComputedText,
    /// An instant.
    Timestamp,
    /// A span of time, which only an expression can hold.
    Duration,
    /// A list.
    List,
    /// A map.
    Map,
}

/// What later bolts do with fields, as far as it decides whether a quotient in one stays exact.
pub type Uses = BTreeMap<String, Use>;

/// What becomes of a number. Each use keeps more quotients exact than the one before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// It is written out, or is a key.
    #[default]
    Plain,
    /// It is compared or ranked.
    Compared,
    /// It meets a double or a decimal, or is summed or averaged.
    Fractional,
}

impl Use {
    /// Records this use of a field, unless the field has a greater one.
    pub fn record(self, field: &str, uses: &mut Uses) {
        let greatest = uses.entry(field.into()).or_default();
        *greatest = self.max(*greatest);
    }

    /// Records each of `more`.
    pub fn record_all(more: &Uses, uses: &mut Uses) {
        more.iter().for_each(|(field, used)| used.record(field, uses));
    }
}

impl From<FieldType> for Type {
    fn from(declared: FieldType) -> Self {
        match declared {
            FieldType::Text => Self::Text,
            FieldType::Integer => Self::Integer,
            FieldType::Float | FieldType::Decimal => Self::Fraction,
            FieldType::Boolean => Self::Boolean,
            FieldType::Timestamp => Self::Timestamp,
        }
    }
}

impl Type {
    /// The types that an option `types` declares.
    pub fn declared(types: &BTreeMap<String, FieldType>) -> Types {
        types.iter().map(|(name, &declared)| (name.clone(), declared.into())).collect()
    }

    /// The types that hold whichever of these inputs a tuple comes from.
    pub fn common(inputs: &[Types]) -> Types {
        let shared = |(name, kind): (&String, &Type)| {
            let all = inputs.iter().map(|input| input.get(name).copied());
            Some((name.clone(), all.fold(Some(*kind), Self::either)?))
        };
        inputs.first().into_iter().flatten().filter_map(shared).collect()
    }

    /// The type of a value that has one of two types. `None` stands for any.
    pub fn either(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        match one.zip(other)? {
            (one, other) if one == other => Some(one),
            (Self::Text, Self::ComputedText) | (Self::ComputedText, Self::Text) => {
                Some(Self::ComputedText)
            }
            (one, other) => (one.is_number() && other.is_number()).then_some(Self::Number),
        }
    }

    /// Whether its values are numbers.
    pub fn is_number(self) -> bool {
        matches!(self, Self::Integer | Self::Fraction | Self::Number | Self::Total)
    }

    /// Sample values. If a function of expressions or aggregates works on some value of this type,
    /// it works on one of these. No value of a tuple is a duration.
    pub fn samples(self) -> Vec<Value> {
        let count = 1_774_396_800;
        match self {
            Self::Boolean => vec![true.into()],
            Self::Integer => [1, 0, count].map(Value::Int).into(),
            Self::Fraction => {
                let decimal = format!("{count}.5").parse().map_or(Value::Null, Value::Decimal);
                vec![1.0.into(), decimal]
            }
            Self::Number | Self::Total => {
                [Self::Integer.samples(), Self::Fraction.samples()].concat()
            }
            Self::Text | Self::ComputedText => {
                ["1", "0", "1.5", "1h", "UTC", "2026-03-25T00:00:00Z"].map(Value::from).into()
            }
            Self::Timestamp => {
                Timestamp::from_event(ValueRef::Int(count)).map(Value::from).into_iter().collect()
            }
            Self::Duration => Vec::new(),
            Self::List => vec![Value::List(Vec::new())],
            Self::Map => vec![Value::Map(BTreeMap::new())],
        }
    }

    /// Whether no value of this type can equal a fixed scalar, not even a null.
    pub fn never_equals(self, fixed: ValueRef<'_>) -> bool {
        match (self, fixed) {
            _ if fixed.is_missing() => false,
            (Self::List | Self::Map | Self::Duration, _) => true,
            (Self::Boolean, ValueRef::String(_)) => rule::boolean(fixed).is_none(),
            _ => self.is_number() && matches!(Meaning::of(fixed), Meaning::Word),
        }
    }

    /// What to call it in a message.
    pub fn name(self) -> &'static str {
        match self {
            Self::Boolean => "a boolean",
            Self::Integer => "an integer",
            Self::Fraction | Self::Number | Self::Total => "a number",
            Self::Text | Self::ComputedText => "text",
            Self::Timestamp => "a timestamp",
            Self::Duration => "a duration",
            Self::List => "a list",
            Self::Map => "a map",
        }
    }
}
