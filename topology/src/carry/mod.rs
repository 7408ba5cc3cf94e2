//! Decides what a changed topology takes over from another's state, with no I/O.
//!
//! State is kept where it means the same to the new version, and dropped where the user has asked
//! for that. Anything else is refused.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use crate::checkpoint::{Manifest, Piece, RECORDS};
use crate::problem::{list, quote, suggest};
use crate::spec::Role;
use crate::state::{ComponentShape, ENTRIES, KIND, Shape, StateVersion, TIMERS, UNPUBLISHED};

/// What becomes of a topology's state. Each line names one piece of it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Carry {
    pub kept: Vec<String>,
    pub dropped: Vec<String>,
    /// The state that starts empty.
    pub added: Vec<String>,
    /// The state that cannot be taken over, each with its reason and its remedy. If there is any,
    /// the change must not be made.
    pub refused: Vec<String>,
    /// Whether the new version would misread some of the state that is refused.
    pub misreads: bool,
    /// Whether a sink goes, so that the old version must first publish what it has prepared.
    pub needs_handover: bool,
    /// Whether every component starts with no watermark, in place of the stored one.
    pub resets_watermarks: bool,
    /// The targets of a request to drop state that has yet to take effect.
    requested: BTreeSet<String>,
}

/// One piece of a component's state.
#[derive(Clone, Copy)]
enum Part<'a> {
    Entries,
    Keyed(&'a str, StateVersion),
}

impl Part<'_> {
    fn name(&self) -> &str {
        match self {
            Part::Entries => ENTRIES,
            Part::Keyed(name, _) => name,
        }
    }

    fn describe(&self, id: &str, role: Role) -> String {
        match self {
            Part::Entries if role == Role::Spout => format!("the position of {}", quote(id)),
            Part::Entries => format!("the entries of {}", quote(id)),
            Part::Keyed(TIMERS, _) => format!("the timers of {}", quote(id)),
            Part::Keyed(name, _) => format!("state {} of {}", quote(name), quote(id)),
        }
    }
}

impl ComponentShape {
    /// The parts of the component's state, less the output that it holds as a sink.
    fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        let entries = (self.keeps.entries && !self.traits.is_sink).then_some(Part::Entries);
        let keyed = self.keeps.keyed.iter().map(|(name, version)| Part::Keyed(name, *version));
        entries.into_iter().chain(keyed)
    }

    fn counterpart<'a>(&self, part: Part<'a>) -> Option<Part<'a>> {
        match part {
            Part::Entries => (self.keeps.entries || self.traits.is_sink).then_some(part),
            Part::Keyed(name, _) => Some(Part::Keyed(name, *self.keeps.keyed.get(name)?)),
        }
    }

    /// The options that `other` has under no name, such as the aggregates that a window lacks.
    fn options_missing_in<'a>(&'a self, other: &Self) -> Vec<&'a String> {
        let others = &other.traits.options;
        let is_missing = |(name, value): &(&String, &String)| {
            !others.is_empty()
                && *name != KIND
                && !others.contains_key(*name)
                && !others.values().any(|it| it == *value)
        };
        self.traits.options.iter().filter(is_missing).map(|(name, _)| name).collect()
    }

    /// Why the options of `successor` would give this state another meaning, if they would.
    fn changed_options(&self, successor: &Self) -> Option<String> {
        let changes = self.traits.options.iter().filter_map(|(name, old)| {
            let new = successor.traits.options.get(name).filter(|new| *new != old)?;
            Some(format!("{} would change from {} to {}", quote(name), quote(old), quote(new)))
        });
        let mut changes: Vec<_> = changes.collect();
        if let [removed, ..] = self.options_missing_in(successor)[..]
            && let [added, ..] = successor.options_missing_in(self)[..]
            && changes.is_empty()
        {
            changes.push(format!("{} would take the place of {}", quote(added), quote(removed)));
        }
        (!changes.is_empty()).then(|| changes.join(", and "))
    }
}

impl Shape {
    /// What becomes of this shape's state under `new`, once its sinks have published their output.
    pub fn carry_to(&self, new: &Shape) -> Carry {
        let request = new.drop_request.as_ref().filter(|_| new.drop_request != self.drop_request);
        let mut carry = Carry {
            resets_watermarks: new.watermark_reset_id.is_some()
                && new.watermark_reset_id != self.watermark_reset_id,
            requested: request.map(|it| it.targets.clone()).unwrap_or_default(),
            ..Carry::default()
        };
        for (id, old) in &self.components {
            let successor = new.with_same_id(id, old);
            let objection = successor.and_then(|successor| {
                old.changed_options(successor).or_else(|| self.changed_keys(old, new, successor))
            });
            old.parts()
                .for_each(|part| carry.classify(id, old, successor, part, objection.as_deref()));
            if let Some(successor) =
                successor.filter(|_| objection.is_none() && !carry.requested.contains(id))
            {
                carry.compare_options(id, old, successor);
            }
            let may_be_sink = old.traits.is_sink || (old.role == Role::Bolt && old.keeps.entries);
            carry.needs_handover |= may_be_sink
                && !self.passes_entries(id, new)
                && !(old.traits.is_sink && carry.drops(id, ENTRIES));
        }
        for (id, is) in &new.components {
            let was = self.with_same_id(id, is);
            for part in is.parts() {
                if carry.drops(id, part.name()) || was.and_then(|it| it.counterpart(part)).is_none()
                {
                    carry.added.push(part.describe(id, is.role));
                }
            }
        }
        carry.check_targets([self, new]);
        carry
    }

    fn one_way_spouts(&self) -> impl Iterator<Item = &String> {
        self.one_way_spouts.iter().flatten()
    }

    fn with_same_id(&self, id: &str, of: &ComponentShape) -> Option<&ComponentShape> {
        self.components.get(id).filter(|it| it.role == of.role)
    }

    /// Why `successor` would not find the keyed state of `old` under its keys, if it would not.
    fn changed_keys(
        &self,
        old: &ComponentShape,
        new: &Shape,
        successor: &ComponentShape,
    ) -> Option<String> {
        let changed = |what, old: &[String], new: &[String]| {
            Some(format!("{what} would change from {} to {}", fields(old), fields(new)))
        };
        if old.keeps.keyed.is_empty() {
            None
        } else if self.key_groups != new.key_groups {
            Some(format!(
                "`topology.key.groups` would change from {} to {}",
                self.key_groups, new.key_groups
            ))
        } else if old.key != successor.key {
            changed("its key", &old.key, &successor.key)
        } else if old.grouped_by != successor.grouped_by {
            changed("its grouping", &old.grouped_by, &successor.grouped_by)
        } else if let (Some(old), Some(new)) = (&old.traits.key_types, &successor.traits.key_types)
            && old != new
        {
            changed("the type of its key", old, new)
        } else {
            None
        }
    }

    /// Whether the component `id` of `new` can go on from the entries that it has in this shape.
    fn passes_entries(&self, id: &str, new: &Shape) -> bool {
        let old = self.components.get(id);
        new.components.get(id).is_some_and(|successor| {
            successor.counterpart(Part::Entries).is_some()
                && old.is_none_or(|old| {
                    old.role == successor.role && old.changed_options(successor).is_none()
                })
        })
    }
}

impl Carry {
    /// Whether the user has asked to drop this state of a component.
    pub fn drops(&self, id: &str, state: &str) -> bool {
        let state = if state == RECORDS { ENTRIES } else { state };
        self.requested.contains(id) || self.requested.contains(&format!("{id}/{state}"))
    }

    /// Fails with all that is refused, under a headline.
    pub fn check(&self, headline: &str) -> Result<(), String> {
        match self.refused.is_empty() {
            true => Ok(()),
            false => Err(format!("{headline}:\n  {}", self.refused.join("\n  "))),
        }
    }

    /// What a topology that resumes should be told about, which is all but the state that is kept.
    pub fn notes(&self) -> Vec<String> {
        let dropped = self.dropped.iter().map(|what| format!("{what} is dropped"));
        let added = self.added.iter().map(|what| format!("{what} starts empty"));
        let reset = self.resets_watermarks.then(|| "its watermarks are reset".into());
        dropped.chain(added).chain(reset).collect()
    }

    /// Lists one part of `old` as kept, dropped or refused. An `objection` applies to all of its
    /// parts.
    fn classify(
        &mut self,
        id: &str,
        old: &ComponentShape,
        successor: Option<&ComponentShape>,
        part: Part<'_>,
        objection: Option<&str>,
    ) {
        let what = part.describe(id, old.role);
        if self.drops(id, part.name()) {
            return self.dropped.push(what);
        }
        let spares_others = successor.is_some() && objection.is_none() && old.parts().count() > 1;
        let target = if spares_others { format!("{id}/{}", part.name()) } else { id.into() };
        let why =
            match (part, successor.and_then(|successor| successor.counterpart(part)), objection) {
                (_, None, _) => {
                    self.refused
                        .push(format!("{what} would be lost; to drop it, {}", remedy(&target)));
                    return self.dropped.push(what);
                }
                (_, _, Some(objection)) => objection.into(),
                (Part::Keyed(_, was), Some(Part::Keyed(_, is)), _) if was.version != is.version => {
                    let versions = format!("from version {} to {}", was.version, is.version);
                    if is.migrates {
                        return self.kept.push(format!("{what}, migrated {versions}"));
                    }
                    format!("there is no migration {versions}")
                }
                _ => return self.kept.push(what),
            };
        self.misreads = true;
        self.refused.push(format!("{what}: {why}; to start it empty, {}", remedy(&target)));
    }

    /// Lists the options that are removed or added. Each has a share of the state, as an aggregate
    /// has.
    fn compare_options(&mut self, id: &str, old: &ComponentShape, successor: &ComponentShape) {
        let describe = |name: &String| format!("{} of {}", quote(name), quote(id));
        for name in old.options_missing_in(successor) {
            let what = describe(name);
            if !self.drops(id, name) {
                let remedy = remedy(&format!("{id}/{name}"));
                self.refused.push(format!("{what} would be lost; to drop it, {remedy}"));
            }
            self.dropped.push(what);
        }
        self.added.extend(successor.options_missing_in(old).into_iter().map(describe));
    }

    /// Refuses a target that names no state, since a misspelt one would keep what was to go.
    fn check_targets(&mut self, shapes: [&Shape; 2]) {
        let mut known = BTreeSet::new();
        for (id, component) in shapes.iter().flat_map(|shape| &shape.components) {
            known.insert(id.clone());
            known.extend(component.parts().map(|part| format!("{id}/{}", part.name())));
        }
        let [old, new] = shapes;
        for (id, component) in &old.components {
            let successor = new.with_same_id(id, component);
            let removed =
                successor.into_iter().flat_map(|successor| component.options_missing_in(successor));
            known.extend(removed.map(|name| format!("{id}/{name}")));
        }
        let ids: Vec<_> = known.iter().filter(|it| !it.contains('/')).collect();
        for target in self.requested.difference(&known) {
            let hint = suggest(target, &ids);
            self.refused.push(format!("{} has no state to drop; {hint}", quote(target)));
        }
    }
}

impl Manifest {
    /// What becomes of this checkpoint under `new`.
    pub fn carry_to(&self, new: &Shape) -> Carry {
        let mut carry = self.shape.carry_to(new);
        let marks = self.pieces.iter().filter(|piece| piece.state == UNPUBLISHED);
        for id in BTreeSet::from_iter(marks.map(|piece| &piece.component)) {
            let what = format!("the output that {} may not have published", quote(id));
            if carry.drops(id, ENTRIES) {
                carry.dropped.push(what);
            } else if !self.shape.passes_entries(id, new) {
                let advice = "resume the topology once as it was, or to drop it";
                carry.refused.push(format!("{what} would be lost; {advice}, {}", remedy(id)));
            }
        }
        carry
    }

    /// Whether this checkpoint may hold records, or the way to records, that its own spouts would
    /// not send again.
    pub fn is_irreplaceable(&self) -> bool {
        match &self.shape.one_way_spouts {
            Some(spouts) if self.holds_records() => !spouts.is_empty(),
            Some(spouts) => self.positioned_spouts().any(|id| spouts.contains(id)),
            None => self.holds_records(),
        }
    }

    /// Whether `new` might lose records, were it to start empty.
    pub fn is_needed_by(&self, new: &Shape) -> bool {
        let mut one_way_spouts = [&self.shape, new].into_iter().flat_map(Shape::one_way_spouts);
        (self.holds_records() && one_way_spouts.next().is_some()) || self.has_position_for(new)
    }

    /// Whether a spout of `new` might skip records without a position that this checkpoint holds.
    fn has_position_for(&self, new: &Shape) -> bool {
        self.positioned_spouts().any(|id| match self.shape.passes_entries(id, new) {
            true => new.one_way_spouts().any(|it| it == id),
            false => self.may_be_renamed_in(id, new),
        })
    }

    /// Whether `new` has a spout under a new id that might need the position of the spout `id`. A
    /// spout that has been renamed cannot be told from one that takes another's place.
    fn may_be_renamed_in(&self, id: &str, new: &Shape) -> bool {
        let old = &self.shape.components[id].traits;
        let newcomers = new.components.iter().filter(|(id, component)| {
            component.role == Role::Spout && !self.shape.components.contains_key(*id)
        });
        newcomers.map(|(_, spout)| &spout.traits).any(|spout| {
            let is_alike = spout.options.get(KIND) == old.options.get(KIND);
            spout.skips_backlog || (is_alike && !spout.rereads)
        })
    }

    /// The spouts of which this checkpoint holds a position.
    fn positioned_spouts(&self) -> impl Iterator<Item = &String> {
        let is_spout =
            |id: &&String| self.shape.components.get(*id).is_some_and(|it| it.role == Role::Spout);
        self.pieces.iter().map(|piece| &piece.component).filter(is_spout)
    }

    /// Whether this checkpoint holds more than positions and watermarks.
    fn holds_records(&self) -> bool {
        let is_bolts_entries = |piece: &Piece| {
            let component = self.shape.components.get(&piece.component);
            component
                .is_some_and(|it| it.role == Role::Bolt && it.keeps.entries && !it.traits.is_sink)
        };
        self.dead_letters.count() > 0
            || self.pieces.iter().any(|piece| piece.state != RECORDS || is_bolts_entries(piece))
    }
}

fn remedy(target: &str) -> String {
    format!("add `--drop-state {target}`")
}

fn fields(fields: &[String]) -> String {
    if fields.is_empty() { "no field".into() } else { list(fields) }
}
