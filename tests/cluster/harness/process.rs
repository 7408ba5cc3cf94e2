//! The processes that a test started, directly or not, found by a variable that they inherit.

use std::fs;
use std::path::Path;

use rustix::process::{Pid, Signal, getpgid, kill_process};
use storm_runtime::internal::proc::{self, Stat};

/// Holds the sandbox's path.
pub const SANDBOX_ENV: &str = "TEST_SANDBOX";

#[derive(Debug, Clone, PartialEq)]
pub struct Process {
    pub pid: u32,
    environment: Vec<String>,
}

impl Process {
    /// Lists a sandbox's processes. Zombies have no environment, and so are left out.
    pub(super) fn all_in(sandbox: &Path) -> Vec<Self> {
        proc::pids()
            .filter_map(Self::read)
            .filter(|process| process.variable(SANDBOX_ENV).map(Path::new) == Some(sandbox))
            .collect()
    }

    fn read(pid: u32) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{pid}/environ")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        Some(Self { pid, environment: text.split('\0').map(String::from).collect() })
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.environment.iter().find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn is_alive(&self) -> bool {
        Self::read(self.pid).as_ref() == Some(self)
    }

    /// Whether it is a worker, and not a worker's child.
    pub fn is_worker(&self) -> bool {
        let Some(launch) = self.variable("STORM_LAUNCH") else { return false };
        let record = fs::read(Path::new(launch).with_file_name("process.json")).unwrap_or_default();
        serde_json::from_slice::<serde_json::Value>(&record).is_ok_and(|it| it["pid"] == self.pid)
    }

    pub fn leads_its_group(&self) -> bool {
        let pid = Pid::from_raw(self.pid as i32);
        getpgid(pid).ok() == pid
    }

    /// Does nothing once it has ended, since its pid may then be another's.
    pub fn signal(&self, signal: Signal) {
        if self.is_alive() {
            let _ = kill_process(Pid::from_raw(self.pid as i32).unwrap(), signal);
        }
    }

    /// Returns once it is stopped, or has ended.
    pub fn pause(&self) {
        self.signal(Signal::STOP);
        super::wait_until("a process is paused", || !self.is_alive() || is_halted(self.pid));
    }

    /// Returns once it is dead.
    pub fn kill(&self) {
        self.signal(Signal::KILL);
        super::wait_until("a killed process is gone", || !self.is_alive());
    }
}

/// Whether it is stopped or a zombie. One that waits in the kernel stops when that is over.
pub(super) fn is_halted(pid: u32) -> bool {
    Stat::read(pid).ok().is_none_or(|stat| matches!(stat.state, 'T' | 'Z' | 'D'))
}
