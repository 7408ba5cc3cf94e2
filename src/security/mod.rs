//! Who may talk to a cluster. It is whoever holds its [`Token`] or, with none, the node's own user.
//! `docs/security.md` says how.

mod access;
mod dial;
mod gate;
mod own_user;
mod token;
mod withheld;

use std::path::PathBuf;

pub use access::{READ_ONLY, require_token};
pub use dial::{Dialer, check_node, mismatch};
pub use gate::Gate;
pub use own_user::{Caller, require_own_user};
pub use token::{ClusterToken, Token};
pub use withheld::{drop_daemon_secrets, withheld_keys, withhold_keys};

use crate::Invalid;

#[derive(Debug, Default, clap::Args)]
#[group(id = "security")]
#[command(next_help_heading = "Security options")]
pub struct Args {
    /// Holds the cluster's token, as `storm-node token` writes it. Needed beyond loopback
    #[arg(long, env = "STORM_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A PEM certificate chain, with which the node serves HTTPS to browsers, curl and Prometheus
    #[arg(long, env = "STORM_TLS_CERT", value_name = "FILE", requires = "token_file")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key [default: the one in the --tls-cert file]
    #[arg(long, env = "STORM_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl Args {
    /// Reads the token and the certificate. A node with no token has no gate.
    pub fn load(&self) -> Result<Option<Gate>, Invalid> {
        let Some(file) = &self.token_file else { return Ok(None) };
        let token = ClusterToken::read(file)?;
        token::warn_if_exposed(file);
        let certificate = self.tls_cert.as_deref();
        let https = certificate.map(|it| gate::https(it, self.tls_key.as_deref().unwrap_or(it)));
        Ok(Some(Gate::new(token, https.transpose().map_err(Invalid)?)))
    }
}
