//! Storm's own Kafka, JDBC and Redis modules, against real servers.

use std::collections::BTreeSet;
use std::ops::Range;

use serde_json::Value;
use storm_servers::{Kafka, PASSWORD, Redis, Sql, USER};

use super::{fetched, files_in};
use crate::harness::{Cluster, wait_until};

const PARTITIONS: i32 = 4;
const ORDERS_PER_ROUND: i64 = 400;
const SCHEMA: &str = "CREATE TABLE prices (item int, cents int);
    INSERT INTO prices VALUES (0, 100), (1, 200), (2, 300);
    CREATE TABLE sales (id text PRIMARY KEY, cents int)";

struct Shop {
    kafka: Kafka,
    database: Sql,
    redis: Redis,
}

impl Shop {
    fn place(&self, orders: Range<i64>) {
        self.kafka.produce("orders", orders.map(|id| (id as i32 % PARTITIONS, id.to_string())));
    }

    #[track_caller]
    fn wait_for_results(&self, orders: i64) {
        wait_until("the spout has committed every offset", || {
            self.kafka.committed("shop", "orders", PARTITIONS).iter().sum::<i64>() == orders
        });
        // An offset is committed only after every bolt has acked its order.
        let copies = self.kafka.read("copies").into_iter().filter_map(|[_, value]| value);
        assert_eq!(BTreeSet::from_iter(copies), (0..orders).map(|id| id.to_string()).collect());
        let cents: i64 = (0..orders).map(|id| (id % 3 + 1) * 100).sum();
        let sales = self.database.query("SELECT count(*), sum(cents) FROM sales");
        assert_eq!(sales, [format!("{orders}|{cents}")]);
        let counts = self.redis.query("HVALS counts");
        assert_eq!(counts.iter().map(|count| count.parse::<i64>().unwrap()).sum::<i64>(), orders);

        wait_until("Trident has summed each order once", || {
            // An opaque value is its transaction, its sum and the sum before.
            let stored = self.redis.query("GET $REDIS-MAP-STATE-GLOBAL").concat();
            let stored: Value = serde_json::from_str(&stored).unwrap_or_default();
            stored[1] == (0..orders).sum::<i64>()
        });
    }
}

#[test]
#[ignore = "needs Storm's jars, Kafka, PostgreSQL and Redis: run .ci/java fetch and .ci/servers"]
fn every_order_reaches_kafka_postgres_and_redis_though_a_worker_is_killed() {
    let cluster = Cluster::start(1);
    let shop = std::thread::scope(|scope| {
        let database = scope.spawn(Sql::postgres);
        Shop { kafka: Kafka::new(), redis: Redis::new(), database: database.join().unwrap() }
    });
    shop.database.query(SCHEMA);
    shop.kafka.create_topic("orders", PARTITIONS, &[]);
    shop.kafka.create_topic("copies", 1, &[]);
    // This waits until the group has a coordinator, which can then be asked for offsets.
    shop.kafka.commit("shop", "orders", 0, 0);
    shop.place(0..ORDERS_PER_ROUND);

    let modules = files_in(&fetched("modules"), "jar");
    let modules: Vec<_> = modules.iter().map(|jar| jar.display().to_string()).collect();
    let url = format!("jdbc:postgresql://127.0.0.1:{}/shop?user={USER}", shop.database.port);
    let redis_port = shop.redis.port.to_string();
    let args = [&shop.kafka.address(), &redis_port, &url, PASSWORD, "--jars", &modules.join(",")];
    cluster.jar("modules.Orders", &args).succeeds();
    shop.wait_for_results(ORDERS_PER_ROUND);

    let workers = cluster.wait_for_workers(2);
    shop.place(ORDERS_PER_ROUND..2 * ORDERS_PER_ROUND);
    workers[0].kill();
    shop.place(2 * ORDERS_PER_ROUND..3 * ORDERS_PER_ROUND);
    shop.wait_for_results(3 * ORDERS_PER_ROUND);
}
