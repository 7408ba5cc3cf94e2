//! What a task's options and its place in a run mean for the way that it reads files.

use storm_runtime::internal::{can_resume, is_local_run, needs_order};
use storm_runtime::{Context, Result};

use super::fingerprint::{Depth, Keys};
use super::paths::Paths;
use super::{FileSpoutOptions, FileStart};
use crate::fields::outputs;
use crate::kind::Kind;
use crate::record::reader::{FileFormat, Layout};

/// Files are shared among tasks, and stored, in this many groups.
pub const GROUPS: u32 = 256;

/// How many records a task keeps a hash of. Every checkpoint stores them, in 9 bytes each.
const MAX_HASHES: usize = 1 << 18;

/// The limit on hashes under `follow`, where checkpoints never end.
const MAX_FOLLOWED_HASHES: usize = 1 << 14;

pub struct Settings {
    pub layout: Layout,
    pub paths: Paths,
    pub follows: bool,
    pub start: FileStart,
    /// Whether files are looked at again, by this run or by one that resumes it.
    pub looks_again: bool,
    /// Whether nothing will be added to a file, so that its last line needs no line break.
    pub is_complete: bool,
    pub task: u32,
    /// How many of the tasks own files.
    owners: u32,
    /// How many of the tasks share a large file.
    pub sharers: u32,
}

impl Settings {
    pub fn new(options: &FileSpoutOptions, context: &Context) -> Result<Self> {
        let paths = Paths::new(context.resources_dir(), &options.path);
        let looks_again = options.follow || (options.rewinds().is_ok() && can_resume(context));
        // A worker's resources are unpacked from the bundle.
        let is_shipped = !is_local_run(context) && options.path.is_relative() && !options.follow;
        // The files of one log must be read in order, and only one task can see to that.
        let is_spread = paths.is_pattern() && !options.follow;
        let is_ordered = options.follow || options.is_stdin() || needs_order(context);
        let tasks = context.component().tasks().len() as u32;
        Ok(Self {
            layout: options.layout(outputs(context))?,
            paths,
            follows: options.follow,
            start: options.start,
            looks_again,
            is_complete: options.complete || is_shipped || !looks_again,
            task: context.task_index() as u32,
            owners: if is_spread { tasks } else { 1 },
            sharers: if is_ordered { 1 } else { tasks },
        })
    }

    /// Whether any file can fall to this task.
    pub fn is_reader(&self) -> bool {
        self.task < self.owners.max(self.sharers)
    }

    pub fn has_header(&self) -> bool {
        self.layout.format == FileFormat::Csv && self.layout.has_header
    }

    /// Whether the files have records with fields, and so are more likely exports than lines are.
    pub fn reads_tables(&self) -> bool {
        self.layout.format != FileFormat::Lines
    }

    pub fn key(&self, keys: &Keys) -> u32 {
        keys.get(self.has_header())
    }

    pub fn group(&self, keys: &Keys) -> u32 {
        // A CRC's own low bits may be the same for a whole run of numbered lines.
        (u64::from(self.key(keys)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32 % GROUPS
    }

    /// The task that reads a file. That goes by content, so that a file stays with its task under
    /// any name, and meets its copies there.
    pub fn owner(&self, keys: &Keys) -> usize {
        (self.group(keys) % self.owners) as usize
    }

    pub fn owns(&self, keys: &Keys) -> bool {
        self.owner(keys) == self.task as usize
    }

    /// How closely a file is checked before it is read on. A log's other files cannot wait long.
    pub fn depth(&self) -> Depth {
        if self.follows { Depth::Deep } else { Depth::Whole }
    }

    pub fn max_hashes(&self) -> usize {
        if self.follows { MAX_FOLLOWED_HASHES } else { MAX_HASHES }
    }
}
