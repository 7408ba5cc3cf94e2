//! `kind: shell`: a child process that speaks Storm's multilang protocol.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value};
use storm_runtime::multilang::Shell;

use super::with::{self, Fault};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ShellOptions {
    /// A program and its arguments. No shell reads them.
    pub command: Vec<String>,
    /// Added to the worker's environment.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Where the child starts, from the resources folder.
    #[serde(default)]
    pub cwd: Option<PathBuf>,
}

impl ShellOptions {
    pub fn shell(&self) -> Shell {
        let shell = self.cwd.iter().fold(Shell::new(&self.command), Shell::cwd);
        self.env.iter().fold(shell, |shell, (name, value)| shell.env(name, value))
    }

    /// Each word of the command that may be a path, from the resources folder.
    pub fn files(&self) -> Vec<PathBuf> {
        let cwd = self.cwd.clone().unwrap_or_default();
        // A bare program name is looked up in `PATH`.
        let is_bare = self.command.first().is_some_and(|program| !program.contains('/'));
        self.command.iter().skip(is_bare.into()).map(|word| cwd.join(word)).collect()
    }

    pub fn read(given: &Map<String, Value>) -> Result<Self, Fault> {
        let options: Self = with::read(given)?;
        let as_list = "write a list, such as `[python3, bolt.py]`";
        if given.get("command").and_then(Value::as_str).is_some_and(|text| text.contains(' ')) {
            return Err(Fault::at("command", "no shell reads it, to split it into words", as_list));
        }
        if options.command.first().is_none_or(String::is_empty) {
            return Err(Fault::at("command", "it names no program", as_list));
        }
        if options.env.keys().any(|name| name.is_empty() || name.contains('=')) {
            return Err(Fault::at("env", "a name is empty or holds `=`", "write `NAME: VALUE`"));
        }
        let texts = [
            ("command", options.command.concat()),
            ("env", options.env.iter().flat_map(|(name, value)| [&**name, value]).collect()),
            ("cwd", options.cwd.iter().map(|cwd| cwd.to_string_lossy()).collect()),
        ];
        match texts.iter().find(|(_, text)| text.contains('\0')) {
            Some((option, _)) => Err(Fault::at(option, "it holds a NUL character", "remove that")),
            None => Ok(options),
        }
    }
}
