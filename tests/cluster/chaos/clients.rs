//! Clients that submit, kill and list topologies through any node, and record what they were told.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use serde_json::Value;

use super::WORKLOAD;
use super::history::{Change, Listed, Outcome, Read, Span, Write};
use crate::harness::{Node, items};

pub const CLIENTS: u64 = 3;
const PAUSE: Duration = Duration::from_millis(150);
/// The timeout is longer than a node takes to refuse a write, so most outcomes are known.
const TIMEOUT: Duration = Duration::from_secs(6);
/// How many topologies a client keeps, so that each lives through several faults.
const KEPT: usize = 12;

pub struct Clients {
    /// What their topologies read.
    input: PathBuf,
    started: Instant,
    stopped: AtomicBool,
    pub writes: Mutex<Vec<Write>>,
    pub reads: Mutex<Vec<Read>>,
}

/// Stops the clients, also when the test fails.
pub struct StopOnDrop<'a>(pub &'a Clients);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stopped.store(true, Ordering::Relaxed);
    }
}

impl Clients {
    pub fn new(input: PathBuf) -> Self {
        Self {
            input,
            started: Instant::now(),
            stopped: false.into(),
            writes: Mutex::default(),
            reads: Mutex::default(),
        }
    }

    /// Only the first client's topologies get a worker, and it keeps few, to spare the machine.
    pub fn run(&self, client: u64, seed: u64, nodes: &[Node]) {
        let mut rng = fastrand::Rng::with_seed(seed.wrapping_add(client + 1));
        let has_workers = client == 0;
        let mut live = VecDeque::<String>::new();
        let (kept, pause) = if has_workers { (2, 5 * PAUSE) } else { (KEPT, PAUSE) };
        for step in (0..).take_while(|_| !self.stopped.load(Ordering::Relaxed)) {
            std::thread::sleep(pause);
            let started: Vec<_> = nodes.iter().filter(|node| node.is_started()).collect();
            let Some(&node) = rng.choice(&started) else { continue };
            if step % 2 == 1 {
                self.list(node);
            } else if live.len() < kept {
                let name = format!("c{client}-{step}");
                if self.submit(node, &name, has_workers) != Outcome::Refused {
                    live.push_back(name);
                }
            } else if self.kill(node, &live[0]) {
                live.pop_front();
            }
        }
    }

    fn submit(&self, node: &Node, name: &str, has_worker: bool) -> Outcome {
        let placement = if has_worker { "" } else { ", placement: { zone: nowhere }" };
        let spout = format!("id: lines, kind: file, with: {{ path: {:?} }}{placement}", self.input);
        let yaml = format!("name: {name}\nspouts: [{{ {spout} }}]");
        let request = node.request(Method::POST, "/api/v1/topology");
        let request = request.header("content-type", "application/yaml").body(yaml);
        self.write(name, Change::Submit, request).0
    }

    /// Returns whether it is killed, or gone.
    pub fn kill(&self, node: &Node, name: &str) -> bool {
        let request = node.request(Method::POST, &format!("/api/v1/topology/{name}/kill/0"));
        matches!(self.write(name, Change::Kill, request).1, Some(200 | 404))
    }

    fn write(&self, name: &str, change: Change, request: RequestBuilder) -> (Outcome, Option<u16>) {
        let start = self.started.elapsed();
        let reply = request.timeout(TIMEOUT).send();
        let status = reply.as_ref().ok().map(|reply| reply.status().as_u16());
        let reply = reply.and_then(|reply| reply.text());
        let outcome = match (status, &reply) {
            (Some(200), _) => Outcome::Confirmed,
            (Some(400..500), _) => Outcome::Refused,
            (Some(503), Ok(text)) if !text.contains("may still take effect") => Outcome::Refused,
            (None, Err(error)) if error.is_connect() => Outcome::Refused,
            _ => Outcome::Unknown,
        };
        let span = Span { start, end: self.started.elapsed() };
        let told = format!("{reply:?}");
        self.writes.lock().push(Write { name: name.into(), change, outcome, told, span });
        (outcome, status)
    }

    /// The clients' topologies, unless the node gave no answer, or a stale one.
    pub fn list(&self, node: &Node) -> Option<Vec<String>> {
        let start = self.started.elapsed();
        let reply = node.request(Method::GET, "/api/v1/topology/summary").timeout(TIMEOUT).send();
        let summary = reply.ok()?.json::<Value>().ok().filter(|it| it["stale"] == false)?;
        let span = Span { start, end: self.started.elapsed() };
        let rows = items(&summary["topologies"]).iter().filter(|row| row["name"] != WORKLOAD);
        let entry = |row: &Value| {
            let listed = if row["status"] == "KILLED" { Listed::Killed } else { Listed::Live };
            (row["name"].as_str().unwrap().into(), listed)
        };
        let read = Read { node: node.address.clone(), listed: rows.map(entry).collect(), span };
        let names = read.listed.keys().cloned().collect();
        self.reads.lock().push(read);
        Some(names)
    }
}
