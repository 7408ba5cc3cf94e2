//! Nodes with default settings on loopback, which can be killed and started again, and the probe.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::probe::{self, NAME, now_ms};
use crate::{Node, signal};

const TIMEOUT: Duration = Duration::from_secs(90);

pub struct Cluster {
    binary: PathBuf,
    token_file: Option<PathBuf>,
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
    crate::wait_for(what, TIMEOUT, probe)
}

impl Cluster {
    pub fn start(size: usize) -> Result<Self> {
        Self::start_in(Node::binary()?, TempDir::new()?, size, false)
    }

    /// Starts a cluster in `folder`. With `encrypted`, it has a token.
    pub fn start_in(
        binary: PathBuf,
        folder: TempDir,
        size: usize,
        encrypted: bool,
    ) -> Result<Self> {
        let token_file = encrypted.then(|| folder.path().join("token"));
        if let Some(file) = &token_file {
            let made = Command::new(&binary).arg("token").arg(file).output()?;
            ensure!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
        }
        // Each port is below those of outgoing connections, and is held over UDP against other
        // clusters, so that neither takes it while its node is down.
        let free = |_| {
            let address = format!("127.0.0.1:{}", fastrand::u16(10_000..20_000));
            let claim = UdpSocket::bind(&address).ok()?;
            TcpListener::bind(&address).ok().map(|_| (address, claim))
        };
        let (addresses, _claims): (Vec<_>, _) = (0..1000).filter_map(free).take(size).unzip();
        ensure!(addresses.len() == size, "too few free ports");
        let nodes = (0..size).map(|_| None).collect();
        let frozen = Vec::new();
        let mut cluster = Self { binary, token_file, addresses, nodes, frozen, folder, _claims };
        (0..size).try_for_each(|node| cluster.spawn(node))?;
        cluster.leader()?;
        Ok(cluster)
    }

    /// Starts a cluster that runs the probe, with a worker on each node.
    pub fn with_probe(size: usize) -> Result<Self> {
        let cluster = Self::start(size)?;
        let program = std::env::current_exe()?;
        let workers = size.to_string();
        let program = program.to_string_lossy();
        let folder = cluster.folder().to_string_lossy();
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
        let seeds = self.addresses.join(",");
        let size = self.size().to_string();
        let mut flags = match (self.size(), node) {
            (..3, 0) => vec![],
            (..3, _) => vec!["--join", self.address(0)],
            _ => vec!["--join", &seeds, "--bootstrap-expect", &size],
        };
        if let Some(file) = &self.token_file {
            flags.extend(["--token-file", file.to_str().context("the folder is not UTF-8")?]);
        }
        let dir = self.data_dir(node);
        let mut started = Node::spawn(&self.binary, &dir, self.address(node), &flags)?;
        started.token_file.clone_from(&self.token_file);
        self.nodes[node] = Some(started);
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

    /// Sends one request under `/api/v1/`. Unlike the command line, it waits for no node to be
    /// ready.
    pub fn request(&self, via: usize, method: &str, path: &str) -> Result<(u16, Value)> {
        let mut socket = TcpStream::connect(self.address(via))?;
        let mut reply = String::new();
        socket.set_read_timeout(Some(TIMEOUT))?;
        let mut request = format!("{method} /api/v1/{path} HTTP/1.0\r\nHost: localhost\r\n");
        if let Some(file) = &self.token_file {
            let token = std::fs::read_to_string(file)?;
            request += &format!("Authorization: Bearer {}\r\n", token.trim());
        }
        socket.write_all((request + "\r\n").as_bytes())?;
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

    /// The leader and then the other voters, once every node is up and sees all the voters.
    pub fn voters(&self) -> Result<Vec<usize>> {
        let seen_by = |via| {
            let summary = self.get(via, "supervisor/summary").filter(|it| it["stale"] == false)?;
            let up = summary["supervisors"].as_array().filter(|up| up.len() == self.size())?;
            let with = |role| up.iter().filter(move |node| node["role"] == role);
            let voters = with("leader").chain(with("voter"));
            let voters: Vec<_> = voters.filter_map(|node| self.node_at(&node["address"])).collect();
            let quorum_size =
                [5, 3].into_iter().find(|quorum_size| *quorum_size <= self.size()).unwrap_or(1);
            (voters.len() == quorum_size).then_some(voters)
        };
        wait_for("all nodes are up", || {
            (0..self.size()).try_fold(Vec::new(), |_, via| seen_by(via))
        })
    }

    pub fn leader(&self) -> Result<usize> {
        Ok(self.voters()?[0])
    }

    /// The workers of a topology that run now.
    pub fn running(&self, via: usize, topology: &str) -> Option<Vec<Worker>> {
        let page = self.get(via, &format!("topology/{topology}"))?;
        let worker = |row: &Value| {
            let pid = row["pid"].as_u64().filter(|_| row["state"] == "running")?;
            Some(Worker { node: self.node_at(&row["supervisorAddress"])?, pid: pid as u32 })
        };
        Some(page["workers"].as_array()?.iter().filter_map(worker).collect())
    }

    /// Waits until all of the probe's workers run.
    pub fn workers(&self, via: usize) -> Result<Vec<Worker>> {
        wait_for("all workers run", || self.running(via, NAME).filter(|it| it.len() == self.size()))
    }

    pub fn first_ack(&self, since: u64) -> Result<u64> {
        probe::first_ack(self.folder(), since, TIMEOUT)
    }

    /// The longest time without an ack from `since` until now, in milliseconds.
    pub fn longest_pause(&self, since: u64) -> u64 {
        let acks = [vec![since], probe::acks_since(self.folder(), since), vec![now_ms()]].concat();
        acks.windows(2).map(|pair| pair[1].saturating_sub(pair[0])).max().unwrap_or(0)
    }

    pub fn verify(&self) -> Result<u64> {
        probe::verify(self.folder(), self.size() as u64, TIMEOUT)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.frozen.iter().for_each(|worker| drop(signal(worker.pid, Signal::KILL)));
    }
}
