//! The node processes of `demo` and `local`. None outlives its command, even one that is killed.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use tokio::process::{Child, Command};

use super::POLL;

/// How long a node may take to start, or to stop its workers.
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct DemoNode {
    /// The node's address, whose port may be 0 until the node is ready.
    pub address: String,
    pub pid: u32,
    data_dir: PathBuf,
    join: Option<String>,
    variables: Vec<(OsString, OsString)>,
    process: Child,
    ended: Option<Instant>,
}

/// Runs as one of the demo's nodes.
pub fn serve(args: crate::node::Args) -> anyhow::Result<()> {
    set_parent_process_death_signal(Some(Signal::INT))?;
    crate::cli::logging::init();
    crate::node::run(args)
}

/// A command for this program, with none of the settings that the user keeps for a real cluster.
pub fn own_command(folder: &Path) -> anyhow::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"STORM_") {
            command.env_remove(name);
        }
    }
    // In a process group of its own, a node gets one SIGINT and not the terminal's too. After a
    // second SIGINT, it would leave its workers running.
    command.current_dir(folder).stdin(Stdio::null()).process_group(0).kill_on_drop(true);
    Ok(command)
}

impl DemoNode {
    pub fn start(data_dir: PathBuf, port: u16, join: Option<String>) -> anyhow::Result<Self> {
        Self::start_at(data_dir, format!("127.0.0.1:{port}"), join, Vec::new())
    }

    /// Starts a cluster of one node, on a free port, with these variables in its environment.
    pub fn start_with(
        data_dir: PathBuf,
        variables: Vec<(OsString, OsString)>,
    ) -> anyhow::Result<Self> {
        Self::start_at(data_dir, "127.0.0.1:0".into(), None, variables)
    }

    fn start_at(
        data_dir: PathBuf,
        address: String,
        join: Option<String>,
        variables: Vec<(OsString, OsString)>,
    ) -> anyhow::Result<Self> {
        let mut command = own_command(data_dir.parent().unwrap_or(&data_dir))?;
        command.args(["demo-node", "--listen", &address, "--data-dir"]).arg(&data_dir);
        command.args(join.iter().flat_map(|join| ["--join", join]));
        command.envs(variables.clone());
        command.stdout(Stdio::null()).stderr(File::create(data_dir.with_extension("log"))?);
        let process = command.spawn().context("cannot start a node")?;
        let pid = process.id().unwrap_or_default();
        Ok(Self { address, pid, data_dir, join, variables, process, ended: None })
    }

    pub fn restart(&mut self) -> anyhow::Result<()> {
        let Self { data_dir, address, join, variables, .. } = self;
        *self = Self::start_at(data_dir.clone(), address.clone(), join.clone(), variables.clone())?;
        Ok(())
    }

    /// How long ago the node's process was first seen to have ended.
    pub fn down_for(&mut self) -> anyhow::Result<Option<Duration>> {
        if self.ended.is_none() && self.process.try_wait()?.is_some() {
            self.ended = Some(Instant::now());
        }
        Ok(self.ended.map(|ended| ended.elapsed()))
    }

    /// Returns once the cluster can give the node work.
    pub async fn wait_until_ready(&mut self) -> anyhow::Result<()> {
        self.wait_until_listening().await?;
        let started = Instant::now();
        let builder = reqwest::Client::builder().timeout(TIMEOUT);
        let http = crate::security::Dialer::new(None, builder)?;
        loop {
            let answer = http.request(reqwest::Method::GET, &self.address, "/readyz").send().await;
            if answer.is_ok_and(|answer| answer.status().is_success()) {
                return Ok(());
            }
            self.pause(started).await?;
        }
    }

    async fn wait_until_listening(&mut self) -> anyhow::Result<()> {
        let started = Instant::now();
        loop {
            let log = self.log();
            let rest = log.split_once("listening on ").map(|(_, rest)| rest);
            if let Some((address, _)) = rest.and_then(|rest| rest.split_once('\n')) {
                self.address = address.into();
                return Ok(());
            }
            self.pause(started).await?;
        }
    }

    /// Sleeps between two polls, and fails once the node has ended or its time is up.
    async fn pause(&mut self, started: Instant) -> anyhow::Result<()> {
        if self.down_for()?.is_some() || started.elapsed() > TIMEOUT {
            bail!("a node did not start. It said:\n{}", self.log());
        }
        tokio::time::sleep(POLL).await;
        Ok(())
    }

    fn log(&self) -> String {
        std::fs::read_to_string(self.data_dir.with_extension("log")).unwrap_or_default()
    }

    /// Stops the node with its workers. If the node does not end, dropping it kills it.
    pub async fn stop(mut self) {
        // A killed node's workers run on for a while, and only a node can stop them.
        if !self.interrupt().await && self.log().contains("listening on ") && self.restart().is_ok()
        {
            self.interrupt().await;
        }
    }

    /// Sends SIGINT, and returns whether the node has ended with status 0.
    async fn interrupt(&mut self) -> bool {
        // A node that listens handles the signal, and has adopted its workers.
        let _ = self.wait_until_listening().await;
        if let Some(pid) = self.process.id().and_then(|pid| Pid::from_raw(pid as i32)) {
            let _ = kill_process(pid, Signal::INT).and(kill_process(pid, Signal::CONT));
        }
        let ended = tokio::time::timeout(TIMEOUT, self.process.wait()).await;
        matches!(ended, Ok(Ok(status)) if status.success())
    }
}
