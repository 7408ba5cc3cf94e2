//! The memory of two workers while a backlog in Kafka drains into a slow PostgreSQL.
//!
//! `.ci/servers && cargo build --release --workspace && target/release/backlog [RECORDS [SECONDS]]`
//!
//! A trigger makes each statement take 50 ms more, and for the middle fifth of the time the
//! database is down. It measures for SECONDS, or until the backlog is gone.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use storm_bench::orders::{TOPIC, broker_with_orders};
use storm_bench::{Node, peak_mb, wait_for};
use storm_servers::{PASSWORD, Sql};

const GUARANTEES: [&str; 2] = ["at-least-once", "exactly-once"];

fn main() -> Result<()> {
    let argument = |at, default: u64| {
        let given = std::env::args().nth(at).map_or(Ok(default), |number| number.parse());
        given.context("usage: backlog [RECORDS [SECONDS]]")
    };
    let records = argument(1, 10_000_000)?;
    let time = Duration::from_secs(argument(2, 50)?);
    let kafka = broker_with_orders(records);
    let database = Sql::postgres();
    let dir = tempfile::tempdir()?;
    database.query(
        "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql
         AS 'BEGIN PERFORM pg_sleep(0.05); RETURN NULL; END'",
    );
    let node = Node::start(&Node::binary()?, &dir.path().join("node"), &[])?;
    let mut workers = Vec::new();
    for name in GUARANTEES {
        database.query(&format!(
            r#"CREATE TABLE "{name}" ("order" bigint PRIMARY KEY, seller text, amount numeric);
            CREATE TRIGGER dawdle AFTER INSERT ON "{name}" EXECUTE FUNCTION dawdle()"#
        ));
        let topology = json!({ "name": name, "guarantee": name, "config": { "topology.workers": 2 },
            "spouts": [{ "id": "in", "kind": "kafka", "outputs": ["order", "seller", "amount"],
                "with": { "brokers": kafka.address(), "topics": TOPIC, "format": "json" } }],
            "bolts": [{ "id": "out", "kind": "sql", "input": "in", "with":
                { "url": database.url(), "password": PASSWORD, "table": name, "key": "order" } }] });
        let file = dir.path().join("topology.yaml");
        std::fs::write(&file, topology.to_string())?;
        node.cli(["submit", &file.to_string_lossy()])?;
        workers.push(wait_for("both workers run", Duration::from_secs(60), || {
            node.worker_pids(name, 2)
        })?);
    }

    let rows = |name: &str| database.query(&format!(r#"SELECT count(*) FROM "{name}""#)).remove(0);
    let drain = |time: Duration| {
        let began = Instant::now();
        while began.elapsed() < time
            && GUARANTEES.iter().any(|name| rows(name) != records.to_string())
        {
            std::thread::sleep((time / 4).min(Duration::from_secs(10)));
        }
    };
    drain(time * 2 / 5);
    let early = workers.iter().map(|pids| peak_mb(pids)).collect::<Result<Vec<_>>>()?;
    database.kill();
    std::thread::sleep(time / 5);
    database.start();
    drain(time * 2 / 5);

    println!("A backlog of {records} records, for up to {time:?}\n");
    println!("| Guarantee | Rows written | Peak MB of a worker before the outage | At the end |");
    println!("|---|---|---|---|");
    for ((name, before), early) in GUARANTEES.into_iter().zip(&workers).zip(early) {
        ensure!(
            node.worker_pids(name, 2).as_ref() == Some(before),
            "a worker of {name} was restarted"
        );
        println!("| {name} | {} | {early:.0} | {:.0} |", rows(name), peak_mb(before)?);
    }
    Ok(())
}
