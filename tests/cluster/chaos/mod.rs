//! Nothing is lost, whatever is killed, frozen, wiped, damaged or cut off.
//!
//! While the `audited` fixture runs and clients submit and kill, a nemesis plays a seeded plan.
//! The cluster must become healthy again by itself, and the checker then judges the history.
//! The `audited-exact` fixture is also rescaled and updated, and must commit what it would have
//! with no fault at all.
//!
//! `CHAOS_SEED` picks another plan. `CHAOS_SECONDS` turns a test into a soak: it plays every kind
//! of fault that its network allows, with longer holds, for that long.

mod check;
mod clients;
mod damage;
mod disks;
mod exact;
mod health;
mod history;
mod nemesis;
mod network;
mod plan;

use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::harness::{
    Cluster, Node, PATIENCE, Process, Sandbox, binary, client, wait_for, wait_until,
};
use check::{Violation, check};
use clients::{CLIENTS, Clients, StopOnDrop};
use disks::Disks;
use exact::Committed;
use history::{History, Outcome, parse_audit};
use nemesis::Nemesis;
use network::{Network, in_namespaces};
use plan::{DAMAGE, DISKS, Kind, LINKS, MEMBERS, MEMBERSHIP, PROCESSES, Plan, RESHAPES, Round};

const WORKLOAD: &str = "audited";
/// The scenario of the exactly-once workload, whose topology has the same name as the other's.
const EXACT: &str = "audited-exact";
/// The main class of the first workload, as Java has it.
const JAVA: &str = "chaos.Audited";
/// The exactly-once workload, as Python has it.
const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/chaos/python/audited.py");
const DEFAULT_SEED: u64 = 1;

#[test]
fn nothing_is_lost_while_processes_are_killed_and_frozen() {
    survives(WORKLOAD, PROCESSES, PROCESSES, None);
}

#[test]
#[ignore = "needs .ci/java"]
fn a_java_topology_loses_nothing_with_a_worker_or_a_host() {
    survives(JAVA, &[Kind::KillWorker, Kind::KillHost], &[Kind::PauseWorker], None);
}

#[test]
fn nothing_is_lost_while_nodes_join_leave_and_are_wiped() {
    survives(WORKLOAD, MEMBERSHIP, &[Kind::KillLeader, Kind::KillNode, Kind::PauseHost], None);
}

#[test]
fn nothing_is_lost_while_raft_stores_are_flipped_and_truncated() {
    survives(WORKLOAD, DAMAGE, &[Kind::KillLeader, Kind::KillNode], None);
}

#[test]
#[ignore = "needs root, loop devices and e2fsprogs"]
fn committed_output_is_exact_through_a_low_disk_and_power_cuts() {
    in_namespaces(&[], || {
        let seed = seed();
        let cluster = new_cluster(None);
        let _disks = Disks::mount(&cluster.nodes[..*MEMBERS.start()]);
        start_founders(&cluster);
        let kinds = [DISKS, &[Kind::PowerCut]].concat();
        let rounds = Plan::new(seed, &kinds, &[]).with_short_holds().once();
        assert_sound(seed, &run(&cluster, EXACT, seed, rounds, None));
    });
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn nothing_is_lost_while_links_are_cut() {
    Network::with(*MEMBERS.end(), |network| survives(WORKLOAD, LINKS, PROCESSES, Some(network)));
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn nothing_is_lost_while_nodes_join_and_leave_across_cut_links() {
    Network::with(*MEMBERS.end(), |network| survives(WORKLOAD, MEMBERSHIP, LINKS, Some(network)));
}

#[test]
fn committed_output_is_exact_through_faults_rescales_and_updates() {
    let kinds = [Kind::KillLeader, Kind::KillEverything, Kind::Rescale, Kind::Update];
    if std::env::var_os("CHAOS_LINKS").is_some() {
        Network::with(*MEMBERS.end(), |network| survives(EXACT, &kinds, LINKS, Some(network)));
    } else {
        survives(EXACT, &kinds, &[Kind::KillWorker, Kind::KillHost, Kind::PauseWorker], None);
    }
}

#[test]
fn python_state_is_exact_through_killed_children_faults_rescales_and_updates() {
    let kinds = [Kind::KillPython, Kind::KillWorker, Kind::Rescale, Kind::Update];
    survives(PYTHON, &kinds, &[Kind::KillPython, Kind::KillHost], None);
}

#[test]
fn the_checker_passes_a_run_without_faults_and_fails_a_restore_that_repeats_a_record() {
    let sandbox = Sandbox::new();
    sandbox.write("limit", "2500");
    let resume = |scenario| {
        let mut command = sandbox.command();
        command.args(["run", &binary("fixture"), "--data-dir", "data", "--", scenario]);
        sandbox.spawn(command.arg(sandbox.root())).finish().succeeds();
        exact::check(2500, &Committed::read(sandbox.root()))
    };
    assert_eq!(resume(EXACT), []);
    assert_eq!(resume(EXACT), []);
    let found = resume("audited-exact-forgetful");
    let has_surplus =
        |sink| found.iter().any(|it| matches!(it, Violation::OutputSurplus(of, _) if *of == sink));
    assert!(has_surplus("copies") && has_surplus("totals"), "{found:?}");
}

#[test]
fn the_checker_fails_an_at_most_once_topology() {
    let rounds = Plan::new(DEFAULT_SEED, &[Kind::KillEverything], &[]).once();
    let cluster = new_cluster(None);
    start_founders(&cluster);
    let found = check(&run(&cluster, "audited-at-most-once", DEFAULT_SEED, rounds, None));
    let is_loss = |it: &Violation| matches!(it, Violation::RecordLost(_));
    let is_early = |it: &Violation| matches!(it, Violation::AckedBeforeDelivery(_));
    assert!(found.iter().any(is_loss) && found.iter().any(is_early));
    assert_eq!(found.iter().find(|it| !is_loss(it) && !is_early(it)), None);
}

fn is_exact(scenario: &str) -> bool {
    scenario.starts_with(EXACT) || scenario == PYTHON
}

fn setting(name: &str) -> Option<u64> {
    Some(std::env::var(name).ok()?.parse().expect(name))
}

fn seed() -> u64 {
    let seed = setting("CHAOS_SEED").unwrap_or(DEFAULT_SEED);
    say(format_args!("CHAOS_SEED={seed}"));
    seed
}

fn survives(scenario: &str, kinds: &[Kind], companions: &[Kind], network: Option<&Network>) {
    let seed = seed();
    let cluster = new_cluster(network);
    start_founders(&cluster);
    let history = match setting("CHAOS_SECONDS").map(Duration::from_secs) {
        None => {
            let plan = Plan::new(seed, kinds, companions);
            // Any fault that breaks a connection rolls back, so a long one shows little more.
            let plan = if is_exact(scenario) && network.is_none() {
                plan.with_short_holds()
            } else {
                plan
            };
            run(&cluster, scenario, seed, plan.once(), network)
        }
        Some(length) => {
            let links = if network.is_some() { LINKS } else { &[] };
            let children: &[Kind] = if scenario == PYTHON { &[Kind::KillPython] } else { &[] };
            let companions = [PROCESSES, links, children].concat();
            let reshapes = if is_exact(scenario) { RESHAPES } else { &[] };
            let kinds = [&companions, MEMBERSHIP, DAMAGE, reshapes, reshapes].concat();
            let mut plan = Plan::new(seed, &kinds, &companions).with_long_holds();
            let mut started = None;
            let rounds = std::iter::from_fn(|| {
                (started.get_or_insert_with(Instant::now).elapsed() < length).then(|| plan.round())
            });
            run(&cluster, scenario, seed, rounds, network)
        }
    };
    assert_sound(seed, &history);
}

#[track_caller]
fn assert_sound(seed: u64, history: &History) {
    let found = check(history);
    let first = &found[..found.len().min(20)];
    assert!(found.is_empty(), "CHAOS_SEED={seed}: {} violations: {first:#?}", found.len());

    // A history in which nothing happened would pass too.
    let count = |outcome| history.writes.iter().filter(|write| write.outcome == outcome).count();
    let [confirmed, refused, unknown] =
        [Outcome::Confirmed, Outcome::Refused, Outcome::Unknown].map(count);
    let records = history.records;
    let reads = history.reads.len();
    say(format_args!(
        "sound: {records} records, {reads} reads, and {confirmed} confirmed, {refused} refused \
         and {unknown} unknown writes"
    ));
    assert!(confirmed >= 10 && reads >= 10 && history.views.len() >= *MEMBERS.start());
}

/// With the time as the nodes log it.
fn say(text: std::fmt::Arguments<'_>) {
    eprintln!("{:.3} {text}", jiff::Timestamp::now());
}

/// All nodes have one command for life. Those past the first three are spare.
fn new_cluster(network: Option<&Network>) -> Cluster {
    let mut cluster = if network.is_some() { Cluster::with_token() } else { Cluster::empty() };
    (0..*MEMBERS.end()).for_each(|_| cluster.add_node(&[]).flags.clear());
    if network.is_some() {
        // A node takes no token in clear text from another host.
        let hosts: Vec<_> = (0..*MEMBERS.end()).map(Network::ip).collect();
        let https = client(Some(cluster.certify("web", hosts)));
        for (index, node) in cluster.nodes.iter_mut().enumerate() {
            node.address = format!("{}:8080", Network::ip(index));
            node.namespace = Some(Network::namespace(index));
            node.https = Some(https.clone());
            node.flags = ["--tls-cert", "web.crt", "--tls-key", "web.key"].map(String::from).into();
        }
    }
    let all: Vec<_> = cluster.nodes.iter().map(|node| node.address.clone()).collect();
    for node in &mut cluster.nodes {
        node.flags.extend(["--join", &all.join(","), "--bootstrap-expect", "3"].map(String::from));
    }
    cluster
}

fn start_founders(cluster: &Cluster) {
    let founders = &cluster.nodes[..*MEMBERS.start()];
    founders.iter().for_each(Node::spawn);
    founders.iter().for_each(Node::wait_until_ready);
}

fn run(
    cluster: &Cluster,
    scenario: &str,
    seed: u64,
    rounds: impl IntoIterator<Item = Round>,
    network: Option<&Network>,
) -> History {
    match scenario {
        JAVA => drop(cluster.jar(JAVA, &[cluster.root().to_str().unwrap()]).succeeds()),
        PYTHON => drop(cluster.cli(["submit", PYTHON]).succeeds()),
        _ => cluster.submit_fixture(scenario, &[]),
    }
    let mut nemesis = Nemesis::new(cluster, scenario, network);
    let clients = Clients::new(cluster.write("empty", ""));
    nemesis.wait_until_healthy();
    std::thread::scope(|scope| {
        let clients = &clients;
        let nodes = &cluster.nodes;
        let _stop = StopOnDrop(clients);
        (0..CLIENTS).for_each(|client| _ = scope.spawn(move || clients.run(client, seed, nodes)));
        rounds.into_iter().for_each(|round| nemesis.play(&round));
        nemesis.wait_until_healthy();
    });
    say(format_args!("injected {:?}", nemesis.injected));

    let members = nemesis.members();
    // The exactly-once workload's positions are those of a commit, and it reads ahead of them.
    let is_exact = is_exact(scenario);
    let position = health::positions(cluster).into_iter().max();
    let records = position.unwrap() + if is_exact { 4000 } else { 50 };
    cluster.write("limit", &records.to_string());
    wait_until("the source is used up", || {
        health::positions(cluster).iter().all(|position| *position >= records)
    });
    let committed = || is_exact.then(|| Committed::read(cluster.root()));
    patiently(committed, |seen| seen.iter().all(|seen| seen.is_all_there(records)));
    members.iter().for_each(|node| drop(wait_for("it lists", || clients.list(node))));
    // Nodes are asked one after another, so a change in between makes for another try.
    let views = patiently(
        || members.iter().map(|node| (node.address.clone(), health::view(node))).collect(),
        |views: &Vec<_>| views.windows(2).all(|pair| pair[0].1 == pair[1].1),
    );

    let leftovers = stop_everything(cluster, &members, &clients);
    let mut crashes = nemesis.crashes;
    find_panics(cluster.root(), &mut crashes);
    History {
        records,
        audit: parse_audit(&cluster.read("audit")),
        committed: committed(),
        writes: clients.writes.into_inner(),
        reads: clients.reads.into_inner(),
        views: views.into_iter().collect(),
        leftovers,
        crashes,
    }
}

/// Kills every topology and then stops every node, and returns the processes that outlive either.
fn stop_everything(cluster: &Cluster, members: &[&Node], clients: &Clients) -> Vec<String> {
    wait_until("the workload is killed", || clients.kill(members[0], WORKLOAD));
    wait_until("every topology is gone", || {
        let Some(names) = clients.list(members[0]) else { return false };
        names.iter().for_each(|name| _ = clients.kill(members[0], name));
        names.is_empty()
    });
    let left = |find: &dyn Fn() -> Vec<Process>| {
        let describe = |it: &Process| format!("{} {}", it.pid, health::command_line(it));
        patiently(find, Vec::is_empty).iter().map(describe).collect::<Vec<_>>()
    };
    let mut leftovers = left(&|| cluster.nodes.iter().flat_map(Node::descendants).collect());
    members.iter().for_each(|node| node.signal(Signal::INT));
    leftovers.extend(left(&|| cluster.processes()));
    leftovers
}

/// The first look that is good, or the last one once patience has run out.
fn patiently<T>(look: impl Fn() -> T, is_good: impl Fn(&T) -> bool) -> T {
    let started = Instant::now();
    loop {
        let seen = look();
        if is_good(&seen) || started.elapsed() > PATIENCE {
            return seen;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn find_panics(folder: &Path, found: &mut Vec<String>) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() && !path.is_symlink() {
            find_panics(&path, found);
        } else if path.extension().is_some_and(|ending| ending == "log") {
            let log = String::from_utf8_lossy(&std::fs::read(&path).unwrap()).into_owned();
            let panics = log.lines().filter(|line| line.contains("panicked"));
            found.extend(panics.map(|line| format!("{}: {line}", path.display())));
        }
    }
}
