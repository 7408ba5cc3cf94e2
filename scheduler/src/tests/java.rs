use storm_topology::spec::Builtin;

use super::refused;
use crate::simulation::{Simulation, spec};
use crate::stored::{decode_at, encode_at};
use crate::*;

/// A topology of one worker that needs Java 21, and whose second component has two tasks.
fn definition() -> Definition {
    let mut spec = spec("job", 1, &[1, 2]);
    for component in &mut spec.components {
        let kind = storm_topology::java::KIND.into();
        component.builtin = Some(Builtin { kind, with: Default::default() });
        component.tasks = None;
    }
    Definition { java: Some(21), ..Definition::new(&spec, BlobId([0; 32])) }
}

/// Gives the first node this JDK, the second the next, and so on.
fn install(cluster: &mut Simulation, jdks: &[Jdk]) {
    let nodes: Vec<_> = cluster.state.nodes().cloned().collect();
    for (Node { id, info, .. }, &jdk) in nodes.into_iter().zip(jdks) {
        cluster.request(Action::Register { node: id, info: NodeInfo { jdk, ..info } }).unwrap();
    }
    cluster.run_secs(0.5);
}

#[test]
fn nodes_without_a_fit_jdk_are_passed_over_with_a_reason_each() {
    let (mut cluster, _) = Simulation::with_nodes(3, 1);
    cluster.run_secs(0.5);
    let events = cluster.state.events().count();
    install(&mut cluster, &[Jdk::Missing, Jdk::Jre, Jdk::Version(17)]);
    assert_eq!(cluster.state.events().count(), events, "no node has started again");
    cluster.request(Action::Submit { definition: definition(), active: true }).unwrap();
    cluster.run_secs(0.5);
    let reason = cluster.unplaced("job").concat();
    for has in ["no JDK", "only a JRE", "JDK 17"] {
        assert!(
            reason.contains(&format!("1 node with {has} (it needs JDK 21 or later)")),
            "{reason}"
        );
    }

    install(&mut cluster, &[Jdk::Missing, Jdk::Version(25)]);
    assert_eq!(cluster.hosts("job"), "n2");
    install(&mut cluster, &[Jdk::Version(21), Jdk::Jre]);
    assert_eq!(cluster.hosts("job"), "n1");
}

#[test]
fn a_rebalance_gives_no_java_task_another_id() {
    let (mut cluster, _) = Simulation::with_nodes(1, 2);
    cluster.run_secs(0.5);
    install(&mut cluster, &[Jdk::Version(21)]);
    cluster.request(Action::Submit { definition: definition(), active: true }).unwrap();
    cluster.run_secs(0.5);
    let rebalance = |executors| {
        let change = Rebalance { workers: Some(2), executors: [("c1".into(), executors)].into() };
        Action::Rebalance { topology: "job".into(), wait_secs: Some(0), change }
    };
    refused(cluster.request(rebalance(3)), "at most 2 tasks");
    cluster.request(rebalance(1)).unwrap();
    cluster.run_secs(1.0);
    let layout = cluster.topology("job").definition.layout;
    assert_eq!(String::from_iter(layout.executors().map(|it| it.to_string())), "[2-2][3-4]");
}

#[test]
fn level_2_stores_each_jdk_in_bytes_that_never_change() {
    let jdks = vec![Jdk::Unknown, Jdk::Missing, Jdk::Jre, Jdk::Version(17)];
    assert_eq!(encode_at::<2>(&jdks).unwrap(), [2, 4, 0, 1, 2, 3, 17]);

    let info = NodeInfo { jdk: Jdk::Version(17), ..NodeInfo::default() };
    let at_1 = encode_at::<1>(&info.clone().at_level(1)).unwrap();
    assert_eq!(encode_at::<2>(&info).unwrap(), [&[2], &at_1[1..], &[3, 17]].concat());

    refused(encode_at::<1>(&definition()).map(|_| Reply::default()), "upgrade every node");
    let at_1 = encode_at::<1>(&Definition { java: None, ..definition() }).unwrap();
    let at_2 = encode_at::<2>(&definition()).unwrap();
    assert_eq!(at_2, [&[2], &at_1[1..], &[1, 21]].concat());
    assert_eq!(decode_at::<2, Definition>(&at_2[1..]).unwrap(), definition());
}
