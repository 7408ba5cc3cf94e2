//! PostgreSQL. The keys go as arrays that the table is joined to. Each column comes back as JSON, which
//! the server can write for every type with all its digits.

use std::pin::pin;

use bytes::{BufMut, BytesMut};
use futures_util::TryStreamExt;
use storm_runtime::Value;
use tokio_postgres::types::{Format, IsNull, Kind, ToSql, Type, to_sql_checked};
use tokio_postgres::{Error, Row, Statement};

use super::keys::{Sort, spell};
use super::{Outcome, describe, list};
use crate::lookup::{Answers, Key};
use crate::record::json;
use crate::service::ServiceError;
use crate::sql::database::not_connected;
use crate::sql::postgres::{Client, service_error, write_array};
use crate::sql::statement::Dialect::Postgres;
use crate::sql::statement::Table;

pub struct Reader {
    server: Client,
    connection: Option<Connection>,
}

struct Connection {
    client: tokio_postgres::Client,
    /// The type of each column of the table. The statement fails once one of them is altered.
    types: Vec<Type>,
    statement: Statement,
}

impl Reader {
    pub fn new(server: Client) -> Self {
        Self { server, connection: None }
    }

    /// Connects, and checks that the table can be read.
    pub async fn connect(&mut self, table: &Table) -> Result<(), ServiceError> {
        let client = self.server.open().await?;
        let setup = "SET extra_float_digits = 3; SET bytea_output = 'hex'";
        client.batch_execute(setup).await.map_err(service_error)?;
        let shape = client.prepare(&describe(Postgres, table)).await.map_err(service_error)?;
        let types: Vec<_> = shape.columns().iter().map(|column| column.type_().clone()).collect();
        if let Some(&at) = table.key.iter().find(|&&at| matches!(types[at].kind(), Kind::Array(_)))
        {
            let column = &table.columns[at];
            return Err(ServiceError::refused(format!("its key column {column:?} is an array")));
        }
        let statement = client.prepare(&query(table, &types)).await.map_err(service_error)?;
        // The server looks at the user's rights only when a statement runs.
        let no_keys = table.key.iter().map(|_| Literal(b"{}".into()));
        client.execute_raw(&statement, no_keys).await.map_err(service_error)?;
        self.connection = Some(Connection { client, types, statement });
        Ok(())
    }

    pub fn disconnect(&mut self) {
        self.connection = None;
    }

    /// Looks up keys that stand in `answers` from the place `first` on.
    pub async fn read(
        &self,
        table: &Table,
        keys: &[Key<'_>],
        first: usize,
        answers: &mut Answers,
    ) -> Result<Outcome, ServiceError> {
        let Connection { client, types, statement } =
            self.connection.as_ref().ok_or_else(not_connected)?;
        let arrays = table.key.iter().map(|&at| {
            let values = keys.iter().map(|key| key_text(key.parts().nth(at)?, &types[at]));
            let values = values.map(|text| text.map_or(Value::Null, Value::String));
            let mut array = Vec::new();
            write_array(&Value::List(values.collect()), &mut array);
            Literal(array)
        });
        let read = async {
            let mut rows = pin!(client.query_raw(statement, arrays).await?);
            while let Some(row) = rows.try_next().await? {
                let place = first.saturating_add(row.try_get::<_, i64>(0)? as usize);
                answers.add_row(place, || values(&row, table, types));
            }
            Ok(Outcome::Answered)
        };
        read.await.or_else(judge)
    }
}

/// Gives a key's place from 0, then the wanted columns, and then a null of each column's type.
fn query(table: &Table, types: &[Type]) -> String {
    let column = |at: usize| format!("stored.{}", Postgres.quote(&table.columns[at]));
    let wanted = (table.key.len()..types.len()).map(|at| {
        let cast = match types[at] {
            Type::MONEY => "::numeric",
            Type::MONEY_ARRAY => "::numeric[]",
            _ => "",
        };
        format!("to_json({}{cast})::text", column(at))
    });
    let nulls = (0..types.len()).map(|at| format!("CASE WHEN false THEN {} END", column(at)));
    let arrays = table.key.iter().map(|&at| {
        // A type's bare name has no length or precision, to which a key would be cut.
        let kind = if sort(&types[at]) == Sort::Integer { &Type::INT8 } else { &types[at] };
        format!("${}::{}.{}[]", at + 1, Postgres.quote(kind.schema()), Postgres.quote(kind.name()))
    });
    format!(
        "SELECT sent.place - 1, {} FROM unnest({}) WITH ORDINALITY AS sent({}, place) \
         JOIN {} AS stored ON {}",
        list(wanted.chain(nulls), ", "),
        list(arrays, ", "),
        list(table.key.iter().map(|at| format!("key{at}")), ", "),
        Postgres.name(table),
        list(table.key.iter().map(|&at| format!("{} = sent.key{at}", column(at))), " AND "),
    )
}

fn sort(column: &Type) -> Sort {
    match *column {
        Type::INT2 | Type::INT4 | Type::INT8 => Sort::Integer,
        Type::NUMERIC | Type::FLOAT4 | Type::FLOAT8 => Sort::Number,
        Type::DATE => Sort::Date,
        Type::TIMESTAMP | Type::TIMESTAMPTZ => Sort::DateTime,
        Type::BYTEA => Sort::Binary,
        _ => Sort::Text,
    }
}

/// A value of a key as its column reads it, unless the server is sure to refuse it.
fn key_text(value: &[u8], column: &Type) -> Option<String> {
    let text = spell(value, sort(column))?;
    let fits = match *column {
        Type::BYTEA => return Some(format!("\\x{text}")),
        Type::INT2 | Type::INT4 | Type::INT8 => text.parse::<i64>().is_ok(),
        Type::UUID => text.bytes().filter(u8::is_ascii_hexdigit).count() == 32,
        _ => !text.contains('\0'),
    };
    fits.then_some(text)
}

fn values(row: &Row, table: &Table, types: &[Type]) -> Result<Vec<Value>, String> {
    let wanted = table.columns.iter().zip(types).skip(table.key.len());
    let value = |(at, (column, kind)): (usize, (&String, &Type))| {
        let text: Option<&str> = row.try_get(at).map_err(|why| why.to_string())?;
        let value = text.map_or(Ok(Value::Null), json::value);
        value.map(|it| typed(it, kind)).map_err(|why| format!("column {column:?}: {why}"))
    };
    (1..).zip(wanted).map(value).collect()
}

/// Gives a value back the type that JSON has no spelling for. One that a tuple's type cannot hold, such
/// as the time `infinity`, stays text.
fn typed(value: Value, kind: &Type) -> Value {
    match (kind.kind(), value) {
        (Kind::Domain(base), value) => typed(value, base),
        (Kind::Array(item), Value::List(items)) => {
            let each = items.into_iter().map(|it| match it {
                Value::List(_) => typed(it, kind),
                _ => typed(it, item),
            });
            Value::List(each.collect())
        }
        (Kind::Composite(fields), Value::Map(mut entries)) => {
            for field in fields {
                if let Some(entry) = entries.get_mut(field.name()) {
                    *entry = typed(std::mem::take(entry), field.type_());
                }
            }
            Value::Map(entries)
        }
        (_, value) => converted(&value, kind).unwrap_or(value),
    }
}

fn converted(value: &Value, kind: &Type) -> Option<Value> {
    Some(match (kind, value) {
        (&Type::NUMERIC | &Type::MONEY, Value::Int(whole)) => {
            Value::Decimal(whole.to_string().parse().ok()?)
        }
        (&Type::FLOAT4 | &Type::FLOAT8, Value::Int(whole)) => Value::Float(*whole as f64),
        (&Type::FLOAT4 | &Type::FLOAT8, Value::Decimal(number)) => {
            Value::Float(number.as_str().parse().ok()?)
        }
        // These are NaN and the infinities.
        (&Type::NUMERIC | &Type::FLOAT4 | &Type::FLOAT8, Value::String(text)) => {
            Value::Float(text.parse().ok()?)
        }
        (&Type::OID, Value::String(text)) => Value::Int(text.parse().ok()?),
        (&Type::TIMESTAMPTZ, Value::String(text)) => Value::Timestamp(text.parse().ok()?),
        (&Type::TIMESTAMP, Value::String(text)) => {
            Value::Timestamp(format!("{text}Z").parse().ok()?)
        }
        (&Type::BYTEA, Value::String(text)) => {
            Value::Bytes(hex::decode(text.strip_prefix("\\x")?).ok()?)
        }
        (&Type::BPCHAR, Value::String(text)) => text.trim_end_matches(' ').into(),
        _ => return None,
    })
}

/// Says whose fault it is that a query with keys failed.
fn judge(error: Error) -> Result<Outcome, ServiceError> {
    /// The statement no longer fits the table. That of a new connection may.
    const ALTERED: [&str; 4] = ["0A000", "42804", "42846", "42883"];
    let Some(told) = error.as_db_error() else { return Err(service_error(error)) };
    let is = |classes: &[&str]| classes.iter().any(|class| told.code().code().starts_with(class));
    // The context names a parameter, as `$1`, if a value is none of its type.
    let context = told.where_().and_then(|context| context.lines().last());
    if is(&["22", "42", "54"]) && context.is_some_and(|context| context.contains(" $")) {
        Ok(Outcome::UnfitKey)
    } else if is(&["21", "22", "P0"]) {
        Ok(Outcome::Refused(told.message().into()))
    } else if is(&ALTERED) {
        Err(ServiceError::down(told.message()))
    } else {
        Err(service_error(error))
    }
}

/// A parameter as text, which the server converts to its type.
#[derive(Debug)]
struct Literal(Vec<u8>);

impl ToSql for Literal {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        out.put_slice(&self.0);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}
