//! A Storm cluster, started from Maven's jars in a folder that is laid out like a release.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use storm_bench::jvm::{self, Jvm, Network, Settings};
use storm_bench::wait_for;

use crate::engines::{Host, Places};

const TIMEOUT: Duration = Duration::from_secs(180);
const SLOTS: usize = 24;

const ZOOKEEPER: &str = "org.apache.storm.shade.org.apache.zookeeper.server.ZooKeeperServerMain";
const NIMBUS: &str = "org.apache.storm.daemon.nimbus.Nimbus";
const SUPERVISOR: &str = "org.apache.storm.daemon.supervisor.Supervisor";

pub struct Cluster {
    client: Jvm,
    supervisors: Vec<Jvm>,
    /// The JVMs of ZooKeeper and Nimbus.
    masters: Vec<Jvm>,
    home: Home,
}

struct Home {
    dir: PathBuf,
    settings: Settings,
    network: Network,
}

impl Home {
    fn lay_out(places: &Places, dir: PathBuf, settings: Settings) -> Result<Self> {
        fs::create_dir_all(dir.join("log4j2"))?;
        let built = places.built.join("storm").canonicalize()?;
        symlink(built.join("lib"), dir.join("lib"))?;
        symlink(built.join("lib"), dir.join("lib-worker"))?;
        symlink(built.join("job.jar"), dir.join("job.jar"))?;
        fs::copy(places.source.join("peers/storm/log4j2.xml"), dir.join("log4j2/worker.xml"))?;
        Ok(Self { dir: dir.canonicalize()?, settings, network: Network::new()? })
    }

    /// A JVM with a folder of its own for configuration, data and logs.
    fn java(&self, name: &str, heap: &str, own: Value) -> Result<Command> {
        let dir = self.dir.join(name);
        fs::create_dir_all(&dir)?;
        let mut settings = self.settings.clone();
        let local =
            json!({"storm.local.dir": dir.join("data"), "storm.local.hostname": "127.0.0.1"});
        jvm::add(&mut settings, local);
        jvm::add(&mut settings, own);
        fs::write(dir.join("storm.yaml"), serde_json::to_string_pretty(&settings)?)?;

        let home = self.dir.display();
        let own = dir.display();
        let mut java = self.network.java();
        java.current_dir(&dir).env("STORM_CONF_DIR", &dir).args(jvm::LIGHT).args([
            format!("-Xmx{heap}"),
            format!("-Djava.io.tmpdir={own}"),
            format!("-Dstorm.home={home}"),
            format!("-Dstorm.jar={home}/job.jar"),
            format!("-Dstorm.log.dir={own}"),
            format!("-Dlogfile.name={name}.log"),
            format!("-Dlog4j.configurationFile={home}/log4j2/worker.xml"),
            "-cp".into(),
            format!("{home}/lib/*:{home}/job.jar:{own}"),
        ]);
        Ok(java)
    }

    fn log(&self, name: &str) -> PathBuf {
        self.dir.join(name).join(format!("{name}.log"))
    }

    fn zookeeper(&self) -> Result<Jvm> {
        let mut java = self.java("zookeeper", "1000m", json!({}))?;
        // The tick bounds a session's timeout to between 2 and 20 of them.
        let session = self.settings.get("storm.zookeeper.session.timeout").and_then(Value::as_u64);
        let tick = session.map_or(2000, |timeout| timeout / 20).to_string();
        java.args(["-Dzookeeper.admin.enableServer=false", ZOOKEEPER, "2181", "data", &tick, "0"]);
        Jvm::start(&mut java, self.log("zookeeper"))
    }

    fn nimbus(&self) -> Result<Jvm> {
        let metrics = json!({"storm.metricstore.rocksdb.location": self.dir.join("nimbus/rocks")});
        Jvm::start(self.java("nimbus", "1024m", metrics)?.arg(NIMBUS), self.log("nimbus"))
    }

    fn supervisor(&self, index: usize) -> Result<Jvm> {
        let name = format!("supervisor-{index}");
        let own = json!({
            "storm.local.hostname": format!("127.0.0.{}", index + 1),
            "supervisor.thrift.port": 6628 + index,
            "supervisor.slots.ports": Vec::from_iter((0..SLOTS).map(|n| 6700 + index * SLOTS + n)),
        });
        Jvm::start(self.java(&name, "256m", own)?.arg(SUPERVISOR), self.log(&name))
    }

    fn client(&self) -> Result<Jvm> {
        let mut java = self.java("client", "256m", json!({}))?;
        java.arg("peers.StormClient").stdin(Stdio::piped()).stdout(Stdio::piped());
        Jvm::start_with_own_stdout(&mut java, self.log("client"))
    }
}

/// Waits until a process listens on a port of its network.
fn await_port(daemon: &mut Jvm, port: u16) -> Result<()> {
    let local = format!(":{port:04X}");
    let listens = |pid: u32| {
        ["tcp", "tcp6"].iter().any(|table| {
            let sockets = fs::read_to_string(format!("/proc/{pid}/net/{table}"));
            sockets.unwrap_or_default().lines().any(|socket| {
                let fields: Vec<_> = socket.split_whitespace().collect();
                matches!(fields[..], [_, address, _, "0A", ..] if address.ends_with(&local))
            })
        })
    };
    // Until it has become Java, it may still be in the machine's network.
    let entered =
        |pid| fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|c| c == "java\n");
    wait_for(&format!("a daemon of Storm listens on {port}"), TIMEOUT, || {
        let ready = daemon.check().map(|pid| pid.filter(|&pid| entered(pid) && listens(pid)));
        ready.transpose()
    })?
    .map(drop)
}

impl Cluster {
    pub fn start(places: &Places, dir: PathBuf, count: usize, settings: Settings) -> Result<Self> {
        let home = Home::lay_out(places, dir, settings)?;
        let mut zookeeper = home.zookeeper()?;
        await_port(&mut zookeeper, 2181)?;
        let mut nimbus = home.nimbus()?;
        let supervisors = (0..count).map(|index| home.supervisor(index)).collect::<Result<_>>()?;
        let client = home.client()?;
        await_port(&mut nimbus, 6627)?;
        let mut cluster = Self { client, supervisors, masters: vec![zookeeper, nimbus], home };
        cluster.await_count("count-supervisors", count)?;
        Ok(cluster)
    }

    pub fn fits(&mut self, supervisors: usize, settings: &Settings) -> bool {
        self.home.settings == *settings
            && self.supervisors.len() == supervisors
            && self.daemons().is_ok_and(|alive| alive.len() == self.masters.len() + supervisors)
    }

    /// Sends a request to `StormClient.java`, and gives the number that it answers.
    pub fn ask(&mut self, request: Value) -> Result<usize> {
        let child = &mut self.client.child;
        let mut answer = String::new();
        if writeln!(child.stdin.as_mut().expect("it is piped"), "{request}").is_ok() {
            BufReader::new(child.stdout.as_mut().expect("it is piped")).read_line(&mut answer)?;
        }
        let log = self.home.log("client");
        answer.trim().parse().with_context(|| format!("Storm refused; see {}", log.display()))
    }

    fn await_count(&mut self, request: &str, count: usize) -> Result<()> {
        wait_for(&format!("Nimbus answers {request} with {count}"), TIMEOUT, || {
            let answer = self.daemons().and_then(|_| self.ask(json!({"do": request})));
            answer.map(|answer| (answer == count).then_some(())).transpose()
        })?
    }

    /// The daemons that run. The client is no part of the cluster, and a supervisor may be lost by
    /// design.
    pub fn daemons(&mut self) -> Result<Vec<u32>> {
        let masters = self.masters.iter_mut().map(Jvm::check);
        let supervisors = self.supervisors.iter_mut().map(|it| Ok(it.check().unwrap_or(None)));
        masters.chain(supervisors).filter_map(Result::transpose).collect()
    }

    /// A supervisor starts a JVM that copies a worker's output to its log, and that starts the worker.
    pub fn hosts(&self) -> Vec<Host> {
        let host = |supervisor: &Jvm| {
            let log_writers = storm_bench::children(supervisor.pid());
            let workers = log_writers.into_iter().flat_map(storm_bench::children).collect();
            Host { daemon: supervisor.pid(), workers }
        };
        self.supervisors.iter().map(host).collect()
    }

    pub fn workers(&self) -> Vec<u32> {
        self.hosts().into_iter().flat_map(|host| host.workers).collect()
    }

    /// Starts a supervisor as a new machine. With its old data it would start a worker that has
    /// since moved, and be blacklisted.
    pub fn restart_host(&mut self, host: usize) -> Result<()> {
        fs::remove_dir_all(self.home.dir.join(format!("supervisor-{host}/data")))?;
        self.supervisors[host] = self.home.supervisor(host)?;
        Ok(())
    }

    pub fn clear(&mut self) -> Result<()> {
        self.ask(json!({"do": "kill-all"}))?;
        self.await_count("count-topologies", 0)?;
        wait_for("Storm's workers have ended", TIMEOUT, || {
            self.supervisors
                .iter()
                .all(|it| storm_bench::children(it.pid()).is_empty())
                .then_some(())
        })
    }
}
