//! The state of one key.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

/// What a running bolt has for one key now, which may be ahead of its last checkpoint.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeyState {
    pub topology_id: String,
    pub component: String,
    /// The fields of the bolt's key, and the values that were asked for.
    pub key_fields: Vec<String>,
    pub key: Vec<String>,
    /// The task that has the key.
    pub task: u32,
    /// Each state by its name, or what a built-in makes of them. Null if the key has none.
    #[schema(value_type = Value)]
    pub state: Box<RawValue>,
    /// Whether any of it is left out for its size.
    pub cut: bool,
}
