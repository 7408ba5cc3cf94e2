//! Bolts that wait on I/O: many inputs in flight at once, up to a bound, on Tokio.
//!
//! Calls finish in any order, but their results are passed on in the order of their inputs. So a
//! newer record never overtakes an older one.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use storm_topology::layout::TaskId;
use tokio::runtime::Runtime;
use tokio::time::Instant;

use crate::engine::clock::back_off;
use crate::error::panicked;
use crate::{
    Bolt, Collector, Context, Emit, Error, ErrorKind, Held, OwnedTuple, Result, Tuple, Value,
    Values,
};

/// How long unfinished work may hold up the close of a task.
const SHUTDOWN_TIME: Duration = Duration::from_secs(1);
/// A task holds at most this many times its limit of inputs, counting those whose calls have
/// finished and wait for an earlier one.
const HELD_PER_CALL: usize = 4;

/// A bolt whose `execute` awaits. Add it to a topology inside a [`Concurrent`].
///
/// Each task has a Tokio 1 runtime of its own, with timers and I/O. Calls run at the same time, and
/// what they emit is sent in the order of their inputs.
///
/// ```
/// # use storm_runtime::*;
/// struct Lookup;
///
/// impl AsyncBolt for Lookup {
///     async fn execute(&self, input: &OwnedTuple, out: &mut AsyncCollector) -> Result<()> {
///         let address = tokio::net::lookup_host(input.get::<&str>("host")?).await?.next();
///         out.emit((address.map(|address| address.to_string()),));
///         Ok(())
///     }
/// }
///
/// # let mut topology = TopologyBuilder::new("lookups");
/// topology.bolt("lookup", || Concurrent::new(Lookup, 64)).outputs(["address"]).shuffle_grouping("hosts");
/// ```
#[allow(unused_variables)]
pub trait AsyncBolt: Send + Sync + 'static {
    /// Called once, before any input.
    fn open(&mut self, context: &Context) -> impl Future<Output = Result<()>> {
        async { Ok(()) }
    }

    /// Handles one input, with errors as in [`Bolt::execute`]. What it emits is sent once it has
    /// returned `Ok`, anchored to the input. A call that outlasts the message timeout is cancelled.
    fn execute(
        &self,
        input: &OwnedTuple,
        out: &mut AsyncCollector,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Called once, last.
    fn close(&self) -> impl Future<Output = Result<()>> {
        async { Ok(()) }
    }
}

/// Gathers what one call of [`AsyncBolt::execute`] emits.
#[derive(Debug)]
pub struct AsyncCollector {
    outputs: Vec<Output>,
    input: Held,
    /// When the call began, or last reset its timeout.
    fresh: Arc<Mutex<Instant>>,
}

#[derive(Debug)]
struct Output {
    stream: String,
    direct: Option<TaskId>,
    /// The held inputs to anchor to, or `None` for the call's own input.
    anchors: Option<Vec<Held>>,
    values: Vec<Value>,
}

impl AsyncCollector {
    /// Emits on the default stream.
    pub fn emit(&mut self, values: impl Values) {
        self.emit_with(Emit::default(), values);
    }

    /// Emits as `how` says.
    pub fn emit_with(&mut self, how: Emit<'_>, values: impl Values) {
        let stream = how.stream.into();
        let anchors = how.anchors.map(Vec::from);
        self.outputs.push(Output {
            stream,
            direct: how.direct,
            anchors,
            values: values.to_values(),
        });
    }

    /// Starts the message timeout of the input's trees again.
    pub fn reset_timeout(&self) {
        *self.fresh.lock() = Instant::now();
        self.input.reset_timeout();
    }
}

/// Runs an [`AsyncBolt`] with a bounded number of inputs in flight. At the bound, the task takes no
/// more, which passes backpressure upstream.
#[derive(derive_more::Debug)]
#[debug("Concurrent {{ in_flight: {in_flight}, .. }}")]
pub struct Concurrent<B> {
    bolt: Arc<B>,
    limit: usize,
    /// The calls that are not settled yet, in the order of their inputs.
    calls: VecDeque<Call>,
    /// The number of the first of `calls`. They are numbered in their order.
    first_call: u64,
    /// How many of `calls` are running.
    in_flight: usize,
    /// The channel of finished calls, which holds at most `limit`.
    finished: (mpsc::Sender<Finished>, mpsc::Receiver<Finished>),
    /// When the timeouts of the inputs that wait for an earlier one are next to be reset.
    next_reset: Option<Instant>,
    open: Option<(Runtime, Context)>,
}

struct Call {
    input: Arc<OwnedTuple>,
    held: Held,
    /// The call's outcome, or `None` while it runs.
    outcome: Option<Result<Vec<Output>>>,
}

struct Finished {
    number: u64,
    outcome: Result<Vec<Output>>,
}

impl<B: AsyncBolt> Concurrent<B> {
    /// `limit` is for each task, and is at least one.
    pub fn new(bolt: B, limit: usize) -> Self {
        Self {
            bolt: Arc::new(bolt),
            limit: limit.max(1),
            calls: VecDeque::new(),
            first_call: 0,
            in_flight: 0,
            finished: mpsc::channel(),
            next_reset: None,
            open: None,
        }
    }

    fn is_full(&self) -> bool {
        self.in_flight >= self.limit || self.calls.len() >= self.limit.saturating_mul(HELD_PER_CALL)
    }

    /// Has the task woken in time to reset the timeouts of inputs that wait for an earlier one.
    fn schedule_reset(&mut self) {
        if self.calls.len() > 1
            && self.next_reset.is_none()
            && let Some((runtime, context)) = &self.open
            && let Some(timeout) = context.message_timeout()
        {
            let due = *self.next_reset.insert(Instant::now() + timeout / 4);
            let waker = context.waker();
            runtime.spawn(async move {
                tokio::time::sleep_until(due).await;
                waker.wake();
            });
        }
    }
}

impl Call {
    fn settle(self, context: &Context, out: &mut Collector) {
        let Self { input, held, outcome: Some(outcome) } = self else { return };
        match outcome {
            Ok(outputs) => {
                for Output { stream, direct, anchors, values } in &outputs {
                    let anchors = anchors.as_deref().or(Some(held.as_ref()));
                    out.emit_with(Emit { stream, direct: *direct, anchors }, values);
                }
                held.ack();
            }
            Err(error) if error.kind() == ErrorKind::Reject => {
                held.reject(input.to_record(), &error)
            }
            Err(error) => {
                if error.kind() != ErrorKind::Fatal {
                    context.report_error(&error);
                }
                held.fail(error);
            }
        }
    }
}

/// Resolves once a call has gone a whole `timeout` without a reset.
async fn overdue(fresh: &Mutex<Instant>, timeout: Option<Duration>) {
    let Some(timeout) = timeout else { return std::future::pending().await };
    let due = || *fresh.lock() + timeout;
    while Instant::now() < due() {
        tokio::time::sleep_until(due()).await;
    }
}

/// Calls the bolt until it does anything but report an outage.
async fn attempt(
    bolt: Arc<impl AsyncBolt>,
    input: Arc<OwnedTuple>,
    held: Held,
    context: Context,
) -> Result<Vec<Output>> {
    let mut outages = 0u32;
    loop {
        let fresh = Arc::new(Mutex::new(Instant::now()));
        let mut out =
            AsyncCollector { outputs: Vec::new(), input: held.clone(), fresh: fresh.clone() };
        let result = tokio::select! {
            result = bolt.execute(&input, &mut out) => result,
            () = overdue(&fresh, context.message_timeout()) => {
                Err(Error::retry("the call was cancelled at the message timeout"))
            }
        };
        let is_outage = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Outage);
        context.monitor().set_outage(is_outage);
        match result {
            Err(error) if is_outage => context.report_error(error),
            result => return result.map(|()| out.outputs),
        }
        outages = outages.saturating_add(1);
        held.reset_timeout();
        tokio::time::sleep(
            back_off(outages).min(context.message_timeout().unwrap_or(Duration::MAX) / 2),
        )
        .await;
    }
}

impl<B: AsyncBolt> Bolt for Concurrent<B> {
    fn open(&mut self, context: &Context) -> Result<()> {
        let owner = context.clone();
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .on_thread_start(move || owner.monitor().cpu.add_this_thread())
            .worker_threads(1)
            .thread_name(format!("{}[async]", context.component().id()))
            .enable_all()
            .build()?;
        let bolt = Arc::get_mut(&mut self.bolt).ok_or_else(|| Error::fatal("opened twice"))?;
        runtime.block_on(async { bolt.open(context).await })?;
        self.open = Some((runtime, context.clone()));
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let (runtime, context) = self.open.as_ref().ok_or_else(|| Error::fatal("not open"))?;
        let input = Arc::new(input.to_owned());
        let held = out.hold();
        let call =
            runtime.spawn(attempt(self.bolt.clone(), input.clone(), held.clone(), context.clone()));
        let number = self.first_call + self.calls.len() as u64;
        let finished = self.finished.0.clone();
        let waker = context.waker();
        runtime.spawn(async move {
            let outcome = match call.await.map_err(|error| error.try_into_panic()) {
                Ok(outcome) => outcome,
                Err(Ok(panic)) => Err(panicked(&*panic)),
                Err(Err(_cancelled)) => return,
            };
            if finished.send(Finished { number, outcome }).is_ok() {
                waker.wake();
            }
        });
        self.calls.push_back(Call { input, held, outcome: None });
        self.in_flight += 1;
        self.schedule_reset();
        out.pause_input(self.is_full());
        Ok(())
    }

    fn wake(&mut self, out: &mut Collector) -> Result<()> {
        let Some((_, context)) = &self.open else { return Ok(()) };
        for Finished { number, outcome } in self.finished.1.try_iter() {
            self.in_flight -= 1;
            self.calls[(number - self.first_call) as usize].outcome = Some(outcome);
        }
        while let Some(call) = self.calls.pop_front_if(|call| call.outcome.is_some()) {
            self.first_call += 1;
            let has_failed =
                matches!(&call.outcome, Some(Err(error)) if error.kind() != ErrorKind::Reject);
            call.settle(context, out);
            // The engine must hear of the failure before any later output, to keep that behind it.
            if has_failed {
                context.waker().wake();
                break;
            }
        }
        if self.next_reset.take_if(|due| *due <= Instant::now()).is_some() {
            self.calls.iter().skip(1).for_each(|call| call.held.reset_timeout());
        }
        self.schedule_reset();
        out.pause_input(self.is_full());
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        let Some((runtime, context)) = self.open.take() else { return Ok(()) };
        let closed = runtime.block_on(async { self.bolt.close().await });
        runtime.shutdown_timeout(SHUTDOWN_TIME);
        context.monitor().set_outage(false);
        closed
    }
}
