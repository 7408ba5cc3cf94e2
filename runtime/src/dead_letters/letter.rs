//! Makes the stored line of a refused record, and reads one back for a replay.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::value::RawValue;
use storm_topology::dead_letter::{DeadLetter, Kind, StoredInput};
use storm_topology::spec::{DEFAULT_STREAM, Role};

use crate::engine::plan::{Plan, Stream};
use crate::position::{Position, SourcePart};
use crate::secrets::redact;
use crate::value::encoding::{self, Reader};
use crate::{Timestamp, Value};

/// What is known of a refused record beside its values and the cause.
#[derive(Debug, Clone, Default)]
pub(crate) struct Provenance {
    /// The record's place in a spout's source.
    pub position: Option<Value>,
    /// The component and stream that brought it to a bolt.
    pub source: Option<[String; 2]>,
    /// The bolt that kept failing the record, if that is why a spout gives up on it.
    pub failed_by: Option<String>,
}

impl Provenance {
    /// The provenance of a record that came to a bolt on this stream.
    pub fn of_input(stream: &Stream) -> Self {
        Self { source: source_of(stream), ..Self::default() }
    }
}

pub(crate) fn source_of(stream: &Stream) -> Option<[String; 2]> {
    Some([stream.component.clone(), stream.name.clone()])
}

/// Encodes a record for a replay, or gives `None` if it nests too deep.
fn stored_input(record: &Value, source: Option<[String; 2]>) -> Option<StoredInput> {
    let mut bytes = Vec::new();
    encoding::store(record, &mut bytes).ok()?;
    Some(StoredInput { source, record: BASE64_STANDARD.encode(bytes) })
}

pub(crate) fn new(
    component: &str,
    (kind, cause): (Kind, &str),
    record: &Value,
    provenance: Provenance,
    time: Timestamp,
) -> DeadLetter {
    let Provenance { position, source, failed_by } = provenance;
    let of_stream = |[component, stream]: [String; 2]| {
        Value::Map(
            [("component".into(), component.into()), ("stream".into(), stream.into())].into(),
        )
    };
    let position = position.or(source.clone().map(of_stream)).unwrap_or_default();
    DeadLetter {
        time: time.to_string(),
        spout: failed_by.is_some().then(|| component.into()),
        component: failed_by.unwrap_or_else(|| component.into()),
        kind,
        cause: redact(cause),
        position: json(&position),
        record: json(record),
        input: stored_input(record, source),
    }
}

fn json(value: &Value) -> Box<RawValue> {
    let text = redact(&marked(value.clone()).to_string());
    // Masking a secret that spans several tokens may have broken the JSON.
    RawValue::from_string(text.clone())
        .or_else(|_| serde_json::value::to_raw_value(&text))
        .unwrap_or_default()
}

/// Gives bytes a form that text cannot be taken for.
fn marked(value: Value) -> Value {
    match value {
        Value::Bytes(_) => Value::Map([("base64".into(), value)].into()),
        Value::List(items) => Value::List(items.into_iter().map(marked).collect()),
        Value::Map(entries) => {
            let mark = |(name, value): (String, _)| match &*name {
                "base64" => (name, value),
                _ => (name, marked(value)),
            };
            Value::Map(entries.into_iter().map(mark).collect())
        }
        other => other,
    }
}

/// A dead letter as its component is fed it.
#[derive(Debug, Clone)]
pub(crate) enum Replayed {
    /// A bolt's input, on the stream with this id.
    Tuple { stream: u32, values: Vec<Value>, position: Position },
    /// What a spout has rejected, and its position. If it was once emitted, and has a value for each
    /// of the spout's fields, those are its `tuple`.
    Record { record: Value, position: Value, cause: String, tuple: Option<Vec<Value>> },
}

/// The index of the component that a stored line goes to, and what that is fed. It is `None` if the
/// component is gone, or has no input with the record's fields.
pub(crate) fn for_replay(plan: &Plan, line: &str) -> Option<(usize, Replayed)> {
    let letter: DeadLetter = serde_json::from_str(line).ok()?;
    let id = letter.spout.as_ref().unwrap_or(&letter.component);
    let index = plan.components.iter().position(|it| it.spec.id == *id)?;
    let component = &plan.components[index];
    let input = letter.input?;
    let record = Reader(&BASE64_STANDARD.decode(&input.record).ok()?).stored()?;
    let position = serde_json::from_str(letter.position.get()).ok()?;
    if component.spec.role == Role::Spout {
        let tuple = match (&record, component.spec.fields(DEFAULT_STREAM)) {
            (Value::Map(record), Some(fields)) if letter.spout.is_some() => {
                fields.iter().map(|field| record.get(field).cloned()).collect()
            }
            _ => None,
        };
        return Some((index, Replayed::Record { record, position, cause: letter.cause, tuple }));
    }
    let Value::Map(mut record) = record else { return None };
    let streams = component.inputs.iter().map(|id| plan.stream(*id));
    let fitting: Vec<_> =
        streams.filter(|it| it.fields.iter().all(|field| record.contains_key(field))).collect();
    let stream = match fitting.iter().find(|stream| source_of(stream) == input.source) {
        Some(stream) => stream,
        None if fitting.len() == 1 => fitting[0],
        None => return None,
    };
    let values = stream.fields.iter().filter_map(|field| record.remove(field)).collect();
    let position = SourcePart::of(&position).at(0).into();
    Some((index, Replayed::Tuple { stream: stream.id, values, position }))
}
