//! Windows over keyed state: tumbling, sliding and session; by count, processing time or event time.
//!
//! A window keeps an [`Aggregate`]'s state and never its tuples, so an input is acked at once and a
//! window may outlast the message timeout. Open windows give a row when the input ends, which a
//! run that is resumed on more input corrects. At a kill they stay in the last checkpoint.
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
mod combine;
mod items;
mod key_windows;
mod late;
mod outcome;
mod pane;
mod panes;
mod policy;
pub(crate) mod running;
mod session_starts;
mod shape;
mod sliding;
pub(crate) mod spelling;

use std::sync::Arc;
use std::time::Duration;

use storm_topology::spec::Corrections;

use self::bolt::Windowed;
use self::combine::PreAggregate;
use self::key_windows::KeyWindows;
pub use self::late::Late;
use self::shape::{Basis, Shape, Zone};
use crate::row::Column;
use crate::{BoltDeclarer, Error, Result, Row, StateValue, Timestamp, TopologyBuilder, Value};

/// The longest window, which keeps all arithmetic on times far from overflow.
const MAX_SIZE: Duration = Duration::from_secs(3660 * 24 * 3600);
const MAX_COUNT: u64 = 1 << 40;
/// A sliding window has this many pieces at most.
const MAX_PANES: i64 = 100_000;

/// What a window computes, a tuple at a time.
///
/// Tuples are added to several states, in several executors, which are then merged in any order.
/// A row of a sliding window takes a few merges, however long the window is, while its state is small.
///
/// A state is held in memory whole, and rewritten whole by a checkpoint. One that grows with its
/// tuples should also have [`size`](Self::size), [`split`](Self::split) and [`fold`](Self::fold).
/// The window then keeps its items apart, so that they may be larger than memory.
///
/// ```
/// use std::collections::BTreeSet;
/// use storm_runtime::window::Aggregate;
/// use storm_runtime::{Result, Row, Value};
///
/// struct Visitors;
///
/// impl Aggregate for Visitors {
///     /// The users that it holds, and the number of those that have been folded.
///     type State = (BTreeSet<String>, usize);
///
///     fn add(&self, (users, _): &mut Self::State, row: Row<'_>) -> Result<()> {
///         users.insert(row.get("user")?);
///         Ok(())
///     }
///
///     fn merge(&self, (users, _): &mut Self::State, (others, _): &Self::State) {
///         users.extend(others.iter().cloned());
///     }
///
///     fn result(&self, (users, folded): &Self::State) -> Vec<Value> {
///         vec![(users.len() + folded).into()]
///     }
///
///     fn size(&self, (users, _): &Self::State) -> usize {
///         users.len() * 100
///     }
///
///     fn split(&self, (users, _): &mut Self::State) -> Vec<(Vec<u8>, Option<Self::State>)> {
///         std::mem::take(users).into_iter().map(|user| (user.into_bytes(), None)).collect()
///     }
///
///     fn fold(&self, (_, folded): &mut Self::State, _: &[u8], _: Option<Self::State>) {
///         *folded += 1;
///     }
/// }
/// ```
pub trait Aggregate: Send + Sync + 'static {
    /// What the aggregate knows of the tuples so far. The default stands for none.
    type State: StateValue + Default;

    /// Raise it when `State` changes its form or meaning, so that the old state is refused.
    const VERSION: u32 = 1;

    /// Adds a tuple. An error is the input's, and must leave `state` as it was.
    fn add(&self, state: &mut Self::State, row: Row<'_>) -> Result<()>;

    /// Adds all the tuples that `other` stands for.
    fn merge(&self, state: &mut Self::State, other: &Self::State);

    /// Whether the result depends on the order in which tuples arrive. Senders then add none, and the
    /// `other` of a [`merge`](Self::merge) stands for the later part of a window.
    fn is_ordered(&self) -> bool {
        false
    }

    /// The last values of a window's output.
    fn result(&self, state: &Self::State) -> Vec<Value>;

    /// Says why the result lacks something, where no single tuple is at fault. The row is then
    /// emitted and also rejected.
    fn check(&self, _state: &Self::State) -> Result<()> {
        Ok(())
    }

    /// About how many bytes of memory a state takes. It is called often, so it must be quick.
    fn size(&self, _state: &Self::State) -> usize {
        0
    }

    /// Takes the items out of a state whose size has become large. Each has a name, and a state that
    /// holds only that item, unless the name says all. Items with one name are merged.
    fn split(&self, _state: &mut Self::State) -> Vec<(Vec<u8>, Option<Self::State>)> {
        Vec::new()
    }

    /// Before [`result`](Self::result), gives a state that has been split each of its window's items.
    /// They come in the order of their names, each once and complete, so the state need keep only
    /// what the result shows of them.
    fn fold(&self, state: &mut Self::State, _name: &[u8], item: Option<Self::State>) {
        item.inspect(|item| self.merge(state, item));
    }
}

/// How the tuples of each key are cut into windows.
///
/// Windows of time go by the clock unless [`by_event_time`](Self::by_event_time) says otherwise.
/// One holds its start and not its end, and ends at a multiple of its slide since 1970, in UTC
/// or in its [`timezone`](Self::timezone).
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Windows {
    shape: Shape,
    time: Option<String>,
    is_session: bool,
    timezone: Option<String>,
    emit_every: Option<Duration>,
    accept_late: Option<Duration>,
}

impl Windows {
    /// Windows that come one after the other, with no overlap.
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
    /// declare with `event_time`. A tuple counts in each of its windows that is still open. If it
    /// has missed one, it also goes to [`Late::STREAM`].
    #[must_use]
    pub fn by_event_time(mut self, field: impl Into<String>) -> Self {
        if self.shape.basis == Basis::Clock {
            self.shape.basis = Basis::Event;
        }
        Self { time: Some(field.into()), ..self }
    }

    /// Also emits, this often, the result so far of each open window that has changed. A later row
    /// for the same key and window replaces the earlier.
    #[must_use]
    pub fn emit_every(self, interval: Duration) -> Self {
        Self { emit_every: Some(interval), ..self }
    }

    /// Keeps a window that has fired until the watermark is this far past its end. A tuple that
    /// comes meanwhile gives a corrected row.
    #[must_use]
    pub fn accept_late(self, span: Duration) -> Self {
        Self { accept_late: Some(span), ..self }
    }

    /// Aligns windows to the local time of a zone such as `Europe/Berlin`, where a day may have 23
    /// or 25 hours.
    #[must_use]
    pub fn timezone(self, name: impl Into<String>) -> Self {
        Self { timezone: Some(name.into()), ..self }
    }

    /// Says what is wrong with them, as the bolt would when it opens.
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
        } else if basis == Basis::Count && self.emit_every.is_some() {
            "the rows of a window of a count do not say which window they are of".into()
        } else if basis != Basis::Event && self.accept_late.is_some() {
            "only a window of event time has late tuples".into()
        } else if self.timezone.is_some() && (basis == Basis::Count || self.is_session) {
            "only a window of a fixed size follows a time zone".into()
        } else if let Err(why) = Zone::try_from(self.timezone.clone()) {
            why
        } else {
            return Ok(());
        }))
    }

    fn new(shape: Shape) -> Self {
        Self {
            shape,
            time: None,
            is_session: false,
            timezone: None,
            emit_every: None,
            accept_late: None,
        }
    }
}

fn micros(span: Duration) -> i64 {
    span.min(MAX_SIZE * 2).as_micros() as i64
}

/// What a window's tasks and their senders share.
struct Plan<A> {
    windows: Windows,
    zone: Zone,
    time: Option<Column>,
    aggregate: A,
}

impl<A: Aggregate> Plan<A> {
    /// A tuple's event time, if the windows go by one.
    #[inline]
    fn time_of(&self, row: Row<'_>) -> Result<Option<i64>> {
        let Some(column) = &self.time else { return Ok(None) };
        let at = column.time(row)?.unix_micros();
        let size = self.windows.shape.size;
        if Timestamp::from_unix_micros(if at < 0 { at - size } else { at + size }).is_none() {
            let field = column.name();
            return Err(Error::reject(format_args!("the time in {field:?} is out of range")));
        }
        Ok(Some(at))
    }

    /// Whether a key's panes are cut as these windows are. Release 0.1.0 let an update change that.
    #[inline]
    fn fits(&self, panes: &KeyWindows<A::State>) -> bool {
        panes.shape == self.windows.shape && panes.zone == self.zone
    }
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
        let options = windows.defining_options();
        let combines = basis != Basis::Count && !aggregate.is_ordered() && windows.check().is_ok();
        // A zone that is not known keeps the bolt from opening.
        let zone = Zone::try_from(windows.timezone.clone()).unwrap_or_default();
        let time = windows.time.as_ref().map(Column::new);
        let plan = Arc::new(Plan { windows, zone, time, aggregate });
        let shared = plan.clone();
        let mut bolt = self.bolt(id, move || Windowed::new(plan.clone()));
        for (option, value) in options {
            bolt = bolt.state_depends_on(option, value);
        }
        if combines {
            bolt = bolt.combine(move || PreAggregate(shared.clone()));
        }
        if basis == Basis::Event { bolt.stream(Late::STREAM, Late::FIELDS) } else { bolt }
    }
}
