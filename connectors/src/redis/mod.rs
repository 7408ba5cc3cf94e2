//! Redis, and servers that speak its protocol: a stream spout, a sink and lookups, on one kind of connection.

pub mod lookup;
mod names;
mod reader;
mod replies;
mod sink;
mod spout;
mod trimming;

use std::fmt;
use std::path::Path;
use std::time::Duration;

use redis::{
    Client, ClientTlsConfig, Cmd, Connection, ConnectionLike, IntoConnectionInfo, RedisError,
    TlsCertificates, Value,
};

pub use self::sink::{RedisSink, RedisSinkOptions};
pub use self::spout::{RedisSpout, RedisSpoutOptions, RedisStart};
use crate::credentials::{Credential, Tls};
use crate::kind::OptionError;
use crate::service::{self, ServiceError, parse_url};

pub const SCHEMES: &[&str] = &["redis", "rediss"];
/// The timeout for connecting, and for each read and write.
const TIMEOUT: Duration = Duration::from_secs(4);
const NO_CLUSTER: &str = "Redis Cluster is not supported";
/// What a `NOPERM` says if it is about a key, and not about a command.
const KEY_DENIED: &str = "permissions to access";

pub fn check_url(url: &Credential) -> Result<(), OptionError> {
    service::check_url(url, SCHEMES[0], |url| parse_url(url, SCHEMES))
}

/// A connection that is made again whenever it is in doubt.
struct Server {
    client: Client,
    connection: Option<Connection>,
}

impl Server {
    /// Reads the settings, and does not connect yet.
    fn new(
        url: &Credential,
        password: Option<&Credential>,
        tls: Option<&Tls>,
        resources: &Path,
    ) -> Result<Self, ServiceError> {
        let wrong =
            |why: &dyn fmt::Display| ServiceError::refused(format!("has a wrong `url`: {why}"));
        let url = parse_url(url, SCHEMES).map_err(|why| wrong(&why))?;
        let tls = tls.cloned().or((url.scheme() == "rediss").then(Tls::default));
        let scheme = if tls.is_some() { "rediss" } else { "redis" };
        let info = format!("{scheme}{}", &url[url::Position::AfterScheme..]).into_connection_info();
        let info = info.map_err(|why| wrong(&why))?;
        let mut settings = info.redis_settings().clone().set_skip_set_lib_name();
        if let Some(password) = password {
            settings = settings.set_password(&password.0);
        }
        let info = info.set_redis_settings(settings.set_protocol(redis::ProtocolVersion::RESP2));
        let client =
            match tls.map(|tls| tls.load(resources)).transpose().map_err(ServiceError::refused)? {
                None => Client::open(info),
                Some(pem) => {
                    // The library has no other way to be given a crypto provider. The first to be
                    // installed stays.
                    let _ = crate::credentials::crypto().install_default();
                    let client_tls = pem.identity.map(|(chain, key)| ClientTlsConfig {
                        client_cert: chain.into(),
                        client_key: key.into(),
                    });
                    let root_cert = pem.ca.map(Vec::from);
                    Client::build_with_tls(info, TlsCertificates { client_tls, root_cert })
                }
            };
        Ok(Self {
            client: client.map_err(|why| ServiceError::refused(why).of("`tls`"))?,
            connection: None,
        })
    }

    /// Runs a command. An error that the server replies with is a failure too.
    fn ask(&mut self, command: &Cmd) -> Result<Value, ServiceError> {
        self.with_connection(|connection| command.query(connection))
    }

    /// Runs a command, and returns an error that the server replies with for the caller to look at.
    fn try_ask(&mut self, command: &Cmd) -> Result<Result<Value, RedisError>, ServiceError> {
        self.with_connection(|connection| Ok(connection.req_command(command)?.extract_error()))
    }

    /// Runs a command, or returns `None` if the user lacks the right to it.
    fn ask_if_allowed(&mut self, command: &Cmd) -> Result<Option<Value>, ServiceError> {
        match self.try_ask(command)? {
            Err(error) if error.code() == Some("NOPERM") => Ok(None),
            reply => reply.map(Some).map_err(|error| self.disconnect(&error)),
        }
    }

    /// Uses the connection, and drops it after an error: a reply may still be on its way, or the
    /// server may have become a replica.
    fn with_connection<T>(
        &mut self,
        with_connection: impl FnOnce(&mut Connection) -> Result<T, RedisError>,
    ) -> Result<T, ServiceError> {
        let connect = || {
            let connection = self.client.get_connection_with_timeout(TIMEOUT)?;
            connection.set_read_timeout(Some(TIMEOUT))?;
            connection.set_write_timeout(Some(TIMEOUT))?;
            Ok(connection)
        };
        let mut connection = (self.connection.take().map_or_else(connect, Ok))
            .map_err(|error| self.disconnect(&error))?;
        let answer = with_connection(&mut connection).map_err(|error| self.disconnect(&error))?;
        self.connection = Some(connection);
        Ok(answer)
    }

    /// Drops the connection, and says what the error means.
    fn disconnect(&mut self, error: &RedisError) -> ServiceError {
        self.connection = None;
        let mut failure = classify(error);
        // A server that does not know `AUTH` repeats its arguments.
        if error.kind() == redis::ErrorKind::AuthenticationFailed
            && let Some((start, _)) = failure.cause.split_once(", with args")
        {
            failure.cause = start.into();
        }
        failure
    }

    /// Whether `key` is a stream already. It fails if the key holds something else.
    fn has_stream(&mut self, key: &str) -> Result<bool, ServiceError> {
        match text(&self.ask(redis::cmd("TYPE").arg(key))?).as_ref() {
            "stream" => Ok(true),
            "none" => Ok(false),
            other => {
                Err(ServiceError::refused(format!("the key {key:?} holds a {other}, not a stream")))
            }
        }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Redis at {}", self.client.get_connection_info().addr())
    }
}

fn classify(error: &RedisError) -> ServiceError {
    /// A server that is full answers a login with an error too, so its kind does not decide.
    const PERMANENT: [&str; 6] = [
        "certificate",
        "password",
        "unknown command",
        "DB index",
        "cluster mode",
        "protected mode",
    ];
    if error.is_timeout() {
        return ServiceError::down(format!("no answer within {TIMEOUT:?}"));
    }
    let cause = error.to_string();
    match error.code() {
        Some("MOVED" | "ASK") => ServiceError::refused(NO_CLUSTER),
        Some("NOAUTH" | "NOPERM" | "WRONGPASS" | "WRONGTYPE") => ServiceError::refused(cause),
        _ if cause.contains("max number of clients") => {
            ServiceError::down("it has reached its `maxclients`")
        }
        _ => ServiceError { refused: PERMANENT.iter().any(|sign| cause.contains(sign)), cause },
    }
}

/// The items of an array. Anything else has none.
fn items(reply: &Value) -> &[Value] {
    reply.as_sequence().unwrap_or_default()
}

fn bytes(reply: &Value) -> &[u8] {
    match reply {
        Value::BulkString(bytes) => bytes,
        Value::SimpleString(text) => text.as_bytes(),
        _ => &[],
    }
}

fn text(reply: &Value) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(bytes(reply))
}
