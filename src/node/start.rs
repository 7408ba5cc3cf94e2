//! A node's life, from its flags to its exit.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use storm_topology::assignment::NodeId;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::args::{Args, Options};
use super::folder::{DataFolder, RESERVED_BYTES, free_bytes, how_to_clear};
use super::membership::{Origin, heal};
use super::net::listen::{self, Listener};
use super::net::{connections, routes};
use super::{Node, Stop};
use crate::Invalid;
use crate::security::Gate;
use crate::supervisor::Shutdown;

/// A node only steers, so more threads would only cost memory on a large machine.
const THREADS: usize = 4;
/// How long requests under way may hold up the exit.
const CLOSING_WAIT: Duration = Duration::from_millis(500);

pub fn run(args: Args) -> anyhow::Result<()> {
    let gate = args.security.load()?;
    let options = args.resolve()?;
    let listen = listen::resolve(&options.listen, gate.is_some())?;
    if options.advertise.is_wildcard() {
        let advice = "give --advertise, with the address at which other nodes reach this one";
        return Err(Invalid(format!("{} names no host: {advice}", options.advertise.host)).into());
    }
    connections::raise_descriptor_limit();
    let folder = Arc::new(DataFolder::open(&options.data_dir)?);
    let cores = std::thread::available_parallelism().map_or(2, usize::from);
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(cores.clamp(2, THREADS)).enable_all().build()?;
    let outcome = runtime.block_on(serve(options, gate, listen, &folder));
    // A shutdown that waits could hang on a name lookup, or on sled writing to a full disk.
    runtime.shutdown_background();
    outcome
}

async fn serve(
    mut options: Options,
    gate: Option<Gate>,
    listen: SocketAddr,
    folder: &Arc<DataFolder>,
) -> anyhow::Result<()> {
    let listen_for = |kind| signal(kind).context("cannot listen for signals");
    let mut terminate = listen_for(SignalKind::terminate())?;
    let mut interrupt = listen_for(SignalKind::interrupt())?;
    let mut next_signal = async || {
        tokio::select! {
            _ = terminate.recv() => Stop::Terminated,
            _ = interrupt.recv() => Stop::Interrupted,
        }
    };
    let listener = Listener::bind(listen).await?;
    let store = folder.store()?;
    if let Err(damage) = &store {
        heal::check_can_heal(damage, !options.join.is_empty(), folder.path())?;
    }
    let origin = Origin::of(&store)?;
    options.join.extend(origin.seeds.iter().filter_map(|address| address.parse().ok()));
    let token = gate.as_ref().map(|gate| gate.token.clone());
    let node = Arc::new(Node::new(options, token, listener.address, folder, origin).await?);
    tracing::info!("listening on {}", listener.address);
    let (close, closing) = oneshot::channel::<()>();
    let server =
        tokio::spawn(listener.serve(gate, routes::all(&node), async { drop(closing.await) }));

    let mut loops = JoinSet::new();
    loops.spawn(node.clone().run(folder.clone(), store));
    let stop = tokio::select! {
        stop = next_signal() => Ok(stop),
        Some(ended) = loops.join_next() => ended.context("the node has a bug").flatten(),
    };
    let stop = stop.map_err(|error| match free_bytes(folder.path()) {
        _ if error.downcast_ref() == Some(&storm_raft::Error::Diverged) => anyhow!(
            "{error}. To keep those changes, stop every node and run `storm-node recover` for this \
             one. To give them up, {} and start this node with --join",
            how_to_clear(folder.path())
        ),
        Ok(free) if free < RESERVED_BYTES / 2 && error.is::<storm_raft::Error>() => anyhow!(
            "the disk of {} is full; free some space and start the node again, which loses \
             nothing that was confirmed",
            folder.path().display()
        ),
        _ => error,
    });
    let shutdown = match stop {
        Ok(Stop::Interrupted | Stop::Removed) => Shutdown::StopWorkers,
        Ok(Stop::Terminated) | Err(_) => Shutdown::LeaveWorkers,
    };
    match stop {
        Ok(Stop::Terminated) => tracing::info!("stopping; workers wait a while for a restart"),
        Ok(Stop::Interrupted) => tracing::info!("stopping, with all workers"),
        Ok(Stop::Removed) => tracing::info!("this node was removed from the cluster, and stops"),
        Err(_) => {}
    }
    let wind_down = async {
        let hand_over = async {
            if let Some(successor) = async { node.cluster()?.raft.hand_over().await }.await {
                tracing::info!("handed leadership to node {}", NodeId(successor));
            }
        };
        tokio::join!(hand_over, node.supervisor.shutdown(shutdown));
        drop(close);
        let _ = timeout(CLOSING_WAIT, server).await;
    };
    // Everything confirmed is on disk already, so Raft needs no closing.
    tokio::select! {
        () = wind_down => stop.map(drop),
        _ = next_signal() => bail!("stopped at once by a second signal"),
    }
}
