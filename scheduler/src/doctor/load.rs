//! Bolts that cannot keep up, and whether more executors would help.

use std::collections::BTreeMap;

use storm_topology::layout::MAX_TASKS;
use storm_topology::spec::{Grouping, Input};
use storm_topology::state::Mode;

use super::demand::{backlog, demand_factors, effects};
use super::format::{self, excerpt, number, percent, time};
use super::observations::{Component, Executor, Observations, executed, total};
use super::{Finding, Kind, Severity};
use crate::explain::count;

/// Past this load a queue grows with every burst, so it is where Storm's operators act too.
pub const SATURATED: f64 = 0.8;
/// How many executors to advise for each that is needed: the middle of the usual 1.5 to 2.
pub const HEADROOM: f64 = 1.75;
/// The step to take when the offered rate is unknown. A few such steps reach any rate.
pub const DEFAULT_SCALE_FACTOR: f64 = 2.0;
/// A key with this share of a bolt's input makes a second executor all but useless.
const DOMINANT: f64 = 0.5;
/// A dominant key is worth a word once its executor has this much to do.
const NOTICEABLE: f64 = 0.25;
/// A load is uneven if the busiest executor gets this many times the others' mean. Hashing alone
/// stays well below that.
const UNEVEN_RATIO: f64 = 3.0;
/// A bolt that sleeps for less than this part of its load computes.
const HARDLY_ASLEEP: f64 = 0.2;
/// A bolt that waits for a core for this much of its load would gain more from cores than threads.
const STARVED: f64 = 0.33;

pub fn overloaded(observed: &Observations<'_>, found: &[Finding]) -> Vec<Finding> {
    let demand_factors = demand_factors(observed);
    let working =
        observed.bolts().filter(|it| executed(&it.latest) > 0 && !it.is_root_cause(found));
    let judged = working.filter_map(|bolt| {
        let busiest = bolt.busiest()?;
        let load = BoltLoad {
            observed,
            bolt,
            busiest,
            demand_factor: demand_factors.get(bolt.id).copied(),
        };
        if busiest.load() < SATURATED {
            return load.hot_key();
        }
        if let Some(finding) = load.catching_up() {
            return Some(finding);
        }
        let finding = (load.starved().or_else(|| load.indivisible_input()))
            .or_else(|| load.hot_key())
            .or_else(|| load.uneven())
            .unwrap_or_else(|| load.too_few(&demand_factors));
        Some(finding.because(backlog(bolt)).because(effects(observed, bolt)))
    });
    judged.collect()
}

struct BoltLoad<'a, 'b> {
    observed: &'b Observations<'a>,
    bolt: &'b Component<'a>,
    busiest: &'b Executor<'a>,
    demand_factor: Option<f64>,
}

impl BoltLoad<'_, '_> {
    fn finding(&self, kind: Kind, summary: &str) -> Finding {
        let bolt = self.bolt;
        let load = self.busiest.load();
        let severity = if load < SATURATED { Severity::Advice } else { Severity::Warning };
        let who = match bolt.executor_count {
            1 => "its one executor".into(),
            all => format!("the busiest of its {all} executors"),
        };
        let doing = match is_full(self.busiest) {
            true if bolt.is_shell() => "waits for its child process",
            true => "has all the inputs in flight that it allows",
            false => "is busy",
        };
        let rate = number(bolt.per_sec(executed));
        let each = time(self.latency());
        Finding::new(kind, severity, format!("{} {summary}", bolt.title())).about(bolt.id).because(
            [
                format!("{who} {doing} {} of the time", percent(load)),
                format!("it executes {rate} tuples/s, and each takes up an executor for {each}"),
            ],
        )
    }

    /// The seconds for which a tuple occupies an executor. Unlike execute latency, this leaves out
    /// waits for credit, and takes in a child's work.
    fn latency(&self) -> f64 {
        self.bolt.sum(Executor::load) / self.bolt.per_sec(executed)
    }

    fn computes(&self) -> bool {
        self.busiest.asleep() < HARDLY_ASLEEP * self.busiest.load()
    }

    /// The input that brings most of its tuples.
    fn main_input(&self) -> Option<&Input> {
        let most = self.bolt.latest.inputs.iter().max_by_key(|it| it.executed)?;
        let mut inputs = self.bolt.spec.inputs.iter();
        inputs.find(|it| it.component == most.component && it.stream == most.stream)
    }

    /// The number of workers with one more for each node that has a free slot and none of this
    /// topology's yet.
    fn more_workers(&self) -> Option<usize> {
        let observed = self.observed;
        let used = self.observed.state.used_slots();
        let spare = observed.state.nodes().filter(|node| {
            let is_free = used.get(&node.id).copied().unwrap_or(0) < node.info.ports.len();
            let has = |(key, value)| node.info.labels.get(key) == Some(value);
            (node.is_up() && !node.draining && is_free)
                && self.bolt.spec.placement.iter().all(has)
                && observed.workers.iter().all(|it| it.node.id != node.id)
        });
        Some(spare.count()).filter(|spare| *spare > 0).map(|spare| observed.workers.len() + spare)
    }

    /// Finds a bolt that is saturated by a backlog, as after a rebalance or an outage, and not by
    /// what arrives.
    fn catching_up(&self) -> Option<Finding> {
        let needed =
            self.demand_factor.map(|it| it * self.busiest.load()).filter(|it| *it < SATURATED)?;
        let falling = self.observed.spouts_of(self.bolt).filter_map(|spout| {
            let lag = spout.lag.last()?;
            let fall = -spout.lag.slope().filter(|it| *it < 0.0)?;
            Some(format!(
                "the lag of {} is {} records, and falls by {} a second: about {} to go",
                spout.title(),
                number(lag),
                number(fall),
                time((lag / fall).ceil().max(1.0)),
            ))
        });
        let falling = Some(Vec::from_iter(falling)).filter(|it| !it.is_empty())?;
        let finding = self.finding(Kind::CatchingUp, "is working off a backlog").because(falling);
        let remedy = format!("Wait. Once it has caught up, it will be {} busy.", percent(needed));
        Some(Finding { severity: Severity::Advice, ..finding.remedy(remedy) })
    }

    fn starved(&self) -> Option<Finding> {
        let starved = self.busiest.share(|it| it.starved_micros);
        if !self.computes() || starved < STARVED * self.busiest.load() {
            return None;
        }
        let node = &self.busiest.node.info;
        let workers = self.more_workers();
        let cores = count(node.cpus as usize, "core");
        let executors = workers.map(|it| it as u32).filter(|it| *it > self.bolt.executor_count);
        let executors = executors.map(|it| (self.bolt.id, it.min(self.bolt.most)));
        let summary = format!("is the bottleneck, because node {} is short of CPU", node.address);
        let finding = self.finding(Kind::CpuStarved, &summary).because([format!(
            "it is on a core {} of the time, and waits for one {}; the node has {cores}",
            percent(self.busiest.share(|it| it.cpu_micros)),
            percent(starved),
        )]);
        let advice = match workers {
            Some(_) => "Spread the topology over the nodes that it does not use yet",
            None => "Add a node and then rebalance with more workers",
        };
        Some(
            finding
                .remedy(format!(
                    "More executors there would only share the same cores. {advice}, or stop \
                     whatever else uses that machine's CPU."
                ))
                .command(
                    workers.map(|_| format::rebalance(self.observed.name, workers, executors)),
                ),
        )
    }

    /// Finds a bolt whose input cannot be shared out, however many executors there are.
    fn indivisible_input(&self) -> Option<Finding> {
        let input = self.main_input()?;
        let (effect, advice) = match input.grouping {
            Grouping::Global => (
                "one task gets every tuple",
                "Group that stream by SHUFFLE or FIELDS if the bolt allows it, or aggregate in a \
                 parallel bolt before it",
            ),
            Grouping::All => ("every task gets every tuple", "Send less on that stream"),
            _ => return None,
        };
        let source = &input.component;
        let grouping = input.grouping.name();
        Some(
            self.finding(Kind::Bottleneck, "is the bottleneck, and more executors would not help")
                .because([format!("its input from `{source}` is grouped by {grouping}: {effect}")])
                .remedy(format!("{advice}, or make the bolt faster. Then `update` the topology.")),
        )
    }

    fn hot_key(&self) -> Option<Finding> {
        let bolt = self.bolt;
        let busiest = self.busiest;
        let hot = busiest.report.hot_keys.iter().max_by(|a, b| a.share.total_cmp(&b.share))?;
        let of_all = hot.share * busiest.per_sec(executed) / bolt.per_sec(executed);
        let is_skew = match self.demand_factor {
            _ if busiest.load() < SATURATED => {
                of_all >= DOMINANT && bolt.executor_count > 1 && busiest.work() >= NOTICEABLE
            }
            // While it shares its executor with much else, more executors still help.
            _ if hot.share < DOMINANT => false,
            // The key alone would saturate an executor of its own.
            demand_factor => demand_factor.is_none_or(|demand_factor| {
                hot.share * busiest.load() * demand_factor >= SATURATED
            }),
        };
        let key = excerpt(&hot.key);
        let source = &hot.component;
        is_skew.then(|| {
            let summary = format!("has a hot key, `{key}`, and more executors would not help");
            self.finding(Kind::Skew, &summary)
                .because([format!(
                    "the key `{key}` from `{source}` is {} of its input, and all of that goes to \
                     executor {}",
                    percent(of_all),
                    busiest.report.tasks,
                )])
                .because(self.others_line())
                .remedy(
                    "A key never spreads over executors. Group by more fields, or aggregate in two \
                     steps: by PARTIAL_KEY in a bolt with no managed state, and then by FIELDS. If the \
                     key is a placeholder, such as an empty value, filter it out before this \
                     bolt.",
                )
        })
    }

    /// The mean of something over all executors but the busiest.
    fn others(&self, of: impl Fn(&Executor<'_>) -> f64) -> Option<f64> {
        let others = self.bolt.executors.len() - 1;
        (others > 0).then(|| (self.bolt.sum(&of) - of(self.busiest)) / others as f64)
    }

    fn others_line(&self) -> Option<String> {
        let load = percent(self.others(|it| it.load())?);
        Some(format!("its other executors are busy {load} of the time on average"))
    }

    /// Finds a bolt whose tuples are shared out unevenly, for another reason than keys.
    fn uneven(&self) -> Option<Finding> {
        let input = self.main_input()?;
        let advice = match input.grouping {
            Grouping::LocalOrShuffle => {
                "It keeps tuples in their sender's worker. Group that stream by SHUFFLE, or give \
                 the sender an executor in every worker."
            }
            Grouping::Direct | Grouping::Custom => "Make the code that picks tasks use them all.",
            _ => return None,
        };
        let rate = self.busiest.per_sec(executed);
        (rate >= UNEVEN_RATIO * self.others(|it| it.per_sec(executed))?).then(|| {
            let source = &input.component;
            let grouping = input.grouping.name();
            self.finding(Kind::Skew, "is loaded unevenly, and more executors would not help")
                .because(self.others_line())
                .remedy(format!("Its input from `{source}` is grouped by {grouping}. {advice}"))
        })
    }

    fn too_few(&self, demand_factors: &BTreeMap<&str, f64>) -> Finding {
        let observed = self.observed;
        let bolt = self.bolt;
        let has = bolt.executor_count;
        // Keys do not hash evenly, so there the busiest executor sets the pace.
        let load = match self.main_input().map(|it| &it.grouping) {
            Some(Grouping::Fields(_)) => self.busiest.load() * f64::from(has),
            _ => bolt.sum(Executor::load),
        };
        let wanted = match self.demand_factor {
            Some(demand_factor) => (load * demand_factor * HEADROOM).round() as u32,
            None => (load * DEFAULT_SCALE_FACTOR).round() as u32,
        };
        let wanted = wanted.max(has + 1);
        let sizing = match self.demand_factor {
            Some(demand_factor) => format!(
                "it is offered {} tuples/s, which takes {} executors, and {wanted} with headroom",
                number(bolt.per_sec(executed) * demand_factor),
                number(load * demand_factor),
            ),
            None => "backpressure hides how much more it would be offered".into(),
        };
        let finding = self.finding(Kind::Bottleneck, "is the bottleneck").because([sizing]);

        // Tasks are numbered across the topology, so the bolts share what is left of the limit.
        let mut room = MAX_TASKS.saturating_sub(observed.topology.definition.layout.last_task());
        let mut grant = |bolt: &Component<'_>, wanted: u32| {
            let granted = wanted.min(bolt.most).min(bolt.task_count + room);
            room -= granted.saturating_sub(bolt.task_count);
            granted
        };
        let granted = grant(bolt, wanted);
        let raise = format!(
            "it may have only {}: raise its `numTasks` or `topology.max.task.parallelism`, set its \
             `parallelism` to {wanted}, and `update` the topology.",
            count(granted as usize, "task"),
        );
        if granted <= has {
            return finding.remedy(format!("A rebalance cannot help, since {raise}"));
        }
        let mut remedy = format!("Give it {granted} executors.");
        if granted < wanted {
            remedy += &format!(" That is not enough, but {raise}");
        } else if self.demand_factor.is_none() {
            remedy += " Then ask the doctor again, and repeat until the spout keeps up.";
        }

        let mut changes = vec![(bolt.id, granted)];
        for other in observed.bolts().filter(|it| it.id != bolt.id && is_divisible(it)) {
            let Some(demand_factor) = demand_factors.get(other.id).filter(|it| **it > 1.0) else {
                continue;
            };
            let needed = other.sum(Executor::work) * demand_factor;
            if needed >= SATURATED * f64::from(other.executor_count) {
                let granted = grant(other, (needed * HEADROOM).ceil() as u32);
                if granted > other.executor_count {
                    remedy += &format!(" `{}` would be next, so give it {granted}.", other.id);
                    changes.push((other.id, granted));
                }
            }
        }

        let hosts: BTreeMap<_, _> =
            observed.workers.iter().map(|it| (it.node.info.host(), it.node.info.cpus)).collect();
        let cores = total(hosts.into_values().map(u64::from));
        let lacks_cores = self.computes()
            && load * self.demand_factor.unwrap_or(DEFAULT_SCALE_FACTOR) > cores as f64;
        let workers = self.more_workers().filter(|_| lacks_cores);
        if lacks_cores {
            let advice = if workers.is_some() { "use more nodes" } else { "add nodes" };
            let cores = count(cores as usize, "core");
            remedy +=
                &format!(" It computes, and its machines have only {cores}, so {advice} too.");
        }
        if observed.topology.definition.mode == Mode::Off {
            let wait = time(observed.settings.message_timeout.as_secs_f64());
            remedy +=
                &format!(" The spouts pause for {wait} first, unless `-w` sets another wait.");
        }
        finding.remedy(remedy).command(format::rebalance(observed.name, workers, changes))
    }
}

/// Whether an executor's load is that of a child or of calls in flight, and not of its own thread.
pub fn is_full(executor: &Executor<'_>) -> bool {
    executor.share(|it| it.waits.paused_micros) > executor.share(|it| it.busy_micros)
}

fn is_divisible(bolt: &Component<'_>) -> bool {
    bolt.spec.inputs.iter().any(|it| !matches!(it.grouping, Grouping::Global | Grouping::All))
}
