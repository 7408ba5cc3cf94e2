//! A topology, and views of a cluster, for the tests of nodes.

use std::collections::BTreeSet;
use std::path::PathBuf;

use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use serde_json::Value;

use crate::harness::{Cluster, Node, items, wait_until};

const LINES: usize = 20;

/// Submits a job that copies the lines of a resource to `NAME.jsonl`, in each of its runs.
#[track_caller]
pub fn submit_copy(cluster: &Cluster, name: &str, workers: usize, flags: &[&str]) {
    let text: String = (0..LINES).map(|line| format!("{name} {line}\n")).collect();
    cluster.write(&format!("{name}/resources/in.txt"), &text);
    let file = format!("{name}/topology.yaml");
    let yaml = format!(
        "name: {name}
config: {{ topology.workers: {workers} }}
spouts: [{{ id: lines, kind: file, with: {{ path: in.txt, resume: false }} }}]
bolts:
  - {{ id: words, kind: split, parallelism: {workers}, input: lines, with: {{ field: line }} }}
  - {{ id: out, kind: file, input: lines, with: {{ path: $SANDBOX/{name}.jsonl }} }}
"
    );
    cluster.write(&file, &yaml);
    cluster.cli(["submit", &file].iter().chain(flags)).succeeds();
}

/// Waits until the job has written every line, and deletes them so that a later run shows too.
#[track_caller]
pub fn expect_copy(cluster: &Cluster, name: &str) {
    let file = format!("{name}.jsonl");
    wait_until(&format!("{name} has copied its lines"), || {
        cluster.lines(&file).iter().collect::<BTreeSet<_>>().len() == LINES
    });
    std::fs::remove_file(cluster.path(&file)).unwrap();
}

/// Posts a topology that needs no files.
pub fn idle_request(node: &Node, name: &str) -> RequestBuilder {
    let yaml = "spouts: [{ id: lines, kind: file, with: { path: /dev/null } }]";
    let request =
        node.request(Method::POST, &format!("/api/v1/topology?name={name}&inactive=true"));
    request.header("content-type", "application/yaml").body(yaml)
}

#[track_caller]
pub fn post_idle(node: &Node, name: &str) -> (u16, Value) {
    let reply = idle_request(node, name).send().unwrap();
    (reply.status().as_u16(), reply.json().unwrap())
}

pub fn names(node: &Node) -> BTreeSet<String> {
    let summary = node.get("topology/summary");
    items(&summary["topologies"]).iter().map(|it| text(&it["name"])).collect()
}

pub fn cluster_id(node: &Node) -> String {
    text(&node.get("cluster/summary")["clusterId"])
}

pub fn events(node: &Node, kind: &str) -> usize {
    items(&node.get("cluster/events")["events"]).iter().filter(|it| it["kind"] == kind).count()
}

pub fn bundles(node: &Node) -> Vec<PathBuf> {
    let files = node.data_dir.join("blobs").read_dir().unwrap().map(|file| file.unwrap().path());
    files.filter(|path| path.is_file()).collect()
}

/// Waits until the members are exactly these nodes, all up, and this many of them vote.
#[track_caller]
pub fn expect_members<'a>(nodes: impl IntoIterator<Item = &'a Node>, voters: usize) {
    let nodes: Vec<_> = nodes.into_iter().collect();
    let ports: BTreeSet<_> =
        nodes.iter().map(|it| it.address.rsplit(':').next().unwrap()).collect();
    wait_until(&format!("the members are {ports:?}, with {voters} voters"), || {
        nodes.iter().all(|node| {
            let raft = node.get("nimbus/summary");
            let all = node.get("supervisor/summary");
            let members = items(&raft["nimbuses"]);
            members.len() == ports.len()
                && members.iter().all(|it| ports.contains(&*it["port"].to_string()))
                && members.iter().filter(|it| it["role"] != "learner").count() == voters
                && items(&all["supervisors"]).len() == ports.len()
                && items(&all["lost"]).is_empty()
                && all["stale"] == false
        })
    });
}

pub fn wipe(node: &Node) {
    node.kill_host();
    std::fs::remove_dir_all(&node.data_dir).unwrap();
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).into()
}
