//! `update`: hands the cluster a new version of a topology, and waits to see whether it runs.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde_json::json;
use storm_web::api::{TopologySummary, UpdatePlan, UpdateStatus};

use super::client::{Client, ClientArgs, Route};
use super::output::{self, Format};
use super::{submit, topology};

pub const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[group(id = "update")]
pub struct Args {
    #[command(flatten)]
    topology: topology::Args,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    cluster: ClientArgs,
}

#[derive(clap::Args)]
pub struct Options {
    /// Only list the state that would be kept, dropped and added
    #[arg(long)]
    pub dry_run: bool,
    /// Drop the state of this component, so that it may go, change or start empty. Repeats
    #[arg(long, value_name = "ID")]
    drop_state: Vec<String>,
    /// Keep all state, but start with no watermark: for when a wrong time has made all input late
    #[arg(long)]
    reset_watermarks: bool,
}

impl Options {
    /// The options of an update that takes the place of a submit.
    pub fn of_submit(state: &submit::StateArgs) -> Self {
        let drop_state = state.drop_state.clone();
        Self { dry_run: false, drop_state, reset_watermarks: state.reset_watermarks }
    }

    pub fn add_to(&self, route: Route) -> Route {
        let mut route = route.with("dryRun", &self.dry_run.to_string());
        for id in &self.drop_state {
            route = route.with("dropState", id);
        }
        if self.reset_watermarks { route.with("resetWatermarks", "true") } else { route }
    }
}

pub fn update(args: Args) -> anyhow::Result<()> {
    let (name, file) = submit::pack(&args.topology)?;
    send(&args.cluster.client()?, &name, file, &args.options, &args.format)
}

/// Uploads the new version, prints the plan, and waits for the update's end.
pub fn send(
    client: &Client,
    name: &str,
    file: std::fs::File,
    options: &Options,
    format: &Format,
) -> anyhow::Result<()> {
    let route = options.add_to(Route::new(["topology", name, "update"]));
    let plan: UpdatePlan = client.upload(route, file)?;
    if !format.json {
        output::print(&in_words(&plan))?;
    }
    submit::warn_of_copies(&plan.warnings);
    let end = plan.update_id.map(|id| follow(client, &plan.topology_id, name, id)).transpose()?;
    if format.json {
        let mut all = serde_json::to_value(&plan)?;
        all["update"] = json!(end);
        output::json(&all)?;
    }
    conclude(&plan, end)
}

/// Says how an update has ended, and fails unless that is well. A dry run has no `end`.
pub fn conclude(plan: &UpdatePlan, end: Option<UpdateStatus>) -> anyhow::Result<()> {
    let name = &plan.name;
    match end.map(|end| end.cause) {
        None => {
            ensure!(plan.refused.is_empty(), "the update would be refused");
            output::note(&format!("this was a dry run: {name} is unchanged"));
        }
        Some(None) => output::note(&format!("updated {name}: the new version runs")),
        Some(Some(cause)) => {
            bail!("the update was reverted, and {name} keeps its old version and state: {cause}")
        }
    }
    Ok(())
}

pub fn in_words(plan: &UpdatePlan) -> String {
    let UpdatePlan { kept, dropped, added, refused, .. } = plan;
    let groups = [("kept", kept), ("dropped", dropped), ("added", added), ("refused", refused)];
    let lines = groups
        .iter()
        .flat_map(|(verdict, all)| all.iter().map(move |it| format!("{verdict:<8} {it}")));
    let mut lines: Vec<_> = lines.collect();
    if plan.resets_watermarks {
        lines.push(format!("{:<8} the watermarks", "reset"));
    }
    if lines.is_empty() { "neither version keeps any state".into() } else { lines.join("\n") }
}

/// Waits for the update to end, which it does without this command too.
pub fn follow(
    client: &Client,
    topology_id: &str,
    name: &str,
    id: u64,
) -> anyhow::Result<UpdateStatus> {
    wait_for_end(client, topology_id, id).with_context(|| {
        format!("the update has begun, but its end is unknown; see `storm-node status {name}`")
    })
}

fn wait_for_end(client: &Client, topology_id: &str, id: u64) -> anyhow::Result<UpdateStatus> {
    let mut said = String::new();
    loop {
        let all: TopologySummary = client.get(Route::new(["topology", "summary"]))?;
        let row = all.topologies.into_iter().find(|row| row.id == topology_id);
        ensure!(row.is_some() || all.stale, "the topology was killed");
        if let Some(update) = row.and_then(|row| row.update).filter(|update| update.id >= id) {
            ensure!(update.id == id, "another update has followed it");
            let step = match &*update.state {
                "updated" | "reverted" => return Ok(update),
                "preparing" => "setting up the new version",
                "switching" => "stopping the old version",
                "on_trial" => "starting the new version",
                _ => "going back to the old version",
            };
            if said != step {
                output::note(step);
                said = step.into();
            }
        }
        std::thread::sleep(POLL);
    }
}
