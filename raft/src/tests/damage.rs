//! What is damage, and what is only a crash. The tests of the binary flip bits in real stores.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::contents::{APPLIED, VOTE, log_key};
use crate::format::{Entry, Identity, LogId, Payload, Seal, Vote};
use crate::seal::{MAX_ADDRESS_BYTES, MAX_PEERS};
use crate::{Damage, Records, Store, Verdict};

/// Replaces the store in `to`, and its seal, with a copy.
pub fn copy_store(from: &Path, to: &Path) {
    let _ = fs::remove_dir_all(to);
    fs::create_dir(to).unwrap();
    for file in from.read_dir().unwrap().map(|file| file.unwrap().path()) {
        if file.is_file() {
            fs::copy(&file, to.join(file.file_name().unwrap())).unwrap();
        }
    }
    if Store::seal_path(from).exists() {
        fs::copy(Store::seal_path(from), Store::seal_path(to)).unwrap();
    }
}

pub fn examine_copy(folder: &Path) -> Verdict {
    let scratch = TempDir::new().unwrap();
    copy_store(folder, &scratch.path().join("raft"));
    Store::examine(&scratch.path().join("raft")).unwrap()
}

/// An open store with one record and the entries 1 to 5.
struct Fixture {
    store: Store,
    folder: PathBuf,
    _root: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let root = TempDir::new().unwrap();
        let folder = root.path().join("raft");
        let store = Store::open(&folder, 1).unwrap();
        store.found(9, "a:1", &Records::from([(b"k".to_vec(), b"v".to_vec())])).unwrap();
        let fixture = Self { store, folder, _root: root };
        (1..=5).for_each(|index| fixture.append(1, index));
        fixture
    }

    fn append(&self, term: u64, index: u64) {
        let id = LogId { term, leader: 1, index };
        self.store.append(&Entry { id, payload: Payload::Blank }).unwrap();
        self.store.sync().unwrap();
    }

    fn vote(&self, term: u64) {
        let vote = Vote { term, node: 1, committed: false };
        self.store.change(|change| change.set(VOTE, &vote)).unwrap();
        self.store.sync().unwrap();
    }

    fn seal(&self) -> PathBuf {
        Store::seal_path(&self.folder)
    }

    /// Examines the store after `change`, with one of its files as it was before.
    fn examine_with_old(&self, file: &Path, change: impl FnOnce()) -> Verdict {
        let old = fs::read(file).unwrap();
        change();
        fs::write(file, old).unwrap();
        examine_copy(&self.folder)
    }
}

#[track_caller]
fn damage(verdict: Verdict) -> Damage {
    match verdict {
        Verdict::Damaged(damage) => damage,
        other => panic!("the store is {other:?}"),
    }
}

#[test]
fn a_store_behind_its_seal_is_damaged_and_one_ahead_of_it_is_sound() {
    let replace_entries = |it: &Fixture| {
        it.store.truncate_after(Some(LogId { term: 1, leader: 1, index: 3 })).unwrap();
        it.append(2, 4);
    };
    type Change = fn(&Fixture);
    let changes: [(Change, &str); 3] = [
        (|it| it.append(1, 6), "its log went back from entry 6 to entry 5"),
        (|it| it.vote(2), "it has lost its last vote"),
        (replace_entries, "its log went back from entry 4"),
    ];
    for (change, cause) in changes {
        let fixture = Fixture::new();
        let verdict = fixture.examine_with_old(&fixture.folder.join("db"), || change(&fixture));
        let found = damage(verdict);
        assert!(found.cause.starts_with(cause) && found.is_readable, "{found:?}");
        assert_eq!((found.node, found.cluster, found.peers), (Some(1), Some(9), Some(vec![])));
    }

    let fixture = Fixture::new();
    let run_on = || {
        fixture.vote(2);
        replace_entries(&fixture);
    };
    assert_eq!(fixture.examine_with_old(&fixture.seal(), run_on), Verdict::Sound);
}

#[test]
fn a_crash_at_any_step_of_a_truncation_is_no_damage() {
    let fixture = Fixture::new();
    let truncate = || {
        fixture.store.truncate_after(Some(LogId { term: 1, leader: 1, index: 3 })).unwrap();
        assert_eq!(examine_copy(&fixture.folder), Verdict::Sound);
    };
    assert_eq!(fixture.examine_with_old(&fixture.folder.join("db"), truncate), Verdict::Sound);
}

#[test]
fn a_hole_in_the_log_or_in_the_state_is_damage() {
    for (key, cause) in [(log_key(3), "broken before entry 4"), (b"rk\0\0".to_vec(), "checksum")] {
        let fixture = Fixture::new();
        (*fixture.store).0.write(vec![(key.into(), None)]).unwrap();
        fixture.store.sync().unwrap();
        let found = damage(examine_copy(&fixture.folder));
        assert!(found.cause.contains(cause) && !found.is_readable, "{found:?}");
    }
}

#[test]
fn one_torn_slot_of_a_seal_is_borne_and_a_lost_seal_is_damage() {
    let fixture = Fixture::new();
    let whole = fs::read(fixture.seal()).unwrap();
    for at in [9, whole.len() / 2 + 9] {
        let mut torn = whole.clone();
        torn[at] ^= 1;
        fs::write(fixture.seal(), torn).unwrap();
        assert_eq!(examine_copy(&fixture.folder), Verdict::Sound);
    }
    fs::write(fixture.seal(), &whole[..100]).unwrap();
    assert!(damage(examine_copy(&fixture.folder)).cause.contains("its seal is damaged"));
    fs::remove_file(fixture.seal()).unwrap();
    assert!(damage(examine_copy(&fixture.folder)).cause.contains("its seal is missing"));
}

#[test]
fn a_store_from_before_seals_is_sound_unless_it_is_empty() {
    let fixture = Fixture::new();
    let applied = fixture.store.applied().unwrap();
    fixture.store.change(|change| change.set(APPLIED, &applied)).unwrap();
    fixture.store.sync().unwrap();
    fs::remove_file(fixture.seal()).unwrap();
    assert_eq!(examine_copy(&fixture.folder), Verdict::Sound);
    fs::write(fixture.folder.join("db"), "").unwrap();
    assert!(damage(examine_copy(&fixture.folder)).cause.contains("identity is missing"));
}

#[test]
fn a_successor_keeps_its_cluster_and_peers_through_a_start_that_was_cut_short() {
    let root = TempDir::new().unwrap();
    let folder = root.path().join("raft");
    let peers = vec!["b:1".to_owned()];
    drop(Store::succeed(&folder, 2, 9, &peers).unwrap());
    fs::write(folder.join("db"), "").unwrap();
    assert_eq!(examine_copy(&folder), Verdict::Unfinished);
    fs::remove_dir_all(&folder).unwrap();
    let store = Store::open(&folder, 3).unwrap();
    assert_eq!((store.node_id(), store.cluster_id().unwrap()), (2, Some(9)));
    assert_eq!(store.known_peers(), Some(peers));
}

#[test]
fn the_largest_seal_fits_its_slot() {
    let root = TempDir::new().unwrap();
    let folder = root.path().join("raft");
    fs::create_dir(&folder).unwrap();
    let seal = Seal {
        identity: Identity { node: u64::MAX, cluster: Some(u64::MAX) },
        vote: Some(Vote { term: u64::MAX, node: u64::MAX, committed: true }),
        last: Some(LogId { term: u64::MAX, leader: u64::MAX, index: u64::MAX }),
        peers: Some(vec!["x".repeat(MAX_ADDRESS_BYTES); MAX_PEERS]),
    };
    seal.write_new(&folder).unwrap();
    assert_eq!(Seal::read(&folder).unwrap(), Some(seal));
}
