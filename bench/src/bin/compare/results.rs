//! What a run has measured, lap by lap. It is stored as JSON, and all else is drawn from it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::rows::Entrant;

#[derive(Default, Serialize, Deserialize)]
pub struct Results {
    pub machine: String,
    /// The name and version of each engine that ran.
    pub engines: BTreeMap<Entrant, String>,
    pub rows: BTreeMap<String, BTreeMap<Entrant, Cell>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Metric {
    /// Millions of tuples a second, at the last stage.
    MillionsPerSec,
    /// The CPU seconds of all the engine's processes for a million tuples.
    CpuSecsPerMillion,
    /// Peak resident size, summed over the workers and their children.
    WorkersMb,
    /// Peak resident size, summed over the workers, their children and the daemons.
    ClusterMb,
    /// What all else on the machine used during a lap, the paused engines too.
    OtherCores,
    WarmUpSecs,
    OfferedPerSec,
    /// The share of the offered rate that got through. Under one, the engine fell behind, and its
    /// latencies grow with the length of a lap.
    ShareOfOffered,
    P50Ms,
    P99Ms,
    P999Ms,
    ClusterStartSecs,
    FirstTupleSecs,
    LostWorkerSecs,
    LostNodeSecs,
}

/// One engine in one row.
#[derive(Default, Serialize, Deserialize)]
pub struct Cell {
    /// The Unix time at which its run began.
    pub run: u64,
    pub settings: Vec<String>,
    pub samples: BTreeMap<Metric, Vec<f64>>,
    /// How many tuples were checked.
    pub verified: u64,
    /// Why the engine failed in this row. The samples then count for nothing.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Summary {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

impl Cell {
    pub fn record(&mut self, metric: Metric, value: f64) {
        self.samples.entry(metric).or_default().push(value);
    }

    pub fn summary(&self, metric: Metric) -> Option<Summary> {
        let samples = self.samples.get(&metric).filter(|_| self.error.is_none())?;
        let low = samples.iter().copied().reduce(f64::min)?;
        let high = samples.iter().copied().reduce(f64::max)?;
        Some(Summary { median: storm_bench::median(samples.iter().copied()), low, high })
    }
}

impl Results {
    /// Adds cells to a row. It keeps the row's other cells, unless they were offered another rate.
    pub fn merge(&mut self, row: &str, cells: BTreeMap<Entrant, Cell>) {
        let offered = |cell: &Cell| cell.summary(Metric::OfferedPerSec).map(|it| it.median);
        let row = self.rows.entry(row.into()).or_default();
        if let Some(rate) = cells.values().find_map(offered) {
            row.retain(|_, cell| offered(cell) == Some(rate));
        }
        row.extend(cells);
    }

    /// Whether the peer took turns with us in one run.
    pub fn is_interleaved(&self, row: &str, peer: Entrant) -> bool {
        let run = |entrant| self.cell(row, entrant).map(|cell| cell.run);
        run(peer).zip(run(Entrant::StormNode)).is_none_or(|(theirs, ours)| theirs == ours)
    }

    pub fn cell(&self, row: &str, entrant: Entrant) -> Option<&Cell> {
        self.rows.get(row)?.get(&entrant)
    }

    pub fn median(&self, row: &str, entrant: Entrant, metric: Metric) -> Option<f64> {
        Some(self.cell(row, entrant)?.summary(metric)?.median)
    }

    /// Our median over the peer's.
    pub fn ratio(&self, row: &str, peer: Entrant, metric: Metric) -> Option<f64> {
        Some(self.median(row, Entrant::StormNode, metric)? / self.median(row, peer, metric)?)
    }
}

impl Metric {
    pub fn unit(self) -> &'static str {
        match self {
            Self::MillionsPerSec => "M/s",
            Self::ShareOfOffered => "of 1",
            Self::CpuSecsPerMillion => "µs",
            Self::OtherCores => "cores",
            Self::OfferedPerSec => "a second",
            Self::WorkersMb | Self::ClusterMb => "MB",
            Self::P50Ms | Self::P99Ms | Self::P999Ms => "ms",
            _ => "s",
        }
    }

    pub fn more_is_better(self) -> bool {
        self == Self::MillionsPerSec
    }
}

/// Writes three significant digits, or all that are before the point.
pub fn figure(value: f64) -> String {
    let decimals = if value > 0.0 { (2.0 - value.log10().floor()).clamp(0.0, 4.0) } else { 0.0 };
    format!("{value:.*}", decimals as usize)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rows::Entrant::{Storm, StormNode};

    fn cell(run: u64, metric: Metric, samples: &[f64]) -> Cell {
        Cell { run, samples: [(metric, samples.into())].into(), ..Cell::default() }
    }

    #[test]
    fn one_wild_lap_widens_the_range_and_leaves_the_median() {
        let summary = cell(1, Metric::P99Ms, &[3.0, 90.0, 2.0]).summary(Metric::P99Ms).unwrap();
        assert_eq!((summary.low, summary.median, summary.high), (2.0, 3.0, 90.0));
        assert_eq!([0.01234, 1.234, 1234.5, 0.0].map(figure), ["0.0123", "1.23", "1234", "0"]);
    }

    #[test]
    fn a_peer_outlasts_our_rerun_with_a_mark_unless_the_offered_rate_has_changed() {
        let (mut results, at) =
            (Results::default(), |run, it| cell(run, Metric::OfferedPerSec, &[it]));
        results.merge("row", [(StormNode, at(1, 5.0)), (Storm, at(1, 5.0))].into());
        assert!(results.is_interleaved("row", Storm));
        results.merge("row", [(StormNode, at(2, 5.0))].into());
        assert!(!results.is_interleaved("row", Storm));
        results.merge("row", [(StormNode, at(3, 6.0))].into());
        assert!(results.cell("row", Storm).is_none());
    }
}
