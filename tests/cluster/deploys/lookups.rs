//! One key's state, from whichever worker has it.

use serde_json::{Value, json};

use crate::harness::{Cluster, wait_until};

const KEYED: &str = "
config: { topology.workers: 2 }
spouts:
  - { id: in, kind: file, with: { path: $SANDBOX/in.jsonl, format: jsonl, follow: true }, outputs: [word, n] }
bolts:
  - { id: words, kind: count, input: in, parallelism: 4, with: { by: [word], every: 1h } }
  - { id: pairs, kind: count, input: in, parallelism: 3, with: { by: [n, word] } }
  - { id: all, kind: count, input: in, with: { by: [] } }
";

const ODD_WORDS: [&str; 6] = ["a/b?c=d&key=e#%2F", "", "--json", "é 🌩\n", "1.0", "\u{1b}[2J"];

#[test]
fn any_node_shows_the_state_of_any_key() {
    let cluster = Cluster::start(2);
    let words = Vec::from_iter((0..12).map(|n| format!("w{n}")).chain(ODD_WORDS.map(String::from)));
    let row = |word: &String| format!("{}\n", json!({ "word": word, "n": -5 }));
    let rows = words.iter().enumerate().map(|(at, word)| row(word).repeat(at + 1));
    cluster.write("in.jsonl", &rows.collect::<String>());
    cluster.submit_yaml("job", KEYED);
    let state = |component: &str, key: &[&str]| -> Value {
        cluster.cli([&["state", "--json", "job", component, "--"], key].concat()).json()
    };

    let mut tasks = std::collections::BTreeSet::new();
    for (at, word) in words.iter().enumerate().rev() {
        wait_until(&format!("{word:?} is counted"), || {
            let found = state("words", &[word]);
            tasks.insert(found["task"].as_u64());
            found["state"] == json!({ "count": at + 1 })
        });
    }
    assert_eq!(tasks.len(), 4);
    wait_until("all is counted", || state("all", &[])["state"]["count"] == 171);
    wait_until("the pair is counted", || {
        cluster.cli(["state", "job", "pairs", "-5", "w2"]).succeeds() == "count: 3\n"
    });
    let over_rest = cluster.nodes[1].get("topology/job/component/words/state?key=w1");
    assert_eq!(
        (&over_rest["keyFields"], &over_rest["state"]["count"]),
        (&json!(["word"]), &json!(2))
    );

    assert_eq!(state("words", &["absent"])["state"], Value::Null);
    cluster.cli(["state", "job", "words", "absent"]).fails(0, "no state for this key");
    cluster.cli(["state", "job", "pairs", "w2"]).fails(2, "one value for each field");
    cluster.cli(["state", "job", "in", "w2"]).fails(2, "keeps no state by key");
    cluster.cli(["state", "job", "word", "w2"]).fails(1, "`words`");
}

const BUILT_INS: &str = "
config: { db.password: tiger-lily-9 }
spouts:
  - { id: a, kind: file, with: { path: $SANDBOX/a.jsonl, format: jsonl, follow: true }, outputs: [id, at, net, note] }
  - { id: b, kind: file, with: { path: $SANDBOX/b.jsonl, format: jsonl, follow: true }, outputs: [id, at] }
bolts:
  - { id: hours, kind: window, input: a, with: { by: [id], time: at, size: 1h, slide: 30m, aggregates: { revenue: sum(net), n: count } } }
  - { id: pairs, kind: join, input: [a, b], with: { left: a, by: [id], within: 10m, time: at } }
  - { id: first, kind: dedupe, input: a, with: { expiry: 2h, by: [id] } }
  - { id: high, kind: alert, input: a, with: { when: net > 1, by: [id] } }
";

#[test]
fn built_ins_show_their_state_in_their_own_terms_and_no_password() {
    let cluster = Cluster::start(1);
    let row = |net| {
        format!(
            r#"{{"id": 1, "at": "2026-03-01T00:10:00Z", "net": {net}, "note": "tiger-lily-9"}}"#
        )
    };
    cluster.write("a.jsonl", &format!("{}\n{}\n", row(2), row(3)));
    cluster.write("b.jsonl", "");
    cluster.submit_yaml("job", BUILT_INS);
    let shows = |component: &str, texts: &[&str]| {
        wait_until(&format!("{component} shows {texts:?}"), || {
            let shown = cluster.cli(["state", "job", component, "1"]).succeeds();
            cluster.write("shown.log", &shown);
            texts.iter().all(|text| shown.contains(text))
        });
    };
    let window =
        |end| format!(r#"  {{"results":{{"n":2,"revenue":5}},"tuples":2,"window_end":"{end}"#);
    shows("hours", &["windows:\n", &window("2026-03-01T00:30:00"), &window("2026-03-01T01:00:00")]);
    shows("pairs", &["left:\n", r#""id":1,"net":3,"note":"***"}"#, "right: []\n"]);
    shows("first", &["expires: \"2"]);
    shows("high", &["firing: true\n"]);
}
