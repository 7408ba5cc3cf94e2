//! A network namespace for each node, on a bridge, with links that can be cut.
//!
//! The test runs itself again in a network and a mount namespace of its own, and builds everything
//! there. So the machine's network is never touched, and nothing is left however the test ends.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::harness::Cluster;

/// Names the mount namespace that the test was first started in.
const OUTER_ENV: &str = "CHAOS_OUTER_NAMESPACE";

/// What one node drops of another's traffic. Clients always get through.
#[derive(Debug, Clone, Copy)]
pub enum Dropped {
    AllPackets,
    /// What is sent to its listening ports, which lie below those of outgoing connections.
    Calls,
}

pub struct Network {
    nodes: usize,
}

impl Network {
    /// Runs the rest of the calling test, with a network for this many nodes.
    pub fn with(nodes: usize, test: impl FnOnce(&Network)) {
        in_namespaces(&["--net"], || test(&Self::build(nodes)));
    }

    fn build(nodes: usize) -> Self {
        // `ip netns` keeps its names here.
        run("mount -t tmpfs none /run", "");
        let mut script = "link set lo up\nlink add hub type bridge\n".to_owned();
        // Without an address of its own, the bridge changes it as nodes are attached.
        script += "link set hub address 02:00:00:00:00:01 up\naddr add 10.77.0.1/24 dev hub\n";
        run("ip -batch -", &script);
        for node in 0..nodes {
            let name = Self::namespace(node);
            let ip = Self::ip(node);
            let outside = format!(
                "netns add {name}\nlink add {name} type veth peer name eth0 netns {name}\n\
                 link set {name} master hub up\n"
            );
            run("ip -batch -", &outside);
            let inside = format!("link set lo up\naddr add {ip}/24 dev eth0\nlink set eth0 up\n");
            run(&format!("ip -netns {name} -batch -"), &inside);
        }
        let network = Self { nodes };
        network.mend();
        network
    }

    pub fn namespace(node: usize) -> String {
        format!("node{node}")
    }

    pub fn ip(node: usize) -> String {
        format!("10.77.0.{}", 10 + node)
    }

    pub fn cut(&self, from: usize, to: usize, dropped: Dropped) {
        let only = match dropped {
            Dropped::AllPackets => "",
            Dropped::Calls => "tcp dport < 32768",
        };
        Self::nft(to, &format!("add rule ip chaos input ip saddr {} {only} drop", Self::ip(from)));
    }

    /// A call that got through would be answered or refused at once.
    pub fn assert_cut(&self, from: usize, to: usize) {
        let dial = format!("timeout 0.2 bash -c ': </dev/tcp/{}/8080'", Self::ip(to));
        let mut probe = Command::new("ip");
        let probe = probe.args(["netns", "exec", &Self::namespace(from), "sh", "-c", &dial]);
        let output = probe.output().unwrap();
        assert_eq!(output.status.code(), Some(124), "node{from} reaches node{to}: {output:?}");
    }

    pub fn mend(&self) {
        let empty = "flush ruleset\nadd table ip chaos\n\
                     add chain ip chaos input { type filter hook input priority 0; }";
        (0..self.nodes).for_each(|node| Self::nft(node, empty));
    }

    fn nft(node: usize, script: &str) {
        run(&format!("ip netns exec {} nft -f -", Self::namespace(node)), &format!("{script}\n"));
    }
}

/// Runs the calling test again, in a mount namespace of its own and those that `flags` ask
/// `unshare` for. Only that run calls `test`.
pub fn in_namespaces(flags: &[&str], test: impl FnOnce()) {
    let own = std::fs::read_link("/proc/self/ns/mnt").unwrap();
    if std::env::var_os(OUTER_ENV).is_some_and(|outer| outer != own.as_os_str()) {
        return test();
    }
    let _turn = Cluster::empty();
    let name = std::thread::current().name().expect("a test's thread").to_owned();
    let mut command = Command::new("unshare");
    command.args(flags).arg("--mount").arg(std::env::current_exe().unwrap());
    command.args(["--exact", &name, "--include-ignored", "--nocapture"]).env(OUTER_ENV, own);
    let output = command.stderr(Stdio::inherit()).output().expect("util-linux's unshare");
    let summary = String::from_utf8_lossy(&output.stdout);
    assert!(summary.contains("ok. 1 passed"), "it failed in its namespace:\n{summary}");
}

#[track_caller]
fn run(line: &str, input: &str) {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    let mut child = command.args(words).stdin(Stdio::piped()).spawn().expect(line);
    child.stdin.take().unwrap().write_all(input.as_bytes()).expect(line);
    assert!(child.wait().unwrap().success(), "`{line}` failed on:\n{input}");
}
