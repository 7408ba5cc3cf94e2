//! Bolts whose time goes into waiting and not into computing.

use super::format::time;
use super::load::{SATURATED, is_full};
use super::observations::{Component, Executor, Observations, executed};
use super::{Finding, Kind, Severity};

/// A bolt that was sized with headroom stays below this mean load, so its waiting does no harm.
const WAITING_MATTERS: f64 = 0.7;
/// A bolt waits on I/O if it sleeps for this share of its load.
const MOSTLY_ASLEEP: f64 = 0.5;

pub fn waits_on_io(observed: &Observations<'_>, found: &[Finding]) -> Vec<Finding> {
    let has_other_finding = |bolt: &Component<'_>| {
        let mut own = found.iter().filter(|it| it.component.as_deref() == Some(bolt.id));
        own.any(|it| it.severity == Severity::Critical || it.kind == Kind::CatchingUp)
    };
    let judged = observed.bolts().filter(|it| !has_other_finding(it)).filter_map(|bolt| {
        let busiest = bolt.busiest()?;
        let asleep = bolt.sum(Executor::asleep);
        let load = bolt.sum(Executor::load);
        let rate = bolt.per_sec(executed);
        let matters = bolt.mean(Executor::load) >= WAITING_MATTERS || busiest.load() >= SATURATED;
        // Where threads' CPU time cannot be read, it is zero, and every bolt would seem to wait.
        if !matters || asleep < MOSTLY_ASLEEP * load || bolt.latest.cpu_micros == 0 || rate == 0.0 {
            return None;
        }
        let remedy = match is_full(busiest) {
            _ if bolt.is_shell() => {
                "Let its child work on several inputs at once, or batch its calls."
            }
            true if bolt.spec.builtin.is_some() => {
                "Raise its `concurrency`, if the service that it calls can take it."
            }
            true => {
                "Raise its limit of inputs in flight, if the service that it calls can take it."
            }
            false if bolt.spec.builtin.is_some() => {
                "Look at the disk or the service that it uses, and at the network to it."
            }
            false => "Batch its calls, or make it an `AsyncBolt` with many inputs in flight.",
        };
        let summary = format!("{} waits on I/O instead of computing", bolt.title());
        let evidence = format!(
            "of the {} that a tuple takes, it waits for {} and computes for {}",
            time(load / rate),
            time(asleep / rate),
            time(bolt.sum(|it| it.share(|stats| stats.cpu_micros)) / rate),
        );
        let finding = Finding::new(Kind::WaitsOnIo, Severity::Advice, summary).about(bolt.id);
        Some(finding.because([evidence]).remedy(remedy))
    });
    judged.collect()
}
