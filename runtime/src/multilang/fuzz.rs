//! A fuzz target: whatever a child writes, however the pipe cuts it.

use super::frames::Frames;
use super::json::Parser;
use super::message::{Emission, Message};
use crate::value::write_json_list;
use crate::{ToValue, Value};

/// Returns how many messages there were.
pub fn run(data: &[u8]) -> usize {
    let messages = read(data, usize::MAX);
    let piece = 1 + data.len() % 13;
    // As text, since NaN is not equal to itself.
    assert_eq!(format!("{messages:?}"), format!("{:?}", read(data, piece)));
    for message in &messages {
        if let Ok(Message::Emit(Emission { values, flaw: None, .. })) = message {
            let text = written(values);
            let mut parser = Parser::new(&text);
            let Some(Value::List(again)) = parser.value() else { panic!("it cannot be read back") };
            assert_eq!((written(&again), parser.flaw), (text.clone(), None));
        }
    }
    messages.iter().flatten().count()
}

fn read(data: &[u8], piece: usize) -> Vec<Result<Message, String>> {
    let mut frames = Frames::default();
    let mut messages = Vec::new();
    for piece in data.chunks(piece) {
        frames.push(piece);
        while let Some(message) = frames.next(|_| ()).transpose() {
            if messages.push_mut(message).is_err() {
                return messages;
            }
        }
    }
    messages
}

fn written(values: &[Value]) -> Vec<u8> {
    let mut text = Vec::new();
    write_json_list::<true>(values.iter().map(ToValue::to_value_ref), &mut text);
    text
}

/// Gives one message of each kind.
pub fn seeds() -> Vec<Vec<u8>> {
    let messages = [
        r#"{"pid": 7}"#,
        r#"{"command":"emit","tuple":[1,-2.5e3,"a\u00e9\ud83d\ude00",null,true,NaN,-Infinity]}"#,
        r#"{"command":"emit","tuple":[{"a":[0.12345678901234567890]}],"anchors":["1",2],"task":3}"#,
        r#"{"command":"emit","tuple":[],"id":{"a":1},"stream":"s","need_task_ids":false}"#,
        r#"stray {"command":"ack","id":"1"}"#,
        r#"{"command":"fail","id":1,"outage":true}"#,
        r#"{"command":"reset_timeout","id":"1"}"#,
        r#"{"command":"log","msg":"m","level":2}"#,
        r#"{"command":"error","msg":"m"}"#,
        r#"{"command":"metrics","name":"n","params":1}"#,
        r#"{"command":"sync"}"#,
        r#"{"command":"done"}"#,
    ];
    messages.map(|message| format!("{message}\nend\n").into_bytes()).into()
}

#[test]
fn every_seed_is_a_message() {
    seeds().iter().for_each(|seed| assert_eq!(run(seed), 1));
}
