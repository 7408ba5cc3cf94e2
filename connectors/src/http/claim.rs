//! Lets the tasks of one spout share a port, and keeps every other listener off it.
//!
//! The kernel lets any sockets of one user share a port if they all ask to. So each task also binds
//! an abstract Unix socket whose name has its address and its spout. Such a name is seen by every
//! process that could reach the same port, and goes when its process does.

use std::io;
use std::net::SocketAddr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};

use tokio::net::{TcpListener, TcpSocket};

const PREFIX: &str = "storm-node-listen/";
const BACKLOG: u32 = 1024;

pub struct Listener {
    pub socket: TcpListener,
    /// The claim is dropped after the socket, so that no task finds the port taken and unclaimed.
    _claim: Option<UnixDatagram>,
}

/// Listens on `address`. With an `owner`, others who give the same one may listen there too.
pub fn listen(address: SocketAddr, owner: Option<&str>) -> io::Result<Listener> {
    let claim = owner.filter(|_| address.port() != 0).map(|it| claim(address, it)).transpose()?;
    let socket = bind(address, claim.is_some())?.listen(BACKLOG)?;
    Ok(Listener { socket, _claim: claim })
}

fn bind(address: SocketAddr, is_shared: bool) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.set_reuseport(is_shared)?;
    socket.bind(address)?;
    Ok(socket)
}

/// Claims an address. The claim is made before others are looked for, so of two tasks that start
/// together, at least one sees the other.
fn claim(address: SocketAddr, owner: &str) -> io::Result<UnixDatagram> {
    let owner = format!("{:x}", xxhash_rust::xxh3::xxh3_64(owner.as_bytes()));
    let name = format!("{PREFIX}{address}/{owner}/{:x}", fastrand::u32(..));
    let claim = UnixDatagram::bind_addr(&net::SocketAddr::from_abstract_name(name)?)?;
    let unshared = bind(address, false);
    let sockets = std::fs::read("/proc/net/unix")?;
    let sockets = String::from_utf8_lossy(&sockets);
    let owner_if_overlapping = |line| {
        let mut parts = str::split_once(line, PREFIX)?.1.split('/');
        overlap(parts.next()?.parse().ok()?, address).then_some(parts.next()?)
    };
    let owners: Vec<_> = sockets.lines().filter_map(owner_if_overlapping).collect();
    if owners.iter().any(|other| *other != owner) {
        let cause = "another topology or spout listens there: give this one a port of its own";
        return Err(io::Error::new(io::ErrorKind::AddrInUse, cause));
    }
    match unshared {
        // No other task of this spout has a claim, so some other program has the port.
        Err(error) if owners.len() <= 1 => Err(error),
        _ => Ok(claim),
    }
}

fn overlap(one: SocketAddr, other: SocketAddr) -> bool {
    let covers = |wide: SocketAddr, narrow: SocketAddr| {
        wide.ip().is_unspecified() && (wide.is_ipv6() || narrow.is_ipv4())
    };
    one.port() == other.port()
        && (one.ip() == other.ip() || covers(one, other) || covers(other, one))
}
