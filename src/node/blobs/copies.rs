//! Keeps each bundle on enough nodes, and no longer than it is needed.
//!
//! Blobs are only ever pulled, by hash, and checked on arrival. Every voter pulls every bundle
//! that the state names, which is all the repair there is; other nodes pull what they run.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use storm_raft::Raft;
use storm_scheduler::BlobId;
use storm_topology::assignment::NodeId;
use tokio::task::block_in_place;

use super::Incoming;
use crate::node::Node;
use crate::node::nag::Nag;
use crate::node::net::peers::Peer;
use crate::node::net::rpc::{BLOB_PATH, Call};
use crate::supervisor::is_disk_full;

const REPAIR_INTERVAL: Duration = Duration::from_secs(1);
/// An unnamed blob is kept this long. It outlasts the commit of the submit that will name it.
const GRACE: Duration = Duration::from_secs(30);
/// For the largest bundle over a slow link.
const STORE_TIMEOUT: Duration = Duration::from_secs(600);

impl Node {
    /// The path of a sound copy on this node, which is fetched if need be, first from `hint`.
    pub async fn obtain(&self, blob: BlobId, hint: Option<NodeId>) -> anyhow::Result<PathBuf> {
        let _turn = self.turn_to_fetch(blob).await;
        self.obtain_alone(blob, hint).await.map(|()| self.blobs.path(blob))
    }

    pub async fn turn_to_fetch(&self, blob: BlobId) -> tokio::sync::OwnedMutexGuard<()> {
        self.fetching.retain(|_, turn| Arc::strong_count(turn) > 1);
        let turn = self.fetching.entry(blob).or_default().clone();
        turn.lock_owned().await
    }

    /// A small cluster may need any of its learners for a recovery, or as its next voter.
    pub fn keeps_all(&self, raft: &Raft) -> bool {
        let members = raft.status().members;
        members.len() < 3 || members.get(&self.id.0).is_some_and(|member| member.voter)
    }

    async fn obtain_alone(&self, blob: BlobId, hint: Option<NodeId>) -> anyhow::Result<()> {
        self.blobs.want(blob);
        // Repair comes here for every bundle twice a second, and each `block_in_place` may start a
        // thread.
        if self.blobs.is_checked(blob) || block_in_place(|| self.blobs.holds(blob))? {
            return Ok(());
        }
        self.blobs.check_room(0)?;
        let mut sources = self.members();
        sources.retain(|(peer, _)| peer.id != Some(self.id));
        // Asking all at once means that a frozen node delays nobody.
        let ask = async |peer: Peer| {
            if hint.is_some() && peer.id != hint {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            let holds = self.peers.call(&peer, &Call::Holds { blob }, GRACE / 2).await;
            (peer, holds)
        };
        let mut answers: FuturesUnordered<_> = sources.into_iter().map(|(it, _)| ask(it)).collect();
        let mut problems = Vec::new();
        while let Some((peer, holds)) = answers.next().await {
            let copy = match holds {
                Ok(false) => continue,
                Ok(true) => self.download_blob(&peer, blob).await,
                Err(error) => Err(error),
            };
            match copy {
                Ok(copy) => return Ok(block_in_place(|| self.blobs.keep(copy))?),
                Err(error) if is_disk_full(&error) => return Err(error),
                Err(error) => problems.push(format!("{}: {error:#}", peer.address)),
            }
        }
        problems.sort();
        ensure!(problems.is_empty(), "cannot fetch bundle {blob} ({})", problems.join("; "));
        bail!("no node has bundle {blob}; restore a backup, or submit the topology again")
    }

    async fn download_blob(&self, holder: &Peer, blob: BlobId) -> anyhow::Result<Incoming> {
        let chunks = self.peers.download(holder, &format!("{BLOB_PATH}/{blob}")).await?;
        let copy = self.blobs.receive(chunks).await?;
        ensure!(copy.hash == blob, "it sent a damaged copy");
        Ok(copy)
    }

    /// Has each of `peers` store a blob, and returns once `needed` of them have.
    pub async fn store_on(
        self: &Arc<Self>,
        blob: BlobId,
        peers: Vec<Peer>,
        needed: usize,
    ) -> anyhow::Result<()> {
        let store = |peer: Peer| {
            let node = self.clone();
            // On tasks of their own, the slower ones finish too.
            tokio::spawn(async move {
                let stored = match peer.id == Some(node.id) {
                    true => node.obtain(blob, None).await.map(drop),
                    false => node.peers.call(&peer, &Call::Store { blob }, STORE_TIMEOUT).await,
                };
                stored.with_context(|| peer.address)
            })
        };
        let mut pending: FuturesUnordered<_> = peers.into_iter().map(store).collect();
        let (mut stored, mut problems) = (0, Vec::new());
        while stored < needed {
            if stored + pending.len() < needed {
                bail!(
                    "{needed} nodes must store the bundle, and too few can: {}",
                    problems.join("; ")
                );
            }
            self.blobs.want(blob);
            match tokio::time::timeout(REPAIR_INTERVAL, pending.next()).await {
                Ok(Some(Ok(Ok(())))) => stored += 1,
                Ok(Some(Ok(Err(error)))) => problems.push(format!("{error:#}")),
                Ok(_) => {}
                Err(_) => drop(self.read_current().await?),
            }
        }
        Ok(())
    }

    /// Returns once a majority of the voters have the blob on disk.
    pub async fn store_on_majority(self: &Arc<Self>, blob: BlobId) -> anyhow::Result<()> {
        // A copy made early in a long first round may be near the end of its grace, and the
        // voters may have changed. The second round is quick, and settles both.
        for _ in 0..2 {
            let voters = self.members().into_iter().filter(|(_, voter)| *voter);
            let voters: Vec<_> = voters.map(|(peer, _)| peer).collect();
            let majority = voters.len() / 2 + 1;
            self.store_on(blob, voters, majority).await?;
        }
        Ok(())
    }

    pub async fn repair_blobs(self: Arc<Self>, raft: Raft) {
        let mut nags = BTreeMap::<BlobId, Nag>::new();
        loop {
            // Were it ready sooner, replacing the nodes one by one could lose a bundle's last copy.
            let stocked = self.stocked.load(Ordering::Relaxed)
                || (self.seated.load(Ordering::Relaxed) && raft.catch_up().await.is_ok());
            let keeps_all = self.keeps_all(&raft);
            let named = self.state.get().referenced_blobs();
            nags.retain(|blob, _| named.contains(blob));
            for blob in named.into_iter().filter(|_| keeps_all) {
                match self.obtain(blob, None).await {
                    Ok(_) => drop(nags.remove(&blob)),
                    Err(error) => nags.entry(blob).or_default().warn(format_args!("{error:#}")),
                }
            }
            self.stocked.store(stocked, Ordering::Relaxed);
            tokio::time::sleep(REPAIR_INTERVAL / if stocked { 2 } else { 10 }).await;
        }
    }

    pub async fn sweep_blobs(self: Arc<Self>) {
        loop {
            tokio::time::sleep(GRACE / 6).await;
            // A stale state may not name a bundle that was confirmed since.
            let (state, current) = self.read().await;
            state.referenced_blobs().into_iter().for_each(|blob| self.blobs.want(blob));
            if current && let Err(error) = block_in_place(|| self.blobs.sweep(GRACE)) {
                tracing::warn!("cannot clean up bundles: {error}");
            }
        }
    }
}
