//! What a child can say, read from the JSON of one frame.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::json::Parser;
use crate::{TaskId, Value};

#[derive(Debug, PartialEq)]
pub(super) enum Message {
    Pid(i64),
    Emit(Emission),
    /// These four name an input. `None` is an id that cannot be one of ours.
    Ack(Option<i64>),
    Fail(Option<i64>),
    /// A `fail` that is no fault of the input.
    Outage(Option<i64>),
    ResetTimeout(Option<i64>),
    Sync,
    Done,
    Log(Value, Value),
    Error(Value),
    Metric(Value, Value),
    Unknown(String),
    /// A command that cannot be carried out, and why.
    Wrong(&'static str),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Emission {
    /// The stream, or `None` for the default one.
    pub stream: Option<String>,
    pub direct: Option<TaskId>,
    pub anchors: SmallVec<[Option<i64>; 2]>,
    /// A spout's message id, as the JSON that it was written in.
    pub id: Option<Box<[u8]>>,
    pub values: Vec<Value>,
    /// Why the values cannot travel, and their JSON.
    pub flaw: Option<(&'static str, String)>,
    pub wants_task_ids: bool,
}

/// The fields that every emit or ack has are read without building values.
#[derive(Default)]
struct Fields<'a> {
    command: Option<Cow<'a, [u8]>>,
    id: (Option<i64>, &'a [u8]),
    anchors: SmallVec<[Option<i64>; 2]>,
    tuple: Value,
    flaw: Option<(&'static str, String)>,
    declines_task_ids: bool,
    others: Vec<(Vec<u8>, Value)>,
}

impl Message {
    /// Reads a message, or gives `None` unless `text` is one JSON object with a `command` or a
    /// `pid`.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut parser = Parser::new(text);
        let mut fields = Fields::default();
        parser.object(|parser, key| fields.read(parser, key)).filter(|()| parser.is_done())?;
        let Some(command) = fields.command.take() else {
            return integer(&fields.take("pid")).map(Message::Pid);
        };
        Some(match &*command {
            b"emit" => fields.emission().map_or_else(Message::Wrong, Message::Emit),
            b"ack" => Message::Ack(fields.id.0),
            b"fail" if fields.take("outage") == Value::Bool(true) => Message::Outage(fields.id.0),
            b"fail" => Message::Fail(fields.id.0),
            b"reset_timeout" => Message::ResetTimeout(fields.id.0),
            b"sync" => Message::Sync,
            b"done" => Message::Done,
            b"log" => Message::Log(fields.take("msg"), fields.take("level")),
            b"error" => Message::Error(fields.take("msg")),
            b"metrics" => Message::Metric(fields.take("name"), fields.take("params")),
            other => Message::Unknown(String::from_utf8_lossy(other).into()),
        })
    }
}

impl<'a> Fields<'a> {
    fn read(&mut self, parser: &mut Parser<'a>, key: &[u8]) -> Option<()> {
        match key {
            b"command" => self.command = Some(parser.word()?),
            b"id" => self.id = parser.with_text(id)?,
            b"anchors" => match parser.peek()? {
                b'[' => parser.list(|parser| id(parser).map(|id| self.anchors.push(id)))?,
                b'n' => drop(parser.value()?),
                _ => self.anchors.push(id(parser)?),
            },
            b"tuple" => {
                parser.flaw = None;
                let (tuple, text) = parser.with_text(Parser::value)?;
                self.tuple = tuple;
                self.flaw = parser.flaw.map(|flaw| (flaw, String::from_utf8_lossy(text).into()));
            }
            b"need_task_ids" => self.declines_task_ids = parser.value()? == Value::Bool(false),
            _ => self.others.push((key.into(), parser.value()?)),
        }
        Some(())
    }

    fn take(&mut self, key: &str) -> Value {
        let field = self.others.iter_mut().rfind(|(name, _)| name == key.as_bytes());
        field.map(|(_, value)| std::mem::take(value)).unwrap_or_default()
    }

    fn emission(&mut self) -> Result<Emission, &'static str> {
        let Value::List(values) = std::mem::take(&mut self.tuple) else {
            return Err("sent an emit whose `tuple` is not a list");
        };
        let stream = match self.take("stream") {
            Value::Null => None,
            Value::String(stream) => Some(stream),
            _ => return Err("sent an emit whose `stream` is not a string"),
        };
        let task = self.take("task");
        let direct = match (integer(&task).map(u32::try_from), task) {
            (Some(Ok(0)), _) | (_, Value::Null) => None,
            (Some(Ok(task)), _) => Some(TaskId(task)),
            _ => return Err("sent an emit whose `task` is not a task id"),
        };
        Ok(Emission {
            stream,
            direct,
            anchors: std::mem::take(&mut self.anchors),
            id: (!matches!(self.id.1, b"" | b"null")).then(|| self.id.1.into()),
            values,
            flaw: self.flaw.take(),
            wants_task_ids: direct.is_none() && !self.declines_task_ids,
        })
    }
}

/// Reads any value, and gives the input that it may name.
fn id(parser: &mut Parser<'_>) -> Option<Option<i64>> {
    Some(match parser.peek()? {
        b'"' => str::from_utf8(&parser.word()?).ok().and_then(|text| text.parse().ok()),
        _ => integer(&parser.value()?),
    })
}

/// A number, or a string that holds one.
fn integer(value: &Value) -> Option<i64> {
    match value {
        Value::Int(number) => Some(*number),
        Value::String(text) => text.parse().ok(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn emission(fields: &str) -> Emission {
        match Message::parse(format!(r#"{{"command":"emit","tuple":[1],{fields}}}"#).as_bytes()) {
            Some(Message::Emit(emission)) => emission,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn task_ids_are_wanted_unless_declined_or_direct() {
        let fields = [r#""task":0"#, r#""task":3"#, r#""need_task_ids":false"#, r#""task":null"#];
        assert_eq!(fields.map(|f| emission(f).wants_task_ids), [true, false, false, true]);
    }

    #[test]
    fn anchors_may_be_one_id_or_many() {
        assert_eq!(emission(r#""anchors":"7""#).anchors[..], [Some(7)]);
        assert_eq!(emission(r#""anchors":["7",8,"x"]"#).anchors[..], [Some(7), Some(8), None]);
    }

    #[test]
    fn a_spouts_id_is_kept_as_it_was_written() {
        let id = r#"{"a": [1.50, "\ud800"]}"#;
        let emission = emission(&format!(r#""id": {id} "#));
        assert_eq!((emission.id.as_deref(), emission.flaw), (Some(id.as_bytes()), None));
    }
}
