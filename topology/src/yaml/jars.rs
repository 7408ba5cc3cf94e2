//! What the loader asks of a topology's jars, which this crate cannot open or run.

use std::io::{self, Read};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::Config;
use crate::spec::{ComponentSpec, Input, Role};

/// A path to show for a file, and its content.
pub type Opened = (PathBuf, io::Result<Box<dyn Read>>);

pub trait Jars: std::fmt::Debug + Send + Sync {
    /// The first file of this name in the jars.
    fn open(&self, name: &str) -> Option<Opened>;

    /// Builds the objects in a JVM. An error says why none could be tried.
    fn build(&self, blueprint: &Blueprint) -> Result<Built, String>;
}

/// The Java parts of a topology file. An object is named by its index in `objects`.
#[derive(Debug, Default, Serialize)]
pub struct Blueprint {
    pub config: Config,
    /// The objects in the order of building, so that each refers only to earlier ones.
    pub objects: Vec<Object>,
    pub components: Vec<JavaComponent>,
    pub worker_hooks: Vec<usize>,
    pub source: Option<TopologySource>,
}

/// How Flux makes one object. In its values, a map is `{"entries": [[KEY, VALUE], ...]}`, which keeps
/// the order and the types of the keys.
#[derive(Debug, Default, Serialize)]
pub struct Object {
    /// The name by which others refer to it, if it is one of the file's `components`.
    pub id: Option<String>,
    pub class: String,
    pub constructor_args: Vec<Value>,
    pub factory: Option<String>,
    pub factory_args: Vec<Value>,
    pub properties: Vec<Property>,
    pub methods: Vec<Method>,
    /// The objects that it refers to. It is not tried if one of them has failed.
    pub needs: Vec<usize>,
}

#[derive(Debug, Serialize)]
pub struct Property {
    pub name: String,
    pub value: Value,
    /// The id of the object that stands in for `value`.
    pub reference: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Method {
    pub name: String,
    pub args: Vec<Value>,
}

#[derive(Debug, Serialize)]
pub struct JavaComponent {
    pub id: String,
    pub role: Role,
    pub object: usize,
    pub parallelism: u32,
    pub config: Config,
    pub inputs: Vec<JavaInput>,
}

#[derive(Debug, Serialize)]
pub struct JavaInput {
    #[serde(flatten)]
    pub input: Input,
    /// The object of a CUSTOM grouping.
    pub object: Option<usize>,
}

/// An object with a method that gives the whole topology.
#[derive(Debug, Serialize)]
pub struct TopologySource {
    pub object: usize,
    pub method: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Built {
    /// The components that could be built, with those that Storm adds to them.
    pub components: Vec<ComponentSpec>,
    /// The config keys that the components have added to.
    pub config: Config,
    pub faults: Vec<Fault>,
}

#[derive(Debug, Deserialize)]
pub struct Fault {
    /// The object that is at fault, unless the topology as a whole is.
    pub object: Option<usize>,
    pub cause: String,
    pub suggestion: String,
}
