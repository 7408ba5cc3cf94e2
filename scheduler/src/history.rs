//! The versions of a topology that it can be rolled back to.
//!
//! A history belongs to a lineage. So it goes on through a kill and a resume, and ends with the
//! state that it describes. Clusters of format level 1 keep none.

use std::sync::Arc;

use storm_topology::state::Mode;

use crate::checkpoint_state::Checkpoint;
use crate::state::ClusterState;
use crate::topology::{BlobId, Definition, Topology};

/// The first format level that stores histories and suspended topologies.
pub const HISTORY_LEVEL: u32 = 2;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct History {
    /// The version that runs, or that ran last if the topology has been killed.
    pub current: Deployment,
    /// The versions that have been replaced or killed, the oldest first.
    pub past: Vec<Arc<Version>>,
}

/// When and how a version came to run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Deployment {
    /// Versions are numbered from 1, and a rollback makes a new one.
    pub number: u32,
    pub at_ms: u64,
    pub origin: Origin,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Submit,
    Update,
    /// It took over the state of a killed topology.
    Resume,
    Savepoint,
    /// It has the code and the state of the version with this number.
    Rollback(u32),
}

/// A version that no longer runs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Version {
    pub deployment: Deployment,
    pub definition: Definition,
    /// The checkpoint at which it stopped.
    pub checkpoint: Option<Checkpoint>,
    pub replaced_ms: u64,
}

impl Version {
    /// The checkpoint that a rollback to this version restores. A version that keeps nothing goes
    /// on from the latest one instead, which holds its dead letters.
    pub fn restored_checkpoint(&self) -> Option<Checkpoint> {
        self.checkpoint.filter(|_| self.definition.mode != Mode::Off)
    }
}

impl History {
    pub fn version(&self, number: u32) -> Option<&Version> {
        self.past.iter().map(Arc::as_ref).find(|version| version.deployment.number == number)
    }
}

impl ClusterState {
    pub fn history(&self, topology: &Topology) -> History {
        let stored = self.histories.get(&topology.checkpoints.lineage).cloned();
        stored.unwrap_or_else(|| History {
            current: Deployment { number: 1, at_ms: topology.submitted_ms, origin: Origin::Submit },
            past: Vec::new(),
        })
    }

    /// The history of the killed topology of this name. Its last version is the one that was killed.
    pub fn saved_history(&self, name: &str) -> Option<&History> {
        self.histories.get(&self.saved(name)?.lineage)
    }

    /// The version of this name that was killed, if its checkpoint is still saved.
    pub fn killed_version(&self, name: &str) -> Option<&Version> {
        let history = self.saved_history(name)?;
        history.version(history.current.number)
    }

    /// Clears the checkpoints of past versions that `is_lost` picks by their lineage and manifest,
    /// but for those from which a topology starts or an update under way may. It is for a state
    /// that has yet to found a cluster, since it is no command.
    pub fn clear_past_checkpoints(&mut self, is_lost: impl Fn(&str, BlobId) -> bool) {
        let mut lost = self.referenced_checkpoints();
        lost.retain(|it| is_lost(it.lineage, it.manifest) && !self.starts_from(it));
        for updating in self.topologies().filter(|topology| topology.update.is_some()) {
            lost.retain(|it| it.lineage != updating.checkpoints.lineage);
        }
        let lost = Vec::from_iter(lost.iter().map(|it| (it.lineage.to_owned(), it.manifest)));
        for (lineage, manifest) in lost {
            let Some(history) = self.histories.get_mut(&lineage) else { continue };
            for version in &mut history.past {
                Arc::make_mut(version).checkpoint.take_if(|it| it.manifest == manifest);
            }
        }
    }

    /// Every past version, with its lineage.
    pub(crate) fn past_versions(&self) -> impl Iterator<Item = (&str, &Version)> {
        self.histories.iter().flat_map(|(lineage, history)| {
            history.past.iter().map(move |version| (lineage.as_str(), version.as_ref()))
        })
    }
}
