//! Writes tuples to a PostgreSQL or MySQL table, and acks each once its row is committed.
//!
//! A batch is one parameterised statement, in a transaction of its own. When the server refuses its
//! data, the batch is halved until the rows at fault stand alone. Those are rejected, and the rest
//! are written in their order. If the server takes no row at all, none is rejected.

mod address;
mod batch;
mod database;
mod keys;
pub mod lookup;
mod mysql;
mod postgres;
mod statement;
mod tls;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use storm_runtime::{
    Bolt, BoltDeclarer, Collector, Context, Error, ErrorKind, Guarantee, Result, TopologyBuilder,
    Tuple,
};

use self::address::Address;
pub use self::address::SCHEMES;
use self::batch::{Batch, Failure};
use self::database::{Database, Login, Server};
use self::statement::Table;
use crate::credentials::{self, Credential, Tls};
use crate::fields::Positions;
use crate::kind::{ArrivalOrder, Delivery, Emits, Kind, OptionError, Place, Reads, add_bolt};
use crate::options::{Time, interval, with_defaults};
use crate::service::{self, ServiceError};

/// For how long a row in doubt is tried in place, where sending it again would double other rows.
const DOUBT_TIMEOUT: Duration = Duration::from_secs(60);

/// Writes each tuple as a row of a PostgreSQL, MySQL or MariaDB table, which must exist.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SqlSinkOptions {
    /// `postgres://USER@HOST:PORT/DATABASE`, or the same with `mysql://` or `mariadb://`. Commas
    /// part several hosts, of which the first that takes writes is used.
    pub url: Credential,
    /// The password, in place of one in the URL. It needs no escaping.
    pub password: Option<Credential>,
    /// `true` insists on encryption and verifies the server. A map also names certificates. By
    /// default the connection is encrypted if the server offers that.
    #[serde(default, deserialize_with = "credentials::tls")]
    pub tls: Option<Tls>,
    /// `TABLE` or `SCHEMA.TABLE`, in the letter case that the database has.
    pub table: String,
    /// Each column, with the field that fills it. By default every field fills the column of its name.
    #[serde(default)]
    pub columns: BTreeMap<String, String>,
    /// The columns of a primary key or unique index. A row replaces the one with its key. With
    /// none, rows are only inserted.
    #[serde(default)]
    pub key: Vec<String>,
    /// The most rows in one statement. 1000 by default.
    #[serde(default = "default_batch")]
    pub batch: usize,
    /// How long a statement may take before it is tried again on a new connection. 30s by default.
    #[serde(default = "default_timeout", deserialize_with = "interval")]
    #[schemars(with = "Time")]
    pub timeout: Duration,
}

fn default_batch() -> usize {
    1000
}

fn default_timeout() -> Duration {
    Duration::from_secs(30)
}

impl SqlSinkOptions {
    /// Inserts into `table`.
    pub fn new(url: impl Into<Credential>, table: impl Into<String>) -> Self {
        with_defaults(json!({ "url": url.into().0, "table": table.into() }))
    }

    /// Adds the sink. With a `key`, what is left is to group its inputs by the fields that fill it.
    ///
    /// ```
    /// # use storm_connectors::*;
    /// # let mut topology = storm_runtime::TopologyBuilder::new("example");
    /// let mut options = SqlSinkOptions::new("postgres://app@localhost/shop", "totals");
    /// options.key = vec!["seller".into()];
    /// options.add_to(&mut topology, "out")?.fields_grouping("totals", ["seller"]);
    /// # Ok::<(), storm_runtime::Error>(())
    /// ```
    pub fn add_to<'a>(
        &self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Result<BoltDeclarer<'a>> {
        add_bolt(self, topology, id, SqlSink::new)
    }

    /// The table, and the field for each of its columns, given the fields of each input.
    fn shape<'a>(
        &self,
        mut inputs: impl Iterator<Item = &'a [String]>,
    ) -> Result<(Table, Vec<String>), OptionError> {
        let (mut columns, mut fields): (Vec<_>, Vec<_>) = self.columns.clone().into_iter().unzip();
        if columns.is_empty() {
            fields = inputs.next().unwrap_or_default().to_vec();
            columns.clone_from(&fields);
            if inputs.any(|other| other != fields) {
                let cause = "its inputs have different fields";
                return Err(OptionError::of_component(
                    cause,
                    "name the fields to write in `columns`",
                ));
            }
        }
        let position = |name: &String| {
            columns.iter().position(|column| column == name).ok_or_else(|| {
                let suggestion = format!("choose among {}", columns.join(", "));
                OptionError::at("key", format!("it writes no column {name:?}"), suggestion)
            })
        };
        let key = self.key.iter().map(position).collect::<Result<_, _>>()?;
        Ok((Table { name: self.table.clone(), columns, key, has_several_writers: false }, fields))
    }

    fn database(&self, table: Table, resources: &Path) -> Result<Database<Server>, ServiceError> {
        let Self { url, password, tls, timeout, .. } = self;
        let login =
            Login { url, password: password.as_ref(), tls: tls.as_ref(), timeout: *timeout };
        Database::new(&login, table, resources)
    }

    fn key_fields(&self) -> Vec<String> {
        self.key.iter().map(|column| self.columns.get(column).unwrap_or(column).clone()).collect()
    }
}

fn check_table(name: &str) -> Result<(), OptionError> {
    if name.split('.').any(str::is_empty) || name.split('.').count() > 2 {
        return Err(OptionError::at(
            "table",
            "it names no table",
            "write `TABLE` or `SCHEMA.TABLE`",
        ));
    }
    Ok(())
}

impl Kind for SqlSinkOptions {
    fn arrival_order(&self) -> ArrivalOrder {
        if self.overwrites().is_some() { ArrivalOrder::Needed } else { ArrivalOrder::PassedOn }
    }

    fn emits(&self, place: &Place<'_>) -> Result<Emits, OptionError> {
        if !place.inputs.is_empty() {
            self.shape(place.inputs.iter().map(|input| &input.fields[..]))?;
        }
        Ok(Emits::Nothing)
    }

    fn check(&self) -> Result<(), OptionError> {
        check_table(&self.table)?;
        if self.batch == 0 {
            return Err(OptionError::at("batch", "it must be at least 1", "leave it out"));
        }
        service::check_url(&self.url, SCHEMES[0], Address::parse)
    }

    fn reads(&self) -> Vec<Reads> {
        vec![Reads::Named("columns", self.columns.values().cloned().collect())]
    }

    /// Two tasks that wrote one row would race.
    fn key(&self) -> Option<Vec<String>> {
        Some(self.key_fields()).filter(|key| !key.is_empty())
    }

    fn delivery(&self, _: Guarantee) -> Option<Delivery> {
        Some(match self.key.is_empty() {
            true => Delivery::Repeats("it has no `key`, so it inserts each record as it comes"),
            false => Delivery::Idempotent("it upserts by `key`"),
        })
    }

    fn connect(&self, place: &Place<'_>, resources: &Path) -> Option<Result<String, String>> {
        let (table, _) = self.shape(place.inputs.iter().map(|input| &input.fields[..])).ok()?;
        let options = self.clone();
        let resources = resources.to_owned();
        service::probe(move || {
            let mut database = options.database(table, &resources)?;
            database.session(|| ()).check()?;
            Ok(format!("can write to {database}"))
        })
    }
}

/// Writes tuples to a table in batches, and acks them once they are committed. A row that the
/// server refuses while it takes others is rejected. Any other failure costs no record.
pub struct SqlSink {
    options: SqlSinkOptions,
    open: Option<Open>,
}

struct Open {
    context: Context,
    database: Database<Server>,
    fields: Positions,
    batch: Batch,
    /// Since when the server has refused the batch's first row, and every other that was tried.
    in_doubt_since: Option<Duration>,
}

impl SqlSink {
    /// Makes one task's instance.
    pub fn new(options: SqlSinkOptions) -> Self {
        Self { options, open: None }
    }
}

impl Open {
    /// Gives a plain retry if it cannot tell whether the rows or the server are at fault.
    fn write(&mut self, out: &mut Collector) -> Result<()> {
        let mut session = self.database.session(|| out.reset_timeout());
        match self.batch.write(&mut session) {
            Ok(()) => {
                self.in_doubt_since = None;
                Ok(())
            }
            Err(Failure::Doubt(doubt)) => {
                // The checks of a new connection may find what has become of the table.
                session.connect().map_err(|service_error| service_error.raise(&self.context))?;
                self.in_doubt_since.get_or_insert(self.context.now());
                Err(Error::retry(doubt.cause))
            }
            Err(failure) => Err(failure.into_service_error().raise(&self.context)),
        }
    }

    /// Writes a statement that is complete. Rows in doubt wait for more rows, which may decide.
    fn make_room(&mut self, out: &mut Collector) -> Result<()> {
        if self.batch.is_full() {
            return self.write(out).map_err(Error::outage);
        }
        if !self.batch.fills_a_statement() || self.in_doubt_since.is_some() {
            return Ok(());
        }
        match self.write(out) {
            Err(error) if error.kind() == ErrorKind::Retry => Ok(()),
            written => written,
        }
    }

    fn flush(&mut self, out: &mut Collector) -> Result<()> {
        match self.write(out) {
            Ok(()) => {
                // Only here is a rejected record anchored to its own input.
                self.batch
                    .settle()
                    .into_iter()
                    .for_each(|(input, cause)| out.reject_input(&input, cause));
                Ok(())
            }
            Err(error) if error.kind() == ErrorKind::Retry => {
                let is_recent = |since| self.context.now() < since + DOUBT_TIMEOUT;
                if self.batch.replay_would_double() && self.in_doubt_since.is_some_and(is_recent) {
                    return Err(Error::outage(error));
                }
                // The inputs come again along with later ones, the refused ones among them.
                self.batch.settle();
                self.in_doubt_since = None;
                Err(error)
            }
            Err(outage) => Err(outage),
        }
    }
}

impl Bolt for SqlSink {
    fn open(&mut self, context: &Context) -> Result<()> {
        self.options.check()?;
        let (mut table, fields) =
            self.options.shape(context.component().inputs().map(|it| it.fields()))?;
        table.has_several_writers = context.component().tasks().len() > 1;
        let batch = Batch::new(&table, self.options.batch);
        let raise = |service_error: ServiceError| service_error.raise(context);
        let mut database = self.options.database(table, context.resources_dir()).map_err(raise)?;
        // The sink connects now, so that a wrong password shows before the first record comes.
        if let Err(service_error) = database.session(|| ()).connect() {
            context.report_error(raise(service_error));
        }
        let fields = Positions::new(context, &fields)?;
        let context = context.clone();
        self.open = Some(Open { context, database, fields, batch, in_doubt_since: None });
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let open = self.open.as_mut().ok_or_else(|| Error::fatal("not open"))?;
        // A full batch is sent before this input is added, since after an outage the input is
        // executed again.
        open.make_room(out)?;
        open.batch.add(input, open.fields.of(input)?)?;
        out.ack_after_flush();
        Ok(())
    }

    fn flush(&mut self, out: &mut Collector) -> Result<()> {
        self.open.as_mut().map_or(Ok(()), |open| open.flush(out))
    }
}
