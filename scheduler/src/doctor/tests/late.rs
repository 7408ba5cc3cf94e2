use storm_topology::metrics::{HeldBy, WatermarkReport};
use storm_topology::spec::LATE_STREAM;

use super::*;
use crate::stats::LateCount;

const DAY_MS: i64 = 86_400_000;
const RESET: &str = "--reset-watermarks";

impl DoctorFixture {
    /// This many of the 1,000 inputs of `slow` were late, all in its present process.
    fn with_late(&mut self, late: u64, watermark_ahead_ms: i64) -> &mut Self {
        self.set("slow", |it| {
            it.stats.late = late;
            let unix_ms = Some(NOW_MS as i64 + watermark_ahead_ms);
            let held_by = HeldBy::Input("relay".into());
            it.report.watermark = Some(WatermarkReport { unix_ms, held_by });
        });
        self.counted_in_process(LateCount { late, executed: 1000 })
    }

    fn counted_in_process(&mut self, count: LateCount) -> &mut Self {
        let worker = self.worker();
        let slow = worker.executors.iter().find(|it| it.component == "slow").unwrap();
        worker.late = vec![(slow.tasks, count)];
        self
    }
}

#[test]
fn a_few_late_tuples_call_for_more_lateness() {
    DoctorFixture::plain().with_late(0, DAY_MS).finds(&[]);
    let words = ["Warning", "30 of the 1,000 tuples", "(3%)", "are dead letters", "`lateness`"];
    // A clock that is a little fast is no reason for a reset.
    let finding = DoctorFixture::plain().with_late(30, 5000).finds_one(Kind::LateTuples, &words);
    assert!(!finding.remedy.contains(RESET));
}

#[test]
fn a_watermark_ahead_of_the_clock_or_of_nearly_all_input_calls_for_a_reset() {
    let ahead = ["Warning", "400 days ahead of the clock", RESET];
    DoctorFixture::plain().with_late(30, 400 * DAY_MS).finds_one(Kind::LateTuples, &ahead);
    let nearly_all = ["Critical", "(99%)", RESET, "`lateness`"];
    DoctorFixture::plain().with_late(990, -DAY_MS).finds_one(Kind::LateTuples, &nearly_all);
}

#[test]
fn ten_good_minutes_do_not_hide_that_all_input_is_late_now() {
    let mut fixture = DoctorFixture::plain();
    fixture.with_late(1000, -DAY_MS).set("slow", |it| _ = it.rate(6000.0));
    fixture.lately("slow", |it| _ = it.rate(100.0));
    fixture.counted_in_process(LateCount { late: 1000, executed: 60_000 });
    fixture.finds_one(Kind::LateTuples, &["1,000 of the 1,000 tuples that it took in 10 s", RESET]);
}

#[test]
fn what_was_late_before_an_update_does_not_count_after_it() {
    let mut fixture = DoctorFixture::plain();
    fixture.with_late(990, -DAY_MS).counted_in_process(LateCount::default()).finds(&[]);
    fixture.counted_in_process(LateCount { late: 1, executed: 10 });
    let finding = fixture.finds_one(Kind::LateTuples, &["1 of the 10 tuples"]);
    assert!(!finding.remedy.contains(RESET));
}

#[test]
fn late_tuples_that_a_bolt_keeps_are_only_advice() {
    let mut spec = chain(1, Grouping::Shuffle);
    let mut keeper = bolt("stragglers", "slow", Grouping::Shuffle);
    keeper.inputs[0].stream = LATE_STREAM.into();
    spec.components.push(keeper);
    let mut fixture = DoctorFixture::new(spec);
    fixture.with_late(30, 0).finds_one(Kind::LateTuples, &["Advice", "they go to `stragglers`"]);
    fixture.with_late(1000, 0).finds_one(Kind::LateTuples, &["Critical", RESET]);
}
