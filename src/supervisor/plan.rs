//! Compares what the cluster wants with what a slot holds. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use storm_topology::assignment::{Assignment, NodeId};
use storm_topology::ids::{Epoch, Generation, UpdateId};
use storm_topology::protocol::Orders;

use super::Topology;

#[derive(Debug, Clone, PartialEq)]
pub enum Wanted {
    /// The node has not learnt the cluster's state yet.
    Unknown,
    Cluster {
        id: String,
        topologies: Vec<Arc<Topology>>,
        /// The nodes that are not lost.
        up: BTreeSet<NodeId>,
    },
    /// The node is stopping for good.
    Nothing,
    /// The node is stopping, and its next run will adopt the workers.
    Leave,
}

/// One worker in one place. A change to any of this takes a new process.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Placement {
    pub cluster_id: String,
    pub topology_id: String,
    pub bundle: String,
    pub generation: Generation,
    pub worker: u32,
    pub epoch: Epoch,
}

/// What becomes of the worker in a slot.
#[derive(Debug, Clone, PartialEq)]
pub enum SlotAction {
    /// It runs on, under these orders if any are known.
    Keep(Option<Orders>),
    /// Every worker of its generation is ending, so they can finish their tuples together.
    Drain,
    /// The others run on without it, and would never send the end markers that a drain awaits. Or
    /// its successors start from a checkpoint.
    Stop,
    /// It is left running, for the node's next run to adopt.
    Leave,
}

impl Wanted {
    pub fn is_ending(&self) -> bool {
        matches!(self, Wanted::Nothing | Wanted::Leave)
    }

    /// The worker that belongs in a slot.
    pub fn in_slot(&self, node: NodeId, port: u16) -> Option<(Placement, Arc<Topology>)> {
        let Wanted::Cluster { id, topologies, .. } = self else { return None };
        topologies.iter().filter(|topology| !topology.is_draining).find_map(|topology| {
            let assignment = &topology.orders.assignment;
            let (worker, place) = (0..).zip(&assignment.workers).find_map(|(index, worker)| {
                let place = worker.place.as_ref()?;
                (place.node == node && place.port == port).then_some((index, place))
            })?;
            let placement = Placement {
                cluster_id: id.clone(),
                topology_id: topology.id.clone(),
                bundle: topology.bundle.clone(),
                generation: assignment.generation,
                worker,
                epoch: place.epoch,
            };
            Some((placement, topology.clone()))
        })
    }

    pub fn action_for(&self, node: NodeId, port: u16, running: &Placement) -> SlotAction {
        let (id, topologies) = match self {
            Wanted::Unknown => return SlotAction::Keep(None),
            Wanted::Nothing => return SlotAction::Stop,
            Wanted::Leave => return SlotAction::Leave,
            Wanted::Cluster { id, topologies, .. } => (id, topologies),
        };
        if let Some((placement, topology)) = self.in_slot(node, port)
            && placement == *running
        {
            return SlotAction::Keep(Some(topology.orders.clone()));
        }
        let stops = topologies.iter().filter(|it| it.id == running.topology_id).any(|topology| {
            match topology.orders.assignment.generation == running.generation {
                true => !topology.is_draining,
                false => !topology.drains_predecessors,
            }
        });
        if stops || *id != running.cluster_id { SlotAction::Stop } else { SlotAction::Drain }
    }

    /// The orders of a killed topology's worker, which may have to roll back while it drains.
    pub fn last_orders(&self, running: &Placement) -> Option<Orders> {
        let Wanted::Cluster { topologies, .. } = self else { return None };
        let topology =
            topologies.iter().find(|it| it.is_draining && it.id == running.topology_id)?;
        Some(topology.orders.clone()).filter(|it| it.assignment.generation == running.generation)
    }

    /// The new versions that `node` is to set up, by update.
    pub fn updates_on(&self, node: NodeId) -> BTreeMap<UpdateId, Arc<Topology>> {
        let Wanted::Cluster { topologies, .. } = self else { return BTreeMap::new() };
        let here = topologies.iter().filter(|topology| {
            let mut places = topology.orders.assignment.workers.iter().flat_map(|it| &it.place);
            places.any(|place| place.node == node)
        });
        here.filter_map(|it| it.preparing.zip(it.other_version.clone())).collect()
    }

    /// Whether a drain among the workers of `old` would only keep their successors waiting, since
    /// one of them is lost and will send no end markers.
    pub fn is_drain_futile(&self, topology_id: &str, old: &Assignment) -> bool {
        let Wanted::Cluster { topologies, up, .. } = self else { return false };
        let mut places = old.workers.iter().map(|worker| worker.place.as_ref());
        topologies.iter().any(|topology| topology.id == topology_id && !topology.is_draining)
            && places.any(|place| place.is_none_or(|place| !up.contains(&place.node)))
    }
}

#[cfg(test)]
mod tests {
    use storm_topology::assignment::{Place, WorkerAssignment};
    use storm_topology::ids::AttemptId;
    use storm_topology::layout::Layout;

    use super::*;

    const HERE: NodeId = NodeId(1);
    const PORT: u16 = 6700;

    /// Each place is a node, a port and an epoch.
    fn cluster(id: &str, generation: u64, places: &[Option<(u64, u16, u64)>]) -> Wanted {
        let place = |(node, port, epoch)| Place {
            node: NodeId(node),
            host: "localhost".into(),
            port,
            epoch: Epoch(epoch),
        };
        let workers = places
            .iter()
            .map(|at| WorkerAssignment { executors: Vec::new(), place: at.map(place) })
            .collect();
        let assignment = Assignment { generation: Generation(generation), workers };
        let topology = Topology {
            name: String::new(),
            id: id.into(),
            bundle: "ab".into(),
            config: Default::default(),
            layout: Layout::new(&Default::default()),
            orders: Orders { assignment, ..Orders::default() },
            is_draining: false,
            drains_predecessors: true,
            other_version: None,
            preparing: None,
        };
        let up = [HERE, NodeId(2)].into();
        Wanted::Cluster { id: "c".into(), topologies: vec![Arc::new(topology)], up }
    }

    fn action(wanted: Wanted) -> SlotAction {
        let before = cluster("t", 1, &[Some((2, PORT, 1)), Some((1, PORT, 2))]);
        let (running, _) = before.in_slot(HERE, PORT).unwrap();
        assert_eq!((running.worker, running.epoch), (1, Epoch(2)));
        wanted.action_for(HERE, PORT, &running)
    }

    #[test]
    fn a_worker_runs_on_and_hears_of_it_when_another_one_moves() {
        let SlotAction::Keep(Some(orders)) = action(cluster("t", 1, &[None, Some((1, PORT, 2))]))
        else {
            panic!("the worker was not kept");
        };
        assert_eq!(orders.assignment.workers[0].place, None);
    }

    #[test]
    fn a_kill_or_a_new_generation_drains() {
        assert_eq!(action(cluster("other", 1, &[None, Some((1, PORT, 2))])), SlotAction::Drain);
        assert_eq!(action(cluster("t", 2, &[None, Some((1, PORT, 2))])), SlotAction::Drain);
    }

    fn changed(mut wanted: Wanted, change: impl Fn(&mut Topology)) -> Wanted {
        if let Wanted::Cluster { topologies, .. } = &mut wanted {
            change(Arc::make_mut(&mut topologies[0]));
        }
        wanted
    }

    #[test]
    fn a_generation_that_has_handed_over_does_not_drain() {
        let new = cluster("t", 2, &[Some((1, PORT, 3))]);
        assert_eq!(action(changed(new, |it| it.drains_predecessors = false)), SlotAction::Stop);
    }

    #[test]
    fn a_killed_topologys_worker_drains_under_new_orders_and_is_not_started_again() {
        let before = cluster("t", 1, &[Some((2, PORT, 1)), Some((1, PORT, 2))]);
        let (running, _) = before.in_slot(HERE, PORT).unwrap();
        let killed =
            changed(before, |it| (it.is_draining, it.orders.attempt) = (true, AttemptId(9)));
        assert_eq!(killed.in_slot(HERE, PORT), None);
        assert_eq!(killed.last_orders(&running).unwrap().attempt, AttemptId(9));
        assert_eq!(action(killed), SlotAction::Drain);
    }

    #[test]
    fn a_moved_or_fenced_worker_stops_without_draining() {
        for place in [None, Some((3, PORT, 3)), Some((1, PORT + 1, 3)), Some((1, PORT, 4))] {
            assert_eq!(action(cluster("t", 1, &[Some((2, PORT, 1)), place])), SlotAction::Stop);
        }
        let new = Wanted::Cluster { id: "new".into(), topologies: Vec::new(), up: [HERE].into() };
        assert_eq!(action(new), SlotAction::Stop);
    }

    #[test]
    fn a_new_generation_does_not_wait_for_a_drain_that_lacks_a_worker() {
        let is_futile = |id, peer| {
            let (_, old) =
                cluster("t", 1, &[peer, Some((1, PORT, 2))]).in_slot(HERE, PORT).unwrap();
            cluster(id, 2, &[Some((1, PORT, 3))]).is_drain_futile("t", &old.orders.assignment)
        };
        assert!(is_futile("t", Some((3, PORT, 1))) && is_futile("t", None));
        assert!(!is_futile("t", Some((2, PORT, 1))));
        assert!(!is_futile("other", Some((3, PORT, 1))));
    }

    #[test]
    fn nothing_stops_until_the_clusters_state_is_known() {
        assert_eq!(action(Wanted::Unknown), SlotAction::Keep(None));
    }
}
