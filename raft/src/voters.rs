//! Which members vote, as a pure function.
//!
//! There are 1, 3 or 5 voters. The number grows with the healthy members, and shrinks only when
//! members leave: silence may be a partition, and a silent voter still holds confirmed writes.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::NodeId;

/// A voter that is silent for this long is replaced by a healthy learner. A restart takes less.
pub const REPLACE_AFTER: Duration = Duration::from_secs(10);
/// A member heard from within this time is alive.
const ALIVE_WITHIN: Duration = Duration::from_secs(2);

/// A member, as the leader sees it.
#[derive(Debug, Clone)]
pub struct MemberView {
    pub id: NodeId,
    pub voter: bool,
    pub silent_for: Duration,
    pub caught_up: bool,
    pub leaving: bool,
}

impl MemberView {
    fn alive(&self) -> bool {
        self.silent_for < ALIVE_WITHIN
    }

    pub fn healthy(&self) -> bool {
        self.alive() && self.caught_up
    }
}

/// The voters to change to, if any. Asking again after the change gives `None`.
pub fn next_voters(leader: NodeId, members: &[MemberView]) -> Option<BTreeSet<NodeId>> {
    let staying = || members.iter().filter(|member| !member.leaving);
    let current: BTreeSet<_> = members.iter().filter(|m| m.voter).map(|m| m.id).collect();
    let mut pool: Vec<_> = staying().filter(|m| m.voter || m.healthy()).collect();
    let healthy = pool.iter().filter(|member| member.healthy()).count();
    let size = voter_count(healthy).max(voter_count(current.len().min(pool.len())));
    if size < current.len() && staying().any(|m| !m.voter && m.alive() && !m.caught_up) {
        // A learner will soon be able to become a voter.
        return None;
    }
    pool.sort_by_key(|m| {
        (m.id != leader, m.silent_for >= REPLACE_AFTER, !m.voter, !m.healthy(), m.id)
    });
    pool.truncate(size);
    let next: BTreeSet<_> = pool.iter().map(|member| member.id).collect();
    let can_commit = pool.iter().filter(|member| member.healthy()).count() > size / 2;
    (can_commit && next != current).then_some(next)
}

fn voter_count(members: usize) -> usize {
    match members {
        ..3 => 1,
        3..5 => 3,
        5.. => 5,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is a member, numbered from 1, and the first leads. A word is `v`oter or `l`earner,
    /// then any of `d`ead, briefly `s`ilent, `b`ehind and e`x`iting.
    fn next(members: &str) -> Option<Vec<NodeId>> {
        let view = |(id, word): (NodeId, &str)| MemberView {
            id,
            voter: word.starts_with('v'),
            silent_for: match (word.contains('d'), word.contains('s')) {
                (true, _) => REPLACE_AFTER,
                (_, true) => ALIVE_WITHIN,
                _ => Duration::ZERO,
            },
            caught_up: !word.contains('b'),
            leaving: word.contains('x'),
        };
        let members: Vec<_> = (1..).zip(members.split(' ')).map(view).collect();
        next_voters(1, &members).map(Vec::from_iter)
    }

    #[test]
    fn voters_grow_to_three_and_five_with_healthy_members() {
        assert_eq!(next("v l"), None);
        assert_eq!(next("v l lb"), None);
        assert_eq!(next("v l l"), Some(vec![1, 2, 3]));
        assert_eq!(next("v v v l"), None);
        assert_eq!(next("v v v l l l"), Some(vec![1, 2, 3, 4, 5]));
        assert_eq!(next("v v v v v l l"), None);
    }

    #[test]
    fn a_learner_replaces_a_dead_voter_but_not_a_restarting_one() {
        assert_eq!(next("v vs v l"), None);
        assert_eq!(next("v vd v l"), Some(vec![1, 3, 4]));
        assert_eq!(next("v vd v l l"), Some(vec![1, 3, 4]));
        assert_eq!(next("v vd v ld"), None);
    }

    #[test]
    fn only_leaving_shrinks_the_voters() {
        assert_eq!(next("v v vd"), None);
        assert_eq!(next("v v vx"), Some(vec![1]));
        assert_eq!(next("v v vx lb"), None);
        assert_eq!(next("v vd v v vx"), Some(vec![1, 3, 4]));
        assert_eq!(next("vx l"), Some(vec![2]));
        assert_eq!(next("vx ld"), None);
        assert_eq!(next("vx"), None);
    }

    #[test]
    fn every_change_can_commit_and_is_final() {
        for seed in 0..5000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let voters = [1, 3, 5][random.usize(..3)];
            let mut members: Vec<_> = (1..=voters + random.u64(..4))
                .map(|id| MemberView {
                    id,
                    voter: id <= voters,
                    silent_for: Duration::from_secs([0, 0, 0, 5, 60][random.usize(..5)]),
                    caught_up: random.u8(..5) > 0,
                    leaving: random.u8(..6) == 0,
                })
                .collect();
            members[0].silent_for = Duration::ZERO;
            members[0].caught_up = true;
            let Some(next) = next_voters(1, &members) else { continue };
            assert!([1, 3, 5].contains(&next.len()), "seed {seed}");
            members.iter_mut().for_each(|member| member.voter = next.contains(&member.id));
            let healthy = members.iter().filter(|m| m.voter && m.healthy()).count();
            assert!(healthy > next.len() / 2, "seed {seed}");
            assert!(!members.iter().any(|m| m.voter && m.leaving), "seed {seed}");
            assert_eq!(next_voters(1, &members), None, "seed {seed}");
        }
    }
}
