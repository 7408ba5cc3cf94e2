use std::collections::HashMap;
use std::io::Write;

use serde_json::json;
use storm_connectors::FileSpoutOptions;
use storm_runtime::Error;
use storm_runtime::testing::TopologyHarness;
use tempfile::NamedTempFile;

use super::*;

fn reading(bytes: &[u8], tasks: u32) -> (TopologyBuilder, NamedTempFile) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(file.path(), bytes).unwrap();
    let options = FileSpoutOptions::new(file.path());
    let mut topology = TopologyBuilder::new("lines");
    let spout = options.add_to(&mut topology, "lines").unwrap();
    spout.outputs(["line"]).parallelism(2).tasks(tasks);
    (topology, file)
}

#[test]
fn each_line_is_emitted_once_whatever_the_number_of_tasks() {
    let text: String = (0..20_000).map(|n| format!("line {n}\n")).collect();
    let expected = sorted(text.lines().map(|line| format!("[{line:?}]")).collect());
    for tasks in [1, 2, 5] {
        let (mut topology, _file) = reading(text.as_bytes(), tasks);
        let lines = watch(&mut topology, "seen", "lines");
        topology.run().unwrap();
        assert!(lines() == expected, "{tasks} tasks");
    }
}

#[test]
fn a_bad_line_is_rejected_with_its_position_and_the_rest_flow_on() {
    let bytes = [&b"one\ncaf\xe9\n"[..], &[b'x'; 5 << 20], b"\n\xef\xbb\xbftwo"].concat();
    let (mut topology, _file) = reading(&bytes, 2);
    let lines = watch(&mut topology, "seen", "lines");
    let errors = watch(&mut topology, "errors", ("lines", "__errors"));
    topology.run().unwrap();
    assert_eq!(lines(), [r#"["one"]"#, r#"["two"]"#]);
    let [undecodable, long] = &errors()[..] else { panic!("{:?}", errors()) };
    assert!(
        undecodable.contains("line 2 of") && undecodable.contains("not valid UTF-8 at column 4")
    );
    assert!(long.contains("line 3 of") && long.contains("longer than 4 MiB"));
}

#[test]
fn a_failed_line_is_replayed_until_its_retries_are_used_up() {
    // Each line says how often it fails.
    let (mut topology, _file) = reading(b"2 a\n0 b\n9 c\n2 d\n1 e\n", 1);
    topology.config("topology.max.retries", 2).config("topology.max.spout.pending", 1);
    let tries = Arc::new(Mutex::new(HashMap::<String, u8>::new()));
    let shared = tries.clone();
    let flaky = move |input: &Tuple<'_>| {
        let line = input.get::<&str>(0)?;
        let mut tries = shared.lock().unwrap();
        let tried = tries.entry(line.into()).or_default();
        *tried += 1;
        if *tried > line.as_bytes()[0] - b'0' { Ok(()) } else { Err(Error::retry("not yet")) }
    };
    topology.bolt("flaky", move || Each(flaky.clone())).shuffle_grouping("lines");
    let errors = watch(&mut topology, "errors", ("lines", "__errors"));
    topology.run().unwrap();

    // Its failures count only once another line has succeeded.
    assert!((3..10).contains(&tries.lock().unwrap().remove("9 c").unwrap()));
    let expected = [("2 a", 3), ("0 b", 1), ("2 d", 3), ("1 e", 2)];
    assert_eq!(*tries.lock().unwrap(), expected.map(|(line, n)| (line.to_owned(), n)).into());
    let [error] = &errors()[..] else { panic!("{:?}", errors()) };
    assert!(
        error.starts_with(r#"[{"line":"9 c"},"line 3 of"#) && error.contains("not yet"),
        "{error}"
    );
}

#[test]
fn a_pattern_reads_plain_and_gzipped_files_and_reports_those_it_cannot() {
    let folder = tempfile::Builder::new().prefix("a b").tempdir().unwrap();
    let write = |name: &str, bytes: &[u8]| std::fs::write(folder.path().join(name), bytes).unwrap();
    write("a.csv", b"id,amount\n1,2.50\n2,oops\n");
    write("b.csv.gz", &[gzip("Amount;ID\r\n3,50;3\r\n"), gzip("4,50;4\r\n")].concat());
    write("cut.csv.gz", &gzip("id,amount\n5,5\n")[..14]);
    write("other.csv", b"name\nx\n");
    write(".hidden.csv", b"id,amount\n9,9\n");
    let path = folder.path().join("*.csv*");
    let types = json!({ "id": "integer", "amount": "decimal" });
    let options: FileSpoutOptions = with(json!({ "path": path, "format": "csv", "types": types }));
    let mut topology = TopologyBuilder::new("tables");
    options.add_to(&mut topology, "in").unwrap().outputs(["id", "amount"]).parallelism(3);
    let rows = watch(&mut topology, "rows", "in");
    let errors = watch(&mut topology, "bad", ("in", "__errors"));
    topology.run().unwrap();
    assert_eq!(rows(), ["[1,2.50]", "[3,3.50]", "[4,4.50]"]);
    let [cut, other, row] = &errors()[..] else { panic!("{:?}", errors()) };
    assert!(cut.contains("cut.csv.gz after line 0"), "{cut}");
    assert!(other.contains("other.csv: its header, line 1"), "{other}");
    assert!(row.contains("line 3 of") && row.contains("a.csv: field"), "{row}");
}

#[test]
fn a_position_passes_only_acked_records_and_follows_its_file_through_a_rescale() {
    let folder = tempfile::tempdir().unwrap();
    for file in 0..6 {
        let text: String = (0..4).map(|row| format!("\"{file}\n\",{row}\n")).collect();
        let text = format!("Title\nfile,row\n{text}");
        let bytes = if file % 2 == 0 { gzip(&text) } else { text.into() };
        std::fs::write(folder.path().join(format!("{file}.csv")), bytes).unwrap();
    }
    let options =
        json!({ "path": folder.path().join("*"), "format": "csv", "types": { "row": "int" } });
    let job = |tasks, stuck_at: i64| {
        let mut topology = TopologyBuilder::new("t");
        let options = options.clone();
        let spout = with::<FileSpoutOptions>(options).add_to(&mut topology, "in").unwrap();
        spout.outputs(["file", "row"]).parallelism(tasks);
        topology.bolt("slow", move || Holding(stuck_at, Vec::new())).shuffle_grouping("in");
        topology
    };
    let rows = |harness: &mut TopologyHarness| {
        harness.settle();
        sorted(harness.drain("in").iter().map(|it| it.get::<i64>("row").unwrap()).collect())
    };
    let mut harness = TopologyHarness::new(job(1, 2));
    assert_eq!(rows(&mut harness).len(), 24);
    harness.replace(job(1, 2));
    // Positions move in a task's order of reading, so it has passed two rows of one file.
    assert_eq!(rows(&mut harness).len(), 22);
    harness.replace(job(5, -1));
    assert_eq!(rows(&mut harness).len(), 22);
    harness.replace(job(3, -1));
    assert_eq!(rows(&mut harness), [0; 0]);
}

#[test]
fn lines_keep_their_numbers_when_a_run_resumes_after_a_return() {
    // A long record takes the mark of resuming past the first chunk, so that the reader seeks.
    for length in [1, 100_000] {
        for (format, start, end) in
            [("lines", "", ""), ("csv", "", ""), ("jsonl", r#"{"a":""#, r#""}"#)]
        {
            for feed in ["", "\n"] {
                let mut file = NamedTempFile::new().unwrap();
                let options: FileSpoutOptions =
                    with(json!({ "path": file.path(), "format": format }));
                let job = || {
                    let mut topology = TopologyBuilder::new("t");
                    options.add_to(&mut topology, "in").unwrap().outputs(["a"]);
                    let errors = watch(&mut topology, "errors", ("in", "__errors"));
                    (topology, errors)
                };
                let long = "b".repeat(length);
                write!(file, "{start}a{end}\r{feed}{start}{long}{end}\r").unwrap();
                let mut harness = TopologyHarness::new(job().0);
                harness.settle();
                for line in [3, 5, 7] {
                    file.write_all(&[feed.as_bytes(), b"caf\xe9\r"].concat()).unwrap();
                    write!(file, "{feed}{start}{line}{end}\r").unwrap();
                    let (topology, errors) = job();
                    harness.replace(topology);
                    harness.settle();
                    let errors = errors();
                    let is_right =
                        matches!(&errors[..], [one] if one.contains(&format!("line {line} of")));
                    assert!(is_right, "{format} {feed:?} {length} {line}: {errors:?}");
                }
            }
        }
    }
}

/// Never acks one row of each file.
struct Holding(i64, Vec<storm_runtime::Held>);

impl Bolt for Holding {
    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        if input.get::<i64>("row")? == self.0 {
            self.1.push(out.hold());
        }
        Ok(())
    }
}
