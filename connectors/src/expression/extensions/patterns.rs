//! The functions of CEL's regex extension. Their pattern is fixed, and comes last once a call has
//! been rewritten.

use cel::ExecutionError;
use cel::common::ast::{Expr, LiteralValue};
use regex::{CaptureLocations, Regex};
use storm_runtime::Value;

use super::{integer_at, text_at};
use crate::expression::functions::{Args, Outcome, charge, failure, wrong_arguments};
use crate::expression::values::{Pattern, to_cel_owned};

/// A pattern with the room that a search for its groups needs.
#[derive(Debug)]
pub struct Matcher {
    regex: Regex,
    groups: CaptureLocations,
}

impl Matcher {
    pub fn new(regex: &Regex) -> Self {
        Self { regex: regex.clone(), groups: regex.capture_locations() }
    }

    pub fn regex(&self) -> &Regex {
        &self.regex
    }

    /// The group of the first match, if there is one and the group takes part in it.
    #[inline]
    pub fn extract<'a>(&mut self, text: &'a str, group: usize) -> Option<&'a str> {
        if group == 0 {
            return self.regex.find(text).map(|found| found.as_str());
        }
        self.regex.captures_read(&mut self.groups, text)?;
        self.groups.get(group).map(|(start, end)| &text[start..end])
    }

    /// The group of each match in which it takes part.
    pub fn extract_all<'a>(
        &mut self,
        text: &'a str,
        group: usize,
    ) -> impl Iterator<Item = &'a str> {
        let Self { regex, groups } = self;
        let regex = &*regex;
        regex.find_iter(text).filter_map(move |found| {
            regex.captures_read_at(groups, text, found.start())?;
            groups.get(group).map(|(start, end)| &text[start..end])
        })
    }

    /// Gives `write` the text with its first `most` matches replaced, or all of them if that is
    /// negative. The replacement must have passed [`check_replacement`].
    pub fn replace<E>(
        &mut self,
        text: &str,
        replacement: &str,
        most: i64,
        mut write: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<(), E> {
        let has_groups = replacement.contains('\\');
        let mut copied = 0;
        for found in self.regex.find_iter(text).take(most.try_into().unwrap_or(usize::MAX)) {
            write(&text[copied..found.start()])?;
            copied = found.end();
            if has_groups {
                self.regex.captures_read_at(&mut self.groups, text, found.start());
            }
            let mut rest = replacement;
            while let Some((before, after)) = rest.split_once('\\') {
                let (escaped, after) = after.split_at_checked(1).unwrap_or_default();
                write(before)?;
                write(match escaped.parse() {
                    Ok(group) => self.groups.get(group).map_or("", |(from, to)| &text[from..to]),
                    Err(_) => escaped,
                })?;
                rest = after;
            }
            write(rest)?;
        }
        write(&text[copied..])
    }
}

/// Checks that each backslash stands before another, or before the digit of a group.
pub fn check_replacement(regex: &Regex, replacement: &str) -> Result<(), String> {
    let mut characters = replacement.chars();
    while characters.any(|character| character == '\\') {
        let escaped = characters.next();
        match escaped.and_then(|it| it.to_digit(10)) {
            Some(group) if group as usize >= regex.captures_len() => {
                return Err(format!("the pattern has no group {group}"));
            }
            None if escaped != Some('\\') => {
                return Err("a backslash in the replacement must stand before a digit or another \
                            backslash"
                    .into());
            }
            _ => {}
        }
    }
    Ok(())
}

/// The number of the group that a call names. With none named, it is the pattern's only group, or
/// else the whole match.
pub fn group(regex: &Regex, named: Option<&Expr>) -> Result<usize, String> {
    let count = regex.captures_len() - 1;
    match named {
        None if count <= 1 => Ok(count),
        None => Err(format!("the pattern has {count} groups, and the call names none")),
        Some(Expr::Literal(LiteralValue::Int(number))) => {
            let number = *number.inner();
            let group = usize::try_from(number).ok().filter(|&group| group <= count);
            group.ok_or_else(|| format!("the pattern has no group {number}"))
        }
        Some(Expr::Literal(LiteralValue::String(name))) => {
            let name = name.inner();
            let group = regex.capture_names().position(|it| it == Some(name));
            group.ok_or_else(|| format!("the pattern has no group {name:?}"))
        }
        Some(_) => Err("the group must be a fixed number or name".into()),
    }
}

fn pattern<'a>(function: &str, args: &'a Args<'_, '_>) -> Result<&'a Regex, ExecutionError> {
    let pattern = args.last().and_then(|it| it.downcast_ref::<Pattern>());
    pattern.map(|it| &it.0).ok_or_else(|| wrong_arguments(function, args))
}

pub fn extract<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    const NAME: &str = "regex.extract";
    let group = integer_at(NAME, &args, 1)? as usize;
    let found = Matcher::new(pattern(NAME, &args)?).extract(text_at(NAME, &args, 0)?, group);
    Ok(to_cel_owned(found.map_or(Value::Null, Value::from)).into())
}

pub fn extract_all<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    const NAME: &str = "regex.extractAll";
    let group = integer_at(NAME, &args, 1)? as usize;
    let mut matcher = Matcher::new(pattern(NAME, &args)?);
    let found = matcher.extract_all(text_at(NAME, &args, 0)?, group);
    let items = found.map(|text| charge(1 + text.len() / 16).map(|()| Value::from(text)));
    Ok(to_cel_owned(Value::List(items.collect::<Result<_, _>>()?)).into())
}

pub fn replace<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    const NAME: &str = "regex.replace";
    let regex = pattern(NAME, &args)?;
    let text = text_at(NAME, &args, 0)?;
    let replacement = text_at(NAME, &args, 1)?;
    let most = if args.len() > 3 { integer_at(NAME, &args, 2)? } else { -1 };
    check_replacement(regex, replacement).map_err(|why| failure(NAME, why))?;
    let mut result = String::new();
    Matcher::new(regex).replace(text, replacement, most, |part| {
        charge((result.len() + part.len()) / 16 - result.len() / 16)?;
        result.push_str(part);
        Ok::<_, ExecutionError>(())
    })?;
    Ok(to_cel_owned(Value::String(result)).into())
}
