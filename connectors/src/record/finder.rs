//! Finds the members of a JSON object that a schema's fields name, in one pass that also checks
//! all the rest.
//!
//! The records of one input mostly have the same keys in the same order. So the text that leads
//! from one value to the next, such as `,"amount":`, is learned once, and from then on one
//! comparison both checks it and tells its key. What is learned changes speed and never a result.

use std::cell::{Cell, OnceCell};
use std::ops::Range;

use foldhash::HashMap;

use super::Field;
use super::names::fold;
use super::shapes::Shapes;
use super::syntax::{self, skip_space};

/// What is learned is forgotten between two records once it takes about this many bytes.
const MAX_LEARNED_BYTES: usize = 4 << 20;

/// How many members there is room for between two records.
const KEPT_MEMBERS: usize = 1 << 12;

/// An index that no list reaches.
const NONE: usize = usize::MAX;

#[derive(Debug, Default)]
pub struct Finder {
    /// Each key that was met, and each name that was sought.
    keys: Vec<Key>,
    key_indexes: HashMap<String, usize>,
    leads: Vec<Lead>,
    lead_indexes: HashMap<Box<[u8]>, usize>,
    /// The index of the lead that was met last.
    last_lead: usize,
    learned_bytes: usize,
    /// For each field, the index of its name among the keys.
    fields: Vec<usize>,
    /// The members of the present record, and then those of the objects that were entered in it.
    members: Vec<Member>,
    /// How many of the members are the record's own.
    own_members: usize,
    /// For each member that was entered, the indexes of its members, if it is an object.
    entered: Vec<(usize, Option<Range<usize>>)>,
    /// Whether finding a field of the present record has depended on its values.
    has_compared: Cell<bool>,
    pub shapes: Shapes,
}

#[derive(Debug)]
struct Key {
    text: String,
    folded: OnceCell<String>,
    /// For each dot of a name, the keys before and after it. It is `None` until the name is sought
    /// as a path.
    splits: Option<Vec<[usize; 2]>>,
    /// The index of the last member with this key, which may be from an earlier record.
    latest: usize,
}

/// The text from the start of an object or the end of a value, up to the colon of the next key.
#[derive(Debug)]
struct Lead {
    text: Box<[u8]>,
    /// The first 16 bytes of the text, and a mask of as many of them as it has.
    head: u128,
    mask: u128,
    /// The `{` or the `,` that it starts with.
    opener: u8,
    key: usize,
    /// The index of the lead that followed it last time.
    next: usize,
}

#[derive(Debug, Clone, Copy)]
struct Member {
    key: usize,
    /// The index of the member before it that has the same key.
    earlier: usize,
    start: usize,
    end: syntax::End,
}

/// A value as it is written.
pub struct Raw<'a> {
    pub text: &'a str,
    /// Whether it is a string with an escape.
    pub is_escaped: bool,
}

impl Finder {
    /// Takes the next record in hand. It returns `None` unless `text` is a JSON object.
    #[inline]
    pub fn open(&mut self, fields: &[Field], text: &str) -> Option<()> {
        if self.fields.len() != fields.len() || self.learned_bytes > MAX_LEARNED_BYTES {
            self.start_over(fields);
        }
        self.members.clear();
        self.members.shrink_to(KEPT_MEMBERS);
        self.entered.clear();
        self.has_compared.set(false);
        self.own_members = self.scan(text.as_bytes(), 0)?.end;
        Some(())
    }

    /// The value of the field at `index` in `text`, which is the record in hand.
    #[inline(always)]
    pub fn field<'a>(&mut self, index: usize, text: &'a str) -> Result<Option<Raw<'a>>, String> {
        let found = self.find(&(0..self.own_members), self.fields[index], text)?;
        Ok(found.map(|at| {
            let member = &self.members[at];
            Raw { text: member.value(text), is_escaped: member.end.is_escaped }
        }))
    }

    /// Learns the shape of `text`, which is the record in hand, once all its fields have been found.
    pub fn learn_shape(&mut self, text: &str) -> Option<()> {
        let mut found = Vec::new();
        for index in 0..self.fields.len() {
            found.push(self.find(&(0..self.own_members), self.fields[index], text).ok()?);
        }
        // What a path finds in an object with a broken key depends on that key, which a hole would hide.
        let is_broken = |(member, inner): &(usize, Option<_>)| {
            inner.is_none() && self.members[*member].value(text).starts_with('{')
        };
        if self.entered.iter().any(is_broken) {
            return None;
        }
        // Only the objects that a path leads through have their keys in the shape.
        let is_entered =
            |member: usize| self.entered.iter().any(|it| it.0 == member && it.1.is_some());
        let mut holes = Vec::from_iter((0..self.members.len()).filter(|it| !is_entered(*it)));
        holes.sort_unstable_by_key(|member| self.members[*member].start);
        let hole_of = |member: Option<usize>| match member {
            Some(member) => holes.iter().position(|hole| *hole == member).map(Some),
            None => Some(None),
        };
        let fields = found.into_iter().map(hole_of).collect::<Option<_>>()?;
        let holes = holes.iter().map(|it| self.members[*it].start..self.members[*it].end.offset);
        let holes = Vec::from_iter(holes);
        (!self.has_compared.get()).then(|| self.shapes.learn(text.as_bytes(), &holes, fields))
    }

    #[cold]
    fn start_over(&mut self, fields: &[Field]) {
        *self = Self::default();
        self.fields = fields.iter().map(|field| self.key_index(&field.name)).collect();
    }

    /// Adds the members of the object that is all of `bytes` from `at` on, and gives their indexes.
    fn scan(&mut self, bytes: &[u8], mut at: usize) -> Option<Range<usize>> {
        let first = self.members.len();
        let mut opener = b'{';
        let mut expected = self.leads.get(self.last_lead).map_or(NONE, |last| last.next);
        loop {
            let is_met = |lead: &Lead| lead.opener == opener && lead.starts(&bytes[at..]);
            if !self.leads.get(expected).is_some_and(is_met) {
                if is_closed(bytes, at, opener) {
                    return Some(first..self.members.len());
                }
                expected = self.look_up_lead(bytes, at, opener)?;
            }
            let lead = &self.leads[expected];
            let key = lead.key;
            let start = skip_space(bytes, at + lead.text.len());
            self.last_lead = expected;
            expected = lead.next;
            let end = syntax::value_end(bytes, start)?;
            let earlier = self.latest(key);
            self.keys[key].latest = self.members.len();
            self.members.push(Member { key, earlier, start, end });
            at = end.offset;
            opener = b',';
        }
    }

    /// Reads the lead at `at`, which was not the one expected, and gives its index.
    #[inline(never)]
    fn look_up_lead(&mut self, bytes: &[u8], at: usize, opener: u8) -> Option<usize> {
        let mark = skip_space(bytes, at);
        (*bytes.get(mark)? == opener).then_some(())?;
        let quote = skip_space(bytes, mark + 1);
        let (key_end, end) = syntax::key_ends(bytes, quote)?;
        let text = &bytes[at..end];
        let index = match self.lead_indexes.get(text) {
            Some(&index) => index,
            None => {
                let key: String = serde_json::from_slice(&bytes[quote..key_end]).ok()?;
                let key = self.key_index(&key);
                self.learned_bytes += 2 * (size_of::<Lead>() + text.len());
                self.lead_indexes.insert(text.into(), self.leads.len());
                self.leads.push(Lead::new(text, opener, key));
                self.leads.len() - 1
            }
        };
        self.leads[self.last_lead].next = index;
        Some(index)
    }

    fn key_index(&mut self, text: &str) -> usize {
        if let Some(&index) = self.key_indexes.get(text) {
            return index;
        }
        self.learned_bytes += size_of::<Key>() + 3 * text.len();
        self.key_indexes.insert(text.into(), self.keys.len());
        self.keys.push(Key {
            text: text.into(),
            folded: OnceCell::new(),
            splits: None,
            latest: NONE,
        });
        self.keys.len() - 1
    }

    /// The index of the last member of the present record that has this key.
    #[inline(always)]
    fn latest(&self, key: usize) -> usize {
        let latest = self.keys[key].latest;
        if self.members.get(latest).is_some_and(|member| member.key == key) { latest } else { NONE }
    }

    /// Finds a member by its exact name, else as a path such as `user.id`, else by another spelling
    /// of its name.
    #[inline(always)]
    fn find(
        &mut self,
        object: &Range<usize>,
        name: usize,
        text: &str,
    ) -> Result<Option<usize>, String> {
        match self.exact(object, name, text)? {
            None => self.find_inexact(object, name, text),
            found => Ok(found),
        }
    }

    #[inline(never)]
    fn find_inexact(
        &mut self,
        object: &Range<usize>,
        name: usize,
        text: &str,
    ) -> Result<Option<usize>, String> {
        let mut found = None;
        // Keys may have dots of their own, so the path may go inside at any of its dots.
        for dot in 0.. {
            let Some(&[before, after]) = self.splits(name).get(dot) else { break };
            let outer = match self.exact(object, before, text)? {
                None if found.is_none() => self.alike(object, before)?,
                exact => exact,
            };
            let Some(inner) = outer.and_then(|outer| self.enter(outer, text)) else { continue };
            let Some(member) = self.find(&inner, after, text)? else { continue };
            if found.replace(member).is_some_and(|other| self.differ(member, other, text)) {
                let name = &self.keys[name].text;
                return Err(format!("the path {name:?} leads to two different values"));
            }
        }
        if found.is_some() { Ok(found) } else { self.alike(object, name) }
    }

    #[inline(always)]
    fn exact(
        &self,
        object: &Range<usize>,
        name: usize,
        text: &str,
    ) -> Result<Option<usize>, String> {
        let mut found = None;
        let mut at = self.latest(name);
        while let Some(member) = self.members.get(at) {
            if object.contains(&at)
                && found.replace(at).is_some_and(|other| self.differ(at, other, text))
            {
                return Err(twice(&self.keys[name].text));
            }
            at = member.earlier;
        }
        Ok(found)
    }

    fn alike(&self, object: &Range<usize>, name: usize) -> Result<Option<usize>, String> {
        let name = &self.keys[name];
        let folded = name.folded();
        let key = |member: usize| &self.keys[self.members[member].key];
        let mut alike = object.clone().filter(|&member| key(member).folded() == folded);
        match (alike.next(), alike.next()) {
            (Some(one), Some(other)) => Err(format!(
                "both {:?} and {:?} could be field {:?}",
                key(one).text,
                key(other).text,
                name.text
            )),
            (only, _) => Ok(only),
        }
    }

    #[cold]
    fn differ(&self, one: usize, other: usize, text: &str) -> bool {
        self.has_compared.set(true);
        self.members[one].value(text) != self.members[other].value(text)
    }

    fn splits(&mut self, name: usize) -> &[[usize; 2]] {
        if self.keys[name].splits.is_none() {
            let text = self.keys[name].text.clone();
            let parts = text.match_indices('.').map(|(dot, _)| [&text[..dot], &text[dot + 1..]]);
            let splits = parts.map(|parts| parts.map(|part| self.key_index(part))).collect();
            self.keys[name].splits = Some(splits);
        }
        self.keys[name].splits.as_deref().unwrap_or_default()
    }

    /// The indexes of the members within the one at `outer`, if that is an object.
    fn enter(&mut self, outer: usize, text: &str) -> Option<Range<usize>> {
        if let Some((_, inner)) = self.entered.iter().find(|(member, _)| *member == outer) {
            return inner.clone();
        }
        let Member { start, end, .. } = self.members[outer];
        let inner = self.scan(&text.as_bytes()[..end.offset], start);
        self.entered.push((outer, inner.clone()));
        inner
    }
}

impl Key {
    #[inline]
    fn folded(&self) -> &str {
        self.folded.get_or_init(|| fold(&self.text))
    }
}

impl Lead {
    fn new(text: &[u8], opener: u8, key: usize) -> Self {
        let start = text[..text.len().min(16)].iter().rev();
        let head = start.clone().fold(0, |head, &byte| (head << 8) | u128::from(byte));
        let mask = start.fold(0, |mask, _| (mask << 8) | 0xff);
        Self { text: text.into(), head, mask, opener, key, next: NONE }
    }

    #[inline(always)]
    fn starts(&self, rest: &[u8]) -> bool {
        match rest.first_chunk::<16>() {
            Some(start) if self.text.len() <= 16 => {
                u128::from_le_bytes(*start) & self.mask == self.head
            }
            _ => rest.starts_with(&self.text),
        }
    }
}

impl Member {
    #[inline(always)]
    fn value<'a>(&self, text: &'a str) -> &'a str {
        &text[self.start..self.end.offset]
    }
}

/// Whether the object has no more members from `at` on, and nothing but space follows it.
#[inline(always)]
fn is_closed(bytes: &[u8], at: usize, opener: u8) -> bool {
    let mut at = skip_space(bytes, at);
    if opener == b'{' {
        if bytes.get(at) != Some(&b'{') {
            return false;
        }
        at = skip_space(bytes, at + 1);
    }
    bytes.get(at) == Some(&b'}') && skip_space(bytes, at + 1) == bytes.len()
}

#[cold]
fn twice(name: &str) -> String {
    format!("it has the key {name:?} twice, with different values")
}
