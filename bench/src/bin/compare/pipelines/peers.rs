//! Flink SQL and DuckDB. Each is one process for the whole run, which answers a line of JSON with
//! another.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use storm_bench::jvm::{self, Jvm, Network, Settings};

use crate::engines::Places;

const FLINK_JVM: &str = "env.java.opts.taskmanager";

pub struct Peer {
    pub version: String,
    process: Jvm,
    replies: BufReader<ChildStdout>,
    log: PathBuf,
    /// The private network that the process is in, if it listens.
    _network: Option<Network>,
}

/// Gives Flink's settings. `bench/peers/README.md` has the reasons.
pub fn flink_settings() -> Result<Settings> {
    let mut settings = Settings::new();
    let own = json!({
        FLINK_JVM: "-XX:+UseParallelGC -Xms4g -Xmx4g -Xmn2500m",
        "parallelism.default": 2,
        "taskmanager.numberOfTaskSlots": 2,
        "taskmanager.memory.managed.size": "256m",
        "pipeline.object-reuse": true,
        "state.backend.type": "hashmap",
        "restart-strategy.type": "none",
        "table.local-time-zone": "UTC",
        "table.exec.mini-batch.enabled": true,
        "table.exec.mini-batch.allow-latency": "2 s",
        "table.exec.mini-batch.size": 50_000,
        "table.exec.deduplicate.mini-batch.compact-changes-enabled": true,
    });
    jvm::add(&mut settings, own);
    jvm::add_from(&mut settings, "BENCH_FLINK_SETTINGS")?;
    Ok(settings)
}

impl Peer {
    pub fn flink(places: &Places) -> Result<Self> {
        let Places { source, built, scratch, .. } = places;
        jvm::build(source, built, "flink-sql", "flink-runtime")?;
        let dir = scratch.join("flink-sql");
        fs::create_dir_all(&dir)?;
        let mut settings = flink_settings()?;
        let addresses = json!({
            "jobmanager.rpc.address": "127.0.0.1",
            "jobmanager.bind-host": "127.0.0.1",
            "taskmanager.host": "127.0.0.1",
            "taskmanager.bind-host": "127.0.0.1",
            "rest.address": "127.0.0.1",
            "rest.bind-address": "127.0.0.1",
        });
        jvm::add(&mut settings, addresses);
        fs::write(dir.join("config.yaml"), serde_json::to_string_pretty(&settings)?)?;

        let network = Network::new()?;
        let mut java = network.java();
        java.current_dir(&dir).env("FLINK_CONF_DIR", &dir);
        java.args(settings[FLINK_JVM].as_str().unwrap_or("").split_whitespace());
        java.arg(format!("-Djava.io.tmpdir={}", dir.display()));
        java.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
        let jars = built.join("flink-sql");
        let services = source.join("peers/flink-sql");
        java.arg("-cp").arg(format!(
            "{0}/lib/*:{0}/job.jar:{1}",
            jars.display(),
            services.display()
        ));
        Self::start(java.arg("peers.SqlServer"), dir.join("log"), Some(network))
    }

    /// Installs DuckDB in `target/python`, if need be, and starts it.
    pub fn duckdb(places: &Places) -> Result<Self> {
        let environment = places.built.with_file_name("python");
        let python = environment.join("bin/python");
        let folder = places.source.join("peers/duckdb");
        if !python.exists() {
            jvm::run(Command::new("python3").args(["-m", "venv"]).arg(&environment))?;
        }
        let install = ["-m", "pip", "install", "--disable-pip-version-check", "-r"];
        jvm::run(Command::new(&python).args(install).arg(folder.join("requirements.txt")))?;
        let mut command = Command::new(python);
        command.arg(folder.join("queries.py")).current_dir(&places.scratch);
        Self::start(&mut command, places.scratch.join("duckdb.log"), None)
    }

    fn start(command: &mut Command, log: PathBuf, network: Option<Network>) -> Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = Jvm::start_with_own_stdout(command, log.clone())?;
        let replies = BufReader::new(process.child.stdout.take().expect("it is piped"));
        let mut peer = Self { version: String::new(), process, replies, log, _network: network };
        peer.version = peer.reply()?["version"].as_str().context("it gave no version")?.into();
        Ok(peer)
    }

    pub fn ask(&mut self, request: &Value) -> Result<Value> {
        let requests = self.process.child.stdin.as_mut().expect("it is piped");
        // If the process has ended, the reply says so.
        let _ = requests.write_all(format!("{request}\n").as_bytes());
        self.reply()
    }

    fn reply(&mut self) -> Result<Value> {
        let mut line = String::new();
        self.replies.read_line(&mut line)?;
        let reply: Value = serde_json::from_str(&line)
            .with_context(|| format!("it gave no answer; see {}", self.log.display()))?;
        match reply["error"].as_str() {
            Some(error) => bail!("{error}"),
            None => Ok(reply),
        }
    }
}
