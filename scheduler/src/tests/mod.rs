mod checkpoints;
mod failures;
mod golden;
mod history;
mod java;
mod levels;
mod lifecycle;
mod placement;
mod properties;
mod stats;
mod trident;
mod updates;

use std::time::Duration;

use storm_topology::assignment::NodeId;

use crate::simulation::{Simulation, spec};
use crate::{Action, Rebalance, Refusal, Reply, Topology};

impl Simulation {
    fn with_nodes(count: usize, slots: u16) -> (Self, Vec<NodeId>) {
        let mut cluster = Self::default();
        let nodes = (0..count).map(|_| cluster.join(slots, &[])).collect();
        cluster.run_secs(0.5);
        (cluster, nodes)
    }

    fn run_secs(&mut self, secs: f64) {
        self.run(Duration::from_secs_f64(secs));
        self.check();
    }

    fn start(&mut self, name: &str, workers: u32, executors: &[u32]) {
        self.submit(&spec(name, workers, executors)).unwrap();
        self.run_secs(0.5);
    }

    #[track_caller]
    fn topology(&self, name: &str) -> Topology {
        self.state.topology(name).unwrap().clone()
    }

    fn status(&self, name: &str) -> &'static str {
        self.state.topology(name).map_or("gone", |topology| topology.status.name())
    }

    /// The host of each worker, or `-`.
    fn hosts(&self, name: &str) -> String {
        let workers = self.state.assignment(&self.topology(name)).workers.into_iter();
        let hosts = workers.map(|worker| worker.place.map_or("-".into(), |place| place.host));
        hosts.collect::<Vec<_>>().join(" ")
    }

    fn unplaced(&self, name: &str) -> Vec<String> {
        self.state.unplaced(&self.topology(name))
    }

    fn last_event(&self) -> &str {
        &self.state.events().next_back().unwrap().message
    }

    fn kill(&mut self, name: &str, wait_secs: Option<u32>) -> Result<Reply, Refusal> {
        self.request(Action::Kill { topology: name.into(), wait_secs })
    }

    fn rebalance(
        &mut self,
        name: &str,
        wait_secs: u32,
        workers: Option<u32>,
        executors: &[(&str, u32)],
    ) -> Result<Reply, Refusal> {
        let executors = executors.iter().map(|&(id, count)| (id.into(), count)).collect();
        let change = Rebalance { workers, executors };
        self.request(Action::Rebalance {
            topology: name.into(),
            wait_secs: Some(wait_secs),
            change,
        })
    }
}

#[track_caller]
fn refused(outcome: Result<Reply, Refusal>, cause: &str) {
    let refusal = outcome.unwrap_err().to_string();
    assert!(refusal.contains(cause), "{refusal}");
}
