//! `parse`: from one field of text to typed fields.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::str::Utf8Error;

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use smallvec::SmallVec;
use storm_runtime::{
    Bolt, BoltDeclarer, Collector, Context, Error, Result, TopologyBuilder, Tuple, ValueRef, Values,
};

use crate::fields::{Positions, outputs};
use crate::kind::{Emits, Kind, OptionError, Place, Reads, TimeUses, Type, Types, add_bolt};
use crate::options::{regex, with_defaults};
use crate::record::delimiter::Candidates;
use crate::record::history::History;
use crate::record::options::{CellOptions, FieldOptions};
use crate::record::wire_format::naming_avro;
use crate::record::{FieldType, INLINE_VALUES, Notation, Record, Schema, is_blank, json, nginx};

/// How a text divides into fields.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ParseFormat {
    /// An object. `outputs` names its keys, or paths such as `user.id`.
    #[serde(alias = "jsonl")]
    Json,
    /// One row. `outputs` names its cells, in order.
    Csv,
    /// A match of `pattern`. `outputs` names some of its groups, or by default all.
    Regex,
    /// A line of nginx's or Apache's access log, in the common or the combined format.
    Nginx,
}

/// Reads a text as a record, and emits the component's `outputs`. A text that cannot be read goes
/// to `__errors`, and a blank one is passed over. `nginx` offers `remote_addr`, `remote_user`,
/// `time`, `method`, `path`, `protocol`, `status`, `bytes`, `referer` and `user_agent`. See
/// [Reading records](records.md#values) for numbers and dates.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ParseOptions {
    /// How the text divides into fields.
    pub format: ParseFormat,
    /// The field that holds the text. The first by default.
    #[serde(default)]
    pub field: Option<String>,
    /// For `regex`: a pattern with named groups, such as `(?<level>\w+): (?<text>.*)`.
    #[serde(default)]
    pub pattern: Option<String>,
    /// What parts the cells of CSV. By default, the first of `,` `;` `|` and tab that alone gives a row
    /// one cell for each output. With several tasks, the default is `,`.
    #[serde(default)]
    pub delimiter: Option<char>,
    /// `false` for CSV in which `"` is a character like any other.
    #[serde(default)]
    pub quotes: Option<bool>,
    /// For CSV: the character, such as `'\'`, that makes plain text of a quote or a delimiter after it.
    #[serde(default)]
    pub escape: Option<char>,
    /// The type of each field that needs one. Others are text, or in JSON as written.
    #[serde(default)]
    pub types: BTreeMap<String, FieldType>,
    /// For `json`: the fields whose key may be missing. They are then null.
    #[serde(default)]
    pub optional: Vec<String>,
    /// How values are written, where their spelling alone cannot say.
    #[serde(default)]
    pub notation: Notation,
    /// Fields of the input to pass on. Those that `outputs` lacks come last.
    #[serde(default)]
    pub keep: Vec<String>,
}

#[derive(Debug, Default)]
enum Parser {
    #[default]
    Json,
    Csv(Candidates),
    /// For each field, its group.
    Regex(Regex, Vec<usize>),
    Nginx(Vec<usize>),
}

impl ParseOptions {
    /// Parses the first field as `format`.
    pub fn new(format: ParseFormat) -> Self {
        Self { format, ..with_defaults(json!({ "format": "json" })) }
    }

    /// Adds the bolt. What is left is to name its outputs, with those of `keep` among them.
    ///
    /// ```
    /// # use storm_connectors::*;
    /// # let mut topology = storm_runtime::TopologyBuilder::new("example");
    /// ParseOptions::new(ParseFormat::Nginx)
    ///     .add_to(&mut topology, "requests")?
    ///     .outputs(["time", "status"])
    ///     .shuffle_grouping("log");
    /// # Ok::<(), storm_runtime::Error>(())
    /// ```
    pub fn add_to<'a>(
        &self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Result<BoltDeclarer<'a>> {
        add_bolt(self, topology, id, Parse::new)
    }

    /// Makes the parser, and the schema of the `outputs` that are not kept from the input.
    fn parser(&self, outputs: &[String]) -> Result<(Parser, Schema), OptionError> {
        let mut names: Vec<_> =
            outputs.iter().filter(|it| !self.keep.contains(it)).cloned().collect();
        let mut choose = |offered: Vec<(usize, &str)>| {
            let all = || offered.iter().map(|(_, name)| name.to_string()).collect::<Vec<_>>();
            if names.is_empty() {
                names = all().into_iter().filter(|it| !self.keep.contains(it)).collect();
            }
            let place = |name: &String| {
                let cause = || format!("its format has no field {name:?}");
                (offered.iter().find(|(_, it)| it == name).map(|(at, _)| *at)).ok_or_else(|| {
                    OptionError::of_component(
                        cause(),
                        format!("let `outputs` name some of {:?}", all()),
                    )
                })
            };
            names.iter().map(place).collect::<Result<Vec<_>, _>>()
        };
        let mut types = self.types.clone();
        let mut parser = match (self.format, &self.pattern) {
            (ParseFormat::Regex, Some(pattern)) => {
                let regex =
                    regex(pattern).map_err(|why| OptionError::at("pattern", why, "correct it"))?;
                let named =
                    regex.capture_names().enumerate().filter_map(|(at, it)| Some((at, it?)));
                let groups = choose(named.collect())?;
                if groups.is_empty() {
                    return Err(OptionError::at(
                        "pattern",
                        "it names no group",
                        "write `(?<name>...)`",
                    ));
                }
                Parser::Regex(regex, groups)
            }
            (ParseFormat::Regex, None) => {
                return Err(OptionError::at("format", "it needs a `pattern`", "add one"));
            }
            (_, Some(_)) => {
                return Err(OptionError::at(
                    "pattern",
                    "only `format: regex` has one",
                    "remove it",
                ));
            }
            (ParseFormat::Json, _) => Parser::Json,
            (ParseFormat::Csv, _) => Parser::Csv(Candidates::default()),
            (ParseFormat::Nginx, _) => {
                let parts =
                    choose(nginx::FIELDS.iter().map(|(name, _)| *name).enumerate().collect())?;
                for (name, kind) in parts.iter().map(|&at| nginx::FIELDS[at]) {
                    types.entry(name.into()).or_insert(kind);
                }
                Parser::Nginx(parts)
            }
        };
        let fields =
            FieldOptions { types: &types, optional: &self.optional, notation: &self.notation };
        let schema = fields.schema(&names)?;
        let cells =
            CellOptions { delimiter: self.delimiter, quotes: self.quotes, escape: self.escape };
        let dialect = cells.dialect(&self.notation, self.format == ParseFormat::Csv)?;
        if let Parser::Csv(candidates) = &mut parser {
            *candidates = Candidates::new(&schema, dialect);
        }
        Ok((parser, schema))
    }
}

impl Kind for ParseOptions {
    fn is_chainable(&self) -> bool {
        true
    }

    fn apply_time_uses(&mut self, uses: TimeUses) {
        self.notation.uses = uses;
    }

    fn emits(&self, place: &Place<'_>) -> Result<Emits, OptionError> {
        let mut fields = place.outputs.unwrap_or_default().to_vec();
        let parsed = self.parser(&fields)?.1.fields.into_iter().map(|field| field.name);
        for name in parsed.chain(self.keep.iter().cloned()) {
            if !fields.contains(&name) {
                fields.push(name);
            }
        }
        Ok(Emits::Exactly(fields))
    }

    fn apply_types(&mut self, place: &Place<'_>, inputs: &[Types]) -> Result<Types, OptionError> {
        let mut types = Type::common(inputs);
        types.retain(|name, _| self.keep.contains(name));
        let parsed = self.parser(place.outputs.unwrap_or_default())?.1.fields.into_iter();
        types.extend(parsed.filter_map(|field| Some((field.name, field.kind?.into()))));
        Ok(types)
    }

    fn reads(&self) -> Vec<Reads> {
        [Reads::field("field", &self.field), vec![Reads::Named("keep", self.keep.clone())]].concat()
    }

    fn copies(&self, field: &str) -> Option<String> {
        self.keep.iter().find(|kept| *kept == field).cloned()
    }
}

/// Emits the fields that a text holds, as its declared outputs name them. A text that cannot be read
/// is rejected.
#[derive(Debug)]
pub struct Parse {
    options: ParseOptions,
    parser: Parser,
    schema: Schema,
    field: Positions,
    kept: Positions,
    /// For each field of `kept`, its place among the outputs. They rise.
    places: Vec<usize>,
}

impl Parse {
    /// Makes one task's instance.
    pub fn new(options: ParseOptions) -> Self {
        Self {
            options,
            parser: Parser::default(),
            schema: Schema::default(),
            field: Positions::default(),
            kept: Positions::default(),
            places: Vec::new(),
        }
    }

    /// Makes an instance that only reads texts, for a spout. CSV has commas, unless it is told otherwise.
    #[cfg(feature = "kafka")]
    pub(crate) fn for_spout(
        options: ParseOptions,
        outputs: &[String],
    ) -> Result<Self, OptionError> {
        let (mut parser, schema) = options.parser(outputs)?;
        if let Parser::Csv(candidates) = &mut parser {
            candidates.keep_default();
        }
        Ok(Self { parser, schema, ..Self::new(options) })
    }

    /// Adds the fields of `text` to `record`, or returns false for a text that is passed over.
    pub(crate) fn read<'a>(
        &mut self,
        text: &'a str,
        record: &mut Record<'a>,
    ) -> Result<bool, String> {
        let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        // Texts may be replayed, or come from several files, so their order settles no time.
        let history = &History::default();
        let schema = &self.schema;
        let add = |index, text: Option<&'a str>, record: &mut Record<'a>| match text {
            Some(text) => schema.read(index, text, history, record),
            None => {
                record.push(ValueRef::Null);
                Ok(())
            }
        };
        match &mut self.parser {
            _ if is_blank(text) => return Ok(false),
            Parser::Json => json::read(schema, text, history, record)?,
            Parser::Csv(candidates) => {
                if candidates.is_open() {
                    candidates.observe(text);
                }
                return candidates.leader()?.read(text, history, record);
            }
            Parser::Regex(regex, groups) => {
                let found = regex.captures(text).ok_or("it does not match `pattern`")?;
                for (index, &group) in groups.iter().enumerate() {
                    add(index, found.get(group).map(|it| it.as_str()), record)?;
                }
            }
            Parser::Nginx(parts) => {
                let found = nginx::split(text, parts.iter().any(|&part| part >= nginx::COMBINED))?;
                for (index, &part) in parts.iter().enumerate() {
                    add(index, found[part], record)?;
                }
            }
        }
        Ok(true)
    }
}

impl Bolt for Parse {
    fn open(&mut self, context: &Context) -> Result<()> {
        let outputs = outputs(context);
        (self.parser, self.schema) = self.options.parser(outputs)?;
        // A task that got only a broken row would take that row's delimiter, and nothing would tell.
        if let Parser::Csv(candidates) = &mut self.parser
            && context.component().tasks().len() > 1
        {
            candidates.keep_default();
        }
        let kept =
            outputs.iter().cloned().enumerate().filter(|(_, it)| self.options.keep.contains(it));
        let (places, names): (Vec<_>, Vec<_>) = kept.unzip();
        self.places = places;
        self.kept = Positions::new(context, &names)?;
        self.field = Positions::new(context, self.options.field.as_slice())?;
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let at = self.field.of(input)?.first().copied().unwrap_or(0);
        let text: Cow<'_, str> = match input.get(at)? {
            ValueRef::Bytes(bytes) => {
                let refuse = |why: Utf8Error| Error::reject(naming_avro(bytes, why.to_string()));
                str::from_utf8(bytes).map_err(refuse)?.into()
            }
            nested @ ValueRef::Nested(_) => nested.to_string().into(),
            _ => input.get::<&str>(at)?.into(),
        };
        let mut record = Record::default();
        let refuse = |why| Error::reject(naming_avro(text.as_bytes(), why));
        if !self.read(&text, &mut record).map_err(refuse)? {
            return Ok(());
        }
        if self.places.is_empty() {
            out.emit(&record);
            return Ok(());
        }
        let kept = self.kept.of(input)?;
        record.lend(|parsed| {
            let mut values = SmallVec::<[ValueRef<'_>; INLINE_VALUES]>::new();
            values.extend(parsed.iter().copied());
            for (&place, &at) in self.places.iter().zip(kept) {
                values.insert(place, input.get(at)?);
            }
            out.emit(values.as_slice());
            Ok(())
        })
    }
}
