//! `demo`: three nodes and a topology in a temporary folder, until Ctrl-C.

mod nodes;

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::signal::unix::{SignalKind, signal};

use self::nodes::own_command;
pub use self::nodes::{DemoNode, serve};
use super::output;
use crate::address::DEFAULT_PORT;

const TOPOLOGY: &str = include_str!("orders.yaml");
const NODES: usize = 3;
/// How long a killed node stays down, which is long enough to see its work move.
const RESTART_DELAY: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// The dashboard's port, on 127.0.0.1. 0 picks a free one [default: 8080, if it is free]
    #[arg(long)]
    port: Option<u16>,
}

pub fn demo(args: Args) -> anyhow::Result<()> {
    let is_free = |port: &u16| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok();
    let port = args.port.or(Some(DEFAULT_PORT).filter(is_free)).unwrap_or(0);
    let folder = tempfile::Builder::new().prefix("storm-demo-").tempdir();
    let folder = folder.context("cannot make a temporary folder")?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = signal(SignalKind::hangup())?;
        let mut nodes = Vec::new();
        let outcome = tokio::select! {
            ended = show(folder.path(), port, &mut nodes) => ended,
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
            _ = hangup.recv() => Ok(()),
        };
        output::note("stopping the nodes");
        futures_util::future::join_all(nodes.into_iter().map(DemoNode::stop)).await;
        outcome
    })?;
    folder.close().context("cannot remove the demo's folder")
}

/// Starts the nodes and the topology, and restarts any node that ends. It returns only on an error.
async fn show(folder: &Path, port: u16, nodes: &mut Vec<DemoNode>) -> anyhow::Result<()> {
    output::note(&format!("starting {NODES} nodes in {}", folder.display()));
    for number in 1..=NODES {
        let data_dir = folder.join(format!("node-{number}"));
        let join = nodes.first().map(|first| first.address.clone());
        nodes.push(DemoNode::start(data_dir, if number == 1 { port } else { 0 }, join)?);
        nodes[number - 1].wait_until_ready().await?;
    }
    let file = folder.join("orders.yaml");
    let address = &nodes[0].address;
    std::fs::write(&file, TOPOLOGY)?;
    let mut submit = own_command(folder)?;
    let submitted = submit.args(["submit", "--cluster", address]).arg(&file).output().await?;
    ensure!(submitted.status.success(), "{}", String::from_utf8_lossy(&submitted.stderr));

    output::note("the topology `orders` is running. Its dashboard is at");
    output::print(&format!("http://{address}/"))?;
    output::note(&hints(address, &file, &nodes[NODES - 1]));
    loop {
        tokio::time::sleep(POLL).await;
        for node in nodes.iter_mut() {
            if node.down_for()?.is_some_and(|time| time >= RESTART_DELAY) {
                node.restart()?;
                output::note(&format!("started {} again, as process {}", node.address, node.pid));
            }
        }
    }
}

fn hints(address: &str, file: &Path, victim: &DemoNode) -> String {
    let is_usual = address.ends_with(&format!(":{DEFAULT_PORT}"))
        && std::env::var_os("STORM_CLUSTER").is_none();
    let export = if is_usual { "".into() } else { format!("  export STORM_CLUSTER={address}\n") };
    format!(
        "\nIn another terminal, try:\n{export}  \
         storm-node status orders\n  \
         storm-node doctor orders\n  \
         storm-node tap orders revenue\n  \
         kill -9 {}    # the node {}: its work moves, and it is back in {} s\n\n\
         The topology is {}. Ctrl-C stops everything, and removes that folder.",
        victim.pid,
        victim.address,
        RESTART_DELAY.as_secs(),
        file.display(),
    )
}
