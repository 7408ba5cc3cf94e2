//! A worker's host, from its start to its exit, and the control connection between the two.
//!
//! The host dials a private socket once for control, and once for each twin. Each connection begins
//! with four bytes: the first task of the twin's executor, or zero for control. Control messages
//! are lines of JSON. The end of the control connection tells the host to exit, so it never
//! outlives its worker.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Permissions;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use serde::Deserialize;
use serde_json::{Value, json};
use storm_topology::layout::TaskId;
use storm_topology::protocol::MAX_LINE_BYTES;

use super::{HostLaunch, HostSite, Launcher, calls, description};
use crate::Error;
use crate::engine::watch::monitor::Monitor;
use crate::engine::worker_shared::WorkerShared;
use crate::program::logging;

/// How long a host may take to make its connections.
const START_TIME: Duration = Duration::from_secs(120);
/// How often a wait looks whether the worker is stopping, or the log levels have changed.
const POLL: Duration = Duration::from_millis(20);
const LEVELS_POLL: Duration = Duration::from_millis(250);
/// How long the last output of a host that has exited may take. Its children may hold the pipes open.
const LAST_OUTPUT_TIME: Duration = Duration::from_millis(500);
/// Longer lines of output are passed on in pieces.
const MAX_OUTPUT_LINE_BYTES: u64 = 1 << 20;
const MAX_OPEN_CALLS: usize = 256;
const CONTROL: TaskId = TaskId(0);

pub(crate) struct Session {
    shared: Arc<WorkerShared>,
    control: Mutex<UnixStream>,
    /// The host's process, unless it was attached to or has been reaped.
    process: Mutex<Option<Process>>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The connections that no executor has taken yet, by its first task.
    sockets: BTreeMap<TaskId, UnixStream>,
    open_twins: usize,
    opened: BTreeSet<TaskId>,
    open_calls: usize,
    is_stopping: bool,
}

/// What a host says on the control connection.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Message {
    /// The task is ready, on the thread with this path under `/proc`.
    Opened {
        task: TaskId,
        thread: Option<PathBuf>,
    },
    Error {
        task: TaskId,
        error: String,
    },
    /// The task has failed in a way that ends the worker.
    Died {
        task: TaskId,
        error: String,
    },
    Metrics {
        task: TaskId,
        values: BTreeMap<String, f64>,
    },
    Call {
        id: u64,
        request: Value,
    },
}

impl Session {
    pub(super) fn start(
        shared: &Arc<WorkerShared>,
        launch: &Launcher,
        options: &Value,
    ) -> Result<Arc<Self>, String> {
        let mut process = None;
        let mut sockets = connect(shared, launch, options, &mut process).map_err(|error| {
            let ending = process.take().and_then(|process| process.kill());
            ending.unwrap_or_else(|| format!("cannot start the host process: {error}"))
        })?;
        let control = sockets.remove(&CONTROL).ok_or("the host made no control connection")?;
        let reader = control.try_clone().map_err(|error| error.to_string())?;
        let session = Arc::new(Self {
            shared: shared.clone(),
            control: Mutex::new(control),
            process: Mutex::new(process),
            state: Mutex::new(State { open_twins: sockets.len(), sockets, ..State::default() }),
            changed: Condvar::new(),
        });
        let listener = session.clone();
        spawn("host-control", move || listener.listen(reader))?;
        let teller = session.clone();
        spawn("host-levels", move || teller.tell_log_levels())?;
        Ok(session)
    }

    pub(super) fn take_socket(&self, first_task: TaskId) -> io::Result<UnixStream> {
        self.state.lock().sockets.remove(&first_task).ok_or(io::ErrorKind::NotConnected.into())
    }

    /// Blocks until the host has opened the task, or the worker stops.
    pub fn wait_until_open(&self, task: TaskId) -> crate::Result<()> {
        let mut state = self.state.lock();
        while !state.opened.contains(&task) {
            if self.shared.is_stopping() {
                return Err(Error::outage("the worker is stopping"));
            }
            self.changed.wait_for(&mut state, POLL);
        }
        Ok(())
    }

    /// Has the twins skip the batches that they have not begun.
    pub(super) fn begin_stop(&self) {
        if !std::mem::replace(&mut self.state.lock().is_stopping, true) {
            self.send(&json!({ "type": "stop" }));
        }
    }

    /// Notes that a twin has ended. After the last one, this waits for the host to exit.
    pub(super) fn twin_closed(&self) {
        let mut state = self.state.lock();
        state.open_twins -= 1;
        if state.open_twins == 0 {
            drop(state);
            // An error means that the host has gone already.
            let _ = self.control.lock().shutdown(Shutdown::Write);
            self.reap();
        }
    }

    /// Waits for the host's process, if there is one, and says how it has ended.
    fn reap(&self) -> Option<String> {
        self.process.lock().take()?.wait()
    }

    fn send(&self, message: &Value) {
        // The listener reports a connection that has ended.
        let _ = send_line(&mut self.control.lock(), message);
    }

    fn tell_log_levels(&self) {
        let mut told = BTreeMap::new();
        while !self.shared.is_stopping() {
            let levels = logging::levels();
            if levels != told {
                self.send(&json!({ "type": "levels", "levels": levels }));
                told = levels;
            }
            thread::sleep(LEVELS_POLL);
        }
    }

    fn listen(self: Arc<Self>, control: UnixStream) {
        let mut control = BufReader::new(control);
        let mut line = Vec::new();
        while let Ok(1..) =
            control.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)
        {
            match serde_json::from_slice(&line) {
                Ok(message) => self.serve(message),
                Err(error) => tracing::warn!("cannot read a message of the host: {error}"),
            }
            line.clear();
        }
        if !self.shared.is_stopping() {
            self.shared.halt(self.reap().unwrap_or_else(|| "the host process has gone".into()));
        }
    }

    fn serve(self: &Arc<Self>, message: Message) {
        match message {
            Message::Opened { task, thread } => {
                if let (Some(monitor), Some(thread)) = (self.monitor_of(task), thread) {
                    monitor.cpu.add_thread(&thread);
                }
                self.state.lock().opened.insert(task);
                self.changed.notify_all();
            }
            Message::Error { task, error } => {
                self.monitor_of(task).inspect(|monitor| monitor.error(task, &error));
            }
            Message::Died { task, error } => self.task_died(task, &error),
            Message::Metrics { task, values } => {
                let Some(monitor) = self.monitor_of(task) else { return };
                for (name, value) in values {
                    monitor.metric(task, &name).store(value.to_bits(), Relaxed);
                }
            }
            Message::Call { id, request } => self.start_call(id, request),
        }
    }

    fn task_died(&self, task: TaskId, error: &str) {
        let summary = error.lines().next().unwrap_or_default();
        let Some(monitor) = self.monitor_of(task) else { return self.shared.halt(summary.into()) };
        monitor.crashed();
        if !self.state.lock().opened.contains(&task) {
            monitor.cannot_open(&format!("cannot open: {summary}"));
        }
        if self.shared.is_stopping() {
            return monitor.lose(task, &format_args!("close: {error}"));
        }
        monitor.error(task, &error);
        self.shared.halt(format!("{:?} threw {summary}", monitor.component));
    }

    fn start_call(self: &Arc<Self>, id: u64, request: Value) {
        let session = self.clone();
        let call = move || session.finish_call(id, calls::answer(&session.shared, request));
        let mut state = self.state.lock();
        state.open_calls += 1;
        let has_room = state.open_calls <= MAX_OPEN_CALLS;
        drop(state);
        let started = match has_room {
            true => spawn("host-call", call).map(drop),
            false => Err(format!("more than {MAX_OPEN_CALLS} calls to the cluster are open")),
        };
        if let Err(why) = started {
            self.finish_call(id, Err(why));
        }
    }

    fn finish_call(&self, id: u64, answer: Result<Value, String>) {
        self.state.lock().open_calls -= 1;
        self.send(&match answer {
            Ok(answer) => json!({ "type": "answer", "id": id, "answer": answer }),
            Err(error) => json!({ "type": "answer", "id": id, "error": error }),
        });
    }

    fn monitor_of(&self, task: TaskId) -> Option<&Monitor> {
        Some(&self.shared.local(self.shared.plan.executor_of(task)?)?.monitor)
    }
}

/// Starts the host, and takes its connections. The socket is gone afterwards.
fn connect(
    shared: &WorkerShared,
    launch: &Launcher,
    options: &Value,
    process: &mut Option<Process>,
) -> io::Result<BTreeMap<TaskId, UnixStream>> {
    // A socket's path must be short, which that of the scratch folder need not be.
    let folder = (tempfile::Builder::new().prefix("storm-host-"))
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in("/tmp")?;
    let path = folder.path().join("socket");
    let listener = UnixListener::bind(&path)?;
    listener.set_nonblocking(true)?;
    let plan = &shared.plan;
    let site = HostSite {
        topology_id: &plan.site.topology_id,
        port: plan.site.port,
        config: &plan.config,
        start_dir: folder.path(),
    };
    match launch(&site).map_err(io::Error::other)? {
        HostLaunch::Spawn(command) => *process = Some(Process::spawn(command, &path)?),
        HostLaunch::Attach(host) => writeln!(UnixStream::connect(host)?, "{}", path.display())?,
    }
    let twins = plan.local_executors().filter(|id| plan.component_of(*id).spec.is_hosted()).count();
    let began = Instant::now();
    let mut sockets = BTreeMap::new();
    while sockets.len() <= twins {
        let mut socket = match listener.accept() {
            Ok((socket, _)) => socket,
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            Err(_) if process.as_mut().is_some_and(Process::has_exited) => {
                return Err(io::Error::other("it has exited"));
            }
            Err(_) if began.elapsed() > START_TIME || shared.is_stopping() => {
                return Err(io::Error::other("it has not connected in time"));
            }
            Err(_) => {
                thread::sleep(POLL);
                continue;
            }
        };
        let mut first_task = [0; 4];
        socket.set_nonblocking(false)?;
        socket.read_exact(&mut first_task)?;
        let first_task = TaskId(u32::from_le_bytes(first_task));
        if first_task == CONTROL {
            send_line(&mut socket, &description::describe(plan, options))?;
        }
        sockets.insert(first_task, socket);
    }
    Ok(sockets)
}

fn send_line(socket: &mut UnixStream, message: &Value) -> io::Result<()> {
    socket.write_all(format!("{message}\n").as_bytes())
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>, String> {
    let spawned = thread::Builder::new().name(name.into()).spawn(work);
    spawned.map_err(|error| format!("cannot start a thread: {error}"))
}

struct Process {
    name: String,
    child: Child,
    /// The threads that pass its output on. The worker's own may be rotated or redacted.
    copiers: [JoinHandle<()>; 2],
}

impl Process {
    fn spawn(mut command: std::process::Command, socket: &Path) -> io::Result<Self> {
        let program = Path::new(command.get_program());
        let name = program.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let (stdout, stdout_writer) = io::pipe()?;
        let (stderr, stderr_writer) = io::pipe()?;
        // In a group of its own, it does not get the Ctrl-C that drains a local run.
        command.arg(socket).process_group(0).stdin(Stdio::null());
        command.stdout(stdout_writer).stderr(stderr_writer);
        let copiers = [
            spawn("host-stdout", || copy_lines(stdout, io::stdout())).map_err(io::Error::other)?,
            spawn("host-stderr", || copy_lines(stderr, io::stderr())).map_err(io::Error::other)?,
        ];
        Ok(Self { name, child: command.spawn()?, copiers })
    }

    fn has_exited(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// Says how the process has ended, if it has done so by itself.
    fn kill(mut self) -> Option<String> {
        if self.has_exited() {
            return self.wait();
        }
        self.child.kill().ok()?;
        self.wait();
        None
    }

    fn wait(mut self) -> Option<String> {
        let status = self.child.wait().ok()?;
        let exited = Instant::now();
        while !self.copiers.iter().all(JoinHandle::is_finished)
            && exited.elapsed() < LAST_OUTPUT_TIME
        {
            thread::sleep(POLL);
        }
        Some(format!("the worker's `{}` process has ended ({status})", self.name))
    }
}

/// Writes whole lines, so that they do not mingle with the worker's own.
fn copy_lines(from: impl Read, mut to: impl Write) {
    let mut from = BufReader::new(from);
    let mut line = Vec::new();
    while let Ok(1..) = from.by_ref().take(MAX_OUTPUT_LINE_BYTES).read_until(b'\n', &mut line) {
        // The host must not be blocked because nobody reads the worker's output.
        let _ = to.write_all(&line);
        line.clear();
    }
}
