//! `alert`: turns a stream of measurements into the moments at which a condition starts and ends.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use storm_runtime::internal::NONE;
use storm_runtime::{
    Bolt, BoltDeclarer, Collector, Context, Emit, Keeps, Key, Result, Row, State, Timestamp,
    TopologyBuilder, Tuple, Value, ValueRef, Values,
};

use crate::expression::Expression;
use crate::fields::{inputs, map};
use crate::kind::{Emits, Kind, OptionError, Place, Reads, Rows, Type, Types, Use, Uses, add_bolt};
use crate::options::with_defaults;

/// For this many microseconds of event time, an alert remembers the window that resolved it.
const CORRECTION_SPAN: i64 = 24 * 3600 * 1_000_000;

/// The state of each key that is firing, on its way to firing, or lately resolved.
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
    /// The fields or paths whose values each have an alert of their own. With none, there is one.
    #[serde(default)]
    pub by: Vec<String>,
    /// Behind a `window` with the same key, the field that tells which window a row is about:
    /// `window_start` by default. A row about the latest window replaces the one before it, and
    /// one about an earlier window cannot undo a later.
    pub time: Option<String>,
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
        with_defaults(json!({ "when": when.into() }))
    }

    /// Adds the bolt with its key. What is left is to group its inputs by `by`, and to name its
    /// outputs: its input's fields, then the alert.
    pub fn add_to<'a>(
        &self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Result<BoltDeclarer<'a>> {
        Ok(add_bolt(self, topology, id, Alert::new)?
            .state_depends_on("when", spelling(&self.when))
            .state_depends_on("until", spelling(self.until.as_deref().unwrap_or(NONE)))
            .state_depends_on("time", self.time.as_deref().unwrap_or(NONE)))
    }

    fn compile(&self, fields: &[String]) -> Result<(Expression, Option<Expression>), OptionError> {
        let compile =
            |option, source| Expression::condition(option, source, fields, &self.input_types);
        let until = self.until.as_ref().map(|until| compile("until", until));
        Ok((compile("when", &self.when)?, until.transpose()?))
    }
}

/// An expression without the spaces that mean nothing. Checkpoints store it, so it must not change.
fn spelling(source: &str) -> String {
    let is_in_word = |it: char| it.is_alphanumeric() || it == '_';
    let mut spelt = String::new();
    let mut open_quote = None;
    let mut follows_space = false;
    let mut characters = source.chars();
    while let Some(character) = characters.next() {
        if open_quote.is_none() && character.is_whitespace() {
            follows_space = true;
            continue;
        }
        if std::mem::take(&mut follows_space)
            && is_in_word(character)
            && spelt.ends_with(is_in_word)
        {
            spelt.push(' ');
        }
        spelt.push(character);
        match (open_quote, character) {
            (None, '"' | '\'') => open_quote = Some(character),
            (Some(_), '\\') => spelt.extend(characters.next()),
            (Some(quote), _) if quote == character => open_quote = None,
            _ => {}
        }
    }
    spelt
}

impl Kind for AlertOptions {
    fn is_chainable(&self) -> bool {
        true
    }

    fn emits(&self, place: &Place<'_>) -> Result<Emits, OptionError> {
        let fields = place.input_fields()?;
        self.compile(&fields)?;
        Ok(Emits::Fields([fields, vec!["alert".into()]].concat()))
    }

    fn apply_types(&mut self, place: &Place<'_>, inputs: &[Types]) -> Result<Types, OptionError> {
        self.input_types = Type::common(inputs);
        self.compile(&place.input_fields()?)?;
        Ok(self.input_types.clone().into_iter().chain([("alert".into(), Type::Text)]).collect())
    }

    fn apply_uses(&mut self, place: &Place<'_>, later: &Uses) -> Uses {
        let mut uses = later.clone();
        if let Ok((when, until)) = place.input_fields().and_then(|fields| self.compile(&fields)) {
            until.iter().chain([&when]).for_each(|it| Use::record_all(&it.uses, &mut uses));
        }
        uses
    }

    fn check(&self) -> Result<(), OptionError> {
        match self.after {
            0 => Err(OptionError::at("after", "it must be at least 1", "leave it out")),
            _ => Ok(()),
        }
    }

    fn reads(&self) -> Vec<Reads> {
        vec![
            Reads::Paths("by", self.by.clone()),
            Reads::Named("time", self.time.iter().cloned().collect()),
        ]
    }

    fn key(&self) -> Option<Vec<String>> {
        Some(self.by.clone())
    }

    fn copies(&self, field: &str) -> Option<String> {
        (field != "alert").then(|| field.into())
    }

    fn rows(&self) -> Rows {
        Rows::Watched { has_streaks: self.after > 1 }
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
    /// With `time`: the latest window that has mattered, and the streak before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    latest: Option<(i64, u32)>,
}

impl Watch {
    /// What a tuple about the window `at` follows on, unless a later window has overtaken it. A
    /// window past `horizon` came from a wrong clock, and overtakes none.
    fn before(self, at: Option<i64>, horizon: i64) -> Option<Self> {
        let Some((at, (latest, streak))) = at.zip(self.latest) else { return Some(self) };
        match at - latest {
            0 => Some(Self { streak, ..self }),
            ..0 if latest <= horizon => None,
            1..=CORRECTION_SPAN => Some(self),
            _ => Some(Self { latest: None, ..self }),
        }
    }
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
        let time = |field| input.lend(|values| Row::new(input.fields(), values).time(field));
        let at = self.options.time.as_deref().map(time).transpose()?.map(Timestamp::unix_micros);
        let stored = out.state(WATCHES).get(input)?.unwrap_or_default();
        let now = out.watermark().unwrap_or(out.wall_time()).unix_micros();
        let Some(before) = stored.before(at, now + CORRECTION_SPAN) else { return Ok(()) };
        let calls_for_change = match &mut self.until {
            Some(until) if before.is_firing => until.holds(input)?,
            _ => self.when.holds(input)? != before.is_firing,
        };
        let mut watch =
            Watch { streak: if calls_for_change { before.streak + 1 } else { 0 }, ..before };
        if calls_for_change || before.is_firing || before.streak > 0 {
            watch.latest = at.map(|at| (at, before.streak));
        }
        if watch.streak >= self.options.after {
            watch = Watch { is_firing: !before.is_firing, streak: 0, latest: at.map(|at| (at, 0)) };
            let word = ValueRef::String(if watch.is_firing { "firing" } else { "resolved" });
            // A replay would find nothing to change, so checkpoints cover the alert instead.
            out.emit_with(
                Emit::default().unanchored(),
                input.values().chain([word]).collect::<Vec<_>>(),
            );
        }
        match watch {
            _ if watch == stored => Ok(()),
            Watch { is_firing: false, streak: 0, latest: None } => {
                out.state(WATCHES).delete(input).map(drop)
            }
            _ => out.state(WATCHES).put(input, watch),
        }
    }

    fn describe(&mut self, key: &Key, out: &mut Collector) -> Result<Option<Value>> {
        let shown = |watch: &Watch| {
            map([("firing", watch.is_firing.into()), ("streak", Value::Int(watch.streak.into()))])
        };
        Ok(Some(out.state(WATCHES).read(key, shown)?.unwrap_or_default()))
    }
}
