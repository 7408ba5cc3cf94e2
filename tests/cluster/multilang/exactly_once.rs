//! Checkpoints through a shell bolt, and `run --data-dir` after a crash.

use std::io::Write;

use rustix::process::Signal;
use serde_json::Value;

use super::job;
use crate::harness::{Sandbox, wait_until};

const TOPOLOGY: &str = "\
guarantee: exactly-once
config: { topology.checkpoint.interval.ms: 50 }
spouts: [{ id: lines, kind: file, with: { path: in.txt, follow: true } }]
bolts:
  - { id: py, SHELL(bolt), input: lines, outputs: [n, key] }
  - { id: count, kind: count, input: py, parallelism: 2, with: { by: [key] } }
  - { id: rows, kind: file, input: py, with: { path: rows, roll: { age: 200ms } } }
  - { id: totals, kind: file, input: count, with: { path: totals, roll: { age: 200ms } } }
";

const BOLT: &str = "
for tup in inputs():
    n = int(tup['tuple'][0])
    emit([n, n % 3], tup)
    if n == 200 and first_time('crashed'):
        os._exit(1)
    if n == 400 and first_time('failed'):
        send('fail', id=tup['id'])
        continue
    if n == 900 and first_time('stuck'):
        time.sleep(600)
    ack(tup)
";

/// One field of every record that has been published in a folder, in rising order.
fn published(sandbox: &Sandbox, folder: &str, field: &str) -> Vec<u64> {
    let entries = std::fs::read_dir(sandbox.path(folder)).into_iter().flatten().flatten();
    let names = entries.map(|entry| entry.file_name().into_string().unwrap());
    let parts = names.filter(|name| !name.starts_with(['.', '_']));
    let records = parts.flat_map(|name| sandbox.json_lines(&format!("{folder}/{name}")));
    let mut values: Vec<_> = records.map(|it: Value| it[field].as_u64().unwrap()).collect();
    values.sort_unstable();
    values
}

#[test]
fn each_record_shows_once_though_the_child_crashes_and_the_run_is_killed() {
    let sandbox = job(TOPOLOGY, &[("bolt", BOLT)], 600);
    let args = ["run", "job/topology.yaml", "--data-dir", "data"];
    let run = sandbox.spawn(sandbox.command().args(args));
    wait_until("all is published", || published(&sandbox, "rows", "n").len() >= 600);
    let more: String = (600..1200).map(|n| format!("{n}\n")).collect();
    let input = std::fs::File::options().append(true).open(sandbox.path("job/resources/in.txt"));
    input.unwrap().write_all(more.as_bytes()).unwrap();
    wait_until("the child is stuck", || sandbox.path("job/resources/stuck").exists());
    run.signal(Signal::KILL);
    assert_eq!(run.finish().status, None);

    let finite = sandbox.read("job/topology.yaml").replace("follow: true", "follow: false");
    sandbox.write("job/topology.yaml", &finite);
    for _ in 0..2 {
        sandbox.cli(args).succeeds();
        assert!(published(&sandbox, "rows", "n").into_iter().eq(0..1200));
        let totals = published(&sandbox, "totals", "count");
        assert_eq!(totals.iter().skip_while(|total| **total < 400).collect::<Vec<_>>(), [&400; 3]);
    }
}
