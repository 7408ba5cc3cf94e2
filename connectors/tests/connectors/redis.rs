//! The Redis spout and sink against a real server.

use std::time::Duration;

use storm_connectors::internal::{RedisSink, RedisSpout};
use storm_connectors::kind::{Kind, Place};
use storm_connectors::{RedisSinkOptions, RedisSpoutOptions, RedisStart};
use storm_runtime::testing::{BoltHarness, SpoutHarness, Verdict};
use storm_runtime::{Error, Value};
use storm_servers::{PASSWORD, Redis};

use crate::services::{own_certificate, take};

pub fn reading(server: &Redis) -> RedisSpoutOptions {
    let mut options = RedisSpoutOptions::new(server.url(), "in");
    options.password = Some(PASSWORD.into());
    options.group = Some("g".into());
    options
}

pub fn spout(options: RedisSpoutOptions) -> SpoutHarness {
    SpoutHarness::new(move || RedisSpout::new(options.clone()))
        .outputs(["entry_id", "n"])
        .config("topology.enable.message.timeouts", false)
}

pub fn sink(mut options: RedisSinkOptions) -> BoltHarness {
    options.password = Some(PASSWORD.into());
    BoltHarness::new(move || RedisSink::new(options.clone()))
        .input(["word", "count"])
        .config("topology.enable.message.timeouts", false)
}

pub fn add(server: &Redis, numbers: impl IntoIterator<Item = u32>) {
    numbers.into_iter().for_each(|n| drop(server.query(&format!("XADD in {n}-0 n {n}"))));
}

pub fn pending(server: &Redis) -> String {
    server.query("XPENDING in g").swap_remove(0)
}

#[test]
#[ignore = "needs Redis: run .ci/servers"]
fn an_entry_stays_pending_until_it_is_acked_and_a_new_task_reads_it_again() {
    let server = Redis::new();
    add(&server, 1..=4);
    let mut first = spout(reading(&server));
    assert_eq!(take(&mut first, 4), [("1-0", "1"), ("2-0", "2"), ("3-0", "3"), ("4-0", "4")]);
    first.fail(("2-0", "2"), Error::retry("once"));
    assert_eq!(take(&mut first, 1), [("2-0", "2")]);
    first.ack(("1-0", "1"));
    first.ack(("2-0", "2"));
    first.run_until(|_| pending(&server) == "2");
    drop(first);

    server.query("XDEL in 3-0");
    let mut second = spout(reading(&server));
    let again = take(&mut second, 2);
    assert!(format!("{:?}", again[0]).contains("deleted or trimmed"), "{again:?}");
    assert_eq!(again[1], ("4-0", "4"));
    second.ack_all();
    second.run_until(|_| pending(&server) == "0");
}

#[test]
#[ignore = "needs Redis: run .ci/servers"]
fn the_spout_takes_over_from_a_consumer_that_is_gone_and_outlasts_a_crash_of_the_server() {
    let server = Redis::new();
    add(&server, 1..=2);
    server.query("XGROUP CREATE in g 0");
    server.query("XREADGROUP GROUP g gone STREAMS in >");
    let mut options = reading(&server);
    options.claim_after = Duration::from_millis(50);
    options.start = RedisStart::Latest;
    let mut spout = spout(options);
    assert_eq!(take(&mut spout, 2), [("1-0", "1"), ("2-0", "2")]);

    server.kill();
    spout.ack(("1-0", "1"));
    spout.run_until(|it| {
        it.errors().iter().any(|error| error.contains("cannot read from Redis at"))
    });
    server.start();
    add(&server, [3]);
    assert_eq!(take(&mut spout, 1), [("3-0", "3")]);
    spout.ack_all();
    spout.run_until(|_| pending(&server) == "0");
}

#[test]
#[ignore = "needs Redis: run .ci/servers"]
fn the_sink_adds_entries_and_sets_hashes_through_an_outage() {
    let server = Redis::new();
    let all_acked = |sink: &mut BoltHarness| {
        sink.advance(Duration::from_secs(1));
        sink.verdicts().iter().all(|verdict| *verdict == Verdict::Acked)
    };
    let mut hashes = sink(RedisSinkOptions::hash(server.url(), "words", ["word"]));
    server.query("SET words:taken 1");
    for row in [("a b", 1), ("taken", 1), ("c", 1), ("c", 2)] {
        hashes.execute(row);
    }
    hashes.run_until(all_acked);
    assert_eq!(server.query("HGETALL words:c"), ["word", "c", "count", "2"]);
    assert!(server.query("KEYS *").contains(&"words:a b".into()));
    let rejected = format!("{:?}", hashes.drain());
    assert!(rejected.contains("taken") && rejected.contains("other than a hash"), "{rejected}");

    let mut entries = sink(RedisSinkOptions::stream(server.url(), "out"));
    entries.execute(("a", Value::Null));
    entries.run_until(all_acked);
    server.kill();
    assert_eq!(entries.execute(("b", 2)), Verdict::Pending);
    assert!(entries.errors().pop().unwrap().contains("cannot write to Redis at"));
    server.start();
    entries.run_until(all_acked);
    let mut written = server.query("XRANGE out - +");
    written.retain(|item| !item.contains('-'));
    assert_eq!(written, ["word", "a", "count", "", "word", "b", "count", "2"]);
}

#[test]
#[ignore = "needs Redis: run .ci/servers"]
fn a_check_uses_tls_and_shows_no_password() {
    let server = Redis::new();
    let place = Place { inputs: &[], outputs: None };
    let check = |change: &dyn Fn(&mut RedisSpoutOptions)| {
        let mut options = reading(&server);
        change(&mut options);
        options.connect(&place, server.path("").as_ref()).unwrap()
    };
    let wrong = check(&|it| it.password = Some("hunter2".into())).unwrap_err();
    assert!(wrong.contains("invalid username-password") && !wrong.contains("hunter2"), "{wrong}");
    assert!(check(&|it| it.password = None).unwrap_err().contains("Authentication required"));

    let secure = format!("rediss://127.0.0.1:{}", server.tls_port);
    assert!(check(&|it| it.url = secure.clone().into()).unwrap_err().contains("certificate"));
    let tls = own_certificate();
    let found = check(&|it| (it.url, it.tls) = (secure.clone().into(), Some(tls.clone())));
    assert!(found.unwrap().contains("no stream \"in\" yet"));
    assert_eq!(server.query("DBSIZE"), ["0"]);
}
