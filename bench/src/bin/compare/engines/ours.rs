//! Drives storm-node. Even a job of one worker runs on a real node, so that its metrics are
//! reported and its checkpoints are synced.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use storm_bench::cluster::Cluster;
use storm_bench::{probe, with_descendants};

use super::{Engine, Host, Places, storm};
use crate::protocol::{Job, Workload};

pub struct StormNode {
    places: Places,
    /// The cluster that runs now, and whether it has a token.
    cluster: Option<(Cluster, bool)>,
    topologies: Vec<String>,
}

impl StormNode {
    pub fn new(places: Places) -> Self {
        Self { places, cluster: None, topologies: Vec::new() }
    }

    fn cluster(&mut self) -> Result<&mut Cluster> {
        Ok(&mut self.cluster.as_mut().context("there is no cluster")?.0)
    }

    /// Has the jar that Storm gets submit the job, by the request that it gets on Storm.
    fn submit_jar(&mut self, job: &Job) -> Result<()> {
        let jar = self.places.built.join("storm/job.jar");
        let request = storm::submission(job, storm::settings::topology(job)?).to_string();
        let args = ["jar", &jar.to_string_lossy(), "peers.StormClient", &request];
        self.cluster()?.cli(0, &args)
    }
}

impl Engine for StormNode {
    fn build(&mut self) -> Result<String> {
        let version = |binary: &Path| {
            let output = Command::new(binary).arg("--version").output();
            let output = output.with_context(|| format!("cannot run {}", binary.display()))?;
            anyhow::Ok(String::from_utf8(output.stdout)?.trim().to_string())
        };
        let is_debug = version(&self.places.program)?.ends_with("debug");
        Ok(version(&self.places.node)? + if is_debug { ", debug build" } else { "" })
    }

    fn supports(&self, _: &Job) -> bool {
        true
    }

    fn prepare(&mut self, job: &Job) -> Result<()> {
        if job.storm_jar {
            storm::Storm::new(self.places.clone()).build()?;
        }
        let size = job.nodes.max(1) as usize;
        let encrypted = job.encrypted;
        if self.cluster.as_ref().is_none_or(|it| (it.0.size(), it.1) != (size, encrypted)) {
            self.shut_down();
            let folder =
                tempfile::Builder::new().disable_cleanup(true).tempdir_in(&self.places.scratch)?;
            let cluster = Cluster::start_in(self.places.node.clone(), folder, size, encrypted)?;
            self.cluster = Some((cluster, encrypted));
        }
        Ok(())
    }

    fn submit(&mut self, job: &Job) -> Result<()> {
        if job.storm_jar {
            self.submit_jar(job)?;
        } else {
            let program = self.places.program.clone();
            let args = ["submit", &program.to_string_lossy(), "--", "job", &job.to_json()];
            self.cluster()?.cli(0, &args)?;
        }
        let name = if job.workload == Workload::Probe { probe::NAME } else { &job.name };
        self.topologies.push(name.into());
        Ok(())
    }

    fn processes(&mut self) -> Result<Vec<u32>> {
        let cluster = self.cluster()?;
        let nodes: Vec<_> =
            (0..cluster.size()).map(|node| cluster.pid(node)).collect::<Result<_>>()?;
        let alive = with_descendants(nodes.clone());
        ensure!(nodes.iter().all(|node| alive.contains(node)), "a node has died");
        Ok(nodes)
    }

    fn clear(&mut self) -> Result<()> {
        for name in std::mem::take(&mut self.topologies) {
            self.cluster()?.cli(0, &["kill", &name, "-w", "0", "--block"])?;
        }
        Ok(())
    }

    fn shut_down(&mut self) {
        self.topologies.clear();
        self.cluster = None;
    }

    fn hosts(&mut self) -> Result<Vec<Host>> {
        let cluster = self.cluster()?;
        let running = cluster.running(0, probe::NAME).unwrap_or_default();
        let host = |node| {
            let workers = running.iter().filter(|it| it.node == node).map(|it| it.pid).collect();
            Ok(Host { daemon: cluster.pid(node)?, workers })
        };
        (0..cluster.size()).map(host).collect()
    }

    fn restart_host(&mut self, host: usize) -> Result<()> {
        let cluster = self.cluster()?;
        cluster.spawn(host)?;
        cluster.voters().map(drop)
    }
}
