use storm_topology::spec::TopologySpec;

use super::checkpoints::stateful;
use super::refused;
use crate::simulation::{Simulation, spec};
use crate::*;

const OLD: BlobId = BlobId([7; 32]);
const NEW: BlobId = BlobId([8; 32]);

impl Simulation {
    fn update(&mut self, spec: &TopologySpec) -> Result<Reply, Refusal> {
        let after = self.topology("t").updated.map(|updated| updated.id);
        let definition = Definition::new(spec, NEW);
        self.request(Action::Update { topology: "t".into(), after, definition, start_secs: 20 })
    }

    /// Takes an update as far as the start of the new version, after checkpoint 2.
    fn switch_to(&mut self, spec: &TopologySpec) {
        let id = self.update(spec).unwrap().epoch.unwrap();
        self.progress.insert(id, Progress::Ready);
        self.run_secs(0.5);
        if self.topology("t").handover().is_some() {
            self.run_secs(2.0);
            assert_eq!(self.version(), OLD);
            self.checkpoint(2);
        }
        self.run_secs(0.5);
    }

    fn version(&self) -> BlobId {
        self.topology("t").definition.bundle
    }

    #[track_caller]
    fn assert_reverted(&self, cause: &str, checkpoint: u64) {
        let failure = self.topology("t").updated.unwrap().failure.unwrap();
        assert!(failure.contains(cause), "{failure}");
        assert_eq!(
            (self.version(), self.status("t"), self.ordered()),
            (OLD, "ACTIVE", Some(checkpoint))
        );
        assert_eq!(
            (self.topology("t").placed().count(), self.state.referenced_blobs()),
            (2, [OLD].into())
        );
    }
}

#[test]
fn the_first_commit_of_a_new_version_ends_its_trial() {
    let mut cluster = Simulation::keeping();
    cluster.switch_to(&stateful(3));
    cluster.workers_say(Progress::Ready);
    assert_eq!((cluster.version(), cluster.ordered()), (NEW, Some(2)));
    assert_eq!(cluster.state.referenced_blobs(), [OLD, NEW].into());
    refused(cluster.update(&stateful(1)), "being updated");
    refused(cluster.rebalance("t", 0, None, &[]), "being updated");
    cluster.check_records();

    cluster.checkpoint(3);
    assert_eq!((cluster.state.referenced_blobs(), cluster.referenced()), ([NEW].into(), vec![3]));
    cluster.workers_say(Progress::Failing("too late".into()));
    let topology = cluster.topology("t");
    assert_eq!((topology.seats.len(), topology.updated.unwrap().failure), (3, None));
}

#[test]
fn a_version_that_cannot_be_set_up_never_stops_the_old_one() {
    for (progress, cause) in [(Some(Progress::Failing("pip".into())), "pip"), (None, "within 20 s")]
    {
        let mut cluster = Simulation::keeping();
        let before = cluster.state.orders(&cluster.topology("t"));
        let id = cluster.update(&stateful(3)).unwrap().epoch.unwrap();
        cluster.progress.extend(progress.map(|progress| (id, progress)));
        cluster.run_secs(21.0);
        cluster.assert_reverted(cause, 1);
        assert_eq!(cluster.state.orders(&cluster.topology("t")), before);
    }
}

#[test]
fn a_version_that_fails_is_withdrawn_by_whichever_leader_and_can_commit_nothing_more() {
    let faults = [Progress::Failing("it crashes".into()), Progress::Halted("it crashes".into())];
    for (progress, cause) in
        faults.into_iter().zip(["it crashes"; 2]).chain([(Progress::Ready, "no checkpoint")])
    {
        let mut cluster = Simulation::keeping();
        cluster.switch_to(&stateful(3));
        let late = cluster.draft(3);
        cluster.state = ClusterState::from_records(cluster.state.records()).unwrap();
        cluster.nimbus = Nimbus::default();
        cluster.workers_say(progress);
        cluster.run_secs(21.0);
        refused(cluster.request(Action::Commit(late)), "replaced");
        cluster.assert_reverted(cause, 2);
        assert_eq!(cluster.topology("t").keeping.halted, None);
    }
    let mut cluster = Simulation::keeping();
    cluster.switch_to(&stateful(2));
    let deadline = cluster.topology("t").update.unwrap().deadline.id;
    let failure = Some("x".into());
    cluster.request(Action::Advance { topology: "t".into(), deadline, failure }).unwrap();
    refused(cluster.request(Action::Commit(cluster.draft(3))), "withdrawn");
}

#[test]
fn what_a_version_with_only_positions_commits_on_trial_is_undone_with_it() {
    let (mut cluster, mut positions) = (Simulation::keeping(), spec("t", 1, &[1, 1]));
    positions.components[0].keeps.entries = true;
    cluster.switch_to(&positions);
    cluster.checkpoint(3);
    assert_eq!(cluster.referenced(), [3, 2]);
    cluster.workers_say(Progress::Failing("a bolt cannot open".into()));
    cluster.run_secs(1.0);
    cluster.assert_reverted("cannot open", 2);
}

#[test]
fn a_version_that_no_node_can_run_is_withdrawn_at_once() {
    let (mut cluster, mut choosy) = (Simulation::keeping(), stateful(2));
    choosy.components[1].placement.insert("gpu".into(), "yes".into());
    cluster.switch_to(&choosy);
    cluster.run_secs(1.5);
    cluster.assert_reverted("without the label gpu=yes", 2);
}

#[test]
fn stateless_versions_drain_and_are_kept_once_their_workers_are_open() {
    let mut cluster = Simulation::keeping();
    cluster.switch_to(&spec("t", 2, &[1, 1]));
    assert_eq!((cluster.ordered(), cluster.referenced()), (None, vec![2]));
    cluster.workers_say(Progress::Ready);
    assert!(cluster.referenced().is_empty());

    let generation = cluster.topology("t").generation;
    cluster.request(Action::Deactivate { topology: "t".into() }).unwrap();
    cluster.switch_to(&spec("t", 2, &[1, 1]));
    cluster.workers_say(Progress::Ready);
    let topology = cluster.topology("t");
    assert!(topology.generation > generation && topology.drains_predecessors);
    assert_eq!((topology.status, topology.update), (Status::Inactive, None));
}

#[test]
fn a_kill_ends_an_update() {
    let mut cluster = Simulation::keeping();
    cluster.switch_to(&stateful(3));
    cluster.kill("t", Some(0)).unwrap();
    cluster.run_secs(2.0);
    assert_eq!((cluster.status("t"), cluster.referenced()), ("gone", vec![2]));
    assert!(cluster.state.referenced_blobs().is_empty());
}
