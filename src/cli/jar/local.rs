//! `local`: runs a main and its topologies on a temporary node.
//!
//! The main's own JVM runs the components, as in Storm's local mode, so the main can share objects
//! with them.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::bail;
use serde_json::json;
use storm_topology::secrets::{DIR_ENV, VARIABLE_PREFIX};
use storm_web::api::{TopologyOperation, TopologyPage, TopologySummary};

use super::main_class::{self, MainClass};
use super::requests::{Answerer, Delivery, Request};
use super::session::{self, Event, Signals, exit_code};
use crate::cli::client::{Client, ClientArgs, Route, is_not_found};
use crate::cli::demo::DemoNode;
use crate::cli::output;
use crate::java::cache;
use crate::java::worker::HOST_SOCKET_ENV;

/// How many topologies a main may run at once.
const SLOTS: &str = "32";
const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[group(id = "local")]
pub struct Args {
    #[command(flatten)]
    main: main_class::Args,
    /// How long the topologies run on, once the main has returned and their tasks are open
    #[arg(long, value_name = "SECS", default_value_t = 20)]
    local_ttl: u32,
}

pub fn local(args: Args) -> anyhow::Result<ExitCode> {
    let main = args.main.prepare()?;
    let folder = crate::temporary::private_folder("storm-local-")?;
    let host_socket = folder.path().join("host");
    let ttl = Duration::from_secs(args.local_ttl.into());
    session::runtime()?.block_on(async {
        let mut signals = Signals::new()?;
        let data_dir = folder.path().join("node");
        let mut node = DemoNode::start_with(data_dir, node_variables(&host_socket)?)?;
        let outcome = async {
            tokio::select! {
                ready = node.wait_until_ready() => ready?,
                () = signals.next() => return Ok(ExitCode::SUCCESS),
            }
            run(&main, &host_socket, ClientArgs::of_node(&node.address), ttl).await
        };
        let outcome = outcome.await;
        node.stop().await;
        outcome
    })
}

/// The node finds secrets and the cache where this command does.
fn node_variables(host_socket: &Path) -> std::io::Result<Vec<(OsString, OsString)>> {
    let is_secret = |name: &OsString| name.to_string_lossy().starts_with(VARIABLE_PREFIX);
    let mut variables: Vec<_> = std::env::vars_os().filter(|(name, _)| is_secret(name)).collect();
    for name in [DIR_ENV, cache::FOLDER_ENV] {
        if let Some(folder) = std::env::var_os(name).filter(|folder| !folder.is_empty()) {
            variables.push((name.into(), std::path::absolute(folder)?.into()));
        }
    }
    variables.push((HOST_SOCKET_ENV.into(), host_socket.into()));
    variables.push(("STORM_SLOTS".into(), SLOTS.into()));
    Ok(variables)
}

async fn run(
    main: &MainClass,
    host_socket: &Path,
    node: ClientArgs,
    ttl: Duration,
) -> anyhow::Result<ExitCode> {
    let answerer =
        Answerer::new(node.clone(), main.packer.clone(), Delivery::Local, <_>::default());
    let mut session = main.start(Some(host_socket))?;
    let (tell_return, returned) = mpsc::channel();
    let mut watching = tokio::task::spawn_blocking(move || watch(&node.client()?, &returned, ttl));
    let mut main_reply = None;
    let mut has_watched = false;
    loop {
        tokio::select! {
            biased;
            event = session.next() => match event? {
                Event::Request(Request::MainReturned, reply) => {
                    let progress = answerer.progress();
                    if progress.submitted.is_empty() {
                        progress.check_last_submit(&main.name())?;
                        bail!(main.submitted_nothing());
                    }
                    let _ = tell_return.send(());
                    main_reply = Some(reply);
                }
                Event::Request(request, reply) => answerer.answer(request, reply),
                Event::Exited(_) if session.is_interrupted => return Ok(ExitCode::SUCCESS),
                Event::Exited(status) => return Ok(exit_code(status)),
            },
            watched = &mut watching, if !has_watched && !session.is_interrupted => {
                watched??;
                has_watched = true;
                main_reply.take().map(|reply| reply.send(Ok(json!({}))));
            }
        }
    }
}

/// Fails as soon as a worker has died. Once the main has returned and every task is open, it waits
/// for `ttl`, kills the topologies, and returns when they are gone.
fn watch(client: &Client, main_returned: &Receiver<()>, ttl: Duration) -> anyhow::Result<()> {
    let mut phase = Phase::MainRuns;
    loop {
        match main_returned.recv_timeout(POLL) {
            Ok(()) => phase = Phase::TasksOpening,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
        let pages = sound_topologies(client)?;
        match phase {
            Phase::MainRuns => {}
            _ if pages.is_empty() => return Ok(()),
            Phase::TasksOpening if pages.iter().all(has_started) => {
                phase = Phase::RunsUntil(Instant::now() + ttl);
            }
            Phase::RunsUntil(end) if Instant::now() >= end => {
                for page in pages.iter().filter(|page| !is_killed(page)) {
                    output::note(&format!("stopping {}", page.summary.name));
                    let kill = Route::new(["topology", &page.summary.id, "kill", "0"]);
                    unless_gone(client.post::<TopologyOperation>(kill))?;
                }
            }
            Phase::TasksOpening | Phase::RunsUntil(_) => {}
        }
    }
}

#[derive(Clone, Copy)]
enum Phase {
    MainRuns,
    /// The main has returned, and some tasks are still opening.
    TasksOpening,
    RunsUntil(Instant),
}

/// The page of each topology, or else the cause of a worker's death.
fn sound_topologies(client: &Client) -> anyhow::Result<Vec<TopologyPage>> {
    let all: TopologySummary = client.get(Route::new(["topology", "summary"]))?;
    let mut pages = Vec::new();
    for topology in all.topologies {
        let page = unless_gone(client.get::<TopologyPage>(Route::new(["topology", &topology.id])))?;
        if let Some(cause) = page.as_ref().and_then(cause_of_death) {
            bail!("{} has failed: {cause}", topology.name);
        }
        pages.extend(page);
    }
    Ok(pages)
}

/// A component's own error has the whole trace, of which its worker's has only the last lines.
fn cause_of_death(page: &TopologyPage) -> Option<String> {
    let of_worker = page.workers.iter().find_map(|worker| worker.last_error.as_ref())?;
    let is_fatal = |trace: &str| trace.lines().next().is_some_and(|it| of_worker.contains(it));
    let mut fatal = page.errors.iter().filter(|it| is_fatal(&it.error));
    let thrown =
        fatal.find_map(|it| Some(format!("`{}` threw {}", it.component.as_ref()?, it.error)));
    Some(thrown.unwrap_or_else(|| of_worker.clone()))
}

/// The main may kill a topology at any time.
fn unless_gone<T>(answer: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    match answer {
        Err(error) if is_not_found(&error) => Ok(None),
        answer => answer.map(Some),
    }
}

fn is_killed(page: &TopologyPage) -> bool {
    page.summary.status == "KILLED"
}

fn has_started(page: &TopologyPage) -> bool {
    let is_open = |state: &str| !matches!(state, "starting" | "unknown");
    let executors = &page.executor_stats;
    is_killed(page) || (!executors.is_empty() && executors.iter().all(|it| is_open(&it.state)))
}
