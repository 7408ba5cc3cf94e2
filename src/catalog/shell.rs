//! `kind: shell`: a child process that speaks Storm's multilang protocol.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use storm_connectors::kind::{Emits, Files, Kind, OptionError, Place};
use storm_runtime::multilang::{Shell, ShellBolt, ShellSpout};
use storm_runtime::{Result, TopologyBuilder};

pub type SpoutOptions = ShellOptions<true>;
pub type BoltOptions = ShellOptions<false>;

/// Runs a program that speaks Storm's multilang protocol. It emits what `outputs` declares.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ShellOptions<const IS_SPOUT: bool> {
    /// A program and its arguments. No shell reads them. Give a secret or a password in `env`.
    pub command: Vec<String>,
    /// Added to the worker's environment.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Where the child starts, from the resources folder.
    #[serde(default)]
    pub cwd: Option<PathBuf>,
}

impl<const IS_SPOUT: bool> ShellOptions<IS_SPOUT> {
    fn shell(&self) -> Shell {
        let shell = self.cwd.iter().fold(Shell::new(&self.command), Shell::cwd);
        self.env.iter().fold(shell, |shell, (name, value)| shell.env(name, value))
    }

    pub fn add_to(&self, topology: &mut TopologyBuilder, id: &str) -> Result<()> {
        let options = self.clone();
        if IS_SPOUT {
            topology.spout(id, move || ShellSpout::new(options.shell()));
        } else {
            topology.bolt(id, move || ShellBolt::new(options.shell()));
        }
        Ok(())
    }
}

impl<const IS_SPOUT: bool> Kind for ShellOptions<IS_SPOUT> {
    fn emits(&self, _: &Place<'_>) -> Result<Emits, OptionError> {
        Ok(Emits::Declared)
    }

    /// Each word of the command that may be a path, from the resources folder.
    fn files(&self) -> Files {
        let cwd = self.cwd.clone().unwrap_or_default();
        // A bare program name is looked up in `PATH`.
        let is_bare = self.command.first().is_some_and(|program| !program.contains('/'));
        Files::Code(self.command.iter().skip(is_bare.into()).map(|word| cwd.join(word)).collect())
    }

    fn check(&self) -> Result<(), OptionError> {
        let as_list = "write a list, such as `[python3, bolt.py]`";
        if matches!(&self.command[..], [line] if line.split_once(' ').is_some_and(|(program, _)| !program.contains('/')))
        {
            return Err(OptionError::at(
                "command",
                "no shell reads it, to split it into words",
                as_list,
            ));
        }
        if self.command.first().is_none_or(String::is_empty) {
            return Err(OptionError::at("command", "it names no program", as_list));
        }
        check_env(&self.env)?;
        let texts = [
            ("command", self.command.concat()),
            ("cwd", self.cwd.iter().map(|cwd| cwd.to_string_lossy()).collect()),
        ];
        match texts.iter().find(|(_, text)| text.contains('\0')) {
            Some((option, _)) => {
                Err(OptionError::at(option, "it holds a NUL character", "remove that"))
            }
            None => Ok(()),
        }
    }
}

/// Checks the option `env` of a component that has a child process.
pub fn check_env(env: &BTreeMap<String, String>) -> Result<(), OptionError> {
    if env.keys().any(|name| name.is_empty() || name.contains('=')) {
        return Err(OptionError::at("env", "a name is empty or holds `=`", "write `NAME: VALUE`"));
    }
    match env.iter().any(|(name, value)| name.contains('\0') || value.contains('\0')) {
        true => Err(OptionError::at("env", "it holds a NUL character", "remove that")),
        false => Ok(()),
    }
}
