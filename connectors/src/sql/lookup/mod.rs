//! A PostgreSQL or MySQL table as the source of a `lookup`.
//!
//! The server says which keys each row matches, so collations and padding are its own. When it refuses
//! a query for one of its keys, the keys are halved until that one stands alone.

mod keys;
mod mysql;
mod postgres;

use std::path::Path;

use super::address::{Address, SCHEMES};
use super::batch::Failure;
use super::database::{Database, Driver, Login, Server};
use super::statement::{Dialect, Table};
use crate::kind::OptionError;
use crate::lookup::{Answers, Key, LookupOptions, Request, Source};
use crate::service::{self, ServiceError};

/// Checks the options for a URL that names an SQL server.
pub fn check(options: &LookupOptions) -> Result<(), OptionError> {
    if options.whole.is_some() {
        return Err(OptionError::at("as", "only Redis has whole values", "give `columns`"));
    }
    super::check_table(options.table.as_deref().unwrap_or_default())?;
    service::check_url(&options.url, SCHEMES[0], Address::parse)
}

/// Reads the settings, and does not connect yet.
pub fn open(
    options: &LookupOptions,
    request: Request,
    resources: &Path,
) -> Result<impl Source + use<>, ServiceError> {
    let LookupOptions { url, password, tls, timeout, .. } = options;
    let login = Login { url, password: password.as_ref(), tls: tls.as_ref(), timeout: *timeout };
    // The columns of the key come first.
    let table = Table {
        name: options.table.clone().unwrap_or_default(),
        key: (0..request.key_columns.len()).collect(),
        columns: [request.key_columns, request.columns].concat(),
        has_several_writers: false,
    };
    Database::<Reader>::new(&login, table, resources)
}

enum Reader {
    Postgres(Box<postgres::Reader>),
    MySql(Box<mysql::Reader>),
}

/// How a query has ended, if the server is not at fault.
enum Outcome {
    Answered,
    /// One of the keys is no value of its column's type, and so has no row.
    UnfitKey,
    /// The server cannot make the row of one of the keys, as when a view divides by zero.
    Refused(String),
}

impl Driver for Reader {
    const ACTION: &str = "read";

    fn new(server: Server) -> Self {
        match server {
            Server::Postgres(client) => Self::Postgres(postgres::Reader::new(*client).into()),
            Server::MySql(client) => Self::MySql(mysql::Reader::new(*client).into()),
        }
    }

    async fn connect(&mut self, table: &Table) -> Result<(), Failure> {
        Ok(match self {
            Self::Postgres(reader) => reader.connect(table).await,
            Self::MySql(reader) => reader.connect(table).await,
        }?)
    }

    fn disconnect(&mut self) {
        match self {
            Self::Postgres(reader) => reader.disconnect(),
            Self::MySql(reader) => reader.disconnect(),
        }
    }
}

impl Source for Database<Reader> {
    fn check(&mut self) -> Result<(), ServiceError> {
        self.session(|| ()).connect()
    }

    fn fetch(
        &mut self,
        keys: &[Key<'_>],
        answers: &mut Answers,
        waiting: &mut dyn FnMut(),
    ) -> Result<(), ServiceError> {
        let most = match self.dialect() {
            Dialect::Postgres => keys.len().max(1),
            Dialect::MySql => mysql::MAX_KEYS,
        };
        let starts = (0..keys.len()).step_by(most);
        let mut unasked: Vec<_> = starts.map(|start| start..keys.len().min(start + most)).collect();
        let mut session = self.session(waiting);
        while let Some(places) = unasked.pop() {
            let first = places.start;
            let asked = &keys[places.clone()];
            let outcome = session.ask(async |reader, table| {
                Ok(match reader {
                    Reader::Postgres(reader) => reader.read(table, asked, first, answers).await,
                    Reader::MySql(reader) => reader.read(table, asked, first, answers).await,
                }?)
            });
            match outcome.map_err(Failure::into_service_error)? {
                Outcome::Answered => {}
                _ if places.len() > 1 => {
                    let middle = first + places.len() / 2;
                    unasked.extend([first..middle, middle..places.end]);
                    answers.forget(places);
                }
                Outcome::UnfitKey => {}
                Outcome::Refused(why) => answers.refuse(first, &why),
            }
        }
        Ok(())
    }
}

/// A query that gives no row, and so only the types of the table's columns.
fn describe(dialect: Dialect, table: &Table) -> String {
    let columns = list(table.columns.iter().map(|column| dialect.quote(column)), ", ");
    format!("SELECT {columns} FROM {} LIMIT 0", dialect.name(table))
}

fn list(items: impl Iterator<Item = String>, between: &str) -> String {
    items.collect::<Vec<_>>().join(between)
}
