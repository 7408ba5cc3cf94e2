use std::collections::{BTreeMap, BTreeSet};

use storm_runtime::testing::TopologyHarness;
use storm_runtime::*;

use crate::parts::*;

/// What each of four tasks, on two executors, got of 1000 tuples `(n % keys,)`.
fn received(keys: i64, group: impl FnOnce(BoltDeclarer<'_>) -> BoltDeclarer<'_>) -> [Vec<i64>; 4] {
    let (mut topology, fate) = numbers(1000);
    let key = bolt(move |input, out, _| {
        out.emit((input.get::<i64>(0)? % keys,));
        Ok(())
    });
    topology.bolt("keys", key).outputs(["key"]).shuffle_grouping("numbers");
    let seen = Log::default();
    group(recorder(&mut topology, "sink", &seen).parallelism(2).tasks(4));
    TopologyHarness::new(topology).settle();
    assert_eq!(fate.acked.len(), 1000);
    let of_task =
        |task| seen.all().into_iter().filter(|(at, _)| *at == task).map(|(_, key)| key).collect();
    std::array::from_fn(of_task)
}

fn tasks_by_key(received: &[Vec<i64>]) -> BTreeMap<i64, BTreeSet<usize>> {
    let mut tasks = BTreeMap::<_, BTreeSet<_>>::new();
    for (task, keys) in received.iter().enumerate() {
        for key in keys {
            tasks.entry(*key).or_default().insert(task);
        }
    }
    tasks
}

#[test]
fn shuffles_are_even() {
    assert_eq!(received(1000, |sink| sink.shuffle_grouping("keys")).map(|got| got.len()), [250; 4]);
    assert_eq!(
        received(1000, |sink| sink.local_or_shuffle_grouping("keys")).map(|got| got.len()),
        [250; 4]
    );
}

#[test]
fn none_picks_tasks_at_random() {
    let counts = received(1000, |sink| sink.none_grouping("keys")).map(|got| got.len());
    assert_eq!(counts.iter().sum::<usize>(), 1000);
    assert!(
        counts.iter().all(|count| (190..310).contains(count)) && counts != [250; 4],
        "{counts:?}"
    );
}

#[test]
fn fields_keeps_each_key_on_one_task_and_uses_them_all() {
    let received = received(100, |sink| sink.fields_grouping("keys", ["key"]));
    assert!(tasks_by_key(&received).values().all(|tasks| tasks.len() == 1));
    assert!(received.iter().all(|got| got.len() > 100), "{received:?}");
}

#[test]
fn all_reaches_every_task_in_order_and_global_only_the_lowest() {
    let everything: Vec<_> = (0..1000).collect();
    assert!(received(1000, |sink| sink.all_grouping("keys")).iter().all(|got| *got == everything));
    assert_eq!(
        received(1000, |sink| sink.global_grouping("keys")),
        [everything, vec![], vec![], vec![]]
    );
}

#[test]
fn partial_key_shares_a_hot_key_evenly_between_two_tasks() {
    let hot = received(1, |sink| sink.partial_key_grouping("keys", ["key"]));
    assert_eq!(sorted(hot.map(|got| got.len()).into()), [0, 0, 500, 500]);
    let many = received(50, |sink| sink.partial_key_grouping("keys", ["key"]));
    assert!(tasks_by_key(&many).values().all(|tasks| tasks.len() <= 2));
}

struct FirstN;

impl CustomGrouping for FirstN {
    fn choose(&mut self, row: Row<'_>, tasks: &[TaskId], chosen: &mut Vec<TaskId>) -> Result<()> {
        chosen.extend(&tasks[..row.get::<usize>("key")?]);
        Ok(())
    }
}

#[test]
fn a_custom_grouping_chooses_any_number_of_tasks() {
    let received = received(4, |sink| sink.custom_grouping("keys", || FirstN));
    assert_eq!(received.map(|got| got.len()), [750, 500, 250, 0]);
}

#[test]
fn a_direct_emit_reaches_the_named_task_and_says_so() {
    let (mut topology, fate) = numbers(30);
    let dispatch = bolt(|input, out, context| {
        let sink = context.components().find(|component| component.id() == "sink").unwrap();
        let task = sink.tasks()[input.get::<usize>(0)? % 3];
        assert_eq!(out.emit_with(Emit::on("picked").direct(task), input), [task]);
        Ok(())
    });
    topology.bolt("dispatch", dispatch).stream("picked", ["n"]).shuffle_grouping("numbers");
    let seen = Log::default();
    recorder(&mut topology, "sink", &seen).parallelism(3).direct_grouping(("dispatch", "picked"));
    TopologyHarness::new(topology).settle();
    assert_eq!((fate.acked.len(), seen.len()), (30, 30));
    assert!(seen.all().iter().all(|(task, n)| *task as i64 == n % 3));
}

#[test]
fn order_from_one_task_to_another_holds_across_streams() {
    let (mut topology, _) = numbers(50_000);
    let fork = bolt(|input, out, _| {
        out.emit_with(Emit::on(if input.get::<i64>(0)? % 3 == 0 { "a" } else { "b" }), input);
        Ok(())
    });
    topology.bolt("fork", fork).stream("a", ["n"]).stream("b", ["n"]).shuffle_grouping("numbers");
    let seen = Log::default();
    recorder(&mut topology, "sink", &seen)
        .shuffle_grouping(("fork", "a"))
        .global_grouping(("fork", "b"));
    topology.run().unwrap();
    assert!(seen.all().into_iter().map(|(_, n)| n).eq(0..50_000));
}
