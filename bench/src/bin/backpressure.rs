//! The memory of two workers while a spout that never runs dry feeds a slow bolt across TCP.
//!
//! `cargo build --release --workspace && target/release/backpressure [SECONDS]`
//!
//! The program is also the topology: it submits itself with the argument `job`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use storm_bench::{Node, peak_mb, wait_for};
use storm_runtime::{Bolt, Collector, Next, Result, Spout, SpoutCollector, TopologyBuilder, Tuple};

/// Each case has a name, a number of ackers, and the bytes in a tuple.
const CASES: [(&str, u32, usize); 4] = [
    ("acked-small", 1, 100),
    ("acked-large", 1, 100_000),
    ("unacked-small", 0, 100),
    ("unacked-large", 0, 100_000),
];

struct Fast(String);

impl Spout for Fast {
    type Id = ();

    fn next(&mut self, out: &mut SpoutCollector<()>) -> Result<Next> {
        out.emit_tracked((), (&self.0,));
        Ok(Next::More)
    }
}

struct Slow;

impl Bolt for Slow {
    fn execute(&mut self, _: &Tuple<'_>, _: &mut Collector) -> Result<()> {
        std::thread::sleep(Duration::from_millis(1));
        Ok(())
    }
}

fn main() -> anyhow::Result<ExitCode> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    if let [command, bytes] = &args[..]
        && command == "job"
    {
        let mut topology = TopologyBuilder::new("backpressure");
        let bytes = bytes.parse()?;
        topology.workers(2).spout("fast", move || Fast("x".repeat(bytes))).outputs(["text"]);
        topology.bolt("slow", || Slow).shuffle_grouping("fast");
        return Ok(storm_runtime::main(topology));
    }
    let secs = args
        .first()
        .map_or(Ok(600), |secs| secs.parse())
        .context("usage: backpressure [SECONDS]")?;
    measure(Duration::from_secs(secs))?;
    Ok(ExitCode::SUCCESS)
}

fn measure(time: Duration) -> anyhow::Result<()> {
    let dir = tempfile::tempdir()?;
    let program = std::env::current_exe()?;
    let node = Node::start(&Node::binary()?, &dir.path().join("node"), &["--slots", "8"])?;
    let mut workers = Vec::new();
    for (name, ackers, bytes) in CASES {
        let program = program.to_string_lossy();
        let ackers = format!("topology.acker.executors={ackers}");
        node.cli([
            "submit",
            &program,
            "--name",
            name,
            "-c",
            &ackers,
            "--",
            "job",
            &bytes.to_string(),
        ])?;
        workers.push(wait_for("both workers run", Duration::from_secs(60), || {
            node.worker_pids(name, 2)
        })?);
    }
    std::thread::sleep(time / 10);
    let early: Vec<_> = workers.iter().map(|pids| peak_mb(pids)).collect::<Result<_, _>>()?;
    std::thread::sleep(time - time / 10);

    println!(
        "| Acking | Tuple | Executed | Failed | Peak MB after {:?} | After {time:?} |",
        time / 10
    );
    println!("|---|---|---|---|---|---|");
    for (((name, ackers, bytes), before), early) in CASES.into_iter().zip(&workers).zip(early) {
        ensure!(
            node.worker_pids(name, 2).as_ref() == Some(before),
            "a worker of {name} was restarted"
        );
        let page = node.status(name)?;
        let acking = if ackers == 0 { "off" } else { "on" };
        let executed = &page["bolts"][0]["executed"];
        let failed = &page["spouts"][0]["failed"];
        println!(
            "| {acking} | {bytes} B | {executed} | {failed} | {early:.0} | {:.0} |",
            peak_mb(before)?
        );
    }
    Ok(())
}
