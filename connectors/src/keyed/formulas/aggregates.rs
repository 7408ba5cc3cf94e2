//! Several formulas as one [`Aggregate`].

use std::cell::OnceCell;
use std::collections::BTreeSet;

use smallvec::SmallVec;
use storm_runtime::internal::{Column, rule};
use storm_runtime::window::Aggregate;
use storm_runtime::{Result, Row, Value};
use xxhash_rust::xxh3::xxh3_64;

use super::distinct::Identity;
use super::formula::{Formula, Function};
use super::tally::{Tally, Term};

pub struct Aggregates {
    /// Each formula with its tag.
    formulas: Vec<(u32, Formula)>,
    /// The fields that picks read, in the order of their names, or `None` if one takes whole tuples.
    picked: Option<Vec<Column>>,
    /// The place of the one formula that reads a tuple, if all others only count it.
    sole_reader: Option<usize>,
}

/// The state of each aggregate, with its tag. The tags let an update add, remove and rename
/// aggregates under open windows.
///
/// An item that is split off is named by its aggregate's tag and its value's identity. That of a `top`
/// has one [`Tally::Total`] as its state, and that of a `distinct` has none.
type Tallies = Vec<(u32, Tally)>;

impl Aggregates {
    pub fn new(formulas: Vec<Formula>) -> Self {
        let picks = formulas.iter().filter(|it| matches!(it.function, Function::Pick(..)));
        let names: Option<BTreeSet<_>> =
            picks.map(|it| it.field.as_ref().map(Column::name)).collect();
        let picked = names.map(|names| names.into_iter().map(Column::new).collect());
        let only_counts = |it: &Formula| it.function == Function::Count && it.field.is_none();
        let mut readers = (0..formulas.len()).filter(|at| !only_counts(&formulas[*at]));
        let sole_reader = readers.next().filter(|_| readers.next().is_none());
        let formulas = formulas.into_iter().map(|formula| (formula.tag(), formula)).collect();
        Self { formulas, picked, sole_reader }
    }

    /// Reads all terms before it adds any, since one may be bad.
    fn add_all(&self, tallies: &mut Tallies, row: Row<'_>) -> Result<()> {
        let mut terms = SmallVec::<[_; 16]>::new();
        for (_, formula) in &self.formulas {
            terms.push(Term::read(formula, row)?);
        }
        self.align(tallies);
        let tie = OnceCell::new();
        for (((_, tally), (_, formula)), term) in tallies.iter_mut().zip(&self.formulas).zip(&terms)
        {
            tally.add(formula, term, || *tie.get_or_init(|| self.tie_of(row)));
        }
        Ok(())
    }

    /// A hash of all that picks read of a row. Inputs may have their fields in different orders.
    fn tie_of(&self, row: Row<'_>) -> i64 {
        let hash = match &self.picked {
            Some(columns) => {
                let values = columns.iter().filter_map(|column| column.read(row).ok());
                values.fold(0, |hash, value| rule::fingerprint(value, hash))
            }
            None => {
                let seeds = row.fields().iter().map(|name| xxh3_64(name.as_bytes()));
                let hashes = row.values().zip(seeds).map(|(it, seed)| rule::fingerprint(it, seed));
                hashes.fold(0, u64::wrapping_add)
            }
        };
        hash as i64
    }

    /// Gives `tallies` one for each formula, in their order.
    #[inline]
    fn align(&self, tallies: &mut Tallies) {
        if !tallies.iter().map(|it| it.0).eq(self.formulas.iter().map(|it| it.0)) {
            *tallies = self.aligned(tallies);
        }
    }

    fn aligned(&self, tallies: &Tallies) -> Tallies {
        let own = |(tag, formula): &(u32, Formula)| match tallies.is_empty() {
            true => (*tag, Tally::new(formula.function)),
            false => (*tag, find(tallies, *tag).clone()),
        };
        self.formulas.iter().map(own).collect()
    }
}

fn find(tallies: &Tallies, tag: u32) -> &Tally {
    tallies.iter().find(|it| it.0 == tag).map_or(&Tally::Unknown, |it| &it.1)
}

impl Aggregate for Aggregates {
    type State = Tallies;

    #[inline]
    fn add(&self, tallies: &mut Tallies, row: Row<'_>) -> Result<()> {
        let Some(reader) = self.sole_reader else { return self.add_all(tallies, row) };
        let (_, formula) = &self.formulas[reader];
        let term = Term::read(formula, row)?;
        self.align(tallies);
        for (at, (_, tally)) in tallies.iter_mut().enumerate() {
            match tally {
                _ if at == reader => tally.add(formula, &term, || self.tie_of(row)),
                Tally::Count(count) => *count += 1,
                _ => {}
            }
        }
        Ok(())
    }

    fn merge(&self, tallies: &mut Tallies, other: &Tallies) {
        if let ([(_, Tally::Total(total))], [(_, Tally::Total(more))]) =
            (&mut tallies[..], &other[..])
        {
            total.merge(more);
        } else if !other.is_empty() {
            self.align(tallies);
            for ((tag, tally), (_, formula)) in tallies.iter_mut().zip(&self.formulas) {
                tally.merge(formula, find(other, *tag));
            }
        }
    }

    fn is_ordered(&self) -> bool {
        self.formulas.iter().any(|(_, formula)| formula.goes_by_arrival())
    }

    fn result(&self, tallies: &Tallies) -> Vec<Value> {
        let result = |(tag, formula): &(_, Formula)| match tallies.is_empty() {
            // A session that another has swallowed is left with no tuples.
            true => Tally::new(formula.function).result(formula),
            false => find(tallies, *tag).result(formula),
        };
        self.formulas.iter().map(result).collect()
    }

    fn check(&self, tallies: &Tallies) -> Result<()> {
        self.formulas.iter().try_for_each(|(tag, formula)| match find(tallies, *tag) {
            Tally::Best(best) => best.check(formula),
            _ => Ok(()),
        })
    }

    fn size(&self, tallies: &Tallies) -> usize {
        tallies.iter().map(|(_, tally)| tally.size()).sum()
    }

    fn split(&self, tallies: &mut Tallies) -> Vec<(Vec<u8>, Option<Tallies>)> {
        let mut items = Vec::new();
        let mut tags = Vec::new();
        for (tag, tally) in tallies {
            let name = |identity: Identity| [&tag.to_be_bytes()[..], &identity.0].concat();
            let earlier = items.len();
            match tally {
                Tally::Distinct(distinct) => {
                    items.extend(distinct.split().map(|identity| (name(identity), None)));
                }
                Tally::Top(top) => items.extend(top.split().map(|(identity, total)| {
                    (name(identity), Some(vec![(0, Tally::Total(total.into()))]))
                })),
                _ => {}
            }
            // Formulas that share a tag, as `top3(x)` and `top10(x)` do, have the same tally.
            if tags.contains(tag) {
                items.truncate(earlier);
            }
            tags.push(*tag);
        }
        items
    }

    fn fold(&self, tallies: &mut Tallies, name: &[u8], item: Option<Tallies>) {
        let Some((tag, identity)) = name.split_first_chunk() else { return };
        let tag = u32::from_be_bytes(*tag);
        let Some((_, tally)) = tallies.iter_mut().find(|it| it.0 == tag) else { return };
        match (tally, item.and_then(|mut item| item.pop())) {
            (Tally::Distinct(distinct), _) => distinct.fold(identity),
            (Tally::Top(top), Some((_, Tally::Total(total)))) => {
                let lengths =
                    self.formulas.iter().filter_map(|(its_tag, formula)| match formula.function {
                        Function::Top(length) if *its_tag == tag => Some(length),
                        _ => None,
                    });
                top.fold(*total, lengths.max().unwrap_or(1));
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;
    use storm_runtime::{ErrorKind, Values};

    use super::*;

    fn aggregates(formulas: &[&str]) -> Aggregates {
        Aggregates::new(formulas.iter().map(|text| Formula::parse(text).unwrap()).collect())
    }

    /// Adds a row whose `x` is `value` and whose `w` is 2.5.
    fn add(of: &Aggregates, tallies: &mut Tallies, value: &Value) -> Result<()> {
        let fields = ["x", "w"].map(String::from);
        (value, "2.50").lend(|values| of.add(tallies, Row::new(&fields, values)))
    }

    fn tallies(of: &Aggregates, values: &[Value]) -> Tallies {
        let mut tallies = Tallies::new();
        values.iter().for_each(|value| add(of, &mut tallies, value).unwrap());
        tallies
    }

    fn result(formula: &str, values: serde_json::Value) -> String {
        let of = aggregates(&[formula]);
        let values = Vec::deserialize(values).unwrap();
        of.result(&tallies(&of, &values))[0].to_string()
    }

    #[test]
    fn each_function_gives_what_its_name_says() {
        let numbers = json!([3, null, "10", 1.5, 3.0, ""]);
        for (formula, expected) in [
            ("count", "6"),
            ("COUNT(*)", "6"),
            ("count(x)", "4"),
            ("count(x >= 3)", "3"),
            ("mean(x=3)", "0.5"),
            ("sum(x != 'a')", "4"),
            ("sum(x)", "17.5"),
            ("avg( x )", "4.375"),
            ("min(x)", "1.5"),
            ("max(x)", r#""10""#),
            ("distinct(x)", "3"),
            ("p0(x)", "1.5"),
            ("median(x)", "3.0"),
            ("p75.1(x)", "10.0"),
            ("largest2(x)", r#"["10",3.0]"#),
            ("top2(x)", r#"[{"count":2,"value":3},{"count":1,"value":1.5}]"#),
            ("top1(x by w)", r#"[{"sum":5.00,"value":3}]"#),
            ("first(x)", "3"),
            ("last(x)", "3.0"),
            ("last2(x)", "[1.5,3.0]"),
            ("first(x by x DESC)", r#""10""#),
            ("first1(* by w, x)", r#"[{"w":"2.50","x":1.5}]"#),
        ] {
            assert_eq!(result(formula, numbers.clone()), expected, "{formula}");
        }
        assert_eq!(result("sum(x)", json!([0.1, 0.2])), "0.3");
        assert_eq!(result("sum(x)", json!([i64::MAX, 1])), "9223372036854775808");
        assert_eq!(result("mean(x)", json!([true, false, false, false])), "0.25");
        assert_eq!(result("count(x == \"a>b\")", json!(["a>b", "b"])), "1");
        for formula in ["sum(x)", "mean(x)", "min(x)", "p99(x)"] {
            assert_eq!(result(formula, json!([null])), "null");
        }
    }

    #[test]
    fn what_is_no_formula_is_refused() {
        for text in ["", "sum", "sum(x", "total(x)", "p101(x)", "top0(x)", "sum(x > y)", "top(x)"] {
            assert!(Formula::parse(text).is_err(), "{text}");
        }
        for text in ["first", "last0(x)", "first(x by a,)", "sum(*)"] {
            assert!(Formula::parse(text).is_err(), "{text}");
        }
        assert!(Formula::parse("count(x == 'a' || x == 'b')").is_err());
    }

    #[test]
    fn a_bad_value_is_rejected_and_changes_no_aggregate() {
        for formula in ["sum(x)", "p50(x)", "count(x > 1)", "top1(w by x)"] {
            let of = aggregates(&["count", formula]);
            let mut tallies = tallies(&of, &[2.into()]);
            let before = of.result(&tallies);
            for bad in ["many".into(), f64::NAN.into(), Value::List(Vec::new())] {
                assert_eq!(add(&of, &mut tallies, &bad).unwrap_err().kind(), ErrorKind::Reject);
            }
            assert_eq!(of.result(&tallies), before);
        }
    }

    #[test]
    fn no_result_depends_on_order_or_on_what_was_merged() {
        let all = "count sum(x) mean(x) min(x) max(x) distinct(x) approx_distinct(x) p90(x) \
                   top3(x) largest4(x)";
        let picks = ["first(x by x)", "last3(x by w)", "last(* by w desc, x)"];
        let of = aggregates(&all.split(' ').chain(picks).collect::<Vec<_>>());
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut value = |_| match (random.u8(..7), random.i64(-3..3)) {
                (0, n) => Value::Int(n),
                (1, n) => Value::Float(-(n as f64)),
                (2, n) => Value::Float(0.1 * 1e9f64.powi(n as i32 * 5)),
                (3, n) => Value::Decimal(format!("{n}.00").parse().unwrap()),
                (4, n) => Value::String(format!("{n}.0")),
                (5, n) => Value::String(n.to_string()),
                _ => Value::Null,
            };
            let mut values: Vec<_> = (0..20).map(&mut value).collect();
            let expected = Value::List(of.result(&tallies(&of, &values))).to_string();
            random.shuffle(&mut values);
            let mut merged = Tallies::new();
            for part in values.chunks(random.usize(1..8)) {
                let stored = Value::from_serde(&tallies(&of, part)).unwrap();
                of.merge(&mut merged, &stored.to_serde().unwrap());
            }
            assert_eq!(Value::List(of.result(&merged)).to_string(), expected, "seed {seed}");
        }
    }

    #[test]
    fn every_aggregate_reads_text_by_the_one_rule() {
        let times = json!(["2026-03-25T13:00:00+02:00", "2026-03-25T12:00:00Z", "N/A"]);
        for (formula, values, expected) in [
            ("max(x)", json!(["9,000.00", "10,000.00"]), r#""10,000.00""#),
            ("sum(x)", json!(["9,000.00", "1,000,000"]), "1009000.00"),
            ("max(x)", json!(["5", "N/A", "7"]), r#""7""#),
            ("min(x)", json!(["5", "-", "7"]), r#""5""#),
            ("largest3(x)", json!([5, "N/A", 7]), "[7,5]"),
            ("max(x)", json!(["ann", "bob"]), r#""bob""#),
            ("max(x)", times, r#""2026-03-25T12:00:00Z""#),
            ("distinct(x)", json!([1, "1", 1.0, "01", "1.0", "", null]), "2"),
            ("approx_distinct(x)", json!([1, "1", 1.0, "01", "1.0", "", null]), "2"),
            ("top1(x)", json!(["1", 1, "a"]), r#"[{"count":2,"value":1}]"#),
            ("top1(x)", json!(["1", "1", "a"]), r#"[{"count":2,"value":"1"}]"#),
            ("count(x)", json!(["true", "false", "FALSE", "no", "F"]), "2"),
            ("mean(x)", json!(["true", "false"]), "0.5"),
            ("count(x == true)", json!(["TRUE", "yes", true, "false"]), "3"),
            ("count(x == 500)", json!(["500", 500.0, "N/A", ""]), "2"),
            ("count(x == '007')", json!(["007", "7"]), "1"),
            ("count(x == '')", json!(["", null, "a"]), "2"),
            ("mean(x != null)", json!(["", "a"]), "0.5"),
            ("median(x)", json!(["1234.56", 1234.57, "1234.58"]), "1234.57"),
            ("p100(x)", json!([1, 9007199254740993_i64]), "9007199254740993"),
        ] {
            assert_eq!(result(formula, values), expected, "{formula}");
        }
        assert!(add(&aggregates(&["count(x)"]), &mut Tallies::new(), &"NO".into()).is_err());
        for formula in ["max(x)", "largest2(x)", "sum(x)", "count(x == 1234)"] {
            let added = add(&aggregates(&[formula]), &mut Tallies::new(), &"1,234".into());
            assert!(added.unwrap_err().to_string().contains("`types`"), "{formula}");
        }
    }

    #[test]
    fn a_word_among_numbers_or_times_is_an_error_in_any_order() {
        for formula in ["max(x)", "min(x)", "largest2(x)"] {
            for values in [["5", "timeout", "7", "9"], ["2026-03-25", "pending", "A1", "A2"]] {
                let of = aggregates(&[formula]);
                let mut values = values.map(Value::from);
                for seed in 0..20 {
                    fastrand::Rng::with_seed(seed).shuffle(&mut values);
                    let mut merged = tallies(&of, &values[..1]);
                    of.merge(&mut merged, &tallies(&of, &values[1..]));
                    assert_eq!(of.result(&merged), [Value::Null], "{formula} {values:?}");
                    assert!(of.check(&merged).unwrap_err().to_string().contains("`types`"));
                }
            }
        }
    }

    #[test]
    fn an_extreme_leaves_out_only_the_markers_of_a_missing_value() {
        let times = ["2026-03-28", "2026-03-27 10:00:00", "2026-03-27T09:00:00Z"];
        for (is_declared_text, ranked, markers) in [
            (false, ["Zeta", "B2", "Acme"], &["N/A", "null"][..]),
            (false, ["ff01", "a0b1", "1e05"], &[]),
            (false, times, &["-"]),
            (true, ["Zeta", "N/A", "3M"], &[]),
            (true, ["9", "42", "100"], &[]),
        ] {
            let formulas =
                ["max(x)", "min(x)", "largest9(x)"].map(|it| Formula::parse(it).unwrap());
            let of = Aggregates::new(formulas.map(|it| Formula { is_declared_text, ..it }).into());
            let ranked = ranked.map(Value::from);
            let expected = [ranked[0].clone(), ranked[2].clone(), Value::List(ranked.to_vec())];
            let markers = markers.iter().map(|&marker| marker.into());
            let mut values: Vec<Value> = markers.chain(ranked).collect();
            for seed in 0..10 {
                fastrand::Rng::with_seed(seed).shuffle(&mut values);
                let stored = Value::from_serde(&tallies(&of, &values[..2])).unwrap();
                let mut merged = stored.to_serde().unwrap();
                of.merge(&mut merged, &tallies(&of, &values[2..]));
                assert_eq!(of.result(&merged), expected, "seed {seed}");
            }
        }
        for text in ["USD 1500", "9:30", "3/5/26", "512B", "9d", "3M"] {
            let added = add(&aggregates(&["max(x)"]), &mut Tallies::new(), &text.into());
            assert!(added.unwrap_err().to_string().contains("the type `text`"), "{text}");
        }
    }

    #[test]
    fn a_percentile_of_many_panes_is_that_of_their_numbers() {
        let of = aggregates(&["p90(x)"]);
        let values: Vec<Value> = (0..12_000).map(|n| format!("{n}.25").into()).collect();
        let mut panes: Vec<_> = values[1..].chunks(500).map(|pane| tallies(&of, pane)).collect();
        let window = |panes: &[Tallies]| {
            let mut merged = Tallies::new();
            panes.iter().for_each(|pane| of.merge(&mut merged, pane));
            of.result(&merged)
        };
        assert_eq!(window(&panes[..2]), [Value::Float(900.25)]);
        assert_eq!(window(&panes), [Value::Float(10_800.0)]);
        // The histogram that a pane has kept since the last window learns of later numbers.
        (0..2000).for_each(|_| add(&of, &mut panes[0], &50_000.into()).unwrap());
        assert_eq!(window(&panes), [Value::Float(50_000.0)]);
    }

    #[test]
    fn counts_and_percentiles_are_as_exact_as_the_manual_says() {
        let of = aggregates(&["distinct(x)", "approx_distinct(x)", "p99(x)"]);
        for (count, p99, error) in
            [(10_000, 9907.0, 0.0), (10_001, 9910.0, 0.03), (20_000, 19_800.0, 0.03)]
        {
            let values: Vec<Value> = (8..count + 8).map(Value::Int).collect();
            let mut merged = tallies(&of, &values[..9000]);
            of.merge(&mut merged, &tallies(&of, &values[9000..]));
            let results = of.result(&merged);
            assert_eq!(results, of.result(&tallies(&of, &values)));
            assert_eq!([&results[0], &results[2]], [&Value::Int(count), &Value::Float(p99)]);
            let estimate: f64 = results[1].to_serde().unwrap();
            assert!((estimate / count as f64 - 1.0).abs() <= error, "{estimate} of {count}");
        }
        assert_eq!(result("p1(x)", json!([-0.012345, 0, 999.9])), "-0.012345");
    }

    #[test]
    fn an_aggregate_that_an_update_adds_is_null_in_the_windows_that_were_open() {
        let mut tallies = tallies(&aggregates(&["count", "sum(x)"]), &[4.into()]);
        let updated = aggregates(&["max(x)", "mean(x)"]);
        add(&updated, &mut tallies, &2.into()).unwrap();
        assert_eq!(updated.result(&tallies), [Value::Null, 3.0.into()]);
    }

    const STORED: [&str; 6] = ["count(x>1)", "sum(w)", "max(x)", "distinct(x)", "p5(x)", "top1(x)"];

    #[test]
    fn the_stored_form_never_changes() {
        assert_eq!(
            Value::from_serde(&tallies(&aggregates(&STORED), &[7.into()])).unwrap().to_string(),
            concat!(
                r#"[[2579175110,{"count":1}],[2655346572,{"sum":["2.50","decimal",1]}],"#,
                r#"[460590295,{"best":[7]}],[1111357321,{"distinct":{"earlier":[],"values":["Nw=="]}}],"#,
                r#"[1890766783,{"numbers":["7"]}],[1809134836,{"top":[[7,["1","int",1]]]}]]"#
            )
        );
    }

    #[test]
    fn the_stored_form_of_the_first_release_goes_on() {
        let stored = concat!(
            r#"[[2579175110,{"count":1}],[2655346572,{"sum":["2.50","decimal",1]}],"#,
            r#"[460590295,{"best":[7]}],[1111357321,{"distinct":[249783215589507837]}],"#,
            r#"[1890766783,{"buckets":{"400700":1}}],[1809134836,{"top":{"7":[7,["1","int",1]]}}]]"#
        );
        let of = aggregates(&STORED);
        let earlier: Tallies = serde_json::from_str::<Value>(stored).unwrap().to_serde().unwrap();
        let more = ["7".into(), 8.into()];
        let mut added = earlier.clone();
        more.iter().for_each(|value| add(&of, &mut added, value).unwrap());
        let mut merged = tallies(&of, &more);
        of.merge(&mut merged, &earlier);
        for tallies in [added, merged] {
            assert_eq!(
                Value::List(of.result(&tallies)).to_string(),
                r#"[3,7.50,8,2,7.0,[{"count":2,"value":7}]]"#
            );
        }
    }
}
