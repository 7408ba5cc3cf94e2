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
        let needs_handover = spec.component("c1").is_none();
        self.request(Action::Update {
            topology: "t".into(),
            after,
            definition,
            start_secs: 20,
            needs_handover,
        })
    }

    /// Takes an update as far as the start of the new version, after checkpoint 2.
    fn switch_to(&mut self, spec: &TopologySpec) {
        let id = self.update(spec).unwrap().update_id().unwrap().into();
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
    let mut cluster = Simulation::with_stateful_topology();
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
    assert_eq!((topology.workers.len(), topology.updated.unwrap().failure), (3, None));
}

#[test]
fn a_version_that_cannot_be_set_up_never_stops_the_old_one() {
    for (progress, cause) in [(Some(Progress::Failing("pip".into())), "pip"), (None, "within 20 s")]
    {
        let mut cluster = Simulation::with_stateful_topology();
        let before = cluster.state.orders(&cluster.topology("t"));
        let id = cluster.update(&stateful(3)).unwrap().update_id().unwrap().into();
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
        let mut cluster = Simulation::with_stateful_topology();
        cluster.switch_to(&stateful(3));
        let late = cluster.draft(3);
        cluster.state = ClusterState::from_records(cluster.state.records()).unwrap();
        cluster.nimbus = Nimbus::default();
        cluster.workers_say(progress);
        cluster.run_secs(21.0);
        refused(cluster.request(Action::Commit(late)), "replaced");
        cluster.assert_reverted(cause, 2);
        assert_eq!(cluster.topology("t").checkpoints.halted, None);
    }
    let mut cluster = Simulation::with_stateful_topology();
    cluster.switch_to(&stateful(2));
    let deadline = cluster.topology("t").update.unwrap().deadline.id;
    let failure = Some("x".into());
    cluster.request(Action::Advance { topology: "t".into(), deadline, failure }).unwrap();
    refused(cluster.request(Action::Commit(cluster.draft(3))), "withdrawn");
}

#[test]
fn what_a_version_with_only_positions_commits_on_trial_is_undone_with_it() {
    let mut cluster = Simulation::with_stateful_topology();
    let mut positions = spec("t", 1, &[1, 1]);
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
    let mut cluster = Simulation::with_stateful_topology();
    let mut constrained = stateful(2);
    constrained.components[1].placement.insert("gpu".into(), "yes".into());
    cluster.switch_to(&constrained);
    cluster.run_secs(1.5);
    cluster.assert_reverted("without the label gpu=yes", 2);
}

#[test]
fn stateless_versions_drain_and_are_kept_once_their_workers_are_open() {
    let mut cluster = Simulation::with_stateful_topology();
    cluster.switch_to(&spec("t", 2, &[1, 1]));
    assert_eq!((cluster.ordered(), cluster.referenced()), (Some(2), vec![2]));
    cluster.workers_say(Progress::Ready);
    // It may hold dead letters.
    assert_eq!(cluster.referenced(), [2]);

    let generation = cluster.topology("t").generation;
    cluster.request(Action::Deactivate { topology: "t".into() }).unwrap();
    cluster.switch_to(&spec("t", 2, &[1, 1]));
    cluster.workers_say(Progress::Ready);
    let topology = cluster.topology("t");
    assert!(topology.generation > generation && topology.drains_predecessors);
    assert_eq!((topology.status, topology.update), (Status::Inactive, None));
}

#[test]
fn a_sink_is_dropped_only_after_a_handover() {
    let mut cluster = Simulation::with_stateful_topology();
    let sinkless = spec("t", 1, &[1]);
    let id = cluster.update(&sinkless).unwrap().update_id().unwrap().into();
    cluster.progress.insert(id, Progress::Ready);
    cluster.run_secs(35.0);
    cluster.assert_reverted("did not hand over", 1);
    cluster.switch_to(&sinkless);
    assert_eq!(cluster.version(), NEW);
}

#[test]
fn a_recovery_that_steps_back_during_a_trial_takes_the_old_version_along() {
    let mut cluster = Simulation::with_stateful_topology();
    cluster.switch_to(&stateful(2));
    cluster.request(Action::StepBack { topology: "t".into() }).unwrap();
    assert_eq!(cluster.referenced(), [1]);
}

#[test]
fn a_kill_during_a_trial_saves_the_old_versions_checkpoint() {
    let mut cluster = Simulation::with_stateful_topology();
    cluster.switch_to(&stateful(3));
    let late = cluster.draft(3);
    cluster.kill("t", Some(0)).unwrap();
    refused(cluster.request(Action::Commit(late)), "replaced");
    cluster.run_secs(2.0);
    assert_eq!((cluster.status("t"), cluster.referenced()), ("gone", vec![2]));
    assert_eq!(cluster.state.referenced_blobs(), [OLD].into());
}

#[test]
fn updates_to_any_shape_amid_churn_all_end_and_leave_one_version() {
    for seed in 0..20 {
        let mut cluster = Simulation::with_stateful_topology();
        let mut rng = fastrand::Rng::with_seed(seed);
        for number in 2..100 {
            let Some(topology) = cluster.state.topology("t").cloned() else { break };
            let mut next =
                if rng.bool() { stateful(rng.u32(1..5)) } else { spec("t", 3, &[1, 1, 3]) };
            for component in next.components.iter_mut().filter(|_| rng.u32(0..4) == 0) {
                component.placement.insert("zone".into(), "a".into());
            }
            match (rng.u32(0..6), &topology.update) {
                (0, _) => cluster.churn(&mut rng),
                (1, _) => cluster.workers_say(Progress::Failing("x".into())),
                (2 | 3, _) if !topology.workers.is_empty() => {
                    _ = cluster.request(Action::Commit(cluster.draft(number)));
                }
                (_, Some(update)) => _ = cluster.progress.insert(update.id.into(), Progress::Ready),
                (_, None) => _ = cluster.update(&next),
            }
            cluster.run_secs(0.5);
            cluster.check_records();
        }
        cluster.run_secs(120.0);
        let is_settled = |it: &Topology| it.update.is_none() && it.status == Status::Active;
        assert!(cluster.state.topologies().all(is_settled), "seed {seed}");
        assert!(cluster.state.referenced_blobs().len() <= 1, "seed {seed}");
    }
}

#[test]
fn an_update_to_a_stateless_version_agrees_with_replicas_of_release_0_1_0() {
    let stateless = spec("t", 1, &[1, 1]);
    let finish_update = |cluster: &mut Simulation| {
        cluster.switch_to(&stateless);
        cluster.workers_say(Progress::Ready);
        cluster.run_secs(0.5);
        assert_eq!(cluster.topology("t").updated.unwrap().failure, None);
        cluster.topology("t").checkpoints
    };
    let (mut cluster, _) = Simulation::with_nodes(1, 2);
    cluster.start("t", 1, &[1, 1]);
    assert_eq!(finish_update(&mut cluster).commits, 1);

    let mut cluster = Simulation::with_stateful_topology();
    let Node { id, info, .. } = cluster.state.nodes().next().unwrap().clone();
    let info = NodeInfo { version: "0.1.0".into(), ..info };
    cluster.request(Action::Register { node: id, info }).unwrap();
    let action = Action::Update {
        topology: "t".into(),
        after: None,
        definition: Definition::new(&stateless, NEW),
        start_secs: 20,
        needs_handover: false,
    };
    refused(cluster.state.check(&Command { request: None, at_ms: 0, action }), "0.1.0");
    // A node of that release proposes it all the same.
    assert_eq!(finish_update(&mut cluster).latest, None);
}

#[test]
fn a_finished_topology_frees_its_slots_and_runs_again_only_when_it_is_asked_to() {
    let mut cluster = Simulation::with_stateful_topology();
    cluster.workers_say(Progress::Finished { dead_letters: 2 });
    cluster.state = ClusterState::from_records(cluster.state.records()).unwrap();
    cluster.run_secs(10.0);
    assert_eq!((cluster.status("t"), cluster.state.used_slots().len()), ("FINISHED", 0));
    assert!(cluster.last_event().starts_with("finished with 2 dead letters"));
    assert_eq!((cluster.unplaced("t").len(), cluster.referenced()), (0, vec![1]));

    cluster.switch_to(&stateful(2));
    assert_eq!((cluster.version(), cluster.status("t")), (NEW, "ACTIVE"));
    cluster.workers_say(Progress::Finished { dead_letters: 0 });
    assert_eq!(cluster.status("t"), "ACTIVE", "an update is on trial until it commits");
    cluster.checkpoint(3);
    cluster.run_secs(1.0);
    assert_eq!(cluster.status("t"), "FINISHED");
    cluster.kill("t", None).unwrap();
    cluster.run_secs(1.0);
    assert_eq!(cluster.status("t"), "gone");
}
