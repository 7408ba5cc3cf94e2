//! What the nodes of a cluster with no topology use.

use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use storm_bench::cluster::Cluster;
use storm_bench::{cpu_secs, memory_mb};

pub struct Idle {
    cluster: Cluster,
    since: Instant,
    cpu_secs: Vec<f64>,
}

/// The most that any one node uses of each resource.
#[derive(Default)]
pub struct Usage {
    percent_of_core: f64,
    peak_mb: f64,
    disk_kib: u64,
}

impl Idle {
    pub fn start() -> Result<Self> {
        let cluster = Cluster::start(3)?;
        let mut idle = Self { cpu_secs: vec![0.0; cluster.size()], cluster, since: Instant::now() };
        idle.usage()?;
        Ok(idle)
    }

    /// Measures the nodes. The share of a core is that since the last call.
    pub fn usage(&mut self) -> Result<Usage> {
        let secs = std::mem::replace(&mut self.since, Instant::now()).elapsed().as_secs_f64();
        let mut most = Usage::default();
        for (node, before) in self.cpu_secs.iter_mut().enumerate() {
            let pid = self.cluster.pid(node)?;
            let before = std::mem::replace(before, cpu_secs(pid)?);
            let percent = 100.0 * (cpu_secs(pid)? - before) / secs;
            most.percent_of_core = most.percent_of_core.max(percent);
            most.peak_mb = most.peak_mb.max(memory_mb(pid, "VmHWM")?);
            most.disk_kib = most.disk_kib.max(disk_kib(&self.cluster.data_dir(node))?);
        }
        Ok(most)
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { percent_of_core, peak_mb, disk_kib } = self;
        write!(
            f,
            "{percent_of_core:.1}% of a core, at most {peak_mb:.0} MB, {disk_kib} KiB of disk"
        )
    }
}

fn disk_kib(path: &Path) -> Result<u64> {
    // The store may delete a file between the listing and this.
    let Ok(metadata) = path.symlink_metadata() else { return Ok(0) };
    match metadata.is_dir() {
        true => path.read_dir()?.map(|entry| disk_kib(&entry?.path())).sum(),
        false => Ok(metadata.blocks() / 2),
    }
}
