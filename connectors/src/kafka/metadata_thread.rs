//! The thread that makes a spout task's blocking requests: it finds partitions and where to start
//! in each, watches their ends, and commits offsets. It has a client of its own, which reads nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use rdkafka::consumer::Consumer as _;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use storm_runtime::{Context, Guarantee, Result, Timestamp};

use super::client::{
    Consumer, Listener, REQUEST_TIME, classify, consumer, partitions, poll_listener,
};
use super::committer::Committer;
use super::positions::{FirstCounts, Offsets, Position, Positions, Split, is_another_topic};
use super::range::Range;
use super::start::{Known, Signature, first_offset};
use super::topics::Subscription;
use super::{KafkaStart, grants};
use crate::background::{BackgroundThread, Monitor};
use crate::service::ServiceError;

const REFRESH_EVERY: Duration = Duration::from_millis(500);
/// How often the cluster's topics are listed, for a pattern.
const LIST_EVERY: Duration = Duration::from_secs(2);
/// Offsets that have not changed are committed again this often, since a broker forgets an offset
/// after `offsets.retention.minutes`, which is at least one.
const RENEW_EVERY: Duration = Duration::from_secs(10);
/// An error that lasts is reported again this often.
const REPORT_EVERY: Duration = Duration::from_secs(10);
/// How long the last commit may hold up the close of a task.
const CLOSE_TIME: Duration = Duration::from_secs(3);

/// The state that the task shares with its metadata thread.
#[derive(Default)]
pub struct MetadataShared {
    /// Whether anything has been looked up since the task last took it in.
    pub has_news: bool,
    /// The topics, in the order of their places. New matches of a pattern come last.
    pub topics: Vec<String>,
    /// Partitions to start reading, each with its first offset.
    pub found: Offsets,
    /// The id of each topic. A new one comes together with the partitions `found` in that topic.
    pub topic_ids: Vec<Option<String>>,
    /// Each topic's [`Signature::partitions`], once that is known.
    pub first_counts: FirstCounts,
    /// The offset of each partition's oldest record.
    pub starts: Offsets,
    /// The offset after each partition's last record.
    pub ends: Offsets,
    /// The offset at which each partition stops being read. It is fixed once.
    pub stops: Offsets,
    /// Whether the range has passed, and every partition that there was then has its stop.
    pub has_all_stops: bool,
    /// Whether every partition that there was at the start has been found.
    pub has_all_partitions: bool,
    pub failure: Option<ServiceError>,
    /// The offsets that the broker is to have.
    wanted: Positions,
    /// The offsets that the broker is known to have.
    committed: Positions,
    is_commit_due: bool,
    /// The task's reader, which this thread closes since that too can block.
    closing: Option<Consumer>,
}

pub struct MetadataThread(BackgroundThread<MetadataShared>);

/// What the metadata thread is to look up.
pub struct MetadataConfig {
    pub context: Context,
    pub client_config: ClientConfig,
    pub cluster: String,
    /// With no group, no offsets are read or committed.
    pub group: Option<String>,
    pub subscription: Subscription,
    /// The topics that are named, and the matches that the checkpoint knows.
    pub topics: Vec<String>,
    /// Whether the checkpoint knows all the matches that there were at the start.
    pub has_listed: bool,
    pub start: KafkaStart,
    /// The range to read, if the input ends.
    pub range: Option<Range>,
    /// Whether the stops lie past the transactions that are open, and so past all that follows them.
    pub awaits_transactions: bool,
    pub stored_stops: Offsets,
    pub stored: Positions,
    pub stored_first_counts: FirstCounts,
}

impl MetadataThread {
    pub fn start(client: Consumer, config: MetadataConfig) -> Result<Self> {
        let monitor = Arc::new(Monitor::<MetadataShared>::default());
        *monitor.state.lock() = MetadataShared {
            topics: config.topics.clone(),
            topic_ids: vec![None; config.topics.len()],
            first_counts: config.stored_first_counts.clone(),
            stops: config.stored_stops.clone(),
            ..MetadataShared::default()
        };
        let name = format!("{}[kafka]", config.context.component().id());
        let client = Arc::new(client);
        let metadata_loop = MetadataLoop {
            committer: config.group.clone().map(|group| Committer::new(client.clone(), group)),
            topic_ids: vec![None; config.topics.len()],
            deleted_ids: BTreeSet::new(),
            next_renewal: Instant::now() + RENEW_EVERY,
            first_counts: vec![None; config.topics.len()],
            client,
            config,
            monitor: Arc::clone(&monitor),
            known: BTreeSet::new(),
            present: Vec::new(),
            next_listing: Instant::now(),
            has_worked: false,
            is_reachable: false,
            next_report: Instant::now(),
        };
        Ok(Self(BackgroundThread::spawn(name, monitor, || metadata_loop.run())?))
    }

    pub fn shared(&self) -> MutexGuard<'_, MetadataShared> {
        self.0.lock()
    }

    /// Asks for these positions to be committed soon. The task is woken when they are.
    pub fn commit(&self, positions: Positions) {
        let mut shared = self.shared();
        shared.wanted.extend(positions);
        if !shared.is_committed() {
            shared.is_commit_due = true;
            self.0.wake();
        }
    }

    /// Makes the last commit, if the broker answers in time.
    pub fn close(self, reader: Consumer) {
        self.shared().closing = Some(reader);
        self.0.join(CLOSE_TIME);
    }
}

impl MetadataShared {
    pub fn is_committed(&self) -> bool {
        self.wanted == self.committed
    }
}

/// The state that only the thread itself uses.
struct MetadataLoop {
    client: Arc<Consumer>,
    committer: Option<Committer>,
    config: MetadataConfig,
    monitor: Arc<Monitor<MetadataShared>>,
    known: BTreeSet<Split>,
    /// The topics that were named or matched at the latest listing.
    present: Vec<String>,
    next_listing: Instant,
    /// See [`Signature::partitions`].
    first_counts: Vec<Option<usize>>,
    /// The id of each topic, and those of earlier topics, which a lagging broker may still tell.
    topic_ids: Vec<Option<String>>,
    deleted_ids: BTreeSet<String>,
    next_renewal: Instant,
    has_worked: bool,
    /// Whether the cluster has told of any topic in the latest refresh.
    is_reachable: bool,
    next_report: Instant,
}

impl MetadataLoop {
    fn run(mut self) {
        let mut next_refresh = Instant::now();
        // With the task's own handle gone, nobody will ask it to close.
        while Arc::strong_count(&self.monitor) > 1 || self.monitor.state.lock().closing.is_some() {
            let mut shared = self.monitor.state.lock();
            self.monitor.changed.wait_while_until(
                &mut shared,
                |it| !it.is_commit_due && it.closing.is_none(),
                next_refresh,
            );
            shared.is_commit_due = false;
            let closing = shared.closing.take();
            drop(shared);

            // A commit to a cluster that is down would only hold up the refresh, which says more.
            if let Some(Err(failure)) =
                (self.is_reachable || closing.is_some()).then(|| self.commit())
            {
                self.report(&failure);
            }
            if closing.is_some() {
                return;
            }
            if Instant::now() >= next_refresh {
                let failure = self.refresh().err().map(|failure| self.describe(failure));
                failure.iter().for_each(|failure| self.report(failure));
                if failure.is_none() {
                    poll_listener(&self.client).forget();
                    self.has_worked = true;
                }
                let mut shared = self.monitor.state.lock();
                shared.failure = failure;
                shared.has_news = true;
                drop(shared);
                next_refresh = Instant::now() + REFRESH_EVERY;
            }
            self.config.context.waker().wake();
        }
    }

    fn describe(&self, failure: ServiceError) -> ServiceError {
        let failure = poll_listener(&self.client).explain(failure);
        let failure = if self.has_worked { grants::unless_denied(failure) } else { failure };
        failure.of(format_args!("cannot read from {}", self.config.cluster))
    }

    /// Reports an error from this thread, since the task says nothing while under backpressure.
    fn report(&mut self, failure: &ServiceError) {
        let error = failure.raise(&self.config.context);
        if Instant::now() >= self.next_report {
            self.next_report = Instant::now() + REPORT_EVERY;
            self.config.context.report_error(error);
        }
    }

    fn commit(&mut self) -> Result<(), ServiceError> {
        let shared = self.monitor.state.lock();
        let mut due = shared.wanted.clone();
        if Instant::now() >= self.next_renewal {
            self.next_renewal = Instant::now() + RENEW_EVERY;
        } else {
            due.retain(|split, position| shared.committed.get(split) != Some(position));
        }
        drop(shared);
        self.commit_now(&due)?;
        self.monitor.state.lock().committed.extend(due);
        Ok(())
    }

    fn commit_now(&mut self, positions: &Positions) -> Result<(), ServiceError> {
        let mut list = TopicPartitionList::new();
        for (&(topic, partition), Position { offset, topic_id }) in positions {
            let is_listed = self.present.contains(&self.config.topics[topic]);
            if !is_listed || is_another_topic(topic_id, &self.topic_ids[topic]) {
                continue;
            }
            let signature = Signature {
                topology_id: self.config.context.topology_id().into(),
                partitions: self.first_counts[topic].unwrap_or_default(),
                topic_id: topic_id.clone(),
            };
            let mut element = list.add_partition(&self.config.topics[topic], partition);
            element.set_offset(Offset::Offset(*offset)).map_err(classify)?;
            element.set_metadata(serde_json::to_string(&signature).map_err(ServiceError::down)?);
        }
        let Some(committer) = self.committer.as_mut().filter(|_| list.count() > 0) else {
            return Ok(());
        };
        let committed = committer.commit(list);
        committed
            .map_err(|it| it.of(format_args!("cannot commit offsets to {}", self.config.cluster)))
    }

    /// Refreshes the metadata of each topic. One topic's error does not hold up the others.
    fn refresh(&mut self) -> Result<(), ServiceError> {
        let mut outcome = Ok(());
        self.is_reachable = false;
        poll_listener(&self.client).check_token()?;
        let is_complete = self.config.range.is_some_and(|it| it.is_complete_at(Timestamp::now()));
        self.list_topics()?;
        for topic in 0..self.config.topics.len() {
            let is_listed = self.present.contains(&self.config.topics[topic]);
            if !is_listed && !self.is_short_of_stop(topic) {
                self.leave(topic, is_complete);
                continue;
            }
            match self.refresh_topic(topic, is_complete) {
                Err(failure) if self.has_just_vanished(topic, &failure) => {
                    self.leave(topic, is_complete);
                }
                Err(failure) if !failure.refused && !self.is_reachable => return Err(failure),
                other => outcome = outcome.and(other),
            }
        }
        outcome?;
        let mut shared = self.monitor.state.lock();
        shared.has_all_partitions = true;
        shared.has_all_stops |= is_complete;
        Ok(())
    }

    /// Adds the topics that have come to match the pattern.
    fn list_topics(&mut self) -> Result<(), ServiceError> {
        if Instant::now() < self.next_listing || self.monitor.state.lock().has_all_stops {
            return Ok(());
        }
        let MetadataConfig { subscription, topics, range, has_listed, .. } = &mut self.config;
        self.present = subscription.present(self.client.client(), REQUEST_TIME)?;
        if self.present.is_empty() && !*has_listed {
            if range.is_some() {
                return Err(ServiceError::refused("no topic matches `pattern`"));
            }
            tracing::warn!("no topic matches `pattern` yet");
        }
        let mut shared = self.monitor.state.lock();
        for name in &self.present {
            if !topics.contains(name) {
                topics.push(name.clone());
                self.topic_ids.push(None);
                // All partitions of a topic that is newer than the spout count as added ones.
                self.first_counts.push(has_listed.then_some(0));
                shared.topics.push(name.clone());
                shared.topic_ids.push(None);
            }
        }
        *has_listed = true;
        self.next_listing = Instant::now() + LIST_EVERY;
        Ok(())
    }

    /// Whether this run is to read a topic up to a stop that it is not known to have reached.
    fn is_short_of_stop(&self, topic: usize) -> bool {
        let shared = self.monitor.state.lock();
        shared.stops.iter().filter(|(split, _)| split.0 == topic).any(|(split, stop)| {
            let position = shared.wanted.get(split).or(self.config.stored.get(split));
            position.map_or(0, |position| position.offset) < *stop
        })
    }

    /// Tells the task that a match which has been deleted has nothing more.
    fn leave(&self, topic: usize, is_complete: bool) {
        let mut shared = self.monitor.state.lock();
        shared.ends.retain(|split, _| split.0 != topic);
        for split in self.known.iter().filter(|split| is_complete && split.0 == topic) {
            shared.stops.entry(*split).or_insert(0);
        }
    }

    /// Whether a match has been deleted since the latest listing, which is no failure.
    fn has_just_vanished(&self, topic: usize, failure: &ServiceError) -> bool {
        let MetadataConfig { subscription, topics, .. } = &self.config;
        if !failure.refused || topic < subscription.named.len() || self.is_short_of_stop(topic) {
            return false;
        }
        let present = subscription.present(self.client.client(), REQUEST_TIME);
        present.is_ok_and(|present| !present.contains(&topics[topic]))
    }

    /// `is_complete` says that the partitions hold all of the range by now.
    fn refresh_topic(&mut self, topic: usize, is_complete: bool) -> Result<(), ServiceError> {
        let led = partitions(self.client.client(), &self.config.topics[topic], REQUEST_TIME)?;
        self.is_reachable = true;
        self.follow_id(topic)?;
        let context = &self.config.context;
        let name = &self.config.topics[topic];
        let me = context.task_index();
        let tasks = context.component().tasks().len();
        let task_of = |partition| self.config.subscription.task_of(topic, name, partition, tasks);
        let mine = (0..led.len() as i32).filter(|&it| task_of(it) == me);
        let (mine, leaderless): (Vec<_>, Vec<_>) = mine.partition(|&it| led[it as usize]);
        let missing =
            leaderless.first().map(|it| format!("partition {it} of {name:?} has no leader"));

        let starts = self.look_up(topic, &mine, Offset::Beginning)?;
        let ends = self.look_up(topic, &mine, Offset::End)?;
        let stops = if is_complete { self.new_stops(topic, &mine, &ends)? } else { Offsets::new() };
        let new: Vec<_> =
            mine.into_iter().filter(|&it| !self.known.contains(&(topic, it))).collect();
        let found = match self.first_counts[topic] {
            Some(_) if new.is_empty() => Offsets::new(),
            _ => self.settle_starts(topic, led.len(), &new, &starts, &ends)?,
        };
        self.known.extend(found.keys());
        let mut shared = self.monitor.state.lock();
        if is_another_topic(&shared.topic_ids[topic], &self.topic_ids[topic]) {
            shared.found.retain(|split, _| split.0 != topic);
            shared.has_all_partitions = false;
        }
        shared.topic_ids[topic].clone_from(&self.topic_ids[topic]);
        shared.first_counts.extend(self.first_counts[topic].map(|count| (topic, count)));
        for (split, end) in stops {
            // The log may have lost its tail since the checkpoint.
            shared.stops.entry(split).and_modify(|stop| *stop = end.min(*stop)).or_insert(end);
        }
        shared.starts.extend(starts);
        shared.ends.extend(ends);
        shared.found.extend(found);
        missing.map_or(Ok(()), |cause| Err(ServiceError::down(cause)))
    }

    /// Where to stop in those of these partitions that are new, or have no stop yet.
    fn new_stops(
        &self,
        topic: usize,
        partitions: &[i32],
        ends: &Offsets,
    ) -> Result<Offsets, ServiceError> {
        let fixed = self.monitor.state.lock().stops.clone();
        let is_settled = |split: Split| self.known.contains(&split) && fixed.contains_key(&split);
        let open: Vec<_> =
            partitions.iter().copied().filter(|&it| !is_settled((topic, it))).collect();
        if open.is_empty() || !self.config.awaits_transactions {
            let is_open = |(split, _): &(Split, i64)| open.contains(&split.1);
            return Ok(ends.clone().into_iter().filter(is_open).collect());
        }
        let client = self.uncommitted_client()?;
        let name = &self.config.topics[topic];
        let stop = |partition| {
            let (_, end) =
                client.fetch_watermarks(name, partition, REQUEST_TIME).map_err(classify)?;
            Ok(((topic, partition), end))
        };
        open.into_iter().map(stop).collect()
    }

    /// A client that sees the very end of a log. That of the thread's own is held back by open
    /// transactions.
    fn uncommitted_client(&self) -> Result<Consumer, ServiceError> {
        let mut config = self.config.client_config.clone();
        config.remove("group.id").set("isolation.level", "read_uncommitted");
        consumer(&config, Listener::default())
    }

    /// Notices that a topic is not the one that the spout has positions in.
    fn follow_id(&mut self, topic: usize) -> Result<(), ServiceError> {
        let name = &self.config.topics[topic];
        let Some(id) = poll_listener(&self.client).topic_id(name) else { return Ok(()) };
        if self.deleted_ids.contains(&id) {
            return Err(ServiceError::down(format!(
                "a broker still tells of the deleted {name:?}"
            )));
        }
        let id = Some(id);
        let earlier = std::mem::replace(&mut self.topic_ids[topic], id.clone());
        let is_outdated = |split: &Split, position: &mut Position| {
            split.0 == topic
                && (is_another_topic(&position.topic_id, &id) || is_another_topic(&earlier, &id))
        };
        let outdated = self.config.stored.extract_if(.., is_outdated).count();
        if is_another_topic(&earlier, &id) || outdated > 0 {
            self.deleted_ids.extend(earlier);
            self.known.retain(|split| split.0 != topic);
            self.start_over(topic);
        }
        Ok(())
    }

    /// Has every partition count as one that was added, so that it is read whole.
    fn start_over(&mut self, topic: usize) {
        self.first_counts[topic] = Some(0);
        self.monitor.state.lock().stops.retain(|split, _| split.0 != topic);
        self.config.context.report_error(format_args!(
            "the topic {:?} was deleted and recreated: the new topic is read from its start, and \
             any records of the old one that were unread are gone",
            self.config.topics[topic]
        ));
    }

    /// The group's offset in each partition, and whether this submission committed it. It also
    /// settles how many partitions the topic had at first.
    fn read_group(
        &mut self,
        topic: usize,
        count: usize,
    ) -> Result<BTreeMap<i32, (i64, bool)>, ServiceError> {
        let MetadataConfig { context, topics, group, stored, .. } = &self.config;
        let name = group.as_deref().unwrap_or_default();
        let classify = |error| grants::classify_group_error(error, &topics[topic], name);
        let mut all = TopicPartitionList::new();
        if group.is_some() {
            all.add_partition_range(&topics[topic], 0, count as i32 - 1);
            all = self.client.committed_offsets(all, REQUEST_TIME).map_err(classify)?;
        }
        let mut committed = BTreeMap::new();
        let mut first_count = self.first_counts[topic].unwrap_or(count);
        let mut is_outdated = false;
        for element in all.elements() {
            element.error().map_err(classify)?;
            let Offset::Offset(offset) = element.offset() else { continue };
            let signature = serde_json::from_str::<Signature>(element.metadata()).ok();
            let topic_id = signature.as_ref().and_then(|it| it.topic_id.clone());
            if is_another_topic(&topic_id, &self.topic_ids[topic]) {
                is_outdated = true;
                continue;
            }
            let own = signature.filter(|it| it.topology_id == context.topology_id());
            committed.insert(element.partition(), (offset, own.is_some()));
            first_count = own.map_or(first_count, |own| own.partitions.min(first_count));
        }
        // A checkpoint of an earlier submission knows of every partition that there was then.
        let stored_count =
            stored.keys().filter(|split| split.0 == topic).map(|it| it.1 as usize + 1);
        let is_signed = committed.values().any(|(_, own)| *own);
        let stored_count = stored_count.max().filter(|_| !is_signed);
        // After a rollback, the checkpoint may be of an earlier submission than the group's offsets.
        let stored_first = self.config.stored_first_counts.get(&topic).copied();
        let first_count = first_count.min(stored_first.unwrap_or(usize::MAX));
        self.first_counts[topic] = Some(stored_count.unwrap_or(count).min(first_count));
        if is_outdated && first_count > 0 {
            self.start_over(topic);
        }
        Ok(committed)
    }

    fn settle_starts(
        &mut self,
        topic: usize,
        count: usize,
        new: &[i32],
        starts: &Offsets,
        ends: &Offsets,
    ) -> Result<Offsets, ServiceError> {
        let committed = self.read_group(topic, count)?;
        let MetadataConfig { context, topics, start, stored, .. } = &self.config;
        let at_time = match start {
            KafkaStart::Time(time) => {
                self.look_up(topic, new, Offset::Offset((time.unix_micros() / 1000).max(0)))?
            }
            _ => Offsets::new(),
        };
        let mut found = Offsets::new();
        let mut unsigned = Positions::new();
        for &partition in new {
            let split = (topic, partition);
            let (Some(&earliest), Some(&latest)) = (starts.get(&split), ends.get(&split)) else {
                return Err(ServiceError::down(format!("partition {partition} told no offsets")));
            };
            let known = Known {
                stored: stored.get(&split).map(|position| position.offset),
                committed: committed.get(&partition).copied(),
                is_new: Some(partition as usize) >= self.first_counts[topic],
                is_resumed: stored.keys().any(|split| split.0 == topic),
                earliest,
                latest,
                at_time: at_time.get(&split).copied(),
            };
            let offset = self.within_log(split, first_offset(*start, known), known)?;
            found.insert(split, offset);
            if known.stored.is_some() || matches!(known.committed, Some((_, true))) {
                continue;
            }
            unsigned.insert(split, Position { offset, topic_id: self.topic_ids[topic].clone() });
            if let KafkaStart::Time(time) = start
                && earliest > 0
                && offset == earliest
            {
                tracing::warn!(
                    "partition {partition} of {:?} no longer has a record from before the start, \
                     {time}, so retention may have deleted some from after it",
                    topics[topic]
                );
            }
            if let (KafkaStart::Time(time), None, None) = (start, known.at_time, self.config.range)
            {
                tracing::warn!(
                    "the start, {time}, is past the end of partition {partition} of {:?}, so none \
                     of the records that it has now is read",
                    topics[topic]
                );
            }
        }
        // A restart before the first checkpoint must find the same start, and "latest" moves.
        let must_sign = matches!(start, KafkaStart::Latest | KafkaStart::CommittedOrLatest)
            || context.guarantee() == Guarantee::AtMostOnce;
        if must_sign {
            self.commit_now(&unsigned)?;
        }
        Ok(found)
    }

    /// Moves an offset that the partition does not have to one that it has, and says so.
    fn within_log(&self, split: Split, offset: i64, known: Known) -> Result<i64, ServiceError> {
        let MetadataConfig { context, topics, stored, .. } = &self.config;
        let name = format!("partition {} of {:?}", split.1, topics[split.0]);
        if offset < known.earliest {
            let last = known.earliest - 1;
            context
                .report_error(format!("offsets {offset} to {last} of {name} were deleted unread"));
            return Ok(known.earliest);
        }
        if offset <= known.latest {
            return Ok(offset);
        }
        let client = self.uncommitted_client()?;
        let (_, end) =
            client.fetch_watermarks(&topics[split.0], split.1, REQUEST_TIME).map_err(classify)?;
        if offset <= end {
            return Ok(offset);
        }
        // The same topic has only lost its tail. Any other log may hold records that were never read.
        let is_same_topic = stored.get(&split).is_some_and(|position| position.topic_id.is_some());
        let next = if is_same_topic { end } else { known.earliest };
        context.report_error(format_args!(
            "the start, offset {offset}, is past the end of {name}, which is {end}: the partition \
             was cut short or recreated, and is read from offset {next}"
        ));
        Ok(next)
    }

    /// The first offset, the end, or the first offset from a time on, of each that has one.
    fn look_up(
        &self,
        topic: usize,
        partitions: &[i32],
        which: Offset,
    ) -> Result<Offsets, ServiceError> {
        let mut list = TopicPartitionList::new();
        let mut offsets = Offsets::new();
        for &partition in partitions {
            list.add_partition_offset(&self.config.topics[topic], partition, which)
                .map_err(classify)?;
        }
        if !partitions.is_empty() {
            list = self.client.offsets_for_times(list, REQUEST_TIME).map_err(classify)?;
        }
        for element in list.elements() {
            element.error().map_err(classify)?;
            if let Offset::Offset(offset) = element.offset() {
                offsets.insert((topic, element.partition()), offset);
            }
        }
        Ok(offsets)
    }
}
