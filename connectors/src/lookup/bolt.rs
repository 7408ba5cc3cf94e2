//! The bolt, which is the same for every source.

use std::rc::Rc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;
use storm_runtime::internal::Batching;
use storm_runtime::{Bolt, Collector, Context, Error, Metric, Result, ToValue, Tuple, ValueRef};

use super::answers::{Answer, Answers};
use super::cache::Cache;
use super::key::{Key, KeyReader};
use super::{LookupOptions, Source};
use crate::fields::{Borrowed, inputs};
use crate::record::INLINE_VALUES;
use crate::transform::explode::Unmatched;

pub struct Lookup {
    options: LookupOptions,
    open: Option<Open>,
}

struct Open {
    keys: KeyReader,
    rows: Rows,
    /// How many fields the bolt adds.
    width: usize,
}

/// The source, and the answers that it has given lately.
struct Rows {
    context: Context,
    source: Box<dyn Source>,
    cache: Cache,
    caches_missing: bool,
    /// The inputs that have been prepared, until the bolt flushes.
    batch: Option<Batch>,
    metrics: Metrics,
}

/// The answers for the keys of some inputs that the cache lacked. They enter the cache only when those
/// inputs are done, so that they push out no row that one of them needs.
struct Batch {
    asked_at: Duration,
    answers: HashMap<Rc<[u8]>, Answer>,
    /// Why there are no answers, for the first input that needs one.
    outage: Option<Error>,
}

struct Metrics {
    requests: Metric,
    keys_requested: Metric,
    missing: Metric,
    cache_hits: Metric,
    cache_rows: Metric,
    cache_bytes: Metric,
}

impl Lookup {
    pub fn new(options: LookupOptions) -> Self {
        Self { options, open: None }
    }
}

impl Rows {
    /// Ends the current batch, and starts one that has asked for nothing yet.
    fn begin_batch(&mut self) -> Batch {
        self.end_batch();
        let asked_at = self.context.now();
        self.cache.expire(asked_at);
        Batch { asked_at, answers: HashMap::default(), outage: None }
    }

    fn end_batch(&mut self) {
        let Some(batch) = self.batch.take() else { return };
        for (key, answer) in batch.answers {
            if matches!(answer, Answer::Row(_))
                || (answer == Answer::Missing && self.caches_missing)
            {
                self.cache.insert(key, answer, batch.asked_at);
            }
        }
        self.metrics.cache_rows.set(self.cache.rows() as f64);
        self.metrics.cache_bytes.set(self.cache.bytes() as f64);
    }

    /// Asks for the keys that the cache lacks. Returns how many of the inputs can be executed.
    fn prepare(
        &mut self,
        inputs: &[Tuple<'_>],
        keys: &mut KeyReader,
        out: &mut Collector,
    ) -> usize {
        let mut batch = self.begin_batch();
        let mut wanted = HashSet::<Rc<[u8]>>::default();
        let mut first_in_need = None;
        let mut hits = 0;
        for (index, input) in inputs.iter().enumerate() {
            let Ok(Some(Key(key))) = keys.read(input) else { continue };
            if self.cache.get(key).is_some() {
                hits += 1;
            } else if !wanted.contains(key) {
                wanted.insert(key.into());
                first_in_need.get_or_insert(index);
            }
        }
        let mut count = inputs.len();
        if let Some(first_in_need) = first_in_need
            && let Err(outage) = self.fetch(wanted.into_iter().collect(), &mut batch, out)
        {
            batch.outage = Some(outage);
            count = first_in_need + 1;
            hits = hits.min(first_in_need);
        }
        self.metrics.cache_hits.add(hits as f64);
        self.batch = Some(batch);
        count
    }

    fn fetch(
        &mut self,
        wanted: Vec<Rc<[u8]>>,
        batch: &mut Batch,
        out: &mut Collector,
    ) -> Result<()> {
        let keys: Vec<_> = wanted.iter().map(|key| Key(key)).collect();
        let mut answers = Answers::new(keys.len());
        let fetched = self.source.fetch(&keys, &mut answers, &mut || out.reset_timeout());
        fetched.map_err(|failure| failure.raise(&self.context))?;
        self.metrics.requests.add(1.0);
        self.metrics.keys_requested.add(keys.len() as f64);
        let found = wanted.into_iter().zip(answers.into_found());
        batch.answers.extend(found.filter_map(|(key, answer)| Some((key, answer?))));
        Ok(())
    }

    /// The answer for a key, unless the source must be asked. Outside a batch, the cache may be stale.
    #[inline]
    fn known(&self, Key(key): Key<'_>) -> Option<&Answer> {
        let batch = self.batch.as_ref()?;
        batch.answers.get(key).or_else(|| self.cache.get(key))
    }

    /// Asks for the key of an input that was not prepared, or for whose row a request had no room.
    fn fetch_alone(&mut self, key: Key<'_>, out: &mut Collector) -> Result<Answer> {
        if let Some(outage) = self.batch.as_mut().and_then(|batch| batch.outage.take()) {
            return Err(outage);
        }
        let mut alone =
            Batch { asked_at: self.context.now(), answers: HashMap::default(), outage: None };
        self.fetch(vec![key.0.into()], &mut alone, out)?;
        alone.answers.into_values().next().ok_or_else(|| Error::fatal("a lone row had no room"))
    }
}

impl Bolt for Lookup {
    fn open(&mut self, context: &Context) -> Result<()> {
        let options = &self.options;
        let keys = KeyReader::new(options.key_paths(inputs(context)?)?);
        let source = options.source(context.resources_dir());
        let mut source = source.map_err(|failure| failure.raise(context))?;
        // The bolt connects now, so that a wrong password shows before the first record comes.
        if let Err(failure) = source.check() {
            context.report_error(failure.raise(context));
        }
        let cache_bytes = options.cache_mb.saturating_mul(1 << 20);
        let rows = Rows {
            context: context.clone(),
            source,
            cache: Cache::new(options.cache, options.cache_rows, cache_bytes),
            caches_missing: options.cache_missing,
            batch: None,
            metrics: Metrics {
                requests: context.metric("requests"),
                keys_requested: context.metric("keys_requested"),
                missing: context.metric("missing"),
                cache_hits: context.metric("cache_hits"),
                cache_rows: context.metric("cache_rows"),
                cache_bytes: context.metric("cache_bytes"),
            },
        };
        self.open = Some(Open { keys, rows, width: options.new_fields().len() });
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let Open { keys, rows, width } =
            self.open.as_mut().ok_or_else(|| Error::fatal("not open"))?;
        let key = keys.read(input)?;
        let fetched;
        let answer = match key {
            None => &Answer::Missing,
            Some(key) if let Some(answer) = rows.known(key) => answer,
            Some(key) => {
                fetched = rows.fetch_alone(key, out)?;
                &fetched
            }
        };
        let mut values = SmallVec::<[ValueRef<'_>; INLINE_VALUES]>::new();
        values.extend(input.values());
        let reject = |what: &str, hint: &str| {
            let key = key.map_or("null".into(), |key| key.to_string());
            Err(Error::reject(format_args!("the key {key} {what} in {}{hint}", rows.source)))
        };
        match answer {
            Answer::Row(row) => values.extend(row.iter().map(ToValue::to_value_ref)),
            Answer::Refused(cause) => return reject(cause, ""),
            Answer::Missing => {
                rows.metrics.missing.add(1.0);
                match self.options.missing {
                    Unmatched::Keep => values.extend(std::iter::repeat_n(ValueRef::Null, *width)),
                    Unmatched::Drop => return Ok(()),
                    Unmatched::Error => {
                        let hint = ": set `missing: keep` or `missing: drop` if that may be so";
                        return reject("has no row", hint);
                    }
                }
            }
        }
        out.emit(Borrowed(&values));
        Ok(())
    }

    fn flush(&mut self, _: &mut Collector) -> Result<()> {
        self.open.iter_mut().for_each(|open| open.rows.end_batch());
        Ok(())
    }

    fn as_batching(&mut self) -> Option<&mut dyn Batching> {
        Some(self)
    }
}

impl Batching for Lookup {
    fn limit(&self) -> usize {
        self.options.batch
    }

    fn prepare(&mut self, inputs: &[Tuple<'_>], out: &mut Collector) -> usize {
        self.open.as_mut().map_or(0, |open| open.rows.prepare(inputs, &mut open.keys, out))
    }
}
