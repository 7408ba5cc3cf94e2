//! What is wrong with the cluster itself: lost nodes, and a quorum that is lost or nearly so.

use storm_topology::assignment::NodeId;

use super::format::command;
use super::{Finding, Kind, Severity};
use crate::explain::count;
use crate::{ClusterState, Node};

/// How many lost nodes one finding names.
const NODES_NAMED: usize = 10;

/// What the answering node knows of Raft.
pub struct Quorum {
    pub voters: Vec<NodeId>,
    /// Whether it is in touch with a leader that has a quorum.
    pub has_leader: bool,
}

/// A quorum that is lost, or that one more failure would lose. It concerns every topology.
pub fn quorum_at_risk(state: &ClusterState, quorum: &Quorum) -> Option<Finding> {
    let voters = quorum.voters.len();
    let majority = quorum.voters.len() / 2 + 1;
    if !quorum.has_leader {
        let summary = "this node is out of touch with a quorum";
        let finding = Finding::new(Kind::NoQuorum, Severity::Critical, summary)
            .because([
                format!(
                    "it knows of no leader, which takes {majority} of {}",
                    count(voters, "voter")
                ),
                "workers run on, but none is replaced and no checkpoint commits".into(),
            ])
            .remedy(
                "An election takes a few seconds. If it lasts, start the voters that are down, or \
                 mend the network. Only if most are lost for good, stop a survivor and run \
                 `storm-node recover` on its data folder.",
            );
        return Some(finding.command("storm-node nodes".to_owned()));
    }
    let nodes = quorum.voters.iter().filter_map(|id| state.node(*id));
    let lost: Vec<_> = nodes.filter(|node| !node.is_up()).collect();
    let up = voters - lost.len();
    (!lost.is_empty() && up <= majority).then(|| {
        let summary = "the cluster is one failure away from losing its quorum";
        Finding::new(Kind::QuorumAtRisk, Severity::Warning, summary)
            .because([format!("{up} of its {voters} voters are up, and it needs {majority}")])
            .because(lines(&lost))
            .remedy(
                "Start the lost node again, or join a new one, which takes its vote. Until then, \
                 stop and restart no other node.",
            )
            .command("storm-node nodes".to_owned())
    })
}

pub fn diagnose_cluster(state: &ClusterState, quorum: &Quorum) -> Vec<Finding> {
    let finding = quorum_at_risk(state, quorum).or_else(|| lost_nodes(state));
    finding.into_iter().chain(lone_voter(state, quorum)).collect()
}

fn lost_nodes(state: &ClusterState) -> Option<Finding> {
    let lost: Vec<_> = state.nodes().filter(|node| !node.is_up()).collect();
    let first = lost.first()?;
    let summary = format!("the cluster has lost {}", count(lost.len(), "node"));
    let remove = command("remove", &first.id.to_string());
    let finding = Finding::new(Kind::NodeLost, Severity::Warning, summary).because(lines(&lost));
    // A removal cannot be undone, so it is not the command to paste.
    let remedy = format!("Start it again or, if it is gone for good, run `{remove}`.");
    Some(finding.remedy(remedy).command("storm-node nodes".to_owned()))
}

/// One node is plainly no cluster. Two look as if they could lose either, and cannot.
fn lone_voter(state: &ClusterState, quorum: &Quorum) -> Option<Finding> {
    let [voter] = quorum.voters[..] else { return None };
    let address = &state.node(voter)?.info.address;
    (state.nodes().count() == 2).then(|| {
        let summary = "the cluster is one failure away from losing its quorum";
        Finding::new(Kind::QuorumAtRisk, Severity::Advice, summary)
            .because([format!("of its two nodes, only {address} votes")])
            .remedy("Join a third node. All three then vote, and any one of them may fail.")
    })
}

fn lines(lost: &[&Node]) -> impl Iterator<Item = String> {
    lost.iter().take(NODES_NAMED).map(|it| format!("node {} at {} is down", it.id, it.info.address))
}
