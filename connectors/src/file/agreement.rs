//! Has the tasks of a spout agree on the files that they share.
//!
//! Each task lists the files by itself, and a file may come, go or grow between two listings. So each
//! posts the files that it takes to be shared, with their sizes, and reads what the others have posted.

use std::collections::HashMap;
use std::time::Duration;

use storm_runtime::internal::read_bulletin;
use storm_runtime::{Context, TaskId};

/// For this long the others are asked again at once, since they open at about the same time.
const EAGERNESS: Duration = Duration::from_millis(200);

pub struct Agreement {
    awaited: Vec<TaskId>,
    /// The least size that a task has seen of each file, by its hash. A file that some task does not
    /// share is removed.
    sizes: HashMap<u64, u64>,
    began: Duration,
}

impl Agreement {
    /// Takes the hash and the size of each file that this task shares. It also returns what the task's
    /// bulletin must start with.
    pub fn new(context: &Context, sizes: HashMap<u64, u64>) -> (Self, Vec<u64>) {
        let mut opening = vec![context.attempt(), sizes.len() as u64];
        opening.extend(sizes.iter().flat_map(|(hash, size)| [*hash, *size]));
        let mut awaited = context.component().tasks();
        awaited.retain(|task| *task != context.task_id() && !sizes.is_empty());
        (Self { awaited, sizes, began: context.now() }, opening)
    }

    /// Gives the size of each file that all tasks share, once all have been heard.
    pub fn poll(&mut self, context: &Context) -> Option<&HashMap<u64, u64>> {
        self.awaited.retain(|task| {
            let bulletin = read_bulletin(context, *task).unwrap_or_default();
            let [attempt, count, ref rest @ ..] = bulletin[..] else { return true };
            if attempt != context.attempt() {
                return true;
            }
            let pairs = rest.as_chunks().0.iter().take(count as usize);
            let theirs: HashMap<_, _> = pairs.map(|&[hash, size]| (hash, size)).collect();
            let least = |(hash, size): (u64, u64)| Some((hash, size.min(*theirs.get(&hash)?)));
            self.sizes = self.sizes.drain().filter_map(least).collect();
            false
        });
        if !self.awaited.is_empty() && context.now() < self.began + EAGERNESS {
            context.waker().wake();
        }
        self.awaited.is_empty().then_some(&self.sizes)
    }
}

/// Why a file that is missing from an agreement is rejected.
pub fn disagreement(file: &str) -> String {
    format!(
        "{file} may be read only in part, since the tasks that share it did not all find the same \
         files: run again once the files are in place on every host, or give the spout one task"
    )
}
