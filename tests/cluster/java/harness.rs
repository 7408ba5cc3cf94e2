//! Builds the tests' jar, and runs its mains.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::harness::{Cluster, Output};

/// A test's JVM is too short-lived to gain from the optimising compiler or a parallel collector.
pub const QUICK_JVM: &str = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC";

/// The classes of `tests/java/src`, and the files of `tests/java/resources` under `resources/`.
pub static JAR: LazyLock<PathBuf> = LazyLock::new(build_jar);

fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A folder that `.ci/java` fills: `storm` and `oldest-storm` are homes, and `modules` has jars.
#[track_caller]
pub fn fetched(name: &str) -> PathBuf {
    let folder = project("target/java").join(name);
    assert!(folder.is_dir(), "{} is missing: run `.ci/java fetch`", folder.display());
    folder
}

/// The files below a folder that have this ending.
pub fn files_in(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(files_in(&path, ending));
        } else if path.extension().is_some_and(|it| it == ending) {
            found.push(path);
        }
    }
    found
}

/// Runs one of the JDK's programs.
#[track_caller]
pub fn jdk_tool(name: &str, arguments: impl FnOnce(&mut Command) -> &mut Command) {
    let mut command = Command::new(name);
    command.args(QUICK_JVM.split(' ').map(|option| format!("-J{option}")));
    let output = arguments(&mut command).output().expect("these tests need a JDK");
    assert!(output.status.success(), "{name}: {}", String::from_utf8_lossy(&output.stderr));
}

fn build_jar() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let scratch = tempfile::tempdir_in(folder).unwrap();
    let classes = scratch.path().join("classes");
    let libraries = [
        fetched("storm/lib-worker").join("*"),
        fetched("modules").join("*"),
        fetched("published").join("storm-server.jar"),
    ];
    jdk_tool("javac", |javac| {
        javac.args(["--release", "17", "-proc:none", "-encoding", "UTF-8", "-d"]).arg(&classes);
        javac.arg("-cp").arg(std::env::join_paths(libraries).unwrap());
        javac.args(files_in(&project("tests/java/src"), "java"))
    });
    let built = scratch.path().join("tests.jar");
    jdk_tool("jar", |jar| {
        jar.arg("cf").arg(&built).arg("-C").arg(&classes).arg(".");
        jar.arg("-C").arg(project("tests/java")).arg("resources")
    });
    // Another run of the tests may be reading the last one.
    let jar = folder.join("tests.jar");
    fs::rename(built, &jar).unwrap();
    jar
}

/// Gives a command of the binary Storm's jars, and a JVM that starts quickly.
pub fn with_storm(command: &mut Command) -> &mut Command {
    command.env("STORM_HOME", fetched("storm")).env("STORM_JAR_JVM_OPTS", QUICK_JVM)
}

impl Cluster {
    /// `storm-node jar` for a class of [`JAR`]. Flags and the main's arguments may follow.
    pub fn jar_command(&self, class: &str) -> Command {
        let mut command = self.command();
        with_storm(&mut command).arg("jar").arg(&*JAR).arg(class);
        command.args(["-c", &format!("worker.childopts={QUICK_JVM}")]);
        command
    }

    /// Runs a main to its end.
    #[track_caller]
    pub fn jar(&self, class: &str, args: &[&str]) -> Output {
        self.spawn(self.jar_command(class).args(args)).finish()
    }
}
