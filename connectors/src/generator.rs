//! `generator`: made-up records at a steady rate, for trying a topology out.
//!
//! Record `n` is a function of the seed and `n` alone. The numbers are dealt into lanes, and lanes to
//! tasks, so a position is one number for each lane whatever the number of tasks.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use storm_runtime::{
    Context, Decimal, Due, Entries, FailReason, Next, Result, Retries, Spout, SpoutCollector,
    SpoutDeclarer, Timestamp, TopologyBuilder, Value,
};

use crate::fields::map;
use crate::kind::{Emits, InputOrder, Kind, OptionError, Place, Type, Types, add_spout};
use crate::options::{Time, span};

/// The number of lanes, which is part of the stored format. Tasks past this many have nothing to
/// do.
const LANES: u64 = 32;

/// How far a task may catch up in a burst, after it was held back.
const BURST: Duration = Duration::from_millis(100);

/// The start of 2026, which is the time of record 0.
const EPOCH_MICROS: i64 = 1_767_225_600_000_000;

const WORDS: [&str; 16] = [
    "rain", "wind", "cloud", "hail", "snow", "gust", "front", "squall", "thunder", "flash", "mist",
    "gale", "sleet", "frost", "calm", "surge",
];

/// What a generator makes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Generated {
    /// `n`, which counts from 0.
    #[default]
    Numbers,
    /// `line`, of eight words.
    Sentences,
    /// `order_id`, `seller`, a decimal `amount`, and the timestamp `at`.
    Orders,
}

/// Makes up records: `n` for `numbers`, `line` for `sentences`, and `order_id`, `seller`, `amount`
/// and `at` for `orders`. The same seed gives the same records, with any number of tasks.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct GeneratorOptions {
    /// What to make. `numbers` by default.
    pub records: Generated,
    /// Records a second, over all its tasks. As many as the topology takes by default.
    pub rate: Option<f64>,
    /// How many records to make in all. It never ends by default.
    pub count: Option<u64>,
    /// Chooses the records. 0 by default.
    pub seed: u64,
    /// How many sellers there are. 10 by default.
    pub sellers: u32,
    /// How far apart the times of orders are, from the start of 2026 on. 100ms by default.
    #[serde(deserialize_with = "span")]
    #[schemars(with = "Time")]
    pub step: Duration,
}

impl Default for GeneratorOptions {
    fn default() -> Self {
        let records = Generated::Numbers;
        let step = Duration::from_millis(100);
        Self { records, rate: None, count: None, seed: 0, sellers: 10, step }
    }
}

impl GeneratorOptions {
    /// Adds the spout with its outputs.
    ///
    /// ```
    /// # use storm_connectors::*;
    /// # let mut topology = storm_runtime::TopologyBuilder::new("example");
    /// let mut options = GeneratorOptions::default();
    /// options.records = Generated::Orders;
    /// options.rate = Some(100.0);
    /// options.add_to(&mut topology, "orders")?;
    /// # Ok::<(), storm_runtime::Error>(())
    /// ```
    pub fn add_to<'a>(
        &self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Result<SpoutDeclarer<'a>> {
        let make = |options| Generator { options, ..Generator::default() };
        Ok(add_spout(self, topology, id, make)?
            .rereads(true)
            .outputs(self.fields().iter().copied()))
    }

    fn fields(&self) -> &'static [&'static str] {
        match self.records {
            Generated::Numbers => &["n"],
            Generated::Sentences => &["line"],
            Generated::Orders => &["order_id", "seller", "amount", "at"],
        }
    }

    fn record(&self, n: u64) -> Result<Vec<Value>> {
        let random = mix(mix(self.seed) ^ n);
        Ok(match self.records {
            Generated::Numbers => vec![n.into()],
            Generated::Sentences => {
                let words = random.to_le_bytes().map(|byte| WORDS[usize::from(byte) % WORDS.len()]);
                vec![words.join(" ").into()]
            }
            Generated::Orders => {
                let seller = (random >> 32) % u64::from(self.sellers);
                let cents = 100 + random as u32 % 19_900;
                let amount: Decimal = format!("{}.{:02}", cents / 100, cents % 100).parse()?;
                let since = i64::try_from(u128::from(n).saturating_mul(self.step.as_micros())).ok();
                let at = since.and_then(|since| {
                    Timestamp::from_unix_micros(since.checked_add(EPOCH_MICROS)?)
                });
                vec![
                    n.into(),
                    format!("seller-{seller}").into(),
                    amount.into(),
                    at.map_or(Value::Null, Value::from),
                ]
            }
        })
    }
}

impl Kind for GeneratorOptions {
    fn is_chainable(&self) -> bool {
        true
    }

    fn check(&self) -> Result<(), OptionError> {
        if self.rate.is_some_and(|rate| !(0.001..=1e9).contains(&rate)) {
            return Err(OptionError::at(
                "rate",
                "it must be from 0.001 to a billion",
                "correct it, or remove it",
            ));
        }
        if self.sellers == 0 {
            return Err(OptionError::at("sellers", "there must be one at least", "correct it"));
        }
        Ok(())
    }

    fn emits(&self, _: &Place<'_>) -> Result<Emits, OptionError> {
        Emits::fields(self.fields())
    }

    fn apply_types(&mut self, _: &Place<'_>, _: &[Types]) -> Result<Types, OptionError> {
        let types: &[Type] = match self.records {
            Generated::Numbers => &[Type::Integer],
            Generated::Sentences => &[Type::Text],
            Generated::Orders => &[Type::Integer, Type::Text, Type::Fraction, Type::Timestamp],
        };
        Ok(self.fields().iter().map(|&name| name.into()).zip(types.iter().copied()).collect())
    }

    fn rewinds(&self) -> Result<(), &'static str> {
        Ok(())
    }

    fn order(&self) -> InputOrder {
        InputOrder::Sorted
    }
}

/// The finaliser of SplitMix64.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

/// A lane's first record that is not acked.
#[derive(Serialize, Deserialize)]
enum Position {
    V1 { next: u64 },
}

/// Emits made-up records as tracked tuples, and stores how far they are acked.
#[derive(Debug, Default)]
struct Generator {
    options: GeneratorOptions,
    /// The next record of each of this task's lanes.
    lanes: BinaryHeap<Reverse<u64>>,
    unacked: BTreeSet<u64>,
    retries: Retries<u64>,
    /// The time between two records of this task.
    pause: Duration,
    due: Option<Duration>,
}

impl Spout for Generator {
    type Id = u64;

    fn rewinds() -> bool {
        true
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        let restored = context.restored();
        let tasks = context.component().tasks().len();
        for lane in (context.task_index() as u64..LANES).step_by(tasks) {
            let position = restored.get(&format!("lane {lane}"))?;
            self.lanes.push(Reverse(position.map_or(lane, |Position::V1 { next }| next)));
        }
        let share = self.lanes.len().max(1) as f64 / LANES as f64;
        let pause = self.options.rate.map(|rate| Duration::from_secs_f64(1.0 / (rate * share)));
        self.pause = pause.unwrap_or_default();
        self.retries = Retries::new(context);
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutCollector<u64>) -> Result<Next> {
        let now = out.now();
        // Tasks that share an executor need not keep pace with each other.
        out.set_partition(0);
        match self.retries.next_due(now) {
            Some(Due::Replay(n)) => out.emit_tracked(n, self.options.record(n)?),
            Some(Due::GiveUp(n, cause)) => {
                let names = self.options.fields().iter().map(|name| name.to_string());
                let record = Value::Map(names.zip(self.options.record(n)?).collect());
                out.reject_at(map([("record", Value::Int(n as i64))]), record, cause);
                self.unacked.remove(&n);
            }
            None => {
                let end = self.options.count.unwrap_or(u64::MAX - LANES);
                let Some(mut next) = self.lanes.peek_mut().filter(|next| next.0 < end) else {
                    out.close_partition(0);
                    return Ok(if self.retries.is_empty() { Next::Done } else { Next::Idle });
                };
                let due = self.due.unwrap_or(now).max(now.saturating_sub(BURST));
                if due > now || self.retries.is_full() {
                    return Ok(Next::Idle);
                }
                out.emit_tracked(next.0, self.options.record(next.0)?);
                self.unacked.insert(next.0);
                next.0 += LANES;
                self.due = Some(due + self.pause);
            }
        }
        Ok(Next::More)
    }

    fn ack(&mut self, n: u64) -> Result<()> {
        self.retries.acked(&n);
        self.unacked.remove(&n);
        Ok(())
    }

    fn fail(&mut self, n: u64, reason: &FailReason) -> Result<()> {
        self.retries.failed(n, reason);
        Ok(())
    }

    fn snapshot(&mut self, entries: &mut Entries) -> Result<()> {
        for &Reverse(unsent) in &self.lanes {
            let lane = unsent % LANES;
            let next = self.unacked.iter().copied().find(|n| n % LANES == lane).unwrap_or(unsent);
            entries.put(format!("lane {lane}"), &Position::V1 { next })?;
        }
        Ok(())
    }
}
