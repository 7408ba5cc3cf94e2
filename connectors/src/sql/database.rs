//! One connection to either kind of server, made again whenever it is in doubt.

use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;

use super::address::Address;
use super::batch::{Ending, Failure, Row, Target};
use super::statement::{Dialect, Table};
use super::tls::Encryption;
use super::{mysql, postgres};
use crate::credentials::{Credential, Tls};
use crate::service::ServiceError;

/// The hosts of a URL share this time, but each gets at least [`MIN_CONNECT_TIMEOUT`].
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
const MIN_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// The server gives up on a statement first, since it can say why.
const GRACE: Duration = Duration::from_secs(2);
/// How often a waiting task tells the spouts that its inputs are not lost.
const KEEP_ALIVE_EVERY: Duration = Duration::from_millis(250);

/// The options that say how to reach a database.
pub struct Login<'a> {
    pub url: &'a Credential,
    pub password: Option<&'a Credential>,
    pub tls: Option<&'a Tls>,
    /// How long a statement may take.
    pub timeout: Duration,
}

/// The client of one host, which can write to a table by itself.
pub enum Server {
    Postgres(Box<postgres::Client>),
    MySql(Box<mysql::Client>),
}

/// What works on a table through the client of one host.
pub trait Driver {
    /// What it does to the table, as in "cannot write to".
    const ACTION: &str;

    fn new(server: Server) -> Self;

    /// Connects, and checks that the table allows its work.
    async fn connect(&mut self, table: &Table) -> Result<(), Failure>;

    fn disconnect(&mut self);
}

impl Driver for Server {
    const ACTION: &str = "write to";

    fn new(server: Server) -> Self {
        server
    }

    async fn connect(&mut self, table: &Table) -> Result<(), Failure> {
        match self {
            Self::Postgres(client) => client.connect(table).await,
            Self::MySql(client) => client.connect(table).await,
        }
    }

    fn disconnect(&mut self) {
        match self {
            Self::Postgres(client) => client.disconnect(),
            Self::MySql(client) => client.disconnect(),
        }
    }
}

struct Host<D> {
    /// The host's name and port.
    name: String,
    driver: D,
}

pub struct Database<D: Driver> {
    dialect: Dialect,
    /// The first is the one in use, or the next to be tried.
    hosts: Vec<Host<D>>,
    /// Drives the connection while a call waits. It is dropped with a connection that is in doubt,
    /// which closes the socket at once.
    runtime: Option<Runtime>,
    table: Table,
    timeout: Duration,
}

impl<D: Driver> Database<D> {
    /// Reads the settings, and does not connect yet.
    pub fn new(login: &Login<'_>, table: Table, resources: &Path) -> Result<Self, ServiceError> {
        let address = Address::parse(login.url)
            .map_err(|why| ServiceError::refused(why).of("has a wrong `url`"))?;
        let tls = Encryption::choose(login.tls, &address, resources)?;
        let password = login.password.map(|password| password.0.as_str());
        let timeout = login.timeout;
        let host = |url: &url::Url| {
            let (server, default_port) = match address.dialect {
                Dialect::Postgres => {
                    let client = postgres::Client::new(url, password, tls.as_ref(), timeout)?;
                    (Server::Postgres(client.into()), 5432)
                }
                Dialect::MySql => {
                    let client = mysql::Client::new(url, password, tls.as_ref(), timeout)?;
                    (Server::MySql(client.into()), 3306)
                }
            };
            let port = url.port().unwrap_or(default_port);
            let name = format!("{}:{port}", url.host_str().unwrap_or_default());
            Ok(Host { name, driver: D::new(server) })
        };
        let hosts = address.hosts.iter().map(host).collect::<Result<_, ServiceError>>()?;
        Ok(Self { dialect: address.dialect, hosts, runtime: None, table, timeout })
    }

    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// Calls `waiting` now and then while it waits for the server.
    pub fn session<W: FnMut()>(&mut self, waiting: W) -> Session<'_, D, W> {
        Session { database: self, waiting, kept_alive_at: Instant::now() }
    }

    fn disconnect(&mut self) {
        let Some(runtime) = self.runtime.take() else { return };
        let inside = runtime.enter();
        self.hosts[0].driver.disconnect();
        drop(inside);
        // A name lookup may still be running.
        runtime.shutdown_background();
    }
}

impl<D: Driver> Drop for Database<D> {
    fn drop(&mut self) {
        self.disconnect();
    }
}

impl<D: Driver> fmt::Display for Database<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let product = match self.dialect {
            Dialect::Postgres => "PostgreSQL",
            Dialect::MySql => "MySQL",
        };
        write!(f, "table {:?} of {product} at {}", self.table.name, self.hosts[0].name)
    }
}

/// The calls to a database that block.
pub struct Session<'a, D: Driver, W> {
    database: &'a mut Database<D>,
    waiting: W,
    /// When `waiting` was last called between two statements, of which there may be many.
    kept_alive_at: Instant,
}

impl<D: Driver, W: FnMut()> Session<'_, D, W> {
    /// Makes a new connection to the first host whose table allows the work.
    pub fn connect(&mut self) -> Result<(), ServiceError> {
        self.database.disconnect();
        let count = self.database.hosts.len();
        let limit = (CONNECT_TIMEOUT / count as u32).max(MIN_CONNECT_TIMEOUT);
        let mut causes = Vec::new();
        let mut refused = false;
        for _ in 0..count {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            self.database.runtime = Some(runtime.map_err(ServiceError::down)?);
            let connected = self.call(limit, async |driver, table| {
                let connected = driver.connect(table).await;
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

    /// Runs a statement, on a new connection if there is none.
    pub fn ask<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut D, &Table) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        if self.database.runtime.is_none() {
            self.connect()?;
        }
        self.call(self.database.timeout + GRACE, work)
    }

    fn call<T>(
        &mut self,
        limit: Duration,
        work: impl AsyncFnOnce(&mut D, &Table) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        if self.kept_alive_at.elapsed() >= KEEP_ALIVE_EVERY {
            self.kept_alive_at = Instant::now();
            (self.waiting)();
        }
        let database = &mut *self.database;
        let runtime = database.runtime.as_ref().ok_or_else(not_connected)?;
        let work = work(&mut database.hosts[0].driver, &database.table);
        runtime.block_on(within(limit, work, &mut self.waiting)).map_err(|failure| match failure {
            Failure::Record(cause) => {
                Failure::Record(format!("{database} refused the row: {cause}"))
            }
            Failure::Doubt(service_error) => {
                Failure::Doubt(service_error.of(format_args!("{database} refused the row")))
            }
            Failure::Service(service_error) => {
                database.disconnect();
                service_error.of(format_args!("cannot {} {database}", D::ACTION)).into()
            }
        })
    }
}

impl<W: FnMut()> Session<'_, Server, W> {
    /// Connects, and also looks for what is only likely to stop a run.
    pub fn check(&mut self) -> Result<(), ServiceError> {
        self.connect()?;
        let checked = self.call(CONNECT_TIMEOUT, async |client, table| match client {
            Server::Postgres(_) => Ok(()),
            Server::MySql(client) => Ok(client.check_required_columns(table).await?),
        });
        checked.map_err(Failure::into_service_error)
    }
}

impl<W: FnMut()> Target for Session<'_, Server, W> {
    fn send(&mut self, rows: &[&Row], ending: Ending) -> Result<(), Failure> {
        self.ask(async |client, table| match client {
            Server::Postgres(client) => client.write(table, rows, ending).await,
            Server::MySql(client) => client.write(table, rows, ending).await,
        })
    }

    fn has_after_insert_trigger(&mut self) -> Result<bool, Failure> {
        self.call(self.database.timeout + GRACE, async |client, table| {
            let found = match client {
                Server::Postgres(client) => client.has_after_insert_trigger(table).await,
                Server::MySql(client) => client.has_after_insert_trigger(table).await,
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
