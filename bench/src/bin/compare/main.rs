//! Measures storm-node beside other engines. `bench/README.md` has the protocol that they follow.

mod chart;
mod engines;
mod folder;
mod guard;
mod harness;
mod input;
mod laps;
mod once;
mod outages;
mod pipelines;
mod plan;
mod programs;
mod protocol;
mod report;
mod results;
mod rows;
mod runner;
mod targets;
mod watching;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};

use self::engines::Places;
use self::harness::{Files, Harness};
use self::plan::Plan;
use self::protocol::Job;
use self::results::{Cell, Metric, Results, figure};
use self::rows::{Entrant, Kind, PEAK};

const PROFILE: &str = if cfg!(debug_assertions) { "debug" } else { "release" };

/// Measures storm-node beside Storm, Flink, DuckDB, timely and a loop with no framework
#[derive(Parser)]
#[command(name = "compare", version = PROFILE, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: Run,
    /// Lines of input, which the sources go through again and again
    #[arg(long, global = true, default_value_t = 100_000, value_parser = value_parser!(u32).range(100..))]
    lines: u32,
    /// The size of a pipeline's input: Nexmark's events, and a quarter of the orders
    #[arg(long, global = true, default_value_t = 500_000, value_parser = value_parser!(u64).range(2500..))]
    events: u64,
    /// A folder with the `storm-node` and `compare` to measure [default: this program's]
    #[arg(long, global = true)]
    binaries: Option<PathBuf>,
    /// The `bench` folder. Peers are built into `target/bench` beside it
    #[arg(long, global = true, default_value = env!("CARGO_MANIFEST_DIR"), hide_default_value = true)]
    source: PathBuf,
}

#[derive(Args)]
struct Run {
    #[command(flatten)]
    plan: Plan,
    /// The folder for results.json, results.md and results.svg [default: target/bench]
    #[arg(long)]
    out: Option<PathBuf>,
    /// Keep the figures in results.json that are not measured again
    #[arg(long)]
    merge: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Lists the rows and their peers
    List,
    /// Writes the tables and the chart again from a folder's results.json
    Report { folder: Option<PathBuf> },
    /// Writes a pipeline's input to a folder, which `storm-node run --resources` can then name
    Input { row: String, folder: PathBuf },
    /// Runs our own job of each row in one process on a fixed input, and checks its results
    Once {
        #[arg(required = true)]
        rows: Vec<String>,
        #[arg(long, default_value_t = 1_000_000)]
        records: u64,
        /// A command to run each job under, such as `valgrind --tool=callgrind`
        #[arg(last = true)]
        wrapper: Vec<String>,
    },
    /// Measures what an open dashboard and a tap cost acked word count on two workers
    Watching {
        /// Of one watched and one unwatched second
        #[arg(long, default_value_t = 120, value_parser = value_parser!(u16).range(2..))]
        pairs: u16,
    },
    #[command(hide = true)]
    Job { json: String },
    #[command(hide = true)]
    Limit { json: String },
}

fn main() -> Result<ExitCode> {
    let cli = Cli::parse();
    match (&cli.command, guard::scratch()) {
        (Some(Command::Job { json }), _) => {
            return Ok(programs::topology::main(serde_json::from_str(json)?));
        }
        (Some(Command::Limit { json }), _) => programs::limit::main(&serde_json::from_str(json)?)?,
        (Some(Command::List), _) => {
            let rows = rows::all();
            let jobs = rows.iter().map(|it| (it.name(), &it.peers[..]));
            for (name, peers) in jobs.chain(pipelines::ALL.iter().map(|it| (it.name, it.peers))) {
                let peers: Vec<_> = peers.iter().map(|peer| peer.title()).collect();
                println!("{}", format!("{name:<26}{}", peers.join(", ")).trim_end());
            }
        }
        (Some(Command::Input { row, folder }), _) => {
            let pipeline = pipelines::ALL.iter().find(|it| it.name == row);
            let pipeline = pipeline.with_context(|| format!("no pipeline is named {row:?}"))?;
            println!("{} records", pipelines::Inputs::new(cli.events).write(pipeline, folder)?);
        }
        (Some(Command::Report { folder }), _) => {
            let folder = folder.clone().map_or_else(|| cli.built(), Ok)?;
            print!("{}", save(&load(&folder)?, &folder)?);
        }
        (_, None) => return guard::supervise(),
        (Some(Command::Once { rows, records, wrapper }), Some(scratch)) => {
            let files = cli.files(scratch)?;
            let rows = rows::select(rows)?;
            ensure!(!rows.is_empty(), "to profile a pipeline, write its files with `input`");
            for row in rows {
                ensure!(row.kind == Kind::Throughput, "{} needs a cluster", row.name());
                let job = files.job(&row, row.name().into())?;
                let job = Job { records: Some(*records), workers: 1, ..job };
                once::run(&job, &files.places.program, wrapper).context(job.name)?;
            }
        }
        (Some(Command::Watching { pairs }), Some(scratch)) => {
            let files = cli.files(scratch)?;
            let row = rows::select(&[PEAK.into()])?.remove(0);
            watching::run(&files.job(&row, "watched".into())?, &files.places, *pairs)?;
        }
        (None, Some(scratch)) => return compare(&cli.run, cli.files(scratch)?, cli.events),
    }
    Ok(ExitCode::SUCCESS)
}

impl Cli {
    fn built(&self) -> Result<PathBuf> {
        Ok(absolute(&self.source)?.with_file_name("target").join("bench"))
    }

    fn files(&self, scratch: PathBuf) -> Result<Files> {
        let program = match &self.binaries {
            Some(folder) => absolute(folder)?.join("compare"),
            None => std::env::current_exe()?,
        };
        let source = absolute(&self.source)?;
        let node = program.with_file_name("storm-node");
        let places = Places { source, built: self.built()?, node, program, scratch };
        Ok(Files { places, lines: self.lines as usize })
    }
}

fn absolute(folder: &Path) -> Result<PathBuf> {
    folder.canonicalize().with_context(|| format!("cannot find {}", folder.display()))
}

fn compare(run: &Run, files: Files, events: u64) -> Result<ExitCode> {
    let out = run.out.clone().unwrap_or_else(|| files.places.built.clone());
    fs::create_dir_all(&out).with_context(|| format!("cannot make {}", out.display()))?;
    let merges = run.merge && out.join("results.json").exists();
    let mut results = if merges { load(&out)? } else { Results::default() };
    results.machine = machine()?;
    let plan = &run.plan;
    let places = files.places.clone();
    let rows = plan.rows(|row| results.rows.contains_key(row))?;
    let pipelines = plan.pipelines();
    let mut entrants = Entrant::value_variants().to_vec();
    entrants.retain(|entrant| rows.iter().any(|row| plan.entrants(row).contains(entrant)));
    ensure!(
        !entrants.is_empty() || !pipelines.is_empty(),
        "none of these engines is in these rows; `--full` adds them"
    );
    let mut harness = Harness::new(files, &entrants, &mut results)?;
    let began = Instant::now();
    let mut record = Record {
        results,
        out,
        scratch: places.scratch.clone(),
        stamp: runner::now_micros() / 1_000_000,
        status: ExitCode::SUCCESS,
    };
    let total = rows.len() + pipelines.len();
    for (number, row) in (1..).zip(&rows) {
        eprintln!("{} {} ({number} of {total})", clock(began), row.name());
        let mut entrants = plan.entrants(row);
        if !plan.has_time_for_peers(row, began.elapsed(), rows.len() - number) {
            eprintln!("  Storm and Flink are left out, to end in time");
            entrants.retain(|entrant| !entrant.is_jvm());
        }
        let cells = harness.run(row, &entrants, plan.pace(row, &entrants), &record.results);
        record.add(row.name(), &entrants, cells)?;
    }
    drop(harness);
    if !pipelines.is_empty() {
        let with_flink = pipelines.iter().any(|(_, entrants)| entrants.contains(&Entrant::Flink));
        let mut harness = pipelines::Harness::new(places, events, with_flink, &mut record.results)?;
        for (number, (pipeline, entrants)) in (rows.len() + 1..).zip(&pipelines) {
            eprintln!("{} {} ({number} of {total})", clock(began), pipeline.name);
            let cells = harness.run(pipeline, entrants, plan.pipeline_pace());
            record.add(pipeline.name, entrants, cells)?;
        }
    }
    print!("{}", report::markdown(&record.results));
    let out = record.out.display();
    eprintln!("{} results.json, results.md and results.svg are in {out}", clock(began));
    Ok(record.status)
}

/// The results of a run so far, which are saved after each row.
struct Record {
    results: Results,
    out: PathBuf,
    scratch: PathBuf,
    /// The Unix time at which the run began.
    stamp: u64,
    status: ExitCode,
}

impl Record {
    /// Takes a row's cells, or the error that has kept all of `entrants` from running.
    fn add(
        &mut self,
        row: &str,
        entrants: &[Entrant],
        cells: Result<BTreeMap<Entrant, Cell>>,
    ) -> Result<()> {
        let mut cells = cells.unwrap_or_else(|error| {
            eprintln!("  FAILED: {error:#}");
            let error = Some(format!("the set-up: {error:#}"));
            entrants
                .iter()
                .map(|it| (*it, Cell { error: error.clone(), ..Cell::default() }))
                .collect()
        });
        for (entrant, cell) in &mut cells {
            cell.run = self.stamp;
            if cell.error.is_some() {
                self.status = ExitCode::FAILURE;
                guard::keep(&self.scratch);
            } else {
                eprintln!("  {}: {}", entrant.title(), digest(cell));
            }
        }
        if !cells.is_empty() {
            self.results.merge(row, cells);
        }
        pipelines::summarise(&mut self.results);
        save(&self.results, &self.out).map(drop)
    }
}

fn clock(began: Instant) -> String {
    let secs = began.elapsed().as_secs();
    format!("{}:{:02}", secs / 60, secs % 60)
}

fn digest(cell: &Cell) -> String {
    use Metric::{FirstTupleSecs, LostNodeSecs, MillionsPerSec, P99Ms};
    let samples = [P99Ms, MillionsPerSec, FirstTupleSecs, LostNodeSecs].iter().find_map(|metric| {
        let figures: Vec<_> = cell.samples.get(metric)?.iter().copied().map(figure).collect();
        Some(format!("{} {}", figures.join(" "), metric.unit()))
    });
    format!("{}; {} tuples verified", samples.unwrap_or_default(), cell.verified)
}

fn load(folder: &Path) -> Result<Results> {
    let file = folder.join("results.json");
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&file)?)?);
    read().with_context(|| format!("cannot read {}", file.display()))
}

/// Writes the results, the tables and the chart, and gives the tables.
fn save(results: &Results, folder: &Path) -> Result<String> {
    let json = format!("{:#}\n", report::json(results));
    let tables = report::markdown(results);
    for (extension, text) in [("json", &json), ("md", &tables), ("svg", &chart::svg(results))] {
        // Each file is renamed into place, so that Ctrl-C cannot cost the rows that are done.
        let new = folder.join("results.new");
        fs::write(&new, text).with_context(|| format!("cannot write {}", new.display()))?;
        fs::rename(&new, new.with_extension(extension))?;
    }
    Ok(tables)
}

fn machine() -> Result<String> {
    let field = |file, name| {
        let text = fs::read_to_string(file).ok()?;
        Some(
            text.lines().find(|line| line.starts_with(name))?.split_once(':')?.1.trim().to_string(),
        )
    };
    let model = field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into());
    let kib = field("/proc/meminfo", "MemTotal").context("/proc/meminfo has no total")?;
    let gib = kib.trim_end_matches(" kB").parse::<f64>()? / f64::from(1 << 20);
    Ok(format!("{} CPUs ({model}), {gib:.0} GiB", std::thread::available_parallelism()?))
}
