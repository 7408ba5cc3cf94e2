//! `savepoint` and `submit --from`: one topology with its state, to a file and from one.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use storm_web::api::{Submitted, TopologySummary};

use super::client::{Client, ClientArgs, Route};
use super::status::{size, timestamp};
use super::{admin, output, topology};
use crate::node::savepoint;

#[derive(clap::Args)]
#[group(id = "savepoint")]
pub struct Args {
    /// The topology's name or id. It may have been killed
    name: String,
    /// Where to save its code, config and state
    file: PathBuf,
    #[command(flatten)]
    cluster: ClientArgs,
}

pub fn savepoint(Args { name, file, cluster }: Args) -> anyhow::Result<()> {
    let saved = admin::save(&file, |draft| {
        let route = Route::new(["topology", &name, "savepoint"]);
        cluster.client()?.download_savepoint(route, draft)?;
        savepoint::check(draft.path()).context("the node sent an unusable savepoint")
    })?;
    let saved = saved.topology;
    let name = &saved.name;
    if !saved.is_current {
        let since = saved.checkpoint.as_ref().map(|it| timestamp(it.committed_ms));
        output::note(&format!(
            "warning: {name} committed no checkpoint when it was asked to, so the savepoint lacks \
             what it has done since {}",
            since.as_deref().unwrap_or("its start")
        ));
    }
    let state = saved.checkpoint.map_or("no state".into(), |checkpoint| {
        format!("checkpoint {} ({})", checkpoint.number, size(checkpoint.state_bytes))
    });
    output::note(&format!("saved {name} with {state} in {}", file.display()));
    Ok(())
}

/// Sends a savepoint. `code` is the name and the bundle of a topology to run in place of its own,
/// and has the flags' name and config in it already.
pub fn submit(
    client: &Client,
    mut route: Route,
    file: &Path,
    code: Option<(String, File)>,
    flags: &topology::Args,
) -> anyhow::Result<Submitted> {
    let unusable = || format!("cannot start from {}", file.display());
    let saved = savepoint::check(file).with_context(unusable)?.topology;
    let mut files = Vec::new();
    let name = match code {
        Some((name, bundle)) => {
            files.push(savepoint::replacement(bundle).context("cannot make a temporary file")?);
            name
        }
        None => {
            let name = flags.name.clone().unwrap_or(saved.name);
            route = route.with("name", &name);
            for (key, value) in &flags.overrides {
                route = route.with("config", &format!("{key}={value}"));
            }
            name
        }
    };
    // The node would refuse too, but only after the whole upload.
    let all: TopologySummary = client.get(Route::new(["topology", "summary"]))?;
    ensure!(
        all.topologies.iter().all(|topology| topology.name != name),
        "a topology named `{name}` exists; kill it, or give the copy another name with --name"
    );
    files.push(File::open(file).with_context(unusable)?);
    client.upload_savepoint(route, files)
}
