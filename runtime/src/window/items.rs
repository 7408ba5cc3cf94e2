//! The items that an [`Aggregate`] splits off a large state, and how a row is made of them.
//!
//! A key's items are in one map, by their set and their name. A pane adds to a set of its own. A row
//! reads the sets of its panes side by side, a page at a time, and folds each item once.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Aggregate;
use super::pane::Pane;
use crate::spill::Pages;
use crate::{Collector, Error, Key, MapState, Result, StateValue};

/// The merged state of a row's panes is split once its size is more than this.
const MAX_ROW_BYTES: usize = 8 << 20;
/// The set that takes those items until the row is made. The sets of panes count from 1.
const ROW_SET: u64 = 0;
/// About how many items a row reads ahead in all of its sets, and the least in each.
const READ_AHEAD: usize = 1024;
const MIN_PAGE: usize = 4;

pub type Store<'a, S> = Pages<'a, Pane<S>>;
type Named<S> = (Vec<u8>, Option<S>);

/// The size above which a pane's state is split. A checkpoint rewrites what is not split off, so
/// little may pile up once the pane has a set anyway.
#[inline]
pub fn max_size(has_set: bool) -> usize {
    if has_set { 32 << 10 } else { 512 << 10 }
}

pub const fn map<S>() -> MapState<(u64, Vec<u8>), Option<S>> {
    MapState::new("__windows.items")
}

fn reach<'a, S: StateValue>(store: &'a mut Store<'_, S>) -> Result<(&'a mut Collector, &'a Key)> {
    store.collector().ok_or_else(|| Error::fatal("a pane names items that its key does not have"))
}

fn unite<A: Aggregate>(item: &mut Option<A::State>, more: Option<A::State>, aggregate: &A) {
    match (item, more) {
        (Some(item), Some(more)) => aggregate.merge(item, &more),
        (item @ None, more) => *item = more,
        (Some(_), None) => {}
    }
}

/// Adds items to a set.
pub fn add<A: Aggregate>(
    set: u64,
    items: Vec<Named<A::State>>,
    aggregate: &A,
    store: &mut Store<'_, A::State>,
) -> Result<()> {
    let (out, key) = reach(store)?;
    let mut stored = out.map(map::<A::State>());
    items.into_iter().try_for_each(|(name, item)| match item {
        None => stored.put(key, (set, name), None),
        more => stored.update(key, (set, name), |item| unite(item, more, aggregate)),
    })
}

/// Removes the items of a pane that has closed.
pub fn discard<S: StateValue>(pane: &Pane<S>, store: &mut Store<'_, S>) -> Result<()> {
    for &set in &pane.sets {
        let mut reader = Reader::new(Source { set, is_spent: true });
        while reader.next(READ_AHEAD, store)?.is_some() {}
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Source {
    set: u64,
    /// Whether its items are removed as they are read.
    is_spent: bool,
}

/// Gives items in the order of their names.
struct Reader<S> {
    page: std::vec::IntoIter<Named<S>>,
    /// Where the items after that page are, and a name that none of them is before.
    rest: Option<(Source, Vec<u8>)>,
}

impl<S: StateValue> Reader<S> {
    fn new(source: Source) -> Self {
        Self { page: Vec::new().into_iter(), rest: Some((source, Vec::new())) }
    }

    fn next(&mut self, page_len: usize, store: &mut Store<'_, S>) -> Result<Option<Named<S>>> {
        if let Some((source, from)) = self.rest.take_if(|_| self.page.len() == 0) {
            let (out, key) = reach(store)?;
            out.reset_timeout();
            let mut stored = out.map(map::<S>());
            let Source { set, is_spent } = source;
            let page = stored.range(key, (set, from)..(set + 1, Vec::new()), page_len)?;
            if is_spent {
                page.iter().try_for_each(|(item, _)| stored.remove(key, item.clone()))?;
            }
            let last = page.get(page_len - 1);
            self.rest = last.map(|((_, name), _)| (source, [&name[..], &[0]].concat()));
            let page = page.into_iter().map(|((_, name), item)| (name, item));
            self.page = Vec::from_iter(page).into_iter();
        }
        Ok(self.page.next())
    }
}

/// The panes of one row so far.
pub struct Merged<S> {
    state: Option<S>,
    sources: Vec<Source>,
}

impl<S: StateValue + Default> Merged<S> {
    pub fn new() -> Self {
        Self { state: None, sources: Vec::new() }
    }

    /// Adds a pane that no later row needs.
    pub fn take<A: Aggregate<State = S>>(&mut self, pane: Pane<S>, aggregate: &A) {
        unite(&mut self.state, Some(pane.state), aggregate);
        self.sources.extend(pane.sets.iter().map(|&set| Source { set, is_spent: true }));
    }

    #[inline]
    pub fn add<A: Aggregate<State = S>>(&mut self, pane: &Pane<S>, aggregate: &A) {
        aggregate.merge(self.state.get_or_insert_default(), &pane.state);
        self.sources.extend(pane.sets.iter().map(|&set| Source { set, is_spent: false }));
    }

    /// Keeps the merged state small, however many panes it has.
    pub fn trim<A: Aggregate<State = S>>(
        &mut self,
        aggregate: &A,
        store: &mut Store<'_, S>,
    ) -> Result<()> {
        if store.collector().is_some()
            && let Some(state) = &mut self.state
            && aggregate.size(state) > MAX_ROW_BYTES
        {
            add(ROW_SET, aggregate.split(state), aggregate, store)?;
            if self.sources.iter().all(|source| source.set != ROW_SET) {
                self.sources.push(Source { set: ROW_SET, is_spent: true });
            }
        }
        Ok(())
    }

    /// The state that gives the row's result, unless it has no pane.
    pub fn finish<A: Aggregate<State = S>>(
        self,
        aggregate: &A,
        store: &mut Store<'_, S>,
    ) -> Result<Option<S>> {
        let Some(mut state) = self.state else { return Ok(None) };
        if !self.sources.is_empty() {
            fold(&mut state, self.sources, aggregate, store)?;
        }
        Ok(Some(state))
    }
}

/// Folds a state's own items and those of some sets into it, each name once.
fn fold<A: Aggregate>(
    state: &mut A::State,
    sources: Vec<Source>,
    aggregate: &A,
    store: &mut Store<'_, A::State>,
) -> Result<()> {
    let page_len = (READ_AHEAD / sources.len()).max(MIN_PAGE);
    let mut own = aggregate.split(state);
    own.sort_by(|a, b| a.0.cmp(&b.0));
    let own = Reader { page: own.into_iter(), rest: None };
    // Each reader is with the item whose name it has in the heap.
    let readers = sources.into_iter().map(Reader::new).chain([own]);
    let mut readers = Vec::from_iter(readers.map(|reader| (reader, None)));
    let count = readers.len();
    let mut names = BinaryHeap::<Reverse<(Vec<u8>, usize)>>::new();
    let mut advance = |index: usize, names: &mut BinaryHeap<_>| -> Result<Option<A::State>> {
        let (reader, current) = &mut readers[index];
        let (name, item) = reader.next(page_len, store)?.unzip();
        names.extend(name.map(|name| Reverse((name, index))));
        Ok(std::mem::replace(current, item.flatten()))
    };
    (0..count).try_for_each(|index| advance(index, &mut names).map(drop))?;
    let mut item = None;
    while let Some(Reverse((name, index))) = names.pop() {
        unite(&mut item, advance(index, &mut names)?, aggregate);
        if names.peek().is_none_or(|Reverse((next, _))| *next != name) {
            aggregate.fold(state, &name, item.take());
        }
    }
    Ok(())
}
