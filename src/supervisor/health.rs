//! When to kill a worker, and how soon to start it again. It does no I/O.

use std::time::Duration;

use storm_scheduler::Progress;
use storm_topology::config;
use storm_topology::metrics::WorkerReport;
use storm_topology::spec::TopologySpec;

use super::{Phase, WorkerStatus};

const DEFAULT_SILENCE_SECS: u64 = 30;

/// A longer gap between two looks at a worker means that the node itself was stalled, and could
/// not have heard it.
const LONGEST_COUNTED_GAP: Duration = Duration::from_millis(500);

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// A worker that fails after running for this long is not in a loop.
const STEADY_RUN: Duration = Duration::from_secs(30);
/// The steady run of a worker that is killed from outside, which says little about its code.
const STEADY_RUN_IF_KILLED: Duration = Duration::from_secs(1);

/// A younger process is not judged: what it lacks may be about to come, or it may be about to die.
const JUDGED_AFTER_MS: u64 = 1500;
/// How many deaths make a crash loop. A single one may have had its cause outside.
const FAILURES_IN_A_LOOP: u32 = 2;
/// The longest text about one worker, so that those of all slots fit in one heartbeat.
const MAX_PROGRESS_BYTES: usize = 600;

/// Tells the leader how a worker is doing, or gives `None` while it is too soon to say.
pub fn progress(status: &WorkerStatus) -> Option<Progress> {
    let said = |why: &str| clipped(&format!("worker {}: {why}", status.worker));
    let report = status.report.as_ref().filter(|_| status.phase == Phase::Running);
    let report = report.filter(|it| it.uptime_ms >= JUDGED_AFTER_MS).map(|it| &it.checkpoints);
    if let Some(why) = report.and_then(|it| it.halted.as_ref()) {
        Some(Progress::Halted(said(why)))
    } else if let Some(why) = report.and_then(|it| it.cannot_open.as_ref()) {
        Some(Progress::Failing(said(why)))
    } else if let Some(report) = report.filter(|it| it.finished) {
        Some(Progress::Finished { dead_letters: report.dead_letters })
    } else if report.is_some_and(|it| it.opened) {
        Some(Progress::Ready)
    } else {
        let error = status.error.as_ref().filter(|_| status.failures >= FAILURES_IN_A_LOOP);
        error.map(|(_, why)| Progress::Failing(said(why)))
    }
}

pub fn clipped(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_PROGRESS_BYTES)].into()
}

/// What a topology's config allows its processes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Limits {
    pub setup: Duration,
    pub start: Duration,
    pub silence: Duration,
    pub drain: Duration,
    pub memory_mb: u64,
}

impl Limits {
    pub fn read(spec: &TopologySpec) -> Self {
        let config = &spec.config;
        let secs = |key: &str, default| {
            Duration::from_secs(config.get(key).and_then(|secs| secs.as_u64()).unwrap_or(default))
        };
        let settings = spec.settings();
        Self {
            setup: secs(config::SETUP_TIMEOUT_SECS, config::DEFAULT_SETUP_TIMEOUT_SECS),
            start: secs(config::WORKER_START_TIMEOUT_SECS, config::DEFAULT_START_TIMEOUT_SECS),
            silence: secs(config::SUPERVISOR_WORKER_TIMEOUT_SECS, DEFAULT_SILENCE_SECS),
            // Queues hold about a second of work each, and Nimbus waits only so long for a drain.
            drain: settings.message_timeout.clamp(Duration::from_secs(5), Duration::from_secs(30)),
            memory_mb: settings
                .worker_memory_limit_mb
                .unwrap_or(config::DEFAULT_WORKER_MEMORY_LIMIT_MB)
                .into(),
        }
    }
}

/// What has been seen of one process.
#[derive(Default)]
pub struct Health {
    limits: Limits,
    contact: Contact,
    silent_for: Duration,
    /// The last two readings of its memory. One alone may catch a fork, which counts its parent's
    /// pages again.
    memory_mb: [u64; 2],
}

#[derive(Default)]
enum Contact {
    #[default]
    NoReportYet,
    Reporting,
    /// Its latest report says that this part of it is stuck.
    Hung(String),
}

impl Health {
    pub fn new(limits: Limits) -> Self {
        Self { limits, ..Self::default() }
    }

    pub fn time_passed(&mut self, gap: Duration) {
        self.silent_for += gap.min(LONGEST_COUNTED_GAP);
    }

    pub fn reported(&mut self, report: &WorkerReport) {
        self.silent_for = Duration::ZERO;
        self.contact = report.hung.clone().map_or(Contact::Reporting, Contact::Hung);
    }

    pub fn measured(&mut self, memory_bytes: u64) {
        self.memory_mb = [self.memory_mb[1], memory_bytes >> 20];
    }

    /// Why the worker must be killed, if it must.
    pub fn kill_reason(&self) -> Option<String> {
        let Limits { start, silence, memory_mb: allowed, .. } = self.limits;
        if self.memory_mb.iter().all(|used| *used > allowed) {
            let used = self.memory_mb[1];
            let key = config::WORKER_MEMORY_LIMIT_MB;
            return Some(format!(
                "it and its children use {used} MB of memory, and {key} is {allowed}"
            ));
        }
        match &self.contact {
            Contact::Hung(hung) => Some(format!("it hangs: {hung}")),
            Contact::Reporting if self.silent_for > silence => {
                let key = config::SUPERVISOR_WORKER_TIMEOUT_SECS;
                Some(format!("it has been silent for {} s ({key})", silence.as_secs()))
            }
            Contact::NoReportYet if self.silent_for > start => {
                let key = config::WORKER_START_TIMEOUT_SECS;
                Some(format!("it did not start within {} s ({key})", start.as_secs()))
            }
            Contact::Reporting | Contact::NoReportYet => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Failure {
    /// The worker could not start, crashed, or was killed by its supervisor.
    Own,
    KilledFromOutside,
}

/// The first failure is retried at once. In a loop, the wait doubles each time.
#[derive(Debug, Default)]
pub struct Backoff {
    next: Duration,
}

impl Backoff {
    pub fn after_failure(&mut self, ran_for: Duration, failure: Failure) -> Duration {
        let steady = match failure {
            Failure::Own => STEADY_RUN,
            Failure::KilledFromOutside => STEADY_RUN_IF_KILLED,
        };
        if ran_for >= steady {
            self.next = Duration::ZERO;
        }
        let wait = self.next;
        self.next = (wait * 2).clamp(FIRST_BACKOFF, LONGEST_BACKOFF);
        wait
    }
}

#[cfg(test)]
mod tests {
    use storm_topology::checkpoint::CheckpointReport;

    use super::*;

    fn fresh() -> Health {
        Health::new(Limits::read(&TopologySpec::default()))
    }

    fn watch(health: &mut Health, secs: u32) {
        (0..secs * 10).for_each(|_| health.time_passed(Duration::from_millis(100)));
    }

    #[test]
    fn starting_has_more_time_than_silence() {
        let mut health = fresh();
        watch(&mut health, 119);
        assert_eq!(health.kill_reason(), None);
        watch(&mut health, 2);
        assert!(health.kill_reason().unwrap().contains("did not start within 120 s"));

        health.reported(&WorkerReport::default());
        watch(&mut health, 29);
        assert_eq!(health.kill_reason(), None);
        watch(&mut health, 2);
        assert!(health.kill_reason().unwrap().contains("silent for 30 s"));
    }

    #[test]
    fn the_nodes_own_stall_is_not_held_against_a_worker() {
        let mut health = fresh();
        health.reported(&WorkerReport::default());
        health.time_passed(Duration::from_secs(3600));
        assert_eq!(health.kill_reason(), None);
    }

    #[test]
    fn memory_must_be_over_the_limit_twice_running() {
        let mut health = fresh();
        for bytes in [5 << 30, 1 << 30, 5 << 30] {
            health.measured(bytes);
            assert_eq!(health.kill_reason(), None);
        }
        health.measured(6 << 30);
        assert!(health.kill_reason().unwrap().contains("6144 MB"));
    }

    #[test]
    fn a_worker_is_judged_by_what_it_says_once_it_has_run_a_while_or_else_by_its_deaths() {
        let judge = |phase, failures, uptime_ms, checkpoints| {
            let report = WorkerReport { uptime_ms, checkpoints, ..WorkerReport::default() };
            progress(&WorkerStatus {
                topology_id: String::new(),
                bundle: String::new(),
                worker: 3,
                port: 0,
                epoch: Default::default(),
                phase,
                pid: None,
                restarts: 0,
                failures,
                memory_bytes: None,
                memory_limit_bytes: None,
                error: Some((0, "it died".into())),
                lacks_room: false,
                report: Some(report.into()),
                final_report: None,
            })
        };
        let open = || CheckpointReport { opened: true, ..Default::default() };
        let why = Some("no".to_owned());
        let said = || "worker 3: no".to_owned();
        let halted = CheckpointReport { halted: why.clone(), ..open() };
        let closed = CheckpointReport { cannot_open: why, ..Default::default() };
        assert_eq!(judge(Phase::Running, 0, 1000, open()), None);
        assert_eq!(judge(Phase::Running, 5, 2000, open()), Some(Progress::Ready));
        assert_eq!(judge(Phase::Running, 0, 2000, halted), Some(Progress::Halted(said())));
        assert_eq!(judge(Phase::Running, 0, 2000, closed), Some(Progress::Failing(said())));
        assert_eq!(judge(Phase::BackingOff, 1, 2000, open()), None);
        let crashing = Progress::Failing("worker 3: it died".into());
        assert_eq!(judge(Phase::BackingOff, 2, 2000, open()), Some(crashing));
    }

    #[test]
    fn a_loop_backs_off_and_a_steady_run_is_forgiven() {
        let mut backoff = Backoff::default();
        let brief = Duration::from_secs(2);
        let waits = [(); 10].map(|()| backoff.after_failure(brief, Failure::Own).as_millis());
        assert_eq!(waits, [0, 250, 500, 1000, 2000, 4000, 8000, 16_000, 30_000, 30_000]);
        assert_eq!(backoff.after_failure(STEADY_RUN, Failure::Own), Duration::ZERO);
        assert_eq!(backoff.after_failure(brief, Failure::KilledFromOutside), Duration::ZERO);
        assert_eq!(
            backoff.after_failure(Duration::ZERO, Failure::KilledFromOutside),
            FIRST_BACKOFF
        );
    }
}
