//! A line of an access log, in the common or the combined format. Anything after those is ignored.

use super::FieldType::{self, Integer, Text, Timestamp};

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

/// The text of each of [`FIELDS`]. A request that is not HTTP has no method, and is all path.
pub fn split(line: &str) -> Option<[Option<&str>; 10]> {
    let (address, rest) = line.trim_start().split_once(' ')?;
    let (before, rest) = rest.split_once("] \"")?;
    let (user, time) = before.split_once(' ')?.1.rsplit_once(" [")?;
    let (request, rest) = quoted(rest)?;
    let mut words = rest.trim_start().splitn(3, ' ');
    let (status, bytes, rest) = (words.next()?, words.next()?, words.next().unwrap_or_default());
    let referer = rest.strip_prefix('"').and_then(quoted);
    let agent = referer.and_then(|(_, rest)| quoted(rest.strip_prefix(" \"")?));
    let is_method = |word: &str| word.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-');
    let (method, target) =
        request.split_once(' ').filter(|it| is_method(it.0)).unwrap_or(("", request));
    let (path, protocol) =
        target.rsplit_once(' ').filter(|it| it.1.starts_with("HTTP/")).unwrap_or((target, ""));
    let [referer, agent] = [referer, agent].map(|part| part.map_or("", |(text, _)| text));
    let parts = [address, user, time, method, path, protocol, status, bytes, referer, agent];
    Some(parts.map(|part| Some(part).filter(|&part| part != "-" && !part.is_empty())))
}

/// The text up to a closing quote, with its escapes as they are, and what follows.
fn quoted(text: &str) -> Option<(&str, &str)> {
    let mut at = 0;
    loop {
        at += memchr::memchr2(b'"', b'\\', text.as_bytes().get(at..)?)?;
        if text.as_bytes()[at] == b'"' {
            return Some((&text[..at], &text[at + 1..]));
        }
        at += 2;
    }
}
