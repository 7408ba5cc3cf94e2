//! The state that the cluster keeps for Trident's spouts.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Every Trident spout that the cluster keeps state for.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TridentSpouts {
    pub spouts: Vec<TridentSpout>,
}

/// What is kept under one Trident spout's id.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TridentSpout {
    /// The id that was given to `newStream`, after any `transactional.zookeeper.root` of its own.
    pub id: String,
    /// The name of the topology that used it last.
    pub topology: String,
    /// Whether that topology still exists.
    pub in_use: bool,
    /// The next transaction to commit, once one has committed.
    pub txid: Option<u64>,
    pub bytes: u64,
}
