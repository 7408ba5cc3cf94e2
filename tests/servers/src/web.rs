//! A small web server on loopback, in this process, which answers in JSON.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

use crate::server::{PATIENCE, pem};

pub(crate) struct Request {
    pub method: String,
    pub path: String,
    /// The user and the password of basic authentication.
    pub login: Option<(String, String)>,
    pub body: String,
}

type Answer = dyn Fn(&Request) -> (u16, Value) + Send + Sync;

/// It stops when it is dropped.
pub struct WebServer {
    port: u16,
    /// With TLS, its certificate as PEM text.
    pub certificate: Option<String>,
    is_down: Arc<AtomicBool>,
    has_ended: Arc<AtomicBool>,
}

impl WebServer {
    pub(crate) fn start(has_tls: bool, answer: Arc<Answer>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (certificate, tls) = has_tls.then(self_signed).unzip();
        let server = Self {
            port: listener.local_addr().unwrap().port(),
            certificate,
            is_down: Arc::default(),
            has_ended: Arc::default(),
        };
        let is_down = server.is_down.clone();
        let has_ended = server.has_ended.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !has_ended.load(SeqCst)) {
                stream.set_read_timeout(Some(PATIENCE)).unwrap();
                // A client that hangs up has its own error to show.
                let _ = match &tls {
                    _ if is_down.load(SeqCst) => Ok(()),
                    None => serve(stream, &*answer),
                    Some(tls) => {
                        let connection = ServerConnection::new(tls.clone()).unwrap();
                        serve(StreamOwned::new(connection, stream), &*answer)
                    }
                };
            }
        });
        server
    }

    pub fn url(&self) -> String {
        let scheme = if self.certificate.is_some() { "https" } else { "http" };
        format!("{scheme}://127.0.0.1:{}", self.port)
    }

    /// While it is down, it hangs up on every client.
    pub fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, SeqCst);
    }
}

impl Drop for WebServer {
    fn drop(&mut self) {
        self.has_ended.store(true, SeqCst);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn self_signed() -> (String, Arc<ServerConfig>) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly")]
    let provider = rustls::crypto::ring::default_provider();
    let config = ServerConfig::builder_with_provider(provider.into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![made.cert.der().clone()], key.into()).unwrap();
    (pem("CERTIFICATE", made.cert.der()), Arc::new(config))
}

/// Answers one request.
fn serve(stream: impl Read + Write, answer: &Answer) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let head =
        stream.by_ref().lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head = head.collect::<io::Result<Vec<_>>>()?;
    let mut words = head.first().ok_or(io::ErrorKind::UnexpectedEof)?.split([' ', '?']);
    let headers = head.iter().filter_map(|line| line.split_once(": "));
    let headers: BTreeMap<_, _> =
        headers.map(|(name, value)| (name.to_lowercase(), value)).collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |it| it.parse().unwrap())];
    stream.read_exact(&mut body)?;
    let login = headers.get("authorization").and_then(|value| {
        let login = String::from_utf8(BASE64_STANDARD.decode(value.strip_prefix("Basic ")?).ok()?);
        login.ok()?.split_once(':').map(|(user, password)| (user.into(), password.into()))
    });
    let (status, body) = answer(&Request {
        method: words.next().unwrap_or_default().into(),
        path: words.next().unwrap_or_default().into(),
        login,
        body: String::from_utf8_lossy(&body).into(),
    });
    let body = body.to_string();
    let head = format!("content-type: application/json\r\ncontent-length: {}", body.len());
    let reply = format!("HTTP/1.1 {status} \r\nconnection: close\r\n{head}\r\n\r\n{body}");
    stream.get_mut().write_all(reply.as_bytes())?;
    stream.get_mut().flush()
}
