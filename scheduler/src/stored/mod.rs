//! The bytes of the state and of commands: a format level, then that level's types in postcard.
//!
//! A node writes at the cluster's level, which Nimbus raises only once every node supports the next
//! one. So a node of an older release can read all that it is sent. The state is many small
//! records, since sled loses large values in a power cut.
//!
//! To add a field or a variant to a stored type:
//!
//! 1. Copy the type to the new level's file, and add it there. In the earlier files, list it under
//!    `later`. Every other type adds the new level to those that it names.
//! 2. Raise [`FORMAT`], and add the level to [`Stored`], [`encode`] and [`decode`].
//!
//! Until a cluster has reached the new level, it refuses any command that uses the addition.
//! What a command does to the state is part of a level too, since every replica must do the same.

pub(crate) mod codec;
mod v1;
mod v2;

use std::collections::BTreeMap;
use std::sync::Arc;

use storm_topology::ids::Revision;

use self::codec::Codec;
use crate::command::{Command, Refusal};
use crate::history::{History, Version};
use crate::state::{ClusterState, Node};
use crate::topology::Topology;
use crate::trident::TridentState;

/// The highest format level that this release reads and writes.
pub const FORMAT: u32 = 2;

// The first byte of a record's key says what the record holds.
const ANSWER: u8 = b'a';
const COUNTERS: u8 = b'c';
const DEFINITION: u8 = b'd';
const EVENT: u8 = b'e';
const HISTORY: u8 = b'h';
const CHECKPOINTS: u8 = b'k';
const LOG_LEVELS: u8 = b'l';
const NODE: u8 = b'n';
const LIVENESS: u8 = b'p';
const REMOVED: u8 = b'r';
const STATUS: u8 = b's';
const TRIDENT_HOLDER: u8 = b't';
const UPDATE: u8 = b'u';
const VERSION: u8 = b'v';
const WORKERS: u8 = b'w';
const TRIDENT_ENTRY: u8 = b'x';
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
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        decode(bytes)
    }
}

impl ClusterState {
    /// Encodes a command at the cluster's level, for Raft's log.
    pub fn encode(&self, command: &Command) -> Result<Vec<u8>, Refusal> {
        encode(self.format(), command)
    }

    /// The state as keys and values, none past [`MAX_RECORD_BYTES`](crate::limits::MAX_RECORD_BYTES).
    pub fn records(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        let mut records = vec![
            self.record(COUNTERS, &[], &self.counters),
            self.record(LIVENESS, &[], &self.liveness),
            self.record(REMOVED, &[], &self.removed),
        ];
        records.extend(self.nodes().map(|node| self.record(NODE, &node.id.0.to_be_bytes(), node)));
        for topology in self.topologies().cloned() {
            let id = topology.id.as_bytes();
            let workers = (topology.generation, topology.workers, topology.drains_predecessors);
            records.extend([
                self.record(DEFINITION, id, &(topology.submitted_ms, topology.definition)),
                self.record(STATUS, id, &(topology.revision, topology.status)),
                self.record(LOG_LEVELS, id, &topology.log_levels),
                self.record(WORKERS, id, &workers),
                self.record(CHECKPOINTS, id, &(topology.checkpoints, topology.updated)),
            ]);
            records.extend(topology.update.map(|update| self.record(UPDATE, id, &*update)));
        }
        for (name, saved) in &self.saved {
            records.push(self.record(SAVED, name.as_bytes(), &**saved));
        }
        for (lineage, history) in &self.histories {
            records.push(self.record(HISTORY, lineage.as_bytes(), &history.current));
        }
        for (lineage, version) in self.past_versions() {
            let name = format!("{lineage}\0{:010}", version.deployment.number);
            records.push(self.record(VERSION, name.as_bytes(), version));
        }
        for (id, kept) in self.trident_states() {
            records.push(self.record(TRIDENT_HOLDER, id.as_bytes(), &kept.holder));
            for (path, data) in &kept.entries.0 {
                records.push(self.record(TRIDENT_ENTRY, format!("{id}\0{path}").as_bytes(), data));
            }
        }
        for (number, event) in self.events.iter() {
            records.push(self.record(EVENT, &number.to_be_bytes(), &**event));
        }
        for (revision, answer) in self.answers.iter() {
            records.push(self.record(ANSWER, &revision.0.to_be_bytes(), answer));
        }
        records
    }

    fn record(&self, kind: u8, name: &[u8], value: &impl Stored) -> (Vec<u8>, Vec<u8>) {
        let bytes = encode(self.format(), value).expect("`apply` admits nothing of a later level");
        ([&[kind], name].concat(), bytes)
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
    let unknown = |key: &[u8]| DecodeError::Record(key.escape_ascii().to_string());
    let mut state = ClusterState::default();
    for (&key, &value) in records {
        let (&kind, name) = key.split_first().ok_or_else(|| unknown(key))?;
        let number = || name.try_into().map(u64::from_be_bytes).map_err(|_| unknown(key));
        let text = || String::from_utf8(name.to_vec()).map_err(|_| unknown(key));
        let sibling = |kind: u8| {
            let key = [&[kind], name].concat();
            records.get(&*key).copied().ok_or_else(|| unknown(&key))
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
            HISTORY => {
                let history = History { current: decode(value)?, past: Vec::new() };
                state.histories.insert(text()?, history);
            }
            // The keys are in order, so its history and the older versions have been read.
            VERSION => {
                let name = text()?;
                let (lineage, _) = name.split_once('\0').ok_or_else(|| unknown(key))?;
                let history = state.histories.get_mut(lineage).ok_or_else(|| unknown(key))?;
                history.past.push(Arc::new(decode::<Version>(value)?));
            }
            TRIDENT_HOLDER => {
                let kept = TridentState { holder: decode(value)?, entries: Default::default() };
                state.trident.insert(text()?, Arc::new(kept));
            }
            // The keys are in order, so its holder has been read.
            TRIDENT_ENTRY => {
                let name = text()?;
                let (id, path) = name.split_once('\0').ok_or_else(|| unknown(key))?;
                let kept = state.trident.get_mut(id).ok_or_else(|| unknown(key))?;
                Arc::make_mut(kept).entries.0.insert(path.into(), decode(value)?);
            }
            DEFINITION => {
                let id = text()?;
                let (submitted_ms, definition) = decode(value)?;
                let (revision, status) = decode(sibling(STATUS)?)?;
                let (generation, workers, drains_predecessors) = decode(sibling(WORKERS)?)?;
                let (checkpoints, updated) = decode(sibling(CHECKPOINTS)?)?;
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
            STATUS | WORKERS | LOG_LEVELS | CHECKPOINTS | UPDATE => {
                sibling(DEFINITION)?;
            }
            _ => return Err(unknown(key)),
        }
    }
    Ok(state)
}

/// A type that every format level can store.
pub(crate) trait Stored: Codec<1> + Codec<2> {}

impl<T: Codec<1> + Codec<2>> Stored for T {}

pub(crate) fn encode(level: u32, value: &impl Stored) -> Result<Vec<u8>, Refusal> {
    match level.min(FORMAT) {
        ..=1 => encode_at::<1>(value),
        2 => encode_at::<2>(value),
        level => unreachable!("format level {level} has no codec"),
    }
}

fn decode<T: Stored>(bytes: &[u8]) -> Result<T, DecodeError> {
    match postcard::take_from_bytes::<u32>(bytes)? {
        (..=1, body) => decode_at::<1, T>(body),
        (2, body) => decode_at::<2, T>(body),
        (level, _) => Err(DecodeError::Newer(level)),
    }
}

pub(crate) fn encode_at<const LEVEL: u32>(value: &impl Codec<LEVEL>) -> Result<Vec<u8>, Refusal> {
    let frozen = value.freeze().ok_or_else(|| {
        Refusal::Conflict(format!(
            "this needs a later format level than the cluster's {LEVEL}; upgrade every node first"
        ))
    })?;
    Ok(postcard::to_stdvec(&(LEVEL, frozen)).expect("postcard encodes every frozen type"))
}

/// Decodes the bytes that follow the level.
pub(crate) fn decode_at<const LEVEL: u32, T: Codec<LEVEL>>(body: &[u8]) -> Result<T, DecodeError> {
    Ok(T::thaw(postcard::from_bytes(body)?))
}
