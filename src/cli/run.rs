//! `storm-node run`, and `storm-node worker`, in which a node runs a YAML topology.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, bail, ensure};
use storm_runtime::internal::{run_local, serve_worker};
use storm_topology::protocol::{self, LAUNCH_ENV, LocalRun, RUN_ENV};
use storm_topology::secrets::{DIR_ENV, Secrets};
use storm_topology::spec::TopologySpec;
use storm_topology::state::{DropRequest, request_watermark_reset};

use super::python_app::IMPORT_PATH_ENV;
use super::{arguments, topology};
use crate::bundle::Staged;
use crate::java::folder::FOLDER_ENV;
use crate::security::{withheld_keys, withhold_keys};
use crate::{Invalid, catalog, node};

/// Names the temporary folder of a run's jars to the process image that is to remove it.
const STAGED_ENV: &str = "STORM_STAGED_DIR";

#[derive(clap::Args)]
#[group(id = "run")]
pub struct Args {
    #[command(flatten)]
    topology: topology::Args,
    /// Keep checkpoints in this folder, and resume from the last one in it
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// With --data-dir: drop the state of this component, so that it may go, change or start empty.
    /// Repeats
    #[arg(long, value_name = "ID", requires = "data_dir")]
    drop_state: Vec<String>,
    /// With --data-dir: keep all state, but start with no watermark
    #[arg(long, requires = "data_dir")]
    reset_watermarks: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Args { topology: args, data_dir, drop_state, reset_watermarks } = args;
    let data_dir =
        data_dir.map(std::path::absolute).transpose().context("cannot use --data-dir")?;
    // The node would delete the run's checkpoints, since no topology of its own names them.
    if let Some(folder) = data_dir.as_deref().filter(|it| node::is_data_folder(it)) {
        bail!("{} is a node's data folder: give the run one of its own", folder.display());
    }
    let loaded = topology::load(&args)?;
    let path = std::path::absolute(&args.topology)?;
    let own_resources = loaded.local_resources(&args)?;
    let staged = loaded.stage()?;
    let mut resources_dir = own_resources.clone();
    // Built-ins see files come and go only in the folder itself, so they leave it only if they must.
    if let Some(staged) = &staged
        && catalog::needs_files_of(&loaded.spec, &staged.resources(), &own_resources)
    {
        staged.add_resources(&own_resources)?;
        resources_dir = staged.resources();
    }
    let java_folder = staged.as_ref().map(Staged::java);
    let topology::Topology { mut spec, program, modules, .. } = loaded;
    if reset_watermarks {
        request_watermark_reset(&mut spec.config, fastrand::u64(..));
    }
    DropRequest::add_to(&mut spec.config, fastrand::u64(..), &drop_state);
    let mut secrets = Secrets::from_env();
    secrets.fill(&mut spec.clone(), &|_| true).map_err(anyhow::Error::msg)?;
    let mut variables = secrets.environment(&spec.config).map_err(anyhow::Error::msg)?;
    if let Some(path) = modules.import_path(&resources_dir, variables.get(IMPORT_PATH_ENV)) {
        variables.insert(IMPORT_PATH_ENV.into(), path);
    }
    set_up(&spec.setup, &resources_dir, &variables, &secrets)?;
    for install in crate::python::install_commands(&spec, &resources_dir)? {
        set_up(&install, &resources_dir, &variables, &secrets)?;
    }
    if let Some(staged) = &staged {
        staged.add_resources(&own_resources)?;
    }
    let has_withheld_keys = withheld_keys(&secrets).next().is_some();
    let run = LocalRun { version: protocol::VERSION, spec, resources_dir, data_dir };
    match program {
        Some(program) => exec(
            withhold_keys(&mut Command::new(path), &secrets).args(program.args).envs(variables),
            &run,
        ),
        None if variables.is_empty() && !has_withheld_keys => {
            Ok(run_local(run, |spec| catalog::build(spec, java_folder.as_deref())))
        }
        // Only a new process image can safely be given variables, or be rid of them.
        None => {
            let mut command = arguments::prepared_run()?;
            withhold_keys(&mut command, &secrets).envs(variables).env_remove(STAGED_ENV);
            if let Some(staged) = &staged {
                command.env(FOLDER_ENV, staged.java()).env(STAGED_ENV, staged.root());
            }
            exec(&mut command, &run)
        }
    }
}

pub fn worker() -> anyhow::Result<ExitCode> {
    let java_folder = std::env::var_os(FOLDER_ENV).map(PathBuf::from);
    let build = |spec: &TopologySpec| catalog::build(spec, java_folder.as_deref());
    if std::env::var_os(LAUNCH_ENV).is_some() {
        return Ok(serve_worker(build));
    }
    let by_hand = || Invalid("a node starts its own workers: use `storm-node run TOPOLOGY`".into());
    let run = std::fs::read(std::env::var_os(RUN_ENV).ok_or_else(by_hand)?)?;
    let status = run_local(serde_json::from_slice(&run)?, build);
    if let Some(staged) = std::env::var_os(STAGED_ENV) {
        let _ = std::fs::remove_dir_all(staged);
    }
    Ok(status)
}

fn set_up(
    words: &[String],
    folder: &Path,
    variables: &BTreeMap<String, String>,
    secrets: &Secrets,
) -> anyhow::Result<()> {
    let Some((program, args)) = words.split_first() else { return Ok(()) };
    let mut command = Command::new(program);
    // Stdout is for the topology's data.
    withhold_keys(&mut command, secrets)
        .env_remove(DIR_ENV)
        .args(args)
        .current_dir(folder)
        .envs(variables)
        .stdin(Stdio::null())
        .stdout(io::stderr());
    let redactor = secrets.redactor();
    let mut draining = None;
    // With nothing to redact, `setup` keeps the terminal, for its progress bars.
    if !redactor.is_empty() {
        let (output, lines) = redactor.pipe_to(io::stderr())?;
        command.stdout(output.try_clone()?).stderr(output);
        draining = Some(lines);
    }
    let status = command.status();
    drop((command, draining));
    let status = status.with_context(|| format!("`setup` cannot start {program:?}"))?;
    ensure!(status.success(), "`setup` failed with {status}");
    Ok(())
}

/// Replaces this process, so that signals and the exit status need no passing on.
fn exec(command: &mut Command, run: &LocalRun) -> anyhow::Result<ExitCode> {
    let (_file, path) = arguments::inheritable_file(&serde_json::to_vec(run)?)
        .context("cannot make a temporary file")?;
    let error = command.env_remove(LAUNCH_ENV).env(RUN_ENV, path).exec();
    Err(error).with_context(|| format!("cannot run {}", command.get_program().display()))
}
