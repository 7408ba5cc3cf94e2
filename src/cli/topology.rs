//! The TOPOLOGY argument and its flags, which `run`, `validate`, `submit` and `update` share.

use std::path::{Path, PathBuf};

use anyhow::Context;
use storm_topology::config;
use storm_topology::problem::Problem;
use storm_topology::secrets::exposure;
use storm_topology::spec::TopologySpec;
use storm_topology::yaml::{self, Options, Report};

use super::output;
use crate::Invalid;
use crate::bundle::{self, Program};
use crate::catalog::{self, Builtins};

#[derive(clap::Args)]
#[group(id = "topology-args")]
pub struct Args {
    /// A YAML file, or a Rust program built on storm-runtime
    pub topology: PathBuf,

    /// Use this name in place of the topology's own
    #[arg(long)]
    name: Option<String>,

    /// Set a config key. The value is JSON, or else text. Repeats
    #[arg(short = 'c', long = "set", value_name = "KEY=VALUE", value_parser = config::parse_override)]
    #[arg(hide_env_values = true)]
    overrides: Vec<(String, serde_json::Value)>,

    /// A storm.yaml whose keys are defaults for the topology's config
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Use this folder as the topology's resources
    #[arg(long, value_name = "DIR")]
    resources: Option<PathBuf>,

    /// Fill in each ${key} of the YAML from this properties file
    #[arg(short, long, value_name = "FILE")]
    filter: Option<PathBuf>,

    /// Fill in each ${ENV-NAME} of the YAML from the environment
    #[arg(short, long)]
    env_filter: bool,

    /// Arguments for a Rust program
    #[arg(last = true)]
    args: Vec<String>,
}

/// A valid topology, with the name and config that the flags gave it.
pub struct Topology {
    pub spec: TopologySpec,
    pub resources: Option<PathBuf>,
    /// The program, if [`Args::topology`] is one.
    pub program: Option<Program>,
    /// The warnings and notes about the topology.
    pub report: Report,
}

impl Topology {
    /// The folder where the topology's relative paths start on this machine. With no resources
    /// folder, a program's files are where it was started, and a YAML file's are beside it.
    pub fn local_resources(&self, args: &Args) -> std::io::Result<PathBuf> {
        let path = std::path::absolute(&args.topology)?;
        let fallback = path.parent().filter(|_| self.program.is_none()).unwrap_or(Path::new("."));
        std::path::absolute(self.resources.as_deref().unwrap_or(fallback))
    }

    /// Warnings of the files that `run` finds, and `submit` would not ship.
    pub fn unshipped_files(&self, args: &Args) -> Vec<Problem> {
        let folder = args.topology.parent().filter(|_| self.resources.is_none());
        folder.map(|folder| catalog::unshipped_files(&self.spec, folder)).unwrap_or_default()
    }
}

/// Loads the topology and prints its warnings.
pub fn load(args: &Args) -> anyhow::Result<Topology> {
    let topology = examine(args)?.map_err(|report| Invalid(report.without_notes().to_string()))?;
    output::note(&topology.report.without_notes().to_string());
    Ok(topology)
}

/// Loads the topology and prints nothing. The inner error is all that is wrong with an invalid one.
pub fn examine(args: &Args) -> anyhow::Result<Result<Topology, Report>> {
    let mut storm_yaml = match args.config.as_deref().map(yaml::load_storm_yaml).transpose() {
        Ok(storm_yaml) => storm_yaml.unwrap_or_default(),
        Err(report) => return Ok(Err(report)),
    };
    crate::security::drop_daemon_secrets(&mut storm_yaml.config);
    if let Some(folder) = args.resources.as_ref().filter(|folder| !folder.is_dir()) {
        return Err(Invalid(format!("--resources {} is not a folder", folder.display())).into());
    }
    let options = Options {
        name: args.name.clone(),
        defaults: storm_yaml.config,
        overrides: args.overrides.iter().cloned().collect(),
        resources: args.resources.clone(),
        properties: args.filter.clone(),
        environment: args.env_filter.then(environment),
    };
    let examined = if bundle::is_program(&args.topology) {
        describe(args, options)?
    } else if args.args.is_empty() {
        yaml::load_file(&args.topology, &options, &Builtins).map(|loaded| Topology {
            spec: loaded.spec,
            resources: loaded.resources,
            program: None,
            report: loaded.report,
        })
    } else {
        return Err(Invalid("only a Rust program takes arguments after `--`".into()).into());
    };
    if let Ok(found) = &examined {
        let problems = catalog::check_feedback(&found.spec, &found.local_resources(args)?);
        if problems.has_errors() {
            return Ok(Err(problems.into()));
        }
    }
    Ok(examined.map(|found| Topology { report: storm_yaml.report.and(found.report), ..found }))
}

fn describe(args: &Args, options: Options) -> anyhow::Result<Result<Topology, Report>> {
    if let Some(cause) = exposure(&args.args) {
        let advice = "give it with `-c 'KEY=${secret:NAME}'`, and read it from the config";
        return Err(Invalid(format!("what follows `--` {cause}: {advice}")).into());
    }
    let path = &args.topology;
    let description = bundle::describe(path, &args.args).map_err(|e| Invalid(format!("{e:#}")))?;
    let program = Program::new(path, args.args.clone(), &description)
        .with_context(|| format!("cannot read {}", path.display()))?;
    let mut spec = description.spec;
    options.apply(&mut spec);
    let report = Report::from(catalog::check(&spec, true));
    if report.has_errors() {
        return Ok(Err(report));
    }
    let beside = path.parent().unwrap_or(Path::new("")).join("resources");
    let resources = options.resources.or(Some(beside).filter(|folder| folder.is_dir()));
    Ok(Ok(Topology { spec, resources, program: Some(program), report }))
}

fn environment() -> std::collections::BTreeMap<String, String> {
    let text = |text: std::ffi::OsString| text.into_string().ok();
    std::env::vars_os().filter_map(|(name, value)| Some((text(name)?, text(value)?))).collect()
}
