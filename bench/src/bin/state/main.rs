//! Checkpoint time, pause and restore time by the size of the state, and how long a rescale or an
//! update stops the flow, on three nodes.
//!
//! `cargo build --release --workspace && target/release/state [MILLION_KEYS]...`
//!
//! The program is also the topology: it submits itself with the argument `job`. Every tuple checks
//! its key's count, and a wrong one ends the worker, so the benchmark never finishes.

mod job;

use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use storm_bench::{Node, median, memory_mb, wait_for};

use self::job::{Event, Job, Line, NAME};

const ROUNDS: usize = 5;
const TIMEOUT: Duration = Duration::from_secs(300);

fn main() -> Result<ExitCode> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    if let [command, job] = &args[..]
        && command == "job"
    {
        return Ok(storm_runtime::main(serde_json::from_str::<Job>(job)?.topology()));
    }
    let sizes: Result<Vec<f64>, _> = args.iter().map(|millions| millions.parse()).collect();
    let sizes = sizes.context("usage: state [MILLION_KEYS]...")?;
    let dir = tempfile::tempdir()?;
    let binary = Node::binary()?;
    let node = Node::start(&binary, &dir.path().join("a"), &[])?;
    let join = |name| Node::start(&binary, &dir.path().join(name), &["--join", &node.address]);
    let _others = [join("b")?, join("c")?];
    println!("| Keys | Checkpoint | Longest pause | Restore | Worker's peak memory |");
    println!("|---|---|---|---|---|");
    for millions in if sizes.is_empty() { vec![0.5, 5.0] } else { sizes } {
        let event_log = dir.path().join(millions.to_string());
        large(&node, &Job { keys: (millions * 1e6) as u64, workers: 1, paced: false, event_log })?;
    }
    println!("\n| Command | The flow stops, median | Worst |\n|---|---|---|");
    small(
        &node,
        &Job { keys: 1000, workers: 3, paced: true, event_log: dir.path().join("small") },
    )?;
    Ok(ExitCode::SUCCESS)
}

fn send(node: &Node, command: &str, job: &Job) -> Result<()> {
    let program = std::env::current_exe()?;
    let job = serde_json::to_string(job)?;
    node.cli([command, &program.to_string_lossy(), "--", "job", &job]).map(drop)
}

fn read(event_log: &Path) -> Vec<Line> {
    let text = std::fs::read_to_string(event_log).unwrap_or_default();
    text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

fn first_tuple_after(event_log: &Path, time: SystemTime) -> Result<Line> {
    wait_for("tuples flow", TIMEOUT, || {
        read(event_log).into_iter().find(|line| line.event == Event::First && line.at > time)
    })
}

fn large(node: &Node, job: &Job) -> Result<()> {
    send(node, "submit", job)?;
    let (mut pid, commits) = wait_for("checkpoints hold every key", TIMEOUT, || {
        let lines = read(&job.event_log);
        let commits = lines.iter().filter_map(|line| match line.event {
            Event::Committed { took, pause } => Some((took, pause)),
            _ => None,
        });
        // During the first commit, the tables were still growing.
        let commits: Vec<_> = commits.skip(1).collect();
        (commits.len() >= ROUNDS).then(|| (lines[0].pid, commits))
    })?;
    let peak = memory_mb(pid, "VmHWM")?;
    let mut restores = Vec::new();
    for _ in 0..3 {
        let killed = SystemTime::now();
        kill_process(Pid::from_raw(pid as i32).context("no such process")?, Signal::KILL)?;
        let first = first_tuple_after(&job.event_log, killed)?;
        restores.push(first.at.duration_since(killed)?.as_secs_f64());
        pid = first.pid;
        wait_for("the new worker commits", TIMEOUT, || {
            // After a shorter run, the supervisor would back off before the next start.
            let is_late = |line: &Line| line.at > first.at + Duration::from_secs(1);
            read(&job.event_log).iter().any(is_late).then_some(())
        })?;
    }
    node.cli(["kill", NAME, "-w", "0", "--block"])?;
    let took = median(commits.iter().map(|(took, _)| took.as_secs_f64()));
    let pause = median(commits.iter().map(|(_, pause)| pause.as_secs_f64() * 1e3));
    let keys = job.keys;
    let restore = median(restores);
    println!("| {keys} | {took:.2} s | {pause:.0} ms | {restore:.2} s | {peak:.0} MB |");
    Ok(())
}

fn small(node: &Node, job: &Job) -> Result<()> {
    let began = SystemTime::now();
    send(node, "submit", job)?;
    first_tuple_after(&job.event_log, began)?;
    let rescale = |round: usize| {
        node.cli(["rebalance", NAME, "-e", &format!("count={}", [2, 5, 3][round % 3])]).map(drop)
    };
    let update =
        |round: usize| send(node, "update", &Job { workers: 2 + round as u32 % 2, ..job.clone() });
    for (name, change) in [("rebalance -e", &rescale as &dyn Fn(_) -> _), ("update", &update)] {
        let mut stops = Vec::new();
        for round in 0..ROUNDS {
            let asked = SystemTime::now();
            change(round)?;
            let resumed = first_tuple_after(&job.event_log, asked)?.at;
            let is_later = |line: &Line| line.at > resumed + Duration::from_secs(2);
            let lines = wait_for("it runs on", TIMEOUT, || {
                Some(read(&job.event_log)).filter(|lines| lines.iter().any(is_later))
            })?;
            let lasts = lines.iter().filter_map(|line| match line.event {
                Event::Closed(last) => Some(last),
                _ => None,
            });
            let stopped = lasts.filter(|last| *last < resumed).max().context("no task closed")?;
            stops.push(resumed.duration_since(stopped)?.as_secs_f64());
        }
        let worst = stops.iter().copied().fold(0.0, f64::max);
        println!("| `{name}` | {:.2} s | {worst:.2} s |", median(stops));
    }
    node.cli(["kill", NAME, "-w", "0", "--block"]).map(drop)
}
