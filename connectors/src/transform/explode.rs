//! `explode`: one tuple for each item of a list.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use smallvec::SmallVec;
use storm_runtime::internal::{FieldPath, rule};
use storm_runtime::{
    Bolt, BoltDeclarer, Collector, Context, Error, Result, TopologyBuilder, Tuple, ValueRef,
};

use crate::fields::{Borrowed, Positions, find_path, inputs, read_path};
use crate::kind::{ArrivalOrder, Emits, Kind, OptionError, Place, Reads, Type, Types, add_bolt};
use crate::options::with_defaults;
use crate::record::INLINE_VALUES;

/// What becomes of a tuple that a bolt has nothing to add to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Unmatched {
    /// It goes to `__errors`, and so by default becomes a dead letter.
    #[default]
    Error,
    /// It is emitted once, with null in the new fields.
    Keep,
    /// It is dropped.
    Drop,
}

/// Emits one tuple for each item of a list, in order: the input's other fields, and then the item.
/// A tuple whose field holds anything but a list or null goes to `__errors`.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ExplodeOptions {
    /// The field that holds the list, or a path such as `order.items`.
    pub field: String,
    /// The field for the item. By default it has the name of the list.
    #[serde(default, rename = "as")]
    pub item: Option<String>,
    /// A last field, for the item's place in its list, from 0.
    #[serde(default)]
    pub index: Option<String>,
    /// The input's fields to pass on, in order. All but `field` by default.
    #[serde(default)]
    pub keep: Option<Vec<String>>,
    /// What becomes of a tuple whose list is empty or null. By default an empty list gives no tuple,
    /// and null is an error.
    #[serde(default)]
    pub empty: Option<Unmatched>,
}

impl ExplodeOptions {
    /// Emits each item of the list in `field` as `item`.
    pub fn new(field: impl Into<String>, item: impl Into<String>) -> Self {
        with_defaults(json!({ "field": field.into(), "as": item.into() }))
    }

    /// Adds the bolt. What is left is to name its outputs, in the order in which it emits them.
    ///
    /// ```
    /// # use storm_connectors::*;
    /// # let mut topology = storm_runtime::TopologyBuilder::new("example");
    /// ExplodeOptions::new("items", "item")
    ///     .add_to(&mut topology, "lines")?
    ///     .outputs(["order_id", "item"])
    ///     .shuffle_grouping("orders");
    /// # Ok::<(), storm_runtime::Error>(())
    /// ```
    pub fn add_to<'a>(
        &self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Result<BoltDeclarer<'a>> {
        add_bolt(self, topology, id, |options| Explode { options, open: None })
    }

    fn item(&self) -> &str {
        let last_name = self.field.rsplit('.').next().unwrap_or_default();
        self.item.as_deref().unwrap_or(last_name)
    }

    fn kept(&self, fields: &[String]) -> Vec<String> {
        let others = || fields.iter().filter(|field| **field != self.field).cloned().collect();
        self.keep.clone().unwrap_or_else(others)
    }

    fn is_new(&self, field: &str) -> bool {
        field == self.item() || self.index.as_deref() == Some(field)
    }
}

impl Kind for ExplodeOptions {
    fn arrival_order(&self) -> ArrivalOrder {
        ArrivalOrder::PassedOn
    }

    fn emits(&self, place: &Place<'_>) -> Result<Emits, OptionError> {
        let fields = place.input_fields()?;
        find_path("field", &self.field, &fields)?;
        let mut outputs = self.kept(&fields);
        for (option, name) in [("as", Some(self.item())), ("index", self.index.as_deref())] {
            if let Some(name) = name.filter(|name| outputs.iter().any(|it| it == name)) {
                let cause = format!("it would emit two fields named {name:?}");
                return Err(OptionError::at(option, cause, "choose another name"));
            }
            outputs.extend(name.map(String::from));
        }
        Ok(Emits::Fields(outputs))
    }

    fn apply_types(&mut self, _: &Place<'_>, inputs: &[Types]) -> Result<Types, OptionError> {
        let mut types = Type::common(inputs);
        if let Some(kind) = types.get(&self.field).filter(|kind| **kind != Type::List) {
            let cause = format!("{:?} is {}, and not a list", self.field, kind.name());
            return Err(OptionError::at("field", cause, MAKE_A_LIST));
        }
        types.remove(self.item());
        types.extend(self.index.clone().map(|index| (index, Type::Integer)));
        Ok(types)
    }

    fn is_chainable(&self) -> bool {
        true
    }

    fn reads(&self) -> Vec<Reads> {
        vec![Reads::Named("keep", self.keep.clone().unwrap_or_default())]
    }

    fn copies(&self, field: &str) -> Option<String> {
        (!self.is_new(field)).then(|| field.into())
    }

    fn computes_from(&self, field: &str) -> Vec<String> {
        let root = self.field.split('.').next().unwrap_or_default();
        if self.is_new(field) { vec![self.field.clone(), root.into()] } else { vec![field.into()] }
    }
}

const MAKE_A_LIST: &str = "make a list of text in a `map`, with `fromJson(x)` or `x.split(\",\")`";

#[derive(Debug)]
struct Explode {
    options: ExplodeOptions,
    /// Where the list and the kept fields are.
    open: Option<(FieldPath, Positions)>,
}

impl Bolt for Explode {
    fn open(&mut self, context: &Context) -> Result<()> {
        let fields = inputs(context)?;
        let list = find_path("field", &self.options.field, fields)?;
        self.open = Some((list, Positions::new(context, &self.options.kept(fields))?));
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let ExplodeOptions { field, index, empty, .. } = &self.options;
        let (list, kept) = self.open.as_mut().ok_or_else(|| Error::fatal("not open"))?;
        let list = read_path(list, input)?;
        let items = rule::items(list);
        if items.is_none() && !list.is_missing() {
            let hint =
                if matches!(list, ValueRef::String(_)) { MAKE_A_LIST } else { "filter it out" };
            let shown = rule::shown(list);
            return Err(Error::reject(format_args!(
                "{field:?} is {shown}, and not a list: {hint}"
            )));
        }
        let mut values = SmallVec::<[ValueRef<'_>; INLINE_VALUES]>::new();
        for &at in kept.of(input)? {
            values.push(input.get(at)?);
        }
        let item_at = values.len();
        values.extend([ValueRef::Null; 2]);
        let width = item_at + 1 + usize::from(index.is_some());
        let mut count = 0;
        for item in items.into_iter().flatten() {
            values[item_at] = item;
            values[item_at + 1] = ValueRef::Int(count);
            out.emit(Borrowed(&values[..width]));
            count += 1;
        }
        let usual = if list.is_missing() { Unmatched::Error } else { Unmatched::Drop };
        match empty.unwrap_or(usual) {
            Unmatched::Keep if count == 0 => out.emit(Borrowed(&values[..width])),
            Unmatched::Error if count == 0 => {
                return Err(Error::reject(format_args!(
                    "{field:?} has no items: set `empty: drop` or `empty: keep` if that may be so"
                )));
            }
            _ => {}
        }
        Ok(())
    }
}
