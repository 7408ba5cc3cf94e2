//! Fills in `${secret:NAME}`, and keeps the values and all other passwords out of this process's log
//! and reports.
//!
//! Anything may print: a component, a library, a panic, a child. So with secrets in use, the log's
//! file descriptors become a pipe, whose lines are redacted on their way to where they went before.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use parking_lot::{Mutex, RwLock};
use rustix::stdio::{dup2_stderr, dup2_stdout};
use storm_topology::secrets::{Draining, Redactor, Secrets};
use storm_topology::spec::TopologySpec;

static REDACTOR: RwLock<Redactor> = RwLock::new(Redactor::new());
/// What no child may get as an argument. It is set for a program, whose commands no spec lists.
static NOT_FOR_ARGUMENTS: RwLock<Redactor> = RwLock::new(Redactor::new());
/// Where the pipe's lines go, while there is one.
static LOG: Mutex<Option<File>> = Mutex::new(None);

pub(crate) fn fill(spec: &mut TopologySpec, is_here: &dyn Fn(&str) -> bool) -> Result<(), String> {
    let mut secrets = Secrets::from_env();
    secrets.fill(spec, is_here)?;
    REDACTOR.write().extend(secrets.redactor());
    if spec.components.iter().any(|component| component.builtin.is_none()) {
        NOT_FOR_ARGUMENTS.write().extend(secrets.redactor());
    }
    Ok(())
}

#[cfg(test)]
pub(crate) fn keep_out(value: &str) {
    REDACTOR.write().add(value);
}

/// Whether a child that got this argument would show a secret or a password in the process list.
pub(crate) fn is_in_argument(argument: &str) -> bool {
    NOT_FOR_ARGUMENTS.read().is_in_argument(argument)
}

pub(crate) fn redact(text: &str) -> String {
    REDACTOR.read().redact(text)
}

/// While it lives, stderr is redacted.
pub(crate) struct Screen {
    covers_stdout: bool,
    _draining: Draining,
}

impl Screen {
    /// Raises the screen, or gives `None` if no secrets are in use. A worker's stdout is its log
    /// too; a local run's is its data.
    pub fn raise(covers_stdout: bool) -> Result<Option<Self>, String> {
        let redactor = REDACTOR.read().clone();
        if redactor.is_empty() {
            return Ok(None);
        }
        let raise = || {
            *LOG.lock() = Some(io::stderr().as_fd().try_clone_to_owned()?.into());
            let (pipe, _draining) = redactor.pipe_to(Log)?;
            point_at(&pipe, covers_stdout)?;
            io::Result::Ok(Some(Self { covers_stdout, _draining }))
        };
        raise().map_err(|error| format!("cannot keep secrets out of the log: {error}"))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = io::stdout().flush();
        // That closes the pipe. If it fails, the wait for the last lines only takes longer.
        let _ = LOG.lock().as_ref().map(|log| point_at(log, self.covers_stdout));
    }
}

/// Makes `file` a worker's log from now on.
pub(crate) fn redirect_log(file: File) -> io::Result<()> {
    match &mut *LOG.lock() {
        Some(log) => *log = file,
        None => point_at(&file, true)?,
    }
    Ok(())
}

fn point_at(file: &File, stdout_too: bool) -> io::Result<()> {
    if stdout_too {
        dup2_stdout(file)?;
    }
    Ok(dup2_stderr(file)?)
}

struct Log;

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().as_mut().map_or(Ok(bytes.len()), |log| log.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
