//! `apply`, `history`, `rollback`, savepoints, inactive restores and `state`.

#[cfg(feature = "kafka")]
mod kafka;
mod lookups;
mod rollbacks;
mod savepoints;

use std::collections::BTreeMap;
use std::io::Write;

use crate::harness::{Sandbox, wait_until};

/// Counts the lines of `in.txt` for which `WHEN` holds, and writes the totals to `OUT`.
const COUNT: &str = "\
name: job
guarantee: exactly-once
config: { topology.checkpoint.interval.ms: 100 }
spouts: [{ id: in, kind: file, with: { path: $SANDBOX/in.txt, follow: true } }]
bolts:
  - { id: keep, kind: filter, input: in, with: { when: \"WHEN\" } }
  - { id: count, kind: count, input: keep, parallelism: 2, with: { by: [line], every: 10ms } }
  - { id: out, kind: file, input: count, with: { path: OUT } }
";

/// A version that counts every line but `dropped`.
fn counting_all_but(dropped: &str, out: &str) -> String {
    COUNT.replace("WHEN", &format!("line != '{dropped}'")).replace("OUT", out)
}

fn feed(sandbox: &Sandbox, lines: &str) {
    let file = std::fs::File::options().create(true).append(true).open(sandbox.path("in.txt"));
    file.unwrap().write_all(format!("{}\n", lines.replace(' ', "\n")).as_bytes()).unwrap();
}

/// Waits until the last total of each line in `file` is as in `expected`, such as `a=1 b=2`.
#[track_caller]
fn expect_totals(sandbox: &Sandbox, file: &str, expected: &str) {
    wait_until(&format!("{file} has {expected}"), || {
        let rows = sandbox.json_lines(file);
        let totals: BTreeMap<_, _> =
            rows.iter().map(|row| (row["line"].as_str().unwrap(), &row["count"])).collect();
        let totals: Vec<_> = totals.iter().map(|(line, count)| format!("{line}={count}")).collect();
        sandbox.write("totals.log", &totals.join(" "));
        totals.join(" ") == expected
    });
}
