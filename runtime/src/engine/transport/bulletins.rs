//! Lets a task post a list of numbers, and the other tasks of its component ask for it.
//!
//! With that, the tasks of a source can check that they see the same input. A request or its answer
//! is lost with a connection, so a task asks again until it has one.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use storm_topology::layout::TaskId;

use crate::Context;

type Numbers = Vec<u64>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Bulletin {
    Request { reader: TaskId, author: TaskId },
    Answer { reader: TaskId, author: TaskId, numbers: Numbers },
}

#[derive(Default)]
pub(crate) struct Bulletins {
    /// What the tasks of this worker have posted.
    posted: Mutex<HashMap<TaskId, Numbers>>,
    /// What the tasks have asked for, by reader and author, with the answer once it has come.
    requested: Mutex<HashMap<(TaskId, TaskId), Option<Numbers>>>,
}

impl Bulletins {
    /// Returns the answer, if there is one.
    pub fn receive(&self, bulletin: Bulletin) -> Option<Bulletin> {
        match bulletin {
            Bulletin::Request { reader, author } => {
                let numbers = self.posted.lock().get(&author)?.clone();
                Some(Bulletin::Answer { reader, author, numbers })
            }
            Bulletin::Answer { reader, author, numbers } => {
                *self.requested.lock().get_mut(&(reader, author))? = Some(numbers);
                None
            }
        }
    }
}

/// The tasks of this task's component that run in other workers.
pub fn remote_tasks(context: &Context) -> Vec<TaskId> {
    let is_remote = |task: &TaskId| worker_of(context, *task) != Some(context.shared().plan.worker);
    context.component().tasks().into_iter().filter(is_remote).collect()
}

/// Replaces what this task has posted.
pub fn post_bulletin(context: &Context, numbers: Numbers) {
    context.shared().bulletins.posted.lock().insert(context.task_id(), numbers);
}

/// Gives what a task has posted. For a remote one, that is its answer to the last request. If none has
/// come, it asks.
pub fn read_bulletin(context: &Context, author: TaskId) -> Option<Numbers> {
    let shared = context.shared();
    if worker_of(context, author)? == shared.plan.worker {
        return shared.bulletins.posted.lock().get(&author).cloned();
    }
    let reader = context.task_id();
    let answer = shared.bulletins.requested.lock().entry((reader, author)).or_default().take();
    if answer.is_none() {
        let request = Bulletin::Request { reader, author };
        shared.peers.send_bulletin(worker_of(context, author)?, request);
    }
    answer
}

fn worker_of(context: &Context, task: TaskId) -> Option<usize> {
    let plan = &context.shared().plan;
    Some(plan.executors[plan.executor_of(task)?.index()].worker)
}
