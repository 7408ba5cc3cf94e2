//! What components keep in checkpoints.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::config::{Config, Settings};
use crate::dead_letter::{Action, Request};
use crate::spec::{ComponentSpec, Grouping, Guarantee, Input, Role, TopologySpec};

/// The name under which a bolt's timers are kept among its keyed states.
pub const TIMERS: &str = "__timers";

/// The state that one called `__OWNER.PART` is part of, or else the state itself. A part is in no
/// spec or shape: it has its owner's version, and is kept or dropped with it.
pub fn owner_of(state: &str) -> &str {
    state.strip_prefix("__").and_then(|it| it.split_once('.')).map_or(state, |(owner, _)| owner)
}

/// The name of a mark that a sink has in a checkpoint which lists output that is yet to be published.
pub const UNPUBLISHED: &str = "__unpublished";

/// The name by which a [`DropRequest`] refers to a component's entries.
pub const ENTRIES: &str = "entries";

/// The name under which a built-in's kind is among its [`StateTraits::options`].
pub const KIND: &str = "kind";

/// The config key that holds a [`DropRequest`].
const DROP_REQUEST: &str = "topology.state.drop.request";

/// The config key that holds the id of a request to reset the watermarks.
const WATERMARK_RESET_ID: &str = "topology.watermarks.reset.id";

/// The config key that holds the id of a topology that started from a savepoint. Sinks add it to the
/// names of their transactions, so that a copy never takes those of its original.
pub const COPY_ID: &str = "topology.copy.id";

/// Takes out of a config the keys that the cluster has put there, and no topology's author.
pub fn remove_cluster_keys(config: &mut Config) {
    Request::set(config, None);
    for key in [DROP_REQUEST, WATERMARK_RESET_ID, COPY_ID] {
        config.remove(key);
    }
}

/// Makes the topology with this config start with no watermark, whatever its checkpoint holds.
///
/// That happens once. Each checkpoint records the `id` of the topology that wrote it, and only one
/// that lacks it loses its watermarks. So the `id` must be one that no checkpoint has yet.
pub fn request_watermark_reset(config: &mut Config, id: u64) {
    config.insert(WATERMARK_RESET_ID.into(), format!("{id:016x}").into());
}

/// The user's request to drop some state. As with [`request_watermark_reset`], only a checkpoint
/// from before the request loses it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DropRequest {
    id: String,
    /// Each target is a component's id for all of its state, or `ID/NAME` for one state.
    pub(crate) targets: BTreeSet<String>,
}

impl DropRequest {
    /// Makes the topology with this config start without the state of `targets`, if there are any.
    pub fn add_to(config: &mut Config, id: u64, targets: &[String]) {
        if !targets.is_empty() {
            let request =
                Self { id: format!("{id:016x}"), targets: targets.iter().cloned().collect() };
            config.insert(DROP_REQUEST.into(), serde_json::json!(request));
        }
    }
}

/// What decides whether another version of a component can take over what it keeps.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StateTraits {
    /// The options that give its state a meaning, each in one spelling. Release 0.1.0 stored none.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub options: BTreeMap<String, String>,
    /// Whether its entries are only output that waits for a commit, so that a handover empties them.
    pub is_sink: bool,
    /// Whether a spout that starts with no position sends again all that it has ever sent.
    pub rereads: bool,
    /// Whether a spout that starts with no position passes over all that its source holds by then.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skips_backlog: bool,
    /// Whether a spout reads a fixed range, so that its topology leaves the cluster's slots once all
    /// of its input has ended.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_bounded: bool,
    /// The types of a built-in's key, once for each way in which its inputs declare them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_types: Option<Vec<String>>,
}

impl StateTraits {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// What a component's code says that it keeps.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Keeps {
    /// A bolt's keyed states by name, [`TIMERS`] among them.
    pub keyed: BTreeMap<String, StateVersion>,
    /// Whether the component keeps named entries. A spout that does can rewind to them.
    pub entries: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateVersion {
    pub version: u32,
    /// Whether its code can read the values of other versions.
    #[serde(default)]
    pub migrates: bool,
}

impl Keeps {
    pub fn is_empty(&self) -> bool {
        self.keyed.is_empty() && !self.entries
    }
}

/// How a topology takes checkpoints.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Nothing is kept but dead letters.
    Off,
    /// Only spouts keep anything, so there are no barriers and nothing rolls back.
    Positions,
    /// There are barriers and rollbacks, but a replayed tuple may count twice.
    Unaligned,
    /// Input from behind a barrier waits for the snapshot, so that each tuple counts once.
    Aligned,
}

impl Mode {
    pub fn of(spec: &TopologySpec) -> Self {
        let keeps = |role| spec.components.iter().any(|it| it.role == role && !it.keeps.is_empty());
        let replays = Request::of(&spec.config).is_some_and(|it| it.action == Action::Replay);
        match spec.guarantee {
            Guarantee::ExactlyOnce => Mode::Aligned,
            // Only a barrier can tell when the replayed letters have reached every sink.
            _ if keeps(Role::Bolt) || replays => Mode::Unaligned,
            _ if keeps(Role::Spout) => Mode::Positions,
            _ => Mode::Off,
        }
    }

    pub fn rolls_back(self) -> bool {
        matches!(self, Mode::Unaligned | Mode::Aligned)
    }
}

impl ComponentSpec {
    /// The fields of an input that are the key of this bolt's state.
    pub fn key_fields<'a>(&'a self, input: &'a Input) -> &'a [String] {
        match (&self.keyed_by, &input.grouping) {
            (Some(fields), _) | (None, Grouping::Fields(fields)) => fields,
            _ => &[],
        }
    }

    /// The fields of an input whose hash gives a key its group.
    pub fn group_fields<'a>(&'a self, input: &'a Input) -> &'a [String] {
        match &input.grouping {
            Grouping::Fields(fields) => fields,
            _ => self.key_fields(input),
        }
    }
}

/// All that a topology keeps, as a checkpoint records it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub key_groups: u32,
    /// The components that keep anything, by id.
    pub components: BTreeMap<String, ComponentShape>,
    /// The id that [`request_watermark_reset`] has given this version of the topology.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watermark_reset_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drop_request: Option<DropRequest>,
    /// The spouts that would not send their records again after an empty start. Release 0.1.0 did
    /// not record them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub one_way_spouts: Option<BTreeSet<String>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ComponentShape {
    pub role: Role,
    pub keeps: Keeps,
    /// The fields of the component's key, as its first input that is no broadcast names them.
    pub key: Vec<String>,
    pub grouped_by: Vec<String>,
    #[serde(default, skip_serializing_if = "StateTraits::is_default")]
    pub traits: StateTraits,
}

impl Shape {
    pub fn of(spec: &TopologySpec) -> Self {
        let shape = |component: &ComponentSpec| {
            let input = component.inputs.iter().find(|input| input.grouping != Grouping::All);
            let shape = ComponentShape {
                role: component.role,
                keeps: component.keeps.clone(),
                key: input.map_or(&[][..], |input| component.key_fields(input)).into(),
                grouped_by: input.map_or(&[][..], |input| component.group_fields(input)).into(),
                traits: component.state.clone(),
            };
            (component.id.clone(), shape)
        };
        let is_exact = spec.guarantee == Guarantee::ExactlyOnce;
        let keeps_anything =
            |it: &&ComponentSpec| !it.keeps.is_empty() || (is_exact && it.state.is_sink);
        let is_one_way = |it: &&ComponentSpec| it.role == Role::Spout && !it.state.rereads;
        let one_way_spouts = spec.components.iter().filter(is_one_way).map(|it| it.id.clone());
        let reset_id = spec.config.get(WATERMARK_RESET_ID).and_then(|id| id.as_str());
        let drop_request = spec.config.get(DROP_REQUEST);
        Self {
            key_groups: Settings::read(&spec.config).key_groups,
            components: spec.components.iter().filter(keeps_anything).map(shape).collect(),
            watermark_reset_id: reset_id.map(String::from),
            drop_request: drop_request.and_then(|it| DropRequest::deserialize(it).ok()),
            one_way_spouts: Some(one_way_spouts.collect()),
        }
    }
}
