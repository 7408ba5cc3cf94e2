//! Workers that have no place, or that crowd some nodes while others stand empty.

use std::collections::BTreeMap;

use storm_topology::assignment::NodeId;

use super::observations::Observations;
use super::{Finding, Kind, Severity, format};
use crate::executor_assignment::{Pools, Shortfall};
use crate::explain::count;
use crate::plan::rebalanced_slots;
use crate::{Node, Slot, Status};

pub fn unplaced(observed: &Observations<'_>) -> Option<Finding> {
    let reasons = Some(observed.state.unplaced(observed.topology)).filter(|it| !it.is_empty())?;
    let (severity, summary) = match observed.topology.workers.iter().any(|it| it.slot.is_none()) {
        true => (Severity::Critical, "some of its executors have no node to run on"),
        false => (Severity::Warning, "its workers are not placed as it asks"),
    };
    let pools = Pools::new(&observed.topology.definition);
    let lacks_jdk = |node: &Node| matches!(pools.shortfall(0, &node.info), Some(Shortfall::Jdk(_)));
    let remedy = match observed.state.nodes().any(lacks_jdk) {
        true => {
            "Install a JDK that is new enough on a node, in its `JAVA_HOME` or `PATH`, and restart \
             that node."
        }
        false => {
            "Start or undrain a node that suits it, give a node more `--slots`, or kill a topology \
             that is not needed."
        }
    };
    let finding = Finding::new(Kind::Unplaced, severity, summary)
        .because(reasons)
        .remedy(format!("{remedy} Its workers are then placed by themselves."));
    Some(finding.command("storm-node nodes".to_owned()))
}

/// Asks placement itself what a rebalance would do, so that the advice always has an effect.
pub fn uneven(observed: &Observations<'_>) -> Option<Finding> {
    let Observations { state, topology, .. } = *observed;
    let is_settled = matches!(topology.status, Status::Active | Status::Inactive)
        && topology.update.is_none()
        && state.unplaced(topology).is_empty();
    if !is_settled || observed.workers.is_empty() {
        return None;
    }
    let now: Vec<_> = topology.placed().map(|(_, slot, _)| slot).collect();
    let then = rebalanced_slots(state, topology);
    let own = by_node(&now);
    let used = state.used_slots();
    let on = |all: &BTreeMap<NodeId, usize>, slot: &Slot| all.get(&slot.node).copied().unwrap_or(0);
    let moves = || now.iter().zip(&then).filter(|(from, to)| from.node != to.node);
    // A rebalance pauses the topology, which a difference of a worker or two among many does not
    // repay. Its own workers crowding together, or a node with under half of another's, does.
    let (from, to) = moves().find(|(from, to)| {
        on(&own, from) > on(&own, to) + 1 || on(&used, from) > 2 * on(&used, to) + 1
    })?;
    let describe = |slot: &Slot| {
        let all = count(on(&used, slot), "worker");
        let address = &state.node(slot.node)?.info.address;
        Some(format!("node {address} runs {all}, {} of them this topology's", on(&own, slot)))
    };
    let summary = "its workers are spread unevenly over the nodes";
    let finding = Finding::new(Kind::UnevenPlacement, Severity::Advice, summary)
        .because([from, to].into_iter().filter_map(describe))
        .remedy(format!(
            "Healthy workers never move by themselves, not even to a node that is new or back from \
             maintenance. A rebalance would move {}.",
            count(moves().count(), "worker")
        ));
    Some(finding.command(format::command("rebalance", observed.name)))
}

fn by_node(slots: &[Slot]) -> BTreeMap<NodeId, usize> {
    let mut counts = BTreeMap::new();
    slots.iter().for_each(|slot| *counts.entry(slot.node).or_default() += 1);
    counts
}
