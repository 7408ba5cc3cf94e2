//! The dead letters of one worker that no committed checkpoint has yet.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;
use storm_topology::dead_letter::{DeadLetter, DeadLetters, Kind};

use crate::engine::plan::{ExecutorId, Plan};

#[derive(Default)]
pub(crate) struct Pending {
    limit_bytes: u64,
    /// Whether the stored letters and these together have reached the limit.
    is_full: AtomicBool,
    /// No letter up to this serial number waits for a commit any more.
    committed: AtomicU64,
    letters: Mutex<Letters>,
}

#[derive(Default)]
struct Letters {
    all: Vec<Letter>,
    bytes: u64,
    last_serial: u64,
    stored_bytes: u64,
    /// How many letters this process has had committed.
    tally: Tally,
}

pub(crate) type Tally = BTreeMap<(String, Kind), u64>;

/// Items that each wait for the letter with their serial number to be committed, oldest first.
pub(crate) type AwaitingStore<T> = VecDeque<(u64, T)>;

impl Letters {
    /// The serial number before that of the oldest letter that waits.
    fn settled(&self) -> u64 {
        self.all.first().map_or(self.last_serial, |oldest| oldest.serial - 1)
    }
}

struct Letter {
    serial: u64,
    line: String,
    about: Option<(String, Kind)>,
    stage: Stage,
    /// Whether a rollback brings its record back.
    is_replayed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// The letter belongs to the checkpoint of this executor's next barrier.
    BeforeBarrier(ExecutorId),
    /// The letter belongs to the next checkpoint that is written.
    Sealed,
    /// The letter is in this checkpoint, which may yet fail.
    Written(u64),
}

impl Pending {
    pub fn new(plan: &Plan) -> Self {
        let limit_bytes = u64::from(plan.settings.dead_letters_limit_mb) << 20;
        Self { limit_bytes, ..Self::default() }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.is_full.load(SeqCst)
    }

    pub fn committed(&self) -> u64 {
        self.committed.load(SeqCst)
    }

    /// Takes the first of the items, if its letter is committed.
    #[inline]
    pub fn pop_stored<T>(&self, items: &mut AwaitingStore<T>) -> Option<T> {
        items.pop_front_if(|(serial, _)| *serial <= self.committed()).map(|(_, item)| item)
    }

    pub fn last_serial(&self) -> u64 {
        self.letters.lock().last_serial
    }

    pub fn tally(&self) -> Tally {
        self.letters.lock().tally.clone()
    }

    /// Returns its serial number.
    pub fn add(&self, letter: &DeadLetter, stage: Stage, is_replayed: bool) -> u64 {
        let line = serde_json::to_string(letter).expect("a letter is plain data");
        let about = Some((letter.component.clone(), letter.kind));
        self.push(Letter { serial: 0, line, about, stage, is_replayed })
    }

    /// Takes back a stored line that a replay could feed to nothing.
    pub fn add_stored(&self, line: String) {
        self.push(Letter { serial: 0, line, about: None, stage: Stage::Sealed, is_replayed: true });
    }

    fn push(&self, letter: Letter) -> u64 {
        self.change(|letters| {
            letters.last_serial += 1;
            letters.bytes += letter.line.len() as u64;
            letters.all.push(Letter { serial: letters.last_serial, ..letter });
            letters.last_serial
        })
    }

    /// An executor has taken its snapshot.
    pub fn seal(&self, executor: ExecutorId) {
        let mut letters = self.letters.lock();
        let own = letters.all.iter_mut().filter(|it| it.stage == Stage::BeforeBarrier(executor));
        own.for_each(|letter| letter.stage = Stage::Sealed);
    }

    /// The lines for the checkpoint with this number, with those of earlier ones that failed.
    pub fn lines_for(&self, number: u64) -> String {
        let mut lines = String::new();
        for letter in &mut self.letters.lock().all {
            if !matches!(letter.stage, Stage::BeforeBarrier(_)) {
                letter.stage = Stage::Written(number);
                lines.extend([&*letter.line, "\n"]);
            }
        }
        lines
    }

    /// The checkpoint with this number is committed, and its letters take so many bytes.
    pub fn commit(&self, number: u64, stored_bytes: u64) {
        self.change(|letters| {
            letters.stored_bytes = stored_bytes;
            for letter in letters.all.extract_if(.., |it| it.stage == Stage::Written(number)) {
                letters.bytes -= letter.line.len() as u64;
                letter.about.into_iter().for_each(|it| *letters.tally.entry(it).or_default() += 1);
            }
            self.committed.store(letters.settled(), SeqCst);
        });
    }

    /// The worker goes back to the checkpoint with this number.
    pub fn restore(&self, number: u64, stored: &DeadLetters) {
        self.commit(number, stored.bytes());
        self.change(|letters| {
            letters.all.retain(|letter| !letter.is_replayed);
            letters.bytes = letters.all.iter().map(|letter| letter.line.len() as u64).sum();
            self.committed.store(letters.settled(), SeqCst);
        });
    }

    /// All that are left as a local run ends with no last checkpoint.
    pub fn last_lines(&self) -> String {
        self.letters.lock().all.iter_mut().for_each(|letter| letter.stage = Stage::Sealed);
        let lines = self.lines_for(u64::MAX);
        self.commit(u64::MAX, 0);
        lines
    }

    fn change<T>(&self, change: impl FnOnce(&mut Letters) -> T) -> T {
        let mut letters = self.letters.lock();
        let result = change(&mut letters);
        self.is_full.store(letters.stored_bytes + letters.bytes >= self.limit_bytes, SeqCst);
        result
    }
}
