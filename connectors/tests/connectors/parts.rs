//! The file sink's part files, through rollbacks and what may happen to its folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use storm_connectors::FileSinkOptions;
use storm_runtime::testing::TopologyHarness;
use storm_runtime::{Context, Entries, Guarantee};

use super::*;

/// Emits the numbers below the test's limit.
struct Numbers(i64, Arc<AtomicI64>);

impl Spout for Numbers {
    type Id = ();

    fn rewinds() -> bool {
        true
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.0 = context.restored().get("next")?.unwrap_or(0);
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutCollector<()>) -> Result<Next> {
        while self.0 < self.1.load(Relaxed) {
            // Ten fill a batch, which is then staged before any checkpoint.
            out.emit((self.0, "x".repeat(if self.0 < 10 { 0 } else { 120_000 })));
            self.0 += 1;
        }
        Ok(Next::Idle)
    }

    fn snapshot(&mut self, entries: &mut Entries) -> Result<()> {
        entries.put("next", &self.0)
    }
}

struct Story {
    folder: tempfile::TempDir,
    limit: Arc<AtomicI64>,
}

impl Story {
    fn start(tasks: u32) -> (Self, TopologyHarness) {
        let story = Self { folder: tempfile::tempdir().unwrap(), limit: Arc::default() };
        let running = TopologyHarness::new(story.topology(tasks));
        (story, running)
    }

    fn topology(&self, tasks: u32) -> TopologyBuilder {
        let mut topology = TopologyBuilder::new("parts");
        let limit = self.limit.clone();
        topology.guarantee(Guarantee::ExactlyOnce);
        topology.spout("numbers", move || Numbers(0, limit.clone())).outputs(["n", "padding"]);
        let sink = FileSinkOptions::parts(self.folder.path()).add_to(&mut topology, "out").unwrap();
        sink.parallelism(tasks).shuffle_grouping("numbers");
        topology
    }

    fn send_up_to(&self, limit: i64, running: &mut TopologyHarness) {
        self.limit.store(limit, Relaxed);
        running.advance(Duration::from_millis(100));
    }

    fn parts(&self) -> Vec<PathBuf> {
        files(self.folder.path(), Some("jsonl"))
    }

    fn stage(&self) -> PathBuf {
        self.folder.path().join(".staged/parts.out")
    }

    fn published(&self) -> Vec<i64> {
        let text: String = self.parts().iter().map(|it| fs::read_to_string(it).unwrap()).collect();
        sorted(text.lines().map(|line| line[5..line.find(',').unwrap()].parse().unwrap()).collect())
    }
}

fn files(folder: &Path, ending: Option<&str>) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().map(|it| it.to_str().unwrap()) == ending).collect()
}

#[test]
fn each_record_is_published_once_and_only_by_a_checkpoint() {
    let (story, mut running) = Story::start(2);
    story.send_up_to(5, &mut running);
    assert_eq!(story.published(), [0; 0]);
    running.checkpoint();
    story.send_up_to(40, &mut running);
    assert_eq!(story.published(), Vec::from_iter(0..5));
    assert!(!files(&story.stage(), None).is_empty());

    // As a killed worker leaves it.
    fs::write(story.stage().join("0-dead-1"), "{\"n\":7,").unwrap();
    running.roll_back();
    running.replace(story.topology(3));
    story.send_up_to(41, &mut running);
    running.checkpoint();
    assert_eq!(story.published(), Vec::from_iter(0..41));
    assert_eq!(files(&story.stage(), None), [""; 0].map(PathBuf::from));
}

#[test]
fn a_restore_publishes_a_prepared_part_and_tells_a_consumed_one_from_a_lost_one() {
    let (story, mut running) = Story::start(1);
    story.send_up_to(3, &mut running);
    running.checkpoint();
    let part = story.parts().remove(0);
    let receipt = files(&story.stage(), Some("receipt")).remove(0);
    let writer = receipt.file_stem().unwrap().display();
    let lines = fs::read(&part).unwrap();
    let restore = |running: &mut TopologyHarness| {
        running.roll_back();
        running.advance(Duration::from_millis(100));
        running.errors("out").concat()
    };

    fs::remove_file(&part).unwrap();
    assert_eq!((restore(&mut running), story.published()), (String::new(), vec![]));

    fs::remove_file(&receipt).unwrap();
    let error = restore(&mut running);
    assert!(error.contains("is missing on this node") && error.contains("`placement`"), "{error}");
    story.send_up_to(5, &mut running);
    running.advance(Duration::from_secs(5));
    assert_eq!(story.published(), [0; 0]);

    // The message names the staged file.
    let staged = error.split(' ').find(|word| word.ends_with(&format!("{writer}-1"))).unwrap();
    fs::write(staged, lines).unwrap();
    running.advance(Duration::from_secs(70));
    assert_eq!(story.published(), Vec::from_iter(0..5));
}
