//! The worker's CPU time against its child's, with a pass-through Python bolt.
//!
//! `multilang [PYTHON [CLIENT]...]` runs a Rust spout, the bolt and a Rust sink in this process,
//! with acking on. The clients are those of `pass_through.py`; `pystorm` must be installed for
//! PYTHON. It fails if a count is wrong.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Context, anyhow, ensure};
use storm_bench::median;
use storm_runtime::multilang::{Shell, ShellBolt};
use storm_runtime::{Bolt, Collector, Next, Result, Spout, SpoutCollector, TopologyBuilder, Tuple};

const TUPLES: u64 = 200_000;
const RUNS: usize = 5;
const TEXT: &str = "a sentence of ten words, which is about this long";
const SCRIPT: &str = include_str!("../../pass_through.py");

#[derive(Default)]
struct Counts {
    acked: AtomicU64,
    arrived: AtomicU64,
}

struct Numbers(u64, Arc<Counts>);

impl Spout for Numbers {
    type Id = ();

    fn next(&mut self, out: &mut SpoutCollector<()>) -> Result<Next> {
        if self.0 == TUPLES {
            return Ok(Next::Done);
        }
        out.emit_tracked((), (self.0, TEXT));
        self.0 += 1;
        Ok(Next::More)
    }

    fn ack(&mut self, (): ()) -> Result<()> {
        self.1.acked.fetch_add(1, Relaxed);
        Ok(())
    }
}

/// Counts the tuples that come whole and in order.
struct Check(Arc<Counts>);

impl Bolt for Check {
    fn execute(&mut self, input: &Tuple<'_>, _: &mut Collector) -> Result<()> {
        let intact = (input.get(0)?, input.get(1)?) == (self.0.arrived.load(Relaxed), TEXT);
        self.0.arrived.fetch_add(intact.into(), Relaxed);
        Ok(())
    }
}

/// The CPU seconds of this process, and of the children that it has waited for.
fn cpu_secs() -> anyhow::Result<[f64; 2]> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit_once(')').context("/proc/self/stat has no name")?.1.split_whitespace();
    let ticks: Vec<f64> = fields.skip(11).take(4).map(str::parse).collect::<Result<_, _>>()?;
    Ok([ticks[0] + ticks[1], ticks[2] + ticks[3]].map(|ticks| ticks / 100.0))
}

/// Runs the topology once, and gives the seconds on the clock, in the worker and in the child.
fn run(python: &str, client: &str) -> anyhow::Result<[f64; 3]> {
    let counts = Arc::<Counts>::default();
    let shell = Shell::new([python, "-c", SCRIPT, client]);
    let for_spout = counts.clone();
    let for_sink = counts.clone();
    let mut topology = TopologyBuilder::new("multilang");
    topology.spout("numbers", move || Numbers(0, for_spout.clone())).outputs(["n", "text"]);
    topology
        .bolt("python", move || ShellBolt::new(shell.clone()))
        .outputs(["n", "text"])
        .shuffle_grouping("numbers");
    topology.bolt("check", move || Check(for_sink.clone())).shuffle_grouping("python");
    let began = Instant::now();
    let before = cpu_secs()?;
    topology.run().map_err(|error| anyhow!("{error}"))?;
    let took = began.elapsed();
    let after = cpu_secs()?;
    let counts = [&counts.arrived, &counts.acked].map(|count| count.load(Relaxed));
    ensure!(counts == [TUPLES; 2], "of {TUPLES} tuples, {counts:?} arrived and were acked");
    Ok([took.as_secs_f64(), after[0] - before[0], after[1] - before[1]])
}

fn main() -> anyhow::Result<()> {
    let mut args = std::env::args().skip(1);
    let python = args.next().unwrap_or("python3".into());
    let mut clients: Vec<_> = args.collect();
    if clients.is_empty() {
        clients = vec!["bare".into(), "task-ids".into()];
    }
    println!("{TUPLES} tuples, medians of {RUNS} runs");
    println!("client     tuples/s  worker us/tuple  child us/tuple  worker/child");
    for client in clients {
        let runs: Vec<_> = (0..RUNS).map(|_| run(&python, &client)).collect::<Result<_, _>>()?;
        let [clock, worker, child] =
            [0, 1, 2].map(|at| median(runs.iter().map(|run| run[at])) * 1e6 / TUPLES as f64);
        let share = median(runs.iter().map(|[_, worker, child]| worker / child));
        println!("{client:<9} {:>9.0} {worker:>16.1} {child:>15.1} {share:>13.2}", 1e6 / clock);
    }
    Ok(())
}
