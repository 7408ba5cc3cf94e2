//! The access log example on a cluster, and what its connectors do under `run` and `validate`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};

use serde_json::{Value, json};

use crate::harness::{Cluster, PATIENCE, Sandbox, free_address, wait_until};

const EXAMPLE: &str = include_str!("../../examples/access-log/topology.yaml");

/// Gives its URL, and the body of each request that it takes. It turns the first post down.
fn webhook() -> (String, Receiver<Value>) {
    let (listener, (sender, bodies)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}/hook", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (index, stream) in listener.incoming().flatten().enumerate() {
            let mut stream = BufReader::new(stream);
            let mut head = String::new();
            let mut body = String::new();
            while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).is_ok_and(|it| it > 0)
            {
            }
            let length =
                head.lines().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
            let _ = stream.by_ref().take(length.unwrap_or(0)).read_to_string(&mut body);
            let status = if index == 0 { 503 } else { 200 };
            let _ = write!(stream.get_mut(), "HTTP/1.1 {status} x\r\nconnection: close\r\n\r\n");
            if let (200, Ok(body)) = (status, body.parse()) {
                let _ = sender.send(body);
            }
        }
    });
    (url, bodies)
}

#[test]
fn the_access_log_example_fires_and_resolves_through_rotations_and_a_crash() {
    let (cluster, (url, alerts)) = (Cluster::start(3), webhook());
    let yaml = EXAMPLE.replace("/var/log/nginx", "$SANDBOX").replace("${secret:ALERT_URL}", &url);
    cluster.submit_yaml("access-log", &format!("{yaml}config: {{ topology.workers: 2 }}"));
    let [log, first, second] =
        ["", ".1", ".2"].map(|suffix| cluster.path(&format!("access.log{suffix}")));
    let serve = |minute: u32, requests: usize, status: u32| {
        let line = |n| {
            let time = format!("25/Mar/2026:14:{minute:02}:30 +0000");
            format!("10.0.0.1 - - [{time}] \"GET /{n} HTTP/1.1\" {status} 12 \"-\" \"curl\"\n")
        };
        let mut file = File::options().append(true).create(true).open(&log).unwrap();
        file.write_all((0..requests).map(line).collect::<String>().as_bytes()).unwrap();
    };
    cluster.wait_for_status("access-log", "does not exist");
    wait_until("a checkpoint records the start", || {
        cluster.topology("access-log")["checkpoints"]["latest"].is_object()
    });

    // Exactly 5% is not past it. The next minute passes it only with the lines of all three files.
    serve(0, 95, 200);
    serve(0, 5, 500);
    serve(1, 2, 502);
    wait_until("the first file is read", || cluster.acked("access-log") >= 102);
    serve(1, 94, 200);
    fs::rename(&log, &first).unwrap();
    serve(1, 2, 503);
    wait_until("the second file is read", || cluster.acked("access-log") >= 198);
    fs::rename(&first, &second).unwrap();
    fs::copy(&log, &first).unwrap();
    File::create(&log).unwrap();
    serve(1, 2, 500);
    serve(2, 10, 500);
    let firing = json!({
        "alert": "firing", "requests": 100, "share": 0.06,
        "window_start": "2026-03-25T14:01:00Z", "window_end": "2026-03-25T14:02:00Z",
    });
    assert_eq!(alerts.recv_timeout(PATIENCE).unwrap(), firing);

    cluster.wait_for_workers(2).iter().for_each(|worker| worker.kill());
    serve(3, 50, 200);
    fs::rename(&second, cluster.path("access.log.3")).unwrap();
    fs::rename(&first, &second).unwrap();
    fs::rename(&log, &first).unwrap();
    serve(4, 1, 200);
    // An alert that no checkpoint had covered is sent again.
    let mut later = std::iter::repeat_with(|| alerts.recv_timeout(PATIENCE).unwrap());
    let resolved = later.find(|alert| alert["alert"] != "firing").unwrap();
    assert_eq!(resolved["alert"], "resolved");
    assert_eq!(resolved["window_start"], "2026-03-25T14:03:00Z");
}

#[test]
fn run_reads_standard_input() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "t.yaml",
        "name: piped
spouts: [{ id: in, kind: file, with: { path: '-', format: csv, types: { price: decimal } }, outputs: [price] }]
bolts:
  - { id: dear, kind: filter, input: in, with: { when: price > 1 } }
  - { id: gross, kind: map, input: dear, with: { set: { gross: 'round(price * 1.19, 2)' } } }
  - { id: out, kind: stdout, input: gross }",
    );
    let (input, mut pipe) = std::io::pipe().unwrap();
    let run = sandbox.spawn(sandbox.command().args(["run", "t.yaml"]).stdin(input));
    pipe.write_all(b"Item;Price\r\ntea;2,50\r\n").unwrap();
    wait_until("a row is printed before the input ends", || !run.stdout().is_empty());
    pipe.write_all(b"gum;0,50\r\njam;4").unwrap();
    drop(pipe);
    assert_eq!(
        run.finish().succeeds(),
        "{\"price\":2.50,\"gross\":2.98}\n{\"price\":4,\"gross\":4.76}\n"
    );
}

#[test]
fn validate_tries_each_connection_only_when_asked_and_shows_no_secret() {
    let (sandbox, (url, _)) = (Sandbox::new(), webhook());
    sandbox.write("t.yaml", &EXAMPLE.replace("/var/log/nginx", "$SANDBOX"));
    let connect = |url: &str| {
        let mut command = sandbox.command();
        command.args(["validate", "t.yaml", "--connect"]).env("STORM_SECRET_ALERT_URL", url);
        sandbox.spawn(&mut command).finish()
    };
    sandbox.cli(["validate", "t.yaml"]).succeeds();
    let failed = connect(&format!("http://ann:hunter1@{}/hunter2", free_address()));
    let said = failed.stdout.clone();
    assert!(
        said.contains("log: failed: cannot read") && said.contains("page: failed: cannot reach"),
        "{said}"
    );
    assert!(!(said + &failed.fails(1, "")).contains("hunter"));

    sandbox.write("access.log", "");
    let turned_down = connect(&url);
    assert!(turned_down.stdout.contains("answered 503"), "{}", turned_down.stdout);
    let said = connect(&url).succeeds();
    assert!(said.contains("log: ok") && said.contains("page: ok"), "{said}");
}
