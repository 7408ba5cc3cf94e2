//! Orders are split at commas, and their items are counted by `orderId`.
//!
//! ```text
//! cargo run -p orders
//! cargo build --release -p orders && storm-node submit target/release/orders
//! ```

mod bolts;
mod spout;

use std::process::ExitCode;

use storm_runtime::TopologyBuilder;

use self::bolts::{CountItems, Print, SplitOrder};
use self::spout::Orders;

/// Each is an order's id, then its items. A real spout would read a queue or a log.
const ORDERS: &[&str] =
    &["A-17, tea, milk", "B-02, bread", "A-17, honey", "C-33, rice, lentils, salt"];

fn topology() -> TopologyBuilder {
    let mut topology = TopologyBuilder::new("orders");
    topology.workers(2);
    topology.spout("orders", || Orders::new(ORDERS)).outputs(["order"]);
    topology
        .bolt("split", || SplitOrder)
        .parallelism(2)
        .outputs(["orderId", "item"])
        .shuffle_grouping("orders");
    topology
        .bolt("count", CountItems::default)
        .parallelism(2)
        .outputs(["orderId", "items"])
        .keyed_by(["orderId"])
        .fields_grouping("split", ["orderId"]);
    topology.bolt("print", || Print).global_grouping("count");
    topology
}

fn main() -> ExitCode {
    storm_runtime::main(topology())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use storm_runtime::testing::TopologyHarness;

    #[test]
    fn every_orders_items_are_counted() {
        let mut harness = TopologyHarness::new(super::topology());
        harness.settle();
        assert!(harness.is_finished());
        let counts = harness.drain("count");
        let latest =
            counts.iter().map(|count| (count.get("orderId").unwrap(), count.get("items").unwrap()));
        assert_eq!(
            BTreeMap::from_iter(latest),
            BTreeMap::from([("A-17", 3), ("B-02", 1), ("C-33", 3)])
        );
    }
}
