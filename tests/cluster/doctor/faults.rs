//! Topologies in which tuples fail or stand still.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use super::{expect, expect_one, finding_of, kill, plant_python, says};
use crate::harness::{Cluster, free_address};

pub fn a_bolt_that_never_acks_is_named(cluster: &Cluster) {
    expect_one(cluster, "hoarder", ("never_acks", "patient"), &["never acks", "timeout of 3 s"]);
}

pub fn so_is_a_shell_bolt(cluster: &Cluster) {
    plant_python(cluster, "deaf", (20, 1), "for tup in inputs(): pass");
    says(&expect(cluster, "deaf", &[("never_acks", "py")])[0], &["never acks"]);
    kill(cluster, "deaf");
}

pub fn a_bolt_that_forgets_some_acks_causes_timeouts(cluster: &Cluster) {
    expect_one(cluster, "forgetful", ("timeouts", "patient"), &["time out in `patient`"]);
}

pub fn a_bolt_that_fails_half_causes_a_replay_storm(cluster: &Cluster) {
    expect_one(cluster, "picky", ("replay_storm", "patient"), &["the number is even"]);
}

pub fn an_outage_hides_the_backpressure_that_it_causes(cluster: &Cluster) {
    expect_one(cluster, "outage", ("outage", "patient"), &["the ledger refuses connections"]);
}

pub fn a_webhook_that_is_down_is_an_outage_until_it_is_back(cluster: &Cluster) {
    let address = free_address();
    let yaml = format!(
        "spouts: [{{ id: source, kind: generator, with: {{ rate: 5 }} }}]
bolts: [{{ id: hook, kind: webhook, input: source, with: {{ url: 'http://{address}/' }} }}]"
    );
    cluster.submit_yaml("hooked", &yaml);
    says(&expect(cluster, "hooked", &[("outage", "hook")])[0], &["cannot reach", &address]);
    assert!(cluster.cli(["status", "hooked"]).succeeds().contains("outage"));

    let listener = TcpListener::bind(&address).unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            // The body is one JSON object.
            _ = BufReader::new(&stream).skip_until(b'}');
            _ = (&stream).write_all(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n");
        }
    });
    expect(cluster, "hooked", &[]);
    kill(cluster, "hooked");
}

pub fn a_shell_bolt_that_reports_outages_has_one(cluster: &Cluster) {
    let script = "for tup in inputs():
    send('error', msg='the ledger is down'); send('fail', id=tup['id'], outage=True)";
    plant_python(cluster, "cut-off", (5, 1), script);
    says(&expect(cluster, "cut-off", &[("outage", "py")])[0], &["the ledger is down"]);
    kill(cluster, "cut-off");
}

pub fn a_call_that_never_returns_is_stuck(cluster: &Cluster) {
    expect_one(cluster, "stuck", ("stuck", "patient"), &["has been inside one call"]);
}

pub fn a_panicking_bolt_is_in_a_crash_loop(cluster: &Cluster) {
    expect_one(cluster, "panicky", ("crash_loop", "patient"), &["the index is out of bounds"]);
}

pub fn a_worker_that_exits_at_once_is_in_a_crash_loop(cluster: &Cluster) {
    cluster.submit_fixture("crash", &[]);
    let found = expect(cluster, "crash", &[("crash_loop", "")]);
    says(&found[0], &["worker 0", "the licence file is", "storm-node logs crash"]);
    kill(cluster, "crash");
}

pub fn so_is_one_whose_setup_fails(cluster: &Cluster) {
    let yaml = "setup: [sh, -c, 'echo no such package; exit 1']
spouts: [{ id: source, kind: generator }]";
    cluster.submit_yaml("unready", yaml);
    says(&expect(cluster, "unready", &[("crash_loop", "")])[0], &["no such package"]);
    kill(cluster, "unready");
}

pub fn a_spout_that_waits_inside_emit_is_held_back_and_not_short_of_input(cluster: &Cluster) {
    let words = ["spout `source` waits under backpressure"];
    expect_one(cluster, "pages", ("stuck", "patient"), &words);
}

pub fn a_leak_is_found_before_the_limit_is_reached(cluster: &Cluster) {
    expect_one(cluster, "leak", ("memory_growth", ""), &["its limit of 700 MB", "`patient`"]);
}

pub fn an_overdue_checkpoint_explains_a_paused_spout(cluster: &Cluster) {
    let words = ["a checkpoint is overdue", "patient", "spout `source` waits"];
    expect_one(cluster, "holder", ("stalled_checkpoints", ""), &words);
}

pub fn too_much_state_halts(cluster: &Cluster) {
    expect_one(cluster, "unstorable", ("halted", ""), &["critical"]);
}

pub fn a_label_that_no_node_has_leaves_work_unplaced(cluster: &Cluster) {
    let yaml = "spouts: [{ id: source, kind: generator, placement: { disk: ssd } }]";
    cluster.submit_yaml("homeless", yaml);
    says(&expect(cluster, "homeless", &[("unplaced", "")])[0], &["without the label disk=ssd"]);
    assert_eq!(finding_of(cluster, "unplaced").unwrap()["topology"], "homeless");
    cluster.cli(["doctor", "absent"]).fails(1, "there is no topology `absent`");
    kill(cluster, "homeless");
}
