//! A look at one key's state, which the executor that has the key takes between two batches.

use std::sync::Arc;

use parking_lot::Mutex;
use storm_topology::inspect::{Inspected, Lookup, MAX_LOOKUPS};
use storm_topology::layout::TaskId;

use super::excerpt::Excerpt;
use crate::engine::plan::Plan;
use crate::engine::worker_shared::WorkerShared;
use crate::secrets::redact;
use crate::value::{encoding, key};
use crate::{Key, Result, Value, ValueRef};

type Reply = Box<dyn FnOnce(Inspected) + Send>;

/// Each local executor of the bolt gets a share of this. If the last one lets go of it without an
/// answer, the key is elsewhere.
pub(crate) struct Inspection {
    pub key: Key,
    reply: Mutex<Option<Reply>>,
}

impl Inspection {
    /// Calls `reply` once, perhaps on an executor's thread.
    pub fn start(
        shared: &WorkerShared,
        lookup: &Lookup,
        reply: impl FnOnce(Inspected) + Send + 'static,
    ) {
        let plan = &shared.plan;
        let Some(key) = key_of(plan, lookup) else {
            return reply(Inspected::Failed { cause: "the bolt has no such key".into() });
        };
        let inspection = Arc::new(Self { key, reply: Mutex::new(Some(Box::new(reply))) });
        let is_of_bolt = |id: &_| plan.component_of(*id).spec.id == lookup.component;
        for executor in plan.local_executors().filter(is_of_bolt) {
            shared.handle(executor).inbox.post(|control| {
                if control.inspections.len() < MAX_LOOKUPS {
                    control.inspections.push(inspection.clone());
                }
            });
        }
    }

    pub fn answer(&self, task: TaskId, state: Result<Value>) {
        self.send(match state {
            Ok(state) => {
                let excerpt = Excerpt::of_state(&state);
                Inspected::Found { task: task.0, cut: excerpt.cut, state: excerpt.into_json() }
            }
            Err(error) => Inspected::Failed { cause: redact(&error.to_string()) },
        });
    }

    fn send(&self, answer: Inspected) {
        let reply = self.reply.lock().take();
        if let Some(reply) = reply {
            reply(answer);
        }
    }
}

impl Drop for Inspection {
    fn drop(&mut self) {
        self.send(Inspected::Elsewhere);
    }
}

/// The key whose fields have these plain texts, in the group that a tuple would lead it to.
fn key_of(plan: &Plan, lookup: &Lookup) -> Option<Key> {
    let shape = plan.shape.components.get(&lookup.component)?;
    if shape.key.len() != lookup.key.len() || shape.keeps.keyed.is_empty() {
        return None;
    }
    let values: Vec<_> = lookup.key.iter().map(|text| ValueRef::String(text)).collect();
    let value_of = |field| Some(values[shape.key.iter().position(|it| it == field)?]);
    let grouped_by = shape.grouped_by.iter().map(value_of).collect::<Option<Vec<_>>>()?;
    let hash = encoding::key_hash(key::identity(grouped_by.into_iter(), &mut Vec::new()));
    let bytes = key::with_types(values.into_iter(), &mut Vec::new()).into();
    Some(Key { group: encoding::key_group(hash, plan.key_groups), bytes })
}
