//! MySQL and MariaDB, in strict mode and in UTC.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{ClientIdentity, Conn, Error, Opts, OptsBuilder, SslOpts, Value};
use storm_runtime::ValueRef;

use super::batch::{Failure, Row};
use super::database::{broken, ending, roots};
use super::statement::{Dialect, Table};
use crate::credentials::Pem;
use crate::service::{Trouble, write_plain};

/// The server has a limit on prepared statements, for all its clients together.
const STATEMENTS_KEPT: usize = 4;

pub struct Client {
    options: Opts,
    connection: Option<Conn>,
}

impl Client {
    pub fn new(url: &url::Url, password: Option<&str>, pem: Option<Pem>) -> Result<Self, Trouble> {
        let options = Opts::from_url(&format!("mysql{}", &url[url::Position::AfterScheme..]))
            .map_err(|error| Trouble::refused(error).of("has a wrong `url`"))?;
        let mut builder =
            OptsBuilder::from_opts(options).prefer_socket(false).stmt_cache_size(STATEMENTS_KEPT);
        if password.is_some() {
            builder = builder.pass(password);
        }
        if let Some(pem) = pem {
            // The library has no other way to be given one. The first to be installed stays.
            let _ = crate::credentials::crypto().install_default();
            let roots = roots(&pem)?.iter().map(|root| root.to_vec().into()).collect();
            let identity = pem.identity.map(|(chain, key)| {
                ClientIdentity::new(chain.into_bytes().into(), key.into_bytes().into())
            });
            let tls = SslOpts::default().with_disable_built_in_roots(true).with_root_certs(roots);
            builder = builder.ssl_opts(tls.with_client_identity(identity));
        }
        Ok(Self { options: builder.into(), connection: None })
    }

    pub async fn connect(&mut self, table: &Table, timeout: Duration) -> Result<(), Failure> {
        let connection =
            self.connection.insert(Conn::new(self.options.clone()).await.map_err(judge)?);
        // Without strict mode, the server would cut a value to fit and call that success.
        let setup = format!(
            "SET NAMES utf8mb4, autocommit = 1, time_zone = '+00:00', \
             sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES'), \
             lock_wait_timeout = {0}, innodb_lock_wait_timeout = {0}",
            timeout.as_secs().max(1)
        );
        connection.query_drop(setup).await.map_err(judge)?;
        connection.prep(Dialect::MySql.rehearsal(table)).await.map_err(judge)?;
        if table.key.is_empty() { Ok(()) } else { check_key(connection, table).await }
    }

    pub fn disconnect(&mut self) {
        self.connection = None;
    }

    pub async fn write(&mut self, table: &Table, rows: &[&Row]) -> Result<(), Failure> {
        let connection = self.connection.as_mut().ok_or_else(|| Trouble::down("not connected"))?;
        let cells: Vec<_> = rows.iter().flat_map(|row| row.cells()).map(cell).collect();
        // The server would hang up on it, which looks like an outage.
        let size = cells.iter().map(|cell| cell.bin_len() as usize + 3).sum::<usize>() + 64;
        let limit = connection.opts().max_allowed_packet();
        let limit = match limit {
            Some(limit) => limit,
            None if size < 1 << 20 => usize::MAX,
            None => (connection.query_first("SELECT @@max_allowed_packet").await.map_err(judge)?)
                .unwrap_or(usize::MAX),
        };
        if size > limit {
            return Err(Failure::Data(format!("its {size} bytes pass `max_allowed_packet`")));
        }
        connection.query_drop("BEGIN").await.map_err(judge)?;
        let statement = Dialect::MySql.upsert(table, rows.len());
        let written = connection.exec_drop(statement, cells).await.map_err(judge);
        if let Some(end) = ending(&written) {
            connection.query_drop(end).await.map_err(judge)?;
        }
        written
    }
}

/// The upsert names no key. Without a matching index it would quietly insert every replay.
async fn check_key(connection: &mut Conn, table: &Table) -> Result<(), Failure> {
    const UNIQUE: &str = "SELECT index_name, column_name FROM information_schema.statistics \
        WHERE table_schema = COALESCE(?, DATABASE()) AND table_name = ? AND non_unique = 0";
    let (schema, name) = match table.name.split_once('.') {
        Some((schema, name)) => (Some(schema), name),
        None => (None, table.name.as_str()),
    };
    let parts: Vec<(String, Option<String>)> =
        connection.exec(UNIQUE, (schema, name)).await.map_err(judge)?;
    let mut indexes = BTreeMap::<_, BTreeSet<_>>::new();
    for (index, column) in parts {
        indexes.entry(index).or_default().insert(column.unwrap_or_default().to_lowercase());
    }
    let key: BTreeSet<_> = table.key.iter().map(|&at| table.columns[at].to_lowercase()).collect();
    let is_written = |name: &String| table.columns.iter().any(|it| it.to_lowercase() == *name);
    if indexes.values().any(|columns| *columns == key)
        && let Some((index, _)) =
            indexes.iter().find(|(_, it)| it.iter().all(is_written) && !it.is_superset(&key))
    {
        let cause =
            format!("through its unique index {index:?}, a row could replace another key's");
        return Err(Trouble::refused(cause).into());
    }
    match indexes.values().any(|columns| *columns == key) {
        true => Ok(()),
        false => {
            Err(Trouble::refused(format!("it has no primary key or unique index on {key:?}"))
                .into())
        }
    }
}

fn cell(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Null => Value::NULL,
        ValueRef::Bool(value) => Value::Int(value.into()),
        ValueRef::Int(number) => Value::Int(number),
        ValueRef::Float(number) if number.is_finite() => Value::Double(number),
        ValueRef::Float(number) => number.to_string().into(),
        ValueRef::Timestamp(time) => time.to_string().replace('T', " ").replace('Z', "").into(),
        other => {
            let mut bytes = Vec::new();
            write_plain(other, &mut bytes);
            Value::Bytes(bytes)
        }
    }
}

fn judge(error: Error) -> Failure {
    /// Truncation, a wrong value for a type, bad text and failed checks have no class of their own.
    const DATA: &[u16] = &[1265, 1300, 1366, 1367, 1526, 3819, 3854, 3988, 4025];
    /// A column with no default is not written; the account may not log in so.
    const SETUP: &[u16] = &[1130, 1364, 3159];
    let told = match error {
        Error::Server(told) => told,
        Error::Io(error) => return broken(error).into(),
        other => return broken(other).into(),
    };
    let is = |classes: &[&str]| classes.iter().any(|class| told.state.starts_with(class));
    if is(&["22", "23", "44", "45"]) || DATA.contains(&told.code) {
        return Failure::Data(told.message);
    }
    // Limits on connections share the class of wrong names, and pass.
    let refused = (is(&["28", "3D", "42"]) && ![1203, 1226].contains(&told.code))
        || SETUP.contains(&told.code);
    Trouble { cause: told.message, refused }.into()
}
