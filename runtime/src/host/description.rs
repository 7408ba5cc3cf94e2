//! The first message to a host: all that it needs to know of the topology and of this worker.

use serde_json::{Value, json};

use crate::engine::plan::{Component, Plan, Stream};

pub(super) fn describe(plan: &Plan, options: &Value) -> Value {
    let executors = plan.local_executors().map(|id| {
        let tasks = plan.executors[id.index()].tasks;
        json!({ "component": plan.component_of(id).spec.id, "tasks": [tasks.first, tasks.last] })
    });
    let components = plan.components.iter().map(|component| describe_component(plan, component));
    json!({
        "options": options,
        "config": plan.config,
        "id": plan.site.topology_id,
        "port": plan.site.port,
        "scratch": plan.site.scratch_dir.to_string_lossy(),
        "acking": plan.settings.acking,
        "mixed": plan.is_mixed(),
        "components": Vec::from_iter(components),
        "executors": Vec::from_iter(executors),
    })
}

fn describe_component(plan: &Plan, component: &Component) -> Value {
    let spec = &component.spec;
    let streams = plan.streams_of(&spec.id).map(|stream| {
        let is_typed = spec.event_time.is_some() || has_native_subscriber(plan, stream);
        json!({ "id": stream.id, "name": stream.name, "fields": stream.fields, "typed": is_typed })
    });
    let inputs = spec
        .inputs
        .iter()
        .zip(&component.inputs)
        .map(|(input, stream)| json!({ "stream": stream, "grouping": input.grouping }));
    let ids = plan.components.iter().map(|bolt| &bolt.spec.id);
    let feeds_back_to = ids.filter(|bolt| plan.cycles.is_feedback(&spec.id, bolt));
    json!({
        "id": spec.id,
        "role": spec.role,
        "hosted": spec.is_hosted(),
        "tasks": [component.tasks.first, component.tasks.last],
        "config": component.config,
        "streams": Vec::from_iter(streams),
        "inputs": Vec::from_iter(inputs),
        "feeds_back_to": Vec::from_iter(feeds_back_to),
    })
}

fn has_native_subscriber(plan: &Plan, stream: &Stream) -> bool {
    plan.components.iter().any(|bolt| !bolt.spec.is_hosted() && bolt.inputs.contains(&stream.id))
}
