//! MySQL and MariaDB, in strict mode and in UTC.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mysql_async::consts::{ColumnFlags, ColumnType};
use mysql_async::prelude::Queryable;
use mysql_async::{
    ClientIdentity, Column, Conn, DriverError, Error, Opts, OptsBuilder, SslOpts, Value,
};
use storm_runtime::ValueRef;

use super::batch::{Ending, Failure, Row};
use super::database::{SHARED_ROW, broken, not_connected, unfilled};
use super::keys::{self, Precision};
use super::statement::Dialect::MySql;
use super::statement::Table;
use super::tls::{Check, Encryption};
use crate::service::{ServiceError, write_plain};

/// The server has a limit on prepared statements, for all its clients together.
const STATEMENTS_KEPT: usize = 4;

/// The character set of a column that holds no text.
pub const BINARY_CHARSET: u16 = 63;

// Each of these queries takes a table's schema, or null, and its name.

const ENGINE_WITHOUT_TRANSACTIONS: &str = "SELECT engine FROM information_schema.tables \
    JOIN information_schema.engines USING (engine) \
    WHERE table_schema = COALESCE(?, DATABASE()) AND table_name = ? AND transactions <> 'YES'";
const COLUMNS: &str = "SELECT column_name, column_type, extra FROM information_schema.columns \
    WHERE table_schema = COALESCE(?, DATABASE()) AND table_name = ?";
/// The type of a column. This query also takes the column's name.
const COLUMN_TYPE: &str = "SELECT column_type FROM information_schema.columns \
    WHERE table_schema = COALESCE(?, DATABASE()) AND table_name = ? AND column_name = ?";
/// The columns that a row must have, unless a trigger that this user cannot see fills them.
const REQUIRED_COLUMNS: &str = "SELECT column_name FROM information_schema.columns \
    WHERE table_schema = COALESCE(?, DATABASE()) AND table_name = ? AND is_nullable = 'NO' \
    AND column_default IS NULL AND extra = '' AND data_type <> 'enum' \
    AND NOT EXISTS (SELECT 1 FROM information_schema.triggers \
    WHERE event_object_schema = table_schema AND event_object_table = table_name)";
const UNIQUE_INDEXES: &str = "SELECT index_name, column_name FROM information_schema.statistics \
    WHERE table_schema = COALESCE(?, DATABASE()) AND table_name = ? AND non_unique = 0";
const AFTER_INSERT_TRIGGERS: &str = "SELECT trigger_name FROM information_schema.triggers \
    WHERE event_object_schema = COALESCE(?, DATABASE()) AND event_object_table = ? \
    AND action_timing = 'AFTER' AND event_manipulation = 'INSERT'";

pub struct Client {
    options: Opts,
    /// Whether to connect in the clear to a server that has no TLS to offer.
    may_fall_back: bool,
    timeout_seconds: u64,
    connection: Option<Conn>,
    counter: Option<Counter>,
}

/// An AUTO_INCREMENT column that the sink does not write.
struct Counter {
    column: String,
    /// The greatest value of its type.
    limit: u64,
}

impl Client {
    pub fn new(
        url: &url::Url,
        password: Option<&str>,
        tls: Option<&Encryption>,
        timeout: Duration,
    ) -> Result<Self, ServiceError> {
        let options = Opts::from_url(&format!("mysql{}", &url[url::Position::AfterScheme..]))
            .map_err(|error| ServiceError::refused(error).of("has a wrong `url`"))?;
        // The library has no other way to be given one. The first to be installed stays.
        let _ = crate::credentials::crypto().install_default();
        // The library's own parameter, `require_ssl`, is not weakened to a preference.
        let tls = tls.filter(|tls| tls.is_required || options.ssl_opts().is_none());
        let mut builder =
            OptsBuilder::from_opts(options).prefer_socket(false).stmt_cache_size(STATEMENTS_KEPT);
        if password.is_some() {
            builder = builder.pass(password);
        }
        if let Some(tls) = tls {
            builder = builder.ssl_opts(ssl_options(tls));
        }
        Ok(Self {
            options: builder.into(),
            may_fall_back: tls.is_some_and(|tls| !tls.is_required),
            timeout_seconds: timeout.as_secs().max(1),
            connection: None,
            counter: None,
        })
    }

    pub fn timeout_seconds(&self) -> u64 {
        self.timeout_seconds
    }

    /// Starts a session in UTC and UTF-8, in which each statement sees the latest rows.
    pub async fn open(&self) -> Result<Conn, ServiceError> {
        let connected = match Conn::new(self.options.clone()).await {
            Err(error) if self.may_fall_back && shuns_tls(&error) => {
                Conn::new(OptsBuilder::from_opts(self.options.clone()).ssl_opts(None)).await
            }
            other => other,
        };
        let mut connection = connected.map_err(service_error)?;
        let setup = format!(
            "SET NAMES utf8mb4, autocommit = 1, time_zone = '+00:00', \
             lock_wait_timeout = {0}, innodb_lock_wait_timeout = {0}",
            self.timeout_seconds,
        );
        connection.query_drop(setup).await.map_err(service_error)?;
        Ok(connection)
    }

    /// Connects, and checks that the table takes rows.
    pub async fn connect(&mut self, table: &Table) -> Result<(), Failure> {
        let connection = self.open().await?;
        let connection = self.connection.insert(connection);
        // Without strict mode, the server would cut a value to fit and call that success. And it
        // would take a key of 0 as a request for the next number.
        let setup = format!(
            "SET sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES', {})",
            if table.key.is_empty() { "NULL" } else { "'NO_AUTO_VALUE_ON_ZERO'" },
        );
        connection.query_drop(setup).await.map_err(service_error)?;
        connection.prep(MySql.upsert(table, 1, &table.key)).await.map_err(service_error)?;
        check_engine(connection, table).await?;
        self.counter = check_columns(connection, table).await?;
        connection.query_drop(MySql.rehearsal(table)).await.map_err(service_error)?;
        if !table.key.is_empty() {
            check_key(connection, table).await?;
        }
        Ok(())
    }

    pub fn disconnect(&mut self) {
        self.connection = None;
    }

    pub async fn write(
        &mut self,
        table: &Table,
        rows: &[&Row],
        ending: Ending,
    ) -> Result<(), Failure> {
        let connection = self.connection.as_mut().ok_or_else(not_connected)?;
        let mut cells: Vec<_> = rows.iter().flat_map(|row| row.cells()).map(cell).collect();
        check_size(connection, &cells).await?;
        // With no limit on an idle transaction, one whose link has died would keep its locks. The
        // only limit that MySQL has would also end an idle connection, so it is lifted afterwards.
        let begin = format!("SET wait_timeout = {}; BEGIN", self.timeout_seconds);
        connection.query_drop(begin).await.map_err(service_error)?;
        let precisions = precisions(connection, table).await?;
        let mut written = keys::check(table, &precisions, rows);
        if written.is_ok() {
            spell_out_keys(table, &precisions, rows, &mut cells);
            // Any unique index can make an upsert update a row, so the whole key is guarded.
            let statement = MySql.upsert(table, rows.len(), &table.key);
            written = connection.exec_drop(statement, cells).await.map_err(judge);
        }
        let end = match (&written, ending) {
            (Err(Failure::Service(_)), _) => return written,
            (Ok(()), Ending::Commit) => "COMMIT; SET wait_timeout = DEFAULT",
            _ => "ROLLBACK; SET wait_timeout = DEFAULT",
        };
        connection.query_drop(end).await.map_err(service_error)?;
        if let (Err(_), [_], Some(counter)) = (&written, rows, &self.counter) {
            counter.check(connection, table).await?;
        }
        written
    }

    /// MySQL, unlike MariaDB, misses a column only when it is given a row.
    pub async fn check_required_columns(&mut self, table: &Table) -> Result<(), ServiceError> {
        let connection = self.connection.as_mut().ok_or_else(not_connected)?;
        let required: Vec<String> =
            connection.exec(REQUIRED_COLUMNS, split_name(table)).await.map_err(service_error)?;
        let unwritten = required.iter().find(|column| !is_written(table, column));
        unwritten.map_or(Ok(()), |column| Err(unfilled(column)))
    }

    pub async fn has_after_insert_trigger(&mut self, table: &Table) -> Result<bool, ServiceError> {
        let connection = self.connection.as_mut().ok_or_else(not_connected)?;
        let found: Option<String> = connection
            .exec_first(AFTER_INSERT_TRIGGERS, split_name(table))
            .await
            .map_err(service_error)?;
        Ok(found.is_some())
    }
}

impl Counter {
    /// Once the counter is used up, MySQL calls each new row a duplicate.
    async fn check(&self, connection: &mut Conn, table: &Table) -> Result<(), ServiceError> {
        let Self { column, limit } = self;
        let query =
            format!("SELECT 1 FROM {} WHERE {} = {limit}", MySql.name(table), MySql.quote(column));
        match connection.query_first::<u8, _>(query).await {
            Ok(Some(_)) => Err(ServiceError::down(format_args!(
                "its AUTO_INCREMENT column {column:?} is used up"
            ))),
            // A user who only inserts may not look.
            Ok(None) | Err(Error::Server(_)) => Ok(()),
            Err(error) => Err(service_error(error)),
        }
    }
}

fn ssl_options(tls: &Encryption) -> SslOpts {
    let identity = (tls.identity.clone()).map(|(chain, key)| {
        ClientIdentity::new(chain.into_bytes().into(), key.into_bytes().into())
    });
    let options = SslOpts::default().with_client_identity(identity);
    match tls.check {
        Check::Nothing => options.with_danger_accept_invalid_certs(true),
        // The library cannot leave the name unchecked.
        Check::Authority | Check::AuthorityAndName => options
            .with_disable_built_in_roots(true)
            .with_root_certs(tls.roots.iter().map(|root| root.to_vec().into()).collect()),
    }
}

/// Whether the server offers no TLS, or none that this client speaks. A certificate that was to be
/// checked and is wrong is no such case.
fn shuns_tls(error: &Error) -> bool {
    let cause = error.to_string();
    let signs = ["peer is incompatible", "received fatal alert", "UnsupportedCertVersion"];
    matches!(error, Error::Driver(DriverError::NoClientSslFlagFromServer))
        || (matches!(error, Error::Io(_)) && signs.iter().any(|sign| cause.contains(sign)))
}

fn is_written(table: &Table, column: &str) -> bool {
    table.columns.iter().any(|it| it.to_lowercase() == column.to_lowercase())
}

fn split_name(table: &Table) -> (Option<&str>, &str) {
    table.name.split_once('.').map_or((None, &table.name), |(schema, name)| (Some(schema), name))
}

async fn check_engine(connection: &mut Conn, table: &Table) -> Result<(), ServiceError> {
    let found = connection.exec_first(ENGINE_WITHOUT_TRANSACTIONS, split_name(table)).await;
    found.map_err(service_error)?.map_or(Ok(()), |engine: String| {
        Err(ServiceError::refused(format_args!(
            "its engine, {engine}, cannot roll back, so one bad row would double others: \
             run `ALTER TABLE {} ENGINE = InnoDB`",
            table.name
        )))
    })
}

/// Refuses to write a generated column, and finds the table's counter.
async fn check_columns(
    connection: &mut Conn,
    table: &Table,
) -> Result<Option<Counter>, ServiceError> {
    const BITS: [(&str, u32); 5] =
        [("tinyint", 8), ("smallint", 16), ("mediumint", 24), ("int", 32), ("bigint", 64)];
    let columns: Vec<(String, String, Option<String>)> =
        connection.exec(COLUMNS, split_name(table)).await.map_err(service_error)?;
    let mut counter = None;
    for (column, kind, extra) in columns {
        let extra = extra.unwrap_or_default();
        if is_written(table, &column) {
            if extra.contains("VIRTUAL GENERATED") || extra.contains("STORED GENERATED") {
                return Err(ServiceError::refused(format_args!(
                    "its column {column:?} is generated"
                )));
            }
        } else if extra.contains("auto_increment")
            && let Some((_, bits)) = BITS.iter().find(|(name, _)| kind.starts_with(name))
        {
            let sign = u32::from(!kind.contains("unsigned"));
            counter = Some(Counter { column, limit: u64::MAX >> (64 - bits + sign) });
        }
    }
    Ok(counter)
}

/// The upsert names no key. Without a matching index it would quietly insert every replay.
async fn check_key(connection: &mut Conn, table: &Table) -> Result<(), ServiceError> {
    let parts: Vec<(String, Option<String>)> =
        connection.exec(UNIQUE_INDEXES, split_name(table)).await.map_err(service_error)?;
    let mut indexes = BTreeMap::<_, BTreeSet<_>>::new();
    for (index, column) in parts {
        indexes.entry(index).or_default().insert(column.unwrap_or_default().to_lowercase());
    }
    let key: BTreeSet<_> = table.key.iter().map(|&at| table.columns[at].to_lowercase()).collect();
    match indexes.values().any(|columns| *columns == key) {
        true => Ok(()),
        false => {
            Err(ServiceError::refused(format!("it has no primary key or unique index on {key:?}")))
        }
    }
}

/// The server would hang up on too large a packet, which looks like an outage.
async fn check_size(connection: &mut Conn, cells: &[Value]) -> Result<(), Failure> {
    let size = cells.iter().map(|cell| cell.bin_len() as usize + 3).sum::<usize>() + 64;
    let limit = match connection.opts().max_allowed_packet() {
        None if size >= 1 << 20 => {
            connection.query_first("SELECT @@max_allowed_packet").await.map_err(service_error)?
        }
        limit => limit,
    };
    match limit.is_some_and(|limit| size > limit) {
        true => Err(Failure::Record(format!("its {size} bytes pass `max_allowed_packet`"))),
        false => Ok(()),
    }
}

/// The precision of each key column. Asking locks the table against being altered until the
/// transaction ends.
async fn precisions(connection: &mut Conn, table: &Table) -> Result<Vec<Precision>, ServiceError> {
    if table.key.is_empty() {
        return Ok(Vec::new());
    }
    let query = format!("SELECT {} FROM {} LIMIT 0", MySql.key(table), MySql.name(table));
    let result = connection.query_iter(query).await.map_err(service_error)?;
    let columns = result.columns_ref().to_vec();
    result.drop_result().await.map_err(service_error)?;
    let mut precisions = Vec::new();
    for column in columns {
        let mut kind: Option<String> = None;
        // MariaDB describes its `uuid` as a `char(36)`.
        let may_be_uuid = table.has_several_writers && precision(&column) == Precision::Padded;
        if may_be_uuid || column.flags().intersects(ColumnFlags::ENUM_FLAG | ColumnFlags::SET_FLAG)
        {
            let (schema, name) = split_name(table);
            let place = (schema, name, column.name_str().into_owned());
            kind = connection.exec_first(COLUMN_TYPE, place).await.map_err(service_error)?;
        }
        precisions.push(match kind {
            Some(kind) if kind == "uuid" => Precision::Uuid,
            Some(kind) if kind.starts_with("enum") || kind.starts_with("set") => {
                Precision::Members(kind)
            }
            _ => precision(&column),
        });
    }
    Ok(precisions)
}

fn precision(column: &Column) -> Precision {
    use ColumnType::*;
    /// The `decimals` of a floating-point column that was declared with none.
    const FLOATING: u8 = 31;
    let is_text = column.character_set() != BINARY_CHARSET;
    // The length is in bytes of utf8mb4.
    let width = column.column_length() as usize / 4;
    match column.column_type() {
        MYSQL_TYPE_FLOAT if column.decimals() >= FLOATING => Precision::Single,
        MYSQL_TYPE_DOUBLE if column.decimals() >= FLOATING => Precision::Double,
        MYSQL_TYPE_TIME => Precision::Clock(column.decimals().into()),
        MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => Precision::Fraction(column.decimals().into()),
        MYSQL_TYPE_DATE => Precision::Date,
        MYSQL_TYPE_VAR_STRING if is_text => Precision::Varying(width),
        MYSQL_TYPE_STRING if is_text => Precision::Padded,
        MYSQL_TYPE_STRING => Precision::Binary(column.column_length() as usize),
        MYSQL_TYPE_YEAR => Precision::Year,
        MYSQL_TYPE_BIT => Precision::Bits(column.column_length().div_ceil(8) as usize),
        _ if column.flags().contains(ColumnFlags::ZEROFILL_FLAG) && column.decimals() == 0 => {
            Precision::ZeroFilled(column.column_length() as usize)
        }
        MYSQL_TYPE_TINY if column.column_length() == 1 => Precision::Flag,
        kind if kind.is_numeric_type() => Precision::Decimals(column.decimals().into()),
        _ => Precision::Exact,
    }
}

/// Turns into text the keys that the server would misread as numbers. It takes a number in an `enum`
/// or a `set` for a member's position, and rounds a float to fit a column of text.
fn spell_out_keys(table: &Table, precisions: &[Precision], rows: &[&Row], cells: &mut [Value]) {
    for (row, cells) in rows.iter().zip(cells.chunks_mut(table.columns.len().max(1))) {
        for (&column, precision) in table.key.iter().zip(precisions) {
            if let (Precision::Members(_), _)
            | (Precision::Varying(_) | Precision::Padded, ValueRef::Float(_)) =
                (precision, row.cell(column))
            {
                let mut text = Vec::new();
                keys::write_key(row.cell(column), &mut text);
                cells[column] = Value::Bytes(text);
            }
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

/// What an error means where no row can be at fault.
pub fn service_error(error: Error) -> ServiceError {
    /// The account may not log in from here, in the clear, with its old password, or at all.
    const LOGIN: &[u16] = &[1130, 1820, 1862, 3118, 3159, 4151];
    /// Limits on connections and statements share the class of wrong names, and pass.
    const LIMITS: &[u16] = &[1203, 1226, 1461];
    const UNFILLED_COLUMN: u16 = 1364;
    let told = match error {
        Error::Server(told) => told,
        Error::Io(error) => return broken(&error),
        other => return broken(&other),
    };
    let is_wrong = ["28", "3D", "42"].iter().any(|class| told.state.starts_with(class));
    let refused = (is_wrong && !LIMITS.contains(&told.code))
        || LOGIN.contains(&told.code)
        || told.code == UNFILLED_COLUMN;
    ServiceError { cause: told.message, refused }
}

/// Says whose fault it is that a statement with rows failed.
fn judge(error: Error) -> Failure {
    /// A row that is too large, a wrong value for a type, bad text and failed checks have no class
    /// of their own.
    const RECORD: &[u16] = &[1118, 1265, 1300, 1366, 1367, 1369, 3819, 3854, 3988, 4025];
    /// A disk, memory, a counter or time has run out, the server is read-only or busy, or a column
    /// with no default is not written.
    const SERVICE: &[u16] = &[
        167, 1021, 1030, 1037, 1041, 1114, 1142, 1143, 1205, 1226, 1290, 1364, 1461, 1467, 1615,
        1836, 3024,
    ];
    /// A trigger has raised it, with whatever class it likes.
    const SIGNAL: u16 = 1644;
    const OUT_OF_RANGE: u16 = 1690;
    let Error::Server(told) = &error else { return service_error(error).into() };
    let is = |classes: &[&str]| classes.iter().any(|class| told.state.starts_with(class));
    if SERVICE.contains(&told.code) || is(&["08", "25", "40", "70"]) {
        service_error(error).into()
    } else if told.code == OUT_OF_RANGE && told.message.contains("exp(") {
        Failure::Record(SHARED_ROW.into())
    } else if told.code != SIGNAL && (RECORD.contains(&told.code) || is(&["22", "23", "44"])) {
        Failure::Record(told.message.clone())
    } else {
        Failure::Doubt(service_error(error))
    }
}
