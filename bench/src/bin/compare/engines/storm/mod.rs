//! Drives Apache Storm: a real ZooKeeper, Nimbus, supervisors and worker JVMs for every row.

mod cluster;
pub mod settings;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use storm_bench::jvm;

use super::{Engine, Host, Places};
use crate::protocol::{Guarantee, Job, Workload};
use cluster::Cluster;

pub struct Storm {
    places: Places,
    cluster: Option<Cluster>,
    clusters_started: u32,
    /// Whether the job could have run without a cluster, in which case the daemons are not
    /// measured.
    workers_alone: bool,
}

impl Storm {
    pub fn new(places: Places) -> Self {
        Self { places, cluster: None, clusters_started: 0, workers_alone: false }
    }

    fn cluster(&mut self) -> Result<&mut Cluster> {
        self.cluster.as_mut().context("no Storm cluster runs")
    }
}

/// The request that has `StormClient.java` submit a job.
pub fn submission(job: &Job, conf: jvm::Settings) -> Value {
    json!({"do": "submit", "job": job, "conf": conf})
}

impl Engine for Storm {
    fn build(&mut self) -> Result<String> {
        let Places { source, built, .. } = &self.places;
        Ok(format!("Storm {}", jvm::build(source, built, "storm", "storm-server")?))
    }

    fn settings(&self, job: &Job) -> Vec<String> {
        let mut all = settings::daemons(job);
        all.extend(settings::topology(job).unwrap_or_default());
        jvm::add(&mut all, json!({"daemons' JVM options": jvm::LIGHT.join(" ")}));
        jvm::describe(&all)
    }

    fn supports(&self, job: &Job) -> bool {
        // Exactly-once takes Trident, which is another API with other workloads.
        job.guarantee != Guarantee::ExactlyOnce && !job.pre_aggregate
    }

    fn prepare(&mut self, job: &Job) -> Result<()> {
        self.workers_alone = job.nodes == 0;
        // Earlier jobs would swell the daemons' heaps, and earlier losses fill the blacklist.
        let fresh = job.workload == Workload::Probe || job.nodes > 2;
        let supervisors = if fresh { job.nodes.max(1) } else { 2 } as usize;
        let settings = settings::daemons(job);
        if fresh || !self.cluster.as_mut().is_some_and(|it| it.fits(supervisors, &settings)) {
            self.shut_down();
            self.clusters_started += 1;
            let home = self.places.scratch.join(format!("cluster-{}", self.clusters_started));
            self.cluster = Some(Cluster::start(&self.places, home, supervisors, settings)?);
        }
        if job.encrypted {
            jvm::keystore(&self.places.scratch)?;
        }
        Ok(())
    }

    fn submit(&mut self, job: &Job) -> Result<()> {
        let mut conf = settings::topology(job)?;
        if job.encrypted {
            conf.extend(settings::keys(&jvm::keystore(&self.places.scratch)?));
        }
        self.cluster()?.ask(submission(job, conf)).map(drop)
    }

    fn processes(&mut self) -> Result<Vec<u32>> {
        let workers_alone = self.workers_alone;
        let cluster = self.cluster()?;
        let daemons = cluster.daemons()?;
        Ok(if workers_alone { cluster.workers() } else { daemons })
    }

    /// Storm's executors poll their queues, also while the job is paused.
    fn freezes(&self) -> bool {
        true
    }

    fn clear(&mut self) -> Result<()> {
        let cleared = self.cluster.as_mut().map_or(Ok(()), Cluster::clear);
        if cleared.is_err() {
            self.shut_down();
        }
        cleared
    }

    fn shut_down(&mut self) {
        self.cluster = None;
    }

    fn hosts(&mut self) -> Result<Vec<Host>> {
        Ok(self.cluster()?.hosts())
    }

    fn restart_host(&mut self, host: usize) -> Result<()> {
        self.cluster()?.restart_host(host)
    }
}
