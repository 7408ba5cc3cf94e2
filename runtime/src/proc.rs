//! What Linux's `/proc` says of processes. Without `/proc`, there are none.

use std::time::Duration;
use std::{fs, io};

/// Linux shows CPU times in hundredths of a second, whatever its own clock.
const TICK: Duration = Duration::from_millis(10);

/// Lists the processes of the machine.
pub fn pids() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Some fields of `/proc/PID/stat`.
#[derive(Debug, PartialEq)]
pub struct Stat {
    /// The state's letter, such as `R` for runnable or `Z` for a zombie.
    pub state: char,
    /// The id of the process's group.
    pub group: u32,
    /// The CPU time of the process, and of the children that it has waited for.
    pub cpu_time: Duration,
    /// How many threads it has.
    pub threads: u64,
    /// When the process started, in ticks since boot. That tells it from a later process with the
    /// same pid.
    pub started: u64,
}

impl Stat {
    /// Fails with `NotFound` if there is no such process.
    pub fn read(pid: u32) -> io::Result<Self> {
        let text = fs::read(format!("/proc/{pid}/stat"))?;
        Self::parse(&text).ok_or(io::ErrorKind::NotFound.into())
    }

    fn parse(text: &[u8]) -> Option<Self> {
        // The name, in brackets, may hold spaces and brackets of its own.
        let text = String::from_utf8_lossy(text);
        let fields: Vec<&str> = text.rsplit_once(')')?.1.split_whitespace().collect();
        let times = fields.get(11..15)?.iter().map(|ticks| Some(TICK * ticks.parse().ok()?));
        Some(Self {
            state: fields[0].parse().ok()?,
            group: fields[2].parse().ok()?,
            cpu_time: times.sum::<Option<Duration>>()?,
            threads: fields.get(17)?.parse().ok()?,
            started: fields.get(19)?.parse().ok()?,
        })
    }
}

/// Adds up, in bytes, these sizes of a file such as `/proc/meminfo` or `/proc/PID/status`.
pub fn sum_of_sizes(file: &str, names: &[&str]) -> u64 {
    let text = fs::read(file).unwrap_or_default();
    let kilobytes = |line: &str| {
        let (_, size) = line.split_once(':').filter(|(name, _)| names.contains(name))?;
        size.split_whitespace().next()?.parse::<u64>().ok()
    };
    String::from_utf8_lossy(&text).lines().filter_map(kilobytes).sum::<u64>() << 10
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_name_cannot_forge_the_fields_after_it() {
        let text = b"7 (a) Z 1 \xff) S 1 42 7 0 -1 0 0 0 0 0 1 2 3 4 20 0 3 0 991 0 0";
        let stat = Stat { state: 'S', group: 42, cpu_time: TICK * 10, threads: 3, started: 991 };
        assert_eq!(Stat::parse(text), Some(stat));
    }
}
