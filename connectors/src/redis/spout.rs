//! Reads a stream as a member of a consumer group. An entry stays pending on the server until its
//! tree is acked, so whatever a task loses is read again.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::path::Path;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use storm_runtime::{
    Context, Due, Error, FailReason, Next, Result, Retries, SourcePart, Spout, SpoutCollector,
    SpoutDeclarer, TopologyBuilder, Value,
};

use super::reader::{Entry, Fetched, Reader};
use super::trimming::Gap;
use super::{Server, check_url};
use crate::credentials::{self, Credential, Tls};
use crate::fields::{entry, map};
use crate::kind::{Emits, Kind, OptionError, Place, add_spout};
use crate::options::{Time, interval, with_defaults};
use crate::service::{self, ServiceError};

const DEFAULT_OUTPUTS: [&str; 2] = ["entry_id", "entry"];

/// Reads a Redis stream in a consumer group. It emits `entry_id`, and `entry`, a map of the entry's
/// fields. `outputs` may choose among these two and the entry's own fields, which are null if absent.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RedisSpoutOptions {
    /// `redis://USER@HOST:PORT/DATABASE`, of which only the host is needed. `rediss://` uses TLS.
    pub url: Credential,
    /// The password, in place of one in the URL. It needs no escaping.
    pub password: Option<Credential>,
    /// `true` encrypts the connection and verifies the server. A map also names certificates.
    #[serde(default, deserialize_with = "credentials::tls")]
    pub tls: Option<Tls>,
    /// The stream's key. It is made if need be.
    pub stream: String,
    /// The consumer group, which is made if need be. `TOPOLOGY-COMPONENT` by default.
    pub group: Option<String>,
    /// Where a new group starts.
    #[serde(default)]
    pub start: RedisStart,
    /// How long an entry may be pending with a consumer that is none of this spout's tasks before
    /// the spout takes it over. A minute by default.
    #[serde(default = "default_claim_after", deserialize_with = "interval")]
    #[schemars(with = "Time")]
    pub claim_after: Duration,
}

/// Where a new consumer group starts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum RedisStart {
    /// At the oldest entry.
    #[default]
    Earliest,
    /// After the newest entry.
    Latest,
}

fn default_claim_after() -> Duration {
    Duration::from_secs(60)
}

impl RedisSpoutOptions {
    /// Reads `stream`.
    pub fn new(url: impl Into<Credential>, stream: impl Into<String>) -> Self {
        with_defaults(json!({ "url": url.into().0, "stream": stream.into() }))
    }

    /// Adds the spout with the outputs `entry_id` and `entry`.
    ///
    /// ```
    /// # use storm_connectors::*;
    /// # let mut topology = storm_runtime::TopologyBuilder::new("example");
    /// let options = RedisSpoutOptions::new("redis://localhost", "clicks");
    /// options.add_to(&mut topology, "clicks")?.outputs(["entry_id", "page"]);
    /// # Ok::<(), storm_runtime::Error>(())
    /// ```
    pub fn add_to<'a>(
        &self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Result<SpoutDeclarer<'a>> {
        Ok(add_spout(self, topology, id, RedisSpout::new)?.outputs(DEFAULT_OUTPUTS))
    }

    fn server(&self, resources: &Path) -> Result<Server, ServiceError> {
        Server::new(&self.url, self.password.as_ref(), self.tls.as_ref(), resources)
    }
}

impl Kind for RedisSpoutOptions {
    fn emits(&self, place: &Place<'_>) -> Result<Emits, OptionError> {
        place.outputs.map_or(Emits::fields(&DEFAULT_OUTPUTS), |_| Ok(Emits::Declared))
    }

    fn check(&self) -> Result<(), OptionError> {
        check_url(&self.url)
    }

    fn rewinds(&self) -> Result<(), &'static str> {
        Err("a consumer group cannot go back to a stored position")
    }

    fn connect(&self, _: &Place<'_>, resources: &Path) -> Option<Result<String, String>> {
        let options = self.clone();
        let resources = resources.to_owned();
        service::probe(move || {
            let mut server = options.server(&resources)?;
            let stream = &options.stream;
            let found = server.has_stream(stream);
            match found.and_then(|found| may_read(&mut server, stream).map(|()| found)) {
                Ok(true) => Ok(format!("found the stream {stream:?} in {server}")),
                Ok(false) => Ok(format!("reached {server}, which has no stream {stream:?} yet")),
                Err(failure) => Err(failure.of(format_args!("cannot read from {server}"))),
            }
        })
    }
}

/// Reads in a group that is not there. The server says so only after it has checked the user's
/// rights, and that it is no replica.
fn may_read(server: &mut Server, stream: &str) -> Result<(), ServiceError> {
    let mut read = redis::cmd("XREADGROUP");
    read.arg(("GROUP", "storm-node: no such group", "check", "STREAMS", stream, "0"));
    match server.try_ask(&read)? {
        Err(error) if error.code() != Some("NOGROUP") => Err(server.disconnect(&error)),
        _ => Ok(()),
    }
}

/// The id of a stream's entry.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RedisEntryId(pub(super) u64, pub(super) u64);

impl fmt::Display for RedisEntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0, self.1)
    }
}

/// Emits the entries of a stream, by the names of its declared outputs. A value that is not UTF-8
/// is bytes. Entries that were trimmed before they were processed are reported as rejects.
pub struct RedisSpout {
    options: RedisSpoutOptions,
    open: Option<(Context, Reader)>,
    outputs: Vec<String>,
    fetched: VecDeque<Fetched>,
    unsettled: foldhash::HashMap<RedisEntryId, Entry>,
    retries: Retries<RedisEntryId>,
}

impl RedisSpout {
    /// Makes one task's instance.
    pub fn new(options: RedisSpoutOptions) -> Self {
        Self {
            options,
            open: None,
            outputs: Default::default(),
            fetched: Default::default(),
            unsettled: Default::default(),
            retries: Default::default(),
        }
    }

    fn values(&self, id: Value, fields: &BTreeMap<String, Value>) -> Vec<Value> {
        let value = |name: &String| match name.as_str() {
            "entry_id" => id.clone(),
            "entry" => Value::Map(fields.clone()),
            name => fields.get(name).cloned().unwrap_or_default(),
        };
        self.outputs.iter().map(value).collect()
    }

    fn emit(&self, entry: &Entry, out: &mut SpoutCollector<RedisEntryId>) {
        let id = Value::from(entry.id.to_string());
        let stream = ("stream", self.options.stream.as_str().into());
        out.set_position(&SourcePart::new([stream, ("entry_id", id.clone())]), 0);
        out.emit_tracked(entry.id, self.values(id, &entry.fields));
    }

    fn reject(&mut self, entry: Entry, cause: &str, out: &mut SpoutCollector<RedisEntryId>) {
        let stream = ("stream", self.options.stream.clone().into());
        let id = ("entry_id", entry.id.to_string().into());
        let position = map([stream.clone(), id.clone()]);
        let record = map([stream, id, ("entry", Value::Map(entry.fields))]);
        out.reject_tracked(entry.id, position, record, cause);
    }

    fn report(&self, gap: Gap, out: &mut SpoutCollector<RedisEntryId>) {
        let record = map([
            ("stream", self.options.stream.clone().into()),
            ("after", gap.after.to_string().into()),
            ("before", gap.before.map_or(Value::Null, |id| id.to_string().into())),
            ("count", gap.count.map_or(Value::Null, |count| Value::Int(count as i64))),
        ]);
        let lost = match gap.count {
            Some(1) => "1 entry was".into(),
            Some(count) => format!("{count} entries were"),
            None => "entries may have been".into(),
        };
        out.reject_at(
            record.clone(),
            record,
            format_args!("{lost} deleted or trimmed unread, after the entry {}", gap.after),
        );
    }
}

impl Spout for RedisSpout {
    type Id = RedisEntryId;

    fn open(&mut self, context: &Context) -> Result<()> {
        self.options.check()?;
        let server =
            self.options.server(context.resources_dir()).map_err(|it| it.raise(context))?;
        self.outputs = crate::fields::outputs(context).to_vec();
        self.retries = Retries::new(context);
        self.open = Some((context.clone(), Reader::start(server, &self.options, context)?));
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutCollector<RedisEntryId>) -> Result<Next> {
        let (context, reader) = self.open.as_ref().ok_or_else(|| Error::fatal("not open"))?;
        match self.retries.next_due(out.now()) {
            Some(Due::Replay(id)) => {
                self.unsettled.get(&id).iter().for_each(|it| self.emit(it, out))
            }
            Some(Due::GiveUp(id, cause)) => {
                if let Some(entry) = self.unsettled.remove(&id) {
                    self.reject(entry, &cause, out);
                }
            }
            None if self.retries.is_full() => return Ok(Next::Idle),
            None => {
                if self.fetched.is_empty() {
                    self.fetched = reader.take().map_err(|failure| failure.raise(context))?;
                }
                match self.fetched.pop_front() {
                    None => return Ok(Next::Idle),
                    Some(Fetched::Gap(gap)) => self.report(gap, out),
                    Some(Fetched::Entry(entry)) if entry.fields.is_empty() => {
                        self.reject(
                            entry,
                            "it was deleted or trimmed before it was processed",
                            out,
                        );
                    }
                    Some(Fetched::Entry(entry)) => {
                        self.emit(&entry, out);
                        self.unsettled.insert(entry.id, entry);
                    }
                }
            }
        }
        Ok(Next::More)
    }

    fn ack(&mut self, id: RedisEntryId) -> Result<()> {
        self.retries.acked(&id);
        self.unsettled.remove(&id);
        self.open.iter().for_each(|(_, reader)| reader.ack(id));
        Ok(())
    }

    fn fail(&mut self, id: RedisEntryId, reason: &FailReason) -> Result<()> {
        self.retries.failed(id, reason);
        Ok(())
    }

    fn replay(
        &mut self,
        record: &Value,
        _: &Value,
        out: &mut SpoutCollector<RedisEntryId>,
    ) -> Result<()> {
        match (entry(record, "entry_id"), entry(record, "entry")) {
            (Some(id), Some(Value::Map(fields))) if !fields.is_empty() => {
                out.emit(self.values(id.clone(), fields));
                Ok(())
            }
            _ => Err(Error::retry("its entry is gone")),
        }
    }

    fn close(&mut self) -> Result<()> {
        self.open = None;
        Ok(())
    }
}
