//! A test's own folder, in which it runs the binary.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Certificate;
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::process::{Process, SANDBOX_ENV};
use super::wait_for;

const LOG_LINES_SHOWN: usize = 60;

pub struct Sandbox {
    root: PathBuf,
    runs: AtomicU32,
    folder: TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("storm-test-").tempdir().unwrap();
        Self { root: folder.path().canonicalize().unwrap(), runs: 0.into(), folder }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Makes the file's folder too. `$SANDBOX` in the text becomes the sandbox's path.
    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text.replace("$SANDBOX", self.root.to_str().unwrap())).unwrap();
        path
    }

    /// Writes `NAME.crt` and `NAME.key`, as an editor on Windows would save them.
    pub fn certify(&self, name: &str, hosts: impl Into<Vec<String>>) -> Certificate {
        let made = rcgen::generate_simple_self_signed(hosts).unwrap();
        for (ending, label, der) in [
            ("crt", "CERTIFICATE", made.cert.der().to_vec()),
            ("key", "PRIVATE KEY", made.signing_key.serialize_der()),
        ] {
            let body = BASE64_STANDARD.encode(der);
            let pem =
                format!("\u{feff}-----BEGIN {label}-----\r\n{body}\r\n-----END {label}-----\r\n");
            self.write(&format!("{name}.{ending}"), &pem);
        }
        Certificate::from_der(made.cert.der()).unwrap()
    }

    /// Reads a file, which counts as empty if it does not exist yet.
    pub fn read(&self, name: &str) -> String {
        read(&self.path(name))
    }

    /// The whole lines of a file that may be being written.
    pub fn lines(&self, name: &str) -> Vec<String> {
        let text = self.read(name);
        text[..text.rfind('\n').map_or(0, |end| end + 1)].lines().map(String::from).collect()
    }

    pub fn json_lines(&self, name: &str) -> Vec<Value> {
        let parse = |line: &String| serde_json::from_str(line).expect(line);
        self.lines(name).iter().map(parse).collect()
    }

    /// The binary, to be run in the sandbox with none of the caller's settings.
    pub fn command(&self) -> Command {
        command(&self.root, None)
    }

    /// Runs the binary to its end.
    #[track_caller]
    pub fn cli(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Output {
        self.spawn(self.command().args(args)).finish()
    }

    pub fn spawn(&self, command: &mut Command) -> Running {
        let run = self.runs.fetch_add(1, Ordering::Relaxed);
        let [stdout, stderr] = ["out", "err"].map(|kind| self.path(&format!(".run-{run}.{kind}")));
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        let args = format!("{:?}", command.get_args().collect::<Vec<_>>());
        Running { child: command.spawn().unwrap(), args, stdout, stderr }
    }

    /// Every live process that was started in the sandbox, and their descendants.
    pub fn processes(&self) -> Vec<Process> {
        Process::all_in(&self.root)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // A node may fork a worker between the listing and its own death.
        for _ in 0..1000 {
            let left = self.processes();
            if left.is_empty() {
                break;
            }
            left.iter().for_each(|process| process.signal(Signal::KILL));
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        if std::thread::panicking() {
            print_logs(&self.root);
            if std::env::var_os("TEST_KEEP").is_some() {
                self.folder.disable_cleanup(true);
                eprintln!("\nkept {}", self.root.display());
            }
        }
    }
}

pub(super) fn command(sandbox: &Path, namespace: Option<&str>) -> Command {
    let binary = super::binary("storm-node");
    let mut command = Command::new(if namespace.is_some() { "ip" } else { &binary });
    command.args(namespace.into_iter().flat_map(|name| ["netns", "exec", name, &binary]));
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with("STORM_") && name != "STORM_LOG" {
            command.env_remove(name);
        }
    }
    // Not the default address, where the developer's own cluster may be listening.
    command.env("STORM_CLUSTER", super::node::unused_address());
    command.env("STORM_CACHE_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache"));
    command.env(SANDBOX_ENV, sandbox).current_dir(sandbox).stdin(Stdio::null());
    command
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn print_logs(folder: &Path) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    for path in paths.iter().filter(|path| !path.is_symlink()) {
        if path.is_dir() {
            print_logs(path);
        } else if path.extension().is_some_and(|ending| ending == "log" || ending == "err") {
            let text = read(path);
            let skipped = text.lines().count().saturating_sub(LOG_LINES_SHOWN);
            eprintln!("\n==== {} ({skipped} earlier lines left out)", path.display());
            text.lines().skip(skipped).for_each(|line| eprintln!("{line:.300}"));
        }
    }
}

/// A command that has not been waited for.
pub struct Running {
    child: Child,
    args: String,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Running {
    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal)
            .unwrap();
    }

    #[track_caller]
    pub fn finish(mut self) -> Output {
        let status = wait_for(&format!("{} ends", self.args), || self.child.try_wait().unwrap());
        let stdout = read(&self.stdout);
        let stderr = read(&self.stderr);
        // What is left is printed if the test fails.
        fs::remove_file(&self.stderr).unwrap();
        Output { args: self.args, status: status.code(), stdout, stderr }
    }
}

#[derive(Debug)]
#[must_use = "check how it ended"]
pub struct Output {
    args: String,
    /// The exit status, or `None` if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Checks that the status is 0, and gives stdout.
    #[track_caller]
    pub fn succeeds(self) -> String {
        self.ends_with(0).stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        let stdout = self.succeeds();
        serde_json::from_str(&stdout).expect(&stdout)
    }

    /// Checks the status and that stderr names the cause, and gives stderr.
    #[track_caller]
    pub fn fails(self, status: i32, cause: &str) -> String {
        let Output { args, stderr, .. } = self.ends_with(status);
        assert!(stderr.contains(cause), "{args} did not say {cause:?}, but:\n{stderr}");
        stderr
    }

    #[track_caller]
    fn ends_with(self, wanted: i32) -> Self {
        let Output { args, status, stdout, stderr } = &self;
        assert_eq!(*status, Some(wanted), "{args} printed:\n{stdout}{stderr}");
        self
    }
}
