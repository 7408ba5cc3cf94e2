//! A line of an access log, in the common or the combined format. Anything after those is ignored.

use std::net::IpAddr;

use super::FieldType::{self, Integer, Text, Timestamp};
use super::search::{self, split_once};

pub const FIELDS: [(&str, FieldType); 10] = [
    ("remote_addr", Text),
    ("remote_user", Text),
    ("time", Timestamp),
    ("method", Text),
    ("path", Text),
    ("protocol", Text),
    ("status", Integer),
    ("bytes", Integer),
    ("referer", Text),
    ("user_agent", Text),
];

/// The index of `referer` in [`FIELDS`]. It and `user_agent` are what the combined format adds.
pub const COMBINED: usize = 8;

const NO_LOG: &str = "it is not a line of an access log";

const OTHER_FORMAT: &str = "it is not in the common or the combined format of an access log: read \
                            it with `format: regex`";

/// The text of each of [`FIELDS`]. A request that is not HTTP has no method, and is all path.
pub fn split(line: &str, wants_combined: bool) -> Result<[Option<&str>; 10], &'static str> {
    let (before, rest) = split_after_time(line.trim_start()).ok_or(NO_LOG)?;
    let (who, time) = split_before_time(before).ok_or(NO_LOG)?;
    let (address, user) = client(who).ok_or(OTHER_FORMAT)?;
    let (request, rest) = quoted(rest).ok_or(NO_LOG)?;
    let (status, rest) = split_once(rest.trim_start(), b' ').ok_or(NO_LOG)?;
    let (bytes, rest) = split_once(rest, b' ').unwrap_or((rest, ""));
    let (referer, agent, rest) = match combined(rest) {
        Some(found) => found,
        None if wants_combined && rest.contains('"') => return Err(OTHER_FORMAT),
        None => ("", "", rest),
    };
    if split_after_time(rest).is_some() && rest.contains(" - ") {
        return Err("it is two lines of an access log with no break between them");
    }
    let is_method = |word: &str| word.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-');
    let (method, target) =
        split_once(request, b' ').filter(|it| is_method(it.0)).unwrap_or(("", request));
    let (path, protocol) = split_protocol(target).unwrap_or((target, ""));
    let parts = [address, user, time, method, path, protocol, status, bytes, referer, agent];
    Ok(parts.map(|part| Some(part).filter(|&part| part != "-" && !part.is_empty())))
}

/// The text before the first `] "`, and the text after it.
#[inline]
fn split_after_time(line: &str) -> Option<(&str, &str)> {
    let bytes = line.as_bytes();
    let at = memchr::memchr_iter(b']', bytes).find(|&at| bytes[at..].starts_with(b"] \""))?;
    Some((&line[..at], &line[at + 3..]))
}

/// The text before the last ` [`, and the text after it.
#[inline]
fn split_before_time(text: &str) -> Option<(&str, &str)> {
    let bytes = text.as_bytes();
    let at = memchr::memrchr_iter(b'[', bytes).find(|&at| bytes[..at].ends_with(b" "))?;
    Some((&text[..at - 1], &text[at + 1..]))
}

/// The path and the protocol, if the last word of `target` is one.
#[inline]
fn split_protocol(target: &str) -> Option<(&str, &str)> {
    let at = target.bytes().rposition(|byte| byte == b' ')?;
    Some((&target[..at], &target[at + 1..])).filter(|it| it.1.starts_with("HTTP/"))
}

/// The client's address and the user, from what stands before the time.
///
/// A virtual host may come first. The address may be a list, as in `X-Forwarded-For`, which starts
/// with the client.
fn client(who: &str) -> Option<(&str, &str)> {
    let (mut first, mut rest) = split_once(who, b' ')?;
    if !rest.starts_with("- ") && !first.contains(',') && first.parse::<IpAddr>().is_err() {
        let (second, after) = split_once(rest, b' ')?;
        if address(second.split(',').next()?).is_some() {
            first = second;
            rest = after;
        }
    }
    let mut last = first;
    while last.ends_with(',') {
        (last, rest) = split_once(rest, b' ')?;
    }
    // A name may have spaces, but a dash among its words is a field of some other format.
    let (identity, user) = split_once(rest, b' ')?;
    if split_once(user, b' ').is_some()
        && (identity != "-" || user.split(' ').any(|word| word == "-"))
    {
        return None;
    }
    let client = match split_once(first, b',') {
        Some((client, _)) => address(client)?,
        None if split_once(first, b':').is_some() && first != "unix:" => address(first)?,
        None => first,
    };
    Some((client, user))
}

/// An IP address, without the port that `text` may have.
fn address(text: &str) -> Option<&str> {
    let is_address =
        |text: &&str| text.split('%').next().is_some_and(|it| it.parse::<IpAddr>().is_ok());
    let without_port = || text.rsplit_once(':').map(|(host, _)| host.trim_matches(['[', ']']));
    Some(text).filter(is_address).or_else(|| without_port().filter(is_address))
}

/// The referer, the user agent, and what follows them.
fn combined(text: &str) -> Option<(&str, &str, &str)> {
    let (referer, rest) = quoted(text.strip_prefix('"')?)?;
    let (agent, rest) = quoted(rest.strip_prefix(" \"")?)?;
    Some((referer, agent, rest))
}

/// The text up to a closing quote, with its escapes as they are, and what follows.
fn quoted(text: &str) -> Option<(&str, &str)> {
    let at = search::find_unescaped(b'"', b'\\', text.as_bytes(), 0)?;
    Some((&text[..at], &text[at + 1..]))
}
