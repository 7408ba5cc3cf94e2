//! What many small topologies cost three nodes: how often they commit, and the nodes' CPU time and
//! writes for each checkpoint.
//!
//! `cargo build --release --workspace && target/release/commits [TOPOLOGIES]...`
//!
//! Each topology counts a few keys exactly once in one worker, and wants a checkpoint every second.
//! The program is also the topology: it submits itself with the argument `job`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use storm_bench::{Node, cpu_secs, machine_cpu_secs, wait_for};
use storm_runtime::{
    Bolt, Collector, Context, Entries, Guarantee, Keeps, Next, Spout, SpoutCollector, State,
    TopologyBuilder, Tuple,
};

const NODES: usize = 3;
const KEYS: u64 = 10;
const COUNT: State<u64> = State::new("count");
const TUPLE_INTERVAL: Duration = Duration::from_millis(200);
/// The nodes retire a segment of their journals every ten seconds, which the lap must cover.
const WARM_UP: Duration = Duration::from_secs(10);
const LAP: Duration = Duration::from_secs(20);
const TIMEOUT: Duration = Duration::from_secs(300);

fn main() -> Result<ExitCode> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    if let [command, name, tally] = &args[..]
        && command == "job"
    {
        return Ok(storm_runtime::main(topology(name, tally.into())));
    }
    let counts: Result<Vec<usize>, _> = args.iter().map(|count| count.parse()).collect();
    let counts = counts.context("usage: commits [TOPOLOGIES]...")?;
    println!(
        "| Topologies | Commits a second | Those of the slowest topology | Nodes' CPU for each | \
         Nodes' writes for each | Cores busy in all |\n|---|---|---|---|---|---|"
    );
    for count in if counts.is_empty() { vec![10, 40, 100] } else { counts } {
        measure(count)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn measure(topologies: usize) -> Result<()> {
    let dir = tempfile::tempdir()?;
    let binary = Node::binary()?;
    let slots = topologies.div_ceil(NODES).to_string();
    let mut nodes = vec![Node::start(&binary, &dir.path().join("0"), &["--slots", &slots])?];
    for index in 1..NODES {
        let flags = ["--slots", &slots, "--join", &nodes[0].address];
        let joined = Node::start(&binary, &dir.path().join(index.to_string()), &flags)?;
        nodes.push(joined);
    }
    let program = std::env::current_exe()?;
    let mut tallies = Vec::new();
    for index in 0..topologies {
        let name = format!("job{index}");
        let tally = dir.path().join(&name);
        let job = ["job", &name, &tally.to_string_lossy()];
        nodes[0].cli(["submit", &program.to_string_lossy(), "--"].into_iter().chain(job))?;
        tallies.push(tally);
    }
    wait_for("every topology commits", TIMEOUT, || {
        tallies.iter().all(|tally| commits(tally) > 0).then_some(())
    })?;
    std::thread::sleep(WARM_UP);
    let before = Sample::take(&nodes, &tallies)?;
    std::thread::sleep(LAP);
    let after = Sample::take(&nodes, &tallies)?;

    let secs = (after.at - before.at).as_secs_f64();
    let each = after.commits.iter().zip(&before.commits).map(|(after, before)| after - before);
    let total = each.clone().sum::<u64>() as f64;
    println!(
        "| {topologies} | {:.1} | {:.2} | {:.1} ms | {:.1} kB | {:.2} |",
        total / secs,
        each.min().unwrap_or(0) as f64 / secs,
        (after.cpu_secs - before.cpu_secs) * 1e3 / total,
        (after.written_bytes - before.written_bytes) / 1e3 / total,
        (after.machine_cpu_secs - before.machine_cpu_secs) / secs,
    );
    Ok(())
}

/// Running totals. The CPU time and the writes are those of all nodes, without their workers.
struct Sample {
    at: Instant,
    commits: Vec<u64>,
    cpu_secs: f64,
    written_bytes: f64,
    machine_cpu_secs: f64,
}

impl Sample {
    fn take(nodes: &[Node], tallies: &[PathBuf]) -> Result<Self> {
        Ok(Self {
            at: Instant::now(),
            commits: tallies.iter().map(|tally| commits(tally)).collect(),
            cpu_secs: nodes.iter().map(|node| cpu_secs(node.pid())).sum::<Result<_>>()?,
            written_bytes: nodes.iter().map(|it| written_bytes(it.pid())).sum::<Result<_>>()?,
            machine_cpu_secs: machine_cpu_secs()?,
        })
    }
}

/// What a process has had written to disk, less the files that it deleted before they got there.
fn written_bytes(pid: u32) -> Result<f64> {
    let io = fs::read_to_string(format!("/proc/{pid}/io"))?;
    let field = |name: &str| -> Result<f64> {
        let value = io.lines().find_map(|line| line.strip_prefix(name));
        Ok(value.context("no such field")?.trim().parse()?)
    };
    Ok(field("write_bytes:")? - field("cancelled_write_bytes:")?)
}

/// A topology appends one byte to its tally for each commit.
fn commits(tally: &Path) -> u64 {
    fs::metadata(tally).map_or(0, |metadata| metadata.len())
}

fn topology(name: &str, tally: PathBuf) -> TopologyBuilder {
    let mut topology = TopologyBuilder::new(name);
    topology.guarantee(Guarantee::ExactlyOnce);
    topology.spout("keys", || Keys { next: 0, due: Instant::now() }).outputs(["key"]);
    topology.bolt("count", move || Count { tally: tally.clone() }).fields_grouping("keys", ["key"]);
    topology
}

struct Keys {
    next: u64,
    due: Instant,
}

impl Spout for Keys {
    type Id = ();

    fn rewinds() -> bool {
        true
    }

    fn open(&mut self, context: &Context) -> storm_runtime::Result<()> {
        self.next = context.restored().get("next")?.unwrap_or(0);
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutCollector<()>) -> storm_runtime::Result<Next> {
        if Instant::now() >= self.due {
            self.due = Instant::now() + TUPLE_INTERVAL;
            out.emit((self.next % KEYS,));
            self.next += 1;
        }
        Ok(Next::Idle)
    }

    fn snapshot(&mut self, entries: &mut Entries) -> storm_runtime::Result<()> {
        entries.put("next", &self.next)
    }
}

struct Count {
    tally: PathBuf,
}

impl Bolt for Count {
    fn declare(keeps: &mut Keeps) {
        keeps.state(COUNT);
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> storm_runtime::Result<()> {
        out.state(COUNT).update(input, |count| *count += 1)
    }

    fn committed(&mut self, _: u64) -> storm_runtime::Result<()> {
        let mut tally = fs::File::options().create(true).append(true).open(&self.tally)?;
        Ok(tally.write_all(b".")?)
    }
}
