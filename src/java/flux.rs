//! The jars of a topology file: reads its includes from them, and has Flux build its objects.

use std::fs;
use std::io::{self, Cursor, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::OnceLock;

use anyhow::{Context, ensure};
use storm_topology::yaml::MAX_FILE_BYTES;
use storm_topology::yaml::jars::{Blueprint, Built, Jars, Opened};

use super::folder::{self, TOPOLOGY_FILE};
use super::toolchain::{Toolchain, set_up_client};
use super::{jar, storm_jars};

/// Flux, for a topology whose own jars lack it. The jar holds all that it depends on.
const PINNED: &str = "org.apache.storm:flux-core:2.8.2 \
                      f8f24f4e9a872a345cfd54da12cc16cc8e6151a9763d29dcad1b297c81925dd2";
const FLUX_CLASS: &str = "org/apache/storm/flux/FluxBuilder.class";
const BUILDER: &str = "stormnode.flux.Builder";
/// The answer becomes a bundle's manifest, which can be no larger.
const MAX_ANSWER_BYTES: u64 = 16 << 20;

#[derive(Debug)]
pub struct FluxJars {
    pub user_jars: Vec<PathBuf>,
    storm: storm_jars::Args,
    code: OnceLock<Code>,
}

/// What a worker needs beside the user's jars, once the objects have been built.
#[derive(Debug)]
struct Code {
    storm_jars: Vec<PathBuf>,
    /// Flux's jar if it was fetched. It has the classes of Flux's own spouts and bolts.
    fetched: Vec<PathBuf>,
    topology: Vec<u8>,
}

impl FluxJars {
    /// Fails if one of the files is no jar.
    pub fn new(user_jars: Vec<PathBuf>, storm: storm_jars::Args) -> anyhow::Result<Self> {
        user_jars.iter().try_for_each(|path| jar::open(path).map(drop))?;
        Ok(Self { user_jars, storm, code: OnceLock::new() })
    }

    /// Writes the Java folder of the objects that have been built.
    pub fn write_folder(&self, path: &Path) -> anyhow::Result<()> {
        let code = self.code.get().context("the topology's Java objects have not been built")?;
        folder::create(path, &[&self.user_jars[..], &code.fetched].concat(), &code.storm_jars)?;
        Ok(fs::write(path.join(TOPOLOGY_FILE), &code.topology)?)
    }

    /// The first of the user's jars that has this file.
    fn holder_of(&self, name: &str) -> Option<(&PathBuf, jar::Jar)> {
        let mut opened = self.user_jars.iter().filter_map(|it| Some((it, jar::open(it).ok()?)));
        opened.find(|(_, jar)| jar.index_for_name(name).is_some())
    }

    fn run_builder(&self, blueprint: &Blueprint) -> anyhow::Result<Built> {
        let storm_jars = self.storm.jars()?;
        let own_flux = self.holder_of(FLUX_CLASS).map(|(path, _)| vec![path.clone()]);
        let fetched = if own_flux.is_some() { Vec::new() } else { self.fetch_flux()? };
        let flux = own_flux.as_ref().unwrap_or(&fetched);
        let toolchain = Toolchain::prepare(&storm_jars)?.with_flux(flux)?;
        // The order is that of a worker, where the user's libraries come before those in Flux's jar.
        let mut class_path = toolchain.class_path();
        class_path.retain(|jar| !flux.contains(jar));
        class_path.extend(self.user_jars.iter().chain(&fetched).cloned());

        let scratch = crate::temporary::private_folder("storm-flux-")?;
        let answer_file = scratch.path().join("answer.json");
        let topology_file = scratch.path().join(TOPOLOGY_FILE);
        let mut java = toolchain.command();
        set_up_client(&mut java, &class_path)?;
        java.args(["-XX:TieredStopAtLevel=1", BUILDER]).arg(&answer_file).arg(&topology_file);
        // Stdout is for the command's own result.
        java.stdin(Stdio::piped()).stdout(io::stderr());
        let mut jvm = java.spawn().context("cannot start java")?;
        if let Some(mut input) = jvm.stdin.take() {
            // A JVM that does not read this has ended, which its status shows.
            let _ = input.write_all(&serde_json::to_vec(blueprint)?);
        }
        let status = jvm.wait()?;
        ensure!(status.success() && answer_file.exists(), "their JVM ended early, with {status}");
        ensure!(
            fs::metadata(&answer_file)?.len() <= MAX_ANSWER_BYTES,
            "their description is over the limit of {} MiB",
            MAX_ANSWER_BYTES >> 20
        );
        let built = serde_json::from_slice(&fs::read(answer_file)?)?;
        if let Ok(topology) = fs::read(topology_file) {
            self.code.get_or_init(|| Code { storm_jars, fetched, topology });
        }
        Ok(built)
    }

    fn fetch_flux(&self) -> anyhow::Result<Vec<PathBuf>> {
        self.storm.fetch(PINNED).map_err(|error| {
            anyhow::anyhow!(
                "{error:#}: name flux-core with --jars, or a mirror with --maven-repository"
            )
        })
    }
}

impl Jars for FluxJars {
    fn open(&self, name: &str) -> Option<Opened> {
        let (path, mut jar) = self.holder_of(name)?;
        let mut bytes = Vec::new();
        let entry = jar.by_name(name).map_err(io::Error::from);
        let read = entry.and_then(|it| it.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
        let shown = format!("{}!/{name}", path.display());
        Some((shown.into(), read.map(|_| Box::new(Cursor::new(bytes)) as _)))
    }

    fn build(&self, blueprint: &Blueprint) -> Result<Built, String> {
        self.run_builder(blueprint).map_err(|error| format!("{error:#}"))
    }
}
