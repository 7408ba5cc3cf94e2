//! A network that delays and drops messages, and whose links can be cut in either direction.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::checker::Checker;
use super::disk::MemoryDisk;
use crate::format::{Envelope, Request, Response, Seal, decode};
use crate::{NodeId, Raft, Transport};

/// A host's index is also its address.
#[derive(Default)]
pub struct Network {
    pub listeners: BTreeMap<usize, (Raft, Arc<MemoryDisk>)>,
    /// No message passes from the first host to the second.
    pub cuts: BTreeSet<(usize, usize)>,
    /// The first host cannot call the second, but can still answer it, as behind a firewall.
    pub blocked_calls: BTreeSet<(usize, usize)>,
    pub drop_percent: u32,
    pub delay_percent: u32,
}

impl Network {
    pub fn heal(&mut self) {
        *self = Self { listeners: std::mem::take(&mut self.listeners), ..Self::default() };
    }
}

/// The network, as one process sees it.
#[derive(Clone)]
pub struct Endpoint {
    pub host: usize,
    /// A process whose disk has lost its power is dead, and sends nothing.
    pub disk: Arc<MemoryDisk>,
    pub network: Arc<Mutex<Network>>,
    pub checker: Arc<Mutex<Checker>>,
}

impl Transport for Endpoint {
    fn call(
        &self,
        _: NodeId,
        address: &str,
        message: Vec<u8>,
        _: Duration,
    ) -> BoxFuture<'static, Result<Vec<u8>, String>> {
        if !self.disk.has_power() {
            return Box::pin(pending());
        }
        // On a task of its own, a message still arrives after its sender has given up or died.
        let exchange = super::spawn(self.clone().exchange(address.parse().unwrap(), message));
        Box::pin(async move {
            match exchange.await {
                Ok(Some(outcome)) => outcome,
                _ => pending().await,
            }
        })
    }
}

impl Endpoint {
    /// Returns `None` if the caller hears nothing.
    async fn exchange(self, to: usize, message: Vec<u8>) -> Option<Result<Vec<u8>, String>> {
        let from = self.host;
        if self.network.lock().blocked_calls.contains(&(from, to)) {
            return None;
        }
        self.carry(from, to).await?;
        let listener = self.network.lock().listeners.get(&to).cloned();
        let Some((raft, disk)) = listener.filter(|(_, disk)| disk.has_power()) else {
            return Some(Err("connection refused".into()));
        };
        let request = decode::<Envelope>(&message).unwrap().request;
        self.checker.lock().trace((from, &message), || format!("{from} -> {to} {request:?}"));
        let answer = raft.handle(&message).await;
        if !disk.has_power() {
            return fastrand::bool().then(|| Err("connection reset".into()));
        }
        self.observe(to, &disk, request, &answer);
        self.carry(to, from).await?;
        Some(Ok(answer))
    }

    /// Traces an answer, and checks that what it acknowledges would survive a power cut.
    fn observe(&self, host: usize, disk: &MemoryDisk, request: Request, answer: &[u8]) {
        let response: Response = decode(answer).unwrap();
        let mut checker = self.checker.lock();
        checker.trace((host, answer), || format!("{} <- {host} {response:?}", self.host));
        let (vote, last) = match (request, response) {
            (Request::Vote(_), Response::Ballot { vote, granted: true, .. }) => (vote, None),
            (Request::Append { vote, entries, .. }, Response::Done) => {
                (vote, entries.last().map(|entry| entry.id))
            }
            (Request::Snapshot { .. }, Response::Installed(_)) => {
                checker.snapshots += 1;
                return;
            }
            _ => return,
        };
        checker.on_acknowledged(&Seal::parse(&disk.synced_seal()).unwrap(), vote, last);
    }

    /// Waits while a message travels. Returns `None` if it is lost.
    async fn carry(&self, from: usize, to: usize) -> Option<()> {
        let mut millis = fastrand::u64(..5);
        {
            let network = self.network.lock();
            if network.cuts.contains(&(from, to)) {
                return None;
            }
            if fastrand::u32(..100) < network.drop_percent {
                self.checker.lock().count_fault("dropped messages", from);
                return None;
            }
            if fastrand::u32(..100) < network.delay_percent {
                self.checker.lock().count_fault("delayed messages", from);
                millis = fastrand::u64(..1 << fastrand::u32(6..15));
            }
        }
        sleep(Duration::from_millis(millis)).await;
        Some(())
    }
}
