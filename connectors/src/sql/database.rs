//! One connection to either kind of server, made again whenever it is in doubt.

use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;

use super::address::Address;
use super::batch::{Ending, Failure, Row, Target};
use super::statement::{Dialect, Table};
use super::tls::Encryption;
use super::{SqlSinkOptions, mysql, postgres};
use crate::service::ServiceError;

/// The hosts of a URL share this time, but each gets at least [`MIN_CONNECT_TIMEOUT`].
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
const MIN_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// The server gives up on a statement first, since it can say why.
const GRACE: Duration = Duration::from_secs(2);
/// How often a waiting task tells the spouts that its inputs are not lost.
const KEEP_ALIVE_EVERY: Duration = Duration::from_millis(250);

enum Client {
    Postgres(Box<postgres::Client>),
    MySql(Box<mysql::Client>),
}

struct Host {
    /// The host's name and port.
    name: String,
    client: Client,
}

pub struct Database {
    dialect: Dialect,
    /// The first is the one in use, or the next to be tried.
    hosts: Vec<Host>,
    /// Drives the connection while a call waits. It is dropped with a connection that is in doubt,
    /// which closes the socket at once.
    runtime: Option<Runtime>,
    table: Table,
    timeout: Duration,
}

impl Database {
    /// Reads the settings, and does not connect yet.
    pub fn new(
        options: &SqlSinkOptions,
        table: Table,
        resources: &Path,
    ) -> Result<Self, ServiceError> {
        let address = Address::parse(&options.url)
            .map_err(|why| ServiceError::refused(why).of("has a wrong `url`"))?;
        let tls = Encryption::choose(options.tls.as_ref(), &address, resources)?;
        let password = options.password.as_ref().map(|password| password.0.as_str());
        let timeout = options.timeout;
        let host = |url: &url::Url| {
            let (client, default_port) = match address.dialect {
                Dialect::Postgres => {
                    let client = postgres::Client::new(url, password, tls.as_ref(), timeout)?;
                    (Client::Postgres(client.into()), 5432)
                }
                Dialect::MySql => {
                    let client = mysql::Client::new(url, password, tls.as_ref(), timeout)?;
                    (Client::MySql(client.into()), 3306)
                }
            };
            let port = url.port().unwrap_or(default_port);
            Ok(Host { name: format!("{}:{port}", url.host_str().unwrap_or_default()), client })
        };
        let hosts = address.hosts.iter().map(host).collect::<Result<_, ServiceError>>()?;
        Ok(Self { dialect: address.dialect, hosts, runtime: None, table, timeout })
    }

    /// Calls `waiting` now and then while it waits for the server.
    pub fn session<W: FnMut()>(&mut self, waiting: W) -> Session<'_, W> {
        Session { database: self, waiting, kept_alive_at: Instant::now() }
    }

    fn disconnect(&mut self) {
        let Some(runtime) = self.runtime.take() else { return };
        let inside = runtime.enter();
        match &mut self.hosts[0].client {
            Client::Postgres(client) => client.disconnect(),
            Client::MySql(client) => client.disconnect(),
        }
        drop(inside);
        // A name lookup may still be running.
        runtime.shutdown_background();
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.disconnect();
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let product = match self.dialect {
            Dialect::Postgres => "PostgreSQL",
            Dialect::MySql => "MySQL",
        };
        write!(f, "table {:?} of {product} at {}", self.table.name, self.hosts[0].name)
    }
}

/// The calls to a database that block.
pub struct Session<'a, W> {
    database: &'a mut Database,
    waiting: W,
    /// When `waiting` was last called between two statements, of which there may be many.
    kept_alive_at: Instant,
}

impl<W: FnMut()> Session<'_, W> {
    /// Makes a new connection to the first host whose table takes rows.
    pub fn connect(&mut self) -> Result<(), ServiceError> {
        self.database.disconnect();
        let count = self.database.hosts.len();
        let limit = (CONNECT_TIMEOUT / count as u32).max(MIN_CONNECT_TIMEOUT);
        let mut causes = Vec::new();
        let mut refused = false;
        for _ in 0..count {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            self.database.runtime = Some(runtime.map_err(ServiceError::down)?);
            let connected = self.call(limit, async |client, table| {
                let connected = match client {
                    Client::Postgres(client) => client.connect(table).await,
                    Client::MySql(client) => client.connect(table).await,
                };
                connected.map_err(|failure| failure.into_service_error().into())
            });
            let Err(service_error) = connected.map_err(Failure::into_service_error) else {
                return Ok(());
            };
            refused |= service_error.refused;
            causes.push(service_error.cause);
            self.database.hosts.rotate_left(1);
        }
        Err(ServiceError { cause: causes.join("; "), refused })
    }

    /// Connects, and also looks for what is only likely to stop a run.
    pub fn check(&mut self) -> Result<(), ServiceError> {
        self.connect()?;
        let checked = self.call(CONNECT_TIMEOUT, async |client, table| match client {
            Client::Postgres(_) => Ok(()),
            Client::MySql(client) => Ok(client.check_required_columns(table).await?),
        });
        checked.map_err(Failure::into_service_error)
    }

    fn call<T>(
        &mut self,
        limit: Duration,
        work: impl AsyncFnOnce(&mut Client, &Table) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        if self.kept_alive_at.elapsed() >= KEEP_ALIVE_EVERY {
            self.kept_alive_at = Instant::now();
            (self.waiting)();
        }
        let database = &mut *self.database;
        let runtime = database.runtime.as_ref().ok_or_else(not_connected)?;
        let work = work(&mut database.hosts[0].client, &database.table);
        runtime.block_on(within(limit, work, &mut self.waiting)).map_err(|failure| match failure {
            Failure::Record(cause) => {
                Failure::Record(format!("{database} refused the row: {cause}"))
            }
            Failure::Doubt(service_error) => {
                Failure::Doubt(service_error.of(format_args!("{database} refused the row")))
            }
            Failure::Service(service_error) => {
                database.disconnect();
                service_error.of(format_args!("cannot write to {database}")).into()
            }
        })
    }
}

impl<W: FnMut()> Target for Session<'_, W> {
    fn send(&mut self, rows: &[&Row], ending: Ending) -> Result<(), Failure> {
        if self.database.runtime.is_none() {
            self.connect()?;
        }
        self.call(self.database.timeout + GRACE, async |client, table| match client {
            Client::Postgres(client) => client.write(table, rows, ending).await,
            Client::MySql(client) => client.write(table, rows, ending).await,
        })
    }

    fn has_after_insert_trigger(&mut self) -> Result<bool, Failure> {
        self.call(self.database.timeout + GRACE, async |client, table| {
            let found = match client {
                Client::Postgres(client) => client.has_after_insert_trigger(table).await,
                Client::MySql(client) => client.has_after_insert_trigger(table).await,
            };
            Ok(found?)
        })
    }
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Failure>>,
    waiting: &mut impl FnMut(),
) -> Result<T, Failure> {
    let mut work = std::pin::pin!(tokio::time::timeout(limit, work));
    loop {
        match tokio::time::timeout(KEEP_ALIVE_EVERY, &mut work).await {
            Ok(Ok(outcome)) => return outcome,
            Ok(Err(_)) => {
                return Err(ServiceError::down(format!("no answer within {limit:?}")).into());
            }
            Err(_) => waiting(),
        }
    }
}

pub fn not_connected() -> ServiceError {
    ServiceError::down("not connected")
}

pub fn unfilled(column: &str) -> ServiceError {
    ServiceError::refused(format!(
        "its column {column:?} is NOT NULL with no default, and no field fills it"
    ))
}

/// Why a row is rejected whose key the table cannot tell from another.
pub const SHARED_ROW: &str = "a unique index takes its key for that of another row, which it \
    would replace: give the key columns an exact type and collation, and index them in full";

/// An error of the client library. A certificate that does not verify now will not later.
pub fn broken(error: &dyn std::error::Error) -> ServiceError {
    let cause = storm_runtime::Error::from(error).to_string();
    let lasting = [
        "certificate",
        "does not support TLS",
        "password missing",
        "have this capability",
        "authentication plugin",
        "must be enabled",
    ];
    ServiceError { refused: lasting.iter().any(|sign| cause.contains(sign)), cause }
}
