//! Names the grant that a user lacks, and tries each grant for `validate --connect`.
//!
//! A trial must change nothing, since the topology may be running. A broker checks a request's
//! grants before its contents, so each trial is a request that is refused either way: for the
//! missing grant, or else for a fault that the trial has put in it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::Producer;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use storm_runtime::Guarantee;

use super::access::Access;
use super::client::{Listener, classify, consumer, poll_listener};
use super::committer::Committer;
use super::limits::LimitsCache;
use super::records::Record;
use super::triage::Stop;
use super::writer::{DEFAULTS, Writer};
use super::{KafkaSinkOptions, KafkaSpoutOptions};
use crate::kind::Identity;
use crate::service::{self, ServiceError};

/// How long a trial may take. A new cluster first has to make its internal topics.
const TRIAL_TIME: Duration = Duration::from_secs(6);
const DENIED: &str = "not authorized";

pub fn denied(operation: &str, kind: &str, name: &str) -> ServiceError {
    ServiceError::refused(format!(
        "{DENIED}: the user needs the {operation} grant on the {kind} {name:?}"
    ))
}

/// Takes an error for an outage unless a grant is missing, since a broker that is going down or
/// coming up can look like any other refusal.
pub fn unless_denied(failure: ServiceError) -> ServiceError {
    ServiceError { refused: failure.refused && failure.cause.contains(DENIED), ..failure }
}

/// Judges the failure of a request about a group's offsets in a topic, or about the transactions of
/// the id that has the group's name.
pub fn classify_group_error(error: KafkaError, topic: &str, group: &str) -> ServiceError {
    let code = match &error {
        KafkaError::Transaction(told) => Some(told.code()),
        other => other.rdkafka_error_code(),
    };
    match code {
        Some(Code::TopicAuthorizationFailed) => denied("Read", "topic", topic),
        Some(Code::GroupAuthorizationFailed) => denied("Read", "group", group),
        Some(Code::TransactionalIdAuthorizationFailed) => {
            denied("Write", "transactional id", group)
        }
        _ => unless_denied(classify(error)),
    }
}

type Trial = Box<dyn FnOnce(ClientConfig) -> Result<(), ServiceError> + Send>;

pub fn check_spout(
    options: &KafkaSpoutOptions,
    identity: &Identity<'_>,
    resources: &Path,
) -> Result<(), String> {
    let Some(group) = options.group_of(identity.topology, identity.component, identity.guarantee)
    else {
        return Ok(());
    };
    let trials = options.topics.iter().map(|topic| try_commit(topic.clone(), group.clone()));
    run(options.access(), resources, trials.collect())
}

pub fn check_sink(
    options: &KafkaSinkOptions,
    identity: &Identity<'_>,
    resources: &Path,
) -> Result<(), String> {
    let mut trials = vec![try_write(options.topic.clone()), try_limits(options.clone())];
    if identity.guarantee == Guarantee::ExactlyOnce {
        // A grant for the first and the last task is most likely one for all.
        for task in std::collections::BTreeSet::from([0, identity.tasks.saturating_sub(1)]) {
            let id = format!("{}-{task}", options.id_prefix(identity.topology, identity.component));
            trials.push(try_transactions(options.topic.clone(), id.clone()));
            trials.push(try_commit(options.topic.clone(), id));
        }
    }
    run(options.access(), resources, trials)
}

/// Runs the trials side by side, and names all that they find missing.
fn run(access: Access, resources: &Path, trials: Vec<Trial>) -> Result<(), String> {
    let config = access.config(resources, DEFAULTS).map_err(|failure| failure.cause)?;
    let check = move || {
        let start = |trial: Trial| {
            let config = config.clone();
            std::thread::spawn(move || trial(config))
        };
        let running: Vec<_> = trials.into_iter().map(start).collect();
        let failures = running.into_iter().filter_map(|trial| trial.join().ok()?.err());
        let mut causes = Vec::new();
        for ServiceError { cause, .. } in failures.filter(|failure| failure.refused) {
            if !causes.contains(&cause) {
                causes.push(cause);
            }
        }
        match causes.is_empty() {
            true => Ok(String::new()),
            false => Err(ServiceError::refused(causes.join("; ")).of(access)),
        }
    };
    service::probe(check).transpose().map(drop)
}

/// Commits an offset for a partition that no topic has, which needs Read on the group and the topic.
fn try_commit(topic: String, group: String) -> Trial {
    Box::new(move |mut config| {
        config.set("group.id", &group).set("enable.auto.commit", "false");
        // This bounds the wait for a coordinator.
        config.set("session.timeout.ms", "3000");
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&topic, i32::MAX, Offset::Offset(0)).map_err(classify)?;
        let client = Arc::new(consumer(&config, Listener::of_group(&group))?);
        let committed = Committer::new(Arc::clone(&client), group).commit(list);
        // With no grant on the group, the client never finds its coordinator.
        committed.map_err(|failure| unless_denied(poll_listener(&client).explain(failure)))
    })
}

/// Sends a record with an `acks` that the protocol does not allow.
fn try_write(topic: String) -> Trial {
    Box::new(move |mut config| {
        config.set("enable.idempotence", "false").set("acks", "2");
        let writer = Writer::new(&config, &topic, 1)?;
        writer.send(&[Record::default()], &[0]);
        Err(writer.diagnose(&Stop::Service, &writer.wait(TRIAL_TIME)?))
    })
}

/// Asks for a longer transaction timeout than the broker allows, so that no producer is fenced.
fn try_transactions(topic: String, id: String) -> Trial {
    Box::new(move |mut config| {
        config.set("transactional.id", &id).set("transaction.timeout.ms", i32::MAX.to_string());
        let begun = Writer::new(&config, &topic, 1)?.producer.init_transactions(TRIAL_TIME);
        begun.map_err(|error| classify_group_error(error, &topic, &id))
    })
}

/// Reads the topic's settings, if the user may, to see whether it takes this sink's records at all.
fn try_limits(options: KafkaSinkOptions) -> Trial {
    Box::new(move |config| {
        let mut cache = LimitsCache::new(&options, &config)?;
        cache.refresh();
        cache.limits.check().map_err(|failure| ServiceError::refused(failure.cause))
    })
}
