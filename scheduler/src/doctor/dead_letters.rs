//! Records that wait among a topology's dead letters.

use storm_topology::config::DEAD_LETTERS_LIMIT_MB;

use super::format::{self, number};
use super::observations::Observations;
use super::{Finding, Kind, Severity};
use crate::Status;

pub fn stored(observed: &Observations<'_>) -> Option<Finding> {
    let reports = || observed.workers.iter().filter_map(|it| Some(&it.part?.checkpoints));
    let count = match observed.topology.status {
        Status::Finished { dead_letters } => dead_letters,
        _ => reports().map(|report| report.dead_letters).max().unwrap_or(0),
    };
    let (severity, summary) = match reports().any(|report| report.dead_letters_full) {
        true => {
            (Severity::Critical, "spouts are paused, because the store of dead letters is full")
        }
        false if count > 0 => {
            (Severity::Warning, "some records are dead letters, and in no result")
        }
        false => return None,
    };
    let limit = observed.settings.dead_letters_limit_mb;
    let finding = Finding::new(Kind::DeadLetters, severity, summary)
        .because([format!("{} rejected or late record(s) are stored", number(count as f64))])
        .remedy(format!(
            "List them with their causes. Once those are mended, feed them again with `--replay`, or \
             drop them with `--clear`. Spouts pause while they take `{DEAD_LETTERS_LIMIT_MB}` ({limit})."
        ));
    Some(finding.command(format::command("dead-letters", observed.name)))
}
