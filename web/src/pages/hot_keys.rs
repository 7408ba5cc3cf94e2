//! A bolt's hottest keys, from those of its executors.

use std::collections::BTreeMap;

use storm_scheduler::stats::{Totals, Window};
use storm_topology::metrics::{ExecutorStats, HotKey};

use super::numbers;
use crate::api;

const KEYS_SHOWN: usize = 10;

/// How many tuples an executor takes in each millisecond.
#[derive(Debug, Clone, Copy, Default)]
pub struct InputRate {
    latest: f64,
    /// The rate over ten minutes, which stands in for a bolt whose input has paused.
    recent: f64,
}

impl InputRate {
    pub fn of(totals: &Totals) -> Self {
        let rate = |stats: &ExecutorStats, ms: u64| {
            let inputs = stats.inputs.iter().filter(|it| !numbers::is_system(&it.stream));
            inputs.map(|it| it.executed as f64).sum::<f64>() / ms.max(1) as f64
        };
        Self {
            latest: rate(&totals.latest, totals.latest_ms),
            recent: rate(&totals.windows[Window::TenMinutes], totals.recent_ms),
        }
    }
}

/// Merges the executors' hot keys. Each executor gives a key's share of its own input, which is
/// weighted by the rate of that input.
pub fn hottest(executors: &[(InputRate, &[HotKey])]) -> Vec<api::HotKey> {
    let is_flowing = executors.iter().any(|(input_rate, _)| input_rate.latest > 0.0);
    let weight =
        |input_rate: &InputRate| if is_flowing { input_rate.latest } else { input_rate.recent };
    let total: f64 = executors.iter().map(|(input_rate, _)| weight(input_rate)).sum();
    let mut shares = BTreeMap::<_, f64>::new();
    for (input_rate, keys) in executors.iter().filter(|(input_rate, _)| weight(input_rate) > 0.0) {
        for HotKey { component, stream, key, share } in *keys {
            *shares.entry((component, stream, key)).or_default() +=
                share.clamp(0.0, 1.0) * weight(input_rate) / total;
        }
    }
    let mut shares = Vec::from_iter(shares);
    shares.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    let hottest =
        shares.into_iter().take(KEYS_SHOWN).map(|((component, stream, key), share)| api::HotKey {
            component: component.clone(),
            stream: stream.clone(),
            key: key.clone(),
            share,
        });
    hottest.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_only_key_of_a_quiet_executor_is_not_the_hottest() {
        let key = |key: &str, share| [HotKey { key: key.into(), share, ..HotKey::default() }];
        let lone = key("lone", 1.0);
        let common = key("common", 0.5);
        let shares = |latest: [f64; 2]| {
            let intakes = [(latest[0], 1.0), (latest[1], 1.0)];
            let [quiet, busy] = intakes.map(|(latest, recent)| InputRate { latest, recent });
            let keys = hottest(&[(quiet, &lone), (busy, &common)]);
            keys.iter().map(|it| format!("{} {}", it.key, it.share)).collect::<Vec<_>>()
        };
        assert_eq!(shares([1.0, 7.0]), ["common 0.4375", "lone 0.125"]);
        assert_eq!(shares([0.0, 0.0]), ["lone 0.5", "common 0.25"]);
    }
}
