//! The examples that read Avro from Kafka behind OAuth, and the one that archives clicks, on one cluster
//! that loses a host.

mod clicks;

use std::collections::BTreeMap;

use serde_json::Value;
use storm_servers::{Avro, Kafka, PASSWORD, Registry, Sql, TokenService};

use crate::harness::{Cluster, wait_until};

const DAILY_SALES: &str = include_str!("../../examples/daily-sales/topology.yaml");
const TABLES: &str = include_str!("../../examples/daily-sales/schema.sql");
const ORDER: &str = include_str!("../../examples/daily-sales/order.avsc");
const TOTAL: &str = include_str!("../../examples/daily-sales/resources/daily-sales.avsc");
const RERUN: &str = include_str!("../../examples/rerun/topology.yaml");

const PARTITIONS: i32 = 3;
const ORDERS_PER_ROUND: usize = 300;
const HOUR: i64 = 3_600_000;
const DAY: i64 = 24 * HOUR;
/// The start of 2026-03-01, which is the day that the rerun reads.
const MARCH: i64 = 1_772_323_200_000;
/// Each seller, with its zone and that zone's hours ahead of UTC in those days.
const SELLERS: [(&str, &str, i64); 3] =
    [("acme", "Asia/Tokyo", 9), ("bolt", "America/New_York", -5), ("core", "Europe/Berlin", 1)];

/// Makes the orders, and sums them as a batch job would.
struct Shop<'a> {
    kafka: &'a Kafka,
    database: &'a Sql,
    random: fastrand::Rng,
    /// The index of each product's seller.
    products: Vec<usize>,
    /// The items and the cents of each seller and local day, which is counted from 1970.
    totals: BTreeMap<(String, i64), (i64, i64)>,
    /// The orders of each shop and hour of the day that is run again.
    hours: BTreeMap<(String, i64), i64>,
}

impl Shop<'_> {
    fn set_seller(&mut self, product: usize, seller: usize) {
        let (name, zone, _) = SELLERS[seller];
        self.database.query(&format!(
            "INSERT INTO products VALUES ('p{product}', '{name}', '{zone}')
             ON CONFLICT (sku) DO UPDATE SET seller = excluded.seller, zone = excluded.zone"
        ));
        self.products.resize(self.products.len().max(product + 1), 0);
        self.products[product] = seller;
    }

    /// Their times are in no order, and reach half a day beyond the rerun's on both sides.
    fn place_orders(&mut self, schema: u32, has_quantities: bool) {
        let orders = (0..ORDERS_PER_ROUND).map(|_| {
            let shop = format!("s{}", self.random.u8(..2));
            let at = MARCH + self.random.i64(-DAY / 2..DAY + DAY / 2);
            if (MARCH..MARCH + DAY).contains(&at) {
                *self.hours.entry((shop.clone(), (at - MARCH) / HOUR)).or_default() += 1;
            }
            let count = self.random.i64(1..4);
            let mut order = Avro::with_schema(schema).bytes(shop).long(at).long(count);
            for _ in 0..count {
                let product = self.random.usize(..self.products.len());
                let cents = self.random.i32(1..10_000);
                let quantity = if has_quantities { self.random.i64(1..5) } else { 1 };
                order = order.bytes(format!("p{product}")).decimal(cents);
                order = if has_quantities { order.long(quantity) } else { order };
                let (seller, _, hours) = SELLERS[self.products[product]];
                let total =
                    self.totals.entry((seller.into(), (at + hours * HOUR) / DAY)).or_default();
                *total = (total.0 + 1, total.1 + i64::from(cents) * quantity);
            }
            (self.random.i32(0..PARTITIONS), at, order.long(0))
        });
        self.kafka.produce_timed("orders", orders);
    }

    /// Waits until the topic has the totals, so that a checkpoint covers every order so far.
    fn wait_for_totals(&self) {
        wait_until("the topic has the totals", || {
            let mut latest = BTreeMap::new();
            for [key, value] in self.kafka.read_bytes("daily-sales") {
                let (seller, day, total) = read_total(&value.unwrap());
                assert_eq!(key.unwrap(), seller.as_bytes());
                assert!(total <= self.totals[&(seller.clone(), day)], "an item was counted twice");
                assert!(latest.insert((seller, day), total) < Some(total), "a total came twice");
            }
            latest == self.totals
        });
        let row = |((seller, day), (items, cents)): (&(String, i64), &(i64, i64))| {
            format!("{seller}|{day}|{items}|{cents}")
        };
        let rows: Vec<_> = self.totals.iter().map(row).collect();
        let query = "SELECT seller, day - date '1970-01-01', items, (revenue * 100)::bigint
                     FROM daily_sales ORDER BY 1, 2";
        wait_until("the table has the totals", || self.database.query(query) == rows);
    }
}

/// The seller, the day, the items and the cents in a record of `daily-sales.avsc`.
fn read_total(record: &[u8]) -> (String, i64, (i64, i64)) {
    fn count(rest: &mut &[u8]) -> i64 {
        let length = rest.iter().position(|byte| *byte < 128).unwrap() + 1;
        let digits = rest.split_off(..length).unwrap().iter().rev();
        digits.fold(0, |sum, digit| sum * 128 + i64::from(digit % 128)) / 2
    }
    fn bytes<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
        let length = count(rest) as usize;
        rest.split_off(..length).unwrap()
    }
    let rest = &mut &record[5..];
    let seller = String::from_utf8(bytes(rest).into()).unwrap();
    let day = count(rest);
    let items = count(rest);
    (seller, day, (items, bytes(rest).iter().fold(0, |sum, byte| sum * 256 + i64::from(*byte))))
}

#[test]
#[ignore = "needs Kafka, PostgreSQL, MinIO and DuckDB: run .ci/servers and .ci/python"]
fn sales_clicks_and_a_rerun_are_exact_through_a_killed_host_and_the_rerun_frees_its_slots() {
    let mut cluster = Cluster::empty();
    for _ in 0..3 {
        let node = cluster.add_node(&["--slots", "5"]);
        node.env.push(("S3_SECRET_KEY".into(), PASSWORD.into()));
        node.env.push(("DATABASE_PASSWORD".into(), PASSWORD.into()));
        node.env.push(("KAFKA_CLIENT_SECRET".into(), PASSWORD.into()));
        node.spawn();
    }
    let (kafka, database) = std::thread::scope(|scope| {
        let database = scope.spawn(Sql::postgres);
        (Kafka::new(), database.join().unwrap())
    });
    cluster.nodes.iter().for_each(|node| node.wait_until_ready());
    let tokens = TokenService::new(10);
    let registry = Registry::new();
    database.query(TABLES);
    kafka.create_topic("orders", PARTITIONS, &[("retention.ms", "-1")]);
    kafka.create_topic("daily-sales", 1, &[]);
    let submit = |name: &str, example: &str| {
        let yaml = (example.replace("localhost:9092", &kafka.oauth_address()))
            .replace("http://localhost:8180", &tokens.url())
            .replace("http://localhost:8081", &registry.url())
            .replace("postgres://app@localhost/shop", &database.url())
            // The batch job knows no cache.
            .replace("cache: 30s", "cache: 0s");
        cluster.submit_yaml(name, &yaml);
    };

    // The first orders have an older schema, whose items have no quantity.
    let mut older: Value = serde_json::from_str(ORDER).unwrap();
    older["fields"][2]["type"]["items"]["fields"].as_array_mut().unwrap().pop();
    let older = registry.register("orders-value", &older.to_string());
    let newer = registry.register("orders-value", ORDER);
    let mut shop = Shop {
        kafka: &kafka,
        database: &database,
        random: fastrand::Rng::with_seed(22),
        products: Vec::new(),
        totals: BTreeMap::new(),
        hours: BTreeMap::new(),
    };
    (0..4).for_each(|product| shop.set_seller(product, product % 2));
    shop.place_orders(older, false);
    kafka.produce_timed("orders", [(0, MARCH, Avro::with_schema(99).long(0))]);
    shop.place_orders(newer, true);
    let hours = shop.hours.clone();
    cluster.write("daily-sales/resources/daily-sales.avsc", TOTAL);
    submit("daily-sales", DAILY_SALES);
    // The rerun cannot finish before the host is killed, since its sink's topic is missing.
    submit("rerun", RERUN);
    let mut site = clicks::Site::start(&cluster, &kafka);
    shop.wait_for_totals();
    let of_hours = hours.values().sum::<i64>() as u64;
    wait_until("the rerun has read its day", || {
        cluster.topology("rerun")["spouts"][0]["emitted"].as_u64() >= Some(of_hours)
    });
    assert_eq!(cluster.get("cluster/summary")["slotsUsed"], 9);

    shop.set_seller(0, 2);
    shop.set_seller(4, 2);
    shop.place_orders(newer, true);
    site.click();
    cluster.leader().kill_host();
    shop.place_orders(older, false);
    kafka.create_topic("hourly-orders", 1, &[]);
    site.check_and_kill();
    shop.wait_for_totals();

    wait_until("the rerun has finished", || cluster.topology("rerun")["status"] == "FINISHED");
    let count = |[_, value]: [Option<String>; 2]| {
        let row: Value = serde_json::from_str(&value.unwrap()).unwrap();
        let hour = row["window_start"].as_str().unwrap().strip_prefix("2026-03-01T").unwrap();
        let key = (row["shop"].as_str().unwrap().to_owned(), hour[..2].parse::<i64>().unwrap());
        (key, row["orders"].as_i64().unwrap())
    };
    let mut counts: Vec<_> = kafka.read("hourly-orders").into_iter().map(count).collect();
    counts.sort();
    assert_eq!(counts, Vec::from_iter(hours), "later orders of that day are past the fixed end");
    assert_eq!(cluster.get("cluster/summary")["slotsUsed"], 3);
    cluster.wait_for_workers(3);
    let letters = cluster.cli(["dead-letters", "rerun"]).succeeds();
    assert!(letters.contains("no schema with the id 99"), "{letters}");

    let all = 4 * ORDERS_PER_ROUND as i64 + 1;
    wait_until("the live job's group is at the end", || {
        kafka.committed("sales", "orders", PARTITIONS).iter().sum::<i64>() == all
    });
}
