//! Storm's Streams API.

use crate::harness::{Cluster, wait_until};

#[test]
#[ignore = "needs .ci/java"]
fn pairs_and_tuples_cross_workers_with_no_registration() {
    let cluster = Cluster::start(1);
    cluster.jar("streams.Sums", &[cluster.root().to_str().unwrap()]).succeeds();
    wait_until("every number is acked", || !cluster.journal("done").is_empty());
    for key in 0..10 {
        let sums = cluster.journal(&format!("sum key-{key} "));
        assert_eq!(sums.last(), Some(&(450 + 10 * key).to_string()));
    }
}
