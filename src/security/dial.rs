//! How commands and nodes call a node. With a token they never fall back to plain text.

use std::io;
use std::sync::Arc;

use reqwest::{Client, ClientBuilder, Method, RequestBuilder, Url};
use storm_runtime::internal::check_listener;
use storm_runtime::internal::tls::{self, Mismatch};

use super::Token;
use super::access::ACCESS_HEADER;
use super::own_user::{NO_ACCESS, OTHER_USER};

pub struct Dialer {
    http: Client,
    scheme: &'static str,
}

impl Dialer {
    pub fn new(token: Option<&Token>, builder: ClientBuilder) -> reqwest::Result<Self> {
        // reqwest wants a crypto provider even for plain text. This fails only if there is one
        // already.
        let _ = Arc::unwrap_or_clone(tls::provider()).install_default();
        let builder = builder.no_proxy().http1_only().redirect(reqwest::redirect::Policy::none());
        let (builder, scheme) = match token {
            Some(token) => (builder.tls_backend_preconfigured(token.client()), "https"),
            None => (builder.tls_certs_only([]), "http"),
        };
        Ok(Self { http: builder.build()?, scheme })
    }

    pub fn request(&self, method: Method, address: &str, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}://{address}{path}", self.scheme))
    }
}

/// Fails if a node with no token is about to call a port that another user has taken.
pub async fn check_node(url: &Url) -> io::Result<()> {
    if url.scheme() == "https" {
        return Ok(());
    }
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let port = url.port_or_known_default().unwrap_or_default();
    let addresses = tokio::net::lookup_host((host, port)).await?;
    addresses.filter(|it| it.ip().to_canonical().is_loopback()).try_for_each(check_listener)
}

/// What to tell the user, if a request failed because the two ends' tokens or users differ.
pub fn mismatch(outcome: &reqwest::Result<reqwest::Response>) -> Option<&'static str> {
    match outcome {
        Ok(response) if response.headers().get(ACCESS_HEADER).is_some_and(|it| it == NO_ACCESS) => {
            Some(OTHER_USER)
        }
        Ok(response) => (response.headers().contains_key(reqwest::header::WWW_AUTHENTICATE))
            .then_some("it needs the cluster's token: give --token-file, or set STORM_TOKEN_FILE"),
        Err(error) => Some(match Mismatch::behind(error)? {
            Mismatch::OtherKey => "it has a different token from the one in --token-file",
            Mismatch::Plain => {
                "it has no token, and --token-file gives one here: give it to both or to neither"
            }
        }),
    }
}
