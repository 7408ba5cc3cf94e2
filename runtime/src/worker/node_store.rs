//! A worker's store of checkpoints: its node, reached over the connection to the supervisor.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use parking_lot::Mutex;
use storm_topology::checkpoint::{Request, StoreError};
use storm_topology::protocol::{Launch, Orders};
use tokio::sync::mpsc;

use crate::checkpoint::{Answer, Standing, Store};

/// Requests that may wait for a supervisor. There is one at a time, but for abandoned ones.
const MAX_ASKS: usize = 8;
/// How often a wait for an answer looks whether that is still wanted.
const GLANCE: Duration = Duration::from_millis(20);

pub(super) type Reply = Sender<Answer>;
pub(super) type Ask = (Request, Reply);

pub(super) struct NodeStore {
    asks: mpsc::Sender<Ask>,
    standing: Mutex<Standing>,
    scratch_dir: PathBuf,
}

impl NodeStore {
    pub fn new(launch: &Launch) -> (Arc<Self>, mpsc::Receiver<Ask>) {
        let (asks, asked) = mpsc::channel(MAX_ASKS);
        let store =
            Self { asks, standing: Mutex::default(), scratch_dir: launch.scratch_dir.clone() };
        store.follow(&launch.orders);
        (Arc::new(store), asked)
    }

    pub fn follow(&self, orders: &Orders) {
        let Orders { attempt, checkpoint, handover, .. } = orders.clone();
        let mut standing = self.standing.lock();
        // A node that has just restarted may know less than its workers do.
        let progress = |it: &Standing| (it.attempt, it.checkpoint.as_ref().map(|it| it.number));
        let told = Standing { attempt, checkpoint, handover };
        if progress(&told) >= progress(&standing) {
            *standing = told;
        }
    }
}

impl Store for NodeStore {
    fn ask(&self, request: Request, no_longer_wanted: &dyn Fn() -> bool) -> Answer {
        let (reply, answer) = channel();
        if self.asks.try_send((request, reply)).is_ok() {
            while !no_longer_wanted() {
                match answer.recv_timeout(GLANCE) {
                    Ok(answer) => return answer,
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => break,
                }
            }
        }
        Err(StoreError::Unavailable("the worker's node does not answer".into()))
    }

    fn standing(&self) -> Standing {
        self.standing.lock().clone()
    }

    fn workshop(&self) -> &Path {
        &self.scratch_dir
    }
}
