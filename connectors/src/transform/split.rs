//! Cuts text into words.

use schemars::JsonSchema;
use serde::Deserialize;
use storm_runtime::{Bolt, BoltDeclarer, Collector, Context, Result, TopologyBuilder, Tuple};

use crate::fields::Positions;
use crate::kind::{ArrivalOrder, Emits, Kind, OptionError, Place, Reads, add_bolt};

/// Cuts a text into pieces, and emits each that is not empty as `word`.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SplitOptions {
    /// The field that holds the text. The first by default.
    pub field: Option<String>,
    /// The exact text to cut at. Any run of white space by default.
    pub separator: Option<String>,
}

impl SplitOptions {
    /// Adds the bolt with its output.
    pub fn add_to<'a>(
        &self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Result<BoltDeclarer<'a>> {
        let make = |options| Split { options, field: Positions::default() };
        Ok(add_bolt(self, topology, id, make)?.outputs(["word"]))
    }
}

impl Kind for SplitOptions {
    fn arrival_order(&self) -> ArrivalOrder {
        ArrivalOrder::PassedOn
    }

    fn is_chainable(&self) -> bool {
        true
    }

    fn emits(&self, _: &Place<'_>) -> Result<Emits, OptionError> {
        Emits::fields(&["word"])
    }

    fn check(&self) -> Result<(), OptionError> {
        match self.separator.as_deref() {
            Some("") => {
                Err(OptionError::at("separator", "it must not be empty", "give one, or remove it"))
            }
            _ => Ok(()),
        }
    }

    fn reads(&self) -> Vec<Reads> {
        Reads::field("field", &self.field)
    }
}

/// Emits each piece of a text that is not empty, as a tuple of one value. A null has none, and any other
/// input that is not text is rejected.
#[derive(Debug)]
struct Split {
    options: SplitOptions,
    field: Positions,
}

impl Bolt for Split {
    fn open(&mut self, context: &Context) -> Result<()> {
        self.field = Positions::new(context, self.options.field.as_slice())?;
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let text: Option<&str> = input.get(self.field.of(input)?.first().copied().unwrap_or(0))?;
        let text = text.unwrap_or_default();
        let mut emit = |piece: &str| {
            if !piece.is_empty() {
                out.emit((piece,));
            }
        };
        match self.options.separator.as_deref() {
            // Searching for one character needs no set-up, as searching for a string does.
            Some(one) if one.len() == 1 => text.split(char::from(one.as_bytes()[0])).for_each(emit),
            Some(separator) => text.split(separator).for_each(emit),
            None if text.is_ascii() => split_ascii(text, &mut emit),
            None => text.split_whitespace().for_each(emit),
        }
        Ok(())
    }
}

/// Cuts where `split_whitespace` does, without decoding characters. `split_ascii_whitespace` would
/// miss the vertical tab.
#[inline]
fn split_ascii(text: &str, emit: &mut impl FnMut(&str)) {
    let mut start = 0;
    for (at, byte) in text.bytes().enumerate() {
        if matches!(byte, b' ' | b'\t'..=b'\r') {
            emit(&text[start..at]);
            start = at + 1;
        }
    }
    emit(&text[start..]);
}
