//! Checkpoints of a local run, as they lie on disk.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use storm_topology::checkpoint::Manifest;

use super::Store;
use super::folder::Folder;
use crate::program::local;
use crate::*;

const SEEN: State<u32> = State::new("seen");

/// Emits the numbers from its position up to this.
struct Upto(i64, i64);

impl Spout for Upto {
    type Id = ();

    fn rewinds() -> bool {
        true
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.0 = context.restored().get("next")?.unwrap_or(0);
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutCollector<()>) -> Result<Next> {
        (std::mem::replace(&mut self.0, self.1)..self.1).for_each(|n| out.emit((n,)));
        Ok(Next::Done)
    }

    fn snapshot(&mut self, entries: &mut Entries) -> Result<()> {
        entries.put("next", &self.0)
    }
}

/// Fails unless it has seen each number below this once.
struct Check(usize);

impl Bolt for Check {
    fn declare(keeps: &mut Keeps) {
        keeps.state(SEEN).timers();
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        out.set_timer(input, Timer::Processing(Timestamp::LAST))?;
        out.state(SEEN).update(input, |seen| *seen += 1)
    }

    fn finish(&mut self, out: &mut Collector) -> Result<()> {
        let (mut cursor, mut counts) = (Cursor::default(), Vec::new());
        while let Some(key) = out.state(SEEN).next_key(&mut cursor)? {
            counts.extend(out.state(SEEN).get(&key)?);
        }
        assert_eq!(counts, vec![1; self.0]);
        Ok(())
    }
}

/// Returns what went wrong.
fn run(folder: &Path, end: i64) -> String {
    let mut topology = TopologyBuilder::new("t");
    topology.guarantee(Guarantee::ExactlyOnce).config("topology.max.retries", 0);
    topology.spout("a", move || Upto(0, end)).outputs(["n"]);
    topology.bolt("b", move || Check(end as usize)).fields_grouping("a", ["n"]);
    run_in(folder, topology)
}

fn run_in(folder: &Path, topology: TopologyBuilder) -> String {
    let spec = topology.checked_spec().unwrap();
    let outcome = local::run(topology, &spec, ".".into(), Some(folder.into()), false);
    outcome.map_or_else(|why| why, |outcome| outcome.problems.join("\n"))
}

const TEXT: State<String> = State::new("text");
const ITEMS: ListState<i64> = ListState::new("items");

/// Adds to each key's text and list in each round, and counts the timers that find both whole.
struct Hoard(Arc<AtomicI64>);

impl Bolt for Hoard {
    fn declare(keeps: &mut Keeps) {
        keeps.state(TEXT).list(ITEMS).timers();
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let round = input.get::<i64>(1)?;
        out.state(TEXT).update(input, |text| *text += &"x".repeat(300))?;
        out.list(ITEMS).push(input, round)?;
        out.cancel_timer(input, Timer::Event(Timestamp::nearest(round - 1)))?;
        out.set_timer(input, Timer::Event(Timestamp::nearest(round)))
    }

    fn timer(&mut self, key: &Key, timer: Timer, out: &mut Collector) -> Result<()> {
        let rounds = timer.time().unix_micros() + 1;
        assert_eq!(out.state(TEXT).read(key, String::len)?, Some(300 * rounds as usize));
        assert_eq!(out.list(ITEMS).front(key, 9)?, Vec::from_iter(0..rounds));
        self.0.fetch_add(1, Relaxed);
        Ok(())
    }
}

#[test]
fn state_beyond_its_memory_is_whole_after_each_rescale() {
    const KEYS: i64 = 4000;
    struct Fold;
    impl Bolt for Fold {
        fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
            let number = input.get::<i64>(0)?;
            out.emit((number % KEYS, number / KEYS));
            Ok(())
        }
    }
    let folder = tempfile::tempdir().unwrap();
    for (rounds, tasks) in (1..).zip([1, 3, 2, 1]) {
        let fired = Arc::new(AtomicI64::new(0));
        let counter = fired.clone();
        let mut topology = TopologyBuilder::new("t");
        topology.guarantee(Guarantee::ExactlyOnce).config("topology.worker.state.limit.mb", 1);
        topology.spout("a", move || Upto(0, rounds * KEYS)).outputs(["n"]);
        topology.bolt("fold", || Fold).outputs(["key", "round"]).shuffle_grouping("a");
        let hoard = topology.bolt("hoard", move || Hoard(counter.clone()));
        hoard.parallelism(tasks).fields_grouping("fold", ["key"]);
        assert_eq!(run_in(folder.path(), topology), "");
        assert_eq!(fired.load(Relaxed), KEYS);
    }
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder.join("checkpoints/t/files")).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

fn manifest_of(folder: &Path) -> Manifest {
    let store = Folder::open(folder.join("checkpoints/t"), true).unwrap();
    let path = store.staging_dir().join(store.status().checkpoint.unwrap().manifest);
    Manifest::decode(&fs::read(path).unwrap()).unwrap()
}

#[test]
fn each_run_goes_on_from_the_last_and_writes_only_what_has_changed() {
    let folder = tempfile::tempdir().unwrap();
    let sizes =
        || files(folder.path()).into_iter().map(|it| (fs::metadata(&it).unwrap().len(), it));
    assert_eq!(run(folder.path(), 5000), "");
    let largest = sizes().max().unwrap();
    for end in 5001..5012 {
        assert_eq!(run(folder.path(), end), "");
        assert_eq!(sizes().max().unwrap(), largest);
        let needed = manifest_of(folder.path()).files().len();
        assert!(needed <= 8 && sizes().count() == needed + 1);
    }
}

#[test]
fn a_damaged_or_missing_file_halts_the_run_and_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(run(folder.path(), 10), "");
    let latest = folder.path().join("checkpoints/t/latest.json");
    for path in files(folder.path()).into_iter().chain([latest]) {
        let (bytes, name) = (fs::read(&path).unwrap(), path.file_name().unwrap().to_string_lossy());
        fs::remove_file(&path).unwrap();
        assert!(run(folder.path(), 11).contains(&*name));
        fs::write(&path, &bytes[..bytes.len() - 1]).unwrap();
        assert!(run(folder.path(), 11).contains("damaged"));
        fs::write(&path, bytes).unwrap();
    }
    assert_eq!(run(folder.path(), 11), "");
}

const FILE: &str = "\
    534e535441544501000001000901000000040000006e6578740201000000000000000000010109000000000100b874\
    01f74384030a000000ff0200000000000000000a000000ff020000000000000000020100000000000000040161075f\
    5f7461736b730100081abeeeea9fd18193e82a0162075f5f7461736b7301002209febccd8bc2c8c2d9be010162085f\
    5f74696d65727301f1042b17c8e0ca91d2dff89ad4010162047365656e01f1044217aea0af81f5c9f8b2415f000000\
    0000000077811a155ae90b08";
const FILE_NAME: &str = "67f8f9bcb21b12acb4d70ce26eca7ff6";
const MANIFEST: &str = r#"{"version":1,"number":1,
    "shape":{"key_groups":1024,"components":{
        "a":{"role":"spout","keeps":{"keyed":{},"entries":true},"key":[],"grouped_by":[]},
        "b":{"role":"bolt","keeps":{"keyed":{
                "__timers":{"version":1,"migrates":false},"seen":{"version":1,"migrates":false}},
            "entries":false},"key":["n"],"grouped_by":["n"]}}},
    "pieces":[
        {"component":"a","state":"__tasks","groups":[0,0],"file":"FILE","written":1},
        {"component":"b","state":"__tasks","groups":[0,0],"file":"FILE","written":1},
        {"component":"b","state":"__timers","groups":[625,625],"file":"FILE","written":1},
        {"component":"b","state":"seen","groups":[625,625],"file":"FILE","written":1}]}"#;
const MANIFEST_NAME: &str = "111ddc76a3d87d3d128cf218aefee832";

#[test]
fn a_checkpoint_of_the_first_format_opens() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("checkpoints/t");
    fs::create_dir_all(root.join("files")).unwrap();
    fs::write(root.join("files").join(FILE_NAME), hex::decode(FILE).unwrap()).unwrap();
    let manifest = MANIFEST.replace("FILE", FILE_NAME).replace([' ', '\n'], "");
    fs::write(root.join("files").join(MANIFEST_NAME), manifest).unwrap();
    let latest = |version| {
        let checkpoint = format!(r#"{{"number":1,"manifest":"{MANIFEST_NAME}"}}"#);
        let latest = format!(r#"{{"version":{version},"attempt":7,"checkpoint":{checkpoint}}}"#);
        fs::write(root.join("latest.json"), latest).unwrap();
    };
    latest(3);
    assert!(run(folder.path(), 3).contains("has format 3, and this release reads format 2"));
    latest(1);
    assert_eq!(run(folder.path(), 3), "");
    assert!(manifest_of(folder.path()).number > 1);
}
