//! Exit statuses, and how commands reach a cluster.

use crate::harness::{Cluster, Sandbox, free_address};

#[test]
fn wrong_usage_exits_with_2_before_any_node_is_asked() {
    let sandbox = Sandbox::new();
    sandbox.write("bad.yaml", "name: bad\nspouts: [{ id: lines, kind: flie }]\n");
    let cases: [(&[&str], &str); 11] = [
        (&["sumbit"], "sumbit"),
        (&["--slots", "\u{9b}2J"], r"\u009b2J"),
        (&["completions", "dos"], "bash"),
        (&["list", "--cluster", "a:b"], "HOST:PORT"),
        (&["submit", "bad.yaml"], "bad.yaml:2"),
        (&["kill", "job", "-w", "soon"], "soon"),
        (&["rebalance", "job", "-e", "split=0"], "COMPONENT=N"),
        (&["rebalance", "job", "-t", "{}"], "cannot change the config"),
        (&["set_log_level", "job"], "--log-setting"),
        (&["set_log_level", "job", "-l", "ROOT=LOUD"], "DEBUG"),
        (&["monitor", "job", "-w", "acked"], "transferred"),
    ];
    for (args, cause) in cases {
        sandbox.cli(args).fails(2, cause);
    }
}

#[test]
fn a_command_reads_its_own_variables_and_not_those_of_a_node() {
    let sandbox = Sandbox::new();
    sandbox
        .write("t.yaml", "name: t\nspouts: [{ id: s, kind: file, with: { path: /dev/null } }]\n");
    let validate = |variables: [(&str, &str); 2]| {
        let mut command = sandbox.command();
        command.args(["validate", "t.yaml"]).env("STORM_JSON", "on").envs(variables);
        sandbox.spawn(&mut command).finish()
    };
    let own = validate([("STORM_VALIDATE_NAME", "other"), ("STORM_SUBMIT_NAME", "third")]);
    assert_eq!(own.json()["topology"]["name"], "other");
    validate([("STORM_CONFIG", "absent.yaml"), ("STORM_SLOTS", "many")]).succeeds();
    validate([("STORM_VALIDATE_CONNECT", "maybe"), ("STORM_SLOTS", "1")]).fails(2, "maybe");
}

#[test]
fn with_no_node_a_command_exits_with_1_and_names_each_address() {
    let first = free_address();
    let second = free_address();
    let args = ["list", "--cluster", &format!("{first},{second}"), "--connect-timeout", "0"];
    assert!(Sandbox::new().cli(args).fails(1, &first).contains(&second));
}

#[test]
fn a_command_passes_over_dead_addresses_and_waits_for_a_node_that_is_starting() {
    let mut cluster = Cluster::empty();
    let addresses = format!("{},{}", free_address(), cluster.add_node(&[]).address);
    let mut command = cluster.command();
    command.arg("nodes").env("STORM_CLUSTER", addresses).env("STORM_JSON", "1");
    let waiting = cluster.spawn(command.env("http_proxy", format!("http://{}", free_address())));
    cluster.nodes[0].spawn();
    assert_eq!(waiting.finish().json()["supervisors"][0]["address"], cluster.nodes[0].address);

    for name in ["nothing", "summary", "a/kill/0", "..", "\x1b[2J"] {
        for verb in ["status", "logs", "kill", "activate", "get-errors"] {
            let error = cluster.cli([verb, name]).fails(1, "topology");
            assert!(!error.contains('\x1b'), "{error}");
        }
    }
    assert!(cluster.cli(["get-errors", "nothing"]).stdout.contains("Failure"));
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    let script = Sandbox::new().cli(["completions", "bash"]).succeeds();
    assert!(script.contains("set_log_level") && script.contains("--num-workers"));
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let sandbox = Sandbox::new();
    let output = sandbox.command().args(["completions", "bash"]).stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr.as_slice()), (Some(0), &b""[..]));
}
