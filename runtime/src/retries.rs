//! The books that a spout keeps to replay failed records. Pure; time is an argument.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::engine::clock::back_off;
use crate::engine::failure::evidence::{Culprit, gave_up};
use crate::engine::time::ReplayHold;
use crate::{Context, FailKind, FailReason};

/// Says when each failed record is due again, and when it has used up `topology.max.retries`.
///
/// A record that may be to blame waits 10 ms, doubling up to 5 s. Timeouts, outages, restarts and
/// lost workers use up no retries, and nor does a failure while no record succeeds at its bolt.
/// Until a failed record is acked or given up on, the spout's
/// watermark waits for it.
///
/// ```
/// # use storm_runtime::*;
/// #[derive(Default)]
/// struct Numbers { next: u64, retries: Retries<u64> }
///
/// impl Spout for Numbers {
///     type Id = u64;
///
///     fn open(&mut self, context: &Context) -> Result<()> {
///         self.retries = Retries::new(context);
///         Ok(())
///     }
///
///     fn next(&mut self, out: &mut SpoutCollector<u64>) -> Result<Next> {
///         match self.retries.next_due(out.now()) {
///             Some(Due::Replay(n)) => out.emit_tracked(n, (n,)),
///             Some(Due::GiveUp(n, cause)) => out.reject(n.into(), cause),
///             None if self.next < 100 && !self.retries.is_full() => {
///                 out.emit_tracked(self.next, (self.next,));
///                 self.next += 1;
///             }
///             None if self.retries.is_empty() => return Ok(Next::Done),
///             None => return Ok(Next::Idle),
///         }
///         Ok(Next::More)
///     }
///
///     fn ack(&mut self, n: u64) -> Result<()> {
///         self.retries.acked(&n);
///         Ok(())
///     }
///
///     fn fail(&mut self, n: u64, reason: &FailReason) -> Result<()> {
///         self.retries.failed(n, reason);
///         Ok(())
///     }
/// }
/// ```
#[derive(Debug)]
pub struct Retries<Id> {
    max_retries: u32,
    capacity: usize,
    failures: foldhash::HashMap<Id, Failures>,
    given_up: GivenUp,
    /// The hold from the first failure of each record that is not acked yet.
    holds: foldhash::HashMap<Id, ReplayHold>,
    /// The records that have just failed, with delays that start at the next look at the time.
    unscheduled: Vec<(Duration, Waiting<Id>)>,
    /// The records that wait, by due time and then by order of failure.
    waiting: BTreeMap<(Duration, u64), Waiting<Id>>,
    scheduled: u64,
}

#[derive(Debug, Default)]
struct Failures {
    /// The failures that have used up a retry.
    counted: u32,
    free: u32,
    /// The bolt's successes at the first of them.
    successes_before: Option<u64>,
}

/// So many records may wait however few may be pending, since only later ones can show them to be bad.
const MIN_CAPACITY: usize = 64;

/// What is due for a record, and the bolt that has refused it if it is given up on.
type Waiting<Id> = (Due<Id>, Option<String>);

/// Takes that bolt's id from `Retries` to the `reject` that follows, for the dead letter to name. The
/// cause shows that the two are about one record.
#[derive(Debug, Clone, Default)]
pub(crate) struct GivenUp(Arc<Mutex<Option<(String, String)>>>);

impl GivenUp {
    pub fn take(&self, rejected_for: &str) -> Option<String> {
        let (cause, bolt) = self.0.lock().take()?;
        rejected_for.contains(&cause).then_some(bolt)
    }
}

/// What to do now with a record that failed. There will be no third way, since a spout that passed
/// over one would lose the record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Due<Id> {
    /// Emit it again, under the same id.
    Replay(Id),
    /// Reject it with this cause: it has used up its retries.
    GiveUp(Id, String),
}

/// The default has the engine's default settings.
impl<Id> Default for Retries<Id> {
    fn default() -> Self {
        Self::with(&storm_topology::config::Settings::read(&Default::default()))
    }
}

impl<Id> Retries<Id> {
    /// Takes its settings from a spout's task.
    pub fn new(context: &Context) -> Self {
        Self { given_up: context.given_up(), ..Self::with(&context.own().settings) }
    }

    /// Never gives up on a record, whatever `topology.max.retries` is.
    #[must_use]
    pub fn without_limit(self) -> Self {
        Self { max_retries: u32::MAX, ..self }
    }

    fn with(settings: &storm_topology::config::Settings) -> Self {
        Self {
            max_retries: settings.max_retries,
            capacity: MIN_CAPACITY.max(settings.max_spout_pending as usize),
            failures: Default::default(),
            given_up: GivenUp::default(),
            holds: Default::default(),
            unscheduled: Vec::new(),
            waiting: BTreeMap::new(),
            scheduled: 0,
        }
    }

    /// Whether no record waits for its replay.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.unscheduled.is_empty() && self.waiting.is_empty()
    }

    /// Whether as many records wait as may be pending, and at least 64. Emit no new ones meanwhile, or
    /// a bolt that fails everything would pull the whole input into memory.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.unscheduled.len() + self.waiting.len() >= self.capacity
    }

    /// The next record whose wait is over.
    #[inline]
    pub fn next_due(&mut self, now: Duration) -> Option<Due<Id>> {
        if self.is_empty() {
            return None;
        }
        for (delay, due) in self.unscheduled.drain(..) {
            self.scheduled += 1;
            self.waiting.insert((now + delay, self.scheduled), due);
        }
        let (due, bolt) = self.waiting.first_entry().filter(|first| first.key().0 <= now)?.remove();
        if let Due::GiveUp(_, cause) = &due {
            *self.given_up.0.lock() = bolt.map(|bolt| (cause.clone(), bolt));
        }
        Some(due)
    }
}

impl<Id: Clone + Eq + Hash> Retries<Id> {
    /// Call it from `fail`.
    pub fn failed(&mut self, id: Id, reason: &FailReason) {
        if let Some(hold) = reason.hold.take() {
            self.holds.entry(id.clone()).or_insert(hold);
        }
        if !matches!(reason.kind, FailKind::Failed | FailKind::Crashed) {
            // A bolt that fails everything at once during an outage must not make this a hot loop.
            let pause = Duration::from_secs((reason.kind == FailKind::Outage).into());
            return self.unscheduled.push((pause, (Due::Replay(id), None)));
        }
        let own = reason.terms.max_retries.filter(|_| self.max_retries < u32::MAX);
        let max_retries = own.unwrap_or(self.max_retries);
        let failures = self.failures.entry(id.clone()).or_default();
        // The record may have failed in other workers too, of which the bolt knows nothing.
        let before = *failures.successes_before.get_or_insert(reason.terms.successes.unwrap_or(0));
        let lacks_success = reason.terms.successes == Some(before);
        let is_unproven = reason.terms.is_unproven || lacks_success;
        let culprit = if is_unproven { Culprit::Unknown } else { Culprit::Record };
        if !reason.uses_retry() || !culprit.uses_retry(failures.counted, max_retries) {
            failures.free = failures.free.saturating_add(1);
            let pause = back_off(failures.free.saturating_add(5));
            return self.unscheduled.push((pause, (Due::Replay(id), None)));
        }
        failures.counted = failures.counted.saturating_add(1);
        if failures.counted <= max_retries {
            return self.unscheduled.push((back_off(failures.counted), (Due::Replay(id), None)));
        }
        self.acked(&id);
        let due = Due::GiveUp(id, gave_up(max_retries, reason));
        self.unscheduled.push((Duration::ZERO, (due, reason.component.clone())));
    }

    /// Call it from `ack`.
    #[inline]
    pub fn acked(&mut self, id: &Id) {
        if !self.failures.is_empty() {
            self.failures.remove(id);
        }
        self.release_watermark(id);
    }

    /// Lets the watermark pass a failed record.
    #[inline]
    pub(crate) fn release_watermark(&mut self, id: &Id) {
        if !self.holds.is_empty() {
            self.holds.remove(id);
        }
    }
}
