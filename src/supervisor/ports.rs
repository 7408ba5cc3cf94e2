//! Picks the slots' ports, remembers them, and keeps them from other nodes on the machine.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use tokio::net::TcpSocket;

use super::files;

/// The range lies below the ports that systems give to outgoing connections, and below
/// Kubernetes's node ports.
const DEFAULT_RANGE: RangeInclusive<u16> = 20_000..=29_999;

/// A port that no other node will pick while this value lives.
pub struct PortLock {
    pub port: u16,
    /// The lock between nodes. A TCP socket that lets a worker bind would let a node bind too.
    _udp: UdpSocket,
    /// This socket is bound but not listening, which on Linux keeps out all but a listener that
    /// asks for it.
    _reservation: Option<TcpSocket>,
}

#[derive(Serialize, Deserialize)]
struct Remembered {
    version: u32,
    ports: Vec<u16>,
}

/// Locks `count` ports. It prefers the `occupied` ones, on which adopted workers listen, and then
/// those in `file`.
pub fn lock(
    file: &Path,
    ip: IpAddr,
    count: usize,
    allowed: Option<BTreeSet<u16>>,
    occupied: &BTreeSet<u16>,
) -> anyhow::Result<Vec<PortLock>> {
    let remembered = std::fs::read(file).ok().and_then(|json| serde_json::from_slice(&json).ok());
    let remembered = remembered.map_or(Vec::new(), |stored: Remembered| stored.ports);
    // A random start makes it unlikely to take the ports of a node that is only restarting.
    let first = if allowed.is_some() { 0 } else { fastrand::u16(DEFAULT_RANGE) };
    let allowed = allowed.unwrap_or_else(|| DEFAULT_RANGE.collect());
    let candidates = (occupied.iter().copied().chain(remembered))
        .filter(|port| allowed.contains(port))
        .chain(allowed.range(first..).chain(allowed.range(..first)).copied());

    let mut cause = String::new();
    let mut locks: Vec<PortLock> = candidates
        .filter(|port| *port != 0)
        .filter_map(|port| {
            let lock = lock_one(SocketAddr::new(ip, port), occupied.contains(&port));
            lock.map_err(|error| cause = format!(" ({error})")).ok()
        })
        .take(count)
        .collect();
    ensure!(
        locks.len() == count,
        "{count} slots need as many ports, and {} of {}-{} can be used on {ip}{cause}: widen \
         --worker-ports, or lower --slots",
        locks.len(),
        allowed.first().unwrap_or(&0),
        allowed.last().unwrap_or(&0),
    );
    locks.sort_by_key(|lock| lock.port);

    let ports = locks.iter().map(|lock| lock.port).collect();
    files::replace(file, &serde_json::to_vec(&Remembered { version: 1, ports })?)
        .with_context(|| format!("cannot write {}", file.display()))?;
    Ok(locks)
}

fn lock_one(address: SocketAddr, is_occupied: bool) -> io::Result<PortLock> {
    let udp = UdpSocket::bind(address)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    let reservation = match socket.bind(address) {
        Ok(()) => cfg!(target_os = "linux").then_some(socket),
        Err(_) if is_occupied => None,
        Err(error) => return Err(error),
    };
    Ok(PortLock { port: address.port(), _udp: udp, _reservation: reservation })
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, TcpListener};

    use super::*;

    const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

    #[test]
    fn a_worker_can_listen_on_a_locked_port_and_another_node_cannot_lock_it() {
        let dir = tempfile::tempdir().unwrap();
        let ours = dir.path().join("ours");
        let theirs = dir.path().join("theirs");
        let locks = lock(&ours, LOOPBACK, 1, None, &BTreeSet::new()).unwrap();
        let port = locks[0].port;
        let stored = std::fs::read_to_string(&ours).unwrap();
        assert_eq!(stored, format!(r#"{{"version":1,"ports":[{port}]}}"#));

        let refusal = lock(&theirs, LOOPBACK, 1, Some([port].into()), &BTreeSet::new()).err();
        assert!(refusal.unwrap().to_string().contains("--worker-ports"));
        TcpListener::bind((LOOPBACK, port)).unwrap();
    }

    #[test]
    fn a_remembered_port_that_a_stranger_has_taken_is_replaced() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("ports");
        let stranger = TcpListener::bind((LOOPBACK, 0)).unwrap();
        let taken = stranger.local_addr().unwrap().port();
        std::fs::write(&file, format!(r#"{{"version":1,"ports":[{taken}]}}"#)).unwrap();
        let range = Some((taken - 100..=taken).collect());
        assert_ne!(lock(&file, LOOPBACK, 1, range, &BTreeSet::new()).unwrap()[0].port, taken);
    }
}
