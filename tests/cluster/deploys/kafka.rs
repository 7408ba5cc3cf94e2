//! Rollbacks and copies, where offsets and receipts in Kafka have gone on meanwhile.

use storm_servers::Kafka;

use crate::harness::{Cluster, items, wait_until};

const RELAY: &str = "\
name: job
guarantee: exactly-once
config: { topology.checkpoint.interval.ms: 100 }
spouts: [{ id: in, kind: kafka, with: { brokers: 'BROKER', topics: [deploys-in], format: json }, outputs: [n] }]
bolts:
  - { id: keep, kind: filter, input: in, with: { when: WHEN } }
  - id: out
    kind: kafka
    input: keep
    with: { brokers: 'BROKER', topic: deploys-out, value: n, transactional_id: deploys }
";

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn a_rollback_skips_no_record_and_a_copy_has_transactions_of_its_own() {
    let cluster = Cluster::start(1);
    let kafka = Kafka::new();
    kafka.create_topic("deploys-in", 1, &[]);
    kafka.create_topic("deploys-out", 1, &[]);
    let apply = |when: &str, flags: &[&str]| {
        cluster.write("t.yaml", &RELAY.replace("BROKER", &kafka.address()).replace("WHEN", when));
        cluster.cli([&["apply", "t.yaml"], flags].concat()).succeeds();
    };
    let produce = |partition: i32, n: u32| {
        kafka.produce("deploys-in", [(partition, format!("{{\"n\": {n}}}"))]);
    };
    let expect = |expected: &str| {
        wait_until(&format!("the topic has {expected}"), || {
            let mut values =
                Vec::from_iter(kafka.read("deploys-out").into_iter().flat_map(|[_, n]| n));
            values.sort();
            values.join(" ") == expected
        });
    };
    produce(0, 1);
    apply("n > 0", &[]);
    expect("1");

    // The bad version also reads, and commits, a partition that the good one never knew.
    apply("n > 4", &[]);
    kafka.add_partitions("deploys-in", 2);
    [(0, 2), (1, 3), (1, 5)].into_iter().for_each(|(partition, n)| produce(partition, n));
    expect("1 5");
    wait_until("the group has gone on", || kafka.committed("job-in", "deploys-in", 2) == [2, 2]);
    cluster.cli(["rollback", "job"]).succeeds();
    expect("1 2 3 5 5");

    cluster.cli(["savepoint", "job", "job.tar"]).succeeds();
    cluster.cli(["submit", "--from", "job.tar", "--name", "copy"]).succeeds();
    apply("n > 1", &["--name", "copy"]);
    produce(0, 6);
    expect("1 2 3 5 5 6 6");
    let page = cluster.topology("copy");
    let copy = page["configuration"]["topology.copy.id"].as_str().unwrap();
    assert!(kafka.committed(&format!("deploys-{copy}-0"), "deploys-out", 1)[0] > 0);
    produce(0, 7);
    expect("1 2 3 5 5 6 6 7 7");
    assert_eq!(
        (items(&page["errors"]), items(&cluster.topology("job")["errors"])),
        (&[][..], &[][..])
    );
}
