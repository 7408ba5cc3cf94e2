//! The routes that take a topology.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use storm_topology::config::{Config, parse_override};
use storm_topology::validate::check_name;
use storm_topology::yaml;

use super::topology::Id;
use super::{Node, Reply};
use crate::api;
use crate::backend::{Source, Start, Submission};
use crate::error::ApiError;
use crate::extract::{Path, Query, flag, whole};

const MAX_OWNER_BYTES: usize = 256;

/// Submits a topology file, a bundle made by `storm-node submit`, or a savepoint
#[utoipa::path(post, path = "/api/v1/topology",
    params(
        ("name" = Option<String>, Query, description = "Replaces the topology's own"),
        ("config" = Option<Vec<String>>, Query, description = "KEY=VALUE, laid over its config"),
        ("inactive" = Option<bool>, Query, description = "Starts it with its spouts stopped"),
        ("resume" = Option<bool>, Query, description = "Starts it from the last checkpoint of the killed topology of its name"),
        ("fresh" = Option<bool>, Query, description = "Starts it empty, and deletes that checkpoint"),
        ("dropState" = Option<Vec<String>>, Query, description = "Resumes it without the state of this component"),
        ("resetWatermarks" = Option<bool>, Query, description = "With `resume`: keeps its state, but starts it with no watermark"),
        ("owner" = Option<String>, Query, description = "Shown in summaries"),
    ),
    request_body(content((String = "application/yaml"), ("application/gzip"), ("application/x-tar"))),
    responses((status = OK, body = api::Submitted)))]
pub async fn submit(
    State(backend): Node,
    Query(parameters): Query<Vec<(String, String)>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<api::Submitted>, ApiError> {
    let mut name = None;
    let mut config = Config::new();
    let mut owner = String::new();
    let mut active = true;
    let mut resume = false;
    let mut fresh = false;
    let mut drop_state = Vec::new();
    let mut reset_watermarks = false;
    for (key, value) in parameters {
        match &*key {
            "name" => name = Some(check_name(&value).map(|()| value).map_err(ApiError::invalid)?),
            "inactive" => active = !flag("inactive", Some(&value))?,
            "resume" => resume = flag("resume", Some(&value))?,
            "fresh" => fresh = flag("fresh", Some(&value))?,
            "dropState" => drop_state.push(value),
            "resetWatermarks" => reset_watermarks = flag("resetWatermarks", Some(&value))?,
            "config" => set(&mut config, &value)?,
            "owner" => owner = checked_owner(value)?,
            _ => {
                return Err(ApiError::invalid(format!(
                    "`{key}` is not a parameter; use name, config=KEY=VALUE, inactive, resume, \
                     fresh, dropState=ID, resetWatermarks or owner"
                )));
            }
        }
    }
    if reset_watermarks && !resume {
        let cause = "`resetWatermarks` needs `resume`, without which the topology may start empty";
        return Err(ApiError::invalid(cause));
    }
    let start = match (fresh, resume || !drop_state.is_empty()) {
        (false, false) => Start::Auto,
        (false, true) => Start::Resume,
        (true, false) => Start::Fresh,
        (true, true) => {
            return Err(ApiError::invalid("`fresh` excludes `resume` and `dropState`"));
        }
    };
    let source = source(&headers, body).await?;
    let submission =
        Submission { source, name, config, owner, active, start, drop_state, reset_watermarks };
    Ok(Json(backend.submit(submission).await?))
}

/// Starts to replace a topology's code or shape, keeping its state; its row tells how that ends
#[utoipa::path(post, path = "/api/v1/topology/{id}/update",
    params(
        Id,
        ("config" = Option<Vec<String>>, Query, description = "KEY=VALUE, laid over its config"),
        ("dryRun" = Option<bool>, Query, description = "Only says what would become of its state"),
        ("dropState" = Option<Vec<String>>, Query, description = "Drops the state of this component"),
        ("resetWatermarks" = Option<bool>, Query, description = "Keeps its state, but starts the new version with no watermark"),
    ),
    request_body(content((String = "application/yaml"), ("application/gzip"))),
    responses((status = OK, body = api::UpdatePlan)))]
pub async fn update(
    State(backend): Node,
    Path(Id { id }): Path<Id>,
    Query(parameters): Query<Vec<(String, String)>>,
    headers: HeaderMap,
    body: Body,
) -> Reply<api::UpdatePlan> {
    let mut config = Config::new();
    let mut dry_run = false;
    let mut drop_state = Vec::new();
    let mut reset_watermarks = false;
    for (key, value) in parameters {
        match &*key {
            "config" => set(&mut config, &value)?,
            "dropState" => drop_state.push(value),
            "dryRun" => dry_run = flag("dryRun", Some(&value))?,
            "resetWatermarks" => reset_watermarks = flag("resetWatermarks", Some(&value))?,
            _ => {
                return Err(ApiError::invalid(format!(
                    "`{key}` is not a parameter; use config=KEY=VALUE, dropState=ID, dryRun or \
                     resetWatermarks"
                )));
            }
        }
    }
    let submission = Submission {
        source: source(&headers, body).await?,
        name: None,
        config,
        owner: String::new(),
        active: true,
        start: Start::Auto,
        drop_state,
        reset_watermarks,
    };
    Ok(Json(backend.update(id, submission, dry_run).await?))
}

/// Submits, resumes or updates a topology, unless it runs as it is; its readiness tells whether it starts
#[utoipa::path(post, path = "/api/v1/apply",
    params(
        ("name" = Option<String>, Query, description = "Replaces the topology's own"),
        ("config" = Option<Vec<String>>, Query, description = "KEY=VALUE, laid over its config"),
        ("inactive" = Option<bool>, Query, description = "If it is submitted or resumed, starts it with its spouts stopped"),
        ("dryRun" = Option<bool>, Query, description = "Only says what would be done"),
        ("dropState" = Option<Vec<String>>, Query, description = "If it is updated or resumed, drops the state of this component"),
        ("resetWatermarks" = Option<bool>, Query, description = "If it is updated or resumed, starts it with no watermark"),
        ("owner" = Option<String>, Query, description = "Shown in summaries"),
    ),
    request_body(content((String = "application/yaml"), ("application/gzip"))),
    responses((status = OK, body = api::Applied)))]
pub async fn apply(
    State(backend): Node,
    Query(parameters): Query<Vec<(String, String)>>,
    headers: HeaderMap,
    body: Body,
) -> Reply<api::Applied> {
    let mut dry_run = false;
    let mut submission = Submission {
        source: source(&headers, body).await?,
        name: None,
        config: Config::new(),
        owner: String::new(),
        active: true,
        start: Start::Auto,
        drop_state: Vec::new(),
        reset_watermarks: false,
    };
    for (key, value) in parameters {
        match &*key {
            "name" => {
                check_name(&value).map_err(ApiError::invalid)?;
                submission.name = Some(value);
            }
            "config" => set(&mut submission.config, &value)?,
            "inactive" => submission.active = !flag("inactive", Some(&value))?,
            "dryRun" => dry_run = flag("dryRun", Some(&value))?,
            "dropState" => submission.drop_state.push(value),
            "resetWatermarks" => {
                submission.reset_watermarks = flag("resetWatermarks", Some(&value))?;
            }
            "owner" => submission.owner = checked_owner(value)?,
            _ => {
                return Err(ApiError::invalid(format!(
                    "`{key}` is not a parameter; use name, config=KEY=VALUE, inactive, dryRun, \
                     dropState=ID, resetWatermarks or owner"
                )));
            }
        }
    }
    Ok(Json(backend.apply(submission, dry_run).await?))
}

fn checked_owner(owner: String) -> Result<String, ApiError> {
    if owner.len() > MAX_OWNER_BYTES || owner.contains(char::is_control) {
        let limit = format!("`owner` is one line of at most {MAX_OWNER_BYTES} bytes");
        return Err(ApiError::invalid(limit));
    }
    Ok(owner)
}

fn set(config: &mut Config, setting: &str) -> Result<(), ApiError> {
    let wrong = |cause| ApiError::invalid(format!("`config` is {setting:?}: {cause}"));
    config.extend([parse_override(setting).map_err(wrong)?]);
    Ok(())
}

async fn source(headers: &HeaderMap, body: Body) -> Result<Source, ApiError> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or("");
    let kind = text(header::CONTENT_TYPE).split(';').next().unwrap_or("").trim();
    match &*kind.to_ascii_lowercase() {
        // JSON is YAML too.
        "application/yaml" | "application/x-yaml" | "text/yaml" | "text/x-yaml"
        | "application/json" => Ok(Source::Yaml(whole(body, yaml::MAX_FILE_BYTES).await?)),
        "application/gzip" | "application/x-gzip" | "application/octet-stream" => {
            Ok(Source::Bundle { body, length: text(header::CONTENT_LENGTH).parse().ok() })
        }
        "application/x-tar" => Ok(Source::Savepoint(body)),
        _ => Err(ApiError::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            format!(
                "the Content-Type is {kind:?}; send application/yaml, or application/gzip for a bundle"
            ),
        )),
    }
}
