//! What wraps a connection between workers: TLS on a cluster with a token. Without one, workers are
//! on loopback, and each makes sure that the other end is its own user's.

use std::io;

use tokio::net::TcpStream;

use super::{Wire, owner};

#[derive(Clone)]
pub(crate) enum LinkSecurity {
    Plain,
    #[cfg(feature = "tls")]
    Tls(tokio_rustls::TlsConnector, tokio_rustls::TlsAcceptor),
}

impl LinkSecurity {
    /// `key` is the one that all workers of the topology share.
    pub fn new(key: Option<&str>) -> Result<Self, String> {
        key.map_or(Ok(Self::Plain), Self::tls)
    }

    #[cfg(feature = "tls")]
    fn tls(key: &str) -> Result<Self, String> {
        use std::sync::Arc;
        let keys = crate::tls::KeyPair::new(&crate::tls::derive(key.as_bytes(), &["worker"]));
        let client = keys.client(keys.public());
        let server = keys.server(&[keys.public()]);
        Ok(Self::Tls(Arc::new(client).into(), Arc::new(server).into()))
    }

    #[cfg(not(feature = "tls"))]
    fn tls(_: &str) -> Result<Self, String> {
        Err(storm_topology::protocol::NEEDS_TLS.into())
    }

    pub(super) async fn connect(&self, socket: TcpStream) -> io::Result<Box<dyn Wire>> {
        socket.set_nodelay(true)?;
        match self {
            Self::Plain => {
                owner::check_callee(&socket)?;
                Ok(Box::new(socket))
            }
            #[cfg(feature = "tls")]
            Self::Tls(connector, _) => {
                let name = socket.peer_addr()?.ip().into();
                Ok(Box::new(connector.connect(name, socket).await.map_err(explain)?))
            }
        }
    }

    pub(super) async fn accept(&self, socket: TcpStream) -> io::Result<Box<dyn Wire>> {
        socket.set_nodelay(true)?;
        match self {
            Self::Plain => {
                owner::check_caller(&socket)?;
                Ok(Box::new(socket))
            }
            #[cfg(feature = "tls")]
            Self::Tls(_, acceptor) => Ok(Box::new(acceptor.accept(socket).await.map_err(explain)?)),
        }
    }
}

#[cfg(feature = "tls")]
fn explain(error: io::Error) -> io::Error {
    match crate::tls::Mismatch::behind(&error) {
        Some(_) => io::Error::other("it does not hold this topology's key"),
        None => error,
    }
}
