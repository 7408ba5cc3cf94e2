use std::collections::HashMap;

use storm_connectors::{FileSpout, FileSpoutOptions};
use storm_runtime::Error;
use tempfile::NamedTempFile;

use super::*;

fn reading(bytes: &[u8], tasks: u32) -> (TopologyBuilder, NamedTempFile) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(file.path(), bytes).unwrap();
    let options = FileSpoutOptions::new(file.path());
    let mut topology = TopologyBuilder::new("lines");
    let spout = topology.spout("lines", move || FileSpout::new(options.clone()));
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
    // Each line says how often it fails. With one pending, later lines reuse earlier ones' ids.
    let (mut topology, _file) = reading(b"2 a\n0 b\n9 c\n2 d\n1 e\n", 1);
    topology.config("topology.max.retries", 2).config("topology.max.spout.pending", 1);
    let tries = Arc::new(Mutex::new(HashMap::<String, u8>::new()));
    let shared = tries.clone();
    let flaky = move |input: &Tuple<'_>| {
        let (line, mut tries) = (input.get::<&str>(0)?, shared.lock().unwrap());
        let tried = tries.entry(line.into()).or_default();
        *tried += 1;
        if *tried > line.as_bytes()[0] - b'0' { Ok(()) } else { Err(Error::retry("not yet")) }
    };
    topology.bolt("flaky", move || Each(flaky.clone())).shuffle_grouping("lines");
    let errors = watch(&mut topology, "errors", ("lines", "__errors"));
    topology.run().unwrap();

    let expected = [("2 a", 3), ("0 b", 1), ("9 c", 3), ("2 d", 3), ("1 e", 2)];
    assert_eq!(*tries.lock().unwrap(), expected.map(|(line, n)| (line.to_owned(), n)).into());
    let [error] = &errors()[..] else { panic!("{:?}", errors()) };
    assert!(
        error.starts_with(r#"[{"line":"9 c"},"line 3 of"#) && error.contains("not yet"),
        "{error}"
    );
}
