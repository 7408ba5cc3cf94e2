//! Nodes with default settings on loopback, which can be killed and started again, and the probe.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use storm_bench::Node;
use tempfile::TempDir;

use crate::probe::{self, NAME, now_ms};

const PATIENCE: Duration = Duration::from_secs(90);

pub struct Cluster {
    binary: PathBuf,
    addresses: Vec<String>,
    nodes: Vec<Option<Node>>,
    /// Workers that were stopped with their host, and must be killed with it.
    frozen: Vec<Worker>,
    folder: TempDir,
    _claims: Vec<UdpSocket>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Worker {
    pub node: usize,
    pub pid: u32,
}

pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> Result<T> {
    storm_bench::wait_for(what, PATIENCE, probe)
}

pub fn signal(pid: u32, signal: Signal) -> Result<()> {
    Ok(kill_process(Pid::from_raw(pid.try_into()?).context("not a process id")?, signal)?)
}

impl Cluster {
    /// `STORM_NODE` names the binary, if it is not the one beside this program.
    pub fn start(size: usize) -> Result<Self> {
        let binary =
            std::env::var_os("STORM_NODE").map_or_else(Node::binary, |it| Ok(it.into()))?;
        // Below the ports of outgoing connections, and held over UDP against other clusters, so
        // that neither takes one while its node is down.
        let free = |_| {
            let address = format!("127.0.0.1:{}", fastrand::u16(10_000..20_000));
            let claim = UdpSocket::bind(&address).ok()?;
            TcpListener::bind(&address).ok().map(|_| (address, claim))
        };
        let (addresses, _claims): (Vec<_>, _) = (0..1000).filter_map(free).take(size).unzip();
        ensure!(addresses.len() == size, "too few free ports");
        let (nodes, folder) = ((0..size).map(|_| None).collect(), TempDir::new()?);
        let mut cluster = Self { binary, addresses, nodes, frozen: Vec::new(), folder, _claims };
        (0..size).try_for_each(|node| cluster.spawn(node))?;
        cluster.leader()?;
        Ok(cluster)
    }

    /// With the probe running, on a worker for each node.
    pub fn with_probe(size: usize) -> Result<Self> {
        let cluster = Self::start(size)?;
        let (program, workers) = (std::env::current_exe()?, size.to_string());
        let (program, folder) = (program.to_string_lossy(), cluster.folder().to_string_lossy());
        cluster.cli(0, &["submit", &program, "--", "probe", &folder, &workers])?;
        cluster.first_ack(now_ms())?;
        Ok(cluster)
    }

    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn data_dir(&self, node: usize) -> PathBuf {
        self.folder().join(node.to_string())
    }

    pub fn address(&self, node: usize) -> &str {
        &self.addresses[node]
    }

    pub fn spawn(&mut self, node: usize) -> Result<()> {
        let (seeds, size) = (self.addresses.join(","), self.size().to_string());
        let (dir, flags) = (self.data_dir(node), ["--join", &seeds, "--bootstrap-expect", &size]);
        self.nodes[node] = Some(Node::spawn(&self.binary, &dir, self.address(node), &flags)?);
        Ok(())
    }

    pub fn pid(&self, node: usize) -> Result<u32> {
        Ok(self.nodes[node].as_ref().context("the node is down")?.pid())
    }

    /// Kills a node's own process, and those of its workers that are frozen.
    pub fn kill(&mut self, node: usize) -> Result<()> {
        let killed = self.nodes[node].take().context("the node is down")?.kill();
        let mut frozen = self.frozen.extract_if(.., |worker| worker.node == node);
        frozen.try_for_each(|worker| signal(worker.pid, Signal::KILL))?;
        killed
    }

    /// Stops a node and these workers of it. As after a power cut, their peers hear nothing.
    pub fn freeze(&mut self, node: usize, workers: &[Worker]) -> Result<()> {
        signal(self.pid(node)?, Signal::STOP)?;
        for worker in workers.iter().filter(|worker| worker.node == node) {
            self.frozen.push(*worker);
            signal(worker.pid, Signal::STOP)?;
        }
        Ok(())
    }

    pub fn cli(&self, via: usize, args: &[&str]) -> Result<()> {
        let node = self.nodes[via].as_ref().context("the node is down")?;
        node.cli(args).map(drop).with_context(|| format!("{args:?}"))
    }

    /// One request under `/api/v1/`. Unlike the command line, it waits for no node to be ready.
    pub fn request(&self, via: usize, method: &str, path: &str) -> Result<(u16, Value)> {
        let (mut socket, mut reply) = (TcpStream::connect(self.address(via))?, String::new());
        socket.set_read_timeout(Some(PATIENCE))?;
        let request = format!("{method} /api/v1/{path} HTTP/1.0\r\nHost: localhost\r\n\r\n");
        socket.write_all(request.as_bytes())?;
        socket.read_to_string(&mut reply)?;
        let (head, body) = reply.split_once("\r\n\r\n").context("the reply has no body")?;
        let status = head.split(' ').nth(1).context("the reply has no status")?.parse()?;
        Ok((status, serde_json::from_str(body)?))
    }

    pub fn get(&self, via: usize, path: &str) -> Option<Value> {
        self.request(via, "GET", path).ok().filter(|reply| reply.0 == 200).map(|reply| reply.1)
    }

    fn node_at(&self, address: &Value) -> Option<usize> {
        self.addresses.iter().position(|own| address == own)
    }

    /// The leader and then the other voters, once every node is up and sees all seats taken.
    pub fn voters(&self) -> Result<Vec<usize>> {
        let seen_by = |via| {
            let summary = self.get(via, "supervisor/summary").filter(|it| it["stale"] == false)?;
            let up = summary["supervisors"].as_array().filter(|up| up.len() == self.size())?;
            let with = |role| up.iter().filter(move |node| node["role"] == role);
            let voters = with("leader").chain(with("voter"));
            let voters: Vec<_> = voters.filter_map(|node| self.node_at(&node["address"])).collect();
            (voters.len() == if self.size() < 5 { 3 } else { 5 }).then_some(voters)
        };
        wait_for("all nodes are up", || {
            (0..self.size()).try_fold(Vec::new(), |_, via| seen_by(via))
        })
    }

    pub fn leader(&self) -> Result<usize> {
        Ok(self.voters()?[0])
    }

    /// Waits until all of the probe's workers run.
    pub fn workers(&self, via: usize) -> Result<Vec<Worker>> {
        wait_for("all workers run", || {
            let page = self.get(via, &format!("topology/{NAME}"))?;
            let worker = |row: &Value| {
                let pid = row["pid"].as_u64().filter(|_| row["state"] == "running")?;
                Some(Worker { node: self.node_at(&row["supervisorAddress"])?, pid: pid as u32 })
            };
            let workers: Vec<_> = page["workers"].as_array()?.iter().filter_map(worker).collect();
            (workers.len() == self.size()).then_some(workers)
        })
    }

    /// Milliseconds from `since` until a tuple emitted after it has been through every worker.
    pub fn first_ack(&self, since: u64) -> Result<u64> {
        let first = || {
            // The file has the times, so a slow look costs no precision, and spares the cores.
            std::thread::sleep(Duration::from_millis(200));
            probe::acks_since(self.folder(), since).into_iter().min()
        };
        Ok(wait_for("acks flow", first)? - since)
    }

    /// The longest time without an ack from `since` until now, in milliseconds.
    pub fn longest_pause(&self, since: u64) -> u64 {
        let acks = [vec![since], probe::acks_since(self.folder(), since), vec![now_ms()]].concat();
        acks.windows(2).map(|pair| pair[1].saturating_sub(pair[0])).max().unwrap_or(0)
    }

    /// Fails unless every record up to the last acked one reaches every worker. Gives their number.
    pub fn verify(&self) -> Result<u64> {
        self.first_ack(now_ms())?;
        let last = probe::last_acked(self.folder()).context("nothing was acked")?;
        let all_arrived = || probe::all_arrived(self.folder(), last, self.size() as u64);
        wait_for("every record has arrived", || all_arrived().then_some(last + 1))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.frozen.iter().for_each(|worker| drop(signal(worker.pid, Signal::KILL)));
    }
}
