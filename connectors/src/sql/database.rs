//! One connection to either kind of server, made again whenever it is in doubt.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::runtime::Runtime;

use super::batch::{Failure, Row};
use super::statement::Table;
use super::{SqlSinkOptions, mysql, postgres};
use crate::credentials::{Pem, Tls};
use crate::service::{Trouble, parse_url};

pub const SCHEMES: &[&str] = &["postgres", "postgresql", "mysql", "mariadb"];
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
/// The server gives up on a statement first, since it can say why.
const GRACE: Duration = Duration::from_secs(2);
/// How often a waiting task tells the spouts that its inputs are not lost.
const REASSURE_EVERY: Duration = Duration::from_millis(250);

enum Client {
    Postgres(Box<postgres::Client>),
    MySql(Box<mysql::Client>),
}

pub struct Database {
    client: Client,
    /// Drives the connection while a call waits. It is dropped with a connection that is in doubt,
    /// which closes the socket at once.
    runtime: Option<Runtime>,
    table: Table,
    timeout: Duration,
    server: String,
}

impl Database {
    /// Does not connect yet.
    pub fn new(options: &SqlSinkOptions, table: Table, resources: &Path) -> Result<Self, Trouble> {
        let wrong = |why| Trouble::refused(format!("has a wrong `url`: {why}"));
        let mut url = parse_url(&options.url, SCHEMES).map_err(wrong)?;
        let asks_for_tls = take_ssl_mode(&mut url).map_err(wrong)?;
        let tls = options.tls.clone().or(asks_for_tls.then(Tls::default));
        let pem = tls.map(|tls| tls.load(resources)).transpose().map_err(Trouble::refused)?;
        let password = options.password.as_ref().map(|password| password.0.as_str());
        let (client, product, port) = if url.scheme().starts_with("postgres") {
            let client = postgres::Client::new(&url, password, pem)?;
            (Client::Postgres(client.into()), "PostgreSQL", 5432)
        } else {
            (Client::MySql(mysql::Client::new(&url, password, pem)?.into()), "MySQL", 3306)
        };
        let (host, port) = (url.host_str().unwrap_or_default(), url.port().unwrap_or(port));
        let server = format!("{product} at {host}:{port}");
        Ok(Self { client, runtime: None, table, timeout: options.timeout, server })
    }

    /// Also checks that the table takes the rows.
    pub fn connect(&mut self) -> Result<(), Trouble> {
        match self.write(&[], || ()) {
            Err(Failure::Service(trouble)) => Err(trouble),
            Err(Failure::Data(cause)) => Err(Trouble::refused(cause)),
            Ok(()) => Ok(()),
        }
    }

    /// Commits the rows. `waiting` is called now and then meanwhile.
    pub fn write(&mut self, rows: &[&Row], mut waiting: impl FnMut()) -> Result<(), Failure> {
        self.try_write(rows, &mut waiting).map_err(|failure| match failure {
            Failure::Data(cause) => Failure::Data(format!("{self} refused the row: {cause}")),
            Failure::Service(trouble) => {
                self.disconnect();
                trouble.of(format_args!("cannot write to {self}")).into()
            }
        })
    }

    fn try_write(&mut self, rows: &[&Row], waiting: &mut dyn FnMut()) -> Result<(), Failure> {
        let Self { client, runtime, table, timeout, .. } = self;
        let fresh = runtime.is_none();
        let runtime = match runtime {
            Some(runtime) => runtime,
            None => {
                let built = tokio::runtime::Builder::new_current_thread().enable_all().build();
                runtime.insert(built.map_err(Trouble::down)?)
            }
        };
        if fresh {
            let connect = async {
                match client {
                    Client::Postgres(client) => client.connect(table, *timeout).await,
                    Client::MySql(client) => client.connect(table, *timeout).await,
                }
            };
            let connected = runtime.block_on(within(CONNECT_TIMEOUT, connect, waiting));
            connected.map_err(|failure| match failure {
                Failure::Data(cause) => Trouble::refused(cause),
                Failure::Service(trouble) => trouble,
            })?;
        }
        let write = async {
            match client {
                _ if rows.is_empty() => Ok(()),
                Client::Postgres(client) => client.write(table, rows).await,
                Client::MySql(client) => client.write(table, rows).await,
            }
        };
        runtime.block_on(within(*timeout + GRACE, write, waiting))
    }

    fn disconnect(&mut self) {
        let Some(runtime) = self.runtime.take() else { return };
        let inside = runtime.enter();
        match &mut self.client {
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
        write!(f, "table {:?} of {}", self.table.name, self.server)
    }
}

async fn within(
    limit: Duration,
    work: impl Future<Output = Result<(), Failure>>,
    waiting: &mut dyn FnMut(),
) -> Result<(), Failure> {
    let mut work = std::pin::pin!(tokio::time::timeout(limit, work));
    loop {
        match tokio::time::timeout(REASSURE_EVERY, &mut work).await {
            Ok(Ok(outcome)) => return outcome,
            Ok(Err(_)) => return Err(Trouble::down(format!("no answer within {limit:?}")).into()),
            Err(_) => waiting(),
        }
    }
}

/// Takes out the parameter that hosted databases put in their URLs, and says if it asks for TLS.
fn take_ssl_mode(url: &mut url::Url) -> Result<bool, String> {
    let query = url.query().unwrap_or_default().to_string();
    let (mut required, mut others) = (false, Vec::new());
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.to_ascii_lowercase().replace('_', "-").split_once('=') {
            Some(("sslmode" | "ssl-mode", mode)) => match mode {
                "disable" | "disabled" | "allow" => {}
                _ if ["require", "verify-"].iter().any(|it| mode.starts_with(it)) => {
                    required = true
                }
                _ => {
                    return Err("its SSL mode must be `disable`, `require` or `verify-full`".into());
                }
            },
            _ => others.push(pair),
        }
    }
    url.set_query(Some(&others.join("&")[..]).filter(|query| !query.is_empty()));
    Ok(required)
}

/// What ends a statement's transaction, unless the connection is to be dropped. A statement does
/// not commit by itself, or one that was given up on could land after a newer one.
pub fn ending(written: &Result<(), Failure>) -> Option<&'static str> {
    match written {
        Ok(()) => Some("COMMIT"),
        Err(Failure::Data(_)) => Some("ROLLBACK"),
        Err(Failure::Service(_)) => None,
    }
}

/// The certificates to trust.
pub fn roots(pem: &Pem) -> Result<Vec<CertificateDer<'static>>, Trouble> {
    let Some(ca) = &pem.ca else { return Ok(rustls_native_certs::load_native_certs().certs) };
    let roots = CertificateDer::pem_slice_iter(ca.as_bytes()).collect::<Result<Vec<_>, _>>();
    let roots = roots.ok().filter(|roots| !roots.is_empty());
    roots.ok_or_else(|| Trouble::refused("`tls.ca` holds no certificate"))
}

/// An error of the client library. A certificate that does not verify now will not later.
pub fn broken(error: impl std::error::Error) -> Trouble {
    let cause = storm_runtime::Error::from(error).to_string();
    let lasting =
        ["certificate", "does not support TLS", "password missing", "have this capability"];
    Trouble { refused: lasting.iter().any(|sign| cause.contains(sign)), cause }
}
