//! Reads the description of one Java object: its class, arguments, properties and config methods.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::jars::{Method, Object, Property};
use super::literal;
use super::reader::{Reader, items};
use super::tree::{Body, Node, Typing};
use crate::problem::{quote, suggest};

const SECRET: &str = "${secret:";

/// The index of each object that can be referred to, or `None` for one that could not be read.
pub type Names = BTreeMap<String, Option<usize>>;

/// Gives `None` if the object or one that it refers to is wrong, which has been reported.
pub fn read(reader: &mut Reader, node: &Node, what: &str, names: &Names) -> Option<Object> {
    let errors = reader.errors;
    let class = reader.required(node, what, "className")?;
    let class = reader.text(class, "`className`")?.into();
    let mut own = ObjectReader { reader, names, needs: Vec::new() };
    let constructor_args = own.arguments(node, "constructorArgs");
    let factory = node.get("factory").and_then(|name| own.reader.text(name, "`factory`"));
    let factory_args = own.arguments(node, "factoryArgs");
    let properties = own.reader.list(node, "properties").iter();
    let properties = properties.filter_map(|property| own.property(property)).collect();
    let methods = own.reader.list(node, "configMethods").iter();
    let methods = methods.filter_map(|method| own.method(method)).collect();
    let needs = own.needs.into_iter().collect::<Option<_>>()?;
    (reader.errors == errors).then(|| Object {
        id: None,
        class,
        constructor_args,
        factory: factory.map(String::from),
        factory_args,
        properties,
        methods,
        needs,
    })
}

struct ObjectReader<'a> {
    reader: &'a mut Reader,
    names: &'a Names,
    needs: Vec<Option<usize>>,
}

impl ObjectReader<'_> {
    fn property(&mut self, node: &Node) -> Option<Property> {
        let what = "a property";
        let name = self.name(node, what, &["name", "value", "ref"])?;
        match (node.get("value"), node.get("ref")) {
            (Some(value), None) => {
                Some(Property { name, value: self.value(value), reference: None })
            }
            (None, Some(id)) => {
                Some(Property { name, value: Value::Null, reference: self.refer(id) })
            }
            _ => {
                let cause = format!("property {} needs either a `value` or a `ref`", quote(&name));
                self.reader.error(node.span, cause, "give it one of the two");
                None
            }
        }
    }

    fn method(&mut self, node: &Node) -> Option<Method> {
        let name = self.name(node, "a config method", &["name", "args"])?;
        Some(Method { name, args: self.arguments(node, "args") })
    }

    fn name(&mut self, node: &Node, what: &str, keys: &[&str]) -> Option<String> {
        self.reader.object(node, what, keys).then_some(())?;
        let name = self.reader.required(node, what, "name")?;
        self.reader.text(name, "`name`").map(String::from)
    }

    fn arguments(&mut self, node: &Node, key: &str) -> Vec<Value> {
        self.reader.list(node, key).iter().map(|argument| self.argument(argument)).collect()
    }

    fn argument(&mut self, node: &Node) -> Value {
        match node.entries() {
            [only] if only.key == "ref" => json!({ "entries": [["ref", self.refer(&only.value)]] }),
            [only] if only.key == "reflist" => {
                let ids = items(&only.value).iter().map(|id| self.refer_in_list(id));
                json!({ "entries": [["reflist", Vec::from_iter(ids)]] })
            }
            _ => self.value(node),
        }
    }

    fn refer(&mut self, node: &Node) -> Option<String> {
        let id = self.reader.text(node, "a reference")?;
        let object = self.names.get(id);
        if object.is_none() && !self.reader.is_partial {
            self.reader.error(node.span, unknown(id), self.suggest(id));
        }
        self.needs.push(object.copied().flatten());
        Some(id.into())
    }

    /// Flux lets an unknown id pass in a list, and one of its own examples relies on that.
    fn refer_in_list(&mut self, node: &Node) -> Option<String> {
        match node.text() {
            Some(id) if !self.names.contains_key(id) && !self.reader.is_partial => {
                let cause = format!("{}, so the list holds null", unknown(id));
                self.reader.warn(node.span, cause, self.suggest(id));
                Some(id.into())
            }
            _ => self.refer(node),
        }
    }

    fn suggest(&self, id: &str) -> String {
        match self.names.is_empty() {
            true => "declare it under `components`, before its first use".into(),
            false => suggest(id, &Vec::from_iter(self.names.keys())),
        }
    }

    fn value(&mut self, node: &Node) -> Value {
        match &node.body {
            Body::List(items) => items.iter().map(|item| self.value(item)).collect(),
            Body::Map(entries) => {
                let pairs = entries.iter().map(|entry| {
                    let key = Body::Scalar { text: entry.key.clone(), style: entry.key_style };
                    json!([self.value(&Node::new(entry.key_span, key)), self.value(&entry.value)])
                });
                json!({ "entries": Vec::from_iter(pairs) })
            }
            Body::Scalar { text, .. } if text.contains(SECRET) => {
                self.reader.error(
                    node.span,
                    "only a worker fills a secret in, and a Java object is built before that",
                    "put the secret under `config`, and have the class read it from there",
                );
                Value::Null
            }
            _ => {
                literal::check_whole(self.reader, node);
                node.to_json(Typing::Storm)
            }
        }
    }
}

fn unknown(id: &str) -> String {
    format!("no earlier entry of `components` has the id {}", quote(id))
}
