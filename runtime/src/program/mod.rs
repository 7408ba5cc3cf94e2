//! What a topology's program does when it starts, as the environment says.

pub(crate) mod local;
pub(crate) mod logging;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use storm_topology::protocol::{self, Description, Launch, LocalRun};
use storm_topology::spec::TopologySpec;
use storm_topology::versioned;

use crate::secrets::{self, Screen};
use crate::{TopologyBuilder, worker};

const INVALID: u8 = 2;

/// Hands a program's `main` over to its topology.
///
/// Started by hand or by `storm-node run`, it runs the topology in this process until the input
/// ends or Ctrl-C drains it. Started by `storm-node submit`, it describes the topology. Started by
/// a node, it serves as one worker. So the program must build the same topology each time.
///
/// The status is 0 if all went well, 1 after a failure or if it left dead letters, and 2 for an
/// invalid topology.
pub fn main(topology: TopologyBuilder) -> ExitCode {
    let file = |variable| std::env::var_os(variable).map(PathBuf::from);
    if let Some(file) = file(protocol::DESCRIBE_ENV) {
        return describe(&topology, &file)
            .map_or_else(|why| refuse(&why, INVALID), |()| ExitCode::SUCCESS);
    }
    if file(protocol::LAUNCH_ENV).is_some() {
        return serve_worker(|_| Ok(topology));
    }
    logging::init();
    let run = match file(protocol::RUN_ENV) {
        Some(file) => read_versioned(&file),
        None => topology.checked_spec().map(|spec| LocalRun {
            version: protocol::VERSION,
            spec,
            resources_dir: ".".into(),
            data_dir: None,
        }),
    };
    match run {
        Ok(run) => run_local(run, |_| Ok(topology)),
        Err(why) => refuse(&why, INVALID),
    }
}

/// Runs a valid topology in this process, with a summary on stderr. Only the code of what `build`
/// returns is used: the wiring is the spec's.
pub fn run_local(
    run: LocalRun,
    build: impl FnOnce(&TopologySpec) -> Result<TopologyBuilder, String>,
) -> ExitCode {
    logging::init();
    let LocalRun { mut spec, resources_dir, data_dir, .. } = run;
    let _screen = match secrets::fill(&mut spec, &|_| true).and_then(|()| Screen::raise(false)) {
        Ok(screen) => screen,
        Err(why) => return refuse(&why, 1),
    };
    match build(&spec)
        .and_then(|topology| local::run(topology, &spec, resources_dir, data_dir, true))
    {
        Ok(outcome) => {
            say(&format!("{}: {}", spec.name, outcome.summary()));
            outcome.problems.iter().fold(ExitCode::SUCCESS, |_, problem| refuse(problem, 1))
        }
        Err(why) => refuse(&why, 1),
    }
}

/// Serves as the worker that a node has launched. Only the code of what `build` returns is used.
pub fn serve_worker(
    build: impl FnOnce(&TopologySpec) -> Result<TopologyBuilder, String>,
) -> ExitCode {
    logging::init();
    let launch = std::env::var_os(protocol::LAUNCH_ENV)
        .ok_or_else(|| "a worker is started by a node, not by hand".to_string())
        .and_then(|file| read_versioned(Path::new(&file)));
    // It outlives the last words below.
    let mut _screen = None;
    let served = launch.and_then(|launch: Launch| {
        let mut spec = launch.spec.clone();
        secrets::fill(&mut spec, &|component| launch.runs(component))?;
        _screen = Screen::raise(true)?;
        worker::serve(Launch { spec, ..launch }, build)
    });
    served.map_or_else(|why| refuse(&why, 1), |()| ExitCode::SUCCESS)
}

/// The one who asks validates it, with its own config laid over it.
fn describe(topology: &TopologyBuilder, file: &Path) -> Result<(), String> {
    let spec = topology.unchecked_spec()?;
    let description = Description { version: protocol::VERSION, tls: cfg!(feature = "tls"), spec };
    let json = serde_json::to_vec(&description).map_err(|error| error.to_string())?;
    std::fs::write(file, json).map_err(|error| format!("cannot write {}: {error}", file.display()))
}

fn read_versioned<T: serde::de::DeserializeOwned>(file: &Path) -> Result<T, String> {
    let name = file.display();
    let json = std::fs::read(file).map_err(|error| format!("cannot read {name}: {error}"))?;
    versioned::decode(&json, protocol::VERSION).map_err(|why| format!("{name} {why}"))
}

fn refuse(why: &str, status: u8) -> ExitCode {
    let why = why.trim_end();
    say(&if why.starts_with("error") { why.into() } else { format!("error: {why}") });
    ExitCode::from(status)
}

fn say(line: &str) {
    // With stderr closed there is nobody left to tell.
    let _ = writeln!(std::io::stderr(), "{line}");
}
