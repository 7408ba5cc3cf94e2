//! `map`: adds, replaces and drops fields, by expressions.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use smallvec::SmallVec;
use storm_runtime::{Bolt, BoltDeclarer, Collector, Context, Result, TopologyBuilder, Tuple};

use crate::expression::Expression;
use crate::fields::{Borrowed, inputs};
use crate::kind::{
    ArrivalOrder, Emits, Kind, OptionError, Place, Reads, Rows, Type, Types, Use, Uses, add_bolt,
};

/// The most fields that are emitted with no allocation.
const INLINE_VALUES: usize = 32;

/// Computes fields with [expressions](expressions.md). It emits the fields that it keeps, then the
/// new ones in alphabetical order.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct MapOptions {
    /// An expression for each field to add or replace, such as `total: price * quantity`. Each
    /// reads the input as it came.
    pub set: BTreeMap<String, String>,
    /// The input's fields to pass on, in order. All by default.
    pub keep: Option<Vec<String>>,
    /// The known types of its input.
    #[serde(skip)]
    input_types: Types,
    /// What later bolts do with the fields that it emits.
    #[serde(skip)]
    later_uses: Uses,
}

#[derive(Debug)]
enum Source {
    Input(usize),
    Expression(Box<Expression>),
}

impl MapOptions {
    /// Adds the bolt. What is left is to name its outputs, in the order in which it emits them.
    ///
    /// ```
    /// # use storm_connectors::*;
    /// # let mut topology = storm_runtime::TopologyBuilder::new("example");
    /// let mut options = MapOptions::default();
    /// options.keep = Some(vec!["seller".into()]);
    /// options.set.insert("total".into(), "price * quantity".into());
    /// options.add_to(&mut topology, "totals")?.outputs(["seller", "total"]).shuffle_grouping("in");
    /// # Ok::<(), storm_runtime::Error>(())
    /// ```
    pub fn add_to<'a>(
        &self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Result<BoltDeclarer<'a>> {
        add_bolt(self, topology, id, Map::new)
    }

    fn compile(&self, fields: &[String]) -> Result<Vec<Expression>, OptionError> {
        let compile = |(name, source): (&String, &String)| {
            let compiled =
                Expression::compile("set", Some(name), source, fields, &self.input_types);
            Ok(compiled?.used_as(self.later_uses.get(name).copied().unwrap_or_default()))
        };
        self.set.iter().map(compile).collect()
    }

    fn outputs(&self, fields: &[String]) -> Vec<String> {
        let kept = self.keep.as_deref().unwrap_or(fields);
        kept.iter().chain(self.set.keys().filter(|name| !kept.contains(name))).cloned().collect()
    }
}

impl Kind for MapOptions {
    fn arrival_order(&self) -> ArrivalOrder {
        ArrivalOrder::PassedOn
    }

    fn is_chainable(&self) -> bool {
        true
    }

    fn emits(&self, place: &Place<'_>) -> Result<Emits, OptionError> {
        let fields = place.input_fields()?;
        self.compile(&fields)?;
        Ok(Emits::Fields(self.outputs(&fields)))
    }

    fn apply_types(&mut self, place: &Place<'_>, inputs: &[Types]) -> Result<Types, OptionError> {
        self.input_types = Type::common(inputs);
        let mut types = self.input_types.clone();
        for (name, expression) in self.set.keys().zip(self.compile(&place.input_fields()?)?) {
            types.remove(name);
            types.extend(expression.kind.map(|kind| (name.clone(), kind)));
        }
        Ok(types)
    }

    fn apply_uses(&mut self, place: &Place<'_>, later: &Uses) -> Uses {
        self.later_uses = later.clone();
        let mut uses = later.clone();
        uses.retain(|field, _| !self.set.contains_key(field));
        let expressions = place.input_fields().and_then(|fields| self.compile(&fields));
        expressions.iter().flatten().for_each(|it| Use::record_all(&it.uses, &mut uses));
        uses
    }

    fn reads(&self) -> Vec<Reads> {
        let kept = self.keep.iter().flatten().filter(|name| !self.set.contains_key(*name));
        vec![Reads::Named("keep", kept.cloned().collect())]
    }

    fn copies(&self, field: &str) -> Option<String> {
        let Some(source) = self.set.get(field).map(|source| source.trim()) else {
            return Some(field.into());
        };
        let is_name = source.starts_with(|first: char| !first.is_ascii_digit())
            && source.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
            && !["true", "false", "null"].contains(&source);
        is_name.then(|| source.into())
    }

    fn computes_from(&self, field: &str) -> Vec<String> {
        let source = self.set.get(field).map_or(field, String::as_str);
        source.split(|it: char| !it.is_alphanumeric() && it != '_').map(String::from).collect()
    }

    fn rows(&self) -> Rows {
        Rows::Mapped
    }
}

/// Emits each input with fields that CEL expressions compute. One for which any fails is rejected.
#[derive(Debug)]
pub struct Map {
    options: MapOptions,
    sources: Vec<Source>,
}

impl Map {
    /// Makes one task's instance.
    pub fn new(options: MapOptions) -> Self {
        Self { options, sources: Vec::new() }
    }
}

impl Bolt for Map {
    fn open(&mut self, context: &Context) -> Result<()> {
        let fields = inputs(context)?;
        let expressions = self.options.compile(fields)?.into_iter().map(Box::new);
        let mut expressions = BTreeMap::from_iter(self.options.set.keys().zip(expressions));
        let source = |name: &String| {
            (expressions.remove(name).map(Source::Expression))
                .or_else(|| fields.iter().position(|it| it == name).map(Source::Input))
                .ok_or_else(|| {
                    OptionError::at("keep", format!("there is no field {name:?}"), "remove it")
                })
        };
        self.sources = self.options.outputs(fields).iter().map(source).collect::<Result<_, _>>()?;
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let mut values = SmallVec::<[_; INLINE_VALUES]>::new();
        for source in &mut self.sources {
            match source {
                Source::Input(at) => values.push(input.get(*at)?),
                Source::Expression(expression) => values.push(expression.value(input)?),
            }
        }
        out.emit(Borrowed(&values));
        Ok(())
    }
}
