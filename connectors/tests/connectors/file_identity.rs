//! Files that are renamed, copied, replaced or grown between runs, and while they are followed.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use storm_connectors::FileSpoutOptions;
use storm_runtime::testing::TopologyHarness;
use storm_runtime::{Entries, Guarantee};

use super::*;

/// A folder, and a topology that reads it and can be resumed.
pub struct Folder {
    folder: tempfile::TempDir,
    pub options: serde_json::Value,
    pub tasks: u32,
    harness: Option<TopologyHarness>,
    /// The causes of what the last `run` or `read` rejected.
    pub rejects: Vec<String>,
}

impl Folder {
    pub fn new(path: &str, mut options: serde_json::Value) -> Self {
        let folder = tempfile::tempdir().unwrap();
        options["path"] = json!(folder.path().join(path));
        Self { folder, options, tasks: 3, harness: None, rejects: Vec::new() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let mut file = File::options().append(true).create(true).open(self.path(name)).unwrap();
        file.write_all(bytes.as_ref()).unwrap();
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub fn copy(&self, from: &str, to: &str) {
        fs::copy(self.path(from), self.path(to)).unwrap();
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    /// Puts a new file in the place of another in one step.
    pub fn replace(&self, name: &str, bytes: impl AsRef<[u8]>) {
        self.write(".new", bytes);
        self.rename(".new", name);
    }

    fn job(&self) -> TopologyBuilder {
        let mut topology = TopologyBuilder::new("t");
        topology.guarantee(Guarantee::ExactlyOnce);
        // Only `stop` takes a checkpoint, so that a test knows what a rollback goes back to.
        topology.config("topology.checkpoint.interval.ms", 250_000);
        let spout = with::<FileSpoutOptions>(self.options.clone()).add_to(&mut topology, "in");
        spout.unwrap().outputs(["line"]).parallelism(self.tasks);
        topology
    }

    /// Takes a checkpoint and stops. The new tasks open at the next `read`.
    pub fn stop(&mut self) {
        let job = self.job();
        if let Some(harness) = &mut self.harness {
            harness.replace(job);
        }
    }

    pub fn harness(&mut self) -> &mut TopologyHarness {
        let job = self.job();
        self.harness.get_or_insert_with(|| TopologyHarness::new(job))
    }

    /// What is emitted within this time, sorted.
    pub fn read_for(&mut self, time: Duration) -> Vec<String> {
        self.harness().advance(time);
        let (rejects, records): (Vec<_>, _) =
            self.harness().drain("in").into_iter().partition(|it| it.stream() == "__errors");
        self.rejects = rejects.iter().map(|it| it.get::<&str>(1).unwrap().into()).collect();
        sorted(records.iter().map(|it| it.get::<&str>(0).unwrap().into()).collect())
    }

    pub fn read(&mut self) -> Vec<String> {
        self.read_for(Duration::from_secs(6))
    }

    /// Expects the lines of `text` and no reject. Without `follow`, the run then ends.
    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        self.expect_with_rejects(text, &[]);
    }

    #[track_caller]
    pub fn expect_with_rejects(&mut self, text: &str, causes: &[&str]) {
        assert_eq!(
            self.read(),
            sorted(text.lines().map(String::from).collect()),
            "{}",
            self.options
        );
        let is_expected = self.rejects.len() == causes.len()
            && self.rejects.iter().zip(causes).all(|(reject, cause)| reject.contains(cause));
        assert!(is_expected, "{:?}", self.rejects);
        if self.options["follow"] != true {
            assert!(self.harness().is_finished());
            self.tasks = 1 + self.tasks % 4;
            self.stop();
        }
    }
}

fn rows(numbers: Range<u32>) -> String {
    numbers.map(|n| format!("row {n} of a table with some width\n")).collect()
}

/// One that is run again and again, and one that is followed.
fn both_ways(path: &str) -> [Folder; 2] {
    [false, true].map(|follow| Folder::new(path, json!({ "follow": follow })))
}

#[test]
fn only_the_new_rows_of_a_replaced_export_are_read() {
    for is_atomic in [false, true] {
        for mut folder in both_ways("*.txt") {
            let mut text = rows(0..100);
            let edits = [
                ("row 90 ", "added\nrow 90 ", "added"),
                ("row 0 ", "first\nrow 0 ", "first"),
                ("row 50 of", "row 50 OF", "row 50 OF a table with some width"),
                ("row 70 ", "added\nrow 70 ", "added"),
                ("first\n", "", ""),
            ];
            folder.write("a.txt", &text);
            folder.expect(&text);
            for (old, new, expected) in edits {
                text = text.replace(old, new);
                if is_atomic {
                    folder.replace("a.txt", &text)
                } else {
                    folder.write("a.txt", &text)
                }
                folder.expect(expected);
            }
            folder.rename("a.txt", "a.txt.bak");
            folder.write("a.txt", text.replace("row 9 ", "beside a backup\nrow 9 "));
            folder.expect("beside a backup");
            folder.append("a.txt", "last\n");
            folder.expect("last");
            let other = rows(0..40) + &rows(200..300);
            folder.write("a.txt", &other);
            folder.expect(&other);
        }
    }
}

#[test]
fn an_export_with_few_different_rows_is_known_by_their_order() {
    for mut folder in both_ways("a.txt") {
        let rows = "yes\nno\nno\n".repeat(20);
        folder.write("a.txt", &rows);
        folder.expect(&rows);
        folder.write("a.txt", format!("{}yes\n{}", &rows[..150], &rows[150..]));
        folder.expect("yes");
        let other = "no\nyes\n".repeat(40);
        folder.write("a.txt", &other);
        folder.expect(&other);
    }
}

#[test]
fn an_export_with_too_many_rows_to_tell_apart_is_read_again_and_reported() {
    let mut folder = Folder::new("a.txt", json!({ "follow": true }));
    let text: String = (0..17_000).map(|n| format!("{n}\n")).collect();
    folder.write("a.txt", &text);
    folder.expect(&text);
    let edition = text.replace("\n9000\n", "\nnew\n9000\n");
    folder.replace("a.txt", &edition);
    folder.expect(&edition);
    assert!(folder.harness().errors("in").concat().contains("they count twice"));
}

#[test]
fn a_gzipped_file_is_read_on_as_it_grows_is_packed_again_and_is_unpacked() {
    for mut folder in both_ways("a*") {
        folder.write("a.gz", gzip("1\n2\n3\n"));
        folder.expect("1\n2\n3");
        folder.append("a.gz", gzip("4\n5\n"));
        folder.expect("4\n5");
        folder.replace("a.gz", gzip("1\n2\n3\n4\n5\n6\n"));
        folder.expect("6");
        folder.write("a", "1\n2\n3\n4\n5\n6\n7\n");
        folder.remove("a.gz");
        folder.expect("7");
    }
}

#[test]
fn a_file_is_read_once_under_all_its_names_links_and_copies() {
    for mut folder in both_ways("*.log*") {
        folder.write("c.log", "1\n2\n3\n");
        fs::hard_link(folder.path("c.log"), folder.path("hard.log")).unwrap();
        std::os::unix::fs::symlink("c.log", folder.path("current.log")).unwrap();
        folder.write("c.log.gz", gzip("1\n2\n3\n"));
        folder.expect("1\n2\n3");
        folder.append("c.log", "4\n");
        folder.copy("c.log", "copy.log");
        folder.append("c.log", "5\n");
        folder.expect("4\n5");
        folder.rename("c.log", "c-2026-03-25.log");
        folder.write("c.log", "6\n");
        folder.expect("6");
        folder.remove("hard.log");
        folder.rename("c-2026-03-25.log", "away");
        folder.expect("");
        folder.remove("copy.log");
        folder.copy("away", "back.log");
        folder.remove("away");
        folder.append("back.log", "7\n");
        folder.expect("7");
    }
}

#[test]
fn files_that_are_alike_lose_no_line() {
    for mut folder in both_ways("*.log") {
        let banner = rows(0..40);
        folder.write("a.log", &banner);
        folder.write("twin.log", &banner);
        folder.write("host1.log", "started\n");
        folder.expect(&format!("{banner}{banner}started"));
        folder.append("a.log", "a\n");
        folder.append("twin.log", "twin\n");
        folder.write("later.log", format!("{banner}later\n"));
        folder.write("host2.log", "started\n");
        folder.write("host3.log", "started\nthree\n");
        folder.expect(&format!("a\ntwin\n{banner}later\nstarted\nstarted\nthree"));
        // The next file of a log says what the last one did.
        folder.rename("host3.log", "host3.log.1");
        folder.write("host3.log", "started\nthree\n");
        folder.expect("started\nthree");
        folder.rename("a.log", "a-2026-03-25.log");
        folder.write("a.log", format!("{banner}next\n"));
        folder.expect(&format!("{banner}next"));
    }
}

#[test]
fn a_log_that_is_first_seen_while_it_is_copied_is_read_once() {
    let mut folder = Folder::new("a.log*", json!({ "follow": true }));
    folder.write("a.log", rows(0..100));
    folder.write("a.log.1", rows(0..50));
    assert_eq!(folder.read_for(Duration::from_millis(500)), [""; 0]);
    folder.append("a.log.1", rows(50..100));
    folder.write("a.log", rows(100..102));
    folder.expect(&rows(0..102));
    assert_eq!(folder.harness().errors("in"), [""; 0]);
}

#[test]
fn tables_with_one_header_are_files_of_their_own() {
    for follow in [false, true] {
        let mut folder = Folder::new("*.csv", json!({ "format": "csv", "follow": follow }));
        folder.write("a.csv", "line,n\n");
        folder.write("b.csv", "line,n\nx,1\n");
        folder.expect("x");
        folder.append("a.csv", "y,2\n");
        folder.write("c.csv", "line,n\nx,1\nz,3\n");
        folder.expect("x\ny\nz");
    }
}

#[test]
fn a_last_line_that_may_be_unfinished_is_held_back_and_reported() {
    let mut folder = Folder::new("a.txt", json!({}));
    folder.write("a.txt", "one\ntw");
    folder.expect_with_rejects("one", &["line 2 of"]);
    folder.expect_with_rejects("", &["may be unfinished"]);
    folder.append("a.txt", "o\r");
    folder.expect("two");
    folder.append("a.txt", "\nthree");
    folder.options["complete"] = true.into();
    folder.stop();
    folder.expect("three");
    folder.append("a.txt", " more\nfour\n");
    folder.expect_with_rejects("four", &["the rest of a line"]);

    let mut folder = Folder::new("a.csv", json!({ "format": "csv" }));
    folder.write("a.csv", "line,note\none,1\ntwo,\"a\nb,c\n");
    folder.expect_with_rejects("one", &["line 3 of"]);
    folder.append("a.csv", "\"\n");
    folder.expect("two");
}

#[test]
fn a_whole_object_needs_no_line_break() {
    for follow in [false, true] {
        let mut folder = Folder::new("*.json", json!({ "format": "jsonl", "follow": follow }));
        folder.write("a.json", r#"{"line":"a"}"#);
        folder.expect("a");
        folder.append("a.json", "\n{\"line\":\"b\"}\n{\"line\":\"c\",\"o\":{}");
        folder.expect_with_rejects("b", if follow { &[] } else { &["line 3 of"] });
        folder.append("a.json", "}");
        folder.expect("c");
        folder.append("a.json", r#"{"line":"d"}"#);
        folder.expect("d");
        folder.write("b.json", "{\n  \"line\": \"e\"\n}");
        folder.write("c.json", "[\n  {\"line\": \"f\"},\n  {\"line\": \"g\"}\n]");
        folder.expect("e\nf\ng");
    }
}

#[test]
fn the_hole_that_a_truncation_leaves_is_passed_over() {
    for mut folder in both_ways("*.log") {
        folder.write("short.log", "\0\0a\n");
        folder.write("packed.log", gzip(&format!("{}b\n", "\0".repeat(100_000))));
        File::create(folder.path("sparse.log")).unwrap().set_len(3_000_001).unwrap();
        folder.append("sparse.log", "c\n");
        folder.write("binary.log", b"\0\0\0\x18ftyp\0\0\n\n");
        folder.expect_with_rejects("a\nb\nc", &["binary"]);
    }
}

#[test]
fn a_thousand_old_files_are_all_read_and_any_may_grow() {
    let mut folder = Folder::new("*.log", json!({ "follow": true }));
    (0..1000).for_each(|day| folder.write(&format!("day-{day}.log"), rows(day..day + 1)));
    folder.expect(&rows(0..1000));
    folder.append("day-0.log", "old\n");
    folder.append("day-999.log", "new\n");
    folder.expect("old\nnew");
    folder.stop();
    folder.expect("");
}

/// Stores the entries that it is given.
struct Stored(serde_json::Value);

impl Spout for Stored {
    type Id = ();

    fn rewinds() -> bool {
        true
    }

    fn next(&mut self, _: &mut SpoutCollector<()>) -> Result<Next> {
        Ok(Next::Idle)
    }

    fn snapshot(&mut self, entries: &mut Entries) -> Result<()> {
        let stored: std::collections::BTreeMap<String, Value> = with(self.0.clone());
        stored.iter().try_for_each(|(name, value)| entries.put(name, value))
    }
}

impl Folder {
    /// The entry that release 0.1.0 stores for a file with this text, read up to `offset`.
    fn v1_entry(&self, name: &str, text: &str, offset: u64) -> (String, serde_json::Value) {
        use std::os::unix::fs::MetadataExt;
        let found = fs::metadata(self.path(name)).unwrap();
        let head = &text.as_bytes()[..text.len().min(1024)];
        let file = json!({
            "inode": found.ino(),
            "head_bytes": head.len(),
            "head_crc": crc32fast::hash(head),
            "size": found.len(),
            "modified": found.mtime() * 1_000_000 + found.mtime_nsec() / 1000,
        });
        let position = json!({ "V1": { "file": file, "mark": { "offset": offset, "line": 0 } } });
        (self.path(name).to_str().unwrap().into(), position)
    }

    fn resume_from(&mut self, entries: Vec<(String, serde_json::Value)>) {
        let entries = serde_json::Value::Object(entries.into_iter().collect());
        let mut topology = TopologyBuilder::new("t");
        topology.guarantee(Guarantee::ExactlyOnce);
        topology.spout("in", move || Stored(entries.clone())).outputs(["line"]);
        self.harness = Some(TopologyHarness::new(topology));
        self.stop();
    }
}

#[test]
fn positions_of_the_first_release_resume_in_finite_files() {
    let mut folder = Folder::new("*.log*", json!({}));
    folder.write("half.log", "1\n2\n3\n");
    folder.write("twin.log", "1\n2\n3\n");
    folder.write("renamed.log", rows(0..50));
    folder.write("packed.log.gz", gzip("a\nb\n"));
    folder.write("unbroken.log", "x\ny");
    folder.resume_from(vec![
        folder.v1_entry("half.log", "1\n2\n3\n", 4),
        folder.v1_entry("renamed.log", &rows(0..50), rows(0..50).len() as u64),
        folder.v1_entry("packed.log.gz", "a\nb\n", u64::MAX),
        folder.v1_entry("unbroken.log", "x\ny", 3),
    ]);
    folder.rename("renamed.log", "renamed.log.1");
    folder.append("packed.log.gz", gzip("c\n"));
    folder.append("unbroken.log", "\nz\n");
    folder.expect("3\n1\n2\n3\nc\nz");
    folder.write("renamed.log.1", rows(0..20) + "new\n" + &rows(20..50));
    folder.expect("new");
}

#[test]
fn a_position_of_the_first_release_stands_for_its_whole_log() {
    for path in ["a.log", "a.log*"] {
        let mut folder = Folder::new(path, json!({ "follow": true }));
        folder.write("a.log.3.gz", gzip("old\n"));
        folder.write("a.log", "1\n2\n");
        folder.resume_from(vec![folder.v1_entry("a.log", "1\n2\n", 4)]);
        folder.remove("a.log");
        folder.write("a.log.2.gz", gzip("1\n2\n3\n"));
        folder.write("a.log.1", "4\n");
        folder.write("a.log", "5\n");
        folder.expect("3\n4\n5");
        folder.stop();
        folder.expect("");
    }
}
