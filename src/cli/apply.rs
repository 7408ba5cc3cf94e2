//! `apply`: makes a topology run as its file says, and tells by its exit status whether it does.

use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use serde_json::json;
use storm_web::api::{
    Applied, ApplyAction, Readiness, ReadinessState, TopologyRow, TopologySummary, UpdateStatus,
};

use super::client::{Client, ClientArgs, Route};
use super::output::{self, Format};
use super::update::{self, POLL};
use super::{submit, topology};

/// How long to wait for a kill, a rebalance or another update to end.
const SETTLE_PATIENCE: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
#[group(id = "apply")]
#[command(mut_args = describe_dry_run)]
pub struct Args {
    #[command(flatten)]
    topology: topology::Args,
    /// If it is submitted or resumed, start the workers, but not the spouts until `activate`
    #[arg(short, long)]
    inactive: bool,
    #[command(flatten)]
    options: update::Options,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    cluster: ClientArgs,
}

fn describe_dry_run(arg: clap::Arg) -> clap::Arg {
    match arg.get_id().as_str() {
        "dry_run" => arg.help("Only say what would be done, and what would become of the state"),
        _ => arg,
    }
}

pub fn apply(args: Args) -> anyhow::Result<()> {
    let (name, file) = submit::pack(&args.topology)?;
    let client = args.cluster.client()?;
    let running = wait_until_settled(&client, &name)?;
    let route = submit::with_owner(Route::new(["apply"]));
    let route = args.options.add_to(route.with("inactive", &args.inactive.to_string()));
    let applied: Applied = client.upload(route, file)?;
    submit::warn_of_copies(&applied.warnings);
    applied.notes.iter().for_each(|note| output::note(&format!("note: {note}")));
    if let Some(plan) = applied.plan.as_ref().filter(|_| !args.format.json) {
        output::print(&update::in_words(plan))?;
    }

    let mut end = None;
    let outcome = match args.options.dry_run {
        true => check_dry_run(&applied),
        false => wait_until_running(&client, &applied, &mut end),
    };
    if args.format.json {
        let mut all = serde_json::to_value(&applied)?;
        all["update"] = json!(end);
        all["running"] = json!((!args.options.dry_run).then_some(outcome.is_ok()));
        output::json(&all)?;
    }
    outcome?;
    if running.map_or(args.inactive, |row| row.status == "INACTIVE") {
        output::note(&format!("note: its spouts are stopped until `storm-node activate {name}`"));
    }
    match args.format.json {
        true => Ok(()),
        false => output::print(&summary(&applied, args.options.dry_run)),
    }
}

fn summary(applied: &Applied, dry_run: bool) -> String {
    let name = &applied.name;
    let done = match applied.action {
        ApplyAction::Submit => "submitted",
        ApplyAction::Resume => "resumed",
        ApplyAction::Update => "updated",
        ApplyAction::None => return format!("{name} is unchanged"),
    };
    if dry_run { format!("{name} would be {done}") } else { format!("{name} is {done}, and runs") }
}

fn check_dry_run(applied: &Applied) -> anyhow::Result<()> {
    let is_refused = applied.plan.as_ref().is_some_and(|plan| !plan.refused.is_empty());
    ensure!(!is_refused, "the update would be refused");
    Ok(())
}

/// Waits until the topology of this name can be changed or is gone, and gives its row.
fn wait_until_settled(client: &Client, name: &str) -> anyhow::Result<Option<TopologyRow>> {
    let started = Instant::now();
    let mut said = "";
    loop {
        let all: TopologySummary = client.get(Route::new(["topology", "summary"]))?;
        let Some(row) = all.topologies.into_iter().find(|row| row.name == name) else {
            return Ok(None);
        };
        let is_over = |update: &UpdateStatus| matches!(&*update.state, "updated" | "reverted");
        let change = match &*row.status {
            "KILLED" => "kill",
            _ if !row.update.as_ref().is_none_or(is_over) => "update",
            "REBALANCING" => "rebalance",
            _ => return Ok(Some(row)),
        };
        let secs = SETTLE_PATIENCE.as_secs();
        ensure!(started.elapsed() < SETTLE_PATIENCE, "the {change} of {name} took over {secs} s");
        if std::mem::replace(&mut said, change) != change {
            output::note(&format!("waiting for the {change} of {name} to end"));
        }
        std::thread::sleep(POLL);
    }
}

/// Leaves in `end` how the update has ended, if there was one.
fn wait_until_running(
    client: &Client,
    applied: &Applied,
    end: &mut Option<UpdateStatus>,
) -> anyhow::Result<()> {
    let name = &applied.name;
    let id = applied.topology_id.as_deref().unwrap_or(name);
    // The cluster tries the new version out by itself, and keeps it only if it runs.
    if let Some(plan) = &applied.plan {
        *end = Some(update::follow(client, id, name, plan.update_id.unwrap_or_default())?);
        return update::conclude(plan, end.clone());
    }
    let done = if applied.action == ApplyAction::None { "unchanged" } else { "submitted" };
    let secs = applied.start_seconds;
    let started = Instant::now();
    loop {
        let Readiness { state, cause } = client.get(Route::new(["topology", id, "readiness"]))?;
        let cause = cause.unwrap_or_default();
        match state {
            ReadinessState::Running => return Ok(()),
            ReadinessState::Failing => bail!("{name} is {done}, but does not run: {cause}"),
            ReadinessState::Starting if started.elapsed().as_secs() >= secs => {
                bail!("{name} is {done}, but does not run after {secs} s: {cause}")
            }
            ReadinessState::Starting => std::thread::sleep(POLL),
        }
    }
}
