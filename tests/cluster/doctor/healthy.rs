//! Topologies with nothing wrong, on a machine that the others keep busy.

use std::fs::File;
use std::io::Write;
use std::thread::sleep;

use serde_json::json;

use super::{PAUSE, plant};
use crate::harness::{Cluster, free_address, wait_until};

const WORD_COUNT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/wordcount/topology.yaml");
const ACCESS_LOG: &str = include_str!("../../../examples/access-log/topology.yaml");

/// This is long enough for the slowest rules, on memory and on checkpoints, to have their say.
const WATCHED_SECS: u64 = 32;

/// The topology is watched from its submit on, start-up included.
#[track_caller]
fn stays_healthy(cluster: &Cluster, name: &str, secs: u64, mut feed: impl FnMut()) {
    wait_until(&format!("{name} has been watched for long enough"), || {
        feed();
        sleep(PAUSE);
        let reply = cluster.get(&format!("topology/{name}/doctor"));
        assert_eq!(reply["findings"], json!([]), "{reply:#}");
        let uptime = || cluster.topology(name)["workers"][0]["uptimeSeconds"].as_u64();
        reply["observedSecs"] == 10 && uptime() >= Some(secs)
    });
}

pub fn a_topology_with_room_to_spare_never_gets_a_finding(cluster: &Cluster) {
    plant(cluster, "healthy");
    stays_healthy(cluster, "healthy", WATCHED_SECS, || ());
    wait_until("the command says so", || {
        cluster.cli(["doctor", "healthy"]).succeeds() == "nothing found wrong with healthy\n"
    });

    cluster.cli(["rebalance", "healthy", "-w", "2", "-e", "patient=5", "--block"]).succeeds();
    stays_healthy(cluster, "healthy", 0, || ());
}

pub fn a_bolt_that_is_slow_to_open_gets_none(cluster: &Cluster) {
    plant(cluster, "late");
    wait_until("the doctor says what it waits for", || {
        sleep(PAUSE);
        cluster.cli(["doctor", "late"]).succeeds().contains("is still opening `patient`")
    });
    stays_healthy(cluster, "late", 0, || ());
}

pub fn the_word_count_example_gets_none(cluster: &Cluster) {
    cluster.cli(["submit", WORD_COUNT]).succeeds();
    stays_healthy(cluster, "wordcount", WATCHED_SECS, || ());
}

pub fn the_access_log_example_gets_none(cluster: &Cluster) {
    let mut log = File::create(cluster.path("requests")).unwrap();
    let yaml = ACCESS_LOG.replace("/var/log/nginx/access.log", "$SANDBOX/requests");
    let hook = format!("http://{}/", free_address());
    cluster.submit_yaml("access-log", &yaml.replace("${secret:ALERT_URL}", &hook));
    stays_healthy(cluster, "access-log", WATCHED_SECS, || {
        let line = r#"10.0.0.1 - - [01/Jan/2026:00:00:00 +0000] "GET / HTTP/1.1" 200 5 "-" "-""#;
        log.write_all(format!("{line}\n").as_bytes()).unwrap();
    });
}
