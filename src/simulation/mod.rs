//! A whole cluster on one thread and a paused clock, under faults that one seed decides.
//!
//! Executors, coordinators, frames, the checkpoint store, its replicator, Nimbus and the replicated
//! state are the real ones. `cluster` stands in for Raft and the network between nodes, `disk` for
//! what a power cut leaves, and `workers` for supervisors and TCP. `job` has the topologies,
//! `outside` their sources and sinks, and `faults` what befalls them. `copies` checks the nodes'
//! files. See `docs/simulation.md`.

mod cluster;
mod copies;
mod disk;
mod faults;
mod job;
mod outside;
mod run;
mod trace;
mod workers;

use std::collections::BTreeMap;
use std::panic::catch_unwind;
use std::time::Instant;

use self::run::{Summary, run};

/// So many runs take about 40 seconds in a debug build.
const DEFAULT_RUNS: u64 = 110;

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number, and is {text:?}")))
}

fn run_or_name_seed(seed: u64, shows_trace: bool) -> Summary {
    catch_unwind(|| run(seed, shows_trace)).unwrap_or_else(|_| {
        panic!(
            "seed {seed} failed; to see its trace, run\n\
             SIM_SEED={seed} cargo test --lib simulation::every_promise -- --nocapture"
        )
    })
}

#[test]
fn every_promise_holds_under_faults() {
    let first = setting("SIM_SEED");
    let runs = setting("SIM_RUNS").unwrap_or(if first.is_some() { 1 } else { DEFAULT_RUNS });
    let shows_trace = first.is_some() && runs == 1;
    let began = Instant::now();
    let mut faults = BTreeMap::<_, u64>::new();
    let mut commits = 0;
    let mut simulated_secs = 0.0;
    for offset in 0..runs {
        let summary = run_or_name_seed(first.unwrap_or(0).wrapping_add(offset), shows_trace);
        for (fault, count) in summary.faults {
            *faults.entry(fault).or_default() += count;
        }
        commits += summary.commits;
        simulated_secs += summary.simulated.as_secs_f64();
    }
    println!("{faults:?}");
    println!(
        "{runs} runs, {} faults, {commits} checkpoints and {simulated_secs:.0} simulated seconds, \
         in {:.1} s",
        faults.values().sum::<u64>(),
        began.elapsed().as_secs_f64()
    );
}

#[test]
fn a_seed_decides_the_whole_trace() {
    let hashes = || Vec::from_iter((0..4).map(|seed| run_or_name_seed(seed, false).trace_hash));
    let first = hashes();
    assert_eq!(first, hashes());
    assert!(first.windows(2).all(|pair| pair[0] != pair[1]));
}
