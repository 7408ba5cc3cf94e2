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
