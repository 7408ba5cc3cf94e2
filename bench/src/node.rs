//! A real node on loopback, driven through the command line.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::wait_for;

/// A node's process. Dropping it stops the node and its workers.
pub struct Node {
    binary: PathBuf,
    process: Child,
    pub address: String,
    /// The file of the node's token, if it was started with one.
    pub token_file: Option<PathBuf>,
}

impl Node {
    /// The `storm-node` that was built beside the running benchmark.
    pub fn binary() -> Result<PathBuf> {
        let binary = std::env::current_exe()?.with_file_name("storm-node");
        ensure!(
            binary.exists(),
            "{} is missing: run `cargo build --release --workspace`",
            binary.display()
        );
        Ok(binary)
    }

    /// Starts a node with its data in `dir`, and its log beside that. It does not wait.
    pub fn spawn(binary: &Path, dir: &Path, address: &str, flags: &[&str]) -> Result<Self> {
        let log = File::options().create(true).append(true).open(dir.with_extension("log"))?;
        let mut command = Command::new(binary);
        command.args(["--listen", address, "--data-dir"]).arg(dir).args(flags);
        Ok(Self {
            binary: binary.into(),
            process: command.stderr(log).spawn()?,
            address: address.into(),
            token_file: None,
        })
    }

    /// Starts a new node on a free port, and waits until it answers.
    pub fn start(binary: &Path, dir: &Path, flags: &[&str]) -> Result<Self> {
        let mut node = Self::spawn(binary, dir, "127.0.0.1:0", flags)?;
        let log = dir.with_extension("log");
        node.address = wait_for("the node listens", Duration::from_secs(30), || {
            let log = fs::read_to_string(&log).ok()?;
            let (line, _) = log.split_once("listening on ")?.1.split_once('\n')?;
            Some(line.split([' ', ',']).next()?.to_string())
        })?;
        node.cli(["nodes"])?;
        Ok(node)
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Kills the node's own process, and none of its workers.
    pub fn kill(mut self) -> Result<()> {
        self.process.kill()?;
        Ok(self.process.wait().map(drop)?)
    }

    /// Runs a client command against the node, and returns what that prints.
    pub fn cli(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<String> {
        let mut command = Command::new(&self.binary);
        command.env("STORM_CLUSTER", &self.address);
        command.envs(self.token_file.iter().map(|file| ("STORM_TOKEN_FILE", file)));
        let output = command.args(args).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    /// The topology's page, as `status --json` gives it.
    pub fn status(&self, topology: &str) -> Result<serde_json::Value> {
        serde_json::from_str(&self.cli(["status", topology, "--json"])?)
            .context("status is not JSON")
    }

    /// The process ids of a topology's workers, once `count` of them run.
    pub fn worker_pids(&self, topology: &str, count: usize) -> Option<Vec<u32>> {
        let page = self.status(topology).ok()?;
        let pids = page["workers"].as_array()?.iter().filter_map(|worker| worker["pid"].as_u64());
        Some(pids.map(|pid| pid as u32).collect::<Vec<_>>()).filter(|pids| pids.len() == count)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // Once the node is reaped, its pid may be another's. A node that runs may be frozen.
        let pid = Pid::from_child(&self.process);
        if matches!(self.process.try_wait(), Ok(None))
            && kill_process(pid, Signal::INT).and(kill_process(pid, Signal::CONT)).is_ok()
        {
            let _ = self.process.wait();
        }
    }
}
