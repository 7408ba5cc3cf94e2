//! The example that archives clicks from Kafka to a bucket.

use std::collections::BTreeMap;

use storm_servers::{Kafka, S3, with_duckdb};

use crate::harness::{Cluster, wait_until};

const EXAMPLE: &str = include_str!("../../../examples/clicks/topology.yaml");
const PARTITIONS: i32 = 3;
const CLICKS_PER_ROUND: i64 = 5000;

/// Makes the clicks, and knows which belong in each hour's folder.
pub struct Site<'a> {
    cluster: &'a Cluster,
    store: S3,
    kafka: &'a Kafka,
    clicks: i64,
    /// The number of clicks, and the sum of their ids.
    hours: BTreeMap<String, (i64, i64)>,
}

impl<'a> Site<'a> {
    /// Submits the example, and returns once a checkpoint has some clicks in open parts. The nodes need
    /// the secret `S3_SECRET_KEY`.
    pub fn start(cluster: &'a Cluster, kafka: &'a Kafka) -> Self {
        let store = S3::minio();
        kafka.create_topic("clicks", PARTITIONS, &[]);
        // No part gets old enough to roll, so a host dies with all of its rows in open parts.
        let yaml = (EXAMPLE.replace("localhost:9092", &kafka.address()))
            .replace("http://localhost:9000", &store.endpoint())
            .replace("age: 1m", "age: 1h");
        cluster.submit_yaml("clicks", &yaml);
        let mut site = Self { cluster, store, kafka, clicks: 0, hours: BTreeMap::new() };
        site.click();
        site.wait_for_checkpoint();
        assert_eq!(site.store.keys(), [""; 0]);
        site
    }

    /// Checks that the archive has each click once after a savepoint, and again after a kill.
    pub fn check_and_kill(mut self) {
        self.wait_for_checkpoint();
        self.click();
        self.wait_for_checkpoint();
        self.cluster.cli(["savepoint", "clicks", "clicks.savepoint"]).succeeds();
        self.check_archive();

        self.click();
        self.wait_for_checkpoint();
        self.cluster.cli(["kill", "clicks", "-w", "0", "--block"]).succeeds();
        self.check_archive();
    }

    pub fn click(&mut self) {
        let ids = self.clicks..self.clicks + CLICKS_PER_ROUND;
        self.clicks = ids.end;
        let events = ids.map(|id| {
            let (day, hour) = [("2026-03-01", "23"), ("2026-03-02", "00")][id as usize % 2];
            let total = self.hours.entry(format!("{day}|{hour}")).or_default();
            *total = (total.0 + 1, total.1 + id);
            let at = format!("{day}T{hour}:{:02}:00Z", id % 60);
            let click =
                format!(r#"{{"id":{id},"user":"u{}","page":"/p/{id}","at":"{at}"}}"#, id % 97);
            (id as i32 % PARTITIONS, click)
        });
        self.kafka.produce("clicks", events);
    }

    fn wait_for_checkpoint(&self) {
        let committed = || self.kafka.committed("clicks-clicks", "clicks", PARTITIONS);
        wait_until("a checkpoint covers every click", || {
            committed().iter().sum::<i64>() == self.clicks
        });
    }

    fn check_archive(&self) {
        let Self { store, cluster, .. } = self;
        store.copy_to(&cluster.path("copy"));
        let query = "sql(\"SELECT dt, hr, count(*), count(DISTINCT id), sum(id) \
                     FROM 'clicks/*/*/*.parquet' WHERE strftime(\\\"at\\\", '%H') = hr \
                     AND page = '/p/' || id GROUP BY ALL ORDER BY ALL\")";
        let row =
            |(hour, (count, sum)): (&String, &(i64, i64))| format!("{hour}|{count}|{count}|{sum}");
        let expected: Vec<_> = self.hours.iter().map(row).collect();
        assert_eq!(with_duckdb(&cluster.path("copy"), query), expected);
    }
}
