//! Gives a task its positions when it opens, and stores how far each file is acked.

use std::io;

use storm_runtime::internal::is_local_run;
use storm_runtime::{
    Context, Entries, Error, FailReason, Next, Result, Spout, SpoutCollector, Value,
};

use super::position::{self, Restored};
use super::replay::replay;
use super::settings::Settings;
use super::task::Task;
use super::{FileSpoutOptions, FileStart, paths, stdin};

/// Emits the records of files as tracked tuples, and stores how far each file is acked.
///
/// Each file belongs to one task. A failed record is replayed until it has used up its retries, and
/// then rejected. So is, at once, one that cannot be read. Without `REWINDS` it stores no position,
/// as for standard input and `resume: false`.
pub struct FileSpout<const REWINDS: bool> {
    options: FileSpoutOptions,
    task: Option<Task>,
}

impl<const REWINDS: bool> FileSpout<REWINDS> {
    /// Makes one task's instance.
    pub fn new(options: FileSpoutOptions) -> Self {
        let follow = options.follow && !options.is_stdin();
        Self { options: FileSpoutOptions { follow, ..options }, task: None }
    }

    fn open_stdin(&mut self, context: &Context) -> Result<()> {
        if !is_local_run(context) {
            return Err(Error::fatal("a worker has no standard input: give `path` a file"));
        }
        let settings = Settings::new(&self.options, context)?;
        if settings.is_reader() {
            *stdin::WAKER.lock() = Some(context.waker());
        }
        self.task = Some(Task::of_stdin(context, settings));
        Ok(())
    }
}

impl<const REWINDS: bool> Spout for FileSpout<REWINDS> {
    type Id = u64;

    fn rewinds() -> bool {
        REWINDS
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        if self.options.is_stdin() {
            return self.open_stdin(context);
        }
        let settings = Settings::new(&self.options, context)?;
        let paths = &settings.paths;
        if !settings.follows {
            paths.existing().map_err(Error::fatal)?;
        } else if settings.is_reader() && !paths.is_pattern() {
            let path = paths.path(paths.written());
            match paths::regular(&path) {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    context.report_error(format_args!(
                        "waiting for {}, which does not exist",
                        path.display()
                    ));
                }
                Err(error) => context.report_error(paths::unreadable(&path, &error)),
            }
        }
        let restored = match self.options.resume {
            true => position::restore(&context.restored())?,
            false => Restored::Nothing,
        };
        if self.options.start == FileStart::Latest && matches!(restored, Restored::Nothing) {
            // Until a position is stored, a restart would skip what has been written since.
            context.request_checkpoint();
        }
        self.task = Some(Task::new(context, settings, restored).map_err(Error::fatal)?);
        Ok(())
    }

    #[inline]
    fn next(&mut self, out: &mut SpoutCollector<u64>) -> Result<Next> {
        Ok(self.task.as_mut().map_or(Next::Done, |task| task.next(out)))
    }

    #[inline]
    fn ack(&mut self, id: u64) -> Result<()> {
        if let Some(task) = &mut self.task {
            task.retries.acked(&id);
            task.unacked.ack(id);
        }
        Ok(())
    }

    fn fail(&mut self, id: u64, reason: &FailReason) -> Result<()> {
        self.task.iter_mut().for_each(|task| task.retries.failed(id, reason));
        Ok(())
    }

    fn replay(
        &mut self,
        record: &Value,
        position: &Value,
        out: &mut SpoutCollector<u64>,
    ) -> Result<()> {
        let task = self.task.as_ref().ok_or_else(|| Error::retry("it is not open"))?;
        replay(&task.settings.layout, record, position, out)
    }

    fn snapshot(&mut self, entries: &mut Entries) -> Result<()> {
        let task = self.task.as_mut().filter(|_| REWINDS);
        let Some(Task { catalog, settings, .. }) = task else { return Ok(()) };
        position::store(&catalog.positions(settings), entries)
    }
}
