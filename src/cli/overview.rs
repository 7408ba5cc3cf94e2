//! `list` and `nodes`: what the cluster runs, and on what.

use storm_web::api::{SupervisorSummary, TopologyRow, TopologySummary};

use super::client::{ClientArgs, Route};
use super::output::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    cluster: ClientArgs,
}

pub fn list(args: Args) -> anyhow::Result<()> {
    let summary: TopologySummary =
        args.cluster.client()?.get(Route::new(["topology", "summary"]))?;
    if args.format.json {
        return output::json(&summary);
    }
    if summary.topologies.is_empty() {
        output::note("no topologies are running");
        return Ok(());
    }
    // These are Storm's columns, which scripts cut by position.
    let headings = [
        "Topology_name",
        "Status",
        ">Num_tasks",
        ">Num_workers",
        ">Uptime_secs",
        "Topology_Id",
        "Owner",
    ];
    for TopologyRow { name, halted, .. } in &summary.topologies {
        halted.iter().for_each(|why| output::note(&format!("warning: {name} is halted: {why}")));
    }
    let row = |topology: TopologyRow| {
        let is_halted = topology.halted.is_some() && topology.status != "KILLED";
        [
            topology.name,
            if is_halted { "HALTED".into() } else { topology.status },
            topology.tasks_total.to_string(),
            topology.workers_total.to_string(),
            topology.uptime.uptime_seconds.to_string(),
            topology.id,
            topology.owner,
        ]
    };
    output::print(&output::table(headings, summary.topologies.into_iter().map(row)))
}

pub fn nodes(args: Args) -> anyhow::Result<()> {
    let summary: SupervisorSummary =
        args.cluster.client()?.get(Route::new(["supervisor", "summary"]))?;
    if args.format.json {
        return output::json(&summary);
    }
    let mut nodes = [summary.supervisors, summary.lost].concat();
    nodes.sort_by(|a, b| a.address.cmp(&b.address));
    let rows = nodes.into_iter().map(|node| {
        let labels: Vec<_> =
            node.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let uptime = if node.status == "lost" { String::new() } else { node.uptime.uptime };
        let slots = format!("{}/{}", node.slots.slots_used, node.slots.slots_total);
        [
            node.address,
            node.id,
            node.status,
            node.role,
            slots,
            uptime,
            node.version,
            labels.join(","),
        ]
    });
    let headings = ["NODE", "ID", "STATUS", "ROLE", ">SLOTS", ">UPTIME", "VERSION", "LABELS"];
    output::print(&output::table(headings, rows))
}
