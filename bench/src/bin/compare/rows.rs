//! What is measured: every row, with its job and its engines.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use self::Entrant::{Base, Flink, Limit, Storm, Timely};
use crate::input::Input;
use crate::protocol::{Guarantee, Job, Workload};
use crate::{pipelines, targets};

/// The rows in which the latency rows find the peak rate.
pub const PEAK: &str = "wordcount-acked-2";
pub const JAVA_PEAK: &str = "wordcount-acked-2-java";

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Entrant {
    StormNode,
    /// storm-node on the plainer job that a row is compared with.
    #[value(hide = true)]
    Base,
    Limit,
    Timely,
    Flink,
    Storm,
    /// It runs only pipelines.
    #[serde(rename = "duckdb")]
    #[value(name = "duckdb")]
    DuckDb,
}

impl Entrant {
    pub fn is_jvm(self) -> bool {
        matches!(self, Flink | Storm)
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::StormNode => "storm-node",
            Base => "base",
            Limit => "no framework",
            Timely => "timely",
            Flink => "Flink",
            Storm => "Storm",
            Self::DuckDb => "DuckDB",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Throughput,
    /// Throughput on daemons that have run nothing else, since their peak memory counts.
    Memory,
    Latency,
    Start,
    Recovery,
}

pub struct Row {
    pub kind: Kind,
    /// The job, which has the row's name. Its paths are filled in for each entrant.
    pub job: Job,
    pub input: Input,
    pub topologies: usize,
    /// The engines that run beside storm-node by default.
    pub peers: Vec<Entrant>,
    /// The row whose job `Base` runs.
    pub base: Option<&'static str>,
}

/// Every row, in the order of the report.
pub fn all() -> Vec<Row> {
    let mut rows = vec![
        row("identity", &[Storm, Flink]),
        row("identity-acked", &[Storm]),
        row("identity-2", &[]),
        row("identity-acked-2", &[Storm]),
        row("identity-acked-2-local", &[Storm]),
        row("identity-acked-2-tls", &[]),
        row("wordcount", &[Storm, Flink, Timely, Limit]),
        row("wordcount-acked", &[Storm, Flink, Limit]),
        row("wordcount-exact", &[Flink]),
        row("wordcount-2", &[]),
        row(PEAK, &[Storm]).against("wordcount-acked"),
        row("wordcount-acked-2-tls", &[Storm]),
        row("wordcount-java", &[Storm]),
        row("wordcount-acked-java", &[Storm]),
        row(JAVA_PEAK, &[Storm]),
        row("orders", &[]),
        row("orders-acked", &[Storm]),
        row("orders-exact", &[Flink]),
        row("orders-2", &[]),
        row("orders-acked-2", &[]),
        row("orders-exact-2", &[]),
        row("orders-acked-2-tls", &[]),
        row("hotkey", &[]),
        row("hotkey-acked", &[Storm, Flink]),
        row("hotkey-2", &[]),
        row("hotkey-acked-2", &[]),
        row("hotkey-acked-2-tls", &[]),
        row("hotkey-exact-2", &[]),
        row("hotkey-exact-2-folded", &[]).against("hotkey-exact-2"),
        row("python", &[]),
        row("python-acked", &[Storm]),
        row("python-2", &[]),
        row("python-acked-2", &[]),
        row("python-acked-2-tls", &[]),
    ];
    let like = |name: &str, kind, like: &str, peers: &[Entrant]| {
        let row = row(like, peers);
        Row { kind, job: Job { name: name.into(), ..row.job }, ..row }
    };
    let grown =
        |name| like(name, Kind::Throughput, "wordcount-acked", &[]).against("wordcount-acked");
    let on_three_nodes =
        |row: Row| Row { job: Job { workers: 3, nodes: 3, parallelism: 3, ..row.job }, ..row };
    let mut executors = grown("growth-executors");
    let mut topologies = grown("growth-topologies");
    executors.job.parallelism *= 10;
    topologies.topologies = 10;
    topologies.job.nodes = 3;
    let mut recovery = on_three_nodes(like("recovery", Kind::Recovery, PEAK, &[Storm]));
    recovery.job.workload = Workload::Probe;
    rows.extend([
        Row { input: Input::ManySentences, ..grown("growth-input") },
        executors,
        topologies,
        on_three_nodes(like("memory", Kind::Memory, PEAK, &[Storm])),
        like("latency", Kind::Latency, PEAK, &[Storm]),
        like("latency-java", Kind::Latency, JAVA_PEAK, &[Storm]),
        like("start", Kind::Start, "wordcount-acked", &[Flink]),
        like("start-2", Kind::Start, PEAK, &[Storm]),
        recovery,
    ]);
    rows
}

/// Makes a row from its name, which has the workload and then how the job differs from one worker
/// with no acks.
fn row(name: &str, peers: &[Entrant]) -> Row {
    let has = |part| name.split('-').any(|own| own == part);
    let (workload, input) = match name.split('-').next() {
        Some("identity") => (Workload::Identity, Input::Sentences),
        Some("orders") => (Workload::Orders, Input::Orders),
        Some("python") => (Workload::Python, Input::Sentences),
        Some("hotkey") => (Workload::WordCount, Input::HotSentences),
        _ => (Workload::WordCount, Input::Sentences),
    };
    let (workers, nodes) = if has("2") { (2, 2) } else { (1, 0) };
    let job = Job {
        name: name.into(),
        workload,
        guarantee: match (has("acked"), has("exact")) {
            (true, _) => Guarantee::AtLeastOnce,
            (_, true) => Guarantee::ExactlyOnce,
            _ => Guarantee::AtMostOnce,
        },
        workers,
        nodes,
        encrypted: has("tls"),
        // With one spout, local-or-shuffle would leave the second worker idle.
        spouts: if workload == Workload::Identity { workers } else { 1 },
        parallelism: 2,
        local_shuffle: has("local"),
        pre_aggregate: has("folded"),
        storm_jar: has("java"),
        rate: None,
        records: None,
        input: Default::default(),
        command: Vec::new(),
        dir: Default::default(),
    };
    Row { kind: Kind::Throughput, job, input, topologies: 1, peers: peers.into(), base: None }
}

impl Row {
    pub fn name(&self) -> &str {
        &self.job.name
    }

    /// The row whose peak rate sets this one's rate, if it has one.
    pub fn peak_row(&self) -> Option<&'static str> {
        (self.kind == Kind::Latency).then_some(if self.job.storm_jar { JAVA_PEAK } else { PEAK })
    }

    pub fn base_row(&self) -> Option<Self> {
        self.base.map(|name| row(name, &[]))
    }

    fn against(mut self, base: &'static str) -> Self {
        self.peers.push(Base);
        Self { base: Some(base), ..self }
    }
}

/// Whether one of the patterns names a row, or there is none. `targets` names those with a target.
pub fn is_named(row: &str, patterns: &[String]) -> bool {
    let fits = |pattern: &String| match pattern.split_once('*') {
        Some((head, tail)) => row.starts_with(head) && row.ends_with(tail),
        None => pattern == row || (pattern == "targets" && targets::has(row)),
    };
    patterns.is_empty() || patterns.iter().any(fits)
}

/// The rows that the patterns name, without those of pipelines.
pub fn select(patterns: &[String]) -> Result<Vec<Row>> {
    let mut rows = all();
    for pattern in patterns {
        let mut names = rows.iter().map(Row::name).chain(pipelines::ALL.iter().map(|it| it.name));
        let known = names.any(|name| is_named(name, std::slice::from_ref(pattern)));
        ensure!(known, "no row is named {pattern:?}: `list` gives their names");
    }
    rows.retain(|row| is_named(row.name(), patterns));
    Ok(rows)
}
