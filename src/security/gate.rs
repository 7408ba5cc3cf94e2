//! The one port of a node with a token, on which three kinds of connection arrive.
//!
//! Nodes and commands prove a token in the TLS handshake. Browsers and the like get HTTPS, if the
//! node has a certificate. Anything else is plain HTTP. Connections that have yet to prove a
//! token are limited in number and in time, whatever they are doing.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::serve::Listener;
use parking_lot::Mutex;
use rustix::net::sockopt;
use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use storm_runtime::internal::tls;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_rustls::LazyConfigAcceptor;

use super::token::{Access, ClusterToken};

/// How long a connection gets for the handshake and the head of its first request together.
const AUTHENTICATION_TIME: Duration = Duration::from_secs(10);
/// Past this many unauthenticated connections the oldest is closed, so that idle ones cannot keep a
/// true caller out.
const MAX_PENDING: usize = 256;
const MAX_PEM_BYTES: u64 = 1 << 20;
const PROBE_AFTER: Duration = Duration::from_secs(60);
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// The first byte of a TLS connection, with which no HTTP request starts.
const TLS_HANDSHAKE: u8 = 22;

#[derive(Clone)]
pub struct Gate {
    pub token: Arc<ClusterToken>,
    cluster: Arc<ServerConfig>,
    https: Option<Arc<ServerConfig>>,
}

/// How a connection reached the node.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Channel {
    /// TLS, whose handshake has proved a token.
    Proved(Access),
    /// HTTPS, or plain text that has not left this host.
    Private,
    /// Plain text from another host.
    Open,
}

/// A second handle to an unauthenticated socket, with which to close it.
type CloseHandle = Mutex<Option<std::net::TcpStream>>;

#[derive(Debug, Clone)]
pub(super) struct Client {
    pub channel: Channel,
    close_handle: Arc<CloseHandle>,
}

impl Client {
    /// Lifts the limits on a connection that has proved a token.
    pub fn mark_authenticated(&self) {
        self.close_handle.lock().take();
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

type Accepted = (Box<dyn Stream>, Client);

impl Gate {
    pub(super) fn new(token: ClusterToken, https: Option<ServerConfig>) -> Self {
        Self { cluster: token.server().into(), token: token.into(), https: https.map(Arc::new) }
    }

    /// Each connection comes with the `ConnectInfo` that its requests need.
    pub fn guard(
        self,
        socket: TcpListener,
        room_for_pending: usize,
    ) -> impl Listener<Addr: Clone + Sync> {
        let max_pending = room_for_pending.clamp(1, MAX_PENDING);
        GatedListener {
            gate: self,
            socket,
            opening: JoinSet::new(),
            pending: VecDeque::new(),
            max_pending,
        }
    }

    async fn open(self, socket: TcpStream, close_handle: Arc<CloseHandle>) -> io::Result<Accepted> {
        tune(&socket)?;
        let mut first = [0];
        socket.peek(&mut first).await?;
        if first != [TLS_HANDSHAKE] {
            let channel = plain_channel(socket.peer_addr()?, socket.local_addr()?);
            return Ok((Box::new(socket), Client { channel, close_handle }));
        }
        let start = LazyConfigAcceptor::new(Default::default(), socket).await?;
        let is_ours = start.client_hello().alpn().is_some_and(|it| it.eq([tls::PROTOCOL]));
        // With no certificate to show, the cluster's own rules turn a browser away with an alert.
        let config = self.https.filter(|_| !is_ours).unwrap_or(self.cluster);
        let stream = start.into_stream(config).await?;
        let key =
            stream.get_ref().1.peer_certificates().and_then(|it| tls::public_key(it.first()?));
        let access = key.and_then(|key| self.token.access_of_key(key));
        let client =
            Client { channel: access.map_or(Channel::Private, Channel::Proved), close_handle };
        if access.is_some() {
            client.mark_authenticated();
        }
        Ok((Box::new(stream), client))
    }
}

/// Readies an accepted connection. Without probes, one whose caller's host died would stay open.
pub fn tune(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, PROBE_AFTER)?;
    Ok(sockopt::set_tcp_keepintvl(socket, PROBE_INTERVAL)?)
}

fn plain_channel(from: SocketAddr, to: SocketAddr) -> Channel {
    let is_local = from.ip().to_canonical().is_loopback() || from.ip() == to.ip();
    if is_local { Channel::Private } else { Channel::Open }
}

struct GatedListener {
    gate: Gate,
    socket: TcpListener,
    opening: JoinSet<io::Result<Accepted>>,
    /// The unauthenticated connections, oldest first, each with its deadline.
    pending: VecDeque<(Instant, Weak<CloseHandle>)>,
    max_pending: usize,
}

impl GatedListener {
    fn start_handshake(&mut self, socket: TcpStream) -> io::Result<()> {
        self.pending.retain(|(_, close_handle)| {
            close_handle.upgrade().is_some_and(|it| it.lock().is_some())
        });
        if self.pending.len() >= self.max_pending {
            self.close_oldest();
        }
        let close_handle = Arc::new(Mutex::new(Some(socket.as_fd().try_clone_to_owned()?.into())));
        self.pending
            .push_back((Instant::now() + AUTHENTICATION_TIME, Arc::downgrade(&close_handle)));
        self.opening.spawn(self.gate.clone().open(socket, close_handle));
        Ok(())
    }

    fn close_oldest(&mut self) {
        let oldest = self.pending.pop_front().and_then(|(_, it)| it.upgrade()?.lock().take());
        // The shutdown fails only if the client has left.
        let _ = oldest.map(|socket| socket.shutdown(Shutdown::Both));
    }
}

impl Listener for GatedListener {
    type Io = Box<dyn Stream>;
    type Addr = Client;

    async fn accept(&mut self) -> Accepted {
        loop {
            let deadline = self.pending.front().map(|(deadline, _)| *deadline);
            // A connection that was closed keeps its descriptor until its task has ended.
            let has_room = self.opening.len() <= self.max_pending;
            let failure = tokio::select! {
                biased;
                Some(opened) = self.opening.join_next() => match opened.map_err(io::Error::from).flatten() {
                    Ok(accepted) => return accepted,
                    Err(error) => Some(error),
                },
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    self.close_oldest();
                    None
                }
                (socket, _) = Listener::accept(&mut self.socket), if has_room => {
                    self.start_handshake(socket).err()
                }
            };
            if let Some(error) = failure {
                // Anyone can cause these, so at the usual level they could fill the log.
                tracing::debug!("closed a connection: {error}");
            }
        }
    }

    fn local_addr(&self) -> io::Result<Client> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

pub(super) fn https(certificate: &Path, key: &Path) -> Result<ServerConfig, String> {
    let read = |path: &Path| {
        let mut bytes = Vec::new();
        match File::open(path).and_then(|it| it.take(MAX_PEM_BYTES + 1).read_to_end(&mut bytes)) {
            Ok(len) if len as u64 > MAX_PEM_BYTES => {
                Err(format!("{} is over the limit of {} MiB", path.display(), MAX_PEM_BYTES >> 20))
            }
            Ok(_) => Ok(storm_topology::secrets::decode(&bytes).unwrap_or_default()),
            Err(error) => Err(format!("cannot read {}: {error}", path.display())),
        }
    };
    // The parser's own errors quote lines of the file, which may be those of a key.
    let chain = CertificateDer::pem_slice_iter(read(certificate)?.as_bytes())
        .collect::<Result<Vec<_>, pem::Error>>()
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or(format!("--tls-cert {} holds no PEM certificate", certificate.display()))?;
    let private = PrivateKeyDer::from_pem_slice(read(key)?.as_bytes()).map_err(|_| {
        format!("{} holds no unencrypted PEM private key: name one with --tls-key", key.display())
    })?;
    let mut config = ServerConfig::builder_with_provider(tls::provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private))
        .map_err(|error| {
            let certificate = certificate.display();
            let key = key.display();
            match error {
                rustls::Error::InconsistentKeys(_) => {
                    format!("the key in {key} is not that of the certificate in {certificate}")
                }
                error => format!("cannot use {certificate} with the key in {key}: {error}"),
            }
        })?;
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(config)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_accepted_connection_is_probed_when_silent() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let _caller = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (socket, _) = listener.accept().await.unwrap();
        tune(&socket).unwrap();
        assert!(sockopt::socket_keepalive(&socket).unwrap());
    }

    #[test]
    fn plain_text_is_private_only_while_it_stays_on_the_host() {
        let channel =
            |from: &str, to: &str| plain_channel(from.parse().unwrap(), to.parse().unwrap());
        assert_eq!(channel("127.0.0.1:9", "127.0.0.2:80"), Channel::Private);
        assert_eq!(channel("[::ffff:127.0.0.1]:9", "[::ffff:127.0.0.2]:80"), Channel::Private);
        assert_eq!(channel("192.0.2.1:9", "192.0.2.1:80"), Channel::Private);
        assert_eq!(channel("192.0.2.2:9", "192.0.2.1:80"), Channel::Open);
    }
}
