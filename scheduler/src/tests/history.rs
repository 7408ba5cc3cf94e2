use super::checkpoints::stateful;
use super::refused;
use crate::limits::{SAVED_SECS, VERSIONS_KEPT};
use crate::simulation::Simulation;
use crate::*;

impl Simulation {
    fn deploy(&mut self, bundle: u8, origin: Origin) -> Result<Reply, Refusal> {
        self.request(Action::Deploy(Deploy {
            topology: "t".into(),
            after: self.topology("t").updated.map(|updated| updated.id),
            definition: Definition::new(&stateful(2), BlobId([bundle; 32])),
            start_secs: 20,
            needs_handover: false,
            origin: Some(origin),
        }))
    }

    /// Takes a version as far as its trial. The old one stops at checkpoint `last`.
    fn put_on_trial(&mut self, bundle: u8, origin: Origin, last: u8) {
        let id = self.deploy(bundle, origin).unwrap().update_id().unwrap();
        self.progress.insert(id.into(), Progress::Ready);
        self.run_secs(0.5);
        self.checkpoint(last);
        self.run_secs(0.5);
        self.check_records();
    }

    /// The number of each past version and of its checkpoint, and then the current version's number.
    fn versions(&self) -> (Vec<(u32, u64)>, u32) {
        let history = self.state.history(&self.topology("t"));
        let past =
            history.past.iter().map(|it| (it.deployment.number, it.checkpoint.unwrap().number));
        (past.collect(), history.current.number)
    }

    /// The number of the checkpoint from which workers start, and of the one that wrote its manifest.
    fn start_point(&self) -> (u64, u8) {
        let latest = self.topology("t").checkpoints.latest.unwrap();
        (latest.number, latest.manifest.0[0])
    }

    fn kill_and_wait(&mut self) {
        self.kill("t", Some(0)).unwrap();
        self.run_secs(2.0);
        assert_eq!(self.status("t"), "gone");
        self.check_records();
    }

    fn resume_with(&mut self, bundle: u8) {
        let manifest = self.state.saved("t").unwrap().checkpoint.manifest;
        let definition = Definition::new(&stateful(2), BlobId([bundle; 32]));
        self.request(Action::Resume { definition, active: true, manifest }).unwrap();
        self.run_secs(0.5);
    }
}

#[test]
fn a_rollback_restores_an_old_checkpoint_under_a_new_number_and_is_a_version_itself() {
    let mut cluster = Simulation::with_stateful_topology();
    cluster.put_on_trial(8, Origin::Update, 2);
    assert_eq!(cluster.versions(), (vec![], 1));
    cluster.checkpoint(3);
    assert_eq!((cluster.versions(), cluster.referenced()), ((vec![(1, 2)], 2), vec![3, 2]));
    assert_eq!(cluster.state.referenced_blobs().len(), 2);
    refused(cluster.deploy(7, Origin::Rollback(5)), "no longer kept");

    cluster.put_on_trial(7, Origin::Rollback(1), 10);
    assert_eq!(cluster.start_point(), (11, 2));
    cluster.workers_say(Progress::Failing("no".into()));
    cluster.run_secs(0.5);
    assert_eq!((cluster.start_point(), cluster.versions()), ((10, 10), (vec![(1, 2)], 2)));

    cluster.put_on_trial(7, Origin::Rollback(1), 20);
    cluster.checkpoint(22);
    assert_eq!(cluster.versions(), (vec![(1, 2), (2, 20)], 3));
    cluster.put_on_trial(8, Origin::Rollback(2), 30);
    assert_eq!(cluster.start_point(), (31, 20));
}

#[test]
fn only_the_last_versions_are_kept_and_they_last_as_long_as_their_state() {
    let mut cluster = Simulation::with_stateful_topology();
    for version in 2..=12 {
        cluster.put_on_trial(version, Origin::Update, 2 * version);
        cluster.checkpoint(2 * version + 1);
    }
    let before = cluster.versions();
    assert_eq!((before.0.len(), before.0[0], before.1), (VERSIONS_KEPT, (7, 16), 12));
    assert_eq!(cluster.referenced(), [25, 16, 18, 20, 22, 24]);

    cluster.kill_and_wait();
    assert_eq!(cluster.state.killed_version("t").unwrap().definition.bundle, BlobId([12; 32]));
    cluster.resume_with(12);
    assert_eq!(cluster.versions(), before);
    cluster.kill_and_wait();
    cluster.resume_with(13);
    let (past, current) = cluster.versions();
    assert_eq!((past.len(), past.last(), current), (VERSIONS_KEPT, Some(&(12, 25)), 13));

    cluster.kill_and_wait();
    let saved = cluster.state.saved("t").unwrap();
    assert_eq!(saved.expiry.secs, SAVED_SECS);
    cluster.request(saved.deletion("t")).unwrap();
    assert!(cluster.referenced().is_empty() && cluster.state.referenced_blobs().is_empty());
}

#[test]
fn a_suspended_topology_gets_no_worker_until_it_is_activated_and_none_if_it_is_killed() {
    for is_killed in [false, true] {
        let mut cluster = Simulation::with_stateful_topology();
        cluster.put_on_trial(8, Origin::Update, 2);
        cluster.request(Action::SuspendAll).unwrap();
        cluster.request(Action::Deactivate { topology: "t".into() }).unwrap();
        cluster.run_secs(5.0);
        cluster.check_records();
        let topology = cluster.topology("t");
        assert_eq!((cluster.status("t"), topology.placed().count()), ("INACTIVE", 0));
        assert_eq!((topology.definition.bundle, topology.update), (BlobId([7; 32]), None));
        refused(cluster.deploy(9, Origin::Update), "restored as inactive");

        match is_killed {
            true => cluster.kill("t", Some(30)),
            false => cluster.request(Action::Activate { topology: "t".into() }),
        }
        .unwrap();
        cluster.run_secs(1.0);
        assert_eq!(cluster.topology("t").placed().count(), if is_killed { 0 } else { 2 });
    }
}
