//! The harness's stand-in for a keeper: the same steps and files, without a thread or a wait.

use std::sync::Arc;
use std::time::Duration;

use storm_topology::checkpoint::{Piece, Reply, Request};
use storm_topology::ids::AttemptId;
use storm_topology::state::Mode;

use crate::checkpoint::folder::Folder;
use crate::checkpoint::load::load;
use crate::checkpoint::writer::{Writer, prepare_commit};
use crate::checkpoint::{Setback, Store};
use crate::engine::clock::Deadline;
use crate::engine::executor::ComponentFactories;
use crate::engine::transport::inbox::Barrier;
use crate::engine::worker_shared::WorkerShared;

pub(super) struct Checkpoints {
    shared: Arc<WorkerShared>,
    code: Arc<ComponentFactories>,
    store: Arc<(Folder, tempfile::TempDir)>,
    writer: Writer,
    pieces: Option<Vec<Piece>>,
    attempt: u64,
    number: u64,
    in_progress: bool,
    /// The latest that has been committed, and the one that the test waits for.
    committed: u64,
    requested: bool,
    due: Duration,
    resume_at: Option<Duration>,
    streak: u32,
}

impl Checkpoints {
    #[track_caller]
    pub fn new(
        earlier: Option<&Self>,
        shared: &Arc<WorkerShared>,
        code: &Arc<ComponentFactories>,
    ) -> Self {
        let fresh = || {
            let folder = tempfile::tempdir().expect("a temporary folder");
            Arc::new((Folder::open(folder.path().into(), false).expect("it is empty"), folder))
        };
        let mut checkpoints = Self {
            shared: shared.clone(),
            code: code.clone(),
            store: earlier.map_or_else(fresh, |earlier| earlier.store.clone()),
            writer: Writer::default(),
            pieces: None,
            attempt: earlier.map_or(0, |earlier| earlier.attempt),
            number: 0,
            in_progress: false,
            committed: 0,
            requested: false,
            due: Duration::ZERO,
            resume_at: None,
            streak: 0,
        };
        checkpoints.restore();
        checkpoints
    }

    /// Has one begin as soon as it can. Returns what [`has_committed`](Self::has_committed) takes.
    pub fn request(&mut self) -> u64 {
        self.requested = true;
        self.number
    }

    pub fn has_committed(&self, after: u64) -> bool {
        self.shared.plan.mode == Mode::Off || self.committed > after
    }

    /// Returns whether it did anything.
    pub fn turn(&mut self, deadline: &mut Deadline) -> bool {
        let (shared, now) = (self.shared.clone(), self.shared.clock.now());
        if shared.plan.mode == Mode::Off {
            return false;
        }
        let mut papers = shared.desk.papers.lock();
        if let Some(fault) = papers.fault.clone() {
            let parked = papers.running().next().is_none();
            drop(papers);
            let at = *self.resume_at.get_or_insert_with(|| {
                self.streak += 1;
                now + fault.delay(self.streak)
            });
            deadline.by(at);
            return (parked && (now >= at || self.requested)).then(|| self.restore()).is_some();
        }
        if self.in_progress {
            let Some(parts) = papers.take_parts(self.number) else { return false };
            drop(papers);
            self.in_progress = false;
            let taken = self.writer.take(&shared.plan, parts);
            shared.tell_spouts(|control| control.read_on = taken.needs_input);
            if taken.declined.is_none() {
                self.commit().unwrap_or_else(|setback| panic!("{}", setback.into_cause()));
            }
            return true;
        }
        let hurried = std::mem::take(&mut papers.hurry);
        drop(papers);
        if now < self.due && !hurried && !std::mem::take(&mut self.requested) {
            deadline.by(self.due);
            return false;
        }
        (self.number, self.in_progress) = (self.number + 1, true);
        self.due = now + shared.plan.settings.checkpoint_interval;
        shared.tell_spouts(|control| {
            control.barrier = Some(Barrier { number: self.number, settle: false })
        });
        true
    }

    fn ask(&self, request: Request) -> Result<Reply, Setback> {
        self.store.0.ask(request, &|| false).map_err(|error| Setback::Failed(error.to_string()))
    }

    #[track_caller]
    fn restore(&mut self) {
        let (shared, checkpoint) = (&self.shared, self.store.0.standing().checkpoint);
        let loaded = load(&shared.plan, &self.code, checkpoint.as_ref(), &|it| self.ask(it));
        let loaded = loaded.unwrap_or_else(|setback| panic!("{}", setback.into_cause()));
        self.attempt += 1;
        shared.clear(AttemptId(self.attempt));
        shared.resume(loaded.resumes);
        self.requested |= self.in_progress;
        (self.writer, self.pieces, self.in_progress) = (loaded.writer, None, false);
        (self.number, self.resume_at) = (self.number.max(loaded.number), None);
        self.due = shared.clock.now() + shared.plan.settings.checkpoint_interval;
    }

    fn commit(&mut self) -> Result<(), Setback> {
        let mut writer = std::mem::take(&mut self.writer);
        let (plan, folder, ask) = (&self.shared.plan, self.store.0.workshop(), &|it| self.ask(it));
        let written = writer.write(plan, self.number, folder, ask)?;
        if self.pieces.as_ref() != Some(&written.pieces) {
            let all = (&written, Default::default());
            let commit =
                prepare_commit(plan, AttemptId(self.attempt), self.number, all, folder, ask)?;
            ask(Request::Commit(commit))?;
        }
        (self.writer, self.pieces) = (writer, Some(written.pieces));
        (self.committed, self.streak) = (self.number, 0);
        self.shared.tell_committed(self.number);
        Ok(())
    }
}
