//! Gives a task its splits when it opens, and stores how far each is acked.

use storm_runtime::internal::is_local_run;
use storm_runtime::{Context, Entries, Error, FailReason, Next, Result, Spout, SpoutCollector};

use super::progress::Progress;
use super::split::Split;
use super::task::{Task, size};
use super::{FileSpoutOptions, FileStart, stdin};

/// Starts the entries that mark files whose existing lines are still being skipped. Alone, it marks
/// that the topology has started. No path holds a NUL.
const SKIPPING: &str = "\0";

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
        let (mut task, restored) = (Task::new(&self.options, context)?, context.restored());
        let files = match task.follows {
            true => task
                .logs(restored.names().filter(|name| !name.starts_with(SKIPPING)))
                .map_err(Error::fatal)?,
            false => task.paths.existing().map_err(Error::fatal)?,
        };
        for (key, path) in files {
            if task.owns(&key) {
                let position = restored.get(&key)?.filter(|_| self.options.resume);
                let is_due =
                    restored.is_empty() || restored.get(&format!("{SKIPPING}{key}"))? == Some(true);
                let is_skipping =
                    self.options.start == FileStart::Latest && is_due && path.exists();
                task.add(Split::new(key, path, position), is_skipping);
            }
        }
        if !task.follows {
            task.progress = Progress::new(|| task.turns.iter().map(|it| size(&it.split)).sum());
        }
        self.task = Some(task);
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

    fn snapshot(&mut self, entries: &mut Entries) -> Result<()> {
        let Some(Task { context, turns, finished, .. }) = &self.task else { return Ok(()) };
        if self.options.start == FileStart::Latest && context.task_index() == 0 {
            entries.put(SKIPPING, &true)?;
        }
        for turn in turns.iter().filter(|turn| turn.is_skipping) {
            entries.put(format!("{SKIPPING}{}", turn.split.key), &true)?;
        }
        let open = turns.iter().filter(|turn| !turn.is_skipping).map(|turn| &turn.split);
        for split in open.chain(finished) {
            if let Some(position) = split.position.get() {
                entries.put(&split.key, &position)?;
            }
        }
        Ok(())
    }
}

/// The same with no stored position, for standard input and `resume: false`.
pub struct Forgetful(FileSpout);

impl Forgetful {
    pub fn new(options: FileSpoutOptions) -> Self {
        let follow = options.follow && !options.is_stdin();
        Self(FileSpout::new(FileSpoutOptions { follow, ..options }))
    }
}

impl Spout for Forgetful {
    type Id = u64;

    fn open(&mut self, context: &Context) -> Result<()> {
        if !self.0.options.is_stdin() {
            return self.0.open(context);
        }
        if !is_local_run(context) {
            return Err(Error::fatal("a worker has no standard input: give `path` a file"));
        }
        let task = self.0.task.insert(Task::new(&self.0.options, context)?);
        if context.task_index() == 0 {
            *stdin::WAKER.lock() = Some(context.waker());
            task.add(Split::stdin(&task.layout), false);
        }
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
}
