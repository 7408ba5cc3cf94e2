//! The replicated state of a cluster. Replicas that apply the same commands hold equal states.
//!
//! Its parts are shared, so a clone is cheap.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use storm_topology::assignment::{Assignment, NodeId, Place, WorkerAssignment};
use storm_topology::checkpoint::Checkpoint;
use storm_topology::ids::{Epoch, Revision};
use storm_topology::protocol::Orders;

use crate::checkpoint_state::{Reference, Saved, Stage};
use crate::command::Reply;
use crate::history::History;
use crate::topology::{BlobId, Labels, Status, Topology};
use crate::trident::TridentState;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ClusterState {
    pub(crate) counters: Counters,
    pub(crate) nodes: BTreeMap<NodeId, Arc<Node>>,
    pub(crate) removed: VecDeque<NodeId>,
    pub(crate) topologies: BTreeMap<String, Arc<Topology>>,
    /// The last checkpoints of killed topologies, by topology name.
    pub(crate) saved: BTreeMap<String, Arc<Saved>>,
    /// The versions of each lineage that has had more than its first, by lineage.
    pub(crate) histories: BTreeMap<String, History>,
    /// The state of Trident's spouts, by transaction id.
    pub(crate) trident: BTreeMap<String, Arc<TridentState>>,
    pub(crate) liveness: LivenessSummary,
    pub(crate) events: Arc<BTreeMap<u64, Arc<Event>>>,
    /// The ids of the latest requests and their answers, by the revision at which each was applied.
    pub(crate) answers: Arc<BTreeMap<Revision, (u64, Reply)>>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Counters {
    pub format: u32,
    pub revision: Revision,
    pub submitted: u64,
}

impl Default for Counters {
    fn default() -> Self {
        Self { format: 1, revision: Revision(0), submitted: 0 }
    }
}

/// What a node says about itself.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeInfo {
    /// The node's advertised `HOST:PORT`.
    pub address: String,
    /// The port of each slot.
    pub ports: Vec<u16>,
    pub labels: Labels,
    /// The node's architecture and system, such as `x86_64-linux`.
    pub platform: String,
    /// The cores and the memory are only shown to operators. Placement counts slots.
    pub cpus: u32,
    pub memory_mb: u32,
    pub version: String,
    /// The highest format level that its release supports: [`FORMAT`](crate::FORMAT).
    pub max_format: u32,
    /// When the node's process started.
    pub started_ms: u64,
    #[serde(default, skip_serializing_if = "Jdk::is_unknown")]
    pub jdk: Jdk,
}

/// What a node has found to run Java with, as it started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Jdk {
    /// The cluster's format level, or the node's release, is too old to tell.
    #[default]
    Unknown,
    Missing,
    /// The node's Java has no compiler.
    Jre,
    /// A whole JDK of this feature release, such as 17.
    Version(u32),
}

impl Jdk {
    fn is_unknown(&self) -> bool {
        *self == Jdk::Unknown
    }
}

impl std::fmt::Display for Jdk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Jdk::Unknown => f.write_str("no known JDK"),
            Jdk::Missing => f.write_str("no JDK"),
            Jdk::Jre => f.write_str("only a JRE"),
            Jdk::Version(version) => write!(f, "JDK {version}"),
        }
    }
}

impl NodeInfo {
    /// As much of it as a cluster of this format level stores.
    pub fn at_level(self, level: u32) -> Self {
        if level < 2 { Self { jdk: Jdk::Unknown, ..self } } else { self }
    }

    /// The host of the address, without the brackets of an IPv6 address.
    pub fn host(&self) -> &str {
        let host = self.address.rsplit_once(':').map_or(&*self.address, |(host, _)| host);
        host.trim_start_matches('[').trim_end_matches(']')
    }

    pub fn port(&self) -> u16 {
        self.address.rsplit_once(':').and_then(|(_, port)| port.parse().ok()).unwrap_or(0)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Node {
    pub id: NodeId,
    pub info: NodeInfo,
    /// A draining node takes no new worker, and gives up those that it has.
    pub draining: bool,
    /// When the node was last heard, if Nimbus has judged it lost.
    pub down_since_ms: Option<u64>,
}

impl Node {
    pub fn is_up(&self) -> bool {
        self.down_since_ms.is_none()
    }
}

/// Every node's heartbeat, folded into one entry. It lists only the exceptions, so it stays small.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LivenessSummary {
    pub at_ms: u64,
    /// The nodes that count as up but have missed a heartbeat, with the milliseconds of silence.
    pub late: Vec<(NodeId, u32)>,
    /// The placed workers that their nodes do not run, by epoch.
    pub absent: Vec<Epoch>,
}

impl LivenessSummary {
    /// Whether there is no exception. Such a summary holds until Nimbus has one to report.
    pub fn is_healthy(&self) -> bool {
        self.late.is_empty() && self.absent.is_empty()
    }
}

/// Something that happened in the cluster, and why.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    pub at_ms: u64,
    /// The kind of event, such as `worker_moved`.
    pub kind: String,
    /// The id of the topology that the event concerns.
    pub topology: Option<String>,
    pub message: String,
}

impl ClusterState {
    /// The format level that every node writes.
    pub fn format(&self) -> u32 {
        self.counters.format
    }

    /// The revision rises with every change but a liveness summary and a write of Trident's.
    pub fn revision(&self) -> Revision {
        self.counters.revision
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().map(Arc::as_ref)
    }

    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(&id).map(Arc::as_ref)
    }

    /// The nodes that go by `name`: an id, an address, a host, or the start of an id.
    pub fn nodes_named(&self, name: &str) -> Vec<&Node> {
        let matching = |test: &dyn Fn(&Node) -> bool| -> Vec<&Node> {
            self.nodes().filter(|node| test(node)).collect()
        };
        let exact = matching(&|node| {
            node.info.address == name || node.info.host() == name || node.id.to_string() == name
        });
        if exact.is_empty() && name.len() >= 4 {
            return matching(&|node| node.id.to_string().starts_with(name));
        }
        exact
    }

    /// Whether an operator has removed this node. It can come back only wiped, as a new one.
    pub fn is_removed(&self, id: NodeId) -> bool {
        self.removed.contains(&id)
    }

    /// The topologies, in the order of their ids.
    pub fn topologies(&self) -> impl Iterator<Item = &Topology> {
        self.topologies.values().map(Arc::as_ref)
    }

    pub fn topology(&self, id_or_name: &str) -> Option<&Topology> {
        let by_id = self.topologies.get(id_or_name).map(Arc::as_ref);
        by_id.or_else(|| self.topologies().find(|found| found.definition.name == id_or_name))
    }

    /// The bundles that must be kept.
    pub fn referenced_blobs(&self) -> BTreeSet<BlobId> {
        let others = self.topologies().filter_map(|it| Some(it.update.as_ref()?.other.bundle));
        let past = self.past_versions().map(|(_, version)| version.definition.bundle);
        let running = self.topologies().map(|topology| topology.definition.bundle);
        running.chain(others).chain(past).collect()
    }

    /// The checkpoints from which a topology may yet have to start.
    pub fn referenced_checkpoints(&self) -> Vec<Reference<'_>> {
        let mut all = Vec::new();
        for Topology { definition, checkpoints, update, .. } in self.topologies() {
            let name = &*definition.name;
            let lineage = &*checkpoints.lineage;
            let both = [checkpoints.latest, update.as_ref().and_then(|update| update.fallback)];
            let both = both.into_iter().flatten();
            all.extend(both.map(|it| Reference { name, lineage, manifest: it.manifest }));
        }
        all.extend(self.saved.iter().map(|(name, saved)| Reference {
            name,
            lineage: &saved.lineage,
            manifest: saved.checkpoint.manifest,
        }));
        all.extend(self.past_versions().filter_map(|(lineage, version)| {
            let manifest = version.restored_checkpoint()?.manifest;
            Some(Reference { name: &version.definition.name, lineage, manifest })
        }));
        let mut seen = BTreeSet::new();
        all.retain(|it| seen.insert((it.lineage, it.manifest)));
        all
    }

    /// Whether a topology starts from this checkpoint unless it is rolled back to another.
    pub fn starts_from(&self, checkpoint: &Reference<'_>) -> bool {
        let running = self.topologies().map(|it| (&it.checkpoints.lineage, it.checkpoints.latest));
        let fallbacks = (self.topologies())
            .filter_map(|it| Some((&it.checkpoints.lineage, it.update.as_ref()?.fallback)));
        let saved = self.saved.values().map(|saved| (&saved.lineage, Some(saved.checkpoint)));
        running.chain(fallbacks).chain(saved).any(|(lineage, named)| {
            lineage == checkpoint.lineage
                && named.is_some_and(|it| it.manifest == checkpoint.manifest)
        })
    }

    /// What is kept of the last killed topology of this name.
    pub fn saved(&self, name: &str) -> Option<&Saved> {
        self.saved.get(name).map(Arc::as_ref)
    }

    /// The checkpoints of killed topologies whose time is up, by name.
    pub fn overdue_saved(&self, now_ms: u64) -> impl Iterator<Item = (&str, &Saved)> {
        let all = self.saved.iter().map(|(name, saved)| (name.as_str(), saved.as_ref()));
        all.filter(move |(_, saved)| saved.expiry.ends_ms() <= now_ms)
    }

    pub fn liveness(&self) -> &LivenessSummary {
        &self.liveness
    }

    /// When the leader last heard from a node, as of the latest liveness summary.
    pub fn last_heard_ms(&self, node: &Node) -> u64 {
        let late = self.liveness.late.iter().find(|(id, _)| *id == node.id);
        let silence = late.map_or(0, |&(_, silence)| silence.into());
        let heard = self.liveness.at_ms.saturating_sub(silence).max(node.info.started_ms);
        node.down_since_ms.unwrap_or(heard)
    }

    /// The events, from the oldest to the newest.
    pub fn events(&self) -> impl DoubleEndedIterator<Item = &Event> {
        self.events.values().map(Arc::as_ref)
    }

    /// A copy to show, with `stand_in` for each cause that a worker gave, which may quote a record.
    /// An event keeps its message only if `is_shown` holds for it.
    pub fn without_causes(&self, stand_in: &str, is_shown: impl Fn(&Event) -> bool) -> Self {
        let mut shown = self.clone();
        for event in Arc::make_mut(&mut shown.events).values_mut().filter(|it| !is_shown(it)) {
            Arc::make_mut(event).message = format!("{} {stand_in}", event.kind.replace('_', " "));
        }
        for topology in shown.topologies.values_mut().map(Arc::make_mut) {
            let reverting = match topology.update.as_mut().map(|it| &mut Arc::make_mut(it).stage) {
                Some(Stage::Reverting(cause)) => Some(cause),
                _ => None,
            };
            let reverted = topology.updated.as_mut().and_then(|it| it.failure.as_mut());
            for cause in
                [topology.checkpoints.halted.as_mut(), reverting, reverted].into_iter().flatten()
            {
                *cause = stand_in.into();
            }
        }
        shown
    }

    /// How many workers each node has. Nodes with none are left out.
    pub fn used_slots(&self) -> BTreeMap<NodeId, usize> {
        let mut used = BTreeMap::new();
        for (_, slot, _) in self.topologies().flat_map(Topology::placed) {
            *used.entry(slot.node).or_default() += 1;
        }
        used
    }

    pub fn assignment(&self, topology: &Topology) -> Assignment {
        let workers =
            topology.workers.iter().zip(topology.executors()).map(|(worker, executors)| {
                let place = worker.slot.and_then(|slot| {
                    let host = self.node(slot.node)?.info.host().to_owned();
                    Some(Place { node: slot.node, host, port: slot.port, epoch: worker.epoch })
                });
                WorkerAssignment { executors, place }
            });
        Assignment { generation: topology.generation, workers: workers.collect() }
    }

    pub fn orders(&self, topology: &Topology) -> Orders {
        let levels = topology.log_levels.iter();
        Orders {
            active: topology.status == Status::Active && topology.checkpoints.halted.is_none(),
            assignment: self.assignment(topology),
            log_levels: levels.map(|(logger, set)| (logger.clone(), set.level.clone())).collect(),
            attempt: topology.checkpoints.attempt,
            checkpoint: (topology.checkpoints.latest)
                .map(|it| Checkpoint { number: it.number, manifest: it.manifest.to_string() }),
            handover: topology.handover(),
        }
    }

    /// The topologies whose workers should be running. The workers of any other are to drain
    /// and exit.
    pub fn wanted(&self) -> impl Iterator<Item = &Topology> {
        self.topologies().filter(|topology| !matches!(topology.status, Status::Draining(_)))
    }
}
