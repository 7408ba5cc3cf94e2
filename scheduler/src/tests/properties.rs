//! What holds for every cluster, by seed. A failure prints its seed.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use storm_topology::layout::MAX_TASKS;
use storm_topology::spec::TopologySpec;
use storm_topology::validate::{MAX_COMPONENTS, MAX_NAME_BYTES};

use crate::limits::{MAX_LOGGER_BYTES, MAX_LOGGERS, MAX_NODES, MAX_WORKERS};
use crate::simulation::{Simulation, spec};
use crate::{Action, ClusterState, Command, HEARTBEAT_INTERVAL, LevelChange, Status, plan};

fn for_seeds(count: u64, test: impl Fn(&mut Rng)) {
    for seed in 0..count {
        println!("seed {seed}");
        test(&mut Rng::with_seed(seed));
    }
}

fn any_spec(rng: &mut Rng, constrained: bool) -> TopologySpec {
    let executors: Vec<_> = (0..rng.usize(1..5)).map(|_| rng.u32(1..7)).collect();
    let mut spec = spec(&format!("t{}", rng.u32(..)), rng.u32(1..9), &executors);
    for component in &mut spec.components {
        if constrained && rng.u32(0..3) == 0 {
            component.placement.insert("zone".into(), ["a", "b"][rng.usize(0..2)].into());
        }
    }
    spec
}

fn spread(counts: impl Iterator<Item = usize> + Clone) -> usize {
    counts.clone().max().unwrap() - counts.min().unwrap()
}

#[test]
fn executors_and_workers_are_spread_evenly() {
    for_seeds(200, |rng| {
        let (mut cluster, nodes) = Simulation::with_nodes(rng.usize(1..7), 40);
        for _ in 0..rng.usize(1..5) {
            cluster.submit(&any_spec(rng, false)).unwrap();
        }
        cluster.run_secs(0.5);
        let used = cluster.state.used_slots();
        assert!(spread(nodes.iter().map(|node| *used.get(node).unwrap_or(&0))) <= 1);
        for topology in cluster.state.topologies() {
            let per_worker = topology.executors();
            let layout = &topology.definition.layout;
            let wanted = layout.executors().count().min(topology.definition.workers as usize);
            assert_eq!(topology.placed().count(), wanted);
            let on = |node| topology.placed().filter(|(_, slot, _)| slot.node == node).count();
            assert!(spread(nodes.iter().map(|&node| on(node))) <= 1);
            assert!(spread(per_worker.iter().map(Vec::len)) <= 1);
            for component in &layout.components {
                let share = |executors: &Vec<_>| {
                    component.executors().filter(|e| executors.contains(e)).count()
                };
                assert!(spread(per_worker.iter().map(share)) <= 1);
            }
        }
    });
}

/// A worker on a sound node keeps its place, unless one with a `placement` needs it, or the
/// topology starts a new generation or is rebalanced.
fn check_only_the_needy_moved(before: &ClusterState, after: &ClusterState) {
    for old in before.topologies().filter(|it| !matches!(it.status, Status::Rebalancing { .. })) {
        let Some(new) = after.topology(&old.id) else { continue };
        let evicted = |worker: &crate::WorkerPlacement| {
            worker.slot.is_none_or(|slot| after.node(slot.node).is_none())
                || crate::explain::eviction(after, old, worker).is_some()
        };
        if new.generation == old.generation {
            let gave_way = |worker: &crate::WorkerPlacement| {
                worker.pool == 0
                    && new.workers.iter().any(|it| it.pool != 0 && it.slot == worker.slot)
            };
            let mut pairs = old.workers.iter().zip(&new.workers);
            assert!(pairs.all(|(old, new)| old == new || evicted(old) || gave_way(old)));
        } else {
            assert!(new.workers.len() > old.workers.len() || old.workers.iter().any(evicted));
            assert!(new.workers.iter().all(|worker| worker.epoch.placed_at() > before.revision()));
        }
    }
}

fn check_placements_are_obeyed(state: &ClusterState) {
    for topology in state.wanted() {
        let layout = &topology.definition.layout;
        let mut labels = BTreeMap::new();
        for (wanted, members) in &topology.definition.placements {
            labels.extend(members.iter().map(|&at| (&layout.components[at as usize].id, wanted)));
        }
        for worker in state.assignment(topology).workers {
            let Some(node) = worker.place.and_then(|place| state.node(place.node)) else {
                continue;
            };
            for executor in worker.executors {
                let wanted = labels.get(&layout.component_of(executor.first).unwrap().id);
                assert!(wanted.is_none_or(|&wanted| *wanted == node.info.labels));
            }
        }
    }
}

#[test]
fn churn_moves_only_what_it_must_and_comes_to_rest_with_reasons() {
    for_seeds(150, |rng| {
        let mut cluster = Simulation::default();
        for _ in 0..rng.usize(1..7) {
            cluster.join(rng.u16(0..5), &[("zone", ["a", "b"][rng.usize(0..2)])]);
        }
        for _ in 0..40 {
            match rng.u32(0..8) {
                0 => drop(cluster.submit(&any_spec(rng, true)).unwrap()),
                _ => cluster.churn(rng),
            }
            for _ in 0..rng.usize(1..6) {
                let before = cluster.state.clone();
                cluster.run_secs(0.5);
                check_only_the_needy_moved(&before, &cluster.state);
            }
            check_placements_are_obeyed(&cluster.state);
        }
        cluster.run(Duration::from_secs(20));
        assert_eq!(plan(&cluster.state, &|_| true, &crate::Locality::default()), []);
        for topology in cluster.state.topologies() {
            let reasons = cluster.state.unplaced(topology);
            let short = topology.placed().count()
                < crate::executor_assignment::Pools::new(&topology.definition).target();
            assert!(!short || !reasons.is_empty());
            assert!(!reasons.concat().contains("come free"), "{reasons:?}");
        }
        cluster.check_records();
    });
}

#[test]
fn a_garbled_command_panics_nothing_and_a_refusal_changes_nothing() {
    let (mut cluster, _) = Simulation::with_nodes(3, 2);
    cluster.start("job", 3, &[2, 2]);
    let commands = super::golden::commands();
    for_seeds(4000, |rng| {
        let mut bytes = crate::stored::encode(1, &rng.choice(&commands).unwrap().0).unwrap();
        for _ in 0..rng.usize(0..3) {
            let at = rng.usize(1..bytes.len());
            bytes[at] = if rng.bool() { rng.u8(0..4) } else { rng.u8(..) };
        }
        let Ok(command) = Command::decode(&bytes) else { return };
        let mut copy = Simulation::default();
        copy.state = cluster.state.clone();
        if copy.apply(command).is_err() {
            assert_eq!(copy.state, cluster.state);
        }
        copy.run_secs(0.5);
    });
}

#[test]
fn every_record_stays_small_at_the_limits() {
    let (mut cluster, nodes) = Simulation::with_nodes(MAX_NODES, 2);
    let share = MAX_TASKS / MAX_COMPONENTS as u32;
    let mut spec = spec(&"n".repeat(MAX_NAME_BYTES), MAX_WORKERS, &[share; MAX_COMPONENTS]);
    for component in &mut spec.components {
        component.id = format!("{:MAX_NAME_BYTES$}", component.id);
        component.tasks = None;
    }
    cluster.submit(&spec).unwrap();
    let level = Some(LevelChange { level: "debug".into(), timeout_secs: 1000 });
    let levels = (0..MAX_LOGGERS).map(|at| (format!("{at:MAX_LOGGER_BYTES$}"), level.clone()));
    let topology = spec.name.clone();
    cluster.request(Action::SetLogLevels { topology, levels: levels.collect() }).unwrap();
    cluster.run_secs(0.5);
    assert_eq!(cluster.topology(&spec.name).placed().count(), MAX_WORKERS as usize);

    cluster.silent.extend(nodes);
    cluster.run_secs(4.0);
    assert_eq!(cluster.state.liveness().late.len(), MAX_NODES);
    cluster.check_records();
    cluster.run_secs(1.0);
    assert!(cluster.state.nodes().all(|node| !node.is_up()));
    cluster.check_records();
}

#[test]
fn a_thousand_nodes_and_fifty_thousand_executors_survive_churn() {
    let mut cluster = Simulation::large();
    let executors = cluster.state.topologies().map(|it| it.executors().concat().len());
    assert_eq!(executors.sum::<usize>(), 50_000);
    assert_eq!(cluster.state.used_slots().values().sum::<usize>(), 3000);
    let rng = &mut Rng::with_seed(1);
    for _ in 0..30 {
        cluster.churn(rng);
        let before = cluster.state.clone();
        cluster.run(HEARTBEAT_INTERVAL);
        check_only_the_needy_moved(&before, &cluster.state);
    }
    cluster.run_secs(6.0);
    assert!(cluster.state.nodes().any(|node| !node.is_up()));
    assert!(cluster.state.topologies().all(|it| cluster.state.unplaced(it).is_empty()));
    check_placements_are_obeyed(&cluster.state);
    cluster.check_records();
}
