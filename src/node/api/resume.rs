//! What a submit takes over from the killed topology of the same name.

use std::sync::Arc;

use storm_scheduler::{Action, BlobId, ClusterState};
use storm_topology::checkpoint::StoreError;
use storm_topology::state::Shape;
use storm_web::{ApiError, Start};

use crate::node::storage::{BlobReplicator, BlobSet};

const FRESH: &str = "To start it empty, and delete that checkpoint, submit it with --fresh";

/// What becomes of the checkpoint that is saved under a submitted topology's name.
pub enum SavedCheckpoint {
    /// There is none, or it stays where it is.
    Ignore,
    /// The topology starts from the one with this manifest, which is whole and fits.
    Resume(BlobId),
    /// This action deletes it, once the topology is submitted.
    Discard(Box<Action>),
}

/// Decides what becomes of the saved checkpoint, and also returns what to tell the user.
pub async fn plan(
    replicator: &Arc<BlobReplicator>,
    state: &ClusterState,
    name: &str,
    shape: &Shape,
    start: Start,
) -> Result<(SavedCheckpoint, Vec<String>), ApiError> {
    let Some(saved) = state.saved(name) else {
        if start != Start::Resume {
            return Ok((SavedCheckpoint::Ignore, Vec::new()));
        }
        return Err(ApiError::conflict(format!(
            "there is no checkpoint of `{name}` to resume from. To start it empty, submit it \
             without --resume and --drop-state"
        )));
    };
    let checkpoint =
        format!("checkpoint {} of the `{name}` that was killed", saved.checkpoint.number);
    if start == Start::Fresh {
        let discard = SavedCheckpoint::Discard(saved.deletion(name).into());
        return Ok((discard, vec![format!("it starts empty, and {checkpoint} is deleted")]));
    }

    let cannot = format!("it cannot resume from {checkpoint}");
    let failed = |error| match error {
        StoreError::Refused(why) => ApiError::conflict(format!("{cannot}: {why}. {FRESH}")),
        StoreError::Unavailable(why) => ApiError::unavailable(format!("{cannot}: {why}. {FRESH}")),
    };
    let manifest = replicator
        .fetch_manifest(&saved.lineage, saved.checkpoint.manifest)
        .await
        .map_err(failed)?;
    if start == Start::Auto && !manifest.is_needed_by(shape) {
        let note = format!(
            "it starts empty, so its spouts send again all that their sources still hold, and a \
             sink that appends writes those records a second time; --resume would have \
             started it from {checkpoint}"
        );
        return Ok((SavedCheckpoint::Ignore, vec![note]));
    }
    let carry = manifest.carry_to(shape);
    carry.check(&cannot).map_err(|why| ApiError::conflict(format!("{why}\n{FRESH}")))?;
    let manifest = saved.checkpoint.manifest;
    replicator
        .ensure_on_majority(&BlobSet::committed(&saved.lineage, manifest))
        .await
        .map_err(failed)?;

    let reason = match start {
        Start::Auto => ", since starting empty might lose records; --fresh starts it empty",
        Start::Resume | Start::Fresh => "",
    };
    let mut notes = vec![format!("it resumes from {checkpoint}{reason}")];
    notes.extend(carry.notes());
    Ok((SavedCheckpoint::Resume(manifest), notes))
}
