//! Asks the kernel which user owns the other end of a loopback connection.
//!
//! A process with no token trusts only its own user and root. The kernel is asked through
//! `sock_diag(7)`, which finds one socket at once. A kernel or a sandbox that lacks it still lists
//! all sockets in `/proc/net`.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use tokio::net::TcpStream;

/// What the kernel knows of one TCP socket.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Socket {
    user: u32,
    /// It is 0 while no process holds the socket: before `accept`, and after `close`. The kernel
    /// may then give root as the user, whoever made the socket.
    inode: u64,
    /// It is 0 for a socket that listens.
    remote_port: u16,
}

/// Fails unless an accepted connection comes from this process's user or from root.
pub fn check_caller(connection: &TcpStream) -> io::Result<()> {
    let user = holder(connection.peer_addr()?, connection.local_addr()?)?;
    trust(user.ok_or_else(|| refusal("no process of this host holds its other end"))?)
}

/// Fails unless a connection that this process made leads to its own user or to root.
pub(crate) fn check_callee(connection: &TcpStream) -> io::Result<()> {
    let address = connection.peer_addr()?;
    let user = match holder(address, connection.local_addr()?)? {
        Some(user) => Some(user),
        None => listener(address)?,
    };
    trust(user.ok_or_else(|| refusal("no process of this host holds its other end"))?)
}

/// Fails if a user other than this process's or root listens at `address`.
pub fn check_listener(address: SocketAddr) -> io::Result<()> {
    listener(address)?.map_or(Ok(()), trust)
}

fn trust(user: u32) -> io::Result<()> {
    if user == 0 || user == rustix::process::geteuid().as_raw() {
        return Ok(());
    }
    Err(refusal(&format!("it belongs to another user, whose id is {user}")))
}

fn refusal(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, why)
}

fn listener(address: SocketAddr) -> io::Result<Option<u32>> {
    holder(address, SocketAddr::new(unspecified(address.ip().to_canonical()), 0))
}

fn unspecified(like: IpAddr) -> IpAddr {
    if like.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}

/// The user whose process holds the socket at `local` that is connected to `remote`.
fn holder(local: SocketAddr, remote: SocketAddr) -> io::Result<Option<u32>> {
    let [local, remote] = [local, remote].map(canonical);
    let socket = diag::find(local, remote).or_else(|_| find_listed(local, remote))?;
    // Asked for a connection that has gone, the kernel answers with what listens at its address.
    Ok(socket.filter(|it| it.inode != 0 && it.remote_port == remote.port()).map(|it| it.user))
}

fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

fn find_listed(local: SocketAddr, remote: SocketAddr) -> io::Result<Option<Socket>> {
    let mut table = std::fs::read_to_string("/proc/net/tcp").map_err(|error| {
        io::Error::other(format!("cannot tell which user it belongs to: /proc/net/tcp: {error}"))
    })?;
    // A kernel without IPv6 has no such file.
    table += &std::fs::read_to_string("/proc/net/tcp6").unwrap_or_default();
    Ok(table.lines().find_map(|line| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let [_, from, to, _, _, _, _, user, _, inode, ..] = fields[..] else { return None };
        let [from, to] = [listed_address(from)?, listed_address(to)?];
        let is_wanted = match remote.port() {
            0 => from.port() == local.port() && (from == local || from.ip().is_unspecified()),
            _ => from == local && to == remote,
        };
        let socket =
            Socket { user: user.parse().ok()?, inode: inode.parse().ok()?, remote_port: to.port() };
        (is_wanted && to.port() == remote.port()).then_some(socket)
    }))
}

/// An address is listed in hexadecimal, as words of 32 bits in the machine's byte order.
fn listed_address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..words.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(words.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(four) => IpAddr::from(four),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(&bytes[..]).ok()?),
    };
    Some(canonical(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?)))
}

#[cfg(not(target_os = "linux"))]
mod diag {
    use super::*;

    pub fn find(_: SocketAddr, _: SocketAddr) -> io::Result<Option<Socket>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// The messages are laid out as in `linux/netlink.h` and `linux/inet_diag.h`.
#[cfg(target_os = "linux")]
mod diag {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use rustix::io::Errno;
    use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

    use super::*;

    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const NLM_F_REQUEST: u16 = 1;
    const IPPROTO_TCP: u8 = 6;
    const LOOPBACK_INTERFACE: u32 = 1;
    const REQUEST_BYTES: u32 = 72;
    /// Where the fields of a reply start. A failure has its code in the place of the socket.
    const TYPE_AT: usize = 4;
    const ERROR_AT: usize = 16;
    const REMOTE_PORT_AT: usize = 22;
    const USER_AT: usize = 80;
    const INODE_AT: usize = 84;

    /// A kernel that lacks the module for TCP says of every socket that there is none.
    static HAS_FOUND_ONE: AtomicBool = AtomicBool::new(false);

    pub fn find(local: SocketAddr, remote: SocketAddr) -> io::Result<Option<Socket>> {
        let protocol = Some(net::netlink::SOCK_DIAG);
        let kernel = net::socket_with(
            AddressFamily::NETLINK,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            protocol,
        )?;
        // The kernel has answered by the time that `send` returns.
        net::send(&kernel, &request(local, remote), SendFlags::empty())?;
        let mut reply = [0; 128];
        net::recv(&kernel, &mut reply, RecvFlags::DONTWAIT)?;
        let pair = |at: usize| [reply[at], reply[at + 1]];
        let word = |at: usize| u32::from_ne_bytes(std::array::from_fn(|index| reply[at + index]));
        if u16::from_ne_bytes(pair(TYPE_AT)) != SOCK_DIAG_BY_FAMILY {
            let code = word(ERROR_AT).cast_signed().wrapping_neg();
            let is_absent = code == Errno::NOENT.raw_os_error() && HAS_FOUND_ONE.load(Relaxed);
            return if is_absent { Ok(None) } else { Err(io::Error::from_raw_os_error(code)) };
        }
        HAS_FOUND_ONE.store(true, Relaxed);
        let remote_port = u16::from_be_bytes(pair(REMOTE_PORT_AT));
        Ok(Some(Socket { user: word(USER_AT), inode: word(INODE_AT).into(), remote_port }))
    }

    fn request(local: SocketAddr, remote: SocketAddr) -> Vec<u8> {
        let family = if local.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let padded = |address: SocketAddr| match address.ip() {
            IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
            IpAddr::V6(ip) => ip.octets(),
        };
        let no_sequence_or_sender = [0; 8];
        let any_state = [0xff; 4];
        let no_cookie = [0xff; 8];
        let fields: [&[u8]; 12] = [
            &REQUEST_BYTES.to_ne_bytes(),
            &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
            &NLM_F_REQUEST.to_ne_bytes(),
            &no_sequence_or_sender,
            &[family.as_raw() as u8, IPPROTO_TCP, 0, 0],
            &any_state,
            &local.port().to_be_bytes(),
            &remote.port().to_be_bytes(),
            &padded(local),
            &padded(remote),
            &LOOPBACK_INTERFACE.to_ne_bytes(),
            &no_cookie,
        ];
        fields.concat()
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn both_sources_name_the_user_of_each_end_until_that_end_is_closed() {
        let me = rustix::process::geteuid().as_raw();
        for (listen, dial) in
            [("127.0.0.1", "127.0.0.1"), ("::1", "::1"), ("127.0.0.2", "::ffff:127.0.0.2")]
        {
            let server = TcpListener::bind((listen, 0)).await.unwrap();
            let address = server.local_addr().unwrap();
            let caller = TcpStream::connect((dial, address.port())).await.unwrap();
            check_callee(&caller).unwrap();
            let (callee, from) = server.accept().await.unwrap();
            check_callee(&caller).unwrap();
            check_caller(&callee).unwrap();

            let nobody = SocketAddr::new(unspecified(address.ip()), 0);
            for (local, remote) in [(from, address), (address, from), (address, nobody)] {
                let socket = diag::find(local, remote).unwrap();
                assert_eq!(socket.map(|it| it.user), Some(me), "{local} to {remote}");
                assert_eq!(find_listed(local, remote).unwrap(), socket, "{local} to {remote}");
            }

            drop(caller);
            // A child that another test is forking may hold the socket for a moment.
            while check_caller(&callee).is_ok() {
                tokio::task::yield_now().await;
            }
            assert_eq!(holder(from, address).unwrap(), None);
        }
    }
}
