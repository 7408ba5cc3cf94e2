//! Decides from which offset a partition is read. This module does no I/O.

use serde::{Deserialize, Serialize};

use super::KafkaStart;

/// The metadata of our commits. Storm's has `topologyId` too.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Signature {
    pub topology_id: String,
    /// How many partitions the topic had when this submission first saw it.
    pub partitions: usize,
    /// The id of the topic that the offset belongs to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic_id: Option<String>,
}

/// What is known of a partition that a task is about to read.
#[derive(Debug, Clone, Copy, Default)]
pub struct Known {
    /// The offset in the checkpoint.
    pub stored: Option<i64>,
    /// The group's offset, and whether this submission committed it.
    pub committed: Option<(i64, bool)>,
    /// Whether the partition has been added since this submission started, so that none of it is
    /// old.
    pub is_new: bool,
    /// Whether the checkpoint has offsets of the topic's other partitions.
    pub is_resumed: bool,
    pub earliest: i64,
    pub latest: i64,
    /// The first record from the start time on, if there is one.
    pub at_time: Option<i64>,
}

pub fn first_offset(start: KafkaStart, known: Known) -> i64 {
    use KafkaStart::*;
    // A checkpoint that is older than the partition holds none of its records. The group may have
    // gone on since, under a version that has been rolled back or under a savepoint's original.
    let committed = known.committed.filter(|_| !(known.is_new && known.is_resumed));
    match (known.stored, committed, start) {
        (Some(offset), ..)
        | (_, Some((offset, true)), _)
        | (_, Some((offset, _)), Committed | CommittedOrLatest) => offset,
        (.., Time(_)) => known.at_time.unwrap_or(known.latest),
        (.., Latest | CommittedOrLatest) if !known.is_new => known.latest,
        _ => known.earliest,
    }
}

#[cfg(test)]
mod tests {
    use super::KafkaStart::*;
    use super::*;

    #[test]
    fn only_a_new_submission_follows_its_start() {
        let fresh = Known { earliest: 1, latest: 9, at_time: Some(5), ..Known::default() };
        let starts = [Committed, CommittedOrLatest, Earliest, Latest, Time(Default::default())];
        let offsets = |known| starts.map(|start| first_offset(start, known));
        assert_eq!(offsets(fresh), [1, 9, 1, 9, 5]);
        assert_eq!(offsets(Known { is_new: true, ..fresh }), [1, 1, 1, 1, 5]);
        assert_eq!(offsets(Known { at_time: None, ..fresh })[4], 9);
        assert_eq!(offsets(Known { committed: Some((3, false)), ..fresh }), [3, 3, 1, 9, 5]);
        assert_eq!(offsets(Known { committed: Some((3, true)), ..fresh }), [3; 5]);
        assert_eq!(offsets(Known { stored: Some(2), committed: Some((3, true)), ..fresh }), [2; 5]);
    }

    #[test]
    fn a_partition_that_is_newer_than_the_checkpoint_is_read_whole_wherever_the_group_stands() {
        for is_own in [true, false] {
            let committed = Some((7, is_own));
            let added = Known { committed, is_new: true, earliest: 1, ..Known::default() };
            assert_eq!(first_offset(Committed, added), 7);
            assert_eq!(first_offset(Committed, Known { is_resumed: true, ..added }), 1);
        }
    }

    #[test]
    fn the_signature_keeps_its_form() {
        let signature = Signature { topology_id: "job-1-2".into(), partitions: 3, topic_id: None };
        let text = serde_json::to_string(&signature).unwrap();
        assert_eq!(text, r#"{"topologyId":"job-1-2","partitions":3}"#);
        assert_eq!(serde_json::from_str::<Signature>(&text).unwrap(), signature);
        let signature = Signature { topic_id: Some("x".into()), ..signature };
        assert!(serde_json::to_string(&signature).unwrap().ends_with(r#","topicId":"x"}"#));
    }
}
