//! A child process, with all that it starts in turn, and its stderr.
//!
//! Each child has a process group of its own, so Ctrl-C reaches only the worker, which then
//! drains. The group is led by a guard that kills it when the worker's end of a pipe closes. That
//! holds after `kill -9`, and unlike a parent-death signal it covers the child's own children.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use storm_topology::secrets::DIR_ENV;

use super::Shell;
use crate::proc::{self, Stat};

const GUARD: &str = "trap '' HUP INT TERM; read _; kill -s KILL 0";
/// A longer line of a child's output is logged in pieces.
const MAX_LINE_BYTES: usize = 16 << 10;
/// How much of the end of stderr is kept for an error.
const TAIL_BYTES: usize = 2000;
/// A process that has left the group may keep stderr open for ever.
const STDERR_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct Process {
    child: Child,
    /// The guard is not reaped before its group is killed, so that the group's id cannot be reused.
    guard: Option<Child>,
    tail: Arc<Mutex<VecDeque<u8>>>,
    stderr_ended: mpsc::Receiver<()>,
}

impl Process {
    /// `name` is for the thread that logs its stderr.
    pub fn spawn(
        shell: &Shell,
        cwd: &Path,
        name: &str,
    ) -> io::Result<(Self, ChildStdin, ChildStdout)> {
        let mut command = command(shell, cwd)?;
        let mut guard = spawn_guard()
            .inspect_err(|error| {
                tracing::warn!("the child may outlive a killed worker, without /bin/sh: {error}")
            })
            .ok();
        command.process_group(guard.as_ref().map_or(0, |guard| guard.id() as i32));
        let mut child = command.spawn().inspect_err(|_| kill_group(guard.take()))?;
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(stdin), Some(stdout), Some(stderr)) = pipes else {
            unreachable!("all are piped")
        };
        let tail = Arc::default();
        let (ending, stderr_ended) = mpsc::channel();
        let process = Self { child, guard, tail: Arc::clone(&tail), stderr_ended };
        let label = shell.label;
        thread::Builder::new().name(name.into()).spawn(move || {
            log_stderr(stderr, label, &tail);
            drop(ending);
        })?;
        Ok((process, stdin, stdout))
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// The CPU time used by its process group, and by `protocol_pid`, which may have left the group, and
    /// whether any of them is running or waiting for a core. Without `/proc`, it is zero and false.
    pub fn cpu_use(&self, protocol_pid: u32) -> (Duration, bool) {
        let ours = self.guard.as_ref().unwrap_or(&self.child).id();
        let uses = proc::pids().filter_map(|pid| {
            let Stat { group, cpu_time, state, .. } = Stat::read(pid).ok()?;
            (group == ours || pid == protocol_pid).then_some((cpu_time, state == 'R'))
        });
        uses.fold((Duration::ZERO, false), |all, one| (all.0 + one.0, all.1 || one.1))
    }

    /// Kills whatever is left of it, and returns the end of its stderr.
    pub fn kill(&mut self) -> String {
        // Either fails only if the child is gone already.
        let _ = self.child.kill();
        kill_group(self.guard.take());
        let _ = self.child.wait();
        let _ = self.stderr_ended.recv_timeout(STDERR_WAIT);
        String::from_utf8_lossy(self.tail.lock().make_contiguous()).trim().into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn command(shell: &Shell, cwd: &Path) -> io::Result<Command> {
    let (program, args) =
        shell.command.split_first().ok_or_else(|| io::Error::other("the command is empty"))?;
    if !cwd.is_dir() {
        return Err(io::Error::other("there is no such folder"));
    }
    if args.iter().any(|argument| crate::secrets::is_in_argument(argument)) {
        return Err(io::Error::other(
            "an argument has a secret or a password, and every user of a machine can read a \
             command line: pass it in `env`",
        ));
    }
    let mut command =
        Command::new(if program.contains('/') { cwd.join(program) } else { program.into() });
    command.args(args).current_dir(cwd).env_remove(DIR_ENV).envs(&shell.env);
    if let (Some(mut path), Some(more)) = (std::env::var_os("PATH"), shell.env.get("PATH")) {
        path.push(format!(":{more}"));
        command.env("PATH", path);
    }
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok(command)
}

fn spawn_guard() -> io::Result<Child> {
    let mut guard = Command::new("/bin/sh");
    guard.args(["-c", GUARD, "storm-guard"]).process_group(0);
    guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}

fn kill_group(guard: Option<Child>) {
    if let Some(mut guard) = guard {
        // Should the signal fail, `wait` closes the guard's stdin, and the guard sends it.
        let _ = kill_process_group(Pid::from_child(&guard), Signal::KILL);
        let _ = guard.wait();
    }
}

fn log_stderr(stderr: ChildStderr, label: &str, tail: &Mutex<VecDeque<u8>>) {
    let mut stderr = BufReader::new(stderr);
    let mut line = Vec::new();
    while let Ok(1..) = stderr.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line) {
        log_output(label, &line);
        let mut tail = tail.lock();
        tail.extend(line.drain(..));
        let excess = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..excess);
    }
}

/// Logs text that the child wrote to `pipe`, line by line.
pub(super) fn log_output(pipe: &str, text: &[u8]) {
    let lines = text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_end);
    for piece in lines.flat_map(|line| line.chunks(MAX_LINE_BYTES)) {
        tracing::info!("{pipe}: {}", String::from_utf8_lossy(piece));
    }
}
