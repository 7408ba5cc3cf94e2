use super::*;
use crate::stats::Trend;

const MB: u64 = 1 << 20;

/// A reading each second, for this long.
pub fn trend(secs: u64, value: impl Fn(u64) -> u64) -> Trend {
    let mut trend = Trend::default();
    (0..=secs).for_each(|at| trend.record(at * 1000, value(at)));
    trend
}

fn using(secs: u64, megabytes: impl Fn(u64) -> u64) -> DoctorFixture {
    let mut fixture = DoctorFixture::plain();
    fixture.worker().status.memory_limit_bytes = Some(1000 * MB);
    fixture.worker().memory = trend(secs, |at| megabytes(at) * MB);
    fixture
}

#[test]
fn memory_that_heads_for_the_limit_is_found_fast_or_slow() {
    using(30, |at| 100 + at * 4).finds_one(Kind::MemoryGrowth, &["100 MB to 220 MB in 30 s"]);
    using(30, |at| 100 + at * 20).finds_one(Kind::MemoryGrowth, &["Critical", "in about 15 s"]);
    using(3000, |at| 100 + at / 10).finds_one(Kind::MemoryGrowth, &["Warning"]);
    let late = using(1030, |at| 100 + at.saturating_sub(1000) * 20);
    late.finds_one(Kind::MemoryGrowth, &["Critical", "in about 15 s"]);
}

#[test]
fn a_warm_up_a_step_a_sawtooth_and_a_crawl_are_no_leak() {
    using(15, |at| 100 + at * 20).finds(&[]);
    using(40, |at| 100 + at.min(25) * 20).finds(&[]);
    using(40, |at| if at < 30 { 100 } else { 800 }).finds(&[]);
    using(60, |at| 100 + at % 7 * 100).finds(&[]);
    using(1019, |at| 100 + at % 60 * 10).finds(&[]);
    using(60, |at| 100 + at * 6 / 10).finds(&[]);
}

fn lagging(lag: impl Fn(u64) -> u64) -> DoctorFixture {
    let mut fixture = DoctorFixture::plain();
    fixture.worker().lag.insert("source".into(), trend(40, lag));
    fixture
}

#[test]
fn a_lag_that_grows_is_found_and_a_large_one_that_does_not_is_not() {
    let mut fixture = lagging(|at| at * 50);
    fixture.finds_one(Kind::GrowingLag, &["0 to 2,000 records", "150 arrive", "command: None"]);
    fixture.set("source", |it| _ = it.busy(1.0, 0.1)).finds_one(Kind::GrowingLag, &["-e source=2"]);
    fixture.set("source", |it| _ = it.busy(0.1, 0.1).blocked(0.6));
    fixture.finds_one(Kind::GrowingLag, &["under backpressure 60%", "stalls now and then"]);
    lagging(|_| 1_000_000).finds(&[]);
    lagging(|at| 1_000_000 - at * 50).finds(&[]);
    lagging(|at| at % 5 * 500).finds(&[]);
    lagging(|at| at * 3).finds(&[]);
}

#[test]
fn an_old_workers_lag_sizes_a_bolt_by_its_last_seconds() {
    let mut fixture = DoctorFixture::plain();
    fixture.worker().lag.insert("source".into(), trend(1010, |at| at.saturating_sub(1000) * 400));
    fixture.backed_up(100.0).set("slow", |it| _ = it.busy(1.0, 1.0));
    fixture.finds_one(Kind::Bottleneck, &["offered 500 tuples/s", "-e slow=9"]);
}

#[test]
fn a_lag_is_only_evidence_where_its_cause_is_known() {
    let mut fixture = lagging(|at| at * 50);
    fixture.backed_up(100.0).set("slow", |it| _ = it.busy(1.0, 1.0));
    fixture.finds_one(Kind::Bottleneck, &["lags by 2,000 records"]);
}
