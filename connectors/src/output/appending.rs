//! The `file` sink that appends to one file.

use storm_runtime::internal::can_resume;
use storm_runtime::{Bolt, Collector, Context, Error, Guarantee, Result, Tuple, TwoPhase};

use super::append::Appender;
use super::append_once::AppendOnce;
use super::file::FileSinkOptions;
use super::{Batch, output_path};
use crate::by_guarantee::{CheckpointRequester, OpenSink};

/// Opens a sink that appends to one file. Under `exactly-once` it writes once a checkpoint has
/// committed.
///
/// Tasks may share a file. Lines stay whole, also after a crash. A failed write, as on a full disk,
/// is an outage: it is tried again for as long as it takes.
pub fn open(options: &FileSinkOptions, context: &Context) -> Result<OpenSink> {
    let path = output_path(&options.path);
    let failed = |error| Error::fatal(format_args!("cannot write to {}: {error}", path.display()));
    let format = options.line_format(context);
    let mut file = Appender::open(&path, &format.header()).map_err(failed)?;
    file.start_with_header().map_err(failed)?;
    tracing::info!("appending to {}", file.path().display());
    // Nobody can tell what a device or a pipe has already taken.
    let is_file = file.is_regular().map_err(failed)? && !options.is_device();
    if context.guarantee() != Guarantee::ExactlyOnce || !is_file {
        return OpenSink::new(DirectSink { file, batch: Batch(Vec::new(), format) }, context);
    }
    let sink = TwoPhase::new(AppendOnce::new(&path, format, context).map_err(failed)?);
    let mut open = OpenSink::new(sink, context)?;
    open.requester = (!can_resume(context)).then(|| CheckpointRequester::new(context));
    Ok(open)
}

/// Appends each tuple as it comes, and acks it when its line is synced to disk.
struct DirectSink {
    file: Appender,
    batch: Batch,
}

impl Bolt for DirectSink {
    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        self.batch.add(input, |lines| append(&mut self.file, lines)).map(|()| out.ack_after_flush())
    }

    fn flush(&mut self, _: &mut Collector) -> Result<()> {
        append(&mut self.file, &mut self.batch.0)
    }
}

fn append(file: &mut Appender, lines: &mut Vec<u8>) -> Result<()> {
    if !lines.is_empty() {
        file.append(lines).map_err(|error| {
            Error::outage(format_args!("cannot write to {}: {error}", file.path().display()))
        })?;
        lines.clear();
    }
    Ok(())
}
