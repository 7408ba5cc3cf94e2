//! What the rest of a topology means for the way that its files are read.

use std::process::Command;

/// Runs a spout with these options on the file `e.in`, and returns the status and all the output.
fn run(input: &str, with: &str, bolts: &str) -> (Option<i32>, String) {
    let folder = tempfile::tempdir().unwrap();
    let spout = format!("{{ id: s, kind: file, with: {{ {with} }}, outputs: [at] }}");
    let topology = format!("name: t\nspouts: [{spout}]\nbolts: [{bolts}]");
    std::fs::write(folder.path().join("t.yaml"), topology).unwrap();
    std::fs::write(folder.path().join("e.in"), input).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_storm-node"));
    command.args(["run", "t.yaml"]).current_dir(&folder).env("TMPDIR", folder.path());
    let output = command.output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// A daily window behind a filter, with its sink.
fn days(id: &str, more: &str) -> String {
    format!(
        "{{ id: {id}f, kind: filter, input: s, with: {{ when: 'true' }} }}, \
         {{ id: {id}, kind: window, input: {id}f, \
            with: {{ time: at, size: 1d, aggregates: {{ n: count }}, {more} }} }}, \
         {{ id: {id}o, kind: stdout, input: {id} }}"
    )
}

#[test]
fn a_spout_may_not_read_its_own_sink() {
    let cases = [
        ("*", "path: out.jsonl", true),
        ("e.in", "path: ./e.in", true),
        ("**/*", "path: out, mode: parts", true),
        ("*.in", "path: out.jsonl", false),
        ("*.in", "path: out/more.in", false),
    ];
    for (path, sink, is_refused) in cases {
        let sink = format!("{{ id: o, kind: file, input: s, with: {{ {sink} }} }}");
        let (status, output) =
            run("{\"at\":1}\n", &format!("path: '{path}', format: jsonl"), &sink);
        assert_eq!(output.contains("would read what"), is_refused, "{output}");
        assert_eq!(status != Some(0), is_refused, "{output}");
    }
}

#[test]
fn numbers_that_all_spell_days_are_no_milliseconds() {
    let with = "path: e.in, format: jsonl";
    let dates = "{\"at\":20260325}\n{\"at\":20260326}\n";
    for input in [dates, "[{\"at\":20260325},\n{\"at\":20260326}]"] {
        let (status, output) = run(input, with, &days("w", ""));
        assert!(status == Some(1) && output.contains("notation"), "{output}");
    }
    let (status, output) =
        run(dates, &format!("{with}, notation: {{ dates: '%Y%m%d' }}"), &days("w", ""));
    assert!(status == Some(0) && output.contains("2026-03-27T00:00:00Z"), "{output}");
    let (status, output) = run(&format!("{dates}{{\"at\":20260332}}\n"), with, &days("w", ""));
    assert!(status == Some(0) && output.contains("\"n\":3"), "{output}");
}

#[test]
fn a_time_with_no_zone_is_in_that_of_its_window() {
    let with = "path: e.in, format: csv, types: { at: timestamp }";
    let local = days("w", "timezone: America/New_York");
    let in_utc = format!("{with}, notation: {{ timezone: UTC }}");
    let cases = [
        ("2026-03-25", with, 25),
        ("2026-03-25 01:00", with, 25),
        ("2026-03-25T01:00:00Z", with, 24),
        ("1774400400", with, 24),
        ("2026-03-25", &in_utc, 24),
    ];
    for (time, with, day) in cases {
        let (_, output) = run(&format!("at\n{time}\n"), with, &local);
        assert!(output.contains(&format!("start\":\"2026-03-{day}T04:00:00Z")), "{time}: {output}");
    }
    let both = format!("{local}, {}", days("u", ""));
    let (status, output) = run("at\n2026-03-25\n", with, &both);
    assert!(status == Some(1) && output.contains("notation: { timezone"), "{output}");
    assert_eq!(run("at\n2026-03-25T01:00:00Z\n", with, &both).0, Some(0));
}
