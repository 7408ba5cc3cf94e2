//! `storm-node validate`: says whether a topology would be accepted, and what it would run.

use std::process::ExitCode;

use serde_json::json;
use storm_topology::config::Settings;
use storm_topology::layout::Layout;
use storm_topology::secrets::passwords;
use storm_topology::spec::TopologySpec;
use storm_topology::yaml::Diagnostic;

use super::{output, topology};
use crate::catalog;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    topology: topology::Args,

    /// Print the verdict, the problems and the topology as JSON
    #[arg(long, env = "STORM_JSON")]
    json: bool,

    /// Also try each connection from this machine, and exit with 1 if one fails
    #[arg(long)]
    connect: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut connections = Vec::new();
    let (spec, report) = match topology::examine(&args.topology)? {
        Ok(topology) => {
            if args.connect {
                let resources = topology.local_resources(&args.topology)?;
                connections = catalog::connect(&topology.spec, &resources);
            }
            let more = topology.unshipped_files(&args.topology).into_iter().map(Diagnostic::from);
            (Some(topology.spec), topology.report.and(more.collect()))
        }
        Err(report) => (None, report),
    };
    let printed = if args.json {
        let mut verdict = json!({ "valid": spec.is_some(), "problems": report, "topology": spec.as_ref().map(passwords::masked) });
        verdict["sinks"] = json!(spec.as_ref().map(catalog::sink_guarantees));
        if args.connect {
            verdict["connections"] = json!(connections);
        }
        output::json(&verdict)
    } else {
        output::note(&report.to_string());
        let tried = connections.iter().map(|it| {
            format!("{}: {}: {}", it.component, if it.ok { "ok" } else { "failed" }, it.message)
        });
        spec.iter().map(summary).chain(tried).try_for_each(|line| output::print(&line))
    };
    if connections.iter().any(|connection| !connection.ok) {
        return Ok(ExitCode::FAILURE);
    }
    // An invalid topology is status 2 even if nobody reads why.
    if spec.is_some() { printed.map(|()| ExitCode::SUCCESS) } else { Ok(ExitCode::from(2)) }
}

fn summary(spec: &TopologySpec) -> String {
    let layout = Layout::new(spec);
    let settings = Settings::read(&spec.config);
    let counted =
        |count: usize, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let sink_guarantees =
        catalog::sink_guarantees(spec).into_iter().map(|promise| promise.to_string());
    let lines = sink_guarantees.chain(catalog::replayed_to_children(spec));
    let sinks: String = lines.map(|line| format!("\n  {line}")).collect();
    format!(
        "{} is valid: {}, {}, {}, {}, {}{sinks}",
        spec.name,
        counted(spec.components.len(), "component"),
        counted(settings.workers as usize, "worker"),
        counted(layout.executors().count(), "executor"),
        counted(layout.task_count() as usize, "task"),
        catalog::guarantee(spec),
    )
}
