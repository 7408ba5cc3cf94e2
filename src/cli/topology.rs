//! The TOPOLOGY argument and its flags, which `run`, `validate`, `submit` and `update` share.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use storm_topology::config;
use storm_topology::problem::Problem;
use storm_topology::secrets::exposure;
use storm_topology::spec::TopologySpec;
use storm_topology::yaml::{self, Loaded, Options, Report};

use super::output;
use super::python_app::{self, Modules};
use crate::Invalid;
use crate::bundle::{self, Program, Staged};
use crate::catalog::{self, Builtins};
use crate::java::flux::FluxJars;
use crate::java::storm_jars;

#[derive(clap::Args)]
#[group(id = "topology-args")]
pub struct Args {
    /// A YAML file, a Python file, or a Rust program built on storm-runtime
    pub topology: PathBuf,

    /// Use this name in place of the topology's own
    #[arg(long)]
    pub name: Option<String>,

    /// Set a config key. The value is JSON, or else text. Repeats
    #[arg(short = 'c', long = "set", value_name = "KEY=VALUE", value_parser = config::parse_override)]
    #[arg(hide_env_values = true)]
    pub overrides: Vec<(String, serde_json::Value)>,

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

    /// The jar that has the Java classes which the YAML names
    #[arg(long, value_name = "FILE")]
    jar: Option<PathBuf>,

    /// More jars for those classes
    #[arg(long, value_name = "FILE,...", value_delimiter = ',', requires = "jar")]
    jars: Vec<PathBuf>,

    #[command(flatten)]
    storm: storm_jars::Args,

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
    jars: Option<Arc<FluxJars>>,
    /// The modules that a Python file needs from outside the resources folder.
    pub modules: Modules,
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

    /// Unpacks the resources of the topology's jars, if it has any. It makes the Java folder if a
    /// component needs that.
    pub fn stage(&self) -> anyhow::Result<Option<Staged>> {
        let Some(jars) = &self.jars else { return Ok(None) };
        let staged = Staged::with_resources_of(&jars.user_jars)
            .map_err(|error| Invalid(format!("{error:#}")))?;
        if self.spec.has_java() {
            jars.write_folder(&staged.java())?;
        }
        Ok(Some(staged))
    }

    /// Warnings of the files that `run` finds, and `submit` would not ship.
    pub fn unshipped_files(&self, args: &Args) -> Vec<Problem> {
        let folder = args.topology.parent().filter(|_| self.resources.is_none());
        let is_shipped = |file: &Path| self.modules.contains(file);
        let unshipped = |folder| catalog::unshipped_files(&self.spec, folder, &is_shipped);
        folder.map(unshipped).unwrap_or_default()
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
    if args.topology.extension().is_some_and(|ending| ending == "jar") {
        let cause = "a jar's topology comes from a main: use `storm-node jar JAR CLASS`, with \
            --update to replace a running one, or name a Flux file and give the jar with --jar";
        return Err(Invalid(cause.into()).into());
    }
    let mut storm_yaml = match args.config.as_deref().map(yaml::load_storm_yaml).transpose() {
        Ok(storm_yaml) => storm_yaml.unwrap_or_default(),
        Err(report) => return Ok(Err(report)),
    };
    crate::security::drop_daemon_secrets(&mut storm_yaml.config);
    if let Some(folder) = args.resources.as_ref().filter(|folder| !folder.is_dir()) {
        return Err(Invalid(format!("--resources {} is not a folder", folder.display())).into());
    }
    let jars = open_jars(args)?;
    let options = Options {
        name: args.name.clone(),
        defaults: storm_yaml.config,
        overrides: args.overrides.iter().cloned().collect(),
        resources: args.resources.clone(),
        code: None,
        properties: args.filter.clone(),
        // A Python file can read the environment in any case.
        environment: (args.env_filter || python_app::is_app(&args.topology)).then(environment),
        jars: jars.clone().map(|jars| jars as _),
    };
    let is_app = python_app::is_app(&args.topology);
    let examined = if !is_app && bundle::is_program(&args.topology) {
        describe(args, options)?
    } else if args.args.is_empty() {
        let loaded = if is_app {
            python_app::load(&args.topology, options)?
        } else {
            yaml::load_file(&args.topology, &options, &Builtins).map(|it| (it, Modules::default()))
        };
        loaded.map(|(Loaded { spec, resources, report }, modules)| Topology {
            spec,
            resources,
            program: None,
            jars,
            modules,
            report,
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

fn open_jars(args: &Args) -> Result<Option<Arc<FluxJars>>, Invalid> {
    let Some(jar) = &args.jar else { return Ok(None) };
    if python_app::is_app(&args.topology) {
        return Err(Invalid("--jar goes with a YAML file, and not with a Python file".into()));
    }
    if bundle::is_program(&args.topology) {
        return Err(Invalid("--jar goes with a YAML file, and not with a Rust program".into()));
    }
    let all = [jar].into_iter().chain(&args.jars).cloned().collect();
    let jars = FluxJars::new(all, args.storm.clone());
    Ok(Some(Arc::new(jars.map_err(|error| Invalid(format!("{error:#}")))?)))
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
    let modules = Modules::default();
    Ok(Ok(Topology { spec, resources, program: Some(program), jars: None, modules, report }))
}

fn environment() -> std::collections::BTreeMap<String, String> {
    let text = |text: std::ffi::OsString| text.into_string().ok();
    std::env::vars_os().filter_map(|(name, value)| Some((text(name)?, text(value)?))).collect()
}
