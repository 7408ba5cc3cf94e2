//! Storm's own client jars: those of an installed Storm, or else a pinned set that is fetched once.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

use super::jar;
use super::maven::{self, Artifact};
use crate::Invalid;

/// storm-client and all that it depends on, each with its checksum.
const PINNED: &str = include_str!("storm_jars.txt");

/// The oldest release of Storm that our classes compile against.
const OLDEST: (u32, u32) = (2, 4);

const CLIENT_PREFIX: &str = "storm-client-";

#[derive(Debug, Clone, clap::Args)]
#[group(id = "storm-jars")]
pub struct Args {
    /// Use the jars of the Storm that is installed here, in place of fetching those of 2.8.3
    #[arg(long, value_name = "DIR", env = "STORM_HOME")]
    pub storm_home: Option<PathBuf>,

    /// Fetch Storm's jars from this Maven repository, in place of Maven Central
    #[arg(long, value_name = "URL", env = "STORM_MAVEN_REPOSITORY", hide_env_values = true)]
    pub maven_repository: Option<String>,
}

impl Args {
    /// Finds or fetches Storm's jars. It must not be called from async code.
    pub fn jars(&self) -> anyhow::Result<Vec<PathBuf>> {
        let Some(home) = &self.storm_home else {
            return self.fetch(PINNED).map_err(|error| {
                anyhow::anyhow!(
                    "{error:#}: name an installed Storm with --storm-home, or a mirror with \
                     --maven-repository"
                )
            });
        };
        let refusal = |error| Invalid(format!("--storm-home {}: {error:#}", home.display()));
        Ok(installed(home).map_err(refusal)?)
    }

    /// Fetches the jars that `pinned` lists, each on a line as `GROUP:NAME:VERSION SHA256`.
    pub fn fetch(&self, pinned: &str) -> anyhow::Result<Vec<PathBuf>> {
        let repository = self.maven_repository.as_deref().unwrap_or(maven::CENTRAL);
        maven::fetch(&Artifact::list(pinned), repository)
    }
}

fn installed(home: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let home = std::path::absolute(home)?;
    let (major, minor) = OLDEST;
    let advice = format!("name a Storm {major}.{minor} or later, or none, to have one fetched");
    for folder in ["lib-worker", "lib"] {
        let jars = jar::list(&home.join(folder)).unwrap_or_default();
        // Storm 1 has all of its classes in storm-core.
        let found = with_version(&jars, CLIENT_PREFIX).or(with_version(&jars, "storm-core-1"));
        if let Some((jar, release)) = found {
            let name = jar.file_name().unwrap_or_default().display();
            ensure!(release >= OLDEST, "its {name} is too old: {advice}");
            return Ok(jars);
        }
    }
    bail!("neither lib-worker/ nor lib/ holds a storm-client jar there: {advice}")
}

/// The jar whose name starts with `prefix`, and the first two numbers of its version.
fn with_version<'a>(jars: &'a [PathBuf], prefix: &str) -> Option<(&'a PathBuf, (u32, u32))> {
    jars.iter().find_map(|jar| {
        let name = jar.file_name()?.to_str().filter(|name| name.starts_with(prefix))?;
        let mut numbers = name.trim_start_matches(|c: char| !c.is_ascii_digit()).split('.');
        Some((jar, (numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?)))
    })
}

/// The Java that Storm is compiled for.
pub fn java_version(jars: &[PathBuf]) -> anyhow::Result<u32> {
    let (client, _) =
        with_version(jars, CLIENT_PREFIX).context("Storm's jars lack storm-client")?;
    let version = jar::java_version(std::slice::from_ref(client), &["org.apache.storm.Config"])?;
    version.with_context(|| format!("{} lacks Storm's classes", client.display()))
}
