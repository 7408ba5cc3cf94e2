//! Reads the partitions that fall to its task, with no group rebalancing.
//!
//! Positions live in checkpoints, and go to the consumer group once a checkpoint has committed.
//! Under at-most-once the group alone has them, and has each before its records are emitted.

use std::collections::VecDeque;
use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use storm_runtime::{
    Context, Due, Entries, Error, Guarantee, Next, Result, Retries, SourcePart, SpoutCollector,
    Value,
};

use super::client::{Consumer, Listener, create, report_topic_ids, setting};
use super::decode::{Decoder, Record};
use super::metadata_thread::{MetadataConfig, MetadataThread};
use super::partition::{Partition, TopicStatus, apply_log};
use super::pending_offsets::PendingOffsets;
use super::positions::{self, Position, Positions, Split, is_another_topic};
use super::start::task_of;
use super::{KafkaSpoutOptions, grants};
use crate::fields::outputs;
use crate::service::ServiceError;

/// No more is read while the records that await their acks take this much memory.
const MAX_HELD_BYTES: usize = 64 << 20;
/// Under at-most-once, this much is read and committed ahead, and so can be lost.
const MAX_AHEAD_BYTES: usize = 4 << 20;
/// The default of `fetch.max.bytes`. One reply of small, compressed records takes tens of times its
/// size in memory.
const FETCH_BYTES: usize = 2 << 20;
/// What a settled record still takes, behind one that is not.
const PLACE_BYTES: usize = size_of::<Option<Record>>();
/// A task may have 256 metrics, and each partition takes two.
const PARTITIONS_WITH_LAG: usize = 128;
/// Snapshots whose checkpoints have not been heard of. Older ones are forgotten.
const SNAPSHOTS_KEPT: usize = 16;
/// Holds the task's watermark back until its partitions are known.
const UNKNOWN_PARTITIONS: u64 = u64::MAX;

const DEFAULTS: &[(&str, &str)] = &[
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "earliest"),
    ("queued.max.messages.kbytes", "16384"),
    ("queued.min.messages", "50000"),
    ("fetch.queue.backoff.ms", "2"),
    ("fetch.wait.max.ms", "200"),
    // It joins no group, so this only bounds how long a commit waits for a coordinator.
    ("session.timeout.ms", "6000"),
];

/// Names a record that a task has emitted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct KafkaRecordId(usize, u64);

/// How far the task has got in finding its partitions.
#[derive(PartialEq)]
enum Discovery {
    NotStarted,
    /// The watermark is held back for partitions that may yet be found.
    UnderWay,
    Complete,
}

pub struct Task {
    context: Context,
    guarantee: Guarantee,
    topics: Vec<String>,
    stop_at_end: bool,
    decoder: Decoder,
    config: ClientConfig,
    pub reader: Consumer,
    pub metadata: MetadataThread,
    partitions: Vec<Partition>,
    /// Where the last record came from. Records come in long runs.
    current: usize,
    /// Restored positions, for as long as their partitions have not been found.
    stored: Positions,
    discovery: Discovery,
    pub retries: Retries<KafkaRecordId>,
    held_bytes: usize,
    /// Under at-most-once: records that are read, and whether the group has passed them.
    ahead: VecDeque<(usize, Record)>,
    is_passed: bool,
    snapshots: VecDeque<(u64, Positions)>,
}

impl Task {
    pub fn open(options: &KafkaSpoutOptions, context: &Context) -> Result<Self> {
        let decoder = Decoder::new(options, outputs(context))?;
        let mut topics = options.topics.clone();
        topics.sort();
        topics.dedup();
        let mut stored = positions::read(&context.restored(), &topics)?;

        let access = options.access();
        let component = context.component();
        let raise = |failure: ServiceError| failure.raise(context);
        let mut config = access.config(context.resources_dir(), DEFAULTS).map_err(raise)?;
        limit_fetches(&mut config).map_err(raise)?;
        report_topic_ids(&mut config);
        let group = options.group_of(context.topology_name(), component.id());
        config.set("group.id", &group);
        let client = || create::<_, Consumer>(&config, Listener::of_group(&group)).map_err(raise);
        let metadata_config = MetadataConfig {
            context: context.clone(),
            client_config: config.clone(),
            cluster: access.to_string(),
            group: group.clone(),
            topics: topics.clone(),
            start: options.start,
            stored: stored.clone(),
            stored_first_counts: positions::read_first_counts(&context.restored(), &topics)?,
        };
        let tasks = component.tasks().len();
        stored.retain(|&(topic, it), _| task_of(topic, it, tasks) == context.task_index());
        Ok(Self {
            context: context.clone(),
            guarantee: context.guarantee(),
            topics,
            stop_at_end: options.stop_at_end,
            decoder,
            reader: client()?,
            metadata: MetadataThread::start(client()?, metadata_config)?,
            config,
            partitions: Vec::new(),
            current: 0,
            stored,
            discovery: Discovery::NotStarted,
            retries: Retries::new(context),
            held_bytes: 0,
            ahead: VecDeque::new(),
            is_passed: false,
            snapshots: VecDeque::new(),
        })
    }

    /// Takes in what the metadata thread has learnt.
    pub fn catch_up(&mut self, out: &mut SpoutCollector<KafkaRecordId>) -> Result<()> {
        let mut shared = self.metadata.shared();
        let found = std::mem::take(&mut shared.found);
        let topic_ids = shared.topic_ids.clone();
        let starts = shared.starts.clone();
        let ends = shared.ends.clone();
        let has_all_partitions = shared.has_all_partitions;
        let is_up = shared.failure.is_none();
        drop(shared);
        if self.discovery == Discovery::NotStarted {
            out.name_partition(UNKNOWN_PARTITIONS, "the list of partitions");
        }
        self.leave_deleted_topics(&topic_ids)?;
        for (split, offset) in found {
            let position = Position { offset, topic_id: topic_ids[split.0].clone() };
            self.begin(split, position, ends.get(&split).copied(), out)?;
        }
        if has_all_partitions && !self.partitions.is_empty() {
            out.close_partition(UNKNOWN_PARTITIONS);
        } else if has_all_partitions && self.discovery != Discovery::Complete {
            out.partition_caught_up(UNKNOWN_PARTITIONS);
        }
        self.discovery = if has_all_partitions { Discovery::Complete } else { Discovery::UnderWay };

        // The client alone sees the markers of transactions, which take up offsets too.
        let consumed = self.reader.position().unwrap_or_default();
        for (at, partition) in self.partitions.iter_mut().enumerate() {
            let Partition { split, pending, stop, topic_status, was_reset, .. } = partition;
            let consumed = consumed.find_partition(&self.topics[split.0], split.1);
            let consumed = consumed.and_then(|it| it.offset().to_raw());
            // After a reset the client has no position until it has a record, and none may come.
            let passed = if *was_reset { starts.get(split).copied() } else { consumed };
            if let (TopicStatus::Current, Some(offset)) = (*topic_status, passed) {
                pending.next = pending.next.max(offset.min(stop.unwrap_or(i64::MAX)));
            }
            let end = ends.get(split).copied().filter(|_| *topic_status != TopicStatus::Gone);
            let end = end.unwrap_or_default().max(pending.next);
            if let Some([position, latest]) = &partition.lag {
                position.set(pending.position() as f64);
                latest.set(end as f64);
            }
            // Only a partition that is known to have nothing more may go idle.
            let caught_up = is_up && pending.next >= stop.unwrap_or(end);
            match (std::mem::replace(&mut partition.caught_up, caught_up), caught_up) {
                (false, true) => out.partition_caught_up(at as u64),
                (true, false) => out.open_partition(at as u64),
                _ => {}
            }
        }
        Ok(())
    }

    /// Stops reading the topics that have been replaced. A new reader takes over the other
    /// partitions, because the old one keeps offsets and leader epochs of the deleted topic.
    fn leave_deleted_topics(&mut self, topic_ids: &[Option<String>]) -> Result<()> {
        self.stored.retain(|split, it| !is_another_topic(&it.topic_id, &topic_ids[split.0]));
        let mut has_left = false;
        for partition in &mut self.partitions {
            let id = &topic_ids[partition.split.0];
            if is_another_topic(&partition.topic_id, id) {
                partition.topic_status = TopicStatus::Gone;
                partition.stop = partition.stop.map(|_| 0);
                has_left = true;
            }
            partition.topic_id.clone_from(id);
        }
        if !has_left {
            return Ok(());
        }
        let group = self.config.get("group.id").unwrap_or_default();
        let reader = create(&self.config, Listener::of_group(group));
        let reader = reader.map_err(|failure| Error::fatal(failure.cause))?;
        let old = std::mem::replace(&mut self.reader, reader);
        // Closing a client can block.
        std::thread::Builder::new().spawn(move || drop(old)).map_err(Error::fatal)?;
        let mut others = self.partitions.iter().filter(|it| it.topic_status != TopicStatus::Gone);
        others.try_for_each(|partition| self.assign(partition.split, partition.pending.next))
    }

    fn assign(&self, (topic, partition): Split, offset: i64) -> Result<()> {
        let topic = &self.topics[topic];
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, partition, Offset::Offset(offset))
            .and_then(|()| self.reader.incremental_assign(&list))
            .map_err(Error::fatal)?;
        tracing::info!("reading partition {partition} of {topic:?} from offset {offset}");
        Ok(())
    }

    /// Starts to read a partition that the metadata thread has found.
    fn begin(
        &mut self,
        split: Split,
        Position { offset, topic_id }: Position,
        end: Option<i64>,
        out: &mut SpoutCollector<KafkaRecordId>,
    ) -> Result<()> {
        self.assign(split, offset)?;
        self.stored.remove(&split);
        let stop = end.filter(|_| self.stop_at_end);
        if let Some(partition) = self.partitions.iter_mut().find(|it| it.split == split) {
            partition.pending.start_over(offset);
            partition.topic_status = TopicStatus::Current;
            partition.was_reset = false;
            partition.stop = stop;
            return Ok(());
        }
        let topic = &self.topics[split.0];
        let at = self.partitions.len();
        out.name_partition(at as u64, format_args!("partition {} of {topic}", split.1));
        if at == PARTITIONS_WITH_LAG {
            tracing::warn!(
                "a task shows the lag of only {PARTITIONS_WITH_LAG} partitions: add tasks"
            );
        }
        let metric = |what| self.context.metric(&format!("kafka.{what}/{topic}/{}", split.1));
        let topic = ("topic", self.topics[split.0].as_str().into());
        let name = [topic, ("partition", Value::Int(split.1.into()))];
        self.partitions.push(Partition {
            part: SourcePart::new(name).numbered_by("offset"),
            split,
            topic_id,
            topic_status: TopicStatus::Current,
            was_reset: false,
            pending: PendingOffsets::new(offset),
            stop,
            caught_up: false,
            lag: (at < PARTITIONS_WITH_LAG).then(|| ["position", "end"].map(metric)),
        });
        Ok(())
    }

    /// The next record that the client has, and its partition.
    fn read(&mut self) -> Result<Option<(usize, Record)>> {
        loop {
            let message = match self.reader.poll(Duration::ZERO) {
                None if self.reader.context().take_has_logged() => {
                    apply_log(
                        self.reader.context(),
                        &self.topics,
                        &mut self.partitions,
                        &self.context,
                    );
                    continue;
                }
                None => return Ok(None),
                Some(Ok(message)) => message,
                Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => {
                    return Err(Error::fatal(error));
                }
                Some(Err(error)) => {
                    self.report(error);
                    continue;
                }
            };
            let is_its = |it: &Partition| {
                it.split.1 == message.partition()
                    && (self.topics.len() == 1 || self.topics[it.split.0] == message.topic())
            };
            if !self.partitions.get(self.current).is_some_and(is_its) {
                let Some(at) = self.partitions.iter().position(is_its) else { continue };
                self.current = at;
            }
            let partition = &mut self.partitions[self.current];
            if partition.topic_status != TopicStatus::Current {
                continue;
            }
            partition.was_reset = false;
            if let Some(stop) = partition.stop.filter(|stop| message.offset() >= *stop) {
                partition.pending.next = partition.pending.next.max(stop);
                let mut list = TopicPartitionList::new();
                list.add_partition(message.topic(), message.partition());
                self.reader.pause(&list).map_err(Error::fatal)?;
                continue;
            }
            partition.pending.next = message.offset() + 1;
            return Ok(Some((self.current, self.decoder.copy(&message))));
        }
    }

    fn report(&self, error: KafkaError) {
        use Code::{AllBrokersDown, Authentication, BrokerTransportFailure, Resolve, SSL};
        let failure = match error.rdkafka_error_code() {
            // The metadata thread tells of connections.
            Some(AllBrokersDown | Authentication | BrokerTransportFailure | Resolve | SSL) => {
                return;
            }
            Some(Code::TopicAuthorizationFailed) => {
                grants::denied("Read", "topic", &self.topics.join(" or "))
            }
            _ => grants::unless_denied(self.reader.context().explain(ServiceError::down(error))),
        };
        self.context.report_error(failure.of("cannot fetch records").raise(&self.context));
    }

    /// As `read`, but only a record whose offset the group has passed.
    fn read_committed_ahead(&mut self) -> Result<Option<(usize, Record)>> {
        if self.ahead.is_empty() {
            let mut bytes = 0;
            while bytes < MAX_AHEAD_BYTES
                && let Some((at, record)) = self.read()?
            {
                bytes += record.size();
                self.ahead.push_back((at, record));
            }
            self.metadata.commit(self.positions());
            self.is_passed = false;
        }
        self.is_passed = self.is_passed || self.metadata.shared().is_committed();
        Ok(if self.is_passed { self.ahead.pop_front() } else { None })
    }

    /// Returns whether the record went out, and was not rejected.
    fn emit(
        &self,
        at: usize,
        record: &Record,
        id: Option<KafkaRecordId>,
        out: &mut SpoutCollector<KafkaRecordId>,
    ) -> bool {
        let (topic, partition) = self.partitions[at].split;
        out.set_partition(at as u64);
        out.set_position(&self.partitions[at].part, record.offset as u64);
        let emitted =
            self.decoder.decode((&self.topics[topic], partition), record, |values| match id {
                Some(id) => out.emit_tracked(id, values),
                None => out.emit(values),
            });
        emitted.map_err(|cause| self.reject(at, record, &cause, out)).is_ok()
    }

    fn reject(
        &self,
        at: usize,
        record: &Record,
        cause: &str,
        out: &mut SpoutCollector<KafkaRecordId>,
    ) {
        let (topic, partition) = self.partitions[at].split;
        let topic = &self.topics[topic];
        let offset = record.offset;
        let cause = format_args!("offset {offset} of partition {partition} of {topic:?}: {cause}");
        out.reject_at(record.position(topic, partition), record.to_value(topic, partition), cause);
    }

    /// Reads a dead letter by the options that the spout has now.
    pub fn replay(
        &self,
        record: &Value,
        position: &Value,
        out: &mut SpoutCollector<KafkaRecordId>,
    ) -> Result<()> {
        let (record, split) = Record::from_letter(record, position)
            .ok_or_else(|| Error::retry("it is no Kafka record"))?;
        self.decoder.decode(split, &record, |values| out.emit(values)).map_err(Error::reject)
    }

    pub fn settle(&mut self, KafkaRecordId(at, ticket): KafkaRecordId) -> Option<Record> {
        let (record, freed) = self.partitions[at].pending.settle(ticket)?;
        self.held_bytes -= record.size() + freed * PLACE_BYTES;
        Some(record)
    }

    pub fn next(&mut self, out: &mut SpoutCollector<KafkaRecordId>) -> Result<Next> {
        if self.discovery == Discovery::NotStarted {
            self.catch_up(out)?;
        }
        match self.retries.next_due(out.now()) {
            Some(Due::Replay(id @ KafkaRecordId(at, ticket))) => {
                if let Some(record) = self.partitions[at].pending.get(ticket) {
                    self.emit(at, record, Some(id), out);
                }
                return Ok(Next::More);
            }
            Some(Due::GiveUp(id, cause)) => {
                self.settle(id).iter().for_each(|record| self.reject(id.0, record, &cause, out));
                return Ok(Next::More);
            }
            None if self.retries.is_full() || self.held_bytes >= MAX_HELD_BYTES => {
                return Ok(Next::Idle);
            }
            None => {}
        }
        let read = match self.guarantee {
            Guarantee::AtMostOnce => self.read_committed_ahead()?,
            _ => self.read()?,
        };
        let Some((at, record)) = read else { return self.idle() };
        let id = (self.guarantee == Guarantee::AtLeastOnce)
            .then(|| KafkaRecordId(at, self.partitions[at].pending.ticket()));
        self.partitions[at].caught_up = false;
        if self.emit(at, &record, id, out) && id.is_some() {
            self.held_bytes += record.size() + PLACE_BYTES;
            self.partitions[at].pending.keep(record);
        }
        Ok(Next::More)
    }

    fn idle(&self) -> Result<Next> {
        let has_stopped = |it: &Partition| it.stop.is_some_and(|stop| it.pending.next >= stop);
        if !self.retries.is_empty() {
            return Ok(Next::Idle);
        }
        if self.stop_at_end
            && self.discovery == Discovery::Complete
            && self.ahead.is_empty()
            && self.partitions.iter().all(has_stopped)
        {
            return Ok(Next::Done);
        }
        self.metadata
            .shared()
            .failure
            .as_ref()
            .map_or(Ok(Next::Idle), |it| Err(Error::outage(&it.cause)))
    }

    fn positions(&self) -> Positions {
        let position = |it: &Partition| Position {
            offset: it.pending.position(),
            topic_id: it.topic_id.clone(),
        };
        let present = self.partitions.iter().filter(|it| it.topic_status != TopicStatus::Gone);
        present.map(|it| (it.split, position(it))).collect()
    }

    pub fn snapshot(&mut self, entries: &mut Entries) -> Result<()> {
        if self.guarantee == Guarantee::AtMostOnce {
            return Ok(());
        }
        let positions = self.positions();
        positions::write(entries, &self.topics, positions.iter().chain(&self.stored))?;
        positions::write_first_counts(entries, &self.topics, &self.metadata.shared().first_counts)?;
        if self.snapshots.len() == SNAPSHOTS_KEPT {
            self.snapshots.pop_front();
        }
        self.snapshots.push_back((entries.checkpoint(), positions));
        Ok(())
    }

    pub fn committed(&mut self, checkpoint: u64) {
        let covered = self.snapshots.iter().take_while(|(id, _)| *id <= checkpoint).count();
        if let Some((_, positions)) = self.snapshots.drain(..covered).next_back() {
            self.metadata.commit(positions);
        }
    }
}

/// Sets `fetch.max.bytes` unless the user has, within the bounds that their other settings give it.
fn limit_fetches(config: &mut ClientConfig) -> Result<(), ServiceError> {
    if config.get("fetch.max.bytes").is_none() {
        let least: usize = setting(config, "message.max.bytes")?;
        let reply: usize = setting(config, "receive.message.max.bytes")?;
        let bytes = FETCH_BYTES.min(reply.saturating_sub(512)).max(least);
        config.set("fetch.max.bytes", bytes.to_string());
    }
    Ok(())
}
