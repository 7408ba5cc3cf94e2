//! Carries the keyed state of checkpoint format 1 over to the present keys.
//!
//! In format 1 a number and its text were two keys. They are now one, which is in the key group of
//! the text. So an entry may move to any group, and every worker must read all of them.

use std::collections::BTreeMap;

use storm_topology::state::{ComponentShape, TIMERS};

use crate::state::groups::damaged;
use crate::value::encoding::{self, Reader};
use crate::value::key;
use crate::{Result, ToValue, Value};

/// Gathers the entries of one state into the chunks of their new groups.
pub(super) struct Regrouper {
    /// Where the key has the fields that give its group. It is `None` if the key lacks one.
    grouped_by: Option<Vec<usize>>,
    key_groups: u32,
    holds_timers: bool,
    pub chunks: BTreeMap<u32, Vec<u8>>,
}

impl Regrouper {
    pub fn new(shape: &ComponentShape, state: &str, key_groups: u32) -> Self {
        let position = |name| shape.key.iter().position(|field| field == name);
        Self {
            grouped_by: shape.grouped_by.iter().map(position).collect(),
            key_groups,
            holds_timers: state == TIMERS,
            chunks: BTreeMap::new(),
        }
    }

    /// Takes the entries of a stored chunk whose new groups are wanted.
    pub fn add(&mut self, group: u32, chunk: &[u8], is_wanted: impl Fn(u32) -> bool) -> Result<()> {
        // A timer's clock and time come before its key, and a state's value comes after it.
        let head_length = if self.holds_timers { 9 } else { 0 };
        let mut reader = Reader(chunk);
        let mut buffer = Vec::new();
        while !reader.0.is_empty() {
            let head = reader.0.split_off(..head_length).ok_or_else(damaged)?;
            let values = key::untyped_values(reader.sized().ok_or_else(damaged)?);
            let rest = reader.0;
            if !self.holds_timers {
                reader.stored().ok_or_else(damaged)?;
            }
            let group = self.group_of(&values, &mut buffer).unwrap_or(group);
            if is_wanted(group) {
                let out = self.chunks.entry(group).or_default();
                let key = key::with_types(values.iter().map(Value::to_value_ref), &mut buffer);
                out.extend(head);
                encoding::store_bytes(key, out);
                out.extend(&rest[..rest.len() - reader.0.len()]);
            }
        }
        Ok(())
    }

    fn group_of(&self, values: &[Value], buffer: &mut Vec<u8>) -> Option<u32> {
        let positions = self.grouped_by.as_ref()?.iter();
        let grouped: Vec<_> = positions.map(|&at| values.get(at)).collect::<Option<_>>()?;
        let identity = key::identity(grouped.into_iter().map(Value::to_value_ref), buffer);
        Some(encoding::key_group(encoding::key_hash(identity), self.key_groups))
    }
}
