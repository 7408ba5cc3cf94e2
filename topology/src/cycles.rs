//! Finds the cycles among a topology's streams. Pure, and independent of the order of declaration,
//! so every worker finds the same.
//!
//! A *loop* is a largest set of bolts that all lead to each other. Its *feedback edges* are those
//! that a depth-first search from the spouts finds to lead back. The graph has no cycle without them.

use std::collections::{BTreeMap, BTreeSet};

use crate::spec::{Role, TopologySpec};

type Ids = BTreeSet<String>;

#[derive(Debug, Clone, Default)]
pub struct Cycles {
    /// One cycle for each feedback edge, in the direction of flow. The edge leads from its last
    /// component to its first.
    closed: BTreeMap<(String, String), Vec<String>>,
    loops: Vec<Ids>,
}

impl Cycles {
    /// Takes any spec that is within the limit on components, which bounds the recursion.
    pub fn of(spec: &TopologySpec) -> Self {
        let mut search = Search::default();
        for bolt in spec.components.iter().filter(|it| it.role == Role::Bolt) {
            for input in &bolt.inputs {
                search.subscribers.entry(&input.component).or_default().insert(&bolt.id);
            }
        }
        let sources = spec.components.iter().filter(|it| it.inputs.is_empty());
        let sources: BTreeSet<_> = sources.map(|it| &*it.id).collect();
        sources.into_iter().for_each(|id| search.visit(id));
        // Only a loop that nothing feeds is left, which validation refuses.
        spec.components.iter().for_each(|it| search.visit(&it.id));

        let mut loops: Vec<Ids> = Vec::new();
        for (from, _) in search.closed.keys() {
            if !loops.iter().any(|members| members.contains(from)) {
                let leads_back = |id: &&str| search.downstream(id).contains(from.as_str());
                let members = search.downstream(from).into_iter().filter(leads_back);
                loops.push(members.map(String::from).collect());
            }
        }
        Self { closed: search.closed, loops }
    }

    pub fn is_empty(&self) -> bool {
        self.closed.is_empty()
    }

    /// Whether the streams from one component to another are a feedback edge.
    pub fn is_feedback(&self, from: &str, to: &str) -> bool {
        self.closed.contains_key(&(from.into(), to.into()))
    }

    /// The cycle that each feedback edge closes, from the edge's receiver to its sender.
    pub fn all(&self) -> impl Iterator<Item = &[String]> {
        self.closed.values().map(Vec::as_slice)
    }

    /// The bolts of the loop that a component is in.
    pub fn loop_of(&self, id: &str) -> Option<&Ids> {
        self.loops.iter().find(|members| members.contains(id))
    }

    pub fn share_a_loop(&self, one: &str, other: &str) -> bool {
        self.loop_of(one).is_some_and(|members| members.contains(other))
    }
}

#[derive(Default)]
struct Search<'a> {
    subscribers: BTreeMap<&'a str, BTreeSet<&'a str>>,
    /// The path from the start of the search to the component that it is at.
    trail: Vec<&'a str>,
    visited: BTreeSet<&'a str>,
    closed: BTreeMap<(String, String), Vec<String>>,
}

impl<'a> Search<'a> {
    fn visit(&mut self, id: &'a str) {
        if !self.visited.insert(id) {
            return;
        }
        self.trail.push(id);
        for next in self.subscribers.get(id).cloned().unwrap_or_default() {
            match self.trail.iter().position(|earlier| *earlier == next) {
                Some(start) => {
                    let cycle = self.trail[start..].iter().map(|id| id.to_string()).collect();
                    self.closed.insert((id.into(), next.into()), cycle);
                }
                None => self.visit(next),
            }
        }
        self.trail.pop();
    }

    /// The components that one leads to. It is among them only if it is in a loop.
    fn downstream(&self, id: &str) -> BTreeSet<&'a str> {
        let mut found = BTreeSet::new();
        let mut waiting = vec![id];
        while let Some(id) = waiting.pop() {
            for next in self.subscribers.get(id).into_iter().flatten() {
                if found.insert(*next) {
                    waiting.push(next);
                }
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::{ComponentSpec, Grouping, Input};

    /// Each word is a component's letter, and then those of its sources.
    fn cycles<'a>(words: impl Iterator<Item = &'a str>) -> Cycles {
        let component = |word: &str| {
            let (id, sources) = word.split_at(1);
            let input = |source: char| Input {
                component: source.into(),
                stream: "default".into(),
                grouping: Grouping::Shuffle,
            };
            let role = if sources.is_empty() { Role::Spout } else { Role::Bolt };
            let inputs = sources.chars().map(input).collect();
            ComponentSpec { inputs, ..ComponentSpec::new(id, role) }
        };
        Cycles::of(&TopologySpec { components: words.map(component).collect(), ..<_>::default() })
    }

    #[test]
    fn feedback_edges_lead_back_towards_the_spouts_in_any_order_of_declaration() {
        let words = ["s", "csa", "bc", "abc", "dad", "ed"];
        for found in [cycles(words.into_iter()), cycles(words.into_iter().rev())] {
            let all: Vec<_> = found.all().map(<[String]>::concat).collect();
            assert_eq!(all, ["ca", "d"]);
            assert!(found.is_feedback("a", "c") && !found.is_feedback("c", "a"));
            assert!(found.share_a_loop("b", "a") && !found.share_a_loop("a", "d"));
            assert_eq!(found.loop_of("e"), None);
        }
        assert!(cycles(["s", "as", "bs", "cab"].into_iter()).is_empty());
    }
}
