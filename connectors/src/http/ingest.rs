//! The `http` spout: emits the records of each post, and answers it once they are all acked.

use std::net::{SocketAddr, TcpListener};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use storm_runtime::internal::is_local_run;
use storm_runtime::{
    Context, Due, Error, FailReason, Next, Result, Retries, SourcePart, Spout, SpoutCollector,
    SpoutDeclarer, TopologyBuilder, Value,
};
use tokio::runtime::Runtime;

use super::server::{self, Post, PostCounts, PostQueue};
use crate::credentials::Credential;
use crate::fields::{map, outputs};
use crate::file::replay::replay;
use crate::kind::{Emits, Kind, OptionError, Place, TimeUses, Type, Types, add_spout};
use crate::options::with_defaults;
use crate::record::Record;
use crate::record::options::with_text_options;
use crate::record::reader::{Decoder, FileFormat, Item, Layout, Mark, Reader, raw_record};

/// How many causes of rejects an answer gives.
const MAX_CAUSES: usize = 10;

with_text_options! {
    /// Takes records that are posted to it, and answers once they are acked. With `format: lines`
    /// it emits `line`; otherwise it emits the component's `outputs`. See [HTTP](http.md).
    #[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields)]
    #[non_exhaustive]
    pub struct HttpSpoutOptions {
        /// The address and port, such as `127.0.0.1:8081`. Any but a loopback address needs
        /// `token`.
        pub listen: String,
        /// What each request must carry as `Authorization: Bearer`, such as `${secret:INGEST}`.
        #[serde(default)]
        pub token: Option<Credential>,
        /// How a body divides into records. `lines` by default.
        #[serde(default)]
        pub format: FileFormat,
    }
}

impl HttpSpoutOptions {
    /// Takes lines at `listen`.
    pub fn new(listen: impl Into<String>) -> Self {
        with_defaults(json!({ "listen": listen.into() }))
    }

    /// Adds the spout. Unless it takes lines, what is left is to name its outputs.
    ///
    /// ```
    /// # use storm_connectors::*;
    /// # let mut topology = storm_runtime::TopologyBuilder::new("example");
    /// let mut options = HttpSpoutOptions::new("127.0.0.1:8081");
    /// options.format = FileFormat::Jsonl;
    /// options.add_to(&mut topology, "signups")?.outputs(["user"]);
    /// # Ok::<(), storm_runtime::Error>(())
    /// ```
    pub fn add_to<'a>(
        &self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Result<SpoutDeclarer<'a>> {
        let spout = add_spout(self, topology, id, HttpSpout::new)?;
        Ok(if self.format == FileFormat::Lines { spout.outputs(["line"]) } else { spout })
    }

    fn address(&self) -> Result<SocketAddr, OptionError> {
        let listen = self.listen.trim().replace("localhost", "127.0.0.1");
        let address = listen.parse::<SocketAddr>().map_err(|_| {
            OptionError::at(
                "listen",
                "it is not an IP address and a port",
                "write, for example, `127.0.0.1:8081`",
            )
        })?;
        match &self.token {
            Some(token) if token.0.trim().is_empty() => {
                Err(OptionError::at("token", "it is empty", "give one"))
            }
            None if !address.ip().is_loopback() => Err(OptionError::at(
                "listen",
                "anyone who can reach that address could send records",
                "add `token: ${secret:NAME}`, or listen on 127.0.0.1",
            )),
            _ => Ok(address),
        }
    }
}

impl Kind for HttpSpoutOptions {
    fn apply_time_uses(&mut self, uses: TimeUses) {
        self.notation.uses = uses;
    }

    fn check(&self) -> Result<(), OptionError> {
        if self.format == FileFormat::Parquet {
            return Err(OptionError::at(
                "format",
                "only a `file` spout reads it",
                "choose another",
            ));
        }
        if self.listen.contains("${secret:") { Ok(()) } else { self.address().map(drop) }
    }

    fn emits(&self, place: &Place<'_>) -> Result<Emits, OptionError> {
        Ok(Emits::Fields(
            self.text_options().layout(place.outputs.unwrap_or_default())?.fields("line"),
        ))
    }

    fn apply_types(&mut self, _: &Place<'_>, _: &[Types]) -> Result<Types, OptionError> {
        Ok(Type::declared(&self.types))
    }

    fn rewinds(&self) -> Result<(), &'static str> {
        Err("only its clients can send a record again")
    }

    fn connect(&self, _: &Place<'_>, _: &Path) -> Option<Result<String, String>> {
        Some(self.address().map_err(|fault| fault.cause).and_then(|address| {
            TcpListener::bind(address)
                .map_err(|error| format!("cannot listen on {address}: {error}"))?;
            Ok(format!("{address} is free on this machine"))
        }))
    }
}

/// Emits posted records as tracked tuples. A failed one is replayed until it has used up its retries,
/// and then rejected. Nothing is stored: a client that gets no success sends its post again.
pub struct HttpSpout {
    options: HttpSpoutOptions,
    layout: Layout,
    server: Option<(Runtime, Arc<PostQueue>)>,
    /// The post whose records are being emitted.
    reading: Option<(u64, Reader)>,
    posts: foldhash::HashMap<u64, Begun>,
    unacked: foldhash::HashMap<u64, Emitted>,
    retries: Retries<u64>,
    /// Numbers both posts and records.
    last_id: u64,
}

struct Begun {
    post: Post,
    part: SourcePart,
    /// How many of the post's records are unacked, and one more while it is being read.
    open: u64,
    counts: PostCounts,
    /// The texts of the records that were emitted, end to end, and what reads them again.
    texts: String,
    decoder: Option<Decoder>,
}

/// Where an unacked record came from.
struct Emitted {
    post: u64,
    line: u64,
    end: Mark,
    /// Its place in the texts of its post.
    text: Range<usize>,
}

impl Begun {
    /// Reads a record again. It was read once, and reads the same each time.
    fn values(&self, record: &Emitted) -> Option<Vec<Value>> {
        self.decoder.as_ref()?.values(&self.texts[record.text.clone()], record.end).ok()?
    }
}

impl HttpSpout {
    /// Makes one task's instance.
    pub fn new(options: HttpSpoutOptions) -> Self {
        Self {
            options,
            layout: Default::default(),
            server: None,
            reading: None,
            posts: Default::default(),
            unacked: Default::default(),
            retries: Default::default(),
            last_id: 0,
        }
    }

    fn begin(&mut self) -> Option<()> {
        let mut post = self.server.as_ref()?.1.posts.lock().pop_front()?;
        let mut reader = Reader::new(self.layout.clone(), Mark::default());
        reader.push(&std::mem::take(&mut post.body));
        reader.end();
        self.last_id += 1;
        let part = SourcePart::new([("client", post.from.to_string().into())]).numbered_by("line");
        let counts = PostCounts::default();
        let begun = Begun { post, part, open: 1, counts, texts: String::new(), decoder: None };
        self.posts.insert(self.last_id, begun);
        self.reading = Some((self.last_id, reader));
        Some(())
    }

    fn read(&mut self, out: &mut SpoutCollector<u64>) -> Option<()> {
        let (post, reader) = self.reading.as_mut().map(|(post, reader)| (*post, reader))?;
        let Some(found) = reader.next() else {
            self.reading = None;
            return self.settle(post);
        };
        let line = found.line;
        let end = found.end;
        let mut values = Record::default();
        let (record, cause) = match found.item {
            Item::Record(text, decoder) => match decoder.read(text, end, &mut values) {
                Ok(false) => return Some(()),
                Ok(true) => {
                    let begun = self.posts.get_mut(&post)?;
                    self.last_id += 1;
                    out.set_position(&begun.part, line);
                    out.emit_tracked(self.last_id, &values);
                    begun.open += 1;
                    begun.decoder.get_or_insert_with(|| decoder.clone());
                    let start = begun.texts.len();
                    begun.texts.push_str(text);
                    let text = start..begun.texts.len();
                    self.unacked.insert(self.last_id, Emitted { post, line, end, text });
                    return Some(());
                }
                Err(why) => (text.into(), format!("line {line}: {why}")),
            },
            Item::Bad(record, why) => (record, format!("line {line}{why}")),
            Item::Unreadable(why) => (Value::Null, format!("cannot read the body: {why}")),
        };
        drop(values);
        self.reject(post, line, raw_record(record), cause, "", out)
    }

    fn emit_again(&self, id: u64, out: &mut SpoutCollector<u64>) -> Option<()> {
        let emitted = self.unacked.get(&id)?;
        let begun = self.posts.get(&emitted.post)?;
        out.set_position(&begun.part, emitted.line);
        out.emit_tracked(id, begun.values(emitted)?);
        Some(())
    }

    fn give_up(&mut self, id: u64, why: &str, out: &mut SpoutCollector<u64>) -> Option<()> {
        let emitted = self.unacked.remove(&id)?;
        let Emitted { post, line, .. } = emitted;
        let values = self.posts.get(&post)?.values(&emitted).unwrap_or_default();
        let record = Value::Map(self.layout.fields("line").into_iter().zip(values).collect());
        self.reject(post, line, record, format!("line {line} failed"), &format!(": {why}"), out);
        self.settle(post)
    }

    /// The client is told `cause`, and not `detail`.
    fn reject(
        &mut self,
        post: u64,
        line: u64,
        record: Value,
        cause: String,
        detail: &str,
        out: &mut SpoutCollector<u64>,
    ) -> Option<()> {
        let Begun { post, counts, .. } = self.posts.get_mut(&post)?;
        let position =
            map([("client", post.from.to_string().into()), ("line", Value::Int(line as i64))]);
        let why = format_args!("in a post from {}, {cause}{detail}", post.from);
        out.reject_at(position, record, why);
        counts.rejected += 1;
        counts.causes.extend((counts.causes.len() < MAX_CAUSES).then_some(cause));
        Some(())
    }

    fn settle(&mut self, id: u64) -> Option<()> {
        let begun = self.posts.get_mut(&id)?;
        begun.open -= 1;
        if begun.open == 0 {
            let Begun { post: Post { reply, room, .. }, counts, .. } = self.posts.remove(&id)?;
            drop(room);
            // The post's client may have gone.
            drop(reply.send(counts));
        }
        Some(())
    }

    fn set_active(&self, is_active: bool) -> Result<()> {
        self.server.iter().for_each(|(_, queue)| queue.is_active.store(is_active, Relaxed));
        Ok(())
    }
}

/// What the tasks of one spout have in common, in whichever worker they run. Local runs have no id
/// that tells them apart, but each is one process.
fn owner(context: &Context) -> String {
    let process = is_local_run(context).then(std::process::id);
    format!("{process:?} {} {}", context.topology_id(), context.component().id())
}

impl Spout for HttpSpout {
    type Id = u64;

    fn open(&mut self, context: &Context) -> Result<()> {
        let address = self.options.address()?;
        let token = self.options.token.clone().map(|token| token.0);
        self.layout = self.options.text_options().layout(outputs(context))?;
        self.retries = Retries::new(context);
        let owner = (context.component().tasks().len() > 1).then(|| owner(context));
        let server = server::start(address, owner.as_deref(), token, context.waker());
        self.server =
            Some(server.map_err(|error| {
                Error::fatal(format_args!("cannot listen on {address}: {error}"))
            })?);
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutCollector<u64>) -> Result<Next> {
        match self.retries.next_due(out.now()) {
            Some(Due::Replay(id)) => self.emit_again(id, out),
            Some(Due::GiveUp(id, why)) => self.give_up(id, &why, out),
            None if self.retries.is_full() => return Ok(Next::Idle),
            None if self.reading.is_none() && self.begin().is_none() => return Ok(Next::Idle),
            None => self.read(out),
        };
        // The end of a post must not wait for another call, which does not come at max pending.
        if let Some((post, _)) = self.reading.take_if(|(_, reader)| reader.is_used_up()) {
            self.settle(post);
        }
        Ok(Next::More)
    }

    fn ack(&mut self, id: u64) -> Result<()> {
        self.retries.acked(&id);
        if let Some(Emitted { post, .. }) = self.unacked.remove(&id) {
            self.posts.entry(post).and_modify(|begun| begun.counts.accepted += 1);
            self.settle(post);
        }
        Ok(())
    }

    fn fail(&mut self, id: u64, reason: &FailReason) -> Result<()> {
        self.retries.failed(id, reason);
        Ok(())
    }

    fn replay(
        &mut self,
        record: &Value,
        position: &Value,
        out: &mut SpoutCollector<u64>,
    ) -> Result<()> {
        replay(&self.layout, record, position, out)
    }

    fn activate(&mut self) -> Result<()> {
        self.set_active(true)
    }

    fn deactivate(&mut self) -> Result<()> {
        self.set_active(false)
    }

    fn close(&mut self) -> Result<()> {
        self.posts.clear();
        if let Some((runtime, queue)) = self.server.take() {
            queue.posts.lock().clear();
            // This lets the last answers out.
            std::thread::sleep(Duration::from_millis(50));
            runtime.shutdown_timeout(Duration::from_secs(1));
        }
        Ok(())
    }
}
