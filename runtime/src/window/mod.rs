//! Windows over keyed state: tumbling, sliding and session; by count, processing time or event time.
//!
//! A window keeps an [`Aggregate`]'s state and never its tuples, so an input is acked at once and a
//! window may outlast the message timeout. Open windows fire when the input ends. At a kill they
//! stay in the last checkpoint.
//!
//! ```
//! use std::time::Duration;
//! use storm_runtime::window::{Aggregate, Windows};
//! use storm_runtime::{Result, Row, TopologyBuilder, Value};
//!
//! struct Bytes;
//!
//! impl Aggregate for Bytes {
//!     type State = i64;
//!
//!     fn add(&self, total: &mut i64, row: Row<'_>) -> Result<()> {
//!         *total += i64::from(row.get::<u32>("bytes")?);
//!         Ok(())
//!     }
//!
//!     fn merge(&self, total: &mut i64, other: &i64) {
//!         *total += other;
//!     }
//!
//!     fn result(&self, total: &i64) -> Vec<Value> {
//!         vec![Value::Int(*total)]
//!     }
//! }
//!
//! # let mut topology = TopologyBuilder::new("traffic");
//! let minutes = Windows::tumbling(Duration::from_secs(60)).by_event_time("at");
//! topology
//!     .window("traffic", minutes, Bytes)
//!     .outputs(["host", "window_start", "window_end", "bytes"])
//!     .fields_grouping("requests", ["host"]);
//! ```

mod bolt;
mod late;
mod panes;

use std::sync::Arc;
use std::time::Duration;

use self::bolt::{Plan, PreAggregate, Windowed};
pub use self::late::Late;
use self::panes::{Basis, Shape};
use crate::{BoltDeclarer, Error, Result, Row, StateValue, TopologyBuilder, Value};

/// The longest window, which keeps all arithmetic on times far from overflow.
const MAX_SIZE: Duration = Duration::from_secs(3660 * 24 * 3600);
const MAX_COUNT: u64 = 1 << 40;
/// Each result of a sliding window merges this many pieces at most.
const MAX_PANES: i64 = 100_000;

/// What a window computes, a tuple at a time.
///
/// Tuples are added to several states, in several executors, which are then merged in any order.
pub trait Aggregate: Send + Sync + 'static {
    /// What it knows of the tuples so far. The default stands for none.
    type State: StateValue + Default;

    /// Raise it when `State` changes its form or meaning, so that the old state is refused.
    const VERSION: u32 = 1;

    /// Adds a tuple. An error is the input's, and must leave `state` as it was.
    fn add(&self, state: &mut Self::State, row: Row<'_>) -> Result<()>;

    /// Adds all the tuples that `other` stands for.
    fn merge(&self, state: &mut Self::State, other: &Self::State);

    /// The last values of a window's output.
    fn result(&self, state: &Self::State) -> Vec<Value>;
}

/// How the tuples of each key are cut into windows.
///
/// Windows of time go by the clock unless [`by_event_time`](Self::by_event_time) says otherwise.
/// One holds its start and not its end, and ends at a multiple of its slide since 1970, UTC.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Windows {
    shape: Shape,
    time: Option<String>,
    is_session: bool,
}

impl Windows {
    /// One after the other, with no overlap.
    pub fn tumbling(size: Duration) -> Self {
        Self::sliding(size, size)
    }

    /// The last `size`, once every `slide`.
    pub fn sliding(size: Duration, slide: Duration) -> Self {
        Self::new(Shape::fixed(Basis::Clock, micros(size), micros(slide)))
    }

    /// From a key's first tuple until it has had none for `gap`.
    pub fn session(gap: Duration) -> Self {
        Self { is_session: true, ..Self::new(Shape::session(Basis::Clock, micros(gap))) }
    }

    /// Every `size` tuples of a key.
    pub fn tumbling_count(size: u64) -> Self {
        Self::sliding_count(size, size)
    }

    /// The last `size` tuples of a key, once every `slide` tuples.
    pub fn sliding_count(size: u64, slide: u64) -> Self {
        let count = |count: u64| count.min(MAX_COUNT + 1) as i64;
        Self::new(Shape::fixed(Basis::Count, count(size), count(slide)))
    }

    /// Goes by the time in `field`, and fires by the watermark, which a component upstream must
    /// declare with `event_time`. A tuple that misses one of its windows goes to [`Late::STREAM`].
    #[must_use]
    pub fn by_event_time(mut self, field: impl Into<String>) -> Self {
        if self.shape.basis == Basis::Clock {
            self.shape.basis = Basis::Event;
        }
        Self { time: Some(field.into()), ..self }
    }

    /// Says what is wrong with the sizes, as the bolt would when it opens.
    pub fn check(&self) -> Result<()> {
        let Shape { basis, size, slide, width } = self.shape;
        let most = if basis == Basis::Count { MAX_COUNT as i64 } else { micros(MAX_SIZE) };
        Err(Error::fatal(if size == 0 || (slide == 0 && !self.is_session) {
            "a window's size, slide and gap cannot be zero".into()
        } else if size > most {
            "a window may span ten years, or 2^40 tuples".into()
        } else if slide > size {
            "the slide is longer than the window, so some tuples would be in none".into()
        } else if size / width > MAX_PANES {
            format!("the slide cuts the window into more than {MAX_PANES} equal pieces")
        } else if basis == Basis::Count && self.time.is_some() {
            "a window of a count of tuples has no event time".into()
        } else {
            return Ok(());
        }))
    }

    fn new(shape: Shape) -> Self {
        Self { shape, time: None, is_session: false }
    }
}

fn micros(span: Duration) -> i64 {
    span.min(MAX_SIZE * 2).as_micros() as i64
}

impl TopologyBuilder {
    /// Adds a bolt that emits, for each key and each window that has a tuple: the key's values, the
    /// window's start and end (unless it is a window of a count), and the aggregate's result.
    ///
    /// Name those with `outputs`. The key is the bolt's state key: the fields of its grouping.
    pub fn window<A: Aggregate>(
        &mut self,
        id: &str,
        windows: Windows,
        aggregate: A,
    ) -> BoltDeclarer<'_> {
        let basis = windows.shape.basis;
        let combines = basis != Basis::Count && windows.check().is_ok();
        let plan = Arc::new(Plan { windows, aggregate });
        let shared = plan.clone();
        let mut bolt = self.bolt(id, move || Windowed::new(plan.clone()));
        if combines {
            bolt = bolt.combine(move || PreAggregate(shared.clone()));
        }
        if basis == Basis::Event { bolt.stream(Late::STREAM, Late::FIELDS) } else { bolt }
    }
}
