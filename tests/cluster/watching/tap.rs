//! Taps, over REST and from the command line.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{SINK, append, start_follower, three_nodes};
use crate::harness::{Cluster, Node, items, wait_for, wait_until};

pub fn every_tuple_that_passes_a_tap_is_shown_or_counted_whichever_node_is_asked() {
    let cluster = three_nodes();
    start_follower(&cluster);
    for (direction, passing) in [("out", 1500), ("in", 500)] {
        let mut cursor = String::new();
        let mut nodes = cluster.nodes.iter().cycle();
        let mut tuples = Vec::<Value>::new();
        let mut dropped = 0;
        let mut read = || {
            let query = format!("direction={direction}&rate=20&cursor={cursor}");
            let node = nodes.next().unwrap();
            let reply = node.get(&format!("topology/job/component/split/tap?{query}"));
            cursor = reply["cursor"].as_str().unwrap_or(&cursor).to_owned();
            tuples.extend_from_slice(items(&reply["tuples"]));
            dropped += reply["dropped"].as_u64().unwrap_or(0);
            (tuples.clone(), dropped)
        };
        // Until both executors have the tap, one may pass a tuple uncounted.
        wait_until("both tasks are sampled", || {
            append(&cluster, "warm\n");
            let (tuples, _) = read();
            tuples.iter().any(|tuple| tuple["task"] != tuples[0]["task"])
        });
        let written = cluster.lines("in.txt").len() as u64;
        wait_until("those lines are through", || {
            read();
            cluster.acked("job") == written
        });
        let mut before = (0, 0);
        let mut changed = Instant::now();
        wait_until("the tap is quiet", || {
            let (tuples, dropped) = read();
            let now = (tuples.len(), dropped);
            if std::mem::replace(&mut before, now) != now {
                changed = Instant::now();
            }
            changed.elapsed() > Duration::from_secs(3)
        });

        append(&cluster, &"one two three\n".repeat(500));
        let tuples = wait_for("all are accounted for", || {
            let (mut tuples, dropped) = read();
            let tuples = tuples.split_off(before.0);
            (tuples.len() as u64 + dropped - before.1 == passing).then_some(tuples)
        });
        assert!((1..250).contains(&tuples.len()), "a sample of {}", tuples.len());
        let (source, field, values) = match direction {
            "out" => ("split", "word", vec!["one", "two", "three"]),
            _ => ("lines", "line", vec!["one two three"]),
        };
        for tuple in tuples {
            let about = ["direction", "source", "stream", "fields"].map(|it| &tuple[it]);
            assert_eq!(json!(about), json!([direction, source, "default", [field]]));
            assert!(values.iter().any(|it| tuple["values"] == json!([it])), "{tuple}");
        }
    }
}

pub fn the_command_outlasts_a_worker_and_a_node_and_ends_cleanly() {
    let cluster = three_nodes();
    start_follower(&cluster);
    for (args, status, cause) in [
        (&["jbo", "split"][..], 1, "no topology `jbo`; did you mean `job`?"),
        (&["job", "spilt"], 1, "no component `spilt`; did you mean `split`?"),
        (&["job", "lines", "--in"], 2, "`lines` is a spout"),
        (&["job", "split", "-s", "__error"], 2, "did you mean `__errors`?"),
        (&["job", "split", "--rate", "1001"], 2, "1..=1000"),
    ] {
        cluster.cli(["tap"].iter().chain(args)).fails(status, cause);
    }

    let tap = |args: &[&str]| cluster.spawn(cluster.command().args(["tap", "job"]).args(args));
    let text = tap(&["split"]);
    let json = tap(&[SINK, "--json"]);
    let few = tap(&["lines", "-n", "2"]);
    let mut piped = cluster.command();
    piped.args(["tap", "job", "lines"]).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut piped = piped.spawn().unwrap();
    let mut pipe = BufReader::new(piped.stdout.take().unwrap());
    let head = std::thread::spawn(move || pipe.read_line(&mut String::new()).unwrap());
    let show = |word: &str| {
        wait_until(&format!("both taps show {word}"), || {
            append(&cluster, &format!("{word}\n"));
            text.stdout().contains(&format!(" default: word=\"{word}\"\n"))
                && json.stdout().contains(word)
        });
    };
    show("\u{e9}arly");
    wait_until("the short taps have their tuples", || {
        append(&cluster, "more\n");
        head.is_finished() && few.stdout().lines().count() >= 2
    });
    assert!(wait_for("it ends with its pipe", || piped.try_wait().unwrap()).success());
    assert_eq!(few.finish().succeeds().lines().count(), 2);

    // The commands ask the first node, and go on to the second.
    cluster.workers().iter().for_each(|worker| worker.kill());
    cluster.nodes[0].stop(Signal::KILL);
    cluster.nodes[0].start();
    show("late");

    text.signal(Signal::INT);
    text.finish().fails(0, " tuples shown, and ");
    cluster.cli(["kill", "job", "-w", "0"]).succeeds();
    let printed = json.finish();
    assert!(printed.stderr.contains("there is no topology"), "{}", printed.stderr);
    for line in printed.succeeds().lines() {
        let tuple: Value = serde_json::from_str(line).unwrap();
        assert_eq!((&tuple["direction"], &tuple["fields"]), (&json!("in"), &json!(["word"])));
    }
}

/// The secret is of a component in one worker, and travels in tuples to another.
const INDISCREET: &str = r#"
config: { topology.workers: 2 }
spouts: [{ id: numbers, kind: generator, placement: { side: a }, with: { rate: 50 } }]
bolts:
  - id: sign
    kind: map
    input: numbers
    placement: { side: a }
    with: { keep: [], set: { key: '"key ${secret:KEY}"', keys: '["${secret:KEY}"]' } }
  - { id: sink, kind: file, placement: { side: b }, with: { path: $SANDBOX/out.jsonl } }
streams:
  - { from: sign, to: sink, grouping: { type: FIELDS, args: [key] } }
"#;

pub fn a_tap_needs_the_full_token_masks_secrets_and_is_one_of_a_limited_number() {
    let mut cluster = Cluster::with_token();
    cluster.cli(["token", "reader", "--read-only-for", "token"]).succeeds();
    cluster.write("vault/KEY", "Zq7vTangerine41x");
    for side in ["side=a", "side=b"] {
        cluster.add_node(&["--secrets-dir", "vault", "--label", side]).spawn();
    }
    cluster.nodes.iter().for_each(Node::wait_until_ready);
    cluster.submit_yaml("job", INDISCREET);

    cluster.cli(["tap", "job", "sign", "--token-file", "reader"]).fails(1, "read-only");
    for component in ["sign", "sink"] {
        let tuple = cluster.cli(["tap", "job", component, "-n", "1", "--json"]).json();
        assert_eq!(tuple["values"], json!(["key ***", ["***"]]));
    }
    let hot = wait_for("a key is hot", || {
        cluster.get("topology/job/component/sink")["hotKeys"].get(0).cloned()
    });
    assert_eq!(hot["key"], "key ***");
    assert!(cluster.read("out.jsonl").contains("key Zq7vTangerine41x"));

    let status = |query: String| {
        let path = format!("/api/v1/topology/job/component/sink/tap?{query}");
        cluster.nodes[0].request(Method::GET, &path).send().unwrap().status()
    };
    for query in ["cursor=x", "rate=0", "direction=up", "stream=none", "leaseMs=10001"] {
        assert_eq!(status(query.into()), 400, "{query}");
    }
    assert!((1..1000).any(|rate| status(format!("cursor=1&rate={rate}")) == 429));
}
