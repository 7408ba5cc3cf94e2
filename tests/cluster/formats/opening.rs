//! A topology that was stopped with state in every built-in goes on where it was.

use std::time::{Duration, SystemTime};

use super::{RELEASES, fixture, text, unpack};
use crate::harness::{Cluster, Sandbox, wait_for, wait_until};

/// Follows the recorded input. The last order ends every window before it.
const MORE: &str = "\
4,ann,-3,2026-01-01T00:04:00Z
5,bob,7,2026-01-01T00:05:00Z
6,cy,1,2026-01-01T01:04:00Z
";

/// Nothing of the recorded input comes again, and all of it counts.
const EXPECTED: &str = r#"
{"id":4}
{"id":5}
{"id":6}
{"seller":"ann","count":3}
{"seller":"bob","count":2}
{"seller":"cy","count":1}
{"id":6,"seller":"cy","amount":1,"at":"2026-01-01T01:04:00Z"}
{"id":5,"seller":"bob","amount":7,"at":"2026-01-01T00:05:00Z","alert":"resolved"}
{"seller":"ann","three":7}
{"seller":"ann","window_start":"2026-01-01T00:01:00Z","window_end":"2026-01-01T00:34:00Z","session":3}
{"seller":"bob","window_start":"2026-01-01T00:03:00Z","window_end":"2026-01-01T00:35:00Z","session":2}
{"seller":"ann","window_start":"2026-01-01T00:00:00Z","window_end":"2026-01-01T01:00:00Z","distinct":2,"largest":[10.50,10.50],"max":10.50,"mean":2.3333333333333335,"median":10.5,"orders":3,"sum":18.00,"top":[{"count":2,"value":10.50}]}
{"seller":"bob","window_start":"2026-01-01T00:00:00Z","window_end":"2026-01-01T01:00:00Z","distinct":2,"largest":[200,7],"max":200,"mean":4.0,"median":7.0,"orders":2,"sum":207,"top":[{"count":1,"value":7}]}
{"id":1,"seller":"ann","amount":10.50,"at":"2026-01-01T00:01:00Z","refunds_id":4,"refunds_amount":-3,"refunds_at":"2026-01-01T00:04:00Z"}
{"id":2,"seller":"ann","amount":10.50,"at":"2026-01-01T00:02:00Z","refunds_id":4,"refunds_amount":-3,"refunds_at":"2026-01-01T00:04:00Z"}
"#;

/// `dedupe` goes by the clock, and remembers for ten years at most: the first fixture, until 2037.
const FIRST_EXPIRY: Duration = Duration::from_secs(2_114_380_800);
const PASSED_AFTER_EXPIRY: [&str; 2] = [
    r#"{"id":4,"seller":"ann","amount":-3,"at":"2026-01-01T00:04:00Z"}"#,
    r#"{"id":5,"seller":"bob","amount":7,"at":"2026-01-01T00:05:00Z"}"#,
];

/// The release's own topology file, with the longer input.
fn write_topology(sandbox: &Sandbox, release: &str) {
    sandbox.write("topology.yaml", &text(release, "source/topology.yaml"));
    sandbox.write("resources/orders.csv", &(text(release, "source/resources/orders.csv") + MORE));
}

fn assert_goes_on(sandbox: &Sandbox, output: &str) {
    let mut expected: Vec<_> = EXPECTED.trim().lines().collect();
    let forgets = SystemTime::now() > SystemTime::UNIX_EPOCH + FIRST_EXPIRY;
    let mut written = wait_for("as many lines are written", || {
        let mut lines = sandbox.lines(output);
        lines.retain(|line| !(forgets && PASSED_AFTER_EXPIRY.contains(&line.as_str())));
        (lines.len() >= expected.len()).then_some(lines)
    });
    written.sort();
    expected.sort();
    assert_eq!(written, expected);
}

fn assert_cluster_is_whole(cluster: &Cluster, release: &str) {
    cluster.nodes[0].start();
    cluster.wait_for_status("kept", "1 of 1 worker");
    assert_eq!(cluster.topology("kept")["status"], "INACTIVE");
    assert_eq!(cluster.get("topology/kept/component/count")["executors"], 3);
    let levels = cluster.get("topology/kept/logconfig");
    assert_eq!(levels["namedLoggerLevels"]["count"]["target_level"], "DEBUG");
    wait_until("the stored bundle runs", || {
        cluster.topology("kept")["checkpoints"]["restoreMs"].as_f64().is_some_and(|ms| ms > 0.0)
    });

    write_topology(cluster, release);
    cluster.cli(["update", "topology.yaml"]).succeeds();
    cluster.cli(["activate", "kept"]).succeeds();
    assert_goes_on(cluster, "node0/output/kept/out.jsonl");
}

#[test]
fn a_checkpoint_of_each_release_opens() {
    for release in RELEASES {
        let sandbox = Sandbox::new();
        unpack(release, "checkpoint.tar.gz", &sandbox.path("run"));
        write_topology(&sandbox, release);
        let _run =
            sandbox.spawn(sandbox.command().args(["run", "topology.yaml", "--data-dir", "run"]));
        assert_goes_on(&sandbox, "out.jsonl");
    }
}

#[test]
fn a_data_folder_of_each_release_opens() {
    for release in RELEASES {
        let mut cluster = Cluster::empty();
        unpack(release, "data-folder.tar.gz", &cluster.add_node(&[]).data_dir);
        assert_cluster_is_whole(&cluster, release);
    }
}

#[test]
fn a_backup_of_each_release_opens() {
    for release in RELEASES {
        let mut cluster = Cluster::empty();
        cluster.add_node(&[]);
        let backup = fixture(release, "backup.tar");
        cluster.cli(["restore", backup.to_str().unwrap(), "--data-dir", "node0"]).succeeds();
        assert_cluster_is_whole(&cluster, release);
    }
}
