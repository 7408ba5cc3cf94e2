//! Group commit: requests that come close together share one sync, one call or one Raft entry.
//!
//! A batch waits only for the one before it, and for a pause that grows with the number of recent
//! clients. So one topology alone is never held up, and a hundred cost little more than ten.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use super::Host;

/// A client counts for this long after its last request.
const RECENT: Duration = Duration::from_secs(2);
/// The pause stops growing at this many other clients.
const MAX_COUNTED_CLIENTS: usize = 30;
/// So many commits fit one Raft entry, whatever their topologies' names.
pub const MAX_BATCH: usize = 100;

pub struct Batcher<Request, Answer> {
    pause_per_client: Duration,
    queue: Mutex<Queue<Request, Answer>>,
}

struct Queue<Request, Answer> {
    waiting: VecDeque<(Request, oneshot::Sender<Answer>)>,
    /// Whether a task is running batches.
    is_draining: bool,
    /// When the next batch may start.
    not_before: Option<Instant>,
    /// When each client last made a request.
    clients: BTreeMap<String, Instant>,
}

impl<Request: Send + 'static, Answer: Send + 'static> Batcher<Request, Answer> {
    pub fn new(pause_per_client: Duration) -> Arc<Self> {
        let queue = Queue {
            waiting: VecDeque::new(),
            is_draining: false,
            not_before: None,
            clients: BTreeMap::new(),
        };
        Arc::new(Self { pause_per_client, queue: Mutex::new(queue) })
    }

    /// Answers a request as part of a batch. `run` gives one answer for each request, in order, and
    /// may be used for other callers' batches too. `None` means that the node is stopping.
    pub async fn submit<Answers: Future<Output = Vec<Answer>> + Send + 'static>(
        self: &Arc<Self>,
        host: &dyn Host,
        client: &str,
        request: Request,
        run: impl Fn(Vec<Request>) -> Answers + Send + 'static,
    ) -> Option<Answer> {
        let (reply, answer) = oneshot::channel();
        let was_draining = {
            let mut queue = self.queue.lock();
            queue.waiting.push_back((request, reply));
            queue.clients.insert(client.into(), Instant::now());
            std::mem::replace(&mut queue.is_draining, true)
        };
        if !was_draining {
            host.spawn(Box::pin(self.clone().drain(run)));
        }
        answer.await.ok()
    }

    async fn drain<Answers: Future<Output = Vec<Answer>>>(
        self: Arc<Self>,
        run: impl Fn(Vec<Request>) -> Answers,
    ) {
        loop {
            let not_before = self.queue.lock().not_before;
            if let Some(not_before) = not_before.filter(|at| *at > Instant::now()) {
                sleep_until(not_before).await;
            }
            let (requests, replies): (Vec<_>, Vec<_>) = self.take_batch().into_iter().unzip();
            if requests.is_empty() {
                return;
            }
            let answers = run(requests);
            for (answer, reply) in answers.await.into_iter().zip(replies) {
                // The caller may have given up.
                let _ = reply.send(answer);
            }
        }
    }

    /// Takes the oldest requests that are still awaited. Taking none ends the draining.
    fn take_batch(&self) -> Vec<(Request, oneshot::Sender<Answer>)> {
        let mut queue = self.queue.lock();
        queue.waiting.retain(|(_, reply)| !reply.is_closed());
        let count = queue.waiting.len().min(MAX_BATCH);
        queue.is_draining = count > 0;
        if count > 0 {
            queue.clients.retain(|_, at| at.elapsed() < RECENT);
            let others = queue.clients.len().saturating_sub(1).min(MAX_COUNTED_CLIENTS);
            queue.not_before = Some(Instant::now() + self.pause_per_client * others as u32);
        }
        queue.waiting.drain(..count).collect()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::time::sleep;

    use super::*;
    use crate::node::storage::RealHost;

    /// The size of each request's batch, with a request every 10 ms from so many clients in turn.
    async fn batch_sizes(clients: u64) -> Vec<usize> {
        let batcher = &Batcher::new(Duration::from_millis(5));
        let run = |batch: Vec<u64>| async move {
            Vec::from_iter(batch.iter().map(|request| (*request, batch.len())))
        };
        let ask = |request: u64| async move {
            sleep(Duration::from_millis(10 * request)).await;
            let client = (request % clients).to_string();
            let (echo, size) = batcher.submit(&RealHost, &client, request, run).await.unwrap();
            assert_eq!(echo, request);
            size
        };
        join_all((0..200).map(ask)).await
    }

    #[tokio::test(start_paused = true)]
    async fn one_client_never_waits_and_many_share_batches() {
        assert_eq!(batch_sizes(1).await, [1; 200]);
        let shared = batch_sizes(100).await;
        assert!(shared[60..180].iter().all(|size| (14..=16).contains(size)), "{shared:?}");
    }
}
