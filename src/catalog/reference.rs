//! Makes the reference page and the schema for editors from the options' own comments, and holds the
//! committed copies to them.

use std::fmt::Write;

use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};
use storm_topology::spec::Role;

use super::kinds::{Entry, KINDS};

const INTRODUCTION: &str = "\
<!-- Generated from the comments on the options. To renew it, run surface/update. -->

# Built-in spouts and bolts

A component of a [topology file](topology-files.md) names its `kind`, and gives that kind's options
under `with`. A time is a number of seconds, or text such as `500ms`, `5s` or `1h 30m`.

[topology.schema.json](topology.schema.json) gives an editor completion and checks for these. With
the YAML language server, start the file with:

```text
# yaml-language-server: $schema=path/to/topology.schema.json
```
";

struct Described {
    kinds: Vec<(&'static Entry, Value)>,
    /// The types that options refer to, by name.
    types: Map<String, Value>,
}

fn describe() -> Described {
    let mut generator = SchemaSettings::draft2020_12().into_generator();
    let kinds = KINDS.iter().map(|entry| (entry, (entry.schema)(&mut generator).to_value()));
    Described { kinds: kinds.collect(), types: generator.take_definitions(true) }
}

fn description(schema: &Value) -> String {
    let paragraphs = schema["description"].as_str().unwrap_or_default().split("\n\n");
    paragraphs
        .map(|it| it.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect::<Vec<_>>()
        .join("\n\n")
}

fn members<'a>(schema: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    schema[key].as_array().into_iter().flatten()
}

fn type_name(schema: &Value) -> String {
    if let Some((_, name)) = schema["$ref"].as_str().and_then(|path| path.rsplit_once('/')) {
        return format!("[{name}](#{})", name.to_lowercase());
    }
    if schema["format"] == "time-span" {
        return "time".into();
    }
    let words = members(schema, "enum").chain(schema.get("const")).filter_map(Value::as_str);
    let choices = members(schema, "anyOf").chain(members(schema, "oneOf")).map(type_name);
    let mut names: Vec<_> = words.map(|word| format!("`{word}`")).chain(choices).collect();
    if names.is_empty() {
        let types = members(schema, "type").chain([&schema["type"]]).filter_map(Value::as_str);
        names.extend(types.map(|name| match name {
            "array" => format!("list of {}", type_name(&schema["items"])),
            "object" if schema["additionalProperties"].is_object() => {
                format!("map to {}", type_name(&schema["additionalProperties"]))
            }
            "object" => "map".into(),
            "string" => "text".into(),
            "null" => String::new(),
            other => other.into(),
        }));
    }
    names.retain(|name| !name.is_empty());
    names.join(" or ")
}

fn section(page: &mut String, title: &str, schema: &Value) -> std::fmt::Result {
    assert!(!description(schema).is_empty(), "{title} has no doc comment");
    writeln!(page, "\n### {title}\n\n{}", description(schema))?;
    let cell = |schema| description(schema).replace("\n\n", " ").replace('|', "\\|");
    let is_required = |name: &str| members(schema, "required").any(|it| it == name);
    let mut options = Vec::from_iter(schema["properties"].as_object().into_iter().flatten());
    options.sort_by_key(|(name, _)| !is_required(name));
    if !options.is_empty() {
        writeln!(page, "\n| Option | Type | |\n|---|---|---|")?;
    }
    for (name, option) in options {
        assert!(!cell(option).is_empty(), "option `{name}` of {title} has no doc comment");
        let need = if is_required(name) { "Required. " } else { "" };
        writeln!(page, "| `{name}` | {} | {need}{} |", type_name(option), cell(option))?;
    }
    if schema.get("oneOf").is_some() {
        writeln!(page, "\n| Value | |\n|---|---|")?;
        members(schema, "oneOf")
            .try_for_each(|it| writeln!(page, "| {} | {} |", type_name(it), cell(it)))?;
    } else if schema.get("enum").is_some() {
        writeln!(page, "\nIt is {}.", type_name(schema))?;
    }
    Ok(())
}

fn page(Described { kinds, types }: &Described) -> Result<String, std::fmt::Error> {
    let mut page = INTRODUCTION.to_owned();
    for (role, heading) in [(Role::Spout, "Spouts"), (Role::Bolt, "Bolts")] {
        let of_role = || kinds.iter().filter(|(entry, _)| entry.role == role);
        let links = of_role().map(|(Entry { name, .. }, _)| format!("[`{name}`](#{name}-{role})"));
        writeln!(page, "\n## {heading}\n\n{}", links.collect::<Vec<_>>().join(", "))?;
        for (entry, schema) in of_role() {
            section(&mut page, &format!("`{}` {role}", entry.name), schema)?;
        }
    }
    writeln!(page, "\n## Types")?;
    types.iter().try_for_each(|(name, schema)| section(&mut page, name, schema))?;
    Ok(page)
}

/// Allows what the loader does: a bare number for text, and one value for a list of one.
fn relax(schema: &mut Value) {
    if let Some(items) = schema.as_array_mut() {
        items.iter_mut().for_each(relax);
    }
    let text = description(schema);
    let Some(keys) = schema.as_object_mut() else { return };
    for (key, value) in keys.iter_mut() {
        match value.as_object_mut() {
            Some(options) if key == "properties" => options.values_mut().for_each(relax),
            _ => relax(value),
        }
    }
    // The descriptions give the defaults, in the form that a file takes.
    keys.retain(|key, _| !["default", "format", "title"].contains(&key.as_str()));
    keys.entry("description").and_modify(|description| *description = text.into());
    if let Some(own) =
        keys.get("type").filter(|_| !keys.contains_key("enum") && !keys.contains_key("const"))
    {
        let mut types = own.as_array().cloned().unwrap_or_else(|| vec![own.clone()]);
        if types.iter().any(|it| it == "string" || it == "array") {
            types.retain(|it| it == "array" || it == "object" || it == "null");
            types.extend(["string", "number", "boolean"].map(Value::from));
            keys.insert("type".into(), types.into());
        }
    }
}

fn schema(Described { kinds, types }: &Described) -> Value {
    let about = |text: &str| json!({ "description": text });
    let components = |role| {
        let of_role = || kinds.iter().filter(move |(entry, _)| entry.role == role);
        let cases = of_role().map(|(entry, options)| {
            let mut options = options.clone();
            relax(&mut options);
            let needs = if options.get("required").is_some() { &["with"][..] } else { &[] };
            json!({
                "if": { "properties": { "kind": { "const": entry.name } }, "required": ["kind"] },
                "then": { "properties": { "with": options }, "required": needs },
            })
        });
        let mut list = json!({ "type": "array", "items": {
            "type": "object",
            "required": ["id"],
            "properties": {
                "id": about("Its name within the topology."),
                "kind": { "enum": of_role().map(|(entry, _)| entry.name).collect::<Vec<_>>() },
                "with": about("The options of its kind."),
                "parallelism": about("How many executors (threads) run it."),
                "numTasks": about("How many tasks (instances) it has."),
                "input": about("The id, or the ids, of the components that it reads."),
                "outputs": about("Its fields, or a map from stream to fields."),
                "config": about("Config keys for this component alone."),
                "placement": about("The labels that a node must carry to run it."),
                "event_time": about("The field, or `field`, `lateness`, `idle` and `max_ahead`, for watermarks."),
                "className": about("A Java class, in place of `kind`."),
                "constructorArgs": about("The arguments of the class's constructor."),
                "factory": about("A static method of the class that makes the object."),
                "factoryArgs": about("The arguments of that method."),
                "properties": about("The setters or fields to set, each with a `name`, and a `value` or `ref`."),
                "configMethods": about("The methods to call, each with a `name` and `args`."),
            },
            "allOf": cases.collect::<Vec<_>>(),
        } });
        if let (Role::Spout, Some(keys)) = (role, list["items"]["properties"].as_object_mut()) {
            keys.remove("input");
        }
        list
    };
    let groupings = "SHUFFLE FIELDS ALL GLOBAL DIRECT LOCAL_OR_SHUFFLE NONE PARTIAL_KEY CUSTOM";
    let config = storm_topology::config::described_keys();
    let config: Map<_, _> =
        config.map(|(key, takes)| (key.into(), about(&format!("It is {takes}.")))).collect();
    let mut types = types.clone();
    types.values_mut().for_each(relax);
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A storm-node topology",
        "type": "object",
        "properties": {
            "name": about("ASCII letters, digits, `-` and `_`."),
            "guarantee": { "enum": ["at-most-once", "at-least-once", "exactly-once"] },
            "config": { "description": "These keys, and any of your own.", "properties": config },
            "spouts": components(Role::Spout),
            "bolts": components(Role::Bolt),
            "streams": { "type": "array", "items": {
                "type": "object",
                "required": ["from", "to", "grouping"],
                "properties": {
                    "from": about("The id of the component that emits."),
                    "to": about("The id of the bolt that reads."),
                    "grouping": { "properties": {
                        "type": { "enum": groupings.split(' ').collect::<Vec<_>>() },
                        "customClass": about("With CUSTOM: the Java object that groups."),
                        "args": about("The fields to group by."),
                        "streamId": about("A stream other than `default`, such as `__errors`."),
                    } },
                },
            } },
            "components": about("Java objects, to which others refer with `ref`."),
            "workerHooks": about("Java objects that are called as each worker starts and stops."),
            "topologySource": about("A Java object whose method gives the whole topology."),
            "resources": about("The folder that ships with the topology."),
            "setup": about("A command that each node runs in that folder first."),
            "includes": about("Other files to merge in."),
        },
        "$defs": types,
    })
}

#[test]
fn the_reference_page_and_the_schema_are_up_to_date() {
    let described = describe();
    let docs = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("docs");
    let made = [
        ("connectors.md", page(&described).unwrap()),
        ("topology.schema.json", format!("{:#}\n", schema(&described))),
    ];
    for (name, text) in made {
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(docs.join(name), &text).unwrap();
        }
        assert!(
            std::fs::read_to_string(docs.join(name)).is_ok_and(|committed| committed == text),
            "docs/{name} is out of date: run `surface/update`"
        );
    }
}

/// The outer keys are written out above, so a key that the loader drops or renames must show here.
#[test]
fn the_loader_knows_every_key_of_the_schema() {
    const GROUPING: &str =
        "bolts: [{ id: a }]\nstreams: [{ from: a, to: a, grouping: { KEY: x } }]";
    let top = schema(&describe());
    let item = |list: &str| &top["properties"][list]["items"];
    let places = [
        (&top, "{ KEY: x }"),
        (item("spouts"), "spouts: [{ KEY: x }]"),
        (item("bolts"), "bolts: [{ KEY: x }]"),
        (item("streams"), "streams: [{ KEY: x }]"),
        (&item("streams")["properties"]["grouping"], GROUPING),
    ];
    for (place, yaml) in places {
        let is_unknown = |key: &str| {
            let loaded =
                super::load_posted(yaml.replace("KEY", key).as_bytes(), &Default::default());
            loaded.is_err_and(|report| report.to_string().contains("unknown key"))
        };
        assert!(is_unknown("nonsense"), "{yaml}");
        let keys = place["properties"].as_object().unwrap().keys();
        assert_eq!(keys.filter(|key| is_unknown(key)).collect::<Vec<_>>(), [""; 0], "{yaml}");
    }
}
