//! One partition that a spout task reads, and what its reader learns of changes to the log.

use storm_runtime::{Context, Metric, SourcePart};

use super::client::Listener;
use super::pending_offsets::PendingOffsets;
use super::positions::{Split, is_another_topic};

/// Whether a partition's topic is still the one that has its name.
#[derive(Clone, Copy, PartialEq)]
pub enum TopicStatus {
    Current,
    /// The reader has met a new topic, and the metadata thread has not. What the reader fetches is dropped.
    Replaced,
    /// The topic is deleted, and the metadata thread has found no such partition in the new one.
    Gone,
}

pub struct Partition {
    pub split: Split,
    pub part: SourcePart,
    pub topic_id: Option<String>,
    pub topic_status: TopicStatus,
    /// Whether the reader has found its position deleted, and has had no record since.
    pub was_reset: bool,
    pub pending: PendingOffsets,
    /// How many of its records the task has read, and has yet to emit.
    pub queued: usize,
    /// The offset at which reading stops, once that is known.
    pub stop: Option<i64>,
    pub caught_up: bool,
    /// The gauges of the partition's position and of its end.
    pub lag: Option<[Metric; 2]>,
}

/// Takes in what the reader has logged, which is in order with its records.
pub fn apply_log(
    log: &Listener,
    topics: &[String],
    partitions: &mut [Partition],
    context: &Context,
) {
    let ids: Vec<_> = topics.iter().map(|topic| log.topic_id(topic)).collect();
    let resets = std::mem::take(&mut *log.resets.lock());
    for partition in partitions.iter_mut().filter(|it| it.topic_status != TopicStatus::Gone) {
        let (topic, number) = partition.split;
        if is_another_topic(&partition.topic_id, &ids[topic]) {
            partition.topic_status = TopicStatus::Replaced;
            continue;
        }
        partition.topic_status = TopicStatus::Current;
        if resets.iter().any(|reset| reset.1 == number && reset.0 == topics[topic]) {
            partition.was_reset = true;
            context.report_error(format_args!(
                "offset {} has left the log of partition {number} of {:?}: records were deleted \
                 unread, and the spout goes on from the oldest that is left",
                partition.pending.next, topics[topic]
            ));
        }
    }
}
