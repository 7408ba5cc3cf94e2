//! Puts a list, a map or a struct together from its leaf columns.
//!
//! The library's own reader of rows lacks several types, and the older layouts of lists.

use std::collections::BTreeMap;
use std::ops::Range;

use parquet::basic::{ConvertedType, Repetition};
use parquet::schema::types::Type as Schema;
use storm_runtime::{ToValue, Value};

use super::leaf::Leaf;
use crate::output::lines::write_plain;

/// The deepest nesting of a field. It is below the depth that a tuple may have.
const MAX_DEPTH: i16 = 60;

/// A field of the schema.
pub struct Node {
    /// The least definition level at which it is not null.
    defined: i16,
    /// Its leaves, among those of its column.
    leaves: Range<usize>,
    form: Form,
}

enum Form {
    Leaf,
    Struct(Vec<(String, Node)>),
    /// Its later items have this repetition level.
    List(i16, Box<Node>),
    /// Each item is a struct of a key and a value.
    Map(i16, Box<Node>),
}

/// Where a field stands in its column.
#[derive(Clone, Copy, Default)]
struct Place {
    definition: i16,
    repetition: i16,
    depth: i16,
    first_leaf: usize,
}

impl Place {
    fn in_list(self) -> Self {
        Self { definition: self.definition + 1, repetition: self.repetition + 1, ..self }
    }
}

impl Node {
    pub fn of_column(schema: &Schema) -> Result<Self, String> {
        Self::of_field(schema, Place::default())
    }

    pub fn is_leaf(&self) -> bool {
        matches!(self.form, Form::Leaf)
    }

    fn of_field(schema: &Schema, at: Place) -> Result<Self, String> {
        match schema.get_basic_info().repetition() {
            Repetition::REQUIRED => Self::of_content(schema, at),
            Repetition::OPTIONAL => {
                Self::of_content(schema, Place { definition: at.definition + 1, ..at })
            }
            Repetition::REPEATED => {
                Ok(Self::repeated(Form::List, Self::of_content(schema, at.in_list())?, at))
            }
        }
    }

    /// Makes the node of a field whose own repetition is counted in `at`.
    fn of_content(schema: &Schema, at: Place) -> Result<Self, String> {
        let at = Place { depth: at.depth + 1, ..at };
        if schema.is_primitive() {
            let leaves = at.first_leaf..at.first_leaf + 1;
            return Ok(Self { defined: at.definition, leaves, form: Form::Leaf });
        }
        let is_repeated =
            |field: &Schema| field.get_basic_info().repetition() == Repetition::REPEATED;
        match (schema.get_basic_info().converted_type(), schema.get_fields()) {
            _ if at.depth > MAX_DEPTH => Err(format!("it nests over {MAX_DEPTH} deep")),
            (ConvertedType::LIST, [list]) if is_repeated(list) => {
                let is_element = list.is_primitive()
                    || list.name() == "array"
                    || list.name() == format!("{}_tuple", schema.name());
                let item = match (!is_element).then(|| list.get_fields()) {
                    Some([element]) => Self::of_field(element, at.in_list())?,
                    _ => Self::of_content(list, at.in_list())?,
                };
                Ok(Self::repeated(Form::List, item, at))
            }
            (ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE, [pairs])
                if is_repeated(pairs) && pairs.is_group() && pairs.get_fields().len() == 2 =>
            {
                Ok(Self::repeated(Form::Map, Self::of_struct(pairs, at.in_list())?, at))
            }
            _ => Self::of_struct(schema, at),
        }
    }

    fn of_struct(schema: &Schema, at: Place) -> Result<Self, String> {
        let mut leaves = at.first_leaf..at.first_leaf;
        let mut fields = Vec::new();
        for field in schema.get_fields() {
            let node = Self::of_field(field, Place { first_leaf: leaves.end, ..at })?;
            leaves.end = node.leaves.end;
            fields.push((field.name().to_owned(), node));
        }
        if fields.is_empty() {
            return Err("it holds a struct with no fields".into());
        }
        Ok(Self { defined: at.definition, leaves, form: Form::Struct(fields) })
    }

    fn repeated(form: fn(i16, Box<Self>) -> Form, item: Self, at: Place) -> Self {
        let leaves = item.leaves.clone();
        Self { defined: at.definition, leaves, form: form(at.repetition + 1, item.into()) }
    }

    /// Takes the field's next value. A part of it that cannot be read is null, and is told in `fault`.
    pub fn take(&self, leaves: &mut [Leaf], fault: &mut Option<String>) -> Value {
        let first = self.leaves.start;
        if leaves[first].definition() < self.defined {
            self.skip(leaves);
            return Value::Null;
        }
        match &self.form {
            Form::Leaf => leaves[first].take(|value| value.into()).unwrap_or_else(|why| {
                *fault = Some(why);
                Value::Null
            }),
            Form::Struct(fields) => {
                let fields = fields.iter().map(|(name, it)| (name.clone(), it.take(leaves, fault)));
                Value::Map(fields.collect())
            }
            Form::List(repetition, item) => {
                let mut items = Vec::new();
                self.repeat(*repetition, leaves, |leaves| items.push(item.take(leaves, fault)));
                Value::List(items)
            }
            Form::Map(repetition, pair) => {
                let mut entries = BTreeMap::new();
                self.repeat(*repetition, leaves, |leaves| {
                    entries.extend(pair.take_pair(leaves, fault));
                });
                Value::Map(entries)
            }
        }
    }

    /// Calls `take` for each item of a list or a map.
    fn repeat(&self, repetition: i16, leaves: &mut [Leaf], mut take: impl FnMut(&mut [Leaf])) {
        let first = self.leaves.start;
        if leaves[first].definition() == self.defined {
            return self.skip(leaves);
        }
        take(leaves);
        while leaves[first].repetition() == repetition {
            take(leaves);
        }
    }

    /// Takes an entry of a map. A key of any type becomes text.
    fn take_pair(
        &self,
        leaves: &mut [Leaf],
        fault: &mut Option<String>,
    ) -> Option<(String, Value)> {
        let Form::Struct(fields) = &self.form else { return None };
        let mut values = fields.iter().map(|(_, node)| node.take(leaves, fault));
        let mut key = Vec::new();
        write_plain(values.next()?.to_value_ref(), &mut key);
        Some((String::from_utf8_lossy(&key).into_owned(), values.next()?))
    }

    fn skip(&self, leaves: &mut [Leaf]) {
        leaves[self.leaves.clone()].iter_mut().for_each(Leaf::skip);
    }
}
