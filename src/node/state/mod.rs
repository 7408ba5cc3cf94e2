//! The cluster's state as Raft's state machine, and the outcomes of changing it.

pub mod commit;

use std::sync::Arc;

use storm_raft::{Machine, Records};
use storm_scheduler::limits::MAX_STATE_BYTES;
use storm_scheduler::{Action, ClusterState, Command, Refusal, Reply};
use tokio::sync::watch;

use crate::clock::unix_ms;

const _: () = assert!(MAX_STATE_BYTES < storm_raft::MAX_MESSAGE_BYTES);

/// Publishes each new state to the rest of the node.
#[derive(Clone, Default)]
pub struct Replicated(watch::Sender<Arc<ClusterState>>);

impl Replicated {
    pub fn get(&self) -> Arc<ClusterState> {
        self.0.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Arc<ClusterState>> {
        self.0.subscribe()
    }
}

impl Machine for Replicated {
    fn apply(&mut self, command: &[u8]) -> Result<Vec<u8>, String> {
        let command =
            Command::decode(command).map_err(|error| format!("cannot read a command: {error}"))?;
        let mut outcome = Ok(Reply::default());
        self.0.send_modify(|state| outcome = Arc::make_mut(state).apply(command));
        serde_json::to_vec(&outcome).map_err(|error| error.to_string())
    }

    fn records(&self) -> Records {
        self.get().records().into_iter().collect()
    }

    fn restore(&mut self, records: &Records) -> Result<(), String> {
        let state = ClusterState::from_records(records)
            .map_err(|error| format!("cannot read the cluster's state: {error}"))?;
        self.0.send_replace(Arc::new(state));
        Ok(())
    }
}

/// Why a change was not made, or is not known to have been.
#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{0}")]
    Unavailable(String),
}

impl From<storm_raft::Error> for ChangeError {
    fn from(error: storm_raft::Error) -> Self {
        match error {
            storm_raft::Error::TooLarge(_) => Refusal::Invalid(error.to_string()).into(),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

/// A command with no request id, for an action that is harmless to repeat.
pub fn command(action: Action) -> Command {
    Command { request: None, at_ms: unix_ms(), action }
}

pub fn outcome(reply: &[u8]) -> Result<Reply, ChangeError> {
    let unreadable = |error| {
        let doubt = "cannot read the outcome of the change, which may still take effect";
        ChangeError::Unavailable(format!("{doubt}: {error}"))
    };
    Ok(serde_json::from_slice::<Result<Reply, Refusal>>(reply).map_err(unreadable)??)
}
