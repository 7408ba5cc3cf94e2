//! The thread that talks to the server for one task of a stream spout.
//!
//! It reads only when the task has asked for more. After every new connection it first goes through
//! its own pending entries, since a reply may have been lost.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use redis::{Cmd, ConnectionLike, cmd};
use storm_runtime::{Context, Result, Value};

use super::replies::{OVERHEAD, entries, group_info, parse_id, stream_info};
use super::spout::RedisEntryId as Id;
use super::trimming::{Gap, GapFinder};
use super::{RedisSpoutOptions, RedisStart, Server, bytes, items};
use crate::background::{BackgroundThread, Monitor};
use crate::service::ServiceError;

const MAX_ENTRIES_PER_READ: usize = 1000;
/// A read asks for as many entries as would have made the last one this large.
const BYTES_PER_READ: usize = 4 << 20;
/// No more is read while the entries that await their acks are this large.
const MAX_UNSETTLED_BYTES: usize = 64 << 20;
/// The longest wait for an entry, and so for acks to be sent.
const BLOCK: Duration = Duration::from_millis(100);
const RECONNECT_AFTER: Duration = Duration::from_millis(250);
const CLOSE_TIME: Duration = Duration::from_secs(2);

pub enum Fetched {
    Entry(Entry),
    Gap(Gap),
}

pub struct Entry {
    pub id: Id,
    /// The fields, of which an entry that has been deleted has none.
    pub fields: BTreeMap<String, Value>,
}

/// Whether a pending entry is still in the stream.
#[derive(PartialEq)]
enum Presence {
    Present,
    Deleted,
    /// The user has no right to look.
    Unknown,
}

/// The state that the task shares with the thread.
#[derive(Default)]
struct ReaderShared {
    /// Whether the task has asked for more entries.
    wanted: bool,
    fetched: VecDeque<Fetched>,
    acks: Vec<Id>,
    failure: Option<ServiceError>,
    closing: bool,
}

/// The task's handle on the thread. Dropping it sends the last acks.
pub struct Reader(BackgroundThread<ReaderShared>);

impl Reader {
    pub fn start(server: Server, options: &RedisSpoutOptions, context: &Context) -> Result<Self> {
        let component = context.component();
        let name = format!("{}-{}", context.topology_name(), component.id());
        let monitor = Arc::default();
        let consumer = GroupConsumer {
            server,
            options: options.clone(),
            group: options.group.clone().unwrap_or(name.clone()),
            tasks: (0..component.tasks().len()).map(|at| format!("{name}-{at}")).collect(),
            index: context.task_index(),
            joined: false,
            reread_after: None,
            next_claim: Instant::now(),
            unsettled: Default::default(),
            unsettled_bytes: 0,
            count: 16,
            gaps: GapFinder::default(),
            missed_rights: Vec::new(),
            context: context.clone(),
            monitor: Arc::clone(&monitor),
            waker: context.waker(),
        };
        let thread_name = format!("{}[redis]", component.id());
        Ok(Self(BackgroundThread::spawn(thread_name, monitor, || consumer.run())?))
    }

    /// Takes what has been read, and asks for more.
    pub fn take(&self) -> Result<VecDeque<Fetched>, ServiceError> {
        let mut shared = self.0.lock();
        if !std::mem::replace(&mut shared.wanted, true) {
            self.0.wake();
        }
        match &shared.failure {
            Some(failure) if shared.fetched.is_empty() => Err(failure.clone()),
            _ => Ok(std::mem::take(&mut shared.fetched)),
        }
    }

    pub fn ack(&self, id: Id) {
        self.0.lock().acks.push(id);
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.0.lock().closing = true;
        self.0.join(CLOSE_TIME);
    }
}

/// The thread's own state, as one consumer of the group.
struct GroupConsumer {
    server: Server,
    options: RedisSpoutOptions,
    group: String,
    /// The consumer name of each of the spout's tasks. A task that restarts has the same one.
    tasks: Vec<String>,
    index: usize,
    joined: bool,
    /// How far it has gone through its own pending entries, while it does.
    reread_after: Option<Id>,
    next_claim: Instant,
    /// The size of each entry that the task has been given, until the server has its ack.
    unsettled: foldhash::HashMap<Id, usize>,
    unsettled_bytes: usize,
    count: usize,
    gaps: GapFinder,
    /// The commands that the user was found to have no right to, and that a spout can do without.
    missed_rights: Vec<&'static str>,
    context: Context,
    monitor: Arc<Monitor<ReaderShared>>,
    waker: Waker,
}

impl GroupConsumer {
    fn run(mut self) {
        let mut acks = Vec::new();
        loop {
            let mut shared = self.monitor.state.lock();
            let has_room = self.unsettled_bytes < MAX_UNSETTLED_BYTES;
            let ready = shared.closing || (shared.wanted && has_room);
            if shared.failure.is_some() || !ready {
                let pause = if self.joined { BLOCK } else { RECONNECT_AFTER };
                self.monitor.changed.wait_for(&mut shared, pause);
            }
            acks.append(&mut shared.acks);
            let closing = shared.closing;
            let read = shared.wanted && has_room && !shared.closing;
            drop(shared);

            let round = self.round(&mut acks, read);
            if closing {
                return;
            }
            let mut shared = self.monitor.state.lock();
            self.joined = round.is_ok();
            shared.failure = None;
            match round {
                Ok(entries) if entries.is_empty() => {}
                Ok(entries) => {
                    shared.wanted = false;
                    shared.fetched.extend(entries);
                    self.waker.wake_by_ref();
                }
                Err(failure) => {
                    shared.failure =
                        Some(failure.of(format_args!("cannot read from {}", self.server)));
                }
            }
        }
    }

    fn round(&mut self, acks: &mut Vec<Id>, read: bool) -> Result<Vec<Fetched>, ServiceError> {
        if !self.joined {
            self.join()?;
        }
        if !acks.is_empty() {
            let ids: Vec<_> = acks.iter().map(Id::to_string).collect();
            self.server.ask(cmd("XACK").arg(&self.options.stream).arg(&self.group).arg(ids))?;
            let sizes = acks.drain(..).filter_map(|id| self.unsettled.remove(&id));
            self.unsettled_bytes -= sizes.sum::<usize>();
        }
        if !read {
            return Ok(Vec::new());
        }
        if self.index == 0 && self.reread_after.is_none() && Instant::now() >= self.next_claim {
            let deleted = self.claim()?;
            if !deleted.is_empty() {
                return Ok(deleted);
            }
        }
        match self.reread_after {
            Some(after) => self.reread(after),
            None => self.read_new(),
        }
    }

    /// Makes the group only if it is missing, since that takes more rights and free memory.
    fn join(&mut self) -> Result<(), ServiceError> {
        let nothing = self.read_command(&Id(u64::MAX, 0).to_string());
        match self.server.try_ask(&nothing)? {
            Ok(_) => {}
            Err(error) if error.code() == Some("NOGROUP") => self.create_group()?,
            Err(error) => return Err(self.server.disconnect(&error)),
        }
        // A group that is lost later, with the server's data, must not skip what has come since.
        self.options.start = RedisStart::Earliest;
        self.reread_after = Some(Id::default());
        Ok(())
    }

    fn create_group(&mut self) -> Result<(), ServiceError> {
        let stream = &self.options.stream;
        let info = self.server.try_ask(cmd("XINFO").arg("STREAM").arg(stream))?;
        let mut create = cmd("XGROUP");
        create.arg("CREATE").arg(stream).arg(&self.group);
        // What the group starts after counts as read, or it would later count as lost.
        match (self.options.start, info.ok().as_ref().and_then(stream_info)) {
            (RedisStart::Earliest, None) => create.arg("0"),
            (RedisStart::Latest, None) => create.arg("$"),
            (RedisStart::Earliest, Some(info)) => {
                create.arg(("0", "ENTRIESREAD", info.added.saturating_sub(info.length)))
            }
            (RedisStart::Latest, Some(info)) => {
                create.arg((info.last.to_string(), "ENTRIESREAD", info.added))
            }
        };
        self.gaps = GapFinder::default();
        match self.server.try_ask(create.arg("MKSTREAM"))? {
            Err(error) if error.code() != Some("BUSYGROUP") => Err(self.server.disconnect(&error)),
            _ => Ok(()),
        }
    }

    fn read_command(&self, after: &str) -> Cmd {
        let mut read = cmd("XREADGROUP");
        read.arg(("GROUP", &self.group, &self.tasks[self.index], "COUNT", self.count));
        read.arg(("STREAMS", &self.options.stream, after));
        read
    }

    /// Reads on through this task's own pending entries.
    fn reread(&mut self, after: Id) -> Result<Vec<Fetched>, ServiceError> {
        let found = entries(&self.server.ask(&self.read_command(&after.to_string()))?);
        self.reread_after = found.last().map(|(entry, _)| entry.id);
        Ok(self.admit(found))
    }

    /// Reads entries that the group has not had. If there are none, it waits a while for one.
    fn read_new(&mut self) -> Result<Vec<Fetched>, ServiceError> {
        let stream = &self.options.stream;
        // The server runs commands that arrive together with no other client's in between. So the
        // read must not block, or entries could come and go before it goes on.
        let mut commands = redis::pipe();
        commands.cmd("XINFO").arg("STREAM").arg(stream).cmd("XINFO").arg("GROUPS").arg(stream);
        let packed = commands.add_command(self.read_command(">")).get_packed_pipeline();
        let (info, groups, found) = self.server.with_connection(|connection| {
            let mut replies = connection.req_packed_commands(&packed, 0, 3)?.into_iter();
            let mut next = || replies.next().unwrap_or(redis::Value::Nil).extract_error();
            Ok((next(), next(), entries(&next()?)))
        })?;
        if info.is_err() || groups.is_err() {
            self.miss_right("XINFO", "notice entries that are trimmed unread");
        }
        let info = info.ok().as_ref().and_then(stream_info);
        let group = groups.ok().and_then(|groups| group_info(&groups, &self.group));
        let ids: Vec<_> = found.iter().map(|(entry, _)| entry.id).collect();
        let gap = info.zip(group).and_then(|(info, group)| self.gaps.observe(info, group, &ids));
        if gap.is_none() && found.is_empty() {
            self.wait_for_entry(group.map(|group| group.last_delivered))?;
        }
        Ok(gap.map(Fetched::Gap).into_iter().chain(self.admit(found)).collect())
    }

    fn wait_for_entry(&mut self, after: Option<Id>) -> Result<(), ServiceError> {
        let after = after.map_or("$".into(), |id| id.to_string());
        let mut wait = cmd("XREAD");
        wait.arg(("COUNT", 1, "BLOCK", BLOCK.as_millis() as u64));
        wait.arg(("STREAMS", &self.options.stream, after));
        if self.server.ask_if_allowed(&wait)?.is_none() {
            std::thread::sleep(BLOCK);
        }
        Ok(())
    }

    /// Leaves out the entries that the task has already.
    fn admit(&mut self, found: Vec<(Entry, usize)>) -> Vec<Fetched> {
        if let Some(largest) = found.iter().map(|(_, size)| *size).max() {
            self.count = (BYTES_PER_READ / largest).clamp(1, MAX_ENTRIES_PER_READ);
        }
        let mut fresh = Vec::new();
        for (entry, size) in found {
            if let std::collections::hash_map::Entry::Vacant(slot) = self.unsettled.entry(entry.id)
            {
                self.unsettled_bytes += *slot.insert(size);
                fresh.push(Fetched::Entry(entry));
            }
        }
        fresh
    }

    /// Takes over what has long been pending with consumers that are gone, as after a rescale. A
    /// task of this spout keeps its own entries, however long an outage downstream holds them.
    /// Gives those that have been deleted.
    fn claim(&mut self) -> Result<Vec<Fetched>, ServiceError> {
        let summary = self
            .server
            .ask_if_allowed(cmd("XPENDING").arg(&self.options.stream).arg(&self.group))?;
        if summary.is_none() {
            self.miss_right("XPENDING", "take over the entries of consumers that are gone");
        }
        let holders = summary.iter().filter_map(|it| items(it).get(3)).flat_map(items);
        let mut deleted = Vec::new();
        for holder in holders.filter_map(|holder| items(holder).first()).map(bytes) {
            if !self.tasks.iter().any(|task| task.as_bytes() == holder) {
                deleted.extend(self.claim_from(holder)?);
            }
        }
        let empty = |id| (Entry { id, fields: BTreeMap::new() }, OVERHEAD);
        let deleted = self.admit(deleted.into_iter().map(empty).collect());
        if self.reread_after.is_none() && deleted.is_empty() {
            self.next_claim = Instant::now() + self.options.claim_after / 4;
        }
        Ok(deleted)
    }

    /// Gives the holder's stale entries that have been deleted. `XCLAIM` would drop them in silence,
    /// so they are left pending until they have been reported.
    fn claim_from(&mut self, holder: &[u8]) -> Result<Vec<Id>, ServiceError> {
        let idle = self.options.claim_after.as_millis() as u64;
        let mut list = cmd("XPENDING");
        list.arg(&self.options.stream).arg(&self.group);
        list.arg(("IDLE", idle, "-", "+", MAX_ENTRIES_PER_READ, holder));
        let mut deleted = Vec::new();
        for stale in items(&self.server.ask(&list)?) {
            let Some(id) = items(stale).first().and_then(parse_id) else { continue };
            if self.presence(id)? == Presence::Deleted {
                deleted.push(id);
                continue;
            }
            let mut claim = cmd("XCLAIM");
            claim.arg((&self.options.stream, &self.group, &self.tasks[self.index]));
            claim.arg((idle, id.to_string(), "JUSTID"));
            if !items(&self.server.ask(&claim)?).is_empty() {
                self.reread_after = Some(Id::default());
            } else if self.presence(id)? != Presence::Present {
                deleted.push(id);
            }
        }
        Ok(deleted)
    }

    fn presence(&mut self, id: Id) -> Result<Presence, ServiceError> {
        let mut range = cmd("XRANGE");
        range.arg((&self.options.stream, id.to_string(), id.to_string()));
        Ok(match self.server.ask_if_allowed(&range)? {
            None => Presence::Unknown,
            Some(found) if items(&found).is_empty() => Presence::Deleted,
            Some(_) => Presence::Present,
        })
    }

    fn miss_right(&mut self, command: &'static str, purpose: &str) {
        if !self.missed_rights.contains(&command) {
            self.missed_rights.push(command);
            let server = &self.server;
            self.context
                .report_error(format!("{server} refuses {command}, which it takes to {purpose}"));
        }
    }
}
