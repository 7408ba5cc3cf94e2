//! A component's watermark, from those that its executors report.

use storm_topology::metrics::{HeldBy, WatermarkReport};

/// A partition's name is cut to this length, since it comes from a user's program.
const MAX_NAME_CHARS: usize = 200;

/// The report of the executor that decides how far a component's event time has come.
///
/// That is the one with the lowest watermark. As in the engine, an executor that is idle or has
/// ended holds nothing back, and once all of them are, the highest counts.
pub fn deciding<'a>(
    reports: impl Iterator<Item = &'a WatermarkReport> + Clone,
) -> Option<&'a WatermarkReport> {
    let is_active = |it: &&WatermarkReport| !matches!(it.held_by, HeldBy::Idle | HeldBy::Ended);
    let slowest = reports.clone().filter(is_active).min_by_key(|it| it.unix_ms);
    // The component has ended only once every executor has.
    slowest.or_else(|| reports.max_by_key(|it| (it.held_by == HeldBy::Idle, it.unix_ms)))
}

/// A cause's name over REST and in metrics, such as `end_of_input`.
pub fn cause_name(held_by: &HeldBy) -> &'static str {
    match held_by {
        HeldBy::Partition(_) => "partition",
        HeldBy::Input(_) => "input",
        HeldBy::Unacked => "unacked",
        HeldBy::EndOfInput => "end_of_input",
        HeldBy::Idle => "idle",
        HeldBy::Ended => "ended",
        HeldBy::Unknown => "unknown",
    }
}

/// What holds a watermark back, as a clause that can follow the watermark's time.
pub fn cause_in_words(held_by: &HeldBy) -> String {
    match held_by {
        HeldBy::Partition(name) if name.is_empty() => "held back by its slowest partition".into(),
        HeldBy::Partition(name) => format!("held back by the partition `{name:.MAX_NAME_CHARS$}`"),
        HeldBy::Input(component) => format!("held back by its input from `{component}`"),
        HeldBy::Unacked => "held back by tuples that are not acked yet".into(),
        HeldBy::EndOfInput => "held back until its input ends, since no `lateness` is set".into(),
        HeldBy::Idle => "held back until the next tuple, since its input is idle".into(),
        HeldBy::Ended => "held back by nothing, since its input has ended".into(),
        HeldBy::Unknown => "what holds it back is unknown".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decided(reports: &[(Option<i64>, HeldBy)]) -> Option<(Option<i64>, HeldBy)> {
        let reports = reports.iter().cloned();
        let reports: Vec<_> =
            reports.map(|(unix_ms, held_by)| WatermarkReport { unix_ms, held_by }).collect();
        deciding(reports.iter()).map(|it| (it.unix_ms, it.held_by.clone()))
    }

    #[test]
    fn the_lowest_watermark_decides_and_none_is_lower_than_any() {
        let file = |unix_ms, name: &str| (unix_ms, HeldBy::Partition(name.into()));
        assert_eq!(decided(&[file(Some(9), "a"), file(Some(-4), "b")]), Some(file(Some(-4), "b")));
        assert_eq!(decided(&[file(Some(-4), "b"), file(None, "c")]), Some(file(None, "c")));
        assert_eq!(decided(&[]), None);
    }

    #[test]
    fn an_executor_that_is_idle_or_has_ended_holds_nothing_back() {
        let idle = |unix_ms| (unix_ms, HeldBy::Idle);
        let ended = |unix_ms| (unix_ms, HeldBy::Ended);
        let busy = (Some(5), HeldBy::Unacked);
        assert_eq!(decided(&[idle(None), ended(Some(1)), busy.clone()]), Some(busy));
        assert_eq!(decided(&[idle(None), idle(Some(3)), ended(Some(9))]), Some(idle(Some(3))));
        assert_eq!(decided(&[ended(Some(9)), ended(None)]), Some(ended(Some(9))));
    }
}
