//! A JVM of ours, and the socket at which it makes its requests.
//!
//! The socket and the JVM's settings are in a folder that only this user can enter. A request is the
//! JSON that a connection brings, and its reply is the JSON that goes back.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::Child;
use tokio::signal::unix::{self, SignalKind, signal};
use tokio::sync::{mpsc, oneshot};

use super::requests::{Request, encode_reply};
use crate::Invalid;
use crate::java::toolchain::set_up_client;

const SOCKET_FILE: &str = "command";
/// A submit holds a topology's description and its serialized objects.
const MAX_REQUEST_BYTES: u64 = 128 << 20;

pub type Reply = oneshot::Sender<anyhow::Result<Value>>;

pub enum Event {
    Request(Request, Reply),
    Exited(ExitStatus),
}

/// Dropping it kills the JVM, and removes the folder.
pub struct Session {
    jvm: Child,
    requests: mpsc::Receiver<(Request, Reply)>,
    signals: Signals,
    /// Whether the user has asked the command to end.
    pub is_interrupted: bool,
    folder: TempDir,
}

/// The signals that end a command. From the making of this on, they no longer kill the process.
pub struct Signals([unix::Signal; 3]);

impl Signals {
    pub fn new() -> std::io::Result<Self> {
        let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
        let [interrupt, terminate, hangup] = kinds.map(signal);
        Ok(Self([interrupt?, terminate?, hangup?]))
    }

    pub async fn next(&mut self) {
        futures_util::future::select_all(self.0.iter_mut().map(|it| Box::pin(it.recv()))).await;
    }
}

pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// The status that a shell would show for the JVM.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8))
}

impl Session {
    /// Has `java` run one of our classes, whose only argument is a file with `settings`.
    pub fn start(
        mut java: Command,
        class_path: &[PathBuf],
        class: &str,
        settings: &Value,
    ) -> anyhow::Result<Self> {
        let signals = Signals::new()?;
        let folder = crate::temporary::private_folder("storm-jar-")?;
        let socket = folder.path().join(SOCKET_FILE);
        let listener = UnixListener::bind(&socket)
            .with_context(|| format!("cannot listen at {}: shorten TMPDIR", socket.display()))?;
        let (sender, requests) = mpsc::channel(1);
        tokio::spawn(async move {
            while let Ok((connection, _)) = listener.accept().await {
                tokio::spawn(serve(connection, sender.clone()));
            }
        });

        let settings_file = folder.path().join("settings.json");
        fs::write(&settings_file, settings.to_string())?;
        set_up_client(&mut java, class_path)?;
        java.arg(class).arg(settings_file);
        let jvm = tokio::process::Command::from(java).kill_on_drop(true).spawn();
        let jvm = jvm.context("cannot start java")?;
        Ok(Self { jvm, requests, signals, is_interrupted: false, folder })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Waits for what the JVM does next. Meanwhile a signal asks it to end, and a second one kills it.
    pub async fn next(&mut self) -> anyhow::Result<Event> {
        loop {
            tokio::select! {
                // Ctrl-C reaches the JVM too, whose end must then count as an interruption.
                biased;
                () = self.signals.next() => {
                    let signal = if self.is_interrupted { Signal::KILL } else { Signal::TERM };
                    self.is_interrupted = true;
                    if let Some(pid) = self.jvm.id().and_then(|pid| Pid::from_raw(pid as i32)) {
                        let _ = kill_process(pid, signal);
                    }
                }
                status = self.jvm.wait() => return Ok(Event::Exited(status?)),
                Some((request, reply)) = self.requests.recv() => {
                    return Ok(Event::Request(request, reply));
                }
            }
        }
    }
}

async fn serve(mut connection: UnixStream, requests: mpsc::Sender<(Request, Reply)>) {
    let answer = async {
        let mut bytes = Vec::new();
        (&mut connection).take(MAX_REQUEST_BYTES + 1).read_to_end(&mut bytes).await?;
        if bytes.len() as u64 > MAX_REQUEST_BYTES {
            tokio::io::copy(&mut connection, &mut tokio::io::sink()).await?;
            let limit = MAX_REQUEST_BYTES >> 20;
            let cause = format!("the topology's objects are over the limit of {limit} MiB");
            return Err(Invalid(cause).into());
        }
        let request = serde_json::from_slice(&bytes).map_err(|error| Invalid(error.to_string()))?;
        let (reply, answer) = oneshot::channel();
        let _ = requests.send((request, reply)).await;
        answer.await.context("the command is ending")?
    };
    let reply = encode_reply(answer.await);
    // A JVM that has gone needs no answer.
    let _ = connection.write_all(reply.to_string().as_bytes()).await;
}
