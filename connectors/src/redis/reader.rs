//! The thread that talks to the server for one task of a stream spout.
//!
//! It reads only when the task has asked for more. After every new connection it first goes through
//! its own pending entries, since a reply may have been lost.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, mpsc};
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use redis::cmd;
use storm_runtime::{Context, Result, Value};

use super::spout::RedisEntryId as Id;
use super::{RedisSpoutOptions, RedisStart, Server, bytes, items, text};
use crate::service::Trouble;

const MAX_ENTRIES_PER_READ: usize = 1000;
/// A read asks for as many entries as would have made the last one this large.
const BYTES_PER_READ: usize = 4 << 20;
/// No more is read while the entries that await their acks are this large.
const MAX_UNSETTLED_BYTES: usize = 64 << 20;
/// The longest wait for an entry, and so for acks to be sent.
const BLOCK: Duration = Duration::from_millis(100);
const RECONNECT_AFTER: Duration = Duration::from_millis(250);
const CLOSE_TIME: Duration = Duration::from_secs(2);

pub struct Entry {
    pub id: Id,
    /// Empty if it has been deleted.
    pub fields: BTreeMap<String, Value>,
}

#[derive(Default)]
struct Desk {
    wanted: bool,
    fetched: VecDeque<Entry>,
    acks: Vec<Id>,
    trouble: Option<Trouble>,
    closing: bool,
}

/// Dropping it sends the last acks.
pub struct Reader {
    desk: Arc<(Mutex<Desk>, Condvar)>,
    ended: mpsc::Receiver<()>,
}

impl Reader {
    pub fn start(server: Server, options: &RedisSpoutOptions, context: &Context) -> Result<Self> {
        let component = context.component();
        let name = format!("{}-{}", context.topology_name(), component.id());
        let (desk, (ending, ended)) = (Arc::default(), mpsc::channel::<()>());
        let member = Member {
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
            desk: Arc::clone(&desk),
            waker: context.waker(),
        };
        std::thread::Builder::new().name(format!("{}[redis]", component.id())).spawn(
            move || {
                member.run();
                drop(ending);
            },
        )?;
        Ok(Self { desk, ended })
    }

    /// Takes what has been read, and asks for more.
    pub fn take(&self) -> Result<VecDeque<Entry>, Trouble> {
        let mut desk = self.desk.0.lock();
        if !std::mem::replace(&mut desk.wanted, true) {
            self.desk.1.notify_one();
        }
        match &desk.trouble {
            Some(trouble) if desk.fetched.is_empty() => Err(trouble.clone()),
            _ => Ok(std::mem::take(&mut desk.fetched)),
        }
    }

    pub fn ack(&self, id: Id) {
        self.desk.0.lock().acks.push(id);
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.desk.0.lock().closing = true;
        self.desk.1.notify_one();
        let _ = self.ended.recv_timeout(CLOSE_TIME);
    }
}

struct Member {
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
    desk: Arc<(Mutex<Desk>, Condvar)>,
    waker: Waker,
}

impl Member {
    fn run(mut self) {
        let (shared, mut acks) = (self.desk.clone(), Vec::new());
        loop {
            let mut desk = shared.0.lock();
            let has_room = self.unsettled_bytes < MAX_UNSETTLED_BYTES;
            let ready = desk.closing || (desk.wanted && has_room);
            if desk.trouble.is_some() || !ready {
                shared.1.wait_for(&mut desk, if self.joined { BLOCK } else { RECONNECT_AFTER });
            }
            acks.append(&mut desk.acks);
            let (closing, read) = (desk.closing, desk.wanted && has_room && !desk.closing);
            drop(desk);

            let round = self.round(&mut acks, read);
            if closing {
                return;
            }
            let mut desk = shared.0.lock();
            self.joined = round.is_ok();
            desk.trouble = None;
            match round {
                Ok(entries) if entries.is_empty() => {}
                Ok(entries) => {
                    desk.wanted = false;
                    desk.fetched.extend(entries);
                    self.waker.wake_by_ref();
                }
                Err(trouble) => {
                    desk.trouble =
                        Some(trouble.of(format_args!("cannot read from {}", self.server)));
                }
            }
        }
    }

    fn round(&mut self, acks: &mut Vec<Id>, read: bool) -> Result<Vec<Entry>, Trouble> {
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
            self.claim()?;
        }
        self.read()
    }

    fn join(&mut self) -> Result<(), Trouble> {
        // A group that is lost later, with the server's data, must not skip what has come since.
        let start = std::mem::take(&mut self.options.start);
        let mut create = cmd("XGROUP");
        create.arg("CREATE").arg(&self.options.stream).arg(&self.group);
        create.arg(if start == RedisStart::Latest { "$" } else { "0" }).arg("MKSTREAM");
        let created = self.server.talk(|connection| match create.exec(connection) {
            Err(error) if error.code() == Some("BUSYGROUP") => Ok(()),
            other => other,
        });
        self.reread_after = Some(Id::default());
        created.inspect_err(|_| self.options.start = start)
    }

    fn read(&mut self) -> Result<Vec<Entry>, Trouble> {
        let mut read = cmd("XREADGROUP");
        read.arg("GROUP")
            .arg(&self.group)
            .arg(&self.tasks[self.index])
            .arg("COUNT")
            .arg(self.count);
        read.arg("BLOCK").arg(BLOCK.as_millis() as u64).arg("STREAMS").arg(&self.options.stream);
        let reply =
            self.server.ask(read.arg(self.reread_after.map_or(">".into(), |id| id.to_string())))?;
        let found = items(&reply).iter().filter_map(|stream| items(stream).get(1)).flat_map(items);
        let found: Vec<_> = found.filter_map(entry).collect();
        self.reread_after = self.reread_after.and(found.last().map(|(entry, _)| entry.id));
        if let Some(largest) = found.iter().map(|(_, size)| *size).max() {
            self.count = (BYTES_PER_READ / largest).clamp(1, MAX_ENTRIES_PER_READ);
        }
        let mut fresh = Vec::new();
        for (entry, size) in found {
            if let std::collections::hash_map::Entry::Vacant(slot) = self.unsettled.entry(entry.id)
            {
                self.unsettled_bytes += *slot.insert(size);
                fresh.push(entry);
            }
        }
        Ok(fresh)
    }

    /// Takes over what has long been pending with consumers that are gone, as after a rescale. A
    /// task of this spout keeps its own entries, however long an outage downstream holds them.
    fn claim(&mut self) -> Result<(), Trouble> {
        let (stream, group) = (&self.options.stream, &self.group);
        let idle = self.options.claim_after.as_millis() as u64;
        let summary = self.server.ask(cmd("XPENDING").arg(stream).arg(group))?;
        let holders = items(&summary).get(3).map(items).unwrap_or_default().iter();
        for holder in holders.filter_map(|holder| items(holder).first()) {
            if self.tasks.iter().any(|task| task.as_bytes() == bytes(holder)) {
                continue;
            }
            let mut list = cmd("XPENDING");
            list.arg(stream).arg(group).arg(("IDLE", idle, "-", "+", MAX_ENTRIES_PER_READ));
            let stale = self.server.ask(list.arg(bytes(holder)))?;
            let ids: Vec<_> =
                items(&stale).iter().filter_map(|it| items(it).first()).map(bytes).collect();
            if !ids.is_empty() {
                let mut claim = cmd("XCLAIM");
                claim.arg(stream).arg(group).arg(&self.tasks[self.index]).arg(idle);
                self.server.ask(claim.arg(ids).arg("JUSTID"))?;
                self.reread_after = Some(Id::default());
            }
        }
        if self.reread_after.is_none() {
            self.next_claim = Instant::now() + self.options.claim_after / 4;
        }
        Ok(())
    }
}

/// With about how much memory it takes.
fn entry(reply: &redis::Value) -> Option<(Entry, usize)> {
    const OVERHEAD: usize = 64;
    let [id, fields] = items(reply) else { return None };
    let id = text(id);
    let (time, sequence) = id.split_once('-')?;
    let id = Id(time.parse().ok()?, sequence.parse().ok()?);
    let size = items(fields).iter().map(|part| bytes(part).len() + OVERHEAD).sum::<usize>();
    let field = |[name, value]: &[redis::Value; 2]| {
        let value = String::from_utf8(bytes(value).to_vec());
        (text(name).into(), value.map_or_else(|not| Value::Bytes(not.into_bytes()), Value::String))
    };
    let fields = items(fields).as_chunks().0.iter().map(field).collect();
    Some((Entry { id, fields }, size + OVERHEAD))
}
