//! Our spout: it cycles through the input, flat out or at a fixed rate, as `control` allows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use storm_runtime::{
    Context, Entries, Error, FailReason, Next, Result, Spout, SpoutCollector, Values,
};

use super::tally::{self, Control, Tally};
use crate::protocol::{FIRST_ORDER_MS, Guarantee, Job};

/// When the record was due, if there is a rate.
type Due = Option<Instant>;

/// A line of the input, ready to emit.
pub trait Record: Sized + 'static {
    fn parse(line: &'static str) -> Option<Self>;
    fn values(&self, number: u64) -> impl Values;
}

impl Record for &'static str {
    fn parse(line: &'static str) -> Option<Self> {
        Some(line)
    }

    #[inline]
    fn values(&self, _: u64) -> impl Values {
        (*self,)
    }
}

pub const ORDER_FIELDS: [&str; 10] = [
    "order", "seller", "buyer", "item", "quantity", "cents", "currency", "country", "discount",
    "at",
];

pub struct Order {
    /// The seller, buyer, item, currency and country.
    texts: [&'static str; 5],
    quantity: i64,
    cents: i64,
    discount: f64,
}

impl Record for Order {
    fn parse(line: &'static str) -> Option<Self> {
        let [seller, buyer, item, quantity, cents, currency, country, discount] =
            line.split('\t').collect::<Vec<_>>().try_into().ok()?;
        Some(Self {
            texts: [seller, buyer, item, currency, country],
            quantity: quantity.parse().ok()?,
            cents: cents.parse().ok()?,
            discount: discount.parse().ok()?,
        })
    }

    #[inline]
    fn values(&self, number: u64) -> impl Values {
        let Self { texts: [seller, buyer, item, currency, country], quantity, cents, discount } =
            *self;
        let order = number as i64;
        let at = FIRST_ORDER_MS + number as i64;
        (order, seller, buyer, item, quantity, cents, currency, country, discount, at)
    }
}

pub struct Cycle<R> {
    job: Arc<Job>,
    records: Vec<R>,
    /// The number of the next record, and its place in `records`.
    next: u64,
    line: usize,
    /// When the spout last began to run, and how many records it has emitted since.
    running: Option<(Instant, u64)>,
    tally: Option<&'static Tally>,
}

impl<R> Cycle<R> {
    pub fn new(job: Arc<Job>) -> Self {
        Self { job, records: Vec::new(), next: 0, line: 0, running: None, tally: None }
    }

    #[inline]
    fn tally(&self) -> &'static Tally {
        self.tally.expect("it is open")
    }
}

impl<R: Record> Spout for Cycle<R> {
    type Id = Due;

    fn rewinds() -> bool {
        true
    }

    /// A failed tuple fails the row, so in any row that counts, all before `next` is acked.
    fn snapshot(&mut self, entries: &mut Entries) -> Result<()> {
        entries.put((self.next % u64::from(self.job.spouts)).to_string(), &self.next)
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        let lines = std::fs::read_to_string(&self.job.input)?.leak().lines();
        let records = lines.map(R::parse).collect::<Option<_>>();
        self.records = records.ok_or_else(|| Error::fatal("the input has a bad line"))?;
        let index = context.task_index() as u64;
        self.next = context.restored().get(&index.to_string())?.unwrap_or(index);
        self.line = (self.next % self.records.len() as u64) as usize;
        let acks = self.job.guarantee == Guarantee::AtLeastOnce;
        self.tally = Some(Tally::of_source(index, self.job.spouts.into(), acks));
        Ok(())
    }

    #[inline]
    fn next(&mut self, out: &mut SpoutCollector<Due>) -> Result<Next> {
        match tally::control() {
            Control::Run if self.job.records.is_none_or(|records| self.next < records) => {}
            Control::Run | Control::Stop => return Ok(Next::Done),
            Control::Pause => {
                self.running = None;
                return Ok(Next::Idle);
            }
        }
        let mut due = None;
        let spouts = self.job.spouts;
        if let Some(rate) = self.job.rate {
            let now = Instant::now();
            let (since, emitted) = self.running.get_or_insert((now, 0));
            let at = *since + Duration::from_secs_f64(*emitted as f64 * f64::from(spouts) / rate);
            if at > now {
                return Ok(Next::Idle);
            }
            due = Some(at);
            *emitted += 1;
        }
        let values = self.records[self.line].values(self.next);
        match self.job.guarantee {
            Guarantee::AtLeastOnce => out.emit_tracked(due, values),
            Guarantee::AtMostOnce | Guarantee::ExactlyOnce => out.emit(values),
        }
        self.tally().emitted.add(1);
        self.next += u64::from(spouts);
        self.line += spouts as usize;
        if self.line >= self.records.len() {
            self.line -= self.records.len();
        }
        Ok(Next::More)
    }

    #[inline]
    fn ack(&mut self, due: Due) -> Result<()> {
        if let Some(due) = due {
            self.tally().record_latency(due.elapsed());
        }
        self.tally().acked.add(1);
        Ok(())
    }

    fn fail(&mut self, _: Due, _: &FailReason) -> Result<()> {
        self.tally().failed.add(1);
        Ok(())
    }
}
