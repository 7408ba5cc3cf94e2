//! Topologies that work, but too slowly or wastefully.

use serde_json::Value;

use super::{expect, expect_one, kill, paste, plant, plant_python, says, text};
use crate::harness::{Cluster, items, wait_for, wait_until};

/// The number at the end of a `rebalance … -e COMPONENT=N`.
fn executors(command: &str) -> u32 {
    command.trim_end_matches('\'').rsplit_once('=').unwrap().1.parse().unwrap()
}

/// A busy machine stretches every sleep, so only the least that a bolt needs is known.
fn follow(cluster: &Cluster, name: &str, bolt: &str, least: u32) {
    let command = wait_for("the doctor knows the offered rate", || {
        let found = expect(cluster, name, &[("bottleneck", bolt), ("waits_on_io", bolt)]);
        says(&found[1], &["waits on I/O instead of computing"]);
        let printed = cluster.cli(["doctor", name]).succeeds();
        let line = printed.lines().find(|it| it.starts_with("    storm-node rebalance"))?;
        (printed.contains("it is offered") && executors(line) >= least).then(|| line.to_owned())
    });
    assert!(!command.contains("relay"), "{command}");
    paste(cluster, &command);
    wait_until("the bolt has its executors", || {
        let is_done = |it: &Value| it["boltId"] == bolt && it["executors"] == executors(&command);
        items(&cluster.topology(name)["bolts"]).iter().any(is_done)
    });
    expect(cluster, name, &[]);
    kill(cluster, name);
}

/// 250 tuples/s at 20 ms take 5 executors. The relay before it is only backed up.
pub fn the_bottleneck_is_named_and_the_printed_command_clears_it(cluster: &Cluster) {
    plant(cluster, "slow");
    follow(cluster, "slow", "it's $low; & more", 8);
}

pub fn a_slow_shell_bolt_is_sized_by_its_generators_rate(cluster: &Cluster) {
    plant_python(cluster, "sleepy", (50, 1), "for tup in inputs(): time.sleep(0.05); ack(tup)");
    follow(cluster, "sleepy", "py", 4);
}

/// Three children compute on one core, and give way to the other tests.
pub fn a_bolt_that_is_short_of_cores_gets_no_more_executors(cluster: &Cluster) {
    let script = "os.sched_setaffinity(0, [max(os.sched_getaffinity(0))]); os.nice(10)
for tup in inputs():
    until = time.process_time() + 0.01
    while time.process_time() < until: pass
    ack(tup)";
    plant_python(cluster, "cramped", (500, 3), script);
    let found = expect(cluster, "cramped", &[("cpu_starved", "py")]);
    says(&found[0], &["is short of CPU", "Add a node"]);
    assert_eq!(found[0]["command"], Value::Null);
    kill(cluster, "cramped");
}

pub fn a_bolt_that_works_off_a_backlog_is_left_alone(cluster: &Cluster) {
    let finding = expect_one(cluster, "backlog", ("catching_up", "patient"), &["advice", "to go"]);
    assert_eq!(finding["command"], Value::Null);
}

pub fn bolts_that_stall_in_turns_cause_backpressure(cluster: &Cluster) {
    expect_one(cluster, "turns", ("backpressure", "source"), &["waits for room downstream"]);
}

pub fn an_async_bolt_at_its_limit_is_a_bottleneck(cluster: &Cluster) {
    plant(cluster, "async");
    let found = expect(cluster, "async", &[("bottleneck", "patient"), ("waits_on_io", "patient")]);
    says(&found[0], &["all the inputs in flight that it allows", "rebalance async -e patient=2"]);
    says(&found[1], &["Raise its limit of inputs in flight"]);
    kill(cluster, "async");
}

pub fn a_global_grouping_gets_no_rebalance(cluster: &Cluster) {
    plant(cluster, "global");
    let found = expect(cluster, "global", &[("bottleneck", "patient"), ("waits_on_io", "patient")]);
    says(&found[0], &["more executors would not help", "GLOBAL"]);
    assert_eq!(found[0]["command"], Value::Null);
    kill(cluster, "global");
}

pub fn skew_names_the_hot_key(cluster: &Cluster) {
    plant(cluster, "skew");
    let found = expect(cluster, "skew", &[("skew", "patient"), ("waits_on_io", "patient")]);
    assert_eq!(found[0]["command"], Value::Null);
    wait_until("the key is printed as text", || {
        let printed = cluster.cli(["doctor", "skew"]).succeeds();
        assert!(!printed.contains('\x1b'), "{printed:?}");
        printed.contains("hot key, `acme\\u001b[2J`, and more executors would not help")
    });
    kill(cluster, "skew");
}

pub fn status_and_the_doctor_name_max_pending_and_then_backpressure(cluster: &Cluster) {
    let status_names = |state: &str| {
        wait_until(&format!("the spout's state is {state}"), || {
            let status = cluster.cli(["status", "two-ways"]).succeeds();
            status.lines().any(|line| line.starts_with("source") && line.ends_with(state))
        });
    };
    plant(cluster, "two-ways");
    let found = expect(cluster, "two-ways", &[("max_pending", "source")]);
    says(&found[0], &["is silent: it is at max pending", "`patient` holds unacked: 400"]);
    status_names("max_pending");

    cluster.write("release", "");
    wait_until("the doctor names backpressure", || {
        let wanted = [("bottleneck", "patient"), ("waits_on_io", "patient")];
        let evidence = expect(cluster, "two-ways", &wanted)[0]["evidence"].to_string();
        evidence.contains("spout `source` waits under backpressure")
            && evidence.contains("not at fault: `relay`")
    });
    status_names("backpressure");
    kill(cluster, "two-ways");
}

pub fn idle_executors_are_too_many(cluster: &Cluster) {
    let finding =
        expect_one(cluster, "wide", ("too_much_parallelism", "patient"), &["32 executors"]);
    assert!(executors(text(&finding["command"])) <= 8, "{finding}");
}

pub fn a_shuffle_between_workers_could_stay_local(cluster: &Cluster) {
    let yaml = "config: { topology.workers: 2, topology.acker.executors: 0 }
spouts: [{ id: source, kind: generator, parallelism: 2, with: { rate: 6000 } }]
bolts: [{ id: sieve, kind: filter, parallelism: 2, input: source, with: { when: 'false' } }]";
    cluster.submit_yaml("crossing", yaml);
    let found = expect(cluster, "crossing", &[("cross_worker_shuffle", "sieve")]);
    says(&found[0], &["from `source` to `sieve`", "LOCAL_OR_SHUFFLE"]);
    kill(cluster, "crossing");
}

pub fn a_slow_spout_has_a_growing_lag(cluster: &Cluster) {
    expect_one(cluster, "behind", ("growing_lag", "source"), &["rebalance behind -e source=2"]);
}

pub fn a_silent_spout_has_no_input_or_is_deactivated(cluster: &Cluster) {
    cluster.submit_fixture("planted-quiet", &["--inactive"]);
    let found = expect(cluster, "quiet", &[("deactivated", "")]);
    paste(cluster, text(&found[0]["command"]));
    expect(cluster, "quiet", &[("no_input", "source")]);
    kill(cluster, "quiet");
}
