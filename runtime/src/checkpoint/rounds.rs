//! One checkpoint after another, within an attempt. The first worker leads each through the steps
//! that [`Note`] names, and takes them itself as the others do.

use std::time::Duration;

use storm_topology::checkpoint::{Commit, Piece, Reply, Request};
use storm_topology::dead_letter::DeadLetters;
use storm_topology::ids::HandoverId;
use storm_topology::state::Mode;

use super::Setback;
use super::keeper::Keeper;
use super::load::Loaded;
use super::note::{Note, Taken, Written};
use super::writer::{self, Writer};
use crate::dead_letters::files::{self, Destination};
use crate::engine::transport::inbox::Barrier;
use crate::net::frame::Frame;

/// The least time between checkpoints that do not wait for the interval.
const HURRIED: Duration = Duration::from_millis(20);
/// A wait for a snapshot is shown as a problem after this long.
const SLOW: Duration = Duration::from_secs(10);

struct Rounds<'a> {
    keeper: &'a Keeper,
    writer: Writer,
    number: u64,
    /// Whether the writer has written what no checkpoint is known to list.
    unconfirmed: bool,
    /// The links that had been lost when this round began.
    links_lost: u64,
    /// Of the latest commit that this worker has led.
    pieces: Option<Vec<Piece>>,
    /// Those of the same commit or, before it, of the checkpoint that was loaded.
    dead_letters: DeadLetters,
    size_warning: Option<String>,
}

/// Why a round is held.
#[derive(Clone, Copy, PartialEq)]
enum Occasion {
    Routine,
    /// The topology is about to stop. Sinks commit before the round counts as done, so that after
    /// two such rounds the checkpoint lists no transaction that is still open.
    Parting(Option<HandoverId>),
}

impl Keeper {
    /// Returns once the last checkpoint has been committed.
    pub(super) fn run_rounds(&self, loaded: Loaded) -> Result<(), Setback> {
        let Loaded { number, writer, dead_letters, .. } = loaded;
        let mut rounds = Rounds {
            keeper: self,
            writer,
            number,
            unconfirmed: false,
            links_lost: 0,
            pieces: None,
            dead_letters,
            size_warning: None,
        };
        loop {
            let ended = if self.shared.plan.worker == 0 { rounds.lead() } else { rounds.follow() };
            match ended {
                Err(setback) if !self.shared.plan.mode.rolls_back() && !self.is_interrupted() => {
                    // Positions are stored whole each time, so the next round makes up for it.
                    if self.shared.desk.papers.lock().closing && setback != Setback::Interrupted {
                        return Err(setback);
                    }
                    if setback != Setback::Interrupted {
                        self.complain(Some(setback.into_cause()));
                    }
                    self.sleep(self.shared.plan.settings.checkpoint_interval.min(SLOW))?;
                }
                ended => return ended,
            }
        }
    }
}

impl Rounds<'_> {
    fn lead(&mut self) -> Result<(), Setback> {
        let (keeper, shared) = (self.keeper, &self.keeper.shared);
        // The first comes at once, to show that this version works.
        let (mut began, mut due, mut handed_over) = (Duration::ZERO, Duration::ZERO, None);
        loop {
            keeper.wait_for_links()?;
            keeper.sleep((began + HURRIED).saturating_sub(shared.clock.now()))?;
            let handover =
                || keeper.store.standing().handover.filter(|it| Some(*it) != handed_over);
            keeper.wait_until(due, |papers| {
                let is_ending = papers.closing && shared.is_finished();
                (std::mem::take(&mut papers.hurry) || is_ending || handover().is_some())
                    .then_some(())
            })?;
            began = shared.clock.now();
            due = began + shared.plan.settings.checkpoint_interval;
            let closing = shared.desk.papers.lock().closing;
            if closing && shared.is_finished() {
                if self.round(Occasion::Parting(None))? != Some(true) {
                    continue;
                }
                self.round(Occasion::Parting(None))?;
                self.tell(&Note::Closed);
                return Ok(());
            } else if let Some(mark) = handover() {
                if self.round(Occasion::Parting(None))?.is_some()
                    && self.round(Occasion::Parting(Some(mark)))?.is_some()
                {
                    handed_over = Some(mark);
                }
            } else {
                self.round(Occasion::Routine)?;
            }
        }
    }

    /// Returns whether all had finished, unless the checkpoint was aborted.
    fn round(&mut self, occasion: Occasion) -> Result<Option<bool>, Setback> {
        let (keeper, shared) = (self.keeper, &self.keeper.shared);
        let stored = keeper.store.standing().checkpoint.map_or(0, |checkpoint| checkpoint.number);
        self.number = self.number.max(stored) + 1;
        let (number, began, parting) =
            (self.number, shared.clock.now(), occasion != Occasion::Routine);
        self.links_lost = shared.desk.post(|papers| {
            papers.notes.clear();
            papers.links_lost
        });
        keeper.wait_for_links()?;

        self.tell(&Note::Begin { number, settle: parting });
        let mut taken = vec![self.take(Barrier { number, settle: parting })?];
        taken.extend(self.gather(|note| match note {
            Note::Taken(of, taken) if of == number => Some(taken),
            _ => None,
        })?);
        if let Some(why) = taken.iter().find_map(|taken| taken.declined.as_ref()) {
            keeper.complain(Some(format!("checkpoint {number} was aborted: {why}")));
            if taken.iter().any(|taken| taken.needs_input) {
                self.tell(&Note::ReadOn);
                shared.tell_spouts(|control| control.read_on = true);
            }
            return Ok(None);
        }

        self.tell(&Note::Write(number));
        let mut all = self.write(number)?;
        for written in self.gather(|note| match note {
            Note::Written(of, written) if of == number => Some(written),
            _ => None,
        })? {
            all.pieces.extend(written.pieces);
            all.letters.extend(written.letters);
            all.state_bytes = all.state_bytes.saturating_add(written.state_bytes);
            all.written_bytes = all.written_bytes.saturating_add(written.written_bytes);
        }
        all.pieces.sort();
        let handover = if let Occasion::Parting(mark) = occasion { mark } else { None };
        let dead_letters = self.list_dead_letters(&all, number)?;
        let has_changed =
            self.pieces.as_ref() != Some(&all.pieces) || dead_letters != self.dead_letters;
        let has_nothing = shared.plan.mode == Mode::Off && stored == 0 && dead_letters.is_blank();
        if handover.is_some() || (has_changed && !has_nothing) {
            self.pieces = None;
            self.commit((&all, dead_letters.clone()), began, handover)?;
            self.pieces = Some(all.pieces);
            self.dead_letters = dead_letters;
        }
        shared.desk.post(|papers| {
            papers.current_at = Some(began);
            papers.report.dead_letters = self.dead_letters.count();
        });

        let dead_letter_bytes = self.dead_letters.bytes();
        self.tell(&Note::Committed { number, confirm: parting, dead_letter_bytes });
        self.apply(number, parting, dead_letter_bytes)?;
        if parting {
            self.gather(|note| (note == Note::Confirmed(number)).then_some(()))?;
        }
        Ok(Some(taken.iter().all(|taken| taken.finished)))
    }

    /// The dead letters of the last commit, and after them those that are new.
    fn list_dead_letters(&self, all: &Written, number: u64) -> Result<DeadLetters, Setback> {
        let shared = &self.keeper.shared;
        let mut list = self.dead_letters.clone();
        if let Destination::File(path) = &shared.plan.site.dead_letters {
            let lines = shared.dead_letters.lines_for(number);
            list.local_bytes = files::write_local(path, list.local_bytes, &lines)?;
        }
        list.files.extend_from_slice(&all.letters);
        files::compact(&mut list, self.keeper.store.workshop(), &|it| self.ask_to_write(it))?;
        Ok(list)
    }

    fn commit(
        &self,
        all: (&Written, DeadLetters),
        began: Duration,
        handover: Option<HandoverId>,
    ) -> Result<(), Setback> {
        let (keeper, shared) = (self.keeper, &self.keeper.shared);
        let (folder, ask) = (keeper.store.workshop(), &|request| keeper.insist(request));
        let attempt = match shared.plan.mode.rolls_back() {
            true => shared.desk.attempt(),
            false => keeper.store.standing().attempt,
        };
        let commit = writer::prepare_commit(&shared.plan, attempt, self.number, all, folder, ask)?;
        let took_ms = (shared.clock.now() - began).as_millis() as u64;
        ask(Request::Commit(Commit { took_ms, handover, ..commit })).map(drop)
    }

    fn follow(&mut self) -> Result<(), Setback> {
        let (keeper, shared) = (self.keeper, &self.keeper.shared);
        loop {
            let note = keeper.wait(|papers| {
                let hurry = std::mem::take(&mut papers.hurry).then_some((0, Note::Hurry));
                hurry.or_else(|| papers.notes.pop_front())
            })?;
            let answer = match note {
                (0, Note::Begin { number, settle }) => {
                    Note::Taken(number, self.take(Barrier { number, settle })?)
                }
                (0, Note::Write(number)) => Note::Written(number, self.write(number)?),
                (0, Note::Committed { number, confirm, dead_letter_bytes }) => {
                    self.apply(number, confirm, dead_letter_bytes)?;
                    if confirm { Note::Confirmed(number) } else { continue }
                }
                (0, Note::ReadOn) => {
                    shared.tell_spouts(|control| control.read_on = true);
                    continue;
                }
                (0, Note::Hurry) => Note::Hurry,
                (0, Note::Closed) => return Ok(()),
                _ => continue,
            };
            shared.links[0].send_note(Frame::Checkpoint(answer).encode());
        }
    }

    fn take(&mut self, barrier: Barrier) -> Result<Taken, Setback> {
        let (keeper, shared, number) = (self.keeper, &self.keeper.shared, barrier.number);
        // With no barrier to follow them, bolts may refuse records for as long as they work.
        let has_finished = shared.plan.mode.rolls_back() || shared.is_finished();
        if shared.plan.mode != Mode::Off {
            shared.tell_spouts(|control| control.barrier = Some(barrier));
        }
        let parts = loop {
            let slow = shared.clock.now() + SLOW;
            if let Some(parts) = keeper.wait_until(slow, |papers| papers.take_parts(number))? {
                break parts;
            }
            let awaited: Vec<_> = shared.desk.papers.lock().awaited(number).collect();
            let awaited = shared.plan.furthest_upstream(&awaited).map(|it| &it.spec);
            keeper.complain(
                awaited.map(|it| format!("checkpoint {number} waits for {} {:?}", it.role, it.id)),
            );
        };
        let pause = parts.iter().map(|part| part.pause).max().unwrap_or_default();
        shared.desk.post(|papers| papers.report.pause_micros = pause.as_micros() as u64);
        let taken = self.writer.take(&shared.plan, parts);
        Ok(Taken { finished: taken.finished && has_finished, ..taken })
    }

    fn write(&mut self, number: u64) -> Result<Written, Setback> {
        let (keeper, shared) = (self.keeper, &self.keeper.shared);
        if std::mem::replace(&mut self.unconfirmed, true) {
            // Only positions get here, and each snapshot has them all.
            self.writer.homes.clear();
        }
        let folder = keeper.store.workshop();
        let mut writer = std::mem::take(&mut self.writer);
        let written = writer.write(&shared.plan, number, folder, &|it| self.ask_to_write(it));
        self.writer = writer;
        let mut written = written?;
        if shared.plan.site.dead_letters == Destination::Store {
            let lines = shared.dead_letters.lines_for(number);
            written.letters.extend(files::store(&lines, folder, &|it| self.ask_to_write(it))?);
        }
        shared.desk.post(|papers| papers.report.state_bytes = written.state_bytes);
        self.size_warning = writer::size_warning(&shared.plan, written.state_bytes);
        Ok(written)
    }

    /// A writer can do without a file that it only meant to copy from.
    fn ask_to_write(&self, request: Request) -> Result<Reply, Setback> {
        let keeper = self.keeper;
        match request {
            Request::Fetch { .. } => (keeper.store.ask(request, &|| keeper.is_interrupted()))
                .map_err(|error| Setback::Failed(error.to_string())),
            request => keeper.insist(request),
        }
    }

    fn apply(&mut self, number: u64, confirm: bool, dead_letter_bytes: u64) -> Result<(), Setback> {
        self.unconfirmed = false;
        self.keeper.shared.commit_dead_letters(number, dead_letter_bytes);
        self.keeper.streak.set(0);
        self.keeper.complain(self.size_warning.clone());
        self.keeper.shared.tell_committed(number);
        self.keeper.wait(|papers| (!confirm || papers.has_applied(number)).then_some(()))
    }

    fn tell(&self, note: &Note) {
        let frame = Frame::Checkpoint(note.clone()).encode();
        self.keeper.shared.peers().for_each(|link| link.send_note(frame.clone()));
    }

    /// One answer from each other worker.
    fn gather<T>(&self, pick: impl Fn(Note) -> Option<T>) -> Result<Vec<T>, Setback> {
        let shared = &self.keeper.shared;
        let mut answers = std::collections::BTreeMap::new();
        // Nothing else would end a round of positions that a follower has given up on.
        let patience =
            shared.plan.settings.checkpoint_timeout + shared.plan.settings.message_timeout;
        let until = if shared.plan.mode.rolls_back() {
            Duration::MAX
        } else {
            shared.clock.now() + patience
        };
        let whole = self.keeper.wait_until(until, |papers| {
            let notes = papers.notes.drain(..);
            answers.extend(notes.filter_map(|(worker, note)| Some((worker, pick(note)?))));
            let whole = answers.len() + 1 == shared.plan.worker_count;
            // A worker that has come back knows nothing of this round.
            if papers.links_lost != self.links_lost { Some(false) } else { whole.then_some(true) }
        })?;
        if whole == Some(true) {
            Ok(answers.into_values().collect())
        } else {
            Err(Setback::Interrupted)
        }
    }
}
