//! What `update` and `run --data-dir` make of a topology that has changed.

use super::last;
use crate::harness::{Cluster, Output, Sandbox, items, wait_until};

const COUNT: &str = "\
name: job
spouts: [{ id: in, kind: file, with: { path: $SANDBOX/in.txt } }]
bolts:
  - { id: count, kind: count, input: in, with: { by: [], every: 10ms } }
  - { id: out, kind: file, input: count, with: { path: $SANDBOX/out.jsonl } }
";

const KEYED: &str = "\
name: job
spouts:
  - { id: a, kind: file, with: { path: in.jsonl, format: jsonl }, outputs: [key, at, paid, net, gross] }
  - { id: b, kind: file, with: { path: in.jsonl, format: jsonl }, outputs: [key, at, paid] }
bolts:
  - { id: hours, kind: window, input: a, with: { by: [key], time: at, size: 1h, aggregates: { revenue: sum(net), n: count } } }
  - { id: hundreds, kind: window, input: a, with: { count: 100, aggregates: { most: max(net) } } }
  - { id: visits, kind: window, input: a, with: { gap: 5m, aggregates: { large: count(net > 5) } } }
  - { id: pairs, kind: join, input: [a, b], with: { left: a, by: [key], within: 10m, time: at } }
  - { id: first, kind: dedupe, input: a, with: { expiry: 2h, by: [key] } }
  - { id: high, kind: alert, input: a, with: { when: gross > 1 } }
  - { id: out, kind: file, input: hours, with: { path: out.jsonl } }
";

#[track_caller]
fn run(sandbox: &Sandbox, yaml: &str, flags: &[&str]) -> Output {
    sandbox.write("t.yaml", yaml);
    sandbox.cli([&["run", "t.yaml", "--data-dir", "data"], flags].concat())
}

fn renamed(yaml: &str) -> String {
    yaml.replace("id: count", "id: tally").replace("input: count", "input: tally")
}

#[test]
fn a_run_refuses_each_change_that_would_misread_its_state_and_takes_the_others() {
    let sandbox = Sandbox::new();
    let row = |net| format!("{{\"key\":1,\"at\":{net},\"paid\":0,\"net\":{net},\"gross\":9}}\n");
    sandbox.write("in.jsonl", &row(1));
    run(&sandbox, KEYED, &[]).succeeds();
    for (old, new, id) in [
        ("size: 1h", "size: 2h", "hours"),
        ("size: 1h", "size: 1h, slide: 30m", "hours"),
        ("size: 1h", "gap: 1h", "hours"),
        ("size: 1h", "size: 1h, timezone: Asia/Kolkata", "hours"),
        ("time: at, size", "time: paid, size", "hours"),
        ("time: at, size", "size", "hours"),
        ("by: [key], time: at, size", "time: at, size", "hours"),
        ("sum(net)", "sum(gross)", "hours"),
        ("sum(net)", "min(net)", "hours"),
        ("revenue: sum(net)", "takings: sum(gross)", "hours"),
        ("revenue: sum(net), ", "", "hours/aggregates.revenue"),
        (
            "jsonl }, outputs: [key, at, paid, net",
            "jsonl, types: { key: decimal } }, outputs: [key, at, paid, net",
            "first",
        ),
        (
            "jsonl }, outputs: [key, at, paid] }",
            "jsonl, types: { key: integer } }, outputs: [key, at, paid] }",
            "pairs",
        ),
        ("count: 100", "size: 1h", "hundreds"),
        ("count: 100", "count: 50", "hundreds"),
        ("count: 100", "count: 100, slide_count: 10", "hundreds"),
        ("gap: 5m", "gap: 6m", "visits"),
        ("net > 5", "net >= 5", "visits"),
        ("left: a", "left: b", "pairs"),
        ("within: 10m", "within: 20m", "pairs"),
        ("within: 10m", "size: 10m", "pairs"),
        ("10m, time: at", "10m", "pairs"),
        ("10m, time: at", "10m, time: at, right_time: paid", "pairs"),
        ("2h, by: [key]", "2h, by: [net]", "first"),
        ("dedupe, input: a, with: { expiry: 2h,", "count, input: a, with: {", "first"),
        ("gross > 1", "net > 1", "high"),
        ("gross > 1", "gross > 1, until: net < 0", "high"),
        ("id: high", "id: higher", "high"),
        (
            "jsonl }, outputs: [key, at, paid] }",
            "jsonl, resume: false }, outputs: [key, at, paid] }",
            "b",
        ),
    ] {
        assert!(KEYED.contains(old), "{old}");
        run(&sandbox, &KEYED.replace(old, new), &[]).fails(1, &format!("`--drop-state {id}`"));
    }

    let harmless = [
        ("size: 1h", "size: 60m, slide: 3600s, lateness: 1m, timezone: UTC"),
        ("revenue: sum(net), n: count", "takings: SUM( net )"),
        ("most: max(net)", "most: max(net), least: min(net)"),
        ("kind: join", "parallelism: 3, kind: join"),
        ("expiry: 2h", "expiry: 3h"),
        ("gross > 1", "gross>1, after: 2"),
        ("id: out", "id: renamed"),
        ("name: job", "name: job\nguarantee: exactly-once"),
    ];
    let changed = harmless.iter().fold(KEYED.to_owned(), |yaml, (old, new)| yaml.replace(old, new));
    sandbox.write("in.jsonl", &(row(1) + &row(2)));
    run(&sandbox, &changed, &["--drop-state", "hours/aggregates.n"]).succeeds();
    assert_eq!(last(&sandbox, "takings"), Some(3));
}

#[test]
fn a_run_drops_state_on_request_and_only_then() {
    let sandbox = Sandbox::new();
    let count_after = |lines: usize, yaml: &str, flags: &[&str]| {
        sandbox.write("in.txt", &"line\n".repeat(lines));
        run(&sandbox, yaml, flags).succeeds();
        last(&sandbox, "count").unwrap()
    };
    assert_eq!(count_after(5, COUNT, &[]), 5);
    run(&sandbox, &renamed(COUNT), &[]).fails(1, "state `totals` of `count` would be lost");
    run(&sandbox, COUNT, &["--drop-state", "cuont"]).fails(1, "did you mean `count`?");
    assert_eq!(count_after(6, COUNT, &[]), 6);
    assert_eq!(count_after(8, COUNT, &["--drop-state", "count"]), 2);
    assert_eq!(count_after(9, COUNT, &[]), 3);
    assert_eq!(count_after(10, &renamed(COUNT), &["--drop-state", "count"]), 1);

    let stateless =
        "name: job\nspouts: [{ id: in, kind: file, with: { path: in.txt, resume: false } }]";
    run(&sandbox, stateless, &["--drop-state", "tally"]).fails(1, "the position of `in`");
    run(&sandbox, stateless, &["--drop-state", "tally", "--drop-state", "in"]).succeeds();
    assert_eq!(count_after(10, COUNT, &[]), 10);
}

#[test]
fn a_running_count_goes_on_in_a_resumed_run_with_more_tasks() {
    let sandbox = Sandbox::new();
    let yaml = COUNT
        .replace("count, input: in, with: { by: [], every: 10ms }", "running-count, input: in");
    sandbox.write("in.txt", &"word\n".repeat(3));
    run(&sandbox, &yaml, &[]).succeeds();
    sandbox.write("in.txt", &"word\n".repeat(6));
    run(&sandbox, &yaml.replace("input: in", "input: in, parallelism: 3"), &[]).succeeds();
    let lines = sandbox.json_lines("out.jsonl");
    assert_eq!(Vec::from_iter(lines.iter().map(|line| &line["count"])), [1, 2, 3, 4, 5, 6]);
}

#[test]
fn a_running_count_takes_a_number_as_its_key() {
    let sandbox = Sandbox::new();
    let yaml = COUNT
        .replace("in.txt }", "in.txt, format: jsonl }, outputs: [key]")
        .replace("count, input: in, with: { by: [], every: 10ms }", "running-count, input: in");
    sandbox.write("in.txt", &"{\"key\":7}\n".repeat(2));
    run(&sandbox, &yaml, &[]).succeeds();
    assert_eq!(last(&sandbox, "word"), Some(7));
    assert_eq!(last(&sandbox, "count"), Some(2));
}

#[test]
fn an_update_drops_state_on_request_and_only_once() {
    let cluster = Cluster::start(1);
    let yaml = COUNT.replace("in.txt", "in.txt, follow: true");
    let counts_to = |lines: usize, count| {
        let file = std::fs::File::options().append(true).create(true).open(cluster.path("in.txt"));
        std::io::Write::write_all(&mut file.unwrap(), "line\n".repeat(lines).as_bytes()).unwrap();
        wait_until("the total is right", || last(&cluster, "count") == Some(count));
    };
    let update = |yaml: &str, flags: &[&str]| {
        cluster.write("job/topology.yaml", yaml);
        cluster.cli([&["update", "job/topology.yaml"], flags].concat())
    };
    cluster.submit_yaml("job", &format!("{yaml}guarantee: at-least-once"));
    counts_to(5, 5);
    update(&renamed(&yaml), &[]).fails(1, "`--drop-state count`");
    let dry_run = update(&renamed(&yaml), &["--dry-run"]);
    assert!(dry_run.stdout.contains("refused  state `totals` of `count`"), "{}", dry_run.stdout);
    dry_run.fails(1, "would be refused");
    let post = |query: &str| {
        let route = format!("topology/job/update{query}");
        cluster.nodes[0].post(&route, "application/yaml", cluster.read("job/topology.yaml"))
    };
    assert_eq!(post("").0, 409);
    assert!(items(&post("?dryRun&dropState=count").1["refused"]).is_empty());

    let exact = format!("{yaml}guarantee: exactly-once");
    update(&exact, &[]).succeeds();
    counts_to(1, 6);
    update(&exact.replace("id: out", "id: sink"), &["--drop-state", "count"]).succeeds();
    counts_to(2, 2);
    cluster.wait_for_workers(1)[0].kill();
    counts_to(1, 3);
}
