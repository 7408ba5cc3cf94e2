//! A reliable spout: it replays what fails, and gives up on an order that keeps failing.

use storm_runtime::{Context, Due, FailReason, Next, Result, Retries, Spout, SpoutCollector};

pub struct Orders {
    orders: &'static [&'static str],
    next: usize,
    retries: Retries<usize>,
}

impl Orders {
    pub fn new(orders: &'static [&'static str]) -> Self {
        Self { orders, next: 0, retries: Retries::default() }
    }
}

impl Spout for Orders {
    /// An order's place in the list.
    type Id = usize;

    fn open(&mut self, context: &Context) -> Result<()> {
        self.retries = Retries::new(context);
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutCollector<usize>) -> Result<Next> {
        match self.retries.next_due(out.now()) {
            Some(Due::Replay(id)) => out.emit_tracked(id, (self.orders[id],)),
            Some(Due::GiveUp(id, cause)) => out.reject(self.orders[id].into(), cause),
            None if self.next < self.orders.len() && !self.retries.is_full() => {
                out.emit_tracked(self.next, (self.orders[self.next],));
                self.next += 1;
            }
            None if self.retries.is_empty() => return Ok(Next::Done),
            None => return Ok(Next::Idle),
        }
        Ok(Next::More)
    }

    fn ack(&mut self, id: usize) -> Result<()> {
        self.retries.acked(&id);
        Ok(())
    }

    fn fail(&mut self, id: usize, reason: &FailReason) -> Result<()> {
        self.retries.failed(id, reason);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use storm_runtime::testing::SpoutHarness;

    use super::*;

    #[test]
    fn an_unacked_order_is_replayed_after_the_timeout() {
        let mut spout = SpoutHarness::new(|| Orders::new(&["a", "b"])).outputs(["order"]);
        assert_eq!(spout.drain(), [("a",), ("b",)]);
        spout.ack(("a",));
        spout.advance(Duration::from_secs(30));
        assert_eq!(spout.drain(), [("b",)]);
        spout.ack(("b",));
        assert!(spout.is_finished());
    }
}
