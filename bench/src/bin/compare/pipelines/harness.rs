//! Runs a pipeline on each engine in turn, and checks every output against DuckDB's result.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use serde_json::{Value, json};
use storm_bench::{jvm, waited_cpu_secs};

use super::peers::{self, Peer};
use super::{Input, Pipeline, input};
use crate::engines::Places;
use crate::laps::Pace;
use crate::results::{Cell, Metric, Results};
use crate::rows::Entrant::{self, DuckDb, Flink, StormNode};

/// Flink is warm once it has run the query at hand this often,
const WARM_UP_RUNS: usize = 3;
/// and the queries of the same folder for this many times `--lap-ms`.
const WARM_UP_LAPS: u32 = 8;

/// Writes each input once.
pub struct Inputs {
    events: u64,
    /// The number of records at each path that has been written.
    written: BTreeMap<PathBuf, u64>,
}

impl Inputs {
    pub fn new(events: u64) -> Self {
        Self { events, written: BTreeMap::new() }
    }

    /// Puts a pipeline's input in `folder`, and gives the number of its records.
    pub fn write(&mut self, pipeline: &Pipeline, folder: &Path) -> Result<u64> {
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        let count = (self.events as f64 * pipeline.scale) as u64;
        let mut once = |name: &str, write: &dyn Fn() -> Result<u64>| {
            let path = folder.join(name);
            let records = self.written.get(&path).copied().map_or_else(write, Ok)?;
            self.written.insert(path, records);
            Ok(records)
        };
        match pipeline.input {
            Input::Orders => once("orders", &|| input::write_orders(folder, count).map(|()| count)),
            Input::Nexmark(streams) => {
                streams.iter().map(|it| once(it.name(), &|| it.write(folder, count))).sum()
            }
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Lap {
    secs: f64,
    cpu_secs: f64,
}

pub struct Harness {
    places: Places,
    inputs: Inputs,
    duckdb: Peer,
    /// Flink, or why it does not run.
    flink: Result<Peer>,
    /// How long Flink has warmed up on the queries of each folder.
    warm_ups: BTreeMap<&'static str, Duration>,
}

impl Harness {
    pub fn new(
        places: Places,
        events: u64,
        with_flink: bool,
        results: &mut Results,
    ) -> Result<Self> {
        let ours = jvm::run(Command::new(&places.node).arg("--version"))?;
        let profile = if cfg!(debug_assertions) { ", debug build" } else { "" };
        results.engines.entry(StormNode).or_insert(format!("{}{profile}", ours.trim()));
        let duckdb = Peer::duckdb(&places).context("cannot start DuckDB")?;
        results.engines.insert(DuckDb, format!("DuckDB {}", duckdb.version));
        let flink = if with_flink { Peer::flink(&places) } else { Err(anyhow!("it is left out")) };
        if let Ok(flink) = &flink {
            results.engines.insert(Flink, format!("Flink {}", flink.version));
        }
        Ok(Self { places, inputs: Inputs::new(events), duckdb, flink, warm_ups: BTreeMap::new() })
    }

    pub fn run(
        &mut self,
        pipeline: &Pipeline,
        entrants: &[Entrant],
        pace: Pace,
    ) -> Result<BTreeMap<Entrant, Cell>> {
        let millions = self.inputs.write(pipeline, &self.input(pipeline))? as f64 / 1e6;
        let mut cells: Vec<_> = entrants.iter().map(|it| (*it, Cell::default())).collect();
        for _ in 0..pace.laps {
            for (entrant, cell) in cells.iter_mut().filter(|(_, cell)| cell.error.is_none()) {
                let mut step = || {
                    if *entrant == Flink && cell.samples.is_empty() {
                        cell.settings = jvm::describe(&peers::flink_settings()?);
                        self.warm_up(pipeline, pace).context("the warm-up")?;
                    }
                    let lap = self.lap(pipeline, *entrant).context("a lap")?;
                    cell.record(Metric::MillionsPerSec, millions / lap.secs);
                    cell.record(Metric::CpuSecsPerMillion, lap.cpu_secs / millions);
                    cell.verified += self.verify(pipeline, *entrant).context("the check")?;
                    anyhow::Ok(())
                };
                if let Err(error) = step() {
                    eprintln!("  {} FAILED in {error:#}", entrant.title());
                    cell.error = Some(format!("{error:#}"));
                }
            }
            cells.rotate_left(1);
        }
        Ok(cells.into_iter().collect())
    }

    fn input(&self, pipeline: &Pipeline) -> PathBuf {
        self.places.scratch.join(format!("{}-{}", pipeline.folder(), pipeline.scale))
    }

    fn output(&self, pipeline: &Pipeline, entrant: Entrant) -> PathBuf {
        self.places.scratch.join(format!("{}-{entrant:?}", pipeline.name))
    }

    fn warm_up(&mut self, pipeline: &Pipeline, pace: Pace) -> Result<()> {
        for runs in 1.. {
            let began = Instant::now();
            self.lap(pipeline, Flink)?;
            fs::remove_dir_all(self.output(pipeline, Flink))?;
            let spent = self.warm_ups.entry(pipeline.folder()).or_default();
            *spent += began.elapsed();
            if runs >= WARM_UP_RUNS && *spent >= pace.lap * WARM_UP_LAPS {
                break;
            }
        }
        Ok(())
    }

    fn lap(&mut self, pipeline: &Pipeline, entrant: Entrant) -> Result<Lap> {
        let output = self.output(pipeline, entrant);
        fs::create_dir(&output)?;
        let reply = match entrant {
            DuckDb => self.duckdb.ask(&self.request("run", "duckdb", pipeline, entrant)?)?,
            Flink => {
                let request = self.request("run", "flink", pipeline, entrant)?;
                self.flink.as_mut().map_err(|error| anyhow!("{error:#}"))?.ask(&request)?
            }
            _ => return self.run_yaml(pipeline, &output),
        };
        Ok(serde_json::from_value(reply)?)
    }

    /// Times the whole of a `storm-node run`, from its start to its exit.
    fn run_yaml(&self, pipeline: &Pipeline, output: &Path) -> Result<Lap> {
        let folder = self.places.source.join(pipeline.folder());
        let yaml = folder.join(pipeline.query()).with_extension("yaml");
        let mut command = Command::new(&self.places.node);
        command.arg("run").arg(yaml).arg("--resources").arg(self.input(pipeline));
        let cpu_before = waited_cpu_secs()?;
        let began = Instant::now();
        jvm::run(command.current_dir(output))?;
        Ok(Lap { secs: began.elapsed().as_secs_f64(), cpu_secs: waited_cpu_secs()? - cpu_before })
    }

    /// Gives the number of rows that were checked, and removes an output that is right.
    fn verify(&mut self, pipeline: &Pipeline, entrant: Entrant) -> Result<u64> {
        let mut rows = 0;
        if pipeline.can_verify(entrant) {
            let reply = self.duckdb.ask(&self.request("check", "duckdb", pipeline, entrant)?)?;
            rows = reply["rows"].as_u64().context("DuckDB counted no rows")?;
        }
        fs::remove_dir_all(self.output(pipeline, entrant))?;
        Ok(rows)
    }

    /// A request about the output of `entrant`, with the pipeline's SQL in a peer's dialect.
    fn request(
        &self,
        action: &str,
        dialect: &str,
        pipeline: &Pipeline,
        entrant: Entrant,
    ) -> Result<Value> {
        let file = self.places.source.join(pipeline.folder()).join(dialect).with_extension("sql");
        let sql = fs::read_to_string(&file)?;
        let sql = sql.replace("${input}", &self.input(pipeline).to_string_lossy());
        let query = pipeline.query();
        Ok(json!({
            "action": action,
            "tables": section(&sql, ""),
            "query": section(&sql, query).with_context(|| format!("{file:?} has no {query}"))?,
            "compared": section(&sql, &format!("{query} compared")),
            "output": self.output(pipeline, entrant),
            "format": pipeline.format,
            "partitions": pipeline.partitions,
        }))
    }
}

/// The SQL below the line `-- NAME:`, without comments and the last semicolon. What is above the
/// first such line has the empty name.
fn section(sql: &str, name: &str) -> Option<String> {
    let mut current = "";
    let mut lines = Vec::new();
    for line in sql.lines() {
        match line.strip_prefix("-- ").and_then(|comment| comment.strip_suffix(':')) {
            Some(heading) => current = heading,
            None if current == name && !line.starts_with("--") => lines.push(line),
            None => {}
        }
    }
    lines.join("\n").trim().strip_suffix(';').map(str::to_owned)
}
