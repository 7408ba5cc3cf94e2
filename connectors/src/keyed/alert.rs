//! `alert`: turns a stream of measurements into the moments at which a condition starts and ends.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use storm_runtime::{
    Bolt, BoltDeclarer, Collector, Context, Emit, Keeps, Result, State, TopologyBuilder, Tuple,
    ValueRef,
};

use crate::expression::Expression;
use crate::fields::inputs;
use crate::kind::{Emits, Fault, Kind, Place, Reads, Type, Types, add_bolt};

/// Only keys that are firing, or on their way to it, have one.
const WATCHES: State<Watch> =
    State::new("watches").merge(|watch, other| *watch = other.max(*watch));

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
    #[serde(default = "one")]
    pub after: u32,
    /// The fields whose values each have an alert of their own. With none, there is one alert.
    #[serde(default)]
    pub by: Vec<String>,
    /// The known types of its input.
    #[serde(skip)]
    input_types: Types,
}

fn one() -> u32 {
    1
}

impl AlertOptions {
    /// Fires while `when` is true.
    pub fn new(when: impl Into<String>) -> Self {
        Self {
            when: when.into(),
            until: None,
            after: one(),
            by: Vec::new(),
            input_types: Types::new(),
        }
    }

    /// Adds the bolt with its key. What is left is to group its inputs by `by`, and to name its
    /// outputs: its input's fields, then the alert.
    pub fn add_to<'a>(
        &self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Result<BoltDeclarer<'a>> {
        add_bolt(self, topology, id, Alert::new)
    }

    fn compile(&self, fields: &[String]) -> Result<(Expression, Option<Expression>), Fault> {
        let compile =
            |option, source| Expression::condition(option, source, fields, &self.input_types);
        let until = self.until.as_ref().map(|until| compile("until", until));
        Ok((compile("when", &self.when)?, until.transpose()?))
    }
}

impl Kind for AlertOptions {
    fn add(&self, id: &str, topology: &mut TopologyBuilder) -> Result<()> {
        self.add_to(topology, id).map(drop)
    }

    fn emits(&self, place: &Place<'_>) -> Result<Emits, Fault> {
        let fields = place.input_fields()?;
        self.compile(&fields)?;
        Ok(Emits::Fields([fields, vec!["alert".into()]].concat()))
    }

    fn apply_types(&mut self, place: &Place<'_>, inputs: &[Types]) -> Result<Types, Fault> {
        self.input_types = Type::common(inputs);
        self.compile(&place.input_fields()?)?;
        Ok(self.input_types.clone().into_iter().chain([("alert".into(), Type::Text)]).collect())
    }

    fn check(&self) -> Result<(), Fault> {
        match self.after {
            0 => Err(Fault::at("after", "it must be at least 1", "leave it out")),
            _ => Ok(()),
        }
    }

    fn reads(&self) -> Vec<Reads> {
        vec![Reads::Named("by", self.by.clone())]
    }

    fn key(&self) -> Option<Vec<String>> {
        Some(self.by.clone())
    }
}

/// Emits an input, with `firing` or `resolved` after its values, when its key's alert changes.
#[derive(Debug)]
pub struct Alert {
    options: AlertOptions,
    when: Expression,
    until: Option<Expression>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
        if watch.streak >= self.options.after {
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
