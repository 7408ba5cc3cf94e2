//! Each rule with its near miss, on reports that a test makes up.

mod faults;
mod flow;
mod late;
mod places;
mod trends;

use std::time::Duration;

use storm_topology::metrics::{
    ExecutorReport, ExecutorState, ExecutorStats, FailCount, FailKind, InputStats, OutputStats,
};
use storm_topology::spec::{ComponentSpec, Grouping, Input, Role};

use super::*;
use crate::simulation::Simulation;
use crate::stats::{ErrorRecord, Totals, WorkerPart, WorkerStatus};

const SECS: f64 = 10.0;
const NOW_MS: u64 = 1_800_000_000_000;

/// A placed topology `job`, whose executors have each passed 100 tuples/s on with ease.
struct DoctorFixture {
    cluster: Simulation,
    spec: TopologySpec,
    parts: Vec<(NodeId, Part)>,
}

/// `source` → `relay` → `slow`, with this many executors for the last.
fn chain(executors: u32, grouping: Grouping) -> TopologySpec {
    let mut spec = crate::simulation::spec("job", 1, &[]);
    spec.components = vec![
        ComponentSpec::new("source", Role::Spout),
        bolt("relay", "source", Grouping::Shuffle),
        ComponentSpec { parallelism: executors, ..bolt("slow", "relay", grouping) },
    ];
    spec
}

fn bolt(id: &str, from: &str, grouping: Grouping) -> ComponentSpec {
    let input = Input { component: from.into(), stream: "default".into(), grouping };
    ComponentSpec { inputs: vec![input], ..ComponentSpec::new(id, Role::Bolt) }
}

fn micros(share: f64) -> u64 {
    (share * SECS * 1e6) as u64
}

/// One executor's last ten seconds.
struct ExecutorActivity<'a> {
    index: usize,
    stats: &'a mut ExecutorStats,
    report: &'a mut ExecutorReport,
}

impl ExecutorActivity<'_> {
    fn rate(&mut self, per_sec: f64) -> &mut Self {
        let tuples = (per_sec * SECS) as u64;
        self.stats.inputs.iter_mut().for_each(|it| (it.executed, it.acked) = (tuples, tuples));
        let acked = if self.stats.inputs.is_empty() { tuples } else { 0 };
        self.stats.outputs[0].emitted = tuples;
        self.stats.outputs[0].acked = acked;
        self
    }

    /// The shares of its time in which it is busy, and on a core.
    fn busy(&mut self, busy: f64, cpu: f64) -> &mut Self {
        self.stats.busy_micros = micros(busy);
        self.stats.cpu_micros = micros(cpu);
        self
    }

    fn blocked(&mut self, share: f64) -> &mut Self {
        self.stats.blocked_micros = micros(share);
        self
    }

    fn fails(&mut self, reason: FailKind, bolt: Option<&str>, count: u64) -> &mut Self {
        self.stats.fails = vec![FailCount { reason, component: bolt.map(String::from), count }];
        self
    }
}

impl DoctorFixture {
    fn plain() -> Self {
        Self::new(chain(1, Grouping::Shuffle))
    }

    fn new(spec: TopologySpec) -> Self {
        Self::on(1, spec)
    }

    fn on(nodes: usize, spec: TopologySpec) -> Self {
        let mut cluster = Simulation::default();
        (0..nodes).for_each(|_| _ = cluster.join(4, &[]));
        cluster.state.nodes.values_mut().for_each(|it| std::sync::Arc::make_mut(it).info.cpus = 4);
        cluster.submit(&spec).unwrap();
        cluster.run(Duration::from_secs(1));
        let topology = cluster.state.topology("job").unwrap();
        let mut parts: Vec<_> = cluster.state.nodes().map(|it| (it.id, Part::default())).collect();
        for (worker, slot, epoch) in topology.placed() {
            let part = &mut parts.iter_mut().find(|(id, _)| *id == slot.node).unwrap().1;
            let phase = "running".into();
            let uptime_ms = 60_000;
            let status = WorkerStatus { worker, epoch, phase, uptime_ms, ..Default::default() };
            let mut own = WorkerPart { status, ..WorkerPart::default() };
            own.checkpoints.age_ms = Some(500);
            for &tasks in &topology.executors()[worker as usize] {
                let component = &topology.definition.layout.component_of(tasks.first).unwrap().id;
                let inputs = spec.component(component).unwrap().inputs.iter().map(|it| {
                    let component = it.component.clone();
                    let stream = it.stream.clone();
                    InputStats { component, stream, ..InputStats::default() }
                });
                let outputs = vec![OutputStats { stream: "default".into(), ..Default::default() }];
                part.totals.push(Totals {
                    component: component.clone(),
                    tasks: Some(tasks),
                    windows: Default::default(),
                    recent_ms: 10_000,
                    latest: ExecutorStats {
                        inputs: inputs.collect(),
                        outputs,
                        ..Default::default()
                    },
                    latest_ms: 10_000,
                });
                let report = serde_json::json!({
                    "tasks": tasks, "component": component, "state": ExecutorState::Idle,
                    "stats": {}, "queued": 0, "queue_fill": 0, "pending": 0, "errors": [],
                    "custom": {},
                });
                own.executors.push(serde_json::from_value(report).unwrap());
            }
            part.workers.push(own);
        }
        let mut fixture = Self { cluster, spec, parts };
        for id in Vec::from_iter(fixture.spec.components.iter().map(|it| it.id.clone())) {
            fixture.set(&id, |it| _ = it.rate(100.0).busy(0.01, 0.01));
        }
        fixture
    }

    /// Changes each executor of a component. Its last ten minutes are its last ten seconds.
    fn set(&mut self, component: &str, change: impl Fn(&mut ExecutorActivity<'_>)) -> &mut Self {
        let mut index = 0;
        for (_, Part { workers, totals, .. }) in &mut self.parts {
            let reports = workers.iter_mut().flat_map(|it| &mut it.executors);
            for (report, totals) in reports.zip(totals).filter(|it| it.0.component == component) {
                change(&mut ExecutorActivity { index, stats: &mut totals.latest, report });
                totals.windows.iter_mut().for_each(|it| it.clone_from(&totals.latest));
                index += 1;
            }
        }
        self
    }

    /// As [`DoctorFixture::set`], but leaves the last ten minutes as they were.
    fn lately(&mut self, component: &str, change: impl Fn(&mut ExecutorActivity<'_>)) -> &mut Self {
        let before = self.parts[0].1.totals.clone();
        self.set(component, change);
        for (totals, before) in self.parts[0].1.totals.iter_mut().zip(before) {
            totals.windows = before.windows;
        }
        self
    }

    /// `slow` lets this many tuples a second through, and all before it wait.
    fn backed_up(&mut self, per_sec: f64) -> &mut Self {
        self.set("source", |it| _ = it.rate(per_sec).blocked(0.95));
        self.set("relay", |it| {
            it.rate(per_sec).blocked(0.95);
            it.report.queued = 200;
            it.report.queue_fill = 1.0;
        })
    }

    fn worker(&mut self) -> &mut WorkerPart {
        &mut self.parts[0].1.workers[0]
    }

    fn error(&mut self, component: Option<&str>, unix_ms: u64, message: &str) {
        let source = component.map(|id| (id.into(), storm_topology::layout::TaskId(1)));
        let error = ErrorRecord { unix_ms, source, worker: 0, port: 1, message: message.into() };
        self.parts[0].1.errors.push(error);
        component.inspect(|id| _ = self.set(id, |it| it.stats.errors += 1));
    }

    fn diagnosis(&self) -> Diagnosis {
        let state = &self.cluster.state;
        let parts = &self.parts;
        let topology = state.topology("job").unwrap();
        diagnose(&Case { state, topology, spec: Some(&self.spec), parts, now_ms: NOW_MS })
    }

    /// Checks that the findings are these and no others.
    #[track_caller]
    fn finds(&self, kinds: &[Kind]) -> Vec<Finding> {
        let found = self.diagnosis().findings;
        assert_eq!(Vec::from_iter(found.iter().map(|it| it.kind)), kinds, "{found:#?}");
        found
    }

    #[track_caller]
    fn finds_one(&self, kind: Kind, words: &[&str]) -> Finding {
        let finding = self.finds(&[kind]).remove(0);
        says(&finding, words);
        finding
    }
}

#[track_caller]
fn says(finding: &Finding, words: &[&str]) {
    for words in words {
        assert!(format!("{finding:?}").contains(words), "{words:?} is not in {finding:#?}");
    }
}

#[test]
fn a_healthy_topology_gets_no_finding() {
    assert_eq!(
        DoctorFixture::plain().diagnosis(),
        Diagnosis { observed_secs: 10, ..Diagnosis::default() }
    );
}

#[test]
fn flow_is_not_judged_without_ten_ordinary_seconds_and_the_reason_is_given() {
    let why = |change: fn(&mut DoctorFixture)| {
        let mut fixture = DoctorFixture::plain();
        fixture.backed_up(100.0).set("slow", |it| _ = it.busy(1.0, 1.0)).finds(&[Kind::Bottleneck]);
        change(&mut fixture);
        fixture.finds(&[]);
        fixture.diagnosis().unjudged.unwrap()
    };
    assert!(why(|it| it.worker().status.uptime_ms = 6_000).ends_with("ask again in 2 s"));
    assert_eq!(why(|it| it.parts.clear()), "node n1:80 does not answer");
    assert_eq!(why(|it| it.parts[0].1.workers.clear()), "worker 0 on n1:80 is starting");
    assert!(why(|it| it.parts[0].1.totals[0].latest_ms = 900).ends_with("not reported lately"));
    let opening = why(|it| it.worker().opening = Some((60_000, "slow".into())));
    assert!(opening.ends_with("is still opening `slow`, after 60 s"), "{opening}");
    assert!(why(|it| it.worker().opening = Some((50_000, "slow".into()))).contains("too early"));
    let rebalance = |fixture: &mut DoctorFixture| {
        let topology = "job".into();
        let change = crate::Rebalance::default();
        fixture
            .cluster
            .request(crate::Action::Rebalance { topology, wait_secs: None, change })
            .unwrap();
    };
    assert_eq!(why(rebalance), "it is being rebalanced");
}

#[test]
fn no_report_can_panic_the_rules() {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..300 {
        let mut fixture = DoctorFixture::new(chain(2, Grouping::Fields(vec!["key".into()])));
        let mut parts = serde_json::to_value(&fixture.parts[0].1).unwrap();
        scramble(&mut parts, &mut random);
        fixture.parts[0].1 = serde_json::from_value(parts).unwrap();
        assert!(fixture.diagnosis().findings.iter().all(|it| !it.remedy.is_empty()));
    }
}

/// Sets counters to extremes.
fn scramble(value: &mut serde_json::Value, random: &mut fastrand::Rng) {
    let values = value.as_array_mut().into_iter().flatten();
    values.for_each(|value| scramble(value, random));
    for (key, value) in value.as_object_mut().into_iter().flatten() {
        let counters = ["executed", "acked", "emitted", "pending", "queued", "crashes"];
        if key.ends_with("_micros") || counters.contains(&key.as_str()) {
            *value = [0, 0, 0, 1, 9_000_000, u64::MAX][random.usize(..6)].into();
        }
        scramble(value, random);
    }
}

#[test]
fn names_in_commands_survive_a_shell_and_cannot_pass_for_flags() {
    let command = format::rebalance("job", Some(2), [("a b's", 3), ("-x", 4), ("$(id)", 5)]);
    let expected = r"storm-node rebalance job -n 2 -e 'a b'\''s=3' --executor=-x=4 -e '$(id)=5'";
    assert_eq!(command, expected);
}

#[test]
fn numbers_and_excerpts_read_well() {
    assert_eq!(
        [0.04, 0.5, 3.0, 999.6, 1234567.0].map(format::number).join(" "),
        "0 0.5 3 1,000 1,234,567"
    );
    assert_eq!(
        [2e-5, 0.005, 30.0, 600.0].map(format::time).join(", "),
        "20 µs, 5 ms, 30 s, 10 min"
    );
    assert_eq!(format::excerpt("two\n  lines"), "two lines");
    assert_eq!(format::excerpt(&"é".repeat(400)).chars().count(), 301);
}
