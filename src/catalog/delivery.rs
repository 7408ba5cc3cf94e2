//! The guarantee that each sink gives, which may be weaker than its topology's.

use storm_connectors::kind::Delivery;
use storm_topology::config::Settings;
use storm_topology::problem::quote;
use storm_topology::spec::{ComponentSpec, Guarantee, Role, TopologySpec};
use storm_topology::state::Mode;

use super::kinds;

/// Names the topology's guarantee under its config, which may turn tracking off.
pub fn guarantee(spec: &TopologySpec) -> &'static str {
    match spec.guarantee {
        Guarantee::ExactlyOnce => "exactly-once",
        Guarantee::AtLeastOnce if Settings::read(&spec.config).acking => "at-least-once",
        _ => "at-most-once",
    }
}

/// The guarantee that a bolt which writes outside the topology really gives.
#[derive(serde::Serialize)]
pub struct SinkGuarantee {
    pub component: String,
    pub guarantee: &'static str,
    pub reason: String,
}

pub fn sink_guarantees(spec: &TopologySpec) -> Vec<SinkGuarantee> {
    let overall = guarantee(spec);
    let is_exact = spec.guarantee == Guarantee::ExactlyOnce;
    let sink_guarantees = kinds(spec).filter_map(|(sink, kind, _)| {
        let (guarantee, reason) = match kind.delivery(spec.guarantee)? {
            _ if overall == "at-most-once" => (
                overall,
                "a lost tuple is not replayed, though a spout that rewinds may repeat some".into(),
            ),
            Delivery::Repeats(why) => ("at-least-once", why.into()),
            Delivery::Idempotent(why) => (overall, format!("{why}, so a repeat overwrites itself")),
            Delivery::Transactional(why) if is_exact => (overall, why.into()),
            Delivery::Transactional(why) => {
                (overall, format!("{why}, but only `guarantee: exactly-once` keeps replays out"))
            }
        };
        Some(SinkGuarantee { component: sink.id.clone(), guarantee, reason })
    });
    // Nothing is known of how the user's own code writes outside the topology.
    let is_own_sink = |bolt: &&ComponentSpec| {
        let mut inputs = spec.components.iter().flat_map(|other| &other.inputs);
        bolt.role == Role::Bolt
            && bolt.builtin.as_ref().is_none_or(|it| ["shell", "python"].contains(&&*it.kind))
            && !inputs.any(|input| input.component == bolt.id)
    };
    let own =
        spec.components.iter().filter(|_| is_exact).filter(is_own_sink).map(|sink| SinkGuarantee {
            component: sink.id.clone(),
            guarantee: "at-least-once",
            reason: "it is exactly-once only if its code is idempotent or commits in two phases"
                .into(),
        });
    sink_guarantees.chain(own).collect()
}

/// One line for each child that a rollback would feed the same records twice.
pub fn replayed_to_children(spec: &TopologySpec) -> Vec<String> {
    let children = spec.components.iter().filter(|bolt| {
        bolt.role == Role::Bolt && bolt.builtin.as_ref().is_some_and(|it| it.kind == "shell")
    });
    let line = |bolt: &ComponentSpec| {
        let id = quote(&bolt.id);
        format!("the child of {id} runs on through a rollback, so its memory sees replays")
    };
    children.filter(|_| Mode::of(spec).rolls_back()).map(line).collect()
}

impl std::fmt::Display for SinkGuarantee {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "sink {} is {}: {}", quote(&self.component), self.guarantee, self.reason)
    }
}
