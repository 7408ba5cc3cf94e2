//! Nodes that have joined each other, in one sandbox.

use std::cell::Cell;
use std::ffi::OsStr;
use std::ops::Deref;
use std::process::Command;

use parking_lot::{Condvar, Mutex};
use serde_json::Value;

use super::{Node, Output, Process, Sandbox, items, wait_for};

/// A starved node looks dead to the others, so only so many clusters run at once.
struct Turn;

static RUNNING: Mutex<usize> = Mutex::new(0);
static TURN_ENDED: Condvar = Condvar::new();

thread_local! {
    static SHARES_A_TURN: Cell<bool> = const { Cell::new(false) };
}

/// Runs a test, on a thread of its own, within a turn that the caller holds.
pub fn share_turn(test: fn()) {
    SHARES_A_TURN.set(true);
    test();
}

impl Turn {
    fn take() -> Self {
        let limit = std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 8);
        let mut running = RUNNING.lock();
        TURN_ENDED.wait_while(&mut running, |running| *running >= limit);
        *running += 1;
        Turn
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *RUNNING.lock() -= 1;
        TURN_ENDED.notify_one();
    }
}

/// A test holds one cluster at a time, or it may wait for its own turn to end.
pub struct Cluster {
    pub nodes: Vec<Node>,
    token: Option<String>,
    sandbox: Sandbox,
    _turn: Option<Turn>,
}

impl Deref for Cluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Cluster {
    pub fn empty() -> Self {
        let _turn = (!SHARES_A_TURN.get()).then(Turn::take);
        Self { _turn, nodes: Vec::new(), token: None, sandbox: Sandbox::new() }
    }

    /// An empty cluster whose nodes and commands get a token, which is in the file `token`.
    pub fn with_token() -> Self {
        let mut cluster = Self::empty();
        cluster.cli(["token", "token"]).succeeds();
        cluster.token = Some(cluster.read("token").trim().into());
        cluster
    }

    /// Returns once every node is ready.
    #[track_caller]
    pub fn start(nodes: usize) -> Self {
        let mut cluster = Self::empty();
        (0..nodes).for_each(|_| cluster.add_node(&[]).spawn());
        cluster.nodes.iter().for_each(Node::wait_until_ready);
        cluster
    }

    /// A node that is not started yet. Unless its flags say otherwise, it joins the one before it.
    pub fn add_node(&mut self, flags: &[&str]) -> &mut Node {
        let mut all: Vec<String> = flags.iter().map(|flag| flag.to_string()).collect();
        if let Some(last) = self.nodes.last().filter(|_| !flags.contains(&"--join")) {
            all.extend(["--join".into(), last.address.clone()]);
        }
        let name = format!("node{}", self.nodes.len());
        let mut node = Node::new(self.root(), &name, all);
        if self.token.is_some() {
            node.token = self.token.clone();
            node.env.push(("STORM_TOKEN_FILE".into(), "token".into()));
        }
        self.nodes.push_mut(node)
    }

    /// The binary as a client of these nodes.
    pub fn command(&self) -> Command {
        let addresses: Vec<&str> = self.nodes.iter().map(|node| node.address.as_str()).collect();
        let mut command = self.sandbox.command();
        command.env("STORM_CLUSTER", addresses.join(",")).env("STORM_CONNECT_TIMEOUT", "60");
        command.envs(self.token.as_ref().map(|_| ("STORM_TOKEN_FILE", "token")));
        command
    }

    #[track_caller]
    pub fn cli(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Output {
        self.spawn(self.command().args(args)).finish()
    }

    /// Writes `NAME/topology.yaml`, whose resources are in `NAME/resources/`, and submits it.
    #[track_caller]
    pub fn submit_yaml(&self, name: &str, yaml: &str) {
        let file = format!("{name}/topology.yaml");
        self.write(&file, yaml);
        self.cli(["submit", &file, "--name", name]).succeeds();
    }

    /// As [`Node::get`], from the first node that has not been stopped.
    pub fn get(&self, path: &str) -> Value {
        self.nodes.iter().find(|node| node.is_started()).expect("a running node").get(path)
    }

    /// The topology's page, or null.
    pub fn topology(&self, name: &str) -> Value {
        self.get(&format!("topology/{name}"))
    }

    /// How many tuple trees the topology's spouts have had acked.
    pub fn acked(&self, name: &str) -> u64 {
        items(&self.topology(name)["spouts"]).iter().filter_map(|it| it["acked"].as_u64()).sum()
    }

    /// The node that leads, by the first running node's account.
    #[track_caller]
    pub fn leader(&self) -> &Node {
        wait_for("a running node leads", || {
            let summary = self.get("nimbus/summary");
            let leader = items(&summary["nimbuses"]).iter().find(|it| it["status"] == "Leader")?;
            let address = format!("127.0.0.1:{}", leader["port"]);
            self.nodes.iter().find(|node| node.address == address && node.is_started())
        })
    }

    /// Waits until `status` shows this text, and gives all that it shows.
    #[track_caller]
    pub fn wait_for_status(&self, name: &str, text: &str) -> String {
        wait_for(&format!("the status of {name} shows {text:?}"), || {
            let status = self.cli(["status", name]).succeeds();
            self.write("status.log", &status);
            status.contains(text).then_some(status)
        })
    }

    pub fn workers(&self) -> Vec<Process> {
        self.nodes.iter().flat_map(Node::workers).collect()
    }

    /// Waits until exactly this many worker processes run.
    #[track_caller]
    pub fn wait_for_workers(&self, count: usize) -> Vec<Process> {
        let what = format!("{count} workers run");
        wait_for(&what, || Some(self.workers()).filter(|workers| workers.len() == count))
    }
}
