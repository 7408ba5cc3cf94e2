//! The HTTP spout, bolt and sink, over loopback sockets.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread::{self, JoinHandle};

use serde_json::json;
use storm_connectors::internal::{HttpRequest, HttpSpout, Webhook};
use storm_runtime::Error;
use storm_runtime::testing::{BoltHarness, SpoutHarness, Verdict};
use tokio::net::TcpSocket;

use super::*;

/// Answers one request on each connection, with each of `answers` in turn, and gives the requests.
/// An answer is a status line's end, any headers, an empty line and a body. An empty one hangs up.
fn serve(answers: &'static [&str]) -> (String, JoinHandle<Vec<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let answer = move |answer: &&str| {
        let mut stream = BufReader::new(listener.accept().unwrap().0);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert!(stream.read_line(&mut head).unwrap() > 0);
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let length = length.map_or(0, |length| length.parse().unwrap());
        stream.by_ref().take(length).read_to_string(&mut head).unwrap();
        if let Some((start, body)) = answer.split_once("\n\n") {
            let start = start.replace('\n', "\r\n");
            let whole = format!("HTTP/1.1 {start}\r\nconnection: close\r\n\r\n{body}");
            stream.get_mut().write_all(whole.as_bytes()).unwrap();
        }
        head
    };
    (url, thread::spawn(move || answers.iter().map(answer).collect()))
}

pub fn send_all(bolt: &mut BoltHarness, values: &[&str]) -> Vec<String> {
    values.iter().for_each(|value| drop(bolt.execute((value,))));
    bolt.run_until(|bolt| bolt.verdicts() == vec![Verdict::Acked; values.len()]);
    shown(bolt.drain())
}

#[test]
fn a_webhook_waits_out_failures_in_order_and_rejects_only_what_is_refused() {
    let answers = &[
        "",
        "503 x\n\n",
        "429 x\nretry-after: 0\n\n",
        "401 x\n\n",
        "200 x\n\n",
        "422 x\n\nno /hunter1",
        "204 x\n\n",
    ];
    let (url, server) = serve(answers);
    let options =
        json!({ "url": format!("{url}/hunter1"), "headers": { "Authorization": "hunter2" } });
    let mut hook = BoltHarness::new(move || Webhook::new(with(options.clone())));
    let [rejected] = &send_all(&mut hook, &["a", "b", "c"])[..] else { panic!() };
    assert!(rejected.starts_with(r#"[{"value":"b"},"#) && rejected.contains("422"), "{rejected}");
    assert!(rejected.contains("no /***"), "{rejected}");
    let requests = server.join().unwrap();
    let bodies = requests.iter().map(|request| request.rsplit('\n').next().unwrap());
    assert!(bodies.eq("aaaaabc".chars().map(|it| json!({ "value": it }).to_string())));
    assert!(
        requests[0].starts_with("POST /hunter1 ") && requests[0].contains("authorization: hunter2")
    );
    let errors = hook.errors().concat();
    assert!(
        errors.contains("401 Unauthorized: check the credentials") && !errors.contains("hunter"),
        "{errors}"
    );
}

#[test]
fn a_request_keeps_a_value_within_its_place_in_the_url_and_emits_the_answer() {
    let (url, server) = serve(&[
        "200 x\ncontent-type: application/json\n\n{\"p\":1.10}",
        "404 x\n\n",
        "200 x\n\nhi",
    ]);
    let options = json!({ "url": format!("{url}/users/{{value}}?v=1"), "concurrency": 1 });
    let bolt = BoltHarness::new(move || HttpRequest::new(with(options.clone())));
    let emitted = send_all(&mut bolt.outputs(["value", "response"]), &["a/é?x=#", "b", "c", ".."]);
    assert_eq!(emitted[..3], [r#"["a/é?x=#",{"p":1.10}]"#, r#"["b",null]"#, r#"["c","hi"]"#]);
    assert!(emitted[3].contains("would change the URL's path"));
    assert!(server.join().unwrap()[0].starts_with("GET /users/a%2F%C3%A9%3Fx%3D%23?v=1 "));
}

#[test]
fn a_server_that_never_answers_is_timed_out_and_gets_no_more_than_the_concurrency() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let options = json!({ "url": url, "timeout": "100ms", "concurrency": 2 });
    let mut hook = BoltHarness::new(move || Webhook::new(with(options.clone())));
    (0..5).for_each(|n| drop(hook.execute((n,))));
    hook.run_until(|hook| hook.errors().concat().contains("did not answer within 100ms"));
    let bodies = listener.incoming().filter_map(|stream| {
        let mut request = String::new();
        stream.unwrap().read_to_string(&mut request).ok()?;
        request.find('{').map(|at| request[at..].to_owned())
    });
    assert!(bodies.take(5).all(|body| body == r#"{"value":0}"# || body == r#"{"value":1}"#));
    assert_eq!(hook.verdicts(), vec![Verdict::Pending; 5]);
}

struct Ingest {
    spout: SpoutHarness,
    address: SocketAddr,
    /// Bound and not listening, which keeps the port from other tests.
    _claim: TcpSocket,
}

impl Ingest {
    fn new(mut options: serde_json::Value) -> Self {
        let _claim = TcpSocket::new_v4().unwrap();
        _claim.set_reuseaddr(true).unwrap();
        _claim.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = _claim.local_addr().unwrap();
        options["listen"] = address.to_string().into();
        let spout = SpoutHarness::new(move || HttpSpout::new(with(options.clone())));
        let spout = spout.outputs(["n"]).config("topology.max.retries", 1);
        let mut spout = spout.config("topology.max.spout.pending", 2);
        spout.drain();
        Self { spout, address, _claim }
    }

    /// As a client should, it sends the post again after a 429.
    fn post(&self, headers: &str, body: impl AsRef<[u8]>) -> JoinHandle<String> {
        self.send(headers, body, |answer| !answer.starts_with("HTTP/1.1 429"))
    }

    fn send(
        &self,
        headers: &str,
        body: impl AsRef<[u8]>,
        is_final: fn(&String) -> bool,
    ) -> JoinHandle<String> {
        let body = body.as_ref();
        let address = self.address;
        let length = if body.is_empty() {
            String::new()
        } else {
            format!("content-length: {}\r\n", body.len())
        };
        let head = format!("POST / HTTP/1.1\r\nconnection: close\r\n{headers}{length}\r\n");
        let request = [head.as_bytes(), body].concat();
        let ask = move || {
            let mut stream = TcpStream::connect(address).unwrap();
            stream.write_all(&request).unwrap();
            std::io::read_to_string(stream).unwrap()
        };
        thread::spawn(move || std::iter::repeat_with(ask).find(is_final).unwrap())
    }

    fn emitted(&mut self, count: usize) -> Vec<String> {
        let mut all = Vec::new();
        self.spout.run_until(|spout| {
            all.extend(shown(spout.drain()));
            all.len() >= count
        });
        all
    }
}

#[track_caller]
fn answers(post: JoinHandle<String>, status: u16, text: &str) {
    let answer = post.join().unwrap();
    assert!(answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.contains(text), "{answer}");
}

#[test]
fn a_post_is_answered_once_it_is_acked_and_refused_whole_under_backpressure() {
    let mut ingest = Ingest::new(json!({ "format": "jsonl" }));
    let first = ingest.post("", r#"[{"n":1},{"n":2}]"#);
    assert_eq!(ingest.emitted(2), ["[1]", "[2]"]);
    let second = ingest.send("", r#"{"n":3}"#, |_| true);
    ingest.spout.run_until(|_| second.is_finished());
    answers(second, 429, "retry-after: 1");

    ingest.spout.ack((1,));
    ingest.spout.fail((2,), Error::retry("not yet"));
    ingest.spout.advance(std::time::Duration::from_secs(1));
    assert_eq!(ingest.emitted(1), ["[2]"]);
    assert!(!first.is_finished());
    ingest.spout.ack((2,));
    answers(first, 200, r#"{"accepted":2}"#);

    let mixed = ingest.post("", "{\"n\":4}\noops\n");
    assert!(ingest.emitted(2)[1].contains("line 2: it is not a JSON object"));
    ingest.spout.ack_all();
    answers(mixed, 422, r#""accepted":1"#);
}

#[test]
fn a_posted_record_that_uses_up_its_retries_is_rejected_with_its_values() {
    let mut ingest = Ingest::new(json!({ "format": "jsonl" }));
    let post = ingest.post("", r#"{"n":1,"other":0}{"n":2,"other":0}"#);
    assert_eq!(ingest.emitted(2), ["[1]", "[2]"]);
    ingest.spout.ack((1,));
    for expected in ["[2]", r#"[{"n":2},"#] {
        ingest.spout.fail((2,), Error::retry("never"));
        ingest.spout.advance(std::time::Duration::from_secs(1));
        let emitted = ingest.emitted(1).concat();
        assert!(emitted.starts_with(expected), "{emitted}");
    }
    ingest.spout.ack_all();
    answers(post, 422, "line 1 failed");
}

#[test]
fn a_post_that_is_not_allowed_is_refused_with_its_cause() {
    let open = Ingest::new(json!({}));
    answers(open.post("origin: http://example.com\r\n", ""), 403, "web page");
    answers(open.post("content-length: 99999999\r\n", ""), 413, "16 MiB");
    let mut closed = Ingest::new(json!({ "token": "sesame" }));
    answers(closed.post("authorization: Bearer sesam\r\n", ""), 401, "token");
    let allowed = closed.post("authorization: Bearer sesame\r\n", "hi");
    assert_eq!(closed.emitted(1), [r#"["hi"]"#]);
    closed.spout.ack_all();
    answers(allowed, 200, "");
}

#[test]
fn a_gzipped_post_is_read_within_the_limit_once_unpacked() {
    const GZIP: &str = "content-encoding: gzip\r\n";
    let mut ingest = Ingest::new(json!({ "format": "jsonl" }));
    let body = gzip(r#"{"n":1}{"n":2}"#);
    for headers in [GZIP, ""] {
        let post = ingest.post(headers, &body);
        assert_eq!(ingest.emitted(2), ["[1]", "[2]"]);
        ingest.spout.ack_all();
        answers(post, 200, r#"{"accepted":2}"#);
    }
    answers(ingest.post(GZIP, &body[..body.len() - 4]), 400, "damaged");
    answers(ingest.post(GZIP, gzip(&" ".repeat(1 << 20)).repeat(17)), 413, "once unpacked");
    answers(ingest.post("content-encoding: br\r\n", ""), 415, "gzipped");
    answers(ingest.post("content-type: multipart/form-data\r\n", ""), 415, "form");
}
