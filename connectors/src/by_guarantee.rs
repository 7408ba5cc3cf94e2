//! A sink that picks its way of writing as it opens, since a topology's default guarantee is known
//! only once all of its components have been added.

use std::time::Duration;

use storm_runtime::internal::keep_output;
use storm_runtime::{Bolt, Collector, Context, Entries, Error, Keeps, Result, Tuple};

/// The sink that was picked, once it is open.
pub struct OpenSink {
    sink: Box<dyn Bolt>,
    pub requester: Option<CheckpointRequester>,
}

impl OpenSink {
    pub fn new(mut sink: impl Bolt + 'static, context: &Context) -> Result<Self> {
        sink.open(context)?;
        Ok(Self { sink: Box::new(sink), requester: None })
    }
}

/// Picks a sink for the topology's guarantee, and opens it.
type Pick<Options> = fn(&Options, &Context) -> Result<OpenSink>;

pub struct ByGuarantee<Options> {
    options: Options,
    pick: Pick<Options>,
    open: Option<OpenSink>,
}

impl<Options> ByGuarantee<Options> {
    pub fn new(options: Options, pick: Pick<Options>) -> Self {
        Self { options, pick, open: None }
    }

    fn sink(&mut self) -> Result<&mut Box<dyn Bolt>> {
        self.open.as_mut().map(|open| &mut open.sink).ok_or_else(|| Error::fatal("not open"))
    }

    fn tell_requester(&mut self, event: impl FnOnce(&mut CheckpointRequester)) {
        if let Some(OpenSink { requester: Some(requester), .. }) = &mut self.open {
            event(requester);
        }
    }
}

impl<Options: 'static> Bolt for ByGuarantee<Options> {
    fn declare(keeps: &mut Keeps) {
        keep_output(keeps);
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.open = Some((self.pick)(&self.options, context)?);
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        self.sink()?.execute(input, out)
    }

    fn flush(&mut self, out: &mut Collector) -> Result<()> {
        self.tell_requester(|requester| requester.has_lines = true);
        self.sink()?.flush(out)
    }

    fn tick(&mut self, out: &mut Collector) -> Result<()> {
        self.tell_requester(|requester| requester.tick());
        self.sink()?.tick(out)
    }

    fn wake(&mut self, out: &mut Collector) -> Result<()> {
        self.sink()?.wake(out)
    }

    fn finish(&mut self, out: &mut Collector) -> Result<()> {
        self.sink()?.finish(out)
    }

    fn snapshot(&mut self, entries: &mut Entries, out: &mut Collector) -> Result<()> {
        self.tell_requester(CheckpointRequester::snapshot);
        self.sink()?.snapshot(entries, out)
    }

    fn committed(&mut self, checkpoint: u64) -> Result<()> {
        self.sink()?.committed(checkpoint)?;
        self.tell_requester(CheckpointRequester::committed);
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        self.open.as_mut().map_or(Ok(()), |open| open.sink.close())
    }
}

/// Asks for checkpoints ahead of their interval, in a run that keeps none, so that lines show soon.
pub struct CheckpointRequester {
    context: Context,
    /// Whether the sink has had input since its last snapshot.
    has_lines: bool,
    snapshot_at: Duration,
    /// No checkpoint is asked for before this time.
    rests_until: Duration,
}

impl CheckpointRequester {
    const TICK: Duration = Duration::from_millis(50);
    /// After a checkpoint it rests this many times as long as that took, so that they cost little.
    const REST: u32 = 10;

    pub fn new(context: &Context) -> Self {
        context.tick_every(Self::TICK);
        Self {
            context: context.clone(),
            has_lines: false,
            snapshot_at: Duration::ZERO,
            rests_until: Duration::ZERO,
        }
    }

    fn tick(&self) {
        if self.has_lines && self.context.now() >= self.rests_until {
            self.context.request_checkpoint();
        }
    }

    fn snapshot(&mut self) {
        self.has_lines = false;
        self.snapshot_at = self.context.now();
        self.rests_until = Duration::MAX;
    }

    fn committed(&mut self) {
        let now = self.context.now();
        self.rests_until = now + (now - self.snapshot_at) * Self::REST;
    }
}
