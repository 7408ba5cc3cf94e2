//! The only place where a node listens. REST, Raft and blobs share the one address.

use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::Context;
use axum::Router;
use tokio::net::TcpListener;

use super::connections;
use crate::Invalid;
use crate::address::Address;
use crate::security::{Caller, Gate, require_own_user};

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

/// Resolves `--listen`. That is done before anything is written, so
/// that a refused flag leaves no data folder behind.
pub fn resolve(listen: &Address, has_token: bool) -> anyhow::Result<SocketAddr> {
    let found = listen.to_string().to_socket_addrs();
    let found = found.with_context(|| format!("cannot resolve --listen {listen}"))?;
    let address = found.min_by_key(SocketAddr::is_ipv6);
    let address = address.with_context(|| format!("--listen {listen} has no address"))?;
    if !address.ip().is_loopback() && !has_token {
        return Err(Invalid(format!(
            "--listen {listen} is not a loopback address; whoever reaches a node can run code on \
             it, so it needs a token. Make one with `storm-node token FILE`, and give that file to \
             every node and command with --token-file"
        ))
        .into());
    }
    Ok(address)
}

impl Listener {
    pub async fn bind(address: SocketAddr) -> anyhow::Result<Self> {
        let socket = TcpListener::bind(address).await.with_context(|| {
            format!("cannot listen on {address} (each node needs a --listen of its own)")
        })?;
        Ok(Self { address: socket.local_addr()?, socket })
    }

    /// Ends once `closing` has, and the requests under way have been answered.
    pub async fn serve(
        self,
        gate: Option<Gate>,
        routes: Router,
        closing: impl Future<Output = ()> + Send + 'static,
    ) {
        if let Some(gate) = gate {
            // The gate holds two descriptors for each unauthenticated connection.
            let listener = gate.guard(self.socket, connections::max_connections() / 2);
            return connections::serve(listener, |_, client| client, routes, closing).await;
        }
        let identify = |stream: &_, _| Caller::of(stream);
        connections::serve(self.socket, identify, require_own_user(routes), closing).await;
    }
}
