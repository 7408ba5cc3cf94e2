//! Event time: how far it has come, and when an executor may say so. Pure; time is an argument.
//!
//! A watermark starts at a spout, because only a spout knows its partitions. The times themselves
//! may first appear further down, as behind a `parse`. So batches name the partition of their
//! tuples, the component that *reads* the times reports each partition's latest back to the spout,
//! and the spout sends the watermark behind all that it has emitted. No shuffle or slow bolt on the
//! way can then make a tuple late.
//!
//! | File | Its job |
//! |---|---|
//! | `watermark` | What travels, and how those of several inputs combine |
//! | `timing` | Each component's part, worked out once from the graph |
//! | `latest` | One partition's latest time, which one wrong clock cannot move |
//! | `reader` | The latest time of each partition that an executor has seen |
//! | `partitions` | A spout's partitions, and the watermark that follows from them |
//! | `replays` | Holds a spout's watermark behind the tuples that may come again |
//! | `shift` | Carries a watermark over to a time that a bolt computes from another |
//! | `output` | Joins these for one executor, and paces what it sends |

mod latest;
mod output;
mod partitions;
mod reader;
mod replays;
mod shift;
mod timing;
mod watermark;

use std::time::Duration;

pub(crate) use self::output::Watermarks;
pub(crate) use self::partitions::Partitions;
pub(crate) use self::replays::{ReplayHold, ReplayHolds, WeakReplayHold};
pub(crate) use self::timing::{Lineage, Timing};
pub(crate) use self::watermark::{Flow, Marks, Watermark};
use crate::Timestamp;
use crate::engine::plan::ExecutorId;

/// Names a partition throughout the topology.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct PartitionId {
    pub spout: ExecutorId,
    /// The spout's executor numbers its partitions as they open.
    pub number: u32,
}

/// What is known of the input that an emit stems from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Origin {
    pub partition: Option<PartitionId>,
    /// The input's own event time, in a bolt that shifts it.
    pub time: Option<Timestamp>,
}

/// The two clocks by which event times are judged.
#[derive(Debug, Clone, Copy, Default)]
struct Moment {
    /// The worker's time.
    elapsed: Duration,
    /// The machine's time, in microseconds since 1970.
    wall: i64,
}

impl Moment {
    /// A machine's clock that is before the year 2000 has not been set, like that of a test.
    const EARLIEST_WALL: i64 = 946_684_800_000_000;

    /// The latest event time that the machine's clock allows.
    fn horizon(&self, max_ahead: i64) -> i64 {
        if self.wall < Self::EARLIEST_WALL { i64::MAX } else { self.wall.saturating_add(max_ahead) }
    }
}
