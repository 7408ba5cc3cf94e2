//! What the fuzz targets share. Each lies beside its parser, and `fuzz/` drives them.
//!
//! A target has `run`, which may not panic whatever it is given, and `seeds` to start from.

use std::time::Duration;

use crate::*;

/// Lets one input hold several parts, which the fuzzer can resize freely.
const SEPARATOR: &[u8] = b"\xf5\xf6\xf7";

pub(crate) fn split(data: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    let ends = memchr::memmem::find_iter(data, SEPARATOR).chain([data.len()]);
    ends.map(move |end| &data[std::mem::replace(&mut start, end + SEPARATOR.len())..end])
}

pub(crate) fn join(parts: &[Vec<u8>]) -> Vec<u8> {
    parts.join(SEPARATOR)
}

/// A value of each type.
pub(crate) fn samples() -> Vec<Value> {
    let scalars = vec![
        Value::Null,
        true.into(),
        7.into(),
        0.5.into(),
        Value::Decimal("-1.50e3".parse().unwrap()),
        Timestamp::from_unix_micros(9).unwrap().into(),
        "é".into(),
        Value::Bytes(vec![1]),
    ];
    let nested = Value::Map([("k".into(), Value::List(scalars.clone()))].into());
    scalars.into_iter().chain([nested]).collect()
}

/// A tracked spout and a keyed bolt, with two executors each.
pub(crate) fn topology() -> TopologyBuilder {
    let mut topology = TopologyBuilder::new("fuzz");
    topology.config("topology.key.groups", 4);
    let spout = topology.spout("spout", || Samples(samples())).parallelism(2);
    spout.outputs(["at", "value"]).event_time("at", Duration::ZERO);
    topology.bolt("bolt", || KeepLast).parallelism(2).fields_grouping("spout", ["value"]);
    topology
}

struct Samples(Vec<Value>);

impl Spout for Samples {
    type Id = ();

    fn next(&mut self, out: &mut SpoutCollector<()>) -> Result<Next> {
        let at = Timestamp::from_unix_micros(9).unwrap();
        self.0.drain(..).for_each(|value| out.emit_tracked((), (at, value)));
        Ok(Next::Idle)
    }
}

const LAST: State<Value> = State::new("last");

/// Reads its input in every way.
struct KeepLast;

impl Bolt for KeepLast {
    fn declare(keeps: &mut Keeps) {
        keeps.state(LAST).timers();
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        input.values().for_each(|value| drop(value.to_string()));
        out.set_timer(input, Timer::Event(input.get("at")?))?;
        out.state(LAST).put(input, input.to_record())
    }
}
