//! Each topology's code on this node: fetched, unpacked and set up once, for all of its slots.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;
use storm_topology::protocol::LOG_FILE_BYTES;
use tokio::task::spawn_blocking;

use super::health::Limits;
use super::logs::Log;
use super::process::{self, OwnerTag, Process};
use super::{Shared, Topology, environment, files};
use crate::bundle::{self, Manifest, RESOURCES_DIR};
use crate::python;

/// This file is written last. It holds the boot's id, since nothing here is synced: after a power
/// cut any file may be short, so the bundle is unpacked and set up again.
const READY_FILE: &str = "ready";

/// For this long after `setup` has failed, slots share its error and do not run it again.
const SETUP_PAUSE: Duration = Duration::from_secs(10);
const SETUP_POLL: Duration = Duration::from_millis(50);

/// A topology's id and a bundle's hash.
type Version = (String, String);

/// This lock is held while a version's folder is changed. It guards the last failure of `setup`.
type Turn = Arc<tokio::sync::Mutex<Option<(Instant, String)>>>;

#[derive(Default)]
pub struct CodeStore {
    turns: Mutex<HashMap<Version, Turn>>,
}

pub struct Code {
    pub folder: PathBuf,
    /// The bundle's manifest, with the topology's current name and config.
    pub manifest: Manifest,
}

impl CodeStore {
    fn turn(&self, version: Version) -> Turn {
        self.turns.lock().entry(version).or_default().clone()
    }

    /// Deletes the code of every version that is not `live`. Blocks.
    pub fn sweep(&self, root: &Path, live: &BTreeSet<Version>) -> io::Result<()> {
        let mut result = Ok(());
        for id in files::names_in(root)? {
            let folder = root.join(&id);
            for hash in files::names_in(&folder).unwrap_or_default() {
                let path = folder.join(&hash);
                let version = (id.clone(), hash);
                if !live.contains(&version)
                    && let Ok(_turn) = self.turn(version).try_lock()
                {
                    result = result.and(files::remove_folder(&path));
                }
            }
            if live.iter().all(|(live, _)| *live != id) {
                // Removal fails while a version is still being unpacked in it.
                let _ = std::fs::remove_dir(&folder);
            }
        }
        self.turns
            .lock()
            .retain(|version, turn| live.contains(version) || Arc::strong_count(turn) > 1);
        result
    }
}

/// Dropping the future abandons the work, and kills a running `setup`.
pub async fn prepare(shared: &Shared, topology: &Topology) -> anyhow::Result<Code> {
    let Topology { id, bundle: hash, .. } = topology;
    ensure!(files::is_plain_name(id) && files::is_plain_name(hash), "{id:?} cannot name a folder");
    let folder = shared.folders.code().join(id).join(hash);
    let finish = |mut manifest: Manifest| {
        manifest.spec.name.clone_from(&topology.name);
        manifest.spec.config.extend(topology.config.clone());
        Code { folder: folder.clone(), manifest }
    };

    let turn = shared.code.turn((id.clone(), hash.clone())).lock_owned().await;
    let boot = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    if std::fs::read(folder.join(READY_FILE)).is_ok_and(|stored| stored == boot)
        && let Ok(manifest) = Manifest::read(&folder)
    {
        return Ok(finish(manifest));
    }
    if let Some((_, error)) = turn.as_ref().filter(|(at, _)| at.elapsed() < SETUP_PAUSE) {
        bail!("{error}");
    }

    let archive = (shared.config.fetch)(hash.clone()).await.context("cannot fetch the bundle")?;
    let tag = OwnerTag::new(shared.config.node, &folder);
    let target = folder.clone();
    let leftovers = tag.clone();
    let check_room = shared.config.check_room;
    // The thread takes the turn with it, since it runs on if this future is dropped.
    let unpacking = spawn_blocking(move || {
        leftovers.kill_all();
        files::remove_folder(&target)?;
        std::fs::create_dir_all(target.parent().unwrap_or(&target))?;
        anyhow::Ok((bundle::unpack(&archive, &target, check_room)?, turn))
    });
    let (manifest, mut turn) = unpacking.await??;
    manifest.check_platform(&bundle::host_platform())?;
    let code = finish(manifest);

    if let Err(error) = set_up(shared, &code, &Log::setup(&shared.folders.logs(), id), tag).await {
        *turn = Some((Instant::now(), format!("{error:#}")));
        return Err(error);
    }
    files::replace(&folder.join(READY_FILE), &boot)?;
    Ok(code)
}

async fn set_up(shared: &Shared, code: &Code, log: &Log, tag: OwnerTag) -> anyhow::Result<()> {
    let spec = &code.manifest.spec;
    run_setup(shared, code, &spec.setup, log, tag.clone()).await?;
    let resources = code.folder.join(RESOURCES_DIR);
    for install in python::install_commands(spec, &resources)? {
        run_setup(shared, code, &install, log, tag.clone()).await?;
    }
    Ok(())
}

async fn run_setup(
    shared: &Shared,
    code: &Code,
    words: &[String],
    log: &Log,
    tag: OwnerTag,
) -> anyhow::Result<()> {
    let spec = &code.manifest.spec;
    let Some((program, args)) = words.split_first() else { return Ok(()) };
    let resources = code.folder.join(RESOURCES_DIR);
    let path = if program.contains('/') { resources.join(program) } else { program.into() };

    log.rotate_if_full()?;
    log.note(&format!("running setup: {}", words.join(" ")));
    let (output, output_start) = log.open()?;
    let mut command = std::process::Command::new(&path);
    let redactor = environment::set(&mut command, shared, spec, &|_| false)?;
    command.env_remove(storm_topology::secrets::DIR_ENV);
    let (output, draining) = redactor.pipe_to(output)?;
    process::log_to(&mut command, output)?;
    let spawned = Process::spawn(command.args(args).current_dir(&resources), tag);
    // The command holds the pipe open.
    drop(command);
    let mut setup = Setup(Some(spawned.with_context(|| format!("cannot run setup `{program}`"))?));

    let limit = Limits::read(spec).setup;
    let started = Instant::now();
    let mut fault = None;
    while fault.is_none() && setup.0.as_ref().is_some_and(|process| !process.has_exited()) {
        if started.elapsed() > limit {
            let key = storm_topology::config::SETUP_TIMEOUT_SECS;
            fault = Some(format!("did not finish within {} s ({key})", limit.as_secs()));
        } else if log.size() > output_start + LOG_FILE_BYTES {
            fault = Some(format!("printed more than {} MiB", LOG_FILE_BYTES >> 20));
        }
        tokio::time::sleep(SETUP_POLL).await;
    }
    let status = setup.0.take().context("setup is not running")?.kill().await;
    spawn_blocking(|| drop(draining)).await?;
    let fault = match (fault, status) {
        (None, Some(status)) if status.success() => {
            log.note("setup is done");
            return Ok(());
        }
        (None, Some(status)) => format!("failed ({status})"),
        (fault, _) => fault.unwrap_or("failed".into()),
    };
    let last_output = log.last_output(output_start);
    log.note(&format!("setup {fault}"));
    bail!("setup `{program}` {fault}{last_output}")
}

/// Unlike a worker, `setup` is never adopted, so it must not outlive the wait for it.
struct Setup(Option<Process>);

impl Drop for Setup {
    fn drop(&mut self) {
        self.0.take().map(Process::kill_blocking);
    }
}
