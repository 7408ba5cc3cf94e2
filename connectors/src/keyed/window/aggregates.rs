//! Several formulas as one [`Aggregate`].

use smallvec::SmallVec;
use storm_runtime::window::Aggregate;
use storm_runtime::{Result, Row, Value};

use super::formula::Formula;
use super::tally::{Tally, Term};

/// Each formula with its tag.
pub struct Aggregates(Vec<(u32, Formula)>);

/// The tags let an update add, remove and rename aggregates under open windows.
type Tallies = Vec<(u32, Tally)>;

impl Aggregates {
    pub fn new(formulas: Vec<Formula>) -> Self {
        Self(formulas.into_iter().map(|formula| (formula.tag(), formula)).collect())
    }

    /// Gives `tallies` one for each formula, in their order.
    #[inline]
    fn align(&self, tallies: &mut Tallies) {
        if !tallies.iter().map(|it| it.0).eq(self.0.iter().map(|it| it.0)) {
            let own = |(tag, formula): &(u32, Formula)| match tallies.is_empty() {
                true => (*tag, Tally::new(formula.function)),
                false => (*tag, find(tallies, *tag).clone()),
            };
            *tallies = self.0.iter().map(own).collect();
        }
    }
}

fn find(tallies: &Tallies, tag: u32) -> &Tally {
    tallies.iter().find(|it| it.0 == tag).map_or(&Tally::Unknown, |it| &it.1)
}

impl Aggregate for Aggregates {
    type State = Tallies;

    fn add(&self, tallies: &mut Tallies, row: Row<'_>) -> Result<()> {
        let mut terms = SmallVec::<[_; 8]>::new();
        for (_, formula) in &self.0 {
            terms.push(Term::read(formula, row)?);
        }
        self.align(tallies);
        for (((_, tally), (_, formula)), term) in tallies.iter_mut().zip(&self.0).zip(&terms) {
            tally.add(formula.function, term);
        }
        Ok(())
    }

    fn merge(&self, tallies: &mut Tallies, other: &Tallies) {
        if !other.is_empty() {
            self.align(tallies);
            for ((tag, tally), (_, formula)) in tallies.iter_mut().zip(&self.0) {
                tally.merge(formula.function, find(other, *tag));
            }
        }
    }

    fn result(&self, tallies: &Tallies) -> Vec<Value> {
        self.0.iter().map(|(tag, formula)| find(tallies, *tag).result(formula)).collect()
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
        let (of, values) = (aggregates(&[formula]), Vec::deserialize(values).unwrap());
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
        let all = "count sum(x) mean(x) min(x) max(x) distinct(x) p90(x) top3(x) largest4(x)";
        let of = aggregates(&all.split(' ').collect::<Vec<_>>());
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut value = |_| match (random.u8(..6), random.i64(-3..3)) {
                (0, n) => Value::Int(n),
                (1, n) => Value::Float(-(n as f64)),
                (2, n) => Value::Float(0.1 * 1e9f64.powi(n as i32 * 5)),
                (3, n) => Value::Decimal(format!("{n}.00").parse().unwrap()),
                (4, n) => Value::String(format!("{n}.0")),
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
    fn estimates_are_as_close_as_the_manual_says() {
        let of = aggregates(&["distinct(x)", "p99(x)"]);
        for (count, error) in [(10_000, 0.0), (30_000, 0.03)] {
            let values: Vec<Value> = (1..=count).map(Value::Int).collect();
            let (mut merged, count) = (tallies(&of, &values[..9000]), count as f64);
            of.merge(&mut merged, &tallies(&of, &values[9000..]));
            let [distinct, p99]: [f64; 2] = Value::List(of.result(&merged)).to_serde().unwrap();
            assert!((distinct / count - 1.0).abs() <= error, "{distinct} of {count}");
            assert!((p99 / (0.99 * count) - 1.0).abs() <= 0.005, "{p99} of {count}");
        }
        assert_eq!(result("p1(x)", json!([-0.012345, 0, 999.9])), "-0.0123");
    }

    #[test]
    fn an_aggregate_that_an_update_adds_is_null_in_the_windows_that_were_open() {
        let mut tallies = tallies(&aggregates(&["count", "sum(x)"]), &[4.into()]);
        let updated = aggregates(&["max(x)", "mean(x)"]);
        add(&updated, &mut tallies, &2.into()).unwrap();
        assert_eq!(updated.result(&tallies), [Value::Null, 3.0.into()]);
    }

    #[test]
    fn the_stored_form_never_changes() {
        let of = aggregates(&["count(x>1)", "sum(w)", "max(x)", "distinct(x)", "p5(x)", "top1(x)"]);
        assert_eq!(
            Value::from_serde(&tallies(&of, &[7.into()])).unwrap().to_string(),
            concat!(
                r#"[[2579175110,{"count":1}],[2655346572,{"sum":["2.50","decimal",1]}],"#,
                r#"[460590295,{"best":[7]}],[1111357321,{"distinct":[249783215589507837]}],"#,
                r#"[1890766783,{"buckets":{"400700":1}}],[1809134836,{"top":{"7":[7,["1","int",1]]}}]]"#
            )
        );
    }
}
