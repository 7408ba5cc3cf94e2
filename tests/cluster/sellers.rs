//! The example that sums orders from Kafka into a database, while everything around it fails.

use std::collections::BTreeMap;

use serde_json::json;
use storm_servers::{Kafka, PASSWORD, Sql};

use crate::harness::{Cluster, wait_until};

const EXAMPLE: &str = include_str!("../../examples/sellers/topology.yaml");
const SCHEMA: &str = include_str!("../../examples/sellers/schema.sql");
const PARTITIONS: i32 = 4;
const ORDERS_PER_MINUTE: i64 = 240;
const MINUTES_PER_ROUND: i64 = 5;

/// Makes the orders, and sums them as a batch job would.
struct Shop<'a> {
    kafka: &'a Kafka,
    random: fastrand::Rng,
    placed: i64,
    /// Orders and cents, by seller and minute.
    totals: BTreeMap<(String, i64), (i64, i64)>,
}

impl Shop<'_> {
    /// Each is up to 20 s out of order, which the example allows for.
    fn place_orders(&mut self) {
        let orders = self.placed..self.placed + MINUTES_PER_ROUND * ORDERS_PER_MINUTE;
        self.placed = orders.end;
        let events = orders.map(|order| {
            let second = order * 60 / ORDERS_PER_MINUTE + self.random.i64(0..20);
            let seller = format!("s{}", self.random.u8(0..7));
            let cents = self.random.i64(1..10_000);
            let total = self.totals.entry((seller.clone(), second / 60)).or_default();
            *total = (total.0 + 1, total.1 + cents);
            (self.random.i32(0..PARTITIONS), event(order, &seller, cents, second))
        });
        self.kafka.produce("orders", events);
    }

    fn rows(&self) -> Vec<String> {
        let row = |((seller, minute), (orders, cents)): (&(String, i64), &(i64, i64))| {
            format!(
                "{seller}|2026-03-01 00:{minute:02}:00|{orders}|{}.{:02}",
                cents / 100,
                cents % 100
            )
        };
        self.totals.iter().map(row).collect()
    }
}

fn event(order: i64, seller: &str, cents: i64, second: i64) -> String {
    let at = format!("2026-03-01T00:{:02}:{:02}Z", second / 60, second % 60);
    let amount = format!("{}.{:02}", cents / 100, cents % 100);
    format!(r#"{{"order": {order}, "seller": "{seller}", "amount": {amount}, "at": "{at}"}}"#)
}

#[test]
#[ignore = "needs Kafka and PostgreSQL: run .ci/servers"]
fn the_table_equals_a_batch_computation_though_nodes_the_broker_and_the_database_are_killed() {
    let mut cluster = Cluster::empty();
    let (kafka, database) = std::thread::scope(|scope| {
        let database = scope.spawn(Sql::postgres);
        (Kafka::new(), database.join().unwrap())
    });
    database.query(SCHEMA);
    kafka.create_topic("orders", PARTITIONS, &[]);
    kafka.create_topic("copies", 2, &[]);
    for _ in 0..3 {
        let node = cluster.add_node(&[]);
        node.env.push(("DATABASE_PASSWORD".into(), PASSWORD.into()));
        node.start();
    }
    // However long a fault lasts here, no partition may count as idle. A second sink copies the
    // orders in transactions.
    let yaml = (EXAMPLE.replace("localhost:9092", &kafka.address()))
        .replace("postgres://app@localhost/shop", &database.url())
        .replace(
            "    outputs:",
            "    event_time: { field: at, lateness: 30s, idle: 1h }\n    outputs:",
        );
    let copy = json!({ "id": "copy", "kind": "kafka", "input": "orders", "parallelism": 2,
        "with": { "brokers": kafka.address(), "topic": "copies", "value": "order" } });
    cluster.submit_yaml("sellers", &format!("{yaml}  - {copy}\n"));

    let mut shop =
        Shop { kafka: &kafka, random: fastrand::Rng::with_seed(6), placed: 0, totals: [].into() };
    let table = || {
        database
            .query("SELECT seller, window_start, orders, revenue FROM seller_minutes ORDER BY 1, 2")
    };
    let wait_for_rows = |shop: &Shop<'_>| {
        // Only the last two minutes can be open.
        wait_until("the closed minutes are in the table", || {
            table().len() + 14 >= shop.totals.len()
        });
    };
    shop.place_orders();
    kafka.produce("orders", [(0, "not JSON")]);
    wait_for_rows(&shop);

    shop.place_orders();
    let leader = cluster.leader();
    leader.kill_host();
    shop.place_orders();
    leader.start();
    wait_for_rows(&shop);

    shop.place_orders();
    kafka.kill();
    cluster.wait_for_status("sellers", "cannot read from Kafka at");
    cluster.workers()[0].kill();
    kafka.start();
    shop.place_orders();
    wait_for_rows(&shop);

    database.kill();
    shop.place_orders();
    cluster.wait_for_status("sellers", "cannot write to table \"seller_minutes\"");
    cluster.workers()[0].kill();
    database.start();

    let closers = (0..PARTITIONS).map(|it| (it, event(shop.placed + i64::from(it), "s0", 1, 3500)));
    kafka.produce("orders", closers);
    wait_until("every minute is in the table", || table().len() >= shop.totals.len());
    assert_eq!(table(), shop.rows());

    let all = shop.placed + i64::from(PARTITIONS);
    let copies = || {
        kafka.read("copies").into_iter().map(|[_, order]| order.unwrap().parse::<i64>().unwrap())
    };
    wait_until("every order is copied", || copies().count() as i64 >= all);
    let mut copies: Vec<_> = copies().collect();
    copies.sort_unstable();
    assert!(copies.into_iter().eq(0..all), "an order was copied twice, or not at all");

    let committed = || kafka.committed("sellers-orders", "orders", PARTITIONS);
    wait_until("the group is at the end", || committed().iter().sum::<i64>() == all + 1);
    let partitions = (0..).zip(committed()).map(|(partition, end): (i32, _)| {
        (
            partition.to_string(),
            json!({ "consumerCommittedOffset": end, "logHeadOffset": end, "lag": 0 }),
        )
    });
    let result = json!({ "orders": partitions.collect::<BTreeMap<_, _>>() });
    let lag = json!({ "orders": { "spoutId": "orders", "spoutType": "KAFKA", "spoutLagResult": result } });
    wait_until("no partition lags", || cluster.get("topology/sellers/lag") == lag);

    cluster.cli(["deactivate", "sellers"]).succeeds();
    wait_until("both spout tasks rest", || {
        let page = cluster.topology("sellers");
        crate::harness::items(&page["executorStats"])
            .iter()
            .filter(|it| it["state"] == "inactive")
            .count()
            == 2
    });
    kafka.produce("orders", (0..123).map(|_| (2, "unread")));
    wait_until("status shows the partition's lag", || {
        let status = cluster.cli(["status", "sellers"]).succeeds();
        status.lines().any(|line| {
            matches!(
                line.split_whitespace().collect::<Vec<_>>()[..],
                ["orders", "orders", "2", _, _, "123"]
            )
        })
    });
}

#[test]
#[ignore = "needs PostgreSQL: run .ci/servers"]
fn a_local_run_ends_at_a_wrong_password_or_table_and_shows_no_password() {
    let database = Sql::postgres();
    let sandbox = crate::harness::Sandbox::new();
    database.query("CREATE TABLE lines (line text)");
    sandbox.write("resources/in.txt", "a\nb\n");
    let run = |password: &str| {
        let with = json!({ "url": database.url(), "password": password, "table": "lines" });
        let topology = json!({ "name": "lines",
            "spouts": [{ "id": "in", "kind": "file", "with": { "path": "in.txt" } }],
            "bolts": [{ "id": "out", "kind": "sql", "input": "in", "with": with }] });
        sandbox.write("topology.yaml", &topology.to_string());
        sandbox.cli(["run", "topology.yaml"])
    };
    assert!(!run("hunter2").fails(1, "password authentication failed").contains("hunter2"));
    run(PASSWORD).succeeds();
    assert_eq!(database.query("SELECT line FROM lines ORDER BY 1"), ["a", "b"]);
    database.query("TRUNCATE lines; ALTER TABLE lines ADD more int NOT NULL");
    run(PASSWORD).fails(1, "no field fills it");
}
