//! Bolts that wait on I/O: many inputs in flight at once, up to a bound, on Tokio.

use std::fmt;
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

/// A bolt whose `execute` awaits. Add it to a topology inside a [`Concurrent`].
///
/// Each task has a Tokio 1 runtime of its own, with timers and I/O. Inputs finish in any order.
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
    /// `None` stands for the input.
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
        let (stream, anchors) = (how.stream.into(), how.anchors.map(Vec::from));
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
pub struct Concurrent<B> {
    bolt: Arc<B>,
    limit: usize,
    in_flight: usize,
    /// Holds at most `limit`.
    finished: (mpsc::Sender<Finished>, mpsc::Receiver<Finished>),
    open: Option<(Runtime, Context)>,
}

struct Finished {
    input: Arc<OwnedTuple>,
    held: Held,
    outputs: Result<Vec<Output>>,
}

impl<B: AsyncBolt> Concurrent<B> {
    /// `limit` is for each task, and is at least one.
    pub fn new(bolt: B, limit: usize) -> Self {
        Self {
            bolt: Arc::new(bolt),
            limit: limit.max(1),
            in_flight: 0,
            finished: mpsc::channel(),
            open: None,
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
        let (input, held) = (Arc::new(input.to_owned()), out.hold());
        let call =
            runtime.spawn(attempt(self.bolt.clone(), input.clone(), held.clone(), context.clone()));
        let (finished, waker) = (self.finished.0.clone(), context.waker());
        runtime.spawn(async move {
            let outputs = match call.await.map_err(|error| error.try_into_panic()) {
                Ok(outputs) => outputs,
                Err(Ok(panic)) => Err(panicked(&*panic)),
                Err(Err(_cancelled)) => return,
            };
            if finished.send(Finished { input, held, outputs }).is_ok() {
                waker.wake();
            }
        });
        self.in_flight += 1;
        out.pause_input(self.in_flight >= self.limit);
        Ok(())
    }

    fn wake(&mut self, out: &mut Collector) -> Result<()> {
        let Some((_, context)) = &self.open else { return Ok(()) };
        for Finished { input, held, outputs } in self.finished.1.try_iter() {
            self.in_flight -= 1;
            match outputs {
                Ok(outputs) => {
                    for Output { stream, direct, anchors, values } in &outputs {
                        let anchors = anchors.as_deref().or(Some(held.as_ref()));
                        out.emit_with(Emit { stream, direct: *direct, anchors }, values);
                    }
                    held.ack();
                }
                Err(error) if error.kind() == ErrorKind::Reject || !held.is_tracked() => {
                    held.reject(input.to_record(), &error);
                    if error.kind() == ErrorKind::Fatal {
                        return Err(error);
                    }
                }
                Err(error) => {
                    if error.kind() != ErrorKind::Fatal {
                        context.report_error(&error);
                    }
                    held.fail(error);
                }
            }
        }
        out.pause_input(self.in_flight >= self.limit);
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

impl<B> fmt::Debug for Concurrent<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Concurrent").field("in_flight", &self.in_flight).finish_non_exhaustive()
    }
}
