//! The state API: values, cursors, keys and versions.

use std::collections::BTreeMap;

use storm_runtime::testing::{BoltHarness, TopologyHarness, Verdict};
use storm_runtime::*;

use crate::parts::*;
use crate::stateful_fixtures::*;

const NOTE: State<Value> = State::new("note");

/// Takes a key and a value. Null deletes, and the key `?` has it emit all that it has.
struct Notes;

impl Bolt for Notes {
    fn declare(keeps: &mut Keeps) {
        keeps.state(NOTE);
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        if input.get::<Value>(0)? == "?".into() {
            let mut cursor = Cursor::default();
            while let Some(key) = out.state(NOTE).next_key(&mut cursor)? {
                let note = out.state(NOTE).get(&key)?;
                out.emit((&key.values()[0], note));
            }
            return Ok(());
        }
        match input.get(1)? {
            Value::Null => out.state(NOTE).delete(input).map(drop),
            note => out.state(NOTE).put(input, note),
        }
    }
}

fn notes() -> BoltHarness {
    BoltHarness::new(|| Notes).input(["key", "note"]).keyed_by(["key"]).outputs(["key", "note"])
}

#[test]
fn state_equals_a_plain_map_through_many_checkpoints_and_rollbacks() {
    let mut random = fastrand::Rng::with_seed(5);
    let mut bolt = notes().config("topology.key.groups", 32);
    let mut model = BTreeMap::<i64, i64>::new();
    let mut stored = BTreeMap::new();
    for step in 0..1500 {
        let key = random.i64(0..60);
        match random.u8(..20) {
            0..=3 => {
                bolt.checkpoint();
                stored.clone_from(&model);
            }
            4 => {
                bolt.roll_back();
                model.clone_from(&stored);
                bolt.execute(("?", 0));
                let all =
                    bolt.drain().into_iter().map(|it| (it.get(0).unwrap(), it.get(1).unwrap()));
                assert_eq!(sorted(all.collect()), Vec::from_iter(model.clone()), "step {step}");
            }
            5..=10 => drop((bolt.execute((key, Value::Null)), model.remove(&key))),
            _ => drop((bolt.execute((key, step)), model.insert(key, step))),
        }
    }
}

#[test]
fn every_kind_of_value_comes_back_as_it_was() {
    let all = Value::List(vec![
        true.into(),
        i64::MIN.into(),
        0.1.into(),
        Value::Decimal("1.50".parse().unwrap()),
        Value::Timestamp("2026-01-02T03:04:05.000006Z".parse().unwrap()),
        "é".into(),
        Value::Bytes(vec![0, 255]),
        Value::Map([("a".into(), Value::Null)].into()),
    ]);
    let mut bolt = notes();
    bolt.execute(("k", &all));
    bolt.checkpoint();
    bolt.roll_back();
    bolt.execute(("?", 0));
    assert_eq!(bolt.drain(), [("k", all)]);
}

#[test]
fn a_state_that_was_not_declared_is_fatal_and_named() {
    let mut bolt = BoltHarness::new(bolt(|input, out, _| out.state(TOTAL).put(input, 1)));
    assert!(matches!(bolt.execute((1,)), Verdict::Failed(_)));
    assert!(bolt.errors()[0].contains(r#"state "total" is not in the bolt's `declare`"#));
}

#[test]
fn state_behind_a_grouping_that_scatters_its_keys_is_refused() {
    let (mut topology, _) = numbers(1);
    topology.bolt("sum", || Sum).parallelism(2).shuffle_grouping("numbers");
    assert!(topology.run().unwrap_err().to_string().contains("does not lead each key"));
}

#[test]
fn a_key_that_is_wider_than_its_grouping_follows_the_grouping_through_a_rescale() {
    let source = NumberSource::new(40);
    let topology = |tasks| {
        let mut topology = source.topology(Guarantee::ExactlyOnce, 1);
        (topology.bolt("sum", || Sum).parallelism(tasks).keyed_by(["n", "key"]))
            .outputs(["n", "total"])
            .fields_grouping("numbers", ["key"]);
        topology
    };
    let mut harness = TopologyHarness::new(topology(2));
    source.allow(20);
    harness.settle();
    harness.replace(topology(5));
    source.allow(40);
    harness.advance(SECOND);
    let totals = harness.drain("sum").into_iter().map(|it| it.get::<i64>(1).unwrap());
    assert!(sorted(totals.collect()).into_iter().eq(0..40));
}

/// [`Sum`] at version 2, which keeps text. Only if `MIGRATES` can it read version 1.
struct Spelled<const MIGRATES: bool>;

impl<const MIGRATES: bool> Spelled<MIGRATES> {
    const TOTAL: State<String> = match State::new("total").version(2) {
        total if MIGRATES => total.migrate(|version, old| Ok(format!("v{version}:{old}"))),
        total => total,
    };
}

impl<const MIGRATES: bool> Bolt for Spelled<MIGRATES> {
    fn declare(keeps: &mut Keeps) {
        keeps.state(Self::TOTAL);
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let total = out.state(Self::TOTAL).get(input)?;
        out.emit((total,));
        Ok(())
    }
}

fn updated_to<const MIGRATES: bool>() -> (NumberSource, TopologyHarness) {
    let source = NumberSource::new(100);
    let mut old = source.topology(Guarantee::ExactlyOnce, 1);
    old.bolt("sum", || Sum).outputs(["key", "total"]).fields_grouping("numbers", ["key"]);
    let mut harness = TopologyHarness::new(old);
    source.allow(9);
    harness.settle();
    let mut new = source.topology(Guarantee::ExactlyOnce, 1);
    new.bolt("sum", || Spelled::<MIGRATES>).outputs(["total"]).fields_grouping("numbers", ["key"]);
    harness.replace(new);
    (source, harness)
}

#[test]
fn a_new_version_migrates_each_value_once() {
    let (source, mut harness) = updated_to::<true>();
    harness.checkpoint();
    harness.roll_back();
    source.allow(11);
    harness.advance(SECOND);
    assert_eq!(harness.drain("sum"), [("v1:2",), ("v1:3",)]);
}

#[test]
#[should_panic = "state `total` of `sum`: there is no migration from version 1 to 2"]
fn a_new_version_without_a_migration_never_starts_empty() {
    updated_to::<false>();
}

/// Counts its inputs in a state that it is given, and its instances in a value that outlives them.
struct Tally {
    inputs: State<u64>,
    instance: u64,
}

impl Bolt for Tally {
    fn open(&mut self, context: &Context) -> Result<()> {
        let instances = context.task_local::<std::sync::atomic::AtomicU64>();
        self.instance = instances.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        out.state(self.inputs).update(input, |count| *count += 1)?;
        let count = out.state(self.inputs).get(input)?;
        out.emit((self.instance, count));
        Ok(())
    }
}

#[test]
fn state_that_is_declared_at_run_time_and_a_task_local_both_outlast_a_rollback() {
    let source = NumberSource::new(100);
    let mut topology = source.topology(Guarantee::ExactlyOnce, 1);
    let inputs = State::named(&format!("inputs-{}", 7));
    topology
        .bolt("tally", move || Tally { inputs, instance: 0 })
        .keeps(|keeps| keeps.state(inputs))
        .outputs(["instance", "count"])
        .global_grouping("numbers");
    let mut harness = TopologyHarness::new(topology);
    source.allow(1);
    harness.settle();
    harness.checkpoint();
    harness.roll_back();
    source.allow(2);
    harness.advance(SECOND);
    assert_eq!(harness.drain("tally"), [(0, 1), (1, 2)]);
}
