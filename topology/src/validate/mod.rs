//! Decides whether a topology may run, and says everything that is wrong with it at once.
//!
//! Any spec may be given, however it was made. One with no errors is safe to lay out, schedule
//! and start. The options of built-ins are not checked here: only the binary knows its kinds.

mod cycles;
mod graph;
mod java;
mod size;
mod state;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

pub use size::{MAX_EXECUTOR_PAIRS, MAX_EXECUTORS_PER_COMPONENT};

use crate::config::{self, keys};
use crate::java::METRICS;
use crate::problem::{Path, Problem, Problems, quote};
use crate::spec::{ComponentSpec, Role, TopologySpec};

/// The longest topology name, component id or stream id, in bytes.
pub const MAX_NAME_BYTES: usize = 100;
/// The longest id of a Java component or of its stream. Trident joins the names of operations in them.
pub const MAX_JAVA_ID_BYTES: usize = 512;
pub const MAX_COMPONENTS: usize = 256;
/// The most streams that one component emits, and the most that one bolt subscribes to.
pub const MAX_STREAMS: usize = 256;
pub const MAX_FIELDS: usize = 1024;
/// The most keys in a config, of which every task gets its own copy.
pub const MAX_CONFIG_KEYS: usize = 4096;

pub fn validate(spec: &TopologySpec) -> Problems {
    let mut problems = Problems::default();
    if let Err(cause) = check_name(&spec.name) {
        let suggestion = "give it a `name` made of ASCII letters, digits, `-` and `_`";
        problems.error(Path::of("name"), cause, suggestion);
    }
    if spec.setup.first().is_some_and(String::is_empty) || spec.setup.concat().contains('\0') {
        let suggestion = "give a program and its arguments, with no NUL character";
        problems.error(Path::of("setup"), "`setup` is not a command", suggestion);
    }
    if !spec.components.iter().any(|component| component.role == Role::Spout) {
        let suggestion = "add a spout: it is where tuples come from";
        problems.error(Path::of("components"), "the topology has no spout", suggestion);
    }
    if size::check_counts(spec, &mut problems) {
        let has_java = spec.has_java();
        keys::check(&spec.config, &Path::of("config"), None, has_java, &mut problems);
        let mut ids = BTreeSet::new();
        for (index, component) in spec.components.iter().enumerate() {
            let path = Path::component(index);
            if !ids.insert(&component.id) {
                let cause = format!("duplicate component id {}", quote(&component.id));
                problems.error(path.key("id"), cause, "give each spout and bolt an id of its own");
            }
            check_component(component, has_java, &path, &mut problems);
        }
        crate::secrets::check(spec, &mut problems);
        let layout = crate::layout::Layout::new(spec);
        graph::check(spec, &layout, &mut problems);
        cycles::check(spec, &mut problems);
        java::check(spec, &mut problems);
        state::check(spec, &layout, &mut problems);
        size::check(spec, &layout, &mut problems);
    }
    problems
}

/// Whether `name` can name a topology. One that passes is safe as a folder name and in a URL.
pub fn check_name(name: &str) -> Result<(), String> {
    let odd = name.chars().find(|c| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '_'));
    let fault = match odd {
        _ if name.is_empty() => return Err("the topology has no name".into()),
        _ if name.len() > MAX_NAME_BYTES => format!("is longer than {MAX_NAME_BYTES} bytes"),
        _ if name.starts_with('-') => "starts with `-`, as a flag does".into(),
        _ if name == "summary" => "is taken by the REST route `topology/summary`".into(),
        Some(odd) => format!("contains {}", quote(&odd.to_string())),
        None => return Ok(()),
    };
    Err(format!("topology name {} {fault}", quote(name)))
}

/// What keeps `id` from naming `component` or one of its streams. Storm allows nearly anything, so
/// only what would break a path or a log line is refused. No file is named after a Java component.
fn id_fault(id: &str, component: &ComponentSpec) -> Option<String> {
    let is_java = component.is_hosted();
    let max_bytes = if is_java { MAX_JAVA_ID_BYTES } else { MAX_NAME_BYTES };
    let is_reserved = id.starts_with("__") && !(is_java && id.starts_with(METRICS));
    Some(match id.chars().find(|c| c.is_control() || (matches!(c, '/' | '\\') && !is_java)) {
        _ if id.trim().is_empty() => "is empty".into(),
        _ if id.len() > max_bytes => format!("is longer than {max_bytes} bytes"),
        _ if is_reserved => "starts with `__`, which is reserved for the system".into(),
        _ if matches!(id, "." | "..") => "is reserved in paths".into(),
        odd => format!("contains {}", quote(&odd?.to_string())),
    })
}

fn check_component(
    component: &ComponentSpec,
    has_java: bool,
    path: &Path,
    problems: &mut Problems,
) {
    let id = quote(&component.id);
    let rename = "rename it, using letters, digits, `-` and `_`";
    if let Some(fault) = id_fault(&component.id, component) {
        problems.error(path.key("id"), format!("component id {id} {fault}"), rename);
    }
    for (stream, fields) in &component.outputs {
        let path = path.key("outputs").key(stream);
        let name = format!("stream {} of {id}", quote(stream));
        if let Some(fault) =
            id_fault(stream, component).filter(|_| stream != crate::spec::LATE_STREAM)
        {
            problems.error(path.clone(), format!("the id of {name} {fault}"), rename);
        }
        let mut seen = BTreeSet::new();
        for (index, field) in fields.iter().enumerate() {
            if field.is_empty() {
                let cause = format!("{name} has a field with no name");
                problems.error(path.index(index), cause, "name the field");
            } else if !seen.insert(field) {
                let cause = format!("duplicate field {} in {name}", quote(field));
                problems.error(path.index(index), cause, "give each field a name of its own");
            }
        }
    }
    keys::check(&component.config, &path.key("config"), Some(&component.id), has_java, problems);
    if component.role == Role::Spout && component.config.contains_key(config::TICK_FREQ_SECS) {
        problems.push(Problem::warning(
            path.key("config").key(config::TICK_FREQ_SECS),
            format!("spout {id} asks for ticks, which only bolts get"),
            "remove the key",
        ));
    }
    if component.placement.contains_key("") {
        let cause = format!("the placement of {id} has a label with no name");
        problems.error(path.key("placement"), cause, "write it as `LABEL: VALUE`");
    }
}
