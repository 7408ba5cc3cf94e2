use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};

use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{RaftLogReader, StorageError};
use tempfile::TempDir;

use super::Map;
use super::cluster::start_alone;
use super::damage::examine_copy;
use crate::adapter::Types;
use crate::disk::MAX_VALUE_BYTES;
use crate::format::{Entry, LogId, Payload};
use crate::log::Log;
use crate::machine::StateMachine;
use crate::{MAX_COMMAND_BYTES, Records, Store, Verdict};

struct Fresh;

impl StoreBuilder<Types, Log, StateMachine, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, Log, StateMachine), StorageError<Types>> {
        let folder = TempDir::new().unwrap();
        let store = Store::open(&folder.path().join("raft"), 1).unwrap();
        let machine = StateMachine::open(store.clone(), Box::new(Map::default())).unwrap();
        Ok((folder, Log(store), machine))
    }
}

#[tokio::test]
async fn passes_openrafts_storage_suite() {
    Suite::test_all(Fresh).await.unwrap();
}

#[tokio::test]
async fn the_largest_values_stay_in_the_synced_file_and_appends_are_capped() {
    let folder = TempDir::new().unwrap();
    let store = Store::open(&folder.path().join("raft"), 1).unwrap();
    let records = Records::from([
        (b"big".to_vec(), (0..50 * MAX_VALUE_BYTES).map(|n| (n % 251) as u8).collect()),
        (b"big\0".to_vec(), vec![7]),
        (b"empty".to_vec(), vec![]),
    ]);
    store.found(9, "a", &records).unwrap();
    for index in 1..=50 {
        let id = LogId { term: u64::MAX, leader: u64::MAX, index };
        store.append(&Entry { id, payload: Payload::Command(vec![1; MAX_COMMAND_BYTES]) }).unwrap();
    }
    store.sync().unwrap();
    assert_eq!(folder.path().join("raft/blobs").read_dir().unwrap().count(), 0);
    assert!(store.records().unwrap() == records);
    assert_eq!(Log(store.clone()).limited_get_log_entries(1, 51).await.unwrap().len(), 9);
    // Entry 0 is purged, and a read that starts there must not skip it.
    assert!(Log(store.clone()).limited_get_log_entries(0, 51).await.unwrap().is_empty());

    let shrunk = Records::from([(b"big".to_vec(), vec![1])]);
    store.found(10, "a", &shrunk).unwrap();
    assert_eq!(store.records().unwrap(), shrunk);
}

#[test]
fn reopens_with_its_identity_past_a_snapshot_that_a_full_disk_cut_short() {
    let folder = TempDir::new().unwrap();
    Store::open(&folder.path().join("raft"), 1).unwrap().join(9).unwrap();
    std::fs::write(folder.path().join("raft/snap.00000000000000FF.generating"), "").unwrap();
    let store = Store::open(&folder.path().join("raft"), 2).unwrap();
    assert_eq!((store.node_id(), store.cluster_id().unwrap()), (1, Some(9)));
    store.found(9, "a", &Records::new()).unwrap();
    assert!(store.join(10).is_err());
    let second = Store::open(&folder.path().join("raft"), 3).err().unwrap();
    assert_eq!(second.kind(), std::io::ErrorKind::ResourceBusy);
}

const WRITER_FOLDER: &str = "STORM_RAFT_TEST_WRITER";
const WRITERS: u64 = 100;

/// Writes rounds of rising numbers for ever, and prints each round once it is confirmed.
async fn write_until_killed(folder: &Path) {
    let (raft, map) = start_alone(folder).await;
    raft.catch_up().await.unwrap();
    for round in lowest_round(&map) + 1.. {
        let write = |key| raft.write_as_leader(format!("{key}={round:0200}").into_bytes());
        futures_util::future::try_join_all((0..WRITERS).map(write)).await.unwrap();
        println!("confirmed {round}");
    }
}

fn lowest_round(map: &Map) -> u64 {
    let round = |value: &Vec<u8>| std::str::from_utf8(value).unwrap().parse().unwrap();
    map.0.lock().values().map(round).min().unwrap_or(0)
}

#[tokio::test]
async fn a_hundred_thousand_writes_with_kills_lose_nothing_and_the_disk_levels_off() {
    if let Some(folder) = std::env::var_os(WRITER_FOLDER) {
        return write_until_killed(folder.as_ref()).await;
    }
    let folder = TempDir::new().unwrap();
    let mut random = fastrand::Rng::with_seed(31);
    let mut confirmed = 0;
    let mut sizes = Vec::new();
    while confirmed * WRITERS < 100_000 {
        let mut writer = Command::new(std::env::current_exe().unwrap())
            .args(["a_hundred_thousand_writes", "--nocapture"])
            .env(WRITER_FOLDER, folder.path().join("raft"))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(writer.stdout.take().unwrap()).lines().map(Result::unwrap);
        let round = |line: String| line.split_once("confirmed ")?.1.parse::<u64>().ok();
        confirmed = lines.by_ref().filter_map(round).nth(random.usize(..200)).unwrap();
        std::thread::sleep(std::time::Duration::from_micros(random.u64(..20_000)));
        writer.kill().unwrap();
        writer.wait().unwrap();
        confirmed = lines.filter_map(round).last().unwrap_or(confirmed);

        assert_eq!(examine_copy(&folder.path().join("raft")), Verdict::Sound);
        let mut map = Map::default();
        Store::open(&folder.path().join("raft"), 0).unwrap().replay(&mut map).unwrap();
        assert!(lowest_round(&map) >= confirmed);
        sizes.push(folder.path().join("raft/db").metadata().unwrap().blocks() * 512 / (1 << 20));
    }
    assert!(sizes.iter().all(|megabytes| *megabytes < 100), "{sizes:?}");
}
