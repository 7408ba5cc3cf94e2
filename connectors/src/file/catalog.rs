//! The files that a task knows, and the scan that matches them with the files that there are.
//!
//! A scan first confirms each known file by its inode. It then looks for those that it has lost
//! among the files that are left, by content, and at last admits the rest.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::time::Duration;

use super::admission::{
    Delay, Known, MAX_SETTLING, NewFiles, Scan, Sighting, is_blank, passed_over,
};
use super::claim::{Claim, is_intact};
use super::input::FileId;
use super::listing::{self, Candidate, Entry, Relevance, Wanted};
use super::notice::Notice;
use super::paths::unreadable;
use super::position::{Ending, Position, Restored, Role};
use super::settings::{GROUPS, Settings};
use super::sharing::{self, Share};
use super::split::{Outlived, Presence, SETTLING, Split};
use super::succession::{self, Foreign, Outdated};
use super::{FileStart, v1};

/// How many files a task remembers after they have gone, in case they come back.
const MAX_GONE: usize = 1024;

/// How soon a file that could not be read is tried again.
pub const RETRY: Duration = Duration::from_secs(5);

pub struct Catalog {
    pub splits: Vec<Split>,
    foreign: Vec<Foreign>,
    /// The files that have been seen and not admitted.
    sightings: HashMap<FileId, Sighting>,
    /// How the first scan starts. It is `None` once that has been made.
    start: Option<Start>,
    /// How many files the last scan listed.
    pub listed: usize,
    pub notices: Vec<Notice>,
}

enum Start {
    Fresh,
    FromV1(v1::Stored),
    Resumed,
}

impl Catalog {
    pub fn new(restored: Restored, settings: &Settings) -> Self {
        let (start, positions) = match restored {
            Restored::Nothing => (Start::Fresh, Vec::new()),
            Restored::V1(stored) => (Start::FromV1(stored), Vec::new()),
            Restored::Positions(positions) => {
                (Start::Resumed, sharing::restore(positions, settings))
            }
        };
        let (own, foreign): (Vec<_>, Vec<_>) =
            positions.into_iter().partition(|it| settings.owns(&it.keys) || it.is_helping());
        let split = |position: Position| {
            let path = settings.paths.path(&position.name);
            Split::new(position, path)
        };
        Self {
            splits: own.into_iter().map(split).collect(),
            foreign: foreign
                .into_iter()
                .map(|position| Foreign { position, is_listed: false })
                .collect(),
            sightings: HashMap::new(),
            start: Some(start),
            listed: 0,
            notices: Vec::new(),
        }
    }

    /// Whether a file with records has been seen, and waits to be admitted.
    pub fn has_waiting(&self) -> bool {
        self.sightings.values().any(|sighting| sighting.delay != Delay::Blank)
    }

    /// Whether a file has been seen that has no whole record yet.
    pub fn has_blank(&self) -> bool {
        self.sightings.values().any(|sighting| sighting.delay == Delay::Blank)
    }

    /// The positions to store, by group.
    pub fn positions(&mut self, settings: &Settings) -> BTreeMap<u32, Vec<Position>> {
        self.limit_hashes(settings);
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for split in &self.splits {
            // The owner of a shared file stores its position under the file's own group.
            let group = match split.position.is_helping() {
                true => GROUPS + settings.task,
                false => settings.group(&split.position.keys),
            };
            groups.entry(group).or_default().push(split.acked_position());
        }
        groups
    }

    /// Brings the splits up to date with the files. It may remove splits, which it returns.
    pub fn scan(&mut self, settings: &Settings, now: Duration) -> Result<Vec<Split>, String> {
        let mut entries = self.list(settings)?;
        let names: HashSet<String> = entries.iter().map(|entry| entry.name.clone()).collect();
        let total_bytes = entries.iter().map(|entry| entry.stamp.size).sum();
        let lost = self.count_lost();
        let mut outdated = Outdated::new(&self.splits, &self.foreign, settings);
        if self.start.is_some() {
            outdated.note_refills(&self.splits, &entries);
        }
        entries = self.confirm(entries, &outdated, settings, now);
        if self.count_lost() > lost {
            // The copies of what has just been lost were not looked for.
            entries = self.confirm(self.list(settings)?, &outdated, settings, now);
        }
        self.listed = names.len();
        let earlier = std::mem::take(&mut self.sightings);
        let scan = Scan { settings, now, earlier };
        let mut candidates = self.probe(entries, &scan);
        let mut admitted = Vec::new();
        if let Some(Start::FromV1(stored)) = &mut self.start {
            admitted = stored.migrate(&mut candidates, settings, &mut self.notices)?;
        }
        succession::locate(&mut self.foreign, &candidates, settings);
        let shared = self.new_shares(&candidates, total_bytes, settings);
        candidates.retain(|candidate| settings.owns(&candidate.keys));
        let candidates = self.recover(candidates, &outdated, &scan);
        admitted.extend(self.admit(candidates, &scan));
        for position in shared {
            if position.is_helping() {
                let path = settings.paths.path(&position.name);
                admitted.push(Split::new(position, path));
            } else if let Some(own) =
                admitted.iter_mut().find(|it| it.position.name == position.name)
            {
                own.position.share = position.share;
            }
        }
        self.splits.extend(admitted);
        if self.start.take().is_some() {
            self.review_restored(&names, settings);
        }
        self.note_rotations(&names, settings, now);
        self.limit_hashes(settings);
        Ok(self.forget(settings, now))
    }

    /// The first positions of the new files of which this task has a share.
    fn new_shares(
        &self,
        candidates: &[Candidate],
        total_bytes: u64,
        settings: &Settings,
    ) -> Vec<Position> {
        let is_opening = matches!(self.start, Some(Start::Fresh | Start::Resumed));
        let own = self.splits.iter().map(|split| &split.position);
        let known = own.chain(self.foreign.iter().map(|it| &it.position));
        let is_shared = |candidate: &&Candidate| {
            is_opening && sharing::is_shared(candidate, total_bytes, known.clone(), settings)
        };
        let with_share =
            |start| Some(Position { share: Some(Share::of(&start, settings)?), ..start });
        candidates.iter().filter(is_shared).map(Candidate::start).filter_map(with_share).collect()
    }

    fn count_lost(&self) -> usize {
        self.splits.iter().filter(|split| matches!(split.presence, Presence::Lost(_))).count()
    }

    fn list(&self, settings: &Settings) -> Result<Vec<Entry>, String> {
        let mut wanted = Wanted::default();
        for Split { position, presence, .. } in &self.splits {
            wanted.logs.insert(&position.log);
            wanted.inodes.insert(position.stamp.id.inode);
            if matches!(presence, Presence::Lost(_) | Presence::Unlisted) && position.is_read() {
                wanted.lost.insert(&position.log);
            }
        }
        wanted.inodes.extend(self.foreign.iter().map(|it| it.position.stamp.id.inode));
        if let Some(Start::FromV1(stored)) = &self.start {
            stored.add_to(&mut wanted);
        }
        let looks_beside = settings.looks_again || self.start.is_none();
        listing::list(&settings.paths, looks_beside.then_some(&wanted))
    }

    /// Keeps each known file that still holds what was read, and returns the other entries.
    fn confirm(
        &mut self,
        entries: Vec<Entry>,
        outdated: &Outdated,
        settings: &Settings,
        now: Duration,
    ) -> Vec<Entry> {
        let by_id: HashMap<FileId, usize> =
            entries.iter().enumerate().map(|(at, entry)| (entry.stamp.id, at)).collect();
        let mut entries: Vec<_> = entries.into_iter().map(Some).collect();
        let is_first = self.start.is_some();
        for (index, split) in self.splits.iter_mut().enumerate().filter(|(_, it)| it.is_present()) {
            let at = by_id.get(&split.position.stamp.id);
            let Some(slot) = at.map(|at| &mut entries[*at]).filter(|slot| slot.is_some()) else {
                match split.input() {
                    Some(_) => split.presence = Presence::Unlisted,
                    None => split.lose(now),
                }
                continue;
            };
            let Some(entry) = slot.take() else { continue };
            let is_rewritten = outdated.is_rewritten(index, &split.position, &entry);
            match is_intact(split, &entry, is_first, settings) {
                Ok(true) if !is_rewritten => split.move_to(entry, &settings.paths, now),
                Ok(_) => {
                    split.lose(now);
                    *slot = Some(entry);
                }
                // The next scan tries again, and reading reports an error that lasts.
                Err(_) => split.position.end = None,
            }
        }
        // What was a copy may be all that is left of a lost file.
        let is_lost = |split: &&Split| {
            matches!(split.presence, Presence::Lost(_)) && split.position.is_read()
        };
        let keys: HashSet<_> = self
            .splits
            .iter()
            .filter(is_lost)
            .map(|split| settings.key(&split.position.keys))
            .collect();
        let mut left: Vec<_> = entries.into_iter().flatten().collect();
        for split in &mut self.splits {
            let Position { role, name, log, stamp, .. } = &split.position;
            if *role == Role::Copy
                && split.is_present()
                && keys.contains(&settings.key(&split.position.keys))
            {
                let path = split.path.clone();
                let relevance = Relevance::Named;
                left.push(Entry {
                    name: name.clone(),
                    log: log.clone(),
                    path,
                    stamp: *stamp,
                    relevance,
                });
                split.lose(now);
            }
        }
        left
    }

    /// Reads the start of each file, but for those that have nothing new to show.
    fn probe(&mut self, entries: Vec<Entry>, scan: &Scan<'_>) -> Vec<Candidate> {
        let settings = scan.settings;
        let mut candidates = Vec::new();
        for entry in entries {
            if let Some(earlier) = scan.earlier.get(&entry.stamp.id).filter(|_| settings.follows)
                && match earlier.delay {
                    Delay::Blank => entry.stamp.size == 0,
                    Delay::Until(time) => scan.now < time,
                }
            {
                self.sightings.insert(entry.stamp.id, scan.sighting(&entry, earlier.delay));
                continue;
            }
            match entry.open().and_then(|input| Candidate::new(entry.clone(), &input)) {
                Ok(candidate) if is_blank(&candidate, settings) => {
                    self.sightings.insert(entry.stamp.id, scan.sighting(&entry, Delay::Blank));
                }
                Ok(candidate) => candidates.push(candidate),
                Err(error) => self.postpone(&entry, &error, scan),
            }
        }
        candidates
    }

    fn postpone(&mut self, entry: &Entry, error: &io::Error, scan: &Scan<'_>) {
        let mut delay = Duration::ZERO;
        if error.kind() != io::ErrorKind::Interrupted {
            if entry.relevance != Relevance::Named {
                return tracing::debug!("{}", unreadable(&entry.path, error));
            }
            delay = RETRY;
            self.notices.push(Notice::Unreadable(unreadable(&entry.path, error)));
        }
        self.sightings.insert(entry.stamp.id, scan.sighting(entry, Delay::Until(scan.now + delay)));
    }

    /// Has each lost file go on in the candidate that holds what was read, and returns the others.
    fn recover(
        &mut self,
        candidates: Vec<Candidate>,
        outdated: &Outdated,
        scan: &Scan<'_>,
    ) -> Vec<Candidate> {
        let settings = scan.settings;
        let mut by_key = HashMap::<u32, Vec<usize>>::new();
        let mut by_id = HashMap::new();
        let mut by_name = HashMap::new();
        for (at, Candidate { entry, keys, .. }) in candidates.iter().enumerate() {
            by_key.entry(settings.key(keys)).or_default().push(at);
            by_id.insert(entry.stamp.id, at);
            by_name.insert(entry.name.clone(), at);
        }
        let mut candidates: Vec<_> = candidates.into_iter().map(Some).collect();
        let is_unmatched =
            |split: &Split| !split.is_present() || (split.is_deleted() && !split.is_behind());
        let mut unmatched: Vec<usize> =
            (0..self.splits.len()).filter(|at| is_unmatched(&self.splits[*at])).collect();
        // Of two files that start alike, the one of which more was read is matched first.
        unmatched.sort_by_key(|at| Reverse(self.splits[*at].position.fingerprint.length()));
        for claim in Claim::ALL {
            for &at in &unmatched {
                let known = &self.splits[at].position;
                let alike = by_key.get(&settings.key(&known.keys));
                let Some(alike) = alike.filter(|_| is_unmatched(&self.splits[at])) else {
                    continue;
                };
                let (first, others) = match claim {
                    Claim::Inode => (by_id.get(&known.stamp.id), &[][..]),
                    _ => (by_name.get(&known.name), &alike[..]),
                };
                for &slot in
                    first.filter(|slot| alike.binary_search(slot).is_ok()).into_iter().chain(others)
                {
                    let known = &self.splits[at].position;
                    let is_open = |it: &mut Candidate| {
                        !outdated.bars(at, known, &it.entry)
                            && !succession::follows_successor(&it.entry, known, &self.splits)
                    };
                    let Some(candidate) = candidates[slot].take_if(is_open) else { continue };
                    match claim.test(&mut self.splits[at], &candidate, settings) {
                        Ok(false) => candidates[slot] = Some(candidate),
                        Ok(true) => {
                            self.splits[at].go_on_in(candidate, &settings.paths, scan.now);
                            break;
                        }
                        Err(error) => self.postpone(&candidate.entry, &error, scan),
                    }
                }
            }
        }
        candidates.into_iter().flatten().collect()
    }

    /// Makes a split of each candidate that `path` is meant to cover, unless it has to wait.
    fn admit(&mut self, mut candidates: Vec<Candidate>, scan: &Scan<'_>) -> Vec<Split> {
        candidates.retain(|candidate| candidate.entry.relevance != Relevance::Beside);
        if candidates.is_empty() {
            return Vec::new();
        }
        let settings = scan.settings;
        let known = Known::new(&self.splits, &self.foreign, settings);
        let new_files = NewFiles::new(&candidates, scan);
        let classify = |candidate: &Candidate| match self.role_at_start(candidate, settings) {
            Role::Source if new_files.must_wait(candidate) => Ok(None),
            Role::Source => known.position_of(candidate, scan),
            role => Ok(Some((passed_over(candidate, role)?, None))),
        };
        let outcomes: Vec<_> = candidates.iter().map(classify).collect();
        let mut admitted = Vec::new();
        for (candidate, outcome) in candidates.into_iter().zip(outcomes) {
            match outcome {
                Ok(Some((position, notice))) => {
                    self.notices.extend(notice);
                    admitted.push(Split::new(position, candidate.entry.path));
                }
                Ok(None) => {
                    let sighting = scan.sighting(&candidate.entry, Delay::Until(scan.now));
                    self.sightings.insert(candidate.entry.stamp.id, sighting);
                }
                Err(error) => self.postpone(&candidate.entry, &error, scan),
            }
        }
        for edition in admitted.iter().filter(|split| !split.position.repeats.is_empty()) {
            let replaced =
                self.splits.iter_mut().filter(|it| it.position.name == edition.position.name);
            for old in replaced {
                if old.presence != Presence::Gone && old.position.is_scattered() {
                    self.notices.push(Notice::scattered(&old.path, old.position.mark));
                }
                old.give_up();
            }
        }
        admitted
    }

    /// What a file is to a topology that sees it at its very first start.
    fn role_at_start(&self, candidate: &Candidate, settings: &Settings) -> Role {
        let entry = &candidate.entry;
        let (is_skipped, is_unread) = match &self.start {
            None | Some(Start::Resumed) => return Role::Source,
            Some(Start::Fresh) => (settings.start == FileStart::Latest, None),
            Some(Start::FromV1(stored)) => (
                stored.is_skipping(&entry.log),
                stored.is_unread(candidate).filter(|_| settings.follows),
            ),
        };
        match is_unread.unwrap_or(entry.relevance == Relevance::Named && !is_skipped) {
            false if entry.is_rotated() => Role::Ignored,
            _ if is_skipped => Role::Skipping(u64::MAX),
            _ => Role::Source,
        }
    }

    /// Acts on what happened to the restored files while nothing read them.
    fn review_restored(&mut self, names: &HashSet<String>, settings: &Settings) {
        for split in &mut self.splits {
            let position = &mut split.position;
            let Some(end) = position.end else { continue };
            let is_lost = matches!(split.presence, Presence::Lost(_));
            let was_replaced =
                is_lost && position.name == position.log && names.contains(&position.name);
            // A fault is reported by each run, and a log may have grown before it was replaced.
            if (!is_lost && end.ending != Ending::Clean) || (was_replaced && settings.follows) {
                position.end = None;
            } else if was_replaced {
                tracing::warn!("{} has been replaced by another file", split.path.display());
            }
        }
    }

    /// Starts the wait after which a file counts as finished, once its log has gone on in another.
    fn note_rotations(&mut self, names: &HashSet<String>, settings: &Settings, now: Duration) {
        let listed = self.splits.iter().filter(|split| split.presence == Presence::Listed);
        let admitted: HashSet<String> = listed.map(|split| split.position.name.clone()).collect();
        // A live file is admitted once it has a record. Without `follow` it may be another task's.
        let live = if settings.follows { &admitted } else { names };
        for split in self.splits.iter_mut().filter(|split| split.is_present()) {
            let position = &split.position;
            let has_moved = position.name != position.log || split.presence == Presence::Unlisted;
            let is_outlived = (has_moved && live.contains(&position.log)) || split.is_deleted();
            // Without `follow` nothing watches the file settle, so its time must tell.
            let is_left = match settings.follows {
                true => !position.stamp.is_fresh(),
                false => position.stamp.age() >= SETTLING,
            };
            if !is_outlived {
                split.outlived = None;
            } else if is_left && split.input().is_none() {
                split.outlived.get_or_insert(Outlived { since: now, settles_at: now });
            } else if settings.follows {
                split.outlived.get_or_insert(Outlived { since: now, settles_at: now + SETTLING });
            }
            if split.is_settled(now)
                && split.position.end.is_some_and(|end| end.ending == Ending::Unfinished)
            {
                split.position.end = None;
            }
        }
    }

    /// Bounds the record hashes. The files that have been known longest are the first to keep only
    /// a sample.
    fn limit_hashes(&mut self, settings: &Settings) {
        let mut total: usize =
            self.splits.iter().map(|split| split.position.records.surplus()).sum();
        for split in &mut self.splits {
            if total <= settings.max_hashes() {
                break;
            }
            total -= split.position.records.surplus();
            split.position.records.thin();
        }
    }

    /// Gives up on the files that have been lost for a while, and removes those not worth keeping.
    fn forget(&mut self, settings: &Settings, now: Duration) -> Vec<Split> {
        // A listing is not atomic, and may miss a file that is renamed meanwhile. And a file that
        // waits to be admitted may turn out to have all that a lost one had.
        let patience = if self.has_waiting() { MAX_SETTLING + SETTLING } else { SETTLING };
        for split in &mut self.splits {
            let Presence::Lost(since) = split.presence else { continue };
            if settings.follows && now < since + patience {
                continue;
            }
            split.give_up();
            let Position { role, end, stamp, mark, .. } = &split.position;
            let is_behind = end.is_none_or(|end| {
                stamp.size > end.stamp.size
                    || (end.ending == Ending::Unfinished && settings.follows)
            });
            if *role == Role::Source && is_behind {
                self.notices.push(Notice::gone(&split.path, *mark));
            }
        }
        let is_gone = |split: &Split| split.presence == Presence::Gone && split.is_acked();
        let is_evidence =
            |split: &Split| split.position.is_read() && split.position.is_distinctive();
        let kept = self.splits.iter().filter(|split| is_gone(split) && is_evidence(split)).count();
        let mut surplus = kept.saturating_sub(MAX_GONE);
        let is_forgotten = |split: &mut Split| {
            let is_surplus = is_gone(split) && is_evidence(split) && surplus > 0;
            surplus -= usize::from(is_surplus);
            is_surplus || (is_gone(split) && !is_evidence(split))
        };
        self.splits.extract_if(.., is_forgotten).collect()
    }
}
