//! The first message to a child: its config, and the topology as Storm describes it.

use std::path::Path;

use serde_json::{Value, json};
use storm_topology::config::{Config, NAME, with_defaults};

use crate::{Context, ERRORS_STREAM, Grouping, Result};

pub(super) fn handshake(context: &Context, pid_dir: &Path) -> Result<Value> {
    let mut given = Config::new();
    for key in context.config_keys() {
        given.insert(key.into(), context.config(key)?.unwrap_or_default());
    }
    let mut conf = json!(with_defaults(given));
    conf[NAME] = context.topology_name().into();
    conf["storm.id"] = context.topology_id().into();
    Ok(json!({ "conf": conf, "context": describe(context), "pidDir": pid_dir.to_string_lossy() }))
}

fn describe(context: &Context) -> Value {
    let own = context.component();
    let [mut tasks, mut outputs, mut targets, mut sources, mut inputs] = [(); 5].map(|_| json!({}));
    for component in context.components() {
        for task in component.tasks() {
            tasks[task.to_string()] = component.id().into();
        }
        for input in component.inputs().filter(|input| input.component() == own.id()) {
            targets[input.stream()][component.id()] = grouping(input.grouping());
        }
        if own.inputs().any(|input| input.component() == component.id()) {
            for (stream, fields) in component.streams().filter(|(name, _)| *name != ERRORS_STREAM) {
                inputs[component.id()][stream] = fields.into();
            }
        }
    }
    for input in own.inputs() {
        sources[input.component()][input.stream()] = grouping(input.grouping());
        inputs[input.component()][input.stream()] = input.fields().into();
    }
    let mut streams = Vec::new();
    for (stream, fields) in own.streams().filter(|(name, _)| *name != ERRORS_STREAM) {
        streams.push(stream);
        outputs[stream] = fields.into();
    }
    json!({
        "taskid": context.task_id().0,
        "componentid": own.id(),
        "task->component": tasks,
        "streams": streams,
        "stream->outputfields": outputs,
        "stream->target->grouping": targets,
        "source->stream->grouping": sources,
        "source->stream->fields": inputs,
    })
}

fn grouping(grouping: &Grouping) -> Value {
    match grouping {
        Grouping::Fields(_) | Grouping::Global => {
            json!({ "type": "FIELDS", "fields": grouping.fields() })
        }
        Grouping::PartialKey(_) | Grouping::Custom => json!({ "type": "CUSTOM_SERIALIZED" }),
        _ => json!({ "type": grouping.name() }),
    }
}
