//! How far a bolt's child has read, and how much more it may be sent. Pure; time is an argument.
//!
//! Everything sent has the next number. A child reads in order, so an ack or a heartbeat's `sync`
//! shows that it has read all that came before. The window counts unread tuples, not unacked ones:
//! a child that gathers a batch gets as many as it will read.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

const HEARTBEAT_EVERY: Duration = Duration::from_secs(1);
/// The work that may wait in the child's pipe.
const BACKLOG: Duration = Duration::from_millis(500);

pub(super) struct ReadWindow {
    /// The numbers of the last thing sent, and of the last that the child is known to have read.
    pub sent: i64,
    pub read: i64,
    size: i64,
    max_size: i64,
    unanswered: VecDeque<Heartbeat>,
    last: Heartbeat,
}

#[derive(Clone, Copy)]
struct Heartbeat {
    /// The number of what it follows, and how much of that was unread.
    after: i64,
    behind: i64,
    at: Instant,
}

impl ReadWindow {
    /// Starts with room for one, since the child's pace is not known yet.
    pub fn new(first: i64, max_size: u32, now: Instant) -> Self {
        let last = Heartbeat { after: first, behind: 0, at: now };
        let max_size = max_size.into();
        Self { sent: first, read: first, size: 1, max_size, unanswered: VecDeque::new(), last }
    }

    pub fn next_number(&mut self) -> i64 {
        self.sent += 1;
        self.sent
    }

    pub fn unread(&self) -> i64 {
        self.sent - self.read
    }

    pub fn is_full(&self) -> bool {
        self.unread() >= self.size
    }

    /// Whether enough has been sent since the last heartbeat that the window needs another.
    pub fn needs_heartbeat(&self) -> bool {
        self.sent - self.last.after >= (self.size / 2).max(1)
    }

    /// Whether it is time for one. A child that has yet to answer is not sent more and more.
    pub fn is_heartbeat_due(&self, now: Instant, hurry: bool) -> bool {
        let asked = self.last.after == self.sent;
        match asked {
            true => self.unanswered.is_empty() && now >= self.last.at + HEARTBEAT_EVERY,
            false => hurry || self.is_full() || now >= self.last.at + HEARTBEAT_EVERY,
        }
    }

    pub fn sent_heartbeat(&mut self, now: Instant) {
        self.last = Heartbeat { after: self.sent, behind: self.unread(), at: now };
        self.unanswered.push_back(self.last);
    }

    /// When the oldest unanswered heartbeat was sent.
    pub fn asked_at(&self) -> Option<Instant> {
        self.unanswered.front().map(|heartbeat| heartbeat.at)
    }

    /// Whether the child has answered a heartbeat behind all that it was sent.
    pub fn is_synced(&self) -> bool {
        self.last.after == self.sent && self.unanswered.is_empty()
    }

    /// The child has answered a heartbeat. How long that took shows its pace.
    pub fn synced(&mut self, now: Instant) {
        let Some(Heartbeat { after, behind, at }) = self.unanswered.pop_front() else { return };
        self.read = self.read.max(after);
        if behind > 0 {
            let fits = (behind as f64 * BACKLOG.div_duration_f64(now - at)) as i64;
            // It grows no faster than the evidence: a few quick tuples say little.
            self.size = fits.min(self.size.max(2 * behind)).clamp(1, self.max_size);
        }
    }

    /// The child has acked or failed `number`.
    pub fn settled(&mut self, number: i64) {
        if number <= self.sent {
            self.read = self.read.max(number);
            while self.unanswered.pop_front_if(|skipped| skipped.after < number).is_some() {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fills the window for a child that takes `each` over a tuple and acks none. Returns its size.
    fn round(window: &mut ReadWindow, now: &mut Instant, each: Duration) -> i64 {
        while !window.is_full() {
            window.next_number();
        }
        assert!(window.is_heartbeat_due(*now, false));
        window.sent_heartbeat(*now);
        *now += each * (window.sent - window.read) as u32;
        window.synced(*now);
        window.size
    }

    #[test]
    fn the_window_holds_half_a_second_of_the_childs_work() {
        let mut now = Instant::now();
        let mut window = ReadWindow::new(100, 16, now);
        let mut rounds = |each| [(); 5].map(|()| round(&mut window, &mut now, each));
        assert_eq!(rounds(Duration::ZERO), [2, 4, 8, 16, 16]);
        assert_eq!(rounds(Duration::from_millis(125)), [4; 5]);
        assert_eq!(rounds(Duration::from_secs(60)), [1; 5]);
    }

    #[test]
    fn heartbeats_do_not_pile_up_before_a_silent_child() {
        let start = Instant::now();
        let mut window = ReadWindow::new(0, 16, start);
        let later = start + 5 * HEARTBEAT_EVERY;
        window.sent_heartbeat(start);
        assert!(!window.is_heartbeat_due(later, true));
        window.synced(later);
        assert!(window.is_synced() && window.is_heartbeat_due(later, false));
    }
}
