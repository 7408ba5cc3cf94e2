//! The traits that a topology's bolts implement, and those that act on their inputs in the sender.

use serde::Serialize;
use storm_topology::layout::TaskId;

use crate::{
    Collector, Context, Entries, Error, Keeps, Key, Result, Row, Timer, Timestamp, Tuple, Value,
};

/// A step that takes tuples and may emit more. Each task has its own instance, and all calls to it
/// come from one thread.
///
/// An [`Error`]'s kind says what happens next. From a hook, an error that is not
/// fatal is reported, and the task goes on, unless the hook says otherwise. A `tick` or `wake` that
/// fails after it has changed managed state rolls back.
///
/// ```
/// # use storm_runtime::{testing::*, *};
/// # use std::time::Duration;
/// /// Says each second how many tuples have come.
/// #[derive(Default)]
/// struct Rate(u64);
///
/// impl Bolt for Rate {
///     fn open(&mut self, context: &Context) -> Result<()> {
///         context.tick_every(Duration::from_secs(1));
///         Ok(())
///     }
///
///     fn execute(&mut self, _: &Tuple<'_>, _: &mut Collector) -> Result<()> {
///         self.0 += 1;
///         Ok(())
///     }
///
///     fn tick(&mut self, out: &mut Collector) -> Result<()> {
///         out.emit((std::mem::take(&mut self.0),));
///         Ok(())
///     }
/// }
///
/// let mut rate = BoltHarness::new(Rate::default).outputs(["count"]);
/// rate.execute(("click",));
/// rate.advance(Duration::from_secs(2));
/// assert_eq!(rate.drain(), [(1,), (0,)]);
/// ```
#[allow(unused_variables)]
pub trait Bolt: 'static {
    /// Says what it keeps in checkpoints. See [`State`](crate::State).
    fn declare(keeps: &mut Keeps)
    where
        Self: Sized,
    {
    }

    /// Called once, before anything else. After an error, a new instance is tried.
    fn open(&mut self, context: &Context) -> Result<()> {
        Ok(())
    }

    /// Handles one input. Emits are anchored to it, `Ok` acks it and `Err` fails it, unless
    /// [`Collector::hold`] or [`Collector::ack_after_flush`] puts the ack off.
    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()>;

    /// Called every `topology.tick.tuple.freq.secs`, or as [`Context::tick_every`] says, until the
    /// input has ended and the task holds no untracked input. Backpressure delays it only while a
    /// call is waiting inside `emit`.
    fn tick(&mut self, out: &mut Collector) -> Result<()> {
        Ok(())
    }

    /// Called soon after [`Context::waker`] is woken, to take in work from another thread.
    fn wake(&mut self, out: &mut Collector) -> Result<()> {
        Ok(())
    }

    /// Called after inputs when no more are waiting, and at least every 100 ms under load: the
    /// moment to write out a batch. After an outage error it is called again, with no input
    /// in between.
    fn flush(&mut self, out: &mut Collector) -> Result<()> {
        Ok(())
    }

    /// Called once a timer from [`Collector::set_timer`] is due. After an outage error it is called
    /// again, a reject sends the key to `__errors`, and any other error rolls back.
    fn timer(&mut self, key: &Key, timer: Timer, out: &mut Collector) -> Result<()> {
        Ok(())
    }

    /// The watermark to pass on, once that of its input has reached `input` and the timers up to it
    /// have fired. A bolt that may still emit earlier times holds it back behind them.
    fn output_watermark(&mut self, input: Timestamp, out: &mut Collector) -> Result<Timestamp> {
        Ok(input)
    }

    /// Takes in what the bolt's [`Combine`] has made of several inputs.
    fn merge(&mut self, key: &Key, partial: Value, out: &mut Collector) -> Result<()> {
        Err(Error::fatal("a bolt with a `combine` must have a `merge`"))
    }

    /// What `storm-node state` shows of a key, for a bolt whose stored values would tell a person
    /// little. Null says that the key has no state, and `None` shows each state as it is stored.
    /// It must neither emit nor change anything. An error is shown, and has no other effect.
    fn describe(&mut self, key: &Key, out: &mut Collector) -> Result<Option<Value>> {
        Ok(None)
    }

    /// Called for each checkpoint of a topology that rolls back, once the task has flushed and its
    /// untracked inputs are acked. What it emits here, or has before, is covered by the checkpoint.
    /// After an outage error it is called again, and any other error rolls back.
    fn snapshot(&mut self, entries: &mut Entries, out: &mut Collector) -> Result<()> {
        Ok(())
    }

    /// No rollback can go behind this checkpoint any more. Not every checkpoint is told of. After
    /// an error that is not fatal it is called again, with no input in between.
    fn committed(&mut self, checkpoint: u64) -> Result<()> {
        Ok(())
    }

    /// Called after the last input and flush, when the input has ended or the topology is being
    /// killed. What it emits is still delivered. A restarted spout upstream may bring more input,
    /// and then another call.
    fn finish(&mut self, out: &mut Collector) -> Result<()> {
        Ok(())
    }

    /// Called once, last, also on an instance that is replaced after a fatal error or for a
    /// rollback.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }

    /// The means to keep this instance through rollbacks, if its work is done in another process.
    #[doc(hidden)]
    fn as_host(&mut self) -> Option<&mut dyn Host> {
        None
    }

    /// The means to have many inputs worked on in one call, ahead of their `execute`.
    #[doc(hidden)]
    fn as_batching(&mut self) -> Option<&mut dyn Batching> {
        None
    }
}

/// Chooses which of a bolt's tasks get each tuple. Each sending executor has its own instance.
///
/// ```
/// # use storm_runtime::*;
/// /// Keeps the first task for urgent tuples.
/// struct FastLane;
///
/// impl CustomGrouping for FastLane {
///     fn choose(&mut self, row: Row<'_>, all: &[TaskId], chosen: &mut Vec<TaskId>) -> Result<()> {
///         chosen.extend(if row.get("urgent")? { all.first() } else { all.last() });
///         Ok(())
///     }
/// }
///
/// # fn declare(bolt: BoltDeclarer<'_>) {
/// bolt.parallelism(2).custom_grouping("requests", || FastLane);
/// # }
/// ```
pub trait CustomGrouping: 'static {
    /// Adds any number of `tasks`, which are the bolt's in rising order, to `chosen`.
    fn choose(&mut self, row: Row<'_>, tasks: &[TaskId], chosen: &mut Vec<TaskId>) -> Result<()>;
}

/// Folds a bolt's inputs for one key into a partial result, which reaches
/// [`Bolt::merge`] in their place. See
/// [`BoltDeclarer::combine`](crate::BoltDeclarer::combine).
///
/// ```
/// # use storm_runtime::*;
/// const HITS: State<u64> = State::new("hits");
///
/// struct Count;
///
/// impl Combine for Count {
///     type Partial = u64;
///
///     fn add(&mut self, hits: &mut u64, _: Row<'_>, _: Option<Timestamp>) -> bool {
///         *hits += 1;
///         true
///     }
/// }
///
/// impl Bolt for Count {
///     fn declare(keeps: &mut Keeps) {
///         keeps.state(HITS);
///     }
///
///     fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
///         out.state(HITS).update(input, |hits| *hits += 1)
///     }
///
///     fn merge(&mut self, key: &Key, partial: Value, out: &mut Collector) -> Result<()> {
///         let more: u64 = partial.to_serde()?;
///         out.state(HITS).update(key, |hits| *hits += more)
///     }
/// }
///
/// # let mut topology = TopologyBuilder::new("hits");
/// topology.bolt("count", || Count).combine(|| Count).fields_grouping("requests", ["page"]);
/// ```
pub trait Combine: 'static {
    /// The partial result, which travels as a [`Value`] within the size limit of a tuple.
    type Partial: Default + Serialize;

    /// Adds a tuple, or returns false and changes nothing to have it sent as it is: do that with a
    /// bad value, and with a time that is not past `watermark`. The bolt's watermark cannot be
    /// ahead of that one, unless this sender has been idle.
    fn add(
        &mut self,
        partial: &mut Self::Partial,
        row: Row<'_>,
        watermark: Option<Timestamp>,
    ) -> bool;
}

/// A bolt that hands each input to another process, and holds it until that has settled it. So
/// nothing is lost with it but the inputs that it holds.
#[doc(hidden)]
pub trait Host {
    /// The inputs so far are void, and so is whatever the process still emits for them.
    fn roll_back(&mut self) -> Result<()>;
}

/// A bolt for which a call costs far more than an input, since its work is done in another process.
#[doc(hidden)]
pub trait Batching {
    /// The most inputs that it wants in its next `prepare`.
    fn limit(&self) -> usize;

    /// Works on the first of `inputs`, and returns how many. It may change state, but keeps their
    /// emits and errors for their `execute`, which follows at once. Only the last may have an error
    /// that is no reject. An input that is tried again comes to `execute` unprepared.
    fn prepare(&mut self, inputs: &[Tuple<'_>], out: &mut Collector) -> usize;
}
