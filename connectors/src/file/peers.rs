//! Checks that the tasks of a spout see the same files under an absolute path.
//!
//! A task leaves most files to other tasks. Where those run on hosts that have other files, nobody
//! would read them. So each task posts which of its own files it sees, and looks for the files that
//! it leaves to another task in what that one has posted.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::time::Duration;

use storm_runtime::internal::{post_bulletin, read_bulletin, remote_tasks};
use storm_runtime::{Context, TaskId};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::listing::{self, Candidate};
use super::settings::Settings;

/// How soon a task that has not answered is asked again.
const ASK_INTERVAL: Duration = Duration::from_millis(100);

/// The least time between two rounds under `follow`, and the time for each file.
const ROUND_INTERVAL: Duration = Duration::from_secs(1);
const ROUND_INTERVAL_PER_FILE: Duration = Duration::from_millis(2);

/// Under `follow`, a file may be new to its task. It is reported once it has been missed this often.
const MAX_MISSES: u32 = 3;

#[derive(Default)]
pub struct Peers {
    remote: Vec<TaskId>,
    /// What this task's bulletin starts with, for its [agreement](super::agreement).
    opening: Vec<u64>,
    /// The files that are left to each task which has yet to answer in this round, by their hashes.
    awaited: BTreeMap<TaskId, Vec<(u64, PathBuf)>>,
    /// In how many rounds in a row each file has been missed, up to the last one and up to this one.
    earlier_misses: BTreeMap<u64, u32>,
    misses: BTreeMap<u64, u32>,
    next_ask: Duration,
    /// When the next round begins. Without `follow` there is only one round.
    next_round: Option<Duration>,
}

impl Peers {
    /// Posts the task's bulletin, and starts the first round. It gives `None` if the tasks are sure to
    /// see the same files.
    pub fn new(context: &Context, settings: &Settings, opening: Vec<u64>) -> Option<Self> {
        let remote = remote_tasks(context);
        if remote.is_empty() || settings.paths.written().is_relative() {
            post_bulletin(context, opening);
            return None;
        }
        let mut peers = Self { remote, opening, ..Self::default() };
        peers.begin_round(context, settings, context.now());
        Some(peers)
    }

    pub fn is_done(&self) -> bool {
        self.awaited.is_empty() && self.next_round.is_none()
    }

    /// Returns the files that have turned out to be read by no task.
    pub fn check(&mut self, context: &Context, settings: &Settings, now: Duration) -> Vec<PathBuf> {
        if self.next_round.is_some_and(|time| now >= time) {
            self.begin_round(context, settings, now);
        }
        self.take_unread(context, if settings.follows { MAX_MISSES } else { 1 }, now)
    }

    /// Starts the only round, for files that have been listed already.
    #[cfg(any(feature = "parquet", feature = "s3"))]
    pub fn once(context: &Context, opening: Vec<u64>, files: Vec<Seen>) -> Self {
        let mut peers = Self { remote: remote_tasks(context), opening, ..Self::default() };
        peers.compare(context, files);
        peers
    }

    /// Returns the files that a task has just missed for the `limit`th time.
    pub fn take_unread(&mut self, context: &Context, limit: u32, now: Duration) -> Vec<PathBuf> {
        if now < self.next_ask {
            return Vec::new();
        }
        self.next_ask = now + ASK_INTERVAL;
        let mut unread = Vec::new();
        self.awaited.retain(|task, files| {
            let Some(seen) = read_bulletin(context, *task) else { return true };
            let seen: HashSet<u64> = seen.into_iter().collect();
            for (hash, path) in files.drain(..).filter(|(hash, _)| !seen.contains(hash)) {
                let misses = self.earlier_misses.get(&hash).map_or(1, |it| it.saturating_add(1));
                self.misses.insert(hash, misses);
                unread.extend((misses == limit).then_some(path));
            }
            false
        });
        unread
    }

    fn begin_round(&mut self, context: &Context, settings: &Settings, now: Duration) {
        let tasks = context.component().tasks();
        // What cannot be listed or opened is reported by the scan.
        let entries = listing::list(&settings.paths, None).unwrap_or_default();
        let interval = ROUND_INTERVAL.max(ROUND_INTERVAL_PER_FILE * entries.len() as u32);
        self.next_round = settings.follows.then_some(now + interval);
        self.earlier_misses = std::mem::take(&mut self.misses);
        self.awaited.clear();
        let mut files = Vec::new();
        for entry in entries.into_iter().filter(|entry| entry.stamp.size > 0) {
            let candidate = entry.open().and_then(|input| Candidate::new(entry, &input));
            let Ok(Candidate { entry, keys, head, .. }) = candidate else { continue };
            let hash = identify(&entry.name, &head, settings.follows.then(|| settings.key(&keys)));
            files.push((hash, entry.path, tasks[settings.owner(&keys)]));
        }
        self.compare(context, files);
    }

    /// Posts the files that this task reads, and awaits the word of the others' owners.
    fn compare(&mut self, context: &Context, files: Vec<Seen>) {
        let mut own = self.opening.clone();
        for (hash, path, owner) in files {
            if owner == context.task_id() {
                own.push(hash);
            } else if self.remote.contains(&owner) {
                self.awaited.entry(owner).or_default().push((hash, path));
            }
        }
        post_bulletin(context, own);
    }
}

/// A file's hash and path, and the task that it falls to.
pub type Seen = (u64, PathBuf, TaskId);

/// Why a file that [`Peers::check`] has returned is rejected.
pub fn unread(file: &str) -> String {
    format!(
        "{file} is not read, since it falls to a task whose host does not have it: put the \
         files on shared storage, or give each host a spout of its own with `placement`"
    )
}

/// What two hosts must agree on to have the same file. A followed file may grow between their
/// looks, so its key stands for its head.
fn identify(name: &str, head: &[u8], followed_key: Option<u32>) -> u64 {
    xxh3_64_with_seed(name.as_bytes(), followed_key.map_or_else(|| xxh3_64(head), u64::from))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finite_files_that_share_a_name_and_a_banner_are_told_apart() {
        assert_ne!(identify("a", b"#v1\nx\n", None), identify("a", b"#v1\ny\n", None));
        assert_eq!(identify("a", b"#v1\n", Some(7)), identify("a", b"#v1\ny\n", Some(7)));
    }
}
