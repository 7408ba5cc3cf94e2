//! What Linux says about a process.

use anyhow::{Context, Result};

/// Linux's `USER_HZ`, which is fixed for programs whatever the kernel's own tick.
const TICKS_PER_SEC: f64 = 100.0;

/// The CPU time of all its threads so far, children aside.
pub fn cpu_secs(pid: u32) -> Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    // The name may hold spaces. User and system time are the 12th and 13th fields after it.
    let fields = stat.rsplit_once(')').context("no process name")?.1.split_whitespace();
    let ticks = fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    Ok(ticks / TICKS_PER_SEC)
}

/// A line of its status, such as `VmRSS` (resident now) or `VmHWM` (resident at most), in MB.
pub fn memory_mb(pid: u32, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    let kib: f64 = line.context("no such field")?.trim().trim_end_matches(" kB").parse()?;
    Ok(kib * 1024.0 / 1e6)
}
