//! The bytes of the state and of commands: a format level, then postcard.
//!
//! The state is many small records, since sled loses large values in a power cut. The first byte
//! of a key says what the record is. postcard has no field names, so golden tests pin the bytes.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use storm_topology::ids::Revision;

use crate::command::Command;
use crate::state::{ClusterState, Node};
use crate::topology::Topology;

/// The highest format level that this release reads and writes.
pub const FORMAT: u32 = 1;

const ANSWER: u8 = b'a';
const COUNTERS: u8 = b'c';
const DEFINITION: u8 = b'd';
const EVENT: u8 = b'e';
const KEEPING: u8 = b'k';
const LOG_LEVELS: u8 = b'l';
const NODE: u8 = b'n';
const LIVENESS: u8 = b'p';
const REMOVED: u8 = b'r';
const STATUS: u8 = b's';
const UPDATE: u8 = b'u';
const SEATS: u8 = b'w';
const SAVED: u8 = b'z';

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("written at format level {0}, and this release supports only {FORMAT}; upgrade it")]
    Newer(u32),
    #[error("the bytes are damaged: {0}")]
    Damaged(#[from] postcard::Error),
    #[error("the record `{0}` is unknown or missing")]
    Record(String),
}

impl Command {
    pub fn encode(&self) -> Vec<u8> {
        encode(self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        decode(bytes)
    }
}

impl ClusterState {
    /// Keys and values, none past [`MAX_RECORD_BYTES`](crate::limits::MAX_RECORD_BYTES).
    pub fn records(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        let mut records = vec![
            record(COUNTERS, &[], &self.counters),
            record(LIVENESS, &[], &self.liveness),
            record(REMOVED, &[], &self.removed),
        ];
        records.extend(self.nodes().map(|node| record(NODE, &node.id.0.to_be_bytes(), node)));
        for topology in self.topologies() {
            let id = topology.id.as_bytes();
            records.extend([
                record(DEFINITION, id, &(topology.submitted_ms, &topology.definition)),
                record(STATUS, id, &(topology.revision, &topology.status)),
                record(LOG_LEVELS, id, &topology.log_levels),
                record(
                    SEATS,
                    id,
                    &(topology.generation, &topology.workers, topology.drains_predecessors),
                ),
                record(KEEPING, id, &(&topology.checkpoints, &topology.updated)),
            ]);
            records.extend(topology.update.as_deref().map(|update| record(UPDATE, id, update)));
        }
        records.extend(self.saved.iter().map(|(name, it)| record(SAVED, name.as_bytes(), &**it)));
        for (number, event) in self.events.iter() {
            records.push(record(EVENT, &number.to_be_bytes(), &**event));
        }
        for (revision, answer) in self.answers.iter() {
            records.push(record(ANSWER, &revision.0.to_be_bytes(), answer));
        }
        records
    }

    /// Reads [`records`](Self::records), in any order. None at all is a new cluster.
    pub fn from_records<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        records: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self, DecodeError> {
        let records: Vec<(K, V)> = records.into_iter().collect();
        read(&records.iter().map(|(key, value)| (key.as_ref(), value.as_ref())).collect())
    }
}

fn read(records: &BTreeMap<&[u8], &[u8]>) -> Result<ClusterState, DecodeError> {
    let odd = |key: &[u8]| DecodeError::Record(key.escape_ascii().to_string());
    let mut state = ClusterState::default();
    for (&key, &value) in records {
        let (&kind, name) = key.split_first().ok_or_else(|| odd(key))?;
        let number = || name.try_into().map(u64::from_be_bytes).map_err(|_| odd(key));
        let text = || String::from_utf8(name.to_vec()).map_err(|_| odd(key));
        let sibling = |kind: u8| {
            let key = [&[kind], name].concat();
            records.get(&*key).copied().ok_or_else(|| odd(&key))
        };
        match kind {
            COUNTERS => state.counters = decode(value)?,
            LIVENESS => state.liveness = decode(value)?,
            REMOVED => state.removed = decode(value)?,
            NODE => {
                let node: Node = decode(value)?;
                state.nodes.insert(node.id, Arc::new(node));
            }
            EVENT => {
                Arc::make_mut(&mut state.events).insert(number()?, Arc::new(decode(value)?));
            }
            ANSWER => {
                Arc::make_mut(&mut state.answers).insert(Revision(number()?), decode(value)?);
            }
            SAVED => drop(state.saved.insert(text()?, Arc::new(decode(value)?))),
            DEFINITION => {
                let id = text()?;
                let (submitted_ms, definition) = decode(value)?;
                let (revision, status) = decode(sibling(STATUS)?)?;
                let (generation, workers, drains_predecessors) = decode(sibling(SEATS)?)?;
                let (checkpoints, updated) = decode(sibling(KEEPING)?)?;
                let topology = Topology {
                    id: id.clone(),
                    submitted_ms,
                    definition,
                    status,
                    log_levels: decode(sibling(LOG_LEVELS)?)?,
                    revision,
                    generation,
                    workers,
                    drains_predecessors,
                    checkpoints,
                    update: sibling(UPDATE).ok().map(decode).transpose()?.map(Arc::new),
                    updated,
                };
                state.topologies.insert(id, Arc::new(topology));
            }
            STATUS | SEATS | LOG_LEVELS | KEEPING | UPDATE => {
                sibling(DEFINITION)?;
            }
            _ => return Err(odd(key)),
        }
    }
    Ok(state)
}

fn record(kind: u8, name: &[u8], value: &impl Serialize) -> (Vec<u8>, Vec<u8>) {
    ([&[kind], name].concat(), encode(value))
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(&(FORMAT, value)).expect("postcard encodes every type of the state")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    match postcard::take_from_bytes::<u32>(bytes)? {
        (level, _) if level > FORMAT => Err(DecodeError::Newer(level)),
        (_, rest) => Ok(postcard::from_bytes(rest)?),
    }
}

pub(crate) fn encoded_len(value: &impl Serialize) -> usize {
    encode(value).len()
}
