//! `apply`: whichever of a submit, a resume and an update makes a topology run as it is given.

use std::path::Path;

use storm_scheduler::{Definition, Topology};
use storm_topology::config::Config;
use storm_topology::state::remove_cluster_keys;
use storm_web::api::{Applied, ApplyAction};
use storm_web::{ApiError, Start, Submission};

use super::check::Checked;
use super::submissions::{Submissions, config_of};
use crate::bundle::{self, Manifest};
use crate::node::cluster::Replica;

impl Submissions {
    pub async fn apply(&self, submission: Submission, dry_run: bool) -> Result<Applied, ApiError> {
        let _turn = self.turn_to_submit()?;
        let config = config_of(&submission);
        let asks_about_state = submission.reset_watermarks || !submission.drop_state.is_empty();
        let Submission { source, name, owner, active, .. } = submission;
        self.check_is_own_cluster().await?;
        let mut checked = self.checker.check(&self.cluster, source, name, config).await?;
        let name = checked.definition.name.clone();
        let mut applied = Applied {
            topology_id: None,
            name: name.clone(),
            action: ApplyAction::None,
            plan: None,
            notes: Vec::new(),
            warnings: checked.warnings.clone(),
            start_seconds: checked.time_to_start.as_secs(),
        };

        let state = self.cluster.current_state().await?;
        let Some(old) = state.topologies().find(|it| it.definition.name == name) else {
            let (action, start) = match state.saved(&name) {
                Some(_) => (ApplyAction::Resume, Start::Resume),
                None => (ApplyAction::Submit, Start::Auto),
            };
            checked.definition.owner = owner;
            let submitted = self.submit_checked(checked, active, start, dry_run).await?;
            return Ok(Applied {
                topology_id: (!dry_run).then_some(submitted.topology_id),
                action,
                notes: submitted.notes,
                warnings: submitted.warnings,
                ..applied
            });
        };

        applied.topology_id = Some(old.id.clone());
        // The update that follows is refused in these cases, and says why.
        let is_settled = old.update.is_none() && !old.status.is_killed();
        if is_settled && self.runs_already(old, &checked).await? {
            let note = "its state stays, since nothing has changed; `update` drops or resets it";
            applied.notes.extend(asks_about_state.then(|| note.into()));
            return Ok(applied);
        }
        let plan = self.update_checked(old, checked, dry_run).await?;
        let warnings = plan.warnings.clone();
        Ok(Applied { action: ApplyAction::Update, plan: Some(plan), warnings, ..applied })
    }

    /// Whether the two have the same content, however their bundles were packed.
    async fn runs_already(&self, old: &Topology, new: &Checked) -> Result<bool, ApiError> {
        let old = &old.definition;
        if old.bundle == new.file.hash && own_config(old) == own_config(&new.definition) {
            return Ok(true);
        }
        let old_bundle = self.replicator.fetch_bundle(old.bundle).await;
        let old_bundle = old_bundle.map_err(|error| ApiError::unavailable(format!("{error:#}")))?;
        let new_bundle = new.file.path();
        let compare = || {
            anyhow::Ok(
                manifest_of(&old_bundle, old)? == manifest_of(new_bundle, &new.definition)?
                    && bundle::digest_of_files(&old_bundle)?
                        == bundle::digest_of_files(new_bundle)?,
            )
        };
        let is_same = self.checker.in_turn(compare).await;
        is_same.map_err(|error| ApiError::internal(format!("{error:#}")))
    }
}

fn own_config(definition: &Definition) -> Config {
    let mut config = definition.config();
    remove_cluster_keys(&mut config);
    config
}

/// A bundle's manifest, with the name and the config that it runs under.
fn manifest_of(bundle: &Path, definition: &Definition) -> anyhow::Result<Manifest> {
    let mut manifest = bundle::manifest_of(bundle)?;
    manifest.spec.name.clone_from(&definition.name);
    manifest.spec.config.extend(definition.config());
    remove_cluster_keys(&mut manifest.spec.config);
    Ok(manifest)
}
