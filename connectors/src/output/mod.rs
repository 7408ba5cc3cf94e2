//! The sinks that write tuples to files, to a bucket and to standard output.

mod append;
mod append_once;
mod appending;
pub mod column_type;
mod destination;
mod draft;
mod encoder;
pub mod file;
mod journal;
pub mod lines;
mod parts;
mod parts_v1;
pub mod stdout;
pub mod template;

use std::path::{Path, PathBuf};

use storm_runtime::internal::OUTPUT_DIR_ENV;
use storm_runtime::{Context, Result, Tuple};

use self::lines::LineFormat;

/// A batch of this size is written without waiting for the runtime's flush.
const BATCH_BYTES: usize = 1 << 20;

fn output_path(path: &Path) -> PathBuf {
    PathBuf::from(std::env::var_os(OUTPUT_DIR_ENV).unwrap_or_default()).join(path)
}

/// The name of the folder in which a component stages its output.
fn stage_owner(context: &Context) -> String {
    let copy = crate::copy::suffix(context);
    format!("{}.{}{copy}", context.topology_name(), context.component().id())
}

/// Lines that are yet to be written.
#[derive(Debug, Default)]
struct Batch(Vec<u8>, LineFormat);

impl Batch {
    /// Adds a line. A full batch is first given to `write`, so that after an outage the input can
    /// be executed again.
    fn add(
        &mut self,
        input: &Tuple<'_>,
        write: impl FnOnce(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let batch = &mut self.0;
        if batch.len() >= BATCH_BYTES {
            write(batch)?;
        }
        self.1.write(input, batch);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use storm_runtime::testing::BoltHarness;
    use storm_runtime::{Bolt, Collector};

    use super::*;

    /// Never flushes, and emits the size of each write.
    struct Sink(Batch);

    impl Bolt for Sink {
        fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
            self.0.add(input, |lines| {
                out.emit((std::mem::take(lines).len() as i64,));
                Ok(())
            })
        }
    }

    #[test]
    fn a_full_batch_is_written_before_it_takes_another_line() {
        const MIB: i64 = 1 << 20;
        let mut sink = BoltHarness::new(|| Sink(Batch::default())).outputs(["bytes"]);
        let mut add = |line_bytes: i64| {
            sink.execute(("x".repeat(line_bytes as usize - "{\"value\":\"\"}\n".len()),));
            sink.drain()
        };
        assert!(add(MIB - 1).is_empty() && add(100).is_empty());
        assert_eq!(add(MIB), [(MIB + 99,)]);
        assert_eq!(add(100), [(MIB,)]);
    }
}
