//! The kind `java`: an object in the topology's Java folder. Only a JVM's description makes one.

use serde::Deserialize;
use storm_connectors::kind::{Emits, Kind, OptionError, Place};
use storm_runtime::TopologyBuilder;

use super::kinds::Builtin;

#[derive(Debug, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JavaOptions {
    /// The name of the object's class, for people to read.
    class: String,
}

impl Kind for JavaOptions {
    fn emits(&self, _: &Place<'_>) -> Result<Emits, OptionError> {
        Ok(Emits::Declared)
    }

    fn check(&self) -> Result<(), OptionError> {
        match self.class.is_empty() {
            true => Err(OptionError::at("class", "it is empty", "name the class")),
            false => Ok(()),
        }
    }

    /// Validation refuses `exactly-once` for any Java component, and says why.
    fn rewinds(&self) -> Result<(), &'static str> {
        Ok(())
    }
}

impl Builtin for JavaOptions {
    /// A worker's Java components share one JVM, so [`build`](super::build) adds them together.
    fn add(&self, _: &str, _: &mut TopologyBuilder) -> storm_runtime::Result<()> {
        Ok(())
    }
}
