//! Runs rows one after the other. Whatever fails in one is recorded in its cell.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result};

use crate::engines::{self, Engine, Places};
use crate::laps::{self, Pace};
use crate::protocol::Job;
use crate::results::{Cell, Metric, Results};
use crate::rows::{Entrant, Kind, Row};
use crate::runner::Runner;
use crate::{input, outages};

/// Makes the files and folders that jobs name.
pub struct Files {
    /// The places of the run, whose scratch folder holds those of the engines.
    pub places: Places,
    pub lines: usize,
}

impl Files {
    pub fn job(&self, row: &Row, name: String) -> Result<Job> {
        let Places { source, scratch, .. } = &self.places;
        let input = scratch.join(format!("{:?}.txt", row.input));
        if !input.exists() {
            fs::write(&input, row.input.text(self.lines))?;
        }
        let bolt = source.join("pass_through.py");
        let command = ["python3", &bolt.to_string_lossy(), "bare"].map(String::from).into();
        Ok(Job { dir: scratch.join("jobs").join(&name), name, input, command, ..row.job.clone() })
    }
}

pub struct Harness {
    files: Files,
    engines: BTreeMap<Entrant, Box<dyn Engine>>,
    /// Why each engine that is missing could not be built.
    missing: BTreeMap<Entrant, String>,
}

impl Harness {
    /// Builds every engine before anything is timed.
    pub fn new(files: Files, entrants: &[Entrant], results: &mut Results) -> Result<Self> {
        let mut harness = Self { files, engines: BTreeMap::new(), missing: BTreeMap::new() };
        for &entrant in entrants {
            let scratch = harness.files.places.scratch.join(format!("{entrant:?}"));
            fs::create_dir(&scratch)?;
            let mut engine =
                engines::new(entrant, Places { scratch, ..harness.files.places.clone() });
            match engine.build() {
                Ok(version) => {
                    results.engines.insert(entrant, version);
                    harness.engines.insert(entrant, engine);
                }
                Err(error) => {
                    eprintln!("{} is left out: {error:#}", entrant.title());
                    harness.missing.insert(entrant, format!("the build: {error:#}"));
                }
            }
        }
        Ok(harness)
    }

    /// Runs those of `entrants` that can do the row's job.
    pub fn run(
        &mut self,
        row: &Row,
        entrants: &[Entrant],
        pace: Pace,
        earlier: &Results,
    ) -> Result<BTreeMap<Entrant, Cell>> {
        let rate = row.peak_row().map(|peak| half_of_peak(row, peak, earlier)).transpose()?;
        let mut runners = Vec::new();
        let base = row.base_row();
        for (&entrant, engine) in &mut self.engines {
            let own = if entrant == Entrant::Base { base.as_ref() } else { Some(row) };
            let own = own.filter(|own| entrants.contains(&entrant) && engine.supports(&own.job));
            // Idle daemons would take CPU time from the others.
            if own.is_none() || matches!(row.kind, Kind::Memory | Kind::Start | Kind::Recovery) {
                engine.shut_down();
            }
            let Some(own) = own else { continue };
            let job = |copy| {
                let name = format!("{}-{entrant:?}-{copy}", row.name()).to_lowercase();
                Ok(Job { rate, ..self.files.job(own, name)? })
            };
            let jobs = (0..own.topologies).map(job).collect::<Result<_>>()?;
            runners.push(Runner::new(entrant, engine.as_mut(), jobs));
        }
        match row.kind {
            Kind::Throughput | Kind::Memory | Kind::Latency => laps::run(&mut runners, pace),
            Kind::Start => outages::start(&mut runners, pace.laps),
            Kind::Recovery => runners.iter_mut().for_each(|it| outages::recovery(it, pace.laps)),
        }
        let missing = self.missing.iter().filter(|(entrant, _)| entrants.contains(entrant));
        let missing = missing
            .map(|(entrant, why)| (*entrant, Cell { error: Some(why.clone()), ..Cell::default() }));
        Ok(runners.into_iter().map(|runner| (runner.entrant, runner.cell)).chain(missing).collect())
    }
}

impl Drop for Harness {
    fn drop(&mut self) {
        self.engines.values_mut().for_each(|engine| engine.shut_down());
    }
}

/// Half of Storm's peak rate, in records a second. A run without Storm uses our own peak rate.
fn half_of_peak(row: &Row, peak_row: &str, results: &Results) -> Result<f64> {
    let peer = if results.cell(peak_row, Entrant::Storm).is_some() {
        Entrant::Storm
    } else {
        Entrant::StormNode
    };
    let peak = results.median(peak_row, peer, Metric::MillionsPerSec).filter(|peak| *peak > 0.0);
    let peak =
        peak.with_context(|| format!("{peak_row} gave no peak rate for {}", peer.title()))?;
    Ok((peak * 1e6 / input::fan_out(row.job.workload) as f64 / 2.0).ceil())
}
