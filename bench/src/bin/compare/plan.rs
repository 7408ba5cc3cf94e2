//! Which rows and engines a run has, in what order and for how long.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};

use crate::laps::Pace;
use crate::pipelines::{self, Pipeline};
use crate::rows::{self, Entrant, Kind, Row};
use crate::targets;

/// Rows in which Storm and Flink run only if there is time, with the most telling first.
const EXTRAS: [&str; 7] = [
    "identity-acked",
    "orders-acked",
    "hotkey-acked",
    "wordcount-acked-2-tls",
    "identity-acked-2",
    "identity-acked-2-local",
    "wordcount-exact",
];
/// The longest that a row takes with the default laps: for storm-node, and for each JVM with its
/// start.
const OUR_TIME: Duration = Duration::from_secs(10);
const JVM_TIME: Duration = Duration::from_secs(90);

#[derive(Args)]
pub struct Plan {
    /// Names of rows, each with at most one `*`, or `targets` [default: all]
    rows: Vec<String>,
    /// Run only these engines
    #[arg(long, value_delimiter = ',')]
    engines: Vec<Entrant>,
    /// Run each peer in every row that it can, however long that takes
    #[arg(long)]
    full: bool,
    /// To reach the pipelines within this time, leave Storm and Flink out of the last rows before
    /// them, which have no target
    #[arg(long, default_value_t = 36, conflicts_with = "full")]
    minutes: u16,
    /// [default: 5 for a rate or a latency with a target, otherwise and for a pipeline 3]
    #[arg(long, value_parser = value_parser!(u16).range(1..))]
    laps: Option<u16>,
    /// The timed part of a lap, which is halved in a row with no target and no JVM. Warm-ups grow
    /// with it
    #[arg(long, default_value_t = 2000, value_parser = value_parser!(u64).range(50..=20_000))]
    lap_ms: u64,
}

impl Plan {
    /// Gives the rows in the order of the run. The extras go last, and before them, rows that can
    /// share a cluster are kept together.
    pub fn rows(&self, is_measured: impl Fn(&str) -> bool) -> Result<Vec<Row>> {
        let mut rows = rows::select(&self.rows)?;
        for peak in Vec::from_iter(rows.iter().filter_map(Row::peak_row)) {
            if !is_measured(peak) && rows.iter().all(|row| row.name() != peak) {
                rows.splice(..0, rows::select(&[peak.into()])?);
            }
        }
        rows.sort_by_key(|row| {
            let entrants = self.entrants(row);
            let extra = EXTRAS.iter().position(|name| *name == row.name());
            let extra = extra.filter(|_| entrants.iter().any(|it| it.is_jvm()));
            let has_target = targets::has(row.name());
            let has_storm = entrants.contains(&Entrant::Storm);
            (extra, !has_target, !has_storm, row.job.encrypted, row.job.nodes)
        });
        Ok(rows)
    }

    pub fn entrants(&self, row: &Row) -> Vec<Entrant> {
        let is_extra = |it| self.full && !matches!(it, Entrant::Base | Entrant::DuckDb);
        self.chosen(|it| row.peers.contains(&it) || is_extra(it))
    }

    /// The pipelines of the run, each with its engines.
    pub fn pipelines(&self) -> Vec<(&'static Pipeline, Vec<Entrant>)> {
        let named = pipelines::ALL.iter().filter(|it| rows::is_named(it.name, &self.rows));
        let all = named.map(|it| (it, self.chosen(|peer| it.peers.contains(&peer))));
        all.filter(|(_, entrants)| !entrants.is_empty()).collect()
    }

    pub fn pipeline_pace(&self) -> Pace {
        Pace { laps: self.laps.map_or(3, usize::from), lap: Duration::from_millis(self.lap_ms) }
    }

    fn chosen(&self, is_peer: impl Fn(Entrant) -> bool) -> Vec<Entrant> {
        let is_chosen = |it: &Entrant| {
            let engine = if *it == Entrant::Base { Entrant::StormNode } else { *it };
            self.engines.is_empty() || self.engines.contains(&engine)
        };
        let all = Entrant::value_variants().iter().copied();
        all.filter(|it| (*it == Entrant::StormNode || is_peer(*it)) && is_chosen(it)).collect()
    }

    pub fn has_time_for_peers(&self, row: &Row, elapsed: Duration, later_rows: usize) -> bool {
        let jvms = self.entrants(row).iter().filter(|it| it.is_jvm()).count() as u32;
        let end = elapsed + JVM_TIME * jvms + OUR_TIME * (later_rows as u32 + 1);
        let may_be_left_out = jvms > 0 && !self.full && EXTRAS.contains(&row.name());
        !may_be_left_out || end <= Duration::from_mins(self.minutes.into())
    }

    pub fn pace(&self, row: &Row, entrants: &[Entrant]) -> Pace {
        let has_target = targets::has(row.name());
        let is_close = has_target && matches!(row.kind, Kind::Throughput | Kind::Latency);
        let is_long = has_target || entrants.iter().any(|it| it.is_jvm());
        Pace {
            laps: self.laps.map_or(if is_close { 5 } else { 3 }, usize::from),
            lap: Duration::from_millis(if is_long { self.lap_ms } else { self.lap_ms / 2 }),
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::rows::{JAVA_PEAK, PEAK};

    fn plan(args: &[&str]) -> Plan {
        crate::Cli::parse_from([&["compare"], args].concat()).run.plan
    }

    #[test]
    fn a_late_run_drops_the_peers_of_its_last_rows_and_of_no_target() {
        let plan = plan(&[]);
        let late = Duration::from_mins(35);
        let rows = plan.rows(|_| false).unwrap();
        let (first, last) = rows.split_at(rows.len() - EXTRAS.len());
        assert!(first.iter().all(|row| plan.has_time_for_peers(row, late, 0)));
        for row in last {
            assert!(!targets::has(row.name()) && !plan.has_time_for_peers(row, late, 0));
            assert!(plan.has_time_for_peers(row, Duration::from_mins(28), EXTRAS.len()));
        }
    }

    #[test]
    fn the_peak_rate_is_measured_before_the_latency_unless_it_is_known() {
        let names = |args, knows_peak: bool| -> Vec<_> {
            plan(args).rows(|_| knows_peak).unwrap().into_iter().map(|row| row.job.name).collect()
        };
        assert_eq!(names(&["latency"], false), [PEAK, "latency"]);
        assert_eq!(names(&["latency-java"], false), [JAVA_PEAK, "latency-java"]);
        assert_eq!(names(&["latency"], true), ["latency"]);
        assert_eq!(names(&["latency", PEAK], true), [PEAK, "latency"]);
    }

    #[test]
    fn only_one_row_lets_senders_fold() {
        let folded = rows::all().into_iter().filter(|row| row.job.pre_aggregate);
        assert_eq!(Vec::from_iter(folded.map(|row| row.job.name)), ["hotkey-exact-2-folded"]);
    }
}
