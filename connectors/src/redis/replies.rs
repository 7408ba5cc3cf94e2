//! Reads the server's replies about a stream.

use storm_runtime::Value;

use super::reader::Entry;
use super::spout::RedisEntryId as Id;
use super::trimming::{GroupInfo, StreamInfo};
use super::{bytes, items, text};

/// About how much memory an entry, a name or a value takes beside its bytes.
pub const OVERHEAD: usize = 64;

/// The value of a field in an array of names and values.
fn field<'a>(reply: &'a redis::Value, name: &str) -> Option<&'a redis::Value> {
    let mut pairs = items(reply).as_chunks().0.iter();
    pairs.find(|[key, _]| bytes(key) == name.as_bytes()).map(|[_, value]| value)
}

pub fn parse_id(reply: &redis::Value) -> Option<Id> {
    let id = text(reply);
    let (time, sequence) = id.split_once('-')?;
    Some(Id(time.parse().ok()?, sequence.parse().ok()?))
}

fn count(reply: &redis::Value) -> Option<u64> {
    let redis::Value::Int(count) = reply else { return None };
    u64::try_from(*count).ok()
}

/// Reads a reply to `XINFO STREAM`, or returns `None` for a server that is older than version 7.
pub fn stream_info(reply: &redis::Value) -> Option<StreamInfo> {
    Some(StreamInfo {
        added: count(field(reply, "entries-added")?)?,
        length: count(field(reply, "length")?)?,
        first: items(field(reply, "first-entry")?).first().and_then(parse_id),
        last: parse_id(field(reply, "last-generated-id")?)?,
        last_deleted: parse_id(field(reply, "max-deleted-entry-id")?)?,
    })
}

pub fn group_info(reply: &redis::Value, name: &str) -> Option<GroupInfo> {
    let is_named = |group: &&redis::Value| field(group, "name").is_some_and(|it| text(it) == name);
    let group = items(reply).iter().find(is_named)?;
    Some(GroupInfo {
        last_delivered: parse_id(field(group, "last-delivered-id")?)?,
        entries_read: field(group, "entries-read").and_then(count),
    })
}

/// The entries in a reply to `XREADGROUP`.
pub fn entries(reply: &redis::Value) -> Vec<(Entry, usize)> {
    let found = items(reply).iter().filter_map(|stream| items(stream).get(1)).flat_map(items);
    found.filter_map(entry).collect()
}

/// Reads one entry, and says about how much memory it takes.
fn entry(reply: &redis::Value) -> Option<(Entry, usize)> {
    let [id, fields] = items(reply) else { return None };
    let id = parse_id(id)?;
    let size = items(fields).iter().map(|part| bytes(part).len() + OVERHEAD).sum::<usize>();
    let field = |[name, value]: &[redis::Value; 2]| {
        let value = String::from_utf8(bytes(value).to_vec());
        (text(name).into(), value.map_or_else(|not| Value::Bytes(not.into_bytes()), Value::String))
    };
    let fields = items(fields).as_chunks().0.iter().map(field).collect();
    Some((Entry { id, fields }, size + OVERHEAD))
}
