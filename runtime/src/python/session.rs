//! One task's child, opened on the task's class, and the next one after that is lost.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::json;

use super::Python;
use super::child::{Child, Lost, Site};
use super::pickle::Request;
use super::reply::Reply;
use crate::{Context, ERRORS_STREAM, Error, ErrorKind, Result, Value, ValueRef};

/// Why a request has no reply.
pub(super) enum Fault {
    /// The child is gone, and the next request starts another.
    Lost(String),
    Other(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl Fault {
    /// The error of a task that cannot go on with another child.
    pub fn into_fatal(self) -> Error {
        match self {
            Self::Lost(why) => Error::fatal(why),
            Self::Other(error) => error,
        }
    }
}

pub(super) struct Session {
    pub python: Arc<Python>,
    pub context: Context,
    pub site: Site,
    child: Option<Child>,
}

impl Session {
    /// Starts the first child. Gives what that says of its instance too.
    pub fn open<T: DeserializeOwned>(python: Arc<Python>, context: &Context) -> Result<(Self, T)> {
        let site = Site::of(context)?;
        let mut session = Self { python, context: context.clone(), site, child: None };
        let detail = session.start()?.detail()?;
        Ok((session, detail))
    }

    fn start(&mut self) -> Result<Reply> {
        let mut child = Child::spawn(&self.python, &self.site, self.context.waker())?;
        self.context.count_cpu_of(child.pid());
        let mut request = Request::new("open");
        request.text(&self.python.class);
        request.owned(&self.python.args);
        request.owned(&Value::from_serde(&self.python.declared)?);
        request.owned(&describe(&self.context)?);
        request.value(ValueRef::Float(self.site.timeouts.call.as_secs_f64()));
        child.send(request);
        let reply = child.receive(self.site.timeouts.start, || self.context.shared().is_stopping());
        let reply = reply.map_err(|Lost(why)| Error::fatal(why))?;
        reply.report_metrics(&self.context);
        match reply.failure() {
            Some(error) if error.kind() == ErrorKind::Outage => Err(error),
            Some(error) => Err(Error::fatal(error)),
            None => {
                self.child = Some(child);
                Ok(reply)
            }
        }
    }

    /// Has a child that ended between two requests replaced, so that no row is blamed for that.
    pub fn replace_if_ended(&mut self) {
        if let Some(Err(Lost(why))) = self.child.as_mut().map(Child::check_alive) {
            self.child = None;
            self.report_replacement(&why);
        }
    }

    pub fn report_replacement(&self, why: &str) {
        self.context.monitor().crashed();
        self.context.report_error(why);
    }

    /// Does something with the child, which is started if there is none.
    pub fn with_child<T>(
        &mut self,
        act: impl FnOnce(&mut Child) -> Result<T, Lost>,
    ) -> Result<T, Fault> {
        if self.child.is_none() {
            self.start()?;
        }
        act(self.child.as_mut().expect("it has been started")).map_err(|Lost(why)| {
            self.child = None;
            Fault::Lost(why)
        })
    }

    /// Sends a request, and waits for its reply.
    pub fn call(&mut self, request: Request) -> Result<Reply, Fault> {
        let limit = self.site.timeouts.call;
        let context = self.context.clone();
        let reply = self.with_child(|child| {
            child.send(request);
            child.receive(limit, || context.shared().is_stopping())
        })?;
        reply.report_metrics(&context);
        Ok(reply)
    }

    pub fn has_child(&self) -> bool {
        self.child.is_some()
    }

    /// Calls `close`, if the child is still there, and ends it.
    pub fn close(&mut self) -> Result<()> {
        self.replace_if_ended();
        let Some(mut child) = self.child.take() else { return Ok(()) };
        child.send(Request::new("close"));
        loop {
            let reply = child.receive(self.site.timeouts.call, || false);
            let reply = reply.map_err(|Lost(why)| Error::fatal(why))?;
            // The rows that an `async` bolt still finishes are void.
            if reply.number() == 0 {
                reply.report_metrics(&self.context);
                return reply.succeeded().map(drop);
            }
        }
    }
}

/// The arguments of Python's `Context`.
fn describe(context: &Context) -> Result<Value> {
    let component = context.component();
    let outputs = component.streams().filter(|(name, _)| *name != ERRORS_STREAM);
    let outputs: serde_json::Map<_, _> =
        outputs.map(|(name, fields)| (name.into(), json!(fields))).collect();
    let inputs = component.inputs();
    let inputs: Vec<_> =
        inputs.map(|it| json!([it.component(), it.stream(), it.fields(), it.key()])).collect();
    let description = json!({
        "outputs": outputs,
        "inputs": inputs,
        "topology": context.topology_name(),
        "component": component.id(),
        "task_index": context.task_index(),
        "task_count": component.tasks().len(),
        "config": context.own().config,
        "has_event_time": context.own().timing.has_own,
    });
    Value::from_serde(&description)
}
