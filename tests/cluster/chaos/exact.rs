//! Judges what the exactly-once workload committed, against what its records must give.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::check::Violation;

/// The lines of the published parts of each sink.
#[derive(Debug, Default, Clone)]
pub struct Committed {
    pub copies: Vec<String>,
    pub totals: Vec<String>,
    pub windows: Vec<String>,
    pub late: Vec<String>,
}

impl Committed {
    pub fn read(root: &Path) -> Self {
        let lines = |sink| {
            let paths = root.join(sink).read_dir().unwrap().map(|entry| entry.unwrap().path());
            let parts = paths.filter(|path| path.extension().is_some_and(|it| it == "jsonl"));
            let text: String = parts.map(|part| std::fs::read_to_string(part).unwrap()).collect();
            text.lines().map(String::from).collect()
        };
        let [copies, totals, windows, late] = ["copies", "totals", "windows", "late"].map(lines);
        Self { copies, totals, windows, late }
    }

    /// Whether as much has been published as is due, right or wrong.
    pub fn is_all_there(&self, records: u64) -> bool {
        let due = faultless(records);
        self.copies.len() >= due.copies.len() && self.windows.len() >= due.windows.len()
    }
}

/// What a run without faults commits. Of the totals, only the last of each key is certain.
fn faultless(records: u64) -> Committed {
    let decimal = |cents: u64| format!("{}.{:02}", cents / 100, cents % 100);
    let time = |second: i64| jiff::Timestamp::from_second(second).unwrap();
    let mut all = Committed::default();
    let mut totals = BTreeMap::new();
    let mut windows = BTreeMap::new();
    for record in 0..records {
        let key = if record % 10 == 0 { format!("cold-{}", record % 170) } else { "hot".into() };
        let cents = record % 7 * 100 + record % 100;
        let second = record as i64 / 1000;
        let amount = decimal(cents);
        all.copies.push(format!(
            r#"{{"record":{record},"key":"{key}","amount":{amount},"at":{record}}}"#
        ));
        for start in [second - 1, second] {
            let (count, sum) = windows.entry((key.clone(), start)).or_insert((0, 0));
            (*count, *sum) = (*count + 1, *sum + cents);
        }
        *totals.entry(key).or_insert(0) += 1;
    }
    all.totals
        .extend(totals.iter().map(|(key, count)| format!(r#"{{"key":"{key}","count":{count}}}"#)));
    all.windows.extend(windows.iter().map(|((key, start), (count, sum))| {
        let bounds =
            format!(r#""window_start":"{}","window_end":"{}""#, time(*start), time(start + 2));
        format!(r#"{{"key":"{key}",{bounds},"records":{count},"sum":{}}}"#, decimal(*sum))
    }));
    all
}

/// The lines that give the greatest total of their key.
fn greatest(totals: &[String]) -> Vec<String> {
    let mut lines = BTreeMap::<String, BTreeMap<Option<u64>, Vec<String>>>::new();
    for line in totals {
        let total: Value = serde_json::from_str(line).unwrap_or_default();
        let of_key = lines.entry(total["key"].to_string()).or_default();
        of_key.entry(total["count"].as_u64()).or_default().push(line.clone());
    }
    lines.into_values().filter_map(|counts| counts.into_values().next_back()).flatten().collect()
}

pub fn check(records: u64, committed: &Committed) -> Vec<Violation> {
    let due = faultless(records);
    let mut found = Vec::new();
    for (sink, due, shown) in [
        ("late", &due.late, &committed.late),
        ("totals", &due.totals, &greatest(&committed.totals)),
        ("windows", &due.windows, &committed.windows),
        ("copies", &due.copies, &committed.copies),
    ] {
        let mut surplus = BTreeMap::<&str, i64>::new();
        shown.iter().for_each(|line| *surplus.entry(line).or_default() += 1);
        due.iter().for_each(|line| *surplus.entry(line).or_default() -= 1);
        found.extend(surplus.into_iter().filter_map(|(line, surplus)| match surplus {
            0 => None,
            ..0 => Some(Violation::OutputMissing(sink, line.into())),
            _ => Some(Violation::OutputSurplus(sink, line.into())),
        }));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(spoil: impl Fn(&mut Committed)) -> Vec<String> {
        let mut committed = faultless(1500);
        spoil(&mut committed);
        let name = |violation| match violation {
            Violation::OutputMissing(sink, _) => format!("{sink} missing"),
            Violation::OutputSurplus(sink, _) => format!("{sink} surplus"),
            other => panic!("{other:?}"),
        };
        check(1500, &committed).into_iter().map(name).collect()
    }

    #[test]
    fn a_lost_repeated_or_wrong_line_is_a_violation_and_an_earlier_total_is_not() {
        let total = |count| format!(r#"{{"key":"hot","count":{count}}}"#);
        assert_eq!(verdict(|all| all.totals.push(total(1349))), [""; 0]);
        assert_eq!(verdict(|all| all.totals.push(total(1350))), ["totals surplus"]);
        assert_eq!(
            verdict(|all| all.totals.push(total(1351))),
            ["totals missing", "totals surplus"]
        );
        assert_eq!(verdict(|all| drop(all.copies.pop())), ["copies missing"]);
        assert_eq!(verdict(|all| all.copies.push(all.copies[7].clone())), ["copies surplus"]);
        assert_eq!(verdict(|all| drop(all.windows.pop())), ["windows missing"]);
        assert_eq!(verdict(|all| all.windows.push(all.windows[0].clone())), ["windows surplus"]);
        assert_eq!(verdict(|all| all.late.push("{}".into())), ["late surplus"]);
    }
}
