//! The REST API of real nodes: its shapes, its numbers and its refusals.

mod contract;
pub mod diagnosis;
pub mod refusals;
mod schema;

use serde_json::Value;

use crate::harness::{Cluster, items, wait_until};

const LINES: u64 = 50;

/// Its bolt's id needs encoding in a URL.
const WORD_COUNT: &str = "
config: { topology.workers: 3, my.key: [1, two] }
spouts: [{ id: lines, kind: file, with: { path: in.txt, resume: false } }]
bolts:
  - { id: split é?, kind: split, parallelism: 2, numTasks: 4, input: lines, with: { field: line } }
  - { id: count, kind: count, parallelism: 2, input: split é?, with: { by: [word] } }
";
const SPLIT: &str = "split%20%C3%A9%3F";

/// Runs `job` over lines of three words, until all of them are counted.
#[track_caller]
fn count_words(cluster: &Cluster) {
    cluster.write("job/resources/in.txt", &"one two three\n".repeat(LINES as usize));
    cluster.submit_yaml("job", WORD_COUNT);
    wait_until("every word is counted", || {
        let page = cluster.topology("job");
        let executed = items(&page["bolts"]).iter().filter_map(|bolt| bolt["acked"].as_u64());
        page["spouts"][0]["acked"] == LINES && executed.sum::<u64>() == LINES * 4
    });
}

#[track_caller]
fn row<'a>(rows: &'a Value, key: &str, value: &str) -> &'a Value {
    let found = items(rows).iter().find(|row| row[key] == value);
    found.unwrap_or_else(|| panic!("no {key} is {value} in {rows}"))
}
