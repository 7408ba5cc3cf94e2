//! How far each Kafka spout is behind, in the form that Storm gives.
//!
//! A spout task reports two gauges for each of its partitions: `kafka.position/TOPIC/PARTITION` and
//! `kafka.end/TOPIC/PARTITION`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::TopologyPage;

/// How far a Kafka spout is behind.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SpoutLag {
    pub spout_id: String,
    /// `KAFKA`
    pub spout_type: String,
    /// By topic, and then by partition.
    pub spout_lag_result: BTreeMap<String, BTreeMap<String, PartitionLag>>,
}

/// How far a spout is behind in one partition.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PartitionLag {
    /// The oldest record that is not acked. The group gets it at the next checkpoint.
    pub consumer_committed_offset: u64,
    /// The offset after the newest record, as last seen.
    pub log_head_offset: u64,
    pub lag: u64,
}

impl TopologyPage {
    /// The lag of each Kafka spout, by its id.
    pub fn lag(&self) -> BTreeMap<String, SpoutLag> {
        let mut spouts = BTreeMap::new();
        for executor in &self.executor_stats {
            for (name, &position) in &executor.metrics {
                let Some(split) = name.strip_prefix("kafka.position/") else { continue };
                let end = executor.metrics.get(&format!("kafka.end/{split}"));
                let (Some((topic, partition)), Some(&end)) = (split.rsplit_once('/'), end) else {
                    continue;
                };
                let spout = spouts.entry(executor.component.clone()).or_insert_with(|| SpoutLag {
                    spout_id: executor.component.clone(),
                    spout_type: "KAFKA".into(),
                    spout_lag_result: BTreeMap::new(),
                });
                let position = position as u64;
                let end = end as u64;
                let lag = PartitionLag {
                    consumer_committed_offset: position,
                    log_head_offset: end,
                    lag: end.saturating_sub(position),
                };
                spout
                    .spout_lag_result
                    .entry(topic.into())
                    .or_default()
                    .insert(partition.into(), lag);
            }
        }
        spouts
    }
}
