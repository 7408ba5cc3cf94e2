//! Puts a question to many nodes. One that is slow or gone delays a reply only so long.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};
use storm_scheduler::Node;
use tokio::time::{Instant, timeout_at};

use crate::backend::{Answer, Backend, Question};
use crate::error::ApiError;

/// For all the nodes together.
const SURVEY_TIMEOUT: Duration = Duration::from_secs(3);
const ASKED_AT_ONCE: usize = 128;

/// What the nodes that answered have said, and a line about each of the others.
pub type Sifted<'a, T> = (Vec<(&'a Node, T)>, Vec<String>);

/// Each node's answer, in the order of their ids.
pub async fn survey<'a>(
    backend: &dyn Backend,
    nodes: Vec<&'a Node>,
    question: Question,
) -> Vec<(&'a Node, Result<Answer, ApiError>)> {
    let deadline = Instant::now() + SURVEY_TIMEOUT;
    let mut asks = Vec::new();
    for node in nodes {
        let answer = ask_until(deadline, backend, node, question.clone());
        asks.push(async move { (node, answer.await) }.boxed());
    }
    let mut answers: Vec<_> = stream::iter(asks).buffer_unordered(ASKED_AT_ONCE).collect().await;
    answers.sort_by_key(|(node, _)| node.id);
    answers
}

/// What `pick` finds in each answer, and a line for each node whose `what` are missing.
pub fn sift<'a, T>(
    answers: Vec<(&'a Node, Result<Answer, ApiError>)>,
    what: &str,
    pick: impl Fn(Answer) -> Option<T>,
) -> Sifted<'a, T> {
    let (mut found, mut missing) = (Vec::new(), Vec::new());
    for (node, answer) in answers {
        let other = || ApiError::internal("it answered another question");
        match answer.and_then(|answer| pick(answer).ok_or_else(other)) {
            Ok(picked) => found.push((node, picked)),
            Err(why) => {
                missing.push(format!("node {}'s {what} are missing: {why}", node.info.address))
            }
        }
    }
    (found, missing)
}

pub async fn ask(
    backend: &dyn Backend,
    node: &Node,
    question: Question,
) -> Result<Answer, ApiError> {
    ask_until(Instant::now() + SURVEY_TIMEOUT, backend, node, question).await
}

async fn ask_until(
    deadline: Instant,
    backend: &dyn Backend,
    node: &Node,
    question: Question,
) -> Result<Answer, ApiError> {
    let silent = |_| ApiError::unavailable(format!("node {} did not answer", node.info.address));
    timeout_at(deadline, backend.ask(node.id, question)).await.map_err(silent)?
}
