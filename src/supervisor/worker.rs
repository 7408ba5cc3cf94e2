//! Starts a worker's process, and leaves on disk what the node's next run needs to adopt it.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use storm_topology::protocol::{self, LAUNCH_ENV, Launch, OUTPUT_DIR_ENV, Orders};
use tokio::task::spawn_blocking;

use super::code::Code;
use super::control::Link;
use super::logs::Log;
use super::plan::Placement;
use super::process::{self, OwnerTag, Process};
use super::{Shared, Topology, environment, files};
use crate::bundle::{JAVA_DIR, PROGRAM_FILE, RESOURCES_DIR};
use crate::java;

/// How long a worker outlives its node: enough for a service manager to restart the node, and
/// little for a stale worker to run.
const ORPHAN_TIMEOUT: Duration = Duration::from_secs(15);

const LAUNCH_FILE: &str = "launch.json";
const RECORD_FILE: &str = "process.json";

/// What adoption needs beyond the [`Launch`].
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Record {
    version: u32,
    pid: u32,
    bundle: String,
    restarts: u32,
}

pub struct Worker {
    pub placement: Placement,
    pub process: Process,
    pub link: Link,
    pub launch: Launch,
    pub restarts: u32,
    /// When this run of the node first saw it.
    pub since: Instant,
    pub log: Log,
    /// Where its own lines begin in the log.
    pub log_start: u64,
    launch_file: PathBuf,
}

impl Worker {
    /// Writes the launch file, and starts the process. Blocks.
    pub fn start(
        shared: &Shared,
        port: u16,
        placement: Placement,
        topology: &Topology,
        code: Code,
        restarts: u32,
    ) -> anyhow::Result<Self> {
        let Code { folder: code, manifest } = code;
        let name = &manifest.spec.name;
        ensure!(files::is_plain_name(name), "{name:?} cannot name a folder");
        let output_dir = shared.folders.output(name);
        let folder = shared.folders.slot(port);
        let log = Log::worker(&shared.folders.logs(), &topology.id, port);
        let launch = Launch {
            version: protocol::VERSION,
            cluster_id: placement.cluster_id.clone(),
            topology_id: topology.id.clone(),
            spec: manifest.spec,
            layout: topology.layout.clone(),
            worker: placement.worker,
            orders: topology.orders.clone(),
            listen: SocketAddr::new(shared.config.listen_ip, port),
            resources_dir: code.join(RESOURCES_DIR),
            scratch_dir: folder.join("scratch"),
            log_file: log.path().into(),
            control_file: shared.folders.control_file(),
            control_secret: shared.control.new_secret()?,
            orphan_timeout_ms: ORPHAN_TIMEOUT.as_millis() as u64,
            link_key: link_key(shared, &placement.cluster_id, &topology.id),
        };
        let launch_file = folder.join(LAUNCH_FILE);
        files::remove_folder(&folder)
            .and_then(|()| std::fs::create_dir_all(&launch.scratch_dir))
            .and_then(|()| store(&launch_file, &launch))
            .with_context(|| format!("cannot write in {}", folder.display()))?;

        // A worker that dies before it can rotate must not grow its log for ever.
        log.rotate_if_full()?;
        log.note(&format!("starting worker {} of {}", placement.worker, topology.id));
        let (output, log_start) = log.open().context("cannot open its log")?;
        let (program, args) = match manifest.program {
            Some(program) => (code.join(PROGRAM_FILE), program.args),
            None => (shared.own_binary.clone(), vec!["worker".into()]),
        };
        let mut command = std::process::Command::new(&program);
        environment::set(&mut command, shared, &launch.spec, &|id| launch.runs(id))?;
        process::log_to(&mut command, output)?;
        command.args(args).current_dir(&launch.resources_dir);
        command.env(LAUNCH_ENV, &launch_file).env(OUTPUT_DIR_ENV, output_dir);
        if manifest.java.is_some() {
            command.env(java::folder::FOLDER_ENV, code.join(JAVA_DIR));
        }

        let link = shared.control.expect(&launch, &placement);
        let process = spawn(&mut command, &program, &OwnerTag::new(shared.config.node, &folder))?;
        let bundle = placement.bundle.clone();
        let record = Record { version: 1, pid: process.pid(), bundle, restarts };
        if let Err(error) = store(&folder.join(RECORD_FILE), &record) {
            tracing::warn!(port, "a restart of this node will restart the worker too: {error}");
        }
        let since = Instant::now();
        Ok(Self { placement, process, link, launch, restarts, since, log, log_start, launch_file })
    }

    fn adopt(shared: &Shared, port: u16) -> Option<Self> {
        let folder = shared.folders.slot(port);
        let launch_file = folder.join(LAUNCH_FILE);
        let record = load::<Record>(&folder.join(RECORD_FILE)).filter(|it| it.version == 1)?;
        let launch =
            load::<Launch>(&launch_file).filter(|it| it.listen.ip() == shared.config.listen_ip)?;
        // After a change of token, the old key would keep it from its peers, or let strangers in.
        if launch.link_key != link_key(shared, &launch.cluster_id, &launch.topology_id) {
            return None;
        }
        let process = Process::adopt(record.pid, OwnerTag::new(shared.config.node, &folder))?;
        let assignment = &launch.orders.assignment;
        let placement = Placement {
            cluster_id: launch.cluster_id.clone(),
            topology_id: launch.topology_id.clone(),
            bundle: record.bundle,
            generation: assignment.generation,
            worker: launch.worker,
            epoch: assignment.workers.get(launch.worker as usize)?.place.as_ref()?.epoch,
        };
        let log = Log::worker(&shared.folders.logs(), &launch.topology_id, port);
        Some(Self {
            link: shared.control.expect(&launch, &placement),
            placement,
            process,
            launch,
            restarts: record.restarts,
            since: Instant::now(),
            log_start: log.size(),
            log,
            launch_file,
        })
    }

    /// Stores the orders too, so that adoption does not take the worker back to older ones.
    pub fn order(&mut self, orders: Orders) {
        if orders != self.launch.orders {
            // A commit alone is not worth a write: a worker restores only as an attempt begins.
            self.launch.orders.checkpoint.clone_from(&orders.checkpoint);
            let has_changed = std::mem::replace(&mut self.launch.orders, orders.clone()) != orders;
            if has_changed && let Err(error) = store(&self.launch_file, &self.launch) {
                tracing::warn!("cannot write {}: {error}", self.launch_file.display());
            }
            self.link.commands.send_modify(|commands| commands.orders = orders);
        }
    }
}

/// Adopts the workers of the node's last run, by port, and kills what dead ones left behind.
pub async fn adopt_all(shared: &Arc<Shared>) -> BTreeMap<u16, Worker> {
    let shared = shared.clone();
    let search = spawn_blocking(move || {
        let mut adopted = BTreeMap::new();
        let names = files::names_in(&shared.folders.workers()).unwrap_or_default();
        for port in names.iter().filter_map(|name| name.parse().ok()) {
            if let Some(worker) = Worker::adopt(&shared, port) {
                let topology = &worker.placement.topology_id;
                let pid = worker.process.pid();
                tracing::info!(%topology, port, pid, "adopted a running worker");
                adopted.insert(port, worker);
            } else {
                let folder = shared.folders.slot(port);
                OwnerTag::new(shared.config.node, &folder).kill_all();
                // The slot's next worker would report a folder that cannot be deleted.
                let _ = files::remove_folder(&folder);
            }
        }
        adopted
    });
    search.await.unwrap_or_default()
}

fn link_key(shared: &Shared, cluster_id: &str, topology_id: &str) -> Option<String> {
    Some(shared.config.token.as_ref()?.link_key(cluster_id, topology_id))
}

fn spawn(
    command: &mut std::process::Command,
    path: &Path,
    tag: &OwnerTag,
) -> anyhow::Result<Process> {
    let started = Instant::now();
    loop {
        let error = match Process::spawn(command, tag.clone()) {
            Ok(process) => return Ok(process),
            Err(error) => error,
        };
        let advice = match error.kind() {
            // Another slot forked while the program was being unpacked, and its child holds the
            // file open for writing until it execs.
            io::ErrorKind::ExecutableFileBusy if started.elapsed() < Duration::from_secs(5) => {
                std::thread::sleep(Duration::from_millis(10));
                continue;
            }
            io::ErrorKind::NotFound if path.exists() => {
                ". This node may lack its dynamic loader: build it for a musl target, which needs \
                 none"
            }
            io::ErrorKind::PermissionDenied => ". Is the data folder mounted with noexec?",
            _ => "",
        };
        anyhow::bail!("cannot run {}: {error}{advice}", path.display());
    }
}

fn store(path: &Path, value: &impl Serialize) -> io::Result<()> {
    files::replace(path, &serde_json::to_vec(value)?)
}

fn load<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_record_that_a_later_release_adopts_by_keeps_its_bytes() {
        let golden = r#"{"version":1,"pid":7,"bundle":"ab","restarts":2}"#;
        let record = Record { version: 1, pid: 7, bundle: "ab".into(), restarts: 2 };
        assert_eq!(serde_json::to_string(&record).unwrap(), golden);
        assert_eq!(serde_json::from_str::<Record>(golden).unwrap(), record);
    }
}
