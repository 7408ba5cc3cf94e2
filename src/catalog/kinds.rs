//! Every built-in kind: its options, and what they say about its place in a topology.

use std::path::Path as FilePath;

use serde::Deserialize;
use serde_json::{Map, Value};
use storm_connectors::{
    CountOptions, FileSinkOptions, FileSpoutOptions, SplitOptions, StdoutSinkOptions,
};
use storm_topology::problem::{Path, Problem, Step, quote, suggest};
use storm_topology::spec::{Builtin, ComponentSpec, Role};

use super::shell::ShellOptions;
use super::with::{Fault, read};

/// A kind with its checked options.
#[derive(Debug, Clone)]
pub enum Kind {
    FileSpout(FileSpoutOptions),
    Split(SplitOptions),
    Count(CountOptions),
    FileSink(FileSinkOptions),
    Stdout(StdoutSinkOptions),
    Shell(ShellOptions),
    Log,
    RunningCount,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoOptions {}

type Read = fn(&Map<String, Value>) -> Result<Kind, Fault>;

const KINDS: &[(Role, &str, Read)] = &[
    (Role::Spout, "file", |with| read(with).map(Kind::FileSpout)),
    (Role::Spout, "shell", |with| ShellOptions::read(with).map(Kind::Shell)),
    (Role::Bolt, "split", |with| read(with).map(Kind::Split)),
    (Role::Bolt, "count", read_count),
    (Role::Bolt, "file", |with| read(with).map(Kind::FileSink)),
    (Role::Bolt, "stdout", |with| read(with).map(Kind::Stdout)),
    (Role::Bolt, "shell", |with| ShellOptions::read(with).map(Kind::Shell)),
    (Role::Bolt, "log", |with| read(with).map(|NoOptions {}| Kind::Log)),
    (Role::Bolt, "running-count", |with| read(with).map(|NoOptions {}| Kind::RunningCount)),
];

fn read_count(with: &Map<String, Value>) -> Result<Kind, Fault> {
    let options: CountOptions = read(with)?;
    if options.by.len() >= storm_topology::validate::MAX_FIELDS {
        return Err(Fault::at("by", "it names more fields than a stream can have", "name fewer"));
    }
    Ok(Kind::Count(options))
}

/// What a kind emits.
pub enum Emits {
    Nothing,
    /// These fields on the default stream. `outputs` may rename them.
    Fields(Vec<String>),
    /// Whatever `outputs` declares.
    Declared,
}

/// What a bolt needs of each of its inputs.
pub enum Reads<'a> {
    Anything,
    FirstField,
    /// The fields that this option names.
    Named(&'static str, &'a [String]),
}

impl Kind {
    /// Reads the kind and options of the component at `path`.
    pub fn of(component: &ComponentSpec, builtin: &Builtin, path: &Path) -> Result<Self, Problem> {
        let (role, id, path) = (component.role, quote(&component.id), path.key("builtin"));
        let named = || KINDS.iter().filter(|(_, name, _)| *name == builtin.kind);
        let Some((_, name, read)) = named().find(|(of, ..)| *of == role) else {
            let known: Vec<_> = KINDS.iter().filter(|(of, ..)| *of == role).map(|k| k.1).collect();
            let suggestion = match named().next() {
                Some((other, ..)) => format!("it is a kind of {other}: move {id} under `{other}s`"),
                None => suggest(&builtin.kind, &known),
            };
            let cause = format!("unknown kind {} for {role} {id}", quote(&builtin.kind));
            return Err(Problem::error(path, cause, suggestion));
        };
        read(&builtin.with).map_err(|Fault { steps, cause, suggestion }| {
            let cause = match steps.first() {
                Some(Step::Key(option)) if cause == "unknown option" => {
                    format!("unknown option {} for {name} {role} {id}", quote(option))
                }
                Some(Step::Key(option)) => {
                    format!("option {} of {id} is wrong: {cause}", quote(option))
                }
                _ => format!("{cause} for {name} {role} {id}"),
            };
            let suggestion = suggestion.unwrap_or_else(|| "correct the value".into());
            Problem::error(path.key("with").join(&steps), cause, suggestion)
        })
    }

    pub fn emits(&self) -> Emits {
        let fields =
            |names: &[&str]| Emits::Fields(names.iter().map(|&name| name.into()).collect());
        match self {
            Kind::FileSpout(_) => fields(&["line"]),
            Kind::Split(_) => fields(&["word"]),
            Kind::Count(options) => Emits::Fields([&options.by[..], &["count".into()]].concat()),
            Kind::RunningCount => fields(&["word", "count"]),
            Kind::FileSink(_) | Kind::Stdout(_) | Kind::Log => Emits::Nothing,
            Kind::Shell(_) => Emits::Declared,
        }
    }

    pub fn reads(&self) -> Reads<'_> {
        match self {
            Kind::Split(SplitOptions { field: Some(field), .. }) => {
                Reads::Named("field", std::slice::from_ref(field))
            }
            Kind::Split(_) | Kind::RunningCount => Reads::FirstField,
            Kind::Count(options) => Reads::Named("by", &options.by),
            _ => Reads::Anything,
        }
    }

    /// The fields by which it keeps state.
    pub fn key(&self) -> Option<Vec<String>> {
        match self {
            Kind::Count(options) => Some(options.by.clone()),
            _ => None,
        }
    }

    /// The file that its `path` option says to read.
    pub fn input_file(&self) -> Option<&FilePath> {
        match self {
            Kind::FileSpout(options) => Some(&options.path),
            _ => None,
        }
    }
}
