//! What both kinds of bolt do with their child: they send rows, carry out effects, and call hooks.

use std::collections::hash_map::Entry;

use super::pickle::Request;
use super::reply::{Effect, Reply, garbled};
use super::session::{Fault, Session};
use super::state::States;
use crate::{AsKey, Collector, Cursor, DEFAULT_STREAM, Emit, Error, Held, Key, OwnedTuple};
use crate::{Result, Row, Timer, ToValue, Tuple, ValueRef};

/// A request takes no further row once its rows have this size, and no further key once their
/// stored values have.
const FULL_REQUEST_BYTES: usize = 1 << 20;
/// How many keys a loop over a state gets at a time.
const PAGE_KEYS: usize = 1024;
/// How much of the work of a loop over keys waits for its call to succeed.
const MAX_HELD_BACK_BYTES: usize = 16 << 20;

/// A row that is borrowed from its batch, or one that has been kept.
pub(super) trait Input: AsKey {
    fn stream_id(&self) -> u32;
    fn cells(&self) -> impl Iterator<Item = ValueRef<'_>>;
    fn time(&self, field: &str) -> Result<i64>;
}

impl Input for Tuple<'_> {
    fn stream_id(&self) -> u32 {
        self.stream.id
    }

    #[inline]
    fn cells(&self) -> impl Iterator<Item = ValueRef<'_>> {
        self.slots.iter().map(|slot| self.batch.value(slot))
    }

    fn time(&self, field: &str) -> Result<i64> {
        Ok(Row::of(self).time(field)?.unix_micros())
    }
}

impl Input for OwnedTuple {
    fn stream_id(&self) -> u32 {
        self.stream.id
    }

    fn cells(&self) -> impl Iterator<Item = ValueRef<'_>> {
        self.values.iter().map(ToValue::to_value_ref)
    }

    fn time(&self, field: &str) -> Result<i64> {
        let values: Vec<_> = self.cells().collect();
        Ok(Row::new(self.fields(), &values).time(field)?.unix_micros())
    }
}

/// A request with some rows.
pub(super) struct Rows {
    pub request: Request,
    pub count: usize,
    /// The key of each slot.
    pub keys: Vec<Key>,
}

pub(super) struct Task {
    pub session: Session,
    pub states: States,
    /// The slot of each key in the request that is being written.
    slots: foldhash::HashMap<Key, u32>,
}

impl Task {
    pub fn new(session: Session, states: States) -> Self {
        Self { session, states, slots: Default::default() }
    }

    /// Writes a request with as many of `inputs` as fit. It fails if it can have none of them.
    pub fn rows(
        &mut self,
        method: &str,
        inputs: &[impl Input],
        out: &mut Collector,
    ) -> Result<Rows> {
        let mut request = timed_request(method, out);
        let mut columns = self.states.columns();
        let mut keys = Vec::new();
        let mut slots = Vec::new();
        let mut times = Vec::new();
        let mut count = 0;
        self.slots.clear();
        request.begin();
        for input in inputs {
            let time = match self.session.python.time.as_ref().map(|field| input.time(field)) {
                Some(Err(_)) if count > 0 => break,
                time => time.transpose()?,
            };
            if !self.states.is_empty() {
                let slot = match self.slots.entry(out.key_as_given(input)?) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(_) if columns.bytes() >= FULL_REQUEST_BYTES => break,
                    Entry::Vacant(place) => {
                        self.states.read(place.key(), &mut columns, out)?;
                        keys.push(place.key().clone());
                        *place.insert(keys.len() as u32 - 1)
                    }
                };
                slots.push(i64::from(slot));
            }
            times.extend(time);
            input.cells().for_each(|value| request.value(value));
            count += 1;
            if request.len() >= FULL_REQUEST_BYTES {
                break;
            }
        }
        request.end_tuple();
        // The child cuts the values into rows by their inputs' fields.
        let streams = &self.session.context.own().inputs;
        let is_uniform = streams.len() == 1 && inputs[0].cells().next().is_some();
        let told_apart = if is_uniform { &[] } else { &inputs[..count] };
        request.integers(told_apart.iter().map(|input| {
            streams.iter().position(|id| *id == input.stream_id()).unwrap_or_default() as i64
        }));
        request.integers(times);
        request.integers(slots);
        self.states.write(&columns, &mut request);
        Ok(Rows { request, count, keys })
    }

    pub fn timer(&mut self, key: &Key, timer: Timer, out: &mut Collector) -> Result<()> {
        let keys = std::slice::from_ref(key);
        self.with_second_child(out, |task, out| {
            let mut request = timed_request("timer", out);
            task.write_page(keys, &mut request, out)?;
            request.integer(timer.time().unix_micros());
            request.value(ValueRef::Bool(matches!(timer, Timer::Event(_))));
            let reply = task.session.call(request)?;
            Ok(task.carry_out(reply, keys, out)?)
        })
    }

    /// Calls `tick` or `finish`, and serves its loops over keys.
    pub fn hook(&mut self, name: &str, out: &mut Collector) -> Result<()> {
        let sole_key = self.sole_key(out)?;
        // Of a bolt with one key, the other tasks get no rows and have no state.
        if sole_key.as_ref().is_some_and(|key| !out.owns(key)) {
            return Ok(());
        }
        let effects = out.effects();
        let result =
            self.with_second_child(out, |task, out| task.serve_hook(name, sole_key.as_ref(), out));
        // Only a rollback can undo the part of a failed call that has been carried out.
        result.map_err(|error| if out.effects() == effects { error } else { Error::fatal(error) })
    }

    /// Holds the work on each page back until the call has succeeded, unless there is too much of
    /// it, or another loop must see it.
    fn serve_hook(
        &mut self,
        name: &str,
        sole_key: Option<&Key>,
        out: &mut Collector,
    ) -> Result<(), Fault> {
        let mut keys = Vec::from_iter(sole_key.cloned());
        let mut cursor = Cursor::default();
        let mut held_back: Vec<(Reply, Vec<Key>)> = Vec::new();
        let mut held_bytes = 0;
        let mut request = timed_request("hook", out);
        self.write_page(&keys, &mut request, out)?;
        request.text(name);
        loop {
            let reply = self.session.call(request)?.succeeded()?;
            let scan: Option<(String, bool)> = reply.detail()?;
            held_bytes += reply.frame_bytes + keys.len() * size_of::<Key>();
            held_back.push((reply, keys));
            if held_bytes > MAX_HELD_BACK_BYTES || scan.as_ref().is_none_or(|scan| scan.1) {
                held_bytes = 0;
                for (reply, keys) in held_back.drain(..) {
                    // The child may be in the middle of its call, and so is not fit for another.
                    self.carry_out(reply, &keys, out).map_err(Error::fatal)?;
                }
            }
            let Some((state, starts_over)) = scan else { return Ok(()) };
            if starts_over {
                cursor = Cursor::default();
            }
            keys = match self.states.named(&state) {
                Some(state) => next_page(state, &mut cursor, out).map_err(Error::fatal)?,
                None => Vec::from_iter(sole_key.cloned()),
            };
            request = Request::new("page");
            self.write_page(&keys, &mut request, out).map_err(Error::fatal)?;
        }
    }

    /// Makes a call again if its child was lost before any of it counted.
    fn with_second_child(
        &mut self,
        out: &mut Collector,
        mut call: impl FnMut(&mut Self, &mut Collector) -> Result<(), Fault>,
    ) -> Result<()> {
        self.session.replace_if_ended();
        let effects = out.effects();
        let mut result = call(self, out);
        if let Err(Fault::Lost(why)) = &result
            && out.effects() == effects
        {
            self.session.report_replacement(why);
            result = call(self, out);
        }
        result.map_err(|fault| match fault {
            Fault::Lost(why) => Error::retry(why),
            Fault::Other(error) => error,
        })
    }

    /// The key that all rows share, if the bolt keeps anything and its key has no fields.
    fn sole_key(&self, out: &mut Collector) -> Result<Option<Key>> {
        let context = &self.session.context;
        let is_keyless = context.component().inputs().all(|input| input.key().is_empty());
        let first_input = context.own().inputs.first();
        match first_input.filter(|_| is_keyless && !context.own().spec.keeps.is_empty()) {
            Some(stream) => {
                let stream = context.shared().plan.stream(*stream);
                Ok(Some(out.keys.of(stream, |_| ValueRef::Null)?.to_key()))
            }
            None => Ok(None),
        }
    }

    fn write_page(&self, keys: &[Key], request: &mut Request, out: &mut Collector) -> Result<()> {
        let mut columns = self.states.columns();
        request.begin();
        for key in keys {
            request.begin();
            key.values().iter().for_each(|value| request.owned(value));
            request.end_tuple();
            self.states.read(key, &mut columns, out)?;
        }
        request.end_tuple();
        self.states.write(&columns, request);
        Ok(())
    }

    /// Carries out the reply to a call that has no row.
    fn carry_out(&self, reply: Reply, keys: &[Key], out: &mut Collector) -> Result<()> {
        let reply = reply.succeeded()?;
        self.states.store(&reply, keys, out)?;
        let mut key = keys.first();
        for effect in reply.effects(0) {
            match effect? {
                Effect::Marker(slot) => key = keys.get(slot),
                Effect::Emit(stream, values) => _ = out.emit_with(Emit::on(stream), values),
                timer => apply(timer, key.ok_or_else(garbled)?, None, out)?,
            }
        }
        Ok(())
    }
}

/// Reads keys until they, or their values in this state, fill a request.
fn next_page(
    state: crate::State<crate::Value>,
    cursor: &mut Cursor,
    out: &mut Collector,
) -> Result<Vec<Key>> {
    let mut view = out.state(state);
    let mut keys = Vec::new();
    let mut values = Request::part();
    while keys.len() < PAGE_KEYS
        && values.len() < FULL_REQUEST_BYTES
        && let Some(key) = view.next_key(cursor)?
    {
        view.read(&key, |value| values.owned(value))?;
        keys.push(key);
    }
    Ok(keys)
}

fn timed_request(method: &str, out: &Collector) -> Request {
    let mut request = Request::new(method);
    let times = [out.wall_time()].into_iter().chain(out.watermark());
    request.integers(times.map(|time| time.unix_micros()));
    request
}

/// Carries out one effect of a row, which is being executed unless it is `held`.
#[inline]
pub(super) fn apply(
    effect: Effect<'_>,
    key: &impl AsKey,
    held: Option<&Held>,
    out: &mut Collector,
) -> Result<()> {
    match (effect, held) {
        (Effect::Emit(DEFAULT_STREAM, values), None) => out.emit(values),
        (Effect::Emit(stream, values), None) => _ = out.emit_with(Emit::on(stream), values),
        (Effect::Emit(stream, values), Some(held)) => {
            out.emit_with(Emit::on(stream).anchored_to(held), values);
        }
        (Effect::SetTimer(timer), _) => out.set_timer(key, timer).map_err(Error::fatal)?,
        (Effect::CancelTimer(timer), _) => out.cancel_timer(key, timer).map_err(Error::fatal)?,
        (Effect::Reject(cause, _), _) => return Err(Error::reject(cause)),
        (Effect::EndOfRow, _) => {}
        (Effect::Marker(_), _) => return Err(garbled()),
    }
    Ok(())
}
