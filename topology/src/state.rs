//! What components keep in checkpoints, and what of it a changed topology can take over.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::config::{Config, Settings};
use crate::dead_letter::{Action, Request};
use crate::problem::{list, quote};
use crate::spec::{ComponentSpec, Grouping, Guarantee, Input, Role, TopologySpec};

/// The name under which a bolt's timers are kept among its keyed states.
pub const TIMERS: &str = "__timers";

/// The config key that holds the id of a request to reset the watermarks.
const WATERMARK_RESET_ID: &str = "topology.watermarks.reset.id";

/// Makes the topology with this config start with no watermark, whatever its checkpoint holds.
///
/// That happens once. Each checkpoint records the `id` of the topology that wrote it, and only one
/// that lacks it loses its watermarks. So the `id` must be one that no checkpoint has yet.
pub fn request_watermark_reset(config: &mut Config, id: u64) {
    config.insert(WATERMARK_RESET_ID.into(), format!("{id:016x}").into());
}

/// What a component's code says that it keeps.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Keeps {
    /// A bolt's keyed states by name, [`TIMERS`] among them.
    pub keyed: BTreeMap<String, StateVersion>,
    /// Named entries. A spout that keeps them can rewind to them.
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
    /// With barriers and rollbacks. A replayed tuple may count twice.
    Unaligned,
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
    /// Those that keep anything.
    pub components: BTreeMap<String, ComponentShape>,
    /// The id that [`request_watermark_reset`] has given this version of the topology.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watermark_reset_id: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ComponentShape {
    pub role: Role,
    pub keeps: Keeps,
    /// As its first input that is no broadcast names them.
    pub key: Vec<String>,
    pub grouped_by: Vec<String>,
}

/// What a topology takes over from another's checkpoint. Each line names one piece of state.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Carry {
    pub kept: Vec<String>,
    pub dropped: Vec<String>,
    /// It starts empty.
    pub added: Vec<String>,
    /// Each with its reason. With any, the checkpoint must not be used.
    pub refused: Vec<String>,
    /// Whether every component starts with no watermark, in place of the stored one.
    pub resets_watermarks: bool,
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
            };
            (component.id.clone(), shape)
        };
        let keepers = spec.components.iter().filter(|component| !component.keeps.is_empty());
        let reset_id = spec.config.get(WATERMARK_RESET_ID).and_then(|id| id.as_str());
        Self {
            key_groups: Settings::read(&spec.config).key_groups,
            components: keepers.map(shape).collect(),
            watermark_reset_id: reset_id.map(String::from),
        }
    }

    /// What becomes of this shape's state under `new`.
    pub fn carry_to(&self, new: &Shape) -> Carry {
        let resets_watermarks =
            new.watermark_reset_id.is_some() && new.watermark_reset_id != self.watermark_reset_id;
        let mut carry = Carry { resets_watermarks, ..Carry::default() };
        for (id, old) in &self.components {
            let heir = new.components.get(id).filter(|heir| heir.role == old.role);
            if old.keeps.entries {
                let kept = heir.is_some_and(|heir| heir.keeps.entries);
                (if kept { &mut carry.kept } else { &mut carry.dropped }).push(entries(id, old));
            }
            for (name, was) in &old.keeps.keyed {
                let what = keyed(id, name);
                let Some((heir, is)) = heir.and_then(|it| Some((it, it.keeps.keyed.get(name)?)))
                else {
                    carry.dropped.push(what);
                    continue;
                };
                let versions = format!("from version {} to {}", was.version, is.version);
                let changed = |what, old: &[String], new: &[String]| {
                    format!("{what} would change from {} to {}", fields(old), fields(new))
                };
                let objection = if self.key_groups != new.key_groups {
                    let (old, new) = (self.key_groups, new.key_groups);
                    format!("`topology.key.groups` would change from {old} to {new}")
                } else if old.key != heir.key {
                    changed("its key", &old.key, &heir.key)
                } else if old.grouped_by != heir.grouped_by {
                    changed("its grouping", &old.grouped_by, &heir.grouped_by)
                } else if was.version == is.version {
                    carry.kept.push(what);
                    continue;
                } else if is.migrates {
                    carry.kept.push(format!("{what}, migrated {versions}"));
                    continue;
                } else {
                    format!("there is no migration {versions}")
                };
                carry.refused.push(format!("{what}: {objection}"));
            }
        }
        for (id, is) in &new.components {
            let was = self.components.get(id).filter(|was| was.role == is.role).map(|it| &it.keeps);
            if is.keeps.entries && !was.is_some_and(|was| was.entries) {
                carry.added.push(entries(id, is));
            }
            let is_new = |name: &&String| !was.is_some_and(|was| was.keyed.contains_key(*name));
            carry.added.extend(is.keeps.keyed.keys().filter(is_new).map(|name| keyed(id, name)));
        }
        carry
    }
}

fn entries(id: &str, shape: &ComponentShape) -> String {
    let what = if shape.role == Role::Spout { "position" } else { "entries" };
    format!("the {what} of {}", quote(id))
}

fn keyed(id: &str, name: &str) -> String {
    match name {
        TIMERS => format!("the timers of {}", quote(id)),
        name => format!("state {} of {}", quote(name), quote(id)),
    }
}

fn fields(fields: &[String]) -> String {
    if fields.is_empty() { "no field".into() } else { list(fields) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape(id: &str, key: &str, version: u32, migrates: bool) -> Shape {
        let mut bolt = ComponentSpec::new(id, Role::Bolt);
        bolt.keeps.keyed.insert("totals".into(), StateVersion { version, migrates });
        let grouping = Grouping::Fields(vec![key.into()]);
        bolt.inputs.push(Input { component: "in".into(), stream: "default".into(), grouping });
        Shape::of(&TopologySpec { components: vec![bolt], ..TopologySpec::default() })
    }

    #[test]
    fn state_follows_its_components_id_and_refuses_another_key_or_version() {
        let carry = |new| shape("count", "word", 1, false).carry_to(&new);
        let totals = "state `totals` of `count`";
        assert_eq!(carry(shape("count", "word", 1, false)).kept, [totals]);
        let renamed = carry(shape("tally", "word", 1, false));
        assert_eq!(renamed.dropped, [totals]);
        assert_eq!(renamed.added, ["state `totals` of `tally`"]);
        assert!(carry(shape("count", "word", 2, true)).kept[0].ends_with("from version 1 to 2"));
        assert!(carry(shape("count", "word", 2, false)).refused[0].contains("no migration"));
        assert!(carry(shape("count", "line", 1, true)).refused[0].contains("key would change"));
        let regrouped = Shape { key_groups: 7, ..shape("count", "word", 1, false) };
        assert!(carry(regrouped).refused[0].contains("topology.key.groups"));
    }

    #[test]
    fn watermarks_are_reset_only_in_a_checkpoint_from_before_the_request() {
        let requested = |id| {
            let mut spec = TopologySpec::default();
            request_watermark_reset(&mut spec.config, id);
            Shape::of(&spec)
        };
        let plain = Shape::of(&TopologySpec::default());
        assert!(plain.carry_to(&requested(1)).resets_watermarks);
        assert!(requested(1).carry_to(&requested(2)).resets_watermarks);
        assert!(!requested(1).carry_to(&requested(1)).resets_watermarks);
        assert!(!requested(1).carry_to(&plain).resets_watermarks);
        assert!(!plain.carry_to(&plain).resets_watermarks);
    }
}
