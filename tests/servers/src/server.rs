//! One server's process, which a test can kill, freeze and start again.

use std::fs::{self, File};
use std::net::UdpSocket;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

/// Far more than anything should take, since only a failure waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// A port on loopback that stays this run's, also while nothing listens on it.
pub fn free_port() -> u16 {
    // Other runs of the tests see the UDP socket, and pass the port over.
    static CLAIMS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    loop {
        // Below the ports of workers and of outgoing connections.
        let address = ([127, 0, 0, 1], fastrand::u16(10_000..20_000)).into();
        // A probe that listened could linger in a child that another test is forking.
        let is_free = || {
            let socket = tokio::net::TcpSocket::new_v4().unwrap();
            socket.set_reuseaddr(true).and_then(|()| socket.bind(address)).is_ok()
        };
        if let Some(claim) = UdpSocket::bind(address).ok().filter(|_| is_free()) {
            CLAIMS.lock().unwrap().push(claim);
            return address.port();
        }
    }
}

pub struct Server {
    pub port: u16,
    pub(crate) words: Vec<String>,
    /// What its log says once it serves.
    pub(crate) ready: &'static str,
    /// The server, and a shell that kills it when this process ends and so closes the shell's input.
    running: Mutex<Option<(Child, Child)>>,
    folder: TempDir,
}

impl Server {
    /// Its folder has `tls.crt` and `tls.key`, self-signed for 127.0.0.1.
    pub(crate) fn new(needs_user: bool) -> Self {
        let folder = tempfile::Builder::new().prefix("storm-server-").tempdir().unwrap();
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let owner = (needs_user && geteuid().is_root()).then_some(NOBODY);
        chown(folder.path(), owner, owner).unwrap();
        for (name, label, der) in [
            ("tls.crt", "CERTIFICATE", made.cert.der().to_vec()),
            ("tls.key", "PRIVATE KEY", made.signing_key.serialize_der()),
        ] {
            let path = folder.path().join(name);
            fs::write(&path, pem(label, &der)).unwrap();
            fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
            chown(path, owner, owner).unwrap();
        }
        Self { port: free_port(), words: Vec::new(), ready: "", running: Mutex::new(None), folder }
    }

    /// A file in its folder, such as `tls.crt`.
    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    pub fn pid(&self) -> Option<u32> {
        self.running.lock().unwrap().as_ref().map(|(server, _)| server.id())
    }

    /// Runs in its folder, as the folder's owner.
    pub(crate) fn command(&self, words: &[impl AsRef<str>]) -> Command {
        let mut command = Command::new(find(words[0].as_ref()));
        command.args(words[1..].iter().map(AsRef::as_ref)).current_dir(self.folder.path());
        if fs::metadata(self.folder.path()).unwrap().uid() != geteuid().as_raw() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.env("LC_ALL", "C.UTF-8").stdin(Stdio::null());
        command
    }

    /// Returns once it serves.
    pub fn start(&self) {
        let log = || fs::read_to_string(self.path("server.log")).unwrap_or_default();
        let (mut running, began) = (self.running.lock().unwrap(), Instant::now());
        assert!(running.is_none(), "it is running");
        loop {
            let file = File::create(self.path("server.log")).unwrap();
            let mut command = self.command(&self.words);
            let server =
                command.stdout(file.try_clone().unwrap()).stderr(file).process_group(0).spawn();
            let server = server
                .unwrap_or_else(|error| panic!("{}: {error}: run .ci/servers", self.words[0]));
            let mut guard = Command::new("sh");
            guard.args([
                "-c",
                r#"read -r _; kill -KILL "$0"; rm -rf "$1""#,
                &server.id().to_string(),
            ]);
            guard.arg(self.folder.path()).stdin(Stdio::piped()).stdout(Stdio::null());
            let guard = guard.stderr(Stdio::null()).process_group(0).spawn().unwrap();
            let (server, _) = running.insert((server, guard));
            while server.try_wait().unwrap().is_none() {
                if log().contains(self.ready) {
                    return;
                }
                assert!(began.elapsed() < PATIENCE, "{} does not start:\n{}", self.words[0], log());
                std::thread::sleep(Duration::from_millis(20));
            }
            running.take().into_iter().for_each(reap);
            // Only the children of a killed PostgreSQL can be in the way, and not for long.
            assert!(log().contains("still in use") && began.elapsed() < PATIENCE, "{}", log());
        }
    }

    /// As a crash does.
    pub fn kill(&self) {
        self.end(Signal::KILL);
    }

    /// It keeps its connections, and answers nothing.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        let threads = format!("/proc/{}/task", self.pid().expect("it is running"));
        let runs = |thread: fs::DirEntry| {
            fs::read_to_string(thread.path().join("stat")).is_ok_and(|stat| !stat.contains(") T "))
        };
        wait_until("it has stopped", || !fs::read_dir(&threads).unwrap().flatten().any(runs));
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    fn end(&self, signal: Signal) {
        self.signal(signal);
        self.running.lock().unwrap_or_else(|it| it.into_inner()).take().into_iter().for_each(reap);
    }

    /// Its children get it too.
    fn signal(&self, signal: Signal) {
        let running = self.running.lock().unwrap_or_else(|it| it.into_inner());
        let Some(pid) = running.as_ref().map(|(server, _)| server.id()) else { return };
        let children = fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| {
            let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
            let parent = stat.rsplit_once(')')?.1.split_whitespace().nth(1)?;
            entry.file_name().to_str()?.parse().ok().filter(|_| parent == pid.to_string())
        });
        for pid in [pid].into_iter().chain(children.collect::<Vec<u32>>()) {
            let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
        }
    }
}

pub(crate) fn pem(label: &str, der: &[u8]) -> String {
    let body = BASE64_STANDARD.encode(der);
    let lines: Vec<_> = body.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"))
}

fn reap((mut server, mut guard): (Child, Child)) {
    let _ = guard.kill().and_then(|()| guard.wait()).and_then(|_| server.wait());
}

impl Drop for Server {
    fn drop(&mut self) {
        // PostgreSQL then frees its shared memory.
        let is_postgres = self.words.first().is_some_and(|program| program == "postgres");
        self.thaw();
        self.end(if is_postgres { Signal::QUIT } else { Signal::KILL });
    }
}

/// Debian keeps servers out of a user's path.
fn find(program: &str) -> PathBuf {
    let postgres = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let folders = postgres.map(|version| version.path().join("bin")).chain(["/usr/sbin".into()]);
    let found = folders.map(|folder| folder.join(program)).filter(|path| Path::exists(path)).max();
    found.unwrap_or(program.into())
}

/// What it printed, or else why it failed.
pub(crate) fn output(command: &mut Command) -> Result<String, String> {
    let program = command.get_program().to_owned();
    let output =
        command.output().unwrap_or_else(|error| panic!("{program:?}: {error}: run .ci/servers"));
    let [out, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    if output.status.success() { Ok(out.into()) } else { Err(format!("{out}{errors}")) }
}

/// Splits a command line that needs no quoting.
pub(crate) fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(String::from).collect()
}
