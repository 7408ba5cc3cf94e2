//! A node's address, as flags, `storm.yaml` and peers give it.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

/// Where a node listens and a command looks, unless they are told otherwise.
pub const DEFAULT_PORT: u16 = 8080;

/// A host name or an IP address, and a port. It is safe to put in a URL.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    /// Without the brackets of an IPv6 address.
    pub host: String,
    pub port: u16,
}

impl Address {
    /// Reads `HOST:PORT`, or a host alone.
    pub fn with_default_port(text: &str, port: u16) -> Result<Self, String> {
        match text.trim().trim_matches(['[', ']']).parse::<Ipv6Addr>() {
            Ok(ip) => Ok(Self { host: ip.to_string(), port }),
            Err(_) if text.contains(':') => text.parse(),
            Err(_) => format!("{}:{port}", text.trim()).parse(),
        }
    }

    /// Whether it stands for every address of a machine, and so names none.
    pub fn is_wildcard(&self) -> bool {
        self.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || format!("{text:?} is not HOST:PORT, such as 127.0.0.1:8080 or [::1]:8080");
        let bare = text.trim().trim_start_matches("http://").trim_end_matches('/');
        let (host, port) = bare.rsplit_once(':').ok_or_else(wrong)?;
        let in_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_');
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(ip) => ip.parse::<Ipv6Addr>().map_err(|_| wrong())?.to_string(),
            None if (1..=253).contains(&host.len()) && host.chars().all(in_name) => {
                host.to_ascii_lowercase()
            }
            None => return Err(wrong()),
        };
        Ok(Self { host, port: port.parse().map_err(|_| wrong())? })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_cannot_smuggle_anything_into_a_url() {
        for text in ["", "a", ":1", "a:", "a:70000", "a/b:1", "u@a:1", "::1:80", "[a]:1", "a b:1"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
