//! A missing Kafka grant is named, by `validate --connect` and by a run.

use std::time::Duration;

use rdkafka::producer::Producer;
use storm_connectors::kind::{Identity, Kind, Place};
use storm_connectors::{KafkaSinkOptions, Sasl, SaslMechanism};
use storm_runtime::Guarantee::{self, AtLeastOnce, ExactlyOnce};
use storm_runtime::TopologyBuilder;
use storm_servers::{Operation, PASSWORD, Resource, wait_until};

use crate::kafka::{numbers, reading, topic};
use crate::kafka_refusals::emitting;

const PATIENCE: Duration = Duration::from_secs(60);

/// What `validate --connect` does for the component `out` of this topology.
pub fn check(kind: &dyn Kind, topology: &str, guarantee: Guarantee) -> Result<(), String> {
    kind.connect(&Place { inputs: &[], outputs: None }, ".".as_ref()).unwrap()?;
    kind.check_grants(&Identity { topology, component: "out", tasks: 1, guarantee }, ".".as_ref())
}

#[track_caller]
fn wait_for_refusal(kind: &dyn Kind, topology: &str, guarantee: Guarantee, grant: &str) {
    wait_until(grant, || check(kind, topology, guarantee).is_err_and(|why| why.contains(grant)));
}

#[track_caller]
fn assert_run_names(topology: TopologyBuilder, grant: &str) {
    let why = topology.run().unwrap_err().to_string();
    assert!(why.contains(grant) && !why.contains(PASSWORD), "{why}");
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn each_grant_that_a_spout_lacks_is_named() {
    let (kafka, mut options) = topic("guarded", 1);
    kafka.produce("guarded", numbers(0, 0..3));
    options.brokers = vec![format!("127.0.0.1:{}", kafka.guest_port)];
    options.sasl = Some(Sasl::new(SaslMechanism::Plain, "guest", PASSWORD));
    options.stop_at_end = true;
    kafka.grant("guest", Operation::Describe, Resource::Topic, "guarded");
    for (resource, kind) in [(Resource::Group, "group"), (Resource::Topic, "topic")] {
        let grant = format!("Read grant on the {kind} \"guarded\"");
        wait_for_refusal(&options, "guarded", AtLeastOnce, &grant);
        assert_run_names(reading(&options, 1, AtLeastOnce), &grant);
        kafka.grant("guest", Operation::Read, resource, "guarded");
    }
    wait_until("it passes", || check(&options, "guarded", AtLeastOnce).is_ok());
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn each_grant_that_a_sink_lacks_is_named_and_trying_them_changes_nothing() {
    let (kafka, _) = topic("granted", 1);
    let mut options = KafkaSinkOptions::new(format!("127.0.0.1:{}", kafka.guest_port), "granted");
    options.sasl = Some(Sasl::new(SaslMechanism::Plain, "stranger", PASSWORD));
    kafka.grant("stranger", Operation::Describe, Resource::Topic, "granted");
    for (guarantee, operation, resource, name, grant) in [
        (AtLeastOnce, Operation::Write, Resource::Topic, "granted", "Write grant on the topic"),
        (
            ExactlyOnce,
            Operation::Write,
            Resource::TransactionalId,
            "granted-out-0",
            "Write grant on the transactional id",
        ),
        (ExactlyOnce, Operation::Read, Resource::Group, "granted-out-0", "Read grant on the group"),
        (ExactlyOnce, Operation::Read, Resource::Topic, "granted", "Read grant on the topic"),
    ] {
        let grant = format!("{grant} {name:?}");
        wait_for_refusal(&options, "granted", guarantee, &grant);
        let mut topology = emitting("granted", guarantee, &[[None, None]]);
        options.add_to(&mut topology, "out").unwrap().global_grouping("rows");
        assert_run_names(topology, &grant);
        kafka.grant("stranger", operation, resource, name);
    }

    let running = kafka.producer(&[("transactional.id", "granted-out-0")]);
    running.init_transactions(PATIENCE).and_then(|()| running.begin_transaction()).unwrap();
    kafka.produce_with(&running, "granted", numbers(0, 0..1));
    wait_until("it passes", || check(&options, "granted", ExactlyOnce).is_ok());
    running.commit_transaction(PATIENCE).unwrap();
    wait_until("the record shows", || !kafka.read("granted").is_empty());
    assert_eq!(kafka.read("granted"), [[None, Some("0".into())]]);
    assert_eq!(kafka.committed("granted-out-0", "granted", 1), [-1]);
}
