//! What the drivers of the Java engines share: the build, the processes and their network.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Map, Value};

/// The options of JVMs that no tuple passes through. With them a JVM starts sooner, and takes less
/// CPU and memory.
pub const LIGHT: [&str; 2] = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];

/// The password of a throwaway key that never leaves a private network.
pub const KEYSTORE_PASSWORD: &str = "benchmark";

/// An engine's configuration, by its own keys.
pub type Settings = Map<String, Value>;

pub fn add(settings: &mut Settings, more: Value) {
    let Value::Object(more) = more else { unreachable!("settings are written as objects") };
    settings.extend(more);
}

/// Adds the JSON object in an environment variable, with which a reader can try other settings.
pub fn add_from(settings: &mut Settings, variable: &str) -> Result<()> {
    if let Ok(json) = std::env::var(variable) {
        let more: Settings = serde_json::from_str(&json)
            .with_context(|| format!("{variable} is not a JSON object"))?;
        settings.extend(more);
    }
    Ok(())
}

pub fn describe(settings: &Settings) -> Vec<String> {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    settings.iter().map(|(key, value)| format!("{key}: {}", plain(value))).collect()
}

/// Runs a command to its end, and gives all that it has printed.
pub fn run(command: &mut Command) -> Result<String> {
    let name = command.get_program().to_string_lossy().into_owned();
    let output = command.output().with_context(|| format!("cannot run {name}"))?;
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "{name} failed: {said}");
    Ok(said)
}

/// Builds our program for an engine from the `bench` folder `source` into `built/ENGINE`, and gives
/// the version of the engine's jar named `artifact`.
pub fn build(source: &Path, built: &Path, engine: &str, artifact: &str) -> Result<String> {
    Network::new()?;
    let out = built.join(engine);
    run(Command::new(source.join("peers/build")).arg(engine).arg(&out))?;
    let version = fs::read_dir(out.join("lib"))?.flatten().find_map(|jar| {
        let name = jar.file_name().into_string().ok()?;
        Some(name.strip_prefix(artifact)?.strip_prefix('-')?.strip_suffix(".jar")?.to_owned())
    });
    version.with_context(|| format!("Maven gave no {artifact}"))
}

/// A PKCS12 file in `dir` with one self-signed key, which serves as key store and trust store.
pub fn keystore(dir: &Path) -> Result<PathBuf> {
    let file = dir.join("keys.p12");
    if !file.exists() {
        run(Command::new("keytool")
            .args(LIGHT.map(|option| format!("-J{option}")))
            .args(["-genkeypair", "-keyalg", "EC", "-dname", "CN=localhost", "-validity", "7"])
            .args(["-ext", "san=ip:127.0.0.1,ip:127.0.0.2,ip:127.0.0.3,dns:localhost"])
            .args(["-storepass", KEYSTORE_PASSWORD, "-keystore"])
            .arg(&file))?;
    }
    Ok(file)
}

/// A network namespace that has nothing but a loopback device.
///
/// Storm's daemons and workers listen on every address, and Nimbus runs any jar that it is sent.
/// In here nobody else can reach them, and their usual ports are always free.
pub struct Network {
    holder: Child,
}

impl Network {
    pub fn new() -> Result<Self> {
        let holder = Command::new("unshare")
            .args(["--map-root-user", "--net", "sh", "-c"])
            .arg("PATH=$PATH:/sbin:/usr/sbin; ip link set lo up && echo && exec cat")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot run unshare")?;
        let mut network = Self { holder };
        let ready = network.holder.stdout.as_mut().expect("it is piped").read_exact(&mut [0]);
        ready.context("cannot make a private network, which takes `ip` and user namespaces")?;
        Ok(network)
    }

    pub fn java(&self) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--target={}", self.holder.id()));
        command.args(["--user", "--net", "--preserve-credentials", "java"]);
        // Storm would start its workers with that Java, and not with the one on the path.
        command.env_remove("JAVA_HOME").stdin(Stdio::null());
        command
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        let _ = self.holder.kill();
        let _ = self.holder.wait();
    }
}

/// A process that is killed with its descendants when it is dropped.
pub struct Jvm {
    pub child: Child,
    log: PathBuf,
}

impl Jvm {
    /// Starts a JVM whose output goes to `log`.
    pub fn start(command: &mut Command, log: PathBuf) -> Result<Self> {
        command.stdout(append_to(&log)?);
        Self::start_with_own_stdout(command, log)
    }

    pub fn start_with_own_stdout(command: &mut Command, log: PathBuf) -> Result<Self> {
        let child = command.stderr(append_to(&log)?).spawn();
        let child = child.with_context(|| format!("cannot run {:?}", command.get_program()))?;
        Ok(Self { child, log })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Gives the process's id while it runs, `None` if it has ended well, and an error if it has
    /// failed.
    pub fn check(&mut self) -> Result<Option<u32>> {
        match self.child.try_wait()? {
            None => Ok(Some(self.pid())),
            Some(status) if status.success() => Ok(None),
            Some(status) => bail!("a JVM ended with {status}; see {}", self.log.display()),
        }
    }
}

impl Drop for Jvm {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            kill_tree(self.pid());
            let _ = self.child.wait();
        }
    }
}

fn append_to(log: &Path) -> Result<File> {
    Ok(File::options().create(true).append(true).open(log)?)
}

fn kill_tree(pid: u32) {
    let Some(process) = Pid::from_raw(pid as i32) else { return };
    // The process is stopped first, so that it starts no child after they are listed.
    let _ = kill_process(process, Signal::STOP);
    crate::children(pid).into_iter().for_each(kill_tree);
    let _ = kill_process(process, Signal::KILL);
}
