//! PostgreSQL. Values go as text, which the server converts to each column's type.

use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use storm_runtime::{ToValue, Value, ValueRef};
use tokio_postgres::config::SslMode;
use tokio_postgres::types::{Format, IsNull, Kind, ToSql, Type, to_sql_checked};
use tokio_postgres::{Config, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::batch::{Failure, Row};
use super::database::{broken, ending, roots};
use super::statement::{Dialect, Table};
use crate::credentials::Pem;
use crate::service::{Trouble, write_plain};

pub struct Client {
    config: Config,
    tls: MakeRustlsConnect,
    connection: Option<tokio_postgres::Client>,
    /// The latest statement and its rows. Under load, batches are full and so alike.
    prepared: Option<(usize, Statement)>,
}

impl Client {
    pub fn new(url: &url::Url, password: Option<&str>, pem: Option<Pem>) -> Result<Self, Trouble> {
        let mut config: Config = (url.as_str().parse())
            .map_err(|error| Trouble::refused(broken(error).of("has a wrong `url`").cause))?;
        config.ssl_mode(if pem.is_some() { SslMode::Require } else { SslMode::Disable });
        if let Some(password) = password {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("storm-node");
        }
        let tls = MakeRustlsConnect::new(tls_config(pem)?);
        Ok(Self { config, tls, connection: None, prepared: None })
    }

    pub async fn connect(&mut self, table: &Table, timeout: Duration) -> Result<(), Failure> {
        let (client, connection) = self.config.connect(self.tls.clone()).await.map_err(judge)?;
        tokio::spawn(connection);
        let (millis, rehearsal) = (timeout.as_millis(), Dialect::Postgres.rehearsal(table));
        let setup = format!("SET statement_timeout = {millis}; SET TimeZone = 'UTC'; {rehearsal}");
        client.batch_execute(&setup).await.map_err(judge)?;
        self.connection = Some(client);
        Ok(())
    }

    pub fn disconnect(&mut self) {
        (self.prepared, self.connection) = (None, None);
    }

    pub async fn write(&mut self, table: &Table, rows: &[&Row]) -> Result<(), Failure> {
        let client = self.connection.as_ref().ok_or_else(|| Trouble::down("not connected"))?;
        let (_, statement) = match &mut self.prepared {
            Some(prepared) if prepared.0 == rows.len() => prepared,
            slot => {
                let text = Dialect::Postgres.upsert(table, rows.len());
                slot.insert((rows.len(), client.prepare(&text).await.map_err(judge)?))
            }
        };
        let cells: Vec<_> = rows.iter().flat_map(|row| row.cells()).map(Cell).collect();
        client.batch_execute("BEGIN").await.map_err(judge)?;
        let written = client.execute_raw(&*statement, cells).await.map(drop).map_err(judge);
        if let Some(end) = ending(&written) {
            client.batch_execute(end).await.map_err(judge)?;
        }
        written
    }
}

fn tls_config(pem: Option<Pem>) -> Result<rustls::ClientConfig, Trouble> {
    let mut trusted = rustls::RootCertStore::empty();
    trusted.add_parsable_certificates(pem.as_ref().map(roots).transpose()?.unwrap_or_default());
    let provider = Arc::new(crate::credentials::crypto());
    let builder = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(Trouble::refused)?
        .with_root_certificates(trusted);
    let Some((chain, key)) = pem.and_then(|pem| pem.identity) else {
        return Ok(builder.with_no_client_auth());
    };
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).flatten().collect();
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .map_err(|_| Trouble::refused("`tls.key` holds no unencrypted private key"))?;
    builder.with_client_auth_cert(chain, key).map_err(|error| Trouble::refused(error).of("`tls`"))
}

/// By the classes of SQLSTATE.
fn judge(error: tokio_postgres::Error) -> Failure {
    let Some(told) = error.as_db_error() else { return broken(error).into() };
    let (state, message) = (told.code().code(), told.message());
    let is = |classes: &[&str]| classes.iter().any(|class| state.starts_with(class));
    if is(&["21", "22", "23", "44", "54", "P0"]) {
        let more = told.where_().or(told.detail()).map(|more| format!(" ({more})"));
        return Failure::Data(format!("{message}{}", more.unwrap_or_default()));
    }
    Trouble { cause: message.into(), refused: is(&["0A", "28", "3D", "3F", "42"]) }.into()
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
            // As `3` and not `3.0`, which an integer column would refuse.
            ValueRef::Float(number) => out.put_slice(number.to_string().as_bytes()),
            ValueRef::Nested(_) if matches!(column.kind(), Kind::Array(_)) => {
                write_array(&self.0.into(), &mut text);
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

fn write_array(value: &Value, out: &mut Vec<u8>) {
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
