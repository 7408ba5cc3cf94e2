//! How a node whose Raft store is damaged gets back into its cluster.
//!
//! It may have forgotten votes and entries that the others count on, so it takes no part under its
//! old id. It waits until the others have a quorum without it, which proves that they hold every
//! confirmed write. Only then does it set its store aside, and join as a new node.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures_util::future::join_all;
use storm_raft::{Damage, Store};
use tokio::task::block_in_place;

use crate::node::folder::{DAMAGED, DataFolder, how_to_clear};
use crate::node::net::peers::{Peer, Peers};
use crate::node::throttled_warning::ThrottledWarning;

const RETRY: Duration = Duration::from_millis(250);

/// Fails if the node has no other to heal from.
pub fn check_can_heal(damage: &Damage, has_seeds: bool, data_dir: &Path) -> anyhow::Result<()> {
    if damage.peers.as_ref().map_or(has_seeds, |peers| !peers.is_empty()) {
        return Ok(());
    }
    let may_have_peers = damage.peers.is_none();
    bail!(
        "{}. It was left as it is, and this node knows of no other to heal from.{} To go back to \
         the last state that can be read, run `storm-node recover --accept-loss`. To `restore` a \
         backup instead, first {}",
        describe(damage, data_dir),
        if may_have_peers { " If its cluster has other nodes, start it with --join." } else { "" },
        how_to_clear(data_dir)
    )
}

pub fn describe(damage: &Damage, data_dir: &Path) -> String {
    format!("the Raft store in {} is damaged: {}", data_dir.display(), damage.cause)
}

/// Returns the store that has replaced the damaged one.
pub async fn heal(peers: &Peers, folder: &DataFolder, damage: &Damage) -> anyhow::Result<Store> {
    let description = describe(damage, folder.path());
    tracing::error!("{description}. This node neither leads nor votes until it has healed");
    let mut warning = ThrottledWarning::default();
    let (cluster, leader) = loop {
        let seeds = peers.seeds().await;
        let answers = join_all(seeds.iter().map(|seed| ask_for_quorum(peers, seed, damage))).await;
        let mut problems = Vec::new();
        let found = seeds.iter().zip(answers).find_map(|(seed, answer)| {
            answer.map_err(|error| problems.push(format!("{}: {error:#}", seed.address))).ok()
        });
        if let Some(found) = found {
            break found;
        }
        warning.warn(format_args!(
            "{description}. It heals once the other voters have a quorum; if they never will, \
                 run `storm-node recover` for a sound node ({})",
            problems.join("; ")
        ));
        tokio::time::sleep(RETRY).await;
    };
    let known = [vec![leader], damage.peers.clone().unwrap_or_default()].concat();
    let store = block_in_place(|| folder.replace_store(peers.node().0, cluster, &known))?;
    tracing::warn!(
        "set the damaged store aside in {}, and is joining again as node {}",
        folder.path().join(DAMAGED).display(),
        peers.node()
    );
    Ok(store)
}

/// The cluster's id and its leader's address, if `seed` knows of a quorum without this node.
async fn ask_for_quorum(
    peers: &Peers,
    seed: &Peer,
    damage: &Damage,
) -> anyhow::Result<(u64, String)> {
    let greeting = peers.hello(seed).await?;
    let cluster = greeting.cluster.context("it is in no cluster")?;
    ensure!(damage.cluster.is_none_or(|own| own == cluster), "it is in another cluster");
    let leader = greeting.leader.filter(|(id, _)| Some(id.0) != damage.node);
    let (_, address) = leader.context("it knows of no leader")?;
    Ok((cluster, address))
}
