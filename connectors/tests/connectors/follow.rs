//! Logs that grow and are rotated, while they are followed and while they are not.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use storm_connectors::FileSpoutOptions;
use storm_runtime::testing::TopologyHarness;

use super::*;

struct Log {
    folder: tempfile::TempDir,
    options: serde_json::Value,
    harness: TopologyHarness,
}

fn job(options: &serde_json::Value) -> TopologyBuilder {
    let mut topology = TopologyBuilder::new("t");
    let options = options.clone();
    with::<FileSpoutOptions>(options)
        .add_to(&mut topology, "log")
        .unwrap()
        .outputs(["line"])
        .parallelism(2);
    topology.bolt("sink", || Each(|_: &Tuple<'_>| Ok(()))).shuffle_grouping("log");
    topology
}

fn text(numbers: Range<u32>) -> String {
    numbers.map(|n| format!("{n}\n")).collect()
}

impl Log {
    /// Nothing is read until `expect`.
    fn new(name: &str, skip_existing: bool) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let start = if skip_existing { "latest" } else { "earliest" };
        let options = json!({ "path": folder.path().join(name), "follow": true, "start": start });
        Self { harness: TopologyHarness::new(job(&options)), folder, options }
    }

    fn path(&self, suffix: &str) -> PathBuf {
        self.folder.path().join(format!("a.log{suffix}"))
    }

    fn open(&self, suffix: &str) -> File {
        File::options().append(true).create(true).open(self.path(suffix)).unwrap()
    }

    fn append(&self, numbers: Range<u32>) {
        self.open("").write_all(text(numbers).as_bytes()).unwrap();
    }

    /// As logrotate does with `compress` and `delaycompress`.
    fn rotate(&self, by_copy: bool) {
        for age in (2..6).rev() {
            let _ = fs::rename(
                self.path(&format!(".{age}.gz")),
                self.path(&format!(".{}.gz", age + 1)),
            );
        }
        if let Ok(old) = fs::read_to_string(self.path(".1")) {
            fs::write(self.path(".2.gz"), gzip(&old)).unwrap();
            fs::remove_file(self.path(".1")).unwrap();
        }
        if by_copy {
            fs::copy(self.path(""), self.path(".1")).unwrap();
        } else {
            fs::rename(self.path(""), self.path(".1")).unwrap();
        }
        File::create(self.path("")).unwrap();
    }

    fn read_for(&mut self, millis: u64) -> String {
        self.harness.advance(Duration::from_millis(millis));
        let line =
            |tuple: &storm_runtime::OwnedTuple| format!("{}\n", tuple.get::<&str>(0).unwrap());
        self.harness.drain("log").iter().map(line).collect()
    }

    #[track_caller]
    fn expect(&mut self, numbers: Range<u32>) {
        assert_eq!(self.read_for(4000), text(numbers));
    }

    /// The new tasks open when they are next run.
    fn stop(&mut self) {
        self.harness.replace(job(&self.options));
    }
}

#[test]
fn every_line_is_read_once_and_in_order_through_any_rotations_and_restarts() {
    for (by_copy, restarts, pattern) in
        (0..8).map(|n| (n & 1 > 0, n & 2 > 0, if n & 4 > 0 { "a.log*" } else { "a.log" }))
    {
        let mut log = Log::new(pattern, false);
        log.append(0..3);
        log.expect(0..3);
        // The files are both shorter and longer than what identifies one.
        let mut next = 3;
        for (rotations, lines) in [(1, 5), (3, 400), (1, 900), (2, 1)] {
            let first = next;
            if restarts {
                log.stop();
            }
            for _ in 0..rotations {
                log.append(next..next + 2);
                log.rotate(by_copy);
                log.append(next + 2..next + 2 + lines);
                next += 2 + lines;
            }
            log.expect(first..next);
        }
        assert_eq!(log.harness.errors("log"), [""; 0]);
    }
}

#[test]
fn a_renamed_file_is_read_until_its_writers_have_moved_on() {
    let mut log = Log::new("a.log", false);
    let mut writer = log.open("");
    writer.write_all(b"0\n1").unwrap();
    log.expect(0..1);
    fs::rename(log.path(""), log.folder.path().join("archive")).unwrap();
    log.open("");
    log.expect(0..0);
    log.append(3..4);
    assert_eq!(log.read_for(1000), "");
    writer.write_all(b"\n2").unwrap();
    log.expect(1..4);
}

#[test]
fn a_file_that_is_truncated_or_replaced_is_read_from_its_start() {
    let mut log = Log::new("a.log", false);
    let mut writer = File::create(log.path("")).unwrap();
    writer.write_all(text(0..3).as_bytes()).unwrap();
    log.expect(0..3);
    // This writer does not append, and so leaves a hole.
    writer.set_len(0).unwrap();
    writer.write_all(text(3..5).as_bytes()).unwrap();
    log.expect(3..5);
    fs::write(log.path(""), text(5..50)).unwrap();
    log.expect(5..50);
    fs::write(log.path(""), text(5..6)).unwrap();
    log.expect(5..6);
    fs::remove_file(log.path("")).unwrap();
    log.expect(0..0);
    log.append(6..8);
    log.expect(6..8);
}

#[test]
fn a_file_that_went_while_nothing_followed_it_is_reported() {
    let mut log = Log::new("a.log", false);
    log.append(0..3);
    log.expect(0..3);
    log.stop();
    fs::write(log.path(""), text(7..9)).unwrap();
    log.expect(7..9);
    assert!(log.harness.errors("log").concat().contains("after its line 3 was not read"));
}

#[test]
fn old_files_are_read_only_if_the_path_names_them_and_new_ones_are_found() {
    for (pattern, first) in [("a.log", 4), ("a.log*", 0)] {
        let mut log = Log::new(pattern, false);
        for start in [0, 2] {
            log.append(start..start + 2);
            log.rotate(false);
        }
        log.append(4..6);
        log.expect(first..6);
        log.open(".other").write_all(b"6\n").unwrap();
        log.expect(6..if first == 0 { 7 } else { 6 });
    }
}

#[test]
fn existing_lines_are_skipped_at_the_first_start_alone() {
    let mut log = Log::new("a.log*", true);
    log.append(0..1);
    log.rotate(false);
    log.append(1..3);
    log.expect(0..0);
    log.stop();
    log.append(3..5);
    log.expect(3..5);

    let mut log = Log::new("*.log", true);
    log.expect(0..0);
    log.stop();
    log.append(0..2);
    log.expect(0..2);

    let mut log = Log::new("a.log", true);
    log.expect(0..0);
    assert!(log.harness.errors("log").concat().contains("does not exist"));
    log.stop();
    log.append(0..2);
    log.expect(0..2);
}

#[test]
fn a_gzipped_file_is_waited_for_while_it_is_written_and_reported_once_if_it_stays_cut() {
    let mut log = Log::new("*.gz", false);
    let packed = gzip(&text(0..2000));
    let (start, rest) = packed.split_at(packed.len() / 2);
    let mut file = log.open(".gz");
    file.write_all(start).unwrap();
    let early = log.read_for(3000);
    file.write_all(rest).unwrap();
    assert_eq!(early + &log.read_for(3000), text(0..2000));

    let mut cut = log.open(".cut.gz");
    cut.write_all(start).unwrap();
    cut.set_modified(std::time::UNIX_EPOCH).unwrap();
    log.harness.advance(Duration::from_secs(5));
    let emitted = log.harness.drain("log");
    assert_eq!(emitted.iter().filter(|tuple| tuple.stream() == "__errors").count(), 1);
    assert_eq!(emitted.iter().filter(|tuple| **tuple == ("0",)).count(), 1);
}

#[test]
fn names_that_do_not_sort_by_age_neither_repeat_nor_hide_a_file() {
    let mut log = Log::new("a.log", false);
    let age = |log: &Log, suffix, secs| {
        log.open(suffix).set_modified(std::time::UNIX_EPOCH + Duration::from_secs(secs)).unwrap();
    };
    log.open(".1").write_all(b"old\n").unwrap();
    age(&log, ".1", 100);
    log.append(0..2);
    age(&log, "", 200);
    log.expect(0..2);
    // Numbers that rise with time, twice over before it looks again.
    fs::rename(log.path(""), log.path(".2")).unwrap();
    log.open(".3").write_all(b"2\n").unwrap();
    age(&log, ".3", 300);
    log.append(3..5);
    log.expect(2..5);
    fs::rename(log.path(""), log.path("-20260325")).unwrap();
    log.append(5..6);
    log.expect(5..6);
}

#[test]
fn numbered_files_with_no_log_of_that_name_are_each_followed() {
    let mut log = Log::new("*", false);
    for n in 0..4 {
        let path = log.folder.path().join(format!("worker.{}", 1 + n % 2));
        writeln!(File::options().append(true).create(true).open(path).unwrap(), "{n}").unwrap();
        log.expect(n..n + 1);
    }
}
