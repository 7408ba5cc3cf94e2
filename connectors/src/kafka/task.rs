//! Reads the partitions that fall to its task, with no group rebalancing.
//!
//! Positions live in checkpoints, and go to the consumer group once a checkpoint has committed.
//! Under at-most-once the group alone has them, and has each before its records are emitted.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use storm_runtime::{
    Context, Due, Entries, Error, Guarantee, Next, Result, Retries, SourcePart, SpoutCollector,
    Value,
};

use super::avro_plans::Unread;
use super::client::{Consumer, Listener, consumer, create, report_topic_ids, setting};
use super::decode::Decoder;
use super::fetched::{BufferPool, Record, RecordRef};
use super::metadata_thread::{MetadataConfig, MetadataThread};
use super::partition::{Partition, TopicStatus, apply_log};
use super::pending_offsets::PendingOffsets;
use super::positions::{self, Position, Positions, Split, is_another_topic};
use super::range::{Range, Verdict, restored_stops};
use super::topics::Subscription;
use super::{KafkaSpoutOptions, grants};
use crate::fields::outputs;
use crate::service::ServiceError;

/// No more is read while the records that await their acks take this much memory.
const MAX_HELD_BYTES: usize = 64 << 20;
/// Under at-most-once, this much is committed at a time. One batch is emitted while the next is
/// committed, so two can be lost.
const COMMIT_BATCH_BYTES: usize = 2 << 20;
/// How long a dead letter that is replayed waits for its schema.
const SCHEMA_PATIENCE: Duration = Duration::from_secs(10);
/// The entry that holds the pattern, once the checkpoint has all the topics that matched at first.
const PATTERN_ENTRY: &str = "/pattern";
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

/// Under at-most-once, how far the group has got through the queue. The records come in this order.
#[derive(Default)]
struct CommitPipeline {
    /// How many records the group has passed, so that they may be emitted.
    committed: usize,
    /// How many more the commit that is under way covers.
    committing: usize,
    /// The memory that the rest take.
    uncommitted_bytes: usize,
}

/// What the client had.
enum Polled<'a> {
    /// A record, and the index of its partition.
    Record(usize, BorrowedMessage<'a>),
    /// Something that is not to be emitted.
    Other,
    Nothing,
}

/// What became of a record.
#[derive(PartialEq)]
enum Outcome {
    Emitted,
    /// It was rejected, or is blank.
    Settled,
    AwaitsSchema,
}

pub struct Task {
    context: Context,
    guarantee: Guarantee,
    subscription: Subscription,
    topics: Vec<String>,
    /// The range of the option `end`.
    range: Option<Range>,
    /// Whether the input ends, by `end` or by `stop_at_end`.
    ends: bool,
    /// Whether each partition that is to be read is known, with its stop.
    has_all_stops: bool,
    decoder: Decoder,
    config: ClientConfig,
    has_group: bool,
    /// A record borrows from a clone of the reader, while the task deals with it.
    pub reader: Rc<Consumer>,
    pub metadata: MetadataThread,
    partitions: Vec<Partition>,
    /// Where the last record came from. Records come in long runs.
    current: usize,
    /// Restored positions, for as long as their partitions have not been found.
    stored: Positions,
    discovery: Discovery,
    /// Whether this run, or the one that it goes on from, has found all that it had to at first.
    has_listed: bool,
    pub retries: Retries<KafkaRecordId>,
    /// A record whose replay is due, and waits for its schema.
    overdue: Option<KafkaRecordId>,
    held_bytes: usize,
    buffers: BufferPool,
    /// The records that are read and not yet emitted, each with the index of its partition. Except
    /// under at-most-once, that is at most one, which waits for its schema.
    queue: VecDeque<(usize, Record)>,
    pipeline: CommitPipeline,
    snapshots: VecDeque<(u64, Positions)>,
}

impl Task {
    pub fn open(options: &KafkaSpoutOptions, context: &Context) -> Result<Self> {
        let raise = |failure: ServiceError| failure.raise(context);
        let mut decoder = Decoder::new(options, outputs(context))?;
        decoder.connect(options, context).map_err(raise)?;

        let restored = context.restored();
        let subscription = options.subscription()?;
        let mut matches = Vec::from_iter(positions::stored_topics(&restored));
        matches.retain(|topic| subscription.matches(topic));
        matches.sort_unstable();
        matches.dedup();
        let mut topics = subscription.named.clone();
        topics.extend(matches.into_iter().map(String::from));
        let pattern = subscription.pattern.as_ref().map(|pattern| pattern.to_string());
        let has_listed = pattern.is_some() && restored.get::<String>(PATTERN_ENTRY)? == pattern;
        let mut stored = positions::read(&restored, &topics)?;
        let range = Range::of(options);
        let mut stored_stops =
            restored_stops(range, &restored, &topics, &stored, context.topology_id())?;

        let access = options.access();
        let component = context.component();
        let tasks = component.tasks().len();
        let is_own = |&(topic, partition): &Split| {
            subscription.task_of(topic, &topics[topic], partition, tasks) == context.task_index()
        };
        stored_stops.retain(|split, _| is_own(split));
        let mut config = access.config(context.resources_dir(), DEFAULTS).map_err(raise)?;
        limit_fetches(&mut config).map_err(raise)?;
        report_topic_ids(&mut config);
        let group = options.group_of(context.topology_name(), component.id(), context.guarantee());
        let listener = || Listener::of_group(group.as_deref().unwrap_or_default());
        if let Some(group) = &group {
            config.set("group.id", group);
        }
        let metadata_client = consumer(&config, listener()).map_err(raise)?;
        let metadata_config = MetadataConfig {
            context: context.clone(),
            client_config: config.clone(),
            cluster: access.to_string(),
            group: group.clone(),
            subscription: subscription.clone(),
            topics: topics.clone(),
            has_listed,
            start: options.start,
            range: range.or(options.stop_at_end.then(Range::default)),
            awaits_transactions: range.is_some(),
            stored_stops,
            stored: stored.clone(),
            stored_first_counts: positions::read_first_counts(&restored, &topics)?,
        };
        stored.retain(|split, _| is_own(split));
        // librdkafka reads only for a consumer that names a group, even one that it never uses.
        if group.is_none() {
            config
                .set("group.id", format!("{}-{}-unused", context.topology_name(), component.id()));
        }
        Ok(Self {
            context: context.clone(),
            guarantee: context.guarantee(),
            reader: Rc::new(create(&config, listener()).map_err(raise)?),
            metadata: MetadataThread::start(metadata_client, metadata_config)?,
            has_group: group.is_some(),
            subscription,
            topics,
            range,
            ends: range.is_some() || options.stop_at_end,
            has_all_stops: false,
            decoder,
            config,
            partitions: Vec::new(),
            current: 0,
            stored,
            discovery: Discovery::NotStarted,
            has_listed,
            retries: Retries::new(context),
            overdue: None,
            held_bytes: 0,
            buffers: BufferPool::default(),
            queue: VecDeque::new(),
            pipeline: CommitPipeline::default(),
            snapshots: VecDeque::new(),
        })
    }

    /// Takes in what the metadata thread has learnt.
    pub fn catch_up(&mut self, out: &mut SpoutCollector<KafkaRecordId>) -> Result<()> {
        let mut shared = self.metadata.shared();
        if !std::mem::take(&mut shared.has_news) && self.discovery != Discovery::NotStarted {
            return Ok(());
        }
        self.topics.extend_from_slice(&shared.topics[self.topics.len()..]);
        let found = std::mem::take(&mut shared.found);
        let topic_ids = shared.topic_ids.clone();
        let starts = shared.starts.clone();
        let ends = shared.ends.clone();
        let stops = shared.stops.clone();
        let has_all_partitions = shared.has_all_partitions;
        let is_up = shared.failure.is_none();
        self.has_all_stops = shared.has_all_stops;
        drop(shared);
        if self.discovery == Discovery::NotStarted {
            out.name_partition(UNKNOWN_PARTITIONS, "the list of partitions");
        }
        self.leave_deleted_topics(&topic_ids)?;
        for (split, offset) in found {
            let position = Position { offset, topic_id: topic_ids[split.0].clone() };
            self.begin(split, position, out)?;
        }
        if has_all_partitions && !self.partitions.is_empty() {
            out.close_partition(UNKNOWN_PARTITIONS);
        } else if has_all_partitions && self.discovery != Discovery::Complete {
            out.partition_caught_up(UNKNOWN_PARTITIONS);
        }
        self.discovery = if has_all_partitions { Discovery::Complete } else { Discovery::UnderWay };
        self.has_listed |= has_all_partitions;

        // The client alone sees the markers of transactions, which take up offsets too.
        let consumed = self.reader.position().unwrap_or_default();
        for (at, partition) in self.partitions.iter_mut().enumerate() {
            let Partition { split, pending, stop, topic_status, was_reset, queued, .. } = partition;
            if let (None, Some(fixed)) = (*stop, stops.get(split)) {
                *stop = Some(*fixed);
                // A restart is to find the same end.
                if self.range.is_some() {
                    self.context.request_checkpoint();
                }
            }
            let consumed = consumed.find_partition(&self.topics[split.0], split.1);
            let consumed = consumed.and_then(|it| it.offset().to_raw());
            // After a reset the client has no position until it has a record, and none may come.
            let passed = if *was_reset { starts.get(split).copied() } else { consumed };
            if let (TopicStatus::Current, Some(offset)) = (*topic_status, passed) {
                pending.next = pending.next.max(offset.min(stop.unwrap_or(i64::MAX)));
            }
            let end = ends.get(split).copied().filter(|_| *topic_status != TopicStatus::Gone);
            let end = end.unwrap_or_default().min(stop.unwrap_or(i64::MAX)).max(pending.next);
            if let Some([position, latest]) = &partition.lag {
                position.set(pending.position() as f64);
                latest.set(end as f64);
            }
            // Only a partition that is known to have nothing more may go idle.
            let caught_up = is_up && *queued == 0 && pending.next >= stop.unwrap_or(end);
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
                partition.stop = self.ends.then_some(0);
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
        let old = Rc::into_inner(std::mem::replace(&mut self.reader, Rc::new(reader)));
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
        out: &mut SpoutCollector<KafkaRecordId>,
    ) -> Result<()> {
        self.assign(split, offset)?;
        self.stored.remove(&split);
        if let Some(at) = self.partitions.iter().position(|it| it.split == split) {
            self.reject_waiting(at, out);
            let partition = &mut self.partitions[at];
            partition.pending.start_over(offset);
            partition.topic_status = TopicStatus::Current;
            partition.was_reset = false;
            partition.stop = None;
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
            queued: 0,
            stop: None,
            caught_up: false,
            lag: (at < PARTITIONS_WITH_LAG).then(|| ["position", "end"].map(metric)),
        });
        Ok(())
    }

    /// Rejects the record of a deleted topic that waits for its schema, since no position can hold it.
    fn reject_waiting(&mut self, at: usize, out: &mut SpoutCollector<KafkaRecordId>) {
        let has_positions = self.guarantee != Guarantee::AtMostOnce;
        if let Some((_, record)) = self.queue.pop_front_if(|(of, _)| has_positions && *of == at) {
            let partition = &mut self.partitions[at];
            partition.queued -= 1;
            let cause = "its topic was deleted while it waited for its schema";
            reject(&self.topics, partition, record.borrowed(), cause, out);
        }
    }

    /// Takes the next thing that the client has. `reader` is the task's own.
    #[inline]
    fn poll<'a>(&mut self, reader: &'a Consumer) -> Result<Polled<'a>> {
        let message = match reader.poll(Duration::ZERO) {
            Some(Ok(message)) => message,
            None if reader.context().take_has_logged() => {
                apply_log(reader.context(), &self.topics, &mut self.partitions, &self.context);
                return Ok(Polled::Other);
            }
            None => return Ok(Polled::Nothing),
            Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => {
                return Err(Error::fatal(error));
            }
            Some(Err(error)) => {
                self.report(error);
                return Ok(Polled::Other);
            }
        };
        let is_its = |it: &Partition| {
            it.split.1 == message.partition()
                && (self.topics.len() == 1 || self.topics[it.split.0] == message.topic())
        };
        if !self.partitions.get(self.current).is_some_and(is_its) {
            let Some(at) = self.partitions.iter().position(is_its) else {
                return Ok(Polled::Other);
            };
            self.current = at;
        }
        let partition = &mut self.partitions[self.current];
        if partition.topic_status != TopicStatus::Current {
            return Ok(Polled::Other);
        }
        partition.was_reset = false;
        let offset = message.offset();
        let verdict =
            self.range.map_or(Verdict::Read, |it| it.judge(message.timestamp().to_millis()));
        if verdict == Verdict::Stop {
            partition.stop = Some(partition.stop.map_or(offset, |stop| stop.min(offset)));
        }
        if let Some(stop) = partition.stop.filter(|stop| offset >= *stop) {
            partition.pending.next = partition.pending.next.max(stop);
            let mut list = TopicPartitionList::new();
            list.add_partition(message.topic(), message.partition());
            reader.pause(&list).map_err(Error::fatal)?;
            return Ok(Polled::Other);
        }
        partition.pending.next = offset + 1;
        Ok(if verdict == Verdict::Read {
            Polled::Record(self.current, message)
        } else {
            Polled::Other
        })
    }

    #[cold]
    fn report(&self, error: KafkaError) {
        use Code::{AllBrokersDown, Authentication, BrokerTransportFailure, Resolve, SSL};
        let failure = match error.rdkafka_error_code() {
            // The metadata thread tells of connections.
            Some(AllBrokersDown | Authentication | BrokerTransportFailure | Resolve | SSL) => {
                return;
            }
            Some(Code::GroupAuthorizationFailed) if !self.has_group => return,
            // It also tells of a topic that is missing, unless that was only a match.
            Some(Code::UnknownTopicOrPartition | Code::UnknownTopic | Code::UnknownPartition)
                if self.subscription.pattern.is_some() =>
            {
                return;
            }
            Some(Code::TopicAuthorizationFailed) => {
                grants::denied("Read", "topic", &self.topics.join(" or "))
            }
            _ => grants::unless_denied(self.reader.context().explain(ServiceError::down(error))),
        };
        self.context.report_error(failure.of("cannot fetch records").raise(&self.context));
    }

    /// Emits a record for the first time. Returns false if it has to wait for its schema.
    #[inline]
    fn offer(
        &mut self,
        at: usize,
        record: RecordRef<'_>,
        out: &mut SpoutCollector<KafkaRecordId>,
    ) -> bool {
        let partition = &mut self.partitions[at];
        let id = (self.guarantee == Guarantee::AtLeastOnce)
            .then(|| KafkaRecordId(at, partition.pending.ticket()));
        let outcome = emit(&mut self.decoder, &self.topics, (at, partition), record, id, out);
        partition.caught_up = false;
        if outcome == Outcome::Emitted && id.is_some() {
            let record = self.buffers.copy(record);
            self.held_bytes += record.size() + PLACE_BYTES;
            partition.pending.keep(record);
        }
        outcome != Outcome::AwaitsSchema
    }

    /// Returns about how much memory the record takes.
    #[inline]
    fn enqueue(&mut self, at: usize, record: RecordRef<'_>) -> usize {
        self.partitions[at].queued += 1;
        let record = self.buffers.copy(record);
        let size = record.size();
        self.queue.push_back((at, record));
        size
    }

    /// Emits the first record of the queue. Returns false if that has to wait for its schema.
    #[inline]
    fn offer_queued(&mut self, out: &mut SpoutCollector<KafkaRecordId>) -> bool {
        let Some((at, record)) = self.queue.pop_front() else { return true };
        if !self.offer(at, record.borrowed(), out) {
            self.queue.push_front((at, record));
            return false;
        }
        self.partitions[at].queued -= 1;
        self.buffers.recycle(record);
        true
    }

    /// Reads a dead letter by the options that the spout has now.
    pub fn replay(
        &mut self,
        record: &Value,
        position: &Value,
        out: &mut SpoutCollector<KafkaRecordId>,
    ) -> Result<()> {
        let (record, split) = RecordRef::from_letter(record, position)
            .ok_or_else(|| Error::retry("it is no Kafka record"))?;
        // The key and the value may each wait for a schema.
        for _ in 0..3 {
            match (
                self.decoder.decode(split, record, |values| out.emit(values)),
                &mut self.decoder.plans,
            ) {
                (Ok(_), _) => return Ok(()),
                (Err(Unread::Bad(cause)), _) => return Err(Error::reject(cause)),
                (Err(Unread::AwaitsSchema), Some(plans)) if plans.failure.is_none() => {
                    plans.receive(SCHEMA_PATIENCE)
                }
                (Err(Unread::AwaitsSchema), _) => break,
            }
        }
        Err(Error::retry("its schema cannot be fetched"))
    }

    #[inline]
    pub fn acked(&mut self, id: KafkaRecordId) {
        self.retries.acked(&id);
        if let Some(record) = self.settle(id) {
            self.buffers.recycle(record);
        }
    }

    #[inline]
    fn settle(&mut self, KafkaRecordId(at, ticket): KafkaRecordId) -> Option<Record> {
        let (record, freed) = self.partitions[at].pending.settle(ticket)?;
        self.held_bytes -= record.size() + freed * PLACE_BYTES;
        Some(record)
    }

    #[inline]
    pub fn next(&mut self, out: &mut SpoutCollector<KafkaRecordId>) -> Result<Next> {
        if self.discovery == Discovery::NotStarted {
            self.catch_up(out)?;
        }
        match self.guarantee {
            Guarantee::AtMostOnce => return self.next_committed(out),
            Guarantee::AtLeastOnce => {
                let overdue = self.overdue.take().map(Due::Replay);
                if let Some(due) = overdue.or_else(|| self.retries.next_due(out.now())) {
                    return self.retry(due, out);
                }
                if self.retries.is_full() || self.held_bytes >= MAX_HELD_BYTES {
                    return Ok(Next::Idle);
                }
            }
            _ => {}
        }
        if !self.queue.is_empty() {
            return if self.offer_queued(out) { Ok(Next::More) } else { self.await_schema() };
        }
        let reader = Rc::clone(&self.reader);
        match self.poll(&reader)? {
            Polled::Record(at, message) => {
                let headers = self.decoder.headers(&message);
                let record = RecordRef::of(&message, headers.as_ref());
                if !self.offer(at, record, out) {
                    self.enqueue(at, record);
                }
                Ok(Next::More)
            }
            Polled::Other => Ok(Next::More),
            Polled::Nothing => self.idle(),
        }
    }

    #[cold]
    fn retry(
        &mut self,
        due: Due<KafkaRecordId>,
        out: &mut SpoutCollector<KafkaRecordId>,
    ) -> Result<Next> {
        match due {
            Due::Replay(id @ KafkaRecordId(at, ticket)) => {
                let partition = &self.partitions[at];
                let Some(record) = partition.pending.get(ticket) else { return Ok(Next::More) };
                match emit(
                    &mut self.decoder,
                    &self.topics,
                    (at, partition),
                    record.borrowed(),
                    Some(id),
                    out,
                ) {
                    Outcome::Emitted => {}
                    Outcome::Settled => self.acked(id),
                    Outcome::AwaitsSchema => {
                        self.overdue = Some(id);
                        return self.await_schema();
                    }
                }
            }
            Due::GiveUp(id, cause) => {
                if let Some(record) = self.settle(id) {
                    reject(&self.topics, &self.partitions[id.0], record.borrowed(), &cause, out);
                }
            }
        }
        Ok(Next::More)
    }

    /// Under at-most-once, emits a record whose offset the group has passed.
    #[inline]
    fn next_committed(&mut self, out: &mut SpoutCollector<KafkaRecordId>) -> Result<Next> {
        if self.pipeline.committed == 0 {
            return self.advance_pipeline();
        }
        if !self.offer_queued(out) {
            return self.await_schema();
        }
        self.pipeline.committed -= 1;
        Ok(Next::More)
    }

    /// Has the next batch committed once the last one is, and reads the one after it meanwhile.
    fn advance_pipeline(&mut self) -> Result<Next> {
        if self.metadata.shared().is_committed() {
            let committed = self.pipeline.committing;
            let committing = self.queue.len() - committed;
            self.pipeline = CommitPipeline { committed, committing, uncommitted_bytes: 0 };
            self.metadata.commit(self.positions());
        }
        let reader = Rc::clone(&self.reader);
        let mut has_polled = false;
        while self.pipeline.uncommitted_bytes < COMMIT_BATCH_BYTES {
            self.pipeline.uncommitted_bytes += match self.poll(&reader)? {
                Polled::Record(at, message) => {
                    let headers = self.decoder.headers(&message);
                    self.enqueue(at, RecordRef::of(&message, headers.as_ref()))
                }
                // A long run of records that are passed over must end the call too.
                Polled::Other => PLACE_BYTES,
                Polled::Nothing => break,
            };
            has_polled = true;
        }
        if has_polled || self.pipeline.committed > 0 { Ok(Next::More) } else { self.idle() }
    }

    /// The registry's answer wakes the task. Until one has been good, it is in an outage.
    fn await_schema(&self) -> Result<Next> {
        let failure = self.decoder.plans.as_ref().and_then(|plans| plans.failure.clone());
        failure
            .map_or(Ok(Next::Idle), |it| Err(it.of("cannot fetch a schema").raise(&self.context)))
    }

    fn idle(&self) -> Result<Next> {
        let has_stopped = |it: &Partition| it.stop.is_some_and(|stop| it.pending.next >= stop);
        if !self.retries.is_empty() {
            return Ok(Next::Idle);
        }
        if self.has_all_stops
            && self.discovery == Discovery::Complete
            && self.queue.is_empty()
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
        let waiting = self.queue.front().filter(|_| self.guarantee != Guarantee::AtMostOnce);
        let position = |(at, it): (usize, &Partition)| {
            let waiting = waiting.filter(|(of, _)| *of == at).map(|(_, record)| record.offset);
            let offset = it.pending.position().min(waiting.unwrap_or(i64::MAX));
            (it.split, Position { offset, topic_id: it.topic_id.clone() })
        };
        let all = self.partitions.iter().enumerate();
        all.filter(|(_, it)| it.topic_status != TopicStatus::Gone).map(position).collect()
    }

    pub fn snapshot(&mut self, entries: &mut Entries) -> Result<()> {
        let shared = self.metadata.shared();
        // The metadata thread may know more topics than the task has taken in.
        let topics = shared.topics.clone();
        let first_counts = shared.first_counts.clone();
        let mut stops = shared.stops.clone();
        drop(shared);
        if let Some(range) = self.range {
            let current =
                self.partitions.iter().filter(|it| it.topic_status == TopicStatus::Current);
            stops.extend(current.filter_map(|it| Some((it.split, it.stop?))));
            range.write(entries, self.context.topology_id())?;
            positions::write_stops(entries, &topics, &stops)?;
        }
        if self.guarantee == Guarantee::AtMostOnce {
            return Ok(());
        }
        let positions = self.positions();
        positions::write(entries, &topics, positions.iter().chain(&self.stored))?;
        positions::write_first_counts(entries, &topics, &first_counts)?;
        if let Some(pattern) = self.subscription.pattern.as_ref().filter(|_| self.has_listed) {
            entries.put(PATTERN_ENTRY, pattern.as_str())?;
        }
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

/// Emits a record of the partition with this index, tracked if there is an `id`, or rejects it.
#[inline]
fn emit(
    decoder: &mut Decoder,
    topics: &[String],
    (at, partition): (usize, &Partition),
    record: RecordRef<'_>,
    id: Option<KafkaRecordId>,
    out: &mut SpoutCollector<KafkaRecordId>,
) -> Outcome {
    let (topic, number) = partition.split;
    out.set_partition(at as u64);
    out.set_position(&partition.part, record.offset as u64);
    let decoded = decoder.decode((&topics[topic], number), record, |values| match id {
        Some(id) => out.emit_tracked(id, values),
        None => out.emit(values),
    });
    match decoded {
        Ok(true) => Outcome::Emitted,
        Ok(false) => Outcome::Settled,
        Err(Unread::AwaitsSchema) => Outcome::AwaitsSchema,
        Err(Unread::Bad(cause)) => {
            reject(topics, partition, record, &cause, out);
            Outcome::Settled
        }
    }
}

#[cold]
fn reject(
    topics: &[String],
    partition: &Partition,
    record: RecordRef<'_>,
    cause: &str,
    out: &mut SpoutCollector<KafkaRecordId>,
) {
    let (topic, partition) = partition.split;
    let topic = &topics[topic];
    let offset = record.offset;
    let cause = format_args!("offset {offset} of partition {partition} of {topic:?}: {cause}");
    out.reject_at(record.position(topic, partition), record.to_value(topic, partition), cause);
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
