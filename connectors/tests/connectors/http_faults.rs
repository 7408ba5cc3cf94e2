//! Whose fault the HTTP bolt takes each answer for, how it reads one, and who may share a port.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use serde_json::json;
use storm_connectors::internal::{HttpRequest, HttpSpout};
use storm_connectors::kind::{Kind, Place};
use storm_connectors::{HttpRequestOptions, HttpSpoutOptions};
use storm_runtime::testing::{BoltHarness, SpoutHarness, TopologyHarness, Verdict};
use storm_servers::{free_port, wait_until};

use super::*;
use crate::http::send_all;

/// Answers each request, on a thread of its own, with a status line's end, any headers, and a body.
/// `answer` gets the request's path without its slash, and its head. Gives the server's URL.
fn serve(answer: impl Fn(&str, &str) -> (&'static str, Vec<u8>) + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let answer = Arc::new(answer);
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let answer = answer.clone();
            std::thread::spawn(move || {
                let lines = BufReader::new(&stream).lines().map_while(|line| line.ok());
                let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
                let (start, body) = answer(&head.split(' ').nth(1)?[1..], &head);
                write!(stream, "HTTP/1.1 {start}\r\nconnection: close\r\n\r\n").ok()?;
                stream.write_all(&body).ok()
            });
        }
    });
    url
}

fn lookup(url: &str, mut options: serde_json::Value) -> BoltHarness {
    options["url"] = format!("{url}/{{value}}").into();
    BoltHarness::new(move || HttpRequest::new(with(options.clone()))).outputs(["value", "response"])
}

#[test]
fn an_answer_is_unpacked_and_read_by_its_type_and_charset() {
    let url = serve(|path, _| match path {
        "gzip" => {
            ("200 x\r\ncontent-encoding: GZIP\r\ncontent-type: application/JSON ;v=1", gzip("[1]"))
        }
        "latin" => ("200 x\r\ncontent-type: text/plain; charset=\"ISO-8859-1\"", vec![0xe9]),
        _ => ("200 x\r\ncontent-encoding: gzip", gzip(&" ".repeat(5 << 20))),
    });
    let long = "x".repeat(70_000);
    let emitted = send_all(&mut lookup(&url, json!({})), &["gzip", "latin", "bomb", &long]);
    assert_eq!(emitted[..2], [r#"["gzip",[1]]"#, r#"["latin","é"]"#]);
    assert!(emitted[2].contains("over 4 MiB") && emitted[3].contains("too long"));
}

#[test]
fn a_slow_answer_is_not_overtaken_and_may_outlast_the_message_timeout() {
    static HAS_ANSWERED_LATER: AtomicBool = AtomicBool::new(false);
    let url = serve(|path, _| {
        if path == "placed" {
            wait_until("the later request is answered", || HAS_ANSWERED_LATER.load(SeqCst));
            std::thread::sleep(Duration::from_millis(1500));
        }
        HAS_ANSWERED_LATER.store(true, SeqCst);
        ("200 x", Vec::new())
    });
    let mut bolt = lookup(&url, json!({})).config("topology.message.timeout.secs", 1);
    let emitted = send_all(&mut bolt, &["placed", "shipped"]);
    assert_eq!(emitted, [r#"["placed",""]"#, r#"["shipped",""]"#]);
    assert_eq!(bolt.errors(), [""; 0]);
}

#[test]
fn a_redirect_of_every_request_rejects_nothing() {
    let url = serve(|_, _| ("302 x\r\nlocation: /login", Vec::new()));
    let mut bolt = lookup(&url, json!({}));
    bolt.execute(("a",));
    bolt.run_until(|bolt| matches!(bolt.verdicts()[..], [Verdict::Failed(_)]));
    assert!(bolt.errors()[0].contains("redirects are not followed") && bolt.drain().is_empty());
}

#[test]
fn a_record_that_breaks_the_server_does_not_block_the_others() {
    let url = serve(|path, _| (if path == "bad" { "504 x" } else { "200 x" }, Vec::new()));
    let mut bolt = lookup(&url, json!({}));
    bolt.execute(("bad",));
    bolt.execute(("good",));
    bolt.run_until(|bolt| matches!(bolt.verdicts()[..], [Verdict::Failed(_), Verdict::Acked]));
}

#[test]
fn a_password_that_the_server_repeats_is_not_shown() {
    let url =
        serve(|_, head| ("400 x", format!("p@s {}", head.split_once("Basic").unwrap().1).into()));
    let mut bolt = lookup(&url.replace("//", "//someone:p%40s@"), json!({}));
    let rejected = send_all(&mut bolt, &["a"]).concat();
    assert!(rejected.contains("***  ***") && !rejected.contains("p@s"), "{rejected}");
}

#[test]
fn a_check_fails_at_a_proxy_that_wants_credentials() {
    let options = HttpRequestOptions::new(serve(|_, _| ("407 x", Vec::new())));
    let checked = options.connect(&Place { inputs: &[], outputs: None }, "".as_ref());
    assert!(checked.unwrap().unwrap_err().contains("407"));
}

#[test]
fn the_tasks_of_one_spout_share_a_port_with_nobody_else() {
    let options = HttpSpoutOptions::new(format!("127.0.0.1:{}", free_port()));
    let start = |id: &str| {
        let mut topology = TopologyBuilder::new("posts");
        options.add_to(&mut topology, id).unwrap().parallelism(2);
        let mut harness = TopologyHarness::new(topology);
        harness.settle();
        harness
    };
    let first = start("first");
    assert_eq!(first.errors("first"), [""; 0]);
    assert!(start("second").errors("second")[0].contains("another topology or spout listens"));
    let mut alone = SpoutHarness::new(move || HttpSpout::new(options.clone())).outputs(["line"]);
    alone.drain();
    assert!(alone.errors()[0].contains("cannot listen"));
}
