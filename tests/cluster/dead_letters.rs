//! Dead letters on a cluster: stored, listed, replayed, cleared, and bounded.

use std::collections::BTreeSet;
use std::io::Write;

use serde_json::Value;

use crate::harness::{Cluster, client, free_address, items, wait_for, wait_until};
use crate::multilang::write_named_job;

/// Fails the numbers that end in 3 until the file `mended` exists.
const PICKY: &str = "
for t in inputs():
    if str(t['tuple'][0]).endswith('3') and not os.path.exists('ROOT/mended'):
        send('fail', id=t['id'])
    else:
        emit(t['tuple'], t)
        ack(t)";

fn submit(cluster: &Cluster, top: &str, types: &str, command: &str) {
    let root = cluster.root().display().to_string();
    let yaml = format!(
        "{top}
config: {{ topology.workers: 2, topology.max.retries: 2, topology.dead.letters.limit.mb: 1 }}
spouts:
  - id: rows
    kind: file
    outputs: [v]
    with: {{ path: {root}/in.csv, format: csv, follow: true, types: {{ v: {types} }} }}
bolts:
  - {{ id: py, SHELL(picky), input: rows, outputs: [v], parallelism: 2 }}
  - {{ id: out, kind: file, input: py, with: {{ path: {root}/out.jsonl }} }}
"
    );
    write_named_job(cluster, "job", &yaml, &[("picky", &PICKY.replace("ROOT", &root))]);
    cluster.cli([command, "job/topology.yaml"]).succeeds();
}

fn append(cluster: &Cluster, text: &str) {
    let mut options = std::fs::File::options();
    let mut file = options.append(true).create(true).open(cluster.path("in.csv")).unwrap();
    file.write_all(text.as_bytes()).unwrap();
}

fn letters(cluster: &Cluster) -> Vec<Value> {
    let listed = cluster.cli(["dead-letters", "job", "--json"]).succeeds();
    listed.lines().map(|line| line.parse().unwrap()).collect()
}

fn findings(cluster: &Cluster) -> Vec<Value> {
    let diagnosis = cluster.get("topology/job/doctor");
    items(&diagnosis["findings"])
        .iter()
        .filter(|it| it["kind"] == "dead_letters")
        .cloned()
        .collect()
}

#[test]
fn a_record_that_an_http_spout_rejects_has_its_line() {
    let cluster = Cluster::start(1);
    let address = free_address();
    let with = format!("{{ listen: '{address}', format: jsonl }}");
    let spout = format!("{{ id: in, kind: http, outputs: [n], with: {with} }}");
    let bolt = "{ id: out, kind: log, input: in }";
    cluster.write("job.yaml", &format!("name: job\nspouts: [{spout}]\nbolts: [{bolt}]"));
    cluster.cli(["submit", "job.yaml"]).succeeds();
    wait_until("the post is answered", || {
        let post = client(None).post(format!("http://{address}/")).body("{\"n\":1}\noops\n");
        post.send().is_ok_and(|answer| answer.status() == 422)
    });
    let letter = wait_for("a dead letter", || letters(&cluster).pop());
    assert_eq!(letter["position"]["line"], 2, "{letter}");
}

#[test]
fn dead_letters_outlive_their_workers_and_are_replayed_once() {
    for guarantee in ["at-least-once", "exactly-once"] {
        let cluster = Cluster::start(1);
        let top = format!("guarantee: {guarantee}");
        append(
            &cluster,
            &format!("v\nseven\n{}", (0..20).map(|n| format!("{n}\n")).collect::<String>()),
        );
        submit(&cluster, &top, "integer", "submit");
        let stored =
            wait_for("three dead letters", || Some(letters(&cluster)).filter(|it| it.len() == 3));
        let of = |component| stored.iter().filter(move |it| it["component"] == component);
        assert_eq!(Vec::from_iter(of("rows").map(|it| &it["position"]["line"])), [2]);
        let lines = |letters: &[Value]| {
            BTreeSet::from_iter(letters.iter().map(|it| it["position"]["line"].as_u64().unwrap()))
        };
        assert_eq!(of("py").count(), 2);
        assert_eq!(lines(&stored), [2, 6, 16].into());
        wait_until("the doctor knows", || findings(&cluster).len() == 1);
        wait_until("the rest is written", || cluster.lines("out.jsonl").len() == 18);

        cluster.workers().iter().for_each(|worker| worker.kill());
        let said = cluster.cli(["dead-letters", "job", "--replay"]).succeeds();
        assert!(said.contains("replayed 3 dead letter(s) of job, which now has 3"), "{said}");
        assert_eq!(lines(&letters(&cluster)), [2, 6, 16].into());
        cluster.write("mended", "");
        submit(&cluster, &top, "text", "update");
        let said = cluster.cli(["dead-letters", "job", "--replay"]).succeeds();
        assert!(said.contains("which now has 0"), "{said}");
        wait_until("all is written", || cluster.lines("out.jsonl").len() >= 21);
        let mut written = cluster.lines("out.jsonl");
        written.sort();
        written.dedup();
        assert_eq!((written.len(), cluster.lines("out.jsonl").len()), (21, 21), "{guarantee}");
    }
}

#[test]
fn spouts_pause_while_the_store_is_full_and_go_on_once_it_is_cleared() {
    let cluster = Cluster::start(1);
    append(&cluster, &format!("v\n{}", format!("{}\n", "x".repeat(100_000)).repeat(5)));
    submit(&cluster, "", "integer", "submit");
    wait_until("the store is full", || {
        findings(&cluster).iter().any(|it| it["severity"] == "critical")
    });
    append(&cluster, "1\n");
    wait_until("all are listed", || letters(&cluster).len() == 5);
    assert!(cluster.lines("out.jsonl").is_empty());
    assert_eq!(cluster.get("topology/job/dead-letters?offset=1&limit=2")["next"], 3);
    cluster.cli(["dead-letters", "job", "--clear"]).succeeds();
    wait_until("the spout goes on", || cluster.lines("out.jsonl").len() == 1);
    assert!(letters(&cluster).is_empty());
}

#[test]
fn a_topology_that_keeps_nothing_else_stores_them_too_and_a_backup_has_them() {
    let cluster = Cluster::start(1);
    let input = cluster.write("in.txt", "1\n0\n");
    let yaml = format!(
        "name: job
spouts: [{{ id: s, kind: file, with: {{ path: {}, resume: false }} }}]
bolts: [{{ id: f, kind: filter, input: s, with: {{ when: 1 / int(line) > 0 }} }}]",
        input.display()
    );
    cluster.submit_yaml("job", &yaml);
    wait_until("it is stored", || letters(&cluster).len() == 1);
    cluster.cli(["kill", "job", "-w", "0"]).succeeds();
    cluster.wait_for_workers(0);
    assert_eq!(letters(&cluster)[0]["record"]["line"], "0");
    cluster.cli(["backup", "all.backup"]).succeeds();

    let mut restored = Cluster::empty();
    let backup = cluster.path("all.backup");
    restored.cli(["restore", backup.to_str().unwrap(), "--data-dir", "node0"]).succeeds();
    restored.add_node(&[]).start();
    assert_eq!(letters(&restored).len(), 1);
}

#[test]
fn a_replay_brings_back_every_tuple_of_a_record_and_ends_if_they_fail_again() {
    let split = "for t in inputs():
    for word in t['tuple'][0].split(): emit([word], t)
    ack(t)";
    let emits_first = "for t in inputs():
    emit(t['tuple'], t)
    if t['tuple'][0].endswith('3') and not os.path.exists('ROOT/mended'): send('fail', id=t['id'])
    else: ack(t)";
    for (guarantee, picky) in [("at-least-once", PICKY), ("exactly-once", emits_first)] {
        let cluster = Cluster::start(1);
        let root = cluster.root().display().to_string();
        let yaml = format!(
            "guarantee: {guarantee}
config: {{ topology.max.retries: 2 }}
spouts: [{{ id: rows, kind: file, with: {{ path: {root}/in.csv, follow: true }} }}]
bolts:
  - {{ id: words, SHELL(split), input: rows, outputs: [v] }}
  - {{ id: py, SHELL(picky), input: words, outputs: [v] }}
  - {{ id: out, kind: file, input: py, with: {{ path: {root}/out.jsonl }} }}
"
        );
        append(&cluster, "13 23\n1\n");
        let scripts = [("split", split), ("picky", &picky.replace("ROOT", &root))];
        write_named_job(&cluster, "job", &yaml, &scripts);
        cluster.cli(["submit", "job/topology.yaml"]).succeeds();
        wait_until("it is given up on", || !letters(&cluster).is_empty());
        let said = cluster.cli(["dead-letters", "job", "--replay"]).succeeds();
        assert!(said.contains("which now has 2"), "{guarantee}: {said}");
        cluster.write("mended", "");
        cluster.cli(["dead-letters", "job", "--replay"]).succeeds();
        wait_until("both words are written", || cluster.lines("out.jsonl").len() == 3);
    }
}
