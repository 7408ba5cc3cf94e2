use storm_topology::ids::AttemptId;
use storm_topology::spec::{Guarantee, TopologySpec};

use super::refused;
use crate::limits::SAVED_SECS;
use crate::simulation::{Simulation, spec};
use crate::*;

/// A spout `c0` and a bolt `c1` of two tasks each, whose numbers are not fixed.
pub(super) fn stateful(workers: u32) -> TopologySpec {
    let mut spec =
        TopologySpec { guarantee: Guarantee::ExactlyOnce, ..spec("t", workers, &[2, 2]) };
    spec.components.iter_mut().for_each(|component| component.tasks = None);
    spec
}

impl Simulation {
    /// `t` runs on two of three nodes, and has committed checkpoint 1.
    pub(super) fn with_stateful_topology() -> Self {
        let (mut cluster, _) = Simulation::with_nodes(3, 2);
        cluster.submit(&stateful(2)).unwrap();
        cluster.run_secs(0.5);
        cluster.checkpoint(1);
        cluster
    }

    pub(super) fn asker(&self, worker: usize) -> Asker {
        let Topology { id, generation, workers, .. } = self.topology("t");
        Asker { topology: id, generation, epoch: workers[worker].epoch }
    }

    /// The commit that worker 0 would ask for now.
    pub(super) fn draft(&self, number: u8) -> Commit {
        let topology = self.topology("t");
        let checkpoint = Checkpoint {
            number: number.into(),
            manifest: BlobId([number; 32]),
            attempt: topology.checkpoints.attempt,
            state_bytes: 0,
            written_bytes: 0,
            took_ms: 0,
            at_ms: 0,
        };
        let basis = topology.checkpoints.commits;
        let handover = self.state.orders(&topology).handover;
        Commit { asker: self.asker(0), checkpoint, basis, handover }
    }

    #[track_caller]
    pub(super) fn checkpoint(&mut self, number: u8) {
        self.request(Action::Commit(self.draft(number))).unwrap();
    }

    /// The checkpoint from which its workers would start.
    pub(super) fn ordered(&self) -> Option<u64> {
        self.state.orders(&self.topology("t")).checkpoint.map(|it| it.number)
    }

    pub(super) fn referenced(&self) -> Vec<u8> {
        self.state.referenced_checkpoints().iter().map(|it| it.manifest.0[0]).collect()
    }

    pub(super) fn workers_say(&mut self, progress: Progress) {
        let workers = self.topology("t").workers;
        self.progress.extend(workers.iter().map(|worker| (worker.epoch.into(), progress.clone())));
        self.run_secs(0.5);
    }

    fn roll_back(&mut self, from: Option<AttemptId>, why: &str) -> AttemptId {
        let action = Action::RollBack { asker: self.asker(1), from, why: why.into() };
        self.request(action).unwrap().attempt().unwrap()
    }

    fn rescale(&mut self, wait_secs: Option<u32>, executors: u32) -> Result<Reply, Refusal> {
        let change = Rebalance { workers: None, executors: [("c0".into(), executors)].into() };
        self.request(Action::Rebalance { topology: "t".into(), wait_secs, change })
    }

    fn rollbacks(&self) -> Vec<&str> {
        let events = self.state.events().filter(|event| event.kind == "rolled_back");
        events.map(|event| &*event.message).collect()
    }
}

#[test]
fn a_commit_needs_the_current_attempt_and_a_higher_number_and_may_be_repeated() {
    let mut cluster = Simulation::with_stateful_topology();
    let events = cluster.state.events().count();
    let second = cluster.draft(2);
    let overtaken = cluster.draft(3);
    cluster.request(Action::Commit(second.clone())).unwrap();
    refused(cluster.request(Action::Commit(overtaken)), "committed meanwhile");
    refused(cluster.request(Action::Commit(cluster.draft(1))), "not after checkpoint 2");
    assert_eq!(cluster.state.events().count(), events);

    let stale = cluster.draft(3);
    cluster.roll_back(None, "");
    refused(cluster.request(Action::Commit(stale)), "has given way");
    cluster.request(Action::Commit(second)).unwrap();
    assert_eq!((cluster.ordered(), cluster.referenced()), (Some(2), vec![2]));
    cluster.check_records();
}

#[test]
fn a_worker_that_has_lost_its_place_can_neither_commit_nor_roll_back() {
    let mut cluster = Simulation::with_stateful_topology();
    let commit = cluster.draft(2);
    cluster.silent.insert(cluster.topology("t").workers[0].slot.unwrap().node);
    cluster.run_secs(6.0);
    assert_eq!(cluster.status("t"), "ACTIVE");
    let rollback = Action::RollBack { asker: commit.asker.clone(), from: None, why: String::new() };
    refused(cluster.request(rollback), "replaced");
    refused(cluster.request(Action::Commit(commit)), "replaced");
    cluster.checkpoint(2);
}

#[test]
fn one_fault_starts_one_attempt_and_a_loop_takes_two_events() {
    let (mut cluster, _) = Simulation::with_nodes(2, 2);
    cluster.submit(&stateful(2)).unwrap();
    cluster.run_secs(0.5);
    let started = [(); 2].map(|()| cluster.roll_back(None, "starting"));
    assert!(started[0] < started[1] && cluster.rollbacks().is_empty());
    cluster.checkpoint(1);

    let mut attempt = cluster.roll_back(Some(started[1]), "a link broke");
    assert_eq!(cluster.roll_back(Some(started[1]), "its other end"), attempt);
    assert_eq!(cluster.state.orders(&cluster.topology("t")).attempt, attempt);
    for _ in 0..2000 {
        attempt = cluster.roll_back(Some(attempt), "a panic");
    }
    let first = "rolled back to checkpoint 1: a link broke";
    assert_eq!(
        cluster.rollbacks(),
        [first, "rolled back 2000 more times, last to checkpoint 1: a panic"]
    );
    cluster.run_secs(601.0);
    cluster.checkpoint(2);
    cluster.roll_back(None, "a restart");
    assert_eq!(cluster.rollbacks()[2], "rolled back to checkpoint 2: a restart");
}

#[test]
fn a_rescale_adds_tasks_as_soon_as_the_marked_commit_lands() {
    let mut cluster = Simulation::with_stateful_topology();
    for (number, executors, tasks) in [(10, 5, 5), (20, 3, 3), (30, 1, 2)] {
        let unmarked = cluster.draft(number);
        cluster.rescale(None, executors).unwrap();
        cluster.request(Action::Commit(unmarked)).unwrap();
        cluster.run_secs(5.0);
        assert_eq!(cluster.status("t"), "REBALANCING");
        let late = cluster.draft(number + 2);
        cluster.checkpoint(number + 1);
        cluster.run_secs(0.5);

        let topology = cluster.topology("t");
        let components = &topology.definition.layout.components;
        assert_eq!((components[0].executor_count, components[0].tasks.count()), (executors, tasks));
        assert!(
            components[1].tasks.first.0 == tasks + 1
                && !topology.definition.is_spout(&components[1])
        );
        assert_eq!((&topology.status, topology.drains_predecessors), (&Status::Active, false));
        refused(cluster.request(Action::Commit(late)), "replaced");
    }
    refused(cluster.rescale(None, 16_383), "at most 16384 tasks");
}

#[test]
fn a_handover_honours_a_wait_and_is_given_up_when_it_is_overdue_or_cannot_come() {
    let mut cluster = Simulation::with_stateful_topology();
    let lasts = |cluster: &mut Simulation, secs: f64| {
        cluster.run_secs(secs - 1.0);
        assert_eq!(cluster.status("t"), "REBALANCING");
        cluster.run_secs(2.0);
        assert_eq!(cluster.status("t"), "ACTIVE");
    };
    cluster.rescale(Some(5), 3).unwrap();
    cluster.checkpoint(2);
    lasts(&mut cluster, 5.0);
    cluster.rescale(Some(0), 4).unwrap();
    lasts(&mut cluster, 30.0);
    cluster.rescale(None, 5).unwrap();
    cluster.workers_say(Progress::Failing("it crashes".into()));
    assert_eq!((cluster.status("t"), cluster.ordered()), ("ACTIVE", Some(2)));
}

#[test]
fn growing_and_leaving_a_draining_node_hand_over_first() {
    let (mut cluster, nodes) = Simulation::with_nodes(1, 1);
    cluster.submit(&stateful(2)).unwrap();
    cluster.run_secs(0.5);
    cluster.join(2, &[]);
    for (number, before, after) in [(1, "n1", "n1 n2"), (2, "n1 n2", "n2 n2")] {
        cluster.run_secs(5.0);
        assert_eq!((cluster.status("t"), &*cluster.hosts("t")), ("REBALANCING", before));
        cluster.checkpoint(number);
        cluster.run_secs(0.5);
        assert_eq!((cluster.status("t"), &*cluster.hosts("t")), ("ACTIVE", after));
        let checkpoints = cluster.topology("t").checkpoints;
        assert!(checkpoints.attempt > checkpoints.latest.unwrap().attempt);
        cluster.request(Action::Drain { node: nodes[0], draining: true }).unwrap();
    }
    assert!(cluster.state.events().any(|event| event.message.ends_with("n1:80 is draining")));
}

#[test]
fn a_halt_stands_until_every_worker_says_otherwise() {
    let mut cluster = Simulation::with_stateful_topology();
    cluster.workers_say(Progress::Halted("a file is lost".into()));
    assert_eq!(cluster.last_event(), "halted: a file is lost");
    cluster.progress.clear();
    cluster.nimbus = Nimbus::default();
    cluster.run_secs(2.0);
    assert!(cluster.topology("t").checkpoints.halted.is_some());
    cluster.workers_say(Progress::Ready);
    assert_eq!(cluster.topology("t").checkpoints.halted, None);
}

#[test]
fn the_checkpoint_committed_while_draining_is_kept_for_a_resume_until_a_node_deletes_it() {
    let mut cluster = Simulation::with_stateful_topology();
    let lineage = cluster.topology("t").id;
    let resume = |number| {
        let definition = Definition::new(&stateful(1), BlobId([7; 32]));
        Action::Resume { definition, active: true, manifest: BlobId([number; 32]) }
    };
    cluster.lingering.insert(cluster.asker(0).epoch);
    cluster.kill("t", Some(0)).unwrap();
    cluster.run_secs(1.0);
    assert!(matches!(cluster.topology("t").status, Status::Draining(_)));
    cluster.roll_back(None, "");
    cluster.checkpoint(2);
    refused(cluster.request(resume(2)), "being killed");
    cluster.lingering.clear();
    cluster.run_secs(1.0);
    assert_eq!((cluster.status("t"), cluster.referenced()), ("gone", vec![2]));
    cluster.check_records();

    refused(cluster.request(resume(1)), "has just changed");
    cluster.request(resume(2)).unwrap();
    assert_eq!((cluster.ordered(), cluster.topology("t").checkpoints.lineage), (Some(2), lineage));
    cluster.kill("t", Some(0)).unwrap();
    cluster.run_secs(2.0);

    cluster.submit(&stateful(1)).unwrap();
    cluster.elapsed += std::time::Duration::from_secs((SAVED_SECS + 10).into());
    cluster.run_secs(1.0);
    assert_eq!((cluster.ordered(), cluster.referenced()), (None, vec![2]));
    let saved = cluster.state.saved("t").unwrap().clone();
    let end_ms = saved.expiry.started_ms + u64::from(SAVED_SECS) * 1000;
    assert_eq!([end_ms - 1, end_ms].map(|now| cluster.state.overdue_saved(now).count()), [0, 1]);
    cluster.request(saved.deletion("t")).unwrap();
    assert!(cluster.referenced().is_empty());
}

#[test]
fn a_recovery_can_step_back_once() {
    let mut cluster = Simulation::with_stateful_topology();
    cluster.checkpoint(2);
    cluster.request(Action::StepBack { topology: "t".into() }).unwrap();
    assert_eq!(cluster.ordered(), Some(1));
    refused(cluster.request(Action::StepBack { topology: "t".into() }), "no earlier checkpoint");
}

#[test]
fn a_long_event_is_cut_between_characters() {
    let start = "x".repeat(999 - "halted: ".len());
    for (end, kept) in [("a", "a"), ("ab", "a"), ("é", "")] {
        let mut cluster = Simulation::with_stateful_topology();
        let why = Some(format!("{start}{end}"));
        cluster.request(Action::Halt { topology: "t".into(), why }).unwrap();
        assert_eq!(cluster.last_event(), format!("halted: {start}{kept}"));
    }
}

#[test]
fn a_refused_commit_does_not_stop_the_others_of_its_batch() {
    let mut cluster = Simulation::with_stateful_topology();
    let stale = cluster.draft(3);
    cluster.roll_back(None, "");
    let batch = vec![stale, cluster.draft(2), cluster.draft(4)];
    cluster.request(Action::CommitAll(batch)).unwrap();
    assert_eq!((cluster.ordered(), cluster.referenced()), (Some(2), vec![2]));
}

#[test]
fn the_spouts_of_a_halted_topology_are_inactive() {
    let mut cluster = Simulation::with_stateful_topology();
    for why in [Some("the disk is full".to_owned()), None] {
        cluster.request(Action::Halt { topology: "t".into(), why: why.clone() }).unwrap();
        assert_eq!(cluster.state.orders(&cluster.topology("t")).active, why.is_none());
    }
}
