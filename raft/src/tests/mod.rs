//! Replicas on real stores, joined by a network whose links the tests can cut.

mod cluster;
mod damage;
mod golden;
pub(crate) mod simulation;
mod storage;

use crate::{Machine, Records};

/// Stores `KEY=VALUE` commands, and replies with the value that the key had.
#[derive(Clone, Default)]
struct Map(std::sync::Arc<parking_lot::Mutex<Records>>);

impl Machine for Map {
    fn apply(&mut self, command: &[u8]) -> Result<Vec<u8>, String> {
        let at = command.iter().position(|byte| *byte == b'=').ok_or("not a command")?;
        let old = self.0.lock().insert(command[..at].to_vec(), command[at + 1..].to_vec());
        Ok(old.unwrap_or_default())
    }

    fn records(&self) -> Records {
        self.0.lock().clone()
    }

    fn restore(&mut self, records: &Records) -> Result<(), String> {
        *self.0.lock() = records.clone();
        Ok(())
    }
}
