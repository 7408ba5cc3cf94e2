//! The one decision of what an error leads to. `docs/failures.md` shows it as a table.
//!
//! Beside the action that it gives, a fatal error always replaces the task.

use crate::{ErrorKind, Guarantee};

/// The call that failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hook {
    Execute,
    /// A held input was failed after its `execute` had returned.
    Held,
    /// A held input was failed along with others, of which any may be at fault.
    HeldBatch,
    Timer,
    Flush,
    Finish,
    Snapshot,
    Commit,
    /// A tick, a wake, or any other call that is not made again.
    Tick,
    Spout,
}

/// What the topology does about failures. It is the same for all of its components.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Recovery {
    pub guarantee: Guarantee,
    /// Whether the topology has barriers, and so a checkpoint that all components can go back to.
    pub has_barriers: bool,
    /// Whether a sink needs each key's records in their order, which a spout's replay would break.
    pub keeps_order: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Facts {
    /// Whether a spout tracks the input or, for a flush, every input that waits for it.
    pub is_tracked: bool,
    /// Whether the call has emitted or changed state. For a tick, only state counts.
    pub had_effects: bool,
    /// Whether something that only a checkpoint can bring back would go with the task's instance.
    pub keeps_state: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    /// The record goes to `__errors`, or becomes a dead letter.
    Reject,
    /// The input's trees fail, so that their spouts replay them.
    Replay,
    /// The bolt keeps the input, and tries it again while it goes on with others.
    Retry,
    /// The same call is made again after a back-off, under backpressure.
    Wait,
    RollBack,
    /// Nothing can make up for the work, so it is reported as lost.
    Lose,
    /// The error is only shown.
    Report,
}

impl Recovery {
    /// Whether a rollback brings back what has no tree to replay it.
    pub fn rollback_replays(self) -> bool {
        self.has_barriers && self.guarantee != Guarantee::AtMostOnce
    }
}

pub(crate) fn decide(hook: Hook, kind: ErrorKind, facts: Facts, recovery: Recovery) -> Action {
    let is_exact = recovery.guarantee == Guarantee::ExactlyOnce;
    let would_double = is_exact && facts.had_effects;
    let unless_doubled = |action| if would_double { Action::RollBack } else { action };
    let for_lost_work = if recovery.rollback_replays() { Action::RollBack } else { Action::Lose };
    match (hook, kind) {
        (_, ErrorKind::Fatal) if facts.keeps_state && recovery.has_barriers => Action::RollBack,
        (Hook::Spout, _) => Action::Wait,
        (Hook::Execute | Hook::Timer, ErrorKind::Reject) => Action::Reject,
        (Hook::Commit, ErrorKind::Fatal) => Action::Report,
        (Hook::Commit, _) => Action::Wait,
        (Hook::Tick, _) if facts.had_effects && recovery.rollback_replays() => Action::RollBack,
        (Hook::Tick, _) => Action::Report,
        (
            Hook::Execute | Hook::Timer | Hook::Flush | Hook::Finish | Hook::Snapshot,
            ErrorKind::Outage,
        ) => unless_doubled(Action::Wait),
        (Hook::Execute | Hook::Held | Hook::HeldBatch, _)
            if facts.is_tracked && !recovery.keeps_order =>
        {
            Action::Replay
        }
        (Hook::Execute | Hook::Held | Hook::HeldBatch, _)
            if recovery.guarantee == Guarantee::AtMostOnce =>
        {
            Action::Reject
        }
        (Hook::Execute | Hook::Held | Hook::HeldBatch, _) => unless_doubled(Action::Retry),
        (Hook::Flush, _) if facts.is_tracked && !is_exact => Action::Replay,
        (Hook::Flush, _)
            if recovery.guarantee == Guarantee::AtLeastOnce && !recovery.has_barriers =>
        {
            Action::Retry
        }
        (Hook::Flush | Hook::Finish, _) => for_lost_work,
        (Hook::Timer | Hook::Snapshot, _) => Action::RollBack,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MANUAL: &str = include_str!("../../../../docs/failures.md");

    /// The manual's columns.
    fn situations() -> [(Facts, Recovery); 5] {
        let plain = Recovery::default();
        let exact = Recovery { guarantee: Guarantee::ExactlyOnce, has_barriers: true, ..plain };
        let untracked = Facts::default();
        [
            (Facts { is_tracked: true, ..untracked }, plain),
            (untracked, plain),
            (untracked, exact),
            (Facts { had_effects: true, ..untracked }, exact),
            (untracked, Recovery { guarantee: Guarantee::AtMostOnce, ..plain }),
        ]
    }

    #[test]
    fn the_manual_shows_every_decision() {
        use ErrorKind::{Outage, Reject, Retry};
        let rows: [(&str, Hook, &[ErrorKind]); 15] = [
            ("`execute`", Hook::Execute, &[Retry]),
            ("`execute`", Hook::Execute, &[Outage]),
            ("`execute`", Hook::Execute, &[Reject]),
            ("A held input", Hook::Held, &[Retry, Outage, Reject]),
            ("`timer`", Hook::Timer, &[Retry]),
            ("`timer`", Hook::Timer, &[Outage]),
            ("`timer`", Hook::Timer, &[Reject]),
            ("`flush`", Hook::Flush, &[Retry, Reject]),
            ("`flush`", Hook::Flush, &[Outage]),
            ("`finish`", Hook::Finish, &[Retry, Reject]),
            ("`finish`", Hook::Finish, &[Outage]),
            ("`snapshot`", Hook::Snapshot, &[Retry, Reject]),
            ("`snapshot`", Hook::Snapshot, &[Outage]),
            ("`committed`", Hook::Commit, &[Retry, Outage, Reject]),
            ("`tick`, `wake`", Hook::Tick, &[Retry, Outage, Reject]),
        ];
        for (name, hook, kinds) in rows {
            let names: Vec<_> = kinds.iter().map(|kind| format!("{kind:?}")).collect();
            for kind in kinds {
                let actions = situations().map(|(facts, recovery)| {
                    format!("{:?}", decide(hook, *kind, facts, recovery)).replace("Back", " back")
                });
                let row = format!("| {name} | {} | {} |", names.join(", "), actions.join(" | "));
                assert!(MANUAL.contains(&row), "the manual lacks: {row}");
            }
        }
    }

    #[test]
    fn a_crash_rolls_back_only_a_task_that_keeps_something() {
        for hook in [Hook::Execute, Hook::Held, Hook::Commit, Hook::Tick, Hook::Spout] {
            let (facts, exact) = situations()[2];
            let keeps = Facts { keeps_state: true, ..facts };
            assert_ne!(decide(hook, ErrorKind::Fatal, facts, exact), Action::RollBack);
            assert_eq!(decide(hook, ErrorKind::Fatal, keeps, exact), Action::RollBack);
        }
    }

    #[test]
    fn a_tracked_input_is_retried_at_its_bolt_if_a_sink_needs_the_order() {
        let (tracked, plain) = situations()[0];
        let ordered = Recovery { keeps_order: true, ..plain };
        assert_eq!(decide(Hook::Held, ErrorKind::Retry, tracked, ordered), Action::Retry);
    }
}
