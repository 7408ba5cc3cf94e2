//! The whole system at its first job.

use std::collections::BTreeMap;

use crate::harness::{Cluster, items, wait_until};

const LINES: u64 = 20_000;
const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/wordcount/topology.yaml");

/// Common and rare words, in lines of any length, the empty one included.
fn text() -> String {
    let mut random = fastrand::Rng::with_seed(2);
    let mut text = String::new();
    for _ in 0..LINES {
        for _ in 0..random.usize(..12) {
            let rarity = random.u32(1..5000);
            let stem = ["the", "Straße", "词", "\"so\","][random.usize(..4)];
            text +=
                &format!("{stem}{}{}", random.u32(..rarity), [" ", "  ", "\t"][random.usize(..3)]);
        }
        text.push('\n');
    }
    text
}

/// The last total of each word, on whichever node the sink ran.
fn totals(cluster: &Cluster) -> BTreeMap<String, u64> {
    let files = (0..3).map(|node| format!("node{node}/output/wordcount/counts.jsonl"));
    let rows = files.flat_map(|file| cluster.json_lines(&file));
    rows.map(|row| (row["word"].as_str().unwrap().into(), row["count"].as_u64().unwrap())).collect()
}

#[test]
fn three_nodes_started_at_once_count_every_word_and_ack_every_line() {
    let mut cluster = Cluster::empty();
    let text = text();
    cluster.write("texts/book.txt", &text);
    let mut expected = BTreeMap::new();
    text.split_whitespace().for_each(|word| *expected.entry(word.to_owned()).or_default() += 1);

    // As when the lines are pasted into a shell: nothing waits for anything.
    (0..3).for_each(|_| cluster.add_node(&[]).spawn());
    let last = &cluster.nodes[2].address;
    let id = cluster.cli(["submit", EXAMPLE, "--resources", "texts", "--cluster", last]).succeeds();
    assert!(id.starts_with("wordcount-"), "{id}");

    wait_until("every line is acked", || cluster.acked("wordcount") == LINES);
    wait_until("the totals are right", || totals(&cluster) == expected);
    for node in &cluster.nodes {
        assert_eq!(node.workers().len(), 1);
        let page = node.get("topology/wordcount");
        assert_eq!(
            (&page["spouts"][0]["emitted"], &page["spouts"][0]["failed"]),
            (&LINES.into(), &0.into())
        );
        assert!(items(&page["workers"]).iter().all(|worker| worker["restarts"] == 0));
    }

    let list = cluster.cli(["list"]).succeeds();
    let row: Vec<&str> = list.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(row[..4], ["wordcount", "ACTIVE", "7", "3"]);
    assert_eq!(row[5], id.trim());
    let nodes = cluster.cli(["nodes"]).succeeds();
    assert_eq!(
        (nodes.matches(" 1/4 ").count(), nodes.matches("leader").count()),
        (3, 1),
        "{nodes}"
    );
    assert!(cluster.cli(["status", "wordcount"]).succeeds().contains("3 of 3 workers running"));

    cluster.cli(["kill", "wordcount", "-w", "0", "--block"]).succeeds();
    assert_eq!(cluster.workers(), []);
    assert_eq!(cluster.cli(["list", "--json"]).json()["topologies"], serde_json::json!([]));
    assert!(totals(&cluster) == expected);
}
