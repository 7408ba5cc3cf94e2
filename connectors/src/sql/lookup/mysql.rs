//! MySQL and MariaDB. A query finds the rows of all its keys, and has the server compare each
//! row with each key. A join to a list of keys would compare them in another collation.

use std::sync::LazyLock;

use mysql_async::consts::ColumnType::*;
use mysql_async::prelude::Queryable;
use mysql_async::{Column, Conn, Error, Row, Value as Cell};
use regex::Regex;
use storm_runtime::Value;

use super::keys::{Sort, spell};
use super::{Outcome, describe, list};
use crate::lookup::{Answers, Key};
use crate::record::json;
use crate::service::ServiceError;
use crate::sql::database::not_connected;
use crate::sql::mysql::{BINARY_CHARSET, Client, service_error};
use crate::sql::statement::Dialect::MySql;
use crate::sql::statement::Table;

/// The most keys in a query, whose work grows with their square.
pub const MAX_KEYS: usize = 128;

/// The numbers of keys that a statement is prepared for. A query repeats a key to fill one.
const SIZES: [usize; 4] = [1, 8, 32, MAX_KEYS];

/// The most digits of a `decimal`.
const DECIMAL_DIGITS: usize = 65;

/// The text of a `time`. MariaDB would take any other for midnight.
static TIME: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"^-?[0-7]?[0-9]{1,2}:[0-5][0-9](:[0-5][0-9](\.[0-9]{1,6})?)?$";
    Regex::new(pattern).expect("the pattern is valid")
});

pub struct Reader {
    server: Client,
    connection: Option<Connection>,
}

struct Connection {
    conn: Conn,
    key_types: Vec<KeyType>,
    /// The columns of text that hold JSON.
    json_columns: Vec<String>,
}

/// The type that a value of a key is sent as. Beside text, the server would compare numbers as doubles.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum KeyType {
    Integer,
    Decimal { scale: usize },
    Single,
    Double,
    Date,
    DateTime,
    Time,
    Binary,
    Text,
}

impl Reader {
    pub fn new(server: Client) -> Self {
        Self { server, connection: None }
    }

    /// Connects, and checks that the table can be read.
    pub async fn connect(&mut self, table: &Table) -> Result<(), ServiceError> {
        let mut conn = self.server.open().await?;
        // Each server knows one of these, with which it gives up on a query that nobody waits for.
        let seconds = self.server.timeout_seconds();
        let limits = [("max_execution_time", seconds * 1000), ("max_statement_time", seconds)];
        for (name, limit) in limits {
            unless_refused(conn.query_drop(format!("SET {name} = {limit}")).await)?;
        }
        let key_types = key_types_now(&mut conn, table).await.map_err(service_error)?;
        let json_columns = json_columns(&mut conn, table).await?;
        self.connection = Some(Connection { conn, key_types, json_columns });
        Ok(())
    }

    pub fn disconnect(&mut self) {
        self.connection = None;
    }

    /// Looks up at most [`MAX_KEYS`] keys, which stand in `answers` from the place `first` on.
    pub async fn read(
        &mut self,
        table: &Table,
        keys: &[Key<'_>],
        first: usize,
        answers: &mut Answers,
    ) -> Result<Outcome, ServiceError> {
        let connection = self.connection.as_mut().ok_or_else(not_connected)?;
        match connection.read(table, keys, first, answers).await {
            Ok(types) if types == connection.key_types => Ok(Outcome::Answered),
            Ok(_) => Err(ServiceError::down("the type of a key column has been altered")),
            Err(error) => judge(error),
        }
    }
}

impl Connection {
    /// Returns the types that the key columns have by now.
    async fn read(
        &mut self,
        table: &Table,
        keys: &[Key<'_>],
        first: usize,
        answers: &mut Answers,
    ) -> Result<Vec<KeyType>, Error> {
        let cells = |key: &Key<'_>| -> Option<Vec<Cell>> {
            key.parts().zip(&self.key_types).map(|(value, kind)| kind.cell(value)).collect()
        };
        let sendable = (first..).zip(keys).filter_map(|(place, key)| Some((place, cells(key)?)));
        let (places, mut sent): (Vec<_>, Vec<_>) = sendable.unzip();
        let Some(filler) = sent.last().cloned() else {
            return key_types_now(&mut self.conn, table).await;
        };
        sent.resize(SIZES.into_iter().find(|&size| size >= sent.len()).unwrap_or(MAX_KEYS), filler);
        let statement = query(table, &self.key_types, sent.len());
        let parameters: Vec<_> = sent.iter().chain(&sent).flatten().cloned().collect();
        let mut rows = self.conn.exec_iter(statement, parameters).await?;
        let columns = rows.columns_ref().get(1..).unwrap_or_default().to_vec();
        while let Some(row) = rows.next().await? {
            let cells = row.unwrap();
            let Some((Cell::Bytes(matches), cells)) = cells.split_first() else { continue };
            let values = || {
                let all = cells.iter().zip(&columns).zip(&table.columns).skip(table.key.len());
                let each = all.map(|((cell, column), name)| {
                    let is_json = self.json_columns.contains(name);
                    value(cell, column, is_json).map_err(|why| format!("column {name:?}: {why}"))
                });
                each.collect()
            };
            for (&place, _) in places.iter().zip(matches).filter(|(_, flag)| **flag == b'1') {
                answers.add_row(place, values);
            }
        }
        Ok(columns.iter().take(table.key.len()).map(KeyType::of).collect())
    }
}

async fn key_types_now(conn: &mut Conn, table: &Table) -> Result<Vec<KeyType>, Error> {
    let result = conn.query_iter(describe(MySql, table)).await?;
    let types = result.columns_ref().iter().take(table.key.len()).map(KeyType::of).collect();
    result.drop_result().await.map(|()| types)
}

/// The columns of MariaDB's type `json`, which is text with a check. A user who may only read sees that
/// check in the table's definition, and not in `information_schema`.
async fn json_columns(conn: &mut Conn, table: &Table) -> Result<Vec<String>, ServiceError> {
    let query = format!("SHOW CREATE TABLE {}", MySql.name(table));
    let row: Option<Row> = unless_refused(conn.query_first::<Row, _>(query).await)?;
    let definition = row.and_then(|row| row.get_opt::<String, usize>(1)).and_then(Result::ok);
    let definition = definition.unwrap_or_default().to_lowercase();
    let is_json = |column: &&String| {
        let name = MySql.quote(column).to_lowercase();
        let start = format!("{name} longtext");
        let check = format!("check (json_valid({name}))");
        definition
            .lines()
            .any(|line| line.trim_start().starts_with(&start) && line.contains(&check))
    };
    Ok(table.columns.iter().filter(is_json).cloned().collect())
}

/// Takes the server's refusal of a statement that a lookup can do without for an empty answer.
fn unless_refused<T: Default>(result: Result<T, Error>) -> Result<T, ServiceError> {
    match result {
        Err(Error::Server(_)) => Ok(T::default()),
        other => other.map_err(service_error),
    }
}

/// Gives a text with `1` or `0` for each key, and then the table's columns. It takes all keys twice.
fn query(table: &Table, types: &[KeyType], keys: usize) -> String {
    let pairs = table.columns.iter().zip(types);
    let each =
        pairs.map(|(column, kind)| format!("{} = {}", MySql.quote(column), kind.placeholder()));
    let is_equal = list(each, " AND ");
    format!(
        "SELECT CONCAT({}), {} FROM {} WHERE {}",
        vec![format!("IF({is_equal}, '1', '0')"); keys].join(", "),
        list(table.columns.iter().map(|column| MySql.quote(column)), ", "),
        MySql.name(table),
        // With `IN`, MySQL would find no row for the parameters of a `time`.
        vec![is_equal; keys].join(" OR "),
    )
}

impl KeyType {
    fn of(column: &Column) -> Self {
        match column.column_type() {
            MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => {
                Self::Decimal { scale: column.decimals().into() }
            }
            MYSQL_TYPE_FLOAT => Self::Single,
            MYSQL_TYPE_DOUBLE => Self::Double,
            MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => Self::Date,
            MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => Self::DateTime,
            MYSQL_TYPE_TIME => Self::Time,
            MYSQL_TYPE_BIT | MYSQL_TYPE_YEAR => Self::Integer,
            kind if kind.is_numeric_type() => Self::Integer,
            _ if column.character_set() == BINARY_CHARSET => Self::Binary,
            _ => Self::Text,
        }
    }

    fn placeholder(self) -> String {
        match self {
            Self::Decimal { scale } => format!("CAST(? AS DECIMAL({DECIMAL_DIGITS}, {scale}))"),
            Self::Date => "CAST(? AS DATE)".into(),
            Self::DateTime => "CAST(? AS DATETIME(6))".into(),
            Self::Time => "CAST(? AS TIME(6))".into(),
            Self::Binary => "UNHEX(?)".into(),
            Self::Integer | Self::Single | Self::Double | Self::Text => "?".into(),
        }
    }

    /// A value of a key as a parameter, unless the column cannot hold it.
    fn cell(self, value: &[u8]) -> Option<Cell> {
        let finite = |number: f64| number.is_finite().then_some(Cell::Double(number));
        let text = match self {
            Self::Integer => {
                let digits = spell(value, Sort::Integer)?;
                return digits.parse().map(Cell::Int).or(digits.parse().map(Cell::UInt)).ok();
            }
            Self::Single => return finite(spell(value, Sort::Number)?.parse::<f32>().ok()?.into()),
            Self::Double => return finite(spell(value, Sort::Number)?.parse().ok()?),
            Self::Decimal { scale } => spell(value, Sort::Number).filter(|digits| {
                let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
                fraction.len() <= scale
                    && whole.trim_start_matches('-').len() + scale <= DECIMAL_DIGITS
            }),
            Self::Date => spell(value, Sort::Date),
            Self::DateTime => spell(value, Sort::DateTime),
            Self::Time => spell(value, Sort::Text).filter(|text| TIME.is_match(text)),
            Self::Binary => spell(value, Sort::Binary),
            Self::Text => spell(value, Sort::Text),
        };
        text.map(Cell::from)
    }
}

fn value(cell: &Cell, column: &Column, is_json: bool) -> Result<Value, String> {
    let kind = column.column_type();
    let fraction = |micros: u32| {
        format!(".{micros:06}").trim_end_matches('0').trim_end_matches('.').to_owned()
    };
    Ok(match *cell {
        Cell::NULL => Value::Null,
        Cell::Int(number) => number.into(),
        Cell::UInt(number) => number.into(),
        // The float 0.1 is to stay 0.1, and not become 0.10000000149.
        Cell::Float(number) => Value::Float(number.to_string().parse().unwrap_or(number.into())),
        Cell::Double(number) => number.into(),
        Cell::Date(year, month, day, ..) if KeyType::of(column) == KeyType::Date => {
            format!("{year:04}-{month:02}-{day:02}").into()
        }
        Cell::Date(year, month, day, hour, minute, second, micros) => {
            let clock = format!("{hour:02}:{minute:02}:{second:02}{}", fraction(micros));
            let text = format!("{year:04}-{month:02}-{day:02} {clock}");
            // A date such as 0000-00-00 is no instant, and stays text.
            format!("{text}Z").parse().map_or(Value::String(text), Value::Timestamp)
        }
        Cell::Time(is_negative, days, hours, minute, second, micros) => {
            let sign = if is_negative { "-" } else { "" };
            let hours = u64::from(days) * 24 + u64::from(hours);
            format!("{sign}{hours:02}:{minute:02}:{second:02}{}", fraction(micros)).into()
        }
        Cell::Bytes(ref bytes) => {
            let text = || str::from_utf8(bytes).map_err(|why| why.to_string());
            match kind {
                _ if is_json || kind == MYSQL_TYPE_JSON => json::value(text()?)?,
                MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => {
                    Value::Decimal(text()?.parse().map_err(|why| format!("{why}"))?)
                }
                MYSQL_TYPE_BIT => bytes.iter().fold(0, |all, &it| all << 8 | u64::from(it)).into(),
                _ if column.character_set() == BINARY_CHARSET => bytes.clone().into(),
                _ => text()?.into(),
            }
        }
    })
}

/// Says whose fault it is that a query with keys failed.
fn judge(error: Error) -> Result<Outcome, ServiceError> {
    /// A key has a character that its column's character set lacks.
    const UNFIT: [u16; 5] = [1267, 1270, 1271, 3854, 3988];
    /// A view has met an error in a row, or a function of it has raised one.
    const OF_ROW: [&str; 3] = ["21", "22", "45"];
    match &error {
        Error::Server(told) if UNFIT.contains(&told.code) => Ok(Outcome::UnfitKey),
        Error::Server(told) if OF_ROW.iter().any(|class| told.state.starts_with(class)) => {
            Ok(Outcome::Refused(told.message.clone()))
        }
        _ => Err(service_error(error)),
    }
}
