use super::*;
use crate::dead_letter::LetterFile;
use crate::spec::{ComponentSpec, Grouping, Guarantee, Input, TopologySpec};
use crate::state::{DropRequest, request_watermark_reset};

const TOTALS: &str = "state `totals` of `count`";

fn spec(components: impl Into<Vec<ComponentSpec>>) -> TopologySpec {
    let guarantee = Guarantee::ExactlyOnce;
    TopologySpec { components: components.into(), guarantee, ..TopologySpec::default() }
}

fn shape(components: impl Into<Vec<ComponentSpec>>) -> Shape {
    Shape::of(&spec(components))
}

fn dropping(target: &str, id: u64, components: impl Into<Vec<ComponentSpec>>) -> Shape {
    let mut spec = spec(components);
    DropRequest::add_to(&mut spec.config, id, &[target.into()]);
    Shape::of(&spec)
}

fn bolt(id: &str, key: &str, version: u32, migrates: bool) -> ComponentSpec {
    let mut bolt = ComponentSpec::new(id, Role::Bolt);
    bolt.keeps.keyed.insert("totals".into(), StateVersion { version, migrates });
    let grouping = Grouping::Fields(vec![key.into()]);
    bolt.inputs.push(Input { component: "in".into(), stream: "default".into(), grouping });
    bolt
}

fn count(options: &[(&str, &str)]) -> ComponentSpec {
    let mut count = bolt("count", "word", 1, false);
    count.state.options = options.iter().map(|&(name, it)| (name.into(), it.into())).collect();
    count
}

fn sink(id: &str) -> ComponentSpec {
    let mut sink = ComponentSpec::new(id, Role::Bolt);
    sink.state.is_sink = true;
    sink
}

fn spout(kind: &str, rereads: bool) -> ComponentSpec {
    let mut spout = ComponentSpec::new("in", Role::Spout);
    spout.keeps.entries = kind != "http";
    spout.state.rereads = rereads;
    spout.state.options.insert("kind".into(), kind.into());
    spout
}

fn manifest(shape: Shape, component: &str, state: &str) -> Manifest {
    let piece = Piece {
        component: component.into(),
        state: state.into(),
        groups: (0, 0),
        file: "file".into(),
        written: 1,
        segment: None,
    };
    Manifest { version: 2, number: 1, shape, pieces: vec![piece], dead_letters: Default::default() }
}

#[test]
fn state_follows_its_components_id_and_refuses_another_key_or_version() {
    let carry = |new| shape([count(&[])]).carry_to(&shape([new]));
    assert_eq!(carry(count(&[])).kept, [TOTALS]);
    assert!(carry(bolt("count", "word", 2, true)).kept[0].ends_with("from version 1 to 2"));
    assert!(carry(bolt("count", "word", 2, false)).refused[0].contains("no migration"));
    assert!(carry(bolt("count", "line", 1, true)).refused[0].contains("key would change"));
    let regrouped = Shape { key_groups: 7, ..shape([count(&[])]) };
    assert!(shape([count(&[])]).carry_to(&regrouped).refused[0].contains("topology.key.groups"));
}

#[test]
fn state_is_dropped_only_on_request_and_only_once() {
    let old = shape([count(&[])]);
    let tally = || [bolt("tally", "word", 1, false)];
    let unasked = old.carry_to(&shape(tally()));
    assert!(unasked.refused[0].ends_with("`--drop-state count`") && !unasked.misreads);
    let asked = old.carry_to(&dropping("count", 1, tally()));
    assert_eq!(asked.check(""), Ok(()));
    assert_eq!(
        asked.notes(),
        [format!("{TOTALS} is dropped"), "state `totals` of `tally` starts empty".into()]
    );

    let emptied = |id| dropping("count", id, [count(&[])]);
    assert!(old.carry_to(&emptied(1)).drops("count", "totals"));
    assert_eq!(old.carry_to(&emptied(1)).added, [TOTALS]);
    assert_eq!(emptied(1).carry_to(&emptied(1)).kept, [TOTALS]);
    assert_eq!(emptied(1).carry_to(&emptied(2)).dropped, [TOTALS]);
    let misspelt = old.carry_to(&dropping("cont", 1, [count(&[])]));
    assert!(misspelt.refused[0].starts_with("`cont` has no state"));
}

#[test]
fn one_state_of_a_bolt_can_go_without_its_others() {
    let mut both = count(&[]);
    both.keeps.keyed.insert("last".into(), StateVersion { version: 1, migrates: false });
    let old = shape([both]);
    assert!(old.carry_to(&shape([count(&[])])).refused[0].ends_with("`--drop-state count/last`"));
    let carry = old.carry_to(&dropping("count/last", 1, [count(&[])]));
    assert_eq!(carry.check(""), Ok(()));
    assert_eq!(carry.kept, [TOTALS]);
}

#[test]
fn an_option_may_be_renamed_added_or_dropped_on_request_but_not_changed() {
    let old = shape([count(&[("size", "1h"), ("a", "sum(x)")])]);
    let carry = |options| old.carry_to(&shape([count(options)]));
    for same in [&[("size", "1h"), ("b", "sum(x)")][..], &[]] {
        assert_eq!(carry(same), Carry { kept: vec![TOTALS.into()], ..Carry::default() });
    }
    assert!(carry(&[("size", "1h")]).refused[0].ends_with("`--drop-state count/a`"));
    let without = |target| old.carry_to(&dropping(target, 1, [count(&[("size", "1h")])]));
    assert_eq!(without("count/a").check(""), Ok(()));
    assert_eq!(without("count/a").notes(), ["`a` of `count` is dropped"]);
    assert!(without("count/size").refused[1].contains("has no state to drop"));
    let added = carry(&[("size", "1h"), ("a", "sum(x)"), ("b", "count")]);
    assert_eq!(added.notes(), ["`b` of `count` starts empty"]);
    for (options, why) in [
        ([("size", "2h"), ("a", "sum(x)")], "`size` would change from `1h` to `2h`"),
        ([("size", "1h"), ("a", "sum(y)")], "`a` would change"),
        ([("size", "1h"), ("b", "sum(y)")], "`b` would take the place of `a`"),
    ] {
        let carry = old.carry_to(&shape([count(&options)]));
        assert!(carry.misreads && carry.refused[0].contains(why), "{carry:?}");
    }
}

#[test]
fn a_sink_goes_freely_once_it_has_published_everything() {
    let renamed = shape([sink("new")]);
    let carry = shape([sink("out")]).carry_to(&renamed);
    assert_eq!(carry, Carry { needs_handover: true, ..Carry::default() });
    assert_eq!(manifest(shape([sink("out")]), "out", RECORDS).carry_to(&renamed).check(""), Ok(()));

    let crashed = manifest(shape([sink("out")]), "out", UNPUBLISHED);
    assert!(crashed.carry_to(&renamed).refused[0].contains("may not have published"));
    assert_eq!(crashed.carry_to(&shape([sink("out")])), Carry::default());
    assert_eq!(crashed.carry_to(&dropping("out", 1, [sink("new")])).check(""), Ok(()));
}

#[test]
fn a_checkpoint_is_needed_if_it_holds_records_that_no_spout_would_send_again() {
    // The old and the new spout, whether the new topology needs it, and whether it never expires.
    for (old, new, is_needed, is_irreplaceable) in [
        (spout("file", true), spout("file", true), false, false),
        (spout("http", false), spout("http", false), true, true),
        (spout("http", false), spout("file", true), true, true),
        (spout("kafka", false), spout("kafka", false), true, true),
        (spout("kafka", false), spout("kafka", true), true, true),
        (spout("kafka", false), spout("file", true), true, true),
        (spout("kafka", true), spout("kafka", false), true, false),
    ] {
        let old = shape([old, count(&[])]);
        let new = shape([new, count(&[])]);
        let with_totals = manifest(old.clone(), "count", "totals");
        assert_eq!(with_totals.is_needed_by(&new), is_needed, "{old:?} {new:?}");
        assert_eq!(with_totals.is_irreplaceable(), is_irreplaceable, "{old:?}");
        let mut positions = manifest(old, "in", RECORDS);
        positions.dead_letters.files.push(LetterFile { file: "file".into(), letters: 1, bytes: 9 });
        assert_eq!(positions.is_needed_by(&new), is_needed);
    }
}

#[test]
fn a_position_alone_is_needed_by_a_spout_that_might_skip_records_without_it() {
    let followed = || spout("file", false);
    let renamed = |spout, skips_backlog| {
        let mut spout = ComponentSpec { id: "other".into(), ..spout };
        spout.state.skips_backlog = skips_backlog;
        spout
    };
    let position = manifest(shape([followed()]), "in", RECORDS);
    assert!(position.is_irreplaceable());
    assert!(!manifest(shape([spout("file", true)]), "in", RECORDS).is_irreplaceable());
    for (new, is_needed) in [
        (followed(), true),
        (spout("file", true), false),
        (spout("kafka", false), false),
        (spout("http", false), false),
        (renamed(followed(), false), true),
        (renamed(spout("file", true), false), false),
        (renamed(spout("kafka", false), false), false),
        (renamed(spout("kafka", false), true), true),
    ] {
        let new = shape([new]);
        assert_eq!(position.is_needed_by(&new), is_needed, "{new:?}");
    }
}

#[test]
fn watermarks_are_reset_only_in_a_checkpoint_from_before_the_request() {
    let requested = |id| {
        let mut spec = TopologySpec::default();
        request_watermark_reset(&mut spec.config, id);
        Shape::of(&spec)
    };
    let plain = Shape::of(&TopologySpec::default());
    assert!(plain.carry_to(&requested(1)).resets_watermarks);
    assert!(requested(1).carry_to(&requested(2)).resets_watermarks);
    assert!(!requested(1).carry_to(&requested(1)).resets_watermarks);
    assert!(!requested(1).carry_to(&plain).resets_watermarks);
    assert!(!plain.carry_to(&plain).resets_watermarks);
}
