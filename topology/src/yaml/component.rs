//! Reads one spout or bolt.

use super::classes::Classes;
use super::reader::Reader;
use super::tree::{Body, Node};
use super::{event_time, flux, literal};
use crate::config;
use crate::layout::MAX_TASKS;
use crate::problem::{Path, quote};
use crate::spec::{Builtin, ComponentSpec, DEFAULT_STREAM, Role};
use crate::validate::MAX_EXECUTORS_PER_COMPONENT;

const KEYS: [&str; 10] = [
    "id",
    "kind",
    "with",
    "parallelism",
    "numTasks",
    "input",
    "outputs",
    "config",
    "placement",
    "event_time",
];

/// The keys that Storm's resource-aware scheduler reads.
const LOAD_KEYS: [&str; 3] = ["onHeapMemoryLoad", "offHeapMemoryLoad", "cpuLoad"];

/// Reads the component at `path`, with no inputs yet. It has no `builtin` if that could not be
/// read. A file that comes with no jar has no `classes`.
pub fn read(
    reader: &mut Reader,
    classes: Option<&mut Classes>,
    node: &Node,
    role: Role,
    path: &Path,
) -> Option<ComponentSpec> {
    let what = match node.get("id").and_then(Node::text) {
        Some(id) => format!("{role} {}", quote(id)),
        None => format!("a {role}"),
    };
    let known = [&KEYS[..], &flux::OBJECT_KEYS, &LOAD_KEYS].concat();
    reader.object(node, &what, &known).then_some(())?;
    let id = reader.required(node, &what, "id")?;
    let mut component = ComponentSpec::new(reader.text(id, "`id`")?, role);
    reader.place(path.clone(), id.span);

    let errors = reader.errors;
    read_kind(reader, classes, node, &what, &mut component, path);
    if let Some(outputs) = node.get("outputs") {
        read_outputs(reader, outputs, &mut component, &path.key("outputs"));
    }
    if reader.errors > errors {
        component.builtin = None;
    }

    if let Some(count) = node.get("parallelism") {
        let what = format!("`parallelism` of {what}");
        component.parallelism =
            reader.count(count, &what, MAX_EXECUTORS_PER_COMPONENT).unwrap_or(1);
        reader.place(path.key("parallelism"), count.span);
    }
    if let Some(count) = node.get("numTasks") {
        component.tasks = reader.count(count, &format!("`numTasks` of {what}"), MAX_TASKS);
        reader.place(path.key("tasks"), count.span);
    }
    if let Some(time) = node.get("event_time") {
        component.event_time = event_time::read(reader, time);
        reader.place(path.key("event_time"), time.get("field").unwrap_or(time).span);
    }
    if let Some(own) = node.get("config") {
        reader.config(own, &path.key("config"), &mut component.config, true);
    }
    config::normalize(&mut component.config);
    if let Some(labels) = node.get("placement").filter(|labels| reader.map(labels, "`placement`")) {
        reader.place(path.key("placement"), labels.span);
        for label in labels.entries() {
            let value = reader.text(&label.value, "a label's value");
            component.placement.extend(value.map(|value| (label.key.clone(), value.into())));
        }
    }
    for entry in node.entries().iter().filter(|entry| LOAD_KEYS.contains(&entry.key.as_str())) {
        let cause = format!("`{}` is ignored: placement goes by slots and labels", entry.key);
        reader.note(entry.key_span, cause, "use `placement` to choose nodes");
    }
    Some(component)
}

fn read_kind(
    reader: &mut Reader,
    classes: Option<&mut Classes>,
    node: &Node,
    what: &str,
    component: &mut ComponentSpec,
    path: &Path,
) {
    let (chosen, others): (_, &[&str]) = match node.get("className") {
        Some(_) => ("className", &["kind", "with"]),
        None => ("kind", &flux::OBJECT_KEYS),
    };
    if reader.required(node, what, chosen).is_none() {
        return;
    }
    for entry in node.entries().iter().filter(|entry| others.contains(&entry.key.as_str())) {
        let cause = format!("`{}` does not go with `{chosen}`, in {what}", entry.key);
        reader.error(entry.key_span, cause, "use `kind` and `with`, or Flux's keys, but not both");
    }
    let Some(kind) = node.get("kind").filter(|_| chosen == "kind") else {
        return match classes {
            Some(classes) => classes.read_component(reader, node, component, path),
            None => flux::read_class(reader, node, component, path),
        };
    };
    let path = path.key("builtin");
    reader.place(path.clone(), kind.span);
    let Some(kind) = reader.text(kind, "`kind`") else { return };
    if kind.eq_ignore_ascii_case(crate::java::KIND) {
        let cause = format!("{what} has the kind `java`, which a file cannot name");
        return reader.error(node.span, cause, "name its class with `className`, and give `--jar`");
    }
    let mut builtin = Builtin { kind: kind.to_ascii_lowercase(), with: Default::default() };
    if let Some(with) = node.get("with").filter(|with| reader.map(with, "`with`")) {
        reader.place(path.key("with"), with.span);
        for entry in with.entries() {
            let path = path.key("with").key(&entry.key);
            reader.place_with_children(path.clone(), &entry.value);
            reader.place(path, entry.key_span);
            builtin.with.insert(entry.key.clone(), literal::option(reader, &entry.value));
        }
    }
    component.builtin = Some(builtin);
}

fn read_outputs(reader: &mut Reader, node: &Node, component: &mut ComponentSpec, path: &Path) {
    reader.place(path.clone(), node.span);
    let streams = match &node.body {
        Body::Map(entries) => entries.iter().map(|e| (e.key.as_str(), &e.value)).collect(),
        _ => vec![(DEFAULT_STREAM, node)],
    };
    for (stream, fields) in streams {
        if fields.text().is_some_and(|text| text.contains(',')) {
            reader.wrong_type(fields, "`outputs`", "a list", "put brackets around the fields");
        }
        reader.place_with_children(path.key(stream), fields);
        component.outputs.insert(stream.into(), reader.texts(fields, "a field"));
    }
}
