//! What a cluster must come back to, by itself, once its faults are mended.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::Value;
use storm_runtime::internal::proc::Stat;

use super::{WORKLOAD, say};
use crate::harness::{Cluster, Node, PATIENCE, Process, items};

const WORKERS: usize = 3;
/// A variable that the workers of the Python workload have, and their children.
const PYTHON_MARK: &str = "CHAOS_FOLDER";

/// Calls `meanwhile` between looks, and fails with what was still wrong.
#[track_caller]
pub fn wait_until_healthy(cluster: &Cluster, members: &[&Node], mut meanwhile: impl FnMut()) {
    let started = Instant::now();
    let mut since = None;
    // On a busy machine some read is often stale, so a node that has passed is not asked again.
    let mut unproved = members.to_vec();
    loop {
        meanwhile();
        assert_no_twins(cluster);
        let problem =
            match membership(members, &mut unproved).and_then(|()| workers(cluster, members[0])) {
                Err(problem) => problem,
                Ok(()) => {
                    let now = positions(cluster);
                    let before = since.get_or_insert(positions(cluster));
                    if now.iter().zip(before).all(|(now, before)| now > before) {
                        return say(format_args!("healthy after {:.1?}", started.elapsed()));
                    }
                    format!("the spouts are stuck at {now:?}")
                }
            };
        assert!(started.elapsed() < PATIENCE, "the cluster did not recover: {problem}");
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// Every member is ready, and sees just these members, all up, with as many voters as are due.
fn membership(members: &[&Node], unproved: &mut Vec<&Node>) -> Result<(), String> {
    let addresses: BTreeSet<_> = members.iter().map(|node| Some(node.address.as_str())).collect();
    let voters = if members.len() < 5 { 3 } else { 5 };
    while let Some(node) = unproved.last() {
        let ready = node.request(Method::GET, "/readyz").send().map_err(|it| it.to_string())?;
        if ready.status() != 200 {
            return Err(format!("{} is not ready: {:?}", node.address, ready.text()));
        }
        let all = node.get("supervisor/summary");
        let raft = node.get("nimbus/summary");
        let up = items(&all["supervisors"]);
        let replicas = items(&raft["nimbuses"]);
        let is_whole = up.iter().map(|it| it["address"].as_str()).collect::<BTreeSet<_>>()
            == addresses
            && (up.len(), replicas.len()) == (members.len(), members.len())
            && replicas.iter().filter(|replica| replica["role"] != "learner").count() == voters
            && all["stale"] == false;
        if !is_whole {
            return Err(format!("{} sees {all} and {raft}", node.address));
        }
        unproved.pop();
    }
    Ok(())
}

/// The workload's processes are exactly those that the cluster has placed: no replaced one lingers.
fn workers(cluster: &Cluster, node: &Node) -> Result<(), String> {
    let page = node.get(&format!("topology/{WORKLOAD}"));
    let update = page["update"]["state"].as_str().unwrap_or("updated");
    if page["status"] == "REBALANCING" || !matches!(update, "updated" | "reverted") {
        return Err(format!("it is {}, and its update is {update}", page["status"]));
    }
    let running = items(&page["workers"]).iter().filter(|row| row["state"] == "running");
    let placed: BTreeSet<_> = running.filter_map(|row| row["pid"].as_u64()).collect();
    let found: BTreeSet<_> = workload_workers(cluster).iter().map(|it| it.pid.into()).collect();
    match placed.len() == WORKERS && placed == found {
        true => Ok(()),
        false => Err(format!("the workers are {found:?}, and should be {}", page["workers"])),
    }
}

/// Lists worker processes, whether or not their nodes know of them.
pub fn workload_workers(cluster: &Cluster) -> Vec<Process> {
    let mut workers = cluster.processes();
    // Only the workload is a program, a jar or a Python app.
    let is_java = |it: &Process| {
        it.variable("STORM_JAVA_DIR").is_some() && command_line(it).ends_with(" worker ")
    };
    // A Python child leads a group even before it execs, but it has only one thread.
    let is_python = |it: &Process| {
        it.variable(PYTHON_MARK).is_some()
            && Stat::read(it.pid).is_ok_and(|stat| stat.threads > 1)
            && command_line(it).ends_with(" worker ")
    };
    workers.retain(|it| {
        let is_program = command_line(it).contains(" audited");
        slot_of(it).is_some() && (is_program || is_java(it) || is_python(it))
    });
    // Until it execs, a worker's child has the worker's command line, but it leads no group.
    workers.retain(Process::leads_its_group);
    workers
}

/// Lists the processes of the Python workload's tasks.
pub fn python_children(cluster: &Cluster) -> Vec<Process> {
    let mut children = cluster.processes();
    children
        .retain(|it| it.variable(PYTHON_MARK).is_some() && command_line(it).ends_with(" serve "));
    children
}

fn slot_of(worker: &Process) -> Option<&str> {
    worker.variable("STORM_LAUNCH")
}

/// No slot ever has two workers, in whatever state the cluster is. A worker that was moved may run
/// beside its successor until its node hears of that, so only a healthy cluster is held to more.
#[track_caller]
pub fn assert_no_twins(cluster: &Cluster) {
    let workers = workload_workers(cluster);
    for (at, one) in workers.iter().enumerate() {
        for other in workers[..at].iter().filter(|other| slot_of(other) == slot_of(one)) {
            // The listing takes time, in which one may have replaced the other.
            let pids = [one.pid, other.pid];
            let slot = slot_of(one);
            assert!(!(one.is_alive() && other.is_alive()), "{pids:?} both run {slot:?}");
        }
    }
}

pub fn command_line(process: &Process) -> String {
    let line = std::fs::read_to_string(format!("/proc/{}/cmdline", process.pid));
    line.unwrap_or_default().replace('\0', " ")
}

/// The first record that each of the workload's spouts has not had acked.
pub fn positions(cluster: &Cluster) -> [u64; 2] {
    [0, 1].map(|spout| cluster.read(&format!("position-{spout}")).parse().unwrap_or(0))
}

pub fn id_of(node: &Node) -> String {
    crate::harness::wait_for("the node is listed", || {
        let summary = node.get("supervisor/summary");
        let row = items(&summary["supervisors"]).iter().find(|it| it["address"] == node.address)?;
        row["id"].as_str().map(String::from)
    })
}

/// The replicated state as one node tells it, without what changes with time alone.
pub fn view(node: &Node) -> Value {
    let columns = |reply: &Value, table: &str, columns: &[&str]| -> Vec<Vec<Value>> {
        let row = |row: &Value| columns.iter().map(|column| row[column].clone()).collect();
        items(&reply[table]).iter().map(row).collect()
    };
    let topologies = node.get("topology/summary");
    let page = |row: &Value| {
        let page = node.get(&format!("topology/{}", row["id"].as_str().unwrap()));
        let workers = columns(&page, "workers", &["index", "epoch", "supervisorId", "port"]);
        serde_json::json!([row["id"], row["status"], page["configuration"], workers])
    };
    serde_json::json!({
        "cluster": node.get("cluster/summary")["clusterId"],
        "members": columns(&node.get("nimbus/summary"), "nimbuses", &["id", "host", "port", "role"]),
        "topologies": items(&topologies["topologies"]).iter().map(page).collect::<Vec<_>>(),
        "events": node.get("cluster/events")["events"],
    })
}
