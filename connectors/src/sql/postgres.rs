//! PostgreSQL. Values go as text, which the server converts to each column's type.

use std::time::Duration;

use bigdecimal::{BigDecimal, ToPrimitive};
use bytes::{BufMut, BytesMut};
use storm_runtime::{ToValue, Value, ValueRef};
use tokio_postgres::config::SslMode;
use tokio_postgres::error::{DbError, SqlState};
use tokio_postgres::types::{Format, IsNull, Kind, ToSql, Type, to_sql_checked};
use tokio_postgres::{Column, Config, Error, NoTls, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::batch::{Ending, Failure, Row};
use super::database::{SHARED_ROW, broken, not_connected, unfilled};
use super::keys::{self, Precision};
use super::statement::Dialect::Postgres;
use super::statement::{GUARD_MARK, Table};
use super::tls::Encryption;
use crate::service::{ServiceError, write_plain};

// Each of these queries takes a table's name, and gives names.

/// The columns that a row must have, where no trigger or rule could fill them.
const REQUIRED_COLUMNS: &str = "SELECT attname::text FROM pg_attribute \
    JOIN pg_class class ON class.oid = attrelid JOIN pg_type type ON type.oid = atttypid \
    WHERE attrelid = $1::text::regclass AND relkind = 'r' AND NOT relhasrules AND attnum > 0 \
    AND attnotnull AND NOT atthasdef AND attidentity = '' AND typdefault IS NULL \
    AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = attrelid AND NOT tgisinternal)";
/// The columns whose default needs a sequence that this user may not use.
const COLUMNS_WITH_FORBIDDEN_SEQUENCES: &str = "SELECT attname::text FROM pg_attrdef def \
    JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum \
    JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = def.oid \
    JOIN pg_sequence ON seqrelid = refobjid \
    WHERE adrelid = $1::text::regclass AND NOT has_sequence_privilege(seqrelid, 'USAGE, UPDATE')";
/// The columns that take different texts for equal.
const INEXACT_COLUMNS: &str = "SELECT attname::text FROM pg_attribute \
    JOIN pg_type type ON type.oid = atttypid LEFT JOIN pg_collation sort ON sort.oid = attcollation \
    WHERE attrelid = $1::text::regclass \
    AND (typoutput::text LIKE '%citextout' OR NOT collisdeterministic)";
/// Of `tgtype`, bit 2 stands for BEFORE and bit 4 for INSERT.
const AFTER_INSERT_TRIGGERS: &str = "SELECT tgname::text FROM pg_trigger \
    WHERE tgrelid = $1::text::regclass AND NOT tgisinternal AND tgtype & 6 = 4";
/// The columns that a constraint or an index reads, whose name is the second parameter.
const CONSTRAINED_COLUMNS: &str = "SELECT attname::text FROM pg_depend \
    JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid \
    WHERE refobjid = $1::text::regclass AND objid IN ( \
    SELECT oid FROM pg_constraint WHERE conname = $2::text::name \
    UNION SELECT oid FROM pg_class WHERE relname = $2::text::name)";
/// The deferrable unique constraints on just the columns that are the second parameter.
const DEFERRABLE_KEYS: &str = "SELECT conname::text FROM pg_constraint, LATERAL ( \
    SELECT array_agg(attname::text) AS covered FROM pg_attribute \
    WHERE attrelid = conrelid AND attnum = ANY (conkey)) attributes \
    WHERE conrelid = $1::text::regclass AND contype IN ('p', 'u') AND condeferrable \
    AND covered @> $2::text[] AND covered <@ $2::text[]";

pub struct Client {
    config: Config,
    tls: Option<MakeRustlsConnect>,
    timeout: Duration,
    connection: Option<Connection>,
}

struct Connection {
    client: tokio_postgres::Client,
    /// The types of the written columns, as of the latest transaction.
    types: Vec<Type>,
    /// The key columns that take different texts for equal.
    inexact: Vec<usize>,
    /// The latest statement and its rows. Under load, batches are full and so alike.
    prepared: Option<(usize, Statement)>,
}

impl Client {
    pub fn new(
        url: &url::Url,
        password: Option<&str>,
        tls: Option<&Encryption>,
        timeout: Duration,
    ) -> Result<Self, ServiceError> {
        let mut config: Config = (url.as_str().parse()).map_err(|error: Error| {
            ServiceError::refused(broken(&error).cause).of("has a wrong `url`")
        })?;
        config.ssl_mode(match tls {
            None => SslMode::Disable,
            Some(tls) if tls.is_required => SslMode::Require,
            Some(_) => SslMode::Prefer,
        });
        if let Some(password) = password {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("storm-node");
        }
        let tls = tls.map(Encryption::client_config).transpose()?.map(MakeRustlsConnect::new);
        Ok(Self { config, tls, timeout, connection: None })
    }

    /// Connects, and checks that the table takes rows.
    pub async fn connect(&mut self, table: &Table) -> Result<(), Failure> {
        let client = self.open().await?;
        let connection =
            Connection { client, types: Vec::new(), inexact: Vec::new(), prepared: None };
        Ok(self.connection.insert(connection).inspect(table).await?)
    }

    /// Starts a session in UTC.
    pub async fn open(&self) -> Result<tokio_postgres::Client, ServiceError> {
        let client = self.log_in().await.map_err(service_error)?;
        // With no limit on an idle transaction, one whose link has died would keep its locks.
        let setup = format!(
            "SET statement_timeout = {0}; SET idle_in_transaction_session_timeout = {0}; \
             SET TimeZone = 'UTC'",
            self.timeout.as_millis().min(i32::MAX as u128)
        );
        client.batch_execute(&setup).await.map_err(service_error)?;
        Ok(client)
    }

    async fn log_in(&self) -> Result<tokio_postgres::Client, Error> {
        if let Some(tls) = &self.tls {
            match self.config.connect(tls.clone()).await {
                Ok((client, connection)) => {
                    tokio::spawn(connection);
                    return Ok(client);
                }
                Err(error)
                    if self.config.get_ssl_mode() == SslMode::Prefer && shuns_tls(&error) => {}
                Err(error) => return Err(error),
            }
        }
        let (client, connection) = self.config.connect(NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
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
        let precisions = connection.begin(table).await?;
        let written = match keys::check(table, &precisions, rows) {
            Ok(()) => connection.insert(table, &precisions, rows, ending).await,
            Err(failure) => Err((failure, None)),
        };
        let Err((failure, constraint)) = written else { return Ok(()) };
        if let Failure::Service(_) = failure {
            return Err(failure);
        }
        connection.client.batch_execute("ROLLBACK").await.map_err(service_error)?;
        match (failure, constraint) {
            // A constraint that reads no written column may fail for every row.
            (Failure::Record(cause), Some(Constraint { table: owner, name }))
                if rows.len() == 1 =>
            {
                let read = connection.names(CONSTRAINED_COLUMNS, &[&owner, &name]).await?;
                Err(match read.iter().any(|column| table.columns.contains(column)) {
                    true => Failure::Record(cause),
                    false => Failure::Doubt(ServiceError::down(cause)),
                })
            }
            (failure, _) => Err(failure),
        }
    }

    pub async fn has_after_insert_trigger(&mut self, table: &Table) -> Result<bool, ServiceError> {
        let connection = self.connection.as_ref().ok_or_else(not_connected)?;
        Ok(!connection.names(AFTER_INSERT_TRIGGERS, &[&Postgres.name(table)]).await?.is_empty())
    }
}

/// A constraint that a statement broke.
struct Constraint {
    /// The quoted name of its table, which may be a partition.
    table: String,
    name: String,
}

impl Connection {
    async fn names(
        &self,
        query: &str,
        parameters: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<String>, ServiceError> {
        let rows = self.client.query(query, parameters).await.map_err(service_error)?;
        rows.iter().map(|row| row.try_get(0).map_err(service_error)).collect()
    }

    async fn inspect(&self, table: &Table) -> Result<(), ServiceError> {
        let read_only = self.names("SELECT current_setting('transaction_read_only')", &[]).await?;
        if read_only == ["on"] {
            return Err(ServiceError::down("the server is read-only"));
        }
        self.client.batch_execute(&Postgres.rehearsal(table)).await.map_err(service_error)?;
        // Only a statement with values shows that a column is generated.
        self.client.prepare(&Postgres.upsert(table, 1, &[])).await.map_err(service_error)?;
        let name = Postgres.name(table);
        let key: Vec<_> = table.key.iter().map(|&at| &table.columns[at]).collect();
        if let Some(constraint) = self.names(DEFERRABLE_KEYS, &[&name, &key]).await?.first() {
            return Err(ServiceError::refused(format_args!(
                "its constraint {constraint:?} is DEFERRABLE, which no upsert can use: \
                 create it again without that"
            )));
        }
        let first_unwritten =
            |columns: Vec<String>| columns.into_iter().find(|it| !table.columns.contains(it));
        if let Some(column) = first_unwritten(self.names(REQUIRED_COLUMNS, &[&name]).await?) {
            return Err(unfilled(&column));
        }
        match first_unwritten(self.names(COLUMNS_WITH_FORBIDDEN_SEQUENCES, &[&name]).await?) {
            Some(column) => Err(ServiceError::refused(format_args!(
                "permission denied for the sequence of its column {column:?}: grant USAGE on it"
            ))),
            None => Ok(()),
        }
    }

    /// Starts a transaction, and gives the precision of each key column. A prepared statement keeps
    /// its parameters' types when the table is altered, so this asks for them again. That also
    /// locks the table against being altered until the transaction ends.
    async fn begin(&mut self, table: &Table) -> Result<Vec<Precision>, ServiceError> {
        let mut one_row = Postgres.upsert(table, 1, &[]);
        if !table.key.is_empty() {
            one_row = format!("{one_row} RETURNING {}", Postgres.key(table));
        }
        let begin = self.client.batch_execute("BEGIN");
        let ((), shape) = tokio::try_join!(biased; begin, self.client.prepare(&one_row))
            .map_err(service_error)?;
        let mut money_scale = 0;
        if shape.columns().iter().any(|it| *it.type_() == Type::MONEY) {
            // The server's locale decides it.
            let row = self.client.query_one("SELECT scale(0::money::numeric)::int8", &[]).await;
            money_scale = row.and_then(|row| row.try_get(0)).map_err(service_error)?;
        }
        let of_column = |it: &Column| precision(it.type_(), it.type_modifier(), money_scale);
        let precisions: Vec<_> = shape.columns().iter().map(of_column).collect();
        if shape.params() != self.types {
            let inexact = self.names(INEXACT_COLUMNS, &[&Postgres.name(table)]).await?;
            // A type such as `jsonb` gives back both `1.0` and `1.00`, and yet takes them for equal.
            let is_inexact = |(at, precision): &(&usize, &Precision)| {
                inexact.contains(&table.columns[**at]) || precision.is_server_spelled()
            };
            self.inexact =
                table.key.iter().zip(&precisions).filter(is_inexact).map(|(at, _)| *at).collect();
            self.types = shape.params().to_vec();
            self.prepared = None;
        }
        Ok(precisions)
    }

    /// Ends the transaction only if it succeeds.
    async fn insert(
        &mut self,
        table: &Table,
        precisions: &[Precision],
        rows: &[&Row],
        ending: Ending,
    ) -> Result<(), (Failure, Option<Constraint>)> {
        let failed =
            |error: Error| (judge(&error, table), error.as_db_error().and_then(constraint));
        let (_, statement) = match &mut self.prepared {
            Some(prepared) if prepared.0 == rows.len() => prepared,
            slot => {
                let text = Postgres.upsert(table, rows.len(), &self.inexact);
                slot.insert((rows.len(), self.client.prepare(&text).await.map_err(failed)?))
            }
        };
        let cells: Vec<_> = rows.iter().flat_map(|row| row.cells()).map(Cell).collect();
        self.client.execute_raw(&*statement, cells).await.map_err(failed)?;
        for (&column, precision) in table.key.iter().zip(precisions) {
            if precision.is_server_spelled() {
                let sent: Vec<_> = rows.iter().map(|row| row.cell(column).into()).collect();
                if self.respells(precision, &sent).await.map_err(failed)? {
                    return Err((
                        keys::refusal(&table.columns[column], keys::NOT_GIVEN_BACK),
                        None,
                    ));
                }
            }
        }
        let end = match ending {
            Ending::Commit => "COMMIT",
            Ending::Rollback => "SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK",
        };
        self.client.batch_execute(end).await.map_err(failed)
    }

    /// Whether the server would give back any text among these keys in another spelling.
    async fn respells(&self, precision: &Precision, keys: &[Value]) -> Result<bool, Error> {
        let (Precision::ServerSpelled(kind) | Precision::Array(kind, _)) = precision else {
            return Ok(false);
        };
        if let Precision::Array(_, item) = precision {
            let lists = keys.iter().filter(|key| matches!(key, Value::List(_)));
            let items: Vec<_> = lists.cloned().flat_map(keys::items).collect();
            if Box::pin(self.respells(item, &items)).await? {
                return Ok(true);
            }
        }
        let texts = keys.iter().filter_map(|key| match key.to_value_ref() {
            ValueRef::String(text) => Some(text),
            _ => None,
        });
        let query = format!(
            "SELECT 1 FROM unnest($1) sent WHERE format('%s', sent::{kind}) <> sent LIMIT 1"
        );
        let texts: Vec<_> = texts.collect();
        Ok(!self.client.query_typed(&query, &[(&texts, Type::TEXT_ARRAY)]).await?.is_empty())
    }
}

/// Whether the handshake failed, or `pg_hba.conf` lets this client in only in the clear.
fn shuns_tls(error: &Error) -> bool {
    match error.as_db_error() {
        Some(told) => told.message().contains("pg_hba.conf") && told.message().contains("SSL"),
        None => error.to_string().contains("TLS") && !broken(error).refused,
    }
}

fn precision(kind: &Type, type_modifier: i32, money_scale: i64) -> Precision {
    // The modifier of a number or a text is 4 more than what it stands for.
    let modifier = usize::try_from(type_modifier).ok();
    match (kind, modifier) {
        // The scale is its lowest 11 bits, and has a sign.
        (&Type::NUMERIC, Some(modifier)) => {
            Precision::Decimals((((modifier as i64 - 4) & 0x7ff) ^ 0x400) - 0x400)
        }
        (&Type::NUMERIC, None) => Precision::Numeric,
        (&Type::INT2 | &Type::INT4 | &Type::INT8, _) => Precision::Decimals(0),
        (&Type::FLOAT4, _) => Precision::Single,
        (&Type::FLOAT8, _) => Precision::Double,
        (&Type::TIMESTAMPTZ, digits) => Precision::Fraction(digits.unwrap_or(6)),
        (&Type::TIME, digits) => Precision::Clock(digits.unwrap_or(6)),
        (&Type::TIMESTAMP, digits) => Precision::Zoneless(digits.unwrap_or(6)),
        (&Type::MONEY, _) => Precision::Money(money_scale),
        (&Type::NAME, _) => Precision::Bytes(63),
        (&Type::CHAR, _) => Precision::Bytes(1),
        (&Type::DATE, _) => Precision::Date,
        (&Type::VARCHAR, Some(modifier)) => Precision::Varying(modifier.saturating_sub(4)),
        (&Type::BPCHAR, _) => Precision::Padded,
        (&Type::TEXT | &Type::VARCHAR | &Type::BYTEA, _) => Precision::Exact,
        (&Type::UUID, _) => Precision::Uuid,
        (&Type::BOOL, _) => Precision::Boolean,
        _ => {
            let name = format!("{}.{}", Postgres.quote(kind.schema()), Postgres.quote(kind.name()));
            match kind.kind() {
                Kind::Enum(_) => Precision::Exact,
                // The modifier of an array is that of its items.
                Kind::Array(item) => {
                    Precision::Array(name, precision(item, type_modifier, money_scale).into())
                }
                _ => Precision::ServerSpelled(name),
            }
        }
    }
}

fn constraint(told: &DbError) -> Option<Constraint> {
    let table = format!("{}.{}", Postgres.quote(told.schema()?), Postgres.quote(told.table()?));
    Some(Constraint { table, name: told.constraint()?.into() })
}

/// What an error means where no row can be at fault.
pub fn service_error(error: Error) -> ServiceError {
    error.as_db_error().map_or_else(|| broken(&error), describe)
}

fn describe(told: &DbError) -> ServiceError {
    /// PgBouncer gives one code to all of its errors.
    const POOLER_REFUSALS: [&str; 3] = ["authentication failed", "no such", "SSL required"];
    let state = told.code().code();
    let message = told.message();
    let refused = ["0A", "28", "3D", "3F", "42"].iter().any(|class| state.starts_with(class))
        || (*told.code() == SqlState::PROTOCOL_VIOLATION
            && POOLER_REFUSALS.iter().any(|sign| message.contains(sign)));
    let more = match state {
        "26000" | "42P05" => Some("a pooler must run in session mode"),
        _ => told.where_().or(told.detail()),
    };
    ServiceError {
        cause: more.map_or(message.into(), |more| format!("{message} ({more})")),
        refused,
    }
}

/// Says whose fault it is that a statement with rows failed.
fn judge(error: &Error, table: &Table) -> Failure {
    /// The connection, a lock, a resource or an operator is in the way, or a sequence is used up.
    const SERVICE: &[&str] =
        &["08", "25", "26", "40", "53", "55P03", "57", "58", "2200H", "42P05", "XX001", "XX002"];
    let Some(told) = error.as_db_error() else { return broken(error).into() };
    let is = |classes: &[&str]| classes.iter().any(|class| told.code().code().starts_with(class));
    let routine = told.routine().unwrap_or_default();
    let service_error = describe(told);
    // These routines stop all writes before the ids of transactions wrap around.
    if is(SERVICE) || matches!(routine, "GetNewTransactionId" | "GetNewMultiXactId") {
        return Failure::Service(service_error);
    }
    if told.message().contains(GUARD_MARK) {
        return Failure::Record(SHARED_ROW.into());
    }
    let is_of_record = match told.where_().and_then(|context| context.lines().last()) {
        // The context names a parameter, as `$1`, if a value is none of its column's type. Any other
        // is that of a trigger or a function, which can raise whatever it likes.
        Some(context) => context.contains(" $"),
        None if is(&["23502"]) => {
            told.column().is_some_and(|column| table.columns.iter().any(|it| it == column))
        }
        // With no constraint, it is a partition that is missing.
        None if is(&["23"]) => told.constraint().is_some(),
        // These routines narrow a sequence's value to its column's type.
        None => is(&["21", "22", "44", "54"]) && !matches!(routine, "int82" | "int84"),
    };
    match is_of_record {
        true => Failure::Record(service_error.cause),
        false if routine == "aclcheck_error" && told.where_().is_none() => service_error.into(),
        false => Failure::Doubt(service_error),
    }
}

#[derive(Debug)]
struct Cell<'a>(ValueRef<'a>);

impl ToSql for Cell<'_> {
    fn to_sql(
        &self,
        column: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        let mut text = Vec::new();
        match self.0 {
            ValueRef::Null => return Ok(IsNull::Yes),
            ValueRef::String(text) => out.put_slice(text.as_bytes()),
            // A float is sent as `3` and not `3.0`, which an integer column would refuse.
            ValueRef::Float(number) => out.put_slice(number.to_string().as_bytes()),
            ValueRef::Nested(_) if matches!(column.kind(), Kind::Array(_)) => {
                write_array(&self.0.into(), &mut text);
            }
            ValueRef::Decimal(_) if is_integer(column) => {
                write_plain(self.0, &mut text);
                text = whole_number(&text).map_or(text, |it| it.to_string().into_bytes());
            }
            other => write_plain(other, &mut text),
        }
        out.put_slice(&text);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    /// The binary form of `bytea` is the bytes themselves.
    fn encode_format(&self, column: &Type) -> Format {
        if *column == Type::BYTEA { Format::Binary } else { Format::Text }
    }

    to_sql_checked!();
}

fn is_integer(column: &Type) -> bool {
    match column.kind() {
        Kind::Domain(base) => is_integer(base),
        _ => matches!(*column, Type::INT2 | Type::INT4 | Type::INT8),
    }
}

/// The integer that a decimal such as `7.0` or `1e3` stands for.
fn whole_number(decimal: &[u8]) -> Option<i64> {
    let number = BigDecimal::parse_bytes(decimal, 10)?.normalized();
    // No integer column holds more digits, and a larger exponent would take long to write out.
    (-18..=0).contains(&number.fractional_digit_count()).then(|| number.to_i64())?
}

pub fn write_array(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.extend(b"NULL"),
        Value::List(items) => {
            out.push(b'{');
            for (at, item) in items.iter().enumerate() {
                out.extend((at > 0).then_some(b','));
                write_array(item, out);
            }
            out.push(b'}');
        }
        item => {
            let mut plain = Vec::new();
            write_plain(item.to_value_ref(), &mut plain);
            out.push(b'"');
            for byte in plain {
                out.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
                out.push(byte);
            }
            out.push(b'"');
        }
    }
}
