//! How the engine reaches the executors of other workers. `net` implements it.

use super::batch::Batch;
use super::bulletins::Bulletin;
use super::credit::Credit;
use super::inbox::ChannelMessage;
use crate::engine::acking::acks::Acks;
use crate::engine::plan::ExecutorId;

/// The way between two executors, during one connection of their workers.
#[derive(Clone, Copy)]
pub(crate) struct Hop {
    pub from: ExecutorId,
    pub to: ExecutorId,
    pub session: u64,
}

/// No method blocks. Each takes the index of the worker that is to be reached.
pub(crate) trait Peers: Send + Sync {
    /// The number of the current connection, if there is one.
    fn session(&self, worker: usize) -> Option<u64>;

    /// Gives the message back as the error if its session has ended. A batch that was sent comes
    /// back too, to be filled again.
    #[expect(clippy::result_large_err, reason = "boxing would allocate for each batch")]
    fn send(
        &self,
        worker: usize,
        hop: Hop,
        message: ChannelMessage,
    ) -> Result<Option<Batch>, ChannelMessage>;

    /// The credit is dropped if its session has ended.
    fn send_credit(&self, worker: usize, hop: Hop, credit: Credit);

    /// The acks wait for a connection if there is none.
    fn send_acks(&self, worker: usize, to: ExecutorId, acks: Acks);

    /// The bulletin is dropped if there is no connection.
    fn send_bulletin(&self, worker: usize, bulletin: Bulletin);
}
