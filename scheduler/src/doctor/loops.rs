//! Loops that drop tuples, since more go round them than their feedback edges can hold.

use super::format::{self, number, time};
use super::observations::{Component, Observations, completed, total};
use super::{Finding, Kind, Severity};

pub fn full<'a>(observed: &Observations<'a>) -> Vec<Finding> {
    let judge = |bolt: &Component<'a>| {
        let cycle =
            observed.cycles.all().find(|cycle| cycle.last().is_some_and(|id| id == bolt.id))?;
        let names: Vec<_> = cycle.iter().chain(cycle.first()).map(|id| format!("`{id}`")).collect();
        let completes = total(observed.spouts_of(bolt).map(|it| completed(&it.latest))) > 0;
        let is_standstill = bolt.latest.feedback_dropped > 0 && !completes;
        let severity = if is_standstill { Severity::Critical } else { Severity::Warning };
        let summary = format!("the feedback edge of the cycle {} is full", names.join(" -> "));
        let dropped = format!(
            "in {} `{}` dropped {} tuples for which the edge had no room",
            time(bolt.recent_secs()),
            bolt.id,
            number(bolt.recent.feedback_dropped as f64),
        );
        let fate = "their tuple trees fail, and a tuple that is in no tree is lost".to_owned();
        let finding = Finding::new(Kind::FullFeedbackEdge, severity, summary)
            .about(bolt.id)
            .because([dropped, fate])
            .remedy(
                "Check that every tuple leaves the loop after some rounds. If so, lower \
                 `topology.max.spout.pending`, so that fewer records are in it at a time, or give \
                 the bolt more executors, each of which has room of its own.",
            )
            .command(format::command("logs", observed.name));
        Some(finding)
    };
    observed.bolts().filter(|it| it.recent.feedback_dropped > 0).filter_map(judge).collect()
}
