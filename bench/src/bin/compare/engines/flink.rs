//! Drives Apache Flink: in one JVM, or as a JobManager with a TaskManager for each worker.

use std::fs;

use anyhow::Result;
use serde_json::json;
use storm_bench::jvm::{self, Jvm, Network, Settings, add};

use super::{Engine, Places};
use crate::protocol::{Guarantee, Job, Workload};

const JOB_MANAGER: &str = "org.apache.flink.runtime.entrypoint.StandaloneSessionClusterEntrypoint";
const TASK_MANAGER: &str = "org.apache.flink.runtime.taskexecutor.TaskManagerRunner";

/// The key of the options of the JVMs that run tasks. Flink's launch scripts read it, as we do.
const TASK_JVM: &str = "env.java.opts.taskmanager";

pub struct Flink {
    places: Places,
    jvms: Vec<Jvm>,
    networks: Vec<Network>,
}

impl Flink {
    pub fn new(places: Places) -> Self {
        Self { places, jvms: Vec::new(), networks: Vec::new() }
    }
}

/// Gives Flink's settings for a job. `bench/peers/README.md` has the reasons.
fn settings(job: &Job) -> Result<Settings> {
    let mut settings = Settings::new();
    let mut set = |more| add(&mut settings, more);
    set(json!({
        TASK_JVM: "-XX:+UseParallelGC -Xms2g -Xmx2g -Xmn1500m",
        "parallelism.default": job.parallelism,
        "taskmanager.numberOfTaskSlots": job.parallelism.div_ceil(job.workers),
        "pipeline.object-reuse": true,
        "pipeline.generic-types": false,
        "state.backend.type": "hashmap",
        "restart-strategy.type": "none",
        "heartbeat.timeout": "10 min",
        "pekko.ask.timeout": "10 min",
    }));
    if job.guarantee != Guarantee::AtMostOnce {
        let exact = job.guarantee == Guarantee::ExactlyOnce;
        set(json!({
            "execution.checkpointing.interval": "1 s",
            "execution.checkpointing.mode": if exact { "EXACTLY_ONCE" } else { "AT_LEAST_ONCE" },
        }));
    }
    if job.nodes > 0 {
        // The launch scripts would work these out from one total.
        set(json!({
            "taskmanager.cpu.cores": 1,
            "taskmanager.memory.framework.heap.size": "128m",
            "taskmanager.memory.framework.off-heap.size": "128m",
            "taskmanager.memory.task.heap.size": "1920m",
            "taskmanager.memory.task.off-heap.size": "0m",
            "taskmanager.memory.managed.size": "0m",
            "taskmanager.memory.network.min": "128m",
            "taskmanager.memory.network.max": "128m",
            "taskmanager.memory.jvm-metaspace.size": "256m",
            "taskmanager.memory.jvm-overhead.min": "256m",
            "taskmanager.memory.jvm-overhead.max": "256m",
        }));
    }
    if job.encrypted {
        set(json!({
            "security.ssl.internal.enabled": true,
            "security.ssl.protocol": "TLSv1.3",
            "security.ssl.algorithms": "TLS_AES_128_GCM_SHA256",
        }));
    }
    jvm::add_from(&mut settings, "BENCH_FLINK_SETTINGS")?;
    Ok(settings)
}

impl Engine for Flink {
    fn build(&mut self) -> Result<String> {
        let Places { source, built, .. } = &self.places;
        Ok(format!("Flink {}", jvm::build(source, built, "flink", "flink-runtime")?))
    }

    fn settings(&self, job: &Job) -> Vec<String> {
        let mut all = settings(job).unwrap_or_default();
        if job.nodes > 0 {
            add(&mut all, json!({"JobManager's JVM options": jvm::LIGHT.join(" ")}));
        }
        jvm::describe(&all)
    }

    fn supports(&self, job: &Job) -> bool {
        // Flink has no acks to time a tuple by, and no multilang.
        matches!(job.workload, Workload::Identity | Workload::WordCount | Workload::Orders)
            && job.rate.is_none()
            && !job.pre_aggregate
            && (job.nodes > 0 || job.workers == 1)
    }

    fn submit(&mut self, job: &Job) -> Result<()> {
        let dir = self.places.scratch.join(&job.name);
        fs::create_dir_all(&dir)?;
        let dir = dir.canonicalize()?;
        let mut conf = settings(job)?;
        let places = json!({
            "execution.target": if job.nodes == 0 { "local" } else { "remote" },
            "execution.attached": job.nodes == 0,
            "execution.checkpointing.dir": format!("file://{}/checkpoints", dir.display()),
            "jobmanager.rpc.address": "127.0.0.1",
            "taskmanager.host": "127.0.0.1",
            "rest.address": "127.0.0.1",
            "rest.retry.delay": "500 ms",
            "rest.retry.max-attempts": 360,
        });
        add(&mut conf, places);
        if job.encrypted {
            let keystore = jvm::keystore(&self.places.scratch)?;
            let keys = json!({
                "security.ssl.internal.keystore": keystore,
                "security.ssl.internal.truststore": keystore,
                "security.ssl.internal.keystore-password": jvm::KEYSTORE_PASSWORD,
                "security.ssl.internal.key-password": jvm::KEYSTORE_PASSWORD,
                "security.ssl.internal.truststore-password": jvm::KEYSTORE_PASSWORD,
            });
            add(&mut conf, keys);
        }
        fs::write(dir.join("config.yaml"), serde_json::to_string_pretty(&conf)?)?;

        let built = self.places.built.join("flink").canonicalize()?;
        let network = Network::new()?;
        let mut start = |name: &str, options: &[&str], main: &[&str]| -> Result<()> {
            let mut java = network.java();
            java.current_dir(&dir).env("FLINK_CONF_DIR", &dir).args(options);
            java.arg(format!("-Djava.io.tmpdir={}", dir.display()));
            java.arg("-cp").arg(format!("{0}/lib/*:{0}/job.jar", built.display())).args(main);
            self.jvms.push(Jvm::start(&mut java, dir.join(format!("{name}.log")))?);
            Ok(())
        };
        let for_tasks = Vec::from_iter(conf[TASK_JVM].as_str().unwrap_or("").split_whitespace());
        let program = ["peers.FlinkJob", &job.to_json()];
        if job.nodes == 0 {
            start("job", &for_tasks, &program)?;
        } else {
            start("jobmanager", &jvm::LIGHT, &[JOB_MANAGER, "-c", "."])?;
            for worker in 0..job.workers {
                start(&format!("taskmanager-{worker}"), &for_tasks, &[TASK_MANAGER, "-c", "."])?;
            }
            start("client", &jvm::LIGHT, &program)?;
        }
        self.networks.push(network);
        Ok(())
    }

    fn processes(&mut self) -> Result<Vec<u32>> {
        self.jvms.iter_mut().map(Jvm::check).filter_map(Result::transpose).collect()
    }

    /// A paused job still takes checkpoints.
    fn freezes(&self) -> bool {
        true
    }

    fn clear(&mut self) -> Result<()> {
        self.shut_down();
        Ok(())
    }

    fn shut_down(&mut self) {
        self.jvms.clear();
        self.networks.clear();
    }
}
