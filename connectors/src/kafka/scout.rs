//! The thread that makes a spout task's blocking requests: it finds partitions and where to start
//! in each, watches their ends, and commits offsets. It has a client of its own, which reads nothing.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rdkafka::consumer::Consumer as _;
use rdkafka::{Offset, TopicPartitionList};
use storm_runtime::{Context, Guarantee, Result};

use super::KafkaStart;
use super::client::{Consumer, REQUEST_TIME, hear, judge, partitions};
use super::committer::Committer;
use super::start::{Known, Signature, first_offset, task_of};
use crate::service::Trouble;

const SURVEY_EVERY: Duration = Duration::from_millis(500);
/// A trouble that lasts is reported again this often.
const REPORT_EVERY: Duration = Duration::from_secs(10);
/// How long the last commit may hold up the close of a task.
const CLOSE_TIME: Duration = Duration::from_secs(3);

/// A topic's place among the spout's, and a partition of it.
pub type Split = (usize, i32);
pub type Offsets = BTreeMap<Split, i64>;

/// What the task and its scout leave for each other.
#[derive(Default)]
pub struct Desk {
    /// Partitions to start reading, each with its first offset.
    pub found: Offsets,
    /// The offset after each partition's last record.
    pub ends: Offsets,
    /// Whether every partition that there was at the start has been found.
    pub surveyed: bool,
    pub trouble: Option<Trouble>,
    /// What the broker is to have, and what it is known to have.
    wanted: Offsets,
    committed: Offsets,
    urgent: bool,
    /// Its reader, which the scout closes since that too can block.
    closing: Option<Consumer>,
}

pub struct Scout {
    desk: Arc<(Mutex<Desk>, Condvar)>,
    ended: mpsc::Receiver<()>,
}

/// What a scout is to look for.
pub struct Brief {
    pub context: Context,
    pub cluster: String,
    pub topics: Vec<String>,
    pub start: KafkaStart,
    pub stored: Offsets,
}

impl Scout {
    pub fn start(client: Consumer, brief: Brief) -> Result<Self> {
        let (desk, (ending, ended)) = (Arc::default(), mpsc::channel::<()>());
        let name = format!("{}[kafka]", brief.context.component().id());
        let client = Arc::new(client);
        let rounds = Rounds {
            committer: Committer::new(client.clone()),
            first_counts: vec![None; brief.topics.len()],
            client,
            brief,
            desk: Arc::clone(&desk),
            known: Vec::new(),
            has_worked: false,
            answers: false,
            next_report: Instant::now(),
        };
        std::thread::Builder::new().name(name).spawn(move || {
            rounds.run();
            drop(ending);
        })?;
        Ok(Self { desk, ended })
    }

    pub fn desk(&self) -> MutexGuard<'_, Desk> {
        self.desk.0.lock()
    }

    /// Has these committed soon, and wakes the task then.
    pub fn commit(&self, offsets: Offsets) {
        let mut desk = self.desk();
        desk.wanted.extend(offsets);
        if !desk.is_committed() {
            desk.urgent = true;
            self.desk.1.notify_one();
        }
    }

    /// Makes the last commit, if the broker answers in time.
    pub fn close(self, reader: Consumer) {
        self.desk().closing = Some(reader);
        self.desk.1.notify_one();
        let _ = self.ended.recv_timeout(CLOSE_TIME);
    }
}

impl Desk {
    pub fn is_committed(&self) -> bool {
        self.wanted == self.committed
    }
}

struct Rounds {
    client: Arc<Consumer>,
    committer: Committer,
    brief: Brief,
    desk: Arc<(Mutex<Desk>, Condvar)>,
    known: Vec<Split>,
    /// See [`Signature::partitions`].
    first_counts: Vec<Option<usize>>,
    has_worked: bool,
    /// Whether the cluster has told of any topic in the latest survey.
    answers: bool,
    next_report: Instant,
}

impl Rounds {
    fn run(mut self) {
        let (shared, mut next_survey) = (self.desk.clone(), Instant::now());
        // With the task's own handle gone, nobody will ask it to close.
        while Arc::strong_count(&shared) > 2 || shared.0.lock().closing.is_some() {
            let mut desk = shared.0.lock();
            shared.1.wait_while_until(
                &mut desk,
                |it| !it.urgent && it.closing.is_none(),
                next_survey,
            );
            desk.urgent = false;
            let closing = desk.closing.take();
            drop(desk);

            // A commit to a cluster that is down would only hold up the survey, which says more.
            if let Some(Err(trouble)) = (self.answers || closing.is_some()).then(|| self.commit()) {
                self.report(&trouble);
            }
            if closing.is_some() {
                return;
            }
            if Instant::now() >= next_survey {
                let trouble = self.survey().err().map(|trouble| self.describe(trouble));
                trouble.iter().for_each(|trouble| self.report(trouble));
                if trouble.is_none() {
                    hear(&self.client).forget();
                    self.has_worked = true;
                }
                shared.0.lock().trouble = trouble;
                next_survey = Instant::now() + SURVEY_EVERY;
            }
            self.brief.context.waker().wake();
        }
    }

    fn describe(&self, trouble: Trouble) -> Trouble {
        let mut trouble = hear(&self.client).explain(trouble);
        // A broker that is going down or coming up can look like a refusal.
        trouble.refused &= !self.has_worked;
        trouble.of(format_args!("cannot read from {}", self.brief.cluster))
    }

    /// The task itself says nothing while it is under backpressure.
    fn report(&mut self, trouble: &Trouble) {
        let error = trouble.raise(&self.brief.context);
        if Instant::now() >= self.next_report {
            self.next_report = Instant::now() + REPORT_EVERY;
            self.brief.context.report_error(error);
        }
    }

    fn commit(&mut self) -> Result<(), Trouble> {
        let desk = self.desk.0.lock();
        let mut due = desk.wanted.clone();
        due.retain(|split, offset| desk.committed.get(split) != Some(offset));
        drop(desk);
        self.commit_now(&due)?;
        self.desk.0.lock().committed.extend(due);
        Ok(())
    }

    fn commit_now(&mut self, offsets: &Offsets) -> Result<(), Trouble> {
        let mut list = TopicPartitionList::new();
        for (&(topic, partition), &offset) in offsets {
            let signature = Signature {
                topology_id: self.brief.context.topology_id().into(),
                partitions: self.first_counts[topic].unwrap_or_default(),
            };
            let mut element = list.add_partition(&self.brief.topics[topic], partition);
            element.set_offset(Offset::Offset(offset)).map_err(judge)?;
            element.set_metadata(serde_json::to_string(&signature).map_err(Trouble::down)?);
        }
        if offsets.is_empty() {
            return Ok(());
        }
        let committed = self.committer.commit(list);
        committed
            .map_err(|it| it.of(format_args!("cannot commit offsets to {}", self.brief.cluster)))
    }

    /// One topic's trouble does not hold up the others.
    fn survey(&mut self) -> Result<(), Trouble> {
        let mut outcome = Ok(());
        self.answers = false;
        for topic in 0..self.brief.topics.len() {
            match self.survey_topic(topic) {
                Err(trouble) if !trouble.refused && !self.answers => return Err(trouble),
                other => outcome = outcome.and(other),
            }
        }
        outcome.inspect(|()| self.desk.0.lock().surveyed = true)
    }

    fn survey_topic(&mut self, topic: usize) -> Result<(), Trouble> {
        let (context, name) = (&self.brief.context, &self.brief.topics[topic]);
        let led = partitions(self.client.client(), name, REQUEST_TIME)?;
        self.answers = true;
        let (me, tasks) = (context.task_index(), context.component().tasks().len());
        let mine = (0..led.len() as i32).filter(|&it| task_of(topic, it, tasks) == me);
        let (mine, leaderless): (Vec<_>, Vec<_>) = mine.partition(|&it| led[it as usize]);
        let missing =
            leaderless.first().map(|it| format!("partition {it} of {name:?} has no leader"));

        let ends = self.look_up(topic, &mine, Offset::End)?;
        let new: Vec<_> =
            mine.into_iter().filter(|&it| !self.known.contains(&(topic, it))).collect();
        let found = match self.first_counts[topic] {
            Some(_) if new.is_empty() => Offsets::new(),
            _ => self.settle_starts(topic, led.len(), &new, &ends)?,
        };
        self.known.extend(found.keys());
        let mut desk = self.desk.0.lock();
        desk.ends.extend(ends);
        desk.found.extend(found);
        missing.map_or(Ok(()), |cause| Err(Trouble::down(cause)))
    }

    fn settle_starts(
        &mut self,
        topic: usize,
        count: usize,
        new: &[i32],
        ends: &Offsets,
    ) -> Result<Offsets, Trouble> {
        let Brief { context, topics, start, stored, .. } = &self.brief;
        let mut all = TopicPartitionList::new();
        all.add_partition_range(&topics[topic], 0, count as i32 - 1);
        let all = self.client.committed_offsets(all, REQUEST_TIME).map_err(judge)?;
        let (mut committed, mut first_count) =
            (BTreeMap::new(), self.first_counts[topic].unwrap_or(count));
        for element in all.elements() {
            element.error().map_err(judge)?;
            let Offset::Offset(offset) = element.offset() else { continue };
            let signature = serde_json::from_str::<Signature>(element.metadata()).ok();
            let own = signature.filter(|it| it.topology_id == context.topology_id());
            committed.insert(element.partition(), (offset, own.is_some()));
            first_count = own.map_or(first_count, |own| own.partitions.min(first_count));
        }
        // A checkpoint of an earlier submission knows of every partition that there was then.
        let stored_count =
            stored.keys().filter(|split| split.0 == topic).map(|it| it.1 as usize + 1);
        let is_signed = committed.values().any(|(_, own)| *own);
        let stored_count = stored_count.max().filter(|_| !is_signed);
        self.first_counts[topic] = Some(stored_count.unwrap_or(count).min(first_count));

        let earliest = self.look_up(topic, new, Offset::Beginning)?;
        let at_time = match start {
            KafkaStart::Time(time) => {
                self.look_up(topic, new, Offset::Offset((time.unix_micros() / 1000).max(0)))?
            }
            _ => Offsets::new(),
        };
        let (mut found, mut unsigned) = (Offsets::new(), Offsets::new());
        for &partition in new {
            let split = (topic, partition);
            let (Some(&earliest), Some(&latest)) = (earliest.get(&split), ends.get(&split)) else {
                return Err(Trouble::down(format!("partition {partition} told no offsets")));
            };
            let known = Known {
                stored: stored.get(&split).copied(),
                committed: committed.get(&partition).copied(),
                is_new: Some(partition as usize) >= self.first_counts[topic],
                earliest,
                latest,
                at_time: at_time.get(&split).copied(),
            };
            let offset = first_offset(*start, known);
            if offset < earliest {
                context.report_error(format_args!(
                    "offsets {offset} to {} of partition {partition} of {:?} were deleted unread",
                    earliest - 1,
                    topics[topic],
                ));
            }
            found.insert(split, offset.max(earliest));
            if known.stored.is_none() && !matches!(known.committed, Some((_, true))) {
                unsigned.insert(split, offset.max(earliest));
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

    /// The first offset, the end, or the first offset from a time on, of each that has one.
    fn look_up(&self, topic: usize, partitions: &[i32], which: Offset) -> Result<Offsets, Trouble> {
        let (mut list, mut offsets) = (TopicPartitionList::new(), Offsets::new());
        for &partition in partitions {
            list.add_partition_offset(&self.brief.topics[topic], partition, which)
                .map_err(judge)?;
        }
        if !partitions.is_empty() {
            list = self.client.offsets_for_times(list, REQUEST_TIME).map_err(judge)?;
        }
        for element in list.elements() {
            element.error().map_err(judge)?;
            if let Offset::Offset(offset) = element.offset() {
                offsets.insert((topic, element.partition()), offset);
            }
        }
        Ok(offsets)
    }
}
