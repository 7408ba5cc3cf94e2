//! The options that say how records are read. They are fields of each connector's own options, and
//! are checked and applied here.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Deserialize;

use super::dates::Dates;
use super::dialect::{Dialect, Quotes};
use super::numbers::Mark;
use super::reader::{FileFormat, Layout};
use super::{Field, Schema, names};
use crate::kind::OptionError;
use crate::options::declared_encoding;

/// Declares the options of a spout that reads a whole text: its own, and then those that all such
/// spouts share. serde's `flatten` cannot do that where unknown keys are refused.
macro_rules! with_text_options {
    (
        $(#[$attribute:meta])*
        pub struct $name:ident { $($(#[$own_attribute:meta])* pub $own:ident: $type:ty,)* }
    ) => {
        $(#[$attribute])*
        pub struct $name {
            $($(#[$own_attribute])* pub $own: $type,)*
            /// The encoding of text with no byte order mark, such as `windows-1252`. UTF-8 by
            /// default.
            #[serde(default, deserialize_with = "crate::options::encoding")]
            pub encoding: Option<String>,
            /// `false` for CSV with no header, whose columns are the `outputs` in order.
            #[serde(default = "crate::options::yes")]
            pub header: bool,
            /// What parts the cells of CSV. By default, whichever of `,` `;` `|` and tab the
            /// header uses.
            #[serde(default)]
            pub delimiter: Option<char>,
            /// `false` for CSV in which `"` is a character like any other. `true` lets a quoted
            /// cell span lines even if they look like rows.
            #[serde(default)]
            pub quotes: Option<bool>,
            /// For CSV: the character, such as `'\'`, that makes plain text of a quote or a
            /// delimiter after it.
            #[serde(default)]
            pub escape: Option<char>,
            /// For CSV: how many lines at the start to pass over, whatever they hold.
            #[serde(default)]
            pub skip_lines: u32,
            /// For CSV: what becomes of a row that looks like totals or units. `reject` by
            /// default.
            #[serde(default)]
            pub totals: crate::Totals,
            /// The type of each field that needs one. Others are text in CSV, and as written
            /// in JSON.
            #[serde(default)]
            pub types: std::collections::BTreeMap<String, crate::FieldType>,
            /// The fields whose key or column may be missing. They are then null.
            #[serde(default)]
            pub optional: Vec<String>,
            /// How values are written, where their spelling alone cannot say.
            #[serde(default)]
            pub notation: crate::Notation,
        }

        impl $name {
            fn text_options(&self) -> crate::record::options::TextOptions<'_> {
                use crate::record::options::{CellOptions, FieldOptions, TextOptions};
                let Self { format, header, skip_lines, totals, delimiter, quotes, escape, .. } =
                    *self;
                let Self { types, optional, notation, .. } = self;
                let encoding = self.encoding.as_deref();
                let cells = CellOptions { delimiter, quotes, escape };
                let fields = FieldOptions { types, optional, notation };
                TextOptions { format, encoding, header, skip_lines, totals, cells, fields }
            }
        }
    };
}
pub(crate) use with_text_options;

/// What a field is read as.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FieldType {
    /// Text, as it is written.
    #[serde(alias = "string")]
    Text,
    /// A whole number of 64 bits.
    #[serde(alias = "int")]
    Integer,
    /// A floating-point number.
    #[serde(alias = "double")]
    Float,
    /// An exact number, such as an amount of money.
    Decimal,
    /// `true` or `false`, `yes` or `no`, `1` or `0`.
    #[serde(alias = "bool")]
    Boolean,
    /// An instant. A date alone is its midnight.
    Timestamp,
}

/// How values are written, where their spelling alone cannot say.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Notation {
    /// The decimal mark, `.` or `,`. It settles numbers such as `1,234`.
    pub decimal: Option<char>,
    /// `day-first` or `month-first`, which settle dates such as `01/02/2026`; `unix` or `unix-ms`
    /// for a count since 1970; or a strptime pattern, such as `%d%m%y %H:%M`.
    pub dates: Option<String>,
    /// The zone of times that name none, such as `Europe/Berlin` or `+05:30`. By default it is
    /// the `timezone` of the window that they feed, or else UTC.
    pub timezone: Option<String>,
    /// Which instant a local time means in the hour that comes twice when the clocks go back. By
    /// default the order of the records shows it.
    pub repeated_hour: Option<RepeatedHour>,
    /// Another place for the option `delimiter`.
    pub delimiter: Option<char>,
    #[serde(skip)]
    pub(crate) uses: TimeUses,
}

impl Notation {
    /// Whether a time of this field that names no zone may be in another than UTC.
    #[cfg(feature = "parquet")]
    pub(crate) fn has_zone_for(&self, field: &str) -> bool {
        let is_zoned = |(name, zone): &(String, Option<String>)| name == field && zone.is_some();
        self.timezone.is_some() || self.uses.zones.iter().any(is_zoned)
    }
}

/// What later bolts do with the times of a component's records.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TimeUses {
    /// The fields that are read as event times.
    pub event_times: BTreeSet<String>,
    /// Each field by which a window counts days, with that window's `timezone`.
    pub zones: BTreeSet<(String, Option<String>)>,
}

/// One of the two passes through the hour that is repeated when the clocks go back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum RepeatedHour {
    /// The pass before the clocks go back.
    First,
    /// The pass after the clocks have gone back.
    Second,
}

/// What becomes of a row of a table that looks like its totals, of the notes below that row, and
/// of a row of units below the header.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Totals {
    /// They go to `__errors`.
    #[default]
    Reject,
    /// They are passed over.
    Skip,
    /// They are records.
    Read,
}

/// The options for the fields of a record, in any format that has fields.
#[derive(Debug, Clone, Copy)]
pub struct FieldOptions<'a> {
    pub types: &'a BTreeMap<String, FieldType>,
    pub optional: &'a [String],
    pub notation: &'a Notation,
}

impl FieldOptions<'_> {
    /// The name of an option that was set, for a format that has no fields and so must refuse it.
    pub fn first_set(&self) -> Option<&'static str> {
        let unset = Notation { uses: self.notation.uses.clone(), ..Notation::default() };
        first_set([
            ("types", !self.types.is_empty()),
            ("optional", !self.optional.is_empty()),
            ("notation", *self.notation != unset),
        ])
    }

    /// How to read the fields that `outputs` names.
    pub fn schema(&self, outputs: &[String]) -> Result<Schema, OptionError> {
        if outputs.is_empty() {
            let fix = "name the keys or columns to read, as in `outputs: [id, amount]`";
            return Err(OptionError::of_component("it has no `outputs`", fix));
        }
        let unknown = |option, name: &String| {
            let cause = format!("{name:?} is not among its outputs");
            OptionError::at(option, cause, format!("name one of {outputs:?}")).within(name)
        };
        if let Some(name) = self.types.keys().find(|name| !outputs.contains(name)) {
            return Err(unknown("types", name));
        }
        if let Some(name) = self.optional.iter().find(|name| !outputs.contains(name)) {
            return Err(unknown("optional", name));
        }
        let mark = match self.notation.decimal {
            None => Mark::Unknown,
            Some('.') => Mark::Point,
            Some(',') => Mark::Comma,
            Some(_) => {
                let fault =
                    OptionError::at("notation", "it is no decimal mark", "write `.` or `,`");
                return Err(fault.within("decimal"));
            }
        };
        let fields = outputs.iter().map(|name| Field {
            name: name.clone(),
            folded: names::fold(name),
            kind: self.types.get(name).copied(),
            is_optional: self.optional.contains(name),
            is_event_time: self.notation.uses.event_times.contains(name),
            mark,
        });
        Ok(Schema { fields: fields.collect(), dates: self.dates()?, finder: Default::default() })
    }

    /// Unless an option says otherwise, a time that names no zone is in that of its windows.
    fn dates(&self) -> Result<Dates, OptionError> {
        let is_read_as_time = |field: &String| match self.types.get(field) {
            Some(kind) => *kind == FieldType::Timestamp,
            None => self.notation.dates.is_some(),
        };
        let uses = self.notation.uses.zones.iter().filter(|(field, _)| is_read_as_time(field));
        let mut zones: BTreeSet<_> = uses.map(|(_, zone)| zone.clone()).collect();
        match zones.pop_first().filter(|_| self.notation.timezone.is_none()) {
            None => Dates::new(self.notation),
            Some(_) if !zones.is_empty() => {
                Dates::new(self.notation).map(Dates::with_zone_in_doubt)
            }
            Some(timezone) => Dates::new(&Notation { timezone, ..self.notation.clone() }),
        }
    }
}

/// The options for the cells of a row of CSV.
#[derive(Debug, Clone, Copy, Default)]
pub struct CellOptions {
    pub delimiter: Option<char>,
    pub quotes: Option<bool>,
    pub escape: Option<char>,
}

impl CellOptions {
    /// Any format but CSV refuses these options.
    pub fn dialect(&self, notation: &Notation, is_csv: bool) -> Result<Dialect, OptionError> {
        let set = first_set([
            ("delimiter", self.delimiter.is_some()),
            ("quotes", self.quotes.is_some()),
            ("escape", self.escape.is_some()),
        ]);
        if let Some(option) = set.filter(|_| !is_csv) {
            return Err(only_for_csv(option));
        }
        let delimiter = match (self.delimiter, notation.delimiter) {
            (Some(one), Some(other)) if one != other => {
                let cause = "`notation.delimiter` names another";
                return Err(OptionError::at("delimiter", cause, "remove one of them"));
            }
            (one, other) => one.or(other),
        };
        let is_usable = |it: char| it.is_ascii() && !matches!(it, '"' | '\r' | '\n');
        if delimiter.is_some_and(|it| !is_usable(it)) {
            return Err(OptionError::at(
                "delimiter",
                "it cannot part cells",
                "give an ASCII character",
            ));
        }
        // A doubled quote is always read as one.
        let escape = self.escape.filter(|&it| it != '"');
        if escape.is_some_and(|it| !is_usable(it) || Some(it) == delimiter) {
            let fix = r"give an ASCII character other than the delimiter, such as '\'";
            return Err(OptionError::at("escape", "it cannot escape a character", fix));
        }
        Ok(Dialect {
            delimiter: delimiter.map(|it| it as u8),
            escape: escape.map(|it| it as u8),
            quotes: match self.quotes {
                None => Quotes::Presumed,
                Some(true) => Quotes::Declared,
                Some(false) => Quotes::Plain,
            },
        })
    }
}

/// The options of a spout that reads whole texts, such as files or the bodies of posts.
#[derive(Debug, Clone, Copy)]
pub struct TextOptions<'a> {
    pub format: FileFormat,
    pub encoding: Option<&'a str>,
    pub header: bool,
    pub skip_lines: u32,
    pub totals: Totals,
    pub cells: CellOptions,
    pub fields: FieldOptions<'a>,
}

impl TextOptions<'_> {
    /// How to read a text that ends.
    pub fn layout(&self, outputs: &[String]) -> Result<Layout, OptionError> {
        let is_csv = self.format == FileFormat::Csv;
        let set = first_set([
            ("skip_lines", self.skip_lines > 0),
            ("totals", self.totals != Totals::default()),
        ]);
        if let Some(option) = set.filter(|_| !is_csv) {
            return Err(only_for_csv(option));
        }
        let schema = match (self.format, self.fields.first_set()) {
            (FileFormat::Lines, None) => Schema::default(),
            (FileFormat::Lines, Some(_)) => {
                let cause = "plain text has no `types`, `optional` or `notation`";
                return Err(OptionError::of_component(
                    cause,
                    "set `format`, or add a `parse` bolt",
                ));
            }
            _ => self.fields.schema(outputs)?,
        };
        Ok(Layout {
            format: self.format,
            schema,
            encoding: declared_encoding(self.encoding)?,
            dialect: self.cells.dialect(self.fields.notation, is_csv)?,
            has_header: self.header,
            skip_lines: self.skip_lines.into(),
            totals: self.totals,
            ..Layout::default()
        })
    }
}

fn first_set<const N: usize>(options: [(&'static str, bool); N]) -> Option<&'static str> {
    options.into_iter().find_map(|(name, is_set)| is_set.then_some(name))
}

fn only_for_csv(option: &str) -> OptionError {
    OptionError::at(option, "it is for CSV", "set `format: csv`, or remove it")
}
