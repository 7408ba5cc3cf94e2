//! The built-ins that stand for Java bolts which Flux's examples use.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Deserialize;
use storm_connectors::kind::{Emits, Input, Kind, OptionError, Place, Reads, Rows};
use storm_runtime::{Bolt, Collector, Keeps, Result, State, TopologyBuilder, Tuple, ValueRef};
use storm_topology::spec::{ComponentSpec, Grouping};

const RUNNING_COUNT: &str = "running-count";

/// Writes each tuple to the worker's log, as Flux's `LogInfoBolt` does.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LogOptions {}

impl Kind for LogOptions {}

impl LogOptions {
    pub fn add_to(&self, topology: &mut TopologyBuilder, id: &str) -> Result<()> {
        topology.bolt(id, || Log);
        Ok(())
    }
}

/// Emits `word` and its `count` so far for each input, as Storm's `TestWordCounter` does. The counts
/// are managed state.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunningCountOptions {}

impl RunningCountOptions {
    pub fn add_to(&self, topology: &mut TopologyBuilder, id: &str) -> Result<()> {
        topology.bolt(id, || RunningCount);
        Ok(())
    }
}

impl Kind for RunningCountOptions {
    fn emits(&self, _: &Place<'_>) -> Result<Emits, OptionError> {
        Emits::fields(&["word", "count"])
    }

    fn reads(&self) -> Vec<Reads> {
        vec![Reads::FirstField]
    }

    fn rows(&self) -> Rows {
        Rows::Counted
    }
}

struct Log;

impl Bolt for Log {
    fn execute(&mut self, input: &Tuple<'_>, _: &mut Collector) -> Result<()> {
        let source = input.source_component();
        let task = input.source_task();
        tracing::info!("source: {source}:{task}, stream: {}, {input:?}", input.stream());
        Ok(())
    }
}

fn is_running_count(component: &ComponentSpec) -> bool {
    component.builtin.as_ref().is_some_and(|builtin| builtin.kind == RUNNING_COUNT)
}

/// Makes each input's first field the key of a `running-count`, whatever that input calls it.
pub fn group_by_word(bolt: &mut ComponentSpec, inputs: &[Input]) {
    if !is_running_count(bolt) {
        return;
    }
    for (input, Input { fields, .. }) in bolt.inputs.iter_mut().zip(inputs) {
        let Some(word) = fields.first() else { continue };
        match &input.grouping {
            Grouping::Direct | Grouping::Custom => bolt.keyed_by = Some(vec![word.clone()]),
            // Validation reports the unknown field.
            grouping if !grouping.fields().iter().all(|field| fields.contains(field)) => {}
            _ => input.grouping = Grouping::Fields(vec![word.clone()]),
        }
    }
}

/// Whether the component is a `running-count` in a bundle of release 0.1.0. The cluster has
/// recorded that it keeps nothing, so it counts in memory until the topology is updated.
pub fn counts_in_memory(component: &ComponentSpec) -> bool {
    is_running_count(component) && component.keeps.is_empty()
}

const COUNTS: State<i64> = State::new("counts");

struct RunningCount;

impl Bolt for RunningCount {
    fn declare(keeps: &mut Keeps) {
        keeps.state(COUNTS);
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let word: ValueRef<'_> = input.get(0)?;
        let count = out.state(COUNTS).update(input, |count| {
            *count += 1;
            *count
        })?;
        out.emit((word, count));
        Ok(())
    }
}

#[derive(Default)]
pub struct CountInMemory(HashMap<String, i64>);

impl Bolt for CountInMemory {
    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let word: &str = input.get(0)?;
        let count = match self.0.get_mut(word) {
            Some(count) => count,
            None => self.0.entry(word.into()).or_default(),
        };
        *count += 1;
        out.emit((word, *count));
        Ok(())
    }
}
