//! Says what a rollback to an earlier version means for each spout, bolt and sink.

use std::collections::BTreeSet;

use storm_connectors::kind::Delivery;
use storm_topology::java::CHECKPOINT_SPOUT;
use storm_topology::problem::quote;
use storm_topology::spec::{ComponentSpec, Role, TopologySpec};

use super::kinds;

/// What is known of the checkpoint that a rollback restores.
pub struct Restored {
    /// The components of which it holds anything.
    pub components: BTreeSet<String>,
    /// Whether dead letters have been stored since.
    pub has_new_letters: bool,
}

/// The spouts that send records.
fn spouts(spec: &TopologySpec) -> impl Iterator<Item = &ComponentSpec> {
    spec.components.iter().filter(|it| it.role == Role::Spout && it.id != CHECKPOINT_SPOUT)
}

fn goes_back(spout: &ComponentSpec) -> bool {
    spout.keeps.entries || spout.state.rereads
}

fn stateful_bolts(spec: &TopologySpec) -> impl Iterator<Item = &ComponentSpec> {
    let has_state =
        |it: &ComponentSpec| !it.keeps.keyed.is_empty() || (it.keeps.entries && !it.state.is_sink);
    spec.components.iter().filter(move |it| it.role == Role::Bolt && has_state(it))
}

/// Whether each spout sends again what it has sent since an earlier checkpoint.
pub fn all_spouts_go_back(spec: &TopologySpec) -> bool {
    spouts(spec).all(goes_back)
}

/// Describes a rollback from `current`, which is version number `from`, to `target`. It returns the
/// effects, and then the losses.
pub fn rollback_effects(
    current: &TopologySpec,
    target: &TopologySpec,
    restored: Option<Restored>,
    from: u32,
) -> (Vec<String>, Vec<String>) {
    let mut effects = Vec::new();
    for bolt in stateful_bolts(target).filter(|_| restored.is_some()) {
        effects.push(format!("the state of {} goes back to that checkpoint", quote(&bolt.id)));
    }
    let is_gone = |bolt: &&ComponentSpec| stateful_bolts(target).all(|it| it.id != bolt.id);
    for bolt in stateful_bolts(current).filter(is_gone) {
        effects.push(format!("the state of {} stays with version {from}", quote(&bolt.id)));
    }
    effects.extend(spouts(target).map(|spout| describe_spout(spout, restored.as_ref())));
    let sends_again = spouts(target).any(goes_back);
    effects.extend(sinks(target).map(|(id, delivery)| {
        let what = match delivery {
            _ if !sends_again => "sees a record again only if its source repeats it".into(),
            Some(Delivery::Idempotent(_)) => format!(
                "sees the results of those records again, and overwrites what has the same key; \
                 what only version {from} wrote stays"
            ),
            Some(Delivery::Repeats(_) | Delivery::Transactional(_)) => {
                "sees the results of those records again, and writes them a second time; what \
                 has been written since stays"
                    .into()
            }
            None => "sees the results of those records again".into(),
        };
        format!("sink {} {what}", quote(id))
    }));

    let lost = match restored {
        Some(_) if stateful_bolts(target).next().is_some() => "will be missing from the state",
        Some(Restored { has_new_letters: true, .. }) => "will be missing from the dead letters",
        _ => return (effects, Vec::new()),
    };
    let one_way = spouts(target).chain(spouts(current)).filter(|spout| !goes_back(spout));
    let one_way: BTreeSet<_> = one_way.map(|spout| quote(&spout.id)).collect();
    let losses = one_way.iter().map(|id| {
        format!("spout {id} cannot go back, so the records that it has sent since {lost}")
    });
    (effects, losses.collect())
}

fn describe_spout(spout: &ComponentSpec, restored: Option<&Restored>) -> String {
    let has_position = restored.is_some_and(|it| it.components.contains(&spout.id));
    let what = match (spout.keeps.entries, spout.state.rereads) {
        (true, _) if has_position => {
            "goes back to its position then, and sends again all later records that its source \
             still holds"
        }
        (_, true) => "starts over, and sends all its records again",
        (true, false) => "had no position then, so it starts where a new topology's would",
        (false, false) => "stores no position, so its source decides where it goes on",
    };
    format!("spout {} {what}", quote(&spout.id))
}

/// The bolts that write outside the topology, with how they do so where that is known.
fn sinks(spec: &TopologySpec) -> impl Iterator<Item = (&str, Option<Delivery>)> {
    let inputs = || spec.components.iter().flat_map(|component| &component.inputs);
    let bolts = spec.components.iter().filter(|component| component.role == Role::Bolt);
    bolts.filter_map(move |bolt| {
        let kind = kinds::read(bolt, &Default::default()).ok();
        let delivery = kind.and_then(|kind| kind.delivery(spec.guarantee));
        let is_last = inputs().all(|input| input.component != bolt.id);
        let may_write = is_last && (bolt.keyed_by.is_none() || bolt.builtin.is_none());
        (delivery.is_some() || may_write).then_some((&*bolt.id, delivery))
    })
}
