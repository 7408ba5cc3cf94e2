//! Termination detection: finds out when a loop is empty, so that the end of input can pass. Pure.
//!
//! A bolt in a loop cannot wait for an end marker from every sender, since some wait for its own.
//! So once its input from outside the loop has ended, each executor sends a [`LoopRound`] along its
//! channels within the loop whenever it has nothing to do. Its round is one more than the lowest of
//! its senders, and the markers spread the last round in which anybody had work.
//!
//! Channels keep their order, and a marker takes at most as many rounds to reach everybody as the loop
//! has bolts. So if a *lap* of two more rounds has passed without work, no tuple is left. The tasks then
//! finish, which may feed the loop again. The end passes after a second lap without work.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::senders::EndOfInput;
use crate::engine::plan::{ExecutorId, Plan};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LoopRound {
    pub round: u64,
    /// The last round in which an executor of the loop is known to have had work.
    pub last_work: u64,
    /// Whether all input from outside the loop has ended for good, as far as is known.
    pub for_good: bool,
}

/// How far the end of input has come at an executor that has nothing to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Passage {
    /// Other executors of its loop may still have work.
    Waiting,
    /// Its loop has just been found empty, so its tasks are to finish.
    Emptied,
    /// The end may be passed on.
    Clear,
}

/// One executor's view of its loop.
pub(crate) struct LoopEnd {
    /// The latest round of each sender that is in the loop.
    senders: BTreeMap<ExecutorId, u64>,
    /// How many rounds a lap has.
    lap: u64,
    known: LoopRound,
    sent: Option<LoopRound>,
    /// Whether anything has come since the last marker was sent, markers of the loop aside.
    has_worked: bool,
    /// Whether the loop has been found empty since the last work.
    is_empty: bool,
}

impl LoopEnd {
    /// Gives `None` for an executor that is in no loop.
    pub fn of(plan: &Plan, me: ExecutorId) -> Option<Self> {
        let component = plan.component_of(me);
        let bolts = plan.cycles.loop_of(&component.spec.id)?.len();
        let senders = component.senders.iter().copied().filter(|from| plan.share_a_loop(*from, me));
        Some(Self::new(senders, bolts))
    }

    fn new(senders: impl Iterator<Item = ExecutorId>, bolts: usize) -> Self {
        Self {
            senders: senders.map(|id| (id, 0)).collect(),
            lap: bolts as u64 + 2,
            known: LoopRound { round: 0, last_work: 0, for_good: true },
            sent: None,
            has_worked: true,
            is_empty: false,
        }
    }

    pub fn sender_count(&self) -> usize {
        self.senders.len()
    }

    pub fn includes(&self, sender: ExecutorId) -> bool {
        self.senders.contains_key(&sender)
    }

    pub fn on_work(&mut self) {
        self.has_worked = true;
        self.is_empty = false;
    }

    pub fn on_marker(&mut self, from: ExecutorId, marker: LoopRound) {
        self.senders.entry(from).and_modify(|round| *round = marker.round);
        self.known.for_good &= marker.for_good;
        if marker.last_work > self.known.last_work {
            self.known.last_work = marker.last_work;
            self.is_empty = false;
        }
    }

    /// How far the input from within the loop has ended.
    pub fn end(&self) -> EndOfInput {
        if self.is_empty { EndOfInput::of_marker(self.known.for_good) } else { EndOfInput::Open }
    }

    /// Takes a turn, for an executor that has nothing to do and whose input from `outside` has
    /// ended. Returns the marker to send, if there is news.
    pub fn advance(&mut self, outside: EndOfInput) -> (Passage, Option<LoopRound>) {
        let lowest = self.senders.values().copied().min().unwrap_or_default();
        let next = lowest.saturating_add(1).max(self.known.round);
        self.known.for_good &= outside == EndOfInput::Exhausted;
        if std::mem::take(&mut self.has_worked) {
            self.known.last_work = self.known.last_work.max(next);
            self.sent = None;
        }
        let empty_at = self.known.last_work.saturating_add(self.lap);
        if next >= empty_at && !std::mem::replace(&mut self.is_empty, true) {
            return (Passage::Emptied, None);
        }
        let last_round = empty_at.saturating_add(self.lap);
        self.known.round = next.min(last_round);
        let is_news = self.sent.replace(self.known) != Some(self.known);
        // The worker may leave once the end has passed, so every sender's last marker must be in.
        let passage = if lowest >= last_round { Passage::Clear } else { Passage::Waiting };
        (passage, is_news.then_some(self.known))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    enum Message {
        /// A tuple that will make this many more hops.
        Tuple(u32),
        Marker(LoopRound),
    }

    /// A ring with random chords, whose executors and channels take their turns in a random order.
    fn play(seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let size = random.usize(1..6);
        let mut edges: Vec<_> = (0..size).map(|from| (from, (from + 1) % size)).collect();
        edges.extend((0..random.usize(..3)).map(|_| (random.usize(..size), random.usize(..size))));
        edges.sort_unstable();
        edges.dedup();
        let mut channels: BTreeMap<_, _> = edges.iter().map(|it| (*it, VecDeque::new())).collect();
        let end_of = |at| {
            let senders = edges.iter().filter(|(_, to)| *to == at);
            LoopEnd::new(senders.map(|(from, _)| ExecutorId(*from as u16)), size)
        };
        let mut ends: Vec<_> = (0..size).map(end_of).collect();
        let mut emits_at_finish: Vec<_> = (0..size).map(|_| random.u8(..4) == 0).collect();
        let mut has_finish_emitted = false;
        let mut clear = vec![false; size];
        channels.get_mut(&edges[0]).unwrap().push_back(Message::Tuple(random.u32(..100)));
        let mut in_flight = 1;
        for _ in 0..1_000_000 {
            let (from, at) = *random.choice(&edges).unwrap();
            let own = Vec::from_iter(edges.iter().filter(|(from, _)| *from == at));
            let onward = *random.choice(&own).unwrap();
            match channels.get_mut(&(from, at)).unwrap().pop_front() {
                Some(Message::Tuple(0)) => {
                    ends[at].on_work();
                    in_flight -= 1;
                }
                Some(Message::Tuple(hops)) => {
                    ends[at].on_work();
                    channels.get_mut(onward).unwrap().push_back(Message::Tuple(hops - 1));
                }
                Some(Message::Marker(it)) => ends[at].on_marker(ExecutorId(from as u16), it),
                None => {}
            }
            let outside = if at == 0 { EndOfInput::Killed } else { EndOfInput::Exhausted };
            let (passage, marker) = ends[at].advance(outside);
            for edge in own {
                channels.get_mut(edge).unwrap().extend(marker.map(Message::Marker));
            }
            if passage == Passage::Emptied {
                assert!(in_flight == 0 || has_finish_emitted, "seed {seed} finished early");
                assert_eq!(ends[at].end(), EndOfInput::Killed, "seed {seed}");
                if std::mem::take(&mut emits_at_finish[at]) {
                    channels.get_mut(onward).unwrap().push_back(Message::Tuple(random.u32(..30)));
                    ends[at].on_work();
                    in_flight += 1;
                    has_finish_emitted = true;
                }
            }
            clear[at] = passage == Passage::Clear;
            let is_over = in_flight == 0 && !emits_at_finish.contains(&true);
            assert!(is_over || !clear[at], "seed {seed} ended early");
            if !clear.contains(&false) {
                return assert!(channels.values().all(VecDeque::is_empty), "seed {seed}");
            }
        }
        panic!("seed {seed} never ended");
    }

    #[test]
    fn the_end_passes_once_the_loop_is_empty_and_never_before() {
        (0..1000).for_each(play);
    }
}
