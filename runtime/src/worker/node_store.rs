//! A worker's store of checkpoints: its node, reached over the connection to the supervisor.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use storm_topology::checkpoint::{self, Request, StoreError};
use storm_topology::protocol::Orders;
use tokio::sync::{mpsc, oneshot};

use crate::checkpoint::{Answer, BoxFuture, Store, StoreStatus};
use crate::services::NodeServices;

/// Requests that may wait for a supervisor. The coordinator has one at a time, but for abandoned
/// ones, and so has each task that uses Trident's state or DRPC.
const MAX_ASKS: usize = 256;

pub(super) type Reply = oneshot::Sender<Answer>;
pub(super) type Ask = (Request, Reply);

pub(super) struct NodeStore {
    asks: mpsc::Sender<Ask>,
    status: Mutex<StoreStatus>,
    scratch_dir: PathBuf,
}

impl NodeStore {
    pub fn new(scratch_dir: PathBuf, orders: &Orders) -> (Arc<Self>, mpsc::Receiver<Ask>) {
        let (asks, asked) = mpsc::channel(MAX_ASKS);
        let store = Self { asks, status: Mutex::default(), scratch_dir };
        store.follow(orders);
        (Arc::new(store), asked)
    }

    /// Trident's state and DRPC, over the same connection.
    pub fn services(&self) -> NodeServices {
        let asks = self.asks.clone();
        NodeServices::new(move |request| {
            let (reply, answer) = oneshot::channel();
            asks.blocking_send((Request::Service { request }, reply)).map_err(|_| silence())?;
            match answer.blocking_recv().map_err(|_| silence())?? {
                checkpoint::Reply::Served { reply } => Ok(reply),
                other => Err(StoreError::Refused(format!("the node answered {other:?}"))),
            }
        })
    }

    pub fn follow(&self, orders: &Orders) {
        let Orders { attempt, checkpoint, handover, .. } = orders.clone();
        let mut status = self.status.lock();
        // A node that has just restarted may know less than its workers do.
        let progress = |it: &StoreStatus| (it.attempt, it.checkpoint.as_ref().map(|it| it.number));
        let told = StoreStatus { attempt, checkpoint, handover };
        if progress(&told) >= progress(&status) {
            *status = told;
        }
    }
}

fn silence() -> StoreError {
    StoreError::Unavailable("the worker's node does not answer".into())
}

impl Store for NodeStore {
    fn request(&self, request: Request) -> BoxFuture<'_, Answer> {
        let (reply, answer) = oneshot::channel();
        // If the queue is full, `reply` is dropped, as it is when the connection breaks.
        let _ = self.asks.try_send((request, reply));
        Box::pin(async move { answer.await.map_err(|_| silence())? })
    }

    fn status(&self) -> StoreStatus {
        self.status.lock().clone()
    }

    fn staging_dir(&self) -> &Path {
        &self.scratch_dir
    }
}
