//! Says what is wrong with a topology or a cluster, with the evidence and the remedy.
//!
//! Each rule is a pure function of a `Chart`. They run from causes to symptoms, and a later
//! rule keeps quiet about what an earlier finding explains. Rules about flow go by shares of
//! about the last ten seconds and never by one moment's state, so a hiccup is no finding.

mod chart;
mod checkpoints;
mod cluster;
mod dead_letters;
mod demand;
mod faults;
mod growth;
mod io;
mod late;
mod load;
mod placement;
mod series;
mod spouts;
#[cfg(test)]
mod tests;
mod tuples;
mod unjudged;
mod waste;
mod words;

use chart::Chart;
pub use chart::MIN_OBSERVED_SECS;
pub use cluster::{Quorum, diagnose_cluster, quorum_at_risk};
use serde::Serialize;
use storm_topology::assignment::NodeId;
use storm_topology::spec::TopologySpec;
pub use words::shell_word;

use crate::stats::Part;
use crate::{ClusterState, Topology};

/// The worst first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Tuples do not flow, or soon will not.
    Critical,
    /// They flow, but too slowly, incompletely or at risk.
    Warning,
    /// Nothing suffers yet.
    Advice,
}

/// Scripts match on these names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Bottleneck,
    CatchingUp,
    CpuStarved,
    Skew,
    WaitsOnIo,
    TooMuchParallelism,
    CrossWorkerShuffle,
    NeverAcks,
    Timeouts,
    ReplayStorm,
    LateTuples,
    DeadLetters,
    Deactivated,
    NoInput,
    MaxPending,
    Backpressure,
    Outage,
    Stuck,
    CrashLoop,
    Disconnected,
    MemoryGrowth,
    GrowingLag,
    Halted,
    StalledCheckpoints,
    Unplaced,
    UnevenPlacement,
    NoQuorum,
    QuorumAtRisk,
    NodeLost,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Finding {
    pub kind: Kind,
    pub severity: Severity,
    pub component: Option<String>,
    pub summary: String,
    /// One line each.
    pub evidence: Vec<String>,
    pub remedy: String,
    /// For a POSIX shell: the remedy, or else the next thing to look at.
    pub command: Option<String>,
}

impl Finding {
    fn new(kind: Kind, severity: Severity, summary: impl Into<String>) -> Self {
        let (summary, evidence, remedy) = (summary.into(), Vec::new(), String::new());
        Self { kind, severity, component: None, summary, evidence, remedy, command: None }
    }

    fn about(self, component: &str) -> Self {
        Self { component: Some(component.into()), ..self }
    }

    fn because(mut self, evidence: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(evidence);
        self
    }

    fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: remedy.into(), ..self }
    }

    fn command(self, command: impl Into<Option<String>>) -> Self {
        Self { command: command.into(), ..self }
    }

    /// Whether it explains why the components upstream of its own are held back.
    fn holds_up(&self) -> bool {
        use Kind::*;
        let is_cause = matches!(
            self.kind,
            Bottleneck | CpuStarved | Skew | NeverAcks | Outage | Stuck | CrashLoop
        );
        self.kind == CatchingUp || (is_cause && self.severity != Severity::Advice)
    }
}

/// All that is known of one topology.
pub struct Case<'a> {
    pub state: &'a ClusterState,
    pub topology: &'a Topology,
    /// Without it, the rules that need the graph are left out.
    pub spec: Option<&'a TopologySpec>,
    /// From each node that answered.
    pub parts: &'a [(NodeId, Part)],
    /// The wall clock, in milliseconds since 1970.
    pub now_ms: u64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Diagnosis {
    /// The worst first.
    pub findings: Vec<Finding>,
    /// For how long every executor has been watched. Under [`MIN_OBSERVED_SECS`], the flow has
    /// not been judged.
    pub observed_secs: u64,
    /// Why it has not, unless a critical finding makes that plain.
    pub unjudged: Option<String>,
}

pub fn diagnose(case: &Case<'_>) -> Diagnosis {
    if case.topology.status.is_killed() {
        return Diagnosis { unjudged: Some("it is being killed".into()), ..Diagnosis::default() };
    }
    let chart = Chart::new(case);
    let mut found = Vec::from_iter(checkpoints::halted(&chart));
    found.extend(placement::unplaced(&chart));
    found.extend(faults::crashing_workers(&chart));
    let is_critical = |found: &[Finding]| found.iter().any(|it| it.severity == Severity::Critical);
    // Workers that have only just started are still dialling, and a silent one may be dead.
    if !is_critical(&found) && chart.is_observed() {
        found.extend(faults::disconnected(&chart));
    }
    // Any of those stops the whole graph, so that all else would be a symptom.
    let is_whole = !is_critical(&found);
    if is_whole {
        found.extend(faults::broken_components(&chart));
        found.extend(spouts::deactivated(&chart));
        found.extend(placement::uneven(&chart));
        found.extend(dead_letters::stored(&chart));
    }
    if is_whole && chart.is_observed() {
        let rules = [
            tuples::never_acks,
            load::overloaded,
            io::waits_on_io,
            tuples::failing,
            checkpoints::stalled,
            spouts::silent,
            growth::lag,
            growth::memory,
            late::late_tuples,
            waste::too_much_parallelism,
            waste::cross_worker_shuffle,
        ];
        for rule in rules {
            found.extend(rule(&chart, &found));
        }
    }
    found.sort_by_key(|it| it.severity);
    let unjudged =
        (!chart.is_observed() && !is_critical(&found)).then(|| unjudged::why(case, &chart));
    Diagnosis { findings: found, observed_secs: chart.observed_secs as u64, unjudged }
}
