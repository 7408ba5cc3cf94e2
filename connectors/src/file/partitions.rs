//! Tells the engine which files hold the task's watermark back.
//!
//! Each file that may have more records is a partition. Two more partitions stand for the files
//! that have been seen and not admitted.

use std::fmt::Display;
use std::time::Duration;

use storm_runtime::SpoutCollector;

use super::catalog::Catalog;
use super::settings::Settings;
use super::split::{Presence, Split};

/// What the engine was last told of a file. Ids start from 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Partition {
    #[default]
    Closed,
    Open(u64),
    CaughtUp(u64),
}

impl Partition {
    #[inline]
    pub fn id(self) -> Option<u64> {
        match self {
            Self::Closed => None,
            Self::Open(id) | Self::CaughtUp(id) => Some(id),
        }
    }

    pub fn catch_up(&mut self, out: &mut SpoutCollector<u64>) {
        if let Some(id) = self.id() {
            out.partition_caught_up(id);
            *self = Self::CaughtUp(id);
        }
    }

    pub fn close(&mut self, out: &mut SpoutCollector<u64>) {
        if let Some(id) = std::mem::take(self).id() {
            out.close_partition(id);
        }
    }
}

#[derive(Default)]
pub struct Partitions {
    last_id: u64,
    /// The partition that stands for the files which wait to be admitted.
    waiting: Partition,
    /// The partition that stands, until it is idle, for the files which had no record at the start.
    blank: Partition,
    /// The partitions that are to be closed once their successors are open.
    retired: Vec<Partition>,
}

impl Partitions {
    /// Opens the split's partition, unless it is open.
    pub fn open(&mut self, split: &mut Split, out: &mut SpoutCollector<u64>) {
        if split.partition == Partition::Closed {
            split.partition = self.open_new(split.path.display(), out);
        }
    }

    fn open_new(&mut self, name: impl Display, out: &mut SpoutCollector<u64>) -> Partition {
        self.last_id += 1;
        out.open_partition(self.last_id);
        out.name_partition(self.last_id, name);
        Partition::Open(self.last_id)
    }

    /// Has the next `align` close the partitions of these splits.
    pub fn remove(&mut self, splits: Vec<Split>) {
        self.retired.extend(splits.iter().map(|split| split.partition));
    }

    /// Opens the partitions that the last scan calls for, and only then closes the others.
    pub fn align(
        &mut self,
        catalog: &mut Catalog,
        settings: &Settings,
        now: Duration,
        out: &mut SpoutCollector<u64>,
    ) {
        let is_first = self.last_id == 0;
        for split in &mut catalog.splits {
            let is_behind = split.is_behind();
            let may_grow = settings.follows
                && split.position.is_read()
                && split.presence != Presence::Gone
                && !split.is_settled(now);
            match split.partition {
                _ if !is_behind && !may_grow => {
                    self.retired.push(std::mem::take(&mut split.partition))
                }
                // An idle partition would not hold the watermark while its file waits for its turn.
                Partition::CaughtUp(_) if is_behind && split.input().is_none() => {
                    self.retired.push(split.partition);
                    split.partition = self.open_new(split.path.display(), out);
                }
                Partition::Closed => {
                    split.partition = self.open_new(split.path.display(), out);
                    if !is_behind {
                        split.partition.catch_up(out);
                    }
                }
                _ => {}
            }
        }
        if !catalog.has_waiting() {
            self.retired.push(std::mem::take(&mut self.waiting));
        } else if self.waiting == Partition::Closed {
            self.waiting = self.open_new("a new file", out);
        }
        if !settings.follows || !catalog.has_blank() {
            self.retired.push(std::mem::take(&mut self.blank));
        } else if is_first {
            self.blank = self.open_new("a file with no record yet", out);
            self.blank.catch_up(out);
        }
        if !settings.is_reader() {
            // A task that has named no partition has one, which would hold the watermark for nothing.
            self.open_new("no file", out).close(out);
        }
        self.retired.drain(..).for_each(|mut partition| partition.close(out));
    }
}
