//! Workers' reports, folded into windows.

use std::sync::Arc;
use std::time::Duration;

use storm_topology::ids::Epoch;
use storm_topology::layout::{TaskId, TaskRange};
use storm_topology::metrics::{
    ComponentError, ExecutorReport, ExecutorState, ExecutorStats, InputStats, WorkerReport,
};

use crate::simulation::Simulation;
use crate::stats::{Part, StatsStore, Window, Windows, WorkerStatus};

struct Node {
    cluster: Simulation,
    store: StatsStore,
    id: String,
}

/// One process of a worker, whose one executor has executed so many tuples.
fn report(incarnation: u64, uptime_secs: u64, executed: u64) -> WorkerReport {
    let mut input = InputStats { executed, ..InputStats::default() };
    input.execute_latency.record(Duration::from_millis(2), executed);
    let executor = ExecutorReport {
        tasks: TaskRange { first: TaskId(1), last: TaskId(2) },
        component: "c0".into(),
        state: ExecutorState::Running,
        stats: ExecutorStats { inputs: vec![input], ..ExecutorStats::default() },
        queued: 0,
        queue_fill: 0.0,
        pending: 0,
        errors: Vec::new(),
        custom: Default::default(),
        hot_keys: Vec::new(),
        call_ms: 0,
        chain: None,
        watermark: None,
    };
    let uptime_ms = uptime_secs * 1000;
    WorkerReport { incarnation, uptime_ms, executors: vec![executor], ..WorkerReport::default() }
}

impl Node {
    fn new() -> Self {
        let (mut cluster, _) = Simulation::with_nodes(1, 1);
        cluster.start("job", 1, &[1]);
        Self { id: cluster.topology("job").id, cluster, store: StatsStore::default() }
    }

    fn status(&self, epoch: u64, report: WorkerReport) -> WorkerStatus {
        WorkerStatus {
            topology_id: self.id.clone(),
            epoch: Epoch(epoch),
            phase: "running".into(),
            report: Some(Arc::new(report)),
            ..WorkerStatus::default()
        }
    }

    fn observe(&mut self, workers: Vec<WorkerStatus>) {
        self.store.observe(&self.cluster.state, workers, self.cluster.now());
    }

    fn hear(&mut self, report: WorkerReport) {
        self.observe(vec![self.status(1, report)]);
    }

    /// The node's part, as another node would get it.
    fn part(&self) -> Part {
        let json = serde_json::to_string(&self.store.part(&self.id, self.cluster.now())).unwrap();
        serde_json::from_str(&json).unwrap()
    }

    fn executed(&self) -> [u64; 4] {
        let mut all = Windows::default();
        self.part().totals.iter().for_each(|totals| all.add(&totals.windows));
        Window::ALL.map(|window| all[window].inputs.iter().map(|input| input.executed).sum())
    }
}

#[test]
fn each_window_forgets_at_its_own_pace() {
    let mut node = Node::new();
    for secs in (10..=2 * 86_400).step_by(10) {
        node.cluster.elapsed = Duration::from_secs(secs);
        node.hear(report(1, secs, secs));
        if secs % 7770 == 0 {
            for (executed, window) in node.executed().into_iter().zip(Window::ALL) {
                let length = window.secs().unwrap_or(secs).min(secs);
                assert!((length * 9 / 10..=length).contains(&executed), "{window:?} at {secs}");
            }
            assert_eq!(node.part().totals[0].recent_ms, node.executed()[0] * 1000);
        }
    }
    node.cluster.elapsed += Duration::from_secs(86_400);
    assert_eq!(node.executed(), [0, 0, 0, 2 * 86_400]);
}

#[test]
fn totals_outlive_a_restart_a_move_and_a_rebalance_but_not_a_kill() {
    let mut node = Node::new();
    node.hear(report(1, 1, 100));
    node.hear(report(1, 1, 100));
    node.hear(report(2, 1, 120));
    assert_eq!(node.executed(), [220; 4]);

    let mut split = report(3, 1, 5);
    split.executors[0].tasks.last = TaskId(1);
    for _ in 0..2 {
        node.observe(vec![node.status(1, report(2, 2, 130)), node.status(2, split.clone())]);
    }
    node.observe(Vec::new());
    assert_eq!(node.executed(), [235; 4]);
    assert_eq!(node.part().totals.len(), 2);
    let latency = &node.part().totals[0].windows[Window::AllTime].inputs[0].execute_latency;
    assert!(latency.mean().is_none_or(|mean| mean.as_micros().abs_diff(2000) <= 1));

    node.cluster.kill("job", Some(0)).unwrap();
    node.cluster.run_secs(1.0);
    node.observe(Vec::new());
    assert_eq!(node.part(), Part::default());
}

#[test]
fn an_adopted_workers_past_counts_only_in_windows_that_hold_all_of_it() {
    let mut node = Node::new();
    node.hear(report(1, 3600, 1000));
    node.hear(report(1, 3601, 1001));
    assert_eq!(node.executed(), [1, 1001, 1001, 1001]);
}

#[test]
fn the_last_ten_errors_are_kept_once_each_beside_the_workers_own() {
    let mut node = Node::new();
    for latest in 0..25u64 {
        let mut report = report(1, latest, 0);
        report.executors[0].errors.extend((latest.saturating_sub(3)..=latest).map(|unix_ms| {
            ComponentError { unix_ms, task: TaskId(1), message: "é".repeat(20_000) }
        }));
        let error = Some((2, "it was killed".into()));
        node.observe(vec![WorkerStatus { error, ..node.status(1, report) }]);
    }
    let errors = node.part().errors;
    let times: Vec<_> = errors.iter().map(|error| error.unix_ms).collect();
    assert_eq!(times, [2, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24]);
    assert_eq!(
        (&errors[0].source, errors[1].message.len()),
        (&None, crate::stats::MAX_ERROR_BYTES)
    );
}

#[test]
fn a_dying_processs_error_counts_once_though_its_successor_has_reported_since() {
    let mut node = Node::new();
    node.hear(report(1, 1, 5));
    let mut last = report(1, 2, 7);
    let error = ComponentError { unix_ms: 1, task: TaskId(1), message: "thrown".into() };
    last.executors[0].errors.push(error);
    let final_report = Some(Arc::new(last));
    for secs in 0..2 {
        let status = node.status(1, report(2, secs, 0));
        node.observe(vec![WorkerStatus { final_report: final_report.clone(), ..status }]);
    }
    assert_eq!(Vec::from_iter(node.part().errors.iter().map(|it| &*it.message)), ["thrown"]);
}
