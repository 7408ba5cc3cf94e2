//! What a client is told of its change is true: done, refused with nothing changed, or in doubt.
//!
//! So once a change may have reached the log, no later failure is passed on as a refusal.

use storm_raft::Error;
use storm_scheduler::Reply;
use storm_scheduler::limits::REQUESTS_KEPT;
use storm_topology::ids::Revision;

use super::{ChangeError, outcome};
use crate::node::cluster::{Cluster, Replica};

/// A try is logged within `MAX_WRITE_LAG` entries of being sent, and the state must then still
/// remember the other try. Every request that it remembers has taken at least one revision.
const RETRY_WITHIN: u64 = REQUESTS_KEPT as u64 - 2 * storm_raft::MAX_WRITE_LAG;

/// The replicated log, as one writer sees it.
pub(crate) trait Log {
    async fn write(&self, command: &[u8]) -> Result<Vec<u8>, Error>;
    async fn current_revision(&self) -> Option<Revision>;
}

impl Log for Cluster {
    async fn write(&self, command: &[u8]) -> Result<Vec<u8>, Error> {
        // Boxing keeps Raft's deeply nested future out of the futures of every caller.
        Box::pin(self.raft.write(command.into())).await
    }

    async fn current_revision(&self) -> Option<Revision> {
        Some(self.current_state().await.ok()?.revision())
    }
}

/// Applies a command that has a request id at most once. `since` is a revision from before the
/// call.
pub async fn once(log: &impl Log, command: &[u8], since: Revision) -> Result<Reply, ChangeError> {
    match log.write(command).await {
        Err(Error::Unconfirmed) => {}
        reply => return outcome(&reply?),
    }
    let doubt = || ChangeError::from(Error::Unconfirmed);
    let revision = log.current_revision().await;
    revision.filter(|now| now.0.saturating_sub(since.0) < RETRY_WITHIN).ok_or_else(doubt)?;
    // Refusing this try says nothing of the first, which may still be on its way.
    outcome(&log.write(command).await.map_err(|_| doubt())?).map_err(|_| doubt())
}

/// Commits a submit between two rounds of copying its bundle, and gives the second one's failure.
///
/// A commit that waited out elections may have outlasted the grace of the unnamed copies.
pub async fn with_copies<Copied: Future<Output = anyhow::Result<()>>>(
    copy: impl Fn() -> Copied,
    commit: impl Future<Output = Result<Reply, ChangeError>>,
) -> Result<(Reply, Option<anyhow::Error>), ChangeError> {
    copy().await.map_err(|error| ChangeError::Unavailable(format!("{error:#}")))?;
    let reply = commit.await?;
    Ok((reply, copy().await.err()))
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use storm_scheduler::Refusal;

    use super::*;

    type Answer = Result<Vec<u8>, Error>;

    struct Script(RefCell<Vec<Answer>>, Option<Revision>);

    impl Log for Script {
        async fn write(&self, _: &[u8]) -> Answer {
            self.0.borrow_mut().remove(0)
        }

        async fn current_revision(&self) -> Option<Revision> {
            self.1
        }
    }

    fn verdict<T>(outcome: Result<T, ChangeError>) -> &'static str {
        match outcome {
            Ok(_) => "done",
            Err(error) if error.to_string().contains("may still take effect") => "in doubt",
            Err(_) => "refused",
        }
    }

    #[tokio::test]
    async fn a_change_that_may_be_in_the_log_is_never_called_refused() {
        let applied = |outcome: Result<Reply, Refusal>| Ok(serde_json::to_vec(&outcome).unwrap());
        let done = || applied(Ok(Reply::default()));
        let taken = || applied(Err(Refusal::Conflict("the name is taken".into())));
        let lost = || Err(Error::Unconfirmed);
        let soon = Some(Revision(1));
        for (answers, revision, expected) in [
            (vec![done()], soon, "done"),
            (vec![taken()], soon, "refused"),
            (vec![Err(Error::NoQuorum)], soon, "refused"),
            (vec![Ok(b"of a later release".into())], soon, "in doubt"),
            (vec![lost(), done()], soon, "done"),
            (vec![lost(), taken()], soon, "in doubt"),
            (vec![lost(), Err(Error::NoQuorum)], soon, "in doubt"),
            (vec![lost(), lost()], soon, "in doubt"),
            (vec![lost()], None, "in doubt"),
            (vec![lost()], Some(Revision(RETRY_WITHIN)), "in doubt"),
        ] {
            let story = format!("{answers:?} {revision:?}");
            let log = Script(answers.into(), revision);
            assert_eq!(verdict(once(&log, b"", Revision(0)).await), expected, "{story}");
            assert_eq!(log.0.into_inner(), [], "{story}");
        }
    }

    #[tokio::test]
    async fn a_bundle_is_copied_again_after_its_commit_and_a_failure_then_is_only_a_warning() {
        for (failing_step, steps, warned) in [
            (0, "copy commit copy", Some(false)),
            (1, "copy", None),
            (3, "copy commit copy", Some(true)),
        ] {
            let taken = RefCell::new(Vec::new());
            let copy = || async {
                taken.borrow_mut().push("copy");
                anyhow::ensure!(taken.borrow().len() != failing_step, Error::NoQuorum);
                Ok(())
            };
            let commit = async {
                taken.borrow_mut().push("commit");
                Ok(Reply::default())
            };
            let outcome = with_copies(copy, commit).await;
            assert_eq!(outcome.ok().map(|(_, failure)| failure.is_some()), warned);
            assert_eq!(taken.into_inner().join(" "), steps);
        }
    }
}
