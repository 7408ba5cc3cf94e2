//! `kind: python`: a class that derives from the Python package's `Spout` or `Bolt`.
//!
//! What a class keeps is part of the spec. The loader asks the class, and notes the answer among the
//! options, so that a node can check the topology without running any of its code.

use std::collections::BTreeMap;
use std::path::{Path as FilePath, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value as Json};
use storm_connectors::kind::{Emits, Files, Kind, OptionError, Place, Reads, Rows, Timed};
use storm_connectors::kind::{Time, some_span};
use storm_runtime::internal::python::{Declared, Python};
use storm_runtime::multilang::Shell;
use storm_runtime::{BoltDeclarer, Error, Result, TopologyBuilder, Value};
use storm_topology::problem::{Path, Problem, quote};
use storm_topology::spec::{ComponentSpec, PYTHON_KIND, Role};

use super::kinds;
use crate::python::{self, Import};

/// The option that the loader fills in.
const DECLARED: &str = "declared";
/// A task holds four times this many rows, and looks through them at each reply.
const MAX_CONCURRENCY: u32 = 10_000;

/// Runs a Python class that derives from `storm_node.Spout`. It emits what `outputs` declares.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SpoutOptions {
    /// The module and the class, such as `sources.Payments` for `sources.py` in the resources.
    class: String,
    /// The keyword arguments that the class is called with.
    #[serde(default)]
    args: Map<String, Json>,
    /// Added to the worker's environment.
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// The interpreter. The default is the machine's `STORM_NODE_PYTHON`, or else `python3`.
    #[serde(default)]
    python: Option<String>,
    #[serde(default)]
    #[schemars(skip)]
    declared: Option<String>,
}

/// Runs a Python class that derives from `storm_node.Bolt`. It emits what `outputs` declares.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BoltOptions {
    /// The module and the class, such as `rules.Spend` for `rules.py` in the resources.
    class: String,
    /// The fields that are the key of its state and timers. Without them, the key is that of a
    /// fields grouping, or else all rows share one.
    #[serde(default)]
    by: Option<Vec<String>>,
    /// The field with each row's event time, which timers in event time need.
    #[serde(default)]
    time: Option<String>,
    /// How far out of order the times may be.
    #[serde(default, deserialize_with = "some_span")]
    #[schemars(with = "Option<Time>")]
    lateness: Option<Duration>,
    /// How many rows an `async def process` works on at once in each task, if not as its class says.
    #[serde(default)]
    concurrency: Option<u32>,
    /// The keyword arguments that the class is called with.
    #[serde(default)]
    args: Map<String, Json>,
    /// Added to the worker's environment.
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// The interpreter. The default is the machine's `STORM_NODE_PYTHON`, or else `python3`.
    #[serde(default)]
    python: Option<String>,
    #[serde(default)]
    #[schemars(skip)]
    declared: Option<String>,
}

/// The options that spouts and bolts share.
struct Class<'a> {
    role: Role,
    name: &'a str,
    args: &'a Map<String, Json>,
    env: &'a BTreeMap<String, String>,
    python: Option<&'a str>,
    /// What the class has declared, as JSON.
    declared: Option<&'a str>,
}

impl SpoutOptions {
    fn class(&self) -> Class<'_> {
        let Self { class, args, env, python, declared } = self;
        let python = python.as_deref();
        Class { role: Role::Spout, name: class, args, env, python, declared: declared.as_deref() }
    }

    pub fn add_to(&self, topology: &mut TopologyBuilder, id: &str) -> Result<()> {
        self.class().to_python()?.add_to(topology, id);
        Ok(())
    }
}

impl BoltOptions {
    fn class(&self) -> Class<'_> {
        let Self { class, args, env, python, declared, .. } = self;
        let python = python.as_deref();
        Class { role: Role::Bolt, name: class, args, env, python, declared: declared.as_deref() }
    }

    pub fn add_to(&self, topology: &mut TopologyBuilder, id: &str) -> Result<()> {
        let time = self.time.clone();
        let python = Python { time, concurrency: self.concurrency, ..self.class().to_python()? };
        if let Some(bolt) = python.add_to(topology, id) {
            let bolt = self.by.clone().into_iter().fold(bolt, BoltDeclarer::keyed_by);
            self.lateness.into_iter().fold(bolt, BoltDeclarer::lateness);
        }
        Ok(())
    }
}

impl Class<'_> {
    fn interpreter(&self) -> String {
        self.python.map_or_else(python::default_interpreter, String::from)
    }

    fn declared(&self) -> Option<Declared> {
        serde_json::from_str(self.declared?).ok()
    }

    fn to_python(&self) -> Result<Python> {
        let declared = self.declared().filter(|declared| declared.role() == self.role);
        let interpreter = self.interpreter();
        let env = self.env.clone();
        let command = move || {
            let words = python::job(&interpreter, "serve");
            let shell = Shell::new(words.map_err(|error| Error::fatal(format!("{error:#}")))?);
            Ok(env.iter().fold(shell, |shell, (name, value)| shell.env(name, value)))
        };
        Ok(Python {
            class: self.name.into(),
            args: Value::from_serde(self.args)?,
            declared: declared.ok_or_else(|| Error::fatal("its class has not been loaded"))?,
            time: None,
            concurrency: None,
            command: Box::new(command),
        })
    }

    fn check(&self) -> Result<(), OptionError> {
        let is_name = |part: &str| {
            !part.is_empty() && part.chars().all(|it| it.is_alphanumeric() || "_-".contains(it))
        };
        if !self.name.contains('.')
            || self.name.ends_with(".py")
            || !self.name.split('.').all(is_name)
        {
            let suggestion = "write `rules.Spend` for the class `Spend` in `rules.py`";
            return Err(OptionError::at("class", "it is no module and class", suggestion));
        }
        if self.python.is_some_and(|it| it.is_empty() || it.contains('\0')) {
            return Err(OptionError::at("python", "it names no program", "write `python3.12`"));
        }
        super::shell::check_env(self.env)
    }

    /// The files that the module may be.
    fn files(&self) -> Files {
        let module = self.name.rsplit_once('.').map_or("", |(module, _)| module);
        let path = PathBuf::from(module.replace('.', "/"));
        Files::Code(vec![path.with_extension("py"), path.join("__init__.py")])
    }
}

impl Kind for SpoutOptions {
    fn emits(&self, _: &Place<'_>) -> Result<Emits, OptionError> {
        Ok(Emits::Declared)
    }

    fn check(&self) -> Result<(), OptionError> {
        self.class().check()
    }

    fn rewinds(&self) -> Result<(), &'static str> {
        match self.class().declared() {
            Some(Declared::Spout { rewinds: true }) => Ok(()),
            _ => Err("its class defines no `positions` and `rewind`"),
        }
    }

    fn files(&self) -> Files {
        self.class().files()
    }
}

impl Kind for BoltOptions {
    fn emits(&self, _: &Place<'_>) -> Result<Emits, OptionError> {
        Ok(Emits::Declared)
    }

    fn check(&self) -> Result<(), OptionError> {
        if self.concurrency.is_some_and(|it| !(1..=MAX_CONCURRENCY).contains(&it)) {
            let suggestion = format!("give a number from 1 to {MAX_CONCURRENCY}");
            return Err(OptionError::at("concurrency", "it is out of range", suggestion));
        }
        if self.lateness.is_some() && self.time.is_none() {
            return Err(OptionError::at(
                "lateness",
                "it needs `time`",
                "name the field of the time",
            ));
        }
        self.class().check()
    }

    fn reads(&self) -> Vec<Reads> {
        let by = self.by.clone().map(|fields| Reads::Named("by", fields));
        let time = self.time.clone().map(|field| Reads::Named("time", vec![field]));
        by.into_iter().chain(time).collect()
    }

    fn key(&self) -> Option<Vec<String>> {
        self.by.clone()
    }

    fn timed_by(&self, _input: &str) -> Option<Timed> {
        Some(Timed { field: self.time.clone()?, lateness: self.lateness })
    }

    fn rows(&self) -> Rows {
        match self.class().declared() {
            Some(Declared::Bolt { states, .. }) if !states.is_empty() => Rows::Counted,
            _ => Rows::Unrelated,
        }
    }

    fn files(&self) -> Files {
        self.class().files()
    }
}

/// Imports the class of a Python component from `folder`, and notes what it declares.
pub fn declare(
    component: &mut ComponentSpec,
    path: &Path,
    folder: Option<&FilePath>,
    has_setup: bool,
) -> Result<(), Problem> {
    if component.builtin.as_ref().is_none_or(|builtin| builtin.kind != PYTHON_KIND) {
        return Ok(());
    }
    let kind = kinds::read(component, path)?;
    let kind: &dyn std::any::Any = &*kind;
    let spout = kind.downcast_ref().map(SpoutOptions::class);
    let Some(class) = spout.or(kind.downcast_ref().map(BoltOptions::class)) else { return Ok(()) };
    let id = quote(&component.id);
    let refuse = |cause: String, suggestion: &str| {
        Problem::error(path.key("builtin").key("with").key("class"), cause, suggestion)
    };
    let Some(folder) = folder else {
        let cause = format!("{id} needs its Python files, and only this one was posted");
        return Err(refuse(cause, "use `storm-node submit`, which sends them along"));
    };
    let interpreter = &class.interpreter();
    let import = Import { class: class.name, interpreter, env: class.env, folder, has_setup };
    let declared = import.declare().map_err(|error| {
        let cause = format!("cannot load the class {} of {id}: {error:#}", quote(class.name));
        refuse(cause, "mend the code. Modules are looked for in the resources folder")
    })?;
    let role = declared.role();
    if role != class.role {
        let cause = format!("the class {} of {id} is a {role}", quote(class.name));
        return Err(refuse(cause, &format!("move {id} under `{role}s`")));
    }
    if let Some(builtin) = &mut component.builtin {
        builtin.with.insert(DECLARED.into(), serde_json::json!(declared).to_string().into());
    }
    Ok(())
}
