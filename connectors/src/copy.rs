//! Tells the sinks of a topology that started from a savepoint from those of its original.

use storm_runtime::Context;
use storm_runtime::internal::COPY_ID;

/// What a sink adds to the names of its transactions. It is empty unless the topology is a copy.
pub fn suffix(context: &Context) -> String {
    let id = context.config::<String>(COPY_ID).ok().flatten().unwrap_or_default();
    let id: String = id.chars().filter(char::is_ascii_alphanumeric).collect();
    if id.is_empty() { id } else { format!("-{id}") }
}
