//! Topologies of built-ins that read an input to its end, beside Flink SQL and DuckDB.
//!
//! The YAML and the SQL are in `bench/orders` and `bench/nexmark`.

mod harness;
mod input;
mod peers;

pub use self::harness::{Harness, Inputs};
use self::input::Stream::{self, Auction, Bid, Person, Side};
use crate::results::{Cell, Metric, Results};
use crate::rows::Entrant::{self, DuckDb, Flink, StormNode};

/// The row that has the geometric means of Nexmark's queries.
pub const NEXMARK: &str = "nexmark";

#[derive(Clone, Copy, PartialEq)]
pub enum Input {
    Orders,
    Nexmark(&'static [Stream]),
}

pub struct Pipeline {
    /// The row's name. What follows its `-` names the YAML file and the SQL queries.
    pub name: &'static str,
    input: Input,
    /// The size of the input, as a multiple of `--events`.
    scale: f64,
    pub peers: &'static [Entrant],
    /// The format of the output.
    format: &'static str,
    /// The fields that name the output's folders.
    partitions: &'static [&'static str],
}

const fn orders(name: &'static str, peers: &'static [Entrant]) -> Pipeline {
    Pipeline { name, input: Input::Orders, scale: 4.0, peers, format: "json", partitions: &[] }
}

const fn query(name: &'static str, streams: &'static [Stream]) -> Pipeline {
    Pipeline { input: Input::Nexmark(streams), scale: 1.0, ..orders(name, &[Flink]) }
}

pub const ALL: &[Pipeline] = &[
    orders("yaml-json", &[Flink, DuckDb]),
    orders("yaml-csv", &[Flink, DuckDb]),
    Pipeline { format: "parquet", ..orders("yaml-parquet", &[DuckDb]) },
    query("nexmark-q0", &[Bid]),
    query("nexmark-q1", &[Bid]),
    query("nexmark-q2", &[Bid]),
    // People and auctions are 8% of the events.
    Pipeline { scale: 10.0, ..query("nexmark-q3", &[Person, Auction]) },
    query("nexmark-q4", &[Auction, Bid]),
    query("nexmark-q5", &[Bid]),
    query("nexmark-q6", &[Auction, Bid]),
    query("nexmark-q7", &[Bid]),
    Pipeline { scale: 10.0, ..query("nexmark-q8", &[Person, Auction]) },
    query("nexmark-q9", &[Auction, Bid]),
    Pipeline { format: "csv", partitions: &["dt", "hm"], ..query("nexmark-q10", &[Bid]) },
    query("nexmark-q11", &[Bid]),
    query("nexmark-q12", &[Bid]),
    query("nexmark-q13", &[Bid, Side]),
    query("nexmark-q14", &[Bid]),
    query("nexmark-q15", &[Bid]),
    query("nexmark-q16", &[Bid]),
    query("nexmark-q17", &[Bid]),
    query("nexmark-q18", &[Bid]),
    query("nexmark-q19", &[Bid]),
    query("nexmark-q20", &[Auction, Bid]),
    query("nexmark-q21", &[Bid]),
    query("nexmark-q22", &[Bid]),
    // It writes over a kilobyte for each event.
    Pipeline { scale: 0.5, ..query("nexmark-q23", &[Person, Auction, Bid]) },
];

impl Pipeline {
    /// The folder in `bench` that has its YAML and its SQL.
    fn folder(&self) -> &'static str {
        if self.input == Input::Orders { "orders" } else { NEXMARK }
    }

    fn query(&self) -> &'static str {
        self.name.split_once('-').map_or(self.name, |(_, query)| query)
    }

    /// Whether an engine's output is complete. Flink drops the windows of processing time that are
    /// open when its input ends.
    fn can_verify(&self, entrant: Entrant) -> bool {
        (self.name, entrant) != ("nexmark-q12", Flink)
    }
}

/// Whether a row is that of a pipeline, or [`NEXMARK`].
pub fn has(row: &str) -> bool {
    row == NEXMARK || ALL.iter().any(|it| it.name == row)
}

fn queries() -> impl Iterator<Item = &'static str> {
    ALL.iter().filter(|it| it.folder() == NEXMARK).map(|it| it.name)
}

/// The query of Nexmark in which we do worst beside Flink, once all have a figure.
pub fn worst_query(results: &Results) -> Option<&'static str> {
    let ratios = queries().map(|it| Some((results.ratio(it, Flink, Metric::MillionsPerSec)?, it)));
    let ratios: Vec<_> = ratios.collect::<Option<_>>()?;
    ratios.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, query)| query)
}

/// Works out the row [`NEXMARK`] anew. An engine is in it only if every query has its figure.
pub fn summarise(results: &mut Results) {
    let summary = |entrant| {
        let mut cell = Cell::default();
        for metric in [Metric::MillionsPerSec, Metric::CpuSecsPerMillion] {
            let logarithms = queries().map(|it| Some(results.median(it, entrant, metric)?.ln()));
            let sum = logarithms.sum::<Option<f64>>()?;
            cell.record(metric, (sum / queries().count() as f64).exp());
        }
        // The two cells differ in their run if those of any query do.
        cell.run = queries().any(|it| !results.is_interleaved(it, entrant)).into();
        Some((entrant, cell))
    };
    let cells: Vec<_> = [StormNode, Flink].into_iter().filter_map(summary).collect();
    results.rows.remove(NEXMARK);
    if !cells.is_empty() {
        results.merge(NEXMARK, cells.into_iter().collect());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nexmark_has_a_mean_and_a_worst_query_only_once_every_query_has_its_figures() {
        let cell = |rate| {
            let samples = [Metric::MillionsPerSec, Metric::CpuSecsPerMillion];
            Cell { samples: samples.map(|it| (it, vec![rate])).into(), ..Cell::default() }
        };
        let mut results = Results::default();
        for query in queries() {
            assert!(!results.rows.contains_key(NEXMARK) && worst_query(&results).is_none());
            let ours = match query {
                "nexmark-q1" => 1.0,
                "nexmark-q2" => 16.0,
                _ => 4.0,
            };
            results.merge(query, [(StormNode, cell(ours)), (Flink, cell(2.0))].into());
            summarise(&mut results);
        }
        let mean = results.ratio(NEXMARK, Flink, Metric::MillionsPerSec).unwrap();
        assert!((mean - 2.0).abs() < 1e-9, "{mean}");
        assert_eq!(worst_query(&results), Some("nexmark-q1"));
    }
}
