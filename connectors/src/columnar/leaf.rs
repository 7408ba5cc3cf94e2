//! One leaf column of a row group, read a batch of rows at a time, and what its values mean.

use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type as Physical};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{ByteArray, DataType, FixedLenByteArray, Int96};
use parquet::errors::Result;
use parquet::schema::types::ColumnDescriptor;
use storm_runtime::internal::rule::Fixed;
use storm_runtime::{Timestamp, ToValue, Value, ValueRef};

const DAY_MICROS: i64 = 86_400_000_000;

/// What a column's numbers or bytes stand for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    Plain,
    Unsigned,
    Decimal {
        scale: u32,
    },
    Date,
    TimeOfDay(TimeUnit),
    /// A time that `is_local` names no zone, and is given as if it were in UTC.
    Timestamp {
        unit: TimeUnit,
        is_local: bool,
    },
    Text,
    Json,
    Uuid,
    HalfFloat,
    Interval,
}

impl Meaning {
    pub fn of(column: &ColumnDescriptor) -> Self {
        use ConvertedType as Old;
        match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Timestamp(it)), _) => {
                Self::Timestamp { unit: it.unit, is_local: !it.is_adjusted_to_u_t_c }
            }
            (Some(LogicalType::Time(it)), _) => Self::TimeOfDay(it.unit),
            (Some(LogicalType::Uuid), _) => Self::Uuid,
            (Some(LogicalType::Float16), _) => Self::HalfFloat,
            (_, Old::TIMESTAMP_MILLIS) => {
                Self::Timestamp { unit: TimeUnit::MILLIS, is_local: false }
            }
            (_, Old::TIMESTAMP_MICROS) => {
                Self::Timestamp { unit: TimeUnit::MICROS, is_local: false }
            }
            (_, Old::TIME_MILLIS) => Self::TimeOfDay(TimeUnit::MILLIS),
            (_, Old::TIME_MICROS) => Self::TimeOfDay(TimeUnit::MICROS),
            (_, Old::UINT_32 | Old::UINT_64) => Self::Unsigned,
            (_, Old::DECIMAL) => Self::Decimal { scale: column.type_scale().max(0) as u32 },
            (_, Old::DATE) => Self::Date,
            (_, Old::UTF8 | Old::ENUM) => Self::Text,
            (_, Old::JSON) => Self::Json,
            (_, Old::INTERVAL) => Self::Interval,
            _ if column.physical_type() == Physical::INT96 => {
                Self::Timestamp { unit: TimeUnit::MICROS, is_local: false }
            }
            _ => Self::Plain,
        }
    }
}

/// The values of a batch. The column's type says which of the lists it uses.
#[derive(Default)]
struct Values {
    booleans: Vec<bool>,
    shorts: Vec<i32>,
    longs: Vec<i64>,
    old_times: Vec<Int96>,
    floats: Vec<f32>,
    doubles: Vec<f64>,
    arrays: Vec<ByteArray>,
    fixed_arrays: Vec<FixedLenByteArray>,
}

/// The levels of a batch. A list is empty if its levels can only be 0.
#[derive(Default)]
struct Levels {
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
}

impl Levels {
    /// Reads so many rows, and returns how many there were.
    fn read<T: DataType>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        rows: usize,
        values: &mut Vec<T::T>,
    ) -> Result<usize> {
        self.definitions.clear();
        self.repetitions.clear();
        values.clear();
        let Self { definitions, repetitions } = self;
        let (rows, ..) = reader.read_records(rows, Some(definitions), Some(repetitions), values)?;
        Ok(rows)
    }
}

pub struct Leaf {
    reader: ColumnReader,
    meaning: Meaning,
    /// The definition level of an entry that has a value.
    defined: i16,
    values: Values,
    levels: Levels,
    /// The next entry, and the next value. An entry that is null has no value.
    entry: usize,
    value: usize,
}

impl Leaf {
    pub fn new(column: &ColumnDescriptor, reader: ColumnReader) -> Self {
        Self {
            reader,
            meaning: Meaning::of(column),
            defined: column.max_def_level(),
            values: Values::default(),
            levels: Levels::default(),
            entry: 0,
            value: 0,
        }
    }

    /// Replaces the batch with the next rows, and returns how many those are.
    pub fn read_batch(&mut self, rows: usize) -> Result<usize> {
        use ColumnReader as Of;
        let Self { levels, values, .. } = self;
        let rows = match &mut self.reader {
            Of::BoolColumnReader(it) => levels.read(it, rows, &mut values.booleans),
            Of::Int32ColumnReader(it) => levels.read(it, rows, &mut values.shorts),
            Of::Int64ColumnReader(it) => levels.read(it, rows, &mut values.longs),
            Of::Int96ColumnReader(it) => levels.read(it, rows, &mut values.old_times),
            Of::FloatColumnReader(it) => levels.read(it, rows, &mut values.floats),
            Of::DoubleColumnReader(it) => levels.read(it, rows, &mut values.doubles),
            Of::ByteArrayColumnReader(it) => levels.read(it, rows, &mut values.arrays),
            Of::FixedLenByteArrayColumnReader(it) => {
                levels.read(it, rows, &mut values.fixed_arrays)
            }
        }?;
        self.entry = 0;
        self.value = 0;
        Ok(rows)
    }

    /// The definition level of the next entry.
    #[inline]
    pub fn definition(&self) -> i16 {
        self.levels.definitions.get(self.entry).copied().unwrap_or(0)
    }

    /// The repetition level of the next entry, which is 0 after the last.
    pub fn repetition(&self) -> i16 {
        self.levels.repetitions.get(self.entry).copied().unwrap_or(0)
    }

    /// Passes over the next entry.
    pub fn skip(&mut self) {
        self.value += usize::from(self.definition() == self.defined);
        self.entry += 1;
    }

    /// Lends the value of the next entry, or says why it has none that a tuple can hold.
    #[inline]
    pub fn take<R>(&mut self, lend: impl FnOnce(ValueRef<'_>) -> R) -> Result<R, String> {
        use ColumnReader as Of;
        let is_null = self.definition() < self.defined;
        let at = self.value;
        self.skip();
        if is_null {
            return Ok(lend(ValueRef::Null));
        }
        let Self { meaning, values, .. } = self;
        let meaning = *meaning;
        let missing = || "its column has too few values".to_owned();
        match &self.reader {
            Of::BoolColumnReader(_) => {
                values.booleans.get(at).map(|it| Ok(lend(ValueRef::Bool(*it))))
            }
            Of::Int32ColumnReader(_) => values.shorts.get(at).map(|&short| match meaning {
                Meaning::Unsigned => Ok(lend(ValueRef::Int((short as u32).into()))),
                _ => integer(short.into(), meaning, lend),
            }),
            Of::Int64ColumnReader(_) => values.longs.get(at).map(|it| integer(*it, meaning, lend)),
            Of::Int96ColumnReader(_) => {
                values.old_times.get(at).map(|it| integer(it.to_micros(), meaning, lend))
            }
            Of::FloatColumnReader(_) => values.floats.get(at).map(|it| Ok(lend(it.to_value_ref()))),
            Of::DoubleColumnReader(_) => {
                values.doubles.get(at).map(|it| Ok(lend(it.to_value_ref())))
            }
            Of::ByteArrayColumnReader(_) => {
                values.arrays.get(at).map(|it| array(it.data(), meaning, lend))
            }
            Of::FixedLenByteArrayColumnReader(_) => {
                values.fixed_arrays.get(at).map(|it| array(it.data(), meaning, lend))
            }
        }
        .ok_or_else(missing)?
    }
}

#[inline]
fn integer<R>(
    number: i64,
    meaning: Meaning,
    lend: impl FnOnce(ValueRef<'_>) -> R,
) -> Result<R, String> {
    let micros = |unit| match unit {
        TimeUnit::MILLIS => number.saturating_mul(1000),
        TimeUnit::MICROS => number,
        TimeUnit::NANOS => number.div_euclid(1000),
    };
    let instant =
        |micros| Timestamp::from_unix_micros(micros).ok_or("it is outside the years -9999 to 9999");
    Ok(match meaning {
        Meaning::Unsigned => lend((number as u64).to_value_ref()),
        Meaning::Decimal { scale } => return decimal(number.into(), scale, lend),
        Meaning::Timestamp { unit, .. } => lend(ValueRef::Timestamp(instant(micros(unit))?)),
        Meaning::Date => {
            let midnight = instant(number.saturating_mul(DAY_MICROS))?.to_string();
            lend(ValueRef::String(midnight.split('T').next().unwrap_or_default()))
        }
        Meaning::TimeOfDay(unit) => {
            let time = instant(micros(unit))?.to_string();
            lend(ValueRef::String(time.split(['T', 'Z']).nth(1).unwrap_or_default()))
        }
        _ => lend(ValueRef::Int(number)),
    })
}

#[inline]
fn decimal<R>(digits: i128, scale: u32, lend: impl FnOnce(ValueRef<'_>) -> R) -> Result<R, String> {
    let mut room = [0; 48];
    match (Fixed { digits, scale }).to_value(&mut &mut room[..]) {
        Some(value) => Ok(lend(value)),
        None => long_decimal(digits.into(), scale, lend),
    }
}

#[cold]
fn long_decimal<R>(
    digits: BigInt,
    scale: u32,
    lend: impl FnOnce(ValueRef<'_>) -> R,
) -> Result<R, String> {
    let too_long = "it is too long a number";
    let number = (scale <= 1000 && digits.bits() <= 4096).then_some(digits).ok_or(too_long)?;
    let text = BigDecimal::new(number, scale.into()).to_plain_string();
    Ok(lend(Value::Decimal(text.parse().map_err(|_| too_long)?).to_value_ref()))
}

#[inline]
fn array<R>(
    bytes: &[u8],
    meaning: Meaning,
    lend: impl FnOnce(ValueRef<'_>) -> R,
) -> Result<R, String> {
    let text = || str::from_utf8(bytes).map_err(|_| "it is not valid UTF-8");
    Ok(match (meaning, bytes) {
        (Meaning::Text, _) => lend(ValueRef::String(text()?)),
        (Meaning::Json, _) => lend(crate::record::json::value(text()?)?.to_value_ref()),
        (Meaning::Decimal { scale }, [first, ..]) if bytes.len() <= 16 => {
            let mut wide = [if *first < 0x80 { 0 } else { 0xff }; 16];
            wide[16 - bytes.len()..].copy_from_slice(bytes);
            return decimal(i128::from_be_bytes(wide), scale, lend);
        }
        (Meaning::Decimal { scale }, _) => {
            return long_decimal(BigInt::from_signed_bytes_be(bytes), scale, lend);
        }
        (Meaning::Uuid, _) if let Ok(uuid) = bytes.try_into() => {
            let mut text = format!("{:032x}", u128::from_be_bytes(uuid));
            [20, 16, 12, 8].into_iter().for_each(|at| text.insert(at, '-'));
            lend(ValueRef::String(&text))
        }
        (Meaning::HalfFloat, &[low, high]) => {
            lend(ValueRef::Float(half_float(u16::from_le_bytes([low, high]))))
        }
        (Meaning::Interval, _) if let (&[months, days, millis], []) = bytes.as_chunks() => {
            let count = |bytes| Value::Int(u32::from_le_bytes(bytes).into());
            let parts = [("months", months), ("days", days), ("milliseconds", millis)];
            lend(crate::fields::map(parts.map(|(name, it)| (name, count(it)))).to_value_ref())
        }
        _ => lend(ValueRef::Bytes(bytes)),
    })
}

fn half_float(bits: u16) -> f64 {
    let fraction = f64::from(bits & 0x3ff) / 1024.0;
    let size = match (bits >> 10) & 0x1f {
        0 => fraction * 2f64.powi(-14),
        0x1f if fraction == 0.0 => f64::INFINITY,
        0x1f => f64::NAN,
        exponent => (1.0 + fraction) * 2f64.powi(i32::from(exponent) - 15),
    };
    if bits >> 15 == 1 { -size } else { size }
}
