//! `lookup`: adds to each tuple the columns of the row that has its key, from a database.
//!
//! The bolt asks for the keys of many inputs at once, and then executes each input as any bolt does.
//! It holds no input, so order, acks, watermarks and checkpoints are those of a `map`.

mod answers;
mod bolt;
mod cache;
mod key;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use storm_runtime::internal::{ArrivalOrder, FieldPath, arrival_order, batching_bolt};
use storm_runtime::{BoltDeclarer, Result, TopologyBuilder};

pub(crate) use self::answers::Answers;
use self::bolt::Lookup;
pub(crate) use self::key::Key;
use crate::credentials::{self, Credential, Tls};
use crate::fields::find_path;
use crate::kind::{Emits, Kind, OptionError, Place, Rows, Type, Types};
use crate::options::{Time, bounded_span, interval, with_defaults};
use crate::service::{self, ServiceError};
use crate::transform::explode::Unmatched;

/// The most keys in one query.
const MAX_BATCH: usize = 10_000;

/// Names, each of which may stand for another.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "it must be a name, a list of names, or a map of names to names")]
#[schemars(inline, description = "")]
#[non_exhaustive]
pub enum Names {
    /// One name that stands for itself.
    One(String),
    /// Names that each stand for themselves.
    List(Vec<String>),
    /// Each name with the one that it stands for.
    Map(BTreeMap<String, String>),
}

impl Names {
    /// The names, and those that they stand for.
    fn unzip(&self) -> (Vec<String>, Vec<String>) {
        match self {
            Self::One(name) => (vec![name.clone()], vec![name.clone()]),
            Self::List(names) => (names.clone(), names.clone()),
            Self::Map(pairs) => pairs.clone().into_iter().unzip(),
        }
    }
}

/// [Looks each tuple's key up](databases.md#lookups) in PostgreSQL, MySQL, MariaDB or Redis. It emits the
/// input's fields and then the columns of that row, in the order in which the tuples came. A tuple whose key
/// matches several rows goes to `__errors`.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct LookupOptions {
    /// The server, as for the [`sql`](#sql-bolt) or the [`redis`](#redis-bolt) sink.
    pub url: Credential,
    /// The password, in place of one in the URL. It needs no escaping.
    pub password: Option<Credential>,
    /// `true` insists on encryption and verifies the server. A map also names certificates.
    #[serde(default, deserialize_with = "credentials::tls")]
    pub tls: Option<Tls>,
    /// The table or view, as `TABLE` or `SCHEMA.TABLE`. In Redis it is the start of each name, as `hash` is
    /// for the sink.
    pub table: Option<String>,
    /// The columns to match, each with the field of its name. A map gives each column its field, or a path
    /// such as `item.sku`. In Redis with no `table`, it is a name with fields in it, such as `product:{sku}`.
    pub key: Names,
    /// The columns to add. A map gives each new field its column. In Redis they are the fields of a hash, or
    /// the keys of a string that holds a JSON object.
    pub columns: Option<Names>,
    /// For Redis, in place of `columns`: the field for a whole string, or for a whole hash as a map.
    #[serde(rename = "as")]
    pub whole: Option<String>,
    /// What becomes of a tuple whose key has no row.
    #[serde(default)]
    pub missing: Unmatched,
    /// For how long a row is used before it is read again. By default nothing is cached.
    #[serde(default, deserialize_with = "bounded_span")]
    #[schemars(with = "Time")]
    pub cache: Duration,
    /// `true` also caches that a key has no row, so a new row may go unseen for as long as `cache`.
    #[serde(default)]
    pub cache_missing: bool,
    /// The most rows in each task's cache. 100,000 by default.
    #[serde(default = "default_cache_rows")]
    pub cache_rows: usize,
    /// The most memory of each task's cache, in MiB. 64 by default.
    #[serde(default = "default_cache_mb")]
    pub cache_mb: usize,
    /// The most tuples whose keys are asked for at once, up to 10,000. 1000 by default.
    #[serde(default = "default_batch")]
    pub batch: usize,
    /// How long an SQL query may take before it is tried again on a new connection. 30s by default.
    #[serde(default = "default_timeout", deserialize_with = "interval")]
    #[schemars(with = "Time")]
    pub timeout: Duration,
}

fn default_cache_rows() -> usize {
    100_000
}

fn default_cache_mb() -> usize {
    64
}

fn default_batch() -> usize {
    1000
}

fn default_timeout() -> Duration {
    Duration::from_secs(30)
}

/// A place in which keys are looked up. It displays as its name, for messages.
pub(crate) trait Source: fmt::Display {
    /// Connects, and fails as a lookup would.
    fn check(&mut self) -> Result<(), ServiceError>;

    /// Gives `answers` the rows of each key. It calls `waiting` now and then while the server is slow.
    fn fetch(
        &mut self,
        keys: &[Key<'_>],
        answers: &mut Answers,
        waiting: &mut dyn FnMut(),
    ) -> Result<(), ServiceError>;
}

/// What the options ask of a [`Source`].
pub(crate) struct Request {
    /// The columns of the key. A name with fields in it has none.
    pub key_columns: Vec<String>,
    /// The texts around the key's values in a Redis name, of which there is one more than of those.
    pub name_parts: Vec<String>,
    /// The columns to read. With none, the whole value is read.
    pub columns: Vec<String>,
}

impl LookupOptions {
    /// Adds these columns from the row of `table` whose `key` columns equal the fields of their names.
    pub fn new(
        url: impl Into<Credential>,
        table: impl Into<String>,
        key: impl IntoIterator<Item = impl Into<String>>,
        columns: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let key: Vec<String> = key.into_iter().map(Into::into).collect();
        let columns: Vec<String> = columns.into_iter().map(Into::into).collect();
        let url = url.into().0;
        with_defaults(json!({ "url": url, "table": table.into(), "key": key, "columns": columns }))
    }

    /// Adds the bolt. What is left is to name its outputs, in the order in which it emits them.
    ///
    /// ```
    /// # use storm_connectors::*;
    /// # let mut topology = storm_runtime::TopologyBuilder::new("example");
    /// LookupOptions::new("postgres://app@localhost/shop", "products", ["sku"], ["price"])
    ///     .add_to(&mut topology, "priced")?
    ///     .outputs(["order_id", "sku", "price"])
    ///     .shuffle_grouping("items");
    /// # Ok::<(), storm_runtime::Error>(())
    /// ```
    pub fn add_to<'a>(
        &self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Result<BoltDeclarer<'a>> {
        self.check()?;
        let options = self.clone();
        let bolt = batching_bolt(topology, id, move || Lookup::new(options.clone()));
        Ok(arrival_order(bolt, ArrivalOrder::PassedOn))
    }

    /// The request, and the field or path that gives each value of the key.
    fn request(&self) -> Result<(Request, Vec<String>), OptionError> {
        let columns = self.columns.as_ref().map(|names| names.unzip().1).unwrap_or_default();
        let (key_columns, name_parts, fields) = match (&self.table, &self.key) {
            (Some(table), key) => {
                let (key_columns, fields) = key.unzip();
                let mut name_parts = vec![format!("{table}:")];
                name_parts.resize(fields.len(), ":".into());
                name_parts.push(String::new());
                (key_columns, name_parts, fields)
            }
            (None, Names::One(name)) if name.contains('{') => {
                let (name_parts, fields) = split_name(name)?;
                (Vec::new(), name_parts, fields)
            }
            (None, _) => {
                let suggestion = "give `table`, or for Redis a `key` such as \"product:{sku}\"";
                return Err(OptionError::of_component("it names no table", suggestion));
            }
        };
        Ok((Request { key_columns, name_parts, columns }, fields))
    }

    /// Finds each value of the key among the input's fields.
    fn key_paths(&self, inputs: &[String]) -> Result<Vec<FieldPath>, OptionError> {
        self.request()?.1.iter().map(|path| find_path("key", path, inputs)).collect()
    }

    fn new_fields(&self) -> Vec<String> {
        let columns = self.columns.iter().flat_map(|names| names.unzip().0);
        columns.chain(self.whole.clone()).collect()
    }

    fn scheme(&self) -> String {
        self.url.0.trim().split_once("://").unwrap_or_default().0.to_ascii_lowercase()
    }

    /// Checks what depends on the kind of server, unless a secret is yet to tell that.
    fn check_server(&self) -> Result<(), OptionError> {
        match self.scheme().as_str() {
            #[cfg(feature = "redis")]
            scheme if crate::redis::SCHEMES.contains(&scheme) => crate::redis::check_url(&self.url),
            #[cfg(feature = "sql")]
            scheme if crate::sql::SCHEMES.contains(&scheme) => crate::sql::lookup::check(self),
            _ if self.url.0.contains("${secret:") => Ok(()),
            _ => Err(OptionError::at(
                "url",
                "it names no kind of server that can be looked in",
                "start it with `postgres://`, `mysql://`, `mariadb://` or `redis://`",
            )),
        }
    }

    /// Reads the settings, and does not connect yet.
    fn source(&self, resources: &Path) -> Result<Box<dyn Source>, ServiceError> {
        let wrong = |error| ServiceError::refused(storm_runtime::Error::from(error));
        self.check_server().map_err(wrong)?;
        let (request, _) = self.request().map_err(wrong)?;
        match self.scheme().as_str() {
            #[cfg(feature = "redis")]
            scheme if crate::redis::SCHEMES.contains(&scheme) => {
                Ok(Box::new(crate::redis::lookup::Keyspace::new(self, request, resources)?))
            }
            #[cfg(feature = "sql")]
            scheme if crate::sql::SCHEMES.contains(&scheme) => {
                Ok(Box::new(crate::sql::lookup::open(self, request, resources)?))
            }
            _ => Err(ServiceError::refused("has a `url` whose secret is not filled in")),
        }
    }
}

/// Splits a name such as `stock:{shop}:{sku}` into the texts around its fields, and those fields.
fn split_name(name: &str) -> Result<(Vec<String>, Vec<String>), OptionError> {
    let mut pieces = name.split('{');
    let mut texts = Vec::from_iter(pieces.next().map(String::from));
    let mut fields = Vec::new();
    for piece in pieces {
        let (field, text) = piece.split_once('}').ok_or_else(|| {
            OptionError::at("key", "it has a `{` that is not closed", "write `product:{sku}`")
        })?;
        fields.push(field.trim().into());
        texts.push(text.into());
    }
    Ok((texts, fields))
}

impl Kind for LookupOptions {
    fn emits(&self, place: &Place<'_>) -> Result<Emits, OptionError> {
        let mut fields = place.input_fields()?;
        self.key_paths(&fields)?;
        for name in self.new_fields() {
            if fields.contains(&name) {
                return Err(OptionError::at(
                    if self.whole.is_some() { "as" } else { "columns" },
                    format!("it would emit two fields named {name:?}"),
                    format!("choose another name, as in `columns: {{ new_{name}: {name} }}`"),
                ));
            }
            fields.push(name);
        }
        Ok(Emits::Fields(fields))
    }

    fn apply_types(&mut self, _: &Place<'_>, inputs: &[Types]) -> Result<Types, OptionError> {
        let mut types = Type::common(inputs);
        let new_fields = self.new_fields();
        types.retain(|field, _| !new_fields.contains(field));
        Ok(types)
    }

    fn check(&self) -> Result<(), OptionError> {
        if self.request()?.1.is_empty() {
            return Err(OptionError::at("key", "it names no column", "name at least one"));
        }
        if self.new_fields().is_empty() || self.columns.is_some() == self.whole.is_some() {
            let suggestion = "give `columns`, or for Redis either that or `as`";
            return Err(OptionError::of_component("it must say what to add", suggestion));
        }
        if !(1..=MAX_BATCH).contains(&self.batch) {
            let cause = format!("it must be from 1 to {MAX_BATCH}");
            return Err(OptionError::at("batch", cause, "leave it out"));
        }
        for (option, limit) in [("cache_rows", self.cache_rows), ("cache_mb", self.cache_mb)] {
            if limit == 0 {
                return Err(OptionError::at(option, "it must be at least 1", "leave it out"));
            }
        }
        self.check_server()
    }

    fn copies(&self, field: &str) -> Option<String> {
        (!self.new_fields().iter().any(|new| new == field)).then(|| field.into())
    }

    fn computes_from(&self, field: &str) -> Vec<String> {
        let key = || self.request().map(|(_, fields)| fields).unwrap_or_default();
        self.copies(field).map_or_else(key, |field| vec![field])
    }

    fn rows(&self) -> Rows {
        if self.missing == Unmatched::Drop { Rows::Filtered } else { Rows::Mapped }
    }

    fn connect(&self, _: &Place<'_>, resources: &Path) -> Option<Result<String, String>> {
        let options = self.clone();
        let resources = resources.to_owned();
        service::probe(move || {
            let mut source = options.source(&resources)?;
            source.check().map(|()| format!("can read {source}"))
        })
    }
}
