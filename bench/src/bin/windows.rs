//! Two costs that must not grow with size: that of a long sliding window, and that of event time in a
//! topology with many executors.
//!
//! `cargo build --release --workspace && target/release/windows [TUPLES [SECONDS [BINARY]]]`
//!
//! Each sliding window gets TUPLES orders of one seller, and emits a row for each. The wide topology
//! gets 1,000 tuples a second for SECONDS. A row's delay is from its window's end until it is printed.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use storm_bench::{Node, cpu_secs, median, waited_cpu_secs};
use storm_runtime::Timestamp;

const SIZES: [u64; 3] = [100, 1000, 10_000];
const WARM_UP: Duration = Duration::from_secs(2);

fn main() -> Result<()> {
    let argument = |at, default: u64| {
        let given = std::env::args().nth(at).map_or(Ok(default), |number| number.parse());
        given.context("usage: windows [TUPLES [SECONDS [BINARY]]]")
    };
    let tuples = argument(1, 1_000_000)?;
    let time = Duration::from_secs(argument(2, 10)?);
    let binary =
        std::env::args_os().nth(3).map_or_else(Node::binary, |it| Ok(PathBuf::from(it)))?;
    let dir = tempfile::tempdir()?;
    let file = dir.path().join("topology.yaml");

    println!("| Microseconds of CPU time for a tuple, in a window of | 100 | 1,000 | 10,000 |");
    println!("|---|---|---|---|");
    for (name, by_time) in [("Tuples", false), ("Milliseconds of event time", true)] {
        print!("| {name} |");
        for size in SIZES {
            std::fs::write(&file, sliding(tuples, size, by_time).to_string())?;
            let before = waited_cpu_secs()?;
            let output = run(&binary, &file).output()?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            print!(" {:.2} |", (waited_cpu_secs()? - before) * 1e6 / tuples as f64);
        }
        println!();
    }

    println!("\n| 200 executors, by | Cores | Median delay of a row, ms |");
    println!("|---|---|---|");
    for (name, by_event_time) in [("The clock", false), ("Event time", true)] {
        std::fs::write(&file, wide(by_event_time).to_string())?;
        let (cores, delay_ms) = feed(run(&binary, &file), time)?;
        println!("| {name} | {cores:.2} | {delay_ms:.0} |");
    }
    Ok(())
}

fn run(binary: &Path, file: &Path) -> Command {
    let mut command = Command::new(binary);
    command.arg("run").arg(file);
    command
}

fn sliding(tuples: u64, size: u64, by_time: bool) -> Value {
    let mut window = match by_time {
        true => json!({ "time": "at", "size": format!("{size}ms"), "slide": "1ms", "lateness": 0 }),
        false => json!({ "count": size, "slide_count": 1 }),
    };
    window["aggregates"] = json!({ "total": "sum(amount)", "most": "max(amount)" });
    json!({ "name": "sliding",
        "spouts": [{ "id": "in", "kind": "generator",
            "with": { "records": "orders", "count": tuples, "sellers": 1, "step": "1ms" } }],
        "bolts": [{ "id": "window", "kind": "window", "input": "in", "with": window }] })
}

/// A spout, three stages of 66 executors that each send to all of the next, and a sink.
fn wide(by_event_time: bool) -> Value {
    let mut window = json!({ "by": "key", "size": "330ms", "aggregates": { "n": "count" } });
    if by_event_time {
        window["time"] = "at".into();
        window["lateness"] = 0.into();
    }
    let stage = |id: &str, input: &str, key: &str| {
        json!({ "id": id, "kind": "dedupe", "input": input, "parallelism": 66,
            "with": { "by": key, "expiry": "1s" } })
    };
    json!({ "name": "wide",
        "spouts": [{ "id": "in", "kind": "file", "outputs": ["a", "b", "key", "at"],
            "with": { "path": "-", "format": "jsonl", "follow": true } }],
        "bolts": [stage("first", "in", "a"), stage("second", "first", "b"),
            { "id": "window", "kind": "window", "input": "second", "parallelism": 66, "with": window },
            { "id": "out", "kind": "stdout", "input": "window" }] })
}

/// Sends a tuple each millisecond. Returns the cores that the run took, and its rows' median delay.
fn feed(mut command: Command, time: Duration) -> Result<(f64, f64)> {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut input = child.stdin.take().context("no input")?;
    let output = BufReader::new(child.stdout.take().context("no output")?);
    let began = Instant::now();
    let reader = std::thread::spawn(move || {
        let delay = |line: String| {
            let now = Timestamp::now().unix_micros();
            let row: Value = serde_json::from_str(&line).ok()?;
            let end: Timestamp = row["window_end"].as_str()?.parse().ok()?;
            (began.elapsed() > WARM_UP).then(|| (now - end.unix_micros()) as f64 / 1e3)
        };
        output.lines().map_while(Result::ok).filter_map(delay).collect::<Vec<_>>()
    });
    let mut send = |from: Duration, until: Duration| {
        for n in from.as_millis() as u64..until.as_millis() as u64 {
            std::thread::sleep(Duration::from_millis(n).saturating_sub(began.elapsed()));
            let line = json!({ "a": n, "b": n + 1, "key": n % 200, "at": Timestamp::now() });
            input.write_all(format!("{line}\n").as_bytes())?;
        }
        cpu_secs(child.id())
    };
    let cpu =
        send(Duration::ZERO, WARM_UP).and_then(|warm| Ok(send(WARM_UP, WARM_UP + time)? - warm));
    child.kill()?;
    child.wait()?;
    let delays =
        reader.join().ok().filter(|delays| !delays.is_empty()).context("no window fired")?;
    Ok((cpu? / time.as_secs_f64(), median(delays)))
}
