//! What a child's reply says. `_scope.py` lists the effects. Pure.

use serde::de::DeserializeOwned;

use super::pickle::{Flaw, Item, LargeIntegers, Message};
use crate::engine::transport::batch::{MAX_TUPLE_BYTES, check_size};
use crate::value::encoding::Reader;
use crate::value::lend_all;
use crate::{Context, DEFAULT_STREAM, Error, Result, Timer, Timestamp, Value, ValueRef, Values};

/// The places of a reply's parts.
const NUMBER: usize = 0;
const FAILURE: usize = 1;
const DETAIL: usize = 2;
const GAUGES: usize = 3;
const COUNTERS: usize = 4;
const EFFECTS: usize = 5;

/// The first item of an effect that is a list.
const EMIT: i64 = 0;
const SET_TIMER: i64 = 1;
const CANCEL_TIMER: i64 = 2;
const REJECT: i64 = 3;

pub(super) struct Reply {
    message: Message,
    /// The values that the engine is to store.
    pub stored: Message,
    pub frame_bytes: usize,
}

pub(super) enum Effect<'a> {
    /// A tuple for the stream with this name.
    Emit(&'a str, Emitted<'a>),
    SetTimer(Timer),
    CancelTimer(Timer),
    /// A cause and, from a spout, the record.
    Reject(&'a str, Option<&'a Value>),
    /// The effects of a row end here.
    EndOfRow,
    /// In a bolt's hook, the slot of the key whose effects follow. From a spout, the next effect
    /// has an id.
    Marker(usize),
}

pub(super) enum Emitted<'a> {
    Items(&'a Message, &'a [Item]),
    Values(&'a [Value]),
}

impl Values for Emitted<'_> {
    #[inline]
    fn lend<R>(&self, read: impl FnOnce(&[ValueRef<'_>]) -> R) -> R {
        match *self {
            Self::Items(message, items) => lend_all(items.iter().map(|it| message.lend(it)), read),
            Self::Values(values) => values.lend(read),
        }
    }
}

impl Reply {
    pub fn decode(frame: &[u8]) -> Result<Self, Flaw> {
        let mut reader = Reader(frame);
        let message = Message::decode(&mut reader, LargeIntegers::Decimal)?;
        let stored = Message::decode(&mut reader, LargeIntegers::Tagged)?;
        if message.root().len() <= EFFECTS {
            return Err("a reply that lacks a part");
        }
        Ok(Self { message, stored, frame_bytes: frame.len() })
    }

    fn part(&self, place: usize) -> ValueRef<'_> {
        self.message.lend(&self.message.root()[place])
    }

    /// The number of the row that an `async` bolt has finished.
    pub fn number(&self) -> u64 {
        if let ValueRef::Int(number) = self.part(NUMBER) { number as u64 } else { 0 }
    }

    /// The error that the user's code has raised.
    pub fn failure(&self) -> Option<Error> {
        let (kind, text): (String, String) = Value::from(self.part(FAILURE)).to_serde().ok()?;
        Some(match &*kind {
            "outage" => Error::outage(text),
            "reject" => Error::reject(text),
            _ => Error::retry(text),
        })
    }

    /// Gives the reply back, unless it has a failure.
    pub fn succeeded(self) -> Result<Self> {
        self.failure().map_or(Ok(self), Err)
    }

    /// What only the reply to this kind of request has.
    pub fn detail<T: DeserializeOwned>(&self) -> Result<T> {
        Value::from(self.part(DETAIL)).to_serde().map_err(|_| garbled())
    }

    /// The one value to be stored, in the reply to a request that has only one.
    pub fn stored_value(&self) -> Value {
        self.stored.root().first().map(|item| self.stored.lend(item).into()).unwrap_or_default()
    }

    pub fn report_metrics(&self, context: &Context) {
        for place in [GAUGES, COUNTERS] {
            let Item::Value(Value::Map(metrics)) = &self.message.root()[place] else { continue };
            for (name, value) in metrics {
                match *value {
                    Value::Float(value) if place == GAUGES => context.metric(name).set(value),
                    Value::Float(amount) => context.metric(name).add(amount),
                    _ => {}
                }
            }
        }
    }

    #[inline]
    fn effect_items(&self) -> &[Item] {
        self.message.items_of(&self.message.root()[EFFECTS])
    }

    /// How many rows are done, and whether effects that stem from all of them follow.
    pub fn rows_done(&self) -> (usize, bool) {
        let ends_row = |item: &Item| matches!(item, Item::Value(Value::Null));
        let items = self.effect_items();
        (items.iter().filter(|it| ends_row(it)).count(), !items.last().is_none_or(ends_row))
    }

    /// The effects, from the one with this index on.
    #[inline]
    pub fn effects(&self, first: usize) -> impl Iterator<Item = Result<Effect<'_>>> {
        let items = self.effect_items().get(first..).unwrap_or_default();
        items.iter().map(|item| self.effect(item).ok_or_else(garbled))
    }

    #[inline]
    fn effect<'a>(&'a self, item: &'a Item) -> Option<Effect<'a>> {
        let list = match item {
            Item::Tuple(_) => {
                let values = Emitted::Items(&self.message, self.message.items_of(item));
                return Some(Effect::Emit(DEFAULT_STREAM, values));
            }
            Item::Value(Value::Null) => return Some(Effect::EndOfRow),
            Item::Value(Value::Int(marker)) => return Some(Effect::Marker(*marker as usize)),
            Item::Value(Value::List(list)) => list,
            _ => return None,
        };
        Some(match &list[..] {
            [Value::Int(EMIT), Value::String(stream), values @ ..] => {
                Effect::Emit(stream, Emitted::Values(values))
            }
            [Value::Int(REJECT), Value::String(cause), record @ ..] => {
                Effect::Reject(cause, record.first())
            }
            [Value::Int(SET_TIMER), parts @ ..] => Effect::SetTimer(timer(parts)?),
            [Value::Int(CANCEL_TIMER), parts @ ..] => Effect::CancelTimer(timer(parts)?),
            _ => return None,
        })
    }

    /// Refuses a reply with a tuple that is too large, before any of it is carried out.
    pub fn check_sizes(&self) -> Result<()> {
        // No value takes more than twelve times as much in a tuple as in a frame.
        if self.frame_bytes * 12 < MAX_TUPLE_BYTES {
            return Ok(());
        }
        self.effects(0).try_for_each(|effect| match effect? {
            Effect::Emit(_, values) => values.lend(|values| check_size(values, &[])).map(drop),
            _ => Ok(()),
        })
    }
}

fn timer(parts: &[Value]) -> Option<Timer> {
    let [Value::Int(micros), Value::Bool(is_event_time)] = *parts else { return None };
    let time = Timestamp::from_unix_micros(micros)?;
    Some(if is_event_time { Timer::Event(time) } else { Timer::Processing(time) })
}

#[cold]
pub(super) fn garbled() -> Error {
    Error::fatal("the Python process sent a reply that makes no sense")
}
