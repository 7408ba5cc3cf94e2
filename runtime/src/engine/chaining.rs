//! Which executors are chained: each sends all of its tuples to one executor of the next component,
//! in its own worker, and the two may share a thread. Pure.
//!
//! A chain has no branches. Its first executor has all of its senders and its last all of its
//! receivers, so the rest of the topology can wait for it only as for a single executor.

use std::collections::BTreeSet;

use storm_topology::spec::Grouping;

use crate::engine::plan::{Component, ExecutorId, Plan};

/// The executor that `from` is chained to, if any. `chainable` has the components that never block.
pub(crate) fn next_in_chain(
    plan: &Plan,
    chainable: &BTreeSet<String>,
    from: ExecutorId,
) -> Option<ExecutorId> {
    let agrees = |it: &Component| it.settings.chaining && chainable.contains(&it.spec.id);
    let sender = plan.component_of(from);
    let mut receivers = plan.components.iter().filter(|it| it.senders.contains(&from));
    let receiver = receivers.next().filter(|it| agrees(sender) && agrees(it))?;
    let [input] = &receiver.spec.inputs[..] else { return None };
    let [senders, partners] = [sender, receiver].map(|it| executors_by_worker(plan, it));
    let may_choose_task =
        matches!(input.grouping, Grouping::Shuffle | Grouping::LocalOrShuffle | Grouping::None);
    let workers =
        |executors: &[(usize, ExecutorId)]| Vec::from_iter(executors.iter().map(|it| it.0));
    if receivers.next().is_some()
        || plan.cycles.share_a_loop(&sender.spec.id, &receiver.spec.id)
        || (partners.len() > 1 && !may_choose_task)
        || workers(&senders) != workers(&partners)
    {
        return None;
    }
    let at = senders.iter().position(|(_, id)| *id == from)?;
    Some(partners[at].1)
}

/// A component's executors, each with its worker, in the order of the workers.
fn executors_by_worker(plan: &Plan, component: &Component) -> Vec<(usize, ExecutorId)> {
    let ids = BTreeSet::from_iter(component.tasks.iter().filter_map(|it| plan.executor_of(it)));
    let mut placed = Vec::from_iter(ids.iter().map(|id| (plan.executors[id.index()].worker, *id)));
    placed.sort_unstable();
    placed
}

/// The executors of each of a worker's threads, in the order in which tuples pass them.
///
/// Reading is often half of a chain's work. So spouts keep threads of their own unless there are
/// enough of them to keep all `cores` busy.
pub(crate) fn threads(
    plan: &Plan,
    chainable: &BTreeSet<String>,
    cores: usize,
) -> Vec<Vec<ExecutorId>> {
    let has_spare_cores = plan.local_executors().filter(|id| plan.is_spout(*id)).count() < cores;
    let next = |id: &ExecutorId| {
        next_in_chain(plan, chainable, *id).filter(|_| !(has_spare_cores && plan.is_spout(*id)))
    };
    let followers = BTreeSet::from_iter(plan.local_executors().filter_map(|id| next(&id)));
    let firsts = plan.local_executors().filter(|id| !followers.contains(id));
    firsts.map(|first| std::iter::successors(Some(first), next).collect()).collect()
}

#[cfg(test)]
mod tests {
    use storm_topology::config::CHAINING;
    use storm_topology::layout::Layout;
    use storm_topology::spec::{ComponentSpec, Input, Role, TopologySpec};

    use super::*;
    use crate::engine::plan::Site;

    /// `a` → `b` → `c`, each with this many executors.
    fn line(parallelism: u32, grouping: Grouping) -> TopologySpec {
        let mut spec = TopologySpec::default();
        for (id, from) in [("a", None), ("b", Some("a")), ("c", Some("b"))] {
            let mut component = ComponentSpec::new(id, from.map_or(Role::Spout, |_| Role::Bolt));
            component.parallelism = parallelism;
            component.outputs.insert("s".into(), vec!["key".into()]);
            component.inputs.extend(from.map(|from| input(from, grouping.clone())));
            spec.components.push(component);
        }
        spec
    }

    fn input(from: &str, grouping: Grouping) -> Input {
        Input { component: from.into(), stream: "s".into(), grouping }
    }

    fn plan(spec: &TopologySpec) -> Plan {
        Plan::new(Site::default(), spec, &Layout::new(spec), None).unwrap()
    }

    fn shown(plan: &Plan, chainable: &str, cores: usize) -> String {
        let chainable = chainable.chars().map(String::from).collect();
        let name = |id: &ExecutorId| format!("{}{}", plan.component_of(*id).spec.id, id.0);
        let threads = threads(plan, &chainable, cores).into_iter();
        Vec::from_iter(threads.map(|ids| String::from_iter(ids.iter().map(name)))).join(" ")
    }

    #[test]
    fn neighbours_of_equal_parallelism_share_a_thread_where_the_grouping_allows() {
        let by_key = || Grouping::Fields(vec!["key".into()]);
        assert_eq!(shown(&plan(&line(2, Grouping::Shuffle)), "abc", 2), "a0b2c4 a1b3c5");
        assert_eq!(shown(&plan(&line(2, Grouping::Shuffle)), "abc", 3), "a0 a1 b2c4 b3c5");
        assert_eq!(shown(&plan(&line(1, by_key())), "abc", 1), "a0b1c2");
        assert_eq!(shown(&plan(&line(2, by_key())), "abc", 1), "a0 a1 b2 b3 c4 c5");
        let mut unequal = line(1, Grouping::Shuffle);
        unequal.components[2].parallelism = 2;
        assert_eq!(shown(&plan(&unequal), "abc", 1), "a0b1 c2 c3");
    }

    #[test]
    fn a_component_that_may_block_or_opts_out_keeps_its_thread() {
        let mut spec = line(1, Grouping::Shuffle);
        assert_eq!(shown(&plan(&spec), "ac", 1), "a0 b1 c2");
        spec.components[2].config.insert(CHAINING.into(), false.into());
        assert_eq!(shown(&plan(&spec), "abc", 1), "a0b1 c2");
    }

    #[test]
    fn a_chain_ends_at_a_branch_a_merge_and_a_loop() {
        let rewired = |change: fn(&mut [ComponentSpec])| {
            let mut spec = line(1, Grouping::Shuffle);
            change(&mut spec.components);
            shown(&plan(&spec), "abc", 1)
        };
        assert_eq!(rewired(|all| all[2].inputs[0].component = "a".into()), "a0 b1 c2");
        assert_eq!(rewired(|all| all[2].inputs.push(input("a", Grouping::Shuffle))), "a0 b1 c2");
        assert_eq!(rewired(|all| all[1].inputs.push(input("c", Grouping::Shuffle))), "a0 b1 c2");
    }

    #[test]
    fn executors_are_chained_only_if_every_worker_has_as_many_of_each() {
        let placed = |workers: [usize; 6]| {
            let mut plan = plan(&line(2, Grouping::Shuffle));
            plan.executors.iter_mut().zip(workers).for_each(|(it, worker)| it.worker = worker);
            shown(&plan, "abc", 1)
        };
        assert_eq!(placed([0, 1, 1, 0, 0, 1]), "a0b3c4");
        assert_eq!(placed([0, 1, 0, 1, 0, 0]), "a0b2 c4 c5");
    }
}
