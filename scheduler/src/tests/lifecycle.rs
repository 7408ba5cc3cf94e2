//! Storm's status changes, their waits, log levels and retried requests.

use std::time::Duration;

use storm_topology::layout::TaskId;

use super::refused;
use crate::limits::{EVENTS_KEPT, REQUESTS_KEPT};
use crate::simulation::{Simulation, spec};
use crate::{Action, BlobId, Command, DRAIN_DEADLINE, Definition, LevelChange, Nimbus};

fn running() -> Simulation {
    let (mut cluster, _) = Simulation::with_nodes(2, 2);
    cluster.start("job", 2, &[1, 2]);
    cluster
}

fn set_active(active: bool) -> Action {
    let topology = "job".into();
    if active { Action::Activate { topology } } else { Action::Deactivate { topology } }
}

#[test]
fn a_kill_stops_spouts_then_workers_and_frees_the_name_last() {
    let mut cluster = running();
    let first = cluster.topology("job");
    assert_eq!(first.id, "job-1-1800000000");
    cluster.lingering.insert(first.workers[1].epoch);
    cluster.kill("job", None).unwrap();
    cluster.run_secs(30.0);
    assert!(!cluster.state.orders(&cluster.topology("job")).active);
    assert_eq!((cluster.status("job"), cluster.state.wanted().count()), ("KILLED", 1));

    cluster.run_secs(5.0);
    assert_eq!((cluster.status("job"), cluster.state.wanted().count()), ("KILLED", 0));
    refused(cluster.submit(&spec("job", 1, &[1])), "is being killed");

    cluster.lingering.clear();
    cluster.run_secs(0.5);
    assert!(cluster.state.referenced_blobs().is_empty());
    cluster.start("job", 1, &[1]);
    assert_eq!(cluster.topology("job").id, "job-2-1800000036");
}

#[test]
fn neither_a_stuck_worker_nor_a_lost_node_holds_a_name_for_ever() {
    let mut cluster = running();
    cluster.lingering.insert(cluster.topology("job").workers[0].epoch);
    cluster.kill("job", Some(0)).unwrap();
    cluster.run(DRAIN_DEADLINE + Duration::from_secs(2));
    assert_eq!(cluster.status("job"), "gone");

    let mut cluster = running();
    cluster.silent.insert(cluster.topology("job").workers[0].slot.unwrap().node);
    cluster.kill("job", Some(0)).unwrap();
    cluster.run_secs(4.0);
    assert_eq!(cluster.status("job"), "KILLED");
    cluster.run_secs(1.0);
    assert_eq!(cluster.status("job"), "gone");
}

#[test]
fn a_second_kill_replaces_the_wait() {
    let mut cluster = running();
    cluster.kill("job", Some(600)).unwrap();
    cluster.run_secs(1.0);
    cluster.kill("job", Some(0)).unwrap();
    cluster.run_secs(1.0);
    assert_eq!(cluster.status("job"), "gone");
}

#[test]
fn a_wait_outlasts_a_wrong_clock_and_is_carried_on_by_a_new_leader() {
    let mut cluster = running();
    let action = Action::Kill { topology: "job".into(), wait_secs: Some(10) };
    cluster.apply(Command { request: None, at_ms: 0, action }).unwrap();
    cluster.run_secs(9.0);
    assert_eq!(cluster.state.wanted().count(), 1);

    cluster.kill("job", Some(10)).unwrap();
    cluster.run_secs(8.0);
    cluster.nimbus = Nimbus::default();
    cluster.run_secs(1.5);
    assert_eq!(cluster.state.wanted().count(), 1);
    cluster.run_secs(0.5);
    assert_eq!(cluster.state.wanted().count(), 0);
}

#[test]
fn statuses_change_as_in_storm() {
    let mut cluster = running();
    for (active, status) in [(true, "ACTIVE"), (false, "INACTIVE"), (false, "INACTIVE")] {
        cluster.request(set_active(active)).unwrap();
        assert_eq!(cluster.status("job"), status);
    }
    cluster.rebalance("job", 2, None, &[]).unwrap();
    refused(cluster.request(set_active(true)), "is REBALANCING");
    refused(cluster.rebalance("job", 0, None, &[]), "is REBALANCING");
    cluster.run_secs(2.5);
    assert_eq!(cluster.status("job"), "INACTIVE");

    cluster.rebalance("job", 2, Some(1), &[]).unwrap();
    cluster.kill("job", Some(10)).unwrap();
    cluster.run_secs(5.0);
    assert_eq!((cluster.status("job"), &*cluster.hosts("job")), ("KILLED", "n1 n2"));
    refused(cluster.request(set_active(false)), "is KILLED");
    refused(cluster.kill("other", None), "no topology `other`");
}

#[test]
fn a_rebalance_changes_counts_after_its_wait_and_keeps_task_ids() {
    let mut cluster = running();
    refused(cluster.rebalance("job", 0, Some(0), &[]), "from 1 to");
    refused(cluster.rebalance("job", 0, None, &[("c9", 1)]), "no component `c9`");
    refused(cluster.rebalance("job", 0, None, &[("c1", 0)]), "at least 1");
    refused(cluster.rebalance("job", 0, None, &[("c1", 5)]), "at most 4 tasks");

    let before = cluster.topology("job");
    cluster.rebalance("job", 3, Some(4), &[("c1", 4)]).unwrap();
    cluster.run_secs(3.0);
    assert_eq!(cluster.topology("job").definition, before.definition);
    cluster.run_secs(0.5);
    let after = cluster.topology("job");
    assert_eq!((cluster.status("job"), &*cluster.hosts("job")), ("ACTIVE", "n1 n2 n1 n2"));
    assert!(after.generation > before.generation);
    let executors: String = after.definition.layout.executors().map(|e| e.to_string()).collect();
    assert_eq!(executors, "[1-2][3-3][4-4][5-5][6-6]");
}

#[test]
fn a_log_level_lasts_until_its_own_timeout() {
    let mut cluster = running();
    let set = |cluster: &mut Simulation, logger: &str, level: Option<&str>, timeout_secs| {
        let change = level.map(|level| LevelChange { level: level.into(), timeout_secs });
        let levels = [(logger.into(), change)].into();
        cluster.request(Action::SetLogLevels { topology: "job".into(), levels })
    };
    let levels = |cluster: &Simulation| {
        format!("{:?}", cluster.state.orders(&cluster.topology("job")).log_levels)
    };
    refused(set(&mut cluster, "ROOT", Some("loud"), 0), "not a log level");
    set(&mut cluster, "ROOT", Some("warn"), 0).unwrap();
    set(&mut cluster, "c1", Some("debug"), 2).unwrap();
    cluster.run_secs(1.0);
    set(&mut cluster, "c1", Some("trace"), 5).unwrap();
    cluster.run_secs(5.0);
    assert_eq!(levels(&cluster), r#"{"ROOT": "WARN", "c1": "TRACE"}"#);
    cluster.run_secs(0.5);
    assert_eq!(levels(&cluster), r#"{"ROOT": "WARN"}"#);
    set(&mut cluster, "ROOT", None, 0).unwrap();
    assert_eq!(levels(&cluster), "{}");
}

#[test]
fn a_retried_request_changes_nothing_and_gets_its_first_answer() {
    let (mut cluster, _) = Simulation::with_nodes(1, 1);
    let definition = Definition::new(&spec("job", 1, &[1]), BlobId([0; 32]));
    let command = |request, action| Command { request: Some(request), at_ms: 0, action };
    let submit = command(1, Action::Submit { definition, active: true });
    let kill = command(2, Action::Kill { topology: "job".into(), wait_secs: Some(0) });
    let answers = [&submit, &kill].map(|command| cluster.apply(command.clone()));
    cluster.run_secs(1.0);
    cluster.start("job", 1, &[1]);

    let state = cluster.state.clone();
    assert_eq!([submit, kill].map(|command| cluster.apply(command)), answers);
    assert_eq!(cluster.state, state);
}

#[test]
fn history_is_bounded() {
    let mut cluster = running();
    for request in 0..EVENTS_KEPT as u64 + 10 {
        let action = set_active(request % 2 == 1);
        cluster.apply(Command { request: Some(request), at_ms: 0, action }).unwrap();
    }
    assert_eq!(cluster.state.events().count(), EVENTS_KEPT);
    assert_eq!(cluster.state.answers.len(), REQUESTS_KEPT);
}

#[test]
fn a_malformed_definition_is_refused_and_nothing_is_stored() {
    type Spoil = fn(&mut Definition);
    let faults: [(Spoil, &str); 9] = [
        (|it| it.name = "../job".into(), "contains"),
        (|it| it.workers = 0, "topology.workers"),
        (|it| it.overrides = "x".repeat(70_000), "move config"),
        (|it| it.layout.components.clear(), "no component"),
        (|it| it.layout.components[1].tasks.last = TaskId(0), "without a gap"),
        (|it| it.layout.components[1].tasks.last = TaskId(u32::MAX), "at most 16384"),
        (|it| it.layout.components[0].executor_count = 0, "no executor"),
        (|it| it.task_bounds[0].0 = 0, "bounds"),
        (|it| it.placements.push((Default::default(), vec![9])), "no component"),
    ];
    let mut cluster = running();
    let state = cluster.state.clone();
    for (spoil, cause) in faults {
        let mut definition = Definition::new(&spec("new", 1, &[1, 1]), BlobId([0; 32]));
        spoil(&mut definition);
        refused(cluster.request(Action::Submit { definition, active: true }), cause);
    }
    refused(cluster.submit(&spec("job", 1, &[1])), "exists");
    assert_eq!(cluster.state, state);
}
