//! Says what is wrong with a topology or a cluster, with the evidence and the remedy.
//!
//! Each rule is a pure function of the `Observations`. The rules run from causes to symptoms, and a
//! later rule keeps quiet about what an earlier finding explains. Rules about flow go by shares of
//! about the last ten seconds and never by one moment's state, so a hiccup is no finding.

mod chains;
mod checkpoints;
mod cluster;
mod dead_letters;
mod demand;
mod faults;
mod format;
mod growth;
mod io;
mod late;
mod load;
mod loops;
mod observations;
mod placement;
mod series;
mod spouts;
#[cfg(test)]
mod tests;
mod tuples;
mod unjudged;
mod waste;

pub use self::format::shell_word;
pub use cluster::{Quorum, diagnose_cluster, quorum_at_risk};
pub use observations::MIN_OBSERVED_SECS;
use observations::Observations;
use serde::Serialize;
use storm_topology::assignment::NodeId;
use storm_topology::spec::TopologySpec;

use crate::stats::Part;
use crate::{ClusterState, Topology};

/// How much a finding matters. The worst sorts first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Tuples do not flow, or soon will not.
    Critical,
    /// Tuples flow, but too slowly, incompletely or at risk.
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
    FullFeedbackEdge,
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
    /// The observations behind the finding, one to a line.
    pub evidence: Vec<String>,
    pub remedy: String,
    /// A command for a POSIX shell: the remedy, or else the next thing to look at.
    pub command: Option<String>,
}

impl Finding {
    fn new(kind: Kind, severity: Severity, summary: impl Into<String>) -> Self {
        let summary = summary.into();
        let evidence = Vec::new();
        let remedy = String::new();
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
            Bottleneck
                | CpuStarved
                | Skew
                | NeverAcks
                | Outage
                | Stuck
                | CrashLoop
                | FullFeedbackEdge
        );
        self.kind == CatchingUp || (is_cause && self.severity != Severity::Advice)
    }
}

/// All that is known of one topology.
pub struct Case<'a> {
    pub state: &'a ClusterState,
    pub topology: &'a Topology,
    /// Without the spec, the rules that need the graph are left out.
    pub spec: Option<&'a TopologySpec>,
    /// The statistics from each node that answered.
    pub parts: &'a [(NodeId, Part)],
    /// The wall clock, in milliseconds since 1970.
    pub now_ms: u64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Diagnosis {
    /// The findings, with the worst first.
    pub findings: Vec<Finding>,
    /// For how long every executor has been watched. Under [`MIN_OBSERVED_SECS`], the flow has
    /// not been judged.
    pub observed_secs: u64,
    /// Why the flow has not been judged, unless a critical finding makes that plain.
    pub unjudged: Option<String>,
}

pub fn diagnose(case: &Case<'_>) -> Diagnosis {
    if case.topology.status.is_killed() {
        return Diagnosis { unjudged: Some("it is being killed".into()), ..Diagnosis::default() };
    }
    let observed = Observations::new(case);
    if case.topology.status.is_finished() {
        let findings = Vec::from_iter(dead_letters::stored(&observed));
        return Diagnosis { findings, observed_secs: 0, unjudged: Some("it has finished".into()) };
    }
    let mut found = Vec::from_iter(checkpoints::halted(&observed));
    found.extend(placement::unplaced(&observed));
    found.extend(faults::crashing_workers(&observed));
    let is_critical = |found: &[Finding]| found.iter().any(|it| it.severity == Severity::Critical);
    // Workers that have only just started are still dialling, and a silent one may be dead.
    if !is_critical(&found) && observed.is_observed() {
        found.extend(faults::disconnected(&observed));
    }
    // A critical finding so far stops the whole graph, so that all else would be a symptom.
    let is_whole = !is_critical(&found);
    if is_whole {
        found.extend(faults::broken_components(&observed));
        found.extend(loops::full(&observed));
        found.extend(spouts::deactivated(&observed));
        found.extend(placement::uneven(&observed));
        found.extend(dead_letters::stored(&observed));
    }
    if is_whole && observed.is_observed() {
        let rules = [
            tuples::never_acks,
            load::overloaded,
            chains::saturated,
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
            found.extend(rule(&observed, &found));
        }
    }
    found.sort_by_key(|it| it.severity);
    let unjudged =
        (!observed.is_observed() && !is_critical(&found)).then(|| unjudged::why(case, &observed));
    Diagnosis { findings: found, observed_secs: observed.observed_secs as u64, unjudged }
}
