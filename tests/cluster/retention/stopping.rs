//! What a kill and an interrupt do with records that no spout will send again.

use std::io::Write;
use std::process::Command;

use rustix::process::Signal;

use super::{kill, last};
use crate::harness::{Cluster, Sandbox, client, free_address, wait_until};

fn posts_into(bolt: &str, address: &str) -> String {
    format!(
        "name: job\nconfig: {{ topology.checkpoint.interval.ms: 50 }}\n\
         spouts: [{{ id: in, kind: http, with: {{ listen: '{address}' }} }}]\n\
         bolts:\n  - {{ id: keep, input: in, {bolt} }}\n  \
         - {{ id: out, kind: file, input: keep, with: {{ path: $SANDBOX/out.jsonl }} }}\n"
    )
}

#[track_caller]
fn post(address: &str, lines: usize) {
    wait_until("the post is taken", || {
        let request = client(None).post(format!("http://{address}/")).body("line\n".repeat(lines));
        request.send().is_ok_and(|answer| answer.status() == 200)
    });
}

#[test]
fn a_submit_resumes_what_its_spouts_cannot_send_again_unless_it_is_fresh() {
    let cluster = Cluster::start(1);
    let address = free_address();
    let yaml = posts_into("kind: count, with: { by: [], every: 10ms }", &address);
    let submit = |yaml: &str, flags: &[&str]| {
        cluster.write("t.yaml", yaml);
        cluster.cli([&["submit", "t.yaml"], flags].concat())
    };
    let counts_to = |lines, count| {
        post(&address, lines);
        wait_until("the total is right", || last(&cluster, "count") == Some(count));
        kill(&cluster);
    };
    submit(&yaml, &[]).succeeds();
    counts_to(100, 100);
    let refusal = submit(&yaml.replace("keep", "tally"), &[]).fails(1, "`--drop-state keep`");
    assert!(refusal.contains("--fresh"), "{refusal}");
    submit(&yaml, &["--fresh", "--resume"]).fails(2, "--fresh");
    submit(&yaml, &[]).fails(0, "it resumes from checkpoint");
    counts_to(1, 101);
    submit(&yaml, &["--drop-state", "keep"]).fails(0, "is dropped");
    counts_to(2, 2);

    let yaml = cluster.read("t.yaml");
    assert_eq!(cluster.nodes[0].post("topology?fresh", "application/yaml", yaml).0, 200);
    counts_to(1, 1);
    let stateless = posts_into("kind: split", &address);
    submit(&stateless, &["--fresh"]).fails(0, "is deleted");
    kill(&cluster);
    submit(&stateless, &["--resume"]).fails(1, "there is no checkpoint");
}

#[test]
fn a_submit_starts_empty_where_its_spouts_read_everything_again() {
    let cluster = Cluster::start(1);
    let yaml = |count| {
        format!(
            "spouts: [{{ id: in, kind: generator, with: {{ count: {count} }} }}]\n\
             bolts:\n  - {{ id: count, kind: count, input: in, with: {{ by: [] }} }}\n  \
             - {{ id: out, kind: file, input: count, with: {{ path: $SANDBOX/out.jsonl }} }}\n"
        )
    };
    for count in [5, 3] {
        cluster.submit_yaml("job", &yaml(count));
        wait_until("the total is right", || last(&cluster, "count") == Some(count));
        kill(&cluster);
    }
}

#[test]
fn a_submit_says_that_it_appends_a_file_again_and_a_resume_does_not_append_it() {
    let cluster = Cluster::start(1);
    let yaml = "name: job\nspouts: [{ id: in, kind: file, with: { path: $SANDBOX/in.txt } }]\n\
        bolts: [{ id: out, kind: file, input: in, with: { path: $SANDBOX/out.jsonl } }]\n";
    cluster.write("t.yaml", yaml);
    for (input, flags, note, lines) in [
        ("a\n", &[][..], "submitted", "a"),
        ("a\n", &[], "a second time; --resume", "aa"),
        ("a\nb\n", &["--resume"], "it resumes", "aab"),
    ] {
        cluster.write("in.txt", input);
        cluster.cli([&["submit", "t.yaml"], flags].concat()).fails(0, note);
        wait_until("the line is acked", || cluster.acked("job") > 0);
        kill(&cluster);
        let written = cluster.json_lines("out.jsonl");
        assert_eq!(String::from_iter(written.iter().filter_map(|it| it["line"].as_str())), lines);
    }
}

#[test]
fn a_submit_of_a_job_with_no_state_reads_what_came_since_the_kill() {
    let cluster = Cluster::start(1);
    let yaml = "spouts: [{ id: in, kind: file, outputs: [n], with: \
        { path: $SANDBOX/in.log, format: jsonl, follow: true, start: latest } }]\n\
        bolts: [{ id: out, kind: file, input: in, with: { path: $SANDBOX/out.jsonl } }]\n";
    let path = cluster.write("in.log", "");
    let append = |n: i64| {
        let mut log = std::fs::File::options().append(true).create(true).open(&path).unwrap();
        log.write_all(format!("{{\"n\":{n}}}\n").as_bytes()).unwrap();
    };
    cluster.submit_yaml("job", yaml);
    wait_until("the spout follows the file", || {
        append(1);
        last(&cluster, "n").is_some()
    });
    kill(&cluster);
    append(2);
    std::fs::rename(&path, cluster.path("in.log.1")).unwrap();
    append(3);

    for yaml in [yaml, &yaml.replace(", start: latest", "")] {
        cluster.write("t.yaml", &yaml.replace(": in,", ": renamed,"));
        cluster.cli(["submit", "t.yaml", "--name", "job"]).fails(1, "`--drop-state in`");
    }
    cluster.submit_yaml("job", yaml);
    wait_until("both records are written", || {
        let lines = cluster.json_lines("out.jsonl");
        [2, 3].iter().all(|n| lines.iter().any(|line| line["n"] == *n))
    });
}

#[test]
fn a_submit_keeps_the_totals_of_files_that_have_left_a_pattern() {
    let cluster = Cluster::start(1);
    let yaml = "spouts: [{ id: in, kind: file, with: { path: $SANDBOX/inbox/*.txt } }]\n\
        bolts:\n  - { id: count, kind: count, input: in, with: { by: [] } }\n  \
        - { id: out, kind: file, input: count, with: { path: $SANDBOX/out.jsonl } }\n";
    for (name, lines, total) in [("first", 5, 5), ("second", 1, 6)] {
        let file = cluster.write(&format!("inbox/{name}.txt"), &format!("{name}\n").repeat(lines));
        cluster.submit_yaml("job", yaml);
        wait_until("the total is right", || last(&cluster, "count") == Some(total));
        kill(&cluster);
        std::fs::remove_file(file).unwrap();
    }
}

#[cfg(feature = "kafka")]
#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn an_open_window_outlives_a_kill_though_kafka_has_the_offsets() {
    let cluster = Cluster::start(1);
    let kafka = storm_servers::Kafka::shared();
    kafka.create_topic("kept", 1, &[]);
    let produce = |count, at: &str| {
        kafka.produce("kept", vec![(0, format!(r#"{{"at": "2026-01-01T{at}:00Z"}}"#)); count]);
    };
    let yaml = format!(
        "guarantee: exactly-once\n\
         spouts: [{{ id: in, kind: kafka, outputs: [at], with: {{ brokers: '{}', topics: kept, format: json }} }}]\n\
         bolts:\n  - {{ id: w, kind: window, input: in, with: {{ time: at, size: 1h, aggregates: {{ n: count }} }} }}\n  \
         - {{ id: out, kind: file, input: w, with: {{ path: $SANDBOX/out.jsonl }} }}\n",
        kafka.address()
    );
    produce(100, "00:30");
    cluster.submit_yaml("job", &yaml);
    wait_until("a checkpoint covers the records", || cluster.acked("job") == 100);
    kill(&cluster);
    cluster.submit_yaml("job", &yaml);
    produce(1, "00:40");
    produce(1, "01:10");
    wait_until("the window fires", || last(&cluster, "n").is_some());
    assert_eq!(last(&cluster, "n"), Some(101));
}

#[test]
fn an_interrupt_fires_the_windows_that_a_run_cannot_keep() {
    for window in ["size: 3000d", "gap: 1h", "count: 100"] {
        let sandbox = Sandbox::new();
        let address = free_address();
        let bolt = format!("kind: window, with: {{ {window}, aggregates: {{ n: count }} }}");
        sandbox.write("t.yaml", &posts_into(&bolt, &address));
        let interrupted = |flags: &[&str]| {
            let run = sandbox.spawn(sandbox.command().args(["run", "t.yaml"]).args(flags));
            post(&address, 3);
            run.signal(Signal::INT);
            run.finish().succeeds();
            last(&sandbox, "n")
        };
        assert_eq!(interrupted(&["--data-dir", "data"]), None, "{window}");
        assert_eq!(interrupted(&[]), Some(3), "{window}");
    }
}

#[test]
fn a_hangup_drains_a_run_unless_it_is_ignored() {
    for (disposition, total) in [("--default-signal=HUP", 3), ("--ignore-signal=HUP", 4)] {
        let sandbox = Sandbox::new();
        let address = free_address();
        let bolt = "kind: window, with: { count: 100, aggregates: { n: count } }";
        let file = sandbox.write("t.yaml", &posts_into(bolt, &address));
        let mut command = Command::new("env");
        command.arg(disposition).arg(sandbox.command().get_program()).arg("run").arg(file);
        let run = sandbox.spawn(command.current_dir(sandbox.path("")));
        post(&address, 3);
        run.signal(Signal::HUP);
        if total > 3 {
            post(&address, 1);
            run.signal(Signal::TERM);
        }
        run.finish().succeeds();
        assert_eq!(last(&sandbox, "n"), Some(total), "{disposition}");
    }
}
