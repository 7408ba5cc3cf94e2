//! When Nimbus gives a node up, and when it must not.

use std::time::Duration;

use super::refused;
use crate::limits::MAX_STATE_BYTES;
use crate::simulation::{Simulation, spec};
use crate::{Action, BlobId, Definition, Nimbus, NodeInfo};

#[test]
fn a_lost_nodes_worker_moves_whole_and_the_others_stay() {
    let (mut cluster, nodes) = Simulation::with_nodes(3, 2);
    cluster.start("job", 3, &[1, 3, 3]);
    let before = cluster.topology("job");
    cluster.silent.insert(nodes[1]);
    cluster.run_secs(4.5);
    assert_eq!(cluster.topology("job"), before);

    cluster.run_secs(0.5);
    let after = cluster.topology("job");
    assert_eq!(cluster.hosts("job"), "n1 n1 n3");
    assert_eq!((after.generation, after.executors()), (before.generation, before.executors()));
    assert_eq!((after.workers[0], after.workers[2]), (before.workers[0], before.workers[2]));
    assert!(after.workers[1].epoch > before.workers[2].epoch);
    assert_eq!(
        cluster.last_event(),
        "worker 1 moved from node n2:80 to node n1:80: node n2:80 was lost"
    );

    cluster.silent.clear();
    cluster.run_secs(10.0);
    assert_eq!(cluster.last_event(), "node n2:80 is back");
    assert_eq!(cluster.topology("job"), after);
}

#[test]
fn a_lost_leaders_worker_moves_within_six_seconds_of_its_death() {
    let (mut cluster, nodes) = Simulation::with_nodes(3, 2);
    cluster.start("job", 3, &[3]);
    cluster.silent.insert(nodes[0]);
    cluster.elapsed += Duration::from_secs(2);
    cluster.nimbus = Nimbus::default();
    cluster.run_secs(4.0);
    assert_eq!(cluster.hosts("job"), "n2 n2 n3");
}

#[test]
fn a_leader_that_was_deaf_blames_no_node() {
    for is_new in [false, true] {
        let (mut cluster, nodes) = Simulation::with_nodes(3, 2);
        cluster.start("job", 3, &[3]);
        cluster.run_secs(10.0);
        let revision = cluster.state.revision();
        cluster.elapsed += Duration::from_secs(10);
        if is_new {
            cluster.nimbus = Nimbus::default();
        }
        cluster.silent.extend(nodes);
        cluster.run_secs(3.0);
        cluster.silent.clear();
        cluster.run_secs(10.0);
        assert_eq!(cluster.state.revision(), revision);
    }
}

#[test]
fn a_node_that_restarts_in_time_keeps_its_workers() {
    let (mut cluster, nodes) = Simulation::with_nodes(2, 2);
    cluster.start("job", 2, &[2]);
    let before = cluster.topology("job");
    cluster.silent.insert(nodes[0]);
    cluster.run_secs(4.0);
    let old = cluster.state.node(nodes[0]).unwrap().info.clone();
    let info = NodeInfo { started_ms: cluster.now().unix_ms, address: "moved:81".into(), ..old };
    cluster.request(Action::Register { node: nodes[0], info }).unwrap();
    cluster.run_secs(4.0);
    assert_eq!(cluster.topology("job"), before);
    assert_eq!(cluster.hosts("job"), "moved n2");
}

#[test]
fn a_pulse_names_only_late_nodes_and_comes_at_a_steady_rate() {
    let (mut cluster, nodes) = Simulation::with_nodes(200, 1);
    cluster.silent.insert(nodes[7]);
    let mut commands = 0;
    for _ in 0..8 {
        cluster.beat();
        let decided = cluster.decide();
        commands += decided.len();
        cluster.commit(decided);
    }
    assert_eq!(commands, 2);
    assert_eq!(cluster.state.liveness().late, [(nodes[7], 4000)]);
    let heard =
        |index: usize| cluster.state.last_heard_ms(cluster.state.node(nodes[index]).unwrap());
    assert_eq!(heard(0) - heard(7), 4000);
}

#[test]
fn a_wiped_node_leaves_no_ghost_and_a_removed_one_stays_out() {
    let (mut cluster, nodes) = Simulation::with_nodes(2, 1);
    cluster.start("job", 2, &[2]);
    let info = |cluster: &Simulation, node| cluster.state.node(node).unwrap().info.clone();
    let first = info(&cluster, nodes[0]);
    let second = info(&cluster, nodes[1]);
    cluster.silent.insert(nodes[0]);
    let successor = storm_topology::assignment::NodeId(5);
    cluster.request(Action::Register { node: successor, info: first }).unwrap();
    cluster.run_secs(5.0);
    assert_eq!(
        cluster.state.nodes_named("n1").iter().map(|it| it.id).collect::<Vec<_>>(),
        [successor]
    );

    refused(cluster.request(Action::Remove { node: nodes[1] }), "drain it first");
    cluster.silent.insert(nodes[1]);
    cluster.run_secs(5.0);
    cluster.request(Action::Remove { node: nodes[1] }).unwrap();
    refused(cluster.request(Action::Register { node: nodes[1], info: second }), "was removed");
}

#[test]
fn a_reset_keeps_topologies_and_leaps_past_every_revision() {
    let (mut cluster, _) = Simulation::with_nodes(2, 1);
    cluster.start("job", 2, &[2]);
    let revision = cluster.state.revision();
    cluster.request(Action::Reset).unwrap();
    cluster.run_secs(0.5);
    assert_eq!(cluster.unplaced("job"), ["no node can run its workers: the cluster has no nodes"]);
    cluster.join(2, &[]);
    cluster.run_secs(0.5);
    assert_eq!(cluster.hosts("job"), "n3 n3");
    assert!(
        cluster
            .topology("job")
            .workers
            .iter()
            .all(|worker| worker.epoch.0 > revision.0 + 1_000_000)
    );
}

#[test]
fn the_format_level_rises_once_every_node_supports_it() {
    let (mut cluster, nodes) = Simulation::with_nodes(2, 1);
    let upgrade = |cluster: &mut Simulation, index: usize, max_format| {
        let info =
            NodeInfo { max_format, ..cluster.state.node(nodes[index]).unwrap().info.clone() };
        let outcome = cluster.request(Action::Register { node: nodes[index], info });
        cluster.run_secs(0.5);
        outcome
    };
    upgrade(&mut cluster, 0, crate::FORMAT + 1).unwrap();
    assert_eq!(cluster.state.format(), crate::FORMAT);
    upgrade(&mut cluster, 1, crate::FORMAT + 2).unwrap();
    assert_eq!(cluster.state.format(), crate::FORMAT + 1);
    refused(upgrade(&mut cluster, 0, crate::FORMAT), "upgrade the node");
}

#[test]
fn a_healthy_cluster_writes_nothing() {
    let (mut cluster, nodes) = Simulation::with_nodes(3, 2);
    cluster.start("job", 3, &[3]);
    cluster.silent.insert(nodes[1]);
    cluster.run_secs(4.0);
    assert!(!cluster.state.liveness().is_healthy());
    cluster.silent.clear();
    cluster.run_secs(4.0);
    let healthy = cluster.state.clone();
    cluster.run_secs(600.0);
    assert!(healthy.liveness().is_healthy() && cluster.state == healthy);
}

#[test]
fn a_worker_leaves_a_full_disk_and_does_not_go_round_in_circles() {
    let (mut cluster, nodes) = Simulation::with_nodes(3, 2);
    cluster.start("job", 2, &[2]);
    let before = cluster.topology("job");
    cluster.full.insert(nodes[0]);
    cluster.run_secs(1.0);
    assert_eq!(cluster.hosts("job"), "n3 n2");
    assert_eq!(cluster.topology("job").workers[1], before.workers[1]);
    assert_eq!(
        cluster.last_event(),
        "worker 0 moved from node n1:80 to node n3:80: the disk had no room for the topology's bundle or checkpoints"
    );

    cluster.full.extend(nodes.clone());
    let revision = cluster.state.revision();
    cluster.run_secs(200.0);
    assert_eq!(cluster.state.revision(), revision);
    cluster.full.remove(&nodes[0]);
    cluster.run_secs(110.0);
    assert_eq!(cluster.hosts("job"), "n1 n1");
}

#[test]
fn a_full_state_refuses_only_what_would_add_to_it() {
    let mut cluster = Simulation::default();
    let submit = |number: usize| {
        let mut definition =
            Definition::new(&spec(&format!("t{number}"), 1, &[1]), BlobId([7; 32]));
        definition.overrides = "x".repeat(55_000);
        Action::Submit { definition, active: true }
    };
    let mut count = MAX_STATE_BYTES / 55_500;
    (0..count).for_each(|number| drop(cluster.request(submit(number)).unwrap()));
    assert_eq!(cluster.state.check_room(&submit(count)), Ok(()));
    while cluster.state.check_room(&submit(count)).is_ok() {
        cluster.request(submit(count)).unwrap();
        count += 1;
    }
    refused(cluster.state.check_room(&submit(count)).map(|()| Default::default()), "16 MiB");
    let size: usize = cluster.state.records().iter().map(|(_, value)| value.len()).sum();
    assert!(size < MAX_STATE_BYTES);
    let kill = Action::Kill { topology: "t0".into(), wait_secs: None };
    assert_eq!(cluster.state.check_room(&kill), Ok(()));
}
