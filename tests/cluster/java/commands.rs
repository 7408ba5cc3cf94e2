//! `jar`, `local` and `gateway`, with the mains of `tests/java/src/commands`.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use rustix::process::Signal;

use super::{JAR, QUICK_JVM, fetched, jdk_tool, with_storm};
use crate::harness::{Cluster, Output, Running, SANDBOX_ENV, Sandbox, items, wait_for, wait_until};

/// What `Operator` prints, whichever way it reaches Nimbus.
const OPERATORS_VIEW: &str = "acked: 100
error: true
nodes: 1
tasks: 3
emitted: 100
inputs: 1
config: from the flag
bolts: [greeter]
spout: common.Counting
deactivated: INACTIVE
activated: ACTIVE
level: WARN
executors: 3
killed: there is no topology `greeting`
";

/// A running `storm-node gateway`.
pub struct Gateway {
    command: Running,
    pub nimbus_port: u16,
    pub drpc_port: u16,
}

impl Gateway {
    pub fn start(cluster: &Cluster) -> Self {
        let mut command = cluster.command();
        with_storm(&mut command).args(["gateway", "--port", "0", "--drpc-port", "0"]);
        let command = cluster.spawn(&mut command);
        let port_of = |name: &str| {
            wait_for(&format!("the gateway serves {name}"), || {
                let said = command.stderr();
                let rest = said.split_once(&format!("serving {name} on 127.0.0.1:"))?.1;
                rest.split_once('\n')?.0.parse().ok()
            })
        };
        let nimbus_port = port_of("Nimbus");
        let drpc_port = port_of("DRPC");
        Self { command, nimbus_port, drpc_port }
    }

    /// Runs a main as Storm's script does: with Storm's jars, and none of our classes.
    fn stock_main(&self, cluster: &Cluster, class: &str, option: &str) -> Output {
        let class_path = [fetched("storm").join("lib-worker/*"), JAR.clone()];
        let ports = format!("nimbus.thrift.port={},drpc.port={}", self.nimbus_port, self.drpc_port);
        let mut java = Command::new("java");
        java.args(QUICK_JVM.split(' ')).arg("-cp").arg(std::env::join_paths(class_path).unwrap());
        java.arg(format!("-Dstorm.jar={}", JAR.display()));
        // Storm decodes these options as it would a URL.
        let childopts = format!("worker.childopts={}", QUICK_JVM.replace('+', "%2B"));
        java.arg(format!("-Dstorm.options={ports},{childopts},{option}"));
        java.arg(class).arg(cluster.root()).env(SANDBOX_ENV, cluster.root());
        cluster.spawn(&mut java).finish()
    }
}

fn root(sandbox: &Sandbox) -> &str {
    sandbox.root().to_str().unwrap()
}

fn local(sandbox: &Sandbox, class: &str, args: &[&str]) -> Running {
    let mut command = sandbox.command();
    with_storm(&mut command).arg("local").arg(&*JAR).arg(class).args(args);
    std::fs::create_dir_all(sandbox.path("tmp")).unwrap();
    sandbox.spawn(command.env("TMPDIR", sandbox.path("tmp")))
}

#[test]
#[ignore = "needs .ci/java"]
fn a_main_steers_its_topology_through_nimbus_and_another_is_updated() {
    let cluster = Cluster::start(1);
    let printed =
        cluster.jar("commands.Operator", &[root(&cluster), "-c", "greeting=from the flag"]);
    assert_eq!(printed.succeeds(), OPERATORS_VIEW);

    cluster.jar("commands.Greeter", &[root(&cluster)]).succeeds();
    wait_until("the first version runs", || !cluster.journal("greeting from the main").is_empty());
    let id = cluster.topology("greeting")["id"].clone();
    cluster.jar("commands.Greeter", &[root(&cluster)]).fails(1, "use `storm-node jar --update`");

    cluster.write("extra.txt", "");
    jdk_tool("jar", |jar| jar.args(["cf", "extra.jar", "extra.txt"]).current_dir(cluster.root()));
    let flags = [root(&cluster), "--update", "--jars", "extra.jar", "-c", "greeting=anew"];
    cluster.jar("commands.Greeter", &flags).succeeds();
    assert_eq!(cluster.journal("greeting anew"), [", with extra.txt"; 2]);
    assert_eq!(cluster.topology("greeting")["id"], id);
}

#[test]
#[ignore = "needs .ci/java"]
fn bad_input_is_named_and_nothing_is_stored() {
    let cluster = Cluster::start(1);
    cluster.jar("commands.Missing", &[]).fails(2, "there is no class commands.Missing in");
    cluster.jar("common.Folder", &[]).fails(2, "common.Folder has no `public static void main");
    cluster.jar("commands.InProcess", &[]).fails(1, "LocalCluster needs `storm-node local`");
    let said = cluster.jar("commands.Refused", &["thread"]).fails(1, "commands.Refused failed");
    assert!(said.contains("'holder' contains a non-serializable field of type java.lang.Thread"));
    assert!(said.contains("at commands.Refused.main"), "{said}");
    cluster.jar("commands.Refused", &["kerberos"]).fails(2, "takes no Kerberos tickets");

    let refused = cluster.jar("commands.Refused", &[]);
    for (label, cause) in [
        ("blob", "no blob store"),
        ("blob-map", "no blob store"),
        ("credentials", "no Kerberos tickets or other credentials"),
        ("kryo", "there is no class no.such.Value"),
        ("stream", "`gone`"),
    ] {
        let line = refused.stdout.lines().find(|line| line.starts_with(&format!("{label}: ")));
        assert!(line.is_some_and(|line| line.contains(cause)), "{label}: {refused:#?}");
    }
    refused.fails(2, "the topology that the main of commands.Refused submitted was refused");

    // A class file starts with a mark, a minor and a major version. Java 99's major one is 143.
    std::fs::write(cluster.path("New.class"), b"\xca\xfe\xba\xbe\0\0\0\x8f").unwrap();
    jdk_tool("jar", |jar| jar.args(["cf", "new.jar", "New.class"]).current_dir(cluster.root()));
    for (jar, cause) in [
        ("new.jar", "New is compiled for Java 99"),
        ("New.class", "New.class is not a jar"),
        ("absent.jar", "cannot read absent.jar"),
    ] {
        let mut command = cluster.command();
        cluster.spawn(with_storm(&mut command).args(["jar", jar, "New"])).finish().fails(2, cause);
    }
    cluster.cli(["update", "new.jar"]).fails(2, "use `storm-node jar JAR CLASS`");
    assert!(items(&cluster.get("topology/summary")["topologies"]).is_empty());
}

#[test]
#[ignore = "needs .ci/java"]
fn storms_own_clients_work_through_the_gateway() {
    let cluster = Cluster::start(1);
    let gateway = Gateway::start(&cluster);

    let mut stranger = TcpStream::connect(("127.0.0.1", gateway.nimbus_port)).unwrap();
    stranger.write_all(b"GET ").unwrap();
    assert_eq!(stranger.read(&mut [0]).unwrap(), 0, "what is not Thrift is hung up on");

    let printed = gateway.stock_main(&cluster, "commands.Operator", "greeting=from the flag");
    assert!(printed.succeeds().ends_with(OPERATORS_VIEW));
    let printed = gateway.stock_main(&cluster, "commands.Echo", r#"drpc.servers=["127.0.0.1"]"#);
    assert!(printed.succeeds().ends_with("answered hello\n"));

    gateway.command.signal(Signal::INT);
    let ended = gateway.command.finish();
    assert_eq!(ended.stderr.matches("warning").count(), 1, "{}", ended.stderr);
    ended.succeeds();
    assert!(TcpStream::connect(("127.0.0.1", gateway.nimbus_port)).is_err());
}

#[test]
#[ignore = "needs .ci/java"]
fn local_runs_components_in_the_mains_jvm_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    let printed = local(&sandbox, "commands.InProcess", &["one", "two"]).finish().succeeds();
    assert_eq!(printed, "received one\nreceived two\nanswered hello\n");
    let failed = local(&sandbox, "commands.InProcess", &["poison"]).finish();
    assert!(failed.fails(1, "cannot take poison").contains("at commands.InProcess.receive"));

    // However short its time, a topology gets to start, and its tasks are closed.
    local(&sandbox, "commands.Greeter", &[root(&sandbox), "--local-ttl", "0"]).finish().succeeds();
    let count = |line: &str| sandbox.lines("journal").iter().filter(|it| *it == line).count();
    assert_eq!([count("greeting from the main"), count("cleanup")], [2, 2]);

    let running = local(&sandbox, "commands.Greeter", &[root(&sandbox), "--local-ttl", "600"]);
    wait_until("it runs again", || count("greeting from the main") == 4);
    running.signal(Signal::INT);
    running.finish().succeeds();
    assert_eq!(sandbox.processes(), []);
    assert_eq!(std::fs::read_dir(sandbox.path("tmp")).unwrap().count(), 0);
}
