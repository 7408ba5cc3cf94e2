//! Reads a database URL as libpq does: it may name several hosts, and say how to use TLS.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

use super::statement::Dialect;
use crate::credentials::{Credential, Tls};
use crate::service::parse_url;

pub const SCHEMES: &[&str] = &["postgres", "postgresql", "mysql", "mariadb"];

/// The `sslmode` of a URL.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyFull,
}

pub struct Address {
    pub dialect: Dialect,
    /// A URL for each host, with the parameters that the client library is to read.
    pub hosts: Vec<Url>,
    pub ssl_mode: SslMode,
    /// The files that `sslrootcert`, `sslcert` and `sslkey` name.
    pub files: Tls,
}

impl Address {
    /// Reads `url`. No error quotes it.
    pub fn parse(url: &Credential) -> Result<Self, String> {
        let text = url.0.trim();
        let (scheme, rest) = text.split_once("://").unwrap_or(("none", text));
        let (authority, tail) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let (user, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let (path, query) = tail.split_once('?').unwrap_or((tail, ""));
        // This refuses a password that has spilled over, before any part of it is taken for a host.
        let checked = parse_url(&format!("{scheme}://{user}host{tail}").into(), SCHEMES)?;
        let is_postgres = checked.scheme().starts_with("postgres");

        let (mut names, mut ports): (Vec<_>, Vec<_>) = hosts.split(',').map(split_port).unzip();
        let mut ssl_mode = SslMode::Prefer;
        let mut trusts_system = false;
        let mut files = Tls::default();
        let mut passed_on = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            // The library would quote it, and it may be the end of a password.
            let (name, value) = pair.split_once('=').ok_or("it has a parameter with no `=`")?;
            let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
            match name.to_ascii_lowercase().replace(['_', '-'], "").as_str() {
                "host" => names = value.split(',').map(encode_host).collect(),
                "port" => ports = value.split(',').map(String::from).collect(),
                "sslmode" | "ssl" => ssl_mode = SslMode::parse(&value)?,
                "sslrootcert" if value == "system" => trusts_system = true,
                "sslrootcert" | "sslca" => files.ca = Some(value),
                "sslcert" => files.certificate = Some(value),
                "sslkey" => files.key = Some(value.into()),
                "gssencmode" if value != "require" => {}
                // A sink always looks for a server that takes writes, and always speaks UTF-8.
                "targetsessionattrs" | "clientencoding" | "charset" => {}
                "sslsni" | "sslcompression" | "fallbackapplicationname" => {}
                "keepalivescount" => passed_on.push(format!("keepalives_retries={value}")),
                _ => passed_on.push(pair.to_owned()),
            }
        }
        if ports.len() == 1 {
            ports.resize(names.len(), ports[0].clone());
        }
        if ports.len() != names.len() {
            return Err("it must have one port, or one for each host".into());
        }
        if names.iter().any(String::is_empty) {
            return Err("it names no host".into());
        }
        let query = passed_on.join("&");
        let single = |(name, port): (&String, &String)| {
            let text = format!("{scheme}://{user}{name}:{port}{path}?{query}");
            parse_url(&text.trim_end_matches('?').into(), SCHEMES)
        };
        Ok(Self {
            dialect: if is_postgres { Dialect::Postgres } else { Dialect::MySql },
            hosts: names.iter().zip(&ports).map(single).collect::<Result<_, _>>()?,
            ssl_mode: if trusts_system { SslMode::VerifyFull } else { ssl_mode },
            files,
        })
    }
}

impl SslMode {
    fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().replace('_', "-").as_str() {
            "disable" | "disabled" | "false" => Ok(Self::Disable),
            "allow" | "prefer" | "preferred" => Ok(Self::Prefer),
            "require" | "required" | "verify-ca" | "true" => Ok(Self::Require),
            "verify-full" | "verify-identity" => Ok(Self::VerifyFull),
            _ => Err("its SSL mode must be `disable`, `prefer`, `require` or `verify-full`".into()),
        }
    }
}

/// Splits `HOST:PORT`. The port is empty if there is none.
fn split_port(host: &str) -> (String, String) {
    let parts = host.rsplit_once(':').filter(|_| !host.ends_with(']'));
    let (name, port) = parts.unwrap_or((host, ""));
    (name.into(), port.into())
}

/// Spells the value of a `host` parameter as it would stand after the `@`.
fn encode_host(host: &str) -> String {
    if host.starts_with('/') {
        utf8_percent_encode(host, NON_ALPHANUMERIC).to_string()
    } else if host.contains(':') {
        format!("[{host}]")
    } else {
        host.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_gets_a_url_of_its_own() {
        for (url, hosts) in [
            ("postgres://u:a,b@h1:1,h2/d", "postgres://u:a,b@h1:1/d postgres://u:a,b@h2/d"),
            (
                "postgres://[::1],[::2]:2/d?sslmode=prefer",
                "postgres://[::1]/d postgres://[::2]:2/d",
            ),
            ("postgres:///d?host=a,b&port=7", "postgres://a:7/d postgres://b:7/d"),
            ("postgres://u@/d?host=/run/pg&options=x", "postgres://u@%2Frun%2Fpg/d?options=x"),
            ("mysql://u@h/d?ssl-mode=VERIFY_CA&ssl-ca=ca.pem", "mysql://u@h/d"),
        ] {
            let found = Address::parse(&url.into()).unwrap().hosts;
            assert_eq!(found.iter().map(Url::as_str).collect::<Vec<_>>().join(" "), hosts);
        }
    }

    #[test]
    fn no_error_shows_a_password() {
        for url in [
            "postgres://app:hunter2,x/y@h1,h2/shop",
            "postgres://app:1?sslrootcert=hunter2@db/shop",
            "postgres://app:hunter2/shop",
            "postgres://db/shop?password=a&hunter2",
            "host=db password=hunter2",
        ] {
            let why = Address::parse(&url.into()).map(drop).unwrap_err();
            assert!(!why.contains("hunter2"), "{why}");
        }
    }
}
