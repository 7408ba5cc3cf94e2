//! Chains whose thread cannot keep up, though none of their executors would saturate it alone.

use std::collections::BTreeMap;

use super::demand::{demand_factors, effects};
use super::format::{self, percent};
use super::load::{DEFAULT_SCALE_FACTOR, HEADROOM, SATURATED};
use super::observations::{Component, Executor, Observations};
use super::{Finding, Kind, Severity};

/// The executors of one thread, each with its component.
type Chain<'a, 'b> = Vec<(&'b Component<'a>, &'b Executor<'a>)>;

pub fn saturated(observed: &Observations<'_>, found: &[Finding]) -> Vec<Finding> {
    let mut threads = BTreeMap::<_, Chain<'_, '_>>::new();
    for component in &observed.components {
        for executor in &component.executors {
            if let Some(first) = executor.report.chain {
                threads.entry(first).or_default().push((component, executor));
            }
        }
    }
    // The same components make a chain once for each of their executors. The busiest stands for all.
    let mut busiest = BTreeMap::<_, Chain<'_, '_>>::new();
    for chain in threads.into_values().filter(|it| load(it) >= SATURATED) {
        let best = busiest.entry(chain[0].0.id).or_default();
        if load(&chain) > load(best) {
            *best = chain;
        }
    }
    let is_explained = |chain: &Chain<'_, '_>| chain.iter().any(|(it, _)| it.is_root_cause(found));
    busiest
        .into_values()
        .filter(|it| !is_explained(it))
        .filter_map(|it| judge(observed, it))
        .collect()
}

fn load(chain: &Chain<'_, '_>) -> f64 {
    chain.iter().map(|(_, executor)| executor.load()).sum()
}

fn judge<'a>(observed: &Observations<'a>, mut chain: Chain<'a, '_>) -> Option<Finding> {
    chain.sort_by(|(_, a), (_, b)| b.load().total_cmp(&a.load()));
    let (heaviest, _) = *chain.first()?;
    let demand_factor = demand_factors(observed).get(heaviest.id).copied();
    // A chain that works off a backlog has room once that is done.
    if demand_factor.is_some_and(|factor| factor * load(&chain) < SATURATED) {
        return None;
    }
    let has = heaviest.executor_count;
    let factor = demand_factor.map_or(DEFAULT_SCALE_FACTOR, |it| it * load(&chain) * HEADROOM);
    let wanted = ((f64::from(has) * factor).round() as u32).max(has + 1);
    let granted = chain.iter().map(|(it, _)| (it.id, wanted.min(it.most)));
    let changes = Vec::from_iter(granted.filter(|(_, count)| *count > has));
    let names = Vec::from_iter(chain.iter().map(|(it, _)| format!("`{}`", it.id))).join(", ");
    let shares = chain.iter().map(|(component, executor)| {
        format!("{} has the thread {} of the time", component.title(), percent(executor.load()))
    });
    let summary = format!("the thread that {names} share is the bottleneck");
    let finding = Finding::new(Kind::Bottleneck, Severity::Warning, summary)
        .about(heaviest.id)
        .because(shares)
        .because(effects(observed, heaviest));
    let unchain = format!(
        "give `{}` a thread of its own with `topology.chaining: false` in its `config`",
        heaviest.id
    );
    Some(match changes.is_empty() {
        true => finding.remedy(format!(
            "A rebalance cannot help. Set their `parallelism` to {wanted}, or {unchain}. Then \
             `update` the topology."
        )),
        false => finding
            .remedy(format!("Give each of them {wanted} executors, or {unchain}."))
            .command(format::rebalance(observed.name, None, changes)),
    })
}
