//! Compiles our Java sources against the user's Storm, at their first use, and says how to run them.
//!
//! The classes are cached as one jar, named by the hash of the sources and the class path. A JVM
//! keeps a jar open, so the cache may drop one that is in use.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::SystemTime;

use anyhow::{Context, ensure};
use ring::digest::{self, SHA256};
use storm_topology::secrets::Secrets;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::cache::{self, WriteLock};
use super::jdk::{self, Jdk};
use super::{jar, storm_jars};
use crate::Invalid;
use crate::security::withhold_keys;

/// A file's path below `java/src`, and its content.
type Source = (&'static str, &'static [u8]);

const SOURCES: &[Source] = include!(concat!(env!("OUT_DIR"), "/java_sources.rs"));

/// These sources need flux-core, which Storm's own jars lack.
const FLUX_PACKAGE: &str = "stormnode/flux/";

const CLIENT_LOG_CONFIG: &str =
    "-Dlog4j.configurationFile=classpath:stormnode/client/log4j2.properties";

/// How many compiled jars the cache keeps. Each pair of releases, ours and Storm's, has up to two.
const MAX_CACHED: usize = 16;

#[derive(Debug, Clone)]
pub struct Toolchain {
    jdk: Jdk,
    class_path: Vec<PathBuf>,
}

impl Toolchain {
    /// Finds the JDK, and compiles our classes unless the cache has them.
    pub fn prepare(storm_jars: &[PathBuf]) -> anyhow::Result<Self> {
        let jdk = Jdk::find()?;
        jdk.check_runs("Storm", storm_jars::java_version(storm_jars)?)?;
        let storm = Self { jdk, class_path: storm_jars.to_vec() };
        storm.with_classes(|name| !name.starts_with(FLUX_PACKAGE))
    }

    /// Adds Flux's jars, and those of our classes that need them.
    pub fn with_flux(mut self, flux_jars: &[PathBuf]) -> anyhow::Result<Self> {
        self.class_path.extend_from_slice(flux_jars);
        self.with_classes(|name| name.starts_with(FLUX_PACKAGE))
    }

    /// The `java` program, with no arguments yet.
    pub fn command(&self) -> Command {
        let mut java = Command::new(self.jdk.tool("java"));
        // In the C locale, a JVM can read only those paths and arguments that are ASCII.
        let mut locales = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().flat_map(std::env::var);
        if locales.find(|it| !it.is_empty()).is_none_or(|it| it == "C" || it == "POSIX") {
            java.env("LC_ALL", "C.UTF-8");
        }
        java
    }

    /// Our classes, and then Storm's jars.
    pub fn class_path(&self) -> Vec<PathBuf> {
        self.class_path.clone()
    }

    pub fn jdk(&self) -> &Jdk {
        &self.jdk
    }

    /// Puts the chosen sources' classes first on the class path.
    fn with_classes(mut self, is_chosen: fn(&str) -> bool) -> anyhow::Result<Self> {
        let sources: Vec<_> = SOURCES.iter().copied().filter(|(name, _)| is_chosen(name)).collect();
        let folder = cache::folder("classes")?;
        let compiled = folder.join(format!("{}.jar", self.hash(&sources)?));
        if mark_used(&compiled).is_err() {
            let lock = WriteLock::acquire(&folder)?;
            // The lock's last holder may have compiled the same.
            if !compiled.exists() {
                fs::rename(self.compile(&sources, lock.scratch.path())?, &compiled)?;
                drop_least_used(&folder)?;
            }
        }
        self.class_path.insert(0, compiled);
        Ok(self)
    }

    /// The order of the jars does not count, so a worker finds what `jar` has compiled.
    fn hash(&self, sources: &[Source]) -> anyhow::Result<String> {
        let of = |bytes: &[u8]| hex::encode(digest::digest(&SHA256, bytes));
        let mut parts: Vec<_> = sources.iter().map(|(name, text)| of(text) + name).collect();
        for jar in &self.class_path {
            let unreadable = || format!("cannot read {}", jar.display());
            parts.push(of(&fs::read(jar).with_context(unreadable)?));
        }
        parts.sort();
        Ok(of(parts.join("\n").as_bytes()))
    }

    /// Gives a jar in `scratch`, of the classes and of the sources that are not Java.
    fn compile(&self, sources: &[Source], scratch: &Path) -> anyhow::Result<PathBuf> {
        let classes = scratch.join("classes");
        let mut javac = Command::new(self.jdk.tool("javac"));
        javac.args(["-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC"]);
        javac.args(["-proc:none", "-nowarn", "-g", "-encoding", "UTF-8"]);
        javac.arg("--release").arg(jdk::MIN_VERSION.to_string());
        javac.arg("-cp").arg(std::env::join_paths(&self.class_path)?);
        javac.arg("-d").arg(&classes);
        for (name, text) in sources {
            let is_java = name.ends_with(".java");
            let file = if is_java { scratch.join("src").join(name) } else { classes.join(name) };
            fs::create_dir_all(file.parent().unwrap_or(scratch))?;
            fs::write(&file, text)?;
            javac.args(is_java.then_some(file));
        }
        let output = javac.stdin(Stdio::null()).output().context("cannot run javac")?;
        ensure!(
            output.status.success(),
            "storm-node's classes do not compile against this release of Storm:\n{}",
            String::from_utf8_lossy(&output.stderr).trim_end()
        );

        let compiled = scratch.join("classes.jar");
        let mut jar = ZipWriter::new(BufWriter::new(File::create(&compiled)?));
        add_files(&mut jar, &classes, "")?;
        // After a power cut, the cache must not hold half of a jar.
        jar.finish()?.into_inner()?.sync_all()?;
        Ok(compiled)
    }
}

/// Sets up a JVM that serves a command, and logs to stderr. Its main class is to follow.
pub fn set_up_client(java: &mut Command, class_path: &[PathBuf]) -> Result<(), Invalid> {
    let class_path = std::env::join_paths(class_path)
        .map_err(|_| Invalid("a jar's path holds `:`, which would split the class path".into()))?;
    withhold_keys(java, &Secrets::from_env());
    java.args(super::worker::task_options()).args([CLIENT_LOG_CONFIG, "-cp"]).arg(class_path);
    Ok(())
}

fn add_files(jar: &mut ZipWriter<BufWriter<File>>, folder: &Path, prefix: &str) -> io::Result<()> {
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = format!("{prefix}{}", entry.file_name().display());
        if entry.file_type()?.is_dir() {
            add_files(jar, &entry.path(), &format!("{name}/"))?;
        } else {
            jar.start_file(name, options)?;
            io::copy(&mut File::open(entry.path())?, jar)?;
        }
    }
    Ok(())
}

fn mark_used(jar: &Path) -> io::Result<()> {
    File::open(jar)?.set_modified(SystemTime::now())
}

fn drop_least_used(folder: &Path) -> io::Result<()> {
    let mut jars = jar::list(folder)?;
    jars.sort_by_cached_key(|jar| fs::metadata(jar).and_then(|it| it.modified()).ok());
    jars.iter().rev().skip(MAX_CACHED).try_for_each(fs::remove_file)
}
