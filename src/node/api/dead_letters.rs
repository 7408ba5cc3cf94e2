//! Reads dead letters from a topology's latest checkpoint, and has the topology replay or drop
//! them.
//!
//! Such a request goes into the topology's config, by an update that changes nothing else. The new
//! workers carry it out as they load the checkpoint, and their first commit makes it final. So it
//! takes effect once, whatever fails on the way.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use storm_scheduler::{Action, ClusterState, Definition, Topology};
use storm_topology::checkpoint::StoreError;
use storm_topology::cycles::Cycles;
use storm_topology::dead_letter::{self, DeadLetter, DeadLetters, Request};
use storm_topology::state::Mode;
use storm_web::{ApiError, api};
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

use super::Specs;
use crate::node::cluster::{Cluster, Replica};
use crate::node::storage::{BlobReplicator, LineageStore};

/// A page ends once it has this much.
const PAGE_BYTES: usize = 8 << 20;
/// How long the files of a page stay for it to be read.
const READ_LEASE: Duration = Duration::from_secs(30);
/// A read is tried again, since its checkpoint may be superseded meanwhile.
const READ_TRIES: u32 = 3;
/// How long the new workers get to start and to carry out a request.
const REQUEST_SECS: u32 = 600;
const POLL: Duration = Duration::from_millis(100);

/// The dead letters of a checkpoint, and where their files are.
type Listed = Option<(Arc<LineageStore>, DeadLetters)>;

#[derive(derive_new::new)]
pub struct DeadLetterQueue {
    cluster: Cluster,
    replicator: Arc<BlobReplicator>,
    specs: Arc<Specs>,
}

impl DeadLetterQueue {
    pub async fn read(&self, name: &str, places: Range<u64>) -> Result<api::DeadLetters, ApiError> {
        let mut tries = 1;
        loop {
            let page = async { self.read_page(self.list_letters(name).await?, &places).await };
            match page.await {
                Err(_) if tries < READ_TRIES => tries += 1,
                page => return page,
            }
        }
    }

    async fn list_letters(&self, name: &str) -> Result<Listed, ApiError> {
        let state = self.cluster.state();
        let (lineage, checkpoint) = match (state.topology(name), state.saved(name)) {
            (Some(running), _) => (&running.checkpoints.lineage, running.checkpoints.latest),
            (None, Some(saved)) => (&saved.lineage, Some(saved.checkpoint)),
            (None, None) => return Err(unknown(name)),
        };
        let Some(checkpoint) = checkpoint else { return Ok(None) };
        let manifest = self.replicator.fetch_manifest(lineage, checkpoint.manifest).await;
        let manifest = manifest.map_err(unreadable)?;
        let lineage = self.replicator.store().lineage(lineage).map_err(unreadable)?;
        Ok(Some((lineage, manifest.dead_letters)))
    }

    async fn read_page(
        &self,
        listed: Listed,
        places: &Range<u64>,
    ) -> Result<api::DeadLetters, ApiError> {
        let Some((lineage, list)) = listed else { return Ok(api::DeadLetters::default()) };
        let mut page = Page { wanted: places.clone(), letters: Vec::new(), bytes: 0 };
        let mut first = 0;
        for letters in &list.files {
            if !page.is_done() && page.wanted.start < first + letters.letters {
                let file =
                    letters.file.parse().map_err(|_| ApiError::internal("a file's id is wrong"))?;
                self.replicator
                    .fetch_missing(&lineage.blobs, &[file].into(), READ_LEASE)
                    .await
                    .map_err(unreadable)?;
                block_in_place(|| page.read(&lineage.blobs.path(file), first))
                    .map_err(ApiError::internal)?;
            }
            first += letters.letters;
        }
        let count = list.count();
        let next = Some(page.wanted.start).filter(|next| *next < count);
        Ok(api::DeadLetters { count, bytes: list.bytes(), next, dead_letters: page.letters })
    }

    pub async fn change(
        &self,
        name: &str,
        action: dead_letter::Action,
    ) -> Result<api::DeadLettersChanged, ApiError> {
        let count = |listed: &Listed| listed.as_ref().map_or(0, |(_, list)| list.count());
        let state = self.cluster.current_state().await?;
        let mode = running(&state, name)?.definition.mode;
        let before = count(&self.list_letters(name).await?);
        if before == 0 {
            return Ok(api::DeadLettersChanged { before, after: 0 });
        }
        let request = Request { id: format!("{:016x}", fastrand::u64(..)), action };
        let carried_out = async {
            let new_mode = self.restart_with(name, Some(&request)).await?;
            let after = loop {
                let listed = self.list_letters(name).await.ok().flatten();
                if listed
                    .as_ref()
                    .is_some_and(|(_, it)| it.request_id.as_ref() == Some(&request.id))
                {
                    break count(&listed);
                }
                running(&self.cluster.state(), name)?;
                sleep(POLL).await;
            };
            if new_mode != mode {
                self.restart_with(name, None).await?;
            }
            Ok(api::DeadLettersChanged { before, after })
        };
        let patience = Duration::from_secs(2 * u64::from(REQUEST_SECS));
        let overdue =
            |_| ApiError::unavailable(format!("`{name}` has yet to finish it; see its status"));
        timeout(patience, carried_out).await.map_err(overdue)?
    }

    /// Updates a topology to itself with this request, and waits. Returns the mode that it then
    /// has.
    async fn restart_with(&self, name: &str, request: Option<&Request>) -> Result<Mode, ApiError> {
        let state = self.cluster.current_state().await?;
        let old = running(&state, name)?;
        let mut spec = Arc::unwrap_or_clone(self.specs.of(&old.definition).await?);
        Request::set(&mut spec.config, request);
        let mode = Mode::of(&spec);
        if mode.rolls_back() && !Cycles::of(&spec).is_empty() {
            return Err(ApiError::conflict(format!(
                "a replay needs checkpoints, which cannot pass through the cycle of `{name}`: list the \
                 letters, send their records in again, and then clear them"
            )));
        }
        let mut overrides = old.definition.config();
        Request::set(&mut overrides, request);
        let overrides = serde_json::to_string(&overrides).map_err(ApiError::internal)?;
        let action = Action::Update {
            topology: old.id.clone(),
            needs_handover: false,
            after: old.updated.as_ref().map(|updated| updated.id),
            definition: Definition { overrides, mode, ..old.definition.clone() },
            start_secs: REQUEST_SECS,
        };
        let id = self.cluster.change(action).await?.update_id();
        loop {
            let state = self.cluster.state();
            let updated = running(&state, name)?.updated.as_ref().filter(|it| Some(it.id) >= id);
            match updated.map(|updated| &updated.failure) {
                Some(None) => return Ok(mode),
                Some(Some(why)) => {
                    return Err(ApiError::conflict(format!("`{name}` did not start again: {why}")));
                }
                None => sleep(POLL).await,
            }
        }
    }
}

struct Page {
    /// The places of the letters that it still lacks.
    wanted: Range<u64>,
    letters: Vec<api::DeadLetter>,
    bytes: usize,
}

impl Page {
    fn is_done(&self) -> bool {
        self.wanted.is_empty() || self.bytes >= PAGE_BYTES
    }

    /// `first` is the place of the file's first letter.
    fn read(&mut self, path: &Path, first: u64) -> io::Result<()> {
        let lines = BufReader::new(File::open(path)?).lines();
        let mut lines = lines.skip((self.wanted.start - first) as usize);
        while !self.is_done()
            && let Some(line) = lines.next().transpose()?
        {
            self.letters.push(serde_json::from_str::<DeadLetter>(&line)?.into());
            self.bytes += line.len();
            self.wanted.start += 1;
        }
        Ok(())
    }
}

fn running<'a>(state: &'a ClusterState, name: &str) -> Result<&'a Topology, ApiError> {
    match (state.topology(name), state.saved(name)) {
        (Some(topology), _) => Ok(topology),
        (None, Some(_)) => Err(ApiError::conflict(format!(
            "`{name}` has been killed: submit it again first, or with --fresh to drop all that it kept"
        ))),
        (None, None) => Err(unknown(name)),
    }
}

fn unknown(name: &str) -> ApiError {
    ApiError::not_found(format!("there is no topology `{name}`"))
}

fn unreadable(error: StoreError) -> ApiError {
    ApiError::unavailable(format!("the dead letters cannot be read: {error}"))
}
