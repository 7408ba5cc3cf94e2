//! Runs a job on Flink with RocksDB, in one JVM. `peers/README.md` has the reasons for its settings.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;
use storm_bench::jvm::{self, Jvm, Network, Settings, add};

use crate::events::Events;
use crate::job::Job;

/// The JVM's options. Its heap comes on top of the memory that both engines get.
const OPTIONS: [&str; 3] = ["-XX:+UseParallelGC", "-Xms512m", "-Xmx512m"];

pub struct Run {
    pub version: String,
    pub events: Events,
    _jvm: Jvm,
    _network: Network,
}

impl Run {
    /// Builds the program from the `bench` folder `source`, and starts it.
    pub fn start(source: &Path, job: &Job) -> Result<Self> {
        let built = source.canonicalize()?.with_file_name("target").join("bench");
        let version = jvm::build(source, &built, "flink", "flink-runtime")?;
        let events = Events::create(job)?;
        std::fs::write(job.dir.join("config.yaml"), serde_json::to_string(&settings(job)?)?)?;
        let network = Network::new()?;
        let mut java = network.java();
        java.current_dir(&job.dir).env("FLINK_CONF_DIR", &job.dir).args(OPTIONS);
        java.arg(format!("-Djava.io.tmpdir={}", job.dir.display()));
        java.arg("-cp").arg(format!("{0}/flink/lib/*:{0}/flink/job.jar", built.display()));
        java.arg("peers.StateJob").arg(serde_json::to_string(job)?);
        let jvm = Jvm::start(&mut java, built.join("flink/state.log"))?;
        Ok(Self { version, events, _jvm: jvm, _network: network })
    }
}

fn settings(job: &Job) -> Result<Settings> {
    let memory_mb = job.memory_mb.context("Flink needs a size for RocksDB's memory")?;
    let mut settings = Settings::new();
    let chosen = json!({
        "execution.target": "local",
        "execution.attached": true,
        "jobmanager.rpc.address": "127.0.0.1",
        "taskmanager.host": "127.0.0.1",
        "rest.address": "127.0.0.1",
        "restart-strategy.type": "none",
        "heartbeat.timeout": "10 min",
        "parallelism.default": job.parallelism,
        "taskmanager.numberOfTaskSlots": job.parallelism,
        "pipeline.object-reuse": true,
        "pipeline.generic-types": false,
        "taskmanager.memory.managed.size": format!("{memory_mb}m"),
        "taskmanager.network.memory.buffer-debloat.enabled": true,
        "taskmanager.network.memory.buffer-debloat.target": "200 ms",
        "execution.checkpointing.interval": "1 s",
        "execution.checkpointing.mode": "EXACTLY_ONCE",
        "execution.checkpointing.incremental": true,
        "execution.checkpointing.dir": format!("file://{}/checkpoints", job.dir.display()),
        "state.backend.type": "rocksdb",
        "state.backend.rocksdb.use-bloom-filter": true,
        "state.backend.rocksdb.memory.partitioned-index-filters": true,
        "state.backend.rocksdb.compaction.level.use-dynamic-size": true,
        "state.backend.rocksdb.compression.per.level": "NO_COMPRESSION",
    });
    add(&mut settings, chosen);
    jvm::add_from(&mut settings, "BENCH_FLINK_SETTINGS")?;
    Ok(settings)
}
