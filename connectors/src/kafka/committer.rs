//! Commits a group's offsets within a limit of time.
//!
//! librdkafka's own call has no limit: it tries a request that it has queued again for as long as
//! the broker is down. So each commit waits on a thread of its own.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};

use super::client::{Consumer, REQUEST_TIME};
use super::grants;
use crate::service::ServiceError;

/// How long a commit may take, for which the client may have to find the group's coordinator first.
const COMMIT_TIME: Duration = REQUEST_TIME.saturating_mul(2);

pub struct Committer {
    client: Arc<Consumer>,
    group: String,
    /// A commit that is overdue. None is sent meanwhile, since this one could land later and undo it.
    unanswered: Option<Receiver<KafkaResult<()>>>,
}

impl Committer {
    pub fn new(client: Arc<Consumer>, group: String) -> Self {
        Self { client, group, unanswered: None }
    }

    /// Commits `offsets`. A commit that fails may still land.
    pub fn commit(&mut self, offsets: TopicPartitionList) -> Result<(), ServiceError> {
        let overdue = || ServiceError::down("the group's coordinator does not answer");
        self.unanswered.take_if(|earlier| earlier.try_recv() != Err(TryRecvError::Empty));
        if self.unanswered.is_some() {
            return Err(overdue());
        }
        let topics = offsets.to_topic_map().into_keys().map(|(topic, _)| topic);
        let topics = Vec::from_iter(topics.collect::<BTreeSet<_>>()).join(" or ");
        let client = self.client.clone();
        let (reply, answer) = mpsc::channel();
        let wait = move || {
            let outcome = client.commit(&offsets, CommitMode::Sync);
            // The client is then closed by its owner, unless that has given up.
            drop(client);
            let _ = reply.send(outcome);
        };
        std::thread::Builder::new()
            .name("kafka commit".into())
            .spawn(wait)
            .map_err(ServiceError::down)?;
        let Ok(outcome) = answer.recv_timeout(COMMIT_TIME) else {
            self.unanswered = Some(answer);
            return Err(overdue());
        };
        outcome.map_err(|error| explain(error, &topics, &self.group))
    }
}

fn explain(error: KafkaError, topic: &str, group: &str) -> ServiceError {
    match error.rdkafka_error_code() {
        Some(Code::UnknownMemberId | Code::IllegalGeneration) => {
            ServiceError::down("other consumers are active in its group")
        }
        _ => grants::classify_group_error(error, topic, group),
    }
}
