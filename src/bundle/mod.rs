//! What `submit` ships: a tar.gz of `manifest.json`, and any `resources/`, `program` or `java/`.
//!
//! A bundle comes from a user, so reading one trusts nothing in it. It cannot write outside its
//! folder, unpack past the limits below, or get anything run by being checked.

mod describe;
mod digest;
mod pack;
mod platform;
mod stage;
#[cfg(test)]
mod tests;
mod unpack;

use serde::{Deserialize, Serialize};
use storm_topology::spec::TopologySpec;

pub use describe::{describe, is_program};
pub use digest::digest_of_files;
pub use pack::pack;
pub use platform::host_platform;
pub use stage::Staged;
pub use unpack::{
    CheckRoom, inspect, manifest_of, source_of, storm_topology_of, unpack, unpack_source,
};

const VERSION: u32 = 1;

const MANIFEST_FILE: &str = "manifest.json";
/// This file stands in for the manifest in an upload from a browser or curl, which cannot
/// make one.
const SOURCE_FILE: &str = "topology.yaml";
pub const PROGRAM_FILE: &str = "program";
pub const RESOURCES_DIR: &str = "resources";
/// The topology's [Java folder](crate::java::folder).
pub const JAVA_DIR: &str = "java";

/// A bundle has room for a debug build, or for a model or data set among the resources.
pub const MAX_BUNDLE_BYTES: u64 = 1 << 30;
const MAX_UNPACKED_BYTES: u64 = 4 << 30;
/// How many files and folders a bundle holds: enough for a vendored `node_modules`.
const MAX_ENTRIES: usize = 100_000;
const MAX_PATH_BYTES: usize = 1024;
pub const MAX_MANIFEST_BYTES: u64 = 16 << 20;
/// A manifest of small maps takes a hundred times its length once parsed, and a node holds a few
/// copies while it checks one. The largest topology file comes to about half of this.
const MAX_PARSED_BYTES: usize = 64 << 20;
/// What a parsed value takes, and what a map takes however few keys it has.
const VALUE_BYTES: usize = 32;
const MAP_BYTES: usize = 640;

/// About how much memory this JSON takes once it is parsed.
pub fn parsed_bytes(json: &[u8]) -> usize {
    let mut bytes = json.len();
    let mut in_text = false;
    let mut rest = json.iter();
    while let Some(byte) = rest.next() {
        match (byte, in_text) {
            (b'"', _) => in_text = !in_text,
            (b'\\', true) => _ = rest.next(),
            (b'{', false) => bytes += MAP_BYTES,
            (b'[' | b',' | b':', false) => bytes += VALUE_BYTES,
            _ => {}
        }
    }
    bytes
}

fn check_parsed_size(json: &[u8]) -> anyhow::Result<()> {
    let bytes = parsed_bytes(json);
    anyhow::ensure!(
        bytes <= MAX_PARSED_BYTES,
        "the topology's description has so many values that it would take {} MiB of memory, and \
         the limit is {} MiB: keep data in files of its own, in the resources folder",
        bytes.div_ceil(1 << 20),
        MAX_PARSED_BYTES >> 20
    );
    Ok(())
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    version: u32,
    /// The spec, with the name and config that it is submitted under.
    pub spec: TopologySpec,
    /// A YAML topology has none, since the node's own binary runs it.
    #[serde(default)]
    pub program: Option<Program>,
    /// A bundle has this if it has a Java folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub java: Option<Java>,
}

/// What a Java folder needs of a node.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Java {
    /// The oldest Java that runs it, such as 17.
    pub version: u32,
}

/// A Rust program, as it described itself.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Program {
    /// The platform, such as `x86_64-linux`. Reading a bundle checks it against the program's
    /// header.
    pub platform: String,
    /// Every worker gets these arguments, so that it builds the topology that was described.
    pub args: Vec<String>,
    /// The version of the worker protocol that it speaks.
    pub protocol: u32,
    pub tls: bool,
}

impl Manifest {
    pub fn new(spec: TopologySpec, program: Option<Program>) -> Self {
        Self { version: VERSION, spec, program, java: None }
    }

    /// The manifest of a topology whose Java components are in this Java folder.
    pub fn for_java(spec: TopologySpec, folder: &std::path::Path) -> anyhow::Result<Self> {
        let version = crate::java::folder::java_version(folder)?;
        Ok(Self { java: Some(Java { version }), ..Self::new(spec, None) })
    }

    /// Refuses a program that a node of this platform cannot run, and says how to mend it.
    pub fn check_platform(&self, node_platform: &str) -> anyhow::Result<()> {
        match &self.program {
            Some(program) if program.platform != node_platform => anyhow::bail!(
                "the program is built for {}, but the cluster's nodes run {node_platform}: {}",
                program.platform,
                platform::build_advice(node_platform),
            ),
            _ => Ok(()),
        }
    }
}

impl Program {
    /// Reads the platform from the header of the program at `path`.
    pub fn new(
        path: &std::path::Path,
        args: Vec<String>,
        description: &storm_topology::protocol::Description,
    ) -> anyhow::Result<Self> {
        let platform = platform::of_file(path)?;
        Ok(Self { platform, args, protocol: description.version, tls: description.tls })
    }
}
