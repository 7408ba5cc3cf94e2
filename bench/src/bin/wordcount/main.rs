//! Word count against the no-framework limit, in one process and across two workers.
//!
//! `cargo build --release --workspace && target/release/wordcount [ROUNDS [MILLION_SENTENCES]]`
//!
//! The program is also the topology: it runs, or submits, itself with the argument `job`.

mod job;
mod text;

use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use storm_bench::{Node, cpu_secs, median, wait_for};

use self::job::{Counting, Job, Part};
use self::text::{Counts, Text, WORDS_PER_SENTENCE};

#[derive(Clone, Copy, PartialEq)]
enum Row {
    Limit,
    OneProcess {
        counting: Counting,
    },
    /// With `apart`, the splitters have a worker to themselves, so that both hops cross TCP.
    TwoWorkers {
        counting: Counting,
        apart: bool,
    },
}

const ONE_ACKED: Row = Row::OneProcess { counting: Counting::Acked };
const ROWS: [(&str, Row); 9] = [
    ("no framework, 2 threads", Row::Limit),
    ("one process", Row::OneProcess { counting: Counting::Unacked }),
    ("one process, acked", ONE_ACKED),
    ("one process, exactly-once", Row::OneProcess { counting: Counting::ExactlyOnce }),
    ("two workers", Row::TwoWorkers { counting: Counting::Unacked, apart: false }),
    ("two workers, acked", Row::TwoWorkers { counting: Counting::Acked, apart: false }),
    (
        "two workers, acked, both hops on TCP",
        Row::TwoWorkers { counting: Counting::Acked, apart: true },
    ),
    (
        "two workers, exactly-once",
        Row::TwoWorkers { counting: Counting::ExactlyOnce, apart: false },
    ),
    ("the same, hot keys folded", Row::TwoWorkers { counting: Counting::Folded, apart: false }),
];

struct Measure {
    million_words_per_sec: f64,
    cpu_secs_per_million: f64,
}

fn main() -> Result<ExitCode> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    if let [command, job] = &args[..]
        && command == "job"
    {
        return Ok(storm_runtime::main(serde_json::from_str::<Job>(job)?.topology()));
    }
    let usage = "usage: wordcount [ROUNDS [MILLION_SENTENCES]]";
    let rounds: usize = args.first().map_or(Ok(5), |rounds| rounds.parse()).context(usage)?;
    let millions: f64 = args.get(1).map_or(Ok(5.0), |millions| millions.parse()).context(usage)?;
    ensure!(rounds > 0 && millions > 0.0, usage);
    compare(rounds, (millions * 1e6) as usize)?;
    Ok(ExitCode::SUCCESS)
}

fn compare(rounds: usize, sentences: usize) -> Result<()> {
    let (dir, binary, text) = (tempfile::tempdir()?, Node::binary()?, Text::new());
    let expected = text.totals(sentences);
    let first = Node::start(&binary, &dir.path().join("a"), &["--label", "side=a"])?;
    let _second = Node::start(
        &binary,
        &dir.path().join("b"),
        &["--label", "side=b", "--join", &first.address],
    )?;
    let mut measures = ROWS.map(|_| Vec::new());
    for round in 0..rounds {
        for (index, (name, row)) in ROWS.into_iter().enumerate() {
            let out = dir.path().join(format!("run-{round}-{index}"));
            fs::create_dir(&out)?;
            let (counts, measure) = match row {
                Row::Limit => limit(&text, sentences)?,
                Row::OneProcess { counting } => {
                    run(Job { sentences, counting, apart: false, out }, None)?
                }
                Row::TwoWorkers { counting, apart } => {
                    run(Job { sentences, counting, apart, out }, Some(&first))?
                }
            };
            ensure!(counts == expected, "{name}: the totals are wrong");
            eprintln!("round {}: {name}: {:.1}", round + 1, measure.million_words_per_sec);
            measures[index].push(measure);
        }
    }
    let rates = |index: usize| measures[index].iter().map(|measure| measure.million_words_per_sec);
    let one_acked = ROWS.iter().position(|(_, row)| *row == ONE_ACKED).context("no such row")?;
    println!(
        "| Word count | Million words/s | Range | CPU s per million | Of the limit | Of one process, acked |"
    );
    println!("|---|---|---|---|---|---|");
    for (index, (name, _)) in ROWS.into_iter().enumerate() {
        let rate = median(rates(index));
        let (low, high) = (rates(index).fold(f64::MAX, f64::min), rates(index).fold(0.0, f64::max));
        let cpu = median(measures[index].iter().map(|measure| measure.cpu_secs_per_million));
        let [of_limit, of_one] = [0, one_acked].map(|base| rate / median(rates(base)) * 100.0);
        println!(
            "| {name} | {rate:.1} | {low:.1} to {high:.1} | {cpu:.3} | {of_limit:.0}% | {of_one:.0}% |"
        );
    }
    Ok(())
}

/// Two threads that each split and count half of the sentences, with nothing in between.
fn limit(text: &Text, sentences: usize) -> Result<(Counts, Measure)> {
    let (began, cpu) = (Instant::now(), cpu_secs(std::process::id())?);
    let count = |half: std::ops::Range<usize>| {
        let mut counts = Counts::default();
        half.flat_map(|index| text.sentence(index).split_whitespace())
            .for_each(|word| text::add(&mut counts, word, 1));
        counts
    };
    let (mut counts, other) = std::thread::scope(|scope| {
        let other = scope.spawn(|| count(0..sentences / 2));
        (count(sentences / 2..sentences), other.join().expect("counting does not panic"))
    });
    other.iter().for_each(|(word, count)| text::add(&mut counts, word, *count));
    let cpu = cpu_secs(std::process::id())? - cpu;
    Ok((counts, Measure::new(sentences, began.elapsed(), sentences, cpu)))
}

/// Runs the job in a process of its own or, given a cluster, on two workers.
fn run(job: Job, cluster: Option<&Node>) -> Result<(Counts, Measure)> {
    let (program, argument) = (std::env::current_exe()?, serde_json::to_string(&job)?);
    let parts = match cluster {
        None => {
            let output = Command::new(program).args(["job", &argument]).output()?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            read_parts(&job.out).context("the job left no results")?
        }
        Some(node) => {
            node.cli(["submit", &program.to_string_lossy(), "--", "job", &argument])?;
            let parts =
                wait_for("the job ends", Duration::from_secs(600), || read_parts(&job.out))?;
            node.cli(["kill", job::NAME, "-w", "0", "--block"])?;
            parts
        }
    };
    let processes: std::collections::BTreeSet<_> = parts.iter().map(|part| part.pid).collect();
    ensure!(
        processes.len() == 1 + usize::from(cluster.is_some()),
        "it ran in {} processes",
        processes.len()
    );
    let cpu_of = |pid: &u32| {
        parts.iter().filter(|part| part.pid == *pid).map(|part| part.cpu_secs).fold(0.0, f64::max)
    };
    let cpu = processes.iter().map(cpu_of).sum();
    let (began, ended) =
        (parts.iter().map(|part| part.at).min(), parts.iter().map(|part| part.at).max());
    let took = ended.zip(began).context("no results")?;
    let measure = Measure::new(
        job.sentences - job.warm_up(),
        took.0.duration_since(took.1)?,
        job.sentences,
        cpu,
    );
    Ok((parts.into_iter().flat_map(|part| part.counts).collect(), measure))
}

fn read_parts(dir: &Path) -> Option<Vec<Part>> {
    let paths = (1..=job::TASKS).map(|task| dir.join(task.to_string()));
    let paths: Vec<_> = paths.map(|path| path.exists().then_some(path)).collect::<Option<_>>()?;
    paths.iter().map(|path| serde_json::from_slice(&fs::read(path).ok()?).ok()).collect()
}

impl Measure {
    fn new(timed_sentences: usize, took: Duration, all_sentences: usize, cpu_secs: f64) -> Self {
        let millions = |sentences: usize| (sentences * WORDS_PER_SENTENCE) as f64 / 1e6;
        Self {
            million_words_per_sec: millions(timed_sentences) / took.as_secs_f64(),
            cpu_secs_per_million: cpu_secs / millions(all_sentences),
        }
    }
}
