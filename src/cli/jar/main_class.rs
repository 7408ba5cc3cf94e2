//! A jar's main: the arguments that name it, and the start of its JVM.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use storm_topology::config::{self, Config};
use storm_topology::yaml;

use super::session::Session;
use super::submission::Packer;
use crate::Invalid;
use crate::java::toolchain::Toolchain;
use crate::java::{jar, storm_jars};

const LAUNCHER: &str = "stormnode.client.Launcher";
/// Storm's script passes the options in this variable to a main's JVM.
const JVM_OPTIONS_ENV: &str = "STORM_JAR_JVM_OPTS";

#[derive(clap::Args)]
#[group(id = "main-class")]
pub struct Args {
    /// The topology's jar
    jar: PathBuf,
    /// The class whose main submits it
    class: String,
    /// Arguments for the main. Those after `--` are never taken for this command's flags
    args: Vec<String>,
    /// Set a config key. The value is JSON, or else text. Repeats
    #[arg(short = 'c', long = "set", value_name = "KEY=VALUE", value_parser = config::parse_override)]
    #[arg(hide_env_values = true)]
    overrides: Vec<(String, Value)>,
    /// More jars, for the main and the workers
    #[arg(long, value_name = "FILE,...", value_delimiter = ',')]
    jars: Vec<PathBuf>,
    /// A storm.yaml whose keys are defaults for the topology's config
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[arg(long, hide = true)]
    artifacts: Option<String>,
    #[command(flatten)]
    storm: storm_jars::Args,
}

impl Args {
    pub fn prepare(self) -> anyhow::Result<MainClass> {
        if self.artifacts.is_some() {
            let cause = "--artifacts is not supported: fetch the jars with \
                `mvn dependency:copy-dependencies`, and name them with --jars";
            return Err(Invalid(cause.into()).into());
        }
        let storm_yaml = self.config.as_deref().map(yaml::load_storm_yaml).transpose();
        let storm_yaml = storm_yaml.map_err(|report| Invalid(report.to_string()))?;
        let mut defaults = storm_yaml.unwrap_or_default().config;
        crate::security::drop_daemon_secrets(&mut defaults);

        let user_jars = [vec![self.jar], self.jars].concat();
        for path in &user_jars {
            jar::open(path).map_err(|error| Invalid(format!("{error:#}")))?;
        }
        let storm_jars = self.storm.jars()?;
        let toolchain = Toolchain::prepare(&storm_jars)?;
        if let Some(needed) = jar::java_version(&user_jars, &[&self.class])? {
            let fit = toolchain.jdk().check_runs(&self.class, needed);
            fit.map_err(|error| Invalid(error.to_string()))?;
        }
        Ok(MainClass {
            packer: Packer { user_jars, storm_jars, defaults },
            class: self.class,
            args: self.args,
            overrides: self.overrides.into_iter().collect(),
            toolchain,
        })
    }
}

/// A main that is ready to run. The first of the packer's `user_jars` is the topology's own.
pub struct MainClass {
    pub packer: Packer,
    class: String,
    args: Vec<String>,
    overrides: Config,
    toolchain: Toolchain,
}

impl MainClass {
    /// With a `host_socket`, the JVM also runs the components of the workers that connect to it.
    pub fn start(&self, host_socket: Option<&Path>) -> anyhow::Result<Session> {
        let Packer { user_jars, defaults, .. } = &self.packer;
        let options = self.overrides.iter().map(|(key, value)| format!("{key}={value}"));
        let settings = json!({
            "jar": user_jars[0].to_string_lossy(),
            "class": self.class,
            "arguments": self.args,
            "options": options.collect::<Vec<_>>(),
            "defaults": defaults,
            "host_socket": host_socket.map(Path::to_string_lossy),
        });
        let mut java = self.toolchain.command();
        java.args(std::env::var(JVM_OPTIONS_ENV).unwrap_or_default().split_whitespace());
        let class_path = [&self.toolchain.class_path()[..], user_jars].concat();
        Session::start(java, &class_path, LAUNCHER, &settings)
    }

    pub fn name(&self) -> String {
        format!("the main of {}", self.class)
    }

    pub fn submitted_nothing(&self) -> String {
        format!("{} has ended without a call of StormSubmitter.submitTopology", self.name())
    }
}
