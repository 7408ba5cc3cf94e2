//! Finds this machine's JDK: the one in `JAVA_HOME`, or else that of the `java` in `PATH`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, ensure};

/// The oldest Java that our classes are written for.
pub const MIN_VERSION: u32 = 17;

#[derive(Debug, Clone)]
pub struct Jdk {
    pub home: PathBuf,
    /// The feature release, such as 17.
    pub version: u32,
}

impl Jdk {
    /// Fails unless there is a whole JDK that is new enough.
    pub fn find() -> anyhow::Result<Self> {
        let advice = format!("install JDK {MIN_VERSION} or later, or set JAVA_HOME to one");
        let home = home().with_context(|| format!("no `java` is in PATH: {advice}"))?;
        let shown = home.display().to_string();
        let version = version_in(&home).with_context(|| format!("{shown} is no JDK: {advice}"))?;
        ensure!(version >= MIN_VERSION, "{shown} is Java {version}, which is too old: {advice}");
        let jdk = Self { home, version };
        ensure!(jdk.tool("javac").is_file(), "{shown} is a JRE, with no `javac`: {advice}");
        Ok(jdk)
    }

    /// The path of one of its programs, such as `java`.
    pub fn tool(&self, name: &str) -> PathBuf {
        self.home.join("bin").join(name)
    }

    /// Fails if `what` is compiled for a later Java than this.
    pub fn check_runs(&self, what: &str, needed: u32) -> anyhow::Result<()> {
        ensure!(
            needed <= self.version,
            "{what} is compiled for Java {needed}, and {} is Java {}: set JAVA_HOME to a newer JDK, \
             or compile with `--release {1}`",
            self.home.display(),
            self.version
        );
        Ok(())
    }
}

/// What a node tells the scheduler that it has.
pub fn summary() -> storm_scheduler::Jdk {
    let found = home().and_then(|home| Some(Jdk { version: version_in(&home)?, home }));
    match found {
        None => storm_scheduler::Jdk::Missing,
        Some(jdk) if jdk.tool("javac").is_file() => storm_scheduler::Jdk::Version(jdk.version),
        Some(_) => storm_scheduler::Jdk::Jre,
    }
}

fn home() -> Option<PathBuf> {
    match env::var_os("JAVA_HOME").filter(|home| !home.is_empty()) {
        Some(home) => std::path::absolute(home).ok(),
        None => home_in_path(),
    }
}

fn home_in_path() -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    let java = env::split_paths(&path).map(|folder| folder.join("java")).find(|it| it.is_file())?;
    let real = fs::canonicalize(&java).ok()?;
    let home = real.ancestors().nth(2).filter(|home| version_in(home).is_some());
    home.map(Path::to_path_buf).or_else(|| home_by_asking(&java))
}

/// A version manager's `java` is a script, which only running it sees through.
fn home_by_asking(java: &Path) -> Option<PathBuf> {
    let mut command = Command::new(java);
    command.args(["-XshowSettings:properties", "-version"]).stdin(Stdio::null());
    let settings = String::from_utf8(command.output().ok()?.stderr).ok()?;
    settings.lines().find_map(|line| line.trim().strip_prefix("java.home = ").map(PathBuf::from))
}

/// Reads the `release` file, which spares the start of a JVM.
fn version_in(home: &Path) -> Option<u32> {
    let release = fs::read_to_string(home.join("release")).ok()?;
    let version = release.lines().find_map(|line| line.strip_prefix("JAVA_VERSION="))?;
    let version = version.trim_matches('"');
    // Java 8 calls itself 1.8.
    let version = version.strip_prefix("1.").unwrap_or(version);
    version.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
