//! Routes that read workers' logs from the nodes that have them, also after a kill.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use storm_topology::assignment::NodeId;
use tokio::sync::Semaphore;
use utoipa::IntoParams;

use super::topology::Id;
use super::{Node, Reply};
use crate::api;
use crate::backend::{Answer, Backend, LogQuery, LogText, Question};
use crate::error::ApiError;
use crate::extract::{Path, Query, flag};
use crate::fan_out::{ask, ask_nodes, split_answers};
use crate::pages::{Snapshot, format};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(250);
/// The most clients that follow logs. Each polls a node for as long as it stays connected.
const MAX_FOLLOWERS: usize = 256;
const MAX_SEARCH_BYTES: usize = 1024;
const DEFAULT_MATCHES: usize = 1000;

static FOLLOWERS: Semaphore = Semaphore::const_new(MAX_FOLLOWERS);

/// A topology's log files on every node
///
/// A name that no topology has now means the last one that had it.
#[utoipa::path(get, path = "/api/v1/topology/{id}/logs", params(Id),
    responses((status = OK, body = api::LogFiles)))]
pub async fn logs(State(backend): Node, Path(Id { id }): Path<Id>) -> Reply<api::LogFiles> {
    let snapshot = Snapshot::take(&*backend);
    let live = snapshot.state.topology(&id).map(|topology| topology.id.clone());
    let question = Question::Logs { topology: live.clone().unwrap_or_else(|| id.clone()) };
    let answers = ask_nodes(&*backend, snapshot.nodes_up(), question).await;
    let (listed, incomplete) = split_answers(answers, "logs", |answer| match answer {
        Answer::Logs(files) => Some(files),
        _ => None,
    });
    let mut found = Vec::new();
    for (node, files) in listed {
        found.extend(files.into_iter().map(|file| (node, file)));
    }
    let latest = found.iter().map(|(_, (id, _))| id).max_by_key(|id| serial(id)).cloned();
    let topology_id = live.or(latest).ok_or_else(|| snapshot.unknown("topology", &id))?;
    let files = found.into_iter().filter(|(_, (of, _))| *of == topology_id);
    let files = files.map(|(node, (_, file))| api::LogFile {
        supervisor_id: node.id.to_string(),
        supervisor_address: node.info.address.clone(),
        link: format::log_link(&topology_id, node.id, &file),
        file,
    });
    Ok(Json(api::LogFiles { logs: files.collect(), topology_id, incomplete }))
}

/// The counter in a topology's id.
fn serial(id: &str) -> Option<u64> {
    id.rsplit('-').nth(1)?.parse().ok()
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Position {
    /// From an earlier reply: read on from there.
    cursor: Option<String>,
    /// Without a cursor, start this many lines before the end. The default is the oldest line.
    tail: Option<usize>,
    /// Only the lines that hold this text, in either case. `tail` then counts those, from the whole
    /// log, and its default is 1000.
    search: Option<String>,
    /// Stream plain text as it is written, until the topology is gone.
    #[param(value_type = Option<bool>)]
    follow: Option<String>,
}

/// A piece of one log
#[utoipa::path(get, path = "/api/v1/topology/{id}/logs/{node}/{file}",
    params(
        Id,
        ("node" = String, Path, description = "A node's id, the start of it, its address or its host"),
        ("file" = String, Path, description = "A log's name, as the list of logs gives it"),
        Position,
    ),
    responses((status = OK, content((LogText = "application/json"), (String = "text/plain")))))]
pub async fn log(
    State(backend): Node,
    Path((id, node, file)): Path<(String, String, String)>,
    Query(position): Query<Position>,
) -> Result<Response, ApiError> {
    let follow = flag("follow", position.follow.as_deref())?;
    let snapshot = Snapshot::take(&*backend);
    let topology_id = snapshot.state.topology(&id).map_or(id, |topology| topology.id.clone());
    let search = position.search.filter(|text| !text.is_empty());
    if search.as_ref().is_some_and(|text| text.len() > MAX_SEARCH_BYTES) {
        return Err(ApiError::invalid(format!("`search` is over {MAX_SEARCH_BYTES} bytes")));
    }
    let tail = position.tail.or(search.as_ref().map(|_| DEFAULT_MATCHES));
    let reader = Reader { node: snapshot.node(&node)?.id, backend, topology_id, file, search };
    let cursor = position.cursor.filter(|cursor| !cursor.is_empty());
    let first = reader.read(cursor, tail).await?;
    if !follow {
        return Ok(Json(first).into_response());
    }

    let permit = FOLLOWERS.try_acquire().map_err(|_| {
        let limit = format!("this node has its limit of {MAX_FOLLOWERS} log followers");
        ApiError::new(StatusCode::TOO_MANY_REQUESTS, limit)
    })?;
    let rest = stream::unfold((reader, first.cursor, permit), |(reader, cursor, permit)| async {
        let LogText { text, cursor } = reader.wait_for_more(cursor).await?;
        Some((text, (reader, cursor, permit)))
    });
    let body = Body::from_stream(stream::iter([first.text]).chain(rest).map(Ok::<_, Infallible>));
    Ok(([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], body).into_response())
}

struct Reader {
    backend: Arc<dyn Backend>,
    node: NodeId,
    topology_id: String,
    file: String,
    search: Option<String>,
}

impl Reader {
    async fn read(&self, cursor: Option<String>, tail: Option<usize>) -> Result<LogText, ApiError> {
        let query = LogQuery { cursor, tail, search: self.search.clone() };
        let snapshot = Snapshot::take(&*self.backend);
        let node = snapshot.state.node(self.node);
        let node = node.ok_or_else(|| snapshot.unknown("node", &self.node.to_string()))?;
        let topology_id = self.topology_id.clone();
        let file = self.file.clone();
        match ask(&*self.backend, node, Question::Log { topology_id, file, query }).await? {
            Answer::Log(text) => Ok(text),
            _ => Err(ApiError::internal("the node answered another question")),
        }
    }

    /// Waits for more lines, and gives `None` once none can come. A node that is away for a while
    /// is waited for.
    async fn wait_for_more(&self, mut cursor: String) -> Option<LogText> {
        loop {
            let gone = self.backend.state().topology(&self.topology_id).is_none();
            match self.read(Some(cursor.clone()), None).await {
                Ok(more) if !more.text.is_empty() => return Some(more),
                _ if gone => return None,
                Ok(nothing) => cursor = nothing.cursor,
                Err(error) if error.status() == StatusCode::SERVICE_UNAVAILABLE => {}
                Err(_) => return None,
            }
            tokio::time::sleep(FOLLOW_INTERVAL).await;
        }
    }
}
