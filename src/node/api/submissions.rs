//! Submits and updates: each is checked, then copied to a majority of the voters, then committed.

use std::sync::Arc;
use std::time::Duration;

use storm_scheduler::limits::MAX_WAIT_SECS;
use storm_scheduler::{Action, Definition, Deploy, Origin, Reply, Topology};
use storm_topology::carry::Carry;
use storm_topology::config::Config;
use storm_topology::state::{COPY_ID, DropRequest, request_watermark_reset};
use storm_web::api::{Submitted, UpdatePlan};
use storm_web::{ApiError, Source, Start, Submission};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::block_in_place;

use super::Specs;
use super::check::{Checked, Checker, cannot_store};
use super::import::Import;
use super::resume::{self, SavedCheckpoint};
use crate::catalog;
use crate::clock::Clock;
use crate::node::cluster::{Cluster, Replica};
use crate::node::membership::ForeignClusterCalls;
use crate::node::state::{command, commit};
use crate::node::storage::{BlobReplicator, BlobSet, Incoming};

/// How many submits a node takes at once. Each may hold a bundle's worth of disk.
const MAX_AT_ONCE: usize = 32;
/// How long a former cluster gets to call on a node that has just founded a new one.
const FOUNDER_WAIT: Duration = Duration::from_secs(1);

/// The one warning that a client cannot find by validating the topology itself.
pub const COPIES_UNCONFIRMED: &str = "the topology is submitted, but too few nodes answered to \
    confirm that they still hold its bundle; they fetch it again if they need to";

#[derive(derive_new::new)]
pub struct Submissions {
    pub(super) cluster: Cluster,
    pub(super) replicator: Arc<BlobReplicator>,
    specs: Arc<Specs>,
    pub(super) checker: Checker,
    foreign_calls: Arc<ForeignClusterCalls>,
    clock: Clock,
    #[new(value = "Semaphore::new(MAX_AT_ONCE)")]
    turns: Semaphore,
}

impl Submissions {
    pub async fn submit(&self, submission: Submission) -> Result<Submitted, ApiError> {
        let _turn = self.turn_to_submit()?;
        let config = config_of(&submission);
        let Submission { source, name, owner, active, start, .. } = submission;
        self.check_is_own_cluster().await?;
        if let Source::Savepoint(body) = source {
            return self.import(body, Import { name, config, owner, active, start }).await;
        }
        let mut checked = self.checker.check(&self.cluster, source, name, config).await?;
        checked.definition.owner = owner;
        self.submit_checked(checked, active, start, false).await
    }

    /// Refuses a submit to a node that has founded a cluster in place of its former one.
    pub(super) async fn check_is_own_cluster(&self) -> Result<(), ApiError> {
        if self.cluster.is_fresh() {
            tokio::time::sleep(FOUNDER_WAIT.saturating_sub(self.clock.uptime())).await;
        }
        self.foreign_calls.check(&self.cluster).map_err(ApiError::conflict)
    }

    /// The reply of a dry run has no id.
    pub(super) async fn submit_checked(
        &self,
        checked: Checked,
        active: bool,
        start: Start,
        dry_run: bool,
    ) -> Result<Submitted, ApiError> {
        let Checked { file, mut definition, shape, mut warnings, .. } = checked;
        let name = definition.name.clone();
        let mut action = Action::Submit { definition: definition.clone(), active };
        let state = self.cluster.current_state().await?;
        state.check(&command(action.clone()))?;
        let (saved, mut notes) =
            resume::plan(&self.replicator, &state, &name, &shape, start).await?;
        if let SavedCheckpoint::Resume(manifest) = saved {
            if let Some(killed) = state.killed_version(&name) {
                keep_copy_id(&killed.definition, &mut definition);
            }
            action = Action::Resume { definition, active, manifest };
        }
        if dry_run {
            return Ok(Submitted { topology_id: String::new(), name, warnings, notes });
        }
        // The new workers must not find this state, so it goes before they are submitted.
        let trident = state.trident_states().filter(|(_, kept)| kept.holder.name == name);
        let mut deletions = Vec::new();
        for (id, _) in trident.filter(|_| start == Start::Fresh) {
            deletions.push(Action::DeleteTrident { id: id.into() });
            notes.push(format!("the state of the Trident spout `{id}` is deleted"));
        }
        let reply = self.commit_bundle(file, deletions, action, &mut warnings).await?;
        if let SavedCheckpoint::Discard(deletion) = saved
            && let Err(error) = self.cluster.change(*deletion).await
        {
            let error = ApiError::from(error);
            warnings.push(format!("the checkpoint of the killed topology is still kept: {error}"));
        }
        Ok(Submitted { topology_id: reply.topology_id.unwrap_or_default(), name, warnings, notes })
    }

    pub async fn update(
        &self,
        topology: &str,
        submission: Submission,
        dry_run: bool,
    ) -> Result<UpdatePlan, ApiError> {
        let _turn = self.turn_to_submit()?;
        let state = self.cluster.current_state().await?;
        let unknown = || format!("there is no topology `{topology}` to update; submit it");
        let old = state.topology(topology).ok_or_else(unknown).map_err(ApiError::not_found)?;
        let name = Some(old.definition.name.clone());
        let config = config_of(&submission);
        let checked = self.checker.check(&self.cluster, submission.source, name, config).await?;
        self.update_checked(old, checked, dry_run).await
    }

    pub(super) async fn update_checked(
        &self,
        old: &Topology,
        checked: Checked,
        dry_run: bool,
    ) -> Result<UpdatePlan, ApiError> {
        let Checked { file, mut definition, shape, time_to_start, mut warnings } = checked;
        let name = old.definition.name.clone();
        let old_spec = self.specs.of(&old.definition).await?;
        let carry = block_in_place(|| catalog::shape_of(&old_spec)).carry_to(&shape);

        definition.owner.clone_from(&old.definition.owner);
        keep_copy_id(&old.definition, &mut definition);
        let deploy = Deploy {
            topology: old.id.clone(),
            needs_handover: carry.needs_handover,
            after: old.updated.as_ref().map(|updated| updated.id),
            definition,
            start_secs: start_secs(time_to_start),
            origin: Some(Origin::Update),
        };
        let state = self.cluster.current_state().await?;
        let action = deploy.at_level(state.format());
        state.check(&command(action.clone()))?;
        let mut update_id = None;
        if !dry_run {
            let headline = format!("the update was refused, and `{name}` is unchanged");
            carry.check(&headline).map_err(ApiError::conflict)?;
            update_id = self
                .commit_bundle(file, Vec::new(), action, &mut warnings)
                .await?
                .update_id()
                .map(|id| id.0);
        }
        let topology_id = old.id.clone();
        let Carry { kept, dropped, added, refused, resets_watermarks, .. } = carry;
        Ok(UpdatePlan {
            topology_id,
            name,
            update_id,
            kept,
            dropped,
            added,
            refused,
            resets_watermarks,
            warnings,
        })
    }

    pub(super) fn turn_to_submit(&self) -> Result<SemaphorePermit<'_>, ApiError> {
        let busy = |_| format!("this node is taking {MAX_AT_ONCE} other submits; try again");
        self.turns.try_acquire().map_err(busy).map_err(ApiError::unavailable)
    }

    /// Stores a bundle on a majority, and only then commits `first` and the action that names it.
    pub(super) async fn commit_bundle(
        &self,
        file: Incoming,
        first: Vec<Action>,
        action: Action,
        warnings: &mut Vec<String>,
    ) -> Result<Reply, ApiError> {
        let set = BlobSet::Bundle(file.hash);
        block_in_place(|| self.replicator.store().bundles().keep(file)).map_err(cannot_store)?;
        let copy =
            || async { self.replicator.ensure_on_majority(&set).await.map_err(anyhow::Error::msg) };
        let change = async {
            for earlier in first {
                self.cluster.change(earlier).await?;
            }
            self.cluster.change(action).await
        };
        let (reply, uncopied) = commit::with_copies(copy, change).await?;
        if let Some(error) = uncopied {
            let topology = reply.topology_id.as_deref().unwrap_or_default();
            tracing::warn!(%topology, "cannot count its bundle's copies: {error:#}");
            warnings.push(COPIES_UNCONFIRMED.into());
        }
        Ok(reply)
    }
}

/// The config to lay over a topology's own, with the requests about its state.
pub(super) fn config_of(submission: &Submission) -> Config {
    let mut config = submission.config.clone();
    if submission.reset_watermarks {
        request_watermark_reset(&mut config, fastrand::u64(..));
    }
    DropRequest::add_to(&mut config, fastrand::u64(..), &submission.drop_state);
    config
}

pub(super) fn start_secs(time_to_start: Duration) -> u32 {
    time_to_start.as_secs().min(MAX_WAIT_SECS.into()) as u32
}

/// A copy stays one through its later versions, or its sinks would take its original's names.
fn keep_copy_id(old: &Definition, new: &mut Definition) {
    if let Some(id) = old.config().remove(COPY_ID) {
        set_copy_id(new, id);
    }
}

pub(super) fn set_copy_id(definition: &mut Definition, id: serde_json::Value) {
    let mut overrides = definition.config();
    overrides.insert(COPY_ID.into(), id);
    definition.overrides = serde_json::json!(overrides).to_string();
}
