//! The listening side of the HTTP spout. A post waits in a queue for the spout, and then for its acks.
//!
//! A post that the spout has not begun on can be taken back, so a 429 means that none of it went in.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::Waker;
use std::time::Duration;

use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use serde_json::json;
use subtle::ConstantTimeEq;
use tokio::runtime::Runtime;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::timeout;

use super::claim::{self, Listener};

/// The limit on a body, both as it is sent and once it is unpacked.
pub const MAX_BODY_BYTES: usize = 16 << 20;

/// The bodies that a task holds, from their first byte until they are answered.
const MAX_HELD_BYTES: usize = 64 << 20;
const MAX_CONNECTIONS: usize = 512;
const MAX_HEADER_BYTES: usize = 32 << 10;

/// How much of a body is unpacked before other connections get a turn.
const UNPACK_BYTES: u64 = 64 << 10;

/// How long a post may wait for the spout to begin on it.
const QUEUE_TIME: Duration = Duration::from_secs(1);

/// How long a client may take over its headers, and again over its body.
const READ_TIME: Duration = Duration::from_secs(30);

pub struct Post {
    number: u64,
    pub body: Vec<u8>,
    pub from: IpAddr,
    pub reply: oneshot::Sender<PostCounts>,
    pub room: OwnedSemaphorePermit,
}

#[derive(Debug, Default)]
pub struct PostCounts {
    pub accepted: u64,
    pub rejected: u64,
    /// Those of the first few rejects.
    pub causes: Vec<String>,
}

pub struct PostQueue {
    pub posts: Mutex<VecDeque<Post>>,
    pub is_active: AtomicBool,
    numbers: AtomicU64,
    room: Arc<Semaphore>,
    token: Option<String>,
    waker: Waker,
}

type Refusal = (StatusCode, &'static str);

const BUSY: Refusal =
    (StatusCode::TOO_MANY_REQUESTS, "the topology is behind, and took none of it");
const TOO_LARGE: Refusal = (StatusCode::PAYLOAD_TOO_LARGE, "a body may have 16 MiB once unpacked");
const STOPPED: Refusal =
    (StatusCode::SERVICE_UNAVAILABLE, "the spout stopped before it was acked: send it again");

/// Serves until the runtime is shut down. Tasks that give the same `owner` share the port.
pub fn start(
    address: SocketAddr,
    owner: Option<&str>,
    token: Option<String>,
    waker: Waker,
) -> io::Result<(Runtime, Arc<PostQueue>)> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(1).thread_name("http").enable_all().build()?;
    let listener = {
        let _entered = runtime.enter();
        claim::listen(address, owner)?
    };
    tracing::info!("taking posts at http://{}", listener.socket.local_addr()?);
    let room = Arc::new(Semaphore::new(MAX_HELD_BYTES));
    let queue = Arc::new(PostQueue {
        posts: Default::default(),
        is_active: Default::default(),
        numbers: Default::default(),
        room,
        token,
        waker,
    });
    runtime.spawn(accept(listener, queue.clone()));
    Ok((runtime, queue))
}

async fn accept(listener: Listener, queue: Arc<PostQueue>) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((stream, from)) = listener.socket.accept().await else {
            // Most likely out of file descriptors, which a moment may mend.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let queue = queue.clone();
        tokio::spawn(async move {
            let service = hyper::service::service_fn(|request| async {
                Ok::<_, Infallible>(respond(queue.take(request, from.ip()).await))
            });
            let mut server = hyper::server::conn::http1::Builder::new();
            server
                .timer(TokioTimer::new())
                .header_read_timeout(READ_TIME)
                .max_buf_size(MAX_HEADER_BYTES);
            // A broken connection is its client's business.
            let _ = server.serve_connection(TokioIo::new(stream), service).await;
            drop(permit);
        });
    }
}

impl PostQueue {
    async fn take(&self, request: Request<Incoming>, from: IpAddr) -> Result<PostCounts, Refusal> {
        self.admit(&request)?;
        let (body, room) = self.receive(request).await?;
        let (reply, mut answer) = oneshot::channel();
        let number = self.numbers.fetch_add(1, Relaxed);
        self.posts.lock().push_back(Post { number, body, from, reply, room });
        let queued = Queued { queue: self, number };
        self.waker.wake_by_ref();
        match timeout(QUEUE_TIME, &mut answer).await {
            Ok(counts) => counts.map_err(|_| STOPPED),
            Err(_) if !queued.withdraw() => answer.await.map_err(|_| STOPPED),
            Err(_) if self.is_active.load(Relaxed) => Err(BUSY),
            Err(_) => Err((StatusCode::SERVICE_UNAVAILABLE, "the topology is not active")),
        }
    }

    fn admit(&self, request: &Request<Incoming>) -> Result<(), Refusal> {
        let headers = request.headers();
        if let Some(token) = &self.token {
            let given =
                headers.get(header::AUTHORIZATION).and_then(|it| it.to_str().ok()?.split_once(' '));
            let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
            if !given.is_some_and(|(_, given)| {
                given.trim().as_bytes().ct_eq(token.trim().as_bytes()).into()
            }) {
                return Err((
                    StatusCode::UNAUTHORIZED,
                    "send `Authorization: Bearer` and the token",
                ));
            }
        } else if headers.contains_key(header::ORIGIN) {
            // A browser lets any page post to loopback.
            return Err((
                StatusCode::FORBIDDEN,
                "a web page may post only to a spout with a `token`",
            ));
        }
        if request.method() != Method::POST && request.method() != Method::PUT {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "use POST"));
        }
        let kind = headers.get(header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
        if kind.get(..10).is_some_and(|start| start.eq_ignore_ascii_case(b"multipart/")) {
            let why = "send the records as the body itself, and not as a part of a form";
            return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, why));
        }
        Ok(())
    }

    /// The body once it is unpacked, and the room that it takes.
    async fn receive(
        &self,
        request: Request<Incoming>,
    ) -> Result<(Vec<u8>, OwnedSemaphorePermit), Refusal> {
        let packing = Packing::of(request.headers())?;
        let slow = (StatusCode::REQUEST_TIMEOUT, "the body took too long to come");
        let (body, room) =
            timeout(READ_TIME, self.read(request.into_body())).await.map_err(|_| slow)??;
        match packing {
            Packing::Deflate => self.unpack(ZlibDecoder::new(&*body)).await,
            Packing::Gzip => self.unpack(MultiGzDecoder::new(&*body)).await,
            // A gzipped file may be posted as it is.
            Packing::Plain if body.starts_with(b"\x1f\x8b") => {
                self.unpack(MultiGzDecoder::new(&*body)).await
            }
            Packing::Plain => Ok((body, room)),
        }
    }

    async fn read(&self, mut from: Incoming) -> Result<(Vec<u8>, OwnedSemaphorePermit), Refusal> {
        let mut body = Vec::new();
        let mut room = self.reserve(0);
        let mut length = 0;
        if from.size_hint().lower() > MAX_BODY_BYTES as u64 {
            return Err(TOO_LARGE);
        }
        // A body with no room is still read to its end, so that its client gets to see the 429.
        while let Some(frame) = from.frame().await {
            let frame = frame.map_err(|_| (StatusCode::BAD_REQUEST, "the body is cut short"))?;
            let Some(bytes) = frame.data_ref() else { continue };
            length += bytes.len();
            if length > MAX_BODY_BYTES {
                return Err(TOO_LARGE);
            }
            if let (Some(held), Some(more)) = (&mut room, self.reserve(bytes.len())) {
                held.merge(more);
                body.extend_from_slice(bytes);
            } else {
                body = Vec::new();
                room = None;
            }
        }
        Ok((body, room.ok_or(BUSY)?))
    }

    async fn unpack(
        &self,
        mut from: impl Read,
    ) -> Result<(Vec<u8>, OwnedSemaphorePermit), Refusal> {
        let damaged = (StatusCode::BAD_REQUEST, "the compressed body is damaged or cut short");
        let mut body = Vec::new();
        let mut room = self.reserve(0).ok_or(BUSY)?;
        loop {
            let piece = from.by_ref().take(UNPACK_BYTES).read_to_end(&mut body);
            match piece.map_err(|_| damaged)? {
                0 => return Ok((body, room)),
                _ if body.len() > MAX_BODY_BYTES => return Err(TOO_LARGE),
                length => room.merge(self.reserve(length).ok_or(BUSY)?),
            }
            tokio::task::yield_now().await;
        }
    }

    fn reserve(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.room.clone().try_acquire_many_owned(bytes as u32).ok()
    }
}

/// How a body says that it is compressed.
enum Packing {
    Plain,
    Gzip,
    Deflate,
}

impl Packing {
    fn of(headers: &HeaderMap) -> Result<Self, Refusal> {
        let named = headers.get(header::CONTENT_ENCODING);
        match named.map(|name| name.as_bytes().to_ascii_lowercase()).as_deref() {
            None | Some(b"identity") => Ok(Self::Plain),
            Some(b"gzip" | b"x-gzip") => Ok(Self::Gzip),
            Some(b"deflate") => Ok(Self::Deflate),
            Some(_) => Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, "send the body plain or gzipped")),
        }
    }
}

/// Takes its post out of the queue when its client goes away.
struct Queued<'a> {
    queue: &'a PostQueue,
    number: u64,
}

impl Queued<'_> {
    /// Whether the spout had not begun on it.
    fn withdraw(&self) -> bool {
        let mut posts = self.queue.posts.lock();
        posts
            .iter()
            .position(|post| post.number == self.number)
            .and_then(|at| posts.remove(at))
            .is_some()
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.withdraw();
    }
}

fn respond(outcome: Result<PostCounts, Refusal>) -> Response<String> {
    let (status, body) = match outcome {
        Ok(PostCounts { accepted, rejected: 0, .. }) => {
            (StatusCode::OK, json!({ "accepted": accepted }))
        }
        Ok(PostCounts { accepted, rejected, causes }) => (
            StatusCode::UNPROCESSABLE_ENTITY,
            json!({ "accepted": accepted, "rejected": rejected, "causes": causes }),
        ),
        Err((status, why)) => (status, json!({ "error": why })),
    };
    let mut response = Response::new(format!("{body}\n"));
    *response.status_mut() = status;
    let more = match status.as_u16() {
        401 => Some((header::WWW_AUTHENTICATE, "Bearer")),
        405 => Some((header::ALLOW, "POST, PUT")),
        429 | 503 => Some((header::RETRY_AFTER, "1")),
        _ => None,
    };
    for (name, value) in more.into_iter().chain([(header::CONTENT_TYPE, "application/json")]) {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
