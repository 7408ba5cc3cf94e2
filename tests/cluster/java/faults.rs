//! Java that breaks: each cause is named, and the topology goes on.

use crate::harness::{Cluster, items, wait_for, wait_until};

#[test]
#[ignore = "needs .ci/java"]
fn a_worker_that_dies_of_its_java_says_why_and_is_replaced() {
    let cluster = Cluster::start(1);
    let submit = |childopts: &str| {
        let childopts = format!("topology.worker.childopts={childopts}");
        let root = cluster.root().to_str().unwrap();
        let limit = "topology.worker.memory.limit.mb=500";
        cluster.jar("api.Faulty", &["-c", limit, "-c", &childopts, root])
    };
    submit("-Xmx1g").fails(2, "lets the heap grow to 1024 MB, and a worker is killed at 500 MB");
    submit("-Xmx64m -XX:MaxDirectMemorySize=1g").succeeds();
    let flows = || {
        let before = cluster.delivered().len();
        wait_until("numbers reach the sink", || cluster.delivered().len() > before + 4);
    };
    let suffers = |fault: &str, cause: &str| {
        flows();
        let (_, worker, _) = cluster.worker_of("faulty", "faulty");
        cluster.write(fault, "");
        wait_until("the worker has ended", || !worker.is_alive());
        cluster.wait_for_status("faulty", cause);
    };

    suffers("throw", "IllegalStateException: thrown on purpose");
    let trace = wait_for("the bolt's page has the error", || {
        let page = cluster.get("topology/faulty/component/faulty");
        let mut errors = items(&page["componentErrors"]).iter().flat_map(|it| it["error"].as_str());
        errors.find(|error| error.starts_with("java.lang.IllegalStateException")).map(String::from)
    });
    let log = cluster.cli(["logs", "faulty", "-n", "1000"]).succeeds();
    for line in ["at api.Faulty.execute(Faulty.java:", "Caused by: java.lang.ArithmeticException"] {
        assert!(trace.contains(line) && log.contains(line), "{trace}\n{log}");
    }

    suffers("emit-unknown", "api.Faulty$Unregistered");
    suffers("fill-heap", "OutOfMemoryError");
    wait_until("the doctor names the cause", || {
        cluster.cli(["doctor", "faulty"]).stdout.contains("threw java.lang.OutOfMemoryError")
    });
    suffers("fill-memory", "topology.worker.memory.limit.mb is 500");

    flows();
    let (node, worker, _) = cluster.worker_of("faulty", "faulty");
    let owner = worker.variable("STORM_OWNER");
    let mut children = node.descendants();
    children.retain(|it| *it != worker && it.variable("STORM_OWNER") == owner);
    let [jvm] = &children[..] else { panic!("the worker has the children {children:?}") };
    jvm.kill();
    wait_until("the worker has followed its JVM", || !worker.is_alive());
    flows();
}
