//! openraft's log storage, on a [`Store`].

use std::fmt::Debug;
use std::io;
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::ops::RangeBounds;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogState, RaftLogReader};

use crate::adapter::Types;
use crate::contents::{PURGED, VOTE};
use crate::format::{Entry, LogId, Vote};
use crate::store::Store;

/// An append stops growing at this size. openraft counts only entries, and a follower far behind
/// on large ones would get messages that never arrive in time.
const APPEND_BYTES: usize = 512 << 10;

#[derive(Clone)]
pub struct Log(pub Store);

impl Log {
    async fn read(
        &self,
        from: Bound<u64>,
        to: Bound<u64>,
        budget: usize,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let read = move |store: &Store| {
            let mut entries = Vec::new();
            let mut bytes = 0;
            for item in store.entries(from, to) {
                let (entry, size) = item?;
                entries.push(entry.core()?);
                bytes += size;
                if bytes >= budget {
                    break;
                }
            }
            Ok(entries)
        };
        self.0.blocking(read).await
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        self.read(range.start_bound().cloned(), range.end_bound().cloned(), usize::MAX).await
    }

    async fn limited_get_log_entries(
        &mut self,
        start: u64,
        end: u64,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let entries = self.read(Included(start), Excluded(end), APPEND_BYTES).await?;
        // Once a follower's log has gone back, openraft may purge the entries that a stream to it is
        // still reading. It asserts that they have no gap, but copes with getting none.
        let unbroken = (start..).zip(entries).take_while(|(index, it)| it.log_id.index == *index);
        Ok(unbroken.map(|(_, entry)| entry).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.0.blocking(|store| store.get(VOTE)).await?.map(Vote::core))
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let purged = self.0.get::<LogId>(PURGED)?;
        let last = self.0.entries(Unbounded, Unbounded).next_back().transpose()?;
        Ok(LogState {
            last_purged_log_id: purged.map(LogId::core),
            last_log_id: last.map(|(entry, _)| entry.id).or(purged).map(LogId::core),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        let vote = Vote::of(*vote);
        let save = move |store: &Store| {
            store.change(|change| change.set(VOTE, &vote))?;
            store.sync()
        };
        self.0.blocking(save).await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        let entries: Vec<_> = entries.into_iter().map(Entry::of).collect();
        self.0.blocking(move |store| entries.iter().try_for_each(|e| store.append(e))).await?;
        self.0.on_synced(Box::new(|outcome| callback.io_completed(outcome)));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.0.blocking(move |store| store.truncate_after(last.map(LogId::of))).await
    }

    /// A purge is not synced, since one that a crash undoes is simply done again.
    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        let purge = move |store: &Store| {
            store.change(|change| {
                change.remove_entries(Unbounded, Included(last.index))?;
                change.set(PURGED, &LogId::of(last))
            })
        };
        self.0.blocking(purge).await
    }
}
