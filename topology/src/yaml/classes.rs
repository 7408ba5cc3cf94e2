//! Gathers the Java objects of a file that comes with jars, has a JVM build them, and completes the
//! spec with what they declare.

use std::collections::BTreeMap;

use super::flux::OBJECT_KEYS;
use super::jars::{Blueprint, Built, Jars, JavaComponent, JavaInput, TopologySource};
use super::object::{self, Names};
use super::reader::Reader;
use super::source::Span;
use super::tree::Node;
use crate::config::{self, Config};
use crate::java;
use crate::problem::{Path, Problem, quote};
use crate::spec::{Builtin, ComponentSpec, Input, TopologySpec};

const DEFAULT_SOURCE_METHOD: &str = "getTopology";

#[derive(Default)]
pub struct Classes {
    blueprint: Blueprint,
    /// Where each object's class is written.
    spans: Vec<Span>,
    names: Names,
    /// The object of each spout and bolt that has a class, or `None` if it could not be read.
    objects: BTreeMap<String, Option<usize>>,
    /// The object of each CUSTOM grouping, by its bolt, source and stream.
    groupings: BTreeMap<[String; 3], usize>,
}

impl Classes {
    /// Reads an entry of `components`.
    pub fn read_named(&mut self, reader: &mut Reader, node: &Node) -> Option<()> {
        let what = "an entry of `components`";
        reader.object(node, what, &keys_and("id")).then_some(())?;
        let id_node = reader.required(node, what, "id")?;
        let id = reader.text(id_node, "`id`")?;
        let object = self.add(reader, node, what);
        if let Some(object) = object {
            self.blueprint.objects[object].id = Some(id.into());
        }
        if self.names.insert(id.into(), object).is_some() {
            let cause = format!("duplicate id {} in `components`", quote(id));
            reader.error(id_node.span, cause, "give each entry an id of its own");
        }
        Some(())
    }

    pub fn read_worker_hook(&mut self, reader: &mut Reader, node: &Node) {
        let what = "a worker hook";
        if reader.object(node, what, &keys_and("id")) {
            let object = self.add(reader, node, what);
            self.blueprint.worker_hooks.extend(object);
        }
    }

    pub fn read_source(&mut self, reader: &mut Reader, node: &Node) {
        let what = "`topologySource`";
        let object = reader.object(node, what, &keys_and("methodName"));
        let object = object.then(|| self.add(reader, node, what)).flatten();
        let method = node.get("methodName").and_then(|name| reader.text(name, "`methodName`"));
        let method = method.unwrap_or(DEFAULT_SOURCE_METHOD).into();
        self.blueprint.source = object.map(|object| TopologySource { object, method });
        reader.is_partial |= object.is_none();
    }

    /// Reads the class of the spout or bolt at `path`. Its outputs are known once it is built.
    pub fn read_component(
        &mut self,
        reader: &mut Reader,
        node: &Node,
        component: &mut ComponentSpec,
        path: &Path,
    ) {
        if let Some(outputs) = node.get("outputs") {
            let cause = format!("the class of {} declares its outputs", quote(&component.id));
            reader.error(outputs.span, cause, "remove `outputs`");
        }
        let object = self.add(reader, node, "a spout or bolt");
        self.objects.insert(component.id.clone(), object);
        if let Some(object) = object {
            reader.place(path.key("builtin"), self.spans[object]);
            let class = self.blueprint.objects[object].class.clone();
            let with = [("class".into(), class.into())].into_iter().collect();
            component.builtin = Some(Builtin { kind: java::KIND.into(), with });
        }
    }

    /// Whether the component is written with a class.
    pub fn has(&self, id: &str) -> bool {
        self.objects.contains_key(id)
    }

    /// Reads the `customClass` of one input of `bolt`.
    pub fn read_grouping(&mut self, reader: &mut Reader, node: &Node, bolt: &str, input: &Input) {
        let what = "`customClass`";
        if reader.object(node, what, &OBJECT_KEYS)
            && let Some(object) = self.add(reader, node, what)
        {
            self.groupings.insert(grouping_key(bolt, input), object);
        }
    }

    fn add(&mut self, reader: &mut Reader, node: &Node, what: &str) -> Option<usize> {
        self.blueprint.objects.push(object::read(reader, node, what, &self.names)?);
        self.spans.push(node.get("className").unwrap_or(node).span);
        Some(self.spans.len() - 1)
    }

    /// Builds the objects under `config`, and gives the keys that they add to it. A component that
    /// cannot be built loses its kind.
    pub fn build(
        mut self,
        reader: &mut Reader,
        jars: &dyn Jars,
        spec: &mut TopologySpec,
        config: Config,
    ) -> Config {
        let Some(&first_span) = self.spans.first() else { return Config::new() };
        self.blueprint.config = config;
        self.blueprint.components = spec.components.iter().filter_map(|it| self.plan(it)).collect();
        let built = jars.build(&self.blueprint).unwrap_or_else(|why| {
            let cause = format!("cannot build the Java objects: {why}");
            reader.error(first_span, cause, "they need a JDK, and the jars of Storm and Flux");
            Built::default()
        });
        for fault in built.faults {
            let span = fault.object.and_then(|object| self.spans.get(object)).copied();
            reader.report(span, Problem::error(Path::default(), fault.cause, fault.suggestion));
        }
        if let Some(source) = &self.blueprint.source {
            reader.is_partial |= built.components.is_empty();
            reader.place(Path::of("components"), self.spans[source.object]);
        }
        self.complete(spec, built.components);
        if let Some(&hook) = self.blueprint.worker_hooks.first()
            && !(spec.has_java() || reader.is_partial || reader.errors > 0)
        {
            let cause = "a worker hook runs beside Java spouts and bolts, and there are none";
            reader.error(self.spans[hook], cause, "remove it, or do its work in `setup`");
        }
        built.config
    }

    fn plan(&self, component: &ComponentSpec) -> Option<JavaComponent> {
        let inputs = component.inputs.iter().map(|input| JavaInput {
            input: input.clone(),
            object: self.groupings.get(&grouping_key(&component.id, input)).copied(),
        });
        Some(JavaComponent {
            id: component.id.clone(),
            role: component.role,
            object: (*self.objects.get(&component.id).filter(|_| component.is_hosted())?)?,
            parallelism: component.parallelism.max(1),
            config: component.config.clone(),
            inputs: inputs.collect(),
        })
    }

    fn complete(&self, spec: &mut TopologySpec, mut built: Vec<ComponentSpec>) {
        built.iter_mut().for_each(|component| config::normalize(&mut component.config));
        for written in spec.components.iter_mut().filter(|it| self.has(&it.id)) {
            let Some(at) = built.iter().position(|it| it.id == written.id) else {
                written.builtin = None;
                continue;
            };
            let mut built = built.remove(at);
            written.outputs = built.outputs;
            written.config = built.config;
            written.tasks = written.tasks.or(built.tasks);
            // Storm adds inputs for the checkpoints of its stateful bolts.
            built.inputs.retain(|added| {
                let is_same =
                    |it: &Input| it.component == added.component && it.stream == added.stream;
                !written.inputs.iter().any(is_same)
            });
            written.inputs.append(&mut built.inputs);
        }
        spec.components.append(&mut built);
    }
}

fn grouping_key(bolt: &str, input: &Input) -> [String; 3] {
    [bolt, &input.component, &input.stream].map(String::from)
}

fn keys_and(other: &'static str) -> Vec<&'static str> {
    [&OBJECT_KEYS[..], &[other]].concat()
}
