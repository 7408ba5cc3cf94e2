//! Where workers go, as stories.

use super::refused;
use crate::simulation::{Simulation, spec};
use crate::{Action, BlobId, Definition, LocalState, Locality, plan};

#[test]
fn workers_spread_over_nodes_and_topologies_fill_the_emptiest() {
    let (mut cluster, _) = Simulation::with_nodes(3, 4);
    cluster.start("a", 4, &[4]);
    cluster.start("b", 2, &[2]);
    cluster.start("few", 5, &[1, 1]);
    assert_eq!(["a", "b", "few"].map(|it| cluster.hosts(it)), ["n1 n2 n3 n1", "n2 n3", "n1 n2"]);
    assert_eq!(cluster.unplaced("few"), [""; 0]);
}

#[test]
fn with_too_few_slots_it_runs_on_fewer_workers_and_grows_once() {
    let (mut cluster, _) = Simulation::with_nodes(1, 1);
    cluster.start("job", 3, &[3]);
    assert_eq!(cluster.unplaced("job"), ["running on 1 of 3 workers: 1 node with no free slot"]);
    for _ in 0..2 {
        cluster.join(1, &[]);
        cluster.run_secs(1.5);
        assert_eq!(cluster.hosts("job"), "n1");
    }
    cluster.run_secs(0.5);
    assert_eq!(cluster.hosts("job"), "n1 n2 n3");
    assert_eq!(cluster.last_event(), "restarted as 3 workers on 3 nodes: slots came free");
}

#[test]
fn a_lost_worker_with_no_slot_to_go_to_hands_its_executors_on() {
    let (mut cluster, nodes) = Simulation::with_nodes(3, 1);
    cluster.start("job", 3, &[3]);
    cluster.silent.insert(nodes[0]);
    cluster.run_secs(5.0);
    assert_eq!(
        cluster.last_event(),
        "restarted as 2 workers on 2 nodes: node n1:80 was lost, and no slot was free"
    );
}

#[test]
fn a_topology_with_nothing_gets_a_slot_before_another_grows() {
    let (mut cluster, _) = Simulation::with_nodes(1, 1);
    cluster.start("old", 2, &[2]);
    cluster.start("new", 1, &[1]);
    assert_eq!(cluster.last_event(), "no node can run its workers: 1 node with no free slot");
    cluster.join(1, &[]);
    cluster.run_secs(5.0);
    assert_eq!(["old", "new"].map(|name| cluster.hosts(name)), ["n1", "n2"]);
}

#[test]
fn placement_keeps_a_component_on_matching_nodes() {
    let (mut cluster, _) = Simulation::with_nodes(2, 2);
    let mut spec = spec("job", 3, &[2, 2, 2]);
    spec.components[1].placement.insert("gpu".into(), "yes".into());
    cluster.submit(&spec).unwrap();
    cluster.run_secs(0.5);
    assert_eq!(
        cluster.unplaced("job"),
        ["no node can run `c1`: 2 nodes without the label gpu=yes"]
    );

    cluster.join(1, &[("gpu", "yes")]);
    cluster.run_secs(0.5);
    assert_eq!(cluster.hosts("job"), "n3 n1 n2");
    let topology = cluster.topology("job");
    let c1 = topology.definition.layout.component("c1").unwrap();
    assert!(c1.executors().all(|executor| topology.executors()[0].contains(&executor)));
}

#[test]
fn a_choosy_component_takes_over_a_worker_that_could_run_anywhere() {
    let mut cluster = Simulation::default();
    let first = cluster.join(1, &[("gpu", "yes")]);
    cluster.join(1, &[("gpu", "yes")]);
    let mut spec = spec("job", 2, &[1, 1]);
    spec.components[1].placement.insert("gpu".into(), "yes".into());
    cluster.submit(&spec).unwrap();
    cluster.run_secs(0.5);
    cluster.silent.insert(first);
    cluster.run_secs(5.0);
    assert_eq!(cluster.hosts("job"), "n2");
}

#[test]
fn a_program_runs_only_on_its_platform() {
    let (mut cluster, _) = Simulation::with_nodes(1, 1);
    let plain = Definition::new(&spec("job", 1, &[1]), BlobId([0; 32]));
    let definition = Definition { platform: Some("aarch64-linux".into()), ..plain };
    cluster.request(Action::Submit { definition, active: true }).unwrap();
    cluster.run_secs(0.5);
    assert_eq!(cluster.unplaced("job"), ["no node can run its workers: 1 node not aarch64-linux"]);
}

#[test]
fn a_drain_moves_workers_away_but_never_stops_a_topology() {
    let (mut cluster, nodes) = Simulation::with_nodes(2, 1);
    cluster.start("job", 1, &[1]);
    for (node, hosts) in [(nodes[0], "n2"), (nodes[1], "n2")] {
        cluster.request(Action::Drain { node, draining: true }).unwrap();
        cluster.run_secs(0.5);
        assert_eq!(cluster.hosts("job"), hosts);
    }
    assert_eq!(
        cluster.unplaced("job"),
        ["a worker stays on draining node n2:80: 2 nodes draining"]
    );
    cluster.request(Action::Drain { node: nodes[0], draining: false }).unwrap();
    cluster.run_secs(0.5);
    assert_eq!(cluster.hosts("job"), "n1");
    cluster.request(Action::Remove { node: nodes[1] }).unwrap();
}

#[test]
fn a_rebalance_fills_a_node_that_came_back_with_the_fewest_moves() {
    let (mut cluster, nodes) = Simulation::with_nodes(3, 4);
    cluster.start("job", 6, &[6]);
    cluster.silent.insert(nodes[2]);
    cluster.run_secs(5.0);
    cluster.silent.clear();
    cluster.run_secs(5.0);
    assert_eq!(cluster.hosts("job"), "n1 n2 n1 n1 n2 n2");

    for moves in [2, 0] {
        let before = cluster.topology("job");
        cluster.rebalance("job", 0, None, &[]).unwrap();
        cluster.run_secs(0.5);
        let after = cluster.topology("job");
        assert_eq!(
            before.workers.iter().zip(&after.workers).filter(|(a, b)| a != b).count(),
            moves
        );
        assert_eq!(cluster.state.used_slots().into_values().collect::<Vec<_>>(), [2, 2, 2]);
    }
}

#[test]
fn a_plan_that_events_have_overtaken_is_refused() {
    let (mut cluster, _) = Simulation::with_nodes(1, 1);
    cluster.submit(&spec("a", 1, &[1])).unwrap();
    let mut late = plan(&cluster.state, &|_| false, &Locality::default()).remove(0);
    cluster.run_secs(0.5);
    refused(cluster.request(Action::Assign(late.clone())), "has changed");

    cluster.submit(&spec("b", 1, &[1])).unwrap();
    late.topology = "b".into();
    late.basis = cluster.topology("b").revision;
    refused(cluster.request(Action::Assign(late)), "has changed");
}

#[test]
fn a_worker_goes_to_the_node_that_ran_it_or_else_to_one_that_holds_most_of_its_state() {
    let (mut cluster, _) = Simulation::with_nodes(4, 2);
    let id = cluster.submit(&spec("job", 2, &[2])).unwrap().topology_id.unwrap();
    let nodes = Vec::from_iter(cluster.state.nodes().map(|node| node.id));
    let hosts = |held: [(u64, &[u32]); 4]| {
        let states = held.map(|(bytes, workers)| {
            [LocalState { lineage: id.clone(), bytes, workers: workers.into() }]
        });
        let locality =
            Locality(nodes.iter().copied().zip(states.iter().map(|it| &it[..])).collect());
        let workers = plan(&cluster.state, &|_| false, &locality).remove(0).workers;
        let host = |node| nodes.iter().position(|it| *it == node).unwrap();
        Vec::from_iter(workers.iter().map(|(_, slot)| host(slot.unwrap().node)))
    };
    assert_eq!(hosts([(60, &[]), (61, &[]), (62, &[]), (63, &[])]), [0, 1]);
    assert_eq!(hosts([(10, &[]), (60, &[]), (10, &[]), (90, &[])]), [3, 1]);
    assert_eq!(hosts([(90, &[]), (60, &[1]), (60, &[0]), (90, &[])]), [2, 1]);
}
