//! Where the DRPC spouts of this node's workers meet the requests that are offered to them.
//!
//! A request is handed over only while both sides wait, so none is left in a queue that its origin
//! knows nothing of.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use storm_topology::service::{DRPC_FETCH_WAIT_MS, Invocation};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout};

pub const OFFER_WAIT: Duration = Duration::from_millis(500);
const FETCH_WAIT: Duration = Duration::from_millis(DRPC_FETCH_WAIT_MS);
/// A task that has not begun a fetch for this long is gone.
const SILENCE: Duration = FETCH_WAIT.saturating_mul(3);
/// How many offers of one function may wait. Any more are turned down, and wait at their origins.
const MAX_OFFERS: usize = 64;

#[derive(Default)]
pub struct Spouts(Mutex<HashMap<String, Arc<Function>>>);

#[derive(Default)]
struct Function {
    /// When each task last began a fetch.
    tasks: Mutex<HashMap<u64, Instant>>,
    /// Each request, and where to say which task has taken it.
    offers: Mutex<VecDeque<(Invocation, oneshot::Sender<u64>)>>,
    offered: Notify,
}

impl Function {
    fn living_tasks(&self) -> Vec<u64> {
        let mut tasks = self.tasks.lock();
        tasks.retain(|_, seen| seen.elapsed() < SILENCE);
        tasks.keys().copied().collect()
    }

    async fn take(&self, task: u64) -> Invocation {
        loop {
            let offer = self.offers.lock().pop_front();
            let Some((request, taken)) = offer else {
                self.offered.notified().await;
                continue;
            };
            if taken.send(task).is_ok() {
                return request;
            }
        }
    }
}

impl Spouts {
    fn function(&self, name: &str) -> Option<Arc<Function>> {
        self.0.lock().get(name).cloned()
    }

    /// The tasks that fetch a function.
    pub fn of(&self, function: &str) -> Vec<u64> {
        self.function(function).map(|it| it.living_tasks()).unwrap_or_default()
    }

    pub async fn fetch(&self, name: &str, task: u64, has_room: bool) -> Option<Invocation> {
        let function = {
            let mut functions = self.0.lock();
            functions.retain(|_, function| !function.living_tasks().is_empty());
            let function = functions.entry(name.into()).or_default();
            function.tasks.lock().insert(task, Instant::now());
            function.clone()
        };
        if !has_room {
            return None;
        }
        timeout(FETCH_WAIT, function.take(task)).await.ok()
    }

    /// Returns the task that took the request. Otherwise none ever will.
    pub async fn offer(&self, name: &str, request: Invocation) -> Option<u64> {
        let function = self.function(name)?;
        let (sender, mut taken) = oneshot::channel();
        {
            let mut offers = function.offers.lock();
            offers.retain(|(_, taken)| !taken.is_closed());
            if offers.len() >= MAX_OFFERS {
                return None;
            }
            offers.push_back((request, sender));
        }
        function.offered.notify_one();
        tokio::select! {
            task = &mut taken => task.ok(),
            () = sleep(OFFER_WAIT) => {
                taken.close();
                taken.try_recv().ok()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_request_goes_to_one_task_with_room_and_never_after_it_was_turned_down() {
        let spouts = Spouts::default();
        let request = |id: &str| Invocation { id: id.into(), args: String::new() };
        assert_eq!(spouts.offer("f", request("no spout")).await, None);
        assert_eq!(spouts.fetch("f", 1, false).await, None);
        assert_eq!(spouts.offer("f", request("no room")).await, None);

        let (first, second, taker) = tokio::join!(
            biased;
            spouts.fetch("f", 2, true),
            spouts.fetch("f", 3, true),
            spouts.offer("f", request("a")),
        );
        assert_eq!((first, second, taker), (Some(request("a")), None, Some(2)));
        assert_eq!(spouts.of("f").len(), 3);
        sleep(SILENCE).await;
        assert_eq!(spouts.of("f"), [0; 0]);
    }
}
