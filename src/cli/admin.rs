//! The commands that look after a cluster's nodes and its saved state.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use serde_json::Value;
use storm_runtime::internal::durable;
use storm_web::api::NodeOperation;

use super::client::{ClientArgs, Route};
use super::output;
use crate::Invalid;
use crate::node::DEFAULT_DATA_DIR;
use crate::node::backup::{self, Outcome};

/// How long `drain` waits, which is longer than a worker may take to stop.
const DRAIN_WAIT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct NodeArgs {
    /// The node's address, host or id, as `nodes` shows them
    node: String,
    #[command(flatten)]
    cluster: ClientArgs,
}

#[derive(clap::Args)]
pub struct DrainArgs {
    /// Let the node take workers again
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    target: NodeArgs,
}

/// Drains a node, and returns once it runs no worker, so that a script can stop it next.
pub fn drain(DrainArgs { undo, target }: DrainArgs) -> anyhow::Result<()> {
    let client = target.cluster.client()?;
    let name = &target.node;
    let verb = if undo { "undrain" } else { "drain" };
    let done: NodeOperation = client.post(Route::new(["supervisor", name, verb]))?;
    if undo {
        output::note(&format!("{name} takes workers again; `rebalance` moves some to it"));
        return Ok(());
    }
    let start = Instant::now();
    loop {
        let page: Value = client.get(Route::new(["supervisor"]).with("id", &done.supervisor_id))?;
        let left = page["workers"].as_array().map_or(0, Vec::len);
        if left == 0 {
            output::note(&format!("drained {name}: it runs no workers, and takes none"));
            return Ok(());
        }
        if start.elapsed() > DRAIN_WAIT {
            bail!(
                "{name} takes no new workers, but still has {left}; they move once other nodes \
                 have free slots for them"
            );
        }
        std::thread::sleep(Duration::from_millis(200));
    }
}

pub fn remove(args: NodeArgs) -> anyhow::Result<()> {
    let route = Route::new(["supervisor", &args.node, "remove"]);
    args.cluster.client()?.post::<NodeOperation>(route)?;
    output::note(&format!(
        "removed {}; it can join again as a new node, once `raft` and `raft.seal` \
         in its data folder are deleted",
        args.node
    ));
    Ok(())
}

#[derive(clap::Args)]
pub struct BackupArgs {
    /// Where to save the topologies, with their bundles and checkpoints
    file: PathBuf,
    #[command(flatten)]
    cluster: ClientArgs,
}

/// Has `fill` write and check a draft. An earlier file of the same name stays until the new one is
/// whole and on disk.
pub fn save<T>(
    file: &Path,
    fill: impl FnOnce(&mut tempfile::NamedTempFile) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let unwritable = || format!("cannot write {}", file.display());
    let replaceable = file.symlink_metadata().map_or(true, |existing| existing.is_file());
    ensure!(replaceable, "{} exists, and is not a plain file", file.display());
    let folder = file.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut draft = tempfile::NamedTempFile::new_in(folder).with_context(unwritable)?;
    let checked = fill(&mut draft)?;
    durable::persist(draft.into_temp_path(), file, durable::sync).with_context(unwritable)?;
    Ok(checked)
}

pub fn backup(BackupArgs { file, cluster }: BackupArgs) -> anyhow::Result<()> {
    let header = save(&file, |draft| {
        cluster.client()?.download(Route::new(["cluster", "backup"]), draft)?;
        backup::check(draft.path()).context("the node sent an unusable backup")
    })?;
    if header.stale {
        output::note("warning: the cluster has no quorum, so its last changes may be missing");
    }
    warn_of_losses(&header.without_bundle, &header.without_checkpoint);
    output::note(&format!("saved {} in {}", in_words(&header.topologies), file.display()));
    Ok(())
}

#[derive(clap::Args)]
pub struct FolderArgs {
    /// The data folder, whose node must be stopped
    #[arg(long, env = "STORM_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The node's storm.yaml, if that names its data folder
    #[arg(long, env = "STORM_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

impl FolderArgs {
    fn folder(self) -> anyhow::Result<PathBuf> {
        let file = self.config.as_deref().map(storm_topology::yaml::load_storm_yaml).transpose();
        let file = file.map_err(|report| Invalid(report.to_string()))?;
        let named = self.data_dir.or(file.and_then(|file| file.local_dir));
        Ok(named.unwrap_or(DEFAULT_DATA_DIR.into()))
    }
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// A file that `backup` wrote
    file: PathBuf,
    /// Start no worker of a topology until `activate`, so that nothing outside is read or written
    #[arg(long)]
    inactive: bool,
    #[command(flatten)]
    target: FolderArgs,
}

pub fn restore(args: RestoreArgs) -> anyhow::Result<()> {
    let folder = args.target.folder()?;
    report("restored", &backup::restore(&args.file, &folder, args.inactive)?, &folder);
    if args.inactive {
        output::note("every topology is inactive, and gets no worker until `activate`");
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct RecoverArgs {
    /// If the node's Raft store is damaged, keep what can be read and give up later changes
    #[arg(long)]
    accept_loss: bool,
    #[command(flatten)]
    target: FolderArgs,
}

pub fn recover(args: RecoverArgs) -> anyhow::Result<()> {
    let folder = args.target.folder()?;
    let outcome = backup::recover(&folder, args.accept_loss)?;
    output::note(&format!(
        "this node had reached revision {}. If others survive, run `recover` once on each, and go \
         on with the one that had the highest",
        outcome.revision
    ));
    report("recovered", &outcome, &folder);
    Ok(())
}

fn report(done: &str, outcome: &Outcome, folder: &Path) {
    warn_of_losses(&outcome.without_bundle, &outcome.without_checkpoint);
    for name in &outcome.spread {
        output::note(&format!(
            "warning: this node has only some of the checkpoint files of `{name}`, which is halted \
             until nodes with the others have joined. Keep `checkpoints` in their data folders"
        ));
    }
    for name in &outcome.stepped_back {
        output::note(&format!(
            "warning: this node lacks the last checkpoint of `{name}`, so it starts from the one \
             before, and may publish some records twice"
        ));
    }
    output::note(&format!(
        "{done} {} as a new cluster of one node. Start a node on {}, and join others to it \
         after deleting `raft` and `raft.seal` in their data folders. Stop what is left of the old \
         cluster first, or it runs them too.",
        in_words(&outcome.topologies),
        folder.display(),
    ));
}

fn warn_of_losses(bundles: &[String], checkpoints: &[String]) {
    for name in checkpoints {
        output::note(&format!(
            "warning: the checkpoint of `{name}` is missing, so it cannot start from it"
        ));
    }
    for name in bundles {
        output::note(&format!("warning: the bundle of `{name}` is missing; submit it again"));
    }
}

fn in_words(topologies: &[String]) -> String {
    match topologies.len() {
        1 => "1 topology".into(),
        count => format!("{count} topologies"),
    }
}
