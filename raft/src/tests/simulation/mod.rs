//! A deterministic simulation of a Raft cluster, on one thread and Tokio's paused clock.
//!
//! The replicas, logs, state machines and stores are the real ones. The network and the disks are
//! simulated, and one seed chooses every delay and fault. A run checks that:
//!
//! - replicas apply the same writes in the same order, and none twice;
//! - no confirmed write is lost, no refused write is applied, and no read is stale;
//! - a node syncs a vote or an entry before it acknowledges it, and never forgets that vote;
//! - a crash never looks like damage;
//! - the cluster confirms writes and settles its membership once the faults end.
//!
//! `SIM_SEED` is the first seed and `SIM_RUNS` the number of seeds. `SIM_TRACE=1` prints every event.

mod checker;
mod cluster;
mod disk;
mod faults;
mod network;
mod runtime;

use std::collections::BTreeMap;

use openraft_rt::AsyncRuntime;
use tokio::task::JoinHandle;

pub use self::runtime::SeededRuntime;

const DEFAULT_RUNS: u64 = 8;

#[derive(Debug, Default, PartialEq)]
struct Report {
    trace_hash: u64,
    faults: BTreeMap<&'static str, u64>,
    confirmed_writes: u64,
    snapshots: u64,
}

/// Spawns a task whose panic fails the run.
fn spawn<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    SeededRuntime::spawn(task)
}

fn run(seed: u64) -> Report {
    let outcome = std::panic::catch_unwind(|| {
        fastrand::seed(seed);
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_time().start_paused(true).build().unwrap().block_on(async {
            let mut cluster = faults::new_cluster().await;
            let outcome = cluster.run().await;
            // The replicas and the network refer to each other.
            cluster.network.lock().listeners.clear();
            let checker = cluster.checker.lock();
            outcome.map(|()| Report {
                trace_hash: checker.trace_hash(),
                faults: checker.faults.clone(),
                confirmed_writes: checker.confirmed_count,
                snapshots: checker.snapshots,
            })
        })
    });
    let outcome = outcome.unwrap_or_else(|_| Err("the run panicked".into()));
    outcome.unwrap_or_else(|violation| panic!("SIM_SEED={seed} fails: {violation}"))
}

fn variable(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not `{text}`")))
}

#[test]
fn a_cluster_survives_seeded_faults() {
    let first = variable("SIM_SEED");
    let runs = variable("SIM_RUNS").unwrap_or(if first.is_some() { 1 } else { DEFAULT_RUNS });
    let mut total = Report::default();
    for offset in 0..runs {
        let report = run(first.unwrap_or(0).wrapping_add(offset));
        total.trace_hash ^= report.trace_hash;
        total.confirmed_writes += report.confirmed_writes;
        total.snapshots += report.snapshots;
        for (kind, count) in report.faults {
            *total.faults.entry(kind).or_default() += count;
        }
    }
    let Report { trace_hash, faults, confirmed_writes, snapshots } = total;
    println!("{runs} runs, {} faults: {faults:?}", faults.values().sum::<u64>());
    println!("{confirmed_writes} confirmed writes, {snapshots} snapshots, trace {trace_hash:016x}");
}

#[test]
fn a_seed_replays_to_the_same_trace() {
    let seed = variable("SIM_SEED").unwrap_or(0);
    let report = run(seed);
    assert_eq!(run(seed), report, "SIM_SEED={seed} does not replay");
    assert_ne!(run(seed.wrapping_add(1)).trace_hash, report.trace_hash);
}
