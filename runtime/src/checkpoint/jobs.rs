//! The I/O that a coordinator asks for. Each job is a future, which its driver drops to cancel it.

use std::future::poll_fn;
use std::path::Path;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use storm_topology::checkpoint::{Checkpoint, Commit, Reply, Request, StoreError};
use storm_topology::dead_letter::{DeadLetters, LetterFile};
use storm_topology::ids::{AttemptId, HandoverId};

use super::coordinator::Event;
use super::files::StateFiles;
use super::handle::CoordinatorHandle;
use super::load::{Loaded, Site, load};
use super::message::Written;
use super::writer::{self, Writer};
use super::{Answer, BoxFuture, CheckpointError, Store, StoreStatus, failure, letter_files};
use crate::dead_letters::Destination;
use crate::engine::clock::back_off;
use crate::engine::executor::ComponentFactories;
use crate::engine::worker_shared::WorkerShared;
use crate::secrets::redact;

/// The longest wait between two requests to a store that fails them.
pub(super) const MAX_RETRY_WAIT: Duration = Duration::from_secs(1);

pub(crate) enum Job {
    /// Have the store start an attempt, unless it is already past `from`.
    RequestAttempt {
        from: Option<AttemptId>,
        why: String,
    },
    /// Read this worker's share of a checkpoint. Without one, all state starts empty.
    Load(Option<Checkpoint>),
    /// Have the store keep this worker's snapshots and new dead letters.
    Write {
        number: u64,
        writer: Writer,
    },
    /// Add all workers' new dead letters to those of the last commit.
    ListDeadLetters {
        number: u64,
        stored: DeadLetters,
        new: Vec<LetterFile>,
    },
    Commit(PlannedCommit),
}

pub(crate) struct PlannedCommit {
    pub attempt: AttemptId,
    pub number: u64,
    /// What all workers together have written.
    pub written: Written,
    pub dead_letters: DeadLetters,
    /// When the round began.
    pub began: Duration,
    pub handover: Option<HandoverId>,
}

/// There is one variant for each kind of [`Job`].
pub(crate) enum JobResult {
    Attempt(Result<AttemptId, CheckpointError>),
    Loaded(Result<Box<Loaded>, CheckpointError>),
    Written(Writer, Result<Written, CheckpointError>),
    DeadLettersListed(Result<DeadLetters, CheckpointError>),
    Committed(Result<(), CheckpointError>),
}

/// Runs jobs. To them it is the store, but one that repeats a request until it has a definite answer.
pub(crate) struct JobRunner {
    pub shared: Arc<WorkerShared>,
    pub code: Arc<ComponentFactories>,
    pub store: Arc<dyn Store>,
    pub files: StateFiles,
    pub coordinator: Arc<CoordinatorHandle>,
    /// When the job must be polled again, if it was last found waiting to repeat a request.
    pub retry_at: Mutex<Option<Duration>>,
}

impl JobRunner {
    pub async fn run(self: Arc<Self>, job: Job) -> JobResult {
        match job {
            // The nodes call the start of a new attempt a rollback.
            Job::RequestAttempt { from, why } => {
                let answer = self.request(Request::RollBack { from, why: redact(&why) }).await;
                JobResult::Attempt(match answer {
                    Ok(Reply::Attempt { attempt }) => Ok(attempt),
                    other => Err(failure(other)),
                })
            }
            Job::Load(checkpoint) => {
                let WorkerShared { plan, clock, .. } = &*self.shared;
                let site = Site { plan, store: &*self, files: &self.files, now: clock.wall() };
                let loaded = load(site, &self.code, checkpoint.as_ref()).await;
                JobResult::Loaded(loaded.map(Box::new))
            }
            Job::Write { number, mut writer } => {
                let written = self.write(number, &mut writer).await;
                JobResult::Written(writer, written)
            }
            Job::ListDeadLetters { number, stored, new } => {
                JobResult::DeadLettersListed(self.list_dead_letters(number, stored, new).await)
            }
            Job::Commit(planned) => JobResult::Committed(self.commit(planned).await),
        }
    }

    async fn write(&self, number: u64, writer: &mut Writer) -> Result<Written, CheckpointError> {
        let mut written = writer.write(&self.shared.plan, &self.files, self).await?;
        if self.shared.plan.site.dead_letters == Destination::Store {
            let lines = self.shared.dead_letters.lines_for(number);
            written.letters.extend(letter_files::store(&lines, self).await?);
        }
        Ok(written)
    }

    async fn list_dead_letters(
        &self,
        number: u64,
        mut list: DeadLetters,
        new: Vec<LetterFile>,
    ) -> Result<DeadLetters, CheckpointError> {
        if let Destination::File(path) = &self.shared.plan.site.dead_letters {
            let lines = self.shared.dead_letters.lines_for(number);
            list.local_bytes = letter_files::write_local(path, list.local_bytes, &lines)?;
        }
        list.files.extend(new);
        letter_files::compact(&mut list, self).await?;
        Ok(list)
    }

    async fn commit(&self, planned: PlannedCommit) -> Result<(), CheckpointError> {
        let PlannedCommit { attempt, number, written, dead_letters, began, handover } = planned;
        let Written { pieces, state_bytes, written_bytes, .. } = written;
        let plan = &self.shared.plan;
        let checkpoint = writer::write_manifest(plan, number, pieces, dead_letters, self).await?;
        let took_ms = (self.shared.clock.now() - began).as_millis() as u64;
        let commit = Commit { attempt, checkpoint, state_bytes, written_bytes, took_ms, handover };
        match self.request(Request::Commit(commit)).await {
            Ok(Reply::Committed) => Ok(()),
            other => Err(failure(other)),
        }
    }

    async fn request_with_retry(&self, request: Request) -> Answer {
        let mut tries = 0;
        loop {
            match self.store.request(request.clone()).await {
                Err(StoreError::Unavailable(why)) => {
                    self.coordinator.post(Event::StoreUnavailable(why));
                }
                definite => return definite,
            }
            tries += 1;
            self.wait(back_off(tries).min(MAX_RETRY_WAIT)).await;
        }
    }

    async fn wait(&self, time: Duration) {
        let retry_at = self.shared.clock.now() + time;
        poll_fn(|_| {
            if self.shared.clock.now() >= retry_at {
                return Poll::Ready(());
            }
            *self.retry_at.lock() = Some(retry_at);
            Poll::Pending
        })
        .await;
    }
}

impl Store for JobRunner {
    fn request(&self, request: Request) -> BoxFuture<'_, Answer> {
        match request {
            // A restore is repeated as a whole.
            Request::Fetch { .. } => self.store.request(request),
            request => Box::pin(self.request_with_retry(request)),
        }
    }

    fn status(&self) -> StoreStatus {
        self.store.status()
    }

    fn staging_dir(&self) -> &Path {
        self.store.staging_dir()
    }

    fn wait_for_room(&self, why: String) -> BoxFuture<'_, bool> {
        self.coordinator.post(Event::StoreUnavailable(why));
        Box::pin(async {
            self.wait(MAX_RETRY_WAIT).await;
            true
        })
    }
}
