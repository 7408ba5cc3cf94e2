//! Serves workers' requests for Trident's state. A read is linearizable, and a write is a Raft entry.

use storm_scheduler::{Action, Asker};
use storm_topology::checkpoint::StoreError;
use storm_topology::service::{Reply, TridentRequest};

use super::cluster::Replica;
use super::state::{ChangeError, command};

pub async fn serve(
    replica: &dyn Replica,
    asker: &Asker,
    id: String,
    request: TridentRequest,
) -> Result<Reply, StoreError> {
    let read = async || {
        let state = replica.current_state().await?;
        state.trident_state(asker, &id).map_err(ChangeError::from)
    };
    Ok(match request {
        TridentRequest::Get { path } => {
            Reply::Data { data: read().await?.entries.get(&path).map(String::from) }
        }
        TridentRequest::List { path } => {
            Reply::Children { names: read().await?.entries.children(&path) }
        }
        TridentRequest::NextSequence => {
            Reply::Sequence { next: read().await?.next_sequence(asker.epoch) }
        }
        TridentRequest::Write { sequence, changes } => {
            // A value that is too large is named as such, before Raft would refuse its entry.
            for change in &changes {
                change.check(&id).map_err(StoreError::Refused)?;
            }
            let write = Action::WriteTrident { asker: asker.clone(), id, sequence, changes };
            // Waiting would not show the user that the cluster has a node of an older release.
            if let Err(refusal) = replica.state().encode(&command(write.clone())) {
                return Err(StoreError::Refused(format!("cannot keep Trident's state: {refusal}")));
            }
            replica.propose(write).await?;
            Reply::Done
        }
    })
}
