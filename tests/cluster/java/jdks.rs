//! Nodes that cannot run Java.

use rustix::process::Signal;

use crate::harness::{Cluster, Node, items, wait_until};

#[test]
#[ignore = "needs .ci/java"]
fn nodes_without_a_fit_jdk_are_passed_over_until_one_is_installed() {
    let mut cluster = Cluster::empty();
    cluster.write("jre/release", "JAVA_VERSION=\"21.0.2\"\n");
    cluster.write("old/release", "JAVA_VERSION=\"1.8.0_402\"\n");
    cluster.write("old/bin/javac", "");
    for home in ["none", "jre", "old"] {
        let node = cluster.add_node(&[]);
        node.env.push(("JAVA_HOME".into(), home.into()));
        node.spawn();
    }
    cluster.nodes.iter().for_each(Node::wait_until_ready);
    cluster.jar("api.Faulty", &[cluster.root().to_str().unwrap()]).succeeds();

    for has in ["no JDK", "only a JRE", "JDK 8"] {
        let reason = format!("1 node with {has} (it needs JDK 17 or later)");
        cluster.wait_for_status("faulty", &reason);
        assert!(cluster.topology("faulty").to_string().contains(&reason));
        let nodes = cluster.get("supervisor/summary");
        assert!(items(&nodes["supervisors"]).iter().any(|node| node["java"] == has), "{nodes}");
    }
    let diagnosis = cluster.cli(["doctor", "faulty"]).stdout;
    assert!(diagnosis.contains("Install a JDK"), "{diagnosis}");
    assert_eq!(cluster.workers(), []);

    cluster.nodes[1].stop(Signal::TERM);
    cluster.nodes[1].env.clear();
    cluster.nodes[1].start();
    wait_until("both workers start on that node", || cluster.nodes[1].workers().len() == 2);
    assert_eq!(cluster.workers().len(), 2);
}
