//! Finds a bolt's most frequent keys among the tuples whose latency is sampled.
//!
//! It is the Space-Saving sketch: a key that is new takes over the smallest counter. Any key with
//! more than 1/32 of the input keeps a counter, and a share counts only what was seen of that key.

use std::time::Duration;

use storm_topology::metrics::{HotKey, InputStats};
use storm_topology::spec::Grouping;

use super::excerpt::{Excerpt, shorten};
use crate::engine::plan::{Component, PARTIALS, Plan};
use crate::value::path::FieldPath;
use crate::value::{encoding, key};
use crate::{ToValue, Tuple, ValueRef};

const COUNTERS: usize = 32;
const KEYS_REPORTED: usize = 5;
const MIN_SHARE: f64 = 0.01;
const MAX_KEY_BYTES: usize = 100;
/// A key is spelt out once it has been sampled this often, so that passing ones cost nothing.
const NAMED_AFTER: u32 = 4;
/// Counts halve this often, but not before there are enough samples to go by.
const HALF_LIFE: Duration = Duration::from_secs(3);
const MIN_SAMPLES_TO_HALVE: u32 = 200;

#[derive(Default)]
pub(crate) struct HotKeys {
    /// Where each input has its key. Empty unless it is grouped by fields.
    paths: Vec<Vec<FieldPath>>,
    counters: Vec<Counter>,
    total: f64,
    samples: u32,
    halved_at: Duration,
    buffer: Vec<u8>,
}

struct Counter {
    hash: u64,
    input: usize,
    /// The key's weight with that of the counter which it took over. `own` is its weight alone.
    rank: f64,
    own: f64,
    samples: u32,
    name: Option<String>,
}

impl HotKeys {
    pub fn new(plan: &Plan, bolt: &Component) -> Self {
        let paths = bolt.spec.inputs.iter().zip(&bolt.inputs).map(|(input, &stream)| {
            let Grouping::Fields(names) = &input.grouping else { return Vec::new() };
            FieldPath::find_all(&plan.stream(stream).fields, names).unwrap_or_default()
        });
        Self { paths: paths.collect(), ..Self::default() }
    }

    /// Takes a sample that stands for `weight` tuples.
    pub fn record(&mut self, input: usize, tuple: &Tuple<'_>, weight: u32, now: Duration) {
        if self.samples >= MIN_SAMPLES_TO_HALVE && now >= self.halved_at + HALF_LIFE {
            self.samples = 0;
            self.halved_at = now;
            self.total /= 2.0;
            for counter in &mut self.counters {
                counter.rank /= 2.0;
                counter.own /= 2.0;
            }
        }
        let paths = &self.paths[input];
        let is_partial = tuple.stream.id == PARTIALS;
        let folded = if is_partial { tuple.get::<u32>(2).unwrap_or(1) } else { 1 };
        let weight = f64::from(weight) * f64::from(folded);
        self.total += weight;
        self.samples = self.samples.saturating_add(1);
        if paths.is_empty() {
            return;
        }
        let values = || paths.iter().map(|it| it.read(|at| tuple.batch.value(&tuple.slots[at])));
        let key =
            if is_partial { tuple.get(0) } else { Ok(key::identity(values(), &mut self.buffer)) };
        let Ok(key) = key else { return };
        let counter =
            counter_of(&mut self.counters, encoding::key_hash(key::identity_of(key)), input);
        counter.rank += weight;
        counter.own += weight;
        counter.samples = counter.samples.saturating_add(1);
        if counter.samples == NAMED_AFTER {
            counter.name = Some(match is_partial {
                true => name(key::values(key).iter().map(ToValue::to_value_ref).collect()),
                false => name(values().collect()),
            });
        }
    }

    pub fn hottest(&self, inputs: &[InputStats]) -> Vec<HotKey> {
        let mut hot: Vec<_> =
            self.counters.iter().filter(|it| it.own >= self.total * MIN_SHARE).collect();
        hot.sort_by(|a, b| b.own.total_cmp(&a.own));
        let report = |counter: &Counter| {
            let InputStats { component, stream, .. } = &inputs[counter.input];
            let key = counter.name.clone()?;
            let share = counter.own / self.total;
            Some(HotKey { component: component.clone(), stream: stream.clone(), key, share })
        };
        hot.into_iter().filter_map(report).take(KEYS_REPORTED).collect()
    }
}

fn counter_of(counters: &mut Vec<Counter>, hash: u64, input: usize) -> &mut Counter {
    let new = |rank| Counter { hash, input, rank, own: 0.0, samples: 0, name: None };
    let mut smallest = 0;
    for at in 0..counters.len() {
        if (counters[at].hash, counters[at].input) == (hash, input) {
            return &mut counters[at];
        } else if counters[at].rank < counters[smallest].rank {
            smallest = at;
        }
    }
    if counters.len() < COUNTERS {
        smallest = counters.len();
        counters.push(new(0.0));
    }
    counters[smallest] = new(counters[smallest].rank);
    &mut counters[smallest]
}

fn name(values: Vec<ValueRef<'_>>) -> String {
    let json = || Excerpt::of(values.iter().copied()).into_json();
    match values[..] {
        [ValueRef::String(text)] => shorten(text, MAX_KEY_BYTES).0,
        [_] => {
            let list = json();
            shorten(&list[1..list.len() - 1], MAX_KEY_BYTES).0
        }
        _ => shorten(&json(), MAX_KEY_BYTES).0,
    }
}
