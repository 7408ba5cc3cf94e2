//! Every built-in kind, by role and name.

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use storm_connectors as connectors;
use storm_connectors::kind::Kind;
use storm_runtime::TopologyBuilder;
use storm_topology::java;
use storm_topology::problem::{Path, Problem, Step, quote, suggest};
use storm_topology::spec::ComponentSpec;
use storm_topology::spec::Role::{self, Bolt, Spout};

use super::java::JavaOptions;
use super::with::{self, ReadError};
use super::{flux, python, shell};

/// A kind whose code can be added to a topology.
pub trait Builtin: Kind {
    /// Adds its code under `id`. The wiring is not its business.
    fn add(&self, id: &str, topology: &mut TopologyBuilder) -> storm_runtime::Result<()>;
}

/// Lists the kinds by role and name. The options of each must have a method `add_to`.
macro_rules! kinds {
    ($($(#[$feature:meta])* $role:ident $name:literal => $options:ty,)*) => {
        /// The built-in kinds, in the order of the reference page.
        pub const KINDS: &[Entry] = &[$($(#[$feature])* entry::<$options>($role, $name),)*];

        $($(#[$feature])* impl Builtin for $options {
            fn add(&self, id: &str, topology: &mut TopologyBuilder) -> storm_runtime::Result<()> {
                self.add_to(topology, id).map(drop)
            }
        })*
    };
}

kinds! {
    Spout "file" => connectors::FileSpoutOptions,
    #[cfg(feature = "kafka")]
    Spout "kafka" => connectors::KafkaSpoutOptions,
    Spout "redis" => connectors::RedisSpoutOptions,
    Spout "http" => connectors::HttpSpoutOptions,
    Spout "generator" => connectors::GeneratorOptions,
    Spout "python" => python::SpoutOptions,
    Spout "shell" => shell::SpoutOptions,
    Bolt "parse" => connectors::ParseOptions,
    Bolt "filter" => connectors::FilterOptions,
    Bolt "map" => connectors::MapOptions,
    Bolt "alert" => connectors::AlertOptions,
    Bolt "lookup" => connectors::LookupOptions,
    Bolt "http" => connectors::HttpRequestOptions,
    Bolt "webhook" => connectors::WebhookOptions,
    Bolt "split" => connectors::SplitOptions,
    Bolt "explode" => connectors::ExplodeOptions,
    Bolt "count" => connectors::CountOptions,
    Bolt "window" => connectors::WindowOptions,
    Bolt "aggregate" => connectors::AggregateOptions,
    Bolt "join" => connectors::JoinOptions,
    Bolt "dedupe" => connectors::DedupeOptions,
    Bolt "file" => connectors::FileSinkOptions,
    Bolt "stdout" => connectors::StdoutSinkOptions,
    #[cfg(feature = "kafka")]
    Bolt "kafka" => connectors::KafkaSinkOptions,
    Bolt "sql" => connectors::SqlSinkOptions,
    Bolt "redis" => connectors::RedisSinkOptions,
    Bolt "python" => python::BoltOptions,
    Bolt "shell" => shell::BoltOptions,
    Bolt "log" => flux::LogOptions,
    Bolt "running-count" => flux::RunningCountOptions,
}

/// A topology file names a Java component by its `className`, so the reference page lacks this kind.
const JAVA: &[Entry] =
    &[entry::<JavaOptions>(Spout, java::KIND), entry::<JavaOptions>(Bolt, java::KIND)];

type Read = fn(&Map<String, Value>) -> Result<Box<dyn Builtin>, ReadError>;

pub struct Entry {
    pub role: Role,
    pub name: &'static str,
    #[cfg_attr(not(test), allow(dead_code))]
    pub schema: fn(&mut SchemaGenerator) -> Schema,
    read: Read,
}

const fn entry<K: Builtin + DeserializeOwned + JsonSchema>(
    role: Role,
    name: &'static str,
) -> Entry {
    Entry { role, name, schema: K::json_schema, read: |with| Ok(Box::new(with::read::<K>(with)?)) }
}

/// Reads and checks the kind and options of the component at `path`.
pub fn read(component: &ComponentSpec, path: &Path) -> Result<Box<dyn Builtin>, Problem> {
    let role = component.role;
    let id = quote(&component.id);
    let Some(builtin) = &component.builtin else {
        let cause = format!("{id} has no kind, and the topology has no program to run it");
        return Err(Problem::error(path.clone(), cause, "give it a `kind`"));
    };
    let named = || KINDS.iter().chain(JAVA).filter(|entry| entry.name == builtin.kind);
    let Some(Entry { name, read, .. }) = named().find(|entry| entry.role == role) else {
        let known: Vec<_> = KINDS.iter().filter(|it| it.role == role).map(|it| it.name).collect();
        let suggestion = match named().next().map(|entry| entry.role) {
            Some(other) => format!("it is a kind of {other}: move {id} under `{other}s`"),
            None => suggest(&builtin.kind, &known),
        };
        let cause = format!("unknown kind {} for {role} {id}", quote(&builtin.kind));
        return Err(Problem::error(path.key("builtin"), cause, suggestion));
    };
    let kind = read(&builtin.with).map_err(|ReadError { steps, cause, suggestion }| {
        let cause = match (steps.first(), steps.last()) {
            (_, Some(Step::Key(option))) if cause == "unknown option" => {
                format!("unknown option {} for {name} {role} {id}", quote(option))
            }
            (Some(Step::Key(option)), _) => {
                format!("option {} of {id} is wrong: {cause}", quote(option))
            }
            _ => format!("{cause} for {name} {role} {id}"),
        };
        let suggestion = suggestion.unwrap_or_else(|| "correct the value".into());
        Problem::error(path.key("builtin").key("with").join(&steps), cause, suggestion)
    })?;
    kind.check().map_err(|error| problem(error, component, path))?;
    Ok(kind)
}

/// Turns a kind's error into a problem at the option of the component at `path`.
pub fn problem(
    error: connectors::kind::OptionError,
    component: &ComponentSpec,
    path: &Path,
) -> Problem {
    let id = quote(&component.id);
    let cause = error.cause;
    let Some(option) = error.option.first() else {
        return Problem::error(
            path.clone(),
            format!("{id} cannot work: {cause}"),
            error.suggestion,
        );
    };
    let with = path.key("builtin").key("with");
    Problem::error(
        error.option.iter().fold(with, |path, key| path.key(key)),
        format!("option {} of {id} is wrong: {cause}", quote(option)),
        error.suggestion,
    )
}
