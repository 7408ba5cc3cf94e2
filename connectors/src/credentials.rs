//! Passwords and certificates, which every connector spells alike and none prints.

use std::fmt;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

/// Text that may hold a password, and so is never printed.
#[derive(Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline, description = "")]
pub struct Credential(pub(crate) String);

impl<T: Into<String>> From<T> for Credential {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

/// Each value is PEM text, or the path of a PEM file from the resources folder.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("type" = ["boolean", "object"]))]
#[non_exhaustive]
pub struct Tls {
    /// The certificates to trust. The system's by default.
    pub ca: Option<String>,
    /// This client's certificate chain, for a server that asks for one.
    pub certificate: Option<String>,
    /// The private key of `certificate`, unencrypted.
    pub key: Option<Credential>,
}

/// Reads the option `tls`, in which `true` stands for the defaults.
pub(crate) fn tls<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Tls>, D::Error> {
    use serde::de::Error;
    use serde_json::Value;
    let tls = match Value::deserialize(from)? {
        Value::Null | Value::Bool(false) => return Ok(None),
        Value::Bool(true) => Tls::default(),
        map @ Value::Object(_) => Tls::deserialize(map).map_err(Error::custom)?,
        _ => return Err(Error::custom("it must be true, false, or a map with a key such as `ca`")),
    };
    if tls.certificate.is_some() != tls.key.is_some() {
        return Err(Error::custom("`certificate` and `key` go together"));
    }
    Ok(Some(tls))
}

/// The texts that a [`Tls`] names.
pub(crate) struct Pem {
    pub ca: Option<String>,
    /// The certificate chain and its key.
    pub identity: Option<(String, String)>,
}

impl Tls {
    pub(crate) fn load(&self, resources: &Path) -> Result<Pem, String> {
        const BEGIN: &str = "-----BEGIN ";
        let read = |option: &str, value: &str| {
            // A mangled key would be taken for a path, so the path is not shown.
            let refused = |why: &dyn fmt::Display| format!("`tls.{option}` {why}");
            let text = match value.contains(BEGIN) {
                true => value.into(),
                false => std::fs::read(resources.join(value))
                    .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
                    .map_err(|error| refused(&format_args!("cannot be read: {error}")))?,
            };
            let start = text.find(BEGIN).ok_or_else(|| refused(&"is not in PEM form"))?;
            Ok::<_, String>(text[start..].to_string())
        };
        let identity = match (&self.certificate, &self.key) {
            (Some(chain), Some(key)) => Some((read("certificate", chain)?, read("key", &key.0)?)),
            (None, None) => None,
            _ => return Err("`tls.certificate` and `tls.key` go together".into()),
        };
        Ok(Pem { ca: self.ca.as_deref().map(|ca| read("ca", ca)).transpose()?, identity })
    }
}

/// Gives the same cryptography as the links between nodes have.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly")]
pub(crate) fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
