//! The steps that each order goes through.

use std::collections::HashMap;
use std::io::Write;

use storm_runtime::{Bolt, Collector, Error, Result, Tuple};

/// Turns `id, item, item` into one tuple for each item.
pub struct SplitOrder;

impl Bolt for SplitOrder {
    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let mut parts = input.get::<&str>("order")?.split(',').map(str::trim);
        let id = parts.next().filter(|id| !id.is_empty());
        // No replay would mend this order, so it is rejected and not retried.
        let id = id.ok_or_else(|| Error::reject("the order has no id"))?;
        for item in parts.filter(|item| !item.is_empty()) {
            out.emit((id, item));
        }
        Ok(())
    }
}

/// Emits an order's running total at each of its items.
#[derive(Default)]
pub struct CountItems {
    totals: HashMap<String, u64>,
}

impl Bolt for CountItems {
    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let id: &str = input.get("orderId")?;
        let total = self.totals.entry(id.into()).or_default();
        *total += 1;
        out.emit((id, *total));
        Ok(())
    }
}

/// Prints each tuple as JSON. On a cluster, `storm-node logs orders` shows it.
pub struct Print;

impl Bolt for Print {
    fn execute(&mut self, input: &Tuple<'_>, _: &mut Collector) -> Result<()> {
        Ok(writeln!(std::io::stdout(), "{}", input.to_record())?)
    }
}

#[cfg(test)]
mod tests {
    use storm_runtime::ERRORS_STREAM;
    use storm_runtime::testing::{BoltHarness, Verdict};

    use super::*;

    fn split() -> BoltHarness {
        BoltHarness::new(|| SplitOrder).input(["order"]).outputs(["orderId", "item"])
    }

    #[test]
    fn an_order_is_split_at_commas() {
        let mut split = split();
        assert_eq!(split.execute(("A-17, tea,milk,",)), Verdict::Acked);
        assert_eq!(split.drain(), [("A-17", "tea"), ("A-17", "milk")]);
    }

    #[test]
    fn an_order_without_an_id_is_rejected() {
        let mut split = split();
        split.execute((", tea",));
        let rejected = split.drain().remove(0);
        assert_eq!(
            (rejected.stream(), rejected.get("cause")),
            (ERRORS_STREAM, Ok("the order has no id"))
        );
    }

    #[test]
    fn each_order_has_its_own_total() {
        let mut count =
            BoltHarness::new(CountItems::default).input(["orderId"]).outputs(["orderId", "items"]);
        for id in ["a", "b", "a"] {
            count.execute((id,));
        }
        assert_eq!(count.drain(), [("a", 1), ("b", 1), ("a", 2)]);
    }
}
