//! Runs a job on new nodes of this machine.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use storm_bench::cluster::Cluster;
use storm_bench::with_descendants;
use tempfile::TempDir;

use crate::events::Events;
use crate::job::Job;

pub struct Run {
    pub cluster: Cluster,
    pub events: Events,
    program: PathBuf,
}

impl Run {
    /// Starts the job with the `storm-node` and the `state` in the folder `binaries`.
    pub fn start(binaries: &Path, nodes: usize, job: &Job) -> Result<Self> {
        let events = Events::create(job)?;
        let folder = TempDir::new_in(&job.dir)?;
        let cluster = Cluster::start_in(binaries.join("storm-node"), folder, nodes, false)?;
        let run = Self { cluster, events, program: binaries.join("state") };
        run.send("submit", job)?;
        Ok(run)
    }

    pub fn send(&self, command: &str, job: &Job) -> Result<()> {
        let program = self.program.to_string_lossy();
        self.cluster.cli(0, &[command, &program, "--", "job", &serde_json::to_string(job)?])
    }

    /// The bytes that a node and its workers have sent to the disk.
    pub fn written_bytes(&self, node: usize) -> Result<u64> {
        let of_process = |pid: u32| -> Result<u64> {
            let counters = std::fs::read_to_string(format!("/proc/{pid}/io"))?;
            let written = counters.lines().find_map(|line| line.strip_prefix("write_bytes: "));
            Ok(written.context("Linux does not count writes")?.parse()?)
        };
        with_descendants([self.cluster.pid(node)?]).into_iter().map(of_process).sum()
    }

    /// The disk that a node's data folder takes, without the copies of the program.
    pub fn held_bytes(&self, node: usize) -> Result<u64> {
        let program_bytes = self.program.metadata()?.len();
        let data_dir = self.cluster.data_dir(node);
        let bundles = data_dir.join("blobs");
        let mut unvisited = vec![data_dir];
        let mut inodes = BTreeSet::new();
        let mut held = 0;
        while let Some(folder) = unvisited.pop() {
            // Files and folders come and go meanwhile.
            for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
                let Ok(metadata) = entry.metadata() else { continue };
                if metadata.is_dir() {
                    unvisited.extend(Some(entry.path()).filter(|path| *path != bundles));
                } else if metadata.len() != program_bytes && inodes.insert(metadata.ino()) {
                    held += metadata.blocks() * 512;
                }
            }
        }
        Ok(held)
    }
}
