//! The built-ins that stand for Java bolts which Flux's examples use.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Deserialize;
use storm_connectors::kind::{Emits, Fault, Kind, Place, Reads, Rows};
use storm_runtime::{Bolt, Collector, Result, TopologyBuilder, Tuple};

/// Writes each tuple to the worker's log, as Flux's `LogInfoBolt` does.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LogOptions {}

impl Kind for LogOptions {
    fn add(&self, id: &str, topology: &mut TopologyBuilder) -> Result<()> {
        topology.bolt(id, || Log);
        Ok(())
    }

    fn emits(&self, _: &Place<'_>) -> Result<Emits, Fault> {
        Ok(Emits::Nothing)
    }
}

/// Emits `word` and its `count` so far for each input, as Storm's `TestWordCounter` does. The counts
/// are in memory only.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunningCountOptions {}

impl Kind for RunningCountOptions {
    fn add(&self, id: &str, topology: &mut TopologyBuilder) -> Result<()> {
        topology.bolt(id, RunningCount::default);
        Ok(())
    }

    fn emits(&self, _: &Place<'_>) -> Result<Emits, Fault> {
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
        let (source, task) = (input.source_component(), input.source_task());
        tracing::info!("source: {source}:{task}, stream: {}, {input:?}", input.stream());
        Ok(())
    }
}

#[derive(Default)]
struct RunningCount(HashMap<String, i64>);

impl Bolt for RunningCount {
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
