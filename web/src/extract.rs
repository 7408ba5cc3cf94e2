//! Reads paths, queries and bodies, and refuses a bad one with an [`ApiError`] that says why.

use std::time::Duration;

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use bytes::Bytes;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;

use crate::error::ApiError;

/// The limit on a JSON body, which is never more than a few names and numbers.
const MAX_JSON_BYTES: usize = 64 << 10;
/// Many clients read no reply until they have sent all, so some excess is read and thrown away.
const MAX_DISCARDED_BYTES: usize = 32 << 20;
/// How long a client has to send a body that is read whole.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Path<T>(pub T);

impl<S: Sync + Send, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|error| ApiError::invalid(error.body_text()))
    }
}

pub struct Query<T>(pub T);

impl<S: Sync + Send, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|error| ApiError::invalid(error.body_text()))
    }
}

/// Reads a parameter that is on or off. Naming it with no value turns it on.
pub fn flag(name: &str, value: Option<&str>) -> Result<bool, ApiError> {
    match value.map(str::to_ascii_lowercase).as_deref() {
        Some("true" | "1" | "") => Ok(true),
        Some("false" | "0") | None => Ok(false),
        Some(other) => Err(ApiError::invalid(format!("`{name}` is true or false, not {other:?}"))),
    }
}

pub async fn whole(body: Body, limit: usize) -> Result<Bytes, ApiError> {
    let read = async {
        let mut chunks = body.into_data_stream();
        let mut bytes = Vec::new();
        let mut size = 0;
        while size <= limit + MAX_DISCARDED_BYTES
            && let Some(chunk) = chunks.next().await
        {
            let chunk = chunk.map_err(|e| ApiError::invalid(format!("the body broke off: {e}")))?;
            size += chunk.len();
            if size <= limit {
                bytes.extend_from_slice(&chunk);
            }
        }
        if size > limit {
            return Err(ApiError::too_large(format!("the body is over {limit} bytes")));
        }
        Ok(bytes.into())
    };
    let late = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body took too long to arrive");
    tokio::time::timeout(BODY_TIMEOUT, read).await.map_err(late)?
}

/// Reads a JSON body, and gives `None` for an empty one. The content type is not looked at, since
/// `curl -d` gets it wrong.
pub async fn json<T: DeserializeOwned>(body: Body) -> Result<Option<T>, ApiError> {
    let bytes = whole(body, MAX_JSON_BYTES).await?;
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
    if bytes.is_empty() {
        return Ok(None);
    }
    let wrong = |error: &dyn std::fmt::Display| ApiError::invalid(format!("in the body: {error}"));
    let mut reader = serde_json::Deserializer::from_slice(bytes);
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| wrong(&error))?;
    reader.end().map_err(|error| wrong(&error))?;
    Ok(Some(value))
}
