//! Small spouts and bolts that the tests are made of.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use storm_runtime::*;

pub const TIMEOUT: Duration = Duration::from_secs(30);
pub const SECOND: Duration = Duration::from_secs(1);

/// A list that components on any thread add to.
pub struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Clone> Log<T> {
    pub fn push(&self, item: T) {
        self.0.lock().unwrap().push(item);
    }

    pub fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }

    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    pub fn len(&self) -> usize {
        self.0.lock().unwrap().len()
    }
}

/// Emits the numbers below `end`, tracked, and replays those that fail.
#[derive(Default)]
pub struct Numbers {
    next: i64,
    end: i64,
    retries: Retries<i64>,
    fate: Fate,
}

/// What a [`Numbers`] spout has been told.
#[derive(Clone, Default)]
pub struct Fate {
    pub acked: Log<i64>,
    pub failed: Log<(i64, FailReason)>,
}

impl Fate {
    pub fn fail_kinds(&self) -> Vec<(i64, FailKind)> {
        self.failed.all().into_iter().map(|(n, reason)| (n, reason.kind)).collect()
    }
}

/// A topology with a [`Numbers`] spout called `numbers`, whose field is `n`.
pub fn numbers(end: i64) -> (TopologyBuilder, Fate) {
    let mut topology = TopologyBuilder::new("test");
    let fate = Fate::default();
    let shared = fate.clone();
    topology
        .spout("numbers", move || Numbers { end, fate: shared.clone(), ..Numbers::default() })
        .outputs(["n"]);
    (topology, fate)
}

impl Spout for Numbers {
    type Id = i64;

    fn open(&mut self, context: &Context) -> Result<()> {
        self.retries = Retries::new(context);
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutCollector<i64>) -> Result<Next> {
        match self.retries.next_due(out.now()) {
            Some(Due::Replay(n)) => out.emit_tracked(n, (n,)),
            Some(Due::GiveUp(n, cause)) => out.reject(n.into(), cause),
            None if self.next < self.end && !self.retries.is_full() => {
                out.emit_tracked(self.next, (self.next,));
                self.next += 1;
            }
            None if self.retries.is_empty() => return Ok(Next::Done),
            None => return Ok(Next::Idle),
        }
        Ok(Next::More)
    }

    fn ack(&mut self, n: i64) -> Result<()> {
        self.retries.acked(&n);
        self.fate.acked.push(n);
        Ok(())
    }

    fn fail(&mut self, n: i64, reason: &FailReason) -> Result<()> {
        self.retries.failed(n, reason);
        self.fate.failed.push((n, reason.clone()));
        Ok(())
    }
}

pub struct FnBolt<F>(F, Option<Context>);

/// A bolt factory from a closure. Each task gets its own clone of it.
pub fn bolt<F>(execute: F) -> impl Fn() -> FnBolt<F> + Send + Sync + 'static
where
    F: FnMut(&Tuple<'_>, &mut Collector, &Context) -> Result<()> + Clone + Send + Sync + 'static,
{
    move || FnBolt(execute.clone(), None)
}

impl<F: FnMut(&Tuple<'_>, &mut Collector, &Context) -> Result<()> + 'static> Bolt for FnBolt<F> {
    fn open(&mut self, context: &Context) -> Result<()> {
        self.1 = Some(context.clone());
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        self.0(input, out, self.1.as_ref().unwrap())
    }
}

pub struct Pass;

impl Bolt for Pass {
    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        out.emit(input);
        Ok(())
    }
}

/// Adds a bolt that holds every input, and returns the handles.
pub fn holder(topology: &mut TopologyBuilder, id: &str, source: &str) -> Log<Held> {
    let held = Log::default();
    let shared = held.clone();
    let hold = bolt(move |_, out, _| {
        shared.push(out.hold());
        Ok(())
    });
    topology.bolt(id, hold).shuffle_grouping(source);
    held
}

/// Adds a bolt that notes each input's first value, with the index of the task that got it.
pub fn recorder<'a>(
    topology: &'a mut TopologyBuilder,
    id: &str,
    seen: &Log<(usize, i64)>,
) -> BoltDeclarer<'a> {
    let seen = seen.clone();
    topology.bolt(
        id,
        bolt(move |input, _, context| {
            seen.push((context.task_index(), input.get(0)?));
            Ok(())
        }),
    )
}

pub fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

/// Waits for something that other threads bring about.
#[track_caller]
pub fn wait_until(condition: impl Fn() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < 120 * SECOND, "the condition never came true");
        std::thread::sleep(Duration::from_millis(2));
    }
}
