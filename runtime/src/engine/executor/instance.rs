//! The life cycle of a task's spout or bolt: it opens, backs off after errors, and is replaced.

use std::time::Duration;

use storm_topology::metrics::ExecutorState;
use storm_topology::spec::Role;

use crate::engine::clock::back_off;
use crate::engine::plan::Component;
use crate::error::guarded;
use crate::{Context, Error, ErrorKind, Result};

pub(crate) struct Instance<T> {
    context: Context,
    lifecycle: Lifecycle<T>,
    has_ever_opened: bool,
    /// How many failures there have been in a row, and the cause that they share.
    failures: u32,
    cause: Cause,
}

enum Lifecycle<T> {
    /// There is no instance, and the next step opens one.
    Unopened,
    Running(T),
    /// The task is left alone until then. It has no instance after a crash or a failed `open`.
    BackingOff {
        instance: Option<T>,
        until: Duration,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    Outage,
    Error,
}

impl<T> Instance<T> {
    pub fn new(context: Context) -> Self {
        Self {
            context,
            lifecycle: Lifecycle::Unopened,
            has_ever_opened: false,
            failures: 0,
            cause: Cause::Error,
        }
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    pub fn has_ever_opened(&self) -> bool {
        self.has_ever_opened
    }

    /// The instance, unless it has crashed or is backing off.
    #[inline]
    pub fn running(&mut self) -> Option<&mut T> {
        match &mut self.lifecycle {
            Lifecycle::Running(instance) => Some(instance),
            _ => None,
        }
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        matches!(self.lifecycle, Lifecycle::Running(_))
    }

    /// The instance, even if it is backing off.
    #[inline]
    pub fn opened(&mut self) -> Option<&mut T> {
        match &mut self.lifecycle {
            Lifecycle::Unopened => None,
            Lifecycle::Running(instance) => Some(instance),
            Lifecycle::BackingOff { instance, .. } => instance.as_mut(),
        }
    }

    pub fn is_open(&self) -> bool {
        !matches!(
            self.lifecycle,
            Lifecycle::Unopened | Lifecycle::BackingOff { instance: None, .. }
        )
    }

    /// What keeps the task from working, and until when.
    pub fn backoff_state(&self) -> Option<(ExecutorState, Duration)> {
        let Lifecycle::BackingOff { until, .. } = self.lifecycle else { return None };
        match self.cause {
            Cause::Outage => Some((ExecutorState::Outage, until)),
            Cause::Error => Some((ExecutorState::Restarting, until)),
        }
    }

    /// Ends a back-off that is over, and opens an instance if there is none. Returns whether it did.
    pub fn open_if_due(&mut self, now: Duration, open: impl FnOnce(&Context) -> Result<T>) -> bool {
        if let Lifecycle::BackingOff { instance, until } = &mut self.lifecycle
            && now >= *until
        {
            self.lifecycle = instance.take().map_or(Lifecycle::Unopened, Lifecycle::Running);
        }
        if !matches!(self.lifecycle, Lifecycle::Unopened) {
            return false;
        }
        match guarded(|| open(&self.context)) {
            Ok(instance) => {
                self.lifecycle = Lifecycle::Running(instance);
                if !std::mem::replace(&mut self.has_ever_opened, true) {
                    self.context.monitor().opened();
                }
            }
            Err(error) => self.open_failed(&error),
        }
        self.is_running()
    }

    fn open_failed(&mut self, error: &Error) {
        let problem = format!("cannot open: {error}");
        // Otherwise this would hide the error for which the worker stops.
        if !self.context.shared().is_stopping() {
            self.context.report_error(&problem);
        }
        self.retire_context();
        self.back_off(error);
        // On a cluster someone may yet mend the cause. A local run just says so and ends.
        if !self.has_ever_opened && error.kind() != ErrorKind::Outage {
            self.context.monitor().cannot_open(&problem);
            self.context.halt_local_run(&problem);
        }
    }

    /// Backs off after an error. A local run ends once the errors in a row are more than a few bad
    /// records could cause, each with its retries.
    pub fn back_off(&mut self, error: &Error) {
        let cause = if error.kind() == ErrorKind::Outage { Cause::Outage } else { Cause::Error };
        if std::mem::replace(&mut self.cause, cause) != cause {
            self.forget_failures();
        }
        if error.kind() == ErrorKind::Fatal {
            self.context.monitor().crashed();
        }
        self.failures = self.failures.saturating_add(1);
        let until = self.context.now() + back_off(self.failures);
        self.lifecycle = Lifecycle::BackingOff { instance: self.take(), until };
        let Component { spec, settings, .. } = self.context.own();
        let patience = match spec.role {
            Role::Spout => settings.max_retries,
            Role::Bolt => settings.max_retries.saturating_mul(2).saturating_add(12),
        };
        if cause == Cause::Error && self.failures > patience {
            self.context.halt_local_run(&format!("keeps failing: {error}"));
        }
    }

    /// Has the next back-off start from the shortest.
    pub fn forget_failures(&mut self) {
        self.failures = 0;
    }

    /// Cuts off the emitters of the present instance, and makes the context of the next.
    pub fn retire_context(&mut self) {
        self.context.retire();
    }

    /// Ends the instance with its close hook. Both the hook and the drop may panic.
    pub fn close(&mut self, close: impl FnOnce(&mut T) -> Result<()>) -> Result<()> {
        let Some(mut instance) = self.take() else { return Ok(()) };
        let closed = guarded(|| close(&mut instance));
        let dropped = guarded(|| {
            drop(instance);
            Ok(())
        });
        closed.and(dropped)
    }

    /// Takes the instance out, and leaves a back-off as it is.
    fn take(&mut self) -> Option<T> {
        if let Lifecycle::BackingOff { instance, .. } = &mut self.lifecycle {
            return instance.take();
        }
        match std::mem::replace(&mut self.lifecycle, Lifecycle::Unopened) {
            Lifecycle::Running(instance) => Some(instance),
            _ => None,
        }
    }
}
