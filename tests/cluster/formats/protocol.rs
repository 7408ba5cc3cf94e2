//! A program outlives the release that built it, so nodes and workers of any two must get along.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use storm_topology::protocol::{Description, FromWorker, LAUNCH_ENV, Launch, LocalRun, ToWorker};

use super::{LATEST, RELEASES, text};
use crate::harness::{PATIENCE, Sandbox, free_address, wait_for};

/// `new` may only have more keys.
#[track_caller]
fn assert_covers(new: &Value, old: &Value, path: &str) {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => old
            .iter()
            .for_each(|(key, old)| assert_covers(&new[key], old, &format!("{path}.{key}"))),
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            new.iter().zip(old).for_each(|(new, old)| assert_covers(new, old, &format!("{path}[]")))
        }
        _ => assert_eq!(new, old, "{path}"),
    }
}

/// Each line is read without loss, and written again so that its own release can read it.
fn assert_survives<T: Serialize + DeserializeOwned>(release: &str, name: &str, at_least: usize) {
    let lines = text(release, name);
    assert!(lines.lines().count() >= at_least, "{name}");
    for line in lines.lines() {
        let read: T = serde_json::from_str(line).expect(line);
        let old: Value = serde_json::from_str(line).unwrap();
        assert_covers(&serde_json::to_value(read).unwrap(), &old, name);
    }
}

#[test]
fn every_message_of_each_release_is_still_read_and_written() {
    for release in RELEASES {
        assert_survives::<Description>(release, "description.json", 1);
        assert_survives::<LocalRun>(release, "run.json", 1);
        assert_survives::<Launch>(release, "launch.json", 1);
        assert_survives::<FromWorker>(release, "from-worker.jsonl", 7);
        assert_survives::<ToWorker>(release, "to-worker.jsonl", 7);
    }
}

fn launch(sandbox: &Sandbox, release: &str) -> Value {
    sandbox.write("launch.json", &text(release, "launch.json"));
    serde_json::from_str(&sandbox.read("launch.json")).unwrap()
}

fn worker(sandbox: &Sandbox, launch: &Value) -> crate::harness::Running {
    let file = sandbox.write("launch.json", &launch.to_string());
    sandbox.spawn(sandbox.command().arg("worker").env(LAUNCH_ENV, file))
}

#[test]
fn a_worker_obeys_a_node_of_each_release_and_passes_over_what_it_does_not_know() {
    for release in RELEASES {
        let sandbox = Sandbox::new();
        let node = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut launch = launch(&sandbox, release);
        (launch["listen"], launch["from_a_later_release"]) = (free_address().into(), true.into());
        let address = node.local_addr().unwrap().to_string();
        sandbox.write(launch["control_file"].as_str().unwrap(), &address);
        sandbox.write(launch["log_file"].as_str().unwrap(), "");
        let worker = worker(&sandbox, &launch);

        node.set_nonblocking(true).unwrap();
        let (mut socket, _) = wait_for("the worker calls", || node.accept().ok());
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut heard = (BufReader::new(socket.try_clone().unwrap()).lines())
            .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        let hello = heard.next().unwrap();
        assert_eq!(
            (&hello["type"], &hello["secret"]),
            (&"hello".into(), &launch["control_secret"])
        );

        let mut orders = launch["orders"].clone();
        orders["type"] = "orders".into();
        writeln!(socket, "{orders}\n{{\"type\":\"from_a_later_release\"}}").unwrap();
        assert!(heard.any(|message| message["type"] == "report"));
        let said = text(release, "to-worker.jsonl");
        writeln!(socket, "{}", said.lines().find(|it| it.contains(r#""stop""#)).unwrap()).unwrap();
        worker.finish().succeeds();
    }
}

#[test]
fn a_worker_refuses_a_launch_of_a_later_version() {
    let sandbox = Sandbox::new();
    let mut launch = launch(&sandbox, LATEST);
    (launch["version"], launch["layout"]) = (99.into(), "changed".into());
    worker(&sandbox, &launch).finish().fails(1, "has format 99");
}
