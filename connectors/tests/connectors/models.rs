//! Windows, joins and the rest give what a naive model does, whatever rolls back or is rescaled.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::json;
use storm_connectors::kind::Kind;
use storm_connectors::*;
use storm_runtime::Timestamp;

use super::trial::{Event, Load, SPOUTS, Trial, amount};
use super::*;

/// A few, or as many as `MODEL_SEEDS` says.
fn seeds(first: u64) -> std::ops::Range<u64> {
    first..first + std::env::var("MODEL_SEEDS").map_or(8, |count| count.parse().unwrap())
}

/// Light trials, and then a quarter as many with each of these loads.
fn trials(first: u64, sides: usize, loads: &[Load]) -> impl Iterator<Item = (u64, Trial)> {
    let light = seeds(first).map(|seed| (seed, Load::Light));
    let few = move || seeds(first).take(seeds(first).count().div_ceil(4));
    let others = loads.iter().flat_map(move |load| few().map(|seed| (seed, *load)));
    light.chain(others).map(move |(seed, load)| (seed, Trial::new(seed, sides, load)))
}

fn ms(span: i64) -> String {
    format!("{span}ms")
}

fn by_key(events: &[Event]) -> BTreeMap<&str, Vec<&Event>> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    events.iter().for_each(|event| keys.entry(event.key).or_default().push(event));
    keys
}

fn formulas(load: Load) -> serde_json::Value {
    let mut formulas = json!({ "a": "count", "b": "sum(amount)", "c": "min(id)", "d": "max(amount)", "e": "distinct(at)" });
    if load == Load::Heavy {
        for (name, formula) in [("f", "distinct(note)"), ("g", "top1(note)"), ("h", "top2(note)")] {
            formulas[name] = formula.into();
        }
    }
    formulas
}

fn run_window(trial: &mut Trial, mut options: serde_json::Value) -> Vec<String> {
    options["by"] = json!(["key"]);
    options["aggregates"] = formulas(trial.load);
    let options: WindowOptions = serde_json::from_value(options).unwrap();
    trial.run(options.time.is_some(), |topology, tasks| {
        let bolt = options.add_to(topology, "subject").unwrap();
        bolt.parallelism(tasks).fields_grouping("left", ["key"]);
    })
}

/// The results of the aggregates of notes.
fn notes(events: &[&Event]) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    events.iter().for_each(|event| *counts.entry(event.note()).or_default() += 1);
    let ranked = sorted(counts.iter().map(|(note, count)| (Reverse(count), note)).collect());
    let entry = |(Reverse(count), note): &(Reverse<&usize>, &String)| json!({ "count": count, "value": note });
    let top = |length| serde_json::Value::from_iter(ranked.iter().take(length).map(entry));
    format!(",{},{},{}", counts.len(), top(1), top(2))
}

/// The output for a window of these events.
fn line(load: Load, bounds: Option<[i64; 2]>, events: &[&Event]) -> Option<String> {
    let key = events.first()?.key;
    let instant = |ms: &i64| format!("\"{}\",", Timestamp::from_unix_micros(ms * 1000).unwrap());
    let bounds: String = bounds.iter().flatten().map(instant).collect();
    let cents = events.iter().map(|event| event.cents);
    Some(format!(
        "[{key:?},{bounds}{},{},{},{},{}{}]",
        events.len(),
        amount(cents.clone().sum()),
        events.iter().map(|event| event.id).min()?,
        amount(cents.max()?),
        events.iter().map(|event| event.at).collect::<BTreeSet<_>>().len(),
        if load == Load::Heavy { notes(events) } else { String::new() },
    ))
}

#[test]
fn tumbling_and_sliding_windows_hold_each_tuple_that_came_while_they_were_open() {
    let mut late = 0;
    for (seed, mut trial) in trials(0, 1, &[Load::Many, Load::Heavy]) {
        let (size, slide) = match (trial.load, trial.random.bool()) {
            (Load::Light, true) => [trial.random.i64(5..80); 2].into(),
            (Load::Light, false) => {
                let size = trial.random.i64(5..80);
                let slides = if seed % 2 == 0 { size / 4..=size } else { 1..=size / 9 + 1 };
                (size, trial.random.i64(slides))
            }
            (Load::Many, _) if seed % 2 == 0 => (2, 2),
            (Load::Many, _) => (401, 40),
            // A window has a few large panes, or a great many small ones.
            (Load::Heavy, _) if seed % 2 == 0 => (1600, 800),
            (Load::Heavy, _) => (3001, 2000),
        };
        let found =
            run_window(&mut trial, json!({ "time": "at", "size": ms(size), "slide": ms(slide) }));
        let mut expected = Vec::new();
        for events in by_key(&trial.events).values() {
            let ends = |it: &&Event| it.at.div_euclid(slide)..=(it.at + size).div_euclid(slide);
            for end in BTreeSet::from_iter(events.iter().flat_map(ends)).iter().map(|it| it * slide)
            {
                let held = events.iter().copied().filter(|it| (end - size..end).contains(&it.at));
                let held = held.filter(|it| it.late_at < Some(end - 1));
                expected.extend(line(
                    trial.load,
                    Some([end - size, end]),
                    &held.collect::<Vec<_>>(),
                ));
            }
        }
        assert_eq!(found, sorted(expected));
        late += trial.events.iter().filter(|event| event.late_at.is_some()).count();
    }
    assert!(late > 0, "no watermark ever moved");
}

#[test]
fn sessions_end_at_each_gap() {
    for (_, mut trial) in trials(100, 1, &[Load::Many, Load::Heavy]) {
        let gap = trial.random.i64(match trial.load {
            Load::Light => 1..40,
            Load::Many => 1..4,
            Load::Heavy => 20..40,
        });
        let found = run_window(&mut trial, json!({ "time": "at", "gap": ms(gap) }));
        let mut expected = Vec::new();
        for mut events in by_key(&trial.events).into_values() {
            events.retain(|event| event.late_at.is_none());
            events.sort_by_key(|event| event.at);
            for session in events.chunk_by(|one, next| next.at - one.at < gap) {
                let bounds = [session[0].at, session[session.len() - 1].at + gap];
                expected.extend(line(trial.load, Some(bounds), session));
            }
        }
        assert_eq!(found, sorted(expected));
    }
}

#[test]
fn windows_of_a_count_end_after_each_slide_and_at_the_end_of_input() {
    for (_, trial) in trials(200, 1, &[Load::Many]) {
        let mut trial = Trial { partitions: 1, ..trial };
        let size = trial.random.usize(1..12);
        let slide = trial.random.usize(1..=size);
        let (size, slide) =
            if trial.load == Load::Many { (331, 30 + slide) } else { (size, slide) };
        let found = run_window(&mut trial, json!({ "count": size, "slide_count": slide }));
        let mut expected = Vec::new();
        for events in by_key(&trial.events).values() {
            for end in (slide..events.len() + slide).step_by(slide) {
                expected.extend(line(
                    trial.load,
                    None,
                    &events[end.saturating_sub(size)..end.min(events.len())],
                ));
            }
        }
        assert_eq!(found, sorted(expected));
    }
}

#[test]
fn a_join_gives_each_pair_once_and_a_left_join_each_tuple_with_none() {
    for (seed, mut trial) in trials(300, 2, &[Load::Many]) {
        let span = trial.random.i64(if trial.load == Load::Many { 1..6 } else { 1..40 });
        let is_left = seed % 2 == 0 || trial.load == Load::Many;
        let tumbles = (seed + 1) % 4 < 2;
        let options: JoinOptions = serde_json::from_value(json!({
            "left": "left", "by": ["key"], "right_by": ["code"], "time": "at", "right_time": "when",
            "type": if is_left { "left" } else { "inner" },
            if tumbles { "size" } else { "within" }: ms(span),
        }))
        .unwrap();
        let found = trial.run(true, |topology, tasks| {
            let bolt = options.add_to(topology, "subject").unwrap().parallelism(tasks);
            let bolt = bolt.outputs(SPOUTS[0].1.into_iter().chain(["id2", "when", "amount2"]));
            bolt.fields_grouping("right", ["code"]).fields_grouping("left", ["key"]);
        });
        // A straggler meets the partners that are still held, and perhaps some that come later.
        let expiry =
            |at: i64| if tumbles { at - at.rem_euclid(span) + span - 1 } else { at + span };
        let finds = |one: &Event, other: &Event| one.late_at < Some(expiry(other.at));
        let mut required = BTreeSet::new();
        let mut allowed = BTreeSet::new();
        for left in trial.events.iter().filter(|event| event.side == 0) {
            let is_near = |right: &Event| match tumbles {
                true => left.at.div_euclid(span) == right.at.div_euclid(span),
                false => (left.at - right.at).abs() <= span,
            };
            let rights =
                trial.events.iter().filter(|it| it.side == 1 && it.key == left.key && is_near(it));
            let head = format!("{},{:?},{},{}", left.id, left.key, left.at, amount(left.cents));
            for right in rights.clone() {
                let pair = format!("[{head},{},{},{}]", right.id, right.at, amount(right.cents));
                let is_kept = |it: &Event| finds(it, it);
                if finds(left, right) && finds(right, left) && is_kept(left) && is_kept(right) {
                    required.insert(pair.clone());
                }
                allowed.insert(pair);
            }
            if is_left && left.late_at.is_none() && rights.clone().all(|it| it.late_at.is_some()) {
                let alone = format!("[{head},null,null,null]");
                required.extend(rights.clone().next().is_none().then(|| alone.clone()));
                allowed.insert(alone);
            }
        }
        assert!(found.windows(2).all(|pair| pair[0] != pair[1]), "{found:?}");
        let found = BTreeSet::from_iter(found);
        assert_eq!(Vec::from_iter(required.difference(&found)), [""; 0]);
        assert_eq!(Vec::from_iter(found.difference(&allowed)), [""; 0]);
    }
}

#[test]
fn dedupe_passes_the_first_tuple_of_each_key() {
    for seed in seeds(400) {
        let mut trial = Trial { partitions: 1, ..Trial::new(seed, 1, Load::Light) };
        let found = trial.run(false, |topology, tasks| {
            let bolt = DedupeOptions::new(["at"], Duration::from_secs(3600))
                .add_to(topology, "subject")
                .unwrap();
            bolt.parallelism(tasks).outputs(SPOUTS[0].1).fields_grouping("left", ["at"]);
        });
        let mut seen = BTreeSet::new();
        let firsts = trial.events.iter().filter(|event| seen.insert(event.at));
        let lines =
            firsts.map(|it| format!("[{},{:?},{},{}]", it.id, it.key, it.at, amount(it.cents)));
        assert_eq!(found, sorted(lines.collect()));
    }
}

#[test]
fn count_ends_on_the_true_totals_and_repeats_none() {
    for seed in seeds(500) {
        let mut trial = Trial::new(seed, 1, Load::Light);
        let mut options = CountOptions::new(["key"]);
        options.every = Duration::from_millis(trial.random.u64(10..1000));
        let found = trial.run(false, |topology, tasks| {
            options
                .add_to(topology, "subject")
                .unwrap()
                .parallelism(tasks)
                .fields_grouping("left", ["key"]);
        });
        assert!(found.windows(2).all(|pair| pair[0] != pair[1]), "{found:?}");
        let totals = found.iter().map(|line| serde_json::from_str::<(&str, usize)>(line).unwrap());
        let expected = by_key(&trial.events).into_iter().map(|(key, events)| (key, events.len()));
        assert_eq!(BTreeMap::from_iter(sorted(totals.collect())), expected.collect());
    }
}

#[test]
fn an_aggregate_ends_on_the_true_result_of_each_key_or_of_each_stretch_with_no_long_gap() {
    for (seed, mut trial) in trials(601, 1, &[Load::Heavy]) {
        let expiry = (seed % 2 == 0).then(|| trial.random.i64(20..40));
        let mut options =
            json!({ "by": ["key"], "time": "at", "aggregates": formulas(trial.load) });
        options["aggregates"]["y"] = "first(id by amount desc, id)".into();
        options["aggregates"]["z"] = "last(at)".into();
        expiry.inspect(|expiry| options["expiry"] = ms(*expiry).into());
        let mut options: AggregateOptions = with(options);
        let is_final = seed % 4 < 2 || expiry.is_some();
        if is_final {
            options.apply_stored_input();
        }
        trial.events.retain(|event| !event.straggles || expiry.is_none());
        trial.events.iter_mut().zip(0..).for_each(|(event, id)| event.id = id);
        let found = trial.run(expiry.is_some(), |topology, tasks| {
            let bolt = options.add_to(topology, "subject").unwrap();
            bolt.parallelism(tasks).fields_grouping("left", ["key"]);
        });
        let mut expected = Vec::new();
        for mut events in by_key(&trial.events).into_values() {
            events.sort_by_key(|event| event.at);
            for part in events.chunk_by(|one, next| next.at - one.at < expiry.unwrap_or(i64::MAX)) {
                let dearest = part.iter().min_by_key(|event| (-event.cents, event.id)).unwrap();
                let row = line(trial.load, None, part).unwrap();
                let latest = part[part.len() - 1].at;
                expected.push(format!("{},{},{latest}]", &row[..row.len() - 1], dearest.id));
            }
        }
        if is_final {
            assert_eq!(found, sorted(expected));
        } else {
            assert!(found.windows(2).all(|pair| pair[0] != pair[1]), "{found:?}");
            assert!(expected.iter().all(|row| found.contains(row)), "{found:?}");
        }
    }
}

#[test]
fn a_table_gives_each_tuple_the_row_of_its_time_or_else_the_last_of_all() {
    for (seed, trial) in trials(700, 2, &[Load::Many]) {
        // With one partition, rows with the same time come in the order of their ids.
        let mut trial = Trial { partitions: 1, ..trial };
        trial.events.retain(|event| !event.straggles);
        trial.events.iter_mut().zip(0..).for_each(|(event, id)| event.id = id);
        let is_timed = seed % 2 == 0;
        let mut options: JoinOptions = with(json!({
            "table": "right", "by": ["key"], "right_by": ["code"], "type": "left",
            "time": is_timed.then_some("at"), "right_time": "when",
        }));
        options.apply_stored_source("right");
        let found = trial.run(is_timed, |topology, tasks| {
            let bolt = options.add_to(topology, "subject").unwrap().parallelism(tasks);
            let bolt = bolt.outputs(SPOUTS[0].1.into_iter().chain(["id2", "when", "amount2"]));
            bolt.fields_grouping("right", ["code"]).fields_grouping("left", ["key"]);
        });
        let expected = trial.events.iter().filter(|event| event.side == 0).map(|left| {
            let rows = trial.events.iter().filter(|it| it.side == 1 && it.key == left.key);
            let row =
                rows.filter(|it| !is_timed || it.at <= left.at).max_by_key(|it| (it.at, it.id));
            let row = row.map(|it| format!("{},{},{}", it.id, it.at, amount(it.cents)));
            let row = row.unwrap_or("null,null,null".into());
            format!("[{},{:?},{},{},{row}]", left.id, left.key, left.at, amount(left.cents))
        });
        assert_eq!(found, sorted(expected.collect()));
    }
}
