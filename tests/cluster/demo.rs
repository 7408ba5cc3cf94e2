//! `storm-node demo`, from its first line to Ctrl-C.

use std::net::TcpListener;

use rustix::process::Signal;

use crate::harness::{Running, Sandbox, items, wait_for, wait_until};

fn start(sandbox: &Sandbox, port: u16) -> Running {
    std::fs::create_dir(sandbox.path("tmp")).unwrap();
    let mut command = sandbox.command();
    command.env("TMPDIR", sandbox.path("tmp")).env("STORM_TOKEN_FILE", "of-a-real-cluster");
    sandbox.spawn(command.args(["demo", "--port", &port.to_string()]))
}

fn wait_for_address(demo: &Running) -> String {
    wait_for("it prints an address", || Some(demo.stdout().strip_suffix('\n')?.into()))
}

/// Gives the dashboard's address.
fn wait_for_flow(sandbox: &Sandbox, demo: &Running) -> String {
    let url = wait_for_address(demo);
    wait_until("orders reach the report through three workers", || {
        let page = sandbox.cli(["status", "orders", "--json", "--cluster", &url]).json();
        let mut bolts = items(&page["bolts"]).iter();
        let is_running = |worker: &&serde_json::Value| worker["state"] == "running";
        items(&page["workers"]).iter().filter(is_running).count() == 3
            && bolts.any(|bolt| bolt["boltId"] == "report" && bolt["executed"].as_u64() > Some(0))
    });
    url
}

fn assert_nothing_is_left(sandbox: &Sandbox) {
    assert_eq!(sandbox.processes(), []);
    assert_eq!(std::fs::read_dir(sandbox.path("tmp")).unwrap().count(), 0);
}

#[test]
fn the_demo_runs_orders_on_three_nodes_and_cleans_up_even_after_one_is_killed() {
    let sandbox = Sandbox::new();
    let demo = start(&sandbox, 0);
    let url = wait_for_flow(&sandbox, &demo);
    let nodes = sandbox.cli(["nodes", "--json", "--cluster", &url]).json();
    assert_eq!(items(&nodes["supervisors"]).len(), 3);

    let hints = demo.stderr();
    let victim = hints.split_once("kill -9 ").unwrap().1.split(' ').next().unwrap();
    sandbox.processes().iter().find(|it| it.pid.to_string() == victim).unwrap().kill();
    demo.signal(Signal::INT);
    demo.finish().succeeds();
    assert_nothing_is_left(&sandbox);
}

#[test]
fn the_nodes_of_a_killed_demo_stop_by_themselves() {
    let sandbox = Sandbox::new();
    let demo = start(&sandbox, 0);
    wait_for_address(&demo);
    demo.signal(Signal::KILL);
    wait_until("no process is left", || sandbox.processes().is_empty());
}

#[test]
fn a_demo_whose_port_is_taken_says_so() {
    let sandbox = Sandbox::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    start(&sandbox, taken.local_addr().unwrap().port()).finish().fails(1, "cannot listen on");
    assert_nothing_is_left(&sandbox);
}
