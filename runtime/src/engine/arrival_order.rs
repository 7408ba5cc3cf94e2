//! Whether a spout's tuples may arrive in another order than that of its source.

use std::collections::BTreeSet;

use storm_topology::spec::ERRORS_STREAM;

use crate::{BoltDeclarer, Context};

/// What a bolt makes of the order in which its inputs arrive.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ArrivalOrder {
    /// Its results may depend on it.
    #[default]
    Needed,
    /// Only the order of its results depends on it.
    PassedOn,
    /// Neither its results nor their order depend on it.
    Forgotten,
}

/// Says what a bolt makes of the order of its inputs.
pub fn arrival_order(bolt: BoltDeclarer<'_>, order: ArrivalOrder) -> BoltDeclarer<'_> {
    bolt.with_arrival_order(order)
}

/// Whether the results of any bolt may depend on the order of this component's tuples.
pub fn needs_order(context: &Context) -> bool {
    let orders = context.shared().arrival_orders.get();
    let mut seen = BTreeSet::new();
    let mut sources = vec![context.component().id()];
    while let Some(source) = sources.pop() {
        for bolt in context.components() {
            let mut inputs = bolt.inputs().filter(|input| input.stream() != ERRORS_STREAM);
            if !inputs.any(|input| input.component() == source) || !seen.insert(bolt.id()) {
                continue;
            }
            match orders.and_then(|orders| orders.get(bolt.id())).copied().unwrap_or_default() {
                ArrivalOrder::Needed => return true,
                ArrivalOrder::PassedOn => sources.push(bolt.id()),
                ArrivalOrder::Forgotten => {}
            }
        }
    }
    false
}
