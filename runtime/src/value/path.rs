//! Paths such as `customer.id`, which name an entry of a map that a field holds.
//!
//! A name may have dots of its own, so the longest that exists wins, among fields as in a map.

use super::{ValueRef, encoding};
use crate::{Error, Result};

/// Where the tuples of one stream have a value: in a field, or inside of one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FieldPath {
    field: usize,
    /// The whole path, and where the part after the field's name starts, unless it is only that.
    inner: Option<(Box<str>, usize)>,
}

impl FieldPath {
    /// Finds a field, or the field that a path starts in.
    pub fn find(fields: &[String], path: &str) -> Option<Self> {
        let (field, rest) = storm_topology::spec::find_field(fields, path)?;
        Some(Self { field, inner: rest.map(|rest| (path.into(), path.len() - rest.len())) })
    }

    /// Finds all of some fields or paths.
    pub fn find_all(fields: &[String], paths: &[String]) -> Option<Vec<Self>> {
        paths.iter().map(|path| Self::find(fields, path)).collect()
    }

    /// The position of the field.
    #[inline]
    pub fn field(&self) -> usize {
        self.field
    }

    /// Whether it is a field itself.
    #[inline]
    pub fn is_field(&self) -> bool {
        self.inner.is_none()
    }

    /// The value in a tuple whose values `value` gives by position. It is null if the tuple lacks it.
    #[inline]
    pub fn read<'a>(&self, value: impl FnOnce(usize) -> ValueRef<'a>) -> ValueRef<'a> {
        let outer = value(self.field);
        match &self.inner {
            None => outer,
            Some((path, start)) => descend(outer, &path[*start..]).unwrap_or(ValueRef::Null),
        }
    }

    /// Rejects a tuple in which the path leads through something that is neither a map nor missing.
    #[inline]
    pub fn check<'a>(&self, value: impl FnOnce(usize) -> ValueRef<'a>) -> Result<()> {
        let Some((path, start)) = &self.inner else { return Ok(()) };
        read_inside(value(self.field), path, &path[*start..]).map(drop)
    }
}

/// Reads `rest`, which is the end of `path`, in the value of the field that `path` starts with.
pub(crate) fn read_inside<'a>(outer: ValueRef<'a>, path: &str, rest: &str) -> Result<ValueRef<'a>> {
    descend(outer, rest).map_err(|obstacle| {
        let found = obstacle.type_name();
        Error::reject(format_args!("the path {path:?} leads through {found}, and not a map"))
    })
}

/// Fails with the value that should have been a map.
fn descend<'a>(mut value: ValueRef<'a>, mut path: &str) -> Result<ValueRef<'a>, ValueRef<'a>> {
    while !value.is_missing() {
        if let Some(found) = encoding::entry(value, path).ok_or(value)? {
            return Ok(found);
        }
        let step = |(dot, _): (usize, &str)| Some((encoding::entry(value, &path[..dot])??, dot));
        let Some((inner, dot)) = path.rmatch_indices('.').find_map(step) else { break };
        value = inner;
        path = &path[dot + 1..];
    }
    Ok(ValueRef::Null)
}

#[test]
fn the_longest_name_wins_and_what_is_absent_is_null() {
    use crate::{ToValue, Value};
    let fields = ["a", "a.b", "text"].map(String::from);
    let values = r#"[{"b": 1, "c": {"d": 2, "e.f": 3}, "c.d": 4, "none": null}, {"x": 5}, "word"]"#;
    let values: Vec<Value> = serde_json::from_str(values).unwrap();
    let value = |at: usize| values[at].to_value_ref();
    for (path, expected, is_sound) in [
        ("a.b", r#"{"x":5}"#, true),
        ("a.b.x", "5", true),
        ("a.c.d", "4", true),
        ("a.c.e.f", "3", true),
        ("a.none.x", "null", true),
        ("a.other.x", "null", true),
        ("a.c.e.f.g", "null", false),
        ("text.x", "null", false),
    ] {
        let found = FieldPath::find(&fields, path).unwrap();
        assert_eq!(found.read(value).to_string(), expected, "{path}");
        assert_eq!(found.check(value).is_ok(), is_sound, "{path}");
    }
    assert_eq!([FieldPath::find(&fields, "b.a"), FieldPath::find(&fields, "a.")], [None, None]);
}
