//! Several tasks that share one large file give what one task gives.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use serde_json::json;
use storm_connectors::{FileSinkOptions, FileSpoutOptions, WindowOptions};
use storm_runtime::Guarantee;
use storm_runtime::testing::TopologyHarness;

use super::parts::{files, numbers_in};
use super::*;

const ROWS: i64 = 6000;

/// A table of 1.8 MB in the order of its times, with quoted line breaks and a bad row now and then.
fn table() -> tempfile::NamedTempFile {
    let row = |n: i64| {
        let at = if n % 1000 == 999 { "never".into() } else { (1_774_396_800 + n).to_string() };
        format!("{n},{at},\"{}\n\"\"{n}\"\"\"\r\n", "x".repeat(270))
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("n,at,note\r\n{}", (0..ROWS).map(row).collect::<String>()))
        .unwrap();
    file
}

fn options(path: &Path) -> FileSpoutOptions {
    with(json!({ "path": path, "format": "csv", "types": { "n": "integer", "at": "timestamp" } }))
}

#[test]
fn records_dead_letters_and_windows_are_those_of_one_task() {
    let file = table();
    let run = |tasks| {
        let mut topology = TopologyBuilder::new("shared");
        let spout = options(file.path()).add_to(&mut topology, "in").unwrap();
        spout.outputs(["n", "at", "note"]).parallelism(tasks).event_time("at", Duration::ZERO);
        let window = json!({ "time": "at", "size": "1m", "aggregates": { "sum": "sum(n)" } });
        with::<WindowOptions>(window)
            .add_to(&mut topology, "minutes")
            .unwrap()
            .global_grouping("in");
        let senders = Arc::new(Mutex::new(std::collections::BTreeSet::new()));
        let shared = senders.clone();
        let note = move |input: &Tuple<'_>| {
            shared.lock().unwrap().insert(input.source_task());
            Ok(())
        };
        let bolt = topology.bolt("senders", move || Each(note.clone())).global_grouping("in");
        arrival_order(bolt, ArrivalOrder::Forgotten);
        let streams =
            [("in", "default"), ("in", "__errors"), ("minutes", "default"), ("minutes", "__late")];
        let seen = streams
            .map(|(id, stream)| watch(&mut topology, &format!("{id}{stream}"), (id, stream)));
        topology.run().unwrap();
        assert_eq!(senders.lock().unwrap().len(), tasks as usize);
        seen.map(|seen| seen())
    };
    let alone = run(1);
    assert_eq!(alone.each_ref().map(Vec::len), [5994, 6, 100, 0]);
    assert!(alone[1].concat().contains("line 12000 of"));
    assert!(run(3) == alone);
}

#[test]
fn a_file_is_not_shared_if_a_bolt_may_go_by_its_order() {
    let file = table();
    let mut topology = TopologyBuilder::new("ordered");
    options(file.path()).add_to(&mut topology, "in").unwrap().outputs(["n", "at"]).parallelism(3);
    topology.bolt("own", || Each(|_: &Tuple<'_>| Ok(()))).global_grouping("in");
    let mut running = TopologyHarness::new(topology);
    running.run_until(|running| running.is_finished());
    let senders = running.drain("in").iter().map(|it| it.source_task()).collect::<Vec<_>>();
    assert_eq!(senders, [senders[0]; ROWS as usize]);
}

#[test]
fn what_is_added_to_a_shared_file_while_it_is_read_is_left_whole_to_the_next_run() {
    let lines =
        |numbers: std::ops::Range<i64>| numbers.map(|n| format!("{n:0300}\n")).collect::<String>();
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(lines(0..20_000).as_bytes()).unwrap();
    let path = file.path().to_owned();
    let topology = || {
        let mut topology = TopologyBuilder::new("growing");
        topology.guarantee(Guarantee::ExactlyOnce);
        FileSpoutOptions::new(&path).add_to(&mut topology, "in").unwrap().parallelism(2);
        topology
    };
    let read_all = |running: &mut TopologyHarness| {
        running.run_until(|running| running.is_finished());
        let lines = running.drain("in");
        sorted(lines.iter().map(|it| it.get::<&str>(0).unwrap().parse::<i64>().unwrap()).collect())
    };
    let mut running = TopologyHarness::new(topology());
    running.checkpoint();
    assert!(!running.is_finished());
    file.write_all(lines(20_000..23_000).as_bytes()).unwrap();
    assert!(read_all(&mut running) == Vec::from_iter(0..20_000));
    running.replace(topology());
    assert!(read_all(&mut running) == Vec::from_iter(20_000..23_000));
}

/// Reads a source through rollbacks and rescales, and gives the field `n` of each record that shows.
pub fn read_with_restarts(options: &FileSpoutOptions, fields: &[&str], rows: usize) -> Vec<i64> {
    let folder = tempfile::tempdir().unwrap();
    let topology = |tasks| {
        let mut topology = TopologyBuilder::new("shared");
        topology.guarantee(Guarantee::ExactlyOnce);
        let spout = options.add_to(&mut topology, "in").unwrap();
        spout.outputs(fields.iter().copied()).parallelism(tasks);
        let sink = FileSinkOptions::parts(folder.path()).add_to(&mut topology, "out").unwrap();
        sink.global_grouping("in");
        topology
    };
    let read_on = |running: &mut TopologyHarness| {
        let mut emitted = 0;
        running.drain("in");
        running.run_until(|running| {
            emitted += running.drain("in").len();
            emitted >= rows / 20 || running.is_finished()
        });
    };
    let mut running = TopologyHarness::new(topology(3));
    read_on(&mut running);
    running.checkpoint();
    read_on(&mut running);
    running.roll_back();
    for tasks in [2, 1, 4] {
        read_on(&mut running);
        assert!(tasks != 2 || !running.is_finished(), "the first rescale is to come mid-file");
        running.replace(topology(tasks));
    }
    running.run_until(|running| running.is_finished());
    running.finish();
    let parts = files(folder.path()).into_iter().filter(|it| it.extension().unwrap() == "jsonl");
    numbers_in(&Vec::from_iter(parts))
}

#[test]
fn each_record_shows_once_through_rollbacks_and_rescales() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let rows = 40_000;
    let lines = (0..rows).map(|n| format!("{{\"n\":{n},\"note\":\"{}\"}}\n", "x".repeat(40)));
    std::fs::write(&file, lines.collect::<String>()).unwrap();
    let options = with(json!({ "path": file.path(), "format": "jsonl" }));
    assert!(read_with_restarts(&options, &["n"], rows as usize) == Vec::from_iter(0..rows));
}
