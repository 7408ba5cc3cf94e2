//! What every client of a web service shares: certificates, proxies and the wording of failures.

use std::path::Path;

use reqwest::{Certificate, ClientBuilder, Identity, Url};

use crate::credentials::{self, Tls};

/// Sets up a client for the server of `origin`.
pub fn client_for(
    origin: &Url,
    tls: Option<&Tls>,
    resources: &Path,
) -> Result<ClientBuilder, String> {
    // This fails only if the process has chosen a provider already.
    let _ = credentials::crypto().install_default();
    let mut builder = reqwest::Client::builder()
        .user_agent("storm-node")
        .http1_only()
        // A redirect would take the record, and perhaps a credential, somewhere else.
        .redirect(reqwest::redirect::Policy::none());
    let host = origin.host_str().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback()) {
        builder = builder.no_proxy();
    }
    match tls {
        Some(tls) => with_certificates(builder, tls, resources),
        // A machine with no roots of trust must still be able to speak plain HTTP.
        None if origin.scheme() == "http" => Ok(builder.tls_certs_only([])),
        None => Ok(builder),
    }
}

/// Why a request failed, without its URL.
pub fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

fn with_certificates(
    mut builder: ClientBuilder,
    tls: &Tls,
    resources: &Path,
) -> Result<ClientBuilder, String> {
    let pem = tls.load(resources)?;
    if let Some(ca) = pem.ca {
        let roots = Certificate::from_pem_bundle(ca.as_bytes()).ok().filter(|it| !it.is_empty());
        builder = builder.tls_certs_only(roots.ok_or("`tls.ca` holds no certificate")?);
    }
    if let Some((chain, key)) = pem.identity {
        let identity = Identity::from_pem(format!("{chain}\n{key}").as_bytes());
        let unusable = "`tls` needs a certificate and its unencrypted private key";
        builder = builder.identity(identity.map_err(|_| unusable)?);
    }
    Ok(builder)
}
