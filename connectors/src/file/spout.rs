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
/// then rejected. So is, at once, one that cannot be read.
pub struct FileSpout {
    options: FileSpoutOptions,
    task: Option<Task>,
}

impl FileSpout {
    /// Makes one task's instance.
    pub fn new(options: FileSpoutOptions) -> Self {
        Self { options, task: None }
    }
}

impl Spout for FileSpout {
    type Id = u64;

    fn rewinds() -> bool {
        true
    }

    fn open(&mut self, context: &Context) -> Result<()> {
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
        let Some(Task { catalog, settings, .. }) = &mut self.task else { return Ok(()) };
        position::store(&catalog.positions(settings), entries)
    }
}

/// A file spout that stores no position, for standard input and `resume: false`.
pub struct StatelessFileSpout(FileSpout);

impl StatelessFileSpout {
    pub fn new(options: FileSpoutOptions) -> Self {
        let follow = options.follow && !options.is_stdin();
        Self(FileSpout::new(FileSpoutOptions { follow, ..options }))
    }
}

impl Spout for StatelessFileSpout {
    type Id = u64;

    fn open(&mut self, context: &Context) -> Result<()> {
        if !self.0.options.is_stdin() {
            return self.0.open(context);
        }
        if !is_local_run(context) {
            return Err(Error::fatal("a worker has no standard input: give `path` a file"));
        }
        let settings = Settings::new(&self.0.options, context)?;
        if settings.is_reader() {
            *stdin::WAKER.lock() = Some(context.waker());
        }
        self.0.task = Some(Task::of_stdin(context, settings));
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutCollector<u64>) -> Result<Next> {
        self.0.next(out)
    }

    fn ack(&mut self, id: u64) -> Result<()> {
        self.0.ack(id)
    }

    fn fail(&mut self, id: u64, reason: &FailReason) -> Result<()> {
        self.0.fail(id, reason)
    }

    fn replay(
        &mut self,
        record: &Value,
        position: &Value,
        out: &mut SpoutCollector<u64>,
    ) -> Result<()> {
        self.0.replay(record, position, out)
    }
}
