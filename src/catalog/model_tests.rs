//! Random graphs of the built-ins give what a naive batch model does, however their input is
//! partitioned, ordered and paced, and whatever fails once on the way.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;
use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;
use storm_runtime::internal::{reports, with_spec};
use storm_runtime::testing::TopologyHarness;
use storm_runtime::{Bolt, Collector, Emit, Error, Held, OwnedTuple, Result, Timestamp, Tuple};
use storm_topology::yaml;

/// Times are seconds after this one.
const START: i64 = 1_774_396_800;
const LATENESS: i64 = 7;
/// The key of the rows that move an endless input's time past all the others.
const PUSHER: &str = "z";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    key: String,
    at: i64,
    x: i64,
}

/// A topology under construction. Each of its streams has the fields of a [`Row`].
struct Graph {
    random: Rng,
    folder: PathBuf,
    is_finite: bool,
    spouts: String,
    bolts: String,
    ids: Vec<String>,
    /// The lines that each file is yet to be given, the last first.
    files: Vec<(PathBuf, Vec<String>)>,
}

/// A component's id, and all that the model has it emit.
type Stream = (String, Vec<Row>);

impl Graph {
    fn id(&mut self, kind: &str) -> String {
        self.ids.push(format!("{kind}{}", self.ids.len()));
        self.ids[self.ids.len() - 1].clone()
    }

    fn bolt(&mut self, kind: &str, input: &str, with: &str, more: &str) -> String {
        let id = self.id(kind);
        let tasks = self.random.u32(1..=3);
        let line = format!("id: {id}, kind: {kind}, input: {input}, parallelism: {tasks}");
        writeln!(self.bolts, "- {{ {line}, with: {{ {with} }}, {more} }}").unwrap();
        id
    }

    fn timed(&self) -> String {
        let lateness =
            if self.is_finite { String::new() } else { format!("lateness: {LATENESS},") };
        format!("by: [key], time: at, {lateness}")
    }

    fn source(&mut self) -> Stream {
        let id = self.id("file");
        let mut all = Vec::new();
        for partition in 0..self.random.u32(1..=3) {
            let mut now = self.random.i64(0..60);
            let mut rows = Vec::new();
            for _ in 0..self.random.u32(5..60) {
                now += self.random.i64(0..6);
                let key = ["a", "a", "b", "c"][self.random.usize(..4)].into();
                let at = now - self.random.i64(0..=LATENESS);
                rows.push(Row { key, at, x: self.random.i64(1..100) });
            }
            all.extend(rows.clone());
            match self.is_finite {
                true => self.random.shuffle(&mut rows),
                false => {
                    rows.extend((10..70).map(|n| Row { key: PUSHER.into(), at: n * 60, x: 1 }))
                }
            }
            let line = |Row { key, at, x }: &Row| {
                format!(
                    "{{\"key\":\"{key}\",\"at\":{},\"x\":{x},\"in\":\"{id}-{partition}\"}}\n",
                    START + at
                )
            };
            let path = self.folder.join(format!("{id}-{partition}.log"));
            self.files.push((path, rows.iter().rev().map(line).collect()));
        }
        let path = self.folder.join(format!("{id}-*.log"));
        let with = format!("path: {path:?}, follow: {}", !self.is_finite);
        let head = format!("id: {id}, kind: file, parallelism: {}", self.random.u32(1..=2));
        let types = "types: { at: timestamp }";
        let outputs = "outputs: [key, at, x]";
        if self.random.bool() {
            let with = format!("{with}, format: jsonl, {types}");
            writeln!(self.spouts, "- {{ {head}, with: {{ {with} }}, {outputs} }}").unwrap();
            return (id, all);
        }
        writeln!(self.spouts, "- {{ {head}, with: {{ {with} }} }}").unwrap();
        let lines =
            if self.random.bool() { self.bolt("filter", &id, "when: 'true'", "") } else { id };
        (self.bolt("parse", &lines, &format!("format: json, {types}"), outputs), all)
    }

    fn stage(&mut self, (input, mut rows): Stream) -> Stream {
        match self.random.u8(..6) {
            0 => {
                rows.retain(|row| row.x % 3 != 0);
                (self.bolt("filter", &input, "when: x % 3 != 0 || key == 'z'", ""), rows)
            }
            1 => {
                let by = self.random.i64(-300..300);
                rows.iter_mut().for_each(|row| row.at += by);
                let set = format!("set: {{ at: \"at + duration('{by}s')\" }}");
                (self.bolt("map", &input, &set, ""), rows)
            }
            2 => (self.bolt("shell", &input, "command: [flaky]", "outputs: [key, at, x]"), rows),
            3 => self.join((input, rows)),
            _ => self.window((input, rows)),
        }
    }

    fn join(&mut self, (left, lefts): Stream) -> Stream {
        let (right, rights) = self.source();
        let span = self.random.i64(1..12);
        let tumbles = self.random.bool();
        let takes_right_time = self.random.bool();
        let mut pairs = Vec::new();
        for (a, b) in lefts.iter().flat_map(|a| rights.iter().map(move |b| (a, b))) {
            let is_near = match tumbles {
                true => (START + a.at) / span == (START + b.at) / span,
                false => (a.at - b.at).abs() <= span,
            };
            if a.key == b.key && is_near {
                let at = if takes_right_time { b.at } else { a.at };
                pairs.push(Row { key: a.key.clone(), at, x: a.x + b.x });
            }
        }
        let reach = if tumbles { "size" } else { "within" };
        let with = format!("{} left: {left}, {reach}: {span}", self.timed());
        let join = self.bolt("join", &format!("[{left}, {right}]"), &with, "");
        let at = if takes_right_time { format!("{right}_at") } else { "at".into() };
        let with = format!("keep: [key], set: {{ at: {at}, x: x + {right}_x }}");
        (self.bolt("map", &join, &with, ""), pairs)
    }

    fn window(&mut self, (input, mut rows): Stream) -> Stream {
        let size = self.random.i64(2..20);
        let mut sums = BTreeMap::<(String, i64), i64>::new();
        let shape = if self.random.u8(..3) == 0 {
            rows.sort();
            for session in rows.chunk_by(|a, b| a.key == b.key && b.at - a.at < size) {
                let sum = session.iter().map(|row| row.x).sum();
                sums.insert((session[0].key.clone(), session[0].at), sum);
            }
            format!("gap: {size}")
        } else {
            let slide =
                if self.random.bool() { size } else { self.random.i64(size / 3 + 1..=size) };
            for row in &rows {
                let ends = (row.at + 1..=row.at + size).filter(|end| (START + end) % slide == 0);
                ends.for_each(|end| {
                    *sums.entry((row.key.clone(), end - size)).or_default() += row.x
                });
            }
            format!("size: {size}, slide: {slide}")
        };
        let with = format!("{} {shape}, aggregates: {{ x: sum(x) }}", self.timed());
        let window = self.bolt("window", &input, &with, "");
        let map = self.bolt("map", &window, "keep: [key], set: { at: window_start, x: x }", "");
        (map, sums.into_iter().map(|((key, at), x)| Row { key, at, x }).collect())
    }

    /// Appends some of its lines to each file, so that one may be far ahead of another.
    fn write(&mut self, at_most: usize) {
        for (path, lines) in &mut self.files {
            let count = if at_most == usize::MAX { at_most } else { self.random.usize(..=at_most) };
            let text: String = std::iter::from_fn(|| lines.pop()).take(count).collect();
            let file = std::fs::OpenOptions::new().create(true).append(true).open(path);
            file.unwrap().write_all(text.as_bytes()).unwrap();
        }
    }
}

/// Stands for a shell bolt: it answers later, and fails some tracked inputs the first time.
struct Flaky {
    fails: bool,
    failed: BTreeSet<String>,
    held: Vec<(OwnedTuple, Held)>,
}

impl Bolt for Flaky {
    fn open(&mut self, context: &storm_runtime::Context) -> Result<()> {
        context.tick_every(Duration::from_millis(30));
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let is_from_spout = input.source_component().starts_with("file");
        let is_chosen = self.fails && is_from_spout && input.get::<i64>("x")? % 5 == 0;
        if is_chosen && self.failed.insert(format!("{input:?}")) {
            return Err(Error::retry("once"));
        }
        self.held.push((input.to_owned(), out.hold()));
        Ok(())
    }

    fn tick(&mut self, out: &mut Collector) -> Result<()> {
        for (tuple, held) in self.held.drain(..) {
            out.emit_with(Emit::default().anchored_to(&held), &tuple);
            held.ack();
        }
        Ok(())
    }
}

fn written(folder: &Path) -> Vec<Row> {
    let parts = std::fs::read_dir(folder).into_iter().flatten().map(|it| it.unwrap().path());
    let texts = parts.filter(|it| it.is_file()).map(|it| std::fs::read_to_string(it).unwrap());
    let mut rows = Vec::new();
    for line in texts.collect::<String>().lines() {
        let row: serde_json::Value = serde_json::from_str(line).unwrap();
        let at = row["at"].as_str().unwrap().parse::<Timestamp>().unwrap();
        let key = row["key"].as_str().unwrap().into();
        rows.push(Row {
            key,
            at: at.unix_micros() / 1_000_000 - START,
            x: row["x"].as_i64().unwrap(),
        });
    }
    rows.retain(|row| row.key != PUSHER);
    rows.sort();
    rows
}

fn trial(seed: u64) {
    let folder = tempfile::tempdir().unwrap();
    let mut random = Rng::with_seed(seed);
    let is_exact = random.bool();
    let mut graph = Graph {
        is_finite: random.u8(..4) == 0,
        random,
        folder: folder.path().into(),
        spouts: String::new(),
        bolts: String::new(),
        ids: Vec::new(),
        files: Vec::new(),
    };
    let mut stream = graph.source();
    for _ in 0..graph.random.u8(..5) {
        stream = graph.stage(stream);
    }
    let (last, mut expected) = graph.window(stream);
    expected.sort();
    let out = folder.path().join("out");
    let guarantee = if is_exact { "exactly-once" } else { "at-least-once" };
    let text = format!(
        "name: model\nguarantee: {guarantee}\nconfig: {{ topology.key.groups: 8 }}\nspouts:\n{}\
         bolts:\n{}- {{ id: out, kind: file, input: {last}, with: {{ path: {out:?}, mode: parts }} }}",
        graph.spouts, graph.bolts
    );
    let loaded = super::load_posted(text.as_bytes(), &yaml::Options::default());
    let spec = loaded.unwrap_or_else(|report| panic!("seed {seed}: {report}\n{text}")).spec;
    let mut topology = super::build(&spec, None).unwrap();
    for id in graph.ids.iter().filter(|id| id.starts_with("shell")) {
        let fails = !is_exact;
        topology.bolt(id, move || Flaky { fails, failed: BTreeSet::new(), held: Vec::new() });
    }

    graph.write(if graph.is_finite { usize::MAX } else { 0 });
    let mut running = TopologyHarness::new(with_spec(topology, spec));
    let failure = graph.random.u8(..8);
    for round in 0..8 {
        graph.write(15);
        running.advance(Duration::from_millis(graph.random.u64(..600)));
        if is_exact && round == failure {
            running.roll_back();
        }
    }
    graph.write(usize::MAX);
    running.advance(Duration::from_secs(3));
    // Tasks that no file or tuple has reached must go idle first.
    for _ in 0..20 {
        if written(&out) != expected {
            running.advance(Duration::from_secs(10));
        }
    }
    for id in &graph.ids {
        let late: u64 = reports(&running, id).map(|report| report.stats.late).sum();
        assert_eq!(late, 0, "seed {seed}: {id} in\n{text}");
    }
    assert_eq!(written(&out), expected, "seed {seed}:\n{text}");
}

/// `MODEL_SEEDS` says how many graphs to try, and `MODEL_SEED` with which to start.
#[test]
fn random_graphs_equal_a_batch_model() {
    let number = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    (number("MODEL_SEED", 0)..).take(number("MODEL_SEEDS", 24) as usize).for_each(trial);
}
