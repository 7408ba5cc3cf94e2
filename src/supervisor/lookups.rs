//! Asks this node's workers for one key's state.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use storm_scheduler::Asker;
use storm_topology::ids::Generation;
use storm_topology::inspect::{Inspected, Lookup, MAX_LOOKUPS};
use storm_topology::protocol::ToWorker;
use tokio::sync::mpsc;
use tokio::time::timeout;

/// This is less than the node that has asked waits for this one.
const ANSWER_TIME: Duration = Duration::from_millis(2500);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("a node looks up the state of {MAX_LOOKUPS} keys at once; try again")]
pub struct TooManyLookups;

#[derive(Default)]
pub struct Lookups {
    /// The way to each worker, for as long as its connection lasts.
    workers: Mutex<Vec<(Asker, mpsc::WeakSender<ToWorker>)>>,
    /// Each lookup's topology and where its answers go, by its id.
    open: Mutex<HashMap<u64, (String, mpsc::Sender<Inspected>)>>,
}

impl Lookups {
    pub fn connect(&self, worker: Asker, messages: &mpsc::Sender<ToWorker>) {
        let mut workers = self.workers.lock();
        workers.retain(|(_, messages)| messages.strong_count() > 0);
        workers.push((worker, messages.downgrade()));
    }

    /// Asks the workers of one generation, since those of an earlier one may still be stopping.
    pub async fn ask(
        &self,
        topology_id: &str,
        generation: Generation,
        lookup: Lookup,
    ) -> Result<Inspected, TooManyLookups> {
        let workers: Vec<_> = (self.workers.lock().iter())
            .filter(|(it, _)| it.topology == topology_id && it.generation == generation)
            .filter_map(|(_, messages)| messages.upgrade())
            .collect();
        let (id, mut answers) = self.open(topology_id, workers.len())?;
        let send = |worker: &mpsc::Sender<ToWorker>| {
            worker.try_send(ToWorker::Inspect { id, lookup: lookup.clone() }).is_ok()
        };
        let asked = workers.into_iter().filter(send).count();
        let first_finding = async {
            for _ in 0..asked {
                match answers.recv().await {
                    Some(Inspected::Elsewhere) => {}
                    answer => return answer,
                }
            }
            None
        };
        Ok(match timeout(ANSWER_TIME, first_finding).await {
            Ok(answer) => answer.unwrap_or(Inspected::Elsewhere),
            Err(_) => Inspected::Failed {
                cause: "a worker did not answer. Its bolt is inside a long call, or its program \
                        was built with a release that cannot show state"
                    .into(),
            },
        })
    }

    /// A lookup stays open until its receiver is dropped.
    fn open(
        &self,
        topology_id: &str,
        workers: usize,
    ) -> Result<(u64, mpsc::Receiver<Inspected>), TooManyLookups> {
        let mut open = self.open.lock();
        open.retain(|_, (_, answers)| !answers.is_closed());
        if open.len() >= MAX_LOOKUPS {
            return Err(TooManyLookups);
        }
        let id = fastrand::u64(..);
        let (sender, answers) = mpsc::channel(workers.max(1));
        open.insert(id, (topology_id.into(), sender));
        Ok((id, answers))
    }

    /// Takes in what a worker of this topology has answered.
    pub fn answer(&self, topology_id: &str, id: u64, answer: Inspected) {
        if let Some((_, answers)) = self.open.lock().get(&id).filter(|(of, _)| of == topology_id) {
            // Whoever asked may have stopped waiting.
            let _ = answers.try_send(answer);
        }
    }
}
