//! `alert`: turns a stream of measurements into the moments at which a condition starts and ends.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use storm_runtime::{
    Bolt, Collector, Context, Emit, Keeps, Result, State, TopologyBuilder, Tuple, ValueRef,
};

use crate::expression::Expression;
use crate::fields::inputs;
use crate::kind::{Emits, Fault, Kind, Place, Reads};

/// Only keys that are firing, or on their way to it, have one.
const WATCHES: State<Watch> = State::new("watches");

/// Emits a tuple when a condition starts to hold and when it stops: the input's fields, then
/// `alert`, which is `firing` or `resolved`. What is firing survives a restart.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct AlertOptions {
    /// The [expression](expressions.md) that fires it, such as `share > 0.05`.
    pub when: String,
    /// The expression that resolves it, such as `share < 0.02`. By default, that `when` is false.
    #[serde(default)]
    pub until: Option<String>,
    /// How many tuples in a row must agree before it fires or resolves. One by default.
    #[serde(default)]
    pub after: Option<u32>,
    /// The fields whose values each have an alert of their own. With none, there is one alert.
    #[serde(default)]
    pub by: Vec<String>,
}

impl AlertOptions {
    /// Fires while `when` is true.
    pub fn new(when: impl Into<String>) -> Self {
        Self { when: when.into(), until: None, after: None, by: Vec::new() }
    }

    fn compile(&self, fields: &[String]) -> Result<(Expression, Option<Expression>), Fault> {
        let until =
            self.until.as_ref().map(|until| Expression::compile("until", None, until, fields));
        Ok((Expression::compile("when", None, &self.when, fields)?, until.transpose()?))
    }
}

impl Kind for AlertOptions {
    fn add(&self, id: &str, topology: &mut TopologyBuilder) {
        let options = self.clone();
        topology.bolt(id, move || Alert::new(options.clone()));
    }

    fn emits(&self, place: &Place<'_>) -> Result<Emits, Fault> {
        let fields = place.input_fields()?;
        self.compile(&fields)?;
        Ok(Emits::Fields([fields, vec!["alert".into()]].concat()))
    }

    fn reads(&self) -> Vec<Reads> {
        vec![Reads::Named("by", self.by.clone())]
    }

    fn key(&self) -> Option<Vec<String>> {
        Some(self.by.clone())
    }
}

/// Emits an input, with `firing` or `resolved` after its values, when its key's alert changes.
/// Declare it `keyed_by` the fields of `by`.
#[derive(Debug)]
pub struct Alert {
    options: AlertOptions,
    when: Expression,
    until: Option<Expression>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Watch {
    is_firing: bool,
    /// How many tuples in a row have called for a change.
    streak: u32,
}

impl Alert {
    /// Makes one task's instance.
    pub fn new(options: AlertOptions) -> Self {
        Self { options, when: Expression::default(), until: None }
    }
}

impl Bolt for Alert {
    fn declare(keeps: &mut Keeps) {
        keeps.state(WATCHES);
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        (self.when, self.until) = self.options.compile(inputs(context)?)?;
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let before = out.state(WATCHES).get(input)?.unwrap_or_default();
        let calls_for_change = match &self.until {
            Some(until) if before.is_firing => until.holds(input)?,
            _ => self.when.holds(input)? != before.is_firing,
        };
        let mut watch =
            Watch { streak: if calls_for_change { before.streak + 1 } else { 0 }, ..before };
        if watch.streak >= self.options.after.unwrap_or(1).max(1) {
            watch = Watch { is_firing: !before.is_firing, streak: 0 };
            let word = ValueRef::String(if watch.is_firing { "firing" } else { "resolved" });
            // A replay would find nothing to change, so checkpoints cover the alert instead.
            out.emit_with(
                Emit::default().unanchored(),
                input.values().chain([word]).collect::<Vec<_>>(),
            );
        }
        match watch {
            _ if watch == before => Ok(()),
            Watch { is_firing: false, streak: 0 } => out.state(WATCHES).delete(input).map(drop),
            _ => out.state(WATCHES).put(input, watch),
        }
    }
}
