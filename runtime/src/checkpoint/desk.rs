//! Where one worker's executors, links and keeper meet.
//!
//! A fault suspends the worker: every executor drops its work and parks. Once all have, the keeper
//! hands each what it resumes from. Nothing is handed in between, so no snapshot that follows a
//! loss can reach a checkpoint.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use storm_topology::checkpoint::CheckpointReport;
use storm_topology::ids::AttemptId;
use tokio::sync::watch;

use super::note::Note;
use crate::dead_letters::letter::Replayed;
use crate::engine::clock::back_off;
use crate::engine::plan::{ExecutorId, Plan};
use crate::state::groups::Frozen;
use crate::state::task::{Record, TaskState};

/// A peer that has more notes than this waiting is not following the protocol.
const MAX_NOTES_PER_WORKER: usize = 64;

pub(crate) struct Desk {
    suspended: AtomicBool,
    attempt: AtomicU64,
    /// The attempt in which links may connect.
    pub joined: watch::Sender<Option<AttemptId>>,
    pub(crate) papers: Mutex<Papers>,
    news: Condvar,
    max_notes: usize,
}

#[derive(Default)]
pub(crate) struct Papers {
    /// Of each executor that takes part in checkpoints.
    stands: BTreeMap<ExecutorId, Stand>,
    pub fault: Option<Fault>,
    parts: Vec<Part>,
    /// The latest commit on which each executor's tasks have acted.
    applied: BTreeMap<ExecutorId, u64>,
    pub notes: VecDeque<(usize, Note)>,
    pub hurry: bool,
    /// Counts connections that have broken.
    pub links_lost: u64,
    /// The input is ending, so the next checkpoints are to be the last.
    pub closing: bool,
    /// Set once there will be no more, with the reason if the last one is missing.
    pub closed: Option<Result<(), String>>,
    pub report: CheckpointReport,
    /// When the latest checkpoint was last found to be current.
    pub current_at: Option<Duration>,
}

enum Stand {
    Parked,
    Ready(Resume),
    Running,
}

/// Why the worker is suspended.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Fault {
    pub why: String,
    pub blame: Blame,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Blame {
    /// Another worker, or the network.
    Elsewhere,
    /// A record, which has now failed this often.
    Record(u32),
    /// An outside service is down.
    Outage,
    /// Something here that may well happen again.
    Here,
}

/// What an executor starts an attempt from.
pub(crate) struct Resume {
    pub number: u64,
    /// Of all of its component's tasks together.
    pub record: Record,
    pub tasks: Vec<TaskState>,
    /// In a replay: the dead letters that its component is to be fed before the first barrier.
    pub replayed: Option<Arc<[Replayed]>>,
}

/// A state's name, a key group, and its contents.
pub(crate) type Change = (&'static str, u32, Arc<dyn Frozen>);

/// One executor's snapshot.
pub(crate) struct Part {
    pub number: u64,
    pub executor: ExecutorId,
    /// Or why it took none.
    pub changes: Result<Vec<Change>, String>,
    pub finished: bool,
    /// It took none, and only later input can change that.
    pub needs_input: bool,
    pub pause: Duration,
}

impl Desk {
    pub fn new(plan: &Plan) -> Self {
        let stands = plan.checkpointed_executors().map(|id| (id, Stand::Parked)).collect();
        Self {
            suspended: AtomicBool::new(false),
            attempt: AtomicU64::new(0),
            joined: watch::Sender::new((!plan.mode.rolls_back()).then_some(AttemptId(0))),
            papers: Mutex::new(Papers { stands, ..Papers::default() }),
            news: Condvar::new(),
            max_notes: MAX_NOTES_PER_WORKER * plan.worker_count,
        }
    }

    pub fn is_suspended(&self) -> bool {
        self.suspended.load(SeqCst)
    }

    pub fn attempt(&self) -> AttemptId {
        AttemptId(self.attempt.load(SeqCst))
    }

    /// Changes the papers, and has the keeper look at them.
    pub fn post<T>(&self, change: impl FnOnce(&mut Papers) -> T) -> T {
        let changed = change(&mut self.papers.lock());
        self.news.notify_all();
        changed
    }

    /// Looks at the papers now and, if there is nothing to `find`, again after news or `limit`.
    pub fn look<T>(
        &self,
        limit: Duration,
        mut find: impl FnMut(&mut Papers) -> Option<T>,
    ) -> Option<T> {
        let mut papers = self.papers.lock();
        find(&mut papers).or_else(|| {
            self.news.wait_for(&mut papers, limit);
            find(&mut papers)
        })
    }

    /// The first fault of an attempt is the one that is told.
    pub fn suspend(&self, fault: Fault) {
        self.post(|papers| {
            self.suspended.store(true, SeqCst);
            papers.fault.get_or_insert(fault);
            let ready = papers.stands.values_mut().filter(|it| matches!(it, Stand::Ready(_)));
            ready.for_each(|stand| *stand = Stand::Parked);
        });
    }

    pub fn park(&self, executor: ExecutorId) {
        self.post(|papers| papers.stands.insert(executor, Stand::Parked));
    }

    /// Forgets the last attempt, once every executor has parked and every link is down.
    pub fn clear(&self, attempt: AttemptId) {
        self.post(|papers| {
            self.suspended.store(false, SeqCst);
            self.attempt.store(attempt.0, SeqCst);
            papers.fault = None;
            papers.parts.clear();
            papers.applied.clear();
            papers.notes.clear();
        });
    }

    pub fn hand_out(&self, resumes: BTreeMap<ExecutorId, Resume>) {
        let mut papers = self.papers.lock();
        if papers.fault.is_none() {
            papers.stands.extend(resumes.into_iter().map(|(id, it)| (id, Stand::Ready(it))));
        }
    }

    pub fn take_resume(&self, executor: ExecutorId) -> Option<Resume> {
        let mut papers = self.papers.lock();
        let stand = papers.stands.get_mut(&executor).filter(|it| matches!(it, Stand::Ready(_)))?;
        let Stand::Ready(resume) = std::mem::replace(stand, Stand::Running) else { return None };
        Some(resume)
    }

    pub fn hand_in(&self, part: Part) {
        self.post(|papers| {
            papers.parts.retain(|earlier| earlier.executor != part.executor);
            papers.parts.push(part);
        });
    }

    pub fn applied(&self, executor: ExecutorId, number: u64) {
        self.post(|papers| papers.applied.insert(executor, number));
    }

    /// Returns whether the peer is within its limit.
    pub fn receive(&self, worker: usize, note: Note) -> bool {
        self.post(|papers| {
            match note {
                Note::Hurry => papers.hurry = true,
                note => papers.notes.push_back((worker, note)),
            }
            papers.notes.len() <= self.max_notes
        })
    }
}

impl Papers {
    pub fn running(&self) -> impl Iterator<Item = ExecutorId> {
        self.stands.iter().filter(|(_, it)| !matches!(it, Stand::Parked)).map(|(id, _)| *id)
    }

    /// The executors whose snapshots are still to come.
    pub fn awaited(&self, number: u64) -> impl Iterator<Item = ExecutorId> {
        let has_part =
            move |id| self.parts.iter().any(|part| part.executor == id && part.number == number);
        self.stands.keys().copied().filter(move |id| !has_part(*id))
    }

    /// All snapshots of a checkpoint, once they are in and nothing has been lost.
    pub fn take_parts(&mut self, number: u64) -> Option<Vec<Part>> {
        let count = self.parts.iter().filter(|part| part.number == number).count();
        (self.fault.is_none() && count == self.stands.len())
            .then(|| std::mem::take(&mut self.parts))
    }

    pub fn has_applied(&self, number: u64) -> bool {
        self.stands.keys().all(|id| self.applied.get(id).is_some_and(|applied| *applied >= number))
    }
}

impl Fault {
    /// How long to wait before the next attempt, if it is the `streak`th with no commit between.
    pub fn delay(&self, streak: u32) -> Duration {
        match self.blame {
            Blame::Elsewhere => Duration::ZERO,
            // The whole topology waits, and not just the record.
            Blame::Record(failures) => back_off(failures.min(6)),
            Blame::Outage => Duration::from_secs(2),
            Blame::Here => back_off(streak),
        }
    }
}
