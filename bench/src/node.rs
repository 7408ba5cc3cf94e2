//! A real node on loopback, driven through the command line.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::wait_for;

/// Dropping it stops the node and its workers.
pub struct Node {
    binary: PathBuf,
    process: Child,
    pub address: String,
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

    /// Starts a node with its data in `dir`, and its log beside that.
    pub fn start(binary: &Path, dir: &Path, flags: &[&str]) -> Result<Self> {
        let log = dir.with_extension("log");
        let mut command = Command::new(binary);
        command.args(["--listen", "127.0.0.1:0", "--data-dir"]).arg(dir).args(flags);
        let process = command.stderr(File::create(&log)?).spawn()?;
        let mut node = Self { binary: binary.into(), process, address: String::new() };
        node.address = wait_for("the node listens", Duration::from_secs(30), || {
            let log = fs::read_to_string(&log).ok()?;
            let (line, _) = log.split_once("listening on ")?.1.split_once('\n')?;
            Some(line.split([' ', ',']).next()?.to_string())
        })?;
        node.cli(["nodes"])?;
        Ok(node)
    }

    /// Runs a client command against it, and returns what that prints.
    pub fn cli(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<String> {
        let output =
            Command::new(&self.binary).env("STORM_CLUSTER", &self.address).args(args).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    /// The topology's page, as `status --json` gives it.
    pub fn status(&self, topology: &str) -> Result<serde_json::Value> {
        serde_json::from_str(&self.cli(["status", topology, "--json"])?)
            .context("status is not JSON")
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if kill_process(Pid::from_child(&self.process), Signal::INT).is_ok() {
            let _ = self.process.wait();
        }
    }
}
