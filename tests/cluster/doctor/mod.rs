//! The doctor finds each fault that is planted in a real topology, and nothing else.
//!
//! The topologies mostly sleep, so they share one node and are examined side by side.
//! `TEST_ONLY=PART_OF_A_NAME` picks among them.

mod faults;
mod flow;
mod healthy;

use std::path::Path;
use std::process::Command;
use std::thread::{Builder, scope, sleep};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::harness::{Cluster, binary, items, wait_for};
use crate::multilang::write_named_job;

/// Counters move once a second, and two dozen tests are asking.
const PAUSE: Duration = Duration::from_millis(700);

macro_rules! on_one_cluster {
    ($($test:path),+ $(,)?) => {
        run(&[$((stringify!($test), $test)),+])
    };
}

#[test]
fn each_planted_fault_is_found_and_a_healthy_topology_has_none() {
    on_one_cluster! {
        flow::the_bottleneck_is_named_and_the_printed_command_clears_it,
        flow::a_slow_shell_bolt_is_sized_by_its_generators_rate,
        flow::a_bolt_that_is_short_of_cores_gets_no_more_executors,
        flow::a_bolt_that_works_off_a_backlog_is_left_alone,
        flow::bolts_that_stall_in_turns_cause_backpressure,
        flow::an_async_bolt_at_its_limit_is_a_bottleneck,
        flow::a_global_grouping_gets_no_rebalance,
        flow::skew_names_the_hot_key,
        flow::status_and_the_doctor_name_max_pending_and_then_backpressure,
        flow::idle_executors_are_too_many,
        flow::a_shuffle_between_workers_could_stay_local,
        flow::a_slow_spout_has_a_growing_lag,
        flow::a_silent_spout_has_no_input_or_is_deactivated,
        faults::a_bolt_that_never_acks_is_named,
        faults::so_is_a_shell_bolt,
        faults::a_bolt_that_forgets_some_acks_causes_timeouts,
        faults::a_bolt_that_fails_half_causes_a_replay_storm,
        faults::an_outage_hides_the_backpressure_that_it_causes,
        faults::a_webhook_that_is_down_is_an_outage_until_it_is_back,
        faults::a_shell_bolt_that_reports_outages_has_one,
        faults::a_call_that_never_returns_is_stuck,
        faults::a_panicking_bolt_is_in_a_crash_loop,
        faults::a_worker_that_exits_at_once_is_in_a_crash_loop,
        faults::so_is_one_whose_setup_fails,
        faults::a_spout_that_waits_inside_emit_is_held_back_and_not_short_of_input,
        faults::a_leak_is_found_before_the_limit_is_reached,
        faults::an_overdue_checkpoint_explains_a_paused_spout,
        faults::too_much_state_halts,
        faults::a_label_that_no_node_has_leaves_work_unplaced,
        healthy::a_topology_with_room_to_spare_never_gets_a_finding,
        healthy::a_bolt_that_is_slow_to_open_gets_none,
        healthy::the_word_count_example_gets_none,
        healthy::the_access_log_example_gets_none,
    }
}

type Test = (&'static str, fn(&Cluster));

fn run(tests: &[Test]) {
    let mut cluster = Cluster::empty();
    cluster.add_node(&["--slots", "40"]).start();
    let cluster = &cluster;
    let only = std::env::var("TEST_ONLY").unwrap_or_default();
    let failed: Vec<_> = scope(|scope| {
        let running = tests.iter().filter(|(name, _)| name.contains(&only)).map(|&(name, test)| {
            let timed = move || {
                let started = Instant::now();
                test(cluster);
                eprintln!("{name} took {:.1?}", started.elapsed());
            };
            (name, Builder::new().name(name.into()).spawn_scoped(scope, timed).unwrap())
        });
        let running: Vec<_> = running.collect();
        running.into_iter().filter_map(|(name, test)| test.join().err().map(|_| name)).collect()
    });
    assert!(failed.is_empty(), "these failed: {failed:#?}");
}

/// Submits the fixture's topology with this fault, under the fault's name.
fn plant(cluster: &Cluster, fault: &str) {
    cluster.submit_fixture(&format!("planted-{fault}"), &[]);
}

/// Submits a generator with this rate, and a Python bolt `py` with this body.
fn plant_python(cluster: &Cluster, name: &str, (rate, executors): (u32, u32), script: &str) {
    let yaml = format!(
        "config: {{ topology.message.timeout.secs: {timeout} }}
spouts: [{{ id: source, kind: generator, with: {{ rate: {rate} }} }}]
bolts: [{{ id: py, SHELL(bolt), parallelism: {executors}, input: source }}]",
        timeout = if script.contains("ack(") { 600 } else { 3 },
    );
    write_named_job(cluster, name, &yaml, &[("bolt", script)]);
    cluster.cli(["submit", &format!("{name}/topology.yaml")]).succeeds();
}

/// Waits until a topology's findings are these kinds about these components, and no others. With
/// none, waits until its flow has been judged too.
#[track_caller]
fn expect(cluster: &Cluster, name: &str, wanted: &[(&str, &str)]) -> Vec<Value> {
    wait_for(&format!("the doctor finds {wanted:?} in {name}"), || {
        sleep(PAUSE);
        let reply = cluster.get(&format!("topology/{name}/doctor"));
        cluster.write(&format!("doctor-{name}.log"), &format!("{reply:#}"));
        let found = items(&reply["findings"]);
        let names = found.iter().map(|it| (text(&it["kind"]), text(&it["component"])));
        let is_judged = !wanted.is_empty() || reply["observedSecs"] == 10;
        (is_judged && names.eq(wanted.iter().copied())).then(|| found.to_vec())
    })
}

/// Plants a fault that gives one finding, checks its words, and stops the topology.
#[track_caller]
fn expect_one(cluster: &Cluster, fault: &str, wanted: (&str, &str), words: &[&str]) -> Value {
    plant(cluster, fault);
    let finding = expect(cluster, fault, &[wanted]).remove(0);
    says(&finding, words);
    kill(cluster, fault);
    finding
}

fn kill(cluster: &Cluster, name: &str) {
    assert_eq!(cluster.nodes[0].post(&format!("topology/{name}/kill/0"), "", "").0, 200);
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[track_caller]
fn says(finding: &Value, words: &[&str]) {
    for words in words {
        assert!(finding.to_string().contains(words), "{words:?} is not in {finding:#}");
    }
}

/// The cluster's finding of this kind, from the command line.
pub fn finding_of(cluster: &Cluster, kind: &str) -> Option<Value> {
    let reply = cluster.cli(["doctor", "--json"]).json();
    items(&reply["findings"]).iter().find(|it| it["kind"] == kind).cloned()
}

/// Runs a printed command as a user would: pasted into a shell.
#[track_caller]
pub fn paste(cluster: &Cluster, line: &str) {
    let client = cluster.command();
    let program = binary("storm-node");
    let mut shell = Command::new("/bin/sh");
    for (name, value) in client.get_envs() {
        match value {
            Some(value) => shell.env(name, value),
            None => shell.env_remove(name),
        };
    }
    shell.env("PATH", Path::new(&program).parent().unwrap()).current_dir(cluster.root());
    cluster.spawn(shell.args(["-c", line])).finish().succeeds();
}
