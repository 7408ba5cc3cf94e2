use storm_topology::metrics::HotKey;
use storm_topology::spec::Builtin;

use super::*;

fn offered(mut spec: TopologySpec, rate: f64) -> TopologySpec {
    let with = [("rate".into(), rate.into())].into_iter().collect();
    spec.components[0].builtin = Some(Builtin { kind: "generator".into(), with });
    spec
}

/// `slow` takes 5 ms a tuple, in which it sleeps, and its executors never rest.
fn saturated(spec: TopologySpec) -> DoctorFixture {
    let executors = spec.components[2].parallelism;
    let mut fixture = DoctorFixture::new(spec);
    fixture.backed_up(200.0 * f64::from(executors));
    fixture.set("slow", |it| _ = it.rate(200.0).busy(1.0, 0.02));
    fixture
}

#[track_caller]
fn bottleneck(fixture: &DoctorFixture) -> Finding {
    fixture.finds(&[Kind::Bottleneck, Kind::WaitsOnIo]).remove(0)
}

#[test]
fn the_bottleneck_is_sized_by_the_offered_rate_and_hides_what_is_backed_up() {
    for executors in [1, 3, 5] {
        let finding = bottleneck(&saturated(offered(chain(executors, Grouping::Shuffle), 1000.0)));
        assert_eq!(finding.command.as_deref(), Some("storm-node rebalance job -e slow=9"));
        let words =
            ["for 5 ms", "1,000 tuples/s, which takes 5", "at fault: `relay`", "backpressure"];
        says(&finding, &words);
    }
    let mut fixture = DoctorFixture::new(chain(9, Grouping::Shuffle));
    fixture.set("slow", |it| _ = it.rate(111.0).busy(0.56, 0.01)).finds(&[]);
}

#[test]
fn a_bolt_that_barely_keeps_up_is_sized_by_its_own_rate() {
    let mut fixture = DoctorFixture::new(chain(5, Grouping::Shuffle));
    fixture.set("slow", |it| _ = it.rate(190.0).busy(0.95, 0.01));
    says(&bottleneck(&fixture), &["-e slow=8"]);
    fixture.set("slow", |it| _ = it.busy(0.79, 0.79)).finds(&[]);
}

#[test]
fn a_hidden_rate_is_told_from_the_lag_or_else_met_by_doubling() {
    let mut fixture = saturated(chain(2, Grouping::Shuffle));
    says(&bottleneck(&fixture), &["-e slow=4", "ask the doctor again"]);
    fixture.worker().lag.insert("source".into(), trends::trend(30, |secs| secs * 600));
    says(&bottleneck(&fixture), &["-e slow=9", "by 600 more each second"]);
}

#[test]
fn a_bolt_that_works_off_a_backlog_needs_nothing_unless_it_has_no_headroom() {
    let mut fixture = saturated(chain(9, Grouping::Shuffle));
    fixture.worker().lag.insert("source".into(), trends::trend(30, |secs| 72_000 - secs * 800));
    fixture
        .finds_one(Kind::CatchingUp, &["Advice", "about 60 s to go", "56% busy", "command: None"]);
    fixture.worker().lag.insert("source".into(), trends::trend(30, |secs| 72_000 - secs * 100));
    says(&bottleneck(&fixture), &["-e slow=15"]);
}

#[test]
fn the_next_bottleneck_is_resized_by_the_same_command() {
    let mut fixture = saturated(offered(chain(1, Grouping::Shuffle), 1000.0));
    fixture.set("relay", |it| _ = it.busy(0.3, 0.3));
    says(&bottleneck(&fixture), &["-e slow=9 -e relay=3"]);
    fixture.set("relay", |it| (it.stats.cpu_micros, it.stats.starved_micros) = (1, micros(0.29)));
    assert!(bottleneck(&fixture).command.unwrap().ends_with("slow=9"));
}

#[test]
fn advice_stays_within_a_fixed_number_of_tasks() {
    let with_tasks = |tasks| {
        let mut spec = offered(chain(2, Grouping::Shuffle), 1000.0);
        spec.components[2].tasks = Some(tasks);
        bottleneck(&saturated(spec))
    };
    says(&with_tasks(4), &["-e slow=4", "not enough", "`numTasks`"]);
    says(&with_tasks(2), &["A rebalance cannot help", "`parallelism` to 9", "command: None"]);
}

#[test]
fn a_global_or_broadcast_input_gets_no_more_executors() {
    for grouping in [Grouping::Global, Grouping::All] {
        let name = grouping.name();
        says(&bottleneck(&saturated(chain(1, grouping))), &[name, "command: None"]);
    }
}

#[test]
fn a_full_shell_bolt_is_a_bottleneck_though_its_thread_is_idle() {
    let mut spec = offered(chain(1, Grouping::Shuffle), 1000.0);
    spec.components[2].builtin = Some(Builtin { kind: "shell".into(), with: Default::default() });
    let mut fixture = saturated(spec);
    fixture.set("slow", |it| it.busy(0.02, 0.03).stats.waits.paused_micros = micros(0.98));
    says(&bottleneck(&fixture), &["waits for its child process", "-e slow=9"]);
    fixture.set("slow", |it| it.stats.cpu_micros = micros(0.97)).finds(&[Kind::Bottleneck]);
}

#[test]
fn a_bolt_that_computes_needs_cores_as_well_as_executors() {
    let mut fixture = DoctorFixture::on(2, offered(chain(1, Grouping::Shuffle), 1000.0));
    fixture.backed_up(200.0).set("slow", |it| _ = it.rate(200.0).busy(1.0, 0.98));
    fixture.finds_one(Kind::Bottleneck, &["only 4 cores", "rebalance job -n 2 -e slow=9"]);
    fixture.set("slow", |it| it.busy(1.0, 0.4).stats.starved_micros = micros(0.6));
    fixture.finds_one(Kind::CpuStarved, &["short of CPU", "rebalance job -n 2 -e slow=2"]);
}

#[test]
fn a_sleeping_bolt_on_a_busy_machine_still_needs_executors() {
    let mut fixture = saturated(chain(1, Grouping::Shuffle));
    fixture.set("slow", |it| it.stats.starved_micros = micros(0.4));
    says(&bottleneck(&fixture), &["-e slow=2"]);
}

#[test]
fn waiting_on_io_is_told_from_computing_and_from_not_knowing() {
    let mut fixture = DoctorFixture::plain();
    fixture.set("slow", |it| _ = it.busy(0.75, 0.05));
    fixture.finds_one(Kind::WaitsOnIo, &["waits for 7 ms and computes for 500 µs"]);
    for (busy, cpu) in [(0.75, 0.7), (0.6, 0.05), (0.75, 0.0)] {
        fixture.set("slow", |it| _ = it.busy(busy, cpu)).finds(&[]);
    }
    fixture.set("slow", |it| it.busy(0.75, 0.05).stats.starved_micros = micros(0.6)).finds(&[]);
}

/// The first of four executors has this load, and one key has this share of its input.
fn keyed(load: f64, share: f64) -> DoctorFixture {
    let mut fixture = DoctorFixture::new(chain(4, Grouping::Fields(vec!["key".into()])));
    fixture.set("slow", |it| {
        let load = if it.index == 0 { load } else { load / 10.0 };
        it.rate(load * 1000.0).busy(load, load);
        let key = HotKey { component: "relay".into(), key: "acme".into(), share, ..<_>::default() };
        it.report.hot_keys = Vec::from_iter((it.index == 0).then_some(key));
    });
    fixture
}

#[test]
fn a_hot_key_is_named_and_gets_no_rebalance() {
    let mut fixture = keyed(1.0, 0.9);
    fixture.backed_up(1300.0);
    fixture.finds_one(Kind::Skew, &["`acme`", "69% of its input", "Warning", "command: None"]);
    keyed(0.4, 0.9).finds_one(Kind::Skew, &["Advice"]);
    keyed(0.1, 0.9).finds(&[]);
}

#[test]
fn many_warm_keys_on_one_executor_are_split_by_more_executors() {
    keyed(0.9, 0.2).finds_one(Kind::Bottleneck, &["-e slow=6"]);
    let mut fixture = keyed(1.0, 0.17);
    fixture.worker().lag.insert("source".into(), super::trends::trend(40, |at| at * 6000));
    fixture.backed_up(1300.0).finds_one(Kind::Bottleneck, &["-e slow="]);
}

#[test]
fn a_local_shuffle_that_starves_other_workers_is_skew() {
    let mut fixture = DoctorFixture::new(chain(2, Grouping::LocalOrShuffle));
    fixture.set("slow", |it| _ = if it.index == 0 { it.busy(0.9, 0.9) } else { it.rate(0.0) });
    fixture.finds_one(Kind::Skew, &["Group that stream by SHUFFLE"]);
}

#[test]
fn many_idle_executors_are_too_many_unless_they_were_needed_lately() {
    let mut fixture = DoctorFixture::new(chain(32, Grouping::Shuffle));
    fixture.finds_one(Kind::TooMuchParallelism, &["-e slow=2"]);
    fixture.set("slow", |it| _ = it.busy(0.2, 0.2)).finds(&[]);
    fixture.lately("slow", |it| _ = it.busy(0.01, 0.01)).finds(&[]);
    DoctorFixture::new(chain(15, Grouping::Shuffle)).finds(&[]);

    let mut fixture = DoctorFixture::new(chain(32, Grouping::Shuffle));
    let in_child = |it: &mut ExecutorActivity<'_>| {
        it.stats.inputs[0].process_latency.record(Duration::from_millis(4), 1)
    };
    fixture.set("slow", in_child).finds(&[]);
}

#[test]
fn a_heavy_shuffle_between_workers_should_be_local_if_it_stays_even() {
    let fixture = |senders, grouping, rate| {
        let mut spec = chain(2, grouping);
        spec.config.insert("topology.workers".into(), 2.into());
        spec.components[1].parallelism = senders;
        let mut fixture = DoctorFixture::new(spec);
        fixture.set("relay", |it| _ = it.rate(rate));
        fixture
    };
    fixture(2, Grouping::Shuffle, 5000.0)
        .finds_one(Kind::CrossWorkerShuffle, &["5,000 of its 10,000"]);
    fixture(2, Grouping::Shuffle, 1000.0).finds(&[]);
    fixture(1, Grouping::Shuffle, 9000.0).finds(&[]);
    fixture(2, Grouping::LocalOrShuffle, 5000.0).finds(&[]);
}

#[test]
fn max_pending_is_a_finding_only_if_no_bolt_explains_it() {
    let mut fixture = DoctorFixture::plain();
    fixture.set("source", |it| it.stats.waits.max_pending_micros = micros(0.7)).finds(&[]);
    fixture.set("source", |it| it.stats.waits.max_pending_micros = micros(0.9));
    fixture.finds_one(Kind::MaxPending, &["while its bolts have room", "to 65,536"]);
    fixture.set("slow", |it| _ = it.busy(1.0, 1.0));
    fixture.finds_one(Kind::Bottleneck, &["waits at max pending 90%"]);
    fixture.set("slow", |it| it.rate(0.0).busy(0.0, 0.0).report.pending = 50);
    fixture.set("source", |it| _ = it.rate(0.0));
    fixture.finds_one(Kind::MaxPending, &["Critical", "`slow` holds unacked: 50"]);
}

#[test]
fn backpressure_is_a_finding_unless_its_cause_lies_downstream() {
    let mut spec = chain(1, Grouping::Shuffle);
    spec.components.push(ComponentSpec::new("other", Role::Spout));
    spec.components.push(bolt("apart", "other", Grouping::Shuffle));
    let mut fixture = DoctorFixture::new(spec);
    fixture.backed_up(100.0).set("slow", |it| _ = it.busy(0.5, 0.5));
    fixture.finds_one(Kind::Backpressure, &["the busiest bolt after it is `slow`, at 50%"]);
    fixture.set("apart", |it| _ = it.busy(1.0, 1.0)).finds(&[Kind::Bottleneck, Kind::Backpressure]);
}

#[test]
fn a_silent_spout_has_no_input_unless_it_is_done_rare_or_deactivated() {
    let mut fixture = DoctorFixture::plain();
    fixture.lately("source", |it| _ = it.rate(0.0)).finds(&[Kind::NoInput]);
    fixture.set("source", |it| _ = it.rate(0.2)).lately("source", |it| _ = it.rate(0.0)).finds(&[]);
    fixture.set("source", |it| it.rate(0.0).report.state = ExecutorState::Finished).finds(&[]);
    fixture.set("source", |it| it.report.state = ExecutorState::Inactive).finds(&[]);
    fixture.set("source", |it| it.report.state = ExecutorState::Idle).finds(&[Kind::NoInput]);
    fixture.cluster.request(crate::Action::Deactivate { topology: "job".into() }).unwrap();
    fixture.finds_one(Kind::Deactivated, &["storm-node activate job"]);
}

#[test]
fn a_full_feedback_edge_explains_the_trees_that_it_fails() {
    let mut spec = chain(1, Grouping::Shuffle);
    spec.components[1].inputs.extend(bolt("relay", "slow", Grouping::Shuffle).inputs);
    let mut fixture = DoctorFixture::new(spec);
    fixture.finds(&[]);
    fixture.set("slow", |it| it.stats.feedback_dropped = 5000);
    fixture.set("source", |it| _ = it.fails(FailKind::Failed, Some("slow"), 5000));
    let words = ["`relay` -> `slow` -> `relay` is full", "dropped 5,000 tuples"];
    fixture.finds_one(Kind::FullFeedbackEdge, &words);
}

#[test]
fn bolts_that_saturate_their_thread_only_together_are_scaled_together() {
    let mut fixture = DoctorFixture::plain();
    fixture.set("relay", |it| _ = it.busy(0.35, 0.35));
    fixture.set("slow", |it| _ = it.busy(0.6, 0.6)).finds(&[]);
    for id in ["relay", "slow"] {
        fixture.set(id, |it| it.report.chain = Some(storm_topology::layout::TaskId(1)));
    }
    fixture.set("source", |it| _ = it.blocked(0.95));
    let words = ["`slow`, `relay` share", "`relay` has the thread 35%", "-e slow=2 -e relay=2"];
    fixture.finds_one(Kind::Bottleneck, &words);
    fixture.set("source", |it| _ = it.blocked(0.0));
    fixture.set("slow", |it| _ = it.busy(0.4, 0.4)).finds(&[]);
}
