//! Serves HTTP on accepted connections, and closes idle ones, so that clients cannot take the file
//! descriptors that the node needs for its files, its workers and its peers.

use std::collections::HashMap;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, BodyDataStream};
use axum::extract::ConnectInfo;
use axum::serve::Listener;
use futures_util::StreamExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;
use tokio::task::{Id, JoinSet};
use tokio::time::timeout;

/// A connection is closed if the head of its next request has not come within this time.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// A request fails if its body is silent for this long. Uploads have a shorter limit of their own.
const BODY_STALL_TIMEOUT: Duration = Duration::from_secs(40);
/// The limit is no higher because workers inherit it, and some
/// programs close every possible descriptor as they start.
const WANTED_DESCRIPTORS: u64 = 65_536;
const MAX_CONNECTIONS: u64 = 8192;
/// A connection that takes longer than this to close has a request under way.
const CLOSING_WAIT: Duration = Duration::from_millis(20);

/// Raises the soft limit on open files, as far as the hard limit allows.
pub fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(WANTED_DESCRIPTORS);
    if limit.current.is_some_and(|current| current < wanted)
        && let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit })
    {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}

/// Connections get a quarter of the descriptors, since a request may open a file or call a peer.
pub fn max_connections() -> usize {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (descriptors / 4).clamp(1, MAX_CONNECTIONS) as usize
}

/// Dropping this closes the connection, once any request under way has been answered.
struct Connection {
    /// When its latest request came, or else when it was accepted.
    last_used: Arc<Mutex<Instant>>,
    _keep_open: oneshot::Sender<()>,
}

#[derive(Default)]
struct Connections {
    tasks: JoinSet<()>,
    /// The connections that have not been told to close, by their tasks.
    open: HashMap<Id, Connection>,
}

/// Gives each request the `ConnectInfo` that `identify` made of its connection. Ends once `closing`
/// has, and the requests under way have been answered.
pub async fn serve<L: Listener, Caller: Clone + Send + Sync + 'static>(
    mut listener: L,
    identify: impl Fn(&L::Io, L::Addr) -> Caller,
    routes: Router,
    closing: impl Future<Output = ()>,
) {
    let mut connections = Connections::default();
    let accepting = async {
        loop {
            let (stream, address) = listener.accept().await;
            let caller = identify(&stream, address);
            connections.make_room().await;
            connections.add(stream, caller, routes.clone());
        }
    };
    tokio::select! {
        () = closing => {}
        () = accepting => {}
    }
    drop(listener);
    connections.open.clear();
    while connections.tasks.join_next().await.is_some() {}
}

impl Connections {
    fn add(
        &mut self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        caller: impl Clone + Send + Sync + 'static,
        routes: Router,
    ) {
        let last_used = Arc::new(Mutex::new(Instant::now()));
        let used = last_used.clone();
        let routes = TowerToHyperService::new(routes);
        let service = service_fn(move |mut request: hyper::Request<Incoming>| {
            *used.lock() = Instant::now();
            request.extensions_mut().insert(ConnectInfo(caller.clone()));
            routes.call(request.map(with_stall_timeout))
        });
        let (keep_open, closing) = oneshot::channel::<()>();
        let task = self.tasks.spawn(async move {
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
            let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
            // A connection fails only through its client, which has then gone.
            tokio::select! {
                biased;
                _ = connection.as_mut() => return,
                _ = closing => connection.as_mut().graceful_shutdown(),
            }
            let _ = connection.await;
        });
        self.open.insert(task.id(), Connection { last_used, _keep_open: keep_open });
    }

    /// Closes the connections that were used longest ago, until there is room for one more.
    async fn make_room(&mut self) {
        while let Some(ended) = self.tasks.try_join_next_with_id() {
            self.forget(ended);
        }
        while self.tasks.len() >= max_connections() {
            let oldest = self.open.iter().min_by_key(|(_, it)| *it.last_used.lock());
            if let Some(oldest) = oldest.map(|(id, _)| *id) {
                self.open.remove(&oldest);
            }
            if let Ok(Some(ended)) = timeout(CLOSING_WAIT, self.tasks.join_next_with_id()).await {
                self.forget(ended);
            }
        }
    }

    fn forget(&mut self, ended: Result<(Id, ()), tokio::task::JoinError>) {
        self.open.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
    }
}

fn with_stall_timeout(body: Incoming) -> Body {
    let next = |mut chunks: BodyDataStream| async move {
        let chunk = timeout(BODY_STALL_TIMEOUT, chunks.next()).await?;
        let chunk = chunk.transpose().map_err(io::Error::other)?;
        io::Result::Ok(chunk.map(|chunk| (chunk, chunks)))
    };
    Body::from_stream(futures_util::stream::try_unfold(Body::new(body).into_data_stream(), next))
}
