use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::layout::Layout;
use crate::problem::Severity;
use crate::spec::{Grouping, Input};

fn strings(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| name.to_string()).collect()
}

fn input(from: &str, grouping: Grouping) -> Input {
    Input { component: from.into(), stream: "default".into(), grouping }
}

fn component(id: &str, fields: &[&str], inputs: Vec<Input>) -> ComponentSpec {
    let role = if inputs.is_empty() { Role::Spout } else { Role::Bolt };
    let outputs = [("default".into(), strings(fields))].into();
    ComponentSpec { outputs, inputs, parallelism: 2, ..ComponentSpec::new(id, role) }
}

fn by(fields: &[&str]) -> Grouping {
    Grouping::Fields(strings(fields))
}

fn wordcount() -> TopologySpec {
    let mut count = component("count", &["word", "count"], vec![input("split", by(&["word"]))]);
    count.keyed_by = Some(strings(&["word"]));
    let components = vec![
        component("lines", &["line"], vec![]),
        component("split", &["word", "size"], vec![input("lines", Grouping::Shuffle)]),
        count,
    ];
    TopologySpec { name: "wordcount".into(), components, ..TopologySpec::default() }
}

fn after(change: impl FnOnce(&mut TopologySpec)) -> Problems {
    let mut spec = wordcount();
    change(&mut spec);
    validate(&spec)
}

#[track_caller]
fn refused(expected: &str, change: impl FnOnce(&mut TopologySpec)) {
    let problems = after(change);
    assert!(problems.has_errors() && problems.to_string().contains(expected), "{problems}");
}

fn with_config(key: &str, value: Value) -> Vec<(Severity, String)> {
    let problems = after(|spec| drop(spec.config.insert(key.into(), value)));
    problems.iter().map(|problem| (problem.severity, problem.suggestion.clone())).collect()
}

#[test]
fn a_sound_topology_has_no_problems() {
    assert_eq!(validate(&wordcount()), Problems::default());
}

#[test]
fn names_that_are_unsafe_in_a_path_or_url_are_refused() {
    for name in ["", "..", "a/b", "a b", "a?b", "-w", "summary", "é", &"x".repeat(101)] {
        refused("name", |spec| spec.name = name.into());
    }
    for id in ["", "..", "a/b", "a\nb", "__acker"] {
        refused("component id", |spec| spec.components[2].id = id.into());
    }
}

#[test]
fn duplicates_are_refused() {
    refused("duplicate component id `split`", |s| s.components[2].id = "split".into());
    refused("duplicate field `a`", |s| s.components.push(component("x", &["a", "a"], vec![])));
    refused("subscribes twice", |s| s.components[1].inputs.push(input("lines", Grouping::All)));
}

#[test]
fn unknown_sources_get_a_suggestion() {
    refused("mean `lines`?", |s| s.components[1].inputs[0].component = "line".into());
    refused("mean `default`?", |s| s.components[1].inputs[0].stream = "defualt".into());
    refused("mean `word`?", |s| s.components[2].inputs[0].grouping = by(&["wrod"]));
}

#[test]
fn the_graph_must_lead_from_spouts_to_bolts() {
    refused("no spout", |s| s.components[0].role = Role::Bolt);
    refused("`split` has no input", |s| s.components[1].inputs.clear());
    refused("which is a spout", |s| s.components[0].inputs.push(input("split", Grouping::All)));
    refused("DIRECT for only one of `split` and `x`", |s| {
        s.components.push(component("x", &[], vec![input("lines", Grouping::Direct)]));
    });
}

#[test]
fn a_cycle_is_refused_only_with_barriers_or_watermarks_and_is_named_in_the_direction_of_flow() {
    let close = |s: &mut TopologySpec| {
        s.components.push(component("x", &[], vec![input("count", Grouping::Shuffle)]));
        s.components[1].inputs.push(input("x", Grouping::Shuffle));
        s.components[0].keeps.entries = true;
    };
    assert!(after(close).is_empty());
    let refused_with = |cause: &str, change: fn(&mut TopologySpec)| {
        refused(&format!("`split` -> `count` -> `x` -> `split`, and {cause}"), |s| {
            close(s);
            change(s);
        })
    };
    refused_with("`exactly-once` needs", |s| s.guarantee = crate::spec::Guarantee::ExactlyOnce);
    refused_with("`count` keeps its state", |s| s.components[2].keeps.entries = true);
    refused_with("`lines` reads event time", |s| {
        s.components[0].event_time = Some(crate::spec::EventTime::new("line"))
    });
    refused_with("no other stream", |s| drop(s.components[1].inputs.remove(0)));
}

#[test]
fn a_keyed_bolt_needs_its_keys_kept_together() {
    let partial = Grouping::PartialKey(strings(&["word"]));
    for grouping in [Grouping::Shuffle, Grouping::All, partial, by(&["word", "size"])] {
        refused("scatters its keys", |s| s.components[2].inputs[0].grouping = grouping);
    }
    refused("unlike its first", |s| s.components[2].inputs.push(input("lines", Grouping::Global)));
    assert!(after(|s| s.components[2].inputs[0].grouping = Grouping::Global).is_empty());
    assert!(after(|s| s.components[2].keyed_by = Some(strings(&["size", "word"]))).is_empty());
    let alone = after(|s| {
        s.components[2].inputs[0].grouping = Grouping::Shuffle;
        s.components[2].parallelism = 1;
    });
    assert!(!alone.has_errors() && !alone.is_empty());
}

#[test]
fn absurd_sizes_are_refused() {
    refused("parallelism of 0", |s| s.components[1].parallelism = 0);
    refused("parallelism of 1025", |s| s.components[1].parallelism = 1025);
    refused("16388 tasks", |s| s.components[1].tasks = Some(16_384));
    refused("1024 key groups", |s| s.components[2].tasks = Some(1025));
    refused("pairs", |s| s.components.iter_mut().for_each(|c| c.parallelism = 400));
    refused("300 components", |s| s.components.resize(300, component("x", &[], vec![])));
}

#[test]
fn config_keys_are_typed_and_ranged() {
    for value in [json!("three"), json!(0), json!(-1), json!(1.5), json!(1_000_000), json!([3])] {
        assert_eq!(with_config(config::WORKERS, value)[0].0, Severity::Error);
    }
    assert_eq!(with_config("topology.multilang.serializer", json!("a.B"))[0].0, Severity::Error);
    assert_eq!(with_config(config::WORKERS, Value::Null), []);
    assert_eq!(with_config("my.own.key", json!({"any": [1]})), []);
    for key in ["topology.worker.childopts", "topology.spout.wait.strategy", "a.kryo.b"] {
        assert_eq!(with_config(key, json!("x"))[0].0, Severity::Note);
    }
}

#[test]
fn a_near_miss_of_a_config_key_warns() {
    let expected = [(Severity::Warning, "did you mean `topology.workers`?".to_owned())];
    for key in ["topology.wrokers", "TOPOLOGY_WORKERS", "workers"] {
        assert_eq!(with_config(key, json!(3)), expected, "{key}");
    }
    assert_eq!(with_config("topology", json!({"workers": 3})), expected);
}

#[test]
fn a_topology_wide_key_on_a_component_warns_and_has_no_effect() {
    let mut spec = wordcount();
    spec.components[0].config =
        [(config::ACKER_EXECUTORS.into(), json!(0)), ("own".into(), json!(1))].into();
    assert!(validate(&spec).to_string().starts_with("warning: config key `topology.acker"));
    assert_eq!(spec.config_of(&spec.components[0]), [("own".into(), json!(1))].into());
}

fn any_component() -> impl Strategy<Value = ComponentSpec> {
    let id = || prop::sample::select(&["a", "b", "c", "d"][..]);
    let grouping = prop::sample::select(vec![Grouping::Shuffle, Grouping::Direct, by(&["x"])]);
    let inputs = prop::collection::vec((id(), grouping).prop_map(|(id, g)| input(id, g)), 0..3);
    let count = || prop::sample::select(&[0, 1, 1, 1, 2, 2, 3, 1024, u32::MAX][..]);
    (id(), inputs, count(), prop::option::of(count())).prop_map(
        |(id, inputs, parallelism, tasks)| ComponentSpec {
            parallelism,
            tasks,
            ..component(id, &["x"], inputs)
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_passes_can_be_ordered_and_laid_out(
        components in prop::collection::vec(any_component(), 0..4),
    ) {
        let spec = TopologySpec { components, ..wordcount() };
        if !validate(&spec).has_errors() {
            let cycles = crate::cycles::Cycles::of(&spec);
            let mut ordered = BTreeSet::new();
            for component in spec.components.iter().cycle().take(16) {
                let mut sources = component.inputs.iter().map(|input| &input.component);
                if sources.all(|it| ordered.contains(it) || cycles.is_feedback(it, &component.id)) {
                    ordered.insert(&component.id);
                }
            }
            prop_assert_eq!(ordered.len(), spec.components.len());
            prop_assert!(Layout::new(&spec).task_count() <= crate::layout::MAX_TASKS);
        }
    }
}

/// The word count, with Java components.
fn java_after(change: impl FnOnce(&mut TopologySpec)) -> Problems {
    after(|spec| {
        for component in &mut spec.components {
            let kind = crate::java::KIND.into();
            component.builtin = Some(crate::spec::Builtin { kind, with: Default::default() });
        }
        change(spec);
    })
}

fn java_with(config: Value) -> String {
    java_after(|spec| spec.config = serde_json::from_value(config).unwrap()).to_string()
}

#[test]
fn java_components_may_have_storms_ids_streams_and_groupings() {
    for id in ["a/b", "$spoutcoord-spout 1", "__metrics_a.Consumer#2", &"x".repeat(300)] {
        let problems = java_after(|spec| {
            spec.components[2].id = id.into();
            spec.components[2].outputs.insert(id.into(), Vec::new());
        });
        assert_eq!(problems, Problems::default(), "{id}");
    }
    assert!(java_after(|spec| spec.components[2].id = "__acker".into()).has_errors());
    assert!(java_after(|spec| spec.components[2].inputs.clear()).is_empty());
    assert!(java_after(|spec| spec.components[1].inputs[0].grouping = Grouping::Custom).is_empty());
    let from_builtin = java_after(|spec| {
        spec.components[0].builtin.as_mut().unwrap().kind = "file".into();
        spec.components[1].inputs[0].grouping = Grouping::Custom;
    });
    assert!(from_builtin.to_string().contains("between two Java components"), "{from_builtin}");
}

#[test]
fn what_java_topologies_cannot_have_is_refused_by_name() {
    let exact = java_after(|spec| spec.guarantee = crate::spec::Guarantee::ExactlyOnce);
    assert!(exact.to_string().contains("cannot roll the Java component `lines` back"), "{exact}");
    for (config, cause) in [
        (json!({ "topology.blobstore.map": { "k": {} } }), "no blob store"),
        (json!({ "topology.auto-credentials": ["AutoTGT"] }), "Kerberos"),
        (json!({ "topology.worker.childopts": 5 }), "a list of texts"),
        (json!({ "topology.worker.memory.limit.mb": 200 }), "too little for a JVM"),
        (
            json!({ "topology.worker.memory.limit.mb": 900, "topology.worker.childopts": "-Xmx1g" }),
            "grow to 1024 MB, and a worker is killed at 900 MB",
        ),
    ] {
        let problems = java_with(config);
        assert!(problems.contains("error") && problems.contains(cause), "{problems}");
    }
}

#[test]
fn keys_that_java_honours_are_not_called_ignored() {
    let honoured = json!({
        "topology.worker.childopts": "-Xmx16g",
        "topology.kryo.register": {},
        "topology.state.checkpoint.interval.ms": 100,
        "topology.auto.task.hooks": ["a.Hook"],
        "topology.auto-credentials": [],
        "topology.max.spout.pending": i32::MAX,
    });
    assert_eq!(java_with(honoured), "");
    assert!(java_with(json!({ "topology.transfer.batch.size": 10 })).contains("is ignored"));
}

#[test]
fn java_lifts_the_default_of_max_pending_but_not_a_stated_one() {
    java_after(|spec| {
        assert_eq!(spec.settings().max_spout_pending, config::MAX_PENDING_LIMIT);
        spec.config.insert(config::MAX_SPOUT_PENDING.into(), 7.into());
        assert_eq!(spec.settings().max_spout_pending, 7);
    });
    assert_eq!(wordcount().settings().max_spout_pending, 16_384);
}
