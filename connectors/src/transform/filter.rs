//! `filter`: keeps the tuples for which an expression holds.

use schemars::JsonSchema;
use serde::Deserialize;
use storm_runtime::{Bolt, BoltDeclarer, Collector, Context, Result, TopologyBuilder, Tuple};

use crate::expression::Expression;
use crate::fields::inputs;
use crate::kind::{
    ArrivalOrder, Emits, Kind, OptionError, Place, Rows, Type, Types, Use, Uses, add_bolt,
};

/// Passes on the tuples for which an [expression](expressions.md) is true.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct FilterOptions {
    /// The condition, such as `status >= 500`.
    pub when: String,
    /// The known types of its input.
    #[serde(skip)]
    input_types: Types,
}

impl FilterOptions {
    /// Keeps the tuples for which `when` is true.
    pub fn new(when: impl Into<String>) -> Self {
        Self { when: when.into(), input_types: Types::new() }
    }

    fn compile(&self, fields: &[String]) -> Result<Expression, OptionError> {
        Expression::condition("when", &self.when, fields, &self.input_types)
    }

    /// Adds the bolt. What is left is to name its outputs, which are its input's fields.
    ///
    /// ```
    /// # use storm_connectors::*;
    /// # let mut topology = storm_runtime::TopologyBuilder::new("example");
    /// FilterOptions::new("status >= 500")
    ///     .add_to(&mut topology, "failures")?
    ///     .outputs(["time", "status"])
    ///     .shuffle_grouping("requests");
    /// # Ok::<(), storm_runtime::Error>(())
    /// ```
    pub fn add_to<'a>(
        &self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Result<BoltDeclarer<'a>> {
        add_bolt(self, topology, id, Filter::new)
    }
}

impl Kind for FilterOptions {
    fn arrival_order(&self) -> ArrivalOrder {
        ArrivalOrder::PassedOn
    }

    fn is_chainable(&self) -> bool {
        true
    }

    fn emits(&self, place: &Place<'_>) -> Result<Emits, OptionError> {
        let fields = place.input_fields()?;
        self.compile(&fields)?;
        Ok(Emits::Fields(fields))
    }

    fn apply_types(&mut self, place: &Place<'_>, inputs: &[Types]) -> Result<Types, OptionError> {
        self.input_types = Type::common(inputs);
        self.compile(&place.input_fields()?)?;
        Ok(self.input_types.clone())
    }

    fn apply_uses(&mut self, place: &Place<'_>, later: &Uses) -> Uses {
        let when = place.input_fields().and_then(|fields| self.compile(&fields));
        let mut uses = when.map(|when| when.uses).unwrap_or_default();
        Use::record_all(later, &mut uses);
        uses
    }

    fn copies(&self, field: &str) -> Option<String> {
        Some(field.into())
    }

    fn rows(&self) -> Rows {
        Rows::Filtered
    }
}

/// Emits each input for which a CEL expression is true. One for which it fails is rejected.
#[derive(Debug)]
pub struct Filter {
    options: FilterOptions,
    when: Expression,
}

impl Filter {
    /// Makes one task's instance.
    pub fn new(options: FilterOptions) -> Self {
        Self { options, when: Expression::default() }
    }
}

impl Bolt for Filter {
    fn open(&mut self, context: &Context) -> Result<()> {
        self.when = self.options.compile(inputs(context)?)?;
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        if self.when.holds(input)? {
            out.emit(input);
        }
        Ok(())
    }
}
