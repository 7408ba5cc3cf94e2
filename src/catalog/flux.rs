//! The built-ins that stand for Java bolts which Flux's examples use.

use std::collections::HashMap;

use storm_runtime::{Bolt, Collector, Result, Tuple};

/// Flux's `LogInfoBolt`.
pub struct Log;

impl Bolt for Log {
    fn execute(&mut self, input: &Tuple<'_>, _: &mut Collector) -> Result<()> {
        let (source, task) = (input.source_component(), input.source_task());
        tracing::info!("source: {source}:{task}, stream: {}, {input:?}", input.stream());
        Ok(())
    }
}

/// Storm's `TestWordCounter`.
#[derive(Default)]
pub struct RunningCount(HashMap<String, i64>);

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
