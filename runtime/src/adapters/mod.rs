//! Ready-made spouts and bolts that run code of another shape: futures, callbacks, transactions.

mod async_bolt;
mod feed;
mod two_phase;

pub use async_bolt::{AsyncBolt, AsyncCollector, Concurrent};
pub use feed::{FeedId, FeedSpout, Feeder};
pub use two_phase::{TwoPhase, TwoPhaseSink};
