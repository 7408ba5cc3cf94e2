//! The route that reads one key's state from the task that has it.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde_json::value::RawValue;
use storm_scheduler::Status;
use storm_topology::inspect::{Inspected, Lookup, MAX_KEY_BYTES};
use storm_topology::problem::list;

use super::tap::hosts;
use super::topology::{Id, component_of, spec_of};
use super::{Node, Reply};
use crate::api;
use crate::backend::{Answer, Question};
use crate::error::ApiError;
use crate::extract::{Path, Query};
use crate::fan_out::{ask_nodes, split_answers};
use crate::pages::{Snapshot, key_fields};

/// What a running bolt has for one key
///
/// The read-only token gets 403.
#[utoipa::path(get, path = "/api/v1/topology/{id}/component/{component}/state",
    params(
        Id,
        ("component" = String, Path, description = "A bolt's id"),
        ("key" = Option<Vec<String>>, Query, description = "The plain text of each of the key's fields, in order"),
    ),
    responses((status = OK, body = api::KeyState)))]
pub async fn state(
    State(backend): Node,
    Path((id, component)): Path<(String, String)>,
    Query(parameters): Query<Vec<(String, String)>>,
) -> Reply<api::KeyState> {
    let snapshot = Snapshot::take(&*backend);
    let topology = snapshot.topology(&id)?;
    let layout = component_of(topology, &component)?;
    let spec = spec_of(&*backend, topology).await?;
    let declared = spec.component(&component);
    let declared = declared.ok_or_else(|| snapshot.unknown("component", &component))?;
    let key_fields =
        key_fields(declared).map_err(|why| ApiError::invalid(format!("`{component}` {why}")))?;
    let key = read_key(parameters, &component, &key_fields)?;
    if topology.status.is_finished() {
        return Err(ApiError::conflict(format!("`{id}` has finished, and has no worker to ask")));
    }
    if topology.status == Status::Suspended {
        let cause = "was restored as inactive, and has no worker to ask until it is activated";
        return Err(ApiError::conflict(format!("`{id}` {cause}")));
    }

    let (nodes, mut causes) = hosts(&snapshot, topology, layout);
    let topology_id = topology.id.clone();
    let question = Question::State {
        topology_id: topology_id.clone(),
        generation: topology.generation,
        lookup: Lookup { component: component.clone(), key: key.clone() },
    };
    let answers = ask_nodes(&*backend, nodes, question).await;
    let mut errors = answers.iter().filter_map(|(_, answer)| answer.as_ref().err());
    if let Some(full) = errors.find(|it| it.status() == StatusCode::TOO_MANY_REQUESTS) {
        return Err(full.clone());
    }
    let (answers, unanswered) = split_answers(answers, "keys", |answer| match answer {
        Answer::State(inspected) => Some(inspected),
        _ => None,
    });
    causes.extend(unanswered);
    for (_, answer) in answers {
        match answer {
            Inspected::Found { task, state, cut } => {
                let state = RawValue::from_string(state).map_err(ApiError::internal)?;
                let found =
                    api::KeyState { topology_id, component, key_fields, key, task, state, cut };
                return Ok(Json(found));
            }
            Inspected::Failed { cause } => causes.push(cause),
            Inspected::Elsewhere => {}
        }
    }
    if causes.is_empty() {
        causes.push("the task that has the key is starting or rolling back; try again".into());
    }
    Err(ApiError::unavailable(format!("the state cannot be read now: {}", causes.join("; "))))
}

fn read_key(
    parameters: Vec<(String, String)>,
    component: &str,
    fields: &[String],
) -> Result<Vec<String>, ApiError> {
    if let Some((other, _)) = parameters.iter().find(|(name, _)| name != "key") {
        return Err(ApiError::invalid(format!("`{other}` is not a parameter; use key=VALUE")));
    }
    let key: Vec<_> = parameters.into_iter().map(|(_, value)| value).collect();
    if key.len() != fields.len() {
        return Err(ApiError::invalid(match fields {
            [] => format!("`{component}` has one state for all its input, so give no key"),
            _ => format!(
                "the key of `{component}` is {}, so give one value for each field, and not {}",
                list(fields),
                key.len()
            ),
        }));
    }
    if key.iter().map(String::len).sum::<usize>() > MAX_KEY_BYTES {
        return Err(ApiError::invalid(format!(
            "a key to look up has at most {MAX_KEY_BYTES} bytes"
        )));
    }
    Ok(key)
}
