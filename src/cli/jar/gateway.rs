//! `gateway`: Nimbus's and DRPC's Thrift ports on loopback, for Storm's own script and for `sparse`.
//!
//! Thrift's callers prove nothing, and act with the gateway's token. So, like a node with no token, it
//! serves only its own user and root.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use serde_json::json;
use storm_runtime::internal::check_caller;
use storm_web::api::ClusterSummary;
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::sync::Semaphore;

use super::requests::{Answerer, Delivery, Request};
use super::session::{self, Event, Session};
use super::submission::Packer;
use crate::cli::client::{ClientArgs, Route};
use crate::cli::output;
use crate::java::storm_jars;
use crate::java::toolchain::Toolchain;

const GATEWAY: &str = "stormnode.client.Gateway";
const DEFAULT_DRPC_PORT: u16 = 3772;
/// How many clients each port serves at once. Each takes a thread of the JVM, and the next waits.
const MAX_CONNECTIONS: usize = 64;
/// How long to pause after a failure to accept, as when no file descriptor is free.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[group(id = "gateway")]
pub struct Args {
    /// Nimbus's port, on 127.0.0.1. 0 picks a free one
    #[arg(long, default_value_t = 6627)]
    port: u16,
    /// DRPC's port, on 127.0.0.1. 0 picks a free one [default: 3772, if it is free]
    #[arg(long, value_name = "PORT")]
    drpc_port: Option<u16>,
    #[command(flatten)]
    storm: storm_jars::Args,
    #[command(flatten)]
    cluster: ClientArgs,
}

pub fn gateway(args: Args) -> anyhow::Result<()> {
    // A wrong address or token shows now, and not at a client's first call.
    args.cluster.client()?.get::<ClusterSummary>(Route::new(["cluster", "summary"]))?;
    let storm_jars = args.storm.jars()?;
    let toolchain = Toolchain::prepare(&storm_jars)?;
    let packer = Packer { user_jars: Vec::new(), storm_jars, defaults: <_>::default() };
    let answerer = Answerer::new(args.cluster, packer, Delivery::Submit, <_>::default());
    session::runtime()?.block_on(async {
        let nimbus = listen(args.port, "--port").await?;
        let drpc = match listen(args.drpc_port.unwrap_or(DEFAULT_DRPC_PORT), "--drpc-port").await {
            Err(_) if args.drpc_port.is_none() => listen(0, "--drpc-port").await?,
            listened => listened?,
        };
        let settings = json!({ "port": nimbus.local_addr()?.port() });
        let mut session =
            Session::start(toolchain.command(), &toolchain.class_path(), GATEWAY, &settings)?;
        let mut services = vec![("DRPC", drpc), ("Nimbus", nimbus)];
        loop {
            match session.next().await? {
                Event::Request(Request::Listening, reply) => {
                    for (name, listener) in services.drain(..) {
                        output::note(&format!("serving {name} on {}", listener.local_addr()?));
                        tokio::spawn(pass_on(listener, session.folder().join(name)));
                    }
                    let _ = reply.send(Ok(json!({})));
                }
                Event::Request(request, reply) => answerer.answer(request, reply),
                Event::Exited(_) if session.is_interrupted => return Ok(()),
                Event::Exited(status) => bail!("the gateway's JVM has ended with {status}"),
            }
        }
    })
}

async fn listen(port: u16, flag: &str) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    listener
        .with_context(|| format!("cannot listen on 127.0.0.1:{port}; {flag} names another port"))
}

/// Joins each connection of our own user to one with the JVM's socket.
async fn pass_on(listener: TcpListener, socket: PathBuf) {
    let turns = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(turn) = turns.clone().acquire_owned().await {
        let Ok((mut client, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        if let Err(why) = check_caller(&client) {
            // Storm's clients open some connections only to close them at once.
            if !has_hung_up(client) {
                output::note(&format!("warning: refused a connection, since {why}"));
            }
            continue;
        }
        let socket = socket.clone();
        tokio::spawn(async move {
            let _turn = turn;
            client.set_nodelay(true)?;
            let mut jvm = UnixStream::connect(socket).await?;
            tokio::io::copy_bidirectional(&mut client, &mut jvm).await
        });
    }
}

fn has_hung_up(client: TcpStream) -> bool {
    client.into_std().and_then(|client| client.peek(&mut [0])).is_ok_and(|bytes| bytes == 0)
}
