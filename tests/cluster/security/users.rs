//! What a node with no token does for the other users of its machine.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::harness::{Cluster, Output, SANDBOX_ENV, Sandbox, binary, free_address, wait_until};

const ROOT: u32 = 0;
const NOBODY: u32 = 65_534;
const SOMEBODY: u32 = 65_533;
const REFUSAL: &str = "serves only the user who started it";

/// Lets every user work in the sandbox.
fn share(sandbox: &Sandbox) {
    fs::set_permissions(sandbox.root(), PermissionsExt::from_mode(0o1777)).unwrap();
}

/// The binary is run through its descriptor, since the user may be unable to reach its folder.
fn storm_node(sandbox: &Sandbox, user: u32, args: &[&str]) -> Command {
    let mut command = Command::new("/proc/self/fd/0");
    command.stdin(File::open(binary("storm-node")).unwrap()).uid(user).gid(user);
    command.env_clear().env(SANDBOX_ENV, sandbox.root()).current_dir(sandbox.root()).args(args);
    command
}

fn curl(sandbox: &Sandbox, user: u32, url: &str) -> Output {
    let mut command = Command::new("curl");
    command.args(["-q", "--silent", "--noproxy", "*", "--write-out", " %{http_code}", url]);
    sandbox.spawn(command.uid(user).gid(user)).finish()
}

#[test]
#[ignore = "needs root, to act as other users"]
fn a_node_serves_its_own_user_and_root_and_tells_others_how_to_share_it() {
    for host in ["127.0.0.1", "[::1]"] {
        let sandbox = Sandbox::new();
        share(&sandbox);
        let address = free_address().replace("127.0.0.1", host);
        let flags = ["--listen", &address, "--data-dir", "node"];
        let _node = sandbox.spawn(&mut storm_node(&sandbox, NOBODY, &flags));
        let get =
            |user, path: &str| curl(&sandbox, user, &format!("http://{address}{path}")).stdout;
        wait_until("the node is ready", || get(SOMEBODY, "/readyz").ends_with(" 200"));
        let cli = |user, args: &[&str]| {
            let mut command = storm_node(&sandbox, user, args);
            sandbox.spawn(command.args(["--cluster", &address])).finish()
        };

        for user in [NOBODY, ROOT] {
            assert!(get(user, "/api/v1/cluster/summary").ends_with(" 200"));
            cli(user, &["list"]).succeeds();
        }
        for path in ["/", "/metrics", "/api/v1/cluster/backup", "/peer/v1/blob/00", "/new"] {
            let reply = get(SOMEBODY, path);
            assert!(reply.ends_with(" 403") && reply.contains(REFUSAL), "{path}: {reply}");
        }
        sandbox.write("job.yaml", "name: job\nspouts: [{ id: a, kind: file, with: { path: /x } }]");
        for args in [&["list"][..], &["backup", "saved"], &["submit", "job.yaml"]] {
            cli(SOMEBODY, args).fails(1, REFUSAL);
        }

        let own = free_address().replace("127.0.0.1", host);
        let flags = ["--listen", &own, "--data-dir", "other", "--join", &address];
        let other = sandbox.spawn(&mut storm_node(&sandbox, SOMEBODY, &flags));
        wait_until("the node says why it stays out", || other.stderr().contains("another user"));
    }
}

#[test]
#[ignore = "needs root, to act as other users"]
fn a_worker_and_its_supervisor_hang_up_on_another_user() {
    let mut cluster = Cluster::empty();
    cluster.add_node(&[]).env.push(("STORM_LOG".into(), "info,storm_node=debug".into()));
    cluster.nodes[0].start();
    cluster.submit_fixture("steady", &["-c", "topology.workers=2"]);
    cluster.wait_for_flow();
    let launch = fs::read(cluster.workers()[0].variable("STORM_LAUNCH").unwrap()).unwrap();
    let launch: serde_json::Value = serde_json::from_slice(&launch).unwrap();
    let control = fs::read_to_string(launch["control_file"].as_str().unwrap()).unwrap();
    for address in [launch["listen"].as_str().unwrap(), &control] {
        assert_eq!(curl(&cluster, NOBODY, &format!("http://{address}")).stdout, " 000");
    }
    let why = "it belongs to another user, whose id is 65534";
    wait_until("the node says why", || cluster.nodes[0].log().contains(why));
    wait_until("the worker says why", || cluster.cli(["logs", "steady"]).succeeds().contains(why));
}
