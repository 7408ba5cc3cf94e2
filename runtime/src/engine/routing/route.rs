//! The groupings: which of a subscriber's tasks get a tuple. Pure.

use storm_topology::layout::TaskId;
use storm_topology::spec::Grouping;

use super::java_hash;
use crate::value::path::FieldPath;
use crate::value::{encoding, key};
use crate::{CustomGrouping, Error, Result, Row, ValueRef};

/// A task, and the sender's channel to its executor.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Target {
    pub task: u16,
    pub channel: u16,
}

impl Target {
    pub fn task(self) -> TaskId {
        TaskId(self.task.into())
    }
}

/// One subscription, as one sending executor serves it.
pub(crate) struct Route {
    /// The subscriber's tasks in order, of which there is at least one.
    targets: Vec<Target>,
    rule: Rule,
}

#[repr(u8)]
enum Rule {
    /// The first task gets every tuple. This also stands for any grouping that has a single task to
    /// choose from.
    First(Target),
    RoundRobin {
        next: usize,
        load_aware: bool,
    },
    Fields {
        key: Key,
        groups: u32,
        owners: Box<[Target]>,
    },
    /// The task that a Java sender would choose by the values at these positions.
    JavaFields(Vec<usize>),
    All,
    Direct,
    Random(fastrand::Rng),
    PartialKey {
        key: Key,
        sent: Vec<u64>,
    },
    Custom {
        grouping: Box<dyn CustomGrouping>,
        fields: Box<[String]>,
        tasks: Vec<TaskId>,
        chosen: Vec<TaskId>,
    },
}

struct Key {
    paths: Vec<FieldPath>,
    buffer: Vec<u8>,
}

impl Key {
    #[inline(always)]
    fn hash(&mut self, values: &[ValueRef<'_>]) -> u64 {
        if let [path] = &self.paths[..]
            && let ValueRef::String(text) = path.read(|at| values[at])
        {
            return encoding::key_hash(key::identity_of_text(text));
        }
        self.hash_any(values)
    }

    fn hash_any(&mut self, values: &[ValueRef<'_>]) -> u64 {
        let grouped = self.paths.iter().map(|path| path.read(|at| values[at]));
        encoding::key_hash(key::identity(grouped, &mut self.buffer))
    }
}

/// What it takes to make a [`Route`].
pub(crate) struct Subscription<'a> {
    pub grouping: &'a Grouping,
    pub custom: Option<Box<dyn CustomGrouping>>,
    /// The stream's fields.
    pub fields: &'a [String],
    /// The subscriber's tasks in order, each with whether it runs in the sender's worker.
    pub targets: Vec<(Target, bool)>,
    pub key_groups: u32,
    pub hashes_as_java: bool,
    pub load_aware: bool,
    pub seed: u64,
}

impl Route {
    pub fn new(subscription: Subscription<'_>) -> Self {
        let Subscription { grouping, custom, fields, mut targets, key_groups, .. } = subscription;
        let Subscription { hashes_as_java, load_aware, seed, .. } = subscription;
        if *grouping == Grouping::LocalOrShuffle && targets.iter().any(|(_, local)| *local) {
            targets.retain(|(_, local)| *local);
        }
        let targets: Vec<_> = targets.into_iter().map(|(target, _)| target).collect();
        let mut random = fastrand::Rng::with_seed(seed);
        let paths = grouping.fields().iter().filter_map(|name| FieldPath::find(fields, name));
        let mut key = Key { paths: paths.collect(), buffer: Vec::new() };
        let rule = match (grouping, custom) {
            (_, Some(grouping)) => {
                let tasks = targets.iter().map(|target| target.task()).collect();
                Rule::Custom { grouping, fields: fields.into(), tasks, chosen: Vec::new() }
            }
            (Grouping::Direct, _) => Rule::Direct,
            _ if targets.len() == 1 => Rule::First(targets[0]),
            (Grouping::Global, _) => Rule::First(targets[0]),
            (Grouping::Fields(names), _) if names.is_empty() => Rule::First(targets[0]),
            (Grouping::Fields(_), _) if hashes_as_java => {
                Rule::JavaFields(key.paths.iter().map(FieldPath::field).collect())
            }
            (Grouping::Fields(_), _) => {
                let owner = |group| {
                    targets[encoding::owner_of(group, key_groups, targets.len() as u32) as usize]
                };
                Rule::Fields {
                    key,
                    groups: key_groups,
                    owners: (0..key_groups).map(owner).collect(),
                }
            }
            (Grouping::All, _) => Rule::All,
            (Grouping::None, _) => Rule::Random(random),
            (Grouping::PartialKey(names), _) => {
                if names.is_empty() && !fields.is_empty() {
                    key.paths.extend(FieldPath::find(fields, &fields[0]));
                }
                Rule::PartialKey { key, sent: vec![0; targets.len()] }
            }
            // Senders start at different tasks, so that short streams do not all favour the first.
            _ => Rule::RoundRobin { next: random.usize(..targets.len()), load_aware },
        };
        Self { targets, rule }
    }

    pub fn is_direct(&self) -> bool {
        matches!(self.rule, Rule::Direct)
    }

    /// Adds the targets of a tuple, whose values match the stream's fields, to `chosen`.
    #[inline]
    pub fn choose(
        &mut self,
        values: &[ValueRef<'_>],
        direct: Option<TaskId>,
        is_slow: impl Fn(u16) -> bool,
        chosen: &mut Vec<Target>,
    ) -> Result<()> {
        match self.choose_one(Some(values), is_slow) {
            Some(target) => chosen.push(target),
            None => self.choose_otherwise(values, direct, chosen)?,
        }
        Ok(())
    }

    /// The one target, under the commonest groupings. Under others it does nothing, as it does for
    /// a key without the `values`.
    #[inline(always)]
    pub fn choose_one(
        &mut self,
        values: Option<&[ValueRef<'_>]>,
        is_slow: impl Fn(u16) -> bool,
    ) -> Option<Target> {
        match &mut self.rule {
            Rule::First(target) => Some(*target),
            Rule::Fields { key, groups, owners } => {
                Some(owners[encoding::key_group(key.hash(values?), *groups) as usize])
            }
            Rule::RoundRobin { next, load_aware } => {
                let targets = &self.targets[..];
                let after = |at: usize| if at + 1 == targets.len() { 0 } else { at + 1 };
                let mut at = *next;
                // With every task slow, this comes full circle.
                for _ in 0..targets.len() {
                    if !(*load_aware && is_slow(targets[at].channel)) {
                        break;
                    }
                    at = after(at);
                }
                *next = after(at);
                Some(targets[at])
            }
            _ => None,
        }
    }

    fn choose_otherwise(
        &mut self,
        values: &[ValueRef<'_>],
        direct: Option<TaskId>,
        chosen: &mut Vec<Target>,
    ) -> Result<()> {
        let targets = &self.targets[..];
        let find = |task: TaskId| targets.get(task.0.checked_sub(targets[0].task.into())? as usize);
        match &mut self.rule {
            Rule::Direct => chosen.extend(direct.and_then(find)),
            Rule::JavaFields(positions) => {
                let hash = java_hash::of_list(positions.iter().map(|&at| values[at]));
                chosen.push(targets[hash.rem_euclid(targets.len() as i32) as usize]);
            }
            Rule::Random(random) => chosen.push(targets[random.usize(..targets.len())]),
            Rule::PartialKey { key, sent } => {
                let hash = key.hash(values) as usize;
                let count = targets.len();
                let first = (hash & 0xffff_ffff) % count;
                let second = (first + 1 + hash.rotate_right(32) % (count - 1)) % count;
                let at = if sent[second] < sent[first] { second } else { first };
                sent[at] += 1;
                chosen.push(targets[at]);
            }
            Rule::Custom { grouping, fields, tasks, chosen: picked } => {
                picked.clear();
                grouping.choose(Row::new(fields, values), tasks, picked)?;
                for &task in &*picked {
                    chosen.push(*find(task).ok_or_else(|| {
                        Error::fatal(format_args!(
                            "a custom grouping chose task {task}, which is not its bolt's"
                        ))
                    })?);
                }
            }
            _ => chosen.extend(targets),
        }
        Ok(())
    }
}
