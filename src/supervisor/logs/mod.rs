//! The logs of workers and of `setup`, in a folder for each topology.
//!
//! A worker writes and rotates its own log. The node adds a line when one starts or ends, reads
//! logs for users, and deletes them some time after their topology is killed.

mod read;
mod search;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use storm_runtime::internal::log_rotation;
use storm_topology::protocol::LOG_FILE_BYTES;

use super::files;
pub use read::{LogFile, LogStart, list, read};
pub use search::search;

/// How long a killed topology's logs stay: enough to look into what went wrong before a weekend.
const KEPT_AFTER_KILL: Duration = Duration::from_secs(3 * 24 * 3600);
const MAX_KILLED_KEPT: usize = 50;
/// An empty file, made when a topology is first seen to be gone.
const KILLED_FILE: &str = "killed";

const LAST_OUTPUT_BYTES: u64 = 1500;
const LAST_OUTPUT_LINES: usize = 6;

pub struct Log(PathBuf);

impl Log {
    pub fn worker(root: &Path, topology_id: &str, port: u16) -> Self {
        Self(root.join(topology_id).join(format!("worker-{port}.log")))
    }

    pub fn setup(root: &Path, topology_id: &str) -> Self {
        Self(root.join(topology_id).join("setup.log"))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn size(&self) -> u64 {
        fs::metadata(&self.0).map_or(0, |metadata| metadata.len())
    }

    /// Opens it for appending, and gives its size.
    pub fn open(&self) -> io::Result<(File, u64)> {
        fs::create_dir_all(self.0.parent().unwrap_or(&self.0))?;
        let file = File::options().create(true).read(true).append(true).open(&self.0)?;
        let size = file.metadata()?.len();
        Ok((file, size))
    }

    /// Adds a line of the supervisor's, ending the one that a dying process left open.
    pub fn note(&self, text: &str) {
        let written = self.open().and_then(|(mut file, size)| {
            let mut last = *b"\n";
            file.read_at(&mut last, size.saturating_sub(1))?;
            let gap = if last == *b"\n" { "" } else { "\n" };
            let now = jiff::Timestamp::now();
            file.write_all(format!("{gap}{now:.6}  INFO supervisor: {text}\n").as_bytes())
        });
        if let Err(error) = written {
            tracing::warn!("cannot write {}: {error}", self.0.display());
        }
    }

    /// The last few lines after `start`, worded to end an error with. It is empty if there
    /// are none.
    pub fn last_output(&self, start: u64) -> String {
        let Ok((file, size)) = self.open() else { return String::new() };
        // The log is shorter than it was if it has been rotated since.
        let start =
            if start > size { 0 } else { start }.max(size.saturating_sub(LAST_OUTPUT_BYTES));
        let mut bytes = vec![0; (size - start) as usize];
        let count = file.read_at(&mut bytes, start).unwrap_or(0);
        let text = String::from_utf8_lossy(&bytes[..count]);
        let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        match &lines[lines.len().saturating_sub(LAST_OUTPUT_LINES)..] {
            [] => String::new(),
            last => format!(". Its last output:\n{}", last.join("\n")),
        }
    }

    /// Call this only while no process writes to the log.
    pub fn rotate_if_full(&self) -> io::Result<()> {
        if self.size() >= LOG_FILE_BYTES { log_rotation::rotate(&self.0) } else { Ok(()) }
    }
}

/// Deletes the logs of topologies that have not been `live` for some time. Blocks.
pub fn sweep(root: &Path, live: &BTreeSet<String>, now: SystemTime) -> io::Result<()> {
    let mut killed = Vec::new();
    for id in files::names_in(root)?.into_iter().filter(|id| root.join(id).is_dir()) {
        let marker = root.join(&id).join(KILLED_FILE);
        match (live.contains(&id), fs::metadata(&marker)) {
            // A restored backup brings a topology back.
            (true, Ok(_)) => fs::remove_file(marker)?,
            (true, Err(_)) => {}
            (false, Ok(metadata)) => killed.push((metadata.modified()?, id)),
            (false, Err(_)) => {
                // On a full disk, the others must still be deleted.
                let _ = File::create(marker).and_then(|file| file.set_modified(now));
                killed.push((now, id));
            }
        }
    }
    killed.sort();
    for (newer, (at, id)) in killed.iter().rev().enumerate() {
        if newer >= MAX_KILLED_KEPT || *at + KEPT_AFTER_KILL < now {
            files::remove_folder(&root.join(id))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logs_outlive_a_kill_for_a_time_and_only_so_many_do() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path();
        let start = SystemTime::now();
        let kept = || files::names_in(root).unwrap();
        let live = BTreeSet::from(["live".to_owned()]);
        ["live", "dead"].iter().for_each(|id| Log::setup(root, id).note("hello"));

        // The time runs from the kill, however old the last line is.
        let killed = start + KEPT_AFTER_KILL * 2;
        sweep(root, &live, killed).unwrap();
        sweep(root, &live, killed + KEPT_AFTER_KILL / 2).unwrap();
        assert_eq!(kept(), ["dead", "live"]);
        sweep(root, &live, killed + KEPT_AFTER_KILL * 2).unwrap();
        assert_eq!(kept(), ["live"]);

        for index in 0..=MAX_KILLED_KEPT as u64 {
            Log::setup(root, &format!("dead{index}")).note("hello");
            sweep(root, &live, start + Duration::from_secs(index)).unwrap();
        }
        assert_eq!(kept().len(), MAX_KILLED_KEPT + 1);
        assert!(!root.join("dead0").exists());
    }

    #[test]
    fn last_output_is_the_processs_own_and_a_note_starts_its_own_line() {
        let dir = tempfile::tempdir().unwrap();
        let log = Log::worker(dir.path(), "t", 1);
        log.note("starting");
        let (mut file, start) = log.open().unwrap();
        assert_eq!(log.last_output(start), "");
        file.write_all(b"out of \xff luck").unwrap();
        assert_eq!(log.last_output(start), ". Its last output:\nout of \u{fffd} luck");
        log.note("ended");
        assert_eq!(fs::read(log.path()).unwrap().split(|byte| *byte == b'\n').count(), 4);
    }
}
