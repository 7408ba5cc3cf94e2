//! Flux's Java classes in a file that comes with no jar: a few become built-ins, and the rest are
//! refused by name.

use serde_json::Value;

use super::literal;
use super::placeholder::OPENING;
use super::reader::{Reader, items};
use super::tree::{Body, Node, Typing};
use crate::problem::{Path, nearest, quote, suggest};
use crate::spec::{Builtin, ComponentSpec, DEFAULT_STREAM, Grouping, Role};

/// The keys with which Flux builds an object.
pub const OBJECT_KEYS: [&str; 6] =
    ["className", "constructorArgs", "configMethods", "properties", "factory", "factoryArgs"];

const RUNNING_COUNT: &str = "running-count";
const SHELL: &str = "shell";
const CLASSES: [(&str, Role, &str); 5] = [
    ("org.apache.storm.flux.wrappers.spouts.FluxShellSpout", Role::Spout, SHELL),
    ("org.apache.storm.flux.wrappers.bolts.FluxShellBolt", Role::Bolt, SHELL),
    ("org.apache.storm.flux.wrappers.bolts.LogInfoBolt", Role::Bolt, "log"),
    ("org.apache.storm.testing.TestWordCounter", Role::Bolt, RUNNING_COUNT),
    ("backtype.storm.testing.TestWordCounter", Role::Bolt, RUNNING_COUNT),
];
const PARTIAL_KEY: &str = "org.apache.storm.grouping.PartialKeyGrouping";
const METHODS: [(&str, &str); 5] = [
    ("setDefaultStream", "[[FIELD, ...]]"),
    ("setNamedStream", "[STREAM, [FIELD, ...]]"),
    ("addComponentConfig", "[KEY, VALUE]"),
    ("setEnv", "[{NAME: VALUE}]"),
    ("changeChildCWD", "[true]"),
];

const NAME_THE_JAR: &str = "name it with `--jar FILE` on `validate`, `run`, `submit` or `update`";

/// Refuses the Java object that `node` describes.
pub fn refuse(reader: &mut Reader, node: &Node) {
    refuse_with(reader, node, NAME_THE_JAR);
}

fn refuse_with(reader: &mut Reader, node: &Node, suggestion: &str) {
    let class = node.get("className").unwrap_or(node);
    let name =
        class.text().map_or("this Java object".into(), |c| format!("Java class {}", quote(c)));
    reader.error(class.span, format!("{name} cannot run without the topology's jar"), suggestion);
}

/// The list and the index of each spout and bolt whose class is not one of Flux's shell wrappers.
pub fn other_than_shells(root: &Node) -> Vec<(&'static str, String)> {
    let is_shell = |class: &str| CLASSES.iter().any(|it| it.0 == class && it.2 == SHELL);
    let mut found = Vec::new();
    for list in ["spouts", "bolts"] {
        for (index, node) in root.get(list).map(items).unwrap_or_default().iter().enumerate() {
            // A placeholder may stand for a shell wrapper.
            let class = node.get("className").and_then(Node::text);
            if class.is_some_and(|class| !is_shell(class) && !class.contains(OPENING)) {
                found.push((list, index.to_string()));
            }
        }
    }
    found
}

/// Makes `component` the built-in that stands for the class in `node`.
pub fn read_class(reader: &mut Reader, node: &Node, component: &mut ComponentSpec, path: &Path) {
    let Some(class_node) = node.get("className") else { return };
    let Some(class) = reader.text(class_node, "`className`") else { return };
    let Some(&(_, role, kind)) = CLASSES.iter().find(|(name, ..)| *name == class) else {
        return match nearest(class, CLASSES.map(|(name, ..)| name)) {
            Some(near) => refuse_with(reader, node, &format!("{NAME_THE_JAR}, or write `{near}`")),
            None => refuse(reader, node),
        };
    };
    if role != component.role {
        let cause = format!("{} is a {role}, not a {}", quote(class), component.role);
        return reader.error(class_node.span, cause, format!("move it under `{role}s`"));
    }
    reader.place(path.key("builtin"), class_node.span);
    let usable = if kind == SHELL { 4 } else { 1 };
    for key in &OBJECT_KEYS[usable..] {
        if let Some(extra) = node.get(key).filter(|extra| !items(extra).is_empty()) {
            reader.error(extra.span, format!("{} takes no `{key}`", quote(class)), "remove it");
        }
    }
    component.builtin = Some(Builtin { kind: kind.into(), with: Default::default() });
    if kind == SHELL {
        Shell { reader, component, path }.read(node);
    }
}

struct Shell<'a> {
    reader: &'a mut Reader,
    component: &'a mut ComponentSpec,
    path: &'a Path,
}

impl Shell<'_> {
    fn read(&mut self, node: &Node) {
        match self.reader.list(node, "constructorArgs") {
            [command @ Node { body: Body::List(_), .. }, fields @ ..] if fields.len() < 2 => {
                self.option("command", command);
                fields.iter().for_each(|fields| self.stream(DEFAULT_STREAM, fields));
            }
            _ => self.reader.error(
                node.get("constructorArgs").unwrap_or(node).span,
                "a shell wrapper's `constructorArgs` are its command and, if any, its fields",
                "write `constructorArgs: [[python3, script.py], [FIELD, ...]]`",
            ),
        }
        // A property is a call to its setter.
        for property in self.reader.list(node, "properties") {
            if let Some(name) = self.named(property, "a property", "value") {
                let (first, rest) = name.split_at_checked(1).unwrap_or(("", name));
                let value = property.get("value").map(std::slice::from_ref);
                let setter = format!("set{}{rest}", first.to_uppercase());
                self.call(property, &setter, value.unwrap_or_default());
            }
        }
        for method in self.reader.list(node, "configMethods") {
            if let Some(name) = self.named(method, "a config method", "args") {
                let args = self.reader.list(method, "args");
                self.call(method, name, args);
            }
        }
    }

    fn named<'n>(&mut self, node: &'n Node, what: &str, other_key: &str) -> Option<&'n str> {
        self.reader.object(node, what, &["name", other_key]).then_some(())?;
        let name = self.reader.required(node, what, "name")?;
        self.reader.text(name, "`name`")
    }

    fn call(&mut self, node: &Node, method: &str, args: &[Node]) {
        let span = node.get("name").unwrap_or(node).span;
        if let Some(reference) = args.iter().find_map(|arg| arg.get("ref").or(arg.get("reflist"))) {
            let cause = "a reference names a Java object, which needs the topology's jar";
            return self.reader.error(reference.span, cause, NAME_THE_JAR);
        }
        match (method, args) {
            ("setDefaultStream", [fields]) => self.stream(DEFAULT_STREAM, fields),
            ("setNamedStream", [name, fields]) => {
                if let Some(name) = self.reader.text(name, "a stream's name") {
                    self.stream(name, fields);
                }
            }
            ("addComponentConfig", [key_node, value]) => {
                if let Some(key) = self.reader.text(key_node, "a config key") {
                    let value = literal::config(self.reader, key, value);
                    self.component.config.insert(key.into(), value);
                    self.reader.place(self.path.key("config").key(key), key_node.span);
                }
            }
            ("setEnv", [variables]) => self.option("env", variables),
            ("changeChildCWD", [change]) => {
                if self.reader.flag(change, "the argument of `changeChildCWD`") == Some(false) {
                    let cause =
                        "`changeChildCWD` is ignored: the child starts in the resources folder";
                    self.reader.note(
                        span,
                        cause,
                        "for another folder, use `kind: shell` and `cwd`",
                    );
                }
            }
            _ => match METHODS.iter().find(|(name, _)| *name == method) {
                Some((_, usage)) => {
                    let cause = format!("wrong number of arguments for `{method}`");
                    self.reader.error(span, cause, format!("write `args: {usage}`"));
                }
                None => {
                    let cause = format!("a shell wrapper has no method {}", quote(method));
                    self.reader.error(span, cause, suggest(method, &METHODS.map(|(name, _)| name)));
                }
            },
        }
    }

    fn option(&mut self, name: &str, node: &Node) {
        let value = if node.is_null() { Value::Null } else { node.to_json(Typing::Lossless) };
        self.reader.place(self.path.key("builtin").key("with").key(name), node.span);
        if let Some(builtin) = &mut self.component.builtin {
            builtin.with.insert(name.into(), value);
        }
    }

    fn stream(&mut self, name: &str, fields: &Node) {
        self.reader.place_with_children(self.path.key("outputs").key(name), fields);
        self.component.outputs.insert(name.into(), self.reader.texts(fields, "a field"));
    }
}

/// The grouping that a `customClass` stands for where a built-in sends or receives. Storm's partial
/// key grouping is the only one.
pub fn read_custom_grouping(reader: &mut Reader, class: &Node, has_jars: bool) -> Option<Grouping> {
    if class.get("className").and_then(Node::text) != Some(PARTIAL_KEY) {
        if has_jars {
            let cause = "a grouping's class runs only between two Java components";
            reader.error(class.span, cause, "use another `type`, such as FIELDS or PARTIAL_KEY");
        } else {
            refuse(reader, class);
        }
        return None;
    }
    reader.object(class, "`customClass`", &OBJECT_KEYS[..2]);
    match reader.list(class, "constructorArgs") {
        [] => Some(Grouping::PartialKey(Vec::new())),
        [fields @ Node { body: Body::List(_), .. }] => {
            Some(Grouping::PartialKey(reader.texts(fields, "a field")))
        }
        [other, ..] => {
            let cause = "this argument is a Java object, which a built-in cannot use";
            reader.error(other.span, cause, "write `{ type: PARTIAL_KEY, args: [FIELD, ...] }`");
            None
        }
    }
}
