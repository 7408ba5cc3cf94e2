//! Reads the partitions that fall to its task, with no group rebalancing.
//!
//! Positions live in checkpoints, and go to the consumer group once a checkpoint has committed.
//! Under at-most-once the group alone has them, and has each before its records are emitted.

use std::collections::VecDeque;
use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset, TopicPartitionList};
use storm_runtime::{
    Context, Due, Entries, Error, Guarantee, Metric, Next, Result, Retries, SpoutCollector,
};

use super::KafkaSpoutOptions;
use super::client::{Consumer, Listener, create};
use super::decode::{Decoder, Record};
use super::ledger::Ledger;
use super::scout::{Brief, Offsets, Scout, Split};
use super::start::task_of;
use crate::fields::outputs;
use crate::service::Trouble;

/// No more is read while the records that await their acks take this much memory.
const MAX_HELD_BYTES: usize = 64 << 20;
/// Under at-most-once, this much is read and committed ahead, and so can be lost.
const MAX_AHEAD_BYTES: usize = 4 << 20;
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
    // One reply of small, compressed records takes tens of times its size in memory.
    ("fetch.max.bytes", "2097152"),
    ("fetch.queue.backoff.ms", "2"),
    ("fetch.wait.max.ms", "200"),
    // It joins no group, so this only bounds how long a commit waits for a coordinator.
    ("session.timeout.ms", "6000"),
];

/// Names a record that a task has emitted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct KafkaRecordId(usize, u64);

struct Partition {
    split: Split,
    ledger: Ledger,
    /// With `stop_at_end`.
    stop: Option<i64>,
    caught_up: bool,
    /// Its position and its end.
    lag: Option<[Metric; 2]>,
}

pub struct Task {
    context: Context,
    guarantee: Guarantee,
    topics: Vec<String>,
    stop_at_end: bool,
    decoder: Decoder,
    pub reader: Consumer,
    pub scout: Scout,
    partitions: Vec<Partition>,
    /// Where the last record came from. Records come in long runs.
    current: usize,
    /// Restored positions, for as long as their partitions have not been found.
    stored: Offsets,
    /// `None` until the watermark is first held back; then whether all partitions are known.
    surveyed: Option<bool>,
    pub retries: Retries<KafkaRecordId>,
    held_bytes: usize,
    /// Under at-most-once: records that are read, and whether the group has passed them.
    ahead: VecDeque<(usize, Record)>,
    is_passed: bool,
    snapshots: VecDeque<(u64, Offsets)>,
}

impl Task {
    pub fn open(options: &KafkaSpoutOptions, context: &Context) -> Result<Self> {
        let decoder = Decoder::new(options, outputs(context))?;
        let mut topics = options.topics.clone();
        topics.sort();
        topics.dedup();
        let (restored, mut stored) = (context.restored(), Offsets::new());
        for name in restored.names() {
            let Some((topic, partition)) = name.rsplit_once('/') else { continue };
            if let (Some(topic), Ok(partition), Some(offset)) =
                (topics.iter().position(|it| it == topic), partition.parse(), restored.get(name)?)
            {
                stored.insert((topic, partition), offset);
            }
        }

        let (access, component) = (options.access(), context.component());
        let raise = |trouble: Trouble| trouble.raise(context);
        let mut config = access.config(context.resources_dir(), DEFAULTS).map_err(raise)?;
        let group = format!("{}-{}", context.topology_name(), component.id());
        config.set("group.id", options.group.clone().unwrap_or(group));
        let client = || create::<_, Consumer>(&config, Listener::default()).map_err(raise);
        let (reader, cluster) = (client()?, access.to_string());
        let brief = Brief {
            context: context.clone(),
            cluster,
            topics: topics.clone(),
            start: options.start,
            stored: stored.clone(),
        };
        let tasks = component.tasks().len();
        stored.retain(|&(topic, it), _| task_of(topic, it, tasks) == context.task_index());
        Ok(Self {
            context: context.clone(),
            guarantee: context.guarantee(),
            topics,
            stop_at_end: options.stop_at_end,
            decoder,
            reader,
            scout: Scout::start(client()?, brief)?,
            partitions: Vec::new(),
            current: 0,
            stored,
            surveyed: None,
            retries: Retries::new(context),
            held_bytes: 0,
            ahead: VecDeque::new(),
            is_passed: false,
            snapshots: VecDeque::new(),
        })
    }

    /// Takes in what the scout has learnt.
    pub fn catch_up(&mut self, out: &mut SpoutCollector<KafkaRecordId>) -> Result<()> {
        let mut desk = self.scout.desk();
        let (found, ends) = (std::mem::take(&mut desk.found), desk.ends.clone());
        let (surveyed, is_up) = (desk.surveyed, desk.trouble.is_none());
        drop(desk);
        if self.surveyed.is_none() {
            out.name_partition(UNKNOWN_PARTITIONS, "the list of partitions");
        }
        for (split, offset) in found {
            let name = format_args!("partition {} of {}", split.1, self.topics[split.0]);
            out.name_partition(self.partitions.len() as u64, name);
            self.assign(split, offset, ends.get(&split).copied())?;
        }
        if surveyed && !self.partitions.is_empty() {
            out.close_partition(UNKNOWN_PARTITIONS);
        } else if surveyed && self.surveyed != Some(true) {
            out.partition_caught_up(UNKNOWN_PARTITIONS);
        }
        self.surveyed = Some(surveyed);

        // The client alone sees the markers of transactions, which take up offsets too.
        let consumed = self.reader.position().unwrap_or_default();
        for (at, partition) in self.partitions.iter_mut().enumerate() {
            let Partition { split, ledger, stop, .. } = partition;
            let consumed = consumed.find_partition(&self.topics[split.0], split.1);
            if let Some(Offset::Offset(offset)) = consumed.map(|it| it.offset()) {
                ledger.next = ledger.next.max(offset.min(stop.unwrap_or(i64::MAX)));
            }
            let end = ends.get(split).copied().unwrap_or_default().max(ledger.next);
            if let Some([position, latest]) = &partition.lag {
                position.set(ledger.position() as f64);
                latest.set(end as f64);
            }
            // Only a partition that is known to have nothing more may go idle.
            let caught_up = is_up && ledger.next >= stop.unwrap_or(end);
            match (std::mem::replace(&mut partition.caught_up, caught_up), caught_up) {
                (false, true) => out.partition_caught_up(at as u64),
                (true, false) => out.open_partition(at as u64),
                _ => {}
            }
        }
        if let Some(reset) = self.reader.context().reset.lock().take() {
            self.context.report_error(format_args!("a position has left the log: {reset}"));
        }
        Ok(())
    }

    fn assign(&mut self, split: Split, offset: i64, end: Option<i64>) -> Result<()> {
        let (topic, mut list) = (&self.topics[split.0], TopicPartitionList::new());
        list.add_partition_offset(topic, split.1, Offset::Offset(offset))
            .and_then(|()| self.reader.incremental_assign(&list))
            .map_err(Error::fatal)?;
        tracing::info!("reading partition {} of {topic:?} from offset {offset}", split.1);
        let metric = |what| self.context.metric(&format!("kafka.{what}/{topic}/{}", split.1));
        let has_lag = self.partitions.len() < PARTITIONS_WITH_LAG;
        if self.partitions.len() == PARTITIONS_WITH_LAG {
            tracing::warn!(
                "a task shows the lag of only {PARTITIONS_WITH_LAG} partitions: add tasks"
            );
        }
        self.stored.remove(&split);
        self.partitions.push(Partition {
            split,
            ledger: Ledger::new(offset),
            stop: end.filter(|_| self.stop_at_end),
            caught_up: false,
            lag: has_lag.then(|| ["position", "end"].map(metric)),
        });
        Ok(())
    }

    /// The next record that the client has, and its partition.
    fn read(&mut self) -> Result<Option<(usize, Record)>> {
        loop {
            let message = match self.reader.poll(Duration::ZERO) {
                None => return Ok(None),
                Some(Ok(message)) => message,
                Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => {
                    return Err(Error::fatal(error));
                }
                Some(Err(error)) => {
                    // The scout tells of connections.
                    use Code::{
                        AllBrokersDown, Authentication, BrokerTransportFailure, Resolve, SSL,
                    };
                    let code = error.rdkafka_error_code();
                    if !matches!(
                        code,
                        Some(
                            AllBrokersDown
                                | Authentication
                                | BrokerTransportFailure
                                | Resolve
                                | SSL
                        )
                    ) {
                        let trouble = self.reader.context().explain(Trouble::down(error));
                        self.context.report_error(trouble.of("cannot fetch records").cause);
                    }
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
            if let Some(stop) = partition.stop.filter(|stop| message.offset() >= *stop) {
                partition.ledger.next = partition.ledger.next.max(stop);
                let mut list = TopicPartitionList::new();
                list.add_partition(message.topic(), message.partition());
                self.reader.pause(&list).map_err(Error::fatal)?;
                continue;
            }
            partition.ledger.next = message.offset() + 1;
            return Ok(Some((self.current, self.decoder.copy(&message))));
        }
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
            self.scout.commit(self.positions());
            self.is_passed = false;
        }
        self.is_passed = self.is_passed || self.scout.desk().is_committed();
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
        let (topic, offset) = (&self.topics[topic], record.offset);
        let cause = format_args!("offset {offset} of partition {partition} of {topic:?}: {cause}");
        out.reject(record.to_value(topic, partition), cause);
    }

    pub fn settle(&mut self, KafkaRecordId(at, ticket): KafkaRecordId) -> Option<Record> {
        let (record, freed) = self.partitions[at].ledger.settle(ticket)?;
        self.held_bytes -= record.size() + freed * PLACE_BYTES;
        Some(record)
    }

    pub fn next(&mut self, out: &mut SpoutCollector<KafkaRecordId>) -> Result<Next> {
        if self.surveyed.is_none() {
            self.catch_up(out)?;
        }
        match self.retries.next_due(out.now()) {
            Some(Due::Replay(id @ KafkaRecordId(at, ticket))) => {
                if let Some(record) = self.partitions[at].ledger.get(ticket) {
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
            .then(|| KafkaRecordId(at, self.partitions[at].ledger.ticket()));
        self.partitions[at].caught_up = false;
        if self.emit(at, &record, id, out) && id.is_some() {
            self.held_bytes += record.size() + PLACE_BYTES;
            self.partitions[at].ledger.keep(record);
        }
        Ok(Next::More)
    }

    fn idle(&self) -> Result<Next> {
        let has_stopped = |it: &Partition| it.stop.is_some_and(|stop| it.ledger.next >= stop);
        if !self.retries.is_empty() {
            return Ok(Next::Idle);
        }
        if self.stop_at_end
            && self.surveyed == Some(true)
            && self.ahead.is_empty()
            && self.partitions.iter().all(has_stopped)
        {
            return Ok(Next::Done);
        }
        self.scout
            .desk()
            .trouble
            .as_ref()
            .map_or(Ok(Next::Idle), |it| Err(Error::outage(&it.cause)))
    }

    fn positions(&self) -> Offsets {
        self.partitions.iter().map(|it| (it.split, it.ledger.position())).collect()
    }

    pub fn snapshot(&mut self, entries: &mut Entries) -> Result<()> {
        if self.guarantee == Guarantee::AtMostOnce {
            return Ok(());
        }
        let positions = self.positions();
        for ((topic, partition), offset) in positions.iter().chain(&self.stored) {
            entries.put(format!("{}/{partition}", self.topics[*topic]), offset)?;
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
            self.scout.commit(positions);
        }
    }
}
