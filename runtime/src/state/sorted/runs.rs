//! The runs of one state of one task, and the merges that are under way among them.

use std::iter::successors;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, TryRecvError};

use storm_topology::checkpoint::Layout;

use super::format::{Span, filter_hash, head_of};
use super::merge::{self, Job, Progress};
use super::run::parts_from;
use super::{Part, RunWriter, Scan, Size, Storage, malformed};
use crate::state::memory::Need;
use crate::state::record::Expiry;
use crate::{Error, Result};

/// The most threads that merge in one worker.
const MAX_MERGING: usize = 3;
/// A task with more runs than this that wait for a thread merges the newest itself, which slows its input.
const MAX_WAITING_RUNS: usize = 32;
/// The wait after a merge has failed.
const RETRY_MS: u64 = 10_000;

/// All that a checkpoint lists of one state of one task.
#[derive(Clone)]
pub(crate) struct Listing {
    pub layout: Layout,
    /// The runs, oldest first.
    pub runs: Vec<Vec<Part>>,
    /// No item of a list has a higher number.
    pub pushed: u64,
}

pub(crate) struct Runs {
    storage: Arc<Storage>,
    layout: Layout,
    groups: (u32, u32),
    /// The oldest comes first.
    runs: Vec<Run>,
    merges: Vec<Merge>,
    merges_begun: u64,
    merge_not_before_ms: u64,
    /// The number of the last item that was pushed to a list.
    pub pushed: u64,
    block: Vec<u8>,
}

struct Run {
    parts: Vec<Part>,
    /// The merge that the run takes part in. Its output comes just before its inputs.
    merge: Option<u64>,
}

struct Merge {
    id: u64,
    progress: Receiver<Progress>,
}

enum Runner {
    Task,
    Thread(MergePermit),
}

impl Run {
    fn size(&self) -> Size {
        self.parts.iter().map(|part| part.size).sum()
    }
}

impl Runs {
    pub fn new(storage: &Arc<Storage>, layout: Layout, groups: &Range<u32>) -> Self {
        Self {
            storage: storage.clone(),
            layout,
            groups: (groups.start, groups.end.saturating_sub(1)),
            runs: Vec::new(),
            merges: Vec::new(),
            merges_begun: 0,
            merge_not_before_ms: 0,
            pushed: 0,
            block: Vec::new(),
        }
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    pub fn size(&self) -> Size {
        self.runs.iter().map(Run::size).sum()
    }

    pub fn listing(&self) -> Listing {
        let runs = self.runs.iter().map(|run| run.parts.clone()).filter(|it| !it.is_empty());
        Listing { layout: self.layout, runs: runs.collect(), pushed: self.pushed }
    }

    /// A key's value.
    pub fn get(&mut self, key: &[u8]) -> Result<Option<&[u8]>> {
        let head = head_of(key);
        let hash = filter_hash(self.layout, key);
        for (age, run) in self.runs.iter().enumerate().rev() {
            let part = parts_from(&run.parts, key)?.first();
            let Some(Part { segment, .. }) = part.filter(|it| it.heads.0 <= head) else { continue };
            if !segment.may_hold(hash, need_of(age))? {
                continue;
            }
            let index = segment.index()?;
            let Some(frame) = index.block_for(key).and_then(|it| index.frame_of(it)) else {
                continue;
            };
            segment.read_frame(frame, &mut self.block)?;
            if let Some(found) = find(&self.block, head, key)? {
                return Ok(found.value(&self.block));
            }
        }
        Ok(None)
    }

    /// Reads from a key to the end of a head.
    pub fn scan(&self, from: &[u8], last_head: u64) -> Result<Scan> {
        let mut runs = Vec::new();
        for (age, run) in self.runs.iter().enumerate() {
            let is_one_head = self.layout != Layout::Timers && head_of(from) == last_head;
            let may_hold = match parts_from(&run.parts, from)?.first() {
                Some(part) if part.heads.0 > last_head => false,
                Some(part) if is_one_head => part.segment.may_hold(last_head, need_of(age))?,
                part => part.is_some(),
            };
            runs.extend(may_hold.then_some(run.parts.as_slice()));
        }
        Scan::new(self.layout, runs.into_iter(), from, last_head)
    }

    /// Reads from the start, but only the newest run unless all files are here.
    pub fn sample(&self) -> Result<Scan> {
        let are_local = self.parts().all(|part| part.segment.is_local());
        let first = if are_local { 0 } else { self.runs.len().saturating_sub(1) };
        let runs = self.runs[first..].iter().map(|run| run.parts.as_slice());
        Scan::new(self.layout, runs, &[], u64::MAX)
    }

    pub fn writer(&self) -> RunWriter {
        RunWriter::new(&self.storage, self.layout, self.groups)
    }

    /// Adds the newest run.
    pub fn push(&mut self, parts: Vec<Part>) {
        if !parts.is_empty() {
            self.runs.push(Run { parts, merge: None });
        }
    }

    pub fn clear(&mut self) {
        self.merges.clear();
        self.runs.clear();
    }

    /// Moves all large segments out of memory.
    pub fn spill(&self) -> Result<()> {
        let spilled = self.parts().try_for_each(|part| part.segment.spill().map(drop));
        spilled.map_err(|error| self.storage.unwritable(error))
    }

    /// Takes in what merges have done, and starts those that are due.
    pub fn compact(&mut self, expiry: Expiry) {
        self.take_progress(expiry.now_ms);
        while expiry.now_ms >= self.merge_not_before_ms {
            let sizes: Vec<_> = self.runs.iter().map(Run::size).collect();
            let first_free = self.first_free();
            // Where a merge has to wait, one of fewer runs may still be possible.
            let plan = |from| merge::plan(&sizes, from);
            let plans: Vec<_> = successors(plan(first_free), |first| plan(first + 1)).collect();
            let is_overdue = sizes.len() - first_free > MAX_WAITING_RUNS;
            match plans.iter().find_map(|&first| Some((first, self.runner_for(first)?))) {
                Some((first, runner)) => self.start_merge(first, runner, expiry),
                None if is_overdue && let Some(&least @ 1..) = plans.last() => {
                    self.start_merge(least, Runner::Task, expiry);
                }
                None => break,
            }
        }
    }

    /// Starts to merge all runs, so that what has expired goes. Returns whether that was possible.
    pub fn purge(&mut self, expiry: Expiry) -> bool {
        let runner = self.runner_for(0).filter(|_| self.merges.is_empty());
        runner.map(|runner| self.start_merge(0, runner, expiry)).is_some()
    }

    fn parts(&self) -> impl Iterator<Item = &Part> {
        self.runs.iter().flat_map(|run| &run.parts)
    }

    fn first_free(&self) -> usize {
        self.runs.iter().rposition(|run| run.merge.is_some()).map_or(0, |last| last + 1)
    }

    /// Who can merge the runs from `first` on, if anyone can now.
    fn runner_for(&self, first: usize) -> Option<Runner> {
        match self.runs[first..].iter().map(Run::size).sum::<Size>().bytes {
            bytes if bytes <= self.storage.sizes.inline_merge => Some(Runner::Task),
            bytes if !self.storage.has_room_to_merge(bytes) => None,
            _ => MergePermit::take(&self.storage).map(Runner::Thread),
        }
    }

    fn start_merge(&mut self, first: usize, runner: Runner, expiry: Expiry) {
        let inputs = &self.runs[first..];
        let job = Job {
            layout: self.layout,
            inputs: inputs.iter().map(|run| run.parts.clone()).collect(),
            output: self.writer(),
            purge: (first == 0).then_some(expiry),
        };
        let (sender, progress) = mpsc::channel();
        match runner {
            Runner::Task => job.run(&sender),
            Runner::Thread(permit) => {
                // If no thread starts, the channel closes, which counts as a failed merge.
                let _ = std::thread::Builder::new().name("merge".into()).spawn(move || {
                    job.run(&sender);
                    drop(permit);
                });
            }
        }
        self.merges_begun += 1;
        let id = self.merges_begun;
        self.merges.push(Merge { id, progress });
        self.runs.insert(first, Run { parts: Vec::new(), merge: None });
        self.runs[first..].iter_mut().for_each(|run| run.merge = Some(id));
        self.take_progress(expiry.now_ms);
    }

    fn take_progress(&mut self, now_ms: u64) {
        let mut merges = std::mem::take(&mut self.merges);
        merges.retain(|merge| {
            let outcome = loop {
                match merge.progress.try_recv() {
                    Ok(Progress::Reached(head, parts)) => self.install(merge.id, parts, Some(head)),
                    Ok(Progress::Done(parts)) => break Ok(parts),
                    Ok(Progress::Failed(error)) => break Err(error),
                    Err(TryRecvError::Disconnected) => break Err(Error::fatal("it had no thread")),
                    Err(TryRecvError::Empty) => return true,
                }
            };
            match outcome {
                Ok(parts) => self.install(merge.id, parts, None),
                Err(error) => {
                    tracing::warn!("a compaction of state failed, and will be repeated: {error}");
                    self.merge_not_before_ms = now_ms + RETRY_MS;
                }
            }
            self.runs.iter_mut().for_each(|run| _ = run.merge.take_if(|id| *id == merge.id));
            self.runs.retain(|run| run.merge.is_some() || !run.parts.is_empty());
            false
        });
        self.merges = merges;
    }

    /// Adds parts to a merge's output, and leaves its inputs only the heads from `reached` on.
    fn install(&mut self, merge: u64, parts: Vec<Part>, reached: Option<u64>) {
        let mut runs = self.runs.iter_mut().filter(|run| run.merge == Some(merge));
        if let Some(output) = runs.next() {
            output.parts.extend(parts);
        }
        for input in runs {
            let parts = std::mem::take(&mut input.parts).into_iter();
            input.parts = parts.filter_map(|it| it.within_heads((reached?, u64::MAX))).collect();
        }
    }
}

/// The oldest run has most keys, so its filter is the largest and spares the fewest reads.
fn need_of(age: usize) -> Need {
    if age == 0 { Need::Low } else { Need::High }
}

fn find(block: &[u8], head: u64, key: &[u8]) -> Result<Option<Span>> {
    let mut at = 0;
    while at < block.len() {
        let record = Span::parse(block, at).ok_or_else(malformed)?;
        if record.head > head {
            break;
        }
        if record.head == head && block[record.key.clone()] == *key {
            return Ok(Some(record));
        }
        at = record.end();
    }
    Ok(None)
}

/// The right to one of the worker's merging threads.
struct MergePermit(Arc<Storage>);

impl MergePermit {
    fn take(storage: &Arc<Storage>) -> Option<Self> {
        let one_more = |merging| (merging < MAX_MERGING).then_some(merging + 1);
        storage.merging.fetch_update(Relaxed, Relaxed, one_more).ok()?;
        Some(Self(storage.clone()))
    }
}

impl Drop for MergePermit {
    fn drop(&mut self) {
        self.0.merging.fetch_sub(1, Relaxed);
    }
}
