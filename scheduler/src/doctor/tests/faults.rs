use std::sync::Arc;

use storm_topology::spec::Guarantee;

use super::*;

#[test]
fn a_bolt_never_acks_once_trees_time_out_in_it() {
    let mut fixture = DoctorFixture::plain();
    fixture.set("slow", |it| (it.stats.inputs[0].acked, it.report.pending) = (0, 1000));
    fixture.set("source", |it| it.stats.outputs[0].acked = 0).finds(&[]);
    fixture.set("source", |it| _ = it.fails(FailKind::Timeout, Some("slow"), 500));
    fixture.finds_one(Kind::NeverAcks, &["`slow` never acks", "500 tuple trees"]);

    // Between two waves of timeouts, nothing moves at all.
    fixture.lately("slow", |it| _ = it.rate(0.0)).lately("source", |it| {
        it.rate(0.0).fails(FailKind::Timeout, None, 0).stats.waits.max_pending_micros = micros(1.0);
    });
    fixture.finds_one(Kind::NeverAcks, &["at max pending"]);
}

#[test]
fn a_batching_bolt_is_not_blamed_for_an_old_timeout() {
    let mut fixture = DoctorFixture::plain();
    fixture.set("source", |it| _ = it.fails(FailKind::Timeout, Some("slow"), 5));
    fixture.lately("source", |it| it.stats.fails.clear());
    fixture
        .lately("slow", |it| (it.stats.inputs[0].acked, it.report.pending) = (0, 1000))
        .finds(&[]);
}

#[test]
fn fails_are_judged_by_their_share_and_their_reason() {
    let failing = |reason, bolt, count| {
        let mut fixture = DoctorFixture::plain();
        fixture.error(Some("slow"), 1, "no such\ncolumn");
        fixture.set("source", |it| _ = it.fails(reason, bolt, count));
        fixture
    };
    failing(FailKind::Timeout, None, 5).finds(&[]);
    failing(FailKind::Timeout, None, 50).finds_one(Kind::Timeouts, &["5% of", "max.spout.pending"]);
    failing(FailKind::Timeout, Some("slow"), 1000).finds_one(Kind::ReplayStorm, &["time out in"]);
    failing(FailKind::Failed, Some("slow"), 200).finds(&[]);
    failing(FailKind::Failed, Some("slow"), 1000)
        .finds_one(Kind::ReplayStorm, &["50% of", "no such column", "Warning"]);
    failing(FailKind::Failed, Some("slow"), 99_000).finds_one(Kind::ReplayStorm, &["Critical"]);
    failing(FailKind::WorkerLost, None, 99_000).finds(&[]);
}

#[test]
fn an_outage_hides_the_backpressure_behind_it() {
    let mut fixture = DoctorFixture::plain();
    fixture.error(Some("slow"), 1, "connection refused");
    fixture.set("slow", |it| it.stats.waits.outage_micros = micros(0.2)).finds(&[]);
    fixture.backed_up(0.0).set("slow", |it| it.rate(0.0).stats.waits.outage_micros = micros(1.0));
    fixture.finds_one(Kind::Outage, &["connection refused", "under backpressure"]);

    let mut fixture = DoctorFixture::plain();
    fixture.set("source", |it| it.rate(0.0).stats.waits.outage_micros = micros(1.0));
    fixture.finds_one(Kind::Outage, &["spout `source` waits for an outside service"]);

    let mut fixture = DoctorFixture::plain();
    fixture.set("source", |it| _ = it.fails(FailKind::Outage, Some("slow"), 100)).finds(&[]);
    fixture.set("source", |it| _ = it.fails(FailKind::Outage, Some("slow"), 900));
    fixture.finds_one(Kind::Outage, &["bolt `slow`", "failed 900 tuples"]);
}

#[test]
fn a_long_call_or_a_full_bolt_with_no_progress_is_stuck() {
    let mut fixture = DoctorFixture::plain();
    fixture.set("slow", |it| it.rate(0.0).busy(0.0, 0.0).report.call_ms = 3_000).finds(&[]);
    fixture.backed_up(0.0).set("slow", |it| it.report.call_ms = 45_000);
    fixture.set("source", |it| _ = it.fails(FailKind::Timeout, None, 500));
    fixture.finds_one(Kind::Stuck, &["inside one call for 45 s"]);
    fixture.set("slow", |it| (it.report.call_ms, it.stats.waits.paused_micros) = (0, micros(1.0)));
    fixture.finds_one(Kind::Stuck, &["in flight"]);

    let mut fixture = DoctorFixture::plain();
    fixture.set("slow", |it| it.rate(0.1).busy(0.9, 0.9).report.call_ms = 8_000);
    assert_eq!(fixture.diagnosis().findings[0].kind, Kind::Bottleneck);

    let mut fixture = DoctorFixture::plain();
    fixture.set("source", |it| it.rate(0.0).stats.waits.paused_micros = micros(1.0));
    assert!(fixture.diagnosis().findings.iter().all(|it| it.kind != Kind::Stuck));
    fixture.set("source", |it| it.report.call_ms = 45_000);
    fixture.finds_one(Kind::Stuck, &["spout `source` is stuck", "must return"]);
}

#[test]
fn a_task_that_keeps_crashing_hides_its_fails() {
    let mut fixture = DoctorFixture::new(chain(4, Grouping::Shuffle));
    fixture.set("slow", |it| it.stats.crashes = 1).finds(&[]);
    fixture.set("source", |it| _ = it.fails(FailKind::Crashed, Some("slow"), 900));
    fixture
        .set("slow", |it| it.stats.crashes = 3)
        .finds_one(Kind::CrashLoop, &["crashed 12 times"]);
}

#[test]
fn a_worker_is_in_a_crash_loop_until_it_outlasts_its_pattern() {
    let crashed = |times: u32, every_secs: u64, uptime_secs: u64| {
        let mut fixture = DoctorFixture::plain();
        fixture.backed_up(0.0);
        (0..times).for_each(|at| fixture.error(None, u64::from(at) * every_secs * 1000, "boom"));
        let status = &mut fixture.worker().status;
        status.failures = times;
        status.uptime_ms = uptime_secs * 1000;
        status.error = Some((0, "it used too much memory".into()));
        fixture
    };
    crashed(3, 1, 0).finds_one(Kind::CrashLoop, &["worker 0 on n1:80", "too much memory"]);
    crashed(3, 120, 100).finds_one(Kind::CrashLoop, &["every 2 min"]);
    crashed(2, 1, 0).finds(&[]);
    crashed(3, 3600, 0).finds(&[]);
    crashed(3, 1, 40).finds(&[Kind::Backpressure]);
    let mut updated = crashed(3, 1, 0);
    updated.worker().status.error = None;
    updated.finds(&[]);
}

#[test]
fn running_workers_that_lack_a_connection_are_disconnected() {
    let mut spec = chain(1, Grouping::Shuffle);
    spec.config.insert("topology.workers".into(), 2.into());
    let mut fixture = DoctorFixture::new(spec);
    fixture.backed_up(0.0).worker().unreachable = vec![1];
    fixture.finds_one(Kind::Disconnected, &["worker 0 on n1:80 cannot reach worker 1"]);
    fixture.parts[0].1.workers[1].status.uptime_ms = 2_000;
    fixture.finds(&[]);
}

#[test]
fn checkpoints_stall_and_then_pause_the_spouts() {
    let spec = TopologySpec { guarantee: Guarantee::ExactlyOnce, ..chain(1, Grouping::Shuffle) };
    let mut fixture = DoctorFixture::new(spec);
    fixture.worker().checkpoints.age_ms = Some(20_000);
    fixture.finds(&[]);
    fixture.worker().checkpoints.age_ms = Some(45_000);
    fixture.worker().checkpoints.problem = Some("checkpoint 7 waits for bolt slow".into());
    fixture.finds_one(Kind::StalledCheckpoints, &["45 s", "waits for bolt slow", "Warning"]);
    fixture.set("source", |it| it.rate(0.0).stats.waits.checkpoint_micros = micros(1.0));
    fixture.finds_one(Kind::StalledCheckpoints, &["overdue", "Critical"]);
    fixture.set("slow", |it| it.stats.waits.outage_micros = micros(1.0)).finds(&[Kind::Outage]);

    let mut fixture = DoctorFixture::plain();
    fixture.worker().checkpoints.age_ms = None;
    fixture.finds(&[]);
}

#[test]
fn a_halt_hides_all_else() {
    let mut fixture = DoctorFixture::plain();
    fixture.backed_up(0.0);
    for topology in fixture.cluster.state.topologies.values_mut() {
        Arc::make_mut(topology).checkpoints.halted = Some("a file is missing".into());
    }
    fixture.finds_one(Kind::Halted, &["a file is missing"]);
}
