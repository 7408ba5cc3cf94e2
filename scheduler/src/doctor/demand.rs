//! How many tuples a bolt would get if nothing held its spouts back.
//!
//! Backpressure hides the offered rate: every component runs at the pace of the slowest. It can
//! still be told from a generator's `rate`, or from how fast a spout's lag grows.

use std::collections::BTreeMap;

use storm_topology::spec::Role;

use super::format::{number, percent};
use super::observations::{Component, Observations, completed, emitted, total};

/// A spout that waits for this much of its time is not emitting all that it could. Bursts that
/// fill a queue for a moment stay below it.
pub const HELD_BACK: f64 = 0.25;

impl Component<'_> {
    /// The share of time that the component's most hindered executor spends under backpressure.
    pub fn backpressure(&self) -> f64 {
        self.max(|it| it.share(|stats| stats.blocked_micros))
    }

    pub fn max_pending(&self) -> f64 {
        self.max(|it| it.share(|stats| stats.waits.max_pending_micros))
    }

    pub fn is_held_back(&self) -> bool {
        self.backpressure() + self.max_pending() >= HELD_BACK
    }

    /// A spout's tuples a second. While queues fill it emits more than gets through, so this goes
    /// by acks where there are any.
    pub fn throughput(&self) -> f64 {
        self.per_sec(if completed(&self.latest) > 0 { completed } else { emitted })
    }

    /// The tuples a second that a spout has to emit, if that can be known.
    fn offered(&self) -> Option<f64> {
        let generator = self.spec.builtin.as_ref().filter(|it| it.kind == "generator");
        let set =
            generator.and_then(|it| Some(it.with.get("rate")?.as_f64()?.max(self.throughput())));
        // A lag that falls has an end, but says as well what arrives.
        let by_lag = || Some(self.throughput() + self.lag.slope()?);
        set.or_else(by_lag).or_else(|| (!self.is_held_back()).then(|| self.throughput()))
    }
}

/// For each component, the multiple of its present rate that it would have to handle. It is
/// under one while a backlog is worked off, and missing if one of its spouts is held back and does
/// not say by how much.
pub fn demand_factors<'a>(observed: &Observations<'a>) -> BTreeMap<&'a str, f64> {
    let mut known = BTreeMap::new();
    for spout in observed.spouts() {
        let ratio = |offered: f64| {
            if spout.throughput() > 0.0 { offered / spout.throughput() } else { 1.0 }
        };
        known.extend(spout.offered().map(|offered| (spout.id, ratio(offered).max(0.0))));
    }
    // Each pass settles the bolts one step further from the spouts. What comes back on a feedback
    // edge is left out, since it grows in step with the other inputs.
    loop {
        let before = known.len();
        for bolt in observed.bolts() {
            let inputs = || {
                let used = bolt.latest.inputs.iter().filter(|it| it.executed > 0);
                used.filter(|it| !observed.cycles.is_feedback(&it.component, bolt.id))
            };
            let wanted = inputs().map(|it| Some(it.executed as f64 * known.get(&*it.component)?));
            if let Some(wanted) = wanted.sum::<Option<f64>>() {
                let has = total(inputs().map(|it| it.executed)) as f64;
                known.insert(bolt.id, if has > 0.0 { wanted / has } else { 1.0 });
            }
        }
        if known.len() == before {
            return known;
        }
    }
}

/// What a bolt's trouble does to the components before it, as evidence.
pub fn effects<'a>(observed: &Observations<'a>, bolt: &Component<'a>) -> Vec<String> {
    let mut lines = Vec::new();
    let upstream = observed.upstream(bolt);
    let backed_up = upstream.iter().filter(|it| it.spec.role == Role::Bolt && it.is_held_back());
    let names: Vec<_> = backed_up.map(|it| format!("`{}`", it.id)).collect();
    if !names.is_empty() {
        lines.push(format!("only backed up behind it, and not at fault: {}", names.join(", ")));
    }
    for spout in upstream.iter().filter(|it| it.spec.role == Role::Spout) {
        lines.extend(hindrance(spout));
        if let Some((lag, slope)) = spout.lag.last().zip(spout.lag.slope().filter(|it| *it >= 1.0))
        {
            let title = spout.title();
            let lag = number(lag);
            let slope = number(slope);
            lines.push(format!("{title} lags by {lag} records, and by {slope} more each second"));
        }
    }
    lines
}

/// What holds a spout back, as evidence.
pub fn hindrance(spout: &Component<'_>) -> Option<String> {
    let (cause, share) = match (spout.backpressure(), spout.max_pending()) {
        (blocked, pending) if blocked >= pending => ("under backpressure", blocked),
        (_, pending) => ("at max pending", pending),
    };
    let title = spout.title();
    let share = percent(share);
    spout.is_held_back().then(|| format!("{title} waits {cause} {share} of the time"))
}

/// What waits in a bolt's queues, as evidence.
pub fn backlog(bolt: &Component<'_>) -> Option<String> {
    let queued = total(bolt.executors.iter().map(|it| it.report.queued));
    let fill = percent(bolt.max(|it| it.report.queue_fill));
    (queued > 0).then(|| format!("tuples queued for it: {} ({fill} full)", number(queued as f64)))
}
