//! The services of a worker in a cluster, which its node provides.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use storm_topology::checkpoint::StoreError;
use storm_topology::service::{DrpcRequest, Reply, Request, TridentRequest};
use storm_topology::trident::split_into_writes;

use super::Services;

const RETRY_EVERY: Duration = Duration::from_millis(100);
const WARN_EVERY: Duration = Duration::from_secs(10);

/// Sends one request to the node, and blocks until it is answered or the connection ends.
type Ask = Box<dyn Fn(Request) -> Result<Reply, StoreError> + Send + Sync>;

/// The number of this worker's next write to one spout's state, once it has opened that state. Its
/// lock is held through each write, so that only one is ever in doubt.
type Sequence = Arc<Mutex<Option<u64>>>;

pub(crate) struct NodeServices {
    ask: Ask,
    /// The sequence for each transaction id.
    sequences: Mutex<HashMap<String, Sequence>>,
}

impl Services for NodeServices {
    fn answer(&self, request: Request, is_stopping: &dyn Fn() -> bool) -> Result<Reply, String> {
        match request {
            Request::Trident { id, request } => self.trident(&id, request, is_stopping),
            // A second try might run the function twice.
            Request::Drpc { request: DrpcRequest::Execute { .. } } => {
                (self.ask)(request).map_err(|error| error.to_string())
            }
            Request::Drpc { .. } => self.ask_with_retry(&request, is_stopping),
        }
    }
}

impl NodeServices {
    pub fn new(ask: impl Fn(Request) -> Result<Reply, StoreError> + Send + Sync + 'static) -> Self {
        Self { ask: Box::new(ask), sequences: Mutex::default() }
    }

    fn trident(
        &self,
        id: &str,
        request: TridentRequest,
        is_stopping: &dyn Fn() -> bool,
    ) -> Result<Reply, String> {
        let ask = |request| {
            self.ask_with_retry(&Request::Trident { id: id.into(), request }, is_stopping)
        };
        let sequence = self.sequences.lock().entry(id.into()).or_default().clone();
        let mut next = sequence.lock();
        // After a failure the state is opened again, which settles a write that is in doubt.
        let mut sequence = next.take().map_or_else(|| open(&ask), Ok)?;
        let reply = match request {
            TridentRequest::Write { changes, .. } => {
                for changes in split_into_writes(changes)? {
                    ask(TridentRequest::Write { sequence, changes })?;
                    sequence += 1;
                }
                Reply::Done
            }
            read => ask(read)?,
        };
        *next = Some(sequence);
        Ok(reply)
    }

    /// Outlasts an election, a lost quorum and a restart of the node.
    fn ask_with_retry(
        &self,
        request: &Request,
        is_stopping: &dyn Fn() -> bool,
    ) -> Result<Reply, String> {
        let mut quiet_since = Instant::now();
        loop {
            match (self.ask)(request.clone()) {
                Err(StoreError::Unavailable(why)) if !is_stopping() => {
                    if quiet_since.elapsed() > WARN_EVERY {
                        tracing::warn!("Trident or DRPC is waiting for the cluster: {why}");
                        quiet_since = Instant::now();
                    }
                    std::thread::sleep(RETRY_EVERY);
                }
                answer => return answer.map_err(|error| error.to_string()),
            }
        }
    }
}

/// Takes hold of a spout's state, and returns the number of the next write.
///
/// An earlier process in this place may have a write on its way. An empty one uses up its number,
/// so that it cannot land after this process has read the state.
fn open(ask: &impl Fn(TridentRequest) -> Result<Reply, String>) -> Result<u64, String> {
    let Reply::Sequence { next } = ask(TridentRequest::NextSequence)? else {
        return Err("the node's answer does not fit the request".into());
    };
    ask(TridentRequest::Write { sequence: next, changes: Vec::new() })?;
    Ok(next + 1)
}

#[cfg(test)]
mod tests {
    use storm_topology::trident::Change;

    use super::*;

    #[test]
    fn a_write_is_repeated_under_its_number_and_a_refusal_has_the_state_opened_again() {
        let no_leader = || Err(StoreError::Unavailable("no leader".into()));
        let write = |sequence, path: Option<&str>| {
            let change = path.map(|path| Change { path: path.into(), data: None });
            TridentRequest::Write { sequence, changes: change.into_iter().collect() }
        };
        let script = Mutex::new(vec![
            (TridentRequest::NextSequence, Ok(Reply::Sequence { next: 5 })),
            (write(5, None), Ok(Reply::Done)),
            (write(6, Some("a")), no_leader()),
            (write(6, Some("a")), Ok(Reply::Done)),
            (write(7, Some("b")), Err(StoreError::Refused("too large".into()))),
            (TridentRequest::NextSequence, Ok(Reply::Sequence { next: 7 })),
            (write(7, None), Ok(Reply::Done)),
            (write(8, Some("c")), no_leader()),
        ]);
        let about = |request| Request::Trident { id: "s".into(), request };
        let services = NodeServices::new(move |request| {
            let (expected, answer) = script.lock().remove(0);
            assert_eq!(request, about(expected));
            answer
        });
        let delete = |path, stops| services.answer(about(write(0, Some(path))), &|| stops);
        assert_eq!(delete("a", false), Ok(Reply::Done));
        assert_eq!(delete("b", false), Err("too large".into()));
        assert_eq!(delete("c", true), Err("no leader".into()));
    }
}
