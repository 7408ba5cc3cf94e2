//! Tests that mostly wait for a real timeout, run side by side so that their waits overlap.
//!
//! Each bracket is a lane, whose tests run one after another. A group takes about as much CPU as
//! one busy test, so a test that computes does not belong here. `TEST_ONLY=PART_OF_A_NAME` picks
//! among a group's tests.

use std::thread::{Builder, scope};
use std::time::Instant;

use crate::harness::{Cluster, share_turn};
use crate::watching::{figures, metrics, tap};
use crate::{
    data_plane, descriptors, failover, lifecycle, membership, multilang, rest, security, storage,
    supervision,
};

type Test = (&'static str, fn());

macro_rules! side_by_side {
    ($([$($test:path),+ $(,)?]),+ $(,)?) => {
        run(&[$(&[$((stringify!($test), $test)),+]),+])
    };
}

fn run(lanes: &[&[Test]]) {
    let _turn = Cluster::empty();
    let failed: Vec<&str> = scope(|scope| {
        let lanes: Vec<_> = lanes.iter().map(|lane| scope.spawn(|| failures_in(lane))).collect();
        lanes.into_iter().flat_map(|lane| lane.join().unwrap()).collect()
    });
    assert!(failed.is_empty(), "these failed: {failed:#?}");
}

fn failures_in(lane: &[Test]) -> Vec<&'static str> {
    let only = std::env::var("TEST_ONLY").unwrap_or_default();
    let mut failed = Vec::new();
    for &(name, test) in lane.iter().filter(|(name, _)| name.contains(&only)) {
        let started = Instant::now();
        let thread = Builder::new().name(name.into());
        failed.extend(thread.spawn(move || share_turn(test)).unwrap().join().err().map(|_| name));
        eprintln!("{name} took {:.1?}", started.elapsed());
    }
    failed
}

#[test]
#[should_panic = "broken"]
fn a_failure_in_any_lane_fails_the_group_by_name() {
    fn sound() {}
    fn broken() {
        panic!();
    }
    side_by_side!([sound], [sound, broken, sound]);
}

#[test]
fn lone_nodes_keep_their_deadlines() {
    side_by_side! {
        [
            storage::a_killed_topologys_bundle_is_cleaned_up_and_an_upload_that_outlasts_that_succeeds,
        ],
        [descriptors::a_node_raises_its_soft_limit_and_closes_idle_clients_in_time],
        [
            security::tokens::callers_that_show_no_token_are_hung_up_on_and_keep_nobody_out,
            supervision::workers_and_their_children_exit_when_their_node_stays_away,
            supervision::a_worker_that_never_starts_is_killed,
        ],
        [
            supervision::a_silent_worker_is_killed_but_not_for_a_pause_that_its_node_shared,
            data_plane::full_queues_drain_after_a_bolt_has_paused_for_ten_seconds,
            supervision::a_crash_loop_backs_off_and_shows_why_until_it_is_mended,
        ],
        [
            lifecycle::a_kill_ends_a_worker_whose_close_hook_never_returns,
            supervision::a_worker_stuck_in_a_bolt_is_killed_and_the_bolt_is_named,
            supervision::a_worker_whose_child_takes_too_much_memory_is_killed,
            lifecycle::spouts_emit_only_while_the_topology_is_active,
            lifecycle::monitor_prints_throughput_until_the_topology_is_gone,
        ],
    }
}

#[test]
fn clusters_give_up_on_silent_nodes() {
    side_by_side! {
        [
            failover::a_node_that_cannot_be_called_stops_its_moved_worker_for_good_and_can_be_removed,
            failover::a_leader_that_can_call_but_not_be_called_is_the_only_node_lost,
            rest::diagnosis::a_rebalance_gives_a_node_back_from_maintenance_its_share_and_moves_no_more,
        ],
        [
            membership::voters_grow_to_three_and_five_and_a_learner_replaces_a_dead_one,
            membership::a_silent_node_with_a_bundles_last_copy_is_not_removed_until_it_is_lost,
            storage::a_job_runs_when_the_leader_is_destroyed_as_its_submit_returns,
        ],
        [
            failover::a_stalled_leader_costs_no_other_node_its_workers,
            failover::a_dead_leaders_workers_move_and_the_others_are_untouched,
            rest::refusals::a_node_without_a_quorum_says_what_it_cannot_know,
        ],
    }
}

#[test]
fn running_topologies_can_be_watched() {
    side_by_side! {
        [
            figures::any_node_gives_the_graph_the_history_hot_keys_memory_and_a_search_of_the_logs,
            tap::a_tap_needs_the_full_token_masks_secrets_and_is_one_of_a_limited_number,
        ],
        [
            tap::every_tuple_that_passes_a_tap_is_shown_or_counted_whichever_node_is_asked,
            metrics::readers_that_stall_hold_up_neither_the_topology_nor_other_readers,
        ],
        [
            metrics::all_nodes_together_serve_each_figure_once_and_all_that_the_rules_and_the_manual_name,
            tap::the_command_outlasts_a_worker_and_a_node_and_ends_cleanly,
        ],
    }
}

#[test]
fn shell_children_may_be_slow_but_not_hung() {
    side_by_side! {
        [
            multilang::load::a_backlog_longer_than_the_timeout_does_not_pile_up_in_the_pipe,
            multilang::load::a_slow_tuple_whose_timeout_is_reset_is_not_replayed,
        ],
        [
            multilang::load::a_child_may_take_longer_to_start_than_it_may_be_silent,
            multilang::load::a_silent_child_that_is_using_the_cpu_is_not_killed,
            multilang::load::a_silent_child_whose_subprocess_is_using_the_cpu_is_not_killed,
        ],
        [
            multilang::load::a_child_that_backpressure_holds_up_is_not_killed,
            multilang::bolts::the_end_of_input_waits_for_a_child_that_never_acks,
            multilang::bolts::the_end_of_input_waits_for_a_child_that_answers_heartbeats_and_works_later,
        ],
        [
            multilang::faults::an_input_that_always_hangs_the_child_is_rejected_though_it_times_out_first,
            multilang::faults::a_hung_child_is_replaced,
            multilang::spouts::a_crashed_or_hung_spout_is_replaced,
            multilang::faults::a_child_that_breaks_down_is_replaced_and_its_inputs_replayed,
        ],
        [
            multilang::spouts::a_spout_gives_up_by_default_only_if_its_errors_have_a_subscriber,
            multilang::faults::a_tuple_that_always_crashes_the_child_is_rejected_alone,
        ],
    }
}
