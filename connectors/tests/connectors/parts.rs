//! The file sink's part files, through rollbacks and what may happen to its folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use serde_json::json;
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
            // The rows from 10 to 49 are long enough to be stored as chunks.
            out.emit((self.0, "x".repeat(if (10..50).contains(&self.0) { 20_000 } else { 0 })));
            self.0 += 1;
        }
        Ok(Next::Idle)
    }

    fn snapshot(&mut self, entries: &mut Entries) -> Result<()> {
        entries.put("next", &self.0)
    }
}

pub struct Story {
    folder: tempfile::TempDir,
    options: serde_json::Value,
    limit: Arc<AtomicI64>,
}

impl Story {
    /// A relative `path` of the options starts from the story's folder.
    pub fn start(tasks: u32, mut options: serde_json::Value) -> (Self, TopologyHarness) {
        let folder = tempfile::tempdir().unwrap();
        let path = options["path"].as_str().unwrap_or_default();
        if !path.starts_with("s3:") {
            options["path"] = json!(folder.path().join(path));
        }
        let story = Self { folder, options, limit: Arc::default() };
        let running = TopologyHarness::new(story.topology(tasks));
        (story, running)
    }

    pub fn topology(&self, tasks: u32) -> TopologyBuilder {
        let mut topology = TopologyBuilder::new("parts");
        let limit = self.limit.clone();
        topology
            .guarantee(Guarantee::ExactlyOnce)
            .config("topology.checkpoint.interval.ms", 600_000);
        topology.spout("numbers", move || Numbers(0, limit.clone())).outputs(["n", "padding"]);
        let options: FileSinkOptions = with(self.options.clone());
        let sink = options.add_to(&mut topology, "out").unwrap();
        sink.parallelism(tasks).fields_grouping("numbers", ["n"]);
        topology
    }

    pub fn send_up_to(&self, limit: i64, running: &mut TopologyHarness) {
        self.limit.store(limit, Relaxed);
        running.advance(Duration::from_millis(100));
    }

    fn parts(&self) -> Vec<PathBuf> {
        let is_part = |path: &PathBuf| path.extension().is_some_and(|it| it == "jsonl");
        files(self.folder.path()).into_iter().filter(is_part).collect()
    }

    fn published(&self) -> Vec<i64> {
        numbers_in(&self.parts())
    }
}

/// The first value of each line of these files, in order.
pub fn numbers_in(files: &[PathBuf]) -> Vec<i64> {
    let text: String = files.iter().map(|it| fs::read_to_string(it).unwrap()).collect();
    let number = |line: &str| line.split([':', ',', '}']).nth(1).unwrap().parse().unwrap();
    sorted(text.lines().map(number).collect())
}

/// All files below a folder, in order.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    sorted(paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect())
}

#[test]
fn parts_roll_by_age_and_size_and_only_a_checkpoint_publishes_them() {
    let (story, mut running) = Story::start(1, json!({ "roll": { "size": "190kB", "age": "1m" } }));
    for limit in 1..=5 {
        story.send_up_to(limit, &mut running);
        running.checkpoint();
    }
    assert_eq!(story.published(), [0; 0]);
    running.advance(Duration::from_secs(60));
    running.checkpoint();
    assert_eq!((story.parts().len(), story.published()), (1, Vec::from_iter(0..5)));

    story.send_up_to(45, &mut running);
    assert_eq!(story.parts().len(), 1);
    running.checkpoint();
    assert_eq!((story.parts().len(), story.published()), (4, Vec::from_iter(0..40)));
    running.finish();
    assert_eq!(story.published(), Vec::from_iter(0..45));
}

#[test]
fn the_rows_of_open_parts_need_no_disk_and_show_once_through_rollbacks_and_rescales() {
    let (story, mut running) = Story::start(2, json!({ "roll": {} }));
    for limit in [5, 20, 30, 31] {
        story.send_up_to(limit, &mut running);
        running.checkpoint();
    }
    story.send_up_to(40, &mut running);
    assert_eq!(files(story.folder.path()), [""; 0].map(PathBuf::from));
    fs::remove_dir_all(story.folder.path().join(".staged")).unwrap();
    for _ in 0..2 {
        running.roll_back();
        story.send_up_to(45, &mut running);
        assert_eq!(story.published(), Vec::from_iter(0..31));
    }
    for (tasks, limit) in [(3, 60), (1, 70)] {
        running.replace(story.topology(tasks));
        story.send_up_to(limit, &mut running);
    }
    running.finish();
    assert_eq!(story.published(), Vec::from_iter(0..70));
}

#[test]
fn a_restore_leaves_out_a_part_that_a_reader_has_taken_and_finishes_one_that_was_staged() {
    let (story, mut running) = Story::start(1, json!({ "roll": { "age": 0 } }));
    story.send_up_to(3, &mut running);
    running.checkpoint();
    let part = story.parts().remove(0);
    let receipt = files(&story.folder.path().join(".staged")).remove(0);
    let mut restore = || {
        running.roll_back();
        running.advance(Duration::from_secs(5));
        story.published()
    };
    fs::remove_file(&part).unwrap();
    assert_eq!(restore(), [0; 0]);

    // A writer that died just before the rename leaves this.
    fs::write(receipt.with_extension("staged"), "{\"n\":").unwrap();
    assert_eq!(restore(), [0, 1, 2]);
    running.checkpoint();
    assert_eq!(files(story.folder.path()), [part]);
}

#[test]
fn with_too_many_folders_the_stalest_part_is_closed() {
    let (story, mut running) = Story::start(1, json!({ "path": "n={n}" }));
    story.send_up_to(1027, &mut running);
    running.checkpoint();
    assert_eq!(story.published(), [0, 1, 2]);
}

/// Writes rows with a sink whose `path` starts from a new folder, and gives the sink's rejects.
pub fn write(
    fields: &[&str],
    rows: Vec<Vec<Value>>,
    mut options: serde_json::Value,
) -> (tempfile::TempDir, Vec<String>) {
    let folder = tempfile::tempdir().unwrap();
    options["path"] = json!(folder.path().join(options["path"].as_str().unwrap()));
    let mut topology = TopologyBuilder::new("rows");
    topology.spout("rows", move || Rows(rows.clone())).outputs(fields.iter().copied());
    with::<FileSinkOptions>(options).add_to(&mut topology, "out").unwrap().global_grouping("rows");
    let errors = watch(&mut topology, "errors", ("out", "__errors"));
    topology.run().unwrap();
    (folder, errors())
}

#[test]
fn a_value_names_one_folder_whatever_it_holds() {
    let at = "2026-03-28T23:30:00Z";
    let rows = with(json!([
        ["../../etc", at], ["..", at], ["/abs", at], [".staged", at], ["a b%é\\\n\0", at], ["", at],
        [null, "2026-03-29T01:30:00Z"], [{ "id": 7 }, "2026-03-29"], [-1.5, null], ["x".repeat(256), at],
        ["late", "soon"],
    ]));
    let path = "lake/{name}/{at:%d/%H}";
    let (folder, errors) =
        write(&["name", "at"], rows, json!({ "path": path, "timezone": "Europe/Berlin" }));
    let lake = folder.path().join("lake");
    let folder_of =
        |part: &PathBuf| part.parent()?.strip_prefix(&lake).ok()?.to_str().map(String::from);
    let folders: Vec<_> =
        files(folder.path()).iter().map(|part| folder_of(part).unwrap()).collect();
    let expected = [
        "%2E./29/00",
        "%2E.%2F..%2Fetc/29/00",
        "%2Estaged/29/00",
        "%2Fabs/29/00",
        "%7B%22id%22%3A7%7D/29/00",
        "-1.5/__HIVE_DEFAULT_PARTITION__",
        "__HIVE_DEFAULT_PARTITION__/29/00",
        "__HIVE_DEFAULT_PARTITION__/29/03",
        "a%20b%25é%5C%0A%00/29/00",
    ];
    assert_eq!(folders, expected);
    let errors = errors.concat();
    assert!(errors.contains("longer than 255 bytes") && errors.contains("is no time"), "{errors}");
}

#[test]
fn csv_keeps_text_as_text_and_numbers_as_numbers() {
    let rows = || {
        with(json!([
            ["=1+1", -5],
            [" @x", "-5.5"],
            ["+4930", null],
            ["a;=b", ""],
            ["say \"hi\"\n", [1, "a"]],
        ]))
    };
    let expected = "'=name,n\n'=1+1,-5\n' @x,-5.5\n'+4930,\n\"a;=b\",\"\"\n\
                    \"say \"\"hi\"\"\n\",\"[1,\"\"a\"\"]\"\n";
    let (folder, _) = write(&["=name", "n"], rows(), json!({ "path": "a.csv", "format": "csv" }));
    assert_eq!(fs::read_to_string(folder.path().join("a.csv")).unwrap(), expected);

    let packed = json!({ "path": "a", "format": "csv", "compression": "gzip" });
    let (folder, _) = write(&["=name", "n"], rows(), packed);
    let [part] = &files(folder.path())[..] else { panic!("one part is published") };
    assert!(part.to_str().unwrap().ends_with(".csv.gz"));
    let unpacked = flate2::read::GzDecoder::new(fs::File::open(part).unwrap());
    assert_eq!(std::io::read_to_string(unpacked).unwrap(), expected);
}

#[test]
fn options_that_cannot_work_together_are_refused() {
    for (options, expected) in [
        (json!({ "path": "a", "mode": "append", "roll": {} }), "written whole"),
        (json!({ "path": "a", "compression": "snappy" }), "is for Parquet"),
        (json!({ "path": "a.parquet" }), "`format: parquet`"),
        (json!({ "path": "a.csv.gz", "format": "csv" }), "`compression: gzip`"),
        (json!({ "path": "a", "delimiter": ";" }), "`format: csv`"),
        (json!({ "path": "a", "roll": { "size": "1GB" } }), "512MiB"),
        (json!({ "path": "{a}/../b" }), "cannot follow"),
        (json!({ "path": "{at:day}" }), "no pattern for a time"),
        (json!({ "path": "{at:%Y}", "timezone": "Mars" }), "no time zone"),
        (json!({ "path": "s3://{bucket}/a" }), "cannot name the bucket"),
    ] {
        let mut topology = TopologyBuilder::new("wrong");
        let added = with::<FileSinkOptions>(options).add_to(&mut topology, "out").map(drop);
        let error = added.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
