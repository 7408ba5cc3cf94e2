//! The ratios that the project aims for, each between two engines of one row.

use serde::Serialize;

use crate::pipelines::{self, NEXMARK};
use crate::results::Metric::{
    self, ClusterMb, CpuSecsPerMillion, LostNodeSecs, MillionsPerSec, P99Ms,
};
use crate::results::Results;
use crate::rows::Entrant::{self, Base, DuckDb, Flink, Limit, Storm, Timely};
use crate::rows::{JAVA_PEAK, PEAK};

#[derive(Clone, Copy)]
pub struct Measure {
    pub title: &'static str,
    pub row: &'static str,
    pub metric: Metric,
    /// The target for our figure over each peer's: at least this for a rate, and otherwise at most.
    pub targets: &'static [(Entrant, f64)],
}

pub const MEASURES: &[Measure] = &[
    measure("YAML job on JSON", "yaml-json", MillionsPerSec, &[(Flink, 4.0)]),
    measure("YAML job on JSON, CPU time", "yaml-json", CpuSecsPerMillion, &[(DuckDb, 1.0)]),
    measure("YAML job on CSV", "yaml-csv", MillionsPerSec, &[(Flink, 4.0)]),
    measure("YAML job on CSV, CPU time", "yaml-csv", CpuSecsPerMillion, &[(DuckDb, 1.0)]),
    measure("JSON to Parquet", "yaml-parquet", MillionsPerSec, &[(DuckDb, 0.5)]),
    measure("Nexmark, geometric mean", NEXMARK, MillionsPerSec, &[(Flink, 4.0)]),
    measure("Identity, not acked", "identity", MillionsPerSec, &[(Flink, 1.0)]),
    measure(
        "Word count, acked",
        "wordcount-acked",
        MillionsPerSec,
        &[(Storm, 12.0), (Flink, 4.0), (Limit, 0.5)],
    ),
    measure("Word count, not acked", "wordcount", MillionsPerSec, &[(Timely, 1.0)]),
    measure("Two workers, acked", PEAK, MillionsPerSec, &[(Storm, 10.0), (Base, 0.7)]),
    measure("Keyed window, exactly-once", "orders-exact", MillionsPerSec, &[(Flink, 3.0)]),
    measure("Python bolt, acked", "python-acked", MillionsPerSec, &[(Storm, 2.0)]),
    measure("p99 latency, two workers", "latency", P99Ms, &[(Storm, 0.2)]),
    measure("Memory of three nodes", "memory", ClusterMb, &[(Storm, 0.1)]),
    measure("Recovery from a lost node", "recovery", LostNodeSecs, &[(Storm, 0.2)]),
    measure("Storm's jar, acked", "wordcount-acked-java", MillionsPerSec, &[(Storm, 2.5)]),
    measure("Storm's jar, two workers, acked", JAVA_PEAK, MillionsPerSec, &[(Storm, 2.5)]),
    measure("Storm's jar, not acked", "wordcount-java", MillionsPerSec, &[(Storm, 1.0)]),
    measure("Storm's jar, p99 latency", "latency-java", P99Ms, &[(Storm, 1.0)]),
];

const fn measure(
    title: &'static str,
    row: &'static str,
    metric: Metric,
    targets: &'static [(Entrant, f64)],
) -> Measure {
    Measure { title, row, metric, targets }
}

pub fn has(row: &str) -> bool {
    pipelines::has(row) || MEASURES.iter().any(|measure| measure.row == row)
}

/// What a peer is called beside a target.
pub fn title(row: &str, peer: Entrant) -> &'static str {
    match (peer, pipelines::has(row)) {
        (Base, false) => "our one worker",
        (Flink, true) => "Flink SQL",
        _ => peer.title(),
    }
}

#[derive(Serialize)]
pub struct Verdict {
    pub measure: &'static str,
    pub row: &'static str,
    pub metric: Metric,
    pub peer: Entrant,
    pub target: f64,
    /// The ratio and `met` are `None` unless both engines were measured and verified.
    pub ratio: Option<f64>,
    pub met: Option<bool>,
}

pub fn judge(results: &Results) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    let mut measures = MEASURES.to_vec();
    if let Some(row) = pipelines::worst_query(results) {
        let mean = measures.iter().position(|it| it.row == NEXMARK).expect("it is listed");
        let worst = measure("Nexmark, our worst query", row, MillionsPerSec, &[(Flink, 1.0)]);
        measures.insert(mean + 1, worst);
    }
    for Measure { title, row, metric, targets } in measures {
        for &(peer, target) in targets {
            let ratio = results.ratio(row, peer, metric);
            let met =
                ratio.map(|it| if metric.more_is_better() { it >= target } else { it <= target });
            verdicts.push(Verdict { measure: title, row, metric, peer, target, ratio, met });
        }
    }
    verdicts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::Cell;

    #[test]
    fn every_target_has_a_row_that_runs_its_peer() {
        let rows = crate::rows::all();
        for Verdict { row, peer, .. } in judge(&Results::default()) {
            let jobs = rows.iter().map(|it| (it.name(), &it.peers[..]));
            let mut all = jobs.chain(pipelines::ALL.iter().map(|it| (it.name, it.peers)));
            let runs_peer = all.any(|(name, peers)| name == row && peers.contains(&peer));
            assert!(runs_peer || row == NEXMARK, "{row}");
        }
    }

    #[test]
    fn a_rate_must_be_higher_and_a_time_lower_and_a_failed_cell_gives_no_verdict() {
        let met = |row: &str, metric, ours, error: Option<&str>| {
            let cell = |value, error| Cell {
                samples: [(metric, vec![value])].into(),
                error,
                ..Cell::default()
            };
            let cells =
                [(Entrant::StormNode, cell(ours, None)), (Storm, cell(1.0, error.map(Into::into)))];
            let results =
                Results { rows: [(row.into(), cells.into())].into(), ..Results::default() };
            judge(&results).iter().find(|it| it.row == row).unwrap().met
        };
        assert_eq!(met("python-acked", MillionsPerSec, 2.1, None), Some(true));
        assert_eq!(met("python-acked", MillionsPerSec, 1.9, None), Some(false));
        assert_eq!(met("latency", P99Ms, 0.1, None), Some(true));
        assert_eq!(met("latency", P99Ms, 0.3, None), Some(false));
        assert_eq!(met("latency", P99Ms, 0.1, Some("3 tuples failed")), None);
    }
}
