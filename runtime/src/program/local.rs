//! Runs a whole topology in this process, on the executors that a cluster uses.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use storm_topology::dead_letter::Kind;
use storm_topology::layout::Layout;
use storm_topology::metrics::ExecutorReport;
use storm_topology::spec::{ERRORS_STREAM, LATE_STREAM, TopologySpec};
use tokio::signal::unix::{SignalKind, signal};

use crate::checkpoint::CheckpointError;
use crate::checkpoint::folder::Folder;
use crate::checkpoint::letter_files::write_local;
use crate::dead_letters::Destination;
use crate::engine::clock::Clock;
use crate::engine::plan::{Plan, Site};
use crate::engine::tuning::Tuning;
use crate::engine::worker_shared::WorkerShared;
use crate::net::endpoint::Endpoint;
use crate::services::LocalServices;
use crate::worker::threads::Engine;
use crate::{Error, Result, Timestamp, TopologyBuilder, secrets};

/// How long close hooks may take.
const CLOSE_TIME: Duration = Duration::from_secs(30);
/// How long close hooks get after a second interrupt, or once the run has failed.
const HURRIED_CLOSE_TIME: Duration = Duration::from_secs(3);

/// What a local run did.
pub(crate) struct Outcome {
    reports: Vec<ExecutorReport>,
    took: Duration,
    /// What went wrong. It is empty if every record was processed or passed on.
    pub problems: Vec<String>,
    /// How many records were refused, each counted once.
    rejected: u64,
    late: u64,
    /// How many dead letters the run had, and the file that has them.
    dead_letters: Option<(u64, PathBuf)>,
}

impl TopologyBuilder {
    /// Runs the topology in this process until its input ends, for tests and embedding. A program
    /// that is to be submitted calls [`main`](crate::main) instead.
    ///
    /// It fails if the topology is invalid, a component cannot start, or a record was rejected or
    /// late with no bolt to take it. It blocks, so it is not for an async task.
    pub fn run(self) -> Result<()> {
        let mut spec = self.checked_spec().map_err(Error::fatal)?;
        secrets::fill(&mut spec, &|_| true).map_err(Error::fatal)?;
        let outcome = run(self, &spec, ".".into(), None, false).map_err(Error::fatal)?;
        if outcome.problems.is_empty() {
            Ok(())
        } else {
            Err(Error::fatal(secrets::redact(&outcome.problems.join("\n"))))
        }
    }
}

/// A plan for a valid topology that runs whole in this process, and its scratch folder.
pub(crate) fn plan(
    spec: &TopologySpec,
    resources_dir: PathBuf,
) -> Result<(Plan, tempfile::TempDir), String> {
    let scratch = tempfile::Builder::new().prefix("storm-").tempdir();
    let scratch = scratch.map_err(|error| format!("cannot make a scratch folder: {error}"))?;
    let site = Site {
        topology_id: format!("{}-1-{}", spec.name, Timestamp::now().unix_micros() / 1_000_000),
        port: 0,
        resources_dir: std::path::absolute(&resources_dir).unwrap_or(resources_dir),
        scratch_dir: scratch.path().into(),
        local: true,
        resumable: true,
        dead_letters: Destination::Nowhere,
    };
    Ok((Plan::new(site, spec, &Layout::new(spec), None)?, scratch))
}

/// Without a `data_dir`, checkpoints serve only the rollbacks of this run.
pub(crate) fn store(plan: &Plan, data_dir: Option<PathBuf>) -> Result<Folder, String> {
    match data_dir {
        Some(folder) => Folder::open(folder.join("checkpoints").join(&plan.name), true),
        None => Folder::open(plan.site.scratch_dir.join(".checkpoints"), false),
    }
}

/// The file outlives the run, and lies where no pattern of input files is likely to find it.
fn dead_letter_file(plan: &Plan, data_dir: Option<&Path>) -> PathBuf {
    match data_dir {
        Some(folder) => folder.join("checkpoints").join(&plan.name).join("dead-letters.jsonl"),
        None => {
            let name = format!("storm-{}-{:016x}.dead-letters.jsonl", plan.name, fastrand::u64(..));
            std::env::temp_dir().join(name)
        }
    }
}

/// Runs the topology. With `interruptible`, a first SIGINT or SIGTERM drains it and a second stops
/// it.
pub(crate) fn run(
    topology: TopologyBuilder,
    spec: &TopologySpec,
    resources_dir: PathBuf,
    data_dir: Option<PathBuf>,
    interruptible: bool,
) -> Result<Outcome, String> {
    let code = topology.code_for(spec)?;
    let (mut plan, _scratch) = plan(spec, resources_dir)?;
    plan.site.resumable = data_dir.is_some();
    plan.site.dead_letters = Destination::File(dead_letter_file(&plan, data_dir.as_deref()));
    let services = LocalServices::new(data_dir.as_deref());
    let store = Arc::new(store(&plan, data_dir)?);
    crate::checkpoint::load::check_resume(&plan, &store)?;
    let endpoint = Endpoint::new(plan, Clock::system(), Tuning::production());
    endpoint.shared.services.get_or_init(|| Box::new(services));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let driven = runtime.and_then(|runtime| {
        runtime.block_on(async {
            let mut signals = Vec::new();
            if interruptible {
                signals = vec![signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?];
            }
            let heeds_hangup = interruptible && hangup_is_fatal();
            let mut hangup = heeds_hangup.then(|| signal(SignalKind::hangup())).transpose()?;
            let interrupt = async || {
                // A terminal that closes may hang up twice, which is no request to stop at once.
                let mut hangup = hangup.take();
                let [first, second] = &mut signals[..] else { return std::future::pending().await };
                tokio::select! {
                    _ = first.recv() => {}
                    _ = second.recv() => {}
                    Some(()) = async { hangup.as_mut()?.recv().await } => {}
                }
            };
            Ok(drive(Engine::start(endpoint, code, store)?, interrupt).await)
        })
    });
    driven.map_err(|error| format!("cannot start the executors: {error}"))
}

/// Whether SIGHUP is known not to be ignored, as it is under `nohup`. A handler would undo that.
fn hangup_is_fatal() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    // SIGHUP is signal 1, and so the lowest bit.
    ignored.is_some_and(|signals| signals & 1 == 0)
}

async fn drive(engine: Engine, mut interrupt: impl AsyncFnMut()) -> Outcome {
    engine.set_active(true);
    let mut in_outage = None;
    tokio::select! {
        () = engine.until_ended() => {}
        () = interrupt() => {
            tracing::info!("finishing the tuples in flight; interrupt again to stop at once");
            let timeout = engine.shared.plan.settings.message_timeout;
            tokio::select! {
                _ = engine.drain(timeout) => {}
                () = interrupt() => {}
            }
            let mut monitors = engine.shared.handles().map(|handle| &handle.monitor);
            in_outage = monitors.find(|monitor| monitor.is_in_outage());
        }
    }
    let uncommitted = || Some(format!("the last checkpoint failed: {}", engine.uncommitted()?));
    let finished = engine.is_finished();
    let halted = engine.halted().or_else(uncommitted);
    let closed = engine.stop(if finished { CLOSE_TIME } else { HURRIED_CLOSE_TIME }).await;
    let mut problems = Vec::from_iter(match (halted, finished, closed) {
        (Some(why), ..) => Some(why),
        (_, false, _) => Some("stopped with tuples still in flight".to_string()),
        (_, _, false) => Some(format!("a close hook took more than {} s", CLOSE_TIME.as_secs())),
        _ => None,
    });
    problems.extend(in_outage.map(|monitor| {
        format!(
            "it was stopped during an outage at {:?}, whose waiting records are not done",
            monitor.component
        )
    }));
    for monitor in engine.shared.handles().map(|handle| &handle.monitor) {
        let lost = monitor.trouble().lost;
        problems.extend(lost.map(|lost| format!("{:?} lost work: {lost}", monitor.component)));
    }
    let dead_letters = report_dead_letters(&engine.shared, &mut problems);
    let reports = engine.reports();
    let rejected = count_refused(&engine.shared, &reports, Kind::Rejected);
    let late = count_refused(&engine.shared, &reports, Kind::Late);
    Outcome { reports, took: engine.shared.clock.now(), problems, rejected, late, dead_letters }
}

/// The executors count a record again when a rollback brings it back, and the dead letters do not. So
/// those are counted, unless a bolt takes some such records.
fn count_refused(shared: &WorkerShared, reports: &[ExecutorReport], kind: Kind) -> u64 {
    let (stream, counter): (_, fn(&ExecutorReport) -> u64) = match kind {
        Kind::Rejected => (ERRORS_STREAM, |report| report.stats.rejected),
        Kind::Late => (LATE_STREAM, |report| report.stats.late),
    };
    let mut inputs = shared.plan.components.iter().flat_map(|component| &component.spec.inputs);
    if inputs.any(|input| input.stream == stream) {
        return reports.iter().map(counter).sum();
    }
    let tally = shared.dead_letters.tally();
    tally.iter().filter(|((_, of), _)| *of == kind).map(|(_, count)| count).sum()
}

/// Writes the dead letters that no checkpoint took. Returns how many the run had, and their file.
fn report_dead_letters(
    shared: &WorkerShared,
    problems: &mut Vec<String>,
) -> Option<(u64, PathBuf)> {
    let Destination::File(path) = &shared.plan.site.dead_letters else { return None };
    let written = write_local(path, u64::MAX, &shared.dead_letters.last_lines());
    problems.extend(written.err().map(CheckpointError::into_cause));
    let tally = shared.dead_letters.tally();
    let file = path.display();
    problems.extend(tally.iter().map(|((component, kind), count)| match kind {
        Kind::Late => format!(
            "{component:?} got {count} tuple(s) too late, which are in {file}; if they were out of \
             order, raise `lateness`, or subscribe a bolt to its `__late` stream"
        ),
        Kind::Rejected => format!("{component:?} rejected {count} record(s), which are in {file}"),
    }));
    (!tally.is_empty()).then(|| (tally.values().sum(), path.clone()))
}

impl Outcome {
    /// One line on what the spouts did, and on the records that were left out.
    pub fn summary(&self) -> String {
        let spouts = self.reports.iter().filter(|report| report.stats.inputs.is_empty());
        let [emitted, acked, failed] = (spouts.flat_map(|report| &report.stats.outputs))
            .filter(|stream| stream.stream != ERRORS_STREAM)
            .fold([0; 3], |[a, b, c], stream| {
                [a + stream.emitted, b + stream.acked, c + stream.failed]
            });
        let Self { rejected, late, .. } = *self;
        let mut counts =
            format!("{emitted} emitted, {acked} acked, {failed} failed, {rejected} rejected");
        if late > 0 {
            counts += &format!(", {late} late");
        }
        let line = format!("{counts} in {:.2} s", self.took.as_secs_f64());
        match &self.dead_letters {
            Some((count, file)) => format!("{line}; {count} dead letter(s) in {}", file.display()),
            None => line,
        }
    }
}
