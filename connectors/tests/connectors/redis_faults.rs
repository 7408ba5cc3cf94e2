//! What the Redis spout and sink make of trimming, limits and rights, on a real server.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use storm_connectors::RedisSinkOptions;
use storm_connectors::internal::RedisSink;
use storm_connectors::kind::{Kind, Place};
use storm_runtime::testing::{BoltHarness, SpoutHarness, Verdict};
use storm_servers::{PASSWORD, Redis, free_port};

use crate::redis::{add, pending, reading, sink, spout};
use crate::services::take;
use crate::shown;

fn check(options: &dyn Kind) -> Result<String, String> {
    options.connect(&Place { inputs: &[], outputs: None }, "".as_ref()).unwrap()
}

fn hashes(url: String, key: &[&str]) -> RedisSinkOptions {
    let mut options = RedisSinkOptions::hash(url, "words", key.iter().copied());
    options.password = Some(PASSWORD.into());
    options
}

/// Makes a user with these rights, and gives its URL.
fn user(server: &Redis, rights: &str) -> String {
    server.query(&format!("ACL SETUSER limited reset on >{PASSWORD} {rights}"));
    server.url().replace("//", "//limited@")
}

/// Gives what comes before the entry `last`, and acks everything.
fn read_to(spout: &mut SpoutHarness, last: u32) -> Vec<String> {
    let last = format!(r#"["{last}-0","{last}"]"#);
    let mut read = Vec::new();
    while !read.contains(&last) {
        read.extend(shown(take(spout, 1)));
    }
    spout.ack_all();
    read
}

fn reports(read: &[String]) -> Vec<&String> {
    read.iter().filter(|tuple| tuple.contains("trimmed")).collect()
}

#[test]
#[ignore = "needs Redis: run .ci/servers"]
fn entries_that_are_trimmed_while_pending_elsewhere_are_reported() {
    let server = Redis::new();
    add(&server, 1..=10);
    server.query("XGROUP CREATE in g 0");
    server.query("XREADGROUP GROUP g gone STREAMS in >");
    server.query("XTRIM in MAXLEN 4");
    let mut options = reading(&server);
    options.claim_after = Duration::from_millis(1);
    let mut spout = spout(options);
    let read = read_to(&mut spout, 10);
    assert_eq!((read.len(), reports(&read).len()), (10, 6), "{read:?}");
    spout.run_until(|_| pending(&server) == "0");
}

#[test]
#[ignore = "needs Redis: run .ci/servers"]
fn entries_that_are_trimmed_unread_are_counted_and_others_are_not() {
    let server = Redis::new();
    add(&server, 1..=3);
    server.query("XTRIM in MAXLEN 1");
    let mut first = spout(reading(&server));
    assert_eq!(read_to(&mut first, 3).len(), 1);
    first.run_until(|_| pending(&server) == "0");
    drop(first);

    add(&server, 4..=13);
    server.query("XTRIM in MAXLEN 4");
    let mut second = spout(reading(&server));
    let read = read_to(&mut second, 13);
    assert!(read.len() == 5 && reports(&read)[0].contains("6 entries"), "{read:?}");

    server.query("XTRIM in MAXLEN 0");
    add(&server, [14]);
    assert_eq!(read_to(&mut second, 14).len(), 1);
    let burst = [15, 16, 17].map(|n| format!("redis.call('XADD','in','MAXLEN',1,'{n}-0','n',{n})"));
    server.query(&format!("EVAL {} 0", burst.join(";")));
    let read = read_to(&mut second, 17);
    assert!(read.len() == 2 && reports(&read)[0].contains("2 entries"), "{read:?}");
}

#[test]
#[ignore = "needs Redis: run .ci/servers"]
fn a_group_that_exists_is_read_with_few_rights_and_no_memory() {
    let server = Redis::new();
    add(&server, [1]);
    server.query("XGROUP CREATE in g 0");
    let mut options = reading(&server);
    options.url = user(&server, "~in +type +xack").into();
    assert!(check(&options).unwrap_err().contains("xreadgroup"));
    user(&server, "~in +type +xack +xreadgroup");
    check(&options).unwrap();
    server.query("CONFIG SET maxmemory 1");
    let mut spout = spout(options);
    assert_eq!(read_to(&mut spout, 1).len(), 1);
    spout.run_until(|_| pending(&server) == "0");
}

#[test]
#[ignore = "needs Redis: run .ci/servers"]
fn a_full_server_is_an_outage() {
    let server = Redis::new();
    let mut only_client = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    write!(only_client, "AUTH {PASSWORD}\r\nCONFIG SET maxclients 1\r\n").unwrap();
    only_client.read_exact(&mut [0; b"+OK\r\n+OK\r\n".len()]).unwrap();
    let mut sink = sink(hashes(server.url(), &["word"]));
    assert_eq!(sink.execute(("a", 1)), Verdict::Pending);
    assert!(!sink.errors().concat().contains("password"), "{:?}", sink.errors());
    drop(only_client);
    sink.run_until(|sink| {
        sink.advance(Duration::from_secs(1));
        sink.verdicts() == [Verdict::Acked]
    });
}

#[test]
#[ignore = "needs Redis: run .ci/servers"]
fn no_two_keys_share_a_hash() {
    let server = Redis::new();
    let mut sink = sink(hashes(server.url(), &["word", "count"]));
    for key in [("a:b", "c"), ("a", "b:c"), ("a\\", "b:c")] {
        assert_eq!(sink.execute(key), Verdict::Acked);
    }
    let names = crate::sorted(server.query("KEYS *"));
    assert_eq!(names, ["words:a:b:c", r"words:a\:b:c", r"words:a\\:b:c"]);
}

#[test]
#[ignore = "needs Redis: run .ci/servers"]
fn a_denied_key_is_rejected_only_while_others_are_allowed() {
    let server = Redis::new();
    let options = hashes(user(&server, "~words:a* +hset"), &["word"]);
    let mut sink = BoltHarness::new(move || RedisSink::new(options.clone())).input(["word"]);
    assert_eq!(sink.execute(("a",)), Verdict::Acked);
    assert_eq!(sink.execute(("b",)), Verdict::Acked);
    assert!(format!("{:?}", sink.drain()).contains("no right to its key"));
    server.query("ACL SETUSER limited resetkeys");
    assert!(matches!(sink.execute(("ab",)), Verdict::Failed(_)));
    assert!(sink.drain().is_empty());
}

#[test]
#[ignore = "needs Redis: run .ci/servers"]
fn a_check_of_a_sink_finds_a_cluster_a_replica_and_a_missing_right() {
    let server = Redis::new();
    let options = hashes(server.url(), &["word"]);
    let mut stream = RedisSinkOptions::stream(server.url(), "out");
    stream.password = options.password.clone();
    check(&options).and(check(&stream)).unwrap();
    assert_eq!(server.query("DBSIZE"), ["0"]);
    assert!(check(&hashes(user(&server, "~* +@read"), &[])).unwrap_err().contains("hset"));
    server.query(&format!("REPLICAOF 127.0.0.1 {}", free_port()));
    for options in [options, stream] {
        assert!(check(&options).unwrap_err().contains("read only"));
    }
    let cluster = Redis::with(&format!("--cluster-enabled yes --cluster-port {}", free_port()));
    cluster.query("CLUSTER ADDSLOTSRANGE 0 8000");
    assert!(check(&hashes(cluster.url(), &["word"])).unwrap_err().contains("Redis Cluster"));

    let mute = Redis::with("--rename-command AUTH LOGIN");
    let told = check(&hashes(mute.url(), &[])).unwrap_err();
    assert!(told.contains("unknown command") && !told.contains(PASSWORD), "{told}");
}
