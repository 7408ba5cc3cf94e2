//! The `stdout` sink: acks a tuple once its whole line is written.

use std::io::{self, Write};

use schemars::JsonSchema;
use serde::Deserialize;
use storm_runtime::{
    Bolt, BoltDeclarer, Collector, Context, Error, Guarantee, Result, TopologyBuilder, Tuple,
};

use super::Batch;
use crate::kind::{ArrivalOrder, Delivery, Kind, add_bolt};

/// Prints each tuple as a JSON object on a line of its own. On a cluster, that is the worker's log.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct StdoutSinkOptions {}

impl StdoutSinkOptions {
    /// Adds the sink.
    pub fn add_to<'a>(
        &self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Result<BoltDeclarer<'a>> {
        add_bolt(self, topology, id, |_| StdoutSink::default())
    }
}

impl Kind for StdoutSinkOptions {
    fn arrival_order(&self) -> ArrivalOrder {
        ArrivalOrder::PassedOn
    }

    fn delivery(&self, _: Guarantee) -> Option<Delivery> {
        Some(Delivery::Repeats("it prints each record as it comes"))
    }
}

/// Prints each tuple as a JSON object on a line of its own, and acks it once it is written. On a
/// cluster, stdout is the worker's log. A local run ends if stdout is closed.
#[derive(Debug, Default)]
struct StdoutSink {
    context: Option<Context>,
    batch: Batch,
}

impl Bolt for StdoutSink {
    fn open(&mut self, context: &Context) -> Result<()> {
        crate::file::progress::yield_to_stdout();
        self.context = Some(context.clone());
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        self.batch.add(input, |lines| print(&self.context, lines)).map(|()| out.ack_after_flush())
    }

    fn flush(&mut self, _: &mut Collector) -> Result<()> {
        print(&self.context, &mut self.batch.0)
    }
}

fn print(context: &Option<Context>, lines: &mut Vec<u8>) -> Result<()> {
    write_out(lines).map_err(|error| {
        let cause = format!("cannot write to stdout: {error}");
        // The reader has gone, as `head` does, and no wait will bring it back.
        if let (io::ErrorKind::BrokenPipe, Some(context)) = (error.kind(), context) {
            context.halt_local_run(&cause);
        }
        Error::outage(cause)
    })
}

/// Takes out of `lines` what has been written, so that another try carries on within the line.
fn write_out(lines: &mut Vec<u8>) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    while !lines.is_empty() {
        match stdout.write(lines) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => drop(lines.drain(..written)),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    stdout.flush()
}
