//! Notices entries that were trimmed from a stream before its consumer group had read them.
//!
//! A read passes over them in silence. But since version 7, Redis counts the entries that a stream
//! has ever had. If more are gone than the group has read, the rest were lost.

use super::spout::RedisEntryId as Id;

/// What `XINFO STREAM` says.
#[derive(Debug, Clone, Copy)]
pub struct StreamInfo {
    pub added: u64,
    pub length: u64,
    /// The oldest entry that is left.
    pub first: Option<Id>,
    /// The newest entry that there has been.
    pub last: Id,
    /// The newest entry that `XDEL` has removed.
    pub last_deleted: Id,
}

/// What `XINFO GROUPS` says.
#[derive(Debug, Clone, Copy)]
pub struct GroupInfo {
    pub last_delivered: Id,
    /// How many entries the group has read, if the server knows. Some versions leave out the
    /// entries that a read passed over.
    pub entries_read: Option<u64>,
}

/// Entries that are gone unread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Gap {
    /// The last entry that was read before them.
    pub after: Id,
    /// The first entry that is left, if any is.
    pub before: Option<Id>,
    pub count: Option<u64>,
}

#[derive(Debug, Default)]
pub struct GapFinder {
    /// The entry that this task's latest read ended at, and how many entries were read or lost by then.
    position: Option<(Id, u64)>,
    /// How far the server's count of the group's reads was last seen to fall short of that.
    shortfall: u64,
}

impl GapFinder {
    /// Takes the state just before a read of new entries, and the ids that the read gave.
    pub fn observe(&mut self, stream: StreamInfo, group: GroupInfo, read: &[Id]) -> Option<Gap> {
        let after = group.last_delivered;
        let passed = match (self.position, group.entries_read) {
            _ if after >= stream.last => Some(stream.added),
            (Some((id, passed)), _) if id == after => Some(passed),
            (_, Some(counted)) => Some(counted + self.shortfall),
            _ => (after == Id::default()).then_some(0),
        };
        let removed = stream.added.saturating_sub(stream.length);
        let is_overtaken = stream.first.is_none_or(|first| after < first);
        let has_gap =
            is_overtaken && passed.map_or(stream.last_deleted < after, |passed| passed < removed);
        let count = passed.map(|passed| removed.saturating_sub(passed));

        let passed = if is_overtaken { passed.max(Some(removed)) } else { passed };
        if let Some((passed, counted)) = passed.zip(group.entries_read) {
            self.shortfall = passed.saturating_sub(counted);
        }
        let end = read.last().copied().unwrap_or(after);
        self.position = passed.map(|passed| (end, passed + read.len() as u64));
        has_gap.then_some(Gap { after, before: stream.first, count })
    }
}
