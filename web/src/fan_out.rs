//! Puts a question to many nodes. One that is slow or gone delays a reply only so long.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};
use storm_scheduler::Node;
use tokio::time::{Instant, timeout_at};

use crate::backend::{Answer, Backend, Question};
use crate::error::ApiError;
use crate::read_only;

/// How long all the nodes together have to answer.
const FAN_OUT_TIMEOUT: Duration = Duration::from_secs(3);
const ASKED_AT_ONCE: usize = 128;

/// What the nodes that answered have said, and a line about each of the others.
pub type Answers<'a, T> = (Vec<(&'a Node, T)>, Vec<String>);

/// Asks each of `nodes`, and gives their answers in the order of their ids.
pub async fn ask_nodes<'a>(
    backend: &dyn Backend,
    nodes: Vec<&'a Node>,
    question: Question,
) -> Vec<(&'a Node, Result<Answer, ApiError>)> {
    let deadline = Instant::now() + FAN_OUT_TIMEOUT;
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
pub fn split_answers<'a, T>(
    answers: Vec<(&'a Node, Result<Answer, ApiError>)>,
    what: &str,
    pick: impl Fn(Answer) -> Option<T>,
) -> Answers<'a, T> {
    let mut found = Vec::new();
    let mut missing = Vec::new();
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
    ask_until(Instant::now() + FAN_OUT_TIMEOUT, backend, node, question).await
}

async fn ask_until(
    deadline: Instant,
    backend: &dyn Backend,
    node: &Node,
    question: Question,
) -> Result<Answer, ApiError> {
    let silent = |_| ApiError::unavailable(format!("node {} did not answer", node.info.address));
    timeout_at(deadline, read_only::ask(backend, node.id, question)).await.map_err(silent)?
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    use axum::body::Body;
    use futures_util::future::{self, BoxFuture};
    use storm_scheduler::{Action, ClusterState, NodeInfo, Reply, Topology};
    use storm_topology::assignment::NodeId;
    use storm_topology::config::Config;
    use storm_topology::problem::Problems;
    use storm_topology::spec::TopologySpec;

    use super::*;
    use crate::api::{Submitted, UpdatePlan};
    use crate::{Submission, View};

    type Later<'a, T> = BoxFuture<'a, Result<T, ApiError>>;

    /// Only the first `answering` nodes that are asked ever answer.
    struct Nodes {
        answering: u64,
        asked: AtomicU64,
    }

    impl Backend for Nodes {
        fn ask(&self, _: NodeId, _: Question) -> Later<'_, Answer> {
            match self.asked.fetch_add(1, Relaxed) < self.answering {
                true => future::ok(Answer::Workers(Vec::new())).boxed(),
                false => future::pending().boxed(),
            }
        }

        fn state(&self) -> Arc<ClusterState> {
            unreachable!()
        }

        fn view(&self) -> View {
            unreachable!()
        }

        fn config(&self) -> Config {
            unreachable!()
        }

        fn propose(&self, _: Action) -> Later<'_, Reply> {
            unreachable!()
        }

        fn submit(&self, _: Submission) -> Later<'_, Submitted> {
            unreachable!()
        }

        fn update(&self, _: String, _: Submission, _: bool) -> Later<'_, UpdatePlan> {
            unreachable!()
        }

        fn apply(&self, _: Submission, _: bool) -> Later<'_, crate::api::Applied> {
            unreachable!()
        }

        fn roll_back(&self, _: crate::Rollback) -> Later<'_, crate::api::RollbackPlan> {
            unreachable!()
        }

        fn savepoint(&self, _: String) -> Later<'_, Body> {
            unreachable!()
        }

        fn drpc(
            &self,
            _: String,
            _: String,
            _: Option<std::time::Duration>,
        ) -> BoxFuture<'_, storm_topology::service::DrpcOutcome> {
            unreachable!()
        }

        fn dead_letters(
            &self,
            _: String,
            _: std::ops::Range<u64>,
        ) -> Later<'_, crate::api::DeadLetters> {
            unreachable!()
        }

        fn change_dead_letters(
            &self,
            _: String,
            _: storm_topology::dead_letter::Action,
        ) -> Later<'_, crate::api::DeadLettersChanged> {
            unreachable!()
        }

        fn check(&self, _: &TopologySpec, _: bool) -> Problems {
            unreachable!()
        }

        fn spec<'a>(&'a self, _: &'a Topology) -> Later<'a, Arc<TopologySpec>> {
            unreachable!()
        }

        fn remove(&self, _: NodeId) -> Later<'_, ()> {
            unreachable!()
        }

        fn backup(&self) -> Later<'_, Body> {
            unreachable!()
        }
    }

    #[tokio::test]
    async fn a_node_beyond_those_asked_at_once_waits_for_one_of_them_to_answer() {
        let info = NodeInfo::default();
        let node = Node { id: NodeId(1), info, draining: false, down_since_ms: None };
        for (nodes, answering, asked) in [(128, 0, 128), (129, 0, 128), (129, 1, 129)] {
            let backend = Nodes { answering, asked: AtomicU64::new(0) };
            assert!(
                ask_nodes(&backend, vec![&node; nodes], Question::Workers).now_or_never().is_none()
            );
            assert_eq!(backend.asked.into_inner(), asked);
        }
    }
}
