//! The connectors in whole topologies, on real files.

mod aggregates;
mod bolts;
mod file_editions;
mod file_identity;
mod file_sharing;
mod file_spout;
mod follow;
#[cfg(feature = "http")]
mod http;
#[cfg(feature = "http")]
mod http_faults;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "kafka")]
mod kafka_avro;
#[cfg(feature = "kafka")]
mod kafka_grants;
#[cfg(feature = "kafka")]
mod kafka_oauth;
#[cfg(feature = "kafka")]
mod kafka_positions;
#[cfg(feature = "kafka")]
mod kafka_ranges;
#[cfg(feature = "kafka")]
mod kafka_refusals;
#[cfg(all(feature = "parquet", feature = "s3"))]
mod lake;
#[cfg(all(feature = "redis", feature = "sql"))]
mod lookup;
mod models;
mod parts;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "redis")]
mod redis_faults;
mod rotations;
#[cfg(any(feature = "kafka", feature = "redis", feature = "sql"))]
mod services;
#[cfg(feature = "sql")]
mod sql;
#[cfg(feature = "sql")]
mod sql_faults;
mod tables;
#[cfg(feature = "cel")]
mod transforms;
mod trial;
mod windows;

use std::sync::{Arc, Mutex};

use storm_runtime::internal::{ArrivalOrder, arrival_order};
use storm_runtime::{
    Bolt, Collector, Next, Result, Source, Spout, SpoutCollector, TopologyBuilder, Tuple, Value,
};

/// A bolt that calls a function.
struct Each<F>(F);

impl<F: Fn(&Tuple<'_>) -> Result<()> + 'static> Bolt for Each<F> {
    fn execute(&mut self, input: &Tuple<'_>, _: &mut Collector) -> Result<()> {
        self.0(input)
    }
}

/// Adds a bolt that keeps a stream's tuples. The function that it returns gives them as JSON, sorted.
fn watch<'a, S: Into<Source<'a>>>(
    topology: &mut TopologyBuilder,
    id: &str,
    source: S,
) -> impl Fn() -> Vec<String> + use<S> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let shared = seen.clone();
    let keep = move |input: &Tuple<'_>| {
        shared.lock().unwrap().push(format!("{input:?}"));
        Ok(())
    };
    let bolt = topology.bolt(id, move || Each(keep.clone())).global_grouping(source);
    arrival_order(bolt, ArrivalOrder::PassedOn);
    move || sorted(seen.lock().unwrap().clone())
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

/// Options as a topology file would give them.
fn with<T: serde::de::DeserializeOwned>(options: serde_json::Value) -> T {
    serde_json::from_value(options).unwrap()
}

fn shown(tuples: Vec<storm_runtime::OwnedTuple>) -> Vec<String> {
    tuples.iter().map(|tuple| format!("{tuple:?}")).collect()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut packer, text.as_bytes()).unwrap();
    packer.finish().unwrap()
}

struct Rows(Vec<Vec<Value>>);

impl Spout for Rows {
    type Id = ();

    fn next(&mut self, out: &mut SpoutCollector<()>) -> Result<Next> {
        self.0.drain(..).for_each(|row| out.emit_tracked((), row));
        Ok(Next::Done)
    }
}

/// Adds a spout that emits the rows of a JSON array.
fn add_rows(topology: &mut TopologyBuilder, id: &str, fields: &[&str], rows: serde_json::Value) {
    let rows: Vec<Vec<Value>> = serde_json::from_value(rows).unwrap();
    topology.spout(id, move || Rows(rows.clone())).outputs(fields.iter().copied());
}
