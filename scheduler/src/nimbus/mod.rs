//! The leader's judgement: which nodes are lost, which waits are over, and what to do about it.
//!
//! All that a [`Nimbus`] remembers is soft. A new leader starts a new one, and carries on from
//! the replicated state.

mod progress;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use storm_topology::assignment::NodeId;
use storm_topology::ids::{Epoch, Revision, TimerId, UpdateId};
use storm_topology::state::Mode;

use crate::command::{Action, Cause, Command};
use crate::disk_full::DiskFullNodes;
use crate::limits::MAX_ABSENT_WORKERS;
use crate::locality::{LocalState, Locality};
use crate::plan::plan;
use crate::state::{ClusterState, LivenessSummary};
use crate::topology::{Status, Topology, WorkerPlacement};

/// How often a node sends the leader its [`Heartbeat`].
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
/// How often the leader calls [`Nimbus::tick`], at the least.
pub const TICK_INTERVAL: Duration = Duration::from_millis(100);
/// The silence after which a node is lost: ten heartbeats, or time enough to restart its process.
pub const NODE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long nodes have to reach a leader that is new, or has stalled. With the election before
/// it, that is about the node timeout.
const GRACE: Duration = Duration::from_millis(3500);
/// A longer gap between ticks means that the leader may have been deaf itself.
const STALL: Duration = Duration::from_millis(1500);
const LIVENESS_INTERVAL: Duration = Duration::from_secs(2);
/// Growing restarts a topology, so it waits for nodes that start together to have all joined.
const GROW_DELAY: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy)]
pub struct Now {
    /// The time since any fixed instant. Every judgement uses this clock.
    pub monotonic: Duration,
    pub unix_ms: u64,
}

/// What a node tells the leader. It travels as JSON, so a new field needs a default.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub node: NodeId,
    /// The revision of the last state that the node's supervisor was given.
    pub seen: Revision,
    /// The epoch of each worker that its supervisor has, be it starting, running or stopping.
    pub workers: Vec<Epoch>,
    /// The workers for whose bundles or checkpoints the node's disk has no room.
    #[serde(default, rename = "cramped")]
    pub out_of_disk: Vec<Epoch>,
    /// How its workers, and the updates that it prepares, are doing. What is still starting has
    /// no entry.
    #[serde(default)]
    pub progress: Vec<(ProgressKey, Progress)>,
    /// The large states of which it holds some files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub states: Vec<LocalState>,
}

/// What a [`Progress`] is about: a worker's [`Epoch`] or an [`UpdateId`]. The two never collide,
/// since the cluster draws both from one counter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ProgressKey(u64);

impl From<Epoch> for ProgressKey {
    fn from(worker: Epoch) -> Self {
        Self(worker.0)
    }
}

impl From<UpdateId> for ProgressKey {
    fn from(update: UpdateId) -> Self {
        Self(update.0)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    Ready,
    Failing(String),
    Halted(String),
    /// The worker's topology has used up its input, and all of its output is committed.
    Finished {
        dead_letters: u64,
    },
}

impl Progress {
    fn fault(&self) -> Option<&str> {
        match self {
            Progress::Ready | Progress::Finished { .. } => None,
            Progress::Failing(why) | Progress::Halted(why) => Some(why),
        }
    }
}

#[derive(Debug, Default)]
pub struct Nimbus {
    contacts: BTreeMap<NodeId, Contact>,
    last_tick: Option<Duration>,
    grace_ends: Duration,
    next_liveness: Duration,
    /// When each timer of the state runs out.
    timers: BTreeMap<TimerId, Duration>,
    /// Since when each topology could have grown.
    growable: BTreeMap<String, Duration>,
    /// The revision of a state in which there was nothing to place.
    settled: Option<Revision>,
    disk_full: DiskFullNodes,
}

#[derive(Debug)]
struct Contact {
    /// The last sign of life, if this leader has had one.
    heard: Option<Duration>,
    heartbeat: Option<Heartbeat>,
    /// The start time in the node's record. Registering anew is a sign of life too.
    started_ms: Option<u64>,
}

impl Nimbus {
    pub fn heartbeat(&mut self, heartbeat: Heartbeat, now: Now) {
        let contact = self.contact(heartbeat.node);
        contact.heard = Some(now.monotonic);
        contact.heartbeat = Some(heartbeat);
    }

    /// The commands to propose, in order and before the next tick. A refusal needs no handling.
    ///
    /// Call it only while leading with a quorum: time without ticks counts against no node.
    pub fn tick(&mut self, state: &ClusterState, now: Now) -> Vec<Command> {
        self.observe(state, now);
        let mut decisions = Decisions { state: Cow::Borrowed(state), commands: Vec::new(), now };
        self.judge_nodes(&mut decisions);
        self.end_waits(&mut decisions);
        self.follow_progress(&mut decisions);
        self.place(&mut decisions);
        self.move_off_full_disks(&mut decisions);
        if self.settled != Some(decisions.state.revision()) {
            forget_nodes_and_raise_format(&mut decisions);
        }
        if decisions.commands.is_empty() && self.growable.is_empty() {
            self.settled = Some(state.revision());
        }
        if now.monotonic >= self.next_liveness {
            self.next_liveness = now.monotonic + LIVENESS_INTERVAL;
            let liveness = self.liveness(&decisions.state, now);
            // An idle cluster writes nothing.
            if !(liveness.is_healthy() && state.liveness().is_healthy()) {
                let action = Action::Liveness(liveness);
                decisions.commands.push(Command { request: None, at_ms: now.unix_ms, action });
            }
        }
        decisions.commands
    }

    fn contact(&mut self, node: NodeId) -> &mut Contact {
        let new = || Contact { heard: None, heartbeat: None, started_ms: None };
        self.contacts.entry(node).or_insert_with(new)
    }

    fn observe(&mut self, state: &ClusterState, now: Now) {
        let Now { monotonic, unix_ms } = now;
        let gap = self.last_tick.replace(monotonic).map(|last| monotonic.saturating_sub(last));
        if gap.is_none_or(|gap| gap > STALL) {
            self.grace_ends = monotonic + GRACE;
        }
        self.contacts.retain(|&id, _| state.node(id).is_some());
        for node in state.nodes() {
            let contact = self.contact(node.id);
            let started = Some(node.info.started_ms);
            if std::mem::replace(&mut contact.started_ms, started) != started && gap.is_some() {
                contact.heard = Some(monotonic);
            }
        }
        let timers = state.topologies().flat_map(|it| it.timers().chain(it.deadlines()));
        let timers = timers.map(|timer| {
            let whole = Duration::from_secs(timer.secs.into());
            // Only the wall clock can tell a new leader how much of a wait has passed.
            let left = match gap {
                None => whole.min(Duration::from_millis(timer.ends_ms().saturating_sub(unix_ms))),
                Some(_) => whole,
            };
            (timer.id, self.timers.get(&timer.id).copied().unwrap_or(monotonic + left))
        });
        self.timers = timers.collect();
    }

    fn silence(&self, node: NodeId, now: Now) -> Option<Duration> {
        Some(now.monotonic.saturating_sub(self.contacts.get(&node)?.heard?))
    }

    fn judge_nodes(&self, decisions: &mut Decisions<'_>) {
        let mut down = Vec::new();
        let mut up = Vec::new();
        for node in decisions.state.nodes() {
            let silence = self.silence(node.id, decisions.now);
            let heard = silence.is_some_and(|silence| silence < NODE_TIMEOUT);
            if !node.is_up() && heard {
                up.push(node.id);
            } else if node.is_up() && !heard && decisions.now.monotonic >= self.grace_ends {
                let silence = silence.unwrap_or(NODE_TIMEOUT).as_millis() as u64;
                down.push((node.id, decisions.now.unix_ms.saturating_sub(silence)));
            }
        }
        if !up.is_empty() {
            decisions.propose(Action::NodesUp(up));
        }
        if !down.is_empty() {
            decisions.propose(Action::NodesDown(down));
        }
    }

    fn is_over(&self, timer: TimerId, now: Now) -> bool {
        self.timers.get(&timer).is_some_and(|&end| end <= now.monotonic)
    }

    fn end_waits(&self, decisions: &mut Decisions<'_>) {
        let mut ended = Vec::new();
        for topology in decisions.state.topologies() {
            for timer in topology.timers() {
                let over = match topology.status {
                    Status::Draining(deadline) if deadline.id == timer.id => {
                        self.has_stopped(&decisions.state, topology)
                    }
                    _ => false,
                };
                if over || self.is_over(timer.id, decisions.now) {
                    ended.push(Action::Elapsed { topology: topology.id.clone(), timer: timer.id });
                }
            }
        }
        ended.into_iter().for_each(|action| decisions.propose(action));
    }

    /// Whether every node that has not been lost knows of the kill, and has seen its workers exit.
    fn has_stopped(&self, state: &ClusterState, topology: &Topology) -> bool {
        topology.placed().all(|(_, slot, epoch)| {
            state.node(slot.node).is_none_or(|node| !node.is_up())
                || self.last_heartbeat(slot.node).is_some_and(|heartbeat| {
                    heartbeat.seen >= topology.revision && !heartbeat.workers.contains(&epoch)
                })
        })
    }

    fn last_heartbeat(&self, node: NodeId) -> Option<&Heartbeat> {
        self.contacts.get(&node)?.heartbeat.as_ref()
    }

    fn place(&mut self, decisions: &mut Decisions<'_>) {
        let now = decisions.now;
        let wait_is_over = |topology: &Topology| self.pause_is_over(topology, now);
        if self.settled == Some(decisions.state.revision())
            && !decisions.state.topologies().any(wait_is_over)
        {
            return;
        }
        let mut growable = BTreeMap::new();
        let heartbeats = self.contacts.values().filter_map(|contact| contact.heartbeat.as_ref());
        let locality = Locality(heartbeats.map(|it| (it.node, &it.states[..])).collect());
        for assign in plan(&decisions.state, &wait_is_over, &locality) {
            let since = self.growable.get(&assign.topology).copied().unwrap_or(now.monotonic);
            if assign.cause == Cause::Grow && now.monotonic < since + GROW_DELAY {
                growable.insert(assign.topology, since);
                continue;
            }
            let topology = decisions.state.topology(&assign.topology);
            match topology.filter(|it| {
                assign.cause != Cause::Rebalance && can_hand_over(&decisions.state, it)
            }) {
                Some(it) if it.awaits_handover() => {}
                Some(it) if it.status.timer().is_none() && it.update.is_none() => {
                    decisions.propose(Action::HandOver {
                        topology: assign.topology,
                        cause: assign.cause,
                    });
                }
                _ => decisions.propose(Action::Assign(assign)),
            }
        }
        self.growable = growable;
    }

    fn move_off_full_disks(&mut self, decisions: &mut Decisions<'_>) {
        let heartbeats = self.contacts.values().filter_map(|contact| contact.heartbeat.as_ref());
        let out_of_disk =
            heartbeats.flat_map(|heartbeat| heartbeat.out_of_disk.iter().copied()).collect();
        if let Some(assign) =
            self.disk_full.next_move(&decisions.state, &out_of_disk, decisions.now.monotonic)
        {
            decisions.propose(Action::Assign(assign));
        }
    }

    fn liveness(&self, state: &ClusterState, now: Now) -> LivenessSummary {
        let late = state.nodes().filter(|node| node.is_up()).filter_map(|node| {
            let unheard = || {
                let since = now.unix_ms.saturating_sub(state.last_heard_ms(node));
                Duration::from_millis(since).min(NODE_TIMEOUT)
            };
            let silence = self.silence(node.id, now).unwrap_or_else(unheard);
            let millis = silence.as_millis().try_into().unwrap_or(u32::MAX);
            (silence > HEARTBEAT_INTERVAL * 2).then_some((node.id, millis))
        });
        let absent = state.wanted().flat_map(Topology::placed).filter(|(_, slot, epoch)| {
            self.last_heartbeat(slot.node)
                .is_some_and(|heartbeat| !heartbeat.workers.contains(epoch))
        });
        LivenessSummary {
            at_ms: now.unix_ms,
            late: late.collect(),
            absent: absent.map(|(_, _, epoch)| epoch).take(MAX_ABSENT_WORKERS).collect(),
        }
    }
}

/// Whether a topology has state to hand over, and all the workers that it takes to do so.
fn can_hand_over(state: &ClusterState, topology: &Topology) -> bool {
    let runs = |worker: &WorkerPlacement| {
        let node = worker.slot.and_then(|slot| state.node(slot.node));
        node.zip(worker.slot)
            .is_some_and(|(it, slot)| it.is_up() && it.info.ports.contains(&slot.port))
    };
    topology.definition.mode != Mode::Off
        && !topology.workers.is_empty()
        && topology.workers.iter().all(runs)
}

/// Forgets the nodes that a wiped successor has replaced, and raises the format level.
fn forget_nodes_and_raise_format(decisions: &mut Decisions<'_>) {
    let (up, down): (Vec<_>, Vec<_>) = decisions.state.nodes().partition(|node| node.is_up());
    let addresses: BTreeSet<_> = up.iter().map(|node| &node.info.address).collect();
    let replaced = down.iter().filter(|node| addresses.contains(&node.info.address));
    for node in replaced.map(|node| node.id).collect::<Vec<_>>() {
        decisions.propose(Action::Forget { node });
    }
    let supported = decisions.state.nodes().map(|node| node.info.max_format).min();
    if let Some(level) = supported.filter(|&level| level > decisions.state.format()) {
        decisions.propose(Action::RaiseFormat(level));
    }
}

/// One tick's commands, and the state as it will be once they are applied.
struct Decisions<'a> {
    state: Cow<'a, ClusterState>,
    commands: Vec<Command>,
    now: Now,
}

impl Decisions<'_> {
    fn propose(&mut self, action: Action) {
        let command = Command { request: None, at_ms: self.now.unix_ms, action };
        if self.state.to_mut().apply(command.clone()).is_ok() {
            self.commands.push(command);
        }
    }
}
