//! Sets up the new version of a topology while the old one still runs, so that an update stops
//! the flow only for as long as workers take to start.

use std::collections::BTreeMap;
use std::sync::Arc;

use storm_topology::ids::UpdateId;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::plan::Wanted;
use super::{Shared, code};

pub async fn prepare_updates(shared: Arc<Shared>, mut wanted: watch::Receiver<Wanted>) {
    // Dropping a set ends its task, and with it a running `setup`.
    let mut tasks = BTreeMap::<UpdateId, JoinSet<()>>::new();
    while wanted.changed().await.is_ok() {
        let due = wanted.borrow_and_update().updates_on(shared.config.node);
        tasks.retain(|id, _| due.contains_key(id));
        shared.prepared.lock().retain(|id, _| due.contains_key(id));
        for (id, version) in due {
            let shared = shared.clone();
            let prepare = async move {
                let outcome = code::prepare(&shared, &version).await;
                let outcome = outcome.map(drop).map_err(|error| format!("{error:#}"));
                shared.prepared.lock().insert(id, outcome);
            };
            tasks.entry(id).or_insert_with(|| JoinSet::from_iter([prepare]));
        }
    }
}
