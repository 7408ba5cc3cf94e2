//! However a run ends, no process of it is left.
//!
//! The first process only supervises: it starts itself again to do the work, adopts every orphan,
//! and kills all of its descendants when that child ends or a signal comes.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, WaitOptions, getpid, getppid, set_child_subreaper, wait};
use storm_bench::{signal, with_descendants};
use tokio::signal::unix::{SignalKind, signal as listen};

const SCRATCH_ENV: &str = "STORM_BENCH_SCRATCH";
const INTERRUPTED: u8 = 130;
/// In the scratch folder, this file asks the guard to keep it.
const KEEP: &str = "keep";

/// The run's scratch folder, in the process that does the work.
pub fn scratch() -> Option<PathBuf> {
    std::env::var_os(SCRATCH_ENV).map(PathBuf::from)
}

pub fn keep(scratch: &Path) {
    let _ = std::fs::write(scratch.join(KEEP), "");
}

/// Signals those of `pids` that belong to this run, since an old id may now be another's.
pub fn signal_own(pids: impl IntoIterator<Item = u32>, with: Signal) {
    let own = with_descendants(getppid().map(|guard| guard.as_raw_pid() as u32));
    pids.into_iter().filter(|pid| own.contains(pid)).for_each(|pid| drop(signal(pid, with)));
}

pub fn supervise() -> Result<ExitCode> {
    let mut scratch = tempfile::Builder::new().prefix("compare-").tempdir()?;
    set_child_subreaper(Some(getpid()))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let status = runtime.block_on(watch(scratch.path()));
    let me = std::process::id();
    loop {
        let rest: Vec<_> = with_descendants([me]).into_iter().filter(|pid| *pid != me).collect();
        rest.iter().for_each(|pid| drop(signal(*pid, Signal::KILL)));
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
        if rest.is_empty() {
            break;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    if scratch.path().join(KEEP).exists() && !matches!(status, Ok(INTERRUPTED)) {
        scratch.disable_cleanup(true);
        eprintln!("the logs are in {}", scratch.path().display());
    }
    status.map(ExitCode::from)
}

async fn watch(scratch: &Path) -> Result<u8> {
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    let mut hangup = listen(SignalKind::hangup())?;
    let mut child_ended = listen(SignalKind::child())?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(std::env::args_os().skip(1)).env(SCRATCH_ENV, scratch).env("TMPDIR", scratch);
    let worker = Pid::from_child(&command.spawn().context("cannot start the harness")?);
    loop {
        tokio::select! {
            biased;
            _ = interrupt.recv() => return Ok(INTERRUPTED),
            _ = terminate.recv() => return Ok(INTERRUPTED),
            _ = hangup.recv() => return Ok(INTERRUPTED),
            _ = child_ended.recv() => {}
        }
        while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
            if pid == worker {
                return Ok(status.exit_status().map_or(1, |code| code as u8));
            }
        }
    }
}
