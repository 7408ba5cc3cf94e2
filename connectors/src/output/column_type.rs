//! The types that a column of Parquet can be given.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The most digits of a decimal that other readers of Parquet take.
pub(crate) const MAX_PRECISION: u8 = 38;

/// The type of a column that a file sink writes as Parquet.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
#[non_exhaustive]
pub enum ColumnType {
    /// Text. Any other value is spelled as in CSV.
    Text,
    /// A whole number of 64 bits.
    Integer,
    /// A floating-point number of 64 bits.
    Float,
    /// An exact number. One with more digits after its point is rounded.
    Decimal {
        /// How many digits it has, at most 38.
        precision: u8,
        /// How many of them follow the point.
        scale: u8,
    },
    /// True or false.
    Boolean,
    /// An instant, to the microsecond.
    Timestamp,
    /// A day. That of an instant is its day in UTC.
    Date,
    /// Raw bytes.
    Bytes,
    /// Any value, as JSON text.
    Json,
}

const NAMES: [(&str, ColumnType); 13] = [
    ("text", ColumnType::Text),
    ("integer", ColumnType::Integer),
    ("float", ColumnType::Float),
    ("boolean", ColumnType::Boolean),
    ("timestamp", ColumnType::Timestamp),
    ("date", ColumnType::Date),
    ("bytes", ColumnType::Bytes),
    ("json", ColumnType::Json),
    ("decimal", ColumnType::Decimal { precision: MAX_PRECISION, scale: 9 }),
    ("string", ColumnType::Text),
    ("int", ColumnType::Integer),
    ("double", ColumnType::Float),
    ("bool", ColumnType::Boolean),
];

impl FromStr for ColumnType {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.to_ascii_lowercase().replace(' ', "");
        let decimal = || {
            let digits = text.strip_prefix("decimal(")?.strip_suffix(')')?;
            let (precision, scale) = digits.split_once(',').unwrap_or((digits, "0"));
            let precision = precision.parse().ok().filter(|it| (1..=MAX_PRECISION).contains(it))?;
            let scale = scale.parse().ok().filter(|scale| *scale <= precision)?;
            Some(Self::Decimal { precision, scale })
        };
        let named = NAMES.iter().find(|(name, _)| *name == text).map(|(_, named)| *named);
        named.or_else(decimal).ok_or(
            "it must be text, integer, float, decimal, boolean, timestamp, date, bytes or json, or \
             a decimal of up to 38 digits in quotes, as in \"decimal(18,2)\"",
        )
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Decimal { precision, scale } = self {
            return write!(f, "decimal({precision},{scale})");
        }
        f.write_str(NAMES.iter().find(|(_, named)| named == self).map_or("", |(name, _)| name))
    }
}

impl TryFrom<String> for ColumnType {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<ColumnType> for String {
    fn from(column_type: ColumnType) -> Self {
        column_type.to_string()
    }
}
