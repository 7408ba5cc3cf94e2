//! Declares a topology in Rust. Mistakes are reported together, when it is run or submitted.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use storm_topology::config::{self, Config};
use storm_topology::spec::{
    ComponentSpec, DEFAULT_STREAM, EventTime, Grouping, Guarantee, Input, Overwrites, Role,
    TopologySpec,
};
use storm_topology::validate::validate;

use crate::engine::arrival_order::ArrivalOrder;
use crate::engine::executor::bolt::BoltExecutor;
use crate::engine::executor::spout::SpoutExecutor;
use crate::engine::executor::{ComponentFactories, Executor, ExecutorInit, Factory};
use crate::engine::routing::combiner;
use crate::{Bolt, Combine, CustomGrouping, Keeps, Spout};

/// A topology: its spouts and bolts, how they are wired, and its config.
///
/// ```
/// # use storm_runtime::{testing::*, *};
/// # struct Lines;
/// # impl Spout for Lines {
/// #     type Id = ();
/// #     fn next(&mut self, out: &mut SpoutCollector<()>) -> Result<Next> {
/// #         out.emit(("to be",));
/// #         Ok(Next::Done)
/// #     }
/// # }
/// # struct Split;
/// # impl Bolt for Split {
/// #     fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
/// #         input.get::<&str>(0)?.split(' ').for_each(|word| out.emit((word,)));
/// #         Ok(())
/// #     }
/// # }
/// let mut topology = TopologyBuilder::new("words");
/// topology.workers(2).config("topology.message.timeout.secs", 10);
/// topology.spout("lines", || Lines).outputs(["line"]);
/// topology.bolt("split", || Split).parallelism(4).outputs(["word"]).shuffle_grouping("lines");
/// topology.run()?;
/// # Ok::<(), Error>(())
/// ```
#[derive(derive_more::Debug)]
#[debug("{spec:?}")]
pub struct TopologyBuilder {
    pub(crate) spec: TopologySpec,
    code: ComponentFactories,
    roles: BTreeMap<String, Role>,
    mistakes: Vec<String>,
    /// Whether the spec's guarantee has been set, and is not to follow from the components.
    has_guarantee: bool,
}

impl TopologyBuilder {
    /// The name may hold letters, digits, `-` and `_`. `submit --name` replaces it.
    pub fn new(name: impl Into<String>) -> Self {
        let spec = TopologySpec { name: name.into(), ..TopologySpec::default() };
        Self {
            spec,
            code: ComponentFactories::default(),
            roles: BTreeMap::new(),
            mistakes: Vec::new(),
            has_guarantee: false,
        }
    }

    /// Sets a config key. Components can read any key, the engine's and your own.
    pub fn config(&mut self, key: &str, value: impl Serialize) -> &mut Self {
        set(&mut self.spec.config, key, value, &mut self.mistakes);
        self
    }

    /// How many worker processes share the executors on a cluster: `topology.workers`.
    pub fn workers(&mut self, count: u32) -> &mut Self {
        self.config(config::WORKERS, count)
    }

    /// What the topology promises after a failure. The default is exactly once if all spouts rewind
    /// and a bolt keeps managed state or upserts, and otherwise at least once.
    pub fn guarantee(&mut self, guarantee: Guarantee) -> &mut Self {
        self.spec.guarantee = guarantee;
        self.has_guarantee = true;
        self
    }

    /// The guarantee that has been set so far, for code that adds a component to suit it.
    pub fn guarantee_so_far(&self) -> Guarantee {
        self.spec.guarantee
    }

    /// Adds a spout. `make` is called for each task, on the thread that runs it, and again after
    /// a crash.
    pub fn spout<S: Spout>(
        &mut self,
        id: &str,
        make: impl Fn() -> S + Send + Sync + 'static,
    ) -> SpoutDeclarer<'_> {
        let make: Factory<S> = Arc::new(make);
        self.add(id, Role::Spout, |keeps| keeps.spec.entries = S::rewinds());
        (self.code.components).insert(
            id.into(),
            Box::new(move |init| Box::new(SpoutExecutor::new(init, make.clone()))),
        );
        SpoutDeclarer(self)
    }

    /// Adds a bolt. `make` is called for each task, on the thread that runs it, and again after
    /// a crash.
    pub fn bolt<B: Bolt>(
        &mut self,
        id: &str,
        make: impl Fn() -> B + Send + Sync + 'static,
    ) -> BoltDeclarer<'_> {
        let make: Factory<Box<dyn Bolt>> = Arc::new(move || Box::new(make()));
        self.add(id, Role::Bolt, B::declare);
        (self.code.components).insert(
            id.into(),
            Box::new(move |init| Box::new(BoltExecutor::new(init, make.clone()))),
        );
        BoltDeclarer(self)
    }

    /// Adds a component that keeps nothing, and whose executors `make` gives.
    pub(crate) fn add_executor(
        &mut self,
        id: &str,
        role: Role,
        make: impl Fn(&ExecutorInit) -> Box<dyn Executor> + Send + Sync + 'static,
    ) {
        self.add(id, role, |_| ());
        self.code.components.insert(id.into(), Box::new(make));
    }

    /// Adds a [`Batching`](crate::bolt::Batching) bolt. `factory` is called for each executor.
    pub(crate) fn batching_bolt(
        &mut self,
        id: &str,
        factory: impl Fn(&ExecutorInit) -> Factory<Box<dyn Bolt>> + Send + Sync + 'static,
    ) -> BoltDeclarer<'_> {
        self.add_executor(id, Role::Bolt, move |init| {
            Box::new(BoltExecutor::batching(init, factory(init)))
        });
        BoltDeclarer(self)
    }

    fn add(&mut self, id: &str, role: Role, declare: impl FnOnce(&mut Keeps)) {
        self.spec.components.push(ComponentSpec::new(id, role));
        self.code.keeps.remove(id);
        self.code.chainable.remove(id);
        self.code.arrival_orders.remove(id);
        self.roles.insert(id.into(), role);
        self.declare_keeps(declare);
    }

    /// Adds to what the latest component keeps.
    fn declare_keeps(&mut self, declare: impl FnOnce(&mut Keeps)) {
        let id = self.last().id.clone();
        let role = self.last().role;
        let mut keeps = self.code.keeps.remove(&id).unwrap_or_default();
        declare(&mut keeps);
        self.last().keeps = keeps.spec.clone();
        self.last().state.is_sink = keeps.is_sink;
        let mistakes = keeps.mistakes.drain(..);
        self.mistakes.extend(mistakes.map(|mistake| format!("{role} {id:?}: {mistake}")));
        self.code.keeps.insert(id, keeps);
    }

    /// The declaration, or all that is wrong with it.
    pub(crate) fn checked_spec(&self) -> Result<TopologySpec, String> {
        let spec = self.unchecked_spec()?;
        let problems = validate(&spec);
        if problems.has_errors() {
            return Err(problems.to_string());
        }
        problems.iter().for_each(|problem| tracing::warn!("{problem}"));
        Ok(spec)
    }

    pub(crate) fn unchecked_spec(&self) -> Result<TopologySpec, String> {
        let mut spec = self.spec.clone();
        config::normalize(&mut spec.config);
        spec.components.iter_mut().for_each(|component| config::normalize(&mut component.config));
        spec.expand_wildcards(&self.spec);
        if !self.has_guarantee {
            spec.guarantee = spec.default_guarantee();
        }
        if self.mistakes.is_empty() { Ok(spec) } else { Err(self.mistakes.join("\n")) }
    }

    /// The code for `spec`, which may have been described by another run of this program.
    pub(crate) fn code_for(self, spec: &TopologySpec) -> Result<ComponentFactories, String> {
        for component in &spec.components {
            let ComponentSpec { id, role, inputs, keeps, .. } = component;
            let lacks_grouping = |input: &Input| {
                let key = ComponentFactories::grouping_key(id, input);
                input.grouping == Grouping::Custom && !self.code.groupings.contains_key(&key)
            };
            if self.roles.get(id) != Some(role)
                || keeps_of(&self, id) != *keeps
                || (!component.is_hosted() && inputs.iter().any(lacks_grouping))
            {
                return Err(format!(
                    "the program did not build {role} {id:?} as it did when it was submitted: it \
                     must build the same topology on every machine"
                ));
            }
        }
        Ok(self.code)
    }

    fn change_event_time(&mut self, method: &str, change: impl FnOnce(&mut EventTime)) {
        match &mut self.last().event_time {
            Some(event_time) => change(event_time),
            None => self.mistakes.push(format!("`{method}` must follow `event_time`")),
        }
    }

    fn last(&mut self) -> &mut ComponentSpec {
        self.spec.components.last_mut().expect("a declarer follows its component")
    }
}

/// Adds a [`Batching`](crate::bolt::Batching) bolt that keeps no state.
pub fn batching_bolt<'a, B: Bolt>(
    topology: &'a mut TopologyBuilder,
    id: &str,
    make: impl Fn() -> B + Send + Sync + 'static,
) -> BoltDeclarer<'a> {
    let make: Factory<Box<dyn Bolt>> = Arc::new(move || Box::new(make()));
    topology.batching_bolt(id, move |_| make.clone())
}

/// What the code of a component says that it keeps.
pub fn keeps_of(topology: &TopologyBuilder, id: &str) -> storm_topology::state::Keeps {
    topology.code.keeps.get(id).map(|keeps| keeps.spec.clone()).unwrap_or_default()
}

/// Says that a later record of a key takes the place of an earlier one in this sink.
pub fn overwrites(bolt: BoltDeclarer<'_>, how: Option<Overwrites>) -> BoltDeclarer<'_> {
    bolt.0.last().overwrites = how;
    bolt
}

/// Says whether a spout that starts with no position passes over what its source holds by then.
pub fn skips_backlog(spout: SpoutDeclarer<'_>, skips: bool) -> SpoutDeclarer<'_> {
    spout.0.last().state.skips_backlog = skips;
    spout
}

/// Says whether a spout reads a fixed range, after which its topology is to finish.
pub fn bounded(spout: SpoutDeclarer<'_>, is_bounded: bool) -> SpoutDeclarer<'_> {
    spout.0.last().state.is_bounded = is_bounded;
    spout
}

/// What the declaration of a component says of its state.
pub fn state_traits_of(topology: &TopologyBuilder, id: &str) -> storm_topology::state::StateTraits {
    topology.spec.component(id).map(|declared| declared.state.clone()).unwrap_or_default()
}

/// The code of `topology`, wired as `spec` says.
pub fn with_spec(topology: TopologyBuilder, spec: TopologySpec) -> TopologyBuilder {
    TopologyBuilder { spec, has_guarantee: true, ..topology }
}

fn set(config: &mut Config, key: &str, value: impl Serialize, mistakes: &mut Vec<String>) {
    match serde_json::to_value(value) {
        Ok(value) => drop(config.insert(key.into(), value)),
        Err(error) => mistakes.push(format!("config key {key:?} has no JSON form: {error}")),
    }
}

fn millis(span: Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}

fn names(fields: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    fields.into_iter().map(Into::into).collect()
}

/// A stream to subscribe to: a component's id for its default stream, or `(component, stream)`.
#[derive(Debug, Clone, Copy)]
pub struct Source<'a> {
    component: &'a str,
    stream: &'a str,
}

impl<'a> From<&'a str> for Source<'a> {
    fn from(component: &'a str) -> Self {
        Self { component, stream: DEFAULT_STREAM }
    }
}

impl<'a> From<&'a String> for Source<'a> {
    fn from(component: &'a String) -> Self {
        component.as_str().into()
    }
}

impl<'a> From<(&'a str, &'a str)> for Source<'a> {
    fn from((component, stream): (&'a str, &'a str)) -> Self {
        Self { component, stream }
    }
}

/// Says more about the spout that was just added.
#[derive(Debug)]
pub struct SpoutDeclarer<'a>(&'a mut TopologyBuilder);

/// Says more about the bolt that was just added.
#[derive(Debug)]
pub struct BoltDeclarer<'a>(&'a mut TopologyBuilder);

macro_rules! declarer {
    ($type:ty) => {
        impl $type {
            /// The fields of the component's default stream.
            pub fn outputs(self, fields: impl IntoIterator<Item = impl Into<String>>) -> Self {
                self.stream(DEFAULT_STREAM, fields)
            }

            /// A named stream, and its fields.
            pub fn stream(
                self,
                name: &str,
                fields: impl IntoIterator<Item = impl Into<String>>,
            ) -> Self {
                self.0.last().outputs.insert(name.into(), names(fields));
                self
            }

            /// How many executors (threads) run it. The default is one.
            pub fn parallelism(self, executors: u32) -> Self {
                self.0.last().parallelism = executors;
                self
            }

            /// How many tasks (instances) it has, for good. The default is one for each executor.
            pub fn tasks(self, tasks: u32) -> Self {
                self.0.last().tasks = Some(tasks);
                self
            }

            /// Sets a config key for this component alone.
            pub fn config(self, key: &str, value: impl Serialize) -> Self {
                let mut config = std::mem::take(&mut self.0.last().config);
                set(&mut config, key, value, &mut self.0.mistakes);
                self.0.last().config = config;
                self
            }

            /// Has the watermark follow the times in this field of what it emits. A tuple may be
            /// `lateness` behind the latest of its partition. See
            /// [`Timestamp::from_event`](crate::Timestamp::from_event).
            pub fn event_time(self, field: &str, lateness: Duration) -> Self {
                let lateness_ms = Some(millis(lateness));
                self.0.last().event_time = Some(EventTime { lateness_ms, ..EventTime::new(field) });
                self
            }

            /// After `event_time`: how long a partition with nothing to read goes on holding the
            /// watermark back. The default is 30 s.
            pub fn idle_timeout(self, timeout: Duration) -> Self {
                self.0.change_event_time("idle_timeout", |time| time.idle_ms = millis(timeout));
                self
            }

            /// After `event_time`: how far a time may be ahead of its partition's latest, or of
            /// the clock, and move the watermark by itself. The default is an hour.
            pub fn max_ahead(self, bound: Duration) -> Self {
                let bound = Some(millis(bound));
                self.0.change_event_time("max_ahead", |time| time.max_ahead_ms = bound);
                self
            }

            /// Says that it never waits for anything but the local disk, and so may share a thread
            /// with such neighbours. Where their parallelism is equal, each of its executors then
            /// has one partner, in place of a shuffle.
            pub fn chainable(self) -> Self {
                let id = self.0.last().id.clone();
                self.0.code.chainable.insert(id);
                self
            }

            /// Keeps it on nodes that carry this label.
            pub fn placement(self, label: &str, value: &str) -> Self {
                self.0.last().placement.insert(label.into(), value.into());
                self
            }
        }
    };
}
declarer!(SpoutDeclarer<'_>);
declarer!(BoltDeclarer<'_>);

impl SpoutDeclarer<'_> {
    /// Says what [`Spout::rewinds`] does, for a spout of which that depends on its options.
    pub fn rewinds(self, rewinds: bool) -> Self {
        self.0.declare_keeps(|keeps| keeps.spec.entries = rewinds);
        self
    }

    /// Says whether the spout, when it starts with no position, sends again all that it has ever
    /// sent. Unless all spouts do, `submit` resumes the state of a killed topology of its name.
    pub fn rereads(self, rereads: bool) -> Self {
        self.0.last().state.rereads = rereads;
        self
    }
}

impl BoltDeclarer<'_> {
    /// Says that the bolt's state is right only under this value of one of its options. An update
    /// or a resume with another value is refused, unless it drops the state.
    pub fn state_depends_on(self, option: &str, value: impl fmt::Display) -> Self {
        self.0.last().state.options.insert(option.into(), value.to_string());
        self
    }

    /// Shares the tuples evenly among the tasks, easing off from those whose queues are full.
    pub fn shuffle_grouping<'s>(self, source: impl Into<Source<'s>>) -> Self {
        self.input(source, Grouping::Shuffle)
    }

    /// Sends equal values of `fields` to the same task.
    pub fn fields_grouping<'s>(
        self,
        source: impl Into<Source<'s>>,
        fields: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.input(source, Grouping::Fields(names(fields)))
    }

    /// Sends every tuple to every task.
    pub fn all_grouping<'s>(self, source: impl Into<Source<'s>>) -> Self {
        self.input(source, Grouping::All)
    }

    /// Sends every tuple to the lowest task.
    pub fn global_grouping<'s>(self, source: impl Into<Source<'s>>) -> Self {
        self.input(source, Grouping::Global)
    }

    /// Lets the sender name the task, with [`Emit::direct`](crate::Emit::direct).
    pub fn direct_grouping<'s>(self, source: impl Into<Source<'s>>) -> Self {
        self.input(source, Grouping::Direct)
    }

    /// Shuffles among the tasks in the sender's worker or, with none there, among all.
    pub fn local_or_shuffle_grouping<'s>(self, source: impl Into<Source<'s>>) -> Self {
        self.input(source, Grouping::LocalOrShuffle)
    }

    /// Sends each tuple to a random task.
    pub fn none_grouping<'s>(self, source: impl Into<Source<'s>>) -> Self {
        self.input(source, Grouping::None)
    }

    /// Shares equal values of `fields` between two tasks, which spreads a hot key.
    pub fn partial_key_grouping<'s>(
        self,
        source: impl Into<Source<'s>>,
        fields: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.input(source, Grouping::PartialKey(names(fields)))
    }

    /// Lets your own code choose. `make` is called once for each sending executor.
    pub fn custom_grouping<'s, G: CustomGrouping>(
        self,
        source: impl Into<Source<'s>>,
        make: impl Fn() -> G + Send + Sync + 'static,
    ) -> Self {
        let Source { component, stream } = source.into();
        let key = [&self.0.last().id, component, stream].map(String::from);
        self.0.code.groupings.insert(key, Arc::new(move || Box::new(make())));
        self.input((component, stream), Grouping::Custom)
    }

    /// Adds to what [`Bolt::declare`] says, for state that depends on the bolt's options.
    ///
    /// ```
    /// # use storm_runtime::*;
    /// struct Sum(State<f64>);
    ///
    /// impl Bolt for Sum {
    ///     fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
    ///         let amount: f64 = input.get("amount")?;
    ///         out.state(self.0).update(input, |sum| *sum += amount)
    ///     }
    /// }
    ///
    /// # fn add(topology: &mut TopologyBuilder, currency: &str) {
    /// let sum = State::named(&format!("sum-{currency}"));
    /// topology.bolt("sum", move || Sum(sum)).keeps(|keeps| keeps.state(sum));
    /// # }
    /// ```
    pub fn keeps(self, declare: impl FnOnce(&mut Keeps) -> &mut Keeps) -> Self {
        self.0.declare_keeps(|keeps| _ = declare(keeps));
        self
    }

    pub(crate) fn with_arrival_order(self, order: ArrivalOrder) -> Self {
        let id = self.0.last().id.clone();
        self.0.code.arrival_orders.insert(id, order);
        self
    }

    /// Says that the bolt keeps state by these fields, so that a grouping which would scatter a
    /// key over several tasks is refused.
    pub fn keyed_by(self, fields: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.last().keyed_by = Some(names(fields));
        self
    }

    /// Says that a bolt which goes by event time takes tuples this far out of order. The greatest
    /// lateness that is given here or in an `event_time` upstream counts.
    pub fn lateness(self, lateness: Duration) -> Self {
        self.0.last().lateness_ms = Some(millis(lateness));
        self
    }

    /// Has each sender fold the tuples of a hot key before they are sent, so that no key is too
    /// much for the task that has it. The bolt must keep keyed state, and have a
    /// [`merge`](Bolt::merge). `make` is called once for each sending executor.
    pub fn combine<C: Combine>(self, make: impl Fn() -> C + Send + Sync + 'static) -> Self {
        let id = self.0.last().id.clone();
        if self.0.last().keeps.keyed.is_empty() {
            self.0.mistakes.push(format!("bolt {id:?} has a `combine`, and keeps no keyed state"));
        }
        self.0.code.combiners.insert(id, Arc::new(move || combiner::partials(make())));
        self
    }

    fn input<'s>(self, source: impl Into<Source<'s>>, grouping: Grouping) -> Self {
        let Source { component, stream } = source.into();
        let input = Input { component: component.into(), stream: stream.into(), grouping };
        self.0.last().inputs.push(input);
        self
    }
}
