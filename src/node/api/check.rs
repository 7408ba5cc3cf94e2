//! Checks a submitted topology, and makes a bundle of it.
//!
//! The client's own checks count for nothing here. Until every check has passed, the upload is
//! only a scratch file, so a refusal leaves nothing behind.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use futures_util::TryStreamExt;
use storm_scheduler::{ClusterState, Definition};
use storm_topology::config::Config;
use storm_topology::problem::Severity;
use storm_topology::spec::TopologySpec;
use storm_topology::state::Shape;
use storm_topology::yaml::Options;
use storm_web::{ApiError, Source};
use tokio::sync::Semaphore;
use tokio::task::block_in_place;

use crate::bundle::{self, MAX_BUNDLE_BYTES, Manifest};
use crate::node::cluster::Replica;
use crate::node::folder::check_room;
use crate::node::storage::{BlobFolder, Incoming};
use crate::security::ClusterToken;
use crate::{catalog, supervisor};

/// How many checks run at once. Each takes a core, and may take hundreds of megabytes.
const MAX_CHECKS: usize = 2;
/// The longest that an upload may take. One that trickles would otherwise keep its turn for ever.
const UPLOAD_TIME: Duration = Duration::from_secs(3600);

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
        let definition = Definition::new(spec, file.hash);
        let shape = Shape::of(spec);
        Self { file, definition, shape, time_to_start: supervisor::time_to_start(spec), warnings }
    }
}

#[derive(derive_new::new)]
pub struct Checker {
    bundles: Arc<BlobFolder>,
    /// The config that is laid under each topology's own.
    defaults: Config,
    /// With a token, workers talk to each other only over TLS.
    token: Option<Arc<ClusterToken>>,
    #[new(value = "Semaphore::new(MAX_CHECKS)")]
    turns: Semaphore,
}

impl Checker {
    pub async fn check(
        &self,
        replica: &dyn Replica,
        source: Source,
        name: Option<String>,
        config: Config,
    ) -> Result<Checked, ApiError> {
        let defaults = self.defaults.clone();
        let options = Options { name, defaults, overrides: config, ..Options::default() };
        Ok(match source {
            Source::Yaml(yaml) => self.in_turn(|| self.check_yaml(&yaml, &options)).await?,
            Source::Bundle { length: Some(length), .. } if length > MAX_BUNDLE_BYTES => {
                let limit = MAX_BUNDLE_BYTES >> 20;
                return Err(ApiError::too_large(format!("a bundle may have at most {limit} MB")));
            }
            Source::Bundle { body, length } => {
                self.bundles.check_room(length.unwrap_or(0)).map_err(cannot_store)?;
                let state = replica.current_state().await?;
                let broken = |error| io::Error::new(ErrorKind::UnexpectedEof, error);
                let file = self.bundles.receive(body.into_data_stream().map_err(broken));
                let file = tokio::time::timeout(UPLOAD_TIME, file).await.map_err(io::Error::from);
                let file = file.flatten().map_err(cannot_store)?;
                self.in_turn(|| match bundle::source_of(file.path()) {
                    Some(yaml) => self.check_source(file, &yaml, options),
                    None => self.check_bundle(file, &options, &state),
                })
                .await?
            }
            Source::Savepoint(_) => {
                return Err(ApiError::invalid("only a submit takes a savepoint"));
            }
        })
    }

    /// Checks the bundle that has come in a savepoint.
    pub async fn check_received(
        &self,
        state: &ClusterState,
        file: Incoming,
        name: Option<String>,
        config: Config,
    ) -> Result<Checked, ApiError> {
        let defaults = self.defaults.clone();
        let options = Options { name, defaults, overrides: config, ..Options::default() };
        self.in_turn(|| self.check_bundle(file, &options, state)).await
    }

    pub async fn in_turn<T>(&self, parse: impl FnOnce() -> T) -> T {
        let _turn = self.turns.acquire().await;
        block_in_place(parse)
    }

    /// Checks a topology file with its resources, which the node makes into a bundle itself.
    fn check_source(
        &self,
        upload: Incoming,
        yaml: &[u8],
        options: Options,
    ) -> Result<Checked, ApiError> {
        let folder = self.bundles.scratch_folder().map_err(cannot_store)?;
        let resources = bundle::unpack_source(upload.path(), folder.path(), check_room);
        let is_full = |it: &io::Error| it.kind() == ErrorKind::StorageFull;
        let resources =
            Some(resources.map_err(|error| match error.downcast_ref().is_some_and(is_full) {
                true => error.downcast().map_or_else(invalid, cannot_store),
                false => invalid(error),
            })?);
        self.check_yaml(yaml, &Options { resources, ..options })
    }

    fn check_yaml(&self, yaml: &[u8], options: &Options) -> Result<Checked, ApiError> {
        let loaded = catalog::load_posted(yaml, options).map_err(ApiError::invalid)?;
        let warnings = loaded.report.without_notes().iter().map(ToString::to_string).collect();
        let manifest = Manifest::new(loaded.spec, None);

        let scratch = self.bundles.scratch().map_err(cannot_store)?;
        let packed =
            bundle::pack(&manifest, None, loaded.resources.as_deref(), &mut scratch.as_file());
        packed.map_err(|error| error.downcast().map_or_else(invalid, cannot_store))?;
        let file = Incoming::of(scratch).map_err(cannot_store)?;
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
        definition.java = manifest.java.map(|java| java.version);
        definition.platform = manifest.program.map(|program| program.platform);
        let mut overrides = spec.config;
        overrides.retain(|key, value| manifest.spec.config.get(key) != Some(value));
        if !overrides.is_empty() {
            definition.overrides = serde_json::to_string(&overrides).map_err(ApiError::internal)?;
        }
        Ok(checked)
    }
}

fn invalid(error: anyhow::Error) -> ApiError {
    ApiError::invalid(format!("{error:#}"))
}

pub fn cannot_store(error: io::Error) -> ApiError {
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
