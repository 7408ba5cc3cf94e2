//! What a child can say, read from the JSON of one frame.

use smallvec::SmallVec;

use super::json::Parser;
use crate::{TaskId, Value};

#[derive(Debug, PartialEq)]
pub(super) enum Message {
    Pid(i64),
    Emit(Emission),
    /// These three name an input. `None` is an id that cannot be one of ours.
    Ack(Option<i64>),
    Fail(Option<i64>),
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

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Emission {
    /// `None` for the default stream.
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

#[derive(Default)]
struct Fields<'a> {
    command: Value,
    pid: Value,
    id: (Value, &'a [u8]),
    stream: Value,
    task: Value,
    anchors: Value,
    tuple: Value,
    flaw: Option<(&'static str, String)>,
    need_task_ids: Value,
    msg: Value,
    level: Value,
    name: Value,
    params: Value,
}

impl Message {
    /// `None` unless `text` is one JSON object with a `command` or a `pid`.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (mut parser, mut fields) = (Parser::new(text), Fields::default());
        parser.object(|parser, key| {
            let (value, text) = parser.value_with_text()?;
            let flaw = parser.flaw.take();
            match &*key {
                "command" => fields.command = value,
                "pid" => fields.pid = value,
                "id" => fields.id = (value, text),
                "stream" => fields.stream = value,
                "task" => fields.task = value,
                "anchors" => fields.anchors = value,
                "tuple" => {
                    fields.tuple = value;
                    fields.flaw = flaw.map(|flaw| (flaw, String::from_utf8_lossy(text).into()));
                }
                "need_task_ids" => fields.need_task_ids = value,
                "msg" => fields.msg = value,
                "level" => fields.level = value,
                "name" => fields.name = value,
                "params" => fields.params = value,
                _ => {}
            }
            Some(())
        })?;
        if !parser.is_done() {
            return None;
        }
        let Value::String(command) = &fields.command else {
            return integer(&fields.pid).map(Message::Pid);
        };
        Some(match command.as_str() {
            "emit" => fields.into_emission().map_or_else(Message::Wrong, Message::Emit),
            "ack" => Message::Ack(integer(&fields.id.0)),
            "fail" => Message::Fail(integer(&fields.id.0)),
            "reset_timeout" => Message::ResetTimeout(integer(&fields.id.0)),
            "sync" => Message::Sync,
            "done" => Message::Done,
            "log" => Message::Log(fields.msg, fields.level),
            "error" => Message::Error(fields.msg),
            "metrics" => Message::Metric(fields.name, fields.params),
            _ => Message::Unknown(command.clone()),
        })
    }
}

impl Fields<'_> {
    fn into_emission(self) -> Result<Emission, &'static str> {
        let Value::List(values) = self.tuple else {
            return Err("sent an emit whose `tuple` is not a list");
        };
        let stream = match self.stream {
            Value::Null => None,
            Value::String(stream) => Some(stream),
            _ => return Err("sent an emit whose `stream` is not a string"),
        };
        let direct = match (integer(&self.task).map(u32::try_from), &self.task) {
            (Some(Ok(0)), _) | (_, Value::Null) => None,
            (Some(Ok(task)), _) => Some(TaskId(task)),
            _ => return Err("sent an emit whose `task` is not a task id"),
        };
        let anchors = match &self.anchors {
            Value::Null => SmallVec::new(),
            Value::List(anchors) => anchors.iter().map(integer).collect(),
            one => SmallVec::from_iter([integer(one)]),
        };
        Ok(Emission {
            stream,
            direct,
            anchors,
            id: (self.id.0 != Value::Null).then(|| self.id.1.into()),
            values,
            flaw: self.flaw,
            wants_task_ids: direct.is_none() && self.need_task_ids != Value::Bool(false),
        })
    }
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
