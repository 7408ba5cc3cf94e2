//! What the connectors to outside services share: URLs, connection checks, and what a failure means.
//!
//! No failure of a service costs a record. A task waits under backpressure and says why.

use std::fmt;

use storm_runtime::{Context, Error};

#[cfg(any(feature = "redis", feature = "sql"))]
use crate::credentials::Credential;

/// Why a service cannot be used now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ServiceError {
    pub cause: String,
    /// Waiting alone will not mend it: a password, a grant or a table is wrong.
    pub refused: bool,
}

impl ServiceError {
    #[cfg(any(
        feature = "http",
        feature = "kafka",
        feature = "redis",
        feature = "s3",
        feature = "sql"
    ))]
    pub fn down(cause: impl fmt::Display) -> Self {
        Self { cause: cause.to_string(), refused: false }
    }

    pub fn refused(cause: impl fmt::Display) -> Self {
        Self { cause: cause.to_string(), refused: true }
    }

    /// Says what was being tried, as in "cannot write to Redis at db:6379".
    #[cfg(any(feature = "kafka", feature = "redis", feature = "sql"))]
    pub fn of(self, attempt: impl fmt::Display) -> Self {
        Self { cause: format!("{attempt}: {}", self.cause), ..self }
    }

    /// On a cluster even a refusal is waited out, since someone can mend it on the server. A local
    /// run has someone watching, and ends.
    pub fn raise(&self, context: &Context) -> Error {
        if self.refused {
            context.halt_local_run(&self.cause);
        }
        Error::outage(&self.cause)
    }
}

/// Runs a connection check, whatever it may block on, for no longer than a check may take.
#[cfg(any(
    feature = "kafka",
    feature = "parquet",
    feature = "redis",
    feature = "s3",
    feature = "sql"
))]
pub(crate) fn probe(
    check: impl FnOnce() -> Result<String, ServiceError> + Send + 'static,
) -> Option<Result<String, String>> {
    let (sender, answer) = std::sync::mpsc::channel();
    std::thread::spawn(move || sender.send(check()));
    let limit = crate::kind::CONNECT_TIMEOUT;
    Some(match answer.recv_timeout(limit) {
        Ok(outcome) => outcome.map_err(|failure| failure.cause),
        Err(_) => Err(format!("the server did not answer within {limit:?}")),
    })
}

/// Reads a URL with one of `schemes`. No error quotes it.
#[cfg(any(feature = "redis", feature = "sql"))]
pub(crate) fn parse_url(url: &Credential, schemes: &[&str]) -> Result<url::Url, String> {
    const HINT: &str = "give a password with special characters as `password`";
    let url =
        url::Url::parse(url.0.trim()).map_err(|why| format!("it is no URL ({why}); {HINT}"))?;
    if !schemes.contains(&url.scheme()) {
        return Err(format!("it must start with `{}://`", schemes.join("://` or `")));
    }
    // Part of a password has ended up elsewhere, from where an error could show it.
    if url.fragment().is_some() || url[url::Position::BeforePath..].contains('@') {
        return Err(format!("it has a stray `@` or `#`; {HINT}"));
    }
    if !url.has_host() {
        return Err("it names no host".into());
    }
    Ok(url)
}

/// Checks that `parse` reads a URL, unless a secret is yet to be filled in.
#[cfg(any(feature = "redis", feature = "sql"))]
pub(crate) fn check_url<T>(
    url: &Credential,
    scheme: &str,
    parse: impl Fn(&Credential) -> Result<T, String>,
) -> Result<(), crate::kind::OptionError> {
    if url.0.contains("${secret:") {
        return Ok(());
    }
    let example = format!("write it as `{scheme}://USER@HOST:PORT/DATABASE`");
    parse(url).map(drop).map_err(|why| crate::kind::OptionError::at("url", why, example))
}

/// Appends text and bytes as they are, a timestamp in RFC 3339, and anything else as JSON.
#[cfg(any(feature = "kafka", feature = "redis", feature = "sql"))]
pub(crate) fn write_plain(value: storm_runtime::ValueRef<'_>, out: &mut Vec<u8>) {
    use storm_runtime::ValueRef;
    match value {
        ValueRef::String(text) => out.extend_from_slice(text.as_bytes()),
        ValueRef::Bytes(bytes) => out.extend_from_slice(bytes),
        ValueRef::Timestamp(time) => out.extend_from_slice(time.to_string().as_bytes()),
        other => other.write_json(out),
    }
}

#[cfg(all(test, feature = "sql"))]
mod tests {
    use super::*;

    #[test]
    fn a_password_that_breaks_its_url_is_not_shown() {
        for password in ["12/hunter2", "hunter2/x", "12?hunter2", "12#hunter2", "hunter2#"] {
            let url = Credential::from(format!("postgres://app:{password}@db/shop"));
            let why = parse_url(&url, &["postgres"]).unwrap_err();
            assert!(why.contains("as `password`") && !why.contains("hunter2"), "{why}");
            assert_eq!(format!("{url:?}"), "<hidden>");
        }
    }
}
