//! openraft's state machine: runs the application's [`Machine`] and keeps its records in sled.
//!
//! The records are durable once applied, so a snapshot is never stored. It is only a copy in
//! memory, to send to a node that is too far behind.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use parking_lot::Mutex;

use crate::adapter::Types;
use crate::format::{Applied, Entry, Payload};
use crate::store::Store;
use crate::{Machine, Records};

pub type Snapshot = SnapshotOf<Types, Arc<Records>>;

pub struct StateMachine {
    store: Store,
    machine: Box<dyn Machine>,
    applied: Applied,
    stored: Arc<Records>,
    snapshot: Arc<Mutex<Option<Snapshot>>>,
}

impl StateMachine {
    pub fn open(store: Store, mut machine: Box<dyn Machine>) -> io::Result<Self> {
        let stored = Arc::new(store.records()?);
        machine.restore(&stored).map_err(io::Error::other)?;
        Ok(Self { applied: store.applied()?, store, machine, stored, snapshot: Arc::default() })
    }

    async fn save(&mut self, records: Arc<Records>) -> io::Result<()> {
        let old = std::mem::replace(&mut self.stored, records.clone());
        let applied = self.applied.clone();
        let save = move |store: &Store| {
            store.change(|change| change.set_state(&applied, &old, &records))?;
            store.sync()
        };
        self.store.blocking(save).await
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Arc<Records>;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let meta = self.applied.clone().core()?;
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut replies = Vec::new();
        while let Some((entry, responder)) = entries.try_next().await? {
            let Entry { id, payload } = Entry::of(entry);
            let mut reply = Vec::new();
            match payload {
                Payload::Blank => {}
                Payload::Command(command) => {
                    reply = self.machine.apply(&command).map_err(io::Error::other)?;
                }
                Payload::Membership(membership) => {
                    self.applied.membership_at = Some(id);
                    self.applied.membership = membership;
                }
            }
            self.applied.last = Some(id);
            replies.extend(responder.map(|responder| (responder, reply)));
        }
        self.save(Arc::new(self.machine.records())).await?;
        replies.into_iter().for_each(|(responder, reply)| responder.send(reply));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        SnapshotBuilder {
            applied: self.applied.clone(),
            records: self.stored.clone(),
            current: self.snapshot.clone(),
        }
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        records: Arc<Records>,
    ) -> io::Result<()> {
        self.machine.restore(&records).map_err(io::Error::other)?;
        self.applied = Applied::of(meta);
        self.save(records.clone()).await?;
        *self.snapshot.lock() = Some(Snapshot { meta: meta.clone(), snapshot: records });
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.snapshot.lock().clone())
    }
}

pub struct SnapshotBuilder {
    applied: Applied,
    records: Arc<Records>,
    current: Arc<Mutex<Option<Snapshot>>>,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = Arc<Records>;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let built = Snapshot { meta: self.applied.clone().core()?, snapshot: self.records.clone() };
        let mut current = self.current.lock();
        // A newer one may have been installed since this builder was made.
        if current.as_ref().is_none_or(|old| old.meta.last_log_id <= built.meta.last_log_id) {
            *current = Some(built.clone());
        }
        Ok(built)
    }
}
