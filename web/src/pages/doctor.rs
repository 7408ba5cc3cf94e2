//! The doctor's findings about topologies and the cluster, as one reply.

use std::sync::Arc;

use storm_scheduler::Topology;
use storm_scheduler::doctor::{self, Case, Finding, Quorum};
use storm_scheduler::stats::{LATEST_SECS, Part};
use storm_topology::spec::TopologySpec;

use super::Snapshot;
use super::format::name_of;
use crate::api;
use crate::error::ApiError;
use crate::fan_out::Answers;

pub struct Report<'a> {
    snapshot: &'a Snapshot,
    /// The findings, each with its topology's name.
    findings: Vec<(Option<&'a str>, Finding)>,
    observed_secs: u64,
    unjudged: Vec<String>,
    incomplete: Vec<String>,
}

impl<'a> Report<'a> {
    /// Starts a report with all that is wrong with the cluster itself.
    pub fn of_cluster(snapshot: &'a Snapshot) -> Self {
        Self::new(snapshot, doctor::diagnose_cluster(&snapshot.state, &quorum(snapshot)))
    }

    /// Starts a report with the faults of the cluster that threaten every topology.
    pub fn of_topology(snapshot: &'a Snapshot) -> Self {
        Self::new(snapshot, doctor::quorum_at_risk(&snapshot.state, &quorum(snapshot)))
    }

    fn new(snapshot: &'a Snapshot, findings: impl IntoIterator<Item = Finding>) -> Self {
        let findings = findings.into_iter().map(|finding| (None, finding)).collect();
        Self {
            snapshot,
            findings,
            observed_secs: LATEST_SECS,
            unjudged: Default::default(),
            incomplete: Default::default(),
        }
    }

    pub fn examine(
        &mut self,
        topology: &'a Topology,
        spec: Result<Arc<TopologySpec>, ApiError>,
        (parts, missing): Answers<'_, Part>,
    ) {
        let name = &*topology.definition.name;
        let parts: Vec<_> = parts.into_iter().map(|(node, part)| (node.id, part)).collect();
        missing.into_iter().for_each(|gap| self.add_gap(gap));
        if let Err(error) = &spec {
            self.add_gap(format!("the graph of {name} is unknown: {error}"));
        }
        let state = &*self.snapshot.state;
        let spec = spec.as_deref().ok();
        let now_ms = self.snapshot.now_ms;
        let diagnosis = doctor::diagnose(&Case { state, topology, spec, parts: &parts, now_ms });
        self.observed_secs = self.observed_secs.min(diagnosis.observed_secs);
        let unjudged = |why| format!("the flow of {name} has not been judged: {why}");
        self.unjudged.extend(diagnosis.unjudged.map(unjudged));
        self.findings.extend(diagnosis.findings.into_iter().map(|it| (Some(name), it)));
    }

    pub fn add_gap(&mut self, gap: String) {
        if !self.incomplete.contains(&gap) {
            self.incomplete.push(gap);
        }
    }

    pub fn finish(mut self) -> api::Diagnosis {
        self.findings.sort_by_key(|(topology, finding)| (finding.severity, *topology));
        self.unjudged.sort();
        let findings = self.findings.into_iter().map(|(topology, it)| api::Finding {
            kind: name_of(it.kind),
            severity: name_of(it.severity),
            topology: topology.map(String::from),
            component: it.component,
            summary: it.summary,
            evidence: it.evidence,
            remedy: it.remedy,
            command: it.command,
        });
        api::Diagnosis {
            findings: findings.collect(),
            observed_secs: self.observed_secs,
            unjudged: self.unjudged,
            stale: self.snapshot.stale(),
            incomplete: self.incomplete,
        }
    }
}

fn quorum(snapshot: &Snapshot) -> Quorum {
    let voters = snapshot.view.members.iter().filter(|(_, member)| member.voter);
    Quorum { voters: voters.map(|(id, _)| *id).collect(), has_leader: !snapshot.stale() }
}
