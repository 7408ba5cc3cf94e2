//! A submit: checked, then copied to a majority of the voters, then committed.
//!
//! The client's own checks count for nothing here. Until every check has passed, the upload is
//! only a scratch file, so a refusal leaves nothing behind.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use futures_util::TryStreamExt;
use storm_scheduler::{Action, ClusterState, Definition, Reply};
use storm_topology::config::Config;
use storm_topology::problem::Severity;
use storm_topology::spec::TopologySpec;
use storm_topology::state::{DropRequest, Shape, request_watermark_reset};
use storm_topology::yaml::Options;
use storm_web::api::Submitted;
use storm_web::{ApiError, Source, Submission};
use tokio::sync::SemaphorePermit;
use tokio::task::block_in_place;

use super::resume::Succession;
use crate::bundle::{self, MAX_BUNDLE_BYTES, Manifest};
use crate::node::Node;
use crate::node::blobs::{Incoming, check_room};
use crate::node::state::{command, commit};
use crate::{catalog, supervisor};

/// Each may hold a bundle's worth of disk.
pub const MAX_AT_ONCE: usize = 32;
/// The others wait, since a check takes a core, and may take hundreds of megabytes.
pub const MAX_CHECKS: usize = 2;
/// An upload that trickles would otherwise keep its turn for ever.
const UPLOAD_TIME: Duration = Duration::from_secs(3600);
/// Time for a former cluster to call on a node that has just founded a new one.
const FOUNDER_WAIT: Duration = Duration::from_secs(1);

/// The one warning that a client cannot find by validating the topology itself.
pub const COPIES_UNCONFIRMED: &str = "the topology is submitted, but too few nodes answered to \
    confirm that they still hold its bundle; they fetch it again if they need to";

pub struct Checked {
    pub file: Incoming,
    pub definition: Definition,
    pub shape: Shape,
    pub time_to_start: Duration,
    pub warnings: Vec<String>,
}

impl Checked {
    /// Keeps nothing large of `spec`, which has its final name and config.
    fn new(file: Incoming, spec: &TopologySpec, warnings: Vec<String>) -> Self {
        let (definition, shape) = (Definition::new(spec, file.hash), Shape::of(spec));
        Self { file, definition, shape, time_to_start: supervisor::time_to_start(spec), warnings }
    }
}

impl Node {
    pub async fn submit(self: &Arc<Self>, submission: Submission) -> Result<Submitted, ApiError> {
        let _turn = self.turn_to_submit()?;
        let config = config_of(&submission);
        let Submission { source, name, owner, active, start, .. } = submission;
        if self.is_fresh_founder() {
            tokio::time::sleep(FOUNDER_WAIT.saturating_sub(self.started.elapsed())).await;
        }
        self.check_not_rival().map_err(ApiError::conflict)?;

        let Checked { file, definition, shape, mut warnings, .. } =
            self.check(source, name, config).await?;
        let (name, definition) = (definition.name.clone(), Definition { owner, ..definition });
        let mut action = Action::Submit { definition: definition.clone(), active };
        let state = self.read_current().await?;
        state.check(&command(action.clone()))?;
        let (succession, notes) = self.plan_succession(&state, &name, &shape, start).await?;
        if let Succession::Resume(manifest) = succession {
            action = Action::Resume { definition, active, manifest };
        }
        let reply = self.commit_bundle(file, action, &mut warnings).await?;
        if let Succession::Discard(deletion) = succession
            && let Err(error) = self.change(*deletion).await
        {
            let error = ApiError::from(error);
            warnings.push(format!("the checkpoint of the killed topology is still kept: {error}"));
        }
        Ok(Submitted { topology_id: reply.topology_id.unwrap_or_default(), name, warnings, notes })
    }

    pub fn turn_to_submit(&self) -> Result<SemaphorePermit<'_>, ApiError> {
        let busy = |_| format!("this node is taking {MAX_AT_ONCE} other submits; try again");
        self.submits.try_acquire().map_err(busy).map_err(ApiError::unavailable)
    }

    /// Stores a bundle on a majority, and commits the action that names it.
    pub async fn commit_bundle(
        self: &Arc<Self>,
        file: Incoming,
        action: Action,
        warnings: &mut Vec<String>,
    ) -> Result<Reply, ApiError> {
        let blob = file.hash;
        block_in_place(|| self.blobs.keep(file)).map_err(storing)?;
        let copy = || self.store_on_majority(blob);
        let (reply, uncopied) = commit::with_copies(copy, self.change(action)).await?;
        if let Some(error) = uncopied {
            let topology = reply.topology_id.as_deref().unwrap_or_default();
            tracing::warn!(%topology, "cannot count its bundle's copies: {error:#}");
            warnings.push(COPIES_UNCONFIRMED.into());
        }
        Ok(reply)
    }

    pub async fn check(
        &self,
        source: Source,
        name: Option<String>,
        config: Config,
    ) -> Result<Checked, ApiError> {
        let defaults = self.options.defaults.clone();
        let options = Options { name, defaults, overrides: config, ..Options::default() };
        Ok(match source {
            Source::Yaml(yaml) => self.in_turn(|| self.check_yaml(&yaml, &options)).await?,
            Source::Bundle { length: Some(length), .. } if length > MAX_BUNDLE_BYTES => {
                let limit = MAX_BUNDLE_BYTES >> 20;
                return Err(ApiError::too_large(format!("a bundle may have at most {limit} MB")));
            }
            Source::Bundle { body, length } => {
                self.blobs.check_room(length.unwrap_or(0)).map_err(storing)?;
                let state = self.read_current().await?;
                let broken = |error| io::Error::new(ErrorKind::UnexpectedEof, error);
                let file = self.blobs.receive(body.into_data_stream().map_err(broken));
                let file = tokio::time::timeout(UPLOAD_TIME, file).await.map_err(io::Error::from);
                let file = file.flatten().map_err(storing)?;
                self.in_turn(|| match bundle::source_of(file.path()) {
                    Some(yaml) => self.check_source(file, &yaml, options),
                    None => self.check_bundle(file, &options, &state),
                })
                .await?
            }
        })
    }

    async fn in_turn<T>(&self, parse: impl FnOnce() -> T) -> T {
        let _turn = self.checks.acquire().await;
        block_in_place(parse)
    }

    /// A topology file with its resources, which the node makes into a bundle itself.
    fn check_source(
        &self,
        upload: Incoming,
        yaml: &[u8],
        options: Options,
    ) -> Result<Checked, ApiError> {
        let folder = self.blobs.scratch_folder().map_err(storing)?;
        let resources = bundle::unpack_source(upload.path(), folder.path(), check_room);
        let is_full = |it: &io::Error| it.kind() == ErrorKind::StorageFull;
        let resources =
            Some(resources.map_err(|error| match error.downcast_ref().is_some_and(is_full) {
                true => error.downcast().map_or_else(invalid, storing),
                false => invalid(error),
            })?);
        self.check_yaml(yaml, &Options { resources, ..options })
    }

    fn check_yaml(&self, yaml: &[u8], options: &Options) -> Result<Checked, ApiError> {
        let loaded = catalog::load_posted(yaml, options).map_err(ApiError::invalid)?;
        let warnings = loaded.report.without_notes().iter().map(ToString::to_string).collect();
        let manifest = Manifest::new(loaded.spec, None);

        let scratch = self.blobs.scratch().map_err(storing)?;
        let packed =
            bundle::pack(&manifest, None, loaded.resources.as_deref(), &mut scratch.as_file());
        packed.map_err(|error| error.downcast().map_or_else(invalid, storing))?;
        let file = Incoming::of(scratch).map_err(storing)?;
        Ok(Checked::new(file, &manifest.spec, warnings))
    }

    fn check_bundle(
        &self,
        file: Incoming,
        options: &Options,
        state: &ClusterState,
    ) -> Result<Checked, ApiError> {
        let manifest = bundle::inspect(file.path()).map_err(invalid)?;
        if self.token.is_some() && manifest.program.as_ref().is_some_and(|program| !program.tls) {
            return Err(ApiError::invalid(storm_topology::protocol::NEEDS_TLS));
        }
        let mut nodes = state.nodes().filter(|node| !node.info.ports.is_empty()).peekable();
        let usual = nodes.peek().map_or_else(bundle::host_platform, |it| it.info.platform.clone());
        if !nodes.any(|node| manifest.check_platform(&node.info.platform).is_ok()) {
            manifest.check_platform(&usual).map_err(invalid)?;
        }

        let mut spec = manifest.spec.clone();
        options.apply(&mut spec);
        let problems = catalog::check(&spec, manifest.program.is_some());
        if problems.has_errors() {
            return Err(ApiError::invalid(problems));
        }
        let warnings = problems.iter().filter(|problem| problem.severity == Severity::Warning);
        let mut checked = Checked::new(file, &spec, warnings.map(ToString::to_string).collect());
        let definition = &mut checked.definition;
        definition.platform = manifest.program.map(|program| program.platform);
        let mut overrides = spec.config;
        overrides.retain(|key, value| manifest.spec.config.get(key) != Some(value));
        if !overrides.is_empty() {
            definition.overrides = serde_json::to_string(&overrides).map_err(ApiError::internal)?;
        }
        Ok(checked)
    }
}

/// The config to lay over a topology's own, with the requests about its state.
pub fn config_of(submission: &Submission) -> Config {
    let mut config = submission.config.clone();
    if submission.reset_watermarks {
        request_watermark_reset(&mut config, fastrand::u64(..));
    }
    DropRequest::add_to(&mut config, fastrand::u64(..), &submission.drop_state);
    config
}

fn invalid(error: anyhow::Error) -> ApiError {
    ApiError::invalid(format!("{error:#}"))
}

pub fn storing(error: io::Error) -> ApiError {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            ApiError::new(StatusCode::INSUFFICIENT_STORAGE, error)
        }
        ErrorKind::FileTooLarge => ApiError::too_large(error),
        ErrorKind::TimedOut => ApiError::new(StatusCode::REQUEST_TIMEOUT, "the upload stalled"),
        ErrorKind::UnexpectedEof => ApiError::invalid(format!("the upload broke off: {error}")),
        _ => ApiError::internal(format!("cannot store the bundle: {error}")),
    }
}
