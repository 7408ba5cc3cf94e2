//! Judges a history. Pure, so each rule is tested on a history that breaks it.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::history::{Attempt, Change, Entry, History, Listed, Outcome, Read, Write};

#[derive(Debug, Clone, PartialEq)]
pub enum Violation {
    /// One of its halves, or both, never reached the sink.
    RecordLost(u64),
    AckedBeforeDelivery(Attempt),
    /// A line that a run without faults commits to this sink is not there.
    OutputMissing(&'static str, String),
    /// A line is there that such a run does not commit, or commits less often.
    OutputSurplus(&'static str, String),
    /// A read lacked a change that had been confirmed, or shown, before the read began.
    WriteLost(Change, Sighting),
    /// A read showed a change that had been refused, or not asked for yet.
    WriteInvented(Change, Sighting),
    NodesDisagree(String, String),
    ProcessLeft(String),
    Crashed(String),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Sighting {
    name: String,
    node: String,
    at: Duration,
    writes: Vec<Write>,
}

pub fn check(history: &History) -> Vec<Violation> {
    let mut found = match &history.committed {
        Some(committed) => super::exact::check(history.records, committed),
        None => check_records(history.records, &history.audit),
    };
    let mut by_name = BTreeMap::<&str, Vec<&Write>>::new();
    for name in history.reads.iter().flat_map(|read| read.listed.keys()) {
        by_name.entry(name).or_default();
    }
    history.writes.iter().for_each(|write| by_name.entry(&write.name).or_default().push(write));
    let names = by_name.iter();
    found.extend(names.filter_map(|(name, writes)| check_name(name, writes, &history.reads)));

    let pairs = history.views.iter().zip(history.views.iter().skip(1));
    let differing = pairs.filter(|(one, other)| one.1 != other.1);
    let show = |(node, view)| format!("{node}: {view}");
    found.extend(differing.map(|(one, other)| Violation::NodesDisagree(show(one), show(other))));
    found.extend(history.leftovers.iter().cloned().map(Violation::ProcessLeft));
    found.extend(history.crashes.iter().cloned().map(Violation::Crashed));
    found
}

fn check_records(records: u64, audit: &[Entry]) -> Vec<Violation> {
    let mut found = Vec::new();
    let mut attempts = HashMap::<Attempt, [bool; 2]>::new();
    let mut halves = vec![[false; 2]; records as usize];
    for entry in audit {
        match *entry {
            Entry::Delivered(attempt, half) => {
                attempts.entry(attempt).or_default()[half] = true;
                if let Some(record) = halves.get_mut(attempt.record as usize) {
                    record[half] = true;
                }
            }
            Entry::Acked(attempt) if attempts.get(&attempt) != Some(&[true; 2]) => {
                found.push(Violation::AckedBeforeDelivery(attempt));
            }
            Entry::Acked(_) => {}
        }
    }
    let lost = (0..records).filter(|record| halves[*record as usize] != [true; 2]);
    lost.map(Violation::RecordLost).chain(found).collect()
}

/// A name is absent, then live, then killed (and absent again once its workers are gone). Reads
/// are linearizable if none shows a step before it may have been taken, or lacks one after it
/// must have been.
fn check_name(name: &str, writes: &[&Write], reads: &[Read]) -> Option<Violation> {
    let of = |change| writes.iter().filter(move |write| write.change == change);
    let may_be_from = |change| {
        let possible = of(change).filter(|write| write.outcome != Outcome::Refused);
        possible.map(|write| write.span.start).min().unwrap_or(Duration::MAX)
    };
    let must_be_from = |change, shows: &dyn Fn(&Read) -> bool| {
        let confirmed = of(change).filter(|write| write.outcome == Outcome::Confirmed);
        let shown = reads.iter().filter(|read| shows(read)).map(|read| read.span.end);
        confirmed.map(|write| write.span.end).chain(shown).min().unwrap_or(Duration::MAX)
    };
    let may_exist = may_be_from(Change::Submit);
    let may_be_killed = may_be_from(Change::Kill);
    let existed = must_be_from(Change::Submit, &|read| read.listed.contains_key(name));
    let was_killed = must_be_from(Change::Kill, &|read| match read.listed.get(name) {
        Some(listed) => *listed == Listed::Killed,
        None => existed < read.span.start,
    });

    reads.iter().find_map(|read| {
        let start = read.span.start;
        let end = read.span.end;
        let seen = || Sighting {
            name: name.into(),
            node: read.node.clone(),
            at: start,
            writes: writes.iter().copied().cloned().collect(),
        };
        Some(match read.listed.get(name) {
            Some(_) if end < may_exist => Violation::WriteInvented(Change::Submit, seen()),
            Some(Listed::Killed) if end < may_be_killed => {
                Violation::WriteInvented(Change::Kill, seen())
            }
            Some(Listed::Live) if was_killed < start => Violation::WriteLost(Change::Kill, seen()),
            None if existed < start && end < may_be_killed => {
                Violation::WriteLost(Change::Submit, seen())
            }
            _ => return None,
        })
    })
}

#[cfg(test)]
mod tests {
    use super::super::history::{Span, parse_audit};
    use super::*;

    fn records(records: u64, audit: &str) -> Vec<Violation> {
        check(&History { records, audit: parse_audit(audit), ..History::default() })
    }

    #[test]
    fn a_record_needs_both_halves_and_an_ack_needs_those_of_its_own_attempt() {
        let delivered = "delivered 0 7 0;\ndeliv\ndelivered 0 7 1;\n";
        assert_eq!(records(1, &format!("{delivered}acked 0 7;")), []);
        assert_eq!(records(2, &format!("{delivered}delivered 1 8 0;")), [Violation::RecordLost(1)]);
        let early = |ticket| [Violation::AckedBeforeDelivery(Attempt { record: 0, ticket })];
        assert_eq!(records(1, &format!("acked 0 7;\n{delivered}")), early(7));
        assert_eq!(records(1, &format!("{delivered}delivered 0 8 1;\nacked 0 8;")), early(8));
    }

    /// Steps that follow one another. A `submit` or `kill` is confirmed unless `!` (refused) or `?`
    /// (unknown) follows it. `absent`, `live` and `killed` are reads.
    fn story(steps: &str) -> String {
        let mut history = History::default();
        for (at, step) in (0..).zip(steps.split(' ')) {
            let start = Duration::from_secs(2 * at);
            let span = Span { start, end: start + Duration::from_secs(1) };
            let outcome = match step.chars().last() {
                Some('!') => Outcome::Refused,
                Some('?') => Outcome::Unknown,
                _ => Outcome::Confirmed,
            };
            let write =
                |change| Write { name: "job".into(), change, outcome, told: "".into(), span };
            let read = |listed: Option<Listed>| Read {
                node: "a".into(),
                listed: listed.map(|listed| ("job".into(), listed)).into_iter().collect(),
                span,
            };
            match step.trim_end_matches(['!', '?']) {
                "submit" => history.writes.push(write(Change::Submit)),
                "kill" => history.writes.push(write(Change::Kill)),
                "absent" => history.reads.push(read(None)),
                "killed" => history.reads.push(read(Some(Listed::Killed))),
                _ => history.reads.push(read(Some(Listed::Live))),
            }
        }
        match &check(&history)[..] {
            [] => "sound".into(),
            [Violation::WriteLost(change, _)] => format!("{change:?} lost"),
            [Violation::WriteInvented(change, _)] => format!("{change:?} invented"),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn reads_show_every_confirmed_write_and_no_refused_one() {
        for (steps, verdict) in [
            ("absent submit live kill killed absent", "sound"),
            ("submit? absent live kill? live absent", "sound"),
            ("submit? kill! absent live", "sound"),
            ("submit absent", "Submit lost"),
            ("submit? live absent", "Submit lost"),
            ("submit kill! absent", "Submit lost"),
            ("submit kill live", "Kill lost"),
            ("submit kill? killed live", "Kill lost"),
            ("submit kill? absent live", "Kill lost"),
            ("submit! live", "Submit invented"),
            ("live submit", "Submit invented"),
            ("live", "Submit invented"),
            ("submit kill! killed", "Kill invented"),
        ] {
            assert_eq!(story(steps), verdict, "{steps}");
        }
    }

    #[test]
    fn a_differing_view_a_leftover_process_and_a_crash_are_violations() {
        let history = History {
            views: [("a", 1), ("b", 1), ("c", 2)].map(|(at, view)| (at.into(), view.into())).into(),
            leftovers: vec!["sleep".into()],
            crashes: vec!["node1".into()],
            ..History::default()
        };
        let expected = [
            Violation::NodesDisagree("b: 1".into(), "c: 2".into()),
            Violation::ProcessLeft("sleep".into()),
            Violation::Crashed("node1".into()),
        ];
        assert_eq!(check(&history), expected);
    }
}
