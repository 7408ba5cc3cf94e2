//! `${secret:NAME}`: where a value comes from, and how it is kept out of what is written down.
//!
//! A stored spec holds only names. Each process that needs the values fills in its own copy. The
//! [`passwords`] that a spec has written out are kept out of the same places.

pub mod passwords;
mod redact;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{ErrorKind, Read};
use std::path::PathBuf;

pub use redact::{Draining, Redactor};
use serde_json::Value;

use crate::config::{Config, ENVIRONMENT};
use crate::problem::{Path, Problems, quote};
use crate::spec::{ComponentSpec, TopologySpec};

/// Names the folder that holds a file for each secret.
pub const DIR_ENV: &str = "STORM_SECRETS_DIR";
/// With a secret's name after it, a variable that goes before the folder.
pub const VARIABLE_PREFIX: &str = "STORM_SECRET_";
/// What is shown in the place of a secret or a password.
pub const MASK: &str = "***";
const SHOWS_PASSWORD: &str = "a password, and every user of a machine can read a command line";
const OPENING: &str = "${secret:";
const USE_ENV: &str = "pass it in `env`, as in `env: { PASSWORD: \"${secret:NAME}\" }`, and let the \
    program read that variable";
const MAX_NAME_BYTES: usize = 200;
const MAX_VALUE_BYTES: u64 = 1 << 20;

/// The secrets that have been read so far, and where to find others.
pub struct Secrets {
    folder: Option<PathBuf>,
    variable: fn(&str) -> Option<OsString>,
    values: BTreeMap<String, String>,
    /// Knows the values, and the passwords that the specs which were filled in have written out.
    redactor: Redactor,
}

impl Secrets {
    pub fn new(folder: Option<PathBuf>) -> Self {
        let variable = |name: &str| std::env::var_os(name);
        Self { folder, variable, values: BTreeMap::new(), redactor: Redactor::new() }
    }

    /// With the folder that [`DIR_ENV`] names.
    pub fn from_env() -> Self {
        Self::new(std::env::var_os(DIR_ENV).filter(|it| !it.is_empty()).map(PathBuf::from))
    }

    /// Fills in the topology's config, and the components for which `is_here` holds. So a node
    /// needs no secret of a component that it does not run.
    pub fn fill(
        &mut self,
        spec: &mut TopologySpec,
        is_here: &dyn Fn(&str) -> bool,
    ) -> Result<(), String> {
        self.redactor.add_spec(spec);
        for (key, value) in &mut spec.config {
            self.fill_value(value).map_err(|why| format!("config {}: {why}", quote(key)))?;
        }
        for component in &mut spec.components {
            // A stored topology is not validated again, and an earlier release allowed this.
            if let Some(cause) = exposure_of(component) {
                return Err(format!("{cause}: {USE_ENV}"));
            }
            let with = component.builtin.iter_mut().flat_map(|builtin| builtin.with.values_mut());
            for value in with.chain(component.config.values_mut()) {
                if is_here(&component.id) {
                    let filled = self.fill_value(value);
                    filled.map_err(|why| format!("component {}: {why}", quote(&component.id)))?;
                } else {
                    // A tuple can bring this secret here, so it is read if the node has it.
                    let _ = self.fill_value(&mut value.clone());
                }
            }
        }
        Ok(())
    }

    /// `topology.environment`, filled in, for a process that is about to be started.
    pub fn environment(&mut self, config: &Config) -> Result<BTreeMap<String, String>, String> {
        let mut variables = BTreeMap::new();
        for (name, value) in
            config.get(ENVIRONMENT).and_then(Value::as_object).into_iter().flatten()
        {
            let value = expand(value.as_str().unwrap_or_default(), &mut |name| self.get(name));
            let value = value.map_err(|why| format!("config {}: {why}", quote(ENVIRONMENT)))?;
            variables.insert(name.clone(), value);
        }
        // The process reads its secrets again, and must not take one of these variables for one.
        for (name, value) in &self.values {
            if variables.contains_key(name) {
                variables.insert(format!("{VARIABLE_PREFIX}{name}"), value.clone());
            }
        }
        Ok(variables)
    }

    /// Whether the environment variable `variable` is one that may hold a secret that has been read.
    pub fn has_read(&self, variable: &str) -> bool {
        self.values.contains_key(variable.strip_prefix(VARIABLE_PREFIX).unwrap_or(variable))
    }

    /// Whether the folder has one of the secrets that have been read.
    pub fn has_read_a_file(&self) -> bool {
        self.folder.iter().any(|folder| self.values.keys().any(|name| folder.join(name).exists()))
    }

    /// By name.
    pub fn values(&self) -> &BTreeMap<String, String> {
        &self.values
    }

    pub fn redactor(&self) -> Redactor {
        self.redactor.clone()
    }

    fn fill_value(&mut self, value: &mut Value) -> Result<(), String> {
        match value {
            Value::String(text) => expand(text, &mut |name| self.get(name)).map(|it| *text = it),
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.fill_value(item)),
            Value::Object(map) => map.values_mut().try_for_each(|item| self.fill_value(item)),
            _ => Ok(()),
        }
    }

    fn get(&mut self, name: &str) -> Result<String, String> {
        if !self.values.contains_key(name) {
            let value =
                self.look_up(name).map_err(|why| format!("secret {} {why}", quote(name)))?;
            self.redactor.add(&value);
            // A server's error may quote the password of a URL without the rest.
            passwords::in_text(&value).iter().for_each(|it| self.redactor.add_password(it));
            self.values.insert(name.into(), value);
        }
        Ok(self.values[name].clone())
    }

    fn look_up(&self, name: &str) -> Result<String, String> {
        let text = |value: OsString| value.into_string().map_err(|_| "is not UTF-8".to_string());
        if let Some(value) = (self.variable)(&format!("{VARIABLE_PREFIX}{name}")) {
            return text(value);
        }
        let file = self.folder.as_ref().map(|folder| folder.join(name));
        if let Some(value) = file.as_deref().map(read).transpose()?.flatten() {
            return Ok(value);
        }
        (self.variable)(name).map(text).unwrap_or_else(|| {
            let file = file.map_or(format!("${DIR_ENV}/{name}"), |it| it.display().to_string());
            Err(format!("is not set here: write it to {file}, or set the variable {name}"))
        })
    }
}

/// `None` if there is no such file.
fn read(path: &std::path::Path) -> Result<Option<String>, String> {
    let unreadable = |why: &dyn std::fmt::Display| format!("in {}: {why}", path.display());
    match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Ok(file) if !file.is_file() || file.len() > MAX_VALUE_BYTES => {
            return Err(unreadable(&"it is not a plain file of at most 1 MiB"));
        }
        _ => {}
    }
    let mut bytes = Vec::new();
    let done =
        std::fs::File::open(path).and_then(|it| it.take(MAX_VALUE_BYTES).read_to_end(&mut bytes));
    done.map_err(|error| unreadable(&error))?;
    let text = decode(&bytes).ok_or_else(|| unreadable(&"it is not text"))?;
    Ok(Some(text.trim_end_matches(['\r', '\n']).into()))
}

/// The text of a file in UTF-8, or in UTF-16 with a byte order mark.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, []) = rest.as_chunks() else { return None };
        char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.into()).ok(),
    }
}

/// A value is never expanded in its turn. `value_of` gets only names that are safe in a path.
fn expand(
    text: &str,
    value_of: &mut dyn FnMut(&str) -> Result<String, String>,
) -> Result<String, String> {
    let mut pieces = text.split(OPENING);
    let mut done = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let (name, rest) = piece.split_once('}').ok_or("`${secret:` has no closing `}`")?;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
        if !(1..=MAX_NAME_BYTES).contains(&name.len())
            || !name.bytes().all(is_plain)
            || name.starts_with('.')
            || name.starts_with("STORM_")
        {
            return Err(format!("{} cannot name a secret", quote(name)));
        }
        done.extend([&value_of(name)?, rest]);
    }
    Ok(done)
}

/// Reads no secret: they need not exist where a topology is checked.
pub(crate) fn check(spec: &TopologySpec, problems: &mut Problems) {
    for (key, value) in &spec.config {
        check_value(value, &Path::of("config").key(key), problems);
    }
    for (index, component) in spec.components.iter().enumerate() {
        let path = Path::component(index);
        for (key, value) in &component.config {
            check_value(value, &path.key("config").key(key), problems);
        }
        for (key, value) in component.builtin.iter().flat_map(|builtin| &builtin.with) {
            check_value(value, &path.key("builtin").key("with").key(key), problems);
        }
    }
    if let Some(cause) = exposure(&spec.setup) {
        let suggestion =
            "pass it in `topology.environment`, and let the command read that variable";
        problems.error(Path::of("setup"), format!("`setup` {cause}"), suggestion);
    }
    for (index, component) in spec.components.iter().enumerate() {
        if let Some(cause) = exposure_of(component) {
            let path = Path::component(index).key("builtin").key("with").key("command");
            problems.error(path, cause, USE_ENV);
        }
    }
}

/// Why `command` must not be run, if it would put a secret or a password in the process list.
pub fn exposure(command: &[String]) -> Option<String> {
    if command.iter().any(|word| word.contains(OPENING)) {
        return Some("has a secret, and every user of a machine can read a command line".into());
    }
    (!passwords::in_command(command).is_empty()).then(|| format!("has {SHOWS_PASSWORD}"))
}

/// The [`exposure`] of a built-in's option `command`, which is a list or a single word.
fn exposure_of(component: &ComponentSpec) -> Option<String> {
    let command = component.builtin.as_ref()?.with.get("command")?;
    let words = command.as_array().map_or(std::slice::from_ref(command), Vec::as_slice);
    let cause = exposure(&Vec::from_iter(words.iter().map(passwords::written)))?;
    Some(format!("the `command` of {} {cause}", quote(&component.id)))
}

fn check_value(value: &Value, path: &Path, problems: &mut Problems) {
    match value {
        Value::String(text) => {
            if let Err(cause) = expand(text, &mut |_| Ok(String::new())) {
                let suggestion = "write `${secret:NAME}`, with a name of ASCII letters, digits, \
                                  `_`, `-` and `.` that starts with neither `.` nor `STORM_`";
                problems.error(path.clone(), cause, suggestion);
            }
        }
        Value::Array(items) => items.iter().for_each(|item| check_value(item, path, problems)),
        Value::Object(map) => map.values().for_each(|item| check_value(item, path, problems)),
        _ => {}
    }
}
