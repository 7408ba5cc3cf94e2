//! What `submit` and the nodes refuse, and what happens on a node before a worker starts.

use std::fs;
use std::io::Write;

use serde_json::{Value, json};

use crate::harness::{Cluster, FIXTURE, Sandbox, items, wait_until};

const COPY: &str = "
spouts: [{ id: lines, kind: file, with: { path: input.txt } }]
bolts: [{ id: out, kind: file, input: lines, with: { path: $SANDBOX/out.jsonl } }]
";

/// The header of an executable for IBM Z.
const FOREIGN_HEADER: &[u8] = b"\x7fELF\x02\x02\x01\0\0\0\0\0\0\0\0\0\0\x02\0\x16";

/// Takes names, kinds and sizes that tar's own builder would refuse.
fn bundle(entries: &[(&str, tar::EntryType, Option<u64>, &[u8])]) -> Vec<u8> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    for (name, kind, size, content) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(*kind);
        header.set_mode(0o755);
        header.set_size(size.unwrap_or(content.len() as u64));
        header.set_cksum();
        let padding = vec![0; content.len().next_multiple_of(512) - content.len()];
        gzip.write_all(&[header.as_bytes(), *content, &padding].concat()).unwrap();
    }
    gzip.finish().unwrap()
}

fn manifest(platform: &str) -> Vec<u8> {
    let spout =
        json!({ "id": "s", "role": "spout", "parallelism": 1, "outputs": { "default": ["n"] } });
    let program = json!({ "platform": platform, "args": [], "protocol": 1, "tls": false });
    let manifest =
        json!({ "version": 1, "spec": { "name": "t", "components": [spout] }, "program": program });
    manifest.to_string().into_bytes()
}

fn message(reply: &Value) -> &str {
    reply["errorMessage"].as_str().unwrap_or_default()
}

#[test]
fn the_client_refuses_a_program_that_is_foreign_or_no_topology() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("foreign"), FOREIGN_HEADER).unwrap();
    let error = sandbox.cli(["submit", "foreign"]).fails(2, "built for s390x-linux");
    assert!(error.contains(&format!("--target {}-", std::env::consts::ARCH)), "{error}");

    sandbox.cli(["submit", "/bin/true"]).fails(2, "storm_runtime::main");
    sandbox.cli(["submit", FIXTURE]).fails(2, "a scenario");
    sandbox.write("script", "#!/bin/sh\ntouch ran\n");
    sandbox.cli(["submit", "script"]).fails(2, "not a compiled program");
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn a_node_refuses_a_foreign_program_and_hostile_bundles_and_stores_nothing() {
    use tar::EntryType::{Regular, Symlink};
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    let host = format!("{}-linux", std::env::consts::ARCH);
    let honest = manifest("s390x-linux");
    let lying = manifest(&host);
    let program = ("program", Regular, None, FOREIGN_HEADER);
    let cases = [
        (bundle(&[("manifest.json", Regular, None, &honest), program]), "--target"),
        (bundle(&[("manifest.json", Regular, None, &lying), program]), "built for s390x-linux"),
        (bundle(&[("resources/../../escaped", Regular, None, b"x")]), "leads outside"),
        (bundle(&[("resources/link", Symlink, None, b"")]), "a link"),
        (bundle(&[("resources/bomb", Regular, Some(7 << 30), b"")]), "4096 MiB"),
        (bundle(&[("manifest.json", Regular, None, br#"{"version":1,"spec":{}}"#)]), "no name"),
        (b"PK\x03\x04 a jar".to_vec(), "tar.gz"),
        (Vec::new(), "tar.gz"),
    ];
    for (body, cause) in cases {
        let (status, reply) = node.post("topology", "application/gzip", body);
        assert!(status == 400 && message(&reply).contains(cause), "{cause}: {status} {reply}");
    }
    assert_eq!(node.get("topology/summary")["topologies"], json!([]));
    assert_eq!(node.data_dir.join("topologies").read_dir().unwrap().count(), 0);
}

#[test]
fn a_program_that_reads_standard_input_is_told_that_a_worker_has_none() {
    let cluster = Cluster::start(1);
    cluster.submit_fixture("piped", &[]);
    cluster.wait_for_status("piped", "a worker has no standard input");
}

#[test]
fn a_name_in_use_is_refused_and_the_first_topology_runs_on() {
    let cluster = Cluster::start(1);
    cluster.write("job/resources/input.txt", "one\ntwo\n");
    cluster.submit_yaml("job", COPY);
    cluster.cli(["submit", "job/topology.yaml", "--name", "job"]).fails(1, "job");
    wait_until("both lines are acked", || cluster.acked("job") == 2);
    assert_eq!(cluster.json_lines("out.jsonl"), [json!({"line": "one"}), json!({"line": "two"})]);
}

#[test]
fn setup_runs_once_on_each_node_with_the_topologys_environment_and_no_token() {
    let mut cluster = Cluster::empty();
    for _ in 0..2 {
        let node = cluster.add_node(&[]);
        node.env = vec![("STORM_OLD_TOKEN".into(), "hush".into()), ("REGION".into(), "eu".into())];
        node.start();
    }
    let script = "#!/bin/sh\necho $GREETING $REGION $STORM_OLD_TOKEN | tee -a $SANDBOX/runs > input.txt\necho installed\n";
    let script = cluster.write("job/resources/setup.sh", script);
    fs::set_permissions(script, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let yaml = COPY.replace("input: lines", "parallelism: 3, input: lines")
        + "setup: [./setup.sh]\nconfig: { topology.workers: 4, topology.environment: { GREETING: hi } }";
    cluster.submit_yaml("job", &yaml);

    wait_until("the line is acked", || cluster.acked("job") == 1);
    let workers = cluster.wait_for_workers(4);
    for worker in &workers {
        let variables = ["GREETING", "REGION", "STORM_OLD_TOKEN"].map(|name| worker.variable(name));
        assert_eq!(variables, [Some("hi"), Some("eu"), None]);
    }
    workers[0].kill();
    cluster.wait_for_workers(4);
    assert_eq!(cluster.lines("runs"), ["hi eu", "hi eu"]);
    assert_eq!(cluster.cli(["logs", "job"]).succeeds().matches("setup | installed").count(), 2);
}

#[test]
fn a_setup_that_fails_or_never_ends_is_the_topologys_error_and_starts_no_worker() {
    let cluster = Cluster::start(1);
    let with_setup = |command: &str| format!("{COPY}setup: {command}\n");
    cluster.submit_yaml("fails", &with_setup("[sh, -c, 'echo no such package >&2; exit 4']"));
    cluster.submit_yaml("absent", &with_setup("[no-such-installer]"));
    let timeout = "config: { topology.setup.timeout.secs: 1 }";
    cluster.submit_yaml("slow", &(with_setup("[sleep, '600']") + timeout));
    cluster.submit_yaml("endless", &with_setup("[sh, -c, 'touch $SANDBOX/begun; sleep 600']"));

    assert!(cluster.wait_for_status("fails", "exit status: 4").contains("no such package"));
    cluster.wait_for_status("absent", "cannot run setup `no-such-installer`");
    cluster.wait_for_status("slow", "did not finish within 1 s");
    wait_until("the last setup has begun", || cluster.path("begun").exists());
    assert_eq!(items(&cluster.topology("endless")["workers"])[0]["state"], "preparing");
    assert_eq!(cluster.workers(), []);

    cluster.cli(["kill", "fails", "absent", "slow", "endless", "-w", "0", "--block"]).succeeds();
    wait_until("no setup is left", || cluster.nodes[0].descendants().is_empty());
}

#[test]
fn a_file_beside_the_topology_is_not_left_behind_in_silence() {
    let cluster = Cluster::start(1);
    let shell = "spouts: [{ id: s, kind: shell, with: { command: [sh, spout.sh] } }]";
    for (yaml, file) in [(shell, "spout.sh"), (COPY, "input.txt")] {
        cluster.write("job/topology.yaml", &format!("name: job\n{yaml}"));
        cluster.write(&format!("job/{file}"), "");
        let cause = format!("needs `{file}`, which is beside the topology file");
        assert!(cluster.cli(["validate", "job/topology.yaml"]).stderr.contains(&cause));
        cluster.cli(["submit", "job/topology.yaml"]).fails(2, &cause);
    }
    cluster.cli(["submit", "job/topology.yaml", "--resources", "job"]).succeeds();
}
