//! Compiles a writer's schema into the steps that read the wanted fields of a datum.
//!
//! A wanted field is found by its name, by an alias, by another spelling of its name, or by what
//! another version of the schema calls it. One that the writer lacks has the default of the newest
//! version that gives it one.

use smallvec::SmallVec;
use storm_runtime::{ToValue, Value, ValueRef, Values};

use super::decode::{Datum, Fault, Reader, decode_node};
use super::resolve::{counterpart, resolve};
use super::schema::{Field, Node, NodeId, Record, Schema};
use crate::record::{INLINE_VALUES, fold};

/// The most steps of a plan. Paths through wide unions multiply them.
const MAX_STEPS: usize = 1 << 18;

/// A value that is wanted of each datum.
#[derive(Debug, Clone)]
pub struct Wanted {
    /// A field's name, or names with dots between them. An empty path is the whole datum.
    pub path: String,
    pub is_optional: bool,
}

pub struct Plan {
    schema: Schema,
    root: Step,
    wanted: Vec<Wanted>,
    has_gaps: bool,
}

/// A slot is the index of a wanted value.
enum Step {
    Skip(NodeId),
    Read {
        node: NodeId,
        slot: usize,
    },
    /// Reads a whole value, and takes from it what each path leads to.
    Pick {
        node: NodeId,
        paths: Vec<(usize, String)>,
    },
    /// A step for each field of a record, and then those that read nothing.
    Fields {
        record: NodeId,
        steps: Vec<Step>,
    },
    /// A step for each branch of a union.
    Branches(Vec<Step>),
    Fill {
        slot: usize,
        value: Value,
    },
    /// The writer has no such field, and nothing stands in for it.
    Lack(usize),
}

/// The wanted values of one datum.
#[derive(Default)]
pub struct Row<'a> {
    values: SmallVec<[ValueRef<'a>; INLINE_VALUES]>,
    /// The values that are borrowed from nowhere, each with its slot. They stand before `values`.
    owned: Vec<(usize, Value)>,
}

impl Row<'_> {
    #[inline]
    pub fn fill_with_nulls(&mut self, slots: usize) {
        self.values.extend(std::iter::repeat_n(ValueRef::Null, slots));
    }

    #[inline]
    pub fn get(&self, slot: usize) -> ValueRef<'_> {
        match self.owned.iter().rfind(|(owner, _)| *owner == slot) {
            Some((_, value)) => value.to_value_ref(),
            None => self.values[slot],
        }
    }

    #[inline]
    pub fn set(&mut self, slot: usize, value: Value) {
        self.owned.push((slot, value));
    }
}

impl Values for Row<'_> {
    #[inline]
    fn lend<R>(&self, read: impl FnOnce(&[ValueRef<'_>]) -> R) -> R {
        let mut whole: SmallVec<[ValueRef<'_>; INLINE_VALUES]>;
        let mut values: &[ValueRef<'_>] = self.values.as_slice();
        if !self.owned.is_empty() {
            whole = SmallVec::from_slice(values);
            for (slot, value) in &self.owned {
                whole[*slot] = value.to_value_ref();
            }
            values = whole.as_slice();
        }
        read(values)
    }
}

/// A slot, and what is left of its path.
type Sought<'a> = (usize, &'a str);
/// A type in another version of the schema.
type Relative<'a> = (&'a Schema, NodeId);

impl Plan {
    /// `versions` are other versions of the schema, the newest first. That one is the reader's.
    pub fn new(writer: &Schema, versions: &[&Schema], wanted: &[Wanted]) -> Result<Self, String> {
        let schema = versions.first().map_or_else(|| writer.clone(), |it| resolve(writer, it));
        let has_fields = |id: &NodeId| matches!(schema.nodes[*id], Node::Record(_) | Node::Map(_));
        let is_plain = !schema.branches(&schema.root).iter().any(has_fields);
        let paths =
            wanted.iter().map(|it| if is_plain && it.path == "value" { "" } else { &it.path });
        let sought: Vec<Sought<'_>> = paths.enumerate().collect();
        let relatives: Vec<_> = versions.iter().map(|version| (*version, version.root)).collect();
        let mut compiler = Compiler { schema: &schema, wanted, steps: 0, has_gaps: false };
        let root = compiler.step(schema.root, &sought, &relatives)?;
        let has_gaps = compiler.has_gaps;
        Ok(Self { schema, root, wanted: wanted.into(), has_gaps })
    }

    /// Whether a wanted field was not found, so that further versions might help.
    pub fn has_gaps(&self) -> bool {
        self.has_gaps
    }

    /// Fills an empty `row` from a datum. Some values are spelled out in `room`, if they fit.
    #[inline]
    pub fn read<'a>(
        &'a self,
        bytes: &'a [u8],
        mut room: &'a mut [u8],
        row: &mut Row<'a>,
    ) -> Result<(), String> {
        row.fill_with_nulls(self.wanted.len());
        let mut reader = Reader::new(&self.schema, bytes);
        let outcome = self.run(&self.root, &mut reader, &mut room, row);
        outcome.and_then(|()| Ok(reader.finish()?)).map_err(|stop| self.explain(stop))
    }

    fn run<'a>(
        &'a self,
        step: &'a Step,
        reader: &mut Reader<'a>,
        room: &mut &'a mut [u8],
        row: &mut Row<'a>,
    ) -> Result<(), Stop> {
        match step {
            Step::Skip(node) => reader.skip(*node, 0)?,
            Step::Read { node, slot } => read(*node, *slot, reader, room, row)?,
            Step::Fields { record, steps } => {
                for (place, step) in steps.iter().enumerate() {
                    // The common steps are taken here, without a call.
                    let outcome = match step {
                        Step::Skip(node) => reader.skip(*node, 0).map_err(Stop::from),
                        Step::Read { node, slot } => {
                            read(*node, *slot, reader, room, row).map_err(Stop::from)
                        }
                        other => self.run(other, reader, room, row),
                    };
                    outcome.map_err(|stop| stop.within(*record, place))?;
                }
            }
            Step::Branches(steps) => self.run(reader.choice(steps)?, reader, room, row)?,
            Step::Pick { node, paths } => {
                let whole = reader.value(*node, 0)?;
                for (slot, path) in paths {
                    match descend(&whole, path) {
                        Some(value) => row.set(*slot, value.clone()),
                        None if self.wanted[*slot].is_optional => {}
                        None => return Err(Stop::Lacks(*slot)),
                    }
                }
            }
            Step::Fill { slot, value } => row.values[*slot] = value.to_value_ref(),
            Step::Lack(slot) => return Err(Stop::Lacks(*slot)),
        }
        Ok(())
    }

    #[cold]
    fn explain(&self, stop: Stop) -> String {
        match stop {
            Stop::Lacks(slot) => format!(
                "it has no field {:?}: list that under `optional` if records may lack it",
                self.wanted[slot].path
            ),
            Stop::Damaged(fault, place) => {
                let field = place.and_then(|(id, place)| self.schema.record(id)?.fields.get(place));
                let place = field.map(|field| format!(" at the field {:?}", field.name));
                format!("it does not fit its schema{}: {fault}", place.unwrap_or_default())
            }
        }
    }
}

#[inline(always)]
fn read<'a>(
    node: NodeId,
    slot: usize,
    reader: &mut Reader<'a>,
    room: &mut &'a mut [u8],
    row: &mut Row<'a>,
) -> Result<(), Fault> {
    match reader.datum(node, 0, room)? {
        Datum::Borrowed(value) => row.values[slot] = value,
        Datum::Owned(value) => row.set(slot, value),
    }
    Ok(())
}

/// Why a datum was not read.
enum Stop {
    Lacks(usize),
    /// The fault, with the record and the place of the field in which it was met.
    Damaged(Fault, Option<(NodeId, usize)>),
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Damaged(fault, None)
    }
}

impl Stop {
    #[cold]
    fn within(self, record: NodeId, place: usize) -> Self {
        match self {
            Self::Damaged(fault, None) => Self::Damaged(fault, Some((record, place))),
            other => other,
        }
    }
}

/// What a path leads to. Whatever lies within a null is null.
fn descend<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    match value {
        _ if path.is_empty() => Some(value),
        Value::Null => Some(value),
        Value::Map(entries) => entries.get(path).or_else(|| {
            let (name, rest) = path.split_once('.')?;
            descend(entries.get(name)?, rest)
        }),
        _ => None,
    }
}

/// Its recursion is bounded by the length of the longest path.
struct Compiler<'a> {
    schema: &'a Schema,
    wanted: &'a [Wanted],
    steps: usize,
    has_gaps: bool,
}

impl Compiler<'_> {
    fn step(
        &mut self,
        node: NodeId,
        sought: &[Sought<'_>],
        relatives: &[Relative<'_>],
    ) -> Result<Step, String> {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            return Err("its unions offer too many ways to the paths in `outputs`".into());
        }
        let is_whole_sought = sought.iter().any(|(_, path)| path.is_empty());
        Ok(match (&self.schema.nodes[node], sought) {
            (_, []) | (Node::Null, _) => Step::Skip(node),
            (_, [(slot, "")]) => Step::Read { node, slot: *slot },
            (Node::Union(branches), _) if !is_whole_sought => {
                let steps = branches.iter().map(|branch| self.step(*branch, sought, relatives));
                Step::Branches(steps.collect::<Result<_, _>>()?)
            }
            (Node::Record(record), _) if !is_whole_sought => {
                Step::Fields { record: node, steps: self.fields(node, record, sought, relatives)? }
            }
            _ => {
                let paths = sought.iter().map(|(slot, path)| (*slot, path.to_string()));
                Step::Pick { node, paths: paths.collect() }
            }
        })
    }

    fn fields(
        &mut self,
        node: NodeId,
        record: &Record,
        sought: &[Sought<'_>],
        relatives: &[Relative<'_>],
    ) -> Result<Vec<Step>, String> {
        let mut versions = Vec::new();
        for &(schema, id) in relatives {
            let found = counterpart(&self.schema.nodes[node], schema, id);
            versions.extend(found.and_then(|id| schema.record(id)).map(|record| (schema, record)));
        }
        let mut of_field = vec![Vec::new(); record.fields.len()];
        let mut absent = Vec::new();
        for &(slot, path) in sought {
            let (name, rest) = path.split_once('.').unwrap_or((path, ""));
            match locate(record, name, &versions) {
                Some(place) => of_field[place].push((slot, rest)),
                None => absent.extend(self.stand_in(slot, name, rest, &versions)),
            }
        }
        let mut steps = Vec::new();
        for (field, sought) in record.fields.iter().zip(of_field) {
            let mut relatives = Vec::new();
            for (schema, version) in versions.iter().filter(|_| !sought.is_empty()) {
                let same = version.fields.iter().find(|other| is_same_field(field, other));
                relatives.extend(same.map(|other| (*schema, other.node)));
            }
            steps.push(self.step(field.node, &sought, &relatives)?);
        }
        steps.extend(absent);
        Ok(steps)
    }

    /// The step for a field that the writer lacks. An optional one with no default needs none.
    fn stand_in(
        &mut self,
        slot: usize,
        name: &str,
        rest: &str,
        versions: &[(&Schema, &Record)],
    ) -> Option<Step> {
        let default = versions.iter().find_map(|(schema, version)| {
            let field = &version.fields[find(version, name)?];
            let (default, _) = decode_node(schema, field.node, field.default.as_ref()?).ok()?;
            descend(&default, rest).cloned()
        });
        self.has_gaps |= default.is_none();
        match default {
            Some(value) => Some(Step::Fill { slot, value }),
            None => (!self.wanted[slot].is_optional).then_some(Step::Lack(slot)),
        }
    }
}

/// The place of the field that goes by this name in the record, or in another version of it.
fn locate(record: &Record, name: &str, versions: &[(&Schema, &Record)]) -> Option<usize> {
    find(record, name).or_else(|| {
        versions.iter().find_map(|(_, version)| {
            let other = &version.fields[find(version, name)?];
            // A field that the version has too is not the one that it renamed.
            let is_kept = |field: &Field| {
                field.name != other.name && version.fields.iter().any(|it| it.name == field.name)
            };
            record.fields.iter().position(|field| is_same_field(field, other) && !is_kept(field))
        })
    })
}

/// The place of the field with this name, this alias, or alone another spelling of the name.
pub fn find(record: &Record, name: &str) -> Option<usize> {
    let fields = || record.fields.iter();
    let by_alias = || fields().position(|field| field.aliases.iter().any(|alias| alias == name));
    let by_spelling = || {
        let folded = fold(name);
        let mut alike = fields().enumerate().filter(|(_, field)| fold(&field.name) == folded);
        alike.next().filter(|_| alike.next().is_none()).map(|(place, _)| place)
    };
    fields().position(|field| field.name == name).or_else(by_alias).or_else(by_spelling)
}

fn is_same_field(one: &Field, other: &Field) -> bool {
    one.name == other.name || one.aliases.contains(&other.name) || other.aliases.contains(&one.name)
}
