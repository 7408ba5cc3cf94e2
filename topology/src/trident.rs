//! The state that Trident keeps for one spout: its current transaction, and what each batch held.
//!
//! It is a tree of small texts, as it is in ZooKeeper. A path's segments are joined by `/`.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// The longest transaction id of a spout, and the longest path.
pub const MAX_NAME_BYTES: usize = 512;
/// With its names, an entry must fit one record of the cluster's state.
pub const MAX_DATA_BYTES: usize = 56_000;
/// The most that one write changes, so that it fits a Raft entry.
const MAX_WRITE_BYTES: usize = 57_000;
/// The most that one spout keeps. It is enough for some 500 partitions of Kafka.
pub const MAX_SPOUT_BYTES: usize = 512 << 10;
/// What an entry counts for beyond its text, so that the limits also bound the number of entries.
pub const ENTRY_OVERHEAD_BYTES: usize = 100;

/// Sets the data at a path, or deletes the entry if there is no data.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub path: String,
    pub data: Option<String>,
}

impl Change {
    /// Checks the limits that do not depend on what the spout `id` already keeps.
    pub fn check(&self, id: &str) -> Result<(), String> {
        let Self { path, data } = self;
        check_name("path", path)?;
        match data.as_ref().map_or(0, String::len) {
            ..=MAX_DATA_BYTES => Ok(()),
            size => Err(format!(
                "the metadata of the Trident spout `{id}` at {path} takes {size} bytes, and the \
                 limit is {MAX_DATA_BYTES}; keep positions there, and no records"
            )),
        }
    }

    /// The most that it takes in a Raft entry.
    fn encoded_bytes(&self) -> usize {
        const LENGTHS_BYTES: usize = 8;
        self.path.len() + self.data.as_ref().map_or(0, String::len) + LENGTHS_BYTES
    }
}

/// Divides changes, in their order, among as few writes as Raft's entries can hold. Only
/// deletions may be divided, since half of a batch's metadata would replay it wrongly.
pub fn split_into_writes(changes: Vec<Change>) -> Result<Vec<Vec<Change>>, String> {
    let mut writes: Vec<Vec<Change>> = Vec::new();
    let mut last_bytes = 0;
    for change in changes {
        let bytes = change.encoded_bytes();
        match writes.last_mut().filter(|_| last_bytes + bytes <= MAX_WRITE_BYTES) {
            Some(last) => {
                last.push(change);
                last_bytes += bytes;
            }
            None => {
                writes.push(vec![change]);
                last_bytes = bytes;
            }
        }
    }
    let storing = writes.iter().filter(|write| write.iter().any(|change| change.data.is_some()));
    if storing.count() > 1 {
        return Err(format!(
            "one task's partitions have over {MAX_WRITE_BYTES} bytes of metadata for a batch: \
             give the spout more tasks"
        ));
    }
    Ok(writes)
}

/// The data at each path.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entries(pub BTreeMap<String, String>);

impl Entries {
    pub fn get(&self, path: &str) -> Option<&str> {
        self.0.get(path).map(String::as_str)
    }

    /// The next segment of each path below `path`.
    pub fn children(&self, path: &str) -> Vec<String> {
        let prefix = format!("{path}/");
        let below = self.0.range(prefix.clone()..).map_while(|(it, _)| it.strip_prefix(&prefix));
        let names: BTreeSet<_> = below.filter_map(|rest| rest.split('/').next()).collect();
        names.into_iter().map(String::from).collect()
    }

    /// The id of the next transaction to commit, once one has committed.
    pub fn current_transaction(&self) -> Option<u64> {
        self.get("coordinator/currtx")?.parse().ok()
    }

    /// The size that counts towards the limits.
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(path, data)| path.len() + data.len() + ENTRY_OVERHEAD_BYTES).sum()
    }

    /// The entries of the spout `id` after all of `changes`, unless that would pass a limit.
    pub fn after(&self, id: &str, changes: Vec<Change>) -> Result<Self, String> {
        let mut changed = self.clone();
        for change in changes {
            change.check(id)?;
            match change.data {
                Some(data) => changed.0.insert(change.path, data),
                None => changed.0.remove(&change.path),
            };
        }
        if changed.bytes() > MAX_SPOUT_BYTES {
            return Err(format!(
                "the state of the Trident spout `{id}` is at its limit of {} KiB; give it fewer \
                 partitions, or lower `topology.max.spout.pending`",
                MAX_SPOUT_BYTES >> 10
            ));
        }
        Ok(changed)
    }
}

/// Checks a transaction id or a path. `what` says which it is.
pub fn check_name(what: &str, name: &str) -> Result<(), String> {
    match (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains('\0') {
        true => Ok(()),
        false => Err(format!("a Trident {what} has 1 to {MAX_NAME_BYTES} bytes, and no NUL")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn children_are_the_next_segments_below_a_path_and_no_others() {
        let paths = ["user/p1", "user/p1-b/9", "user/p1/7", "user/p1/8", "user/p10/3", "users/x"];
        let entries = Entries(paths.map(|path| (path.into(), String::new())).into());
        assert_eq!(entries.children("user"), ["p1", "p1-b", "p10"]);
        assert_eq!(entries.children("user/p1"), ["7", "8"]);
        assert_eq!(entries.children("user/p2"), [""; 0]);
    }

    #[test]
    fn deletions_may_take_several_writes_and_stored_data_may_not() {
        let change = |size| Change { path: "p".into(), data: Some("d".repeat(size)) };
        let mut changes = Vec::from([10, MAX_DATA_BYTES].map(change));
        changes.extend(vec![Change { path: "p".repeat(400), data: None }; 4]);
        let writes = split_into_writes(changes).unwrap();
        assert_eq!(writes.iter().map(Vec::len).collect::<Vec<_>>(), [4, 2]);
        let refusal = split_into_writes([MAX_DATA_BYTES, 2000].map(change).into()).unwrap_err();
        assert!(refusal.contains("more tasks"), "{refusal}");
    }
}
