//! `local`: runs a main and its topologies on a temporary node.
//!
//! The main's own JVM runs the components, as in Storm's local mode, so the main can share objects
//! with them.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use serde_json::json;
use storm_topology::secrets::{DIR_ENV, VARIABLE_PREFIX};
use storm_web::api::{TopologyOperation, TopologyPage, TopologySummary};

use super::main_class::{self, MainClass};
use super::requests::{Answerer, Delivery, Request};
use super::session::{self, Event, Signals, exit_code};
use crate::cli::client::{Client, ClientArgs, Route, is_not_found};
use crate::cli::demo::DemoNode;
use crate::cli::output;
use crate::java::worker::HOST_SOCKET_ENV;

/// How many topologies a main may run at once.
const SLOTS: &str = "32";
const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[group(id = "local")]
pub struct Args {
    #[command(flatten)]
    main: main_class::Args,
    /// How long the topologies run on after the main has returned
    #[arg(long, value_name = "SECS", default_value_t = 20)]
    local_ttl: u32,
}

pub fn local(args: Args) -> anyhow::Result<ExitCode> {
    let main = args.main.prepare()?;
    let folder = session::private_folder("storm-local-")?;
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

/// The node finds secrets where `run` does.
fn node_variables(host_socket: &Path) -> std::io::Result<Vec<(OsString, OsString)>> {
    let is_secret = |name: &OsString| name.to_string_lossy().starts_with(VARIABLE_PREFIX);
    let mut variables: Vec<_> = std::env::vars_os().filter(|(name, _)| is_secret(name)).collect();
    if let Some(folder) = std::env::var_os(DIR_ENV) {
        variables.push((DIR_ENV.into(), std::path::absolute(folder)?.into()));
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
    let (set_end, end) = std::sync::mpsc::channel();
    let mut watching = tokio::task::spawn_blocking(move || watch(&node.client()?, &end));
    let mut main_reply = None;
    let mut has_watched = false;
    loop {
        tokio::select! {
            biased;
            event = session.next() => match event? {
                Event::Request(Request::MainReturned, reply) => {
                    let progress = answerer.progress();
                    if progress.submitted.is_empty() {
                        progress.check_none_was_invalid(&main.name())?;
                        bail!(main.submitted_nothing());
                    }
                    let _ = set_end.send(Instant::now() + ttl);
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

/// Fails as soon as a worker has died. Once the end that it is sent has come, it kills the topologies,
/// and returns when they are gone.
fn watch(client: &Client, end: &std::sync::mpsc::Receiver<Instant>) -> anyhow::Result<()> {
    let mut ends_at = None;
    loop {
        match end.recv_timeout(POLL) {
            Err(std::sync::mpsc::RecvTimeoutError::Disconnected) => return Ok(()),
            received => ends_at = ends_at.or(received.ok()),
        }
        let all: TopologySummary = client.get(Route::new(["topology", "summary"]))?;
        if ends_at.is_some() && all.topologies.is_empty() {
            return Ok(());
        }
        let is_over = ends_at.is_some_and(|end| Instant::now() >= end);
        for topology in all.topologies {
            match check_and_kill(client, &topology.id, is_over) {
                Err(error) if is_not_found(&error) => {}
                checked => checked.with_context(|| format!("{} has failed", topology.name))?,
            }
        }
    }
}

fn check_and_kill(client: &Client, id: &str, is_over: bool) -> anyhow::Result<()> {
    let page: TopologyPage = client.get(Route::new(["topology", id]))?;
    if let Some(cause) = page.workers.into_iter().find_map(|worker| worker.last_error) {
        bail!(cause);
    }
    if is_over && page.summary.status != "KILLED" {
        output::note(&format!("stopping {}", page.summary.name));
        client.post::<TopologyOperation>(Route::new(["topology", id, "kill", "0"]))?;
    }
    Ok(())
}
