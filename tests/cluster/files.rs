//! What the `file` spout does differently in a run that can resume, and on several hosts.

use crate::harness::{Cluster, Sandbox, wait_until};

const PRINT: &str = "
name: job
spouts: [{ id: lines, kind: file, with: { path: in.txt } }]
bolts: [{ id: out, kind: stdout, input: lines }]
";

#[test]
fn a_last_line_with_no_break_is_read_unless_the_run_can_resume() {
    let sandbox = Sandbox::new();
    sandbox.write("job.yaml", PRINT);
    sandbox.write("in.txt", "one\ntw");
    assert_eq!(sandbox.cli(["run", "job.yaml"]).succeeds().lines().count(), 2);

    let resume = || sandbox.cli(["run", "job.yaml", "--data-dir", "data"]);
    let first = resume();
    assert_eq!(first.stdout.trim(), r#"{"line":"one"}"#);
    first.fails(1, "may be unfinished");
    sandbox.write("in.txt", "one\ntwo\n");
    assert_eq!(resume().succeeds().trim(), r#"{"line":"two"}"#);
}

fn spread(setup: &str, options: &str) -> String {
    format!(
        "
config: {{ topology.workers: 2 }}
{setup}
spouts: [{{ id: lines, kind: file, parallelism: 2, with: {{ {options} }} }}]
bolts: [{{ id: out, kind: file, input: lines, with: {{ path: /dev/null }} }}]
"
    )
}

#[test]
fn tasks_on_two_nodes_share_the_files_that_both_see() {
    let cluster = Cluster::start(2);
    for n in 0..10 {
        cluster.write(&format!("logs/{n}.log"), &format!("line {n}\n"));
    }
    let options = format!("path: '{}/*.log'", cluster.path("logs").display());
    cluster.submit_yaml("job", &spread("", &options));
    wait_until("every line is acked", || cluster.acked("job") == 10);
    let status = cluster.wait_for_status("job", "finished");
    assert!(!status.contains("is not read"), "{status}");
}

/// A worker starts in its node's own copy of the resources, so this path differs by node.
#[cfg(target_os = "linux")]
#[test]
fn files_that_only_another_tasks_node_has_are_reported() {
    let cluster = Cluster::start(2);
    let setup = r#"setup: [sh, -c, 'for n in $(seq 20); do echo "$PWD $n" > $n.log; done']"#;
    for (name, follow) in [("finite", false), ("followed", true)] {
        let options = format!("path: /proc/self/cwd/*.log, follow: {follow}");
        cluster.submit_yaml(name, &spread(setup, &options));
        cluster.wait_for_status(name, "is not read");
    }
}
