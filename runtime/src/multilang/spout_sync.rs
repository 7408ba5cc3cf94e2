//! Whose turn it is between a spout and its child. Pure; time is an argument.
//!
//! A child gets one command at a time, and ends each with `sync`. But storm.js answers only the
//! commands that its user has written a method for, so each kind but `next` is waited for a while
//! the first time, and not again if no answer came.
//!
//! A `sync` names no command, so a late one passes for the end of whichever is open. It shows only
//! when none is. A child that is sent commands unawaited is therefore left alone now and then.

use std::time::{Duration, Instant};

const FIRST_WAIT: Duration = Duration::from_secs(1);
/// The first wait is longer for `ack` and `fail`, which may have a connection to open.
const FIRST_SETTLE_WAIT: Duration = Duration::from_secs(10);
/// The silence that ends a pause.
const PAUSE: Duration = Duration::from_secs(1);
/// The time until the first pause. It doubles with each.
const FIRST_GAP: Duration = Duration::from_secs(5);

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
    /// Whether the child answers each kind of command.
    answers: [Answers; 5],
    settle_wait: Duration,
    paused_until: Option<Instant>,
    next_pause: Option<Instant>,
    gap: Duration,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Answers {
    #[default]
    Unknown,
    Yes,
    No,
}

impl Turns {
    /// `timeout` is the silence for which the child is killed.
    pub fn new(timeout: Duration) -> Self {
        let settle_wait = FIRST_SETTLE_WAIT.min(timeout / 2);
        Self { settle_wait, gap: FIRST_GAP, ..Self::default() }
    }

    /// Ends a wait whose time is up, and says whether the child may be sent a command.
    pub fn is_ours(&mut self, now: Instant) -> bool {
        if let Some((command, sent)) = self.open
            && self.answers[command as usize] == Answers::Unknown
            && self.first_wait(command).is_some_and(|wait| now >= sent + wait)
        {
            self.open = None;
            self.answers[command as usize] = Answers::No;
        }
        self.paused_until.take_if(|until| now >= *until);
        self.is_free()
    }

    /// Whether nothing is being waited for.
    pub fn is_free(&self) -> bool {
        self.open.is_none() && self.paused_until.is_none()
    }

    fn first_wait(&self, command: Command) -> Option<Duration> {
        match command {
            Command::Next => None,
            Command::Ack | Command::Fail => Some(self.settle_wait),
            Command::Activate | Command::Deactivate => Some(FIRST_WAIT),
        }
    }

    pub fn sent(&mut self, command: Command, now: Instant) {
        self.open = (self.answers[command as usize] != Answers::No).then_some((command, now));
        if self.open.is_none() && now >= *self.next_pause.get_or_insert(now + self.gap) {
            self.paused_until = Some(now + PAUSE);
            self.next_pause = None;
            self.gap *= 2;
        }
    }

    /// Returns the command that the `sync` ends.
    pub fn synced(&mut self, now: Instant) -> Option<Command> {
        let Some((command, _)) = self.open.take() else {
            // An answer that nothing waits for: the child was only slow, and more may be coming.
            if self.answers.contains(&Answers::No) || self.paused_until.is_some() {
                self.paused_until = Some(now + PAUSE);
            }
            self.answers = Default::default();
            return None;
        };
        self.answers[command as usize] = Answers::Yes;
        Some(command)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(30);

    #[test]
    fn a_command_that_is_never_answered_is_waited_for_once() {
        let mut turns = Turns::new(TIMEOUT);
        let now = Instant::now();
        turns.sent(Command::Ack, now);
        let later = now + FIRST_SETTLE_WAIT;
        assert_eq!([later - PAUSE, later].map(|at| turns.is_ours(at)), [false, true]);
        turns.sent(Command::Ack, later);
        assert!(turns.is_ours(later));
    }

    #[test]
    fn a_first_wait_ends_before_the_child_would_be_killed() {
        let mut turns = Turns::new(Duration::from_secs(2));
        let now = Instant::now();
        turns.sent(Command::Ack, now);
        assert!(turns.is_ours(now + Duration::from_secs(1)));
    }

    #[test]
    fn a_busy_child_that_answers_late_is_waited_for_again() {
        let mut turns = Turns::new(TIMEOUT);
        let mut now = Instant::now();
        turns.sent(Command::Ack, now);
        now += FIRST_SETTLE_WAIT;
        // Each ack's `sync` passes for the end of a `next`, until the pause.
        let deadline = now + 2 * FIRST_GAP;
        while turns.is_ours(now) {
            assert!(now < deadline);
            turns.sent(Command::Next, now);
            assert_eq!(turns.synced(now), Some(Command::Next));
            now += PAUSE / 10;
            turns.sent(Command::Ack, now);
        }
        for _late_answer in 0..5 {
            now += PAUSE / 2;
            assert!(!turns.is_ours(now));
            assert_eq!(turns.synced(now), None);
        }
        assert!(turns.is_ours(now + PAUSE));
        turns.sent(Command::Ack, now + PAUSE);
        assert!(!turns.is_ours(now + 2 * PAUSE));
    }

    #[test]
    fn next_and_what_was_once_answered_are_always_waited_for() {
        let mut turns = Turns::new(TIMEOUT);
        let now = Instant::now();
        turns.sent(Command::Fail, now);
        turns.synced(now);
        for command in [Command::Fail, Command::Next] {
            turns.sent(command, now);
            assert!(!turns.is_ours(now + 100 * FIRST_WAIT));
        }
    }
}
