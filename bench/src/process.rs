//! What Linux says about a process, and signals to one.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

/// Linux's `USER_HZ`, which is fixed for programs whatever the kernel's own tick.
const TICKS_PER_SEC: f64 = 100.0;

/// The CPU time of all of a process's threads so far, without its children's.
pub fn cpu_secs(pid: u32) -> Result<f64> {
    user_and_system_secs(pid, 11)
}

/// The CPU time of all the children that this process has waited for.
pub fn waited_cpu_secs() -> Result<f64> {
    user_and_system_secs(std::process::id(), 13)
}

/// Adds the two fields of a process's `stat` that come `skipped` fields after its name.
fn user_and_system_secs(pid: u32, skipped: usize) -> Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    // The name may hold spaces.
    let fields = stat.rsplit_once(')').context("no process name")?.1.split_whitespace();
    let ticks = fields.skip(skipped).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    Ok(ticks / TICKS_PER_SEC)
}

/// The CPU time of the whole machine so far, with what a hypervisor has taken from it.
pub fn machine_cpu_secs() -> Result<f64> {
    let stat = std::fs::read_to_string("/proc/stat")?;
    let fields = stat.split_whitespace().skip(1).take(8).enumerate();
    // The fourth is idle time, and the fifth is waiting for a disk.
    let busy = fields.filter(|(at, _)| !matches!(at, 3 | 4)).map(|(_, ticks)| ticks.parse::<f64>());
    Ok(busy.sum::<Result<f64, _>>()? / TICKS_PER_SEC)
}

/// Reads a line of a process's status in MB, such as `VmRSS` (resident now) or `VmHWM` (resident at
/// most).
pub fn memory_mb(pid: u32, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    let kib: f64 = line.context("no such field")?.trim().trim_end_matches(" kB").parse()?;
    Ok(kib * 1024.0 / 1e6)
}

/// Each living process, with its parent.
fn living() -> Vec<(u32, u32)> {
    let with_parent = |entry: std::fs::DirEntry| {
        let pid: u32 = entry.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        fields.next().filter(|state| *state != "Z")?;
        Some((pid, fields.next()?.parse().ok()?))
    };
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(with_parent).collect()
}

/// The living children of a process.
pub fn parent(child: u32) -> Option<u32> {
    living().into_iter().find(|(pid, _)| *pid == child).map(|(_, parent)| parent)
}

pub fn children(parent: u32) -> Vec<u32> {
    living().into_iter().filter(|it| it.1 == parent).map(|it| it.0).collect()
}

/// These processes and all that descend from them, less those that have ended.
pub fn with_descendants(roots: impl IntoIterator<Item = u32>) -> BTreeSet<u32> {
    let alive = living();
    let is_alive = |root: &u32| alive.iter().any(|(pid, _)| pid == root);
    let mut unvisited: Vec<u32> = roots.into_iter().filter(is_alive).collect();
    let mut found = BTreeSet::new();
    while let Some(pid) = unvisited.pop() {
        if found.insert(pid) {
            unvisited.extend(alive.iter().filter(|it| it.1 == pid).map(|it| it.0));
        }
    }
    found
}

pub fn signal(pid: u32, signal: Signal) -> Result<()> {
    Ok(kill_process(Pid::from_raw(pid.try_into()?).context("not a process id")?, signal)?)
}

/// The most memory that any one of these processes has had, in MB.
pub fn peak_mb(pids: &[u32]) -> Result<f64> {
    pids.iter().try_fold(0.0, |most, pid| memory_mb(*pid, "VmHWM").map(|mb| mb.max(most)))
}
