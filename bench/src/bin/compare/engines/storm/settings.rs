//! Every setting that Storm is given. `bench/peers/README.md` has the reasons.

use std::path::Path;

use anyhow::Result;
use serde_json::json;
use storm_bench::jvm::{self, Settings, add};

use crate::protocol::{Guarantee, Job, Workload};

const PARK: &str = "org.apache.storm.policy.WaitStrategyPark";
const NO_HOST_CHECK: &str =
    "-Dorg.apache.storm.shade.io.netty.handler.ssl.defaultEndpointVerificationAlgorithm=NONE";

pub fn daemons(job: &Job) -> Settings {
    let mut settings = Settings::new();
    let log_writer = format!("-Xmx64m {}", jvm::LIGHT.join(" "));
    add(&mut settings, json!({"topology.worker.logwriter.childopts": log_writer}));
    if job.workload == Workload::Probe {
        // Nimbus would ignore a loss in the two minutes after an assignment.
        add(&mut settings, json!({"nimbus.task.launch.secs": 30}));
    } else {
        let quick_to_start_and_end = json!({
            "nimbus.monitor.freq.secs": 1,
            "supervisor.monitor.frequency.secs": 1,
            "supervisor.worker.shutdown.sleep.secs": 1,
        });
        let patient_with_a_frozen_worker = json!({
            "nimbus.task.timeout.secs": 600,
            "nimbus.task.launch.secs": 600,
            "supervisor.worker.timeout.secs": 600,
            "supervisor.worker.start.timeout.secs": 600,
            "storm.zookeeper.session.timeout": 600_000,
        });
        add(&mut settings, quick_to_start_and_end);
        add(&mut settings, patient_with_a_frozen_worker);
    }
    settings
}

pub fn topology(job: &Job) -> Result<Settings> {
    let mut settings = Settings::new();
    add(&mut settings, json!({"topology.workers": job.workers}));
    if job.workload == Workload::Probe {
        return Ok(settings);
    }
    let mut set = |more| add(&mut settings, more);
    let batch = match job.guarantee {
        _ if job.workload == Workload::Python || job.rate.is_some() => 1,
        Guarantee::AtMostOnce => 500,
        _ => 100,
    };
    set(json!({
        "topology.disable.loadaware.messaging": true,
        "topology.stats.sample.rate": 0.0005,
        "topology.message.timeout.secs": 600,
        "topology.producer.batch.size": batch,
        "topology.transfer.batch.size": batch,
        "topology.batch.flush.interval.millis": 50,
        "topology.transfer.buffer.size": 32768,
        "topology.bolt.wait.strategy": PARK,
        "topology.bolt.wait.park.microsec": 1000,
        "topology.backpressure.wait.strategy": PARK,
        "topology.backpressure.wait.park.microsec": 1000,
    }));
    if job.guarantee == Guarantee::AtMostOnce {
        set(json!({"topology.acker.executors": 0, "topology.spout.recvq.skips": 8}));
    } else {
        let is_small = job.workload == Workload::WordCount && job.workers == 1;
        set(json!({"topology.max.spout.pending": if is_small { 2000 } else { 10_000 }}));
    }
    if job.workload == Workload::Python {
        set(json!({"topology.shellbolt.max.pending": 1000}));
    }
    if job.nodes <= 2 {
        set(json!({"topology.worker.gc.childopts": "-XX:+UseParallelGC -Xms2g -Xmx2g -Xmn1500m"}));
    }
    if job.encrypted {
        set(json!({
            "storm.messaging.netty.tls.enable": true,
            "storm.messaging.netty.tls.ciphers": "TLS_AES_128_GCM_SHA256",
            "topology.worker.childopts": NO_HOST_CHECK,
        }));
    }
    jvm::add_from(&mut settings, "BENCH_STORM_SETTINGS")?;
    Ok(settings)
}

/// Where both ends of a link find their key, and whom they trust.
pub fn keys(keystore: &Path) -> Settings {
    let mut settings = Settings::new();
    for store in ["keystore", "truststore", "client.keystore", "client.truststore"] {
        let key = |part| format!("storm.messaging.netty.tls.{store}.{part}");
        settings.insert(key("path"), json!(keystore));
        settings.insert(key("password"), json!(jvm::KEYSTORE_PASSWORD));
    }
    settings
}
