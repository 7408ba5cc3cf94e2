//! A sink's `path` with fields in it, such as `lake/dt={at:%Y-%m-%d}/seller={seller}`.
//!
//! A value is written as Hive does it, and as DuckDB and Spark read it: with `%XX` for every mark.
//! So it can never add a folder, leave one, or hide one.

use std::io::Write;
use std::sync::LazyLock;

use jiff::tz::{Offset, TimeZone};
use regex::Regex;
use storm_runtime::internal::{FieldPath, rule};
use storm_runtime::{Error, Result, Tuple, ValueRef};

use super::lines::write_plain;
use crate::kind::OptionError;

/// What stands for null.
pub const NO_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

/// File systems allow no longer name.
const MAX_NAME_BYTES: usize = 255;
/// An object's key has at most 1,024 bytes, with the sink's own folder and the part's name.
const MAX_KEY_BYTES: usize = 960;

const MINUTE_MICROS: i64 = 60_000_000;

/// A secret and a GUID have braces too, and are matched so that they are passed over.
static FIELD: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"\$\{[^}]*\}|\{[0-9A-Fa-f-]{36}\}|\{([\w@][^{}:,/]*)(?::([^{}]+))?\}";
    Regex::new(pattern).expect("the pattern is valid")
});

#[derive(Debug, Clone)]
pub struct Template {
    /// The folder above the first one that holds a field.
    pub root: String,
    /// The rest of the path, which is empty if it has no field.
    pieces: Vec<Piece>,
    zone: TimeZone,
    /// The latest folder, from the root.
    folder: Vec<u8>,
    scratch: Vec<u8>,
}

#[derive(Debug, Clone)]
enum Piece {
    Text(String),
    Value(String),
    Time(String, TimeFormat),
}

#[derive(Debug, Clone)]
struct TimeFormat {
    pattern: String,
    /// Times within one step of this many microseconds are spelled alike.
    step: i64,
    /// The step that was last spelled, and its text.
    latest: Option<(i64, String)>,
}

impl Template {
    pub fn new(path: &str, timezone: Option<&str>) -> Result<Self, OptionError> {
        let zone = timezone.map_or(Ok(TimeZone::UTC), find_zone)?;
        let fields: Vec<_> = FIELD.captures_iter(path).filter(|it| it.get(1).is_some()).collect();
        let first = fields.first().map(|field| field.get_match().start());
        let mut rest = first.map_or(path.len(), |at| path[..at].rfind('/').map_or(0, |it| it + 1));
        let root = path[..rest].to_owned();
        let mut pieces = Vec::new();
        for field in &fields {
            pieces.push(Piece::Text(path[rest..field.get_match().start()].into()));
            pieces.push(match field.get(2) {
                Some(pattern) => Piece::Time(field[1].into(), TimeFormat::new(pattern.as_str())?),
                None => Piece::Value(field[1].into()),
            });
            rest = field.get_match().end();
        }
        pieces.extend(first.map(|_| Piece::Text(path[rest..].trim_end_matches('/').into())));
        let template = Self { root, pieces, zone, folder: Vec::new(), scratch: Vec::new() };
        let is_no_name = |name| matches!(name, "" | "." | "..");
        if template.has_fields() && template.example_folder().split('/').any(is_no_name) {
            let cause = "`//`, `.` or `..` cannot follow a folder that is named by a field";
            return Err(OptionError::at("path", cause, "remove that"));
        }
        Ok(template)
    }

    pub fn has_fields(&self) -> bool {
        !self.pieces.is_empty()
    }

    pub fn has_times(&self) -> bool {
        self.pieces.iter().any(|piece| matches!(piece, Piece::Time(..)))
    }

    /// The path of some record.
    pub fn example(&self) -> String {
        self.root.clone() + &self.example_folder()
    }

    fn example_folder(&self) -> String {
        let example = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Value(_) => "1".into(),
            Piece::Time(_, format) => format.spell(0, &TimeZone::UTC).unwrap_or_default(),
        };
        self.pieces.iter().map(example).collect()
    }

    /// Fails unless an input with these fields has all that the path names.
    pub fn check_input(&self, component: &str, fields: &[String]) -> Result<(), OptionError> {
        for piece in &self.pieces {
            if let Piece::Value(name) | Piece::Time(name, _) = piece
                && FieldPath::find(fields, name).is_none()
            {
                let cause = format!("{component:?} emits no field {name:?}");
                return Err(OptionError::at("path", cause, format!("name one of {fields:?}")));
            }
        }
        Ok(())
    }

    /// A record's folder, from the root. A record that can have none is rejected.
    #[inline]
    pub fn folder_of(&mut self, input: &Tuple<'_>) -> Result<&[u8]> {
        let Self { root, pieces, zone, folder, scratch } = self;
        folder.clear();
        for piece in pieces {
            match piece {
                Piece::Text(text) => folder.extend_from_slice(text.as_bytes()),
                Piece::Value(name) => write_escaped(value_of(input, name), scratch, folder),
                Piece::Time(name, format) => {
                    let value = value_of(input, name);
                    format.write(value, zone, folder).ok_or_else(|| {
                        let value = rule::shown(value);
                        Error::reject(format_args!(
                            "field {name:?} holds {value}, which is no time"
                        ))
                    })?;
                }
            }
        }
        let is_too_long = |name: &[u8]| name.len() > MAX_NAME_BYTES;
        if folder.len() > MAX_NAME_BYTES
            && (root.len() + folder.len() > MAX_KEY_BYTES
                || folder.split(|byte| *byte == b'/').any(is_too_long))
        {
            return Err(Error::reject(format_args!(
                "its values make a folder's name longer than {MAX_NAME_BYTES} bytes, or its path \
                 longer than {MAX_KEY_BYTES}"
            )));
        }
        Ok(folder)
    }
}

impl TimeFormat {
    fn new(pattern: &str) -> Result<Self, OptionError> {
        let mut format = Self { pattern: pattern.into(), step: 1, latest: None };
        let first = format.spell(0, &TimeZone::UTC);
        if !pattern.contains('%') || first.as_ref().is_none_or(|it| it.contains(char::is_control)) {
            let cause = format!("{pattern:?} is no pattern for a time");
            return Err(OptionError::at(
                "path",
                cause,
                "write it as in `{at:%Y-%m-%d}` or `{at:%H}`",
            ));
        }
        let steps = [MINUTE_MICROS, 1_000_000].into_iter();
        let mut steps = steps.filter(|step| format.spell(step - 1, &TimeZone::UTC) == first);
        format.step = steps.next().unwrap_or(1);
        Ok(format)
    }

    fn spell(&self, micros: i64, zone: &TimeZone) -> Option<String> {
        // The last day of the year 9999 is beyond jiff's instants.
        let instant = jiff::Timestamp::from_microsecond(micros).unwrap_or(jiff::Timestamp::MAX);
        jiff::fmt::strtime::format(&self.pattern, &instant.to_zoned_datetime(zone.clone())).ok()
    }

    #[inline]
    fn write(&mut self, value: ValueRef<'_>, zone: &TimeZone, out: &mut Vec<u8>) -> Option<()> {
        let micros = match (rule::time(value), value) {
            (Some(time), _) => time.unix_micros(),
            _ if value.is_missing() => return out.write_all(NO_VALUE.as_bytes()).ok(),
            // A date, or a time with no offset, is one in the sink's zone.
            (None, ValueRef::String(text)) => {
                rule::local_time(text)?;
                zone.to_timestamp(text.parse().ok()?)
                    .unwrap_or(jiff::Timestamp::MAX)
                    .as_microsecond()
            }
            _ => return None,
        };
        let step = micros.div_euclid(self.step);
        if self.latest.as_ref().is_none_or(|(latest, _)| *latest != step) {
            self.latest = Some((step, self.spell(micros, zone)?));
        }
        out.write_all(self.latest.as_ref()?.1.as_bytes()).ok()
    }
}

fn find_zone(name: &str) -> Result<TimeZone, OptionError> {
    let fixed = || {
        let offset: Offset = jiff::fmt::strtime::parse("%:z", name).ok()?.offset()?;
        Some(TimeZone::fixed(offset))
    };
    TimeZone::get(name).ok().or_else(fixed).ok_or_else(|| {
        OptionError::at(
            "timezone",
            "it names no time zone",
            "write it as `Europe/Berlin` or `+05:30`",
        )
    })
}

/// The value of a field, or of a path such as `customer.id`.
#[inline]
fn value_of<'a>(input: &Tuple<'a>, name: &str) -> ValueRef<'a> {
    let value = |field: usize| input.get(field).unwrap_or(ValueRef::Null);
    FieldPath::find(input.fields(), name).map_or(ValueRef::Null, |path| path.read(value))
}

fn write_escaped(value: ValueRef<'_>, scratch: &mut Vec<u8>, out: &mut Vec<u8>) {
    scratch.clear();
    write_plain(value, scratch);
    let follows_key = out.last() == Some(&b'=');
    if matches!(value, ValueRef::Null) || (scratch.is_empty() && !follows_key) {
        return out.extend(NO_VALUE.as_bytes());
    }
    let text = String::from_utf8_lossy(scratch);
    // Readers pass over a name that starts with `.` or `_`, and take two words for null.
    let is_misread = text.starts_with(['.', '_']) || text.eq_ignore_ascii_case("null");
    for (at, character) in text.char_indices() {
        let bytes = &text.as_bytes()[at..at + character.len_utf8()];
        let is_plain = character.is_alphanumeric() || "-._".contains(character);
        if is_plain && !(at == 0 && is_misread) {
            out.extend_from_slice(bytes);
        } else {
            bytes.iter().for_each(|byte| drop(write!(out, "%{byte:02X}")));
        }
    }
}
