//! Three nodes with default settings on loopback, driven through the command line.

use std::fs::File;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::probe;

pub const NODES: usize = 3;

pub struct Cluster {
    binary: PathBuf,
    addresses: Vec<String>,
    nodes: Vec<Option<Child>>,
    folder: TempDir,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Worker {
    pub node: usize,
    pub pid: i32,
}

pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return Ok(found);
        }
        ensure!(start.elapsed() < Duration::from_secs(90), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

pub fn signal(pid: i32, signal: Signal) -> Result<()> {
    Ok(kill_process(Pid::from_raw(pid).context("not a process id")?, signal)?)
}

impl Cluster {
    pub fn start() -> Result<Self> {
        let binary = std::env::current_exe()?.with_file_name("storm-node");
        ensure!(binary.exists(), "build {} first", binary.display());
        // Below the ports of outgoing connections, which could take one while its node is down.
        let free = |_| {
            let address = format!("127.0.0.1:{}", fastrand::u16(10_000..20_000));
            TcpListener::bind(&address).ok().map(|listener| (address, listener))
        };
        let claimed: Vec<_> = (0..1000).filter_map(free).take(NODES).collect();
        let addresses = claimed.into_iter().map(|(address, _)| address).collect();
        let nodes = (0..NODES).map(|_| None).collect();
        let mut cluster = Self { binary, addresses, nodes, folder: TempDir::new()? };
        (0..NODES).try_for_each(|node| cluster.spawn(node))?;
        cluster.leader()?;
        Ok(cluster)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn spawn(&mut self, node: usize) -> Result<()> {
        let log = File::options().create(true).append(true).open(self.path(&format!("{node}.log")));
        let mut command = Command::new(&self.binary);
        command.args(["--listen", &self.addresses[node], "--join", &self.addresses.join(",")]);
        command.args(["--bootstrap-expect", &NODES.to_string(), "--data-dir"]);
        self.nodes[node] = Some(command.arg(self.path(&node.to_string())).stderr(log?).spawn()?);
        Ok(())
    }

    pub fn pid(&self, node: usize) -> Result<i32> {
        Ok(self.nodes[node].as_ref().context("the node is down")?.id().try_into()?)
    }

    /// Kills a node's own process, and leaves its workers.
    pub fn kill(&mut self, node: usize) -> Result<()> {
        let mut child = self.nodes[node].take().context("the node is down")?;
        Ok(child.kill().and_then(|()| child.wait()).map(drop)?)
    }

    pub fn cli(&self, via: usize, args: &[&str]) -> Result<Vec<u8>> {
        let mut command = Command::new(&self.binary);
        let output = command.env("STORM_CLUSTER", &self.addresses[via]).args(args).output()?;
        ensure!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(output.stdout)
    }

    fn json(&self, via: usize, args: &[&str]) -> Option<Value> {
        serde_json::from_slice(&self.cli(via, &[args, &["--json"]].concat()).ok()?).ok()
    }

    fn node_at(&self, address: &Value) -> Option<usize> {
        self.addresses.iter().position(|own| address == own)
    }

    /// Waits until every node is up and votes.
    pub fn leader(&self) -> Result<usize> {
        wait_for("all nodes vote", || {
            let summary = self.json(0, &["nodes"])?;
            let up = summary["supervisors"].as_array()?;
            let leader = up.iter().find(|node| node["role"] == "leader")?;
            let voters = up.iter().filter(|node| node["role"] != "learner").count();
            self.node_at(&leader["address"]).filter(|_| voters == NODES)
        })
    }

    /// Waits until all of the probe's workers run.
    pub fn workers(&self, via: usize) -> Result<Vec<Worker>> {
        wait_for("all workers run", || {
            let page = self.json(via, &["status", probe::NAME])?;
            let worker = |row: &Value| {
                let pid = row["pid"].as_i64().filter(|_| row["state"] == "running")?;
                Some(Worker { node: self.node_at(&row["supervisorAddress"])?, pid: pid as i32 })
            };
            let workers: Vec<_> = page["workers"].as_array()?.iter().filter_map(worker).collect();
            (workers.len() == probe::WORKERS as usize).then_some(workers)
        })
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for child in self.nodes.iter().flatten() {
            let _ = kill_process(Pid::from_child(child), Signal::INT);
        }
        for child in self.nodes.iter_mut().flatten() {
            let _ = child.wait();
        }
    }
}
