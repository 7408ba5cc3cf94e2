//! The appending `file` sink: each record once, and where it has gone.

use std::io::Read;

use rustix::process::Signal;

use crate::harness::{Cluster, Sandbox, items, wait_until};

fn numbers(options: &str, path: &str, interval_ms: u32) -> String {
    format!(
        "name: job\nguarantee: exactly-once\n\
         config: {{ topology.checkpoint.interval.ms: {interval_ms} }}\n\
         spouts: [{{ id: in, kind: generator, with: {{ {options} }} }}]\n\
         bolts: [{{ id: out, kind: file, input: in, parallelism: 3, with: {{ path: {path} }} }}]\n"
    )
}

#[track_caller]
fn assert_each_once(text: &str, count: u64) {
    let number = |line: &str| line["{\"n\":".len()..line.len() - 1].parse::<u64>().expect(line);
    let mut numbers: Vec<_> = text.lines().map(number).collect();
    numbers.sort_unstable();
    assert!(numbers.iter().copied().eq(0..count), "{} lines for {count}", numbers.len());
}

#[test]
fn a_reader_that_tails_the_file_sees_each_record_once_through_kills() {
    let sandbox = Sandbox::new();
    sandbox.write("t.yaml", &numbers("count: 2000, rate: 1000", "out.jsonl", 50));
    let mut tail = std::fs::File::open(sandbox.write("out.jsonl", "")).unwrap();
    let mut seen = String::new();
    let args = ["run", "t.yaml", "--data-dir", "data"];
    for lines in [200, 600, 1000] {
        let run = sandbox.spawn(sandbox.command().args(args));
        wait_until("more is written", || {
            tail.read_to_string(&mut seen).unwrap();
            seen.lines().count() >= lines
        });
        run.signal(Signal::KILL);
        let _ = run.finish();
    }
    sandbox.cli(args).succeeds();
    tail.read_to_string(&mut seen).unwrap();
    assert_each_once(&seen, 2000);
    assert_eq!(seen, sandbox.read("out.jsonl"));
}

#[test]
fn batches_that_are_staged_on_disk_are_written_once_too() {
    let sandbox = Sandbox::new();
    let yaml =
        numbers("count: 400000", "out.jsonl", 600_000).replace("parallelism: 3", "parallelism: 2");
    sandbox.write("t.yaml", &yaml);
    let args = ["run", "t.yaml", "--data-dir", "data"];
    let staged = || sandbox.path(".out.jsonl.staged/job.out").read_dir().map_or(0, Iterator::count);
    let run = sandbox.spawn(sandbox.command().args(args));
    wait_until("lines are staged or written", || {
        staged() > 0 || !sandbox.read("out.jsonl").is_empty()
    });
    run.signal(Signal::KILL);
    let _ = run.finish();
    sandbox.cli(args).succeeds();
    assert_each_once(&sandbox.read("out.jsonl"), 400_000);
    assert_eq!(staged(), 0);
}

#[test]
fn a_run_that_keeps_no_checkpoint_does_not_wait_for_one_and_leaves_only_its_file() {
    let sandbox = Sandbox::new();
    sandbox.write("t.yaml", &numbers("rate: 100", "out/n.jsonl", 3_600_000));
    let run = sandbox.spawn(sandbox.command().args(["run", "t.yaml"]));
    wait_until("lines show", || sandbox.lines("out/n.jsonl").len() > 20);
    run.signal(Signal::INT);
    run.finish().succeeds();
    assert_eq!(sandbox.path("out").read_dir().unwrap().count(), 1);
}

#[test]
fn a_sink_that_moves_goes_on_and_status_names_each_place() {
    let cluster = Cluster::start(3);
    cluster.submit_yaml("job", &numbers("rate: 200", "out/n.jsonl", 50));
    let writes_here = || {
        let (node, ..) = cluster.worker_of("job", "out");
        let file = node.data_dir.join("output/job/out/n.jsonl").display().to_string();
        wait_until("the sink writes", || !cluster.lines(&file).is_empty());
        cluster.wait_for_status("job", &format!("node {}: {file}", node.address));
        (node, file)
    };
    let (first, first_file) = writes_here();
    cluster.cli(["drain", &first.address]).succeeds();
    wait_until("the sink moves", || cluster.worker_of("job", "out").0.address != first.address);
    let (second, second_file) = writes_here();
    assert_eq!(items(&cluster.topology("job")["outputs"]).len(), 2);
    cluster.cli(["deactivate", "job"]).succeeds();
    let both = || cluster.read(&first_file) + &cluster.read(&second_file);
    wait_until("no line is missing or repeated", || {
        let last = both().lines().filter_map(|it| it[5..].trim_end_matches('}').parse().ok()).max();
        last == Some(both().lines().count() - 1)
    });

    second.kill_host();
    let lost =
        format!("node {} does not answer, and may have output/job/out/n.jsonl", second.address);
    assert!(cluster.wait_for_status("job", &lost).contains(&first_file));
}

#[test]
fn validate_finds_a_path_that_the_sink_cannot_write_and_makes_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("folder/file", "");
    for (path, said) in [
        ("folder/file/out", "file is not a folder"),
        ("folder/file/deep/out", "file is not a folder"),
        ("folder/file, mode: parts", "file is not a folder"),
        ("folder", "folder is a folder"),
        ("folder/file", "out: ok"),
        ("new/out", "out: ok"),
    ] {
        sandbox.write("t.yaml", &numbers("count: 1", path, 1000));
        let output = sandbox.cli(["validate", "t.yaml", "--connect"]);
        assert!(output.stdout.contains(said), "{path}: {}", output.stdout);
        assert_eq!(output.status, Some(i32::from(said != "out: ok")), "{path}");
    }
    assert!(!sandbox.path("new").exists());
}
