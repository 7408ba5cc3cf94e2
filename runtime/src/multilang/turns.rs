//! Whose turn it is between a spout and its child. Pure; time is an argument.
//!
//! A child gets one command at a time, and ends each with `sync`. But storm.js answers only the
//! commands that its user has written a method for, so each kind but `next` is given a moment the
//! first time, and is not waited for again if no answer came.

use std::time::{Duration, Instant};

const FIRST_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Command {
    Next,
    Ack,
    Fail,
    Activate,
    Deactivate,
}

impl Command {
    pub fn name(self) -> &'static str {
        ["next", "ack", "fail", "activate", "deactivate"][self as usize]
    }
}

#[derive(Default)]
pub(super) struct Turns {
    /// The command that awaits its `sync`, and when it was sent.
    pub open: Option<(Command, Instant)>,
    /// For each command, whether the child answers it, if that is known.
    answers: [Option<bool>; 5],
}

impl Turns {
    /// Whether the child may be sent a command.
    pub fn is_ours(&mut self, now: Instant) -> bool {
        if let Some((command, sent)) = self.open
            && command != Command::Next
            && self.answers[command as usize].is_none()
            && now >= sent + FIRST_WAIT
        {
            (self.open, self.answers[command as usize]) = (None, Some(false));
        }
        self.open.is_none()
    }

    pub fn sent(&mut self, command: Command, now: Instant) {
        self.open = (self.answers[command as usize] != Some(false)).then_some((command, now));
    }

    /// Returns the command that the `sync` ends.
    pub fn synced(&mut self) -> Option<Command> {
        let Some((command, _)) = self.open.take() else {
            // An answer that nothing waits for: the child was only slow.
            self.answers = Default::default();
            return None;
        };
        self.answers[command as usize] = Some(true);
        Some(command)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_is_never_answered_is_waited_for_once() {
        let (mut turns, now) = (Turns::default(), Instant::now());
        turns.sent(Command::Ack, now);
        assert_eq!([now, now + FIRST_WAIT].map(|at| turns.is_ours(at)), [false, true]);
        turns.sent(Command::Ack, now);
        assert!(turns.is_ours(now));
        assert_eq!(turns.synced(), None);
        turns.sent(Command::Ack, now);
        assert!(!turns.is_ours(now));
    }

    #[test]
    fn next_and_what_was_once_answered_are_always_waited_for() {
        let (mut turns, now) = (Turns::default(), Instant::now());
        turns.sent(Command::Fail, now);
        turns.synced();
        for command in [Command::Fail, Command::Next] {
            turns.sent(command, now);
            assert!(!turns.is_ours(now + 100 * FIRST_WAIT));
        }
    }
}
