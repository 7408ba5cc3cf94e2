//! `history` and `rollback`: a topology's earlier versions, and the way back to one.

use anyhow::{bail, ensure};
use serde_json::json;
use storm_web::api::{RollbackPlan, Version, Versions};

use super::client::{ClientArgs, Route};
use super::output::{self, Format};
use super::status::{size, timestamp};
use super::update;

/// How many digits of a bundle's hash are shown.
const HASH_DIGITS: usize = 12;

#[derive(clap::Args)]
#[group(id = "history")]
pub struct Args {
    /// The topology's name or id. It may have been killed
    name: String,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    cluster: ClientArgs,
}

pub fn history(args: Args) -> anyhow::Result<()> {
    let route = Route::new(["topology", &args.name, "versions"]);
    let history: Versions = args.cluster.client()?.get(route)?;
    if args.format.json {
        return output::json(&history);
    }
    let headings =
        [">VERSION", "STATUS", "FROM", "STARTED", "ENDED", "BUNDLE", ">CHECKPOINT", ">STATE"];
    output::print(&output::table(headings, history.versions.into_iter().map(row)))
}

fn row(version: Version) -> [String; 8] {
    let checkpoint = version.checkpoint.as_ref();
    [
        version.version.to_string(),
        version.state,
        version.rollback_to.map_or(version.origin, |to| format!("rollback to {to}")),
        timestamp(version.started_ms),
        version.ended_ms.map(timestamp).unwrap_or_default(),
        version.bundle.chars().take(HASH_DIGITS).collect(),
        checkpoint.map(|it| it.number.to_string()).unwrap_or_default(),
        checkpoint.map(|it| size(it.state_bytes)).unwrap_or_default(),
    ]
}

#[derive(clap::Args)]
pub struct RollbackArgs {
    /// The topology's name or id
    name: String,
    /// The version to go back to, as `history` numbers it [default: the one that was replaced last]
    #[arg(long, value_name = "N")]
    to: Option<u32>,
    /// Only say what the spouts would send again, and what the sinks would see again
    #[arg(long)]
    dry_run: bool,
    /// Go back even if a spout cannot send its records again, so that the state will lack them
    #[arg(long)]
    accept_loss: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    cluster: ClientArgs,
}

pub fn rollback(args: RollbackArgs) -> anyhow::Result<()> {
    let client = args.cluster.client()?;
    let route = |topology: &str, to: Option<u32>| {
        let route = Route::new(["topology", topology, "rollback"]);
        let route = route.with("acceptLoss", &args.accept_loss.to_string());
        to.into_iter().fold(route, |route, to| route.with("to", &to.to_string()))
    };
    let mut plan: RollbackPlan = client.post(route(&args.name, args.to).with("dryRun", "true"))?;
    match args.format.json {
        true if args.dry_run => output::json(&plan)?,
        true => output::note(&in_words(&plan)),
        false => output::print(&in_words(&plan))?,
    }
    let name = plan.name.clone();
    if args.dry_run {
        let is_allowed = plan.losses.is_empty() || args.accept_loss;
        ensure!(is_allowed, "the rollback would be refused without --accept-loss");
        output::note(&format!("this was a dry run: {name} is unchanged"));
        return Ok(());
    }

    plan = client.post_and_wait(route(&plan.topology_id, Some(plan.to)))?;
    let id = plan.update_id.unwrap_or_default();
    let end = update::follow(&client, &plan.topology_id, &name, id)?;
    if args.format.json {
        let mut all = serde_json::to_value(&plan)?;
        all["update"] = json!(end);
        output::json(&all)?;
    }
    let RollbackPlan { from, to, .. } = plan;
    if let Some(cause) = end.cause {
        bail!("the rollback was given up, and {name} keeps version {from} and its state: {cause}");
    }
    output::note(&format!(
        "rolled {name} back to version {to}; `storm-node rollback {name} --to {from}` undoes that"
    ));
    Ok(())
}

fn in_words(plan: &RollbackPlan) -> String {
    let RollbackPlan { name, from, to, .. } = plan;
    let state = plan.checkpoint.as_ref().map_or(", which keeps no state".into(), |checkpoint| {
        format!(" and its checkpoint {} of {}", checkpoint.number, timestamp(checkpoint.unix_ms))
    });
    let effects = plan.effects.iter().map(|effect| format!("\n  {effect}"));
    let losses = plan.losses.iter().map(|loss| format!("\n  loss: {loss}"));
    let lines: String = effects.chain(losses).collect();
    format!("{name} goes back from version {from} to version {to}{state}:{lines}")
}
