//! Times Nimbus's decisions for 1,000 nodes and 50,000 executors under seeded churn.
//!
//! `cargo run --release -p storm-bench --bin scheduler [SEED]`

use std::process::ExitCode;
use std::time::{Duration, Instant};

use fastrand::Rng;
use storm_scheduler::limits::MAX_RECORD_BYTES;
use storm_scheduler::simulation::Simulation;
use storm_scheduler::{Action, NODE_TIMEOUT};

const LOSSES: usize = 200;
const CHURN_PER_LOSS: usize = 3;
const PLAN_BUDGET: Duration = Duration::from_millis(100);

fn main() -> ExitCode {
    let Ok(seed) = std::env::args().nth(1).map_or(Ok(1), |seed| seed.parse()) else {
        eprintln!("usage: scheduler [SEED]");
        return ExitCode::from(2);
    };
    let rng = &mut Rng::with_seed(seed);
    let started = Instant::now();
    let mut cluster = Simulation::large();
    println!("seed {seed}: joined and placed from nothing in {:.0?}", started.elapsed());

    let mut plans = Vec::new();
    let mut quiet = Vec::new();
    let mut stores = Vec::new();
    for _ in 0..LOSSES {
        (0..CHURN_PER_LOSS).for_each(|_| cluster.churn(rng));
        replenish(&mut cluster, rng);
        cluster.run(NODE_TIMEOUT * 2);

        let mut busy = cluster.state.used_slots();
        busy.retain(|node, _| !cluster.silent.contains(node));
        let lost = rng.choice(busy.into_keys()).expect("a node has workers");
        cluster.silent.insert(lost);
        while cluster.state.used_slots().contains_key(&lost) {
            cluster.beat();
            let (commands, time) = timed(|| cluster.decide());
            if commands.iter().any(|command| matches!(command.action, Action::NodesDown(_))) {
                plans.push(time);
            } else {
                quiet.push(time);
            }
            cluster.commit(commands);
        }
        cluster.check();
        stores.push(timed(|| cluster.state.records()).1);
        cluster.silent.remove(&lost);
    }

    let up = cluster.state.nodes().filter(|node| node.is_up()).count();
    let executors: usize = cluster.state.topologies().map(|it| it.executors().concat().len()).sum();
    println!("at the end: {up} nodes up, {executors} executors");
    let slowest = report("plan after a node's loss", plans);
    report("tick with nothing to do", quiet);
    report("encoding the whole state", stores);

    // The largest pulse names every node.
    cluster.silent.extend(cluster.state.nodes().map(|node| node.id));
    let usual = cluster.largest_liveness;
    cluster.run(NODE_TIMEOUT - Duration::from_secs(1));
    println!(
        "heartbeat entry: at most {usual} B, and {} B with all nodes late",
        cluster.largest_liveness
    );
    let command = cluster.largest_command;
    let record = cluster.check_records();
    println!("largest command {command} B, largest record {record} B, limit {MAX_RECORD_BYTES} B");
    if slowest < PLAN_BUDGET { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Makes up for the topologies that the churn has killed, so that the size holds.
fn replenish(cluster: &mut Simulation, rng: &mut Rng) {
    let executors = cluster.state.topologies().map(|it| it.definition.layout.executors().count());
    for _ in 0..50_000usize.saturating_sub(executors.sum()).div_ceil(420) {
        let name = format!("t{}", rng.u64(..));
        let spec = storm_scheduler::simulation::spec(&name, 20, &[20, 100, 100, 200]);
        cluster.submit(&spec).expect("the name is new");
    }
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let started = Instant::now();
    (work(), started.elapsed())
}

/// Prints the median and the longest of `times`, and gives the longest.
fn report(what: &str, mut times: Vec<Duration>) -> Duration {
    times.sort();
    let median = times[times.len() / 2];
    let longest = times[times.len() - 1];
    println!("{what}: median {median:.2?}, longest {longest:.2?} of {}", times.len());
    longest
}
