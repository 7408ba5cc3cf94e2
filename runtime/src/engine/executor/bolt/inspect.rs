//! Shows an operator one key's state.

use super::BoltExecutor;
use crate::engine::watch::inspection::Inspection;
use crate::{Key, Result, Value};

impl BoltExecutor {
    /// Answers if one of this executor's tasks has the key's group.
    pub(super) fn inspect(&mut self, inspection: &Inspection) {
        let key = &inspection.key;
        if let Some(at) = self.out.states.iter().position(|it| it.groups.contains(&key.group)) {
            let state = self.state_of(at, key);
            inspection.answer(self.tasks[at].id(), state);
        }
    }

    /// What the bolt makes of the key's state, or else each state as it is stored.
    fn state_of(&mut self, at: usize, key: &Key) -> Result<Value> {
        let mut described = None;
        let describing = self.call(at, |bolt, out| {
            described = bolt.describe(key, out)?;
            Ok(())
        });
        describing.map_err(|failure| failure.error)?;
        if let Some(state) = described {
            return Ok(state);
        }
        let now = self.out.wall_time();
        let states = self.out.states[at].inspect(key.located(), now)?;
        Ok(match states.is_empty() {
            true => Value::Null,
            false => Value::Map(states.into_iter().map(|(name, it)| (name.into(), it)).collect()),
        })
    }
}
