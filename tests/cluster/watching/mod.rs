//! What a running topology shows of itself: the graph, charts, taps, logs and Prometheus's metrics.

pub mod figures;
pub mod metrics;
pub mod tap;

use std::io::Write;

use serde_json::Value;

use crate::harness::{Cluster, items, wait_until};

/// Two nodes with a slot each, and a third that runs nothing and has to ask them.
fn three_nodes() -> Cluster {
    let mut cluster = Cluster::empty();
    for slots in ["1", "1", "0"] {
        cluster.add_node(&["--slots", slots]).spawn();
    }
    cluster.nodes.iter().for_each(|node| node.wait_until_ready());
    cluster
}

/// Follows the sandbox's `in.txt`. The last id needs encoding in a URL, and escaping in a label.
const FOLLOWER: &str = r#"
config: { topology.workers: 2 }
spouts: [{ id: lines, kind: file, with: { path: $SANDBOX/in.txt, follow: true, resume: false } }]
bolts:
  - { id: split, kind: split, parallelism: 2, input: lines, with: { field: line } }
  - { id: 'é "sink" ?', kind: file, input: split, with: { path: /dev/null } }
"#;
const SINK: &str = r#"é "sink" ?"#;

/// Returns once `job` has taken a first line of two words through.
#[track_caller]
fn start_follower(cluster: &Cluster) {
    cluster.write("in.txt", "first line\n");
    cluster.submit_yaml("job", FOLLOWER);
    wait_until("the first line is acked", || cluster.acked("job") > 0);
}

fn append(cluster: &Cluster, text: &str) {
    let mut file = std::fs::File::options().append(true).open(cluster.path("in.txt")).unwrap();
    file.write_all(text.as_bytes()).unwrap();
}

fn sum(rows: &Value, field: &str) -> f64 {
    items(rows).iter().filter_map(|row| row[field].as_f64()).sum()
}
