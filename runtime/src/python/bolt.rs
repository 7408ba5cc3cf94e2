//! A bolt in Python, as its executor sees it.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::Python;
use super::batches::Batches;
use super::concurrent::Calls;
use super::session::Session;
use super::state::States;
use super::task::Task;
use crate::bolt::Batching;
use crate::{Bolt, Collector, Context, Error, Key, Result, Timer, Tuple, Value};

/// How often a class with a `tick` has that called, if neither it nor the config says.
const DEFAULT_TICK: Duration = Duration::from_secs(1);

pub(super) struct PythonBolt {
    python: Arc<Python>,
    states: States,
    open: Option<Open>,
}

struct Open {
    task: Task,
    hooks: Hooks,
    rows: Rows,
}

/// What the child says of its instance.
#[derive(Deserialize)]
struct Hooks {
    tick: bool,
    finish: bool,
    tick_micros: Option<u64>,
    /// How many rows it may work on at once, if its `process` is `async`.
    concurrency: Option<u32>,
}

/// How rows get to the child.
enum Rows {
    Batches(Box<Batches>),
    Calls(Calls),
}

impl PythonBolt {
    pub fn new(python: Arc<Python>, states: States) -> Self {
        Self { python, states, open: None }
    }

    #[inline]
    fn opened(&mut self) -> Result<&mut Open> {
        self.open.as_mut().ok_or_else(|| Error::fatal("not open"))
    }
}

impl Open {
    /// Calls a hook once no row is with the child, since both may change the same state.
    fn call(&mut self, hook: &str, out: &mut Collector) -> Result<()> {
        if let Rows::Calls(calls) = &mut self.rows {
            calls.drain(&mut self.task, out)?;
        }
        self.task.hook(hook, out)
    }
}

impl Bolt for PythonBolt {
    fn describe(&mut self, key: &Key, out: &mut Collector) -> Result<Option<Value>> {
        self.states.describe(key, out).map(Some)
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.states.end_migration();
        let (session, hooks): (_, Hooks) = Session::open(self.python.clone(), context)?;
        if hooks.tick {
            let own = hooks.tick_micros.map(Duration::from_micros);
            context.tick_every(own.or(context.tick_interval()).unwrap_or(DEFAULT_TICK));
        }
        let rows = match hooks.concurrency {
            Some(own) => Rows::Calls(Calls::new(self.python.concurrency.unwrap_or(own) as usize)),
            None => Rows::Batches(Box::new(Batches::new())),
        };
        self.open = Some(Open { task: Task::new(session, self.states.clone()), hooks, rows });
        Ok(())
    }

    #[inline]
    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let Open { task, rows, .. } = self.opened()?;
        match rows {
            Rows::Batches(batches) => batches.execute(task, input, out),
            Rows::Calls(calls) => calls.execute(task, input, out),
        }
    }

    fn wake(&mut self, out: &mut Collector) -> Result<()> {
        match self.opened()? {
            Open { task, rows: Rows::Calls(calls), .. } => calls.serve(task, Duration::ZERO, out),
            _ => Ok(()),
        }
    }

    fn flush(&mut self, out: &mut Collector) -> Result<()> {
        if let Rows::Batches(batches) = &mut self.opened()?.rows {
            batches.flush(out);
        }
        Ok(())
    }

    fn timer(&mut self, key: &Key, timer: Timer, out: &mut Collector) -> Result<()> {
        let Open { task, rows, .. } = self.opened()?;
        let Rows::Calls(calls) = rows else { return task.timer(key, timer, out) };
        let result = if calls.is_empty() {
            task.timer(key, timer, out)
        } else {
            // The rows that came before the timer may yet cancel it, or set an earlier one.
            out.set_timer(key, timer)?;
            calls.drain(task, out)
        };
        // A new row would hold the next timer up again. The wake resumes the input.
        out.pause_input(true);
        task.session.context.waker().wake();
        result
    }

    fn tick(&mut self, out: &mut Collector) -> Result<()> {
        let open = self.opened()?;
        if open.hooks.tick { open.call("tick", out) } else { Ok(()) }
    }

    fn finish(&mut self, out: &mut Collector) -> Result<()> {
        let open = self.opened()?;
        if open.hooks.finish { open.call("finish", out) } else { Ok(()) }
    }

    fn close(&mut self) -> Result<()> {
        let Some(Open { mut task, .. }) = self.open.take() else { return Ok(()) };
        task.session.context.monitor().set_outage(false);
        task.session.close()
    }

    fn as_batching(&mut self) -> Option<&mut dyn Batching> {
        let takes_batches = matches!(self.open, Some(Open { rows: Rows::Batches(_), .. }));
        if takes_batches { Some(self) } else { None }
    }
}

impl Batching for PythonBolt {
    fn limit(&self) -> usize {
        match &self.open {
            Some(Open { rows: Rows::Batches(batches), .. }) => batches.limit(),
            _ => 0,
        }
    }

    fn prepare(&mut self, inputs: &[Tuple<'_>], out: &mut Collector) -> usize {
        match &mut self.open {
            Some(Open { task, rows: Rows::Batches(it), .. }) => it.prepare(task, inputs, out),
            _ => 0,
        }
    }
}
