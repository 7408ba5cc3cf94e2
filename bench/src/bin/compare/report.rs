//! The results as Markdown tables, ready for the manual, and as JSON.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::pipelines::{self, NEXMARK};
use crate::results::{Metric, Results, Summary, figure};
use crate::rows::Entrant::{self, Base, DuckDb, Flink, Limit, Storm, StormNode, Timely};
use crate::rows::{self, Kind, Row};
use crate::targets::{self, Verdict};

const TIMES: [(&str, &str, Metric); 14] = [
    ("Latency, p50", "latency", Metric::P50Ms),
    ("Latency, p99", "latency", Metric::P99Ms),
    ("Latency, p99.9", "latency", Metric::P999Ms),
    ("Offered rate that got through", "latency", Metric::ShareOfOffered),
    ("CPU time per word meanwhile", "latency", Metric::CpuSecsPerMillion),
    ("Latency of Storm's jar, p50", "latency-java", Metric::P50Ms),
    ("Latency of Storm's jar, p99", "latency-java", Metric::P99Ms),
    ("Latency of Storm's jar, p99.9", "latency-java", Metric::P999Ms),
    ("Start of a two-node cluster", "start-2", Metric::ClusterStartSecs),
    ("Cold start to first tuple, one worker", "start", Metric::FirstTupleSecs),
    ("Submit to first tuple, two workers", "start-2", Metric::FirstTupleSecs),
    ("Recovery from a lost worker", "recovery", Metric::LostWorkerSecs),
    ("Recovery from a lost node", "recovery", Metric::LostNodeSecs),
    ("Memory of three nodes under load", "memory", Metric::ClusterMb),
];

/// The samples, and beside them what the tables show.
pub fn json(results: &Results) -> Value {
    let mut json = json!(results);
    for (row, cells) in &results.rows {
        for (entrant, cell) in cells {
            let metrics = || cell.samples.keys().copied();
            let summaries: BTreeMap<_, _> = metrics().map(|it| (it, cell.summary(it))).collect();
            let ratios: BTreeMap<_, _> =
                metrics().map(|it| (it, results.ratio(row, *entrant, it))).collect();
            let shown = &mut json["rows"][row][json!(entrant).as_str().unwrap_or_default()];
            shown["summaries"] = json!(summaries);
            if *entrant != StormNode {
                shown["oursOverTheirs"] = json!(ratios);
            }
        }
    }
    json["targets"] = json!(targets::judge(results));
    json
}

pub fn markdown(results: &Results) -> String {
    let engines = results.engines.iter().filter(|(entrant, _)| !matches!(entrant, Base | Limit));
    let engines: Vec<_> = engines.map(|(_, version)| version.as_str()).collect();
    let sections = [
        format!("{}. {}.\n", results.machine, engines.join("; ")),
        verdicts(results),
        pipelines(results),
        throughput(results),
        times(results),
        notes(results),
        settings(results),
        failures(results),
    ];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

/// Writes a table without its empty columns, and nothing if it has no lines.
fn table(caption: &str, heads: &[&str], lines: &[Vec<String>]) -> String {
    if lines.is_empty() {
        return String::new();
    }
    let used = (0..heads.len()).filter(|at| lines.iter().any(|line| !line[*at].is_empty()));
    let used: Vec<_> = used.collect();
    let line = |cell: &dyn Fn(usize) -> String| {
        format!("|{}|\n", used.iter().map(|at| cell(*at)).collect::<Vec<_>>().join("|"))
    };
    let head = line(&|at| format!(" {} ", heads[at])) + &line(&|_| "---".into());
    let body: String = lines.iter().map(|cells| line(&|at| format!(" {} ", cells[at]))).collect();
    format!("{caption}\n\n{head}{body}")
}

fn verdicts(results: &Results) -> String {
    let line = |Verdict { measure, row, metric, peer, target, ratio, met }| {
        let value = |entrant| {
            let median = results.median(row, entrant, metric);
            median.map_or("none".into(), |median| format!("{} {}", figure(median), metric.unit()))
        };
        vec![
            measure.into(),
            value(StormNode),
            format!("{}: {}", targets::title(row, peer), value(peer)),
            ratio.map(|ratio| times_as(ratio) + mark(results, row, peer)).unwrap_or_default(),
            format!("{} {}", if metric.more_is_better() { "≥" } else { "≤" }, times_as(target)),
            met.map_or("not measured", |met| if met { "met" } else { "**missed**" }).into(),
        ]
    };
    let run = targets::judge(results).into_iter().filter(|it| results.rows.contains_key(it.row));
    table(
        "The targets. A ratio is ours over theirs, M/s is million tuples a second, and µs is\nCPU time for each.",
        &["Measure", "storm-node", "Against", "Ratio", "Target", "Verdict"],
        &run.map(line).collect::<Vec<_>>(),
    )
}

fn mark(results: &Results, row: &str, peer: Entrant) -> &'static str {
    if results.is_interleaved(row, peer) { "" } else { "†" }
}

/// What a reader needs to judge the figures by.
fn notes(results: &Results) -> String {
    let mut notes = String::new();
    let cells = results.rows.values().flat_map(|cells| cells.values());
    let others: Vec<_> =
        cells.filter_map(|it| Some(it.summary(Metric::OtherCores)?.median)).collect();
    if let Some(most) = others.iter().copied().reduce(f64::max) {
        notes += &format!(
            "Other processes, the paused engines among them, took {:.2} cores during a typical \
             figure's laps,\nand at most {most:.2}.\n",
            storm_bench::median(others)
        );
    }
    let mut rows = results.rows.iter();
    if rows.any(|(row, cells)| cells.keys().any(|peer| !results.is_interleaved(row, *peer))) {
        notes += "† The two figures are from different runs, so the engines did not take turns.\n";
    }
    notes
}

fn times_as(ratio: f64) -> String {
    let decimals = if ratio < 1.0 { 2 + usize::from(ratio < 0.095) } else { 1 };
    format!("{ratio:.decimals$}×")
}

/// The median, half the range as a share of it, and for a peer the ratio.
fn cell(results: &Results, row: &str, entrant: Entrant, metric: Metric) -> String {
    let Some(cell) = results.cell(row, entrant) else { return String::new() };
    let Some(Summary { median, low, high }) = cell.summary(metric) else { return "failed".into() };
    let mut text = figure(median);
    if high > low && median > 0.0 {
        text += &format!(" ±{:.0}%", (high - low) / median * 50.0);
    }
    if let Some(ratio) = results.ratio(row, entrant, metric).filter(|_| entrant != StormNode) {
        text += &format!(" ({}{})", times_as(ratio), mark(results, row, entrant));
    }
    text
}

fn pipelines(results: &Results) -> String {
    let line = |row: &str| {
        let rates =
            [StormNode, Flink, DuckDb].map(|it| cell(results, row, it, Metric::MillionsPerSec));
        let times =
            [StormNode, Flink, DuckDb].map(|it| cell(results, row, it, Metric::CpuSecsPerMillion));
        let title =
            if row == NEXMARK { "Nexmark's geometric mean".into() } else { format!("`{row}`") };
        [title].into_iter().chain(rates).chain(times).collect()
    };
    let rows = pipelines::ALL.iter().map(|it| it.name).chain([NEXMARK]);
    table(
        "Pipelines, in million records a second and then in µs of CPU time for a record: the median \
         lap, half the\nrange of the laps, and in brackets ours over theirs.",
        &[
            "Row",
            "storm-node",
            "Flink SQL",
            "DuckDB",
            "storm-node, µs",
            "Flink SQL, µs",
            "DuckDB, µs",
        ],
        &rows.filter(|row| results.rows.contains_key(*row)).map(line).collect::<Vec<_>>(),
    )
}

fn throughput(results: &Results) -> String {
    let line = |row: Row| {
        let name = row.name();
        let present = |entrant: &&Entrant| results.cell(name, **entrant).is_some();
        let rate = |entrant| cell(results, name, entrant, Metric::MillionsPerSec);
        let title = |entrant: Entrant| match row.base {
            Some(base) if entrant == Base => format!("`{base}`"),
            _ => entrant.title().into(),
        };
        let others = [Timely, Limit, Base].iter().filter(present);
        let others: Vec<_> = others.map(|it| format!("{} {}", title(*it), rate(*it))).collect();
        let each = |metric| {
            let entrants = [StormNode, Storm, Flink, Timely, Limit, Base].iter().filter(present);
            let medians =
                entrants.map(|it| results.median(name, *it, metric).map_or("-".into(), figure));
            medians.collect::<Vec<_>>().join(" / ")
        };
        vec![
            format!("`{name}`"),
            rate(StormNode),
            rate(Storm),
            rate(Flink),
            others.join("; "),
            each(Metric::CpuSecsPerMillion),
            each(Metric::WorkersMb),
        ]
    };
    let rows =
        rows::all().into_iter().filter(|row| matches!(row.kind, Kind::Throughput | Kind::Memory));
    table(
        "Million tuples a second: the median lap, half the range of the laps, and in brackets ours \
         over\ntheirs. The last two columns have the row's engines in the same order.",
        &["Row", "storm-node", "Storm", "Flink", "Others", "CPU s per million", "Workers' peak MB"],
        &rows.filter(|row| results.rows.contains_key(row.name())).map(line).collect::<Vec<_>>(),
    )
}

fn times(results: &Results) -> String {
    let line = |(title, row, metric): (&str, &str, Metric)| {
        let cells = [StormNode, Storm, Flink].map(|entrant| cell(results, row, entrant, metric));
        [format!("{title} ({})", metric.unit())].into_iter().chain(cells).collect()
    };
    let offered = results.median("latency", StormNode, Metric::OfferedPerSec);
    let offered = offered.map(|rate| format!(" Latency is at {rate:.0} sentences a second."));
    let run = TIMES.into_iter().filter(|(_, row, _)| results.rows.contains_key(*row));
    table(
        &format!("Times and sizes.{}", offered.unwrap_or_default()),
        &["Measure", "storm-node", "Storm", "Flink"],
        &run.map(line).collect::<Vec<_>>(),
    )
}

/// Writes the table of the peers' settings. Settings that hold in the same rows share a line.
fn settings(results: &Results) -> String {
    let mut lines = Vec::new();
    for (entrant, in_pipelines) in [(Storm, false), (Flink, false), (Flink, true), (Timely, false)]
    {
        let own = results.rows.iter().filter_map(|(row, cells)| Some((row, cells.get(&entrant)?)));
        let own = own.filter(|(row, _)| pipelines::has(row) == in_pipelines && *row != NEXMARK);
        let own: Vec<_> = own.filter(|(_, cell)| cell.error.is_none()).collect();
        let mut groups = BTreeMap::<String, Vec<&str>>::new();
        for setting in own.iter().flat_map(|(_, cell)| &cell.settings) {
            let rows = |with: bool| -> Vec<_> {
                let rows = own.iter().filter(|(_, cell)| cell.settings.contains(setting) == with);
                rows.map(|(row, _)| format!("`{row}`")).collect()
            };
            let rows = match (rows(true), rows(false)) {
                (_, without) if without.is_empty() => "All".into(),
                (with, without) if without.len() < with.len() => {
                    format!("All but {}", without.join(", "))
                }
                (with, _) => with.join(", "),
            };
            let group = groups.entry(rows).or_default();
            if !group.contains(&setting.as_str()) {
                group.push(setting);
            }
        }
        let title = if in_pipelines { "Flink SQL" } else { entrant.title() };
        lines
            .extend(groups.into_iter().map(|(rows, all)| vec![title.into(), rows, all.join("; ")]));
    }
    table("What differs from each peer's defaults.", &["Engine", "Rows", "Settings"], &lines)
}

fn failures(results: &Results) -> String {
    let mut lines = Vec::new();
    for (row, cells) in &results.rows {
        for (entrant, error) in
            cells.iter().filter_map(|(it, cell)| Some((it, cell.error.as_ref()?)))
        {
            let error = error.lines().next().unwrap_or_default().replace('|', "\\|");
            lines.push(vec![format!("`{row}`"), entrant.title().into(), error]);
        }
    }
    table("These gave no figure.", &["Row", "Engine", "Failed in"], &lines)
}
