use super::*;
use crate::{Action, Rebalance};

fn wide(workers: u32) -> TopologySpec {
    let mut spec = chain(6, Grouping::Shuffle);
    spec.config.insert("topology.workers".into(), workers.into());
    spec
}

#[test]
fn work_without_a_node_is_critical_and_too_few_slots_a_warning() {
    let mut spec = wide(1);
    spec.components[2].placement.insert("gpu".into(), "yes".into());
    DoctorFixture::new(spec).finds_one(Kind::Unplaced, &["Critical", "gpu=yes"]);
    DoctorFixture::new(wide(5)).finds_one(Kind::Unplaced, &["Warning", "4 of 5 workers"]);
    DoctorFixture::new(wide(4)).finds(&[]);
}

#[test]
fn a_new_node_is_owed_a_share_until_a_rebalance_gives_it_one() {
    let mut fixture = DoctorFixture::on(2, wide(3));
    fixture.finds(&[]);
    fixture.cluster.join(4, &[]);
    fixture.finds_one(Kind::UnevenPlacement, &["n3:80 runs 0 workers", "would move 1 worker"]);
    let topology = "job".into();
    let change = Rebalance::default();
    fixture.cluster.request(Action::Rebalance { topology, wait_secs: Some(0), change }).unwrap();
    fixture.cluster.run(Duration::from_secs(2));
    fixture.finds(&[]);
}

#[test]
fn a_node_that_could_not_take_a_worker_is_owed_none() {
    let mut fixture = DoctorFixture::new(wide(2));
    fixture.cluster.join(0, &[]);
    fixture.finds(&[]);
    let mut fixture = DoctorFixture::plain();
    fixture.cluster.join(4, &[]);
    fixture.finds(&[]);
}

fn cluster(nodes: usize, voters: usize, lost: usize, has_leader: bool) -> Vec<(Kind, Severity)> {
    let mut cluster = Simulation::default();
    let ids: Vec<_> = (0..nodes).map(|_| cluster.join(1, &[])).collect();
    cluster.run(Duration::from_secs(1));
    cluster.silent.extend(&ids[..lost]);
    cluster.run(Duration::from_secs(20));
    let quorum = Quorum { voters: ids[..voters].into(), has_leader };
    diagnose_cluster(&cluster.state, &quorum).iter().map(|it| (it.kind, it.severity)).collect()
}

#[test]
fn a_quorum_is_at_risk_when_no_voter_can_be_spared() {
    for (nodes, voters) in [(1, 1), (3, 3), (6, 5)] {
        assert_eq!(cluster(nodes, voters, 0, true), []);
    }
    assert_eq!(cluster(2, 1, 0, true), [(Kind::QuorumAtRisk, Severity::Advice)]);
    assert_eq!(cluster(3, 3, 1, true), [(Kind::QuorumAtRisk, Severity::Warning)]);
    assert_eq!(cluster(5, 5, 1, true), [(Kind::NodeLost, Severity::Warning)]);
    assert_eq!(cluster(5, 5, 2, true), [(Kind::QuorumAtRisk, Severity::Warning)]);
    assert_eq!(cluster(3, 3, 1, false), [(Kind::NoQuorum, Severity::Critical)]);
}
