//! One run: a time of faults, then a time without any, in which the job has to complete.

use std::collections::BTreeMap;
use std::fs;
use std::future::poll_fn;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use storm_scheduler::{Action, Definition, HEARTBEAT_INTERVAL, Status, TICK_INTERVAL};
use storm_topology::dead_letter::DeadLetter;

use super::cluster::Cluster;
use super::copies::Copies;
use super::faults::{Fault, Schedule};
use super::job::{Job, NAME};
use super::outside::Outside;
use super::trace::Trace;
use super::workers::Workers;

const FAULTS_FOR: Duration = Duration::from_secs(12);
/// How long the job may take once no more faults come. The last of them may last for 20 s.
const PATIENCE: Duration = Duration::from_secs(120);
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// The resolution of tokio's timers.
const INSTANT: Duration = Duration::from_millis(1);

pub struct Summary {
    pub faults: BTreeMap<Fault, u64>,
    pub commits: u64,
    pub simulated: Duration,
    pub trace_hash: u64,
}

pub struct Run {
    pub trace: Arc<Trace>,
    pub cluster: Arc<Cluster>,
    pub workers: Workers,
    job: Arc<Job>,
    schedule: Schedule,
    next_tick: Duration,
    next_heartbeat: Duration,
    next_check: Duration,
    pub copies: Copies,
    /// Whether the run also waits for leases to end, and for nodes to give up the copies that they
    /// need not keep. That takes long, so few do.
    awaits_cleanup: bool,
    /// Whether the output was complete at the last check.
    is_complete: bool,
}

/// Panics if a promise is broken.
pub fn run(seed: u64, shows_trace: bool) -> Summary {
    let logs = tracing_subscriber::fmt().without_time().with_test_writer().finish();
    let _logs = shows_trace.then(|| tracing::subscriber::set_default(logs));
    // Files in memory make a run several times faster.
    let root = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(tokio::task::unconstrained(async {
        let waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
        let mut run = Run::new(Arc::new(Trace::new(seed, shows_trace)), root.path(), waker);
        let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
        poll_fn(|context| {
            let Some(deadline) = run.step() else { return Poll::Ready(()) };
            timer.as_mut().reset(run.trace.instant_of(deadline.max(run.trace.now() + INSTANT)));
            assert!(timer.as_mut().poll(context).is_pending(), "the clock stands still in a step");
            Poll::Pending
        })
        .await;
        Summary {
            faults: run.trace.faults(),
            commits: run.copies.manifests.len() as u64,
            simulated: run.trace.now(),
            trace_hash: run.trace.finish(),
        }
    }))
}

impl Run {
    fn new(trace: Arc<Trace>, root: &Path, waker: Waker) -> Self {
        let nodes = trace.random().choice([3, 3, 4, 4, 5, 6]).unwrap();
        let records = trace.random().u32(40..200);
        let outside = Outside::new(trace.clone(), records.into(), FAULTS_FOR / records);
        let job = Arc::new(Job::new(outside));
        trace.note(format_args!("{nodes} nodes, {records} records, {:?}", job.shape));
        let cluster = Cluster::new(trace.clone(), root, nodes, waker.clone());
        let awaits_cleanup = trace.random().u8(..8) == 0;
        Self {
            copies: Copies::new(cluster.clone()),
            awaits_cleanup,
            workers: Workers::new(cluster.clone(), job.clone(), waker),
            schedule: Schedule::new(&trace),
            trace,
            cluster,
            job,
            next_tick: Duration::ZERO,
            next_heartbeat: Duration::ZERO,
            next_check: Duration::ZERO,
            is_complete: false,
        }
    }

    /// Does all that is due. Returns when more will be, or `None` once the run has succeeded.
    fn step(&mut self) -> Option<Duration> {
        let now = self.trace.now();
        let has_faults = now < FAULTS_FOR;
        if !has_faults {
            self.trace.disarm_all();
        }
        while has_faults && let Some(fault) = self.schedule.take_due(&self.trace) {
            self.inject(fault);
        }
        for node in 0..self.cluster.ids.len() {
            if let Some(fault) = self.cluster.death(node) {
                self.bring_down(node, fault);
            }
        }
        if is_due(&mut self.next_tick, TICK_INTERVAL, now) {
            let beats = is_due(&mut self.next_heartbeat, HEARTBEAT_INTERVAL, now);
            self.cluster.tick_nimbus(if beats { self.workers.heartbeats() } else { Vec::new() });
            self.submit_if_absent();
        }
        let replication = self.cluster.tick();
        let workers = self.workers.run();

        let is_check_due = is_due(&mut self.next_check, CHECK_INTERVAL, now);
        self.copies.check_safety(is_check_due);
        if is_check_due {
            self.job.check_safety();
            if !has_faults && self.has_succeeded() {
                return None;
            }
        }
        let fault = has_faults.then_some(self.schedule.next);
        [Some(self.next_tick), replication, workers, fault].into_iter().flatten().min()
    }

    /// Stores a new version's bundle on every node, and returns its definition.
    pub fn upload(&self, is_broken: bool) -> Definition {
        let (definition, bundle) = self.job.new_version(is_broken);
        for disk in &self.cluster.disks {
            let path = disk.bundles().join(definition.bundle.to_string());
            fs::write(&path, &bundle).unwrap();
            disk.sync(&path).and_then(|()| disk.sync(&disk.bundles())).unwrap();
        }
        definition
    }

    /// Submits the job at the start, and again whenever a kill has removed it.
    fn submit_if_absent(&self) {
        let state = self.cluster.state();
        if state.topology(NAME).is_none() {
            let definition = self.upload(false);
            self.cluster.request(match state.saved(NAME).map(|saved| saved.checkpoint.manifest) {
                Some(manifest) => Action::Resume { definition, active: true, manifest },
                None => Action::Submit { definition, active: true },
            });
        }
    }

    /// Whether the output has been complete at two checks in a row, with the topology at rest.
    fn has_succeeded(&mut self) -> bool {
        let checked = self.dead_letters().and_then(|it| self.job.check_output(&it));
        let checked = checked.and_then(|()| self.copies.check_settled(self.awaits_cleanup));
        if let Err(why) = &checked {
            let is_patient = self.trace.now() < FAULTS_FOR + PATIENCE;
            assert!(is_patient, "{why}, long after the last fault\n{}", self.workers.describe());
        }
        std::mem::replace(&mut self.is_complete, checked.is_ok()) && checked.is_ok()
    }

    /// The records of the latest checkpoint's dead letters, if the topology is at rest.
    fn dead_letters(&self) -> Result<Vec<i64>, String> {
        let state = self.cluster.state();
        let topology =
            state.topology(NAME).filter(|it| it.status == Status::Active && it.update.is_none());
        let checkpoints = &topology.ok_or("the topology is not at rest")?.checkpoints;
        let latest = checkpoints.latest.map(|latest| &self.copies.manifests[&latest.manifest]);
        let mut records = Vec::new();
        for letters in latest.iter().flat_map(|manifest| &manifest.dead_letters.files) {
            let lines =
                String::from_utf8(self.copies.read(&checkpoints.lineage, &letters.file)).unwrap();
            for line in lines.lines() {
                let letter: DeadLetter = serde_json::from_str(line).unwrap();
                let fields: serde_json::Value = serde_json::from_str(letter.record.get()).unwrap();
                records.push(fields["record"].as_i64().unwrap_or_else(|| panic!("{line}")));
            }
        }
        Ok(records)
    }
}

/// Whether something periodic is due, in which case its next time is set.
fn is_due(next: &mut Duration, interval: Duration, now: Duration) -> bool {
    let is_due = now >= *next;
    if is_due {
        *next = now + interval;
    }
    is_due
}
